"""What a tool asks with LangGraph's `interrupt()` or MCP's `input_required`. An answer calls it again."""

import json
from contextlib import suppress
from typing import Any

from ..domain.records import Call, Request
from ..domain.states import Action, RequestKind
from . import fences, requests, seen
from .database import Database
from .store import Tx


def add(tx: Tx, call: Call, generation: int, value: str, schema: str, *, restarts: bool) -> bool:
    """Makes a running call wait for an answer. `value` and `schema` are JSON. False if a stop came first."""
    if not fences.is_live(tx.db, call.run, call.agent, generation):
        return False
    shown = parsed if isinstance(parsed := json.loads(value), str) else value
    then = "runs again from its start" if restarts else "goes on"
    text = f"{shown}\n\n(The tool {call.tool} asks this. It {then} with your answer.)"
    request = requests.add(tx, call.run, RequestKind.QUESTION, agent=call.agent, about=[call.id], text=text)
    seen.add(tx, f"interrupt of {request}", f"[{value}, {schema}]")
    sql = "UPDATE calls SET state = 'proposed', in_flight = 0, cleared = 0, snapshot = NULL, request = ? WHERE id = ?"
    tx.db.run(sql, request, call.id)
    return True


def is_one(request: Request) -> bool:
    return request.kind is RequestKind.QUESTION and request.calls[0].action is Action.REMOTE


def interrupt_of(db: Database, request: Request) -> tuple[Any, Any]:
    """The value and the response schema that the tool gave."""
    return tuple(json.loads(seen.find(db, request.thread, f"interrupt of {request.id}") or ""))


def resume(tx: Tx, request: Request, value: str) -> None:
    """Answers with a graph's resume value, as JSON."""
    seen.add(tx, f"resume of {request.id}", value)
    requests.answer(tx, request, value)


def answers(db: Database, call: Call) -> list[Any]:
    """The answers to the call's questions, in order."""
    if call.started_at is None:
        return []
    sql = "SELECT id, answer FROM requests WHERE thread = ? AND kind = 'question' AND calls = ? ORDER BY seq"
    rows = db.all(sql, call.thread, json.dumps([call.id]))
    resumes = [(seen.find(db, call.thread, f"resume of {row['id']}"), row["answer"]) for row in rows]
    return [json.loads(value) if value else _typed(text) for value, text in resumes]


def _typed(text: str) -> Any:
    """A person's answer is text, unless it is JSON's `true`, `false`, a list or an object."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), bool | list | dict):
            return value  # pyright: ignore[reportUnknownVariableType]
    return text
