"""Runs: how they begin, pause and end.

A run is stored as running, stopping, cancelled, completed or failed. Waiting, paused and orphaned are read
from other facts (see `status.py`), so that they cannot disagree with them.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import UnknownIdError
from ..domain.events import RunChanged, RunEnded, RunStarted
from ..domain.git import Checkout
from ..domain.messages import Usage
from ..domain.plain import plain, stamp
from ..domain.records import Receipt, Run
from ..domain.states import Aftermath, Pause, RunState
from .database import Database, Row
from .store import Tx

_MAX_NAMED = 200


def cause_of(code: str | None, reason: str | None) -> Cause | None:
    return Cause.of(CauseCode(code), reason) if code else None


def from_row(row: Row) -> Run:
    not_covered = tuple(json.loads(row["not_covered"]))
    receipt = row["dispatch_closed_at"] and Receipt(
        **{name: row[name] for name in ("dispatch_closed_at", "stop_requested_at", "stop_confirmed_at")},
        survivors=tuple(json.loads(row["survivors"])),
        late_results=row["late_results"],
        not_covered=not_covered,
        notes=tuple(json.loads(row["notes"])),
        abandoned=bool(row["abandoned"]),
    )
    return Run(
        **{name: row[name] for name in ("id", "generation", "task", "answer", "started_at", "ended_at", "thread")},
        **{name: row[name] for name in ("workspace", "budget_s", "stop_attempts")},
        state=RunState(row["state"]),
        usage=Usage(row["requests"], row["input_tokens"], row["cached_tokens"], row["output_tokens"], row["cost_usd"]),
        cause=cause_of(row["cause"], row["reason"]),
        not_covered=not_covered,
        receipt=receipt,
        pause=row["hold"] and Pause(row["hold"]),
        approve_all=bool(row["approve_all"]),
        aftermath=Aftermath(row["aftermath"]),
        hurry=bool(row["hurry"]),
        rewound=row["rewound"] is not None,
    )


def find(db: Database, run: str | None) -> Run | None:
    row = db.one("SELECT * FROM runs WHERE id = ?", run)
    return from_row(row) if row else None


def get(db: Database, run: str) -> Run:
    if found := find(db, run):
        return found
    raise UnknownIdError(f"Run {run} is gone: its thread was deleted.")


def of_thread(db: Database, thread: str) -> list[Run]:
    return [from_row(row) for row in db.all("SELECT * FROM runs WHERE thread = ? ORDER BY seq", thread)]


def title(db: Database, thread: str) -> str | None:
    task = db.value("SELECT substr(task, 1, 1000) FROM runs WHERE thread = ? ORDER BY seq LIMIT 1", thread)
    return task and " ".join(task.split())[:200]


def since(db: Database, thread: str, run: str) -> list[Run]:
    """A run of this thread, and all its later ones."""
    sql = (
        "SELECT * FROM runs WHERE thread = ? AND seq >= (SELECT seq FROM runs WHERE thread = ? AND id = ?) ORDER BY seq"
    )
    if rows := db.all(sql, thread, thread, run):
        return [from_row(row) for row in rows]
    other = find(db, run)
    whose = f" It belongs to thread {other.thread}." if other else ""
    raise UnknownIdError(f"Thread {thread} has no run {run[:100]!r}.{whose}", advice=[Advice(Do.SEE_RUNS, thread)])


def follows_rollback(db: Database, thread: str) -> bool:
    """Whether the run before the latest was rolled back."""
    sql = "SELECT aftermath FROM runs WHERE thread = ? ORDER BY seq DESC LIMIT 1 OFFSET 1"
    return db.value(sql, thread) == Aftermath.ROLL_BACK


def relocate(tx: Tx, old: str, new: str) -> None:
    """Points the thread and its runs at the new name of their workspace."""
    for table, key in (("runs", "thread"), ("changes", "thread"), ("threads", "id")):
        tx.db.run(f"UPDATE {table} SET workspace = ? WHERE {key} = ? AND workspace = ?", new, tx.thread, old)


def state(db: Database, run: str | None) -> RunState | None:
    stored = db.value("SELECT state FROM runs WHERE id = ?", run)
    return stored and RunState(stored)


def is_active(db: Database, run: str | None) -> bool:
    return state(db, run) in (RunState.RUNNING, RunState.STOPPING)


def insert(tx: Tx, task: str, *, budget_s: float | None, images: int = 0) -> str:
    run = tx.insert_with_id(
        "r",
        "runs",
        workspace=tx.db.value("SELECT workspace FROM threads WHERE id = ?", tx.thread),
        state=RunState.RUNNING,
        started_at=stamp(),
        budget_s=budget_s,
        task=task,
    )
    tx.run = run
    tx.emit(RunStarted(task=task, images=images))
    return run


def end(
    tx: Tx, run: str, was: RunState, state: RunState, *, cause: Cause | None = None, answer: str | None = None
) -> bool:
    """False if the run is no longer in the state `was`, as when a cancel was accepted first."""
    sql = (
        "UPDATE runs SET state = ?, hold = NULL, ended_at = ?, cause = ?, reason = ?, answer = ?"
        " WHERE id = ? AND state = ?"
    )
    return bool(tx.db.run(sql, state, stamp(), cause and cause.code, cause and cause.reason, answer, run, was))


def announce_end(tx: Tx, run: str, effects: int) -> None:
    ended = get(tx.db, run)
    tx.emit(RunEnded(run=run, state=ended.state, cause=plain(ended.cause), usage=plain(ended.usage), effects=effects))


def set_pause(tx: Tx, run: str, was: Pause | None, now: Pause | None) -> bool:
    changed = tx.db.run(
        "UPDATE runs SET hold = ? WHERE id = ? AND state = 'running' AND COALESCE(hold, '') = ?", now, run, was or ""
    )
    if changed and now is Pause.PAUSED:
        tx.emit(RunChanged(run=run, state=RunState.PAUSED, cause=plain(Cause.of(CauseCode.PAUSED_BY_USER))))
    elif changed and now is None:
        tx.emit(RunChanged(run=run, state=RunState.RUNNING))
    return bool(changed)


def add_usage(tx: Tx, run: str, usage: Usage) -> None:
    """One request with no known price leaves the run's cost NULL, so that a partial sum is never shown as the whole."""
    counts = (usage.requests, usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    tx.db.run(
        "UPDATE runs SET cost_usd = CASE WHEN requests = 0 THEN 0 ELSE cost_usd END + ?, requests = requests + ?,"
        " input_tokens = input_tokens + ?, cached_tokens = cached_tokens + ?, output_tokens = output_tokens + ?"
        " WHERE id = ?",
        usage.cost_usd,
        *(min(count, 2**40) for count in counts),
        run,
    )


def thread_cost(db: Database, thread: str) -> float | None:
    """None unless the cost of every run that asked the model is known."""
    return db.value(
        "SELECT CASE WHEN COUNT(cost_usd) = COUNT(*) THEN SUM(cost_usd) END FROM runs"
        " WHERE thread = ? AND requests > 0",
        thread,
    )


def set_approve_all(tx: Tx, value: bool) -> None:
    tx.db.run("UPDATE runs SET approve_all = ? WHERE id = ? AND state = 'running'", value, tx.run)


def set_budget(tx: Tx, run: str, seconds: float) -> None:
    tx.db.run("UPDATE runs SET budget_s = ? WHERE id = ?", seconds, run)


def raise_generation(tx: Tx) -> None:
    tx.db.run("UPDATE runs SET generation = generation + 1 WHERE id = ? AND state IN ('running', 'stopping')", tx.run)


def count_rejection(tx: Tx, run: str, fingerprint: str) -> int:
    """Returns how often in a row this very proposal has now been rejected."""
    sql = (
        "UPDATE runs SET rejections = CASE WHEN rejected = ? THEN rejections + 1 ELSE 1 END, rejected = ?"
        " WHERE id = ? RETURNING rejections"
    )
    return tx.db.value(sql, fingerprint, fingerprint, run)


def just_rejected(db: Database, run: str, fingerprint: str) -> bool:
    return db.one("SELECT 1 FROM runs WHERE id = ? AND rejected = ?", run, fingerprint) is not None


def forget_rejection(tx: Tx, run: str) -> None:
    tx.db.run("UPDATE runs SET rejected = NULL, rejections = 0 WHERE id = ? AND rejected IS NOT NULL", run)


def checkouts(db: Database, run: str) -> list[Checkout] | None:
    """The branches on which the run's changes were made. None for a run that was stored without them."""
    stored = db.value("SELECT checkouts FROM runs WHERE id = ?", run)
    return None if stored is None else [Checkout(**values) for values in json.loads(stored)]


def add_checkouts(tx: Tx, run: str, now: Sequence[Checkout], calls: Sequence[str] = ()) -> None:
    """Without `calls`, all of the run's changes in these working trees now belong there, as after it moved HEAD."""
    stored = {(was.top, was.branch): was for was in checkouts(tx.db, run) or ()}
    for new in now:
        stored = {key: was for key, was in stored.items() if calls or was.top != new.top}
        was = stored.get((new.top, new.branch))
        stored[new.top, new.branch] = replace(new, calls=was.calls and [*was.calls, *calls] if was else calls)
    tx.db.run("UPDATE runs SET checkouts = ? WHERE id = ?", json.dumps(plain(list(stored.values()))), run)


def add_not_covered(tx: Tx, run: str, paths: Iterable[str]) -> None:
    _extend(tx, run, "not_covered", paths)


def add_notes(tx: Tx, run: str, notes: Iterable[str]) -> None:
    _extend(tx, run, "notes", notes)


def _extend(tx: Tx, run: str, column: str, items: Iterable[str]) -> None:
    if not (items := list(items)):
        return
    merged = list(dict.fromkeys([*json.loads(tx.db.value(f"SELECT {column} FROM runs WHERE id = ?", run)), *items]))
    if len(merged) > _MAX_NAMED:
        merged = [*merged[:_MAX_NAMED], "… and more"]
    tx.db.run(f"UPDATE runs SET {column} = ? WHERE id = ?", json.dumps(merged), run)


def overlap(one: str, other: str) -> bool:
    """Whether two workspaces are the same, or one lies inside the other."""
    one, other = one.rstrip("/") + "/", other.rstrip("/") + "/"
    return one.startswith(other) or other.startswith(one)


def unconfirmed_stops(db: Database, host: str, workspace: str) -> list[str]:
    """The threads with a run that is still stopping in, above or below this workspace."""
    rows = db.all(
        "SELECT runs.thread, runs.workspace FROM runs JOIN threads ON threads.id = runs.thread"
        " WHERE runs.state = 'stopping' AND threads.host = ?",
        host,
    )
    return [row["thread"] for row in rows if overlap(row["workspace"], workspace)]
