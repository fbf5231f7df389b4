"""Takes an editor's unsaved changes into account. The tools themselves work on the saved files."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from ...domain.encoding import detect
from ...domain.errors import CallError
from ...domain.names import quoted
from ...domain.secrets import holds_private_key
from ...domain.tasks import start_thread
from ...tools.results import bounded
from ...workspace.diff import between
from ...workspace.paths import Bounds
from ...workspace.text import Document, normalize_newlines

ReadBuffer = Callable[[Path], Awaitable[str | None]]
"""Gives a file's text as the user's editor has it, or None if that is not known."""

_MAX_BYTES = 2_000_000
_MAX_FILES = 200
"""How many files of one stage are compared. An editor opens each one that it is asked for."""
_TOLD_CHARS = 20_000
_RELOAD_S = 2.0
"""For this long after a write, an editor may still hold the file's previous text."""


class Buffers:
    def __init__(self, read: ReadBuffer) -> None:
        self._read = read
        self._saved: dict[str, list[int]] = {}
        """The hashes of the latest texts that each file had on disk."""
        self._told: set[tuple[str, str, int]] = set()

    async def unsaved(self, bounds: Bounds, paths: Sequence[str]) -> dict[str, str | None]:
        """The files whose buffers differ, each with the diff from the saved text. None if it may hold secrets."""
        found = await asyncio.gather(*(self._look(bounds, path) for path in list(dict.fromkeys(paths))[:_MAX_FILES]))
        return dict(filter(None, found))

    async def _look(self, bounds: Bounds, path: str) -> tuple[str, str | None] | None:
        if (file := await start_thread(partial(_saved_text, bounds, path))) is None:
            return None
        real, saved, written = file
        earlier = [one for one in self._saved.get(real, []) if one != hash(saved)]
        self._saved[real] = [*earlier[-3:], hash(saved)]
        if (buffer := await self._read(bounds.root / real)) is None:
            return None
        buffer = normalize_newlines(buffer.removeprefix("\ufeff"))
        if buffer == saved or (hash(buffer) in earlier and time.time() - written < _RELOAD_S):
            return None
        if bounds.is_secret(path) or holds_private_key(buffer):
            return real, None
        return real, await start_thread(partial(between, saved, buffer, real))

    def notice(self, run: str, agent: str, path: str, diff: str | None) -> str | None:
        """What to tell the model. None if it has been told just this in this run."""
        if (key := (run, agent, hash((path, diff)))) in self._told:
            return None
        self._told.add(key)
        how = f" From the saved file to the editor's text:\n{bounded(diff, _TOLD_CHARS)}" if diff else ""
        return (
            f"{quoted(path)} has unsaved changes in the user's editor. Your tools and commands work on the saved "
            f"file, so if those changes matter, ask the user to save first.{how}"
        )


def warning(path: str) -> str:
    return (
        f"{quoted(path)} has unsaved changes in the editor. This changes the saved file, which lacks them, and saving "
        "afterwards would overwrite it. To keep both, save first."
    )


def _saved_text(bounds: Bounds, path: str) -> tuple[str, str, float] | None:
    """A text file's path in the workspace, its text, and when it was written."""
    try:
        with bounds.open(real := bounds.resolve(path)) as file:
            data = file.read(_MAX_BYTES + 1)
        written = (bounds.root / real).stat().st_mtime
    except (CallError, OSError):
        return None
    encoding = detect(data) if len(data) <= _MAX_BYTES else None
    return encoding and (real, Document(data, encoding).text, written)
