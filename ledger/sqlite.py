"""The default engine: one SQLite file in the state folder."""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..domain.errors import StoreError
from .database import Database

BUSY_S = 30.0
CHECKPOINTS = "checkpoints.db"
_OLDEST_VERSION = (3, 35)
"""The first with RETURNING, the newest syntax that the ledger uses."""
_RESERVE = "ballast"
"""Keeps a little of the disk back, so that a Stop can still be recorded when a command has filled it."""
_RESERVE_BYTES = 512 << 10
_PLENTY = 4 * _RESERVE_BYTES


def store_error(path: Path, error: Exception) -> StoreError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        step = "The disk may be full: free some space, then try again. What was recorded before is intact."
    elif name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        step = "The file is damaged: restore it from a backup, or move it away to start with no threads."
        if path.name == CHECKPOINTS:
            step = "The file is damaged: delete it, then resume the thread. No thread is lost by that."
    elif name.startswith("SQLITE_BUSY"):
        step = "Another process holds it: end or continue that process, then try again."
    else:
        step = "Check the folder's permissions, or set INTERLOCK_HOME to another folder."
    return StoreError(f"The store {path} cannot be used: {error}. {step}")


def connect(path: Path) -> sqlite3.Connection:
    """Opens a private file in WAL mode. SQLite does not wait for the lock that this switch needs, so we do."""
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    connection = sqlite3.connect(path, timeout=BUSY_S, isolation_level=None, check_same_thread=False)
    deadline = time.monotonic() + BUSY_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return connection
        except sqlite3.Error as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)


class Sqlite(Database):
    shared = False
    NOW = "((julianday('now') - 2440587.5) * 86400.0)"
    # A writing transaction has the whole file to itself.
    FOR_UPDATE = ""
    SKIP_LOCKED = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            has, needs = (".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, _OLDEST_VERSION))
            raise StoreError(
                f"This Python has SQLite {has}, and the store needs {needs} or later. "
                "Install Interlock with a Python that brings its own, such as uv's or conda-forge's."
            )
        self._path = path
        _free_reserve_if_full(path.parent)
        _make_reserve(path.parent)
        try:
            self._connection = connect(path)
        except (sqlite3.Error, OSError) as error:
            raise store_error(path, error) from error
        # An intent must be on disk before the act that it announces.
        self._execute("PRAGMA synchronous=FULL", ())

    def _execute(self, sql: str, params: Sequence[object]) -> tuple[Sequence[str], Sequence[Sequence[object]], int]:
        try:
            cursor = self._connection.execute(sql, params)
            rows = cursor.fetchall()
        except sqlite3.Error as error:
            raise store_error(self._path, error) from error
        return [column[0] for column in cursor.description or ()], rows, cursor.rowcount

    def _execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise store_error(self._path, error) from error

    def _begin(self, *, write: bool) -> None:
        if write:
            if not self._path.exists():  # SQLite would go on writing to a file that nobody can open again
                raise StoreError(
                    f"The store {self._path} was deleted, with its threads and snapshots. "
                    "Check the workspace by hand, and keep INTERLOCK_HOME outside it."
                )
            _free_reserve_if_full(self._path.parent)
        self._execute("BEGIN IMMEDIATE" if write else "BEGIN", ())

    def _commit(self) -> None:
        self._execute("COMMIT", ())

    def _roll_back(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.rollback()

    def has_table(self, name: str) -> bool:
        return self.one("SELECT 1 FROM sqlite_master WHERE name = ?", name) is not None

    def reclaim(self) -> None:
        self.run("VACUUM")
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def describe(self) -> str:
        return f"SQLite {sqlite3.sqlite_version} at {self._path}"

    def close(self) -> None:
        with self._mutex:
            self._connection.close()


def _free_bytes(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _make_reserve(folder: Path) -> None:
    with suppress(OSError):
        if not (folder / _RESERVE).exists() and _free_bytes(folder) > _PLENTY:
            (folder / _RESERVE).write_bytes(
                os.urandom(_RESERVE_BYTES)
            )  # zeros would take no room on a disk that compresses


def _free_reserve_if_full(folder: Path) -> None:
    with suppress(OSError):
        if _free_bytes(folder) < _RESERVE_BYTES // 4:
            (folder / _RESERVE).unlink()
