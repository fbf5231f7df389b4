"""The one stream that feeds every front end.

Durable events are numbered from 1 in each thread, without gaps. Deltas have no number: only the owner's own
process sees them, and the durable event that follows holds what they added up to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self, dataclass_transform

from .advice import Advice, Advised, Do, worded
from .plain import plain


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
@dataclass(kw_only=True)
class Event:
    """Each subclass is a dataclass too, and its `type` is its name in snake case."""

    type: ClassVar[str]
    seq: int | None = None
    at: str = ""
    thread: str = ""
    run: str | None = None

    def __init_subclass__(cls) -> None:
        cls.type = "".join(f"_{c.lower()}" if c.isupper() else c for c in cls.__name__)[1:]
        _TYPES[cls.type] = dataclass(cls, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **plain(self)}


_TYPES: dict[str, type[Event]] = {}


def event_from(type_name: str, values: Mapping[str, Any]) -> Event:
    """An event of a type that this version does not know becomes a notice, so that no number goes missing."""
    kind = _TYPES.get(type_name)
    if kind is None:
        kind, values = Notice, {**values, "text": type_name}
    known: dict[str, Any] = {f.name: values[f.name] for f in fields(kind) if f.name in values}
    if "next_steps" in known:
        known["next_steps"] = tuple(Advice(Do(one["action"]), one["target"]) for one in known["next_steps"])
    return kind(**known)


class RunStarted(Event):
    task: str
    images: int = 0
    """How many came with the task."""


class RunChanged(Event):
    """The run was paused, went on, or began to stop. `stopping` is layer 1: nothing new can start."""

    state: str
    cause: Mapping[str, Any] | None = None


class RunEnded(Event):
    state: str
    cause: Mapping[str, Any] | None = None
    usage: Mapping[str, Any]
    effects: int


class Replied(Event):
    """One whole reply of the model. `text` is empty when it only made calls."""

    agent: str
    text: str
    calls: Sequence[str]
    cut_off: bool = False
    """The model's output limit ended it."""


class Retrying(Event):
    """The text streamed since the last reply is void."""

    attempt: int
    delay_s: float
    why: str


class CallChanged(Event):
    """A call started, became a job, or ended."""

    call: str
    agent: str
    tool: str
    title: str
    state: str
    background: bool = False
    in_flight: bool = False
    detail: str = ""
    exit_status: int | None = None
    """Of a command that has ended."""


class RequestChanged(Event):
    """A request began to wait for a person, or was decided or withdrawn."""

    request: str
    kind: str
    state: str
    detail: str = ""


class StopChanged(Event):
    """Layer 2. `state` is `requested`, `confirmed` or `unconfirmed`."""

    state: str
    survivors: Sequence[str] = ()


class LateResult(Event):
    """Layer 3: a result that came after a cancel. It is evidence, and advanced nothing."""

    call: str | None
    text: str


class Reverted(Event):
    redo: bool
    changed: Sequence[str]
    conflicts: Mapping[str, str] = field(default_factory=dict[str, str])
    left: Mapping[str, str] = field(default_factory=dict[str, str])
    removed: Sequence[str] = ()
    titles: Mapping[str, str] = field(default_factory=dict[str, str])
    blocked: bool = False
    already: Sequence[str] = ()
    harmless: Sequence[str] = ()


class Rewound(Event):
    """A rewind took these runs out of the model's view, or with `redo` they are back in it."""

    runs: Sequence[str]
    redo: bool


class MessageChanged(Event):
    message: str
    text: str
    mode: str
    state: str
    starts_run: bool = False
    """The message became a run's task, so `run_started` holds the same text."""


class Notice(Event):
    """Something that the user should know, such as what the run is waiting for."""

    text: str
    advice: str = ""
    """The end of `text`, if that names a command."""
    next_steps: tuple[Advice, ...] = ()
    """What `advice` words. Releases before this field stored only the text."""

    @classmethod
    def advising(cls, text: str, *steps: Advice) -> Self:
        return cls(text=Advised(text, *steps), advice=worded(steps), next_steps=steps)


class TextDelta(Event):
    agent: str
    text: str
    reasoning: bool = False


class ReplyDropped(Event):
    """The request in flight was closed, so the text streamed since the last reply is void. A delta."""

    agent: str


class OutputDelta(Event):
    call: str
    text: str
    background: bool = False


AnyEvent = (
    RunStarted
    | RunChanged
    | RunEnded
    | Replied
    | Retrying
    | CallChanged
    | RequestChanged
    | StopChanged
    | LateResult
    | Reverted
    | Rewound
    | MessageChanged
    | Notice
    | TextDelta
    | ReplyDropped
    | OutputDelta
)
