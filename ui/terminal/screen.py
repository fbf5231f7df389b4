"""Prints styled lines. rich is loaded only for a terminal, so that scripts and a Stop do not wait for it."""

import errno
import io
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from ...domain.pipes import write_all
from ...domain.text import prose

if TYPE_CHECKING:
    from rich.text import Text

    from .output_queue import OutputQueue

Span = str | tuple[str, str]
"""Text, or a rich style and text. It is never read as markup."""
Line = Sequence[Span]


def plain_text(line: Line) -> str:
    return prose("".join(span if isinstance(span, str) else span[1] for span in line))


def rich_text(line: Line) -> "Text":
    from rich.text import Text

    return Text.assemble(*(prose(span) if isinstance(span, str) else (prose(span[1]), span[0]) for span in line))


class Screen:
    """One output stream. If it closes, output is dropped without an error, so that the run can still be stopped."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._mid_line = False
        self.lost_output = False
        """True if a write failed because the disk was full."""
        self.output_queue: OutputQueue | None = None
        self.above_prompt: TextIO | None = None
        """Takes what is printed while a prompt is open."""
        self.is_terminal = stream is not None and stream.isatty()
        self.takes_escapes = self.is_terminal and os.environ.get("TERM") != "dumb"
        self._styled = self.takes_escapes and not os.environ.get("NO_COLOR")

    @property
    def closed(self) -> bool:
        return self._stream is None

    @property
    def behind(self) -> bool:
        """Some of what was printed is not written yet."""
        return bool(self.output_queue and self.output_queue.backlog)

    def show(self, lines: Iterable[Line]) -> None:
        self.end_line()
        self.write("".join(self.rendered(line) + "\n" for line in lines))

    def show_wrapped(self, lines: Iterable[Line]) -> None:
        """Leaves the wrapping to the terminal."""
        self.show(lines)

    def say(self, *spans: Span) -> None:
        self.show([spans])

    def stream(self, *spans: Span) -> None:
        """Goes on from where the last text ended."""
        if text := plain_text(spans):
            self.write(self.rendered(spans))
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            self.write("\n")

    async def drained(self) -> None:
        """Returns when all that was printed has been written."""
        if self.output_queue:
            await self.output_queue.drained()

    def rendered(self, line: Line) -> str:
        if not self._styled:
            return plain_text(line)
        from rich.style import Style

        return "".join(
            prose(span) if isinstance(span, str) else Style.parse(span[0]).render(prose(span[1])) for span in line
        )

    def write(self, text: str) -> None:
        """Writes without escaping, so the text must already be safe for the terminal."""
        if self.above_prompt:
            print(text, end="", file=self.above_prompt, flush=True)
        else:
            self.send(text)

    def send(self, text: str) -> None:
        """As `write`, but also while a prompt is open."""
        self.output_queue.post(self._write_now, text) if self.output_queue else self._write_now(text)

    def write_bytes(self, data: bytes) -> None:
        """For a file or a pipe, which gets exactly these bytes."""
        self._write_now(data)

    def _write_now(self, text: str | bytes) -> None:
        if (stream := self._stream) is None:
            return
        try:
            if isinstance(text, bytes):
                write_all(stream.fileno(), text)
            elif isinstance(stream, io.TextIOWrapper):
                stream.flush()
                write_all(stream.fileno(), text.encode(stream.encoding, "backslashreplace"))
            else:
                stream.write(text)
                stream.flush()
        except (OSError, ValueError) as error:
            self._stream = None
            self.lost_output = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
