"""Turns a response's bytes into JSON chunks, however the bytes were split."""

import codecs
import re
from collections.abc import Iterator

from .failures import AttemptError, Kind, not_a_stream, too_large
from .values import Json, parse_object

MAX_EVENT_CHARS = 32_000_000
_LINE_END = re.compile(r"\r\n|\r|\n")
_FIELDS = (":", "data:", "event:", "id:", "retry:", "error:")
_KEEP_ALIVE = ("", "ping", "keep-alive", "keepalive", "null")


class ChunkReader:
    """Reads server-sent events, or the one JSON document of a server that does not stream."""

    def __init__(self) -> None:
        self.done = False
        """The `[DONE]` marker came, or a whole document."""
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._first = ""
        self._pieces: list[str] = []
        self._data: list[str] = []
        self._held = 0
        self._after_cr = False
        self._event = ""
        self._is_stream = False
        self._stray = ""

    def feed(self, content: bytes) -> Iterator[Json]:
        text = self._decoder.decode(content)
        if not text:
            return
        self._first = self._first or text.lstrip()[:1]
        self._held += len(text)
        if self._held > MAX_EVENT_CHARS:
            raise too_large(f"{MAX_EVENT_CHARS:,} characters in one event")
        if self._first in ("{", "<"):
            self._pieces.append(text)
            return
        *lines, rest = _LINE_END.split(text.removeprefix("\n") if self._after_cr else text)
        self._after_cr = text.endswith("\r")
        for line in lines:
            whole, self._pieces = "".join((*self._pieces, line)), []
            if not self.done and (chunk := self._take(whole)) is not None:
                yield chunk
            if not self._data:
                self._held = len(rest)
        self._pieces.append(rest)

    def end(self) -> Iterator[Json]:
        """What is left once the response has ended."""
        rest = "".join(self._pieces)
        if self._first == "{":
            document = parse_object(rest)
            if document is None:
                raise AttemptError(Kind.PASSING, "sent JSON that cannot be read")
            if not {"choices", "error"} & document.keys() and document.get("object") != "error":
                raise not_a_stream(rest)
            self.done = True
            yield document
        elif self._first == "<":
            raise not_a_stream(rest)
        elif not self.done and (chunk := self._take(rest)) is not None:
            yield chunk
        elif self._stray and not self._is_stream:
            raise not_a_stream(self._stray)

    def _take(self, line: str) -> Json | None:
        if not line:
            if self._data:
                # Skipping a chunk could leave arguments that parse but lack their middle.
                raise AttemptError(Kind.PASSING, "sent a chunk that is not JSON", said=self._data[0])
            self._event = ""
            return None
        if not any(field.startswith(line[: len(field)]) for field in _FIELDS):
            self._stray = self._stray or line.strip()
            return None
        self._is_stream = True
        field, _, value = line.partition(":")
        if field == "event":
            self._event = value.strip()
        if field == "error" or (field == "data" and self._event == "error"):
            error = parse_object(value) or {"message": value}
            return error if error.get("error") else {"error": error}
        return self._take_data(value.strip()) if field == "data" else None

    def _take_data(self, value: str) -> Json | None:
        # An event is taken as soon as it parses, since some servers leave out the blank line after it.
        if not self._data:
            self.done = value == "[DONE]"
            if self.done or value in _KEEP_ALIVE or self._event == "ping":
                return None
        self._data.append(value)
        chunk = parse_object("\n".join(self._data)) if value.endswith("}") else None
        if chunk is not None:
            self._data = []
        return chunk
