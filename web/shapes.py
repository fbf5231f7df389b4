"""The replies' shapes, for OpenAPI. They are derived from the domain's records, so the two cannot drift apart."""

from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from pydantic import create_model

from ..domain.events import Event
from ..domain.records import Call, Status
from ..domain.states import RequestKind, RunState


@dataclass(frozen=True)
class Error:
    error: str


@dataclass(frozen=True)
class Result:
    call: Call
    result: str | None
    output: str


@dataclass(frozen=True)
class Edge:
    source: str
    target: str


@dataclass(frozen=True)
class Graph:
    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]


@dataclass(frozen=True)
class Summary:
    """A thread without its calls and diffs, small enough to ask for every second."""

    thread: str
    workspace: str
    task: str
    state: RunState | None
    waits_for: RequestKind | None
    owned: bool
    last_event: int
    updated_at: str

    @classmethod
    def of(cls, status: Status) -> Self:
        asks = any(question.state == "pending" for question in status.questions)
        return cls(
            status.thread,
            status.workspace,
            status.run.task[:200] if status.run else "",
            status.run and status.run.state,
            status.pending.kind if status.pending else RequestKind.QUESTION if asks else None,
            status.owned,
            status.last_event,
            status.updated_at,
        )


@dataclass(frozen=True)
class Overview:
    workspace: str
    threads: tuple[Summary, ...]


def shape(kind: Any) -> Any:
    """The type of what `plain` makes of a value of this type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        union: Any = Union
        return union[tuple(map(shape, parts))]
    if origin in (tuple, list):
        return list[shape(parts[0])]
    return _model(kind) if is_dataclass(kind) else kind


@cache
def _model(record: Any) -> Any:
    hints = get_type_hints(record)
    public: dict[str, Any] = {
        field.name: (shape(hints[field.name]), ...) for field in fields(record) if not field.metadata.get("internal")
    }
    if issubclass(record, Event):
        public["type"] = (Literal[record.type], ...)
    return create_model(record.__name__, **public)
