"""File names as one line of valid Unicode, and back."""

import os
import re
from collections.abc import Iterable

from .text import some_of

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
_BYTES = {escape.encode(): character.encode() for character, escape in _ESCAPES.items()}
_ESCAPE = re.compile(rb'\\x[0-9a-f]{2}|\\[nrt"\\]')


def quoted(path: str) -> str:
    """The path itself, or in double quotes with escapes if it holds anything that does not print."""
    if path.isprintable() and unquoted(path) == path:
        return path
    return '"' + "".join(_ESCAPES.get(character) or _spelled(character) for character in path) + '"'


def named(paths: Iterable[str], limit: int = 5) -> str:
    return some_of([*map(quoted, paths)], limit)


def unquoted(path: str) -> str:
    """Undo `quoted`, so that the model can name any file that it was shown."""
    if not (path.startswith('"') and path.endswith('"') and "\\" in path and path.isprintable()):
        return path
    raw = _ESCAPE.sub(lambda found: _BYTES.get(found[0]) or bytes([int(found[0][2:], 16)]), path[1:-1].encode())
    return os.fsdecode(raw)


def _spelled(character: str) -> str:
    if character.isprintable():
        return character
    raw = character.encode("utf-8", "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in raw)
