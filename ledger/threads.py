"""Threads, their owners, and the hosts that they live on."""

import json
import os
from collections.abc import Container
from dataclasses import dataclass

from ..domain.clock import stamp
from ..domain.errors import UnknownIdError
from ..domain.options import Options
from ..domain.plain import plain
from . import calls
from .database import Database, Row, marks
from .locks import ThreadLock, is_locked, try_lock
from .migrations import THREAD_TABLES
from .store import Ledger, Tx

HEARTBEAT_S = 2.0
SILENCE_S = 10.0
"""An owner or a worker on another host counts as gone after this long without a heartbeat."""


@dataclass(frozen=True)
class Thread:
    id: str
    workspace: str
    host: str
    host_name: str
    options: Options
    updated_at: str
    run: str | None
    owner: str | None
    """Stays set when an owner dies; an owner that leaves in order clears it."""
    owner_heard: bool
    worker_heard: bool
    controls: int
    acknowledged: int
    start_next: bool
    """Once the latest run is over, what waits in the inbox may start another."""
    compact: bool
    deleting: bool
    last_event: int
    context_tokens: int


def _select(db: Database, where: str, *params: object) -> list[Thread]:
    rows = db.all(
        f"SELECT threads.*, hosts.name AS host_name, {db.NOW} - owner_seen AS owner_silence,"
        f" {db.NOW} - worker_seen AS worker_silence FROM threads LEFT JOIN hosts ON hosts.id = threads.host {where}",
        *params,
    )
    return [_thread(row) for row in rows]


def _thread(row: Row) -> Thread:
    return Thread(
        **{name: row[name] for name in ("id", "workspace", "host", "updated_at", "run", "owner", "controls")},
        **{name: row[name] for name in ("acknowledged", "last_event", "context_tokens")},
        host_name=row["host_name"] or row["host"],
        options=Options.from_json(json.loads(row["options"])),
        owner_heard=row["owner_silence"] is not None and row["owner_silence"] < SILENCE_S,
        worker_heard=row["worker_silence"] is not None and row["worker_silence"] < SILENCE_S,
        start_next=bool(row["start_next"]),
        compact=bool(row["compact"]),
        deleting=bool(row["deleting"]),
    )


def find(db: Database, name: str) -> Thread | None:
    return next(iter(_select(db, "WHERE threads.id = ?", name)), None)


def get(db: Database, name: str) -> Thread:
    if thread := find(db, name):
        return thread
    raise UnknownIdError(f"There is no thread {name[:100]!r}. To list them: interlock threads --all")


def latest(db: Database, workspace: str | None, limit: int) -> list[Thread]:
    order = "threads.run IS NOT NULL ORDER BY updated_at DESC LIMIT ?"
    if workspace is None:
        return _select(db, f"WHERE {order}", limit)
    return _select(db, f"WHERE workspace = ? AND {order}", workspace, limit)


def has_owner(ledger: Ledger, thread: Thread) -> bool:
    if thread.host == ledger.host:
        return is_locked(ledger.home, thread.id)
    return thread.owner is not None and thread.owner_heard


def any_owned(ledger: Ledger) -> bool:
    rows = ledger.db.all("SELECT id FROM threads WHERE host = ? AND owner IS NOT NULL", ledger.host)
    return any(is_locked(ledger.home, row["id"]) for row in rows)


def live_job(ledger: Ledger, host: str, workspace: str) -> str | None:
    """A job that may be writing in this workspace. One whose owner died has ended with it."""
    found = calls.jobs_in(ledger.db, host, workspace)
    return next((job for thread, job in found if has_owner(ledger, get(ledger.db, thread))), None)


def create(ledger: Ledger, name: str, workspace: str, options: Options) -> None:
    """Does nothing if the thread exists."""
    with ledger.db.transaction(write=True):
        register_host(ledger)
        ledger.db.run(
            "INSERT INTO threads (id, workspace, host, options, updated_at) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO NOTHING",
            *(name, workspace, ledger.host, json.dumps(plain(options)), stamp()),
        )


def configure(tx: Tx, options: Options, workspace: str) -> None:
    """A run that is not over moves with its thread; earlier runs' effects stay where they were made."""
    tx.db.run(
        "UPDATE threads SET options = ?, workspace = ? WHERE id = ?", json.dumps(plain(options)), workspace, tx.thread
    )
    tx.db.run("UPDATE runs SET workspace = ? WHERE id = ? AND state = 'running'", workspace, tx.run)


def set_owner(tx: Tx, owner: str | None) -> None:
    tx.db.run(f"UPDATE threads SET owner = ?, owner_seen = {tx.db.NOW} WHERE id = ?", owner, tx.thread)


def acknowledge(tx: Tx) -> None:
    tx.db.run("UPDATE threads SET acknowledged = ? WHERE id = ?", tx.controls, tx.thread)


def set_start_next(tx: Tx, value: bool) -> None:
    tx.db.run("UPDATE threads SET start_next = ? WHERE id = ?", value, tx.thread)


def set_compact(tx: Tx, value: bool) -> None:
    tx.db.run("UPDATE threads SET compact = ? WHERE id = ?", value, tx.thread)


def set_deleting(tx: Tx, value: bool) -> None:
    tx.db.run("UPDATE threads SET deleting = ? WHERE id = ?", value, tx.thread)


def set_context_tokens(tx: Tx, tokens: int) -> None:
    tx.db.run("UPDATE threads SET context_tokens = ? WHERE id = ?", min(tokens, 2**31 - 1), tx.thread)


def forget(tx: Tx) -> None:
    for table in THREAD_TABLES:
        tx.db.run(f"DELETE FROM {table} WHERE thread = ?", tx.thread)
    tx.db.run("DELETE FROM threads WHERE id = ?", tx.thread)


def claim_work(ledger: Ledger, limit: int, passed_over: Container[str]) -> list[tuple[str, ThreadLock]]:
    """Locks up to `limit` of this host's threads that have a control nobody has seen, or an owner that died.

    Workers skip the rows that another is looking at, and the file lock settles who owns a thread.
    """
    claimed: list[tuple[str, ThreadLock]] = []
    db = ledger.db
    rows = db.all(
        "SELECT id FROM threads WHERE host = ? AND controls > acknowledged AND deleting = 0"
        " UNION SELECT id FROM threads WHERE host = ? AND owner IS NOT NULL AND deleting = 0",
        *(ledger.host, ledger.host),
    )
    free = [row["id"] for row in rows if row["id"] not in passed_over and not is_locked(ledger.home, row["id"])]
    if not free or limit <= 0:
        return claimed
    with db.transaction(write=db.shared):
        some = free[:500]
        for row in db.all(
            f"SELECT id FROM threads WHERE id IN ({marks(len(some))})"
            f" AND (controls > acknowledged OR owner IS NOT NULL) ORDER BY updated_at LIMIT ? {db.SKIP_LOCKED}",
            *(*some, limit),
        ):
            if lock := try_lock(ledger.home, row["id"]):
                claimed.append((row["id"], lock))
    return claimed


def worker_heartbeat(ledger: Ledger, *, alive: bool = True) -> None:
    register_host(ledger)
    ledger.db.run(f"UPDATE hosts SET worker_seen = {ledger.db.NOW if alive else 'NULL'} WHERE id = ?", ledger.host)


def register_host(ledger: Ledger) -> None:
    ledger.db.run(
        "INSERT INTO hosts (id, name) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET name = excluded.name",
        ledger.host,
        os.uname().nodename,
    )
