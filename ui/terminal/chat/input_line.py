"""The live input line, with what is still arriving above it and the status below."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TextIO

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import ColorDepth, DummyOutput
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from ....domain.settings import Settings
from ....domain.text import one_line
from ..screen import Line, Screen
from .completion import Completions, opens_menu
from .console import Console, Entry, Offer
from .entries import Entries
from .history import ChatHistory
from .input_text import InputText
from .keyboard import BURST_S, KeyboardInput
from .keys import bindings
from .renderer import OutputBuffer, TerminalOutput, escaped

_STYLE = {
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:default",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}
_FRAME_S = 0.03


class InputLine(Console):
    interactive = True

    def __init__(self, stream: TextIO, terminal: Screen, settings: Settings, workspace: str) -> None:
        self._dumb_terminal = not stream.isatty() or os.environ.get("TERM", "dumb").lower() in ("dumb", "unknown", "")
        self._terminal, self._output = terminal, TerminalOutput(stream, terminal)
        self._pending = OutputBuffer(styled=not self._dumb_terminal, written=self.refresh)
        self.screen = Screen(self._pending)
        self._text_buffer = Buffer(
            history=ChatHistory(settings, workspace),
            complete_while_typing=Condition(lambda: not self._dumb_terminal and opens_menu(self._text_buffer.document)),
        )
        self._input = InputText(self._text_buffer, behind=lambda: terminal.behind or bool(self._pending.tell()))
        self._app: Application[None] | None = None

    @property
    def width(self) -> int:
        return self._output.get_size().columns

    async def read(self, entries: Entries, ready: Callable[[], None]) -> None:
        loop, keyboard = asyncio.get_running_loop(), KeyboardInput(sys.stdin, self._input.key_arrived)
        self._text_buffer.completer = Completions(lambda: entries.chat.bounds)
        app = self._app = Application[None](
            self._layout(entries),
            style=Style.from_dict(_STYLE),
            key_bindings=bindings(entries, self._text_buffer, self._input, self._suspend),
            color_depth=ColorDepth.DEPTH_1_BIT if os.environ.get("NO_COLOR") else ColorDepth.DEPTH_4_BIT,
            erase_when_done=True,
            min_redraw_interval=_FRAME_S,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=self._print_finished,
            input=keyboard,
            output=DummyOutput() if self._dumb_terminal else self._output,
        )
        app.ttimeoutlen = BURST_S

        def started() -> None:
            app.key_processor.feed_multiple(keyboard.typed_ahead())
            loop.call_soon(ready)

        try:
            with suppress(EOFError), keyboard.raw_mode():
                await app.run_async(started, set_exception_handler=False, handle_sigint=False)
        finally:
            self._app = None
            self._input.keep()
            if not self._dumb_terminal:
                self._output.disable_bracketed_paste()  # the renderer believes that `print_above` did
            self.refresh()

    def _layout(self, entries: Entries) -> Layout:
        def part(lines: Callable[[], list[Line]]) -> Window:
            return Window(FormattedTextControl(lambda: ANSI(escaped(lines()))), dont_extend_height=True)

        def above() -> list[Line]:
            room = min(self._output.get_size().rows - 7, 20)
            shown = room > 0 and not self._dumb_terminal
            return [*(entries.chat.transcript.unfinished()[-room:] if shown else ()), []]

        search = SearchToolbar()
        line = Window(
            BufferControl(self._text_buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=self._prefix,
            wrap_lines=True,
            dont_extend_height=True,
        )
        below = part(lambda: [*self._choices(), entries.status_line(self.width - 1)])
        menu = ConditionalContainer(CompletionsMenu(max_height=8), not self._dumb_terminal)
        return Layout(HSplit([part(above), line, search, menu, below]), line)

    def _prompt(self) -> str:
        return f"{self._input.asking.prompt} " if self._input.asking else "> "

    def _prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        colour = "ansiyellow" if self._input.asking else "ansicyan"
        return [("", "  ")] if line or wraps else [(f"bold {colour}", self._prompt())]

    def _choices(self) -> list[Line]:
        rows: list[str] = []
        for choice in self._input.asking.choices if self._input.asking else ():
            if rows and len(rows[-1]) + len(choice) + 2 < self.width:
                rows[-1] += f"  {choice}"
            else:
                rows.append(f"  {choice}")
        kept = self._input.set_aside.text
        aside: list[Line] = [[("dim", f"  Your draft is kept: {one_line(kept, max(self.width - 24, 8))}")]]
        return [*([("yellow", row)] for row in rows), *(aside if kept else ())]

    def _print_finished(self, app: Application[None]) -> None:
        if self._dumb_terminal:
            self._output.print_plain(self._pending.take(), self._prompt() + one_line(self._text_buffer.text[-500:]))
        elif text := self._pending.take():
            self._output.print_above(app.renderer, text)

    def offer(self, offer: Offer | None) -> None:
        if offer and self._dumb_terminal:
            self.screen.say(", ".join(offer.choices))
        self._input.offer(offer)
        self.refresh()

    def restore_input(self, entry: Entry) -> None:
        self._input.restore(entry)

    def clear(self) -> None:
        if self._app and not self._dumb_terminal:
            self._print_finished(self._app)
            self._output.print_above(self._app.renderer, "\n" * self._output.get_size().rows + "\x1b[H")
            self.refresh()

    def refresh(self) -> None:
        if self._app:
            self._app.invalidate()
        else:
            self._output.print_plain(self._pending.take(), "")

    @asynccontextmanager
    async def suspended(self) -> AsyncGenerator[None]:
        assert self._app
        with set_app(self._app):
            async with in_terminal():
                self._output.print_plain(self._pending.take(), "")
                await self._terminal.drained()
                yield

    async def _suspend(self) -> None:
        async with self.suspended():
            os.kill(0, signal.SIGTSTP)
