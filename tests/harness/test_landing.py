"""An approval shows all that lands, and it lands whole or not at all."""

import errno
import os
import signal
import sys

import forks
import pytest
from draft_kit import drafted, files, heard, needs_overlays, picture, write
from git_rig import FIRST, sh
from kit import NEW, OLD, edit, effects, small_disk

from interlock import BusyError, say
from interlock.ui.present.diffs import totals
from interlock.workspace import disk

pytestmark = needs_overlays

ALL_THREE = "sed -i s/10/30/ ?.conf"


def after_a_write(monkeypatch, act):
    """Does something once, just after the next file has been written."""
    apply = disk.apply

    def once(*args, **how):
        monkeypatch.setattr(disk, "apply", apply)
        apply(*args, **how)
        act()

    monkeypatch.setattr(disk, "apply", once)


async def test_a_save_in_mid_apply_stays_and_the_rest_goes_back(shop, drafting, monkeypatch):
    status = await drafted(shop, drafting, ALL_THREE)
    after_a_write(monkeypatch, lambda: shop.write("c.conf", "mine\n"))
    shop.model.will(say("Again."))
    again = await drafting.approve(status.pending.id)
    assert shop.confs() == [OLD, OLD, "mine\n"]
    assert not again.effects
    assert files(again) == ["a.conf", "b.conf"]


@pytest.mark.parametrize("count", [3, 40])
async def test_a_save_in_the_instant_before_the_rename_stays(shop, drafting, monkeypatch, count):
    sh(shop.ws, f"mkdir d; cd d; seq {count} | split -l1")
    status, rename, before = (
        await drafted(shop, drafting, "sed -i s/^/x/ d/*"),
        disk.platform.rename_safely,
        picture(shop.ws),
    )

    def late(folder, source, target, **how):
        if target == "xab" and shop.read("d/xab") == "2\n":
            shop.write("d/xab", "mine\n")
        return rename(folder, source, target, **how)

    monkeypatch.setattr(disk.platform, "rename_safely", late)
    shop.model.will(say("Again."))
    await drafting.approve(status.pending.id)
    assert picture(shop.ws) == before | {"d/xab": (before["d/xab"][0], b"mine\n")}


async def test_a_renamed_folder_lands_although_the_user_has_put_something_in_the_old_one(shop, drafting):
    shop.write("pkg/a.py", "x = 1\n")
    status = await drafted(shop, drafting, "mv pkg lib")
    shop.write("pkg/__pycache__/a.pyc", "x")
    assert (await drafting.approve(status.pending.id)).run.state == "completed"
    assert shop.read("lib/a.py") == "x = 1\n"
    assert os.listdir(shop.ws / "pkg") == ["__pycache__"]


async def test_a_write_that_fails_brings_back_what_was_deleted_before_it(shop, drafting, monkeypatch):
    shop.write("pkg/a.py", "x = 1\n")
    status, before, fill = await drafted(shop, drafting, "mv pkg lib"), picture(shop.ws), disk._fill

    def full(*_):
        monkeypatch.setattr(disk, "_fill", fill)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk, "_fill", full)
    shop.model.will(say("Again."))
    await drafting.approve(status.pending.id)
    assert picture(shop.ws) == before
    assert "No space left" in heard(shop)


