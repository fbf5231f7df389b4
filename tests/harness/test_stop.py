import asyncio
import signal
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from kit import KEY, NEW, OLD, TICKING, edit, effects, gate, is_alive, shell, states, until, wait_until

from interlock import Cause, CauseCode, ScriptedModel, SpentError, call, calls, say
from interlock.domain import platform
from interlock.effects import edits
from interlock.ledger import stops
from interlock.ledger.store import Ledger
from interlock.model.loopback import Failure, Held
from interlock.owner import budget
from interlock.workspace import disk

# Without a subreaper, a detached process that clears its environment cannot be found.
CLEARED = "env -i " if platform.LINUX else ""
RUN_A = f"echo partial; sed -i s/10/30/ a.conf b.conf; {gate()}; sed -i s/10/30/ c.conf"


def use_up_one_second_when(monkeypatch, reached):
    """The budget's clock stands at 0 until then, and runs on from 1."""
    since = None

    def clock():
        nonlocal since
        since = since or (reached() and time.monotonic())
        return 1 + time.monotonic() - since if since else 0

    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=clock))


def cancel_now(shop, thread="t"):
    """Accepts a cancel as another process would, but at an exact moment, and with no wake-up for the owner."""
    with closing(Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))) as ledger, ledger.write(thread) as tx:
        return stops.accept_cancel(tx, tx.run, Cause.of(CauseCode.CANCELLED_BY_USER))


def cancelling_at(shop, moment):
    """An `on_event` that cancels right after the commit of the first event for which `moment` holds."""
    return lambda event: moment(event) and cancel_now(shop)


async def test_run_a(shop, free, harness):
    shop.model.will(calls(shell(RUN_A), shell("touch next")), say("Understood."))
    await free.run("set it", thread="t", follow=False)
    await shop.at_gate()
    stopped = await harness.cancel("t", reason="wrong folder")
    receipt = stopped.receipt
    assert (stopped.run.state, stopped.run.cause.reason, stopped.pending.kind) == (
        "cancelled",
        "wrong folder",
        "review",
    )
    assert receipt.dispatch_closed_at <= receipt.stop_requested_at <= receipt.stop_confirmed_at
    assert states(stopped.calls) == ["cancelled", "skipped"] and shop.confs() == [NEW, NEW, OLD]
    assert effects(stopped) == {"a.conf": "undecided", "b.conf": "undecided"}
    assert "Only the workspace was checked" in receipt.notes[-1]

    assert effects(await harness.review("t", revert=["./a.conf"])) == {"a.conf": "reverted", "b.conf": "kept"}
    await harness.run("what now?", thread="t")
    stopped_midway, never_started = shop.model.results()
    assert stopped_midway.startswith("[cancelled]") and "partial" in stopped_midway and "b.conf" in stopped_midway
    assert never_started.startswith("[skipped]") and "Reverted: a.conf\nKept: b.conf" in shop.model.heard()


@pytest.mark.parametrize(
    "command",
    ["{}", "trap '' TERM INT HUP; {}", "setsid sh -c '{}' & sleep 60", f"({CLEARED}setsid sh -c '{{}}' &); sleep 60"],
    ids=["S1", "S2", "S3", "S4"],
)
async def test_cancelled_means_that_the_process_is_gone(shop, free, command):
    shop.model.will(calls(shell(command.format(f"echo $$ > ../pid; {TICKING}"))))
    await free.run("go", follow=False)
    await until(lambda: shop.exists("ticks"))
    assert (await free.cancel()).run.state == "cancelled"
    assert not is_alive(int(shop.read("../pid")))


async def test_a_cancel_before_the_dispatch_keeps_the_command_from_starting(shop):
    shop.model.will(calls(shell("touch started")))
    async with shop.harness(approve="all", on_event=cancelling_at(shop, lambda e: e.type == "replied")) as harness:
        stopped = await harness.run("go", thread="t")
    assert states(stopped.calls) == ["skipped"] and not shop.exists("started")


