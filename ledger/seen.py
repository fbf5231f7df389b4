"""The messages and tool calls of a caller's graph that have been acted on, so that a replay does not act again."""

from .changes import path_key
from .database import Database
from .store import Tx

HANDOFF = "handoff of "
"""With a run's id, the key of the `Command` that one of its tools has returned for the parent graph."""

INSTRUCTIONS = "interlock: instructions"
"""The key of what the caller adds to the system prompt."""

NO_SANDBOX = "interlock: no sandbox"
"""The key of the latest run in which a draft was found to take no commands."""

SAFETY_STOP = "interlock: safety stop of "
"""With a run's id, the key of the words with which the provider blocked one of its sub-agents."""

NEXT_STEPS = "interlock: next steps of "
"""With a failed run's id, the key of the advice that its reason ends with, as JSON."""


def find(db: Database, thread: str, key: str) -> str | None:
    """The run that a message started, or the call that a tool call became."""
    return db.value("SELECT became FROM seen WHERE thread = ? AND name = ?", thread, path_key(key))


def any_became(db: Database, thread: str, run: str, *, kinds: tuple[str, ...]) -> bool:
    """Whether a key that starts with one of `kinds` names the run."""
    rows = db.all("SELECT name FROM seen WHERE thread = ? AND became = ?", thread, run)
    return any(row["name"].startswith(kinds) for row in rows)


def add(tx: Tx, key: str, became: str) -> None:
    tx.db.run(
        "INSERT INTO seen (thread, name, became) VALUES (?, ?, ?)"
        " ON CONFLICT (thread, name) DO UPDATE SET became = excluded.became",
        tx.thread,
        path_key(key),
        became,
    )


def forget(tx: Tx, key: str) -> None:
    tx.db.run("DELETE FROM seen WHERE thread = ? AND name = ?", tx.thread, path_key(key))
