import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import forks
import pytest
from kit import NEW, OLD, TICKING, edit, effects, gate, is_alive, shell, states, until

from interlock import UsageError, call, calls, say
from interlock.graph.checkpoints import delete_checkpoints
from interlock.ledger import threads
from interlock.model.loopback import Held

STEPS = [
    calls(call("read_file", path="a.conf")),
    calls(edit("a.conf", "timeout", "x\ntimeout"), edit("b.conf")),
    calls(shell("echo ran >> count; rm c.conf")),
    say("Done."),
]
UNTOUCHED = {"a.conf": OLD, "b.conf": OLD, "c.conf": OLD}
FINISHED = {"a.conf": "x\n" + OLD, "b.conf": NEW, "count": "ran\n"}


def next_step(body):
    return STEPS[min(sum(message["role"] == "assistant" for message in body["messages"]), len(STEPS) - 1)]


def tree(shop):
    return {path.name: path.read_text() for path in shop.ws.iterdir()}


@pytest.fixture
def crash(shop):
    """Returns False once the job gets through all its commits."""
    script = Path(__file__).parent.parent / "crasher.py"

    def run(job, commit, before):
        command = [sys.executable, script, job, str(commit), "before" if before else "after"]
        done = forks.run(command, cwd=shop.ws, env=shop.env, text=True)
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        return done.returncode != 0

    return run


async def start_over(shop, harness):
    with suppress(UsageError):
        await harness.delete("t")
    for path in shop.ws.iterdir():
        path.unlink()
    for name, text in UNTOUCHED.items():
        shop.write(name, text)


