"""What the three protocols share in writing a prompt as the fields of a request.

How a message is written depends only on that message and those before it, so a provider's cache hits,
and so each message of a long thread is written once. The SDKs' parameter types check what is written; they are
imported for the type checker only, since a process loads one SDK at most.
"""

import base64
import hashlib
import json
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..domain.messages import AnsweredCall, AssistantMessage, Image, Message, Prompt, ToolSpec, UserMessage
from ..domain.states import Api
from .values import Json, as_list, as_object, as_text, clean, dump, parse_object, plain

REFUSES_TTL = r"\bttl\b|\b1h\b|(1|one).hour|extended.cach|cache_control"

_REMEMBERED_THREADS = 16
_ALPHABET = string.ascii_letters + string.digits
_LEFT_OUT = "[An image was left out here, because the model's endpoint refused it.]"

Fields = Mapping[str, object]
"""A value of any of the SDKs' parameter types."""
Piece = tuple[str, Sequence[Fields]]
"""The role of a message, and parts of its content. With no role, they are whole messages."""


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """The user's request settings, as `adapting` has changed them after the endpoint's refusals."""

    model: str
    url: str
    api: Api = Api.CHAT
    effort: str | None = None
    max_output_tokens: int | None = None
    """The user's limit, which is never changed."""
    extra_body: Mapping[str, Any] = field(default_factory=dict[str, Any])
    send_reasoning: bool = True
    chosen_limit: int | None = None
    """The output limit that is sent if the user has set none. 0 means that the endpoint takes none."""
    refused_fields: frozenset[str] = frozenset()
    needs_reasoning: bool = False
    """The endpoint refuses calls that come back without their reasoning."""
    refused_reasoning: frozenset[str] = frozenset()
    """The `history.reasoning_digest` of each reply whose reasoning is left out."""
    refused_tools: frozenset[str] = frozenset()
    takes_images: bool = True
    refused_images: frozenset[str] = frozenset()

    @property
    def origin(self) -> str:
        return f"{self.origin_prefix}{self.model}"

    @property
    def origin_prefix(self) -> str:
        """What the origins of all this endpoint's models start with."""
        return f"{self.url} " if self.api is Api.CHAT else f"{self.api} {self.url} "

    @property
    def output_limit(self) -> int | None:
        return self.max_output_tokens or self.chosen_limit or None


@dataclass(frozen=True, slots=True)
class Request:
    body: Json
    betas: tuple[str, ...] = ()
    """For the header `anthropic-beta`."""
    stamp: Json = field(default_factory=dict[str, Any])
    """Fields to store beside the reply's reasoning."""


@dataclass(slots=True)
class WrittenThread:
    """The messages of one thread that are written, and what later ones must know of them."""

    seed: str
    messages: list[Message] = field(default_factory=list[Message])
    pieces: list[Piece] = field(default_factory=list[Piece])
    used_ids: set[str] = field(default_factory=set[str])
    open_calls: dict[str, str] = field(default_factory=dict[str, str])
    """The ids on the wire of async calls that have no result yet, by our own ids."""
    digest: str = ""
    """Of the seed and all pieces, for a protocol that needs it."""

    def claim(self, answered: AnsweredCall, *, ours: bool) -> tuple[str, str, str]:
        """A call's id, name and arguments, as they are sent.

        The id is the provider's where possible, as signatures refer to it. Else 9 alphanumerics, as Mistral demands.
        """
        call_id = clean(answered.call.provider_id) if ours else ""
        while not call_id.strip() or call_id in self.used_ids:
            digest = hashlib.sha256(clean(f"{answered.id} {call_id}").encode()).digest()
            call_id = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:9])
        self.used_ids.add(call_id)
        return call_id, tool_name(answered.call.tool), valid_arguments(answered.call.arguments)


