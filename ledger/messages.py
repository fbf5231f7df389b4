"""The conversation as the model sees it. The ledger keeps all of it; hiding and summaries only change the view."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from ..domain.causes import CauseCode
from ..domain.events import Replied
from ..domain.messages import (
    ASYNC_QUESTION,
    AnsweredCall,
    AssistantMessage,
    Image,
    Message,
    ModelCall,
    Reply,
    UserMessage,
)
from ..domain.records import MAIN
from ..domain.states import CallState
from . import calls, fences, runs
from .database import Database, Row
from .store import Tx

Role = Literal["user", "notice", "assistant", "summary"]


def add(
    tx: Tx,
    run: str | None,
    agent: str,
    role: Role,
    text: str,
    *,
    covers: int | None = None,
    images: Sequence[Image] = (),
    answers: str | None = None,
    subject: str | None = None,
    attached: str = "",
) -> None:
    """Appends a message. A summary replaces every message up to the number that it `covers`."""
    tx.db.insert(
        "messages",
        thread=tx.thread,
        agent=agent,
        seq=tx.next_seq(),
        run=run,
        role=role,
        text=text + attached,
        attached_at=len(text) if attached else None,
        covers=covers,
        images=calls.stored_images(images),
        answers=answers,
        subject=subject,
    )


def add_reply(tx: Tx, run: str, agent: str, generation: int, reply: Reply) -> bool:
    """False if a cancel came first. The reply is then evidence, and its calls do not exist."""
    runs.add_usage(tx, run, reply.usage)
    provider = json.dumps({"extras": reply.extras, "origin": reply.origin})
    seq = fences.commit_reply(tx, run, agent, generation, reply.text, provider)
    if seq is None:
        lines = [reply.text, *(f"{call.tool} {call.arguments}" for call in reply.calls)]
        fences.record_late_result(tx, run, None, "\n".join(lines).strip())
        return False
    made = [calls.insert(tx, run, agent, seq, call) for call in reply.calls]
    tx.emit(Replied(run=run, agent=agent, text=reply.text, calls=made, cut_off=reply.cut_off))
    return True


def summary(db: Database, thread: str, agent: str) -> tuple[int, str] | None:
    sql = (
        "SELECT covers, text FROM messages WHERE thread = ? AND agent = ? AND role = 'summary' AND hidden = 0"
        " ORDER BY seq DESC LIMIT 1"
    )
    row = db.one(sql, thread, agent)
    return (row["covers"], row["text"]) if row else None


def _images(row: Row) -> tuple[Image, ...]:
    return tuple(Image(**one) for one in json.loads(row["images"] or "[]"))


def after(db: Database, thread: str, agent: str, seq: int) -> list[tuple[int, Message]]:
    """The messages after a number, their images without bytes. Ask only when each call of the agent has its result."""
    answers: defaultdict[int, list[AnsweredCall]] = defaultdict(list)
    sql = (
        "SELECT id, message, tool, state, arguments, provider, result, images, edited FROM calls"
        " WHERE thread = ? AND message > ? AND agent = ? ORDER BY message, seq"
    )
    for row in db.all(sql, thread, seq, agent):
        provider = json.loads(row["provider"])
        tool, arguments = provider.get("as_written") or (row["tool"], row["arguments"])
        call = ModelCall(tool, arguments, provider["id"], extras=provider["extras"])
        is_open = row["tool"] == ASYNC_QUESTION and row["state"] == CallState.DONE
        result = calls.with_edit(row["result"], row["edited"])
        answers[row["message"]].append(AnsweredCall(row["id"], call, result, _images(row), is_open, row["tool"]))
    found: list[tuple[int, Message]] = []
    sql = (
        "SELECT seq, role, text, provider, images, answers, subject, attached_at FROM messages"
        " WHERE thread = ? AND agent = ? AND seq > ? AND hidden = 0 AND role <> 'summary' ORDER BY seq"
    )
    for row in db.all(sql, thread, agent, seq):
        if row["role"] == "assistant":
            provider = json.loads(row["provider"] or "{}")
            found.append((row["seq"], AssistantMessage(row["text"], tuple(answers[row["seq"]]), **provider)))
        else:
            said = UserMessage(
                row["text"], _images(row), row["answers"], row["role"] == "notice", row["subject"], row["attached_at"]
            )
            found.append((row["seq"], said))
    return found


def user_statements(db: Database, thread: str, agent: str, until: int) -> list[UserMessage]:
    """All that the user told an agent up to a message's number: tasks, corrections, reasons and answers, in order."""
    hidden = "SELECT run FROM messages WHERE thread = ? AND hidden = 1 AND role <> 'summary' AND run IS NOT NULL"
    mine = f"thread = ? AND agent = ? AND (run IS NULL OR run NOT IN ({hidden}))"
    scope = (thread, agent, thread, until)
    said = {
        row["seq"]: UserMessage(row["text"], attached_at=row["attached_at"])
        for row in db.all(f"SELECT * FROM messages WHERE {mine} AND seq <= ? AND role = 'user' AND hidden = 0", *scope)
    }
    for row in db.all(
        f"SELECT id, seq FROM calls WHERE {mine} AND message <= ? AND reason IS NOT NULL AND state <> 'skipped'"
        " AND cause IN (?, ?)",
        *scope,
        CauseCode.REJECTED_BY_USER,
        CauseCode.INTERRUPTED_BY_USER,
    ):
        call = calls.get(db, row["id"])
        said[row["seq"]] = UserMessage(f"On `{call.title}`, which was {call.state}: {call.cause and call.cause.reason}")
    for row in db.all(f"SELECT seq, text, answer FROM requests WHERE {mine} AND answer IS NOT NULL", *scope[:3]):
        said[row["seq"]] = UserMessage(f"Asked `{row['text'][:200]}`: {row['answer']}")
    sql = (
        "SELECT MAX(messages.seq) AS seq, reason FROM runs JOIN messages ON messages.run = runs.id"
        " WHERE messages.thread = ? AND agent = ? AND hidden = 0 AND role = 'assistant' AND messages.seq <= ?"
        " AND cause = ? AND reason IS NOT NULL GROUP BY runs.id, reason"
    )
    for row in db.all(sql, thread, agent, until, CauseCode.CANCELLED_BY_USER):
        said[row["seq"]] = UserMessage(f"On stopping that run: {row['reason']}")
    return [said[seq] for seq in sorted(said)]


