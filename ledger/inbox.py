"""What waits to be told to the model: the user's messages, and Interlock's own notices (which have no mode).

Delivery moves a row into the conversation in one transaction, so that each arrives once.
"""

from ..domain.advice import Advice, Do
from ..domain.errors import SpentError, UnknownIdError
from ..domain.events import MessageChanged, Notice
from ..domain.messages import ASYNC_QUESTION
from ..domain.records import MAIN, InboxMessage
from ..domain.states import MessageState, SendMode
from . import messages, runs, threads
from .database import Database, Row
from .store import Tx, random_id

NOTICE_MARK = "[Interlock] "
_SHOWN = 200
_TASK_RANK = {SendMode.INTERRUPT: 0, SendMode.ROLLBACK: 0, SendMode.QUEUE: 2, None: 3}


def _accepted(db: Database, thread: str, agent: str) -> list[Row]:
    return db.all(
        "SELECT * FROM inbox WHERE thread = ? AND state = 'accepted' AND agent = ? ORDER BY seq", thread, agent
    )


def listed(db: Database, thread: str) -> list[InboxMessage]:
    """Every message that still waits, and the latest 200."""
    sql = (
        "SELECT * FROM inbox WHERE thread = ? AND mode IS NOT NULL AND (state = 'accepted'"
        " OR seq IN (SELECT seq FROM inbox WHERE thread = ? AND mode IS NOT NULL ORDER BY seq DESC LIMIT ?))"
        " ORDER BY seq"
    )
    return [
        InboxMessage(row["id"], row["text"], SendMode(row["mode"]), MessageState(row["state"]), bool(row["run"]))
        for row in db.all(sql, thread, thread, _SHOWN)
    ]


def accept(tx: Tx, text: str, mode: SendMode, attached: str = "") -> str:
    """The model gets `attached` after the text. It is not shown as part of the message."""
    message = random_id("m")
    _insert(tx, id=message, agent=MAIN, mode=mode, wakes=True, text=text, attached=attached)
    tx.emit(MessageChanged(message=message, text=text, mode=mode, state=MessageState.ACCEPTED))
    return message


def notify(
    tx: Tx, text: str, *, run: str | None, agent: str = MAIN, about: str | None = None, wakes: bool = False
) -> None:
    """Queues a notice. With `wakes`, it triggers a model request. `about` is the job or question concerned."""
    _insert(tx, id=random_id("n"), agent=agent, run=run, wakes=wakes, about=about, text=NOTICE_MARK + text)
    if wakes and agent == MAIN and not runs.is_active(tx.db, tx.run):
        threads.set_start_next(tx, True)


def _insert(tx: Tx, **values: object) -> None:
    tx.db.insert("inbox", thread=tx.thread, seq=tx.next_seq(), state=MessageState.ACCEPTED, **values)


def drop_notices(tx: Tx, *, about: str | None = None, run: str | None = None) -> None:
    """Deletes waiting notices that are redundant, or are about a run that was rolled back."""
    sql = "DELETE FROM inbox WHERE thread = ? AND state = 'accepted' AND mode IS NULL AND (about = ? OR run = ?)"
    tx.db.run(sql, tx.thread, about, run)


def redirect(tx: Tx, agent: str, parent: str) -> None:
    """Moves a finished sub-agent's waiting notices to the agent above it."""
    tx.db.run(
        "UPDATE inbox SET agent = ? WHERE thread = ? AND state = 'accepted' AND agent = ?", parent, tx.thread, agent
    )


def withdraw(tx: Tx, message: str) -> None:
    _mark(tx, _undelivered(tx, message), MessageState.WITHDRAWN)


def edit(tx: Tx, message: str, text: str, attached: str | None = None) -> None:
    """The message keeps its id, its mode and its place, and its attachments unless others are given."""
    row = _undelivered(tx, message)
    sql = "UPDATE inbox SET text = ?, attached = ? WHERE thread = ? AND seq = ?"
    tx.db.run(sql, text, row["attached"] if attached is None else attached, tx.thread, row["seq"])
    tx.emit(MessageChanged(message=message, text=text, mode=row["mode"], state=MessageState.ACCEPTED))


