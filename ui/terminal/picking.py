"""Reads what is typed at a numbered list, and a refusal with its reason."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...domain.errors import UsageError
from ...domain.text import one_line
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


@dataclass(frozen=True)
class Correction:
    """Asks whether words that were typed at an approval are the reason to reject it."""

    reason: str
    prompt = "Reject, with that as the reason?"
    hints = ("[y]es, reject", "[b]ack to the approval")

    def lines(self) -> Iterator[Line]:
        yield from ()

    def understands(self, text: str) -> bool:
        return text.strip().lower() in ("y", "yes", "b", "back", "n", "no", "")

    def read(self, text: str) -> Picked:
        if not self.understands(text):
            raise UsageError("Type y to reject, or b to go back. Nothing was decided.")
        return Picked([] if text.strip().lower() in ("y", "yes") else None, self.reason)
