"""The conditional statements that make a cancel safe. Each checks and writes at once, so they cannot race."""

import time
from collections.abc import Sequence

from ..domain.causes import Cause
from ..domain.events import LateResult, RunChanged
from ..domain.plain import plain, stamp
from ..domain.states import Aftermath, CallState, JobKind, RunState
from . import calls
from .database import Database, marks
from .store import Tx

_LIVE = "SELECT 1 FROM runs WHERE runs.id = {run} AND runs.state = 'running' AND runs.generation = ?"
_AGENT_STOPPED = "SELECT 1 FROM calls AS parent WHERE parent.id = {agent} AND parent.stop IS NOT NULL"
_MAX_EVIDENCE = 100_000


def close_dispatch(tx: Tx, run: str, cause: Cause, aftermath: Aftermath) -> bool:
    """Layer 1: accepts a cancel. False if the run was stopping or over already."""
    sql = (
        "UPDATE runs SET state = 'stopping', dispatch_closed_at = ?, cause = ?, reason = ?, aftermath = ?"
        " WHERE id = ? AND state = 'running'"
    )
    accepted = tx.db.run(sql, stamp(), cause.code, cause.reason, aftermath, run)
    if accepted:
        tx.emit(RunChanged(run=run, state=RunState.STOPPING, cause=plain(cause)))
    return bool(accepted)


def dispatch(tx: Tx, stage: Sequence[str], generation: int, *, snapshot: str | None = None) -> bool:
    """Layer 1: records the intent to start a stage. Nothing may be started unless this returns True."""
    sql = (
        "UPDATE calls SET state = 'running', in_flight = 1, started_at = ?, snapshot = ?, snapshot_at = ?"
        f" WHERE id IN ({marks(len(stage))}) AND state = 'proposed' AND cleared = 1"
        f" AND EXISTS ({_LIVE.format(run='calls.run')} AND runs.hold IS NULL)"
        f" AND NOT EXISTS ({_AGENT_STOPPED.format(agent='calls.agent')})"
    )
    return calls.change(tx, "", sql, stamp(), snapshot, time.time(), *stage, generation)


def is_live(db: Database, run: str, agent: str, generation: int, also: str = "") -> bool:
    """False once the run is cancelled, or the agent is stopped."""
    live, stopped = _LIVE.format(run="?"), _AGENT_STOPPED.format(agent="?")
    return db.one(f"{live} {also} AND NOT EXISTS ({stopped})", run, generation, agent) is not None


def admits(db: Database, run: str, agent: str, generation: int) -> bool:
    """Layer 1 for the model: whether a request, or a retry of one, may start."""
    return is_live(db, run, agent, generation, "AND runs.hold IS NULL")


def commit_result(
    tx: Tx,
    call: str,
    generation: int,
    state: CallState,
    text: str,
    *,
    cause: Cause | None = None,
    exit_status: int | None = None,
    job: JobKind | None = None,
) -> bool:
    """Layer 3: a result counts unless a cancel or a new owner came first. With `job`, the call stays in flight."""
    sql = (
        "UPDATE calls SET state = ?, answered = 1, result = ?, cause = ?, reason = ?, exit_status = ?, job = ?,"
        f" in_flight = ?, proposal = NULL{'' if job else ', snapshot = NULL'}"
        f" WHERE id = ? AND state = 'running' AND answered = 0 AND EXISTS ({_LIVE.format(run='calls.run')})"
    )
    committed = calls.change(
        tx,
        text,
        sql,
        state,
        calls.result_text(state, text),
        cause and cause.code,
        cause and cause.reason,
        exit_status,
        job,
        job is not None,
        call,
        generation,
    )
    if (
        not committed
        and state is not CallState.RUNNING
        and tx.db.run("UPDATE calls SET late = ? WHERE id = ? AND late IS NULL", calls.result_text(state, text), call)
    ):
        record_late_result(tx, calls.get(tx.db, call).run, call, calls.result_text(state, text))
    return committed


def commit_reply(tx: Tx, run: str, agent: str, generation: int, text: str, provider: str) -> int | None:
    """Layer 3 for the model. Returns the new message's number, or None if the reply came too late."""
    seq = tx.next_seq()
    sql = (
        "INSERT INTO messages (thread, agent, seq, run, role, text, provider) SELECT ?, ?, ?, ?, 'assistant', ?, ?"
        f" WHERE EXISTS ({_LIVE.format(run='?')}) AND NOT EXISTS ({_AGENT_STOPPED.format(agent='?')})"
    )
    committed = tx.db.run(sql, tx.thread, agent, seq, run, text, provider, run, generation, agent)
    return seq if committed else None


def record_late_result(tx: Tx, run: str, call: str | None, text: str) -> None:
    tx.db.run("UPDATE runs SET late_results = late_results + 1 WHERE id = ?", run)
    tx.emit(LateResult(run=run, call=call, text=text[:_MAX_EVIDENCE]))