def any_in_run(db: Database, thread: str, run: str) -> bool:
    """False for a run that only put a draft up for approval."""
    return db.one("SELECT 1 FROM messages WHERE thread = ? AND run = ? LIMIT 1", thread, run) is not None


def add_closing_note(tx: Tx, run: str, text: str) -> None:
    """Stands in for the answer of a run that ends without one, unless the model had no part in that run."""
    sql = "SELECT role FROM messages WHERE thread = ? AND agent = ? AND role <> 'summary' ORDER BY seq DESC LIMIT 1"
    if tx.db.value(sql, tx.thread, MAIN) != "assistant" or any_in_run(tx.db, tx.thread, run):
        add(tx, run, MAIN, "assistant", text)


def last_answer(db: Database, thread: str, agent: str) -> str:
    sql = "SELECT text FROM messages WHERE thread = ? AND agent = ? AND role = 'assistant' ORDER BY seq DESC LIMIT 1"
    return db.value(sql, thread, agent)


def last_reply_id(db: Database, thread: str, run: str) -> str | None:
    """The id that a LangChain model gave to the run's latest reply."""
    stored = db.value(
        "SELECT provider FROM messages WHERE thread = ? AND agent = '' AND run = ? AND role = 'assistant'"
        " ORDER BY seq DESC LIMIT 1",
        thread,
        run,
    )
    provider = json.loads(stored or "{}")
    return provider["extras"].get("id") if provider.get("origin", "").startswith("langchain:") else None


def told_after(db: Database, thread: str, seq: int) -> list[tuple[int, str]]:
    """The notices and steering messages for the main agent after a number. A run's own task is left out."""
    rows = db.all(
        "SELECT messages.seq, text FROM messages LEFT JOIN runs ON runs.id = messages.run"
        " WHERE messages.thread = ? AND agent = '' AND messages.seq > ? AND hidden = 0"
        " AND (role = 'notice' OR (role = 'user' AND text <> task)) ORDER BY messages.seq",
        thread,
        seq,
    )
    return [(row["seq"], row["text"]) for row in rows]


def hide(tx: Tx, run: str) -> None:
    tx.db.run("UPDATE messages SET hidden = 1 WHERE thread = ? AND run = ?", tx.thread, run)


def is_heard(db: Database, thread: str, run: str) -> bool:
    """Whether the run is part of the conversation that the model gets."""
    sql = "SELECT 1 FROM messages WHERE thread = ? AND run = ? AND role <> 'summary' AND hidden = 0 LIMIT 1"
    return db.one(sql, thread, run) is not None


def hide_after(tx: Tx, run: str | None) -> list[str]:
    """Takes all that came after a run, or else everything, out of the conversation. Returns the runs taken out."""
    db, last = tx.db, tx.db.value("SELECT seq FROM runs WHERE id = ?", run) if run else 0
    later = "SELECT id FROM runs WHERE thread = ? AND seq > ?"
    if found := [row["id"] for row in db.all(later, tx.thread, last)]:
        db.run(
            f"UPDATE messages SET hidden = 1 WHERE thread = ? AND seq > ? AND (run IS NULL OR run IN ({later}))",
            *(tx.thread, last) * 2,
        )
        tx.context_tokens = 0  # unknown until the next request
    return found
