"""What a tool can make again does not get in undo's way, and nothing else is treated as such."""

import pytest
from draft_kit import drafted, files, needs_overlays
from git_rig import FIRST, sh
from kit import OLD

from interlock.effects.snapshots import survey

TAG = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >"


async def test_a_cache_that_was_rewritten_since_is_no_conflict(shop, free):
    await drafted(shop, free, "echo 1 > b.conf")
    await drafted(shop, free, "echo 1 > a.conf; mkdir .pytest_cache; echo 1 | tee .pytest_cache/{.gitignore,ids}")
    shop.write(".pytest_cache/ids", "2\n")
    assert not (await free.undo()).revert.incomplete
    assert shop.read("a.conf") == OLD
    assert shop.exists(".pytest_cache/.gitignore")
    await free.undo()
    assert shop.read("b.conf") == OLD


@needs_overlays
async def test_undo_says_that_an_installs_folder_stays_for_the_users_files(shop, drafting):
    await drafting.approve((await drafted(shop, drafting, "mkdir node_modules; touch node_modules/a")).pending.id)
    shop.write("node_modules/mine", "x")
    revert = (await drafting.undo()).revert
    assert revert.left == {"node_modules": "it holds other files"}
    assert not revert.incomplete


@needs_overlays
async def test_a_notebooks_checkpoints_move_with_their_folder(shop, drafting):
    shop.write("old/.ipynb_checkpoints/n.ipynb", "{}")
    await drafting.approve((await drafted(shop, drafting, "mv old new")).pending.id)
    assert shop.read("new/.ipynb_checkpoints/n.ipynb") == "{}"


@needs_overlays
@pytest.mark.parametrize(
    ("given", "command", "shown"),
    [
        (f"mkdir -p sub/node_modules; cd sub; touch node_modules/t; {FIRST}", "echo 1 >", "sub/node_modules/t"),
        ("mkdir tool; touch tool/pyvenv.cfg tool/notes", "rm", "tool/notes"),
        ("true", f"mkdir -p .github/workflows; {TAG} .github/CACHEDIR.TAG; touch", ".github/workflows/ci.yml"),
        ("true", "mkdir new; touch new/CACHEDIR.TAG", "new/main.py"),
        ("true", "mkdir -p new/x.dist-info; touch", "new/main.py"),
    ],
)
async def test_a_folder_that_looks_like_an_install_hides_nothing_else(shop, drafting, given, command, shown):
    sh(shop.ws, given)
    assert shown in files(await drafted(shop, drafting, f"{command} {shown}"))


@pytest.mark.parametrize(
    ("limit", "first", "incomplete"), [(2, "touch ../../.lock", False), (2, "rm a.py", True), (5, "true", False)]
)
async def test_pythons_first_caches_in_an_unsaved_environment_hide_no_deletion(
    shop, free, monkeypatch, limit, first, incomplete
):
    monkeypatch.setattr(survey, "MAX_HEAVY_ENTRIES", limit)
    sh(shop.ws, "mkdir -p .venv/lib/pkg; touch .venv/pyvenv.cfg .venv/lib/pkg/{a,b}.py; sleep 0.1")
    await drafted(shop, free, f"echo 1 > a.conf; cd .venv/lib/pkg; {first}; mkdir __pycache__")
    assert (await free.undo()).revert.incomplete is incomplete


async def test_deleting_what_the_user_installed_between_two_commands_is_seen(shop, free, monkeypatch):
    monkeypatch.setattr(survey, "MAX_HEAVY_ENTRIES", 2)
    sh(shop.ws, "mkdir node_modules; touch node_modules/{a,b,c}; sleep 0.1")
    await drafted(shop, free, "true")
    sh(shop.ws, "touch node_modules/mine; sleep 0.1")
    await drafted(shop, free, "echo 1 > a.conf; rm node_modules/mine")
    assert (await free.undo()).revert.incomplete
