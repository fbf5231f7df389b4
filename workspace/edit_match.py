"""Finding the text that an edit replaces, and telling the model what to fix when that fails."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import accumulate, islice
from unicodedata import normalize

from ..domain.errors import CallError
from .align import common_ends

MAX_PLACES = 20
MAX_QUOTED_LINES = 20
MAX_QUOTED_WIDTH = 200
_NUMBER = re.compile(r"^ *\d+(?:\t|: ?|\| ?|→)", re.MULTILINE)
_LOOK_ALIKES = str.maketrans('‘’“”"`–—−', "''''''---", "\u200b\u200c\u200d\u200e\u200f\ufeff\xad")
_DIFFERENCES: dict[str, Callable[[str], str]] = {
    "trailing whitespace": lambda text: "\n".join(line.rstrip() for line in text.split("\n")),
    "indentation (tabs or spaces)": lambda text: "\n".join(line.strip() for line in text.split("\n")),
    "whitespace or line breaks": lambda text: "".join(text.split()),
    "letter case": lambda text: "".join(text.lower().split()),
    "how accents are composed (Unicode NFC or NFD)": lambda text: "".join(normalize("NFC", text).split()),
    "quotes, dashes or invisible characters": lambda text: "".join(text.translate(_LOOK_ALIKES).split()),
}


def locate(text: str, old: str, name: str, *, every: bool, secret: Callable[[], bool]) -> list[int]:
    """Where `old` starts in `text`: one place, or with `every` all that do not overlap."""
    places = list(_places(text, old, len(old)) if every else islice(_places(text, old, 1), MAX_PLACES + 1))
    if not places:
        raise CallError(f"`old` was not found in {name}. {closest(text, old, '`old`', secret)}")
    if len(places) > 1 and not every:
        lines = dict.fromkeys(str(text.count("\n", 0, place) + 1) for place in places[:MAX_PLACES])
        many = len(places) > MAX_PLACES
        raise CallError(
            f"`old` matches {f'more than {MAX_PLACES}' if many else len(places)} places in {name}, "
            f"at line{'s' * (len(lines) > 1)} {', '.join(lines)}{' and later' * many}. "
            "Add neighbouring lines until it is unique, or set `all` to replace every match."
        )
    return places


def _places(text: str, part: str, step: int) -> Iterator[int]:
    place = text.find(part)
    while place >= 0:
        yield place
        place = text.find(part, place + step)


def _simplified(text: str) -> str:
    """Text without case, spaces or look-alike characters, which models often get wrong. Line breaks stay."""
    text = (
        (text if text.isascii() else normalize("NFC", text).translate(_LOOK_ALIKES)).replace('"', "'").replace("`", "'")
    )
    return re.sub(r"[^\S\n]+", "", text.lower().replace(" ", ""))


def closest(text: str, old: str, label: str, secret: Callable[[], bool]) -> str:
    """What comes nearest to `old`, and how it differs. `label` is the model's name for `old`."""
    if secret():
        return "It may hold secrets, so nothing from it is quoted here."
    if not text:
        return "The file is empty: use write_file."
    lines, keys = text.split("\n"), _simplified(text).split("\n")
    starts = [0, *accumulate(map(len, keys))]
    haystack = "".join(keys)
    bare = _NUMBER.sub("", old)
    for wanted in dict.fromkeys((old, bare)):
        needle = _simplified(wanted).replace("\n", "")
        if needle and (place := haystack.find(needle)) >= 0:
            first, last = (bisect_right(starts, at) - 1 for at in (place, place + len(needle) - 1))
            found = lines[first : last + 1]
            if wanted != old:
                return _report(found, first, f"{label} has read_file's line numbers, which are not in the file.")
            return _report(
                found, first, f"It differs in {_difference(found, old)}. {_first_mismatch(found, old, label)}"
            )
    wanted_keys = _simplified(old).strip("\n").split("\n")
    first = _most_alike(haystack, keys, starts, wanted_keys)
    if first is None:
        return "Nothing in the file comes close. Read it again: it may have changed."
    found = lines[first : first + len(wanted_keys)]
    return _report(found, first, _first_mismatch(found, old, label))


def _most_alike(haystack: str, keys: list[str], starts: list[int], wanted: list[str]) -> int | None:
    """The first line of the most similar passage. A fixed number of fragments vote, which bounds the time."""
    width = 3 if sum(map(len, wanted)) < 16 else 6
    every = max(1, sum(map(len, wanted)) // 48)
    fragments = ((row, key[at : at + width]) for row, key in enumerate(wanted) for at in range(len(key)))
    votes: defaultdict[int, float] = defaultdict(float)
    for row, fragment in islice(fragments, 0, None, every):
        places = list(islice(_places(haystack, fragment, width), 200))
        for first in {max(0, bisect_right(starts, place) - 1 - row) for place in places}:
            votes[first] += len(fragment) / len(places)
    target = "".join(wanted)[:400]

    def likeness(first: int) -> float:
        candidate = "".join(keys[first : first + len(wanted)])[:400]
        blocks = SequenceMatcher(None, candidate, target, autojunk=False).get_matching_blocks()
        return sum(block.size for block in blocks) / (len(target) + 0.1 * len(candidate))

    scores = {first: likeness(first) for first in sorted(votes, key=votes.__getitem__, reverse=True)[:8]}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best is not None and scores[best] >= 0.4 else None


def _difference(found: list[str], old: str) -> str:
    passage = "\n".join(found)
    if old.strip("\n") in passage:
        return "the line breaks at its start or end"
    alike = (name for name, form in _DIFFERENCES.items() if form(old.strip("\n")) in form(passage))
    return next(alike, "letter case and quotes")


def _first_mismatch(found: list[str], old: str, label: str) -> str:
    for actual, sent in zip(found, old.strip("\n").split("\n"), strict=False):
        if actual != sent and not (actual is found[0] and len(found) > 1 and sent and actual.endswith(sent)):
            start = max(0, common_ends(actual, sent)[0] - MAX_QUOTED_WIDTH // 2)
            end = start + MAX_QUOTED_WIDTH
            # Composed and decomposed accents look the same unless they are escaped.
            spell = repr if all(normalize("NFC", line) == line for line in (actual, sent)) else ascii
            return f"The file has {spell(actual[start:end])} where {label} has {spell(sent[start:end])}."
    return ""


def _report(found: list[str], first: int, how: str) -> str:
    quote = [line[:MAX_QUOTED_WIDTH] + "[...]" * (len(line) > MAX_QUOTED_WIDTH) for line in found[:MAX_QUOTED_LINES]]
    if len(found) > MAX_QUOTED_LINES:
        quote.append(f"[{len(found) - MAX_QUOTED_LINES} more lines]")
    advice = f"{how.strip()} Copy the file's text exactly.".lstrip()
    return "\n".join([f"The closest match is at line {first + 1}:", *quote, advice])