@pytest.mark.parametrize("proposal", [shell("touch started"), edit("a.conf")], ids=["command", "edit"])
async def test_a_cancel_that_slips_in_while_the_workspace_is_awaited_is_caught_by_the_fence(shop, free, proposal):
    shop.model.will(calls(shell(gate())), calls(proposal), say("Done."))
    await free.run("hold the workspace", thread="other", follow=False)
    await shop.at_gate()

    def on_waiting(event):
        if event.type == "notice":
            cancel_now(shop)
            shop.open_gate()

    async with shop.harness(approve="all", on_event=on_waiting) as harness:
        stopped = await harness.run("go", thread="t")
    await free.finished("other")
    assert states(stopped.calls) == ["skipped"] and not shop.exists("started") and shop.read("a.conf") == OLD


async def test_a_cancel_after_the_dispatch_stops_the_command(shop):
    shop.model.will(calls(shell(f"{gate()}; touch finished")))
    async with shop.harness(approve="all", on_event=cancelling_at(shop, lambda e: e.type == "call_changed")) as harness:
        stopped = await harness.run("go", thread="t")
    assert states(stopped.calls) == ["cancelled"] and not shop.exists("finished")


async def test_a_result_after_the_cancel_is_only_evidence_but_its_effect_is_listed(shop, monkeypatch):
    apply = disk.apply
    monkeypatch.setattr(disk, "apply", lambda *change, **how: (cancel_now(shop), apply(*change, **how)))
    shop.model.will(calls(edit("a.conf"), shell("touch next")))
    async with shop.harness(approve="all") as harness:
        stopped = await harness.run("go", thread="t")
        evidence = [event.text for event in await harness.log("t") if event.type == "late_result"]
    assert states(stopped.calls) == ["cancelled", "skipped"] and stopped.receipt.late_results == 1
    assert effects(stopped) == {"a.conf": "undecided"} and "Edited a.conf" in evidence[0]


async def test_a_result_before_the_cancel_stays(shop):
    shop.model.will(calls(shell("echo won"), shell("touch next")))
    ended = cancelling_at(shop, lambda e: e.type == "call_changed" and e.state == "done")
    async with shop.harness(approve="all", on_event=ended) as harness:
        stopped = await harness.run("go", thread="t")
    assert states(stopped.calls) == ["done", "skipped"] and stopped.receipt.late_results == 0


async def test_a_reply_after_the_cancel_makes_no_call(shop):
    def cancel_then_reply(_prompt):
        cancel_now(shop)
        return calls(shell("touch late"))

    async with shop.harness(approve="all", model=ScriptedModel(cancel_then_reply)) as harness:
        stopped = await harness.run("go", thread="t")
    assert (stopped.calls, stopped.receipt.late_results, stopped.pending) == ((), 1, None) and not shop.exists("late")


async def test_a_cancel_closes_the_request_in_flight(shop, free, harness):
    held = Held(say("Too late."))
    shop.model.will(held)
    await free.run("go", follow=False)
    await until(lambda: shop.model.requests)
    assert (await harness.cancel()).run.state == "cancelled"
    await until(held.hung_up.is_set)


async def test_no_retry_starts_after_a_cancel(shop):
    shop.model.will(Failure(500, headers={"Retry-After": "0"}))
    async with shop.harness(on_event=cancelling_at(shop, lambda e: e.type == "retrying")) as harness:
        assert (await harness.run("go", thread="t")).run.state == "cancelled"
    assert shop.model.count == 1


