"""A stop's facts, in the order in which they become true: accepted, requested, confirmed, closed."""

import json
from collections.abc import Sequence

from ..domain.causes import Cause, CauseCode
from ..domain.events import StopChanged
from ..domain.plain import stamp
from ..domain.states import Aftermath, CallState, RequestKind, RunState
from . import calls, changes, effects, fences, inbox, messages, requests, reverts, runs, threads
from .store import Tx


def accept_cancel(tx: Tx, run: str, cause: Cause, aftermath: Aftermath = Aftermath.REVIEW) -> bool:
    """False if the run was stopping or over already."""
    if not fences.close_dispatch(tx, run, cause, aftermath):
        return False
    requests.withdraw(tx, run)
    threads.set_start_next(tx, False)
    return True


def hurry(tx: Tx, run: str) -> None:
    tx.db.run("UPDATE runs SET hurry = 1 WHERE id = ? AND state = 'stopping'", run)


def record_hang(tx: Tx, run: str, what: str) -> None:
    """For a run that timed out and cannot be stopped: records what did not return, and skips the grace."""
    sql = "UPDATE runs SET cause = ?, reason = ?, hurry = 1 WHERE id = ? AND state = 'stopping'"
    tx.db.run(sql, CauseCode.RUN_TIMEOUT, what, run)


def set_aftermath(tx: Tx, run: str, aftermath: Aftermath) -> None:
    tx.db.run("UPDATE runs SET aftermath = ? WHERE id = ? AND state = 'stopping'", aftermath, run)


def _not_before(column: str) -> str:
    """Hosts' clocks may differ, but a receipt's times must keep the order in which things happened."""
    return f"CASE WHEN {column} > ? THEN {column} ELSE ? END"


def requested(tx: Tx, run: str, at: float) -> None:
    sql = (
        f"UPDATE runs SET stop_requested_at = {_not_before('dispatch_closed_at')}"
        " WHERE id = ? AND state = 'stopping' AND stop_requested_at IS NULL"
    )
    if tx.db.run(sql, stamp(at), stamp(at), run):
        tx.emit(StopChanged(run=run, state="requested"))


def confirmed(tx: Tx, run: str) -> None:
    now = stamp()
    sql = (
        f"UPDATE runs SET stop_confirmed_at = {_not_before('stop_requested_at')}, survivors = '[]'"
        " WHERE id = ? AND stop_confirmed_at IS NULL"
    )
    if tx.db.run(sql, now, now, run):
        tx.emit(StopChanged(run=run, state="confirmed"))


def unconfirmed(tx: Tx, run: str, survivors: Sequence[str]) -> None:
    receipt = runs.get(tx.db, run).receipt
    tx.db.run(
        "UPDATE runs SET survivors = ?, stop_attempts = stop_attempts + 1 WHERE id = ?",
        json.dumps(list(survivors)),
        run,
    )
    if receipt and receipt.survivors != tuple(survivors):
        tx.emit(StopChanged(run=run, state="unconfirmed", survivors=survivors))


def close(tx: Tx, run_id: str) -> None:
    """Ends a stopping run whose calls in flight are all closed, and keeps, reverts or offers its effects."""
    run = runs.get(tx.db, run_id)
    cause = run.cause or Cause.of(CauseCode.NO_CAUSE)
    calls.skip_unstarted(tx, None, cause.text, cause)
    if not runs.end(tx, run.id, RunState.STOPPING, RunState.CANCELLED, cause=cause):
        return
    messages.add_closing_note(tx, run.id, f"(This run was stopped before I finished. {cause.text})")
    left = effects.count(tx.db, run.id)
    if run.aftermath is Aftermath.ROLL_BACK:
        roll_back(tx, run.id, revert=bool(left))
    else:
        kept = " What it had changed was kept." if left and run.aftermath is Aftermath.KEEP else ""
        inbox.notify(tx, f"The last run was stopped. {cause.for_model()}{kept}", run=run.id)
    if run.aftermath is Aftermath.KEEP:
        effects.keep_undecided(tx, run.id)
    runs.announce_end(tx, run.id, left)
    if left and run.aftermath is Aftermath.REVIEW:
        requests.add(tx, run.id, RequestKind.REVIEW)


def roll_back(tx: Tx, run: str, *, revert: bool) -> None:
    tx.db.run("UPDATE runs SET aftermath = ? WHERE id = ?", Aftermath.ROLL_BACK, run)
    messages.hide(tx, run)
    inbox.drop_notices(tx, run=run)
    if revert:
        reverts.order(tx, run, reverts.Kind.ROLLBACK)


def abandon(tx: Tx, run: str) -> None:
    """Closes a stopping run without confirmation, and fences off its owner in case that one is still alive."""
    runs.raise_generation(tx)
    threads.set_owner(tx, None)
    tx.db.run("UPDATE runs SET abandoned = 1, aftermath = 'review' WHERE id = ?", run)
    note = "The stop was never confirmed: the run was abandoned. Its work may go on, and its effects may be incomplete."
    runs.add_notes(tx, run, [note])
    cause = runs.get(tx.db, run).cause
    text = "The run was abandoned without its stop being confirmed. This call may have had any effect, or none."
    watched = changes.watches(tx.db, tx.thread)
    for call in calls.in_flight(tx.db, tx.thread):
        calls.close(tx, call.id, CallState.OUTCOME_UNKNOWN, text, cause=cause)
        calls.end_job(tx, call.id, CallState.OUTCOME_UNKNOWN, text, cause=cause)
    changes.keep_watching(tx, watched)  # the next owner looks for what they changed
    close(tx, run)
