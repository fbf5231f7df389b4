"""Puts one reply together from Messages events."""

import json
from dataclasses import dataclass, field, replace

from ...domain.messages import Listener, ModelCall, Reply, Usage
from ..assembly import Assembly, ordered
from ..failures import AttemptError, Kind, safety_stop
from ..values import Json, as_cost, as_count, as_list, as_object, as_text, clean, mend, plain

_GROWING = ("text", "thinking", "signature", "partial_json")
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")


@dataclass(slots=True)
class _Block:
    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict[str, list[str]])

    def joined(self, name: str) -> str:
        return mend("".join(self.pieces.get(name, ())))


class MessagesAssembly(Assembly):
    def __init__(self, listener: Listener, request: Json) -> None:
        super().__init__(listener, request)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._counts: Json = {}
        thinking = as_object(request.get("thinking"))
        self._thinking_is_notes = thinking.get("display") == "updates" or thinking.get("type") == "between_tools"
        """Thinking that has text is then a note for the user on the next call, and is shown as the reply's text."""
        self._has_notes = False

    def reply(self) -> Reply:
        reply = super().reply()
        if self._has_notes and not reply.calls:  # a note on a call that never came is no answer
            return replace(reply, text=clean("".join(block.joined("text") for block in self._blocks)))
        return reply

    def _add(self, event: Json) -> bool:
        index, delta = as_count(event.get("index")), as_object(event.get("delta"))
        match event.get("type"):
            case "content_block_delta":
                if index not in self._by_index:
                    raise AttemptError(Kind.PASSING, "sent a part of a block that it had not begun")
                self._grow(self._by_index[index], delta)
            case "content_block_start":
                self._by_index[index] = self._begin(as_object(event.get("content_block")))
            case "message_start":
                self._count(as_object(event.get("message")))
            case "message_delta":
                self._count(event)
                self._stop(delta)
            case "message_stop":
                self.done = True
            case "message":  # not streamed
                for block in as_list(event.get("content")):
                    self._begin(as_object(block))
                self._count(event)
                self._stop(event)
            case other:
                return other in ("content_block_stop", "ping")
        return True

    def _begin(self, start: Json) -> _Block:
        self._blocks.append(block := _Block(start))
        self.size += 1 + len(as_text(start.get("data")))
        self._is_reasoning = start.get("type") in ("thinking", "redacted_thinking")
        self._grow(block, start)
        return block

    def _grow(self, block: _Block, delta: Json) -> None:
        for name in _GROWING:
            if piece := as_text(delta.get(name)):
                if name == "text" or (name == "thinking" and self._thinking_is_notes):
                    self._has_notes |= name == "thinking"
                    if self._has_notes and self._text.shown and name not in block.pieces:
                        self._text.add("\n\n")
                    self._text.add(piece)
                elif name == "thinking":
                    self._reasoning.add(piece)
                block.pieces.setdefault(name, []).append(piece)
                self.size += len(piece)

    def _count(self, holder: Json) -> None:
        self._counts |= {name: count for name, count in as_object(holder.get("usage")).items() if count}
        cached = as_count(self._counts.get("cache_read_input_tokens"))
        self.cache_write_tokens = as_count(self._counts.get("cache_creation_input_tokens"))
        if by_lifetime := as_object(self._counts.get("cache_creation")):
            self._hour_write_tokens = as_count(by_lifetime.get("ephemeral_1h_input_tokens"))
        self.usage = Usage(
            requests=1,
            # This protocol's `input_tokens` leaves out what the cache read or wrote.
            input_tokens=as_count(self._counts.get("input_tokens")) + cached + self.cache_write_tokens,
            cached_tokens=cached,
            output_tokens=as_count(self._counts.get("output_tokens")),
            cost_usd=as_cost(self._counts.get("cost")),
        )

    def _stop(self, holder: Json) -> None:
        reason, details = as_text(holder.get("stop_reason")), as_object(holder.get("stop_details"))
        if reason == "refusal":
            raise safety_stop(as_text(details.get("explanation")), reason, as_text(details.get("category")))
        if reason == "schema_enforcement_failed":
            raise AttemptError(Kind.PASSING, "gave up in the middle of its reply", said=reason)
        self._finished |= bool(reason)
        self._cut_off |= reason in _CUT_OFF

    def _collect(self) -> tuple[tuple[ModelCall, ...], Json]:
        calls: list[ModelCall] = []
        parts: list[Json] = []
        for block in self._blocks:
            match block.start.get("type"):
                case "text":
                    parts.append({"text": block.joined("text")})
                case "thinking":
                    fields = {name: block.joined(name) for name in ("thinking", "signature")}
                    parts.append({"reasoning": {"type": "thinking"} | fields})
                case "redacted_thinking":
                    parts.append({"reasoning": {"type": "redacted_thinking", "data": block.start.get("data")}})
                case "tool_use":
                    calls.append(_call(block, cut=self._cut_off and block is self._blocks[-1]))
                    parts.append({"call": True})
                case _:
                    pass  # such as a tool that the server ran
        if self._cut_off and parts and parts[-1].get("reasoning", {}).get("signature") == "":
            parts.pop()  # cut off before it was signed
        return tuple(calls), plain(ordered(parts, has_notes=self._has_notes))


def _call(block: _Block, *, cut: bool) -> ModelCall:
    arguments = block.joined("partial_json")
    if not cut and not arguments.strip():
        arguments = mend(json.dumps(as_object(block.start.get("input")), ensure_ascii=False))
    return ModelCall(clean(as_text(block.start.get("name"))), arguments, clean(as_text(block.start.get("id"))), cut)
