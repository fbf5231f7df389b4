"""A three-way merge by lines. As in git, two changes overlap unless an untouched line lies between them.

Written by hand because `merge3` is GPL, and a revert must work where git is not installed.
"""

from collections.abc import Callable
from difflib import SequenceMatcher
from typing import NamedTuple

from ..domain.encoding import UTF8, detect
from .align import common_ends, unique_chain

# A stretch with no unique line is compared closely only up to this many pairs of lines. Past that, and past the
# depth, it counts as one change: that can cause a conflict, but never a wrong merge.
_MAX_PAIRS = 250_000
_MAX_DEPTH = 20


class MergeError(Exception):
    """The text is a short reason for the user."""


class _Hunk(NamedTuple):
    """The base's lines from `start` up to `end` became `lines`."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """`base` with the changes of both sides, or MergeError."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if base == ours else ours
    return _by_lines(_merge_lines, base, ours, theirs)


def without_overlaps(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """`ours` without those of its changes that overlap one of theirs. MergeError if they are not text."""
    return _by_lines(_fitting_lines, base, ours, theirs)


def _by_lines(combine: Callable[..., list[bytes]], base: bytes, ours: bytes, theirs: bytes) -> bytes:
    versions = (base, ours, theirs)
    encoding = detect(base) or UTF8
    # In UTF-16 and UTF-32 a line feed is not one byte, so those are merged as UTF-8.
    wide = "\n".encode(encoding.codec) != b"\n" and all(data.startswith(encoding.bom) for data in versions)
    try:
        if wide:
            versions = [data.decode(encoding.codec).encode() for data in versions]
        if not any(b"\0" in data for data in versions):
            merged = b"".join(combine(*(data.splitlines(keepends=True) for data in versions)))
            return merged.decode().encode(encoding.codec) if wide else merged
    except UnicodeError:
        pass
    raise MergeError("changed since, and it is not text that can be merged")


def _merge_lines(base: list[bytes], ours: list[bytes], theirs: list[bytes]) -> list[bytes]:
    return _applied(base, {*_hunks(base, ours, 0, 0), *_hunks(base, theirs, 0, 0)})


def _fitting_lines(base: list[bytes], ours: list[bytes], theirs: list[bytes]) -> list[bytes]:
    others = set(_hunks(base, theirs, 0, 0))
    taken = {edge for hunk in others for edge in range(hunk.start, hunk.end + 1)}
    mine = _hunks(base, ours, 0, 0)
    return _applied(base, {one for one in mine if one in others or taken.isdisjoint(range(one.start, one.end + 1))})


def _applied(base: list[bytes], hunks: set[_Hunk]) -> list[bytes]:
    merged: list[bytes] = []
    done = -1
    for hunk in sorted(hunks):
        if hunk.start <= done:
            raise MergeError("changed since, at or next to the same lines")
        merged += base[max(done, 0) : hunk.start]
        merged += hunk.lines
        done = hunk.end
    return merged + base[max(done, 0) :]


def _hunks(old: list[bytes], new: list[bytes], offset: int, depth: int) -> list[_Hunk]:
    """A patience diff: line up what occurs once on each side, then look between.

    `changed_blocks` would split a change around a repeated line, and a merge could then misplace its parts.
    """
    if old == new:
        return []
    head, tail = common_ends(old, new)
    old, new, offset = old[head : len(old) - tail], new[head : len(new) - tail], offset + head
    if depth < _MAX_DEPTH and (anchors := unique_chain(old, new)):
        hunks: list[_Hunk] = []
        left = right = 0
        for i, j in [*anchors, (len(old), len(new))]:
            hunks += _hunks(old[left:i], new[right:j], offset + left, depth + 1)
            left, right = i + 1, j + 1
        return hunks
    if not 0 < len(old) * len(new) <= _MAX_PAIRS:
        return [_Hunk(offset, offset + len(old), tuple(new))]
    opcodes = SequenceMatcher(None, old, new).get_opcodes()
    return [_Hunk(offset + a, offset + b, tuple(new[c:d])) for tag, a, b, c, d in opcodes if tag != "equal"]