async def test_a_cancel_before_the_approval_withdraws_it(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    request = (await harness.run("go")).pending.id
    assert states((await harness.cancel()).calls) == ["skipped"]
    with pytest.raises(SpentError, match="withdrawn"):
        await harness.approve(request)
    assert shop.read("a.conf") == OLD


async def test_a_cancel_right_after_the_approval_still_keeps_the_write_from_starting(shop):
    shop.model.will(calls(edit("a.conf")))
    approved = cancelling_at(shop, lambda e: e.type == "request_changed" and e.state == "approved")
    async with shop.harness(on_event=approved) as harness:
        stopped = await harness.approve((await harness.run("go", thread="t")).pending.id)
    assert states(stopped.calls) == ["skipped"] and shop.read("a.conf") == OLD


async def test_a_cancel_that_comes_too_late_says_so(shop, harness):
    shop.model.will(say("Finished."))
    await harness.run("go")
    late = await harness.cancel()
    assert (late.run.state, late.receipt) == ("completed", None) and "too late" in late.note


async def test_reject_and_cancel_reviews_the_edits_that_were_approved_before(shop, harness):
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")))
    second = await harness.approve((await harness.run("go")).pending.id)
    stopped = await harness.reject(second.pending.id, "enough", cancel=True)
    assert (stopped.run.cause.code, stopped.pending.kind) == ("rejected_by_user", "review")
    assert effects(stopped) == {"a.conf": "undecided"} and states(stopped.calls) == ["done", "rejected"]


async def test_cancelling_the_calling_task_is_a_confirmed_stop(shop, free):
    shop.model.will(calls(shell(f"echo $$ > ../pid; {gate()}")))
    running = asyncio.create_task(free.run("go"))
    await shop.at_gate()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (await free.status()).run.cause.code == "cancelled_by_user" and not is_alive(int(shop.read("../pid")))


async def test_the_run_is_stopping_through_the_grace_and_a_hurry_skips_it(shop, harness):
    shop.env["INTERLOCK_GRACE_S"] = "3600"
    shop.model.will(calls(shell(f"trap 'touch ../termed' TERM; {gate()}")), say("Started."))
    async with shop.harness(approve="all") as owner:
        await owner.run("go", thread="t", follow=False)
        await shop.at_gate()
        await harness.cancel("t", follow=False)
        await until(lambda: shop.exists("../termed"))
        await harness.run("next", thread="next", follow=False)
        await until(lambda: _has_notice(harness, "next"))
        assert (await harness.status("t")).run.state == "stopping" and shop.model.count == 1
        assert (await harness.cancel("t", hurry=True)).receipt.stop_confirmed_at
    await harness.finished("next")
    assert (await harness.status("next")).run.answer == "Started."


async def test_a_suspended_owners_command_is_stopped_for_it_and_the_run_waits_for_the_owner(shop, harness):
    detached = f"({CLEARED}setsid sh -c 'echo $$ > ../pid; exec sleep 60' &); until [ -s ../pid ]; do sleep 0.01; done"
    shop.model.will(calls(shell(f"{detached}; {RUN_A}")))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all", "--json")
    await shop.at_gate()
    with closing(Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))) as ledger, ledger.write("t"):
        owner.send_signal(signal.SIGSTOP)  # while it is in no transaction of its own
    try:
        cancelling = asyncio.create_task(harness.cancel("t"))
        await until(lambda: _has_note(harness))
        assert not is_alive(int(shop.read("../pid"))) and (await harness.status("t")).run.state == "stopping"
        shop.open_gate()
    finally:
        owner.send_signal(signal.SIGCONT)
    await cancelling
    assert states(shop.finish(owner, 4)["effects"]) == ["undecided"] * 2 and shop.confs() == [NEW, NEW, OLD]


async def test_a_suspended_chats_job_is_stopped_for_it_after_its_run_has_ended(shop, harness):
    job = shell("echo $$ > ../new; mv ../new ../pid; exec sleep 120", background=True)
    shop.model.will(calls(job), say("Started."))
    chat = shop.spawn("chat", "go", "--approve", "all", stdin=subprocess.PIPE)
    await until(lambda: shop.exists("../pid"))
    await until(lambda: _is_completed(harness))
    thread = (await harness.status()).thread
    with closing(Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))) as ledger, ledger.write(thread):
        chat.send_signal(signal.SIGSTOP)  # while it is in no transaction of its own
    try:
        cancelling = asyncio.create_task(harness.cancel())
        await until(lambda: not is_alive(int(shop.read("../pid"))), "the job to end")
    finally:
        chat.send_signal(signal.SIGCONT)
    assert "Its jobs have ended" in (await cancelling).note


async def _is_completed(harness):
    return (await harness.status()).run.state == "completed"


