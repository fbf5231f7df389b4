"""Writes a prompt as the bytes of a request.

A message's bytes depend only on that message and those before it, so a provider's cache hits,
and so each message of a long thread is written once.
"""

import hashlib
import json
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..domain.messages import AnsweredCall, AssistantMessage, Message, Prompt, ToolSpec, UserMessage
from .values import Json, clean, parse_object, plain

_REMEMBERED_THREADS = 16
_ALPHABET = string.ascii_letters + string.digits


@dataclass(frozen=True, slots=True)
class _Written:
    message: Message
    content: bytes
    """For a user message, the inside of a JSON string. Otherwise whole JSON objects, or nothing."""
    ids: tuple[str, ...] = ()


@dataclass(slots=True)
class _Thread:
    written: list[_Written] = field(default_factory=list[_Written])
    used_ids: set[str] = field(default_factory=set[str])

    def keep_prefix_of(self, messages: Sequence[Message]) -> None:
        kept = 0
        for old, new in zip(self.written, messages, strict=False):
            if old.message is not new and old.message != new:
                break
            kept += 1
        for stale in self.written[kept:]:
            self.used_ids.difference_update(stale.ids)
        del self.written[kept:]


class RequestWriter:
    def __init__(self, model: str, origin: str, *, send_reasoning: bool) -> None:
        self.send_reasoning = send_reasoning
        self._model = model
        self._origin = origin
        self._threads: dict[str, _Thread] = {}

    def body(self, prompt: Prompt, *, ask_usage: bool = True) -> bytes:
        head: Json = {"model": clean(self._model), "stream": True}
        if ask_usage:
            head["stream_options"] = {"include_usage": True}
        if prompt.tools:
            head["tools"] = [_tool(spec) for spec in prompt.tools]
        parts = list(_parts(prompt.system, self._write(prompt.messages)))
        # The first part is a comma.
        return b"".join((_dump(head)[:-1], b',"messages":[', *parts[1:], b"]}"))

    def has_reasoning(self, prompt: Prompt) -> bool:
        """Whether the request carries reasoning fields or signatures."""
        return self.send_reasoning and any(
            message.origin == self._origin and (message.extras or any(each.call.extras for each in message.calls))
            for message in prompt.messages
            if isinstance(message, AssistantMessage)
        )

    def _write(self, messages: Sequence[Message]) -> list[_Written]:
        if not messages:
            return []
        # Threads that open alike share an entry. That costs time only, since every message is compared.
        opening = messages[0].text
        thread = self._threads[opening] = self._threads.pop(opening, None) or _Thread()
        if len(self._threads) > _REMEMBERED_THREADS:
            del self._threads[next(iter(self._threads))]
        thread.keep_prefix_of(messages)
        for message in messages[len(thread.written) :]:
            if isinstance(message, UserMessage):
                text = clean(message.text) if message.text.strip() else "(empty message)"
                thread.written.append(_Written(message, _dump(text)[1:-1]))
            else:
                thread.written.append(self._assistant(message, thread.used_ids))
        return thread.written

    def _assistant(self, message: AssistantMessage, used_ids: set[str]) -> _Written:
        text = clean(message.text) if message.text.strip() else ""
        if not text and not message.calls:
            return _Written(message, b"")
        ours = message.origin == self._origin
        with_extras = ours and self.send_reasoning
        ids = tuple(_claim_id(each, used_ids, ours=ours) for each in message.calls)
        calls: list[Json] = []
        results: list[Json] = []
        for call_id, each in zip(ids, message.calls, strict=True):
            function = {"name": _name(each.call.tool), "arguments": _arguments(each.call.arguments)}
            extras = _extras(each.call.extras) if with_extras else {}
            calls.append(extras | {"id": call_id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": call_id, "content": clean(each.result) or "(no output)"})
        said = (_extras(message.extras) if with_extras else {}) | {"role": "assistant", "content": text or None}
        if calls:
            said["tool_calls"] = calls
        return _Written(message, _dump([said, *results])[1:-1], ids)


def _parts(system: str, written: list[_Written]) -> Iterator[bytes]:
    """Each message after a comma, with neighbouring user messages as one."""
    if system.strip():
        yield from (b",", _dump({"role": "system", "content": clean(system)}))
    in_user = False
    for each in written:
        if isinstance(each.message, UserMessage):
            yield from (rb"\n\n", each.content) if in_user else (b",", b'{"role":"user","content":"', each.content)
            in_user = True
        elif each.content:
            yield b'"},' if in_user else b","
            yield each.content
            in_user = False
    if in_user:
        yield b'"}'


def _claim_id(answered: AnsweredCall, used_ids: set[str], *, ours: bool) -> str:
    """The provider's own id where possible, as signatures refer to it. Else 9 alphanumerics, as Mistral demands."""
    call_id = clean(answered.call.provider_id) if ours else ""
    while not call_id.strip() or call_id in used_ids:
        digest = hashlib.sha256(clean(f"{answered.id} {call_id}").encode()).digest()
        call_id = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:9])
    used_ids.add(call_id)
    return call_id


def _name(tool: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool[:64]) or "unnamed"


def _arguments(text: str) -> str:
    """A JSON object that any parser accepts: the model's own text if it is one."""
    text = clean(text)
    value = parse_object(text.strip(" \t\r\n") or "{}")
    if value is None:
        return json.dumps({"invalid_arguments": text}, ensure_ascii=False)
    # Escapes can hide a lone surrogate or a NUL, and Python's parser lets NaN through.
    safe = plain(value)
    return text if safe == value and text.strip() else json.dumps(safe, ensure_ascii=False)


def _extras(extras: Mapping[str, Any]) -> Json:
    # Sorted, because a store need not keep the order of keys.
    return plain(json.loads(json.dumps(dict(extras), sort_keys=True))) if extras else {}


def _tool(spec: ToolSpec) -> Json:
    function = {"name": _name(spec.name), "description": clean(spec.description), "parameters": dict(spec.parameters)}
    return {"type": "function", "function": function}


def _dump(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
