"""What is said to the model and what it says back, in no provider's format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True, slots=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class ModelCall:
    """A call as the model wrote it."""

    tool: str
    arguments: str
    """The raw text, which need not be JSON."""
    provider_id: str = ""
    cut_off: bool = False
    """The output limit ended the reply inside this call, so it must never run."""
    extras: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """Provider fields on the call, such as a signature, that go back with it."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    calls: tuple[ModelCall, ...] = ()
    usage: Usage = Usage(requests=1)
    cut_off: bool = False
    """The output limit ended the reply."""
    extras: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """Provider fields on the message, such as reasoning."""
    origin: str = ""
    """Who sent the extras and ids. They go back to nobody else."""


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str


@dataclass(frozen=True, slots=True)
class AnsweredCall:
    id: str
    call: ModelCall
    result: str


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """A reply together with its results, so that a history cannot hold a call without one."""

    text: str
    calls: tuple[AnsweredCall, ...] = ()
    extras: Mapping[str, Any] = field(default_factory=dict[str, Any])
    origin: str = ""


Message = UserMessage | AssistantMessage


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()


@dataclass(frozen=True, slots=True)
class Listener:
    """How a model reports on a request in flight."""

    admit: Callable[[], None] = lambda: None
    """Called just before each attempt is sent. It raises to keep that attempt from starting."""
    text: Callable[[str], None] = lambda delta: None
    reasoning: Callable[[str], None] = lambda delta: None
    retrying: Callable[[int, float, str], None] = lambda attempt, delay_s, why: None
    """The text so far is void, and attempt number `attempt` (2 or more) follows after the delay."""


class Model(Protocol):
    async def reply(self, prompt: Prompt, listener: Listener) -> Reply:
        """Asks once, with retries. Raises `ModelError`. Cancelling the task closes the request."""
        ...

    async def aclose(self) -> None: ...
