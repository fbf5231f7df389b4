"""The text on the input line, and which request it may decide."""

import asyncio
import re
from collections.abc import Callable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from ...domain.plain import stamp
from ...domain.states import RequestKind
from ..present.words import counted
from .console import Entry
from .dialog import Dialog

QUIET_S = 0.5
"""How long the keyboard must rest, with an approval on the screen, before a key can answer it."""
_SHOWN_LINES, _SHOWN_CHARS, _EDITABLE_CHARS = 10, 1000, 20_000
_FOLDED = re.compile(r"\[paste \d+: [\d,]+ \w+\]")


class InputText:
    def __init__(self, buffer: Buffer, *, behind: Callable[[], bool]) -> None:
        """`behind` says that the terminal has yet to show some of what was printed."""
        self._text_buffer, self._behind = buffer, behind
        self.asking: Dialog | None = None
        self._next_dialog: Dialog | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.set_aside = Document()
        """The message that was being typed when a request took the line. It comes back afterwards."""
        self._pasted = False
        self._begun_at: str | None = None
        self._pastes: dict[str, str] = {}
        self._taken_pastes: list[str] = []
        buffer.on_text_changed += self._changed

    def _changed(self, _: Buffer) -> None:
        self._pasted = self._pasted and bool(self._text_buffer.text)
        self._begun_at = (self._begun_at or stamp()) if self._text_buffer.text else None

    def ask(self, dialog: Dialog | None) -> None:
        request, asked = dialog and dialog.request, self.asking and self.asking.request
        same = bool(request and asked and request.id == asked.id)
        self._next_dialog = None
        if not same:
            self.asking = None
            self._put_back()
        if request is None or same or request.kind is RequestKind.REVIEW:
            self.asking = dialog  # these share the line: whatever is not one of their choices is a message
        elif request.kind is RequestKind.QUESTION and not self._text_buffer.text:
            self.asking = dialog
        else:
            self._next_dialog = dialog
        self.key_arrived()

    def key_arrived(self) -> None:
        """Restarts the wait before a request takes the line: someone who is still typing has not read it."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(QUIET_S, self._take_line) if self._next_dialog else None

    def _take_line(self) -> None:
        if self._behind():
            self.key_arrived()
            return
        self.asking, self._next_dialog, self.set_aside = self._next_dialog, None, self._text_buffer.document
        self._text_buffer.reset()
        self._text_buffer.on_text_changed.fire()

    def _put_back(self) -> None:
        if kept := self.set_aside.text:
            self._text_buffer.document = (
                Document(f"{kept} {self._text_buffer.text}") if self._text_buffer.text else self.set_aside
            )
        self.set_aside = Document()

    def paste(self, text: str) -> None:
        """A long paste stands on the line as a short label, so that its size costs nothing at each key."""
        self._text_buffer.insert_text(self._folded(text))
        self._pasted = True

    def _folded(self, text: str) -> str:
        lines = text.removesuffix("\n").count("\n") + 1
        if lines <= _SHOWN_LINES and len(text) <= _SHOWN_CHARS:
            return text
        size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
        self._pastes[label := f"[paste {len(self._pastes) + 1}: {size}]"] = text
        return label

    def restore(self, entry: Entry) -> None:
        """Puts it in front of what was typed since. Only a very long one is folded, since a label cannot be edited."""
        text = entry.text
        for paste in self._taken_pastes:
            if len(text) > _EDITABLE_CHARS and paste in text:
                text = text.replace(paste, self._folded(paste))
        text = self._folded(text) if len(text) > _EDITABLE_CHARS else text
        self._text_buffer.document = Document(" ".join(filter(None, [text, self._text_buffer.text])))
        self._pasted = self._pasted or (entry.pasted and bool(text))

    def take(self, *, queue: bool = False) -> Entry:
        text = _FOLDED.sub(lambda label: self._pastes.get(label[0], label[0]), self._text_buffer.text)
        entry = Entry(text, None if queue else self.asking, self._pasted, queue, self._begun_at)
        if text.strip() and (entry.dialog is None or len(text.split()) > 1 or text.startswith("/")):
            self._text_buffer.history.append_string(text)
        self._text_buffer.reset()
        self._pasted, self._begun_at, self._taken_pastes = False, None, [*self._pastes.values()]
        if not self.set_aside.text:
            self._pastes.clear()
        return entry

    def keep(self) -> None:
        """Saves unsent text to the history, where the next chat finds it."""
        self.ask(None)
        self.take()
