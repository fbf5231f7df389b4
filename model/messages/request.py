"""Writes a prompt as a Messages request that asks to be cached."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ...domain.messages import AnsweredCall, AssistantMessage, Image, Prompt, ToolSpec, UserMessage
from ...domain.states import CallState
from ..history import Fields, Piece, Request, RequestWriter, WrittenThread, digest_of, encoded, in_order
from ..values import clean, dump

if TYPE_CHECKING:
    from anthropic import types

MESSAGES_LIMIT = 64_000
_CACHED: "types.CacheControlEphemeralParam" = {"type": "ephemeral"}
_NOT_FAILED = (CallState.PROPOSED, CallState.RUNNING, CallState.DONE)
_FAILED = tuple(f"[{state}]" for state in CallState if state not in _NOT_FAILED)
_ID = re.compile(r"[A-Za-z0-9_-]+")


class MessagesWriter(RequestWriter):
    PATH = "/messages"
    OPTIONAL: ClassVar[Mapping[str, str]] = {
        "cache_control": "cache_control",
        "eager_input_streaming": "eager_input_streaming",
        "thinking": r"adaptive|thinking\.(type|display)",
    }

    def request(self, prompt: Prompt) -> Request:
        options = self.options
        system: types.TextBlockParam = {"type": "text", "text": clean(prompt.system), "cache_control": _CACHED}
        start = {"system": [self._accepted(system)]} if prompt.system.strip() else {}
        params: types.message_create_params.MessageCreateParamsStreaming = {
            "model": clean(options.model),
            "messages": (),
            "stream": True,
            "max_tokens": options.output_limit or MESSAGES_LIMIT,
            "cache_control": _CACHED,
        }
        if options.effort and options.effort != "none":
            params["output_config"] = {"effort": cast(Any, options.effort)}
            params["thinking"] = {"type": "adaptive", "display": "summarized"}
        head = self._accepted(params) | start
        if options.effort == "none":  # kept if it is refused, or the model would think against the user's wish
            head["thinking"] = {"type": "disabled"}
        thread = self._write(prompt.messages, seed=digest_of(dump(clean(prompt.system)), self._tools_field(prompt)))
        stamp = {"prefix": thread.digest}
        return Request(self._body(prompt, head, "messages", _messages(thread.pieces)), stamp)

    def _tool(self, name: str, description: str, spec: ToolSpec) -> Fields:
        tool: types.ToolParam = {"name": name, "description": description, "input_schema": dict(spec.parameters)}
        # Without the flag, arguments come all at once, and a large file looks like a stall.
        tool["eager_input_streaming"] = True
        return self._accepted(tool)

    def _user(self, message: UserMessage, thread: WrittenThread) -> list[Piece]:
        return [("user", dump(self._blocks(message.text, message.images, "(empty message)"))[1:-1])]

    def _assistant(self, message: AssistantMessage, thread: WrittenThread) -> list[Piece]:
        if not message.text.strip() and not message.calls:
            return []
        ours = message.origin == self.options.origin
        # Claude refuses thinking whose request began otherwise than this one.
        fits = self.options.needs_reasoning or message.extras.get("prefix") == thread.digest
        blocks: list[types.ContentBlockParam] = []
        results: list[types.ToolResultBlockParam] = []
        for part in in_order(message, with_extras=ours and fits and self._may_send_reasoning(message)):
            if isinstance(part, AnsweredCall):
                call_id, name, arguments = thread.claim(part, ours=ours and bool(_ID.fullmatch(part.call.provider_id)))
                blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)})
                results.append(self._result(call_id, part))
            else:
                blocks.append(part.get("reasoning") or {"type": "text", "text": part["text"]})
        return [(role, dump(each)[1:-1]) for role, each in (("assistant", blocks), ("user", results)) if each]

    def _result(self, call_id: str, answered: AnsweredCall) -> "types.ToolResultBlockParam":
        text, *images = self._blocks(answered.result, answered.images, "(no output)")
        content = text["text"] if text["type"] == "text" and not images else [text, *images]
        result: types.ToolResultBlockParam = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        if answered.result.startswith(_FAILED):
            result["is_error"] = True
        return result

    def _blocks(
        self, text: str, images: Sequence[Image], empty: str
    ) -> "list[types.TextBlockParam | types.ImageBlockParam]":
        text, kept = self._with_images(text, images, empty)
        return [{"type": "text", "text": text}, *map(_image, kept)]


def _image(image: Image) -> "types.ImageBlockParam":
    media_type = cast(Any, image.media_type)
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": encoded(image)}}


def _messages(pieces: list[Piece]) -> Iterator[bytes]:
    """The request's messages, with alternating roles and the user first."""
    if pieces and pieces[0][0] != "user":
        yield dump({"role": "user", "content": "(empty message)"})
    for role, group in groupby(pieces, itemgetter(0)):
        yield b'{"role":"%s","content":[%s]}' % (role.encode(), b",".join([content for _, content in group]))
