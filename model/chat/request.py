"""Writes a prompt as a Chat Completions request."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ...domain.messages import AssistantMessage, Image, Prompt, ToolSpec, UserMessage
from ...domain.options import OPENAI_ENDPOINT
from ..history import (
    REFUSES_TTL,
    Fields,
    Piece,
    Request,
    RequestWriter,
    WrittenThread,
    cache_key,
    data_url,
    sorted_copy,
)
from ..values import Json, clean

if TYPE_CHECKING:
    from openai.types import chat


class ChatWriter(RequestWriter):
    OPTIONAL: ClassVar[Mapping[str, str]] = {
        "stream_options": "stream_options|include_usage",
        "ttl": REFUSES_TTL,
        "cache_control": "cache_control",
        "prompt_cache_key": "prompt_cache_key",
        "max_tokens": "max_tokens.{0,80}(not supported|unsupported|max_completion_tokens. instead)",
    }

    def request(self, prompt: Prompt) -> Request:
        options = self.options
        at_openai = options.url == OPENAI_ENDPOINT
        params: chat.completion_create_params.CompletionCreateParamsStreaming = {
            "model": clean(options.model),
            "messages": (),
            "stream": True,
            "stream_options": {"include_usage": True},
            "prompt_cache_key": cache_key(prompt) if at_openai else None,
            "reasoning_effort": cast(Any, options.effort or None),
        }
        newer = at_openai or "max_tokens" in options.refused_fields
        params["max_completion_tokens" if newer else "max_tokens"] = options.output_limit
        # Gateways such as OpenRouter name Claude so, and cache it only when asked.
        is_claude = options.model.lstrip("~").startswith("anthropic/")
        head = self._accepted({**params, "cache_control": self._cache_mark(prompt) if is_claude else None})
        messages = _messages(prompt.system, self._write(prompt.messages).pieces)
        return Request(self._body(head, self._tools(prompt), messages=list(messages)))

    def _tool(self, name: str, description: str, spec: ToolSpec) -> "chat.ChatCompletionFunctionToolParam":
        return {
            "type": "function",
            "function": {"name": name, "description": description, "parameters": dict(spec.parameters)},
        }

    def _user(self, message: UserMessage, thread: WrittenThread) -> list[Piece]:
        return _user_pieces(*self._with_images(message.text, message.images, "(empty message)"))

    def _assistant(self, message: AssistantMessage, thread: WrittenThread) -> list[Piece]:
        text = clean(message.text) if message.text.strip() else ""
        if not text and not message.calls:
            return []
        ours = message.origin == self.options.origin
        with_extras = ours and self._may_send_reasoning(message)
        calls: list[Fields] = []
        results: list[chat.ChatCompletionToolMessageParam] = []
        pictures: list[Piece] = []
        for each in message.calls:
            call_id, name, arguments = thread.claim(each, ours=ours)
            call: chat.ChatCompletionMessageFunctionToolCallParam = {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            calls.append({**sorted_copy(each.call.extras), **call} if with_extras else call)
            result, images = self._with_images(each.result, each.images, "(no output)")
            results.append({"role": "tool", "tool_call_id": call_id, "content": result})
            if images:  # a result can hold only text
                pictures += _user_pieces(f"From the result of {name} ({call_id}):", images)
        said = sorted_copy(message.extras) if with_extras else self._plain_reasoning(message)
        said |= {"role": "assistant", "content": text or None}
        if self.options.needs_reasoning:
            said.setdefault("reasoning_content", "")
        if calls:
            said["tool_calls"] = calls
        return [("", [said, *results]), *pictures]

    def _plain_reasoning(self, message: AssistantMessage) -> Json:
        """The reasoning to send back as plain text. DeepSeek wants it also from its other models."""
        if message.origin.startswith(self.options.origin_prefix) and self._may_send_reasoning(message):
            return sorted_copy({name: text for name, text in message.extras.items() if name == "reasoning_content"})
        return {}


def _user_pieces(text: str, images: list[Image]) -> list[Piece]:
    parts: list[chat.ChatCompletionContentPartImageParam] = [
        {"type": "image_url", "image_url": {"url": data_url(image)}} for image in images
    ]
    return [("user", [{"type": "text", "text": text}, *parts])]


def _messages(system: str, pieces: list[Piece]) -> Iterator[Fields]:
    """The request's messages, with neighbouring user messages joined."""
    if system.strip():
        yield {"role": "system", "content": clean(system)}
    for role, group in groupby(pieces, itemgetter(0)):
        parts = [part for _, content in group for part in content]
        if not role:
            yield from parts
        elif all("text" in part for part in parts):
            yield {"role": role, "content": "\n\n".join(str(part["text"]) for part in parts)}
        else:
            yield {"role": role, "content": parts}
