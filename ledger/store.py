"""Opens the ledger, and runs its transactions."""

import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from ..domain.advice import Advice, Do
from ..domain.errors import OwnershipLostError, StoreError, UnknownIdError, UsageError
from ..domain.events import Event, event_from
from ..domain.plain import plain, stamp
from .database import Database, Row, marks
from .locks import thread_file, wake
from .migrations import migrate

SQLITE, LEDGERS = "ledger.db", "ledgers"
_HOST_ID = re.compile(r"[\w.-]+", re.ASCII)
_ALPHABET = "abcdefghjkmnpqrstuvwxyz023456789"


def random_id(prefix: str, length: int = 6) -> str:
    return prefix + "".join(_ALPHABET[byte % 32] for byte in os.urandom(length))


class Tx:
    """A writing transaction on one thread. It locks that thread's row, so a thread has one writer at a time."""

    def __init__(self, db: Database, row: Row) -> None:
        self.db = db
        self.thread: str = row["id"]
        self.run: str | None = row["run"]
        """The thread's latest run."""
        self.last_event: int = row["last_event"]
        self.last_row: int = row["last_row"]
        self.controls: int = row["controls"]
        self.context_tokens: int = row["context_tokens"]
        self.events: list[Event] = []

    def next_seq(self) -> int:
        """Orders a thread's rows, across tables."""
        self.last_row += 1
        return self.last_row

    def insert_with_id(self, prefix: str, table: str, **values: object) -> str:
        """Adds a row of this thread under a new id that is unique in the store, and returns the id."""
        values |= {"thread": self.thread, "seq": self.next_seq()}
        sql = f"INSERT INTO {table} (id, {', '.join(values)}) VALUES ({marks(len(values) + 1)})"
        while not self.db.run(f"{sql} ON CONFLICT (id) DO NOTHING", new := random_id(prefix), *values.values()):
            pass
        return new

    def emit(self, event: Event) -> None:
        self.last_event += 1
        data = {name: value for name, value in plain(event).items() if name not in ("seq", "at", "thread", "run")}
        row = {"thread": self.thread, "seq": self.last_event, "run": event.run or self.run, "at": stamp()}
        self.db.insert("events", **row, type=event.type, data=json.dumps(data))
        self.events.append(event_from(event.type, data | row))

    def control(self) -> int:
        """Marks this transaction as something for the owner to act on. Returns the number that it acknowledges."""
        self.controls += 1
        return self.controls


class Ledger:
    def __init__(self, home: Path, database_url: str | None = None) -> None:
        self.home = home
        _prepare(home)
        self.on_commit: Callable[[Tx], None] = lambda tx: None
        self._relaying = False
        self.db = _open(home, database_url)
        try:
            migrate(self.db)
            self.host = _host_id(home, self.db)
            self.used_marker = _used_marker(home, database_url) if database_url else None
            """For a database: the file that tells this state folder's other ledgers when it was last written."""
        except BaseException:
            self.db.close()
            raise

    @contextmanager
    def write(self, thread: str, *, owner: str | None = None) -> Generator[Tx]:
        """With `owner`, nothing is written unless that owner still owns the thread."""
        db = self.db
        with db.transaction(write=True):
            row = db.one(
                "SELECT id, host, run, owner, last_event, last_row, controls, context_tokens FROM threads"
                f" WHERE id = ? {db.FOR_UPDATE}",
                thread,
            )
            if owner is not None and (row is None or row["owner"] != owner):
                raise OwnershipLostError(
                    f"Thread {thread} was taken from this process.", advice=[Advice(Do.SEE_STATUS, thread)]
                )
            if row is None:
                raise UnknownIdError(f"There is no thread {thread!r}.", advice=[Advice(Do.LIST_THREADS)])
            tx = Tx(db, row)
            self._mark_used(row)  # also now, in case this process dies just after the commit
            yield tx
            controlled = tx.controls != row["controls"]
            if controlled or (tx.last_event, tx.last_row) != (row["last_event"], row["last_row"]):
                sql = (
                    "UPDATE threads SET run = ?, last_event = ?, last_row = ?, controls = ?, context_tokens = ?,"
                    " updated_at = ? WHERE id = ?"
                )
                tokens = min(tx.context_tokens, 2**31 - 1)
                db.run(sql, tx.run, tx.last_event, tx.last_row, tx.controls, tokens, stamp(), thread)
            if controlled and row["host"] != self.host:
                db.announce(row["host"], thread)
        self._mark_used(row)
        if controlled and row["host"] == self.host:
            wake(self.home, thread)
        self.on_commit(tx)

    def _mark_used(self, thread: Row) -> None:
        if self.used_marker and thread["host"] == self.host:
            with suppress(OSError):
                os.utime(self.used_marker, ns=(now := time.time_ns(), now))

    def relay_wake_ups(self) -> None:
        """Passes controls that were written on other hosts on to this host's owners and workers."""
        if not self._relaying:
            self._relaying = True
            self.db.listen(self.host, lambda thread: wake(self.home, thread))

    def close(self) -> None:
        self.db.close()


