"""Reading one file for the model, in bounded time and space."""

import codecs
import io
import os
import stat
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import PurePosixPath
from typing import BinaryIO

from ..domain.encoding import BINARY_CHECK_LENGTH, UTF8, Encoding, detect
from ..domain.errors import CallError
from ..domain.messages import Image
from ..domain.names import quoted
from .images import MAX_BYTES, SUFFIXES, checked_image
from .paths import Bounds
from .text import MAX_TEXT_BYTES

MAX_LINES = 2000
MAX_LINE_CHARACTERS = 2000
MAX_CHARACTERS = 50_000
MAX_SEEK_SECONDS = 10
BLOCK_BYTES = 1 << 20


class TextReader:
    """An open file's plain text, in blocks. `encoding` is None if it is binary."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size
        self._head = file.read(BINARY_CHECK_LENGTH)
        self.encoding = self._detect()

    def _detect(self) -> Encoding | None:
        # Text with a NUL byte has a BOM, so a binary file need not be read any further.
        if b"\0" in self._head and not (_detect_prefix(self._head[:8]) or UTF8).bom:
            return None
        if self.size > MAX_TEXT_BYTES:
            self._head += self._file.read(BLOCK_BYTES)
            return _detect_prefix(self._head)
        # A file that can be edited is judged whole, as an edit judges it, so that both see the same text.
        self._head += self._file.read(self.size)
        return detect(self._head)

    def blocks(self) -> Iterator[str]:
        encoding = self.encoding or UTF8
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding.codec)("replace"), True)
        data = self._head.removeprefix(encoding.bom)
        while data:
            following = self._file.read(BLOCK_BYTES)
            yield decoder.decode(data, final=not following)
            data = following


def _detect_prefix(head: bytes) -> Encoding | None:
    """The encoding of a file's first bytes, which may end up to three bytes into a character."""
    found = filter(None, (detect(head[: len(head) - cut]) for cut in range(4)))
    return min(found, key=lambda encoding: encoding.legacy, default=None)


def read_file(bounds: Bounds, path: str, offset: int | None, limit: int | None) -> str:
    """Numbered lines from line `offset` on, and how to get the rest."""
    with _opened(bounds, path) as (name, file):
        stream = TextReader(file)
        if stream.encoding is None:
            raise CallError(f"{name} is a binary file ({stream.size:,} bytes), so it has no text to show.")
        return _page(stream, name, offset or 1, min(limit or MAX_LINES, MAX_LINES))


def read_image(bounds: Bounds, path: str) -> tuple[str, Image] | None:
    """A caption and the picture, or None if the file is not named like one."""
    if not bounds.resolve(path).lower().endswith(SUFFIXES):
        return None
    with _opened(bounds, path) as (name, file):
        image = checked_image(file.read(MAX_BYTES + 1), name)
    return f"[{name} is an image ({image.media_type}, {len(image.data):,} bytes).]", image


@contextmanager
def _opened(bounds: Bounds, path: str) -> Generator[tuple[str, BinaryIO]]:
    real = bounds.resolve(path)
    name = quoted(real)
    try:
        # Merely opening a pipe or device can disturb whoever uses it.
        mode = os.stat(bounds.at(real)).st_mode
        if stat.S_ISDIR(mode):
            raise CallError(f"{name} is a folder. Use list_files.")
        if not stat.S_ISREG(mode):
            raise CallError(f"{name} is a pipe, socket or device, not a file that can be read.")
        with bounds.open(real) as file:
            yield name, file
    except (FileNotFoundError, NotADirectoryError):
        raise CallError(missing(bounds, real)) from None
    except OSError as error:
        raise CallError(f"{name} cannot be read: {error.strerror}.") from error


def missing(bounds: Bounds, real: str) -> str:
    """Say that a resolved path does not exist, and which names near it do."""
    if os.path.isabs(real):  # nobody has approved a look at the folder around it
        return f"{quoted(real)} does not exist."
    parts = PurePosixPath(real).parts
    depth = next((at for at in range(len(parts)) if not os.path.lexists(bounds.at("/".join(parts[: at + 1])))), None)
    near: list[str] = []
    if depth is not None:
        names: dict[str, str] = {}
        for side in bounds.sides("/".join(parts[:depth])):
            with suppress(OSError), os.scandir(side.joinpath(*parts[:depth])) as entries:
                names |= {entry.name.lower(): entry.name for entry in islice(entries, 5000)}
        near = ["/".join([*parts[:depth], names[key]]) for key in get_close_matches(parts[depth].lower(), names)]
    near = [quoted(path) for path in near if os.path.lexists(bounds.at(path)) and not bounds.in_state(path)]
    advice = f"Similar names: {', '.join(near)}." if near else "list_files shows what does."
    return f"{quoted(real)} does not exist. {advice}"


def _page(stream: TextReader, name: str, first: int, limit: int) -> str:
    width = MAX_CHARACTERS if limit == 1 else MAX_LINE_CHARACTERS
    shown: list[str] = []
    notes: list[str] = []
    room, cut = MAX_CHARACTERS, False
    for number, line in enumerate(_lines(stream, name, first, width), first):
        row = f"{number}\t{line[:width]}{' [line cut]' * (len(line) > width)}" if line is not None else ""
        if not row or len(shown) == limit or (shown and len(row) > room):
            notes.append(f"Lines {first}-{number - 1} of a {stream.size:,}-byte file. Read on with offset={number}.")
            break
        shown.append(row)
        room -= len(row) + 1
        cut = cut or len(line or "") > width
    if cut:
        notes.append(f"Lines are cut at {width:,} characters.{' limit=1 shows more of one.' * (limit > 1)}")
    if stream.encoding and stream.encoding.codec != "utf-8":
        notes.append(f"Read as {stream.encoding}; edits keep the encoding.")
    return "\n".join([*shown, *(f"[{note}]" for note in notes)]) if shown else f"[{name} is empty.]"


def _lines(stream: TextReader, name: str, first: int, width: int) -> Iterator[str | None]:
    """The lines from `first` on, each cut just past `width`. None means that the next one is too far to wait for."""
    deadline = time.monotonic() + MAX_SEEK_SECONDS
    number, line, passed = 1, "", 0
    for block in stream.blocks():
        ends = block.count("\n")
        if number + ends < first:
            if time.monotonic() > deadline:
                raise CallError(f"Line {first} is too far into {name} to reach quickly. Use a command such as tail.")
            number, line = number + ends, "" if block.endswith("\n") else block[-1:] or line
            continue
        start = 0
        while (end := block.find("\n", start)) >= 0:
            if number >= first:
                yield line + block[start : min(end, start + width + 1)]
            number, line, start, passed = number + 1, "", end + 1, 0
        line = (line + block[start : start + width + 1])[: width + 1]
        passed += len(block) - start
        if passed > MAX_TEXT_BYTES and number >= first:
            yield from (line, None)
            return
    total = number - (not line)
    if first > max(total, 1):
        raise CallError(f"{name} has {total} line{'s' * (total != 1)}, so offset={first} is past its end.")
    if line:
        yield line