def hand_back_steers(tx: Tx, run: str) -> None:
    """Withdraws what was to steer a run that is being rolled back. Only such a message has a `run` in its row."""
    steers = [row for row in _accepted(tx.db, tx.thread, MAIN) if row["mode"] == SendMode.STEER]
    for row in steers:
        tx.db.run("UPDATE inbox SET run = ? WHERE thread = ? AND seq = ?", run, tx.thread, row["seq"])
        _mark(tx, row, MessageState.WITHDRAWN)
    if steers:
        tx.emit(Notice(text="What you sent to steer the run had not reached it, and does not go to the next run."))


def _undelivered(tx: Tx, message: str) -> Row:
    row = tx.db.one("SELECT * FROM inbox WHERE thread = ? AND id = ? AND mode IS NOT NULL", tx.thread, message)
    if row is None:
        raise UnknownIdError(
            f"Thread {tx.thread} has no message {message[:100]!r}.", advice=[Advice(Do.SEE_STATUS, tx.thread)]
        )
    if row["state"] != MessageState.ACCEPTED:
        raise SpentError(f"Message {message} was already {row['state']}.")
    return row


def has_user_input(db: Database, thread: str) -> bool:
    """Whether a message, or the answer to a question, waits for the main agent."""
    return any(
        row["mode"] or db.one("SELECT 1 FROM requests WHERE id = ?", row["about"]) or _open_call(db, row["about"])
        for row in _accepted(db, thread, MAIN)
    )


def was_delivered(db: Database, thread: str, text: str) -> bool:
    sql = "SELECT 1 FROM inbox WHERE thread = ? AND state = 'delivered' AND text = ? LIMIT 1"
    return db.one(sql, thread, text) is not None


def next_task(db: Database, thread: str) -> Row | None:
    """The message that should start the next run: one that superseded the last, else a steer, else the first queued."""
    waking = [row for row in _accepted(db, thread, MAIN) if row["wakes"]]
    return min(waking, key=lambda row: _TASK_RANK.get(row["mode"], 1), default=None)


def waking_since(db: Database, thread: str, run: str) -> list[Row]:
    """What needs a model request of the main agent, and arrived after that run began."""
    began = db.value("SELECT seq FROM runs WHERE id = ?", run)
    return [row for row in _accepted(db, thread, MAIN) if row["wakes"] and row["seq"] > began]


def deliver(tx: Tx, run: str, agent: str, *, before: int | None = None) -> None:
    """Delivers what waits for an agent, apart from messages that are queued, or are not `before` that number."""
    for row in _accepted(tx.db, tx.thread, agent):
        if row["mode"] is None or (row["mode"] != SendMode.QUEUE and (before is None or row["seq"] < before)):
            deliver_one(tx, run, row)


def deliver_one(tx: Tx, run: str, row: Row, *, starts_run: bool = False) -> None:
    if row["mode"] is None:
        # A notice goes with the run that it is about, so that rolling back a later run does not hide it.
        messages.add(tx, row["run"], row["agent"], "notice", row["text"], answers=_open_call(tx.db, row["about"]))
        tx.db.run("DELETE FROM inbox WHERE thread = ? AND seq = ?", tx.thread, row["seq"])
        return
    messages.add(tx, run, row["agent"], "user", row["text"], attached=row["attached"])
    runs.forget_rejection(tx, run)  # the user may have changed their mind
    _mark(tx, row, MessageState.DELIVERED, starts_run=starts_run)


def _open_call(db: Database, about: str | None) -> str | None:
    """A notice about an async question's call is that call's late result."""
    return about and db.value("SELECT id FROM calls WHERE id = ? AND tool = ?", about, ASYNC_QUESTION)


def _mark(tx: Tx, row: Row, state: MessageState, *, starts_run: bool = False) -> None:
    tx.db.run("UPDATE inbox SET state = ? WHERE thread = ? AND seq = ?", state, tx.thread, row["seq"])
    tx.emit(MessageChanged(message=row["id"], text=row["text"], mode=row["mode"], state=state, starts_run=starts_run))
