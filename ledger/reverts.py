"""Reverts and redos: asked for by anyone, carried out by the owner, and recorded before any file is touched.

An order is about one run. The orders of one command form a batch, which one `redo` takes back.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ..domain.caches import is_rebuilt
from ..domain.events import Reverted
from ..domain.files import Change
from ..domain.plain import plain, stamp
from ..domain.records import Revert
from .changes import changes_from
from .database import Database, Row
from .store import Tx


class Kind(StrEnum):
    REVIEW = "review"
    UNDO = "undo"
    ROLLBACK = "rollback"
    REDO = "redo"
    HIDE = "hide"
    """Takes the run, and all later ones, out of the conversation. It writes no file."""
    UNHIDE = "unhide"


@dataclass(frozen=True)
class Target:
    """What a rewind was asked to do."""

    to: str
    files: bool
    conversation: bool


@dataclass(frozen=True)
class Batch:
    """The orders of one command, without their steps."""

    seq: int
    runs: tuple[str, ...]
    """In the order in which they are carried out."""
    redo: bool
    rewind: Target | None
    """For a rewind, and for the redo of one."""
    outcomes: Mapping[str, Revert]
    """Of the orders that are done, by run."""
    has_conversation: bool


@dataclass(frozen=True)
class Order:
    seq: int
    run: str
    kind: Kind
    named: tuple[str, ...] | None
    """The paths and remote effects to take back. None means all."""
    takes_back: int | None
    """The revert that a redo reverses."""
    steps: tuple[Change, ...] | None
    """What is about to be written; once the order is done, what was."""
    outcome: Revert | None
    """Before the order is done, what its plan expects."""
    rewind_to: str | None = None
    """The run to whose start a rewind goes back."""


def _outcome(stored: str | None) -> Revert | None:
    if stored is None:
        return None
    values = json.loads(stored)
    return Revert(
        **values | {name: tuple(values.get(name, ())) for name in ("changed", "removed", "already", "harmless")}
    )


def _order(row: Row | None) -> Order | None:
    if row is None:
        return None
    named = None if row["named"] is None else tuple(json.loads(row["named"]))
    steps = None if row["steps"] is None else changes_from(json.loads(row["steps"]))
    to = row["rewind"] and json.loads(row["rewind"])["to"]
    return Order(
        row["seq"], row["run"], Kind(row["kind"]), named, row["takes_back"], steps, _outcome(row["outcome"]), to
    )


def order(
    tx: Tx,
    run: str,
    kind: Kind,
    *,
    named: Sequence[str] | None = None,
    takes_back: int | None = None,
    batch: int | None = None,
    rewind: Target | None = None,
) -> int:
    """Returns the order's batch, which is a new one unless `batch` is given."""
    seq = tx.next_seq()
    tx.db.insert(
        "reverts",
        thread=tx.thread,
        seq=seq,
        run=run,
        kind=kind,
        state="open",
        named=None if named is None else json.dumps(list(named)),
        takes_back=takes_back,
        batch=batch or seq,
        rewind=rewind and json.dumps(plain(rewind)),
    )
    return batch or seq


def batch(db: Database, thread: str, seq: int | None) -> Batch | None:
    sql = "SELECT run, kind, state, rewind, outcome FROM reverts WHERE thread = ? AND batch = ? ORDER BY seq"
    if seq is None or not (rows := db.all(sql, thread, seq)):
        return None
    return Batch(
        seq=seq,
        runs=tuple(dict.fromkeys(row["run"] for row in rows)),
        redo=rows[0]["kind"] in (Kind.REDO, Kind.UNHIDE),
        rewind=rows[0]["rewind"] and Target(**json.loads(rows[0]["rewind"])),
        outcomes={row["run"]: done for row in rows if row["state"] != "open" and (done := _outcome(row["outcome"]))},
        has_conversation=any(row["kind"] in (Kind.HIDE, Kind.UNHIDE) for row in rows),
    )


def latest_batch(db: Database, thread: str) -> Batch | None:
    return batch(db, thread, db.value("SELECT MAX(batch) FROM reverts WHERE thread = ?", thread))


def get(db: Database, thread: str, seq: int) -> Order | None:
    return _order(db.one("SELECT * FROM reverts WHERE thread = ? AND seq = ?", thread, seq))


def open_order(db: Database, thread: str) -> Order | None:
    return _order(db.one("SELECT * FROM reverts WHERE thread = ? AND state = 'open' ORDER BY seq LIMIT 1", thread))


def run_being_reverted(db: Database, thread: str) -> str | None:
    """The run that the open order is about, without reading its steps."""
    return db.value("SELECT run FROM reverts WHERE thread = ? AND state = 'open' ORDER BY seq LIMIT 1", thread)


