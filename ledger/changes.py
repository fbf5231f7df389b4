"""What each call did to each path, and what a call that has not run yet proposes to do."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..domain.files import Change, Entry
from ..domain.plain import plain
from .database import Database, Row, marks
from .store import Tx


@dataclass(frozen=True)
class FileStep:
    call: str
    change: Change
    doubtful: bool
    """It may be the user's own work: seen only across a job's life or after a crash, or moved in from elsewhere."""
    diff: str | None = None
    """Stored only in a shared database, for hosts that have no snapshots."""


@dataclass(frozen=True)
class Proposal:
    changes: tuple[Change, ...]
    summary: str
    """The call's result once the changes are made."""


@dataclass(frozen=True)
class Watch:
    """A command whose changes are being recorded, with the snapshot that the next scan is compared to."""

    call: str
    run: str
    workspace: str
    snapshot: str
    since: float
    job: bool
    abandoned: bool


def _entry(values: Mapping[str, Any] | None) -> Entry | None:
    return None if values is None else Entry(**values)


def changes_from(items: Iterable[Mapping[str, Any]]) -> tuple[Change, ...]:
    return tuple(Change(item["path"], _entry(item["before"]), _entry(item["after"])) for item in items)


def _step(row: Row) -> FileStep:
    change = Change(row["path"], _entry(json.loads(row["before_entry"])), _entry(json.loads(row["after_entry"])))
    return FileStep(row["call_id"], change, bool(row["doubtful"]), row["diff"])


def path_key(path: str) -> str:
    """A path's key in an index. PostgreSQL's entries hold 2,704 bytes, and a path may be longer."""
    if len(path) <= 200:
        return path
    import hashlib

    return "/" + hashlib.sha256(path.encode(errors="surrogatepass")).hexdigest()


def of_run(db: Database, run: str) -> list[FileStep]:
    sql = "SELECT call_id, path, before_entry, after_entry, doubtful, diff FROM changes WHERE run = ? ORDER BY seq"
    return [_step(row) for row in db.all(sql, run)]


def of_paths(db: Database, run: str, paths: Sequence[str]) -> list[FileStep]:
    steps: list[FileStep] = []
    for start in range(0, len(paths), 500):
        some = [path_key(path) for path in paths[start : start + 500]]
        sql = f"SELECT * FROM changes WHERE run = ? AND path_key IN ({marks(len(some))})"
        steps += [_step(row) for row in sorted(db.all(sql, run, *some), key=lambda row: row["seq"])]
    return steps


def of_call(db: Database, thread: str, call: str) -> list[FileStep]:
    sql = (
        "SELECT * FROM changes WHERE thread = ? AND seq > (SELECT seq FROM calls WHERE id = ?) AND call_id = ?"
        " ORDER BY seq"
    )
    rows = db.all(sql, thread, call, call)
    return [_step(row) for row in rows]


def last_time(db: Database, run: str) -> float:
    return db.value("SELECT MAX(at) FROM changes WHERE run = ?", run) or 0


def recorded_since(db: Database, watch: Watch) -> tuple[dict[str, Entry | None], set[str]]:
    """What other calls, of any thread, have left at each path since a watch's last scan.

    Apart from that come the paths that another thread has seen change without knowing who changed them.
    """
    rows = db.all("SELECT * FROM changes WHERE workspace = ? AND at > ? ORDER BY at, seq", watch.workspace, watch.since)
    thread = db.value("SELECT thread FROM runs WHERE id = ?", watch.run) if rows else None
    sure = [_step(row).change for row in rows if row["thread"] == thread or not row["doubtful"]]
    unsure = {row["path"] for row in rows if row["thread"] != thread and row["doubtful"]}
    return {change.path: change.after for change in sure}, unsure


def insert(tx: Tx, run: str, workspace: str, steps: Sequence[FileStep], at: float) -> None:
    def row(step: FileStep) -> tuple[object, ...]:
        path, change = step.change.path, step.change
        before, after = json.dumps(plain(change.before)), json.dumps(plain(change.after))
        return step.call, path, path_key(path), before, after, step.doubtful, step.diff

    tx.db.run_many(
        "INSERT INTO changes (thread, seq, run, workspace, at, call_id, path, path_key, before_entry, after_entry,"
        f" doubtful, diff) VALUES ({marks(12)})",
        ((tx.thread, tx.next_seq(), run, workspace, at, *row(step)) for step in steps),
    )


def watches(db: Database, thread: str) -> list[Watch]:
    """The foreground command first, then jobs from the newest. Changes are attributed to the first."""
    return _watches(db, thread, in_flight=True)


def abandoned_watches(db: Database, thread: str) -> list[Watch]:
    """Those of calls that were closed without a last scan. Every new owner asks, so a cheap check comes first."""
    any_abandoned = db.one("SELECT 1 FROM runs WHERE thread = ? AND abandoned = 1 LIMIT 1", thread)
    return _watches(db, thread, in_flight=False) if any_abandoned else []


def _watches(db: Database, thread: str, *, in_flight: bool) -> list[Watch]:
    rows = db.all(
        "SELECT calls.id, run, workspace, snapshot, snapshot_at, job FROM calls JOIN runs ON runs.id = calls.run"
        f" WHERE calls.thread = ? AND in_flight = {int(in_flight)} AND snapshot IS NOT NULL"
        " ORDER BY job IS NOT NULL, calls.seq DESC",
        thread,
    )
    return [
        Watch(r["id"], r["run"], r["workspace"], r["snapshot"], r["snapshot_at"], bool(r["job"]), not in_flight)
        for r in rows
    ]


def advance(tx: Tx, watched: Sequence[Watch], snapshot: str, at: float) -> None:
    tx.db.run_many(
        "UPDATE calls SET snapshot = ?, snapshot_at = ? WHERE id = ? AND in_flight = 1",
        [(snapshot, at, watch.call) for watch in watched],
    )


def keep_watching(tx: Tx, watched: Sequence[Watch]) -> None:
    """Restores the watches that closing their calls has cleared."""
    tx.db.run_many("UPDATE calls SET snapshot = ? WHERE id = ?", [(watch.snapshot, watch.call) for watch in watched])


def stop_watching(tx: Tx, watched: Sequence[Watch]) -> None:
    tx.db.run_many("UPDATE calls SET snapshot = NULL WHERE id = ?", [(watch.call,) for watch in watched])


def propose(tx: Tx, call: str, proposal: Proposal, diff: str) -> None:
    tx.db.run("UPDATE calls SET proposal = ?, diff = ? WHERE id = ?", json.dumps(plain(proposal)), diff, call)


def proposal(db: Database, call: str) -> Proposal | None:
    if (stored := db.value("SELECT proposal FROM calls WHERE id = ?", call)) is None:
        return None
    values = json.loads(stored)
    return Proposal(changes_from(values["changes"]), values["summary"])