def _open(home: Path, database_url: str | None) -> Database:
    if database_url is None:
        from .sqlite import Sqlite

        return Sqlite(home / SQLITE)
    if not database_url.startswith(("postgresql://", "postgres://")):
        raise UsageError(
            "INTERLOCK_DATABASE_URL is not a PostgreSQL URL. Set it to postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
            "or unset it to use SQLite in the state folder."
        )
    with suppress(ImportError):
        from .postgres import Postgres

        if find_spec("langgraph.checkpoint.postgres"):  # too slow to import here
            return Postgres(database_url)
    raise UsageError(
        "INTERLOCK_DATABASE_URL is set, but the postgres extra is not installed. "
        "In a clone, install it with: python -m pip install '.[postgres]'"
    )


@contextmanager
def _in_state_folder(home: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        misnamed = isinstance(error, NotADirectoryError | FileExistsError)
        raise (UsageError if misnamed else StoreError)(
            f"The state folder {home} cannot be used: {error.strerror}. Correct that, or set INTERLOCK_HOME."
        ) from error


def _prepare(home: Path) -> None:
    with _in_state_folder(home):
        if not (home / "host-id").exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            if set(os.listdir(home)) <= {"config.toml"}:  # a folder that holds other things is not ours to close
                home.chmod(0o700)


def _used_marker(home: Path, database_url: str) -> Path:
    from hashlib import sha256

    without_password = re.sub(r":[^:@/]*(?=@)|password=[^&]*", "", database_url)
    path = home / LEDGERS / f"{sha256(os.fsencode(without_password)).hexdigest()[:24]}.used"
    with _in_state_folder(home):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.touch()
    return path


def _host_id(home: Path, db: Database) -> str:
    """The id by which the ledger knows this host. If its file is lost, the id is found again in the ledger."""
    path = home / "host-id"

    def read() -> str:
        with suppress(FileNotFoundError):
            return path.read_text(errors="replace").strip()
        return ""

    with _in_state_folder(home):
        if not _HOST_ID.fullmatch(host := read()):
            with path.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if not _HOST_ID.fullmatch(host := read()):
                    host = _former_id(home, db) or random_id("h", 12)
                    file.truncate(0)
                    file.write(host + "\n")
                    file.flush()
                    os.fsync(file.fileno())
    if not db.shared and db.one("SELECT 1 FROM hosts WHERE id <> ?", host):
        with db.transaction(write=True):  # a file in the state folder has no other host
            db.run("UPDATE threads SET host = ?", host)
            db.run("DELETE FROM hosts")
            db.insert("hosts", id=host, name=os.uname().nodename)
    return host


def _former_id(home: Path, db: Database) -> str | None:
    """In a shared database: a host of this machine's name, with a thread whose lock file is in this state folder."""
    sql = "SELECT threads.id, host, name FROM threads JOIN hosts ON hosts.id = host ORDER BY updated_at DESC"
    for row in db.all(sql) if (home / "owners").exists() else ():
        if not db.shared or (row["name"] == os.uname().nodename and thread_file(home, row["id"], "lock").exists()):
            return row["host"]
    return None