def redoable(db: Database, thread: str) -> tuple[Batch | None, list[tuple[int, str, Kind]]]:
    """The latest batch that changed something, with the number, run and kind of its orders that did, the last first."""
    done = "FROM reverts WHERE thread = ? AND state = 'done' AND (kind = 'hide' OR (kind <> 'redo' AND steps <> '[]'))"
    seq = db.value(f"SELECT batch {done} ORDER BY seq DESC LIMIT 1", thread)
    rows = db.all(f"SELECT seq, run, kind {done} AND batch = ? ORDER BY seq DESC", thread, seq)
    return batch(db, thread, seq), [(row["seq"], row["run"], Kind(row["kind"])) for row in rows]


def latest_outcome(db: Database, thread: str, run: str) -> Revert | None:
    sql = (
        "SELECT outcome FROM reverts WHERE thread = ? AND run = ? AND state <> 'open' AND outcome IS NOT NULL"
        " ORDER BY seq DESC LIMIT 1"
    )
    return _outcome(db.value(sql, thread, run))


def undoable_run(db: Database, thread: str) -> str | None:
    """A run that changed only what is not covered counts too, so that `undo` says so before it goes further back."""
    sql = (
        "SELECT id, seq, workspace, not_covered, id IN (SELECT run FROM effects WHERE thread = ?"
        " AND state IN ('kept', 'undecided', 'conflict')) AS has_effects, expired"
        " FROM runs WHERE thread = ? AND undone = 0"
    )
    for row in db.all(
        f"SELECT * FROM ({sql}) AS left_over WHERE has_effects OR not_covered <> '[]' ORDER BY seq DESC", thread, thread
    ):
        folders: list[str] = [] if row["expired"] else json.loads(row["not_covered"])
        if row["has_effects"] or not all(is_rebuilt(row["workspace"], folder) for folder in folders):
            return row["id"]
    return None


def is_expired(db: Database, run: str) -> bool:
    return bool(db.value("SELECT expired FROM runs WHERE id = ?", run))


def record_intent(tx: Tx, seq: int, steps: Sequence[Change], expected: Revert) -> bool:
    """False if the order has been withdrawn. From here on it cannot be."""
    return _save(tx, seq, "open", steps, expected)


def withdraw(tx: Tx) -> Order | None:
    """Drops the open batch, if none of it has begun. Returns its first order."""
    sql = (
        "DELETE FROM reverts WHERE thread = ? AND state = 'open' AND NOT EXISTS (SELECT 1 FROM reverts AS other"
        " WHERE other.thread = reverts.thread AND other.batch = reverts.batch"
        " AND (other.steps IS NOT NULL OR other.state <> 'open')) RETURNING *"
    )
    return _order(min(tx.db.all(sql, tx.thread), key=lambda row: row["seq"], default=None))


def set_state(tx: Tx, seq: int | None, state: str) -> None:
    tx.db.run("UPDATE reverts SET state = ? WHERE thread = ? AND seq = ?", state, tx.thread, seq)


def finish(tx: Tx, done: Order, applied: Sequence[Change], outcome: Revert, *, disk_full: bool = False) -> None:
    before = latest_outcome(tx.db, tx.thread, done.run)
    _save(tx, done.seq, "done", applied, outcome)
    # The next undo tries the conflicts again, and moves on when that has brought nothing. A redo never moves on.
    tried = before if before and before.conflicts and before.redo == outcome.redo else None
    no_progress = (
        tried is not None
        and not (tried.blocked or outcome.blocked or disk_full)
        and {*outcome.changed, *outcome.already} <= {*tried.changed, *tried.already}
    )
    if done.kind is Kind.REDO and not outcome.conflicts:
        set_state(tx, done.takes_back, "taken_back")
    if outcome.blocked:  # the rest of its batch counts on this order, so it waits for the command to be repeated
        tx.db.run("DELETE FROM reverts WHERE thread = ? AND state = 'open'", tx.thread)
    undone = done.named is None and done.kind is not Kind.REDO and (not outcome.conflicts or no_progress)
    tx.db.run("UPDATE runs SET undone = ?, reverted_at = ? WHERE id = ?", undone, stamp(), done.run)
    tx.emit(Reverted(run=done.run, **plain(outcome)))


def _save(tx: Tx, seq: int, state: str, steps: Sequence[Change], outcome: Revert) -> bool:
    sql = "UPDATE reverts SET state = ?, steps = ?, outcome = ? WHERE thread = ? AND seq = ?"
    saved = tx.db.run(sql, state, json.dumps(plain(steps)), json.dumps(plain(outcome)), tx.thread, seq)
    return bool(saved)
