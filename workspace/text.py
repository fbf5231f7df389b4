"""A file's text as the model sees it, and changes to that text that leave every other byte alone."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..domain.encoding import Encoding, detect
from ..domain.errors import CallError
from ..domain.files import Entry
from .align import changed_blocks, common_ends
from .blobs import Blobs

MAX_TEXT_BYTES = 20_000_000
"""The largest file that is edited, or compared line by line."""

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_END = re.compile(r"\r\n|\r|\n")


class Patch(NamedTuple):
    """Characters `start:end` of a document's text become `text`."""

    start: int
    end: int
    text: str


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, a form feed or U+2028 ends no line."""
    return _LINE.findall(text)


def normalize_newlines(text: str) -> str:
    """Text as the model sees it: every line ends in `\\n`."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def text_of(entry: Entry | None, blobs: Blobs) -> str:
    """A saved file's plain text; empty if there was no file."""
    if entry is None:
        return ""
    data = blobs.get(entry.digest) if entry.digest is not None and entry.size <= MAX_TEXT_BYTES else None
    encoding = None if data is None else detect(data)
    if data is None or encoding is None:
        raise CallError("This is not a text file of a size that can be edited.")
    return Document(data, encoding).text


def patches_between(old: str, new: str) -> list[Patch]:
    """Small patches that turn `old` into `new`, so that what they share keeps its bytes."""
    before, after = split_lines(old), split_lines(new)
    offsets = [0, *accumulate(map(len, before))]
    patches: list[Patch] = []
    for start, end, new_start, new_end in changed_blocks(before, after):
        if end - start == new_end - new_start:
            for index in range(start, end):
                patches += _trimmed(offsets[index], before[index], after[index - start + new_start])
        else:
            patches += _trimmed(offsets[start], "".join(before[start:end]), "".join(after[new_start:new_end]))
    return patches


def _trimmed(offset: int, old: str, new: str) -> Iterator[Patch]:
    """The patch from `old` to `new` without their common start and end, if they differ."""
    if old != new:
        head, tail = common_ends(old, new)
        yield Patch(offset + head, offset + len(old) - tail, new[head : len(new) - tail])


class Document:
    """A file's bytes together with their plain text."""

    def __init__(self, data: bytes, encoding: Encoding) -> None:
        self.data = data
        self.encoding = encoding
        self._decoded = encoding.decode(data)
        self.text = normalize_newlines(self._decoded)

    def incoming(self, text: str) -> str:
        """The model's text, ready for `patched`. A file with no line end yet takes the ones that it is given."""
        return text.replace("\r\n", "\n") if "\n" in self.text else text

    def patched(self, patches: Iterable[Patch]) -> bytes:
        """The bytes with these patches, which are in order. Raises UnicodeEncodeError for text that does not fit."""
        decoded, codec = self._decoded, self.encoding.codec
        pairs = [found.start() - count for count, found in enumerate(re.finditer("\r\n", decoded))]
        counts = {"\n": decoded.count("\n") - len(pairs), "\r\n": len(pairs), "\r": decoded.count("\r") - len(pairs)}
        usual = max(counts, key=counts.__getitem__)
        mixed = sum(count > 0 for count in counts.values()) > 1
        pieces: list[bytes] = []
        character, byte = 0, len(self.encoding.bom)
        line_end = -1
        for patch in patches:
            start, end = (offset + bisect_left(pairs, offset) for offset in (patch.start, patch.end))
            kept = self._skip(byte, decoded[character:start])
            ending = usual
            if mixed and "\n" in patch.text:
                # New lines end as the line that they join does. A lone CR is not copied.
                if line_end < start:
                    found = _END.search(decoded, start)
                    line_end = found.start() if found else len(decoded)
                nearby = _END.match(decoded, line_end)
                ending = nearby[0] if nearby and nearby[0] != "\r" else usual
            text = _with_ends(patch.text, _END.findall(decoded, start, end), ending)
            pieces += [self.data[byte:kept], _encoded(text, codec)]
            character, byte = end, self._skip(kept, decoded[start:end])
        return self.encoding.bom + _joined([*pieces, self.data[byte:]], codec)

    def misread(self, patches: Sequence[Patch], data: bytes) -> tuple[str, str] | None:
        """A new character that would read back from the patched `data` as another, and that other one.

        A legacy encoding is a guess, which new characters can change. That counts only if old ones stay beside them.
        """
        added = "".join(patch.text for patch in patches)
        if not self.encoding.legacy or added.isascii():
            return None
        kept = zip((0, *(patch.end for patch in patches)), (*(patch.start for patch in patches), None), strict=True)
        if all(self.text[start:end].isascii() for start, end in kept):
            return None
        read = (detect(data) or self.encoding).decode(added.encode(self.encoding.codec))
        return next((pair for pair in zip(added, read, strict=False) if pair[0] != pair[1]), None)

    def _skip(self, byte: int, text: str) -> int:
        """Where `text`, which was decoded from `byte` on, ends. Some codecs read two spellings as one character."""
        try:
            raw = text.encode(self.encoding.codec)
            if self.data.startswith(raw, byte):
                return byte + len(raw)
        except UnicodeEncodeError:
            pass
        if len(text) > 1:
            half = len(text) // 2
            return self._skip(self._skip(byte, text[:half]), text[half:])
        widths = (width for width in (4, 3, 2, 1) if self.encoding.decode(self.data[byte : byte + width]) == text)
        return byte + next(widths, 1)


def _with_ends(text: str, replaced: list[str], ending: str) -> str:
    """Give the lines the ends of those that they replace, and any further ones `ending`."""
    *lines, last = text.split("\n")
    ends = [*replaced, *[ending] * (len(lines) - len(replaced))]
    return (
        "".join(
            line + ("\r\n" if end == "\n" and not line and index and ends[index - 1] == "\r" else end)
            for index, (line, end) in enumerate(zip(lines, ends, strict=False))
        )
        + last
    )


def _encoded(text: str, codec: str) -> bytes:
    raw = text.encode(codec)
    if raw.decode(codec, "replace") != text:
        # Some codecs quietly write a look-alike in place of a character that they lack.
        at = next((at for at, each in enumerate(text) if each.encode(codec).decode(codec, "replace") != each), 0)
        raise UnicodeEncodeError(codec, text, at, at + 1, "no exact form")
    return raw


def _joined(pieces: list[bytes], codec: str) -> bytes:
    """Join the pieces. Where a CR meets an LF they would read as one line end, so a second CR keeps them two."""
    cr, lf = "\r".encode(codec), "\n".encode(codec)
    joined = bytearray()
    for piece in pieces:
        if joined.endswith(cr) and piece.startswith(lf):
            joined += cr
        joined += piece
    return bytes(joined)
