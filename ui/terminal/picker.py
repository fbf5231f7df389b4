"""Picks a part of a request or a review: by number from a list, or hunk by hunk."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...domain.errors import UsageError
from ...domain.records import ProposedHunk
from ...domain.text import one_line
from . import views
from .commenter import Commenter, comment_in
from .dialog import Action, Dialog, leads_to
from .screen import Line

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_REFUSAL = re.compile(r"(?:no?(?:[,:.]\s*|$)|n\s+|(?=no\s))(.*)", re.IGNORECASE | re.DOTALL)


def reason_in(text: str) -> str | None:
    """None if the line is no refusal. "no need for that" keeps its first word, or it would say the opposite."""
    refusal = _REFUSAL.fullmatch(text.strip())
    return refusal[1] if refusal else None


class Picked(NamedTuple):
    indexes: Sequence[int] | None
    """None for "back"."""
    reason: str = ""


@dataclass(frozen=True)
class Pick:
    """The numbered list that a choice leads to."""

    prompt: str
    labels: Sequence[str]
    several: bool = True
    takes_reason: bool = False
    warning: str = ""

    @property
    def hints(self) -> list[str]:
        how = "numbers, as in 1 3-5" if self.several else "a number"
        return [f"{how}: and why not the rest" if self.takes_reason else how, "[b]ack"]

    def lines(self) -> Iterator[Line]:
        yield from ([f"  {number}. {one_line(label)}"] for number, label in enumerate(self.labels, 1))
        yield from [[("yellow", self.warning)]] if self.warning else ()

    def read(self, text: str) -> Picked:
        numbers, _, reason = text.partition(":") if self.takes_reason else (text, "", "")
        return Picked(self.indexes_in(numbers) or None, reason.strip())

    def indexes_in(self, text: str) -> list[int]:
        """Empty for "back"."""
        words, count = text.lower().replace(",", " ").split(), len(self.labels)
        if words in ([], ["b"], ["back"]):
            return []
        spans = [(int(found[1]), int(found[2] or found[1])) for found in map(_RANGE.fullmatch, words) if found]
        if len(spans) == len(words) and all(1 <= first <= last <= count for first, last in spans):
            indexes = list(dict.fromkeys(index for first, last in spans for index in range(first - 1, last)))
            if self.several or len(indexes) == 1:
                return indexes
        what = "1" if count == 1 else f"{'numbers' if self.several else 'a number'} from 1 to {count}"
        why = " A reason goes after a colon." * self.takes_reason
        raise UsageError(f"Type {what}, or b to go back.{why} Nothing was decided.")


class Walk:
    """Asks about hunks one at a time, with the keys of `git add -p`.

    Nothing is decided until every hunk has an answer. The answers stay if that choice is then refused.
    """

    hints = (
        "[y]es",
        "[n]o + why",
        "[c]omment",
        "[a]ll or [d]rop the file's rest",
        "[q]uit: drop the rest",
        "[k] previous",
        "[b]ack",
    )

    def __init__(self, hunks: Sequence[ProposedHunk], warning: str = "") -> None:
        self._hunks, self._warning, self._at = hunks, warning, 0
        self._wanted: dict[int, bool] = {}
        self._reasons: dict[int, str] = {}

    @property
    def hunk(self) -> ProposedHunk:
        return self._hunks[self._at]

    @property
    def prompt(self) -> str:
        return f"Hunk {self._at + 1} of {len(self._hunks)}?"

    def lines(self, commenter: Commenter) -> Iterator[Line]:
        answer = self._wanted.get(self._at)
        yield []
        if self._warning and not self._wanted:
            yield [("yellow", self._warning)]
        yield from commenter.hunk_lines(self.hunk)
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
            raise UsageError("Type y, n, c, a, d, q, k, a hunk's number, or b to go back. Nothing was decided.")
        if len(self._wanted) < count:
            order = (index % count for index in range(self._at + 1, self._at + count))
            self._at = next(index for index in order if index not in self._wanted)
            return None
        whys = [(self._hunks[index], why) for index, why in sorted(self._reasons.items()) if not self._wanted[index]]
        reasons = [f"{why} ({one_line(hunk.path)}{views.place_of(hunk)})" for hunk, why in whys if why]
        return Picked([index for index in range(count) if self._wanted[index]], "; ".join(reasons))


Then = Callable[[Sequence[int], str], Awaitable[Dialog]]
"""Gets what was picked, and the reason."""


def list_dialog(pick: Pick, back: Dialog, then: Then) -> Dialog:
    """Takes every line as an answer."""

    async def read(text: str) -> Dialog:
        picked = pick.read(text)
        return back if picked.indexes is None else await then(picked.indexes, picked.reason)

    return Dialog(
        list(pick.lines()), pick.prompt, pick.hints, lambda text: partial(read, text), request=back.request, back=back
    )


def walk_dialog(walk: Walk, commenter: Commenter, back: Dialog, then: Then) -> Dialog:
    """Takes every line as an answer, or as a comment on the hunk, which is then asked about again."""
    again = partial(walk_dialog, walk, commenter, back, then)

    async def read(text: str) -> Dialog:
        if (picked := walk.read(text)) is None:
            return again()
        return back if picked.indexes is None else await then(picked.indexes, picked.reason)

    def choice(text: str) -> Action | None:
        if text.lower() in ("c", "comment"):
            return leads_to(lambda: commenter.ask(again, walk.hunk))
        return None if comment_in(text) else partial(read, text)

    def comment(text: str) -> Action:
        return partial(commenter.save, comment_in(text) or "", again, walk.hunk)

    lines = list(walk.lines(commenter))
    return Dialog(lines, walk.prompt, walk.hints, choice, comment, request=back.request, back=back, wraps=False)
