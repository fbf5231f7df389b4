"""Deletes LangGraph's checkpoints, which its savers cannot do without importing all of LangGraph."""

from collections.abc import Generator, Iterable
from contextlib import closing, contextmanager
from pathlib import Path

from .database import Database
from .sqlite import Sqlite
from .store import Ledger

_TABLES = ("checkpoints", "writes", "checkpoint_writes", "checkpoint_blobs")  # those of both savers


def checkpoint_file(home: Path) -> Path:
    return home / "checkpoints.db"


@contextmanager
def _opened(ledger: Ledger) -> Generator[Database]:
    if ledger.db.shared:
        yield ledger.db
    else:
        with closing(Sqlite(checkpoint_file(ledger.home))) as db:
            yield db


def threads_with_checkpoints(ledger: Ledger) -> set[str]:
    with _opened(ledger) as db:
        rows = db.all("SELECT DISTINCT thread_id FROM checkpoints") if db.has_table("checkpoints") else []
    return {row["thread_id"].partition("/")[0] for row in rows}


def forget(ledger: Ledger, threads: Iterable[str]) -> None:
    """Those of their sub-agents, stored as `THREAD/CALL`, go too."""
    doomed = set(threads)
    with _opened(ledger) as db, db.transaction(write=True):
        for table in filter(db.has_table, _TABLES):
            names = [row["thread_id"] for row in db.all(f"SELECT DISTINCT thread_id FROM {table}")]
            gone = [(name,) for name in names if name.partition("/")[0] in doomed]
            db.run_many(f"DELETE FROM {table} WHERE thread_id = ?", gone)


def reclaim(ledger: Ledger) -> None:
    with _opened(ledger) as db:
        db.reclaim()
