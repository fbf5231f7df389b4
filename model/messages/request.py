"""Writes a prompt as a Messages request that asks to be cached."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ...domain.messages import AnsweredCall, AssistantMessage, Image, Prompt, ToolSpec, UserMessage
from ...domain.states import CallState
from ..history import REFUSES_TTL, Fields, Piece, Request, RequestWriter, WrittenThread, digest_of, encoded, in_order
from ..values import Json, as_object, clean, dump

if TYPE_CHECKING:
    from anthropic import types

MESSAGES_LIMIT = 64_000
_NOTES_BETA = "thinking-display-updates-2026-08-18"
_WRITES_NOTES = re.compile(r"claude-((fable|mythos)-\d|[a-z]+-(5[-.][5-9]|[6-9])(?!\d))", re.IGNORECASE)
"""The models whose notes between calls are thinking blocks, which are empty unless they are asked for."""
_NOT_FAILED = (CallState.PROPOSED, CallState.RUNNING, CallState.DONE)
_FAILED = tuple(f"[{state}]" for state in CallState if state not in _NOT_FAILED)
_ID = re.compile(r"[A-Za-z0-9_-]+")


class MessagesWriter(RequestWriter):
    OPTIONAL: ClassVar[Mapping[str, str]] = {
        "ttl": REFUSES_TTL,
        "cache_control": "cache_control",
        "eager_input_streaming": "eager_input_streaming",
        "updates": r"\bbetas?\b|_beta|\bdisplay\b|\bupdates\b",
        "disabled": r"\bdisabled\b|between_tools",
        "thinking": r"adaptive|thinking\.(type|display)|\bthinking\W{0,3} (extra|is not|not )|\bdisplay\b",
    }

    def request(self, prompt: Prompt) -> Request:
        options, mark, tools = self.options, cast(Any, self._cache_mark(prompt)), self._tools(prompt)
        system: types.TextBlockParam = {"type": "text", "text": clean(prompt.system), "cache_control": mark}
        params: types.message_create_params.MessageCreateParamsStreaming = {
            "model": clean(options.model),
            "messages": (),
            "stream": True,
            "max_tokens": options.output_limit or MESSAGES_LIMIT,
            "cache_control": mark,
        }
        if options.effort and options.effort != "none":
            params["output_config"] = {"effort": cast(Any, options.effort)}
        head = self._accepted(params)
        if prompt.system.strip():
            head["system"] = [self._accepted(system)]
        if thinking := self._thinking():
            head["thinking"] = thinking
        thread = self._write(prompt.messages, seed=digest_of(dump(system["text"]), dump(tools)))
        body = self._body(head, tools, messages=list(_messages(thread.pieces)))
        betas = (_NOTES_BETA,) if as_object(body.get("thinking")).get("display") == "updates" else ()
        return Request(body, betas, {"prefix": thread.digest})

    def _thinking(self) -> Json | None:
        options, refused = self.options, self.options.refused_fields
        if options.effort == "none":  # never left out, or the model would think against the user's wish
            return {"type": "between_tools" if "disabled" in refused else "disabled"}
        if "thinking" in refused:
            return None
        if _WRITES_NOTES.search(options.model) and "updates" not in refused:
            return {"type": "adaptive", "display": "updates"}
        return {"type": "adaptive", "display": "summarized"} if options.effort else None

    def _tool(self, name: str, description: str, spec: ToolSpec) -> Fields:
        tool: types.ToolParam = {"name": name, "description": description, "input_schema": dict(spec.parameters)}
        # Without the flag, arguments come all at once, and a large file looks like a stall.
        tool["eager_input_streaming"] = True
        return self._accepted(tool)

    def _user(self, message: UserMessage, thread: WrittenThread) -> list[Piece]:
        return [("user", self._blocks(message.text, message.images, "(empty message)"))]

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
        return [(role, each) for role, each in (("assistant", blocks), ("user", results)) if each]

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


def _messages(pieces: list[Piece]) -> Iterator[Fields]:
    """The request's messages, with alternating roles and the user first."""
    if pieces and pieces[0][0] != "user":
        yield {"role": "user", "content": "(empty message)"}
    for role, group in groupby(pieces, itemgetter(0)):
        yield {"role": role, "content": [block for _, content in group for block in content]}
