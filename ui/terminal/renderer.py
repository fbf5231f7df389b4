"""Puts finished lines into the scrollback, above the part of the screen that is redrawn."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TextIO

from prompt_toolkit.data_structures import Size
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer
from prompt_toolkit.utils import get_cwidth

from .screen import Line, Screen


class OutputBuffer(io.StringIO):
    """Collects what a `Screen` prints for the terminal."""

    def __init__(self, *, styled: bool, written: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._styled, self._written = styled, written

    def isatty(self) -> bool:
        return self._styled

    def flush(self) -> None:
        self._written()

    def take(self) -> str:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return text


def escaped(lines: Sequence[Line]) -> str:
    Screen(collected := OutputBuffer(styled=True)).show(lines)
    return collected.getvalue().removesuffix("\n")


class TerminalOutput(Vt100_Output):
    """prompt_toolkit's output, written through `screen` so that a stalled terminal cannot block the loop."""

    def __init__(self, stream: TextIO, screen: Screen) -> None:
        self._frame = OutputBuffer(styled=True, written=self._send_frame)
        super().__init__(self._frame, self._measure, term=os.environ.get("TERM"), enable_bell=False, enable_cpr=False)
        self._stream, self._screen = stream, screen
        self._in_frame = False
        self._row = ""

    def _measure(self) -> Size:
        with suppress(OSError, ValueError):
            size = os.get_terminal_size(self._stream.fileno())
            return Size(size.lines or 24, size.columns or 80)
        return Size(24, 80)

    def print_above(self, renderer: Renderer, text: str) -> None:
        """Prints above the input line. Call it just before a redraw, which sends both in one write, without flicker."""
        self._in_frame = True
        renderer.erase()
        self._in_frame = False
        self.enable_autowrap()
        self.write_raw(text)

    def print_plain(self, text: str, row: str) -> None:
        """For a terminal that knows only the carriage return: `text`, then as much of the input's end as fits."""
        row = row[-(room := max(self.get_size().columns - 1, 1)) :]
        while get_cwidth(row) > room:
            row = row[1:]
        if text or not row.startswith(self._row):
            self.write_raw(f"\r{' ' * get_cwidth(self._row)}\r" if self._row else "")
            self._row = ""
        self.write_raw(text + row[len(self._row) :])
        self._row = row
        self.flush()

    def leave_row(self) -> None:
        """Goes to the next row, and leaves the input in the scrollback."""
        self._row = ""
        self.write_raw("\r\n")
        self.flush()

    def disable_bracketed_paste(self) -> None:
        if not self._in_frame:
            super().disable_bracketed_paste()

    def flush(self) -> None:
        if not self._in_frame:
            super().flush()

    def _send_frame(self) -> None:
        self._screen.send(self._frame.take().encode(self._stream.encoding, "replace").decode(self._stream.encoding))