async def test_a_disk_without_room_is_found_before_anything_is_written(shop, drafting, monkeypatch):
    status, real, written = await drafted(shop, drafting, "rm a.conf; seq 9999 > new"), os.statvfs, []
    full = os.statvfs_result((4096, 4096, 100, 1, 1, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: full if path == shop.ws else real(path))
    after_a_write(monkeypatch, lambda: written.append(True))
    shop.model.will(say("Again."))
    await drafting.approve(status.pending.id)
    assert not written
    assert "new could not be written: No space left" in heard(shop)


DIES = """
import os, signal
from interlock import cli
from interlock.workspace import disk

apply = disk.apply
disk.apply = lambda *args, **more: (apply(*args, **more), os.kill(os.getpid(), signal.SIGKILL))
cli.main()
"""


async def killed_in_mid_apply(shop, harness, command):
    request = (await drafted(shop, harness, command)).pending.id
    died = forks.run([sys.executable, "-c", DIES, "approve", request], cwd=shop.ws, env=shop.env)
    assert died.returncode == -signal.SIGKILL
    assert shop.read("a.conf") == NEW


@pytest.mark.parametrize("then", ["status", "cancel", "discard"])
async def test_after_a_crash_in_mid_apply_nothing_is_said_before_it_has_gone_back(shop, drafting, then):
    before = picture(shop.ws)
    await killed_in_mid_apply(shop, drafting, ALL_THREE)
    assert not (await getattr(drafting, then)("t")).effects
    assert picture(shop.ws) == before
    if then == "status":
        assert (await drafting.resume("t")).run.state == "completed"
        assert shop.confs() == [NEW] * 3


async def test_undo_after_a_crash_in_mid_apply_goes_back_and_says_so(shop, drafting):
    before = picture(shop.ws)
    await killed_in_mid_apply(shop, drafting, ALL_THREE)
    with pytest.raises(BusyError, match="was taken back"):
        await drafting.undo("t")
    assert picture(shop.ws) == before


async def test_a_switch_of_branch_after_a_crash_in_mid_apply_is_said_before_anything_lands(shop, drafting):
    sh(shop.ws, f"{FIRST}; git switch -qc one")
    await killed_in_mid_apply(shop, drafting, ALL_THREE)
    shop.write("a.conf", "timeout=35\n")  # so that the apply cannot go back whole
    sh(shop.ws, "git switch -qc two")
    shop.model.will(say("Done."))
    assert "began on one, and would land on two" in (await drafting.resume("t")).pending.calls[0].note


async def test_undo_does_not_give_up_on_a_file_while_the_disk_is_full(shop, free):
    with small_disk(shop.ws):
        shop.write("data", "x" * 4_000_000)
        await drafted(shop, free, "rm data")
        shop.write("mine", "y" * 4_000_000)
        assert [(await free.undo()).revert.incomplete for _ in range(3)] == [True] * 3
        (shop.ws / "mine").unlink()
        await free.undo()
        assert shop.exists("data")


async def test_discard_after_a_crash_at_the_end_of_an_apply_says_that_the_changes_stay(shop, drafting):
    await killed_in_mid_apply(shop, drafting, "sed -i s/10/30/ a.conf")
    assert list(effects(await drafting.discard("t"))) == ["a.conf"]
    assert "What had been applied of it stays" in str(await drafting.log("t"))


async def test_the_run_is_complete_as_soon_as_its_draft_is_said_to_be_applied(shop):
    seen = []

    def look(event):
        if event.type == "call_changed" and event.state == "done" and shop.read("a.conf") == NEW:
            seen.append(shop.cli("status", "t")["run"]["state"])

    async with shop.harness(approve="draft", on_event=look) as harness:
        await harness.approve((await drafted(shop, harness, edit("a.conf"))).pending.id)
    assert seen == ["completed"]


async def test_a_renamed_folder_keeps_its_ignored_data_its_tracked_caches_and_its_secret(shop, drafting):
    sh(shop.ws, f"mkdir -p app/data app/__pycache__; echo 1 | tee app/m.pyc app/__pycache__/t.pyc; {FIRST}")
    sh(shop.ws, "echo data/ > .gitignore; echo 2 > app/data/d; echo S=made-up > app/.env")
    sh(shop.ws, "echo 3 > app/__pycache__/u.pyc")
    await drafting.approve((await drafted(shop, drafting, "mv app service", "true")).pending.id)
    assert sorted(picture(shop.ws / "service")) == ["__pycache__", "__pycache__/t.pyc", "data", "data/d", "m.pyc"]
    assert os.listdir(shop.ws / "app") == [".env"]


async def test_what_matters_is_never_folded(shop, drafting):
    tracked = [".cargo/config.toml", "build/release.sh", "node_modules/kept.js", "src/venv/__init__.py"]
    for path in tracked:
        shop.write(path, OLD)
    sh(
        shop.ws,
        f"{FIRST}; printf 'build/\\nlocal/\\n' > .gitignore; mkdir local; echo 1 | tee local/gone local/emptied",
    )
    command = f"sed -i s/10/30/ {' '.join(tracked)}; cd local; touch a b start.pth; rm gone; : > emptied"
    status = await drafted(shop, drafting, command, write("node_modules/edited.js"))
    shown = ["local/emptied", "local/gone", "local/start.pth", "node_modules/edited.js"]
    assert sorted(files(status)) == sorted([*tracked, *shown, "local/"])
    assert totals(status.pending).startswith("10 files (2 folded), ")


async def test_an_installs_own_startup_file_is_named_and_a_planted_one_is_shown(shop, drafting):
    made = "touch own.pth; echo own.pth,, > own-1.dist-info/RECORD; echo 'import os' > planted.pth"
    status = await drafted(shop, drafting, f"mkdir -p .venv/site-packages/own-1.dist-info; cd .venv/site-*; {made}")
    assert files(status) == [".venv/", ".venv/site-packages/planted.pth"]
    assert "run by themselves: site-packages/own.pth\n" in status.pending.calls[0].diff
    await drafting.approve(status.pending.id)
    await drafting.undo()
    assert not shop.exists(".venv")


async def test_what_is_folded_can_be_opened_before_and_after_it_lands(shop, drafting):
    status = await drafted(shop, drafting, "mkdir node_modules; cd node_modules; seq 201 | split -l1")
    assert (await drafting.diff("t")).draft.folded is None
    assert "\n+201\n" in shop.text("diff", "t", "--unfold")
    await drafting.approve(status.pending.id)
    assert "\n+201\n" in (await drafting.diff("t", unfold=True)).effects[0].diff


async def test_a_switch_of_branch_after_the_approval_was_shown_is_said_before_anything_lands(shop, drafting):
    sh(shop.ws, f"{FIRST}; git switch -qc one")
    first = await drafted(shop, drafting, edit("a.conf"))
    assert first.pending.calls[0].note is None
    sh(shop.ws, "git switch -qc two")
    assert (await drafting.status("t")).pending.stale
    second = await drafting.approve(first.pending.id)
    assert shop.read("a.conf") == OLD
    assert "began on one, and would land on two" in second.pending.calls[0].note
    await drafting.approve(second.pending.id)
    assert shop.read("a.conf") == NEW


async def test_a_rewind_keeps_what_an_earlier_run_put_in_the_draft_and_tells_the_model(shop, drafting):
    first = await drafted(shop, drafting, edit("a.conf"), edit("c.conf"))
    await drafting.cancel("t")
    second = await drafted(shop, drafting, edit("b.conf"), "echo more >> c.conf")
    await drafting.approve(second.pending.id)
    await drafting.rewind("t", to=second.run.id)
    assert shop.confs() == [NEW, OLD, OLD]
    await drafted(shop, drafting)
    assert "still in place: a.conf" in heard(shop)
    assert "any change that you had made there: b.conf, c.conf" in heard(shop)
    await drafting.rewind("t", to=first.run.id)
    assert shop.confs() == [OLD] * 3
