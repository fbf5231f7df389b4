"""Puts one reply together from Chat Completions chunks."""

from ...domain.messages import Listener, ModelCall, Usage
from ..assembly import Assembly
from ..failures import AttemptError, Kind, from_chunk, safety_stop
from ..values import Json, as_cost, as_count, as_list, as_object, as_text
from .deltas import CallAssembly, Extras

_CUT_OFF = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTERED = ("content_filter", "safety", "recitation", "sensitive", "refusal", "prohibited_content")
_BROKEN = ("error", "abort", "insufficient_system_resource", "network_error")


class ChatAssembly(Assembly):
    def __init__(self, listener: Listener, request: Json) -> None:
        super().__init__(listener, request)
        self._calls = CallAssembly()
        self._extras = Extras()

    def add_done_marker(self) -> None:
        self.done = True

    def _collect(self) -> tuple[tuple[ModelCall, ...], Json]:
        return self._calls.calls(cut_off=self._cut_off), self._extras.collected()

    def _add(self, event: Json) -> bool:
        choice = as_object(next(iter(as_list(event.get("choices"))), None))
        if choice.get("error"):
            raise from_chunk(choice)
        if usage := as_object(event.get("usage") or as_object(event.get("x_groq")).get("usage") or choice.get("usage")):
            self._add_usage(usage)
        # A last chunk may repeat as `message` all that the deltas have said.
        self._add_delta(as_object(choice.get("delta") or (None if self.size else choice.get("message"))))
        if reason := as_text(choice.get("finish_reason")).lower():
            self._finish(reason)
        return "choices" in event

    def _add_usage(self, usage: Json) -> None:
        details, before = as_object(usage.get("prompt_tokens_details")), self.usage
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        self.cache_write_tokens = as_count(details.get("cache_write_tokens")) or self.cache_write_tokens
        prompt, total = as_count(usage.get("prompt_tokens")), as_count(usage.get("total_tokens"))
        # Gemini and xAI bill thinking as output, but count it only in the total.
        output = max(as_count(usage.get("completion_tokens")), total - prompt if prompt else 0)
        self.usage = Usage(
            requests=1,
            input_tokens=prompt or before.input_tokens,
            cached_tokens=as_count(cached) or before.cached_tokens,
            output_tokens=output or before.output_tokens,
            cost_usd=as_cost(usage.get("cost"), before.cost_usd),
        )

    def _add_delta(self, delta: Json) -> None:
        text, thinking = _split_content(delta.get("content"))
        text += as_text(delta.get("refusal"))
        reasoning, size = self._extras.add(delta)
        self._reasoning.add(reasoning or thinking)
        self._text.add(text)
        size += len(text) + len(thinking)
        size += sum(self._calls.add(as_object(call)) for call in as_list(delta.get("tool_calls")))
        self.size += size
        if size:
            self._finished = False  # a finish reason vouches only for what came before it
            self._is_reasoning = bool(reasoning or thinking) and not text

    def _finish(self, reason: str) -> None:
        if reason in _FILTERED:
            raise safety_stop(f"content filter ({reason})")
        if reason in _BROKEN:
            raise AttemptError(Kind.PASSING, "gave up in the middle of its reply", said=reason)
        self._finished = True
        self._cut_off |= reason in _CUT_OFF


def _split_content(content: object) -> tuple[str, str]:
    """The text and the thinking in `content`, which Mistral sends as a list of parts."""
    if isinstance(content, str):
        return content, ""
    parts = [as_object(part) for part in as_list(content)]
    text = "".join(as_text(part.get("text")) for part in parts)
    return text, "".join(_split_content(part.get("thinking"))[0] for part in parts)
