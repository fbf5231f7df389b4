"""The owner dies between recording its intent and recording what happened."""

import asyncio
import signal
import subprocess
import sys

import forks
import pytest
from draft_kit import drafted, needs_overlays
from kit import NEW, OLD, edit, effects, gate, shell, states, until

from interlock import call, calls, say

DIES_AFTER_A_WRITE = """
import os, signal
from interlock import cli
from interlock.workspace import disk

apply = disk.apply
disk.apply = lambda *args, **more: (apply(*args, **more), os.kill(os.getpid(), signal.SIGKILL))
cli.main()
"""


def die_after_the_first_write(shop):
    command = [sys.executable, "-c", DIES_AFTER_A_WRITE, "run", "go", "--thread", "t", "--approve", "edits"]
    assert forks.run(command, cwd=shop.ws, env=shop.env).returncode == -signal.SIGKILL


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


@needs_overlays
@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_a_stopped_draft_that_is_approved_as_it_stands_is_written_whole_or_not_at_all(shop, drafting, then):
    await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    await drafting.cancel("t")
    shop.model.requests.clear()
    command = [sys.executable, "-c", DIES_AFTER_A_WRITE, "approve", (await drafting.review("t")).pending.id]
    assert forks.run(command, cwd=shop.ws, env=shop.env).returncode == -signal.SIGKILL
    assert shop.confs() == [NEW, OLD, OLD]
    status = await getattr(drafting, then)("t")
    assert shop.confs() == ([OLD] * 3 if status.draft else [NEW, NEW, OLD])
    assert not shop.model.requests


DIES_BEFORE_A_START = """
import os, signal
from interlock import cli
from interlock.shell.commands import Shell

Shell.start = lambda *args, **options: os.kill(os.getpid(), signal.SIGKILL)
cli.main()
"""


async def test_hand_edits_are_not_put_down_to_a_command_that_was_dispatched_but_never_started(shop, harness):
    shop.model.will(calls(shell("rm a.conf")))
    command = [sys.executable, "-c", DIES_BEFORE_A_START, "run", "go", "--thread", "t", "--approve", "all"]
    assert forks.run(command, cwd=shop.ws, env=shop.env).returncode == -signal.SIGKILL
    shop.write("b.conf", "mine\n")
    (shop.ws / "c.conf").unlink()
    await harness.resume("t")
    assert effects(await harness.review("t", revert_all=True)) == {"b.conf": "kept", "c.conf": "kept"}
    assert shop.read("b.conf") == "mine\n" and not shop.exists("c.conf")


@pytest.mark.parametrize("reviewed_first", [False, True])
async def test_a_worker_starts_the_message_of_a_rollback_whose_owner_died(shop, harness, reviewed_first):
    shop.model.will(calls(shell(f"rm a.conf; {gate()}")), say("Second."))
    command = [sys.executable, "-c", DIES_AFTER_A_WRITE, "run", "go", "--thread", "t", "--approve", "all"]
    with forks.Popen(command, cwd=shop.ws, env=shop.env, stderr=subprocess.DEVNULL) as owner:
        await shop.at_gate()
        await harness.send("t", "second task", mode="rollback")
    assert owner.returncode == -signal.SIGKILL
    if reviewed_first:
        await harness.review("t")

    async def answered():
        return (await harness.status("t")).run.answer == "Second."

    stop = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(harness.work(stop=stop))
        await until(answered, "the second run")
        stop.set()
    assert shop.exists("a.conf")
