"""Replaces known secret values and private keys in text."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

MASK = "[secret]"
SHORTEST = 4
"""Characters in a value, or in the part of one that a cut has left."""
_WHOLE_WORD_BELOW = 12
_FEW = 100
"""Up to this many values are each searched for. For more, one pass over the text is quicker."""
_LONGEST_PART = 4096
_CUT = re.compile(r"\s?\[(?:line cut|(?:\.\.\.|…)[^\[\]\n]{0,200})\]\n?")
"""The notes that stand where Interlock has left text out."""
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----|Private-Lines: \d+")
_LINE_END = re.compile(r"\r?\n|(?:\\{1,4}r)?\\{1,4}n")
_KEY_LINE = re.compile(
    r"""(?:.*[:\t|])? [\s>#*+]*+ (?:b?["'`])? ((?:[\w+/=-]|\\/)*+) [\s"'`,;+\\)]*+ (?:\[(?:line\ cut|\.\.\.)\])?""",
    re.VERBOSE | re.ASCII,
)
"""A line of a key, after whatever grep, a diff, a line number or a string literal puts before it."""
_KEY_HEADER = re.compile(r"(Proc-Type|DEK-Info|Version|Comment): ")
_KEY_ON_ONE_LINE = re.compile(r" ?([A-Za-z0-9+/=]{32,}+(?: [A-Za-z0-9+/=]++)*+)")

Span = tuple[int, int]


class Masks:
    """Values to mask. One of the form `:password@` is masked only there, in an address."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = {one for value in values for one in _spellings(value) if len(one) >= SHORTEST}
        self._lengths: dict[str, set[int]] = {}
        self._by_start: dict[str, list[str]] = {}
        self._by_end: dict[str, list[str]] = {}
        for value in self._values:
            self._lengths.setdefault(value[:SHORTEST], set()).add(len(value))
            self._by_start.setdefault(value[:SHORTEST], []).append(value)
            self._by_end.setdefault(value[-SHORTEST:], []).append(value)

    def masked(self, text: str, *, cut_before: bool = False, cut_after: bool = False) -> str:
        """`cut_before` and `cut_after` say that the text is a piece of a longer one, so may start or end in a value."""
        edges = [0, *(at for found in _CUT.finditer(text) for at in found.span()), len(text)]
        spans = [*self._whole(text), *key_spans(text)]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            spans += self._end_of_value(text, start, end) if start or cut_before else ()
            spans += self._start_of_value(text, start, end) if end < len(text) or cut_after else ()
        pieces, shown = list[str](), 0
        for start, end in sorted(spans):
            if start >= shown:
                pieces += text[shown:start], MASK
            shown = max(shown, end)
        return "".join([*pieces, text[shown:]])

    def _whole(self, text: str) -> Iterator[Span]:
        for start, end in self._occurrences(text):
            if text[start] == ":" and text[end - 1] == "@":
                yield start + 1, end - 1
            elif end - start >= _WHOLE_WORD_BELOW or not _is_inside_word(text, start, end):
                yield start, end

    def _occurrences(self, text: str) -> Iterator[Span]:
        if len(self._values) <= _FEW:
            for value in self._values:
                at = -len(value)
                while (at := text.find(value, at + len(value))) >= 0:
                    yield at, at + len(value)
            return
        for at in [at for at in range(len(text)) if text[at : at + SHORTEST] in self._lengths]:
            lengths = self._lengths[text[at : at + SHORTEST]]
            yield from ((at, at + n) for n in lengths if at + n <= len(text) and text[at : at + n] in self._values)

    def _start_of_value(self, text: str, start: int, end: int) -> list[Span]:
        """The longest start of a value with which this stretch of the text ends."""
        for at in range(max(start, end - _LONGEST_PART), end - SHORTEST + 1):
            values = self._by_start.get(text[at : at + SHORTEST])
            if values and any(value.startswith(text[at:end]) for value in values):
                return [(at, end)]
        return []

    def _end_of_value(self, text: str, start: int, end: int) -> list[Span]:
        """The longest end of a value with which this stretch of the text starts."""
        for at in range(min(end, start + _LONGEST_PART), start + SHORTEST - 1, -1):
            values = self._by_end.get(text[at - SHORTEST : at])
            if values and any(value.endswith(text[start:at]) for value in values):
                return [(start, at)]
        return []


def _spellings(value: str) -> set[str]:
    if value.isascii() and value.replace("+", "").replace("/", "").rstrip("=").isalnum() and len(value) in (64, 70, 76):
        return {value}  # a line of a key, of which there may be very many
    in_address = value if value.startswith(":") else quote(value, safe="", errors="replace")
    # A command prints a UTF-16 file with a NUL after each letter, which its result shows as a line end.
    return {value, json.dumps(value)[1:-1], in_address, "\n".join(value)}


def _is_inside_word(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 2) : start]
    return (before[-1:].isalnum() and not before.startswith("\\")) or text[end : end + 1].isalnum()


def key_spans(text: str) -> Iterator[Span]:
    """The lines of each private key whose first or last line is there."""
    if "PRIVATE KEY" not in text and "Private-Lines" not in text:
        return
    edges = [0, *(at for found in _LINE_END.finditer(text) for at in found.span()), len(text)]
    lines = list(zip(edges[::2], edges[1::2], strict=True))
    for number, (start, end) in enumerate(lines):
        for edge in _KEY_EDGE.finditer(text, start, end):
            if edge[1] == "END":
                if not _KEY_EDGE.search(text, max(start, edge.start() - 20_000), edge.start()):
                    yield from _key_body(text, (lines[at] for at in range(number - 1, -1, -1)))
            elif body := _KEY_ON_ONE_LINE.match(text, edge.end(), end):
                yield body.span(1)
            elif end - edge.end() < 8:
                yield from _key_body(text, (lines[at] for at in range(number + 1, len(lines))))


def _key_body(text: str, lines: Iterable[Span]) -> list[Span]:
    """Code that parses keys has their first and last lines too, so some line must look like base64."""
    body, short = list[Span](), 0
    for start, end in lines:
        line = text[start:end]
        if "-----" not in line and _KEY_HEADER.search(line):
            continue
        if "-----" in line or len(line) > 8000 or not (found := _KEY_LINE.fullmatch(text, start, end)):
            break
        if found[1]:
            body.append(found.span(1))
            if (short := short + (len(found[1]) < 40)) > 2:
                break
    is_key = any(end - start >= 40 or (end - start >= 16 and re.search(r"\d", text[start:end])) for start, end in body)
    return body if is_key else []
