"""Asks about a request's hunks one at a time, with the keys of `git add -p`."""

from collections.abc import Iterator, Sequence

from ...domain.errors import UsageError
from ...domain.records import ProposedHunk
from ...domain.text import one_line
from ..present.diffs import judged_hunk
from . import views
from .picking import Picked, reason_in
from .screen import Line

_HINTS = ["[y]es", "[n]o + why", "[a]ll or [d]rop the file's rest", "[q]uit: drop the rest", "[k] previous", "[b]ack"]


class Walk:
    """Nothing is decided until every hunk has an answer. The answers stay if that choice is then refused."""

    hints = _HINTS

    def __init__(self, hunks: Sequence[ProposedHunk], warning: str = "") -> None:
        self._hunks, self._warning, self._at = hunks, warning, 0
        self._wanted: dict[int, bool] = {}
        self._reasons: dict[int, str] = {}

    @property
    def prompt(self) -> str:
        return f"Hunk {self._at + 1} of {len(self._hunks)}?"

    def lines(self) -> Iterator[Line]:
        hunk, answer = self._hunks[self._at], self._wanted.get(self._at)
        yield []
        if self._warning and not self._wanted:
            yield [("yellow", self._warning)]
        yield from views.parsed_lines(judged_hunk(hunk))
        if answer is not None:
            yield [("dim", f"You said {'yes' if answer else 'no'} to this. A number goes to that hunk.")]

    def read(self, text: str) -> Picked | None:
        """None while there is more to ask."""
        key, count, reason = text.strip().lower(), len(self._hunks), reason_in(text)
        if key in ("b", "back"):
            return Picked(None)
        if key == "k" or (key.isascii() and key.isdigit() and len(key) < 10 and 1 <= int(key) <= count):
            self._at = max(self._at - 1, 0) if key == "k" else int(key) - 1
            return None
        if key in ("y", "yes") or reason is not None:
            self._wanted[self._at], self._reasons[self._at] = reason is None, reason or ""
        elif key in ("a", "all", "d", "drop"):
            path, index = self._hunks[self._at].path, self._at
            while index < count and self._hunks[index].path == path:
                self._wanted[index], index = key[0] == "a", index + 1
        elif key in ("q", "quit"):
            self._wanted = dict.fromkeys(range(count), False) | self._wanted
        else:
            raise UsageError("Type y, n, a, d, q, k, a hunk's number, or b to go back. Nothing was decided.")
        if len(self._wanted) < count:
            order = (index % count for index in range(self._at + 1, self._at + count))
            self._at = next(index for index in order if index not in self._wanted)
            return None
        whys = [(self._hunks[index], why) for index, why in sorted(self._reasons.items()) if not self._wanted[index]]
        reasons = [f"{why} ({one_line(hunk.path)}{views.place_of(hunk)})" for hunk, why in whys if why]
        return Picked([index for index in range(count) if self._wanted[index]], "; ".join(reasons))
