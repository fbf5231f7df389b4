"""What each key means. All others are prompt_toolkit's Emacs keys."""

from collections.abc import Callable, Coroutine
from typing import Any

from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import CompleteEvent, Completion, get_common_complete_suffix
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.search import stop_search

from ....domain.tasks import start_thread
from .completion import mention_before, word_before
from .console import Entry
from .entries import Entries
from .input_text import InputText
from .keyboard import ESC, NEW_LINE


def bindings(
    entries: Entries, buffer: Buffer, input_text: InputText, suspend: Callable[[], Coroutine[Any, Any, None]]
) -> KeyBindings:
    keys, on_line, chat = KeyBindings(), has_focus(buffer), entries.chat

    def enter(_: KeyPressEvent) -> None:
        if buffer.document.char_before_cursor == "\\" and buffer.document.is_cursor_at_the_end:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif (entry := input_text.take()).text.strip():
            entries.enter(entry)

    def tab(event: KeyPressEvent) -> None:
        """Completes or queues, judging by the typed text alone, so that the same text always does the same."""
        path_or_command = buffer.text.startswith("/") or "/" in word_before(buffer.document)
        if _shows_menu(buffer):
            buffer.complete_next()
        elif mention_before(buffer.document) is not None:
            event.app.create_background_task(_take_first_completion(buffer))
        elif path_or_command or not chat.active:
            _complete(buffer)
        elif buffer.text.strip():
            entries.enter(input_text.take(queue=True))

    def shift_tab(_: KeyPressEvent) -> None:
        buffer.complete_previous() if _shows_menu(buffer) else entries.next_mode()

    def escape(_: KeyPressEvent) -> None:
        if _shows_menu(buffer) and (not chat.active or mention_before(buffer.document) is not None):
            buffer.cancel_completion()
        else:
            entries.escape()

    def control_c(_: KeyPressEvent) -> None:
        if buffer.text and not chat.active:
            input_text.take()
        entries.interrupt(may_leave=True)

    def control_b(_: KeyPressEvent) -> None:
        entries.background() if chat.active else buffer.cursor_left()

    def control_d(_: KeyPressEvent) -> None:
        entries.end_of_input()

    def control_o(_: KeyPressEvent) -> None:
        entries.enter(Entry("/output"))

    def leave_search(_: KeyPressEvent) -> None:
        stop_search()
        if chat.active:
            entries.interrupt(may_leave=False)

    meanings: dict[Keys, Callable[[KeyPressEvent], Any]] = {
        Keys.Enter: enter,
        Keys.Tab: tab,
        Keys.BackTab: shift_tab,
        Keys.ControlO: control_o,
        NEW_LINE: lambda _: buffer.insert_text("\n"),
        ESC: escape,
        Keys.ControlC: control_c,
        Keys.ControlB: control_b,
        Keys.ControlZ: lambda event: event.app.create_background_task(suspend()),
        Keys.BracketedPaste: lambda event: input_text.paste(event.data),
    }
    for key, meaning in meanings.items():
        keys.add(key, filter=on_line, eager=True)(meaning)
    keys.add(Keys.ControlD, filter=on_line & Condition(lambda: not buffer.text))(control_d)
    keys.add(ESC, filter=~on_line)(leave_search)
    buffer.on_text_insert.add_handler(lambda _: entries.typed())
    return keys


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
