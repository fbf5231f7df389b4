"""The `list_files` tool."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from ..domain.errors import CallError
from .globs import translate
from .names import quoted
from .paths import Bounds
from .walk import Kind, Walk

MAX_PATHS = 500
MAX_CHARACTERS = 30_000
MAX_FOLDERS = 50
MAX_GLOB_CHARACTERS = 1000
MAX_ALTERNATIVES = 200
_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")


def list_files(bounds: Bounds, path: str | None, glob: str | None, stopped: Callable[[], bool]) -> str:
    """The files under `path`, one a line. When there are too many, the shallowest, and where the others are."""
    walk = Walk(bounds, path, stopped)
    prefix = "" if walk.start == "." else f"{walk.start}/"
    wanted = _matcher(glob.removeprefix(f"{bounds.root}/"), prefix) if glob else None
    found: list[tuple[str, Kind]] = [(name, kind) for name, kind in walk if wanted is None or wanted(name)]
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
    return "\n".join([*lines, *walk.notes()])


def _matcher(glob: str, prefix: str) -> Callable[[str], object]:
    """A glob with no slash matches names at any depth; others, paths from the listed folder or from the workspace."""
    if len(glob) > MAX_GLOB_CHARACTERS:
        raise CallError(f"`glob` is longer than {MAX_GLOB_CHARACTERS} characters. Use a shorter one.")
    expressions: list[str] = []
    for each in _alternatives(glob):
        each = each if "/" in each.rstrip("/") else f"**/{each}"
        expressions.append(translate(each.removeprefix("./").lstrip("/") + "**" * each.endswith("/")))
    return re.compile(f"(?:{re.escape(prefix)})?(?:{'|'.join(expressions)})").fullmatch


def _alternatives(glob: str) -> list[str]:
    """Spell out `{a,b}`."""
    done: list[str] = []
    pending = [glob]
    while pending:
        each = pending.pop()
        if found := _BRACES.search(each):
            pending += [each[: found.start()] + choice + each[found.end() :] for choice in found[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise CallError(f"`glob` has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.")
    return done


def _row(bounds: Bounds, name: str, kind: Kind) -> str:
    if kind == "symlink":
        with suppress(OSError):
            return f"{quoted(name)} -> {quoted(os.readlink(bounds.root / name))}"
    return quoted(name) + " (pipe, socket or device)" * (kind == "special")


def _rest(names: list[str], prefix: str, total: int) -> list[str]:
    folders = Counter(name[: name.find("/", len(prefix)) + 1] or prefix or "./" for name in names)
    places = [f"{quoted(folder)} ({count:,})" for folder, count in folders.most_common(MAX_FOLDERS)]
    return [
        f"[Cut: {total - len(names):,} of {total:,} files shown. Give a narrower `path` or a `glob`.]",
        f"[The others are in: {', '.join(places)}{', ...' * (len(folders) > MAX_FOLDERS)}]",
    ]
