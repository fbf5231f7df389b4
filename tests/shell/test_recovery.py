import asyncio
import ctypes
import os
from contextlib import contextmanager

import psutil
import pytest

from interlock.domain import platform
from interlock.shell.outcome import Exit

HIDING = "(env -i setsid /bin/bash -c 'echo ready; exec sleep 30' </dev/null 2>/dev/null &); sleep 30"
UNMARKED = "(env -i setsid /bin/bash -c 'exec 199<&-; echo ready; exec sleep 30 >&- 2>&-' &); sleep 30"


def kill_together(*processes):
    """Frozen first, so that none of them gets to act on another's death."""
    for process in processes:
        process.suspend()
    for process in processes:
        process.kill()


async def test_a_killed_owner_takes_its_commands_along(anywhere):
    owner = anywhere.owner(f"trap '' TERM HUP; {UNMARKED}")
    await anywhere.printed("ready")
    anywhere.kill(owner)
    await anywhere.until(lambda: not anywhere.running())
    ended = await anywhere.shell.recover("theirs")
    assert ended.confirmed_at and ended.caveat is None
    assert anywhere.text == "ready\n"


async def test_a_fork_of_a_killed_owner_does_not_keep_its_commands_alive(bench):
    owner = bench.owner("sleep 30", "forks")
    assert owner.stdout.readline() == "started\n"
    owner.kill()
    await bench.until(lambda: not bench.running())


async def test_a_successor_waits_for_a_guard_that_is_still_stopping(bench):
    owner = bench.owner("trap 'sleep 30' TERM; echo ready; sleep 30")
    await bench.printed("ready")
    bench.kill(owner)
    assert (await bench.shell.recover("theirs")).confirmed_at
    assert bench.running() == []


async def test_a_command_handed_over_just_before_a_crash_is_awaited_and_never_starts(bench):
    owner = bench.owner("touch ran", "held")
    owner.stdout.readline()
    [keeper] = psutil.Process(owner.pid).children()
    # The owner wakes a stopped keeper, so the keeper is held as a debugger would hold it.
    with held(keeper.pid):
        owner.stdin.write("\n")
        owner.stdin.flush()
        await bench.until(lambda: (bench.state / "theirs.output").exists() and is_idle(owner))
        bench.kill(owner)
        recovering = asyncio.create_task(bench.shell.recover("theirs"))
        assert not (await asyncio.wait([recovering], timeout=0.1))[0]
    assert (await recovering).confirmed_at
    assert not (bench.workspace / "ran").exists()


def is_idle(owner):
    with open(f"/proc/{owner.pid}/wchan") as waiting_in:
        return "poll" in waiting_in.read()


@contextmanager
def held(pid):
    seize, interrupt, detach = 0x4206, 0x4207, 17
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, pid, None, None):
        pytest.skip("this system does not let a process trace its descendants")
    ptrace(interrupt, pid, None, None)
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        ptrace(detach, pid, None, None)


async def test_a_call_that_never_reached_a_guard_is_confirmed(bench):
    ended = await bench.shell.recover("unknown")
    assert ended.confirmed_at and (ended.caveat, ended.exit) == (None, None)


async def test_a_successor_reads_the_exit_of_a_finished_call(bench):
    ended = await (await bench.start("exit 5")).ended
    assert await bench.new_shell().recover(bench.call) == ended


async def test_a_killed_guard_loses_not_even_an_unmarked_process(anywhere):
    process = await anywhere.ready(UNMARKED)
    anywhere.guard_and_keeper()[0].kill()
    ended = await process.ended
    assert anywhere.running() == []
    assert ended.confirmed_at and "guard was killed" in ended.caveat
    assert process.exited.result() == Exit(None, None, False)


async def test_a_command_that_kills_its_guard_at_once_still_counts_as_started(bench):
    for _ in range(10):
        process = await bench.start("kill -9 $PPID; sleep 30")
        assert "guard was killed" in (await process.ended).caveat
    assert bench.running() == []


async def test_an_owner_that_loses_guard_and_keeper_finds_the_tree_and_carries_on(anywhere):
    process = await anywhere.ready(HIDING)
    kill_together(*reversed(anywhere.guard_and_keeper()))
    ended = await process.ended
    assert anywhere.running() == []
    assert ended.confirmed_at and "marks" in ended.caveat
    assert (await anywhere.run("echo next"))[1] == "next\n"


@pytest.mark.parametrize(
    "command",
    [HIDING, "exec 199<&-; (setsid sh -c 'echo ready; sleep 30' &)", "exec 199<&-; (env -i sleep 30 &); echo ready"],
    ids=["descriptor", "variable", "session"],
)
async def test_a_successor_finds_survivors_by_any_one_mark(bench, command):
    owner = bench.owner(command)
    await bench.printed("ready")
    [keeper] = psutil.Process(owner.pid).children()
    kill_together(psutil.Process(owner.pid), keeper, *keeper.children())
    assert bench.running()
    bench.shell.forget("theirs")
    ended = await bench.shell.recover("theirs")
    assert bench.running() == []
    assert ended.confirmed_at and "marks" in ended.caveat


async def test_a_guard_that_does_not_answer_cannot_hold_up_a_stop(bench):
    process = await bench.ready(UNMARKED)
    with held(bench.guard_and_keeper()[0].pid):
        process.stop(hurry=True)
        await bench.until(lambda: not bench.running())
    assert (await process.ended).confirmed_at


@pytest.mark.parametrize("victims", ["spare", "keeper", "both"])
async def test_losing_idle_guards_does_not_cost_the_next_command(bench, victims):
    others = set(psutil.Process().children())
    await bench.run(":")
    [keeper] = set(psutil.Process().children()) - others
    await bench.until(keeper.children)
    doomed = {"spare": keeper.children(), "keeper": [keeper], "both": [keeper, *keeper.children()]}[victims]
    kill_together(*doomed)
    await bench.until(
        lambda: not any(member and member.alive for member in (platform.read_process(p.pid) for p in doomed))
    )
    assert (await bench.run("echo next"))[1] == "next\n"
