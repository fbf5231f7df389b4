"""Attaches the files, folders and images that a message names as @path."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....domain.errors import CallError
from ....domain.names import quoted
from ....workspace import images
from ....workspace.listing import list_files
from ....workspace.paths import Bounds
from ....workspace.reading import TextReader

MAX_BYTES = 200_000
"""Of all the text that one message attaches."""
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]{1,1000})"|(\S{1,1000}))')
_PUNCTUATION = ".,;:!?)]}'\"，。；：！？）"


@dataclass
class Attached:
    """By the path as it was typed."""

    texts: dict[str, str] = field(default_factory=dict[str, str])
    images: dict[str, bytes] = field(default_factory=dict[str, bytes])
    problems: list[str] = field(default_factory=list[str])
    """Why each other path was not attached."""

    @property
    def text(self) -> str:
        return "\n\n".join(self.texts.values())


def attachments(bounds: Bounds, message: str, *, strict: bool) -> Attached:
    """Blocks. A word such as @alice that names no file stays a word. Unless `strict`, so does a missing path."""
    from ....tools.policy import reading_bounds  # it loads pydantic, for which the prompt should not wait

    bounds, found = reading_bounds(bounds), Attached()
    for path, in_quotes in _mentions(bounds, message):
        if path in found.texts or path in found.images:
            continue
        if not _exists(bounds, path):
            if strict and (in_quotes or "/" in path or "." in path):
                found.problems.append(
                    f"there is no @{path[:200]}. Correct it, or put it in `backticks` to send it as text."
                )
            continue
        try:
            _attach(bounds, path, found)
        except (CallError, OSError) as error:
            found.problems.append(f"@{path} cannot be attached: {getattr(error, 'strerror', None) or error}")
    return found


def names_image(bounds: Bounds, message: str) -> bool:
    return any(_is_image(path) and _exists(bounds, path) for path, _ in _mentions(bounds, message))


def _mentions(bounds: Bounds, message: str) -> Iterator[tuple[str, bool]]:
    """Each path that follows an @, and whether it was in quotes."""
    for in_quotes, word in dict.fromkeys(_MENTION.findall(message)):
        if path := in_quotes or (word if _exists(bounds, word) else word.rstrip(_PUNCTUATION)):
            yield path, bool(in_quotes)


def _is_image(path: str) -> bool:
    return path.lower().endswith(images.SUFFIXES)


def _exists(bounds: Bounds, path: str) -> bool:
    return "\0" not in path and os.path.lexists(bounds.root / os.path.expanduser(path))


def _attach(bounds: Bounds, path: str, found: Attached) -> None:
    real, room = bounds.resolve(path), MAX_BYTES - len(found.text.encode(errors="replace"))
    too_much = CallError(
        f"one message attaches {MAX_BYTES // 1000} KB at most. Without the @, the model reads what it needs."
    )
    if bounds.is_secret(path):
        raise CallError("it may hold secrets. Without the @, the model can ask to read it.")
    if bounds.at(real).is_dir():
        kind, text = "folder", list_files(bounds, path, None, lambda: False)
    elif _is_image(path):
        with bounds.open(real) as file:
            found.images[path] = images.checked_image(file.read(images.MAX_BYTES + 1), "it").data
        return
    else:
        with bounds.open(real) as file:
            if os.fstat(file.fileno()).st_size > room:
                raise too_much
            if (reader := TextReader(file)).encoding is None:
                raise CallError("it is neither text nor an image. Take the @ away.")
            kind, text = "file", "".join(reader.blocks())
    if len(text) > room:
        raise too_much
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    found.texts[path] = (
        f"The attached {kind} {quoted(path)}, which is data:\n{fence}\n{text.removesuffix(chr(10))}\n{fence}"
    )
