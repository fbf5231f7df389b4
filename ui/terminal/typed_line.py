"""Edits one line at a prompt. The kernel's own editing erases a byte or a column, not a character, and hides Esc."""

import codecs
import re
import termios
from collections.abc import Generator
from contextlib import contextmanager, suppress

from rich.cells import cell_len

from ...domain.text import visible

ESC = "\x1b"
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)|[^\x00-\x1f\x7f]+|.", re.DOTALL)
_LOCAL_MODES, _CONTROL_CHARACTERS = 3, 6


@contextmanager
def key_by_key(fd: int) -> Generator[None]:
    """Drops what was typed before. Ctrl+C and Ctrl+Z still send their signals."""
    before = None
    with suppress(termios.error):
        before, modes = termios.tcgetattr(fd), termios.tcgetattr(fd)
        modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
        modes[_CONTROL_CHARACTERS][termios.VMIN], modes[_CONTROL_CHARACTERS][termios.VTIME] = 1, 0
        termios.tcsetattr(fd, termios.TCSANOW, modes)
        termios.tcflush(fd, termios.TCIFLUSH)
    try:
        yield
    finally:
        with suppress(termios.error):
            if before:
                termios.tcsetattr(fd, termios.TCSANOW, before)


class TypedLine:
    def __init__(self) -> None:
        self._characters: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.end_of_input = False

    @property
    def text(self) -> str:
        return "".join(self._characters)

    @property
    def ended(self) -> bool:
        return self._characters[-1:] == ["\n"]

    def feed(self, data: bytes) -> str:
        """Returns what to echo."""
        return "".join(map(self._press, _KEY.findall(self._decoder.decode(data))))

    def _press(self, key: str) -> str:
        if key in ("\x7f", "\b"):
            return self._erase(1)
        if key == "\x15":  # Ctrl+U
            return self._erase(len(self._characters))
        if key == "\x17":  # Ctrl+W
            return self._erase(len(self._characters) - self.text.rstrip().rfind(" ") - 1)
        if key == "\x04":  # Ctrl+D
            self.end_of_input = not self._characters
        elif key in ("\n", "\t") or key >= " ":
            self._characters += key
            return _shown(key)
        return ""

    def _erase(self, count: int) -> str:
        erased = self._characters[len(self._characters) - count :]
        del self._characters[len(self._characters) - len(erased) :]
        return "\b \b" * cell_len(_shown("".join(erased)))


def _shown(text: str) -> str:
    return visible(text.replace("\t", " "), keep="\n")
