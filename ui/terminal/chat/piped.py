"""A conversation whose input is a pipe or a file: every line counts, in order."""

from collections.abc import Callable

from ....domain.encoding import decode
from ....domain.pipes import read_lines
from ....domain.tasks import start_thread
from ....owner.inputs import MAX_TEXT
from ..console import Console, Entry
from ..dialog import Dialog
from ..screen import Screen
from .entries import Entries

_LINE_BYTES = 4 * MAX_TEXT + 4
"""More bytes than the longest allowed message can have. The rest of such a line is dropped."""


class PipedConsole(Console):
    def __init__(self, screen: Screen, fd: int | None) -> None:
        self.screen, self._lines = screen, iter(()) if fd is None else read_lines(fd, _LINE_BYTES)
        self._dialog: Dialog | None = None

    async def read(self, entries: Entries, ready: Callable[[], None]) -> None:
        ready()
        while (line := await start_thread(lambda: next(self._lines, None))) is not None:
            if (text := decode(line).removesuffix("\r")).strip():
                await entries.wait_until_ready()
                entries.enter(Entry(text, self._dialog))
        await entries.wait_until_ready()

    def ask(self, dialog: Dialog | None) -> None:
        self._dialog = dialog
        if dialog:
            self.screen.say(("bold", dialog.prompt), " ", ", ".join(dialog.hints))
