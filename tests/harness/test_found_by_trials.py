"""Each case that the crash trials found, forced to happen."""

import signal
import subprocess
import sys

import pytest
from kit import edit, effects, states

from interlock import call, calls, say

DIES_AFTER_A_WRITE = """
import os, signal
from interlock import cli
from interlock.workspace import disk

apply = disk.apply
disk.apply = lambda *args: (apply(*args), os.kill(os.getpid(), signal.SIGKILL))
cli.main()
"""


def die_after_the_first_write(shop):
    command = [sys.executable, "-c", DIES_AFTER_A_WRITE, "run", "go", "--thread", "t", "--approve", "edits"]
    assert subprocess.run(command, cwd=shop.ws, env=shop.env, capture_output=True).returncode == -signal.SIGKILL


@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_an_edit_that_landed_before_a_crash_is_listed_although_the_file_was_edited_since(shop, harness, then):
    for name in ("a.conf", "b.conf"):
        shop.write(name, "timeout=10\n\nend\n")
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Done."))
    die_after_the_first_write(shop)
    for name in ("a.conf", "b.conf"):
        shop.write(name, shop.read(name) + "mine\n")

    status = await getattr(harness, then)("t")
    assert list(effects(status)) == ["a.conf"]
    assert states(status.calls)[1] == ("stale" if then == "resume" else "cancelled")
    assert "changed no file" not in await harness.result(status.calls[0].id)
    await harness.undo("t")
    assert shop.read("a.conf") == shop.read("b.conf") == "timeout=10\n\nend\nmine\n"


@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_a_write_that_a_later_hand_edit_obscures_has_an_unknown_outcome(shop, harness, then):
    shop.model.will(calls(call("write_file", path="new.txt", content="new\n")), say("Done."))
    die_after_the_first_write(shop)
    shop.write("new.txt", "new\nmine\n")

    status = await getattr(harness, then)("t")
    assert states(status.calls) == ["outcome_unknown"]
    assert [(effect.path, effect.only_when_named) for effect in status.effects] == [("new.txt", True)]
    assert shop.read("new.txt") == "new\nmine\n"