@pytest.mark.system  # over a hundred crashes
@pytest.mark.parametrize("before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_a_crash_at_any_commit_repeats_nothing_and_hides_nothing(shop, harness, crash, before, then):
    shop.model.will(*[next_step] * 1000)
    endings = set()
    for commit in count(1):
        await start_over(shop, harness)
        if not crash("run", commit, before):
            break
        if not await harness.threads():
            assert tree(shop) == UNTOUCHED
            continue
        status = await getattr(harness, then)("t")
        while status.pending and status.pending.kind == "approval":
            status = await harness.approve(status.pending.id)
        now = tree(shop)
        endings.add(status.run.cause.code if status.run.cause else status.run.state)
        assert all(now.get(name) in (UNTOUCHED.get(name), FINISHED.get(name)) for name in [*now, *UNTOUCHED]), commit
        assert set(effects(status)) == {name for name in [*now, *UNTOUCHED] if now.get(name) != UNTOUCHED.get(name)}
        assert now == FINISHED if status.run.state == "completed" else status.run.state == "cancelled", commit
        assert ("outcome_unknown" in states(status.calls)) == (status.to_json()["run"]["cause"] or {}).get(
            "code", ""
        ).startswith("worker")
        if status.effects:
            await harness.undo("t")
        assert tree(shop) == UNTOUCHED, commit
    assert endings == {"completed", "worker_lost"} | ({"cancelled_by_user"} if then == "cancel" else set())


@pytest.mark.system
@pytest.mark.parametrize("before", [True, False], ids=["before", "after"])
async def test_a_crash_in_mid_revert_is_finished_and_can_be_taken_back(shop, free, crash, before):
    shop.model.will(*[next_step] * 1000)
    for commit in count(1):
        await start_over(shop, free)
        await free.run("go", thread="t")
        if not crash("undo", commit, before):
            break
        if "kept" in effects(await free.review("t")).values():
            await free.undo("t")
        assert tree(shop) == UNTOUCHED, commit
        await free.redo("t")
        assert tree(shop) == FINISHED, commit
    assert commit > 3


@pytest.mark.system
@pytest.mark.parametrize("before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("job", ["undo", "rewind", "redo"])
async def test_repeating_a_command_that_was_killed_at_any_commit_only_finishes_it(shop, free, crash, job, before):
    for name in "abc":
        shop.model.will(calls(edit(f"{name}.conf")), say("Done."))
        await free.run(name, thread="t")
    second = (await free.runs("t"))[1].run.id
    repeat = {"undo": free.undo, "redo": free.redo, "rewind": partial(free.rewind, to=second)}[job]
    done = {"undo": [NEW, NEW, OLD], "rewind": [NEW, OLD, OLD], "redo": [NEW] * 3}[job]
    for commit in count(1):
        if job == "redo":
            await free.rewind("t", to=second)
        # A process that is killed once it has signed off is as one that ended.
        if not crash(job, commit, before) or (shop.confs() == done and not has_owner_on_record(free)):
            break
        await repeat("t")
        assert shop.confs() == done, commit
        assert [one.run.rewound for one in await free.runs("t")] == [False, job == "rewind", job == "rewind"], commit
        if job != "redo":
            await free.redo("t")
            assert shop.confs() == [NEW] * 3, commit
    assert commit > 3


def has_owner_on_record(harness):
    return threads.get(harness._db, "t").owner is not None


async def test_a_killed_owner_takes_its_command_along_and_later_hand_edits_are_safe(shop, harness):
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf; setsid sh -c 'echo $$ > ../pid; {TICKING}' & sleep 60")))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all")
    await until(lambda: shop.exists("ticks"))
    owner.kill()
    await until(lambda: not is_alive(int(shop.read("../pid"))))
    assert (await harness.status("t")).run.state == "orphaned"
    gone = (shop.ws / "ticks").stat().st_mtime

    def edit_by_hand():
        shop.write("c.conf", "mine\n")
        return (shop.ws / "c.conf").stat().st_mtime > gone + 1.5

    await until(edit_by_hand)
    lost = await harness.resume("t")
    assert (lost.run.cause.code, lost.run.generation, states(lost.calls)) == ("worker_lost", 2, ["outcome_unknown"])
    assert effects(await harness.review("t", revert_all=True)) == {
        "a.conf": "reverted",
        "c.conf": "kept",
        "ticks": "reverted",
    }
    assert shop.confs() == [OLD, OLD, "mine\n"]


async def test_with_no_command_in_flight_an_orphan_simply_carries_on(shop, harness):
    shop.model.will(Held(say("Never.")), say("Done."))
    owner = shop.spawn("run", "go", "--thread", "t")
    await until(lambda: shop.model.requests)
    owner.kill()
    owner.wait()
    assert (await harness.review("t")).run.state == "orphaned"
    done = await harness.resume("t")
    assert done.run.answer == "Done." and done.run.generation > 1


async def test_an_owner_that_dies_with_a_job_while_an_approval_waits_voids_the_approval(shop, harness):
    shop.model.will(calls(shell(gate(), background=True)), calls(edit("a.conf")))
    owner = shop.spawn("run", "go", "--thread", "t", "--wait")
    first = await until(lambda: pending_of(harness))
    await harness.approve(first.id)
    await shop.at_gate()
    second = await until(lambda: pending_of(harness))
    owner.kill()
    owner.wait()
    assert (await harness.approve(second.id)).run.cause.code == "worker_lost" and shop.read("a.conf") == OLD


async def pending_of(harness):
    return next((status.pending for status in await harness.threads()), None)


async def test_a_thread_goes_on_without_its_checkpoints(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    pending = (await harness.run("go", thread="t")).pending
    delete_checkpoints(harness._controls.ledger, ["t"])
    assert (await harness.approve(pending.id)).run.answer == "Done." and shop.read("a.conf") == NEW


async def test_damaged_checkpoints_can_be_deleted_as_the_error_advises(shop, harness):
    if harness._controls.ledger.db.shared:
        pytest.skip("PostgreSQL keeps the checkpoints with the ledger")
    shop.model.will(calls(edit("a.conf")), calls(edit("a.conf")), say("Done."))
    pending = (await harness.run("go", thread="t")).pending
    damaged = shop.home / "checkpoints.db"
    damaged.write_bytes(b"not a database" * 1000)
    assert "delete it" in (await harness.approve(pending.id)).run.cause.reason and shop.read("a.conf") == OLD
    damaged.unlink()
    again = (await harness.resume("t")).pending
    assert (await harness.approve(again.id)).run.answer == "Done." and shop.read("a.conf") == NEW


async def test_a_new_run_waits_for_a_dead_owners_command(shop):
    shop.env["INTERLOCK_GRACE_S"] = "3600"
    shop.model.will(calls(shell(f"trap : TERM; echo $$ > ../pid; {gate()}")))
    shop.model.will(lambda _: say("Alive." if is_alive(int(shop.read("../pid"))) else "Gone."))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all")
    await shop.at_gate()
    owner.kill()
    owner.wait()
    async with shop.harness(on_event=lambda event: event.type == "notice" and shop.open_gate()) as harness:
        assert (await harness.run("next")).run.answer == "Gone."


async def test_a_chats_approve_all_ends_with_the_chat_even_if_that_is_killed(shop, harness):
    shop.model.will(calls(edit("a.conf")), Held(say("Never.")), calls(edit("b.conf")))
    chat = shop.spawn("chat", "go", "--approve", "all", stdin=subprocess.PIPE)
    await until(lambda: shop.model.count == 2)
    chat.kill()
    chat.wait()
    assert (await harness.resume()).run.state == "waiting" and shop.confs() == [NEW, OLD, OLD]


@pytest.mark.parametrize("folder", ["", "sub/"])
async def test_a_file_deleted_by_hand_after_a_crash_stays_deleted(shop, harness, folder):
    for name in (f"{folder}mine", "other/its"):
        shop.write(name, OLD)
    shop.model.will(calls(shell(f"rm other/its; echo $$ > ../pid; {gate()}")))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all")
    await shop.at_gate()
    owner.kill()
    owner.wait()
    await until(lambda: not is_alive(int(shop.read("../pid"))))
    gone = time.time()
    await until(lambda: time.time() > gone + 1.5)
    (shop.ws / f"{folder}mine").unlink()
    shop.write("other/new", "accounts for its folder's time\n")

    reverted = await harness.review("t", revert_all=True)
    assert effects(reverted) == {f"{folder}mine": "kept", "other/its": "reverted", "other/new": "kept"}
    assert shop.exists("other/its") and not shop.exists(f"{folder}mine")
