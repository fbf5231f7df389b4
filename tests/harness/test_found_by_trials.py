"""Each case that the crash trials found, forced to happen."""

import asyncio
import gc
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from kit import edit, effects, gate, shell, states, until

from interlock import Cause, CauseCode, Held, call, calls, say
from interlock.domain.states import Aftermath, SendMode
from interlock.graph.checkpoints import open_checkpointer
from interlock.harness.owner import Owner
from interlock.ledger import inbox, lifecycle
from interlock.ledger.checkpoints import checkpoint_file
from interlock.ledger.store import Ledger
from interlock.work import jobs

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


async def test_a_file_that_still_holds_a_jobs_change_is_not_called_reverted_and_can_still_be_named(shop, free):
    shop.write("a.conf", "timeout=10\n\nend\n")

    def let_it_write(body):
        shop.open_gate()
        return calls(call("wait", id=re.search(r"job (\w+)", body["messages"][-1]["content"])[1]))

    job = shell(f"{gate()}; echo job >> a.conf", background=True)
    shop.model.will(calls(edit("a.conf"), job), let_it_write, say("Done."))
    await free.run("go", thread="t")

    (effect,) = (await free.undo("t")).effects
    assert shop.read("a.conf") == "timeout=10\n\nend\njob\n"
    assert effect.state == "kept" and "in part" in effect.note
    assert effects(await free.review("t", revert=["a.conf"])) == {"a.conf": "reverted"}
    assert shop.read("a.conf") == "timeout=10\n\nend\n"


@pytest.fixture
def outage_at(shop, postgres, postgres_url, monkeypatch):
    """The database is down for the first call of a function."""
    shop.env["INTERLOCK_DATABASE_URL"] = postgres_url

    def outage_at(holder, name):
        function = getattr(holder, name)

        def during_an_outage(*args):
            monkeypatch.setattr(holder, name, function)
            postgres.stop()
            try:
                return function(*args)
            finally:
                postgres.start()

        monkeypatch.setattr(holder, name, during_an_outage)

    return outage_at


async def test_an_outage_just_as_the_graph_has_raised_does_not_drop_its_error(shop, outage_at, caplog):
    outage_at(Owner, "_stop_untried")
    async with shop.harness() as harness:
        await harness.run("go", thread="t", follow=False)
        shutil.rmtree(shop.ws)
        await harness.finished("t")
        assert "is gone" in (await harness.status("t")).run.cause.reason
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_an_outage_just_as_the_owner_leaves_does_not_spare_its_jobs(shop, outage_at):
    outage_at(jobs, "ask_to_stop")
    shop.model.will(calls(shell("sleep 30", background=True)), say("Done."))
    async with shop.harness(approve="all") as harness:
        status = await harness.run("go", thread="t")
    assert [(job.state, job.cause and job.cause.code) for job in status.calls] == [("cancelled", "shutdown")]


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
    assert subprocess.run(command, cwd=shop.ws, env=shop.env, capture_output=True).returncode == -signal.SIGKILL
    shop.write("b.conf", "mine\n")
    (shop.ws / "c.conf").unlink()
    await harness.resume("t")
    assert effects(await harness.review("t", revert_all=True)) == {"b.conf": "kept", "c.conf": "kept"}
    assert shop.read("b.conf") == "mine\n" and not shop.exists("c.conf")


async def test_a_run_that_has_answered_lets_go_when_its_moved_sub_agent_needs_a_person(shop, harness):
    asks = Held(calls(edit("a.conf")))
    shop.model.will(calls(call("sub_agent", task="fix a")), asks, say("Meanwhile."), say("Fixed."), say("All done."))
    await harness.run("go", thread="t", follow=False)
    await until(lambda: shop.model.count == 2)
    await harness.send("t", "a question", now=True)
    await until(lambda: _has_answered(harness))
    asks.release.set()
    await harness.finished("t")
    assert (await harness.approve((await harness.status("t")).pending.id)).run.answer == "All done."


async def _has_answered(harness):
    return any(event.type == "notice" for event in await harness.log("t"))


