"""The needs that a person has granted to one thread, each in its normal spelling."""

import json
from collections.abc import Collection, Sequence

from .database import Database
from .store import Tx


def of_thread(db: Database, thread: str) -> list[str]:
    return json.loads(db.value("SELECT grants FROM threads WHERE id = ?", thread) or "[]")


def holders(db: Database, host: str) -> dict[str, str]:
    """The workspace of each of this host's threads that has a grant."""
    rows = db.all("SELECT id, workspace FROM threads WHERE host = ? AND grants IS NOT NULL", host)
    return {row["id"]: row["workspace"] for row in rows}


def add(tx: Tx, needs: Sequence[str]) -> None:
    if needs:
        _store(tx, list(dict.fromkeys([*of_thread(tx.db, tx.thread), *needs])))


def remove(tx: Tx, needs: Collection[str]) -> None:
    _store(tx, [need for need in of_thread(tx.db, tx.thread) if need not in needs])


def _store(tx: Tx, needs: Sequence[str]) -> None:
    tx.db.run("UPDATE threads SET grants = ? WHERE id = ?", json.dumps(needs) if needs else None, tx.thread)
