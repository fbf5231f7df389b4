"""Reads a diff that `workspace/diff.py` wrote: its files, its totals, and the parts that can be approved alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from .names import unquoted

MODE_CHANGED, ENCODING_CHANGED = "mode changed from ", "encoding changed from "
"""The starts of the two remarks that decide how a file's diff is divided."""
RENAMED = "renamed from "
"""Starts the remark on a renamed file."""
FOLDED = " is folded: "
"""Follows the name of a folder that is shown as one line, and comes before its number of files."""
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_GUARD = re.compile(r"""diff --git "?a/(.+) "?b/\1|index 0{7}\.\.0{7}|Files "?a/(.+) and "?b/\2 differ""")
"""The lines that only keep `git apply` from applying a part."""
_LINES_USED = {" ": 2, "+": 1, "-": 1, "\\": 0}


@dataclass
class Hunk:
    header: str
    old_start: int
    new_start: int
    lines: list[str] = field(default_factory=list[str])
    """Each starts with its sign: a space, `+`, `-`, or a backslash for "No newline at end of file"."""
    id: str | None = None
    """In a pending approval, the id by which it can be approved alone."""


@dataclass
class FileDiff:
    header: list[str] = field(default_factory=list[str])
    """The lines before the first hunk: remarks, such as a change of mode, and then `---` and `+++`."""
    path: str = ""
    """Empty if there are only remarks."""
    old_path: str = ""
    """Set if the file was renamed."""
    title: str = ""
    hunks: list[Hunk] = field(default_factory=list[Hunk])
    id: str | None = None
    """In a pending approval, the id of the whole file's diff or of its change of mode, if either is one hunk."""


@dataclass
class Diff:
    files: list[FileDiff]
    added: int
    removed: int


def parse_diff(text: str) -> Diff:
    """A hunk's own counts say where it ends, so content that looks like a header stays content."""
    files, remaining = [file := FileDiff()], 0
    for line in text.removesuffix("\n").split("\n"):
        if file.hunks and (used := _LINES_USED.get(line[:1])) is not None and used <= remaining:
            file.hunks[-1].lines.append(line)
            remaining -= used
        elif found := _HUNK.fullmatch(line):
            old_start, old_count, new_start, new_count = map(int, found.groups("1"))
            file.hunks.append(Hunk(line, old_start, new_start))
            remaining = old_count + new_count
        elif not _GUARD.fullmatch(line):
            if file.path or file.hunks:
                files.append(file := FileDiff())
            if line.startswith("+++ ") and file.header and file.header[-1].startswith("--- "):
                file.path, file.old_path, file.title = _names(file.header[-1][4:], line[4:])
            file.header.append(line)
    signs = [line[0] for file in files for hunk in file.hunks for line in hunk.lines]
    return Diff(files, added=signs.count("+"), removed=signs.count("-"))


def folded_files(remark: str) -> int:
    found = re.search(rf'/"?{FOLDED}([\d,]+) file', remark)
    return int(found[1].replace(",", "")) if found else 0


class Size(NamedTuple):
    files: int
    """Those in folded folders included."""
    folded: int
    added: int
    removed: int

    def __str__(self) -> str:
        return f"{self.files:,} file{'s' * (self.files != 1)} (+{self.added:,} -{self.removed:,})"


def size_of(*diffs: Diff) -> Size:
    files = {file.path: file for diff in diffs for file in diff.files if file.path}
    folders = [file for path, file in files.items() if path.endswith(("/", '/"'))]
    folded = sum(folded_files(file.header[0]) for file in folders)
    added, removed = sum(diff.added for diff in diffs), sum(diff.removed for diff in diffs)
    return Size(len(files) - len(folders) + folded, folded, added, removed)


def _names(old: str, new: str) -> tuple[str, str, str]:
    """A file's path, its old one if that differs, and its title."""
    was, now = (re.sub(r'^("?)[ab]/', r"\1", name) for name in (old, new))
    if "/dev/null" in (old, new):
        return (now, "", f"{now} (new)") if old == "/dev/null" else (was, "", f"{was} (deleted)")
    return (now, "", now) if was == now else (now, was, f"{now} ({RENAMED}{was})")


class Block(NamedTuple):
    """`before[start:end]` became `after[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


class Part(NamedTuple):
    """The least that can be approved alone: one `@@` hunk, a change of mode, or else all of a file's diff."""

    path: str
    diff: str
    place: str = ""
    """Its `@@` line."""
    blocks: tuple[Block, ...] = ()
    only_mode: bool = False
    old_path: str = ""
    """A rename is one part, which stands for the deletion of this path too."""


@lru_cache(maxsize=4)  # an open prompt reads its request several times a second
def parts_of(diff: str) -> tuple[Part, ...]:
    return tuple(part for file in parse_diff(diff).files for part in parts_in(file))


def parts_in(file: FileDiff) -> Iterator[Part]:
    if not file.path:
        return
    path, remarks, names = unquoted(file.path), file.header[:-2], file.header[-2:]
    one_sided = any(hunk.header.startswith("@@ -0,0 ") or hunk.header.endswith(" +0,0 @@") for hunk in file.hunks)
    if one_sided or file.old_path or not file.hunks or any(line.startswith(ENCODING_CHANGED) for line in remarks):
        lines = (line for hunk in file.hunks for line in (hunk.header, *hunk.lines))
        yield Part(path, _text([*file.header, *lines]), old_path=unquoted(file.old_path))
        return
    if mode := [line for line in remarks if re.fullmatch(rf"{MODE_CHANGED}\d+ to \d+", line)]:
        yield Part(path, _text([*mode, *names]), only_mode=True)
    header = [line for line in file.header if line not in mode]
    for hunk in file.hunks:
        yield Part(path, _text([*header, hunk.header, *hunk.lines]), hunk.header, tuple(blocks_of(hunk)))


def _text(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"


def blocks_of(hunk: Hunk) -> Iterator[Block]:
    old, new = max(hunk.old_start - 1, 0), max(hunk.new_start - 1, 0)
    for same, group in groupby((line[0] for line in hunk.lines if line[0] != "\\"), key=" ".__eq__):
        signs = list(group)
        end, new_end = old + len(signs) - signs.count("+"), new + len(signs) - signs.count("-")
        if not same:
            yield Block(old, end, new, new_end)
        old, new = end, new_end
