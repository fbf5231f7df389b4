"""Deletes LangGraph's checkpoints, which its savers cannot do without importing all of LangGraph."""

from collections.abc import Generator, Iterable
from contextlib import closing, contextmanager
from pathlib import Path

from .database import Database
from .sqlite import CHECKPOINTS, Sqlite
from .store import Ledger

_SQLITE_TABLES = ("checkpoints", "writes")
_POSTGRES_TABLES = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")


def checkpoint_file(home: Path) -> Path:
    return home / CHECKPOINTS


@contextmanager
def _opened(ledger: Ledger) -> Generator[Database]:
    if ledger.db.shared:
        yield ledger.db
    else:
        with closing(Sqlite(checkpoint_file(ledger.home))) as db:
            yield db


def threads_with_checkpoints(ledger: Ledger) -> set[str]:
    """Only this host's. In a shared database, the others may be another host's, or another program's."""
    with _opened(ledger) as db, db.transaction(write=False):
        db.take_time()
        rows = db.all("SELECT DISTINCT thread_id FROM checkpoints") if db.has_table("checkpoints") else []
        names = {row["thread_id"].partition("/")[0] for row in rows}
        if db.shared:
            names &= {row["id"] for row in db.all("SELECT id FROM threads WHERE host = ?", ledger.host)}
    return names


def forget(ledger: Ledger, threads: Iterable[str]) -> None:
    """Those of their sub-agents, stored as `THREAD/CALL`, go too."""
    doomed = set(threads)
    with _opened(ledger) as db, db.transaction(write=True):
        db.take_time()
        for table in filter(db.has_table, _POSTGRES_TABLES if db.shared else _SQLITE_TABLES):
            names = [row["thread_id"] for row in db.all(f"SELECT DISTINCT thread_id FROM {table}")]
            gone = [(name,) for name in names if name.partition("/")[0] in doomed]
            db.run_many(f"DELETE FROM {table} WHERE thread_id = ?", gone)


def reclaim(ledger: Ledger) -> None:
    with _opened(ledger) as db:
        db.reclaim()
