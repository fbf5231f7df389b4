"""Reads the facts that decide a thread's next step, in as few statements as possible."""

from dataclasses import replace

from ..domain.records import MAIN
from ..domain.states import SendMode
from ..domain.steps import Facts
from . import calls, inbox, messages, runs, threads
from .database import Database

_DUE = "FROM inbox WHERE thread = threads.id AND agent = ? AND state = 'accepted' AND COALESCE(mode, '') <> 'queue'"
_PENDING = "FROM requests WHERE thread = threads.id AND state = 'pending' AND blocking = 1"
_ABOUT_THE_AGENT = f"""
    (SELECT MAX(1 + wakes + CASE WHEN mode IS NULL THEN 0 ELSE 1 END) {_DUE}) AS inbox_level,
    (SELECT MAX(CASE WHEN agent = ? THEN 2 ELSE 1 END) {_PENDING}) AS request_level,
    (SELECT role = 'assistant' AND NOT EXISTS (SELECT 1 FROM calls WHERE thread = threads.id AND message = messages.seq)
        FROM messages WHERE thread = threads.id AND agent = ? AND role <> 'summary'
        ORDER BY seq DESC LIMIT 1) AS has_answered,
    (SELECT compact FROM calls WHERE id = ?) AS agent_compact,
    EXISTS (SELECT 1 FROM reverts WHERE thread = threads.id AND state = 'open') AS reverting,
    EXISTS (SELECT 1 FROM calls WHERE thread = threads.id AND answered = 0)
        OR EXISTS (SELECT 1 FROM calls WHERE thread = threads.id AND in_flight = 1) AS has_open_calls
"""


def find(db: Database, name: str, agent: str = MAIN, waiters: tuple[str, ...] = ()) -> Facts | None:
    """`waiters` are the agents that wait for this one. Two sub-agents may wait for each other."""
    sql = (
        f"SELECT runs.*, {threads.columns(db)}, {_ABOUT_THE_AGENT}"
        f" FROM {threads.TABLES} LEFT JOIN runs ON runs.id = threads.run WHERE threads.id = ?"
    )
    row = db.one(sql, agent, agent, agent, agent, name)
    if row is None:
        return None
    inbox_level, asked = row["inbox_level"] or 0, row["request_level"] == 2
    found = Facts(
        thread=threads.from_row(row),
        latest_run=runs.from_row(row) if row["id"] else None,
        agent=agent,
        open_calls=tuple(calls.still_open(db, name)) if row["has_open_calls"] else (),
        awaits_reply=not row["has_answered"],
        has_inbox=inbox_level >= 1,
        has_news=inbox_level >= 2,
        has_steer=inbox_level >= 3,
        asked=asked,
        blocked=asked,
        compact=bool(row["compact"] if agent == MAIN else row["agent_compact"]),
        reverting=bool(row["reverting"]),
    )
    may_review = agent == MAIN and found.active and not found.awaits_reply and not found.run.usage.requests
    if may_review and not messages.any_in_run(db, name, found.run.id):
        # What waited when the review began is for the model's next run.
        modes = [one["mode"] for one in inbox.waking_since(db, name, found.run.id) if one["mode"] != SendMode.QUEUE]
        return replace(found, reviews_draft=not modes, has_news=bool(modes), has_steer=any(modes))
    if row["request_level"] == 1:  # another agent has asked
        awaited = (find(db, name, other, (*waiters, agent)) for other in found.awaited if other not in waiters)
        return replace(found, blocked=any(other and other.blocked for other in awaited))
    return found


def get(db: Database, name: str) -> Facts:
    if found := find(db, name):
        return found
    raise threads.unknown(name)
