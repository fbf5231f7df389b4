"""Completes slash commands, and paths in the workspace."""

import os
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from itertools import islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ....domain.errors import CallError
from ....domain.secrets import holds_secrets
from ....domain.tasks import start_thread
from ....workspace.paths import Bounds
from ....workspace.walk import Walk
from .slash.table import described

_MAX_SCANNED, _MAX_OFFERED = 20_000, 200
_MAX_SEARCHED, _LISTED_FOR_S = 50_000, 5.0
_MENTION = re.compile(r"(?<!\S)@([^\s\"]*)\Z")
_WORD = re.compile(r"""[^\s"'`(@=]*\Z""")


def word_before(document: Document) -> str:
    found = _WORD.search(document.current_line_before_cursor[-300:])
    return found[0] if found else ""


def names_command(document: Document) -> bool:
    return bool(re.fullmatch(r"/[\w:.-]*", document.text))


def mention_before(document: Document) -> str | None:
    """What follows the @ of the word that ends at the cursor."""
    found = _MENTION.search(document.current_line_before_cursor[-300:])
    return found and found[1]


def opens_menu(document: Document) -> bool:
    return names_command(document) or mention_before(document) is not None


def _rank(typed: str, path: str) -> int | None:
    """Lower is better. None unless the path has the typed letters, in order."""
    name, letters = path.rpartition("/")[2], iter(path)
    if not all(letter in letters for letter in typed):
        return None
    return [name.startswith(typed) or path.startswith(typed), typed in name, typed in path, True].index(True)


class Completions(Completer):
    def __init__(self, bounds: Callable[[], Bounds]) -> None:
        self._bounds = bounds
        self._paths: list[str] = []
        self._listed_at: float | None = None

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        """In a thread, so that a large workspace holds up neither a key nor a Stop."""
        for completion in await start_thread(lambda: list(self.get_completions(document, complete_event))):
            yield completion

    def _matching(self, typed: str) -> list[str]:
        if self._listed_at is None or time.monotonic() - self._listed_at > _LISTED_FOR_S:
            with suppress(CallError, OSError):
                walk = islice(Walk(self._bounds(), None, None, lambda: False), _MAX_SEARCHED)
                self._paths = [path for path, _ in walk if path.isprintable() and not holds_secrets(path)]
            self._listed_at = time.monotonic()
        ranked = [(rank, len(path), path) for path in self._paths if (rank := _rank(typed, path.lower())) is not None]
        return [path for *_, path in sorted(ranked)[:_MAX_OFFERED]]

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        if names_command(document):
            for name, does in described(self._bounds()).items():
                if name.startswith(document.text):
                    yield Completion(name, -len(document.text), display_meta=does)
        elif (typed := mention_before(document)) is not None and not typed.startswith(("/", "~")):
            for path in self._matching(typed.lower()):
                yield Completion(f'"{path}"' if " " in path else path, -len(typed), display=path)
        elif complete_event.completion_requested or typed:
            folder, start = os.path.split(word_before(document))
            for name in self._names(folder, start)[:_MAX_OFFERED]:
                yield Completion(name, -len(start))

    def _names(self, folder: str, start: str) -> list[str]:
        with (
            suppress(OSError, ValueError),
            os.scandir(os.path.join(self._bounds().root, os.path.expanduser(folder))) as found,
        ):
            return sorted(
                entry.name + "/" * entry.is_dir()
                for entry in islice(found, _MAX_SCANNED)
                if entry.name.startswith(start) and entry.name.isprintable() and (start or entry.name[0] != ".")
            )
        return []
