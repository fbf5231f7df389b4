"""The `list_files` tool."""

import heapq
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from ..domain.names import quoted
from .paths import Bounds
from .walk import Kind, Walk

MAX_PATHS = 500
MAX_CHARACTERS = 30_000
MAX_FOLDERS = 50


def list_files(bounds: Bounds, path: str | None, glob: str | None, stopped: Callable[[], bool]) -> str:
    """The files under `path`, one a line. When there are too many, the shallowest, and where the others are."""
    walk = Walk(bounds, path, glob, stopped)
    prefix, found = walk.prefix, list(walk)
    shown: dict[str, str] = {}
    room = MAX_CHARACTERS
    for name, kind in heapq.nsmallest(MAX_PATHS, found, key=lambda item: item[0].count("/")):
        row = _row(bounds, name, kind)
        room -= len(row) + 1
        if room < 0:
            break
        shown[name] = row
    lines = [shown[name] for name in sorted(shown)]
    if len(found) > len(shown):
        lines += _rest([name for name, _ in found if name not in shown], prefix, len(found))
    elif not found:
        lines.append(f"No files{f' match {quoted(glob)}' if glob else ''} in {quoted(prefix or 'the workspace')}.")
    return "\n".join([*lines, *walk.notes(routine=not (glob and found))])


def _row(bounds: Bounds, name: str, kind: Kind) -> str:
    if kind == "symlink":
        with suppress(OSError):
            return f"{quoted(name)} -> {quoted(os.readlink(bounds.at(name)))}"
    return quoted(name) + " (pipe, socket or device)" * (kind == "special")


def _rest(names: list[str], prefix: str, total: int) -> list[str]:
    folders = Counter(name[: name.find("/", len(prefix)) + 1] or prefix or "./" for name in names)
    places = [f"{quoted(folder)} ({count:,})" for folder, count in folders.most_common(MAX_FOLDERS)]
    return [
        f"[Cut: {total - len(names):,} of {total:,} files shown. Give a narrower `path` or a `glob`.]",
        f"[The others are in: {', '.join(places)}{', ...' * (len(folders) > MAX_FOLDERS)}]",
    ]
