"""Which draft a thread has open, and the call by which it is put up for approval. Its files are in the state folder."""

import json
from collections.abc import Mapping

from ..domain.errors import BusyError, SpentError
from ..domain.events import Notice
from ..domain.messages import ModelCall
from ..domain.records import APPLY_DRAFT, Call
from . import calls, inbox, runs
from .database import Database
from .store import Tx, random_id


def of_thread(db: Database, thread: str) -> str | None:
    return db.value("SELECT draft FROM threads WHERE id = ?", thread)


def open_ids(db: Database) -> set[str]:
    return {row["draft"] for row in db.all("SELECT draft FROM threads WHERE draft IS NOT NULL")}


def open_one(tx: Tx) -> str:
    """The thread's draft, which is new if it had none."""
    sql = "UPDATE threads SET draft = COALESCE(draft, ?) WHERE id = ? RETURNING draft"
    return tx.db.value(sql, random_id("d", 12), tx.thread)


def close(tx: Tx) -> None:
    tx.db.run("UPDATE threads SET draft = NULL WHERE id = ?", tx.thread)


def discard(tx: Tx) -> str:
    if (draft := of_thread(tx.db, tx.thread)) is None:
        raise SpentError(f"Thread {tx.thread} has no draft.", advice=f"See: interlock status {tx.thread}")
    if runs.is_active(tx.db, tx.run) or any(call.drafted for call in calls.in_flight(tx.db, tx.thread)):
        raise BusyError(
            f"Thread {tx.thread} is still working in its draft.", advice=f"First: interlock cancel {tx.thread}"
        )
    close(tx)
    inbox.notify(tx, "The user discarded the draft. None of the changes that you made in it exist now.", run=None)
    tx.emit(Notice(text="The draft was discarded. The workspace was not changed."))
    return draft


def add_offer(tx: Tx, run: str, agent: str) -> None:
    """The call belongs to no message, so the model does not see it. It hears of the outcome by a notice."""
    calls.insert(tx, run, agent, 0, ModelCall(APPLY_DRAFT, "{}", ""))


def describe_offer(tx: Tx, call: str, args: Mapping[str, str]) -> None:
    tx.db.run("UPDATE calls SET arguments = ? WHERE id = ?", json.dumps(args), call)


def applied_since(db: Database, call: Call) -> bool:
    """Whether the draft was applied after the model made this call."""
    later = "run = ? AND seq > (SELECT seq FROM calls WHERE id = ?)"
    sql = f"SELECT 1 FROM calls WHERE {later} AND tool = ? AND state = 'done'"
    return db.one(sql, call.run, call.id, APPLY_DRAFT) is not None
