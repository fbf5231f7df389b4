"""Finds where the passages of a patch belong in a file's text, and makes the new text."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from unicodedata import normalize

from ..domain.errors import CallError
from ..domain.patches import Passage
from .edit_match import closest

_MAX_ANCHORS = 200
_PUNCTUATION = str.maketrans("‘’‚‛“”„‟‐‑‒–—―−", "''''\"\"\"\"-------", "\ufeff")
_FORMS: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: re.sub(r"[^\S \t]", " ", normalize("NFC", line).translate(_PUNCTUATION)).strip(),
)
"""How lines are compared. A looser form counts only if no stricter one matches."""


class _Lines:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._joined: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def find(self, wanted: Sequence[str], form: Callable[[str], str], start: int) -> Iterator[int]:
        """The lines from `start` on at which `wanted` begins."""
        if form not in self._joined:
            keys = [f"\n{form(line)}" for line in self.lines]
            self._joined[form] = "".join(keys) + "\n", [0, *accumulate(map(len, keys))]
        (text, offsets), needle = self._joined[form], "".join(f"\n{form(line)}" for line in wanted) + "\n"
        at = offsets[start] - 1
        while (at := text.find(needle, at + 1)) >= 0:
            yield bisect_left(offsets, at)

    def best(self, wanted: Sequence[str], start: int, count: int) -> list[int]:
        """The first places from `start` on, in the strictest form that has any."""
        for form in _FORMS:
            if places := list(islice(self.find(wanted, form, start), count)):
                return places
        return []

    def anchors(self, anchor: str, start: int) -> list[int]:
        """The lines from `start` on that are this one, or else that hold it."""
        whole = list(islice(self.find([anchor], _FORMS[-1], start), _MAX_ANCHORS))
        holding = (index for index in range(start, len(self.lines)) if anchor in self.lines[index])
        return whole or list(islice(holding, _MAX_ANCHORS))


def patched(text: str, passages: Sequence[Passage], name: str, secret: Callable[[], bool]) -> str:
    """Raises `CallError` unless the passages fit in their order, and in one way only. Kept lines stay as they are."""
    file = _Lines(text.removesuffix("\n").split("\n") if text else [])
    made: list[str] = []
    cursor, rival = 0, None
    for given in passages:
        passage, places = _places(file, given, cursor, name)
        if not places:
            raise _not_found(file, given, name, secret)
        if rival and rival[1][1] + len(rival[0].old) <= places[0]:
            raise _ambiguous(*rival, name)
        rival = (passage, places) if len(places) > 1 else None  # the next passage may still rule out the second place
        made += file.lines[cursor : places[0]]
        cursor = places[0]
        for sign, line in passage.lines:
            made += [line] if sign == "+" else [file.lines[cursor]] * (sign == " ")
            cursor += sign != "+"
    if rival:
        raise _ambiguous(*rival, name)
    made += file.lines[cursor:]
    return "\n".join(made) + "\n" * bool(made and (not text or text.endswith("\n") or not made[-1]))


def _places(file: _Lines, passage: Passage, cursor: int, name: str) -> tuple[Passage, list[int]]:
    """The passage as it matched, and its first two places. After an anchor, only the nearest place counts."""
    old, count = passage.old, len(file.lines)
    starts = _anchored(file, passage, cursor, name)
    if not old:
        at_anchor = passage.anchors and not passage.at_end
        return passage, [start + 1 for start in starts if start + 1 >= cursor][:2] if at_anchor else [count]
    for form in _FORMS if passage.at_end else ():
        if places := list(file.find(old, form, max(count - len(old), cursor))):
            return passage, places
    if passage.anchors:
        places = sorted({at for start in starts for at in file.best(old, max(start, cursor), 1)})[:2]
    else:
        places = file.best(old, cursor, 2)
    if not places and len(old) > 1 and passage.lines[-1] == (" ", ""):  # models take the last line's end for a line
        return _places(file, replace(passage, lines=passage.lines[:-1], at_end=True), cursor, name)
    return passage, places


def _anchored(file: _Lines, passage: Passage, cursor: int, name: str) -> list[int]:
    """The lines that the last anchor may mean. Models repeat the anchor of the passage before, so that counts too."""
    starts: list[int] = []
    for anchor in passage.anchors:
        if starts:
            starts = sorted({at for start in starts for at in file.anchors(anchor, start + 1)[:1]})
        else:
            starts = file.anchors(anchor, cursor) or file.anchors(anchor, 0)[-1:]
        if not starts:
            raise CallError(
                f"The line after @@, {anchor[:200]!r}, was not found in {name} (line {passage.number} of the patch). "
                "Give a line that the file has above the change, or a bare @@."
            )
    return starts


def _not_found(file: _Lines, passage: Passage, name: str, secret: Callable[[], bool]) -> CallError:
    what = f"The passage at line {passage.number} of the patch"
    if found := file.best(passage.old, 0, 1):
        where = f" is at line {found[0] + 1} of {name}, which" if passage.old else ""
        fix = "Give passages in the file's order, without overlap, each below its @@ line."
        return CallError(f"{what}{where} comes before its @@ line or the end of the passage before it. {fix}")
    hint = closest("\n".join(file.lines), "\n".join(passage.old), "the patch", secret)
    return CallError(f"{what} was not found in {name}. {hint}")


def _ambiguous(passage: Passage, places: Sequence[int], name: str) -> CallError:
    return CallError(
        f"The passage at line {passage.number} of the patch fits {name} at line {places[0] + 1} and again at line "
        f"{places[1] + 1}. Add kept lines around it, or after @@ a line above it that the file has only once."
    )
