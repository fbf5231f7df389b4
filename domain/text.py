"""Keeps other people's text from acting on a screen, or from hiding part of itself."""

import re
import unicodedata
from collections.abc import Sequence

_SUSPECT = re.compile(r"[^\t\n -~]")
_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_JOINERS = "\u200c\u200d"
_BLANK_LETTERS = "\u034f\u115f\u1160\u3164\uffa0"
_HIDDEN_KINDS = ("Cc", "Cf", "Cs", "Zl", "Zp")


def _spelled(character: str) -> str:
    if character == "\r":
        return "\\r"
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # a byte of a file name that is not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def visible(text: str, *, keep: str = "") -> str:
    """Spells out escape codes, direction marks and whatever else would not show as what it is."""

    def shown(found: re.Match[str]) -> str:
        character = found[0]
        hidden = unicodedata.category(character) in _HIDDEN_KINDS or character in _BLANK_LETTERS
        return _spelled(character) if hidden and character not in keep else character

    return _SUSPECT.sub(shown, text)


def one_line(text: str, limit: int = 4000) -> str:
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return visible(text).replace("\n", "\\n").replace("\t", " ")


def prose(text: str) -> str:
    """For answers, where joiners belong to emoji and to some scripts."""
    return visible(text.replace("\r\n", "\n"), keep=_JOINERS)


def output(text: str) -> str:
    """For what a command prints. Its colours are dropped, and a progress bar's updates become lines."""
    return prose(_ESCAPE_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def some_of(names: Sequence[str], limit: int = 40) -> str:
    """A list that says how many it leaves out."""
    return ", ".join(names[:limit]) + (f", and {len(names) - limit} more" if len(names) > limit else "")
