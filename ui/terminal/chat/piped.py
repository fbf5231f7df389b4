"""A conversation whose input is a pipe or a file: every line counts, in order."""

from collections.abc import Callable

from ....domain.encoding import decode
from ....domain.pipes import read_lines
from ....domain.tasks import start_thread
from ....owner.inputs import MAX_TEXT
from ..screen import Screen
from .console import Console, Entry, Offer
from .entries import Entries

_LINE_BYTES = 4 * MAX_TEXT + 4
"""More bytes than the longest allowed message can have. The rest of such a line is dropped."""


class PipedConsole(Console):
    def __init__(self, screen: Screen, fd: int | None) -> None:
        self.screen, self._lines = screen, iter(()) if fd is None else read_lines(fd, _LINE_BYTES)
        self._offer: Offer | None = None

    async def read(self, entries: Entries, ready: Callable[[], None]) -> None:
        ready()
        while (line := await start_thread(lambda: next(self._lines, None))) is not None:
            if (text := decode(line).removesuffix("\r")).strip():
                await entries.wait_until_ready()
                entries.enter(Entry(text, self._offer))
        await entries.wait_until_ready()

    def offer(self, offer: Offer | None) -> None:
        self._offer = offer
        if offer:
            self.screen.say(("bold", offer.prompt), " ", ", ".join(offer.choices))
