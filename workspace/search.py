"""The `search` tool.

Written by hand because grep or ripgrep may be missing, and would neither skip secrets nor decode as `read_file` does.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.errors import CallError
from ..domain.names import quoted
from ..domain.secrets import holds_private_key, holds_secrets, is_judged_by_content
from .paths import Bounds
from .reading import TextReader
from .text import MAX_TEXT_BYTES
from .walk import Walk

if TYPE_CHECKING:
    from regex import Pattern

MAX_MATCHES = 200
MAX_CHARACTERS = 30_000
MAX_LINE_CHARACTERS = 300
MAX_PATTERN_CHARACTERS = 4000
MAX_REPEATS = 100_000
MAX_SLOW_FILES = 3
MATCH_SECONDS = 1.0
"""The time for one attempt to match. A stop waits no longer than this."""
PIECE_CHARACTERS = 1 << 17

_SECRET = "may hold secrets"


class _LeftOutError(Exception):
    """A file is not searched, for the reason given."""


def search(
    bounds: Bounds,
    pattern: str,
    path: str | None,
    stopped: Callable[[], bool],
    *,
    glob: str | None = None,
    context: int = 0,
    files_only: bool = False,
) -> str:
    """The lines under `path` that match a regular expression, as `path:line: text`."""
    expression = _compiled(pattern)
    walk = Walk(bounds, path, glob, stopped)
    rows, hidden = list[str](), set(bounds.hide(bounds.root))
    room, slow, matches = MAX_CHARACTERS, 0, 0
    for name, kind in walk:
        if not walk.has_time():
            break
        if kind != "file":
            if kind != "empty folder":
                walk.leave_out("symlinks" if kind == "symlink" else "pipes, sockets and devices", name, routine=True)
            continue
        try:
            location = os.path.join(bounds.root, name)
            if name == walk.start or is_judged_by_content(location):
                is_secret = bounds.is_secret((name == walk.start and path) or name, hidden)
            else:
                is_secret = holds_secrets(location) or bool(hidden and not hidden.isdisjoint(_with_parents(location)))
            if is_secret:
                raise _LeftOutError(_SECRET)
            with bounds.open(name) as file:
                if (stream := TextReader(file)).encoding is None:
                    walk.leave_out("binary", name, routine=True)
                    continue
                previous = None
                for number, text, is_match in _lines(stream, expression, walk, 0 if files_only else context):
                    mark = ":" if is_match else "-"
                    row = quoted(name) if files_only else f"{quoted(name)}{mark}{number}{mark} {text}"
                    if context and rows and not files_only and previous != number - 1:
                        row = f"--\n{row}"
                    room, matches, previous = room - len(row) - 1, matches + is_match, number
                    if matches > MAX_MATCHES or room < 0:
                        unit = "files" if files_only else "lines"
                        cut = f"[Cut at {len(rows)} {unit}: there is more. Narrow the `pattern`, `path` or `glob`.]"
                        return "\n".join([*rows, cut, *walk.notes(routine=False)])
                    rows.append(row)
                    if files_only:
                        break
        except _LeftOutError as reason:
            walk.leave_out(str(reason), name)
        except (TimeoutError, MemoryError):
            slow += 1
            if slow == MAX_SLOW_FILES or name == walk.start:
                raise CallError(
                    f"The pattern is too slow on {quoted(name)}. Simplify it: avoid nested repeats and a leading `.*`."
                ) from None
            walk.leave_out("wholly or in part, because the pattern is too slow there", name)
        except OSError:
            walk.leave_out("unreadable", name)
    nothing = f"No matches in files that match {quoted(glob)}." if glob else "No matches."
    return "\n".join([*(rows or [nothing]), *walk.notes(routine=not rows)])


def _with_parents(location: str) -> list[Path]:
    return [Path(location), *Path(location).parents]


def _compiled(pattern: str) -> "Pattern[str]":
    # Unlike `re`, this engine takes a timeout and lets other threads run.
    import regex

    if len(pattern) > MAX_PATTERN_CHARACTERS or _repeats(pattern) > MAX_REPEATS:
        raise CallError("`pattern` is too long, or its repeat counts are too large. Use a simpler one.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise CallError(
            f"`pattern` is not a valid regular expression: {ascii(str(error))[1:-1]}. "
            "To find a character such as ( [ * or +, put a backslash before it."
        ) from None


def _repeats(pattern: str) -> int:
    """A bound on how far counted repeats unroll. That happens while compiling, where no timeout applies."""
    found = re.findall(r"(.)\{(\d+)(?=[,}])", "".join(pattern.split()))
    nested = math.prod(max(1, int(count)) for before, count in found if before == ")")
    return nested * max([1, *(int(count) for before, count in found if before != ")")])


def _lines(stream: TextReader, expression: "Pattern[str]", walk: Walk, context: int) -> Iterator[tuple[int, str, bool]]:
    """Each line to show, once: its number, its text, and whether it matches or is only near a match."""
    first, shown, reach = 1, 0, 0
    window: list[str] = []  # with `context`, the lines of this piece and the last ones before it
    for piece in _pieces(stream):
        window = window[-context:]
        base = first - len(window)
        if context and piece:
            window += piece.removesuffix("\n").split("\n")
        for number, text in _matches(piece, first, expression, walk):
            after = range(shown + 1, min(reach + 1, number))
            before = range(max(reach + 1, number - context), number)
            yield from ((near, _excerpt(window[near - base], 0), False) for near in chain(after, before))
            yield number, text, True
            shown, reach = number, number + context
        for near in range(shown + 1, min(reach + 1, base + len(window))):
            yield near, _excerpt(window[near - base], 0), False
            shown = near
        if not walk.has_time():
            return
        first += piece.count("\n")


def _matches(piece: str, number: int, expression: "Pattern[str]", walk: Walk) -> Iterator[tuple[int, str]]:
    """The matching lines of a piece that starts at line `number`."""
    counted = at = 0
    while at < len(piece) and walk.has_time():
        found = expression.search(piece, at, concurrent=True, timeout=MATCH_SECONDS)
        if found is None or (found.start() == len(piece) and piece.endswith("\n")):
            break
        start, end = piece.rfind("\n", 0, found.start()) + 1, piece.find("\n", found.start())
        end = len(piece) if end < 0 else end
        at = end + 1
        # `\s` and `[^x]` also match line ends. Unless the pattern asks for one, the line must match alone.
        if found.end() > end and "\\n" not in expression.pattern and "\n" not in expression.pattern:
            found = expression.search(piece, start, end, concurrent=True, timeout=MATCH_SECONDS)
        if found is not None:
            number, counted = number + piece.count("\n", counted, start), start
            yield number, _excerpt(piece[start:end], found.start() - start)


def _pieces(stream: TextReader) -> Iterator[str]:
    """Runs of whole lines, short enough that the timeout only ever meets a slow pattern."""
    rest = ""
    for block in stream.blocks():
        text, start = rest + block, 0
        if holds_private_key(text):
            raise _LeftOutError(_SECRET)
        while end := text.find("\n", start + PIECE_CHARACTERS) + 1:
            yield text[start:end]
            start = end
        rest = text[start:]
        if len(rest) > MAX_TEXT_BYTES:
            yield rest[: rest.rfind("\n") + 1]
            raise _LeftOutError("from a huge line on")
    yield rest


def _excerpt(line: str, column: int) -> str:
    start = max(0, min(column - MAX_LINE_CHARACTERS // 3, len(line) - MAX_LINE_CHARACTERS))
    end = start + MAX_LINE_CHARACTERS
    return "[...]" * (start > 0) + line[start:end] + "[...]" * (end < len(line))
