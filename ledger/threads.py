"""Threads, with their options, grants and owners, and the hosts that they live on."""

import json
import os
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ..domain.advice import Advice, Do
from ..domain.errors import UnknownIdError
from ..domain.options import Options
from ..domain.plain import plain, stamp
from ..domain.records import MAIN, Thread
from . import calls
from .database import Database, Row, marks
from .locks import ThreadLock, any_worker, is_locked, try_lock
from .migrations import THREAD_TABLES
from .store import Ledger, Tx

TABLES = "threads LEFT JOIN hosts ON hosts.id = threads.host"
HEARTBEAT_S = 2.0
SILENCE_S = 10.0
"""An owner or a worker on another host counts as gone after this long without a heartbeat."""


def columns(db: Database) -> str:
    """For a query over `TABLES`. No name here is also a column of `runs`."""
    return (
        "threads.id AS thread_id, threads.workspace AS thread_workspace, host, hosts.name AS host_name, options,"
        " updated_at, threads.run, owner, controls, acknowledged, start_next, threads.compact, deleting, last_event,"
        f" draft, context_tokens, {db.NOW} - owner_seen AS owner_silence, {db.NOW} - worker_seen AS worker_silence"
    )


def _select(db: Database, where: str, *params: object) -> list[Thread]:
    return [from_row(row) for row in db.all(f"SELECT {columns(db)} FROM {TABLES} {where}", *params)]


@lru_cache
def _options(stored: str) -> Options:
    return Options.from_json(json.loads(stored))


