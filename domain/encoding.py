"""Turns the bytes of a user's file or input into text, through one call to charset-normalizer."""

import codecs
import math
from dataclasses import dataclass

BINARY_CHECK_LENGTH = 8192
"""As in git, a NUL this near the start makes a file binary."""

# Only stateless codecs, so that an edit can cut a file between any two characters.
_CODECS = "ascii utf_8 utf_16 utf_32 cp932 cp949 cp950 euc_jp gb18030 cp1250 cp1251 cp1252 cp1253 latin_1"


@dataclass(frozen=True, slots=True)
class Encoding:
    codec: str
    bom: bytes = b""

    def __str__(self) -> str:
        return f"{self.codec} with BOM" if self.bom else self.codec

    @property
    def legacy(self) -> bool:
        return not self.codec.startswith("utf-")

    def decode(self, data: bytes, errors: str = "replace") -> str:
        """The text, without its BOM."""
        return data.removeprefix(self.bom).decode(self.codec, errors)


UTF8 = Encoding("utf-8")


def detect(data: bytes) -> Encoding | None:
    """The encoding of `data`, or None if it is binary. UTF-8 is read as such, even with a few stray bytes."""
    from charset_normalizer import from_bytes  # imported late, since quick commands seldom need it

    # By default the library rejects text that looks odd, which includes much short UTF-8, and obeys any
    # `encoding=` in the text. With both turned off it lists each codec that decodes the bytes, best first.
    matches = from_bytes(data, threshold=math.inf, preemptive_behaviour=False, cp_isolation=[*_CODECS.split()])
    by_codec = {name: match for match in matches for name in match.could_be_from_charset}
    # UTF-8 wins if it is listed at all. Windows-1252, the commonest of the others, wins a tie.
    name = max(by_codec, key=lambda n: (n in ("ascii", "utf_8"), n == "cp1252" and not matches[0] < by_codec[n]))
    match = by_codec[name]
    if "\0" in str(match)[:BINARY_CHECK_LENGTH]:
        return None
    if not name.startswith(("ascii", "utf")) and _is_mostly_utf8(data):
        return Encoding("utf-8", codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b"")
    codec = codecs.lookup(name).name.replace("ascii", "utf-8")
    if codec in ("utf-16", "utf-32"):  # an edit needs the byte order, which the library does not report
        codec += "-le" if data[0] == 0xFF else "-be"
    return Encoding(codec, "\ufeff".encode(codec) if match.bom else b"")


def _is_mostly_utf8(data: bytes) -> bool:
    """The library drops UTF-8 at the first stray byte. Other encodings seldom form UTF-8's sequences by chance."""
    valid = data.decode(errors="ignore")
    return len(valid) - len(valid.encode("ascii", "ignore")) >= len(data) - len(valid.encode())


def decode(data: bytes) -> str:
    """`data` as text, for callers that never write it back."""
    return (detect(data) or UTF8).decode(data)
