"""The controls that stop, steer and delete. None of them needs a model."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import BusyError, SpentError, UnknownIdError, UsageError
from ..domain.records import MAIN, Call, Run, Status
from ..domain.states import Action, OwnerMode, Pause, RunState, SendMode
from ..ledger import calls, inbox, lifecycle, requests, reverts, runs, stops, threads
from ..ledger.store import Tx
from .controls import Controls, Record
from .upkeep import forget_thread

_CONFIRMING_S = 60.0
"""An owner that has taken a cancel and then says nothing for this long, beyond the grace, counts as frozen."""
_ENDING_S = 15.0
_SILENT = "Its owner has not answered, so the stop is not confirmed. If that process is suspended, continue or end it."
_MOVABLE = (Action.SHELL, Action.DELEGATE)


async def submit_stop(
    controls: Controls, name: str, accept: Record, *, reason: str | None = None, follow: bool = True
) -> Status:
    """Submits a cancel, and waits until the stop is confirmed or one more attempt at it has failed."""
    db, deadline = controls.ledger.db, time.monotonic() + controls.settings.grace_s + _CONFIRMING_S
    run: Run | None = None

    def record(tx: Tx) -> None:
        nonlocal run
        accept(tx)
        run = runs.find(db, tx.run)

    def done() -> bool:
        now = run and runs.find(db, run.id)
        if run and now and now.state is RunState.STOPPING:
            tried = now.stop_attempts > run.stop_attempts or time.monotonic() > deadline
            return tried and not (now.receipt and now.receipt.stop_confirmed_at)
        return not any(job.stop and run and job.run == run.id for job in calls.in_flight(db, name))

    driven = await controls.submit(name, record, mode=OwnerMode.CLEANUP_ONLY, done=done, follow=follow, reason=reason)
    return replace(controls.status(name, run and run.id), driven=driven)


async def cancel(
    controls: Controls,
    name: str,
    cause: Cause,
    *,
    hurry: bool = False,
    abandon: bool = False,
    follow: bool = True,
    expected: str | None = None,
) -> Status:
    db, latest = controls.ledger.db, threads.get(controls.ledger.db, name).run
    was_active = runs.is_active(db, latest)
    was_reverting = reverts.latest_batch(db, name) if reverts.run_being_reverted(db, name) else None
    had_jobs = [job.id for job in calls.in_flight(db, name) if job.job and job.run == latest]

    def accept(tx: Tx) -> None:
        lifecycle.refuse_unless_latest(tx, expected)
        lifecycle.cancel(tx, cause, hurry=hurry)

    found = await submit_stop(controls, name, accept, reason=cause.reason, follow=follow)
    if (run := found.run) is None:
        return found
    if run.state in (RunState.STOPPING, RunState.ORPHANED):
        if abandon:
            with controls.listening(name), controls.ledger.write(name) as tx:
                if runs.state(db, run.id) is RunState.STOPPING:
                    stops.abandon(tx, run.id)
                tx.control()
            return controls.status(name, run.id)
        silent = follow and found.receipt and not found.receipt.stop_requested_at
        return replace(found, driven=False, note=found.note or (_SILENT if silent else None))
    if run.state is RunState.CANCELLED and was_active:
        return found
    if was_reverting:
        begun = reverts.batch(db, name, was_reverting.seq)
        return replace(found, note="The revert had begun, so it is not given up." if begun else lifecycle.GIVEN_UP)
    note = f"The cancel came too late: the run had already ended as {run.state}."
    stopped = [job.id for job in found.calls if job.id in had_jobs and not job.in_flight]
    return replace(found, note=f"{note} Its jobs have ended: {', '.join(stopped)}." if stopped else note)


async def send(
    controls: Controls,
    name: str,
    text: str,
    mode: SendMode,
    *,
    now: bool,
    expected: str | None = None,
    attached: str = "",
) -> Status:
    def accept(tx: Tx) -> None:
        lifecycle.refuse_unless_latest(tx, expected)
        state = runs.state(tx.db, tx.run)
        if expected and mode is SendMode.STEER and state is not RunState.RUNNING and _next_is_due(tx):
            raise SpentError(f"Run {expected} is over. This would go to the next run, so nothing was sent.")
        if mode is SendMode.REJECT and runs.is_active(tx.db, tx.run):
            raise BusyError(f"Thread {name} is busy, so the message was refused. Send it with another --mode.")
        inbox.accept(tx, text, mode, attached)
        if tx.run and mode in lifecycle.AFTERMATH:
            lifecycle.supersede(tx, tx.run, lifecycle.AFTERMATH[mode])
        if mode in lifecycle.AFTERMATH or state is not RunState.RUNNING:
            threads.set_start_next(tx, True)
        for call in calls.unanswered(tx.db, name, MAIN)[:1] if now else ():
            if call.in_flight and call.action in _MOVABLE:
                calls.ask_for_background(tx, call.id)

    if mode in lifecycle.AFTERMATH and not threads.has_owner(controls.ledger, threads.get(controls.ledger.db, name)):
        stopped = await submit_stop(controls, name, accept)
        return replace(controls.status(name), driven=stopped.driven)
    await controls.submit(name, accept, mode=OwnerMode.CLEANUP_ONLY if mode in lifecycle.AFTERMATH else None)
    return controls.status(name)


def _next_is_due(tx: Tx) -> bool:
    return threads.get(tx.db, tx.thread).start_next and inbox.next_task(tx.db, tx.thread) is not None


def pause(tx: Tx, expected: str | None) -> None:
    lifecycle.refuse_unless_latest(tx, expected)
    if tx.run is None or runs.state(tx.db, tx.run) is not RunState.RUNNING:
        raise BusyError(f"Thread {tx.thread} has no running run to pause.", advice=[Advice(Do.SEE_STATUS, tx.thread)])
    runs.set_pause(tx, tx.run, None, Pause.PAUSING)


async def stop_call(controls: Controls, call: str, cause: Cause) -> Status:
    db, target = controls.ledger.db, _in_flight(controls, call)
    deadline = time.monotonic() + controls.settings.grace_s + _ENDING_S

    def mark(tx: Tx) -> None:
        requests.withdraw(tx, target.run, calls.ask_to_stop(tx, _in_flight(controls, call).id, cause))
        if target.action in (Action.ASK, Action.WAIT) and target.agent in requests.blocked_agents(db, tx.thread):
            requests.withdraw(tx, target.run, [target.agent])

    def ended() -> bool:
        now, run = calls.find(db, call), runs.find(db, target.run)
        if not (now and run and now.in_flight):
            return True
        return time.monotonic() > deadline or bool(run.receipt and run.receipt.survivors)

    await controls.submit(target.thread, mark, done=ended)
    return controls.status(target.thread)


async def move_to_background(controls: Controls, call: str) -> Status:
    db, target = controls.ledger.db, _in_flight(controls, call)
    if target.background or target.action not in _MOVABLE:
        why = "is a job already" if target.background else f"is {target.tool}, and only commands and sub-agents move"
        raise UsageError(f"Call {call} {why}.", advice=[Advice(Do.LIST_CALLS)])

    def moved() -> bool:
        now = calls.find(db, call)
        return now is None or now.answered or runs.state(db, now.run) is not RunState.RUNNING

    await controls.submit(
        target.thread, lambda tx: calls.ask_for_background(tx, _in_flight(controls, call).id), done=moved
    )
    return controls.status(target.thread)


def _in_flight(controls: Controls, call: str) -> Call:
    found = calls.get(controls.ledger.db, call)
    if not found.in_flight:
        ended = f"has already ended as {found.state}" if found.answered else "has not started"
        raise SpentError(f"Call {call} {ended}.", advice=[Advice(Do.LIST_CALLS)])
    if not threads.has_owner(controls.ledger, threads.get(controls.ledger.db, found.thread)):
        raise BusyError(
            f"No process drives call {call} now.",
            advice=[Advice(Do.RESUME, found.thread), Advice(Do.CANCEL, found.thread)],
        )
    return found


async def delete(controls: Controls, name: str) -> Status:
    controls.refuse_if_tried(controls.thread(name))
    last = await cancel(controls, name, Cause.of(CauseCode.THREAD_DELETED))
    if last.run and not last.run.state.over:
        return last
    with suppress(UnknownIdError):  # someone else was quicker, such as a chat in which nothing had been said
        await _forget(controls, name)
    return replace(last, pending=None, note=f"Thread {name} was deleted. No workspace file was touched.")


async def _forget(controls: Controls, name: str) -> None:
    ledger = controls.ledger
    with ledger.write(name) as tx:
        threads.set_deleting(tx, True)  # a chat's owner then stops its jobs and leaves
        tx.control()
    try:
        for _ in range(int((30 + controls.settings.grace_s) / 0.02)):
            found = threads.get(ledger.db, name)
            lock = controls.try_lock(found)
            if lock or (found.host != ledger.host and not threads.has_owner(ledger, found)):
                forget_thread(ledger, controls.driver, name, lock)
                return
            await asyncio.sleep(0.02)
        raise BusyError(f"The process that has thread {name} open did not let go. Close it, then try again.")
    except BaseException:
        with suppress(Exception), ledger.write(name) as tx:
            threads.set_deleting(tx, False)
        raise