def from_row(row: Row) -> Thread:
    return Thread(
        **{name: row[name] for name in ("host", "updated_at", "run", "owner", "controls")},
        **{name: row[name] for name in ("acknowledged", "last_event", "context_tokens", "draft")},
        id=row["thread_id"],
        workspace=row["thread_workspace"],
        host_name=row["host_name"] or row["host"],
        options=_options(row["options"]),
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
    raise unknown(name)


def unknown(name: str) -> UnknownIdError:
    return UnknownIdError(f"There is no thread {name[:100]!r}.", advice=[Advice(Do.LIST_THREADS)])


def latest(ledger: Ledger, workspace: str | None, limit: int) -> list[Thread]:
    """A path means this host's folder. Only if that has no threads does it mean the same path on other hosts."""
    db = ledger.db
    order = "threads.run IS NOT NULL ORDER BY updated_at DESC LIMIT ?"
    if workspace is None:
        return _select(db, f"WHERE {order}", limit)
    here = _select(db, f"WHERE workspace = ? AND host = ? AND {order}", workspace, ledger.host, limit)
    return here or _select(db, f"WHERE workspace = ? AND {order}", workspace, limit)


def unfinished(ledger: Ledger, workspace: str) -> list[Thread]:
    """This host's threads in a workspace with a pending request or a run that is not over, the latest first."""
    where = (
        "WHERE workspace = ? AND host = ? AND (threads.id IN (SELECT thread FROM requests WHERE state = 'pending')"
        " OR EXISTS (SELECT 1 FROM runs WHERE runs.id = threads.run AND state IN ('running', 'stopping')))"
    )
    return _select(ledger.db, f"{where} ORDER BY updated_at DESC", workspace, ledger.host)


def starting_with(db: Database, workspace: str, prefix: str, limit: int) -> list[str]:
    sql = "SELECT id FROM threads WHERE workspace = ? AND substr(id, 1, ?) = ? ORDER BY updated_at DESC LIMIT ?"
    return [row["id"] for row in db.all(sql, workspace, len(prefix), prefix, limit)]


def waiting_first(ledger: Ledger, workspace: str | None, limit: int, search: str) -> list[Thread]:
    """As `latest`, but what waits or is not over comes first, whatever the limit. Each word of `search` must occur."""
    where, params = ["threads.run IS NOT NULL"], list[object]()
    if workspace is not None:
        if not (newest := latest(ledger, workspace, 1)):
            return []
        local = newest[0].host == ledger.host
        where.append("workspace = ? AND host = ?" if local else "workspace = ?")
        params += [workspace, ledger.host] if local else [workspace]
    pending = "threads.id IN (SELECT thread FROM requests WHERE state = 'pending')"
    active = "EXISTS (SELECT 1 FROM runs WHERE runs.id = threads.run AND state IN ('running', 'stopping'))"
    matching, is_open = " AND ".join(where), f"({pending} OR {active})"
    first = _select(ledger.db, f"WHERE {matching} AND {is_open} ORDER BY {pending} DESC, updated_at DESC", *params)
    others = f"WHERE {matching} AND NOT {is_open} ORDER BY updated_at DESC"
    if not (words := _caseless(search).split()):
        return first + _select(ledger.db, f"{others} LIMIT ?", *params, max(limit - len(first), 0))
    # Not in SQL: SQLite knows the case of ASCII letters alone, and what PostgreSQL knows depends on its locale.
    missing: dict[str, list[str]] = {}
    tasks = f"SELECT thread, task FROM runs WHERE thread IN (SELECT id FROM threads WHERE {matching})"
    for row in ledger.db.all(tasks, *params):
        text = _caseless(f"{row['thread']} {row['task']}")
        missing[row["thread"]] = [word for word in missing.get(row["thread"], words) if word not in text]
    first, rest = (
        [t for t in part if missing.get(t.id) == []] for part in (first, _select(ledger.db, others, *params))
    )
    return first + rest[: max(limit - len(first), 0)]


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def has_owner(ledger: Ledger, thread: Thread) -> bool:
    if thread.host == ledger.host:
        return is_locked(ledger.home, thread.id)
    return thread.owner is not None and thread.owner_heard


def any_owned(ledger: Ledger) -> bool:
    rows = ledger.db.all("SELECT id FROM threads WHERE host = ? AND owner IS NOT NULL", ledger.host)
    return any(is_locked(ledger.home, row["id"]) for row in rows)


def live_job(ledger: Ledger, host: str, workspace: str) -> str | None:
    """A job that may be writing in this workspace. One whose owner died has ended with it."""
    jobs = [call for call in calls.in_workspace(ledger.db, host, workspace) if call.job]
    return next((job.id for job in jobs if has_owner(ledger, get(ledger.db, job.thread))), None)


def create(ledger: Ledger, name: str, workspace: str, options: Options) -> None:
    """Does nothing if the thread exists."""
    if ledger.db.value("SELECT name FROM hosts WHERE id = ?", ledger.host) != os.uname().nodename:
        register_host(ledger)
    sql = (
        "INSERT INTO threads (id, workspace, host, options, updated_at) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO NOTHING"
    )
    ledger.db.run(sql, name, workspace, ledger.host, json.dumps(plain(options)), stamp())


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


def set_compact(tx: Tx, value: bool, agent: str = MAIN) -> None:
    """Asks for a compaction of one agent's conversation, or withdraws that."""
    table, key = ("threads", tx.thread) if agent == MAIN else ("calls", agent)
    tx.db.run(f"UPDATE {table} SET compact = ? WHERE id = ?", value, key)


def set_deleting(tx: Tx, value: bool) -> None:
    tx.db.run("UPDATE threads SET deleting = ? WHERE id = ?", value, tx.thread)


def forget(tx: Tx) -> None:
    for table in THREAD_TABLES:
        tx.db.run(f"DELETE FROM {table} WHERE thread = ?", tx.thread)
    tx.db.run("DELETE FROM threads WHERE id = ?", tx.thread)


@dataclass(frozen=True)
class Wanted:
    id: str
    controls: int
    cleanup: bool
    """It has a stop or a revert to finish."""


_STOPPING = "SELECT thread FROM runs WHERE state = 'stopping'"
_NEEDS_CLEANUP = (
    "(EXISTS (SELECT 1 FROM runs WHERE runs.id = threads.run AND state = 'stopping')"
    " OR EXISTS (SELECT 1 FROM reverts WHERE thread = threads.id AND state = 'open'))"
)


def wanted(ledger: Ledger) -> list[Wanted]:
    """This host's threads with a control nobody has seen, an owner that may have died, or an unfinished stop."""
    select = (
        f"SELECT id, controls, updated_at, {_NEEDS_CLEANUP} AS cleanup FROM threads WHERE host = ? AND deleting = 0"
    )
    rows = ledger.db.all(
        f"{select} AND controls > acknowledged UNION {select} AND owner IS NOT NULL"
        f" UNION {select} AND id IN ({_STOPPING}) ORDER BY updated_at",
        *[ledger.host] * 3,
    )
    return [Wanted(row["id"], row["controls"], bool(row["cleanup"])) for row in rows]


def claim_work(ledger: Ledger, candidates: Sequence[Wanted], limit: int) -> list[tuple[Wanted, ThreadLock]]:
    """Locks up to `limit` of these threads, oldest first.

    Workers skip the rows that another is looking at, and the file lock settles who owns a thread.
    """
    db, unowned = ledger.db, (one for one in candidates if not is_locked(ledger.home, one.id))
    free = {one.id: one for one in islice(unowned, 500 if limit > 0 else 0)}
    claimed: list[tuple[Wanted, ThreadLock]] = []
    if not free:
        return claimed
    with ExitStack() as on_failure:
        with db.transaction(write=db.shared):
            sql = (
                f"SELECT id FROM threads WHERE id IN ({marks(len(free))}) AND deleting = 0"
                f" AND (controls > acknowledged OR owner IS NOT NULL OR {_NEEDS_CLEANUP})"
                f" ORDER BY updated_at LIMIT ? {db.SKIP_LOCKED}"
            )
            for row in db.all(sql, *free, limit):
                if lock := try_lock(ledger.home, row["id"]):
                    on_failure.callback(lock.release)
                    claimed.append((free[row["id"]], lock))
        on_failure.pop_all()
    return claimed


def has_worker(ledger: Ledger, thread: Thread) -> bool:
    return any_worker(ledger.home) if thread.host == ledger.host else thread.worker_heard


def worker_left(ledger: Ledger) -> None:
    """Clears the host's heartbeat if this was its last worker, so that other hosts know at once."""
    if ledger.db.shared and not any_worker(ledger.home):
        ledger.db.run("UPDATE hosts SET worker_seen = NULL WHERE id = ?", ledger.host)


def register_host(ledger: Ledger, *, heartbeat: bool = False) -> None:
    """Records this host's name, and with `heartbeat` that a worker is alive on it."""
    seen = ledger.db.NOW if heartbeat else "NULL"
    ledger.db.run(
        f"INSERT INTO hosts (id, name, worker_seen) VALUES (?, ?, {seen}) ON CONFLICT (id)"
        " DO UPDATE SET name = excluded.name, worker_seen = COALESCE(excluded.worker_seen, hosts.worker_seen)",
        ledger.host,
        os.uname().nodename,
    )


def grants(db: Database, thread: str) -> list[str]:
    """The needs that a person has granted to the thread, each in its normal spelling."""
    return json.loads(db.value("SELECT grants FROM threads WHERE id = ?", thread) or "[]")


def grant_holders(db: Database, host: str) -> dict[str, str]:
    """The workspace of each of this host's threads that has a grant."""
    rows = db.all("SELECT id, workspace FROM threads WHERE host = ? AND grants IS NOT NULL", host)
    return {row["id"]: row["workspace"] for row in rows}


def add_grants(tx: Tx, needs: Sequence[str]) -> None:
    if needs:
        _store_grants(tx, list(dict.fromkeys([*grants(tx.db, tx.thread), *needs])))


def remove_grants(tx: Tx, needs: Collection[str]) -> None:
    _store_grants(tx, [need for need in grants(tx.db, tx.thread) if need not in needs])


def _store_grants(tx: Tx, needs: Sequence[str]) -> None:
    tx.db.run("UPDATE threads SET grants = ? WHERE id = ?", json.dumps(needs) if needs else None, tx.thread)
