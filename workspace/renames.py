"""Finds the deleted files that a set of changes makes again under another name, in time linear in their size."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from ..domain.errors import StoreError
from ..domain.files import Change, Entry
from .blobs import Blobs
from .text import MAX_TEXT_BYTES

_SIMILAR = 0.5
"""The share of the larger file that both must have, as in git."""
_COMMON = 8
"""A line or a name that more deleted files share says nothing about which of them was renamed."""
_CANDIDATES = 3

_Lines = Counter[int]
"""How many bytes of a file each distinct line makes up, by its hash."""


def find_renames(changes: Iterable[Change], blobs: Blobs) -> dict[str, Change]:
    """For each new path that is a rename, the deletion that belongs to it."""
    gone, new = dict[str, Change](), dict[str, Entry]()
    for change in changes:
        if change.after is None and _has_content(change.before):
            gone[change.path] = change
        elif change.before is None and change.after and _has_content(change.after):
            new[change.path] = change.after
    found: dict[str, Change] = {}
    for by_name in (True, False):  # among equal files, those that keep their name pair up first
        same: dict[tuple[object, ...], list[str]] = defaultdict(list)
        for path, change in reversed(gone.items()):
            same[change.before and change.before.digest, by_name and os.path.basename(path)].append(path)
        for path, entry in new.items():
            if path not in found and (olds := same.get((entry.digest, by_name and os.path.basename(path)))):
                found[path] = gone.pop(olds.pop())
    if gone and (new := {path: entry for path, entry in new.items() if path not in found}):
        for _, path, old in sorted(_similar(gone, new, blobs)):
            if path not in found and old in gone:
                found[path] = gone.pop(old)
    return found


def _has_content(entry: Entry | None) -> bool:
    return bool(entry and entry.kind == "file" and entry.digest and entry.size)


def _similar(gone: dict[str, Change], new: dict[str, Entry], blobs: Blobs) -> Iterable[tuple[float, str, str]]:
    """The pairs of a new and an old path that are alike, each after how much they differ."""
    lines = {path: _lines(change.before, blobs) for path, change in gone.items()}
    holders: dict[int | str, list[str]] = defaultdict(list)
    for path, its in lines.items():
        for key in (*its, os.path.basename(path)):
            holders[key].append(path)
    for path, entry in new.items():
        its = _lines(entry, blobs)
        sharing = (holders.get(key, ()) for key in (*its, os.path.basename(path)))
        votes = Counter(old for olds in sharing if len(olds) <= _COMMON for old in olds)
        for old, _ in votes.most_common(_CANDIDATES) if its else ():
            before = gone[old].before
            share = (its & lines[old]).total() / max(entry.size, before.size if before else 0)
            if share >= _SIMILAR:
                yield 1 - share, path, old


def _lines(entry: Entry | None, blobs: Blobs) -> _Lines:
    """Empty for what is not text, or cannot be read."""
    found = _Lines()
    try:
        data = blobs.get(entry.digest) if entry and entry.digest and entry.size <= MAX_TEXT_BYTES else b""
    except StoreError:
        return found
    for line in data.splitlines(keepends=True) if b"\0" not in data else ():
        found[hash(line)] += len(line)
    return found