class RequestWriter(ABC):
    OPTIONAL: ClassVar[Mapping[str, str]]
    """The fields and values that a request can do without, each with a pattern for the words that refuse it."""

    def __init__(self, options: RequestOptions) -> None:
        self.options = options
        self._threads: dict[str, WrittenThread] = {}

    @abstractmethod
    def request(self, prompt: Prompt) -> Request: ...

    @abstractmethod
    def _tool(self, name: str, description: str, spec: ToolSpec) -> Fields: ...

    @abstractmethod
    def _user(self, message: UserMessage, thread: WrittenThread) -> list[Piece]: ...

    @abstractmethod
    def _assistant(self, message: AssistantMessage, thread: WrittenThread) -> list[Piece]: ...

    def _accepted(self, fields: Fields) -> Json:
        """Those of `fields` that are not None and were not refused."""
        refused = self.options.refused_fields
        return {name: value for name, value in fields.items() if value is not None and name not in refused}

    def _cache_mark(self, prompt: Prompt) -> Json:
        """Claude's `cache_control`. An hour makes a write cost twice the input price, and five minutes 1.25 times."""
        return self._accepted({"type": "ephemeral", "ttl": "1h" if prompt.may_wait else None})

    def _tools(self, prompt: Prompt) -> list[Fields]:
        tools = sent_tools(prompt, self.options)
        return plain([self._tool(tool_name(spec.name), spec.description, spec) for spec in tools])

    def _body(self, head: Json, tools: list[Fields], **conversation: list[Fields]) -> Json:
        """The user's extra fields override all but the conversation, and a null removes a field."""
        fields = _overlaid(head | {"tools": tools} if tools else head, plain(dict(self.options.extra_body)))
        return {name: value for name, value in fields.items() if name not in conversation} | conversation

    def _write(self, messages: Sequence[Message], seed: str = "") -> WrittenThread:
        # Threads that open alike share an entry. That costs time only, since every message is compared.
        opening = messages[0].text if messages else ""
        thread = self._threads.pop(opening, None)
        if thread is None or thread.seed != seed or thread.messages != list(messages[: len(thread.messages)]):
            thread = WrittenThread(seed, digest=seed)
        self._threads[opening] = thread
        if len(self._threads) > _REMEMBERED_THREADS:
            del self._threads[next(iter(self._threads))]
        for message in messages[len(thread.messages) :]:
            is_user = isinstance(message, UserMessage)
            pieces = self._user(message, thread) if is_user else self._assistant(message, thread)
            thread.messages.append(message)
            thread.pieces += pieces
            if seed:
                thread.digest = digest_of(thread.digest.encode(), *(dump(content) for _, content in pieces))
        return thread

    def _with_images(self, text: str, images: Sequence[Image], empty: str) -> tuple[str, list[Image]]:
        """`text` with a line for each image that is left out, and the other images."""
        kept = [image for image in images if is_sent(image, self.options)]
        lines = [clean(text)] * bool(text.strip()) + [_LEFT_OUT] * (len(images) - len(kept))
        return "\n".join(lines) or ("(see the image)" if kept else empty), kept

    def _may_send_reasoning(self, message: AssistantMessage) -> bool:
        refused = self.options.refused_reasoning
        return self.options.send_reasoning and not (refused and reasoning_digest(message) in refused)


def in_order(message: AssistantMessage, *, with_extras: bool) -> Iterator[Json | AnsweredCall]:
    """The reasoning, texts and calls of `message` in the order that `assembly.ordered` stored. No text is blank."""
    parts = [as_object(part) for part in as_list(message.extras.get("parts"))] if with_extras else []
    if not any("text" in part for part in parts):
        parts.insert(next((n for n, part in enumerate(parts) if "call" in part), len(parts)), {"text": None})
    calls = iter(message.calls)
    for part in parts:
        if "reasoning" in part:
            yield sorted_copy(part)
        elif "text" in part:
            if (text := clean(as_text(part["text"]) if part["text"] is not None else message.text)).strip():
                yield part | {"text": text}
        elif answered := next(calls, None):
            yield answered
    yield from calls


def sent_tools(prompt: Prompt, options: RequestOptions) -> tuple[ToolSpec, ...]:
    return tuple(spec for spec in prompt.tools if spec.name not in options.refused_tools)


def is_sent(image: Image, options: RequestOptions) -> bool:
    return options.takes_images and image.digest not in options.refused_images


def encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{encoded(image)}"


def digest_of(*contents: bytes) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:32]


def cache_key(prompt: Prompt) -> str | None:
    """The thread's prompt cache key. It is hashed, so that a provider does not learn the thread's name."""
    return digest_of(clean(prompt.cache_key).encode()) if prompt.cache_key else None


def reasoning_digest(message: AssistantMessage) -> str:
    return digest_of(*(dump(sorted_copy(each.extras)) for each in (message, *(one.call for one in message.calls))))


def tool_name(tool: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool[:64]) or "unnamed"


def valid_arguments(text: str) -> str:
    """A JSON object that any parser accepts: the model's own text if it is one."""
    text = clean(text)
    value = parse_object(text.strip(" \t\r\n") or "{}")
    if value is None:
        return json.dumps({"invalid_arguments": text}, ensure_ascii=False)
    # Escapes can hide a lone surrogate or a NUL, and Python's parser lets NaN through.
    safe = plain(value)
    return text if safe == value and text.strip() else json.dumps(safe, ensure_ascii=False)


def sorted_copy(extras: Mapping[str, Any]) -> Json:
    # Sorted, because a store need not keep the order of keys.
    return plain(json.loads(json.dumps(dict(extras), sort_keys=True))) if extras else {}


def _overlaid(fields: Json, more: Mapping[str, Any]) -> Json:
    merged = dict(fields)
    for name, value in more.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _overlaid(as_object(merged.get(name)), value) if as_object(value) else value
    return merged
