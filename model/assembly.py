"""What the three protocols share in putting one reply together from the events of a response."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable

from ..domain.messages import Listener, ModelCall, Reply, Usage
from .failures import CHECK_API, AttemptError, Kind, from_chunk, too_large
from .values import Json, as_object, clean

MAX_REPLY_CHARS = 8_000_000
MAX_CALLS = 1000
_BEFORE_OUTPUT = 5
_WHILE_REASONING = 15


class _Text:
    """Passes text on as it comes, holding back the first half of a surrogate pair until the second is known."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self.shown: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")

    def add(self, piece: str, *, final: bool = False) -> None:
        if text := clean(self._decoder.decode(piece.encode("utf-16-le", "surrogatepass"), final)):
            self.shown.append(text)
            self._show(text)

    def close(self) -> str:
        self.add("", final=True)
        return "".join(self.shown)


class Assembly(ABC):
    """One attempt's reply. Every method may raise `AttemptError`."""

    def __init__(self, listener: Listener, request: Json) -> None:
        self._request = request
        self.size = 0
        """The characters of the reply so far. Keep-alives and empty deltas add none."""
        self.events = 0
        self.done = False
        """Nothing more can follow."""
        self.usage = Usage(requests=1)
        self.cache_write_tokens = 0
        self._hour_write_tokens: int | None = None
        self._text = _Text(listener.text)
        self._reasoning = _Text(listener.reasoning)
        self._finished = False
        self._cut_off: bool = False
        self._is_reasoning = False
        self._recognised = False
        self._foreign = False

    @abstractmethod
    def _add(self, event: Json) -> bool:
        """Takes an event, and says whether it belongs to this protocol."""

    @abstractmethod
    def _collect(self) -> tuple[tuple[ModelCall, ...], Json]:
        """The calls and the extras of the whole reply."""

    @property
    def whole(self) -> bool:
        """Whether either end marker came. Real providers leave out one or the other."""
        return self._finished or self.done

    @property
    def hour_write_tokens(self) -> int:
        """How many of `cache_write_tokens` are kept for an hour: as the endpoint says, or else as was asked."""
        if self._hour_write_tokens is not None:
            return min(self._hour_write_tokens, self.cache_write_tokens)
        return self.cache_write_tokens if as_object(self._request.get("cache_control")).get("ttl") == "1h" else 0

    @property
    def patience(self) -> int:
        """The factor by which the stall limit is raised now, since a model may think without sending anything."""
        return _WHILE_REASONING if self._is_reasoning else 1 if self.size else _BEFORE_OUTPUT

    def add(self, event: Json) -> None:
        self.events += 1
        if event.get("error") or "error" in (event.get("object"), event.get("type")):
            raise from_chunk(event)
        if self._add(event):
            self._recognised = True
        else:
            self._foreign = True
        if self.size > MAX_REPLY_CHARS:
            raise too_large(f"{MAX_REPLY_CHARS:,} characters")

    def add_done_marker(self) -> None:
        """Takes `[DONE]`. Only Chat Completions may end with that alone."""
        self.done = self.whole

    def reply(self) -> Reply:
        """The reply, once the response has ended. It may be empty, and has no origin yet."""
        if self._foreign and not self._recognised:
            raise AttemptError(Kind.FINAL, "answered in another protocol", CHECK_API)
        if not self.whole:
            raise AttemptError(Kind.PASSING, "stopped in the middle of its reply")
        calls, extras = self._collect()
        if len(calls) > MAX_CALLS:
            raise too_large(f"{MAX_CALLS:,} calls")
        self._reasoning.close()
        return Reply(self._text.close(), calls, self.usage, self._cut_off, extras)


def ordered(parts: list[Json], *, has_notes: bool = False) -> Json:
    """The extras that keep the order of a reply's reasoning, texts and calls. `history.in_order` reads them.

    A part is `{"reasoning": BLOCK}`, `{"text": TEXT, ...}` or `{"call": True}`. A lone text is not stored twice,
    unless the reply's text also holds notes, which go back as reasoning.
    """
    if not any("reasoning" in part or "phase" in part for part in parts):
        return {}
    texts = [part for part in parts if "text" in part]
    if has_notes:
        return {"parts": parts if texts else [*parts, {"text": ""}]}
    if len(texts) == 1:
        texts[0]["text"] = None
    return {"parts": parts}
