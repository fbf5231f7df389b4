"""Tells a paste from typing, even where the terminal does not mark it, and Esc from Alt."""

import re
from collections.abc import Callable
from select import select
from typing import TextIO

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

ESC, NEW_LINE = Keys.ControlF24, Keys.ControlF23
"""Keys that no keyboard has, which stand for Esc alone and for Alt+Enter or Shift+Enter."""
BURST_S = 0.04
"""Input with no gap this long is one burst. Nobody types Enter and more text that fast."""

_OPEN, _CLOSE = "\x1b[200~", "\x1b[201~"
_PASTE_CHARS = 256
_TEXT = re.compile(r"((?:(?<!\x1b)[\n\t]|[^\x00-\x1f\x7f])+)")
_TEXT_AFTER_BREAK = re.compile(r"[\n\t][^\n\t]")
_WITH_ALT = ("b", "f", "d", ".", Keys.Backspace, Keys.Left, Keys.Right)


class KeyboardInput(Vt100Input):
    def __init__(self, stdin: TextIO, on_key: Callable[[], None], stands_alone: Callable[[str], bool]) -> None:
        """A line that `stands_alone` does not make its burst a paste."""
        super().__init__(stdin)
        self.stdin_reader.errors = "replace"
        self._on_key, self._stands_alone = on_key, stands_alone
        self._keys: list[KeyPress] = []
        self._parser = Vt100Parser(self._keys.append)
        self._burst: list[str] = []

    def typed_ahead(self) -> list[KeyPress]:
        """The keys typed before the prompt appeared. They arrive together, but are not taken for a paste."""
        return self._parse(self._available(), guess=False)

    def read_keys(self) -> list[KeyPress]:
        data = self._available()
        self._on_key()
        if self._burst or len(data) > _PASTE_CHARS or not data.isprintable():
            self._burst.append(data)
            return self._end_burst() if data == "\x03" else []
        return self._parse(data)

    def flush_keys(self) -> list[KeyPress]:
        """Called after a gap of `BURST_S`."""
        self._burst = [burst] if (burst := "".join(self._burst)) else []
        if burst.rfind(_OPEN) > burst.rfind(_CLOSE) or self._readable():
            return []
        return self._end_burst()

    def _readable(self) -> bool:
        return not self.closed and bool(select([self.fileno()], [], [], 0)[0])

    def _available(self) -> str:
        parts = [self.stdin_reader.read(65536)]
        while parts[-1] and len(parts) < 64:
            parts.append(self.stdin_reader.read(65536))
        return "".join(parts)

    def _end_burst(self) -> list[KeyPress]:
        burst, self._burst = "".join(self._burst), []
        return self._parse(burst)

    def _parse(self, data: str, *, guess: bool = True) -> list[KeyPress]:
        first, *marked = data.replace("\r\n", "\n").replace("\r", "\n").split(_OPEN)
        self._unmarked(first, guess=guess)
        for part in marked:
            pasted, _, after = part.partition(_CLOSE)
            self._paste(pasted)
            self._unmarked(after, guess=guess)
        self._parser.flush()
        keys = _with_escapes_resolved(self._keys)
        self._keys.clear()
        return keys

    def _unmarked(self, data: str, *, guess: bool) -> None:
        pieces = _TEXT.split(data)
        for index, piece in enumerate(pieces):
            in_sequence = index > 0 and pieces[index - 1].endswith("\x1b") and len(piece) < _PASTE_CHARS
            if index % 2 and guess and not in_sequence and self._looks_pasted(piece):
                self._paste(piece.removesuffix("\n"))
                piece = "\n" if piece.endswith("\n") else ""
            self._parser.feed(piece.replace("\n", "\r"))

    def _paste(self, text: str) -> None:
        self._parser.flush()
        self._keys.append(KeyPress(Keys.BracketedPaste, text))

    def _looks_pasted(self, text: str) -> bool:
        lines = (line for line in text.split("\n") if not self._stands_alone(line))
        return len(text) > _PASTE_CHARS or bool(_TEXT_AFTER_BREAK.search("\n".join(lines)))


def _with_escapes_resolved(keys: list[KeyPress]) -> list[KeyPress]:
    """Alt sends Escape and one key. Escape before anything else was the Esc key, and what follows is kept."""
    resolved: list[KeyPress] = []
    for index, key in enumerate(keys):
        if key.key == Keys.Enter and resolved and resolved[-1].key == ESC:
            resolved[-1] = KeyPress(NEW_LINE, "")
        elif key.key == Keys.Enter and key.data.startswith("\x1b"):
            resolved.append(KeyPress(NEW_LINE, ""))
        elif key.key == Keys.Escape and not _is_alt(keys[index + 1 : index + 3]):
            resolved.append(KeyPress(ESC, ""))
        else:
            resolved.append(key)
    return resolved


def _is_alt(following: list[KeyPress]) -> bool:
    return bool(following) and following[0].key in _WITH_ALT and all(key.key == Keys.Escape for key in following[1:])
