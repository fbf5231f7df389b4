"""What is said to the model and what it says back, in no provider's format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from .states import Api

ASYNC_QUESTION = "ask_user_async"
"""The tool whose call stays open until the user answers."""


@dataclass(frozen=True, slots=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """None unless the price of every one of the requests is known."""


@dataclass(frozen=True, slots=True)
class Image:
    """A picture in a message. The ledger keeps its digest, and the blob store its bytes."""

    media_type: str
    digest: str
    data: bytes = field(default=b"", repr=False, compare=False)
    """Always there in a `Prompt`."""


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
    as_written: "ModelCall | None" = None
    """Set once the call has been put in Interlock's own names: the model's version, which its history keeps."""
    flaw: str | None = None
    """Why it could not be."""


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
    images: tuple[Image, ...] = ()
    answers: str | None = None
    """The id of the earlier call whose late result this is. A protocol with async calls sends it as that result."""
    is_notice: bool = False
    """Interlock wrote it, not the user."""
    subject: str | None = None
    """What a notice is about, if a later one about the same thing replaces it."""
    attached_at: int | None = None
    """Where in `text` the typed words end and the attachments begin."""


@dataclass(frozen=True, slots=True)
class AnsweredCall:
    id: str
    call: ModelCall
    result: str
    images: tuple[Image, ...] = ()
    is_open: bool = False
    """`result` only acknowledges the call. The real one follows as a `UserMessage` that `answers` it."""
    ran_as: str = ""
    """Interlock's name for the tool that carried it out. `call` has what the model wrote."""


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
    is_async: bool = False
    """The model goes on after calling it, and gets the result later."""


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    cache_key: str = ""
    """The same for all requests that share a prefix, so that a provider can route them to one cache."""
    may_wait: bool = False
    """The next request may have to wait for a person, so the provider's cache should last."""


@dataclass(frozen=True, slots=True)
class Listener:
    """How a model reports on a request in flight."""

    admit: Callable[[], None] = lambda: None
    """Called just before each attempt is sent. It raises to keep that attempt from starting."""
    text: Callable[[str], None] = lambda delta: None
    reasoning: Callable[[str], None] = lambda delta: None
    retrying: Callable[[int, float, str], None] = lambda attempt, delay_s, why: None
    """The text so far is void, and attempt number `attempt` (2 or more) follows after the delay."""
    notice: Callable[[str], None] = lambda text: None
    """Something that the user should know, such as that images were left out."""
    switched: Callable[[Api], None] = lambda api: None
    """The endpoint pointed to another protocol, and that one is used from now on."""
    spent: Callable[[Usage], None] = lambda usage: None
    """Usage that no reply of the conversation carries, such as that of whole replies before a failure."""


class Model(Protocol):
    async def reply(self, prompt: Prompt, listener: Listener) -> Reply:
        """Asks once, with retries. Raises `ModelError`. Cancelling the task closes the request."""
        ...

    async def aclose(self) -> None: ...


@runtime_checkable
class KnowsContextSize(Protocol):
    """A `Model` may also have this method."""

    async def context_tokens(self) -> int | None: ...
