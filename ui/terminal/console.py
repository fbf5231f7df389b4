"""Where entries come from: a terminal's input line, or a pipe."""

import re
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from .dialog import Dialog
from .screen import Screen


@dataclass(frozen=True)
class Entry:
    """One thing that the person entered."""

    text: str
    dialog: Dialog | None = None
    """What the line asked while this was typed. It can decide nothing else, however late it is handled."""
    pasted: bool = False
    queue: bool = False
    begun_at: str | None = None
    """When its first key was typed. It cannot be meant for a call that started later."""

    @property
    def is_block(self) -> bool:
        """Pasted lines are somebody's text, in which a leading / or ! is no command, unless they edit a message."""
        return self.pasted and "\n" in self.text.strip() and not self.text.startswith("/queue edit ")


def is_command(text: str) -> bool:
    """True for a slash command. A path is none, and a leading space makes any text a message."""
    return bool(re.match(r"/[\w?:-]*(\s|$)", text))


def is_shell_command(text: str) -> bool:
    """`![` starts a Markdown image."""
    return text.startswith("!") and not text.startswith("![")


class Console:
    """The defaults suit a pipe, which has no input line and is never redrawn."""

    screen: Screen
    interactive = False
    """A pipe's lines were written beforehand, so it can neither correct a message nor answer an unforeseen question."""

    @property
    def width(self) -> int | None:
        """None where text is neither wrapped nor formatted."""

    def ask(self, dialog: Dialog | None) -> None:
        """Shows the dialog's prompt, or with None stops asking."""

    def restore_input(self, entry: Entry) -> None:
        """Puts a message that could not be sent back on the input line."""

    def clear(self) -> None:
        """Clears the screen. The scrollback stays."""

    def refresh(self) -> None:
        """Redraws the input line and the status."""

    def suspended(self) -> AbstractAsyncContextManager[None]:
        """Hands the terminal to another program, such as an editor, for the duration."""
        return nullcontext()