async def test_a_rollbacks_message_is_not_delivered_into_the_run_that_it_hides(shop, harness, monkeypatch):
    is_due = inbox.is_due

    def roll_back_just_before(db, thread, agent):
        monkeypatch.setattr(inbox, "is_due", is_due)
        with harness._ledger.write(thread) as tx:
            inbox.accept(tx, "second task", SendMode.ROLLBACK)
            lifecycle.supersede(tx, tx.run, Aftermath.ROLL_BACK)
        return is_due(db, thread, agent)

    monkeypatch.setattr(inbox, "is_due", roll_back_just_before)
    shop.model.will(say("Done."))
    assert states((await harness.run("first task", thread="t")).inbox) == ["accepted"]
    await harness.resume("t")
    assert shop.model.heard() == "second task"


@pytest.mark.parametrize("reviewed_first", [False, True])
async def test_a_worker_starts_the_message_of_a_rollback_whose_owner_died(shop, harness, reviewed_first):
    shop.model.will(calls(shell(f"rm a.conf; {gate()}")), say("Second."))
    command = [sys.executable, "-c", DIES_AFTER_A_WRITE, "run", "go", "--thread", "t", "--approve", "all"]
    with subprocess.Popen(command, cwd=shop.ws, env=shop.env, stderr=subprocess.DEVNULL) as owner:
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


async def test_a_job_that_ends_as_its_owner_leaves_is_told_of_in_the_next_run_and_starts_none(shop, free, monkeypatch):
    has_left = Owner._has_left

    def the_job_ends_just_before(owner):
        monkeypatch.setattr(Owner, "_has_left", has_left)
        (job,) = owner._engine.ctx.commands.values()
        job.stop(Cause.of(CauseCode.INTERRUPTED_BY_USER))
        return has_left(owner)

    monkeypatch.setattr(Owner, "_has_left", the_job_ends_just_before)
    shop.model.will(calls(shell("sleep 30", background=True)), say("Done."), say("Second."))
    status = await free.run("go", thread="t")
    assert states(status.calls) == ["interrupted"] and not status.due
    await free.run("second task", thread="t")
    assert "has ended" in shop.model.heard() and shop.model.count == 3


@pytest.mark.parametrize("words", ["message", "answer"])
async def test_a_worker_takes_up_what_an_owner_had_accepted_when_it_was_told_to_leave(
    shop, harness, monkeypatch, words
):
    next_run = Owner._next

    def leave_just_before(owner, thread, run, *, idle):
        if thread.start_next:
            monkeypatch.setattr(Owner, "_next", next_run)
            owner.close(Cause.of(CauseCode.SHUTDOWN))
        return next_run(owner, thread, run, idle=idle)

    async def answer_is(text):
        status = await harness.status("t")
        return status.run and status.run.answer == text and status

    shop.model.will(calls(call("ask_user", question="Which?", wait=False)), say("First."), say("Second."))
    await harness.hold("t")
    await harness.run("go", thread="t")
    (question,) = (await until(lambda: answer_is("First."))).questions
    monkeypatch.setattr(Owner, "_next", leave_just_before)
    await (harness.send("t", "that one") if words == "message" else harness.answer(question.id, "that one"))
    await harness.finished("t")

    stop = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(harness.work(stop=stop))
        await until(lambda: answer_is("Second."), "the second run")
        stop.set()
    assert "that one" in shop.model.heard()


async def test_a_checkpointer_that_is_closed_in_mid_write_leaves_its_file_unlocked(shop):
    writing = asyncio.Event()

    class Announced(list):
        def __iter__(self):
            if saver.lock.locked():
                writing.set()
            return super().__iter__()

    place = {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "1"}}
    with closing(Ledger(shop.home)) as ledger:
        async with open_checkpointer(ledger) as saver:
            write = asyncio.create_task(saver.aput_writes(place, Announced([("run", "r")]), "task"))
            await writing.wait()
    await asyncio.wait([write])

    with closing(sqlite3.connect(checkpoint_file(shop.home), timeout=0)) as other:
        assert other.execute("DELETE FROM writes").rowcount == 1
