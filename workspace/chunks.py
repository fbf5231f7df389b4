"""Cuts a stream into chunks at places that its content chooses, so that an insertion changes few of them."""

import zlib
from collections.abc import Iterable, Iterator

MIN_BYTES, MAX_BYTES = 512 << 10, 1536 << 10
_MAX_LINES = 50_000


def chunks_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        rest += block
        while len(rest) > MAX_BYTES:
            cut = _cut(rest)
            yield rest[:cut]
            rest = rest[cut:]
    yield rest


def _cut(data: bytes) -> int:
    """After the line with the highest checksum. A rolling hash would do too, but Python computes one far too slowly."""
    first, *lines = data[MIN_BYTES:MAX_BYTES].split(b"\n", _MAX_LINES)
    if not (sums := list(map(zlib.crc32, lines[:-1]))):
        return MAX_BYTES
    count = sums.index(max(sums)) + 1
    return MIN_BYTES + len(first) + 1 + sum(map(len, lines[:count])) + count
