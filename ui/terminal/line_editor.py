"""The terminal's one line editor. The chat keeps it open, and a command opens it for each line."""

import asyncio
import os
import signal
import sys
import termios
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import History
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.output import ColorDepth, DummyOutput
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import get_cwidth

from ...domain.text import one_line, prose
from .console import Console, Entry
from .input_text import InputText
from .keyboard import BURST_S, ESC, NEW_LINE, KeyboardInput
from .renderer import OutputBuffer, TerminalOutput
from .screen import Screen

_STYLE = {
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:default",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}
_FRAME_S = 0.03


class LineEditor(Console):
    interactive = True

    def __init__(self, stream: TextIO, terminal: Screen, history: History | None = None) -> None:
        self._dumb_terminal = not stream.isatty() or os.environ.get("TERM", "dumb").lower() in ("dumb", "unknown", "")
        self._terminal, self._output = terminal, TerminalOutput(stream, terminal)
        self._pending = OutputBuffer(styled=not self._dumb_terminal, written=self.refresh)
        self.screen = Screen(self._pending)
        self._text_buffer = Buffer(history=history)
        self._input = InputText(self._text_buffer, behind=lambda: terminal.behind or bool(self._pending.tell()))
        self._app: Application[None] | None = None

    @property
    def width(self) -> int:
        return self._output.get_size().columns

    def _prompt(self) -> str:
        raise NotImplementedError

    def _bindings(self, enter: Callable[[Entry], None], meanings: Mapping[Keys, Callable[[], None]]) -> KeyBindings:
        """Ctrl+D has its meaning only on an empty line. All other keys are prompt_toolkit's Emacs keys."""
        keys, buffer = KeyBindings(), self._text_buffer

        def on_enter() -> None:
            if buffer.document.char_before_cursor == "\\" and buffer.document.is_cursor_at_the_end:
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            else:
                self._entering()
                enter(self._input.take())

        def add(key: Keys, meaning: Callable[[KeyPressEvent], Coroutine[Any, Any, None] | None]) -> None:
            applies = has_focus(buffer) & Condition(lambda: key is not Keys.ControlD or not buffer.text)
            keys.add(key, filter=applies, eager=True)(meaning)

        for key, meaning in {Keys.Enter: on_enter, NEW_LINE: lambda: buffer.insert_text("\n"), **meanings}.items():
            add(key, lambda _, meaning=meaning: meaning())
        add(Keys.ControlZ, lambda _: self._suspend())
        add(Keys.BracketedPaste, lambda event: self._input.paste(event.data))
        return keys

    def _entering(self) -> None:
        """Called at Enter, while the text is still on the line."""

    async def _run(
        self, layout: Layout, keys: KeyBindings, keyboard: KeyboardInput, started: Callable[[Application[None]], None]
    ) -> None:
        """Returns at the end of input, and restores the terminal if it is cancelled."""
        app = self._app = Application[None](
            layout,
            style=Style.from_dict(_STYLE),
            key_bindings=keys,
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
        try:
            with suppress(EOFError), keyboard.raw_mode():
                await app.run_async(lambda: started(app), set_exception_handler=False, handle_sigint=False)
        finally:
            self._app = None
            self._input.keep()
            if not self._dumb_terminal:
                self._output.disable_bracketed_paste()  # the renderer believes that `print_above` did
            self.refresh()

    def _print_finished(self, app: Application[None]) -> None:
        self._terminal.end_line()
        if self._dumb_terminal:
            self._output.print_plain(self._pending.take(), self._prompt() + one_line(self._text_buffer.text[-500:]))
        elif text := self._pending.take():
            self._output.print_above(app.renderer, text)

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


class _OneLine(LineEditor):
    def __init__(self, screen: Screen, prompt: str) -> None:
        super().__init__(sys.stdout, screen)
        self._asked = prose(prompt)
        self._entry: Entry | None = None
        if self._dumb_terminal and get_cwidth(self._asked) >= self.width - 1:  # it can redraw only one row
            self._pending.write(f"{self._asked}\n")
            self._asked = "> "

    def _prompt(self) -> str:
        return self._asked

    async def read(self, *, escapes: bool) -> Entry | None:
        def drop_typed_ahead(_: Application[None]) -> None:
            clear_typeahead(keyboard)
            with suppress(termios.error):
                termios.tcflush(keyboard.fileno(), termios.TCIFLUSH)

        def leave() -> None:
            self._entering()
            self._finish()

        def interrupt() -> None:
            asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)

        keyboard = KeyboardInput(sys.stdin, self._input.key_arrived, lambda _: False)
        meanings = {Keys.ControlC: interrupt, Keys.ControlD: leave, ESC: lambda: leave() if escapes else None}
        prompt = BeforeInput(self._asked, "bold ansiyellow")
        line = Window(BufferControl(self._text_buffer, [prompt]), wrap_lines=True, dont_extend_height=True)
        self._terminal.above_prompt = self._pending
        try:
            await self._run(Layout(line), self._bindings(self._finish, meanings), keyboard, drop_typed_ahead)
        finally:
            self._terminal.above_prompt = None
        return self._entry

    def _entering(self) -> None:
        """Draws the line as it ends, and moves below it, so that it stays when the editor erases itself."""
        assert self._app
        self._text_buffer.cursor_position = len(self._text_buffer.text)
        self._print_finished(self._app)
        self._app.render_counter += 1  # prompt_toolkit caches a frame's content under this number
        self._app.renderer.render(self._app, self._app.layout)
        self._output.leave_row()
        self._app.renderer.reset()
        self._asked = ""

    def _finish(self, entry: Entry | None = None) -> None:
        assert self._app
        self._entry = entry
        self._app.layout = Layout(Window(height=0))  # a frame may still be due
        self._app.exit()


async def read_entry(screen: Screen, prompt: str, *, escapes: bool = False) -> Entry | None:
    """Asks for one line. None at the end of input, or with `escapes` at Esc. What was typed before is dropped."""
    screen.end_line()
    await screen.drained()
    if not sys.stdin.isatty():  # the terminal has been closed
        return None
    return await _OneLine(screen, prompt).read(escapes=escapes)


async def read_line(screen: Screen, prompt: str) -> str | None:
    return entry.text.strip() if (entry := await read_entry(screen, prompt)) else None
