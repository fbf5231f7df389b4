"""The chat's input line and its keys, with what is still arriving above it and the status below."""

import asyncio
import sys
from collections.abc import Callable
from typing import TextIO

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import CompleteEvent, Completion, get_common_complete_suffix
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.search import stop_search
from prompt_toolkit.widgets import SearchToolbar

from ....domain.settings import Settings
from ....domain.tasks import start_thread
from ....domain.text import one_line
from ..console import Entry, is_command
from ..dialog import Dialog
from ..keyboard import ESC, KeyboardInput
from ..line_editor import LineEditor
from ..renderer import escaped
from ..screen import Line, Screen
from .completion import Completions, mention_before, opens_menu, word_before
from .entries import Entries
from .history import ChatHistory


class InputLine(LineEditor):
    def __init__(self, stream: TextIO, terminal: Screen, settings: Settings, workspace: str) -> None:
        super().__init__(stream, terminal, ChatHistory(settings, workspace))

    async def read(self, entries: Entries, ready: Callable[[], None]) -> None:
        buffer, keyboard = self._text_buffer, KeyboardInput(sys.stdin, self._input.key_arrived, is_command)
        buffer.completer = Completions(lambda: entries.chat.bounds)
        buffer.complete_while_typing = Condition(lambda: not self._dumb_terminal and opens_menu(buffer.document))
        buffer.on_text_insert.add_handler(lambda _: entries.typed())

        def started(app: Application[None]) -> None:
            app.key_processor.feed_multiple(keyboard.typed_ahead())
            asyncio.get_running_loop().call_soon(ready)

        await self._run(self._layout(entries), self._keys(entries), keyboard, started)

    def _keys(self, entries: Entries) -> KeyBindings:
        buffer, chat = self._text_buffer, entries.chat

        def tab() -> None:
            """Completes or queues, judging by the typed text alone, so that the same text always does the same."""
            path_or_command = buffer.text.startswith("/") or "/" in word_before(buffer.document)
            if _shows_menu(buffer):
                buffer.complete_next()
            elif mention_before(buffer.document) is not None:
                get_app().create_background_task(_take_first_completion(buffer))
            elif path_or_command or not chat.active:
                _complete(buffer)
            elif buffer.text.strip():
                entries.enter(self._input.take(queue=True))

        def shift_tab() -> None:
            buffer.complete_previous() if _shows_menu(buffer) else entries.next_mode()

        def escape() -> None:
            if _shows_menu(buffer) and (not chat.active or mention_before(buffer.document) is not None):
                buffer.cancel_completion()
            else:
                entries.escape()

        def control_c() -> None:
            if buffer.text and not chat.active:
                self._input.take()
            entries.interrupt(may_leave=True)

        def control_b() -> None:
            entries.background() if chat.active else buffer.cursor_left()

        def leave_search(_: KeyPressEvent) -> None:
            stop_search()
            if chat.active:
                entries.interrupt(may_leave=False)

        meanings = {
            Keys.Tab: tab,
            Keys.BackTab: shift_tab,
            ESC: escape,
            Keys.ControlB: control_b,
            Keys.ControlC: control_c,
            Keys.ControlD: entries.end_of_input,
            Keys.ControlO: lambda: entries.enter(Entry("/output")),
        }
        keys = self._bindings(lambda entry: entries.enter(entry) if entry.text.strip() else None, meanings)
        keys.add(ESC, filter=~has_focus(buffer))(leave_search)
        return keys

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
        for choice in self._input.asking.hints if self._input.asking else ():
            if rows and len(rows[-1]) + len(choice) + 2 < self.width:
                rows[-1] += f"  {choice}"
            else:
                rows.append(f"  {choice}")
        kept = self._input.set_aside.text
        aside: list[Line] = [[("dim", f"  Your draft is kept: {one_line(kept, max(self.width - 24, 8))}")]]
        return [*([("yellow", row)] for row in rows), *(aside if kept else ())]

    def ask(self, dialog: Dialog | None) -> None:
        if dialog and self._dumb_terminal:
            self.screen.say(", ".join(dialog.hints))
        self._input.ask(dialog)
        self.refresh()

    def restore_input(self, entry: Entry) -> None:
        self._input.restore(entry)

    def clear(self) -> None:
        if self._app and not self._dumb_terminal:
            self._print_finished(self._app)
            self._output.print_above(self._app.renderer, "\n" * self._output.get_size().rows + "\x1b[H")
            self.refresh()


def _shows_menu(buffer: Buffer) -> bool:
    """A buffer has a `complete_state` as soon as it starts to look for completions."""
    return bool(buffer.complete_state and buffer.complete_state.completions)


def _candidates(buffer: Buffer, document: Document) -> list[Completion]:
    return list(buffer.completer.get_completions(document, CompleteEvent(completion_requested=True)))


async def _take_first_completion(buffer: Buffer) -> None:
    """`start_completion` would do nothing while the search that typing began is still running."""
    document = buffer.document
    if (found := await start_thread(lambda: _candidates(buffer, document))) and buffer.document == document:
        buffer.complete_state = CompletionState(document, found)
        buffer.complete_next()


def _complete(buffer: Buffer) -> None:
    """As a shell does: all that the candidates share, and then the menu."""
    found = _candidates(buffer, buffer.document)
    buffer.insert_text(get_common_complete_suffix(buffer.document, found), fire_event=False)
    if len(found) > 1:
        buffer.start_completion()
