"""Puts one reply together from the bytes of a response."""

from collections.abc import Callable

from ..domain.messages import Listener, Reply, Usage
from .call_assembly import CallAssembly
from .extras import Extras
from .failures import AttemptError, Kind, from_chunk, too_large
from .sse import ChunkReader
from .values import Json, as_count, as_list, as_object, as_text, clean

MAX_REPLY_CHARS = 8_000_000
_CUT_OFF = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTERED = ("content_filter", "safety", "recitation", "sensitive")
_BROKEN = ("error", "abort", "insufficient_system_resource", "network_error")


class _Text:
    """Passes text on as it comes, holding back the first half of a surrogate pair until the second is known."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._shown: list[str] = []
        self._half = ""

    def add(self, piece: str) -> None:
        piece, self._half = self._half + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._half = piece[:-1], piece[-1]
        self._pass_on(piece)

    def close(self) -> str:
        self._pass_on(self._half)
        self._half = ""
        return "".join(self._shown)

    def _pass_on(self, piece: str) -> None:
        if piece:
            self._shown.append(clean(piece))
            self._show(self._shown[-1])


class Assembly:
    """One attempt's reply. Every method may raise `AttemptError`."""

    def __init__(self, listener: Listener, origin: str) -> None:
        self.size = 0
        """The characters of the reply so far. Keep-alives and empty deltas add none."""
        self._origin = origin
        self._reader = ChunkReader()
        self._text = _Text(listener.text)
        self._reasoning = _Text(listener.reasoning)
        self._calls = CallAssembly()
        self._extras = Extras()
        self._usage = Usage(requests=1)
        self._finished = False
        self._cut_off = False

    @property
    def done(self) -> bool:
        """Nothing more can follow."""
        return self._reader.done

    @property
    def whole(self) -> bool:
        """Either end marker came: real providers leave out one or the other."""
        return self._finished or self._reader.done

    def feed(self, content: bytes) -> None:
        for chunk in self._reader.feed(content):
            self._add(chunk)

    def end(self) -> None:
        """The response has ended. Raises unless the reply is whole."""
        for chunk in self._reader.end():
            self._add(chunk)
        if not self.whole:
            raise AttemptError(Kind.PASSING, "stopped in the middle of its reply")

    def reply(self) -> Reply:
        """The reply, after `end`. Raises if it has neither text nor calls."""
        self._reasoning.close()
        text, calls = self._text.close(), self._calls.calls(cut_off=self._cut_off)
        if not calls and not text.strip():
            cause = "reached its output limit before it said anything" if self._cut_off else "sent an empty reply"
            raise AttemptError(Kind.PASSING, cause, "Try again, or choose another model.")
        return Reply(text, calls, self._usage, self._cut_off, self._extras.collected(), self._origin)

    def _add(self, chunk: Json) -> None:
        choice = as_object(next(iter(as_list(chunk.get("choices"))), None))
        for part in (chunk, choice):
            if part.get("error") or "error" in (part.get("object"), part.get("type")):
                raise from_chunk(part)
        if usage := as_object(chunk.get("usage") or as_object(chunk.get("x_groq")).get("usage") or choice.get("usage")):
            self._usage = _usage_of(usage, self._usage)
        # A last chunk may repeat as `message` all that the deltas have said.
        self._add_delta(as_object(choice.get("delta") or (None if self.size else choice.get("message"))))
        if self.size > MAX_REPLY_CHARS:
            raise too_large(f"{MAX_REPLY_CHARS:,} characters")
        if reason := as_text(choice.get("finish_reason")).lower():
            self._finish(reason)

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

    def _finish(self, reason: str) -> None:
        if reason in _FILTERED:
            advice = "Reword the task, or choose another model."
            raise AttemptError(Kind.FINAL, "stopped the reply with its content filter", advice)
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


def _usage_of(usage: Json, before: Usage) -> Usage:
    cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    return Usage(
        requests=1,
        input_tokens=as_count(usage.get("prompt_tokens")) or before.input_tokens,
        cached_tokens=as_count(cached) or before.cached_tokens,
        output_tokens=as_count(usage.get("completion_tokens")) or before.output_tokens,
    )
