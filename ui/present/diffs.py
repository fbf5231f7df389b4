"""A proposal's diff as a person can judge it: with hunk ids, long lines cut to what changes, and white space shown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, zip_longest

from ...domain.diffs import Diff, FileDiff, Hunk, parse_diff, parts_in, size_of
from ...domain.records import Call, DraftSummary, ProposedHunk, Request
from ...domain.text import some_of
from ...workspace.align import changed_blocks
from .words import counted

__all__ = ["Diff", "FileDiff", "Hunk", "parse_diff"]

LONG_LINE = 500
_MARGIN = 60
"""How many unchanged characters stay on each side of a change in a long line."""
_COMPARED = 200_000
"""Over a longer stretch, what lies between the first change and the last is shown whole."""
_TOKEN = re.compile(r"\w{1,40}|\W")
_ODD_SPACE = re.compile(r"[^\S \t]")
_MARKS = str.maketrans({" ": "·", "\t": "→"})


def judged(call: Call) -> Diff:
    return _judged(call.diff or "", tuple(hunk.id for hunk in call.hunks))


def readable(diff: str) -> Diff:
    """For a diff whose hunks cannot be chosen."""
    return _judged(diff, ())


def judged_hunk(hunk: ProposedHunk) -> Diff:
    return _judged.__wrapped__(hunk.diff, ())


@lru_cache(maxsize=4)  # the page asks for a status again and again
def _judged(text: str, ids: tuple[str, ...]) -> Diff:
    diff, unused = parse_diff(text), iter(ids)
    for file in diff.files:
        parts = list(zip(parts_in(file), unused, strict=False))
        file.id = next((name for part, name in parts if not part.place), None)
        names = [name for part, name in parts if part.place]
        file.hunks = [
            replace(hunk, id=name, lines=list(_readable(hunk.lines))) for hunk, name in zip_longest(file.hunks, names)
        ]
    return diff


def totals(request: Request) -> str:
    """Such as `2 files, +3 -1: a.conf, b.conf`. Empty if the request changes no file."""
    paths = list(dict.fromkeys(hunk.path for call in request.calls for hunk in call.hunks))
    size = size_of(*(judged(call) for call in request.calls if call.diff))
    what = counted(size.files, "file") + f" ({size.folded:,} folded)" * bool(size.folded)
    return f"{what}, +{size.added:,} -{size.removed:,}: {some_of(paths, 8)}" if paths else ""


def summary_words(summary: DraftSummary) -> list[str]:
    """For a list of threads: the size, the check, and then what may stand in the way."""
    shared = sorted({path for paths in summary.overlaps.values() for path in paths})
    return [
        f"{counted(summary.files, 'file')}, +{summary.added:,} -{summary.removed:,}",
        f"check {summary.check.replace('_', ' ')}",
        "stale" if summary.stale else "",
        f"shares {some_of(shared, 3)} with {some_of(list(summary.overlaps), 3)}" if shared else "",
    ]


def stale_words(request: Request) -> str:
    changed = some_of(request.stale_paths, 5)
    return f"Stale: {changed} changed after this preview, so approving it would write nothing." if request.stale else ""


def _readable(lines: Sequence[str]) -> Iterator[str]:
    for same, group in groupby(lines, key=lambda line: line[0] == " "):
        block = list(group)
        if same:
            yield from (
                line if len(line) <= LONG_LINE else line[: 2 * _MARGIN] + _gap(line[2 * _MARGIN :]) for line in block
            )
            continue
        shown = [line[1:] for line in block]
        paired: set[int] = set()
        for long in (True, False):  # a long line's partner is long too, whatever was added before it
            alike = [index for index, line in enumerate(block) if (len(line) > LONG_LINE) is long]
            removed, added = ([index for index in alike if block[index][0] == sign] for sign in "-+")
            for old, new in zip(removed, added, strict=False):
                shown[old], shown[new] = _pair(shown[old], shown[new])
                paired |= {old, new}
        yield from (line[0] + (shown[at] if at in paired else _alone(shown[at])) for at, line in enumerate(block))


def _pair(old: str, new: str) -> tuple[str, str]:
    """A line and the one that replaces it."""
    if max(len(old), len(new)) > LONG_LINE:
        return _excerpts(old, new)
    was, now = (re.split(r"(\s+)", line) for line in (old, new))
    if "".join(old.split()) == "".join(new.split()):
        aligned = was[::2] == now[::2]
        differ = [index for index in range(1, max(len(was), len(now)), 2) if not aligned or was[index] != now[index]]
    else:  # another depth of indentation shows by itself, but tabs for spaces do not
        differ = [1] if was[0] == now[0] == "" and was[1:] and now[1:] and set(was[1]) != set(now[1]) else []
    for pieces in (was, now):
        for index in (index for index in differ if index < len(pieces)):
            pieces[index] = _marked(pieces[index])
    return _alone("".join(was)), _alone("".join(now))


def _alone(line: str) -> str:
    text = line.rstrip()
    return _spelled(text) + _marked(line[len(text) :])


def _marked(space: str) -> str:
    return _spelled(space).translate(_MARKS)


def _spelled(text: str) -> str:
    return _ODD_SPACE.sub(lambda found: ascii(found[0])[1:-1], text)


def _gap(text: str) -> str:
    return f"⟨{counted(len(text), 'unchanged character')}⟩"


def _excerpts(old: str, new: str) -> tuple[str, str]:
    """Only what both lines have is left out."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    was, now = ([text] if max(map(len, middles)) > _COMPARED else _TOKEN.findall(text) for text in middles)
    left, right, at, same = list[str](), list[str](), 0, old[:head]
    for start, end, new_start, new_end in changed_blocks(was, now):
        between = _shortened(same + "".join(was[at:start]), after_change=bool(left), before_change=True)
        gone, come = "".join(was[start:end]), "".join(now[new_start:new_end])
        show = _marked if (gone + come).isspace() else _spelled
        left += [between, show(gone)]
        right += [between, show(come)]
        at, same = end, ""
    rest = _shortened(same + "".join(was[at:]) + old[len(old) - tail :], after_change=True, before_change=False)
    return "".join(left) + rest, "".join(right) + rest


def _shared(one: str, other: str) -> int:
    """How many characters the two share at the start."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def _shortened(same: str, *, after_change: bool, before_change: bool) -> str:
    start, end = _MARGIN * after_change, len(same) - _MARGIN * before_change
    return same if end - start <= _MARGIN else same[:start] + _gap(same[start:end]) + same[end:]
