"""What Interlock needs from a tool that it did not write: one of the user's functions, or an MCP server's."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..domain.messages import ToolSpec
from ..domain.states import Outcome


class NotAppliedError(Exception):
    """Raise this from a tool or a `compensate` hook when you know that the service changed nothing."""


class NoReplyError(Exception):
    """The request may have been sent, and no reply came."""


class ToolQuestion(Exception):
    """The tool has called `interrupt()`, or its server needs input. The value and response schema are JSON."""

    def __init__(self, value: str, schema: str, *, restarts: bool = True) -> None:
        super().__init__("it had asked a question")
        self.value, self.schema, self.restarts = value, schema, restarts


@dataclass
class Operation:
    """One attempt to change something elsewhere. It is in the ledger before the tool is called."""

    id: str
    """Send this as the idempotency key, so that `lookup` can ask for it."""
    args: Mapping[str, Any]
    remote_id: str | None = None
    saved: dict[str, Any] = field(default_factory=dict[str, Any])
    original: "Operation | None" = None
    """For a compensation, the operation that it takes back."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the tool should stop. A plain function has to look at it; an async one is cancelled as well."""
    persist: Callable[["Operation"], None] = field(default=lambda operation: None, repr=False)
    stops_processes: bool = field(default=False, repr=False)
    """A cancel makes the tool stop processes, so it gets as long to return as a command gets to end."""
    answers: list[Any] = field(default_factory=list[Any], repr=False)
    """What the person has answered to this call's questions, in order."""

    def record(self, *, remote_id: str | None = None, **saved: Any) -> None:
        """Stores the service's own id, and any JSON values that the hooks will need, before it returns."""
        self.remote_id = self.remote_id if remote_id is None else str(remote_id)
        self.saved.update(saved)
        self.persist(self)


class External(Protocol):
    spec: ToolSpec
    instructions: str = ""
    """What its server says about all of its tools, for the system prompt. Often empty."""
    reads_only: bool = False
    """It changes nothing, so it needs no approval and leaves no effect."""
    allowed: bool = False
    """The user has said that it may run unasked."""
    timeout_s: float | None = None
    actions: tuple[str, ...] = ()
    """Which of "cancel", "lookup" and "compensate" it has. The others are never called."""

    def check(self, args: Mapping[str, Any]) -> None:
        """Raises `CallError` if the arguments cannot work."""
        ...

    async def call(self, operation: Operation) -> str:
        """Runs the tool. Cancelling the task asks it to stop, and the task ends only when the tool's code has."""
        ...

    async def cancel(self, operation: Operation) -> None:
        return None

    async def lookup(self, operation: Operation) -> Outcome:
        return Outcome.UNKNOWN

    async def compensate(self, operation: Operation) -> None:
        raise NotAppliedError("This tool has no way to take a call back.")
