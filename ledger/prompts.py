"""The system prompt that each thread uses, and the look-ups that decide what else an agent must be told."""

import json
from collections.abc import Collection, Mapping

from ..domain.records import paths_in
from .database import Database
from .store import Tx


def system_prompt(db: Database, thread: str) -> dict[str, str]:
    """Its sections by subject, in order. Empty before the first request, and for an older release's plain text."""
    text = db.value("SELECT text FROM prompts WHERE thread = ?", thread) or ""
    return json.loads(text) if text.startswith("{") else {}


def keep_system_prompt(tx: Tx, run: str, sections: Mapping[str, str]) -> None:
    """A thread keeps the prompt that it began with, so that its requests share a prefix in every process."""
    sql = (
        "INSERT INTO prompts (thread, run, text) VALUES (?, ?, ?)"
        " ON CONFLICT (thread) DO UPDATE SET run = excluded.run, text = excluded.text"
    )
    tx.db.run(sql, tx.thread, run, json.dumps(sections))


def recent_paths(db: Database, thread: str, agent: str, tools: Collection[str], *, replies: int) -> list[str]:
    """The paths of each call to one of `tools` in the agent's latest replies, even if a summary replaces them."""
    sql = (
        "SELECT tool, arguments FROM calls WHERE thread = ? AND flaw IS NULL AND message IN ("
        "SELECT seq FROM messages WHERE thread = ? AND agent = ? AND role = 'assistant' AND hidden = 0"
        " ORDER BY seq DESC LIMIT ?)"
    )
    rows = db.all(sql, thread, thread, agent, replies)
    named = (row for row in rows if row["tool"] in tools)
    return [path for row in named for path in paths_in(row["tool"], json.loads(row["arguments"].strip() or "{}"))]