async def _has_note(harness):
    receipt = (await harness.status("t")).receipt
    return receipt and any("did not answer" in note for note in receipt.notes)


async def _has_notice(harness, thread):
    return any(event.type == "notice" for event in await harness.log(thread))


async def test_a_command_gets_no_key_no_input_and_cannot_kill_interlock(shop, free):
    shop.model.will(calls(shell("env; cat; exit 7"), shell("kill 0"), shell("sleep 60", timeout=0.1)), say("Done."))
    done = await free.run("go")
    assert states(done.calls) == ["done", "done", "timed_out"] and done.calls[0].exit_status == 7
    assert KEY not in shop.model.heard() and "OPENAI_API_KEY" not in shop.model.heard()


async def test_a_flood_and_odd_names_reach_the_model_bounded_and_valid(shop, free):
    command = r"echo first; head -c 50000000 /dev/zero | tr '\0' x; printf '\xff\xfe\nlast\n'; touch $'caf\xe9'"
    shop.model.will(calls(shell(command)), say("Done."))
    done = await free.run("go")
    (result,) = shop.model.results()
    assert "first" in result and "last" in result and len(result) < 40_000
    assert effects(done) == {"caf\udce9": "kept"}
    await free.undo()
    assert not shop.exists("caf\udce9")


@pytest.mark.parametrize(
    ("step", "cause", "call_states"),
    [
        (calls(shell(gate())), "drain_timeout", ["cancelled"]),
        (Held(say("Never.")), "run_timeout", []),
    ],
    ids=["command", "model"],
)
async def test_what_outlasts_the_drain_is_stopped_and_named(shop, monkeypatch, step, cause, call_states):
    use_up_one_second_when(monkeypatch, (shop.root / "at-gate").exists if call_states else lambda: shop.model.count)
    shop.env["INTERLOCK_DRAIN_S"] = "0.1"
    shop.model.will(step)
    async with shop.harness(approve="all") as harness:
        stopped = await harness.run("go", timeout=1)
    assert (stopped.run.cause.code, states(stopped.calls)) == (
        cause,
        call_states,
    ) and "did not" in stopped.run.cause.reason


async def test_a_call_that_drains_in_time_keeps_its_result_and_nothing_follows_it(shop, monkeypatch):
    use_up_one_second_when(monkeypatch, (shop.root / "at-gate").exists)
    shop.env["INTERLOCK_DRAIN_S"] = "60"
    shop.model.will(calls(shell(gate()), call("list_files")))
    async with shop.harness(approve="all", on_event=lambda e: e.type == "notice" and shop.open_gate()) as harness:
        stopped = await harness.run("go", timeout=1)
    assert (stopped.run.cause.code, states(stopped.calls)) == ("timeout", ["done", "skipped"])


@pytest.mark.parametrize("stops_a_sub_agent", [False, True])
async def test_a_stop_between_two_edits_of_a_stage_leaves_the_rest_unwritten(
    shop, free, monkeypatch, stops_a_sub_agent
):
    apply_stage, apply_one = edits.apply, disk.apply

    def pausing_after_one(*args, stopped, **options):
        monkeypatch.setattr(disk, "apply", lambda *change, **how: (apply_one(*change, **how), wait_until(stopped)))
        return apply_stage(*args, stopped=stopped, **options)

    monkeypatch.setattr(edits, "apply", pausing_after_one)
    stage = calls(edit("a.conf"), edit("b.conf"), call("write_file", path="new/c.conf", content=NEW))
    shop.model.will(*[calls(call("sub_agent", task="fix"))] * stops_a_sub_agent, stage, say("Done."))
    await free.run("go", thread="t", follow=False)
    await until(lambda: shop.read("a.conf") == NEW)
    await (free.stop((await free.status("t")).calls[0].id) if stops_a_sub_agent else free.cancel("t"))
    await free.finished("t")

    status = await free.status("t")
    assert states(status.calls)[-2:] == ["skipped", "skipped"] and list(effects(status)) == ["a.conf"]
    assert shop.read("b.conf") == OLD and not shop.exists("new")
    assert "changed no file" in await free.result(status.calls[-1].id)
