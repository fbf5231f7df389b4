"""The shared engine: PostgreSQL, through one connection that is opened again when it is lost."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from ..domain.errors import StoreError, StoreUnavailableError
from .database import Database
from .postgres_link import ANSWER_S, IDLE_S, Connection, Link

T = TypeVar("T")

_SCHEMA_LOCK = int.from_bytes(b"interloc")
_SLOW_S = 600
_LOCK_WAIT_S = IDLE_S + 5
"""Longer than the server lets a frozen host keep a row locked."""


def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class Postgres(Database):
    shared = True
    NOW = "date_part('epoch', clock_timestamp())"
    FOR_UPDATE = "FOR UPDATE"
    SKIP_LOCKED = "FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._link = Link(url)
        self.has_checkpoint_tables = False
        """True once this process has run the checkpointer's set-up."""
        self._opening = b""
        self._began: Connection | None = None
        """The connection on which the current transaction has done something. It cannot move to another."""

    def _execute(self, sql: str, params: Sequence[object]) -> tuple[Sequence[str], Sequence[Sequence[object]], int]:
        def execute(connection: Connection) -> tuple[Sequence[str], Sequence[Sequence[object]], int]:
            cursor = psycopg.RawCursor(connection).execute(_numbered(sql), params)
            if (result := cursor.pgresult) is None or not result.nfields:
                return (), (), cursor.rowcount
            names = [(result.fname(column) or b"").decode() for column in range(result.nfields)]
            return names, cursor.fetchall(), cursor.rowcount

        if self._depth or sql.startswith("SELECT"):
            return self._attempt(execute)
        with self.transaction(write=True):  # so that only its COMMIT can be in doubt, and that is never repeated
            return self._attempt(execute)

    def _execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            self._execute(sql, rows[0])
            return
        with self.transaction(write=True):
            self._attempt(lambda connection: psycopg.RawCursor(connection).executemany(_numbered(sql), rows))

    def with_connection(self, work: Callable[[Connection], T]) -> T:
        """Runs the checkpointer's work on this connection. The work must be safe to repeat."""
        with self._mutex:
            return self._attempt(work)

    def _attempt(self, work: Callable[[Connection], T]) -> T:
        """Tries again only while nothing has been done that the caller has seen, or that could have committed."""
        deadline, reconnected = time.monotonic() + _LOCK_WAIT_S, False
        while True:
            connection = self._began or self._link.connection()
            try:
                if self._depth and self._began is None:
                    connection.execute(self._opening)
                result = work(connection)
            except psycopg.Error as error:
                if self._began is None:
                    _undo(connection)
                    if connection.closed and not reconnected:
                        reconnected = True
                        continue
                    if isinstance(error, errors.LockNotAvailable) and time.monotonic() < deadline:
                        continue
                raise self._link.translate_error(error, connection) from None
            except BaseException:
                if self._began is None:
                    _undo(connection)
                raise
            self._began = connection if self._depth else None
            return result

    def _begin(self, *, write: bool) -> None:
        # Writers of a thread take turns on its row, and each statement then sees what the last writer committed.
        self._opening = (
            b"BEGIN ISOLATION LEVEL READ COMMITTED" if write else b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )

    def _commit(self) -> None:
        connection, self._began = self._began, None
        if connection is None:
            return
        try:
            outcome = connection.execute("COMMIT").statusmessage
        except psycopg.Error as error:
            failure = self._link.translate_error(error, connection)
            if connection.closed:
                raise StoreUnavailableError(f"{failure} The last step may or may not have been recorded.") from None
            raise failure from None
        finally:
            connection.timeout_s = ANSWER_S
        if outcome != "COMMIT":
            raise StoreError(f"{self.describe()} refused part of a step, so none of it was recorded. Try again.")

    def _roll_back(self) -> None:
        connection, self._began = self._began, None
        if connection:
            connection.timeout_s = ANSWER_S
            _undo(connection)

    def has_table(self, name: str) -> bool:
        return bool(self.one("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?", name))

    def allow_slow_statements(self) -> None:
        self.one("SELECT set_config('statement_timeout', ?, true)", f"{_SLOW_S}s")
        assert self._began, "only a transaction can raise its time limit"
        self._began.timeout_s = _SLOW_S

    def lock_schema(self) -> None:
        self.allow_slow_statements()
        self.one("SELECT set_config('lock_timeout', '0', true)")
        self.one("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    def announce(self, host: str, thread: str) -> None:
        self.one("SELECT pg_notify(?, ?)", _channel(host), thread)

    def listen(self, host: str, heard: Callable[[str], None]) -> None:
        self._link.listen(_channel(host), heard)

    def describe(self) -> str:
        return self._link.name

    def close(self) -> None:
        with self._mutex:
            self._link.close()


def _channel(host: str) -> str:
    """One for each host, so that a control wakes no worker that could not act on it."""
    return f"interlock_{host}"[:63]


def _undo(connection: "psycopg.Connection[Any]") -> None:
    """Leaves the connection outside any transaction, or else closed."""
    if not connection.closed and connection.info.transaction_status is not TransactionStatus.IDLE:
        with suppress(psycopg.Error):
            connection.rollback()
    if connection.info.transaction_status is not TransactionStatus.IDLE:
        connection.close()
