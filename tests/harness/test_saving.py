"""What is saved for undo, and what is said of the rest."""

import os
import time

import pytest
from git_rig import sh
from kit import NEW, OLD, shell, wait_until

from interlock import calls, say
from interlock.effects.snapshots import recorder, survey
from interlock.owner import upkeep
from interlock.ui.present.effects import revert_sentences

TAG = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >"


@pytest.fixture
def packages(shop, monkeypatch):
    """Two folders that tools made, and that are too large to save."""
    monkeypatch.setattr(survey, "MAX_HEAVY_ENTRIES", 3)
    sh(shop.ws, "mkdir -p node_modules/.cache node_modules/x/__pycache__ target; touch node_modules/x/index.js")
    sh(shop.ws, f"touch target/a target/b target/c; {TAG} target/CACHEDIR.TAG")
    made, probe = time.time(), shop.root / "clock"
    wait_until(lambda: probe.touch() or probe.stat().st_ctime > made + 0.05, "the file system's clock")


async def ran(shop, harness, command):
    shop.model.will(calls(shell(command)), say("Done."))
    return await harness.run("go", thread="t")


@pytest.mark.parametrize(
    ("path", "named", "incomplete"),
    [
        ("node_modules/x/index.js", "node_modules/", True),
        ("node_modules/.cache/new", "node_modules/.cache/", False),
        ("node_modules/x/__pycache__/new", "node_modules/**/__pycache__/", False),
    ],
)
async def test_an_undo_is_incomplete_unless_only_caches_stay_changed(shop, free, packages, path, named, incomplete):
    await ran(shop, free, f"echo x > {path}; sed -i s/10/30/ a.conf")
    undone = await free.undo()
    assert undone.not_all_restored == incomplete
    assert revert_sentences(undone.revert)[-1].text.startswith(f"Not restored: {named} (")
    assert shop.read("a.conf") == OLD


async def test_undo_does_not_pass_over_a_run_that_changed_only_what_was_not_saved(shop, free, packages):
    await ran(shop, free, "sed -i s/10/30/ a.conf")
    await ran(shop, free, "rm node_modules/x/index.js")
    await ran(shop, free, "touch node_modules/.cache/new")
    assert "Not restored: node_modules/ (" in shop.text("undo", "t", code=5)
    assert shop.read("a.conf") == NEW
    assert not (await free.undo()).not_all_restored
    assert shop.read("a.conf") == OLD


async def test_a_rewind_past_a_change_that_was_not_saved_exits_5(shop, free, packages):
    run = (await ran(shop, free, "rm node_modules/x/index.js")).run.id
    assert "node_modules/: not covered" in shop.text("rewind", "t", "--to", run, code=5)


async def test_a_large_file_is_undone_redone_and_collected(shop, free):
    path, start = shop.ws / "shop.db", os.urandom(3 << 20)
    path.write_bytes(start)
    os.truncate(path, 33 << 20)
    await ran(shop, free, "echo more >> shop.db")
    await free.gc()
    await free.undo()
    assert path.read_bytes() == start + bytes(30 << 20)
    await free.redo()
    assert path.stat().st_size == (33 << 20) + 5
    with path.open("r+b") as file:
        file.write(b"mine")
    assert list((await free.undo()).revert.conflicts) == ["shop.db"]
    assert path.read_bytes()[:4] == b"mine"
    await free.delete("t")
    deleted = time.time()
    wait_until(lambda: time.time() > deleted + 0.1, "the age below which a collection spares a file")
    await free.gc()
    assert upkeep.undo_size(shop.home) < 1 << 20


async def test_a_commands_approval_names_what_is_not_saved(shop, harness, packages):
    sh(shop.ws, "truncate -s 10G disk.img")
    (call,) = (await ran(shop, harness, "rm disk.img")).pending.calls
    assert call.note.endswith("changes there: node_modules/, target/, disk.img.")


async def test_an_approval_has_no_note_when_all_is_saved(shop, harness):
    assert not (await ran(shop, harness, "rm a.conf")).pending.calls[0].note


async def test_an_approval_says_so_when_there_was_no_time_to_look(shop, harness, monkeypatch):
    monkeypatch.setattr(recorder, "_WARNING_LIMIT_S", 0)
    assert "not known" in (await ran(shop, harness, "rm a.conf")).pending.calls[0].note
