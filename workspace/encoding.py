"""Telling text from binary, and which encoding a text is in.

A guess decides only how text is shown and how new characters are written: an edit copies all other bytes.
Every codec here is stateless, so that a file can be cut between any two characters.
"""

import codecs
import re
from dataclasses import dataclass

SNIFF_BYTES = 8192
STRAY = re.compile("[\udc00-\udcff]")
"""A byte that the encoding cannot read, as `Encoding.decode` gives it."""


def _escape(error: UnicodeError) -> tuple[str, int]:
    """Like `surrogateescape`, but also for the bytes below 0x80 that break UTF-16 and UTF-32."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("interlock-stray", _escape)


@dataclass(frozen=True, slots=True)
class Encoding:
    codec: str
    bom: bytes = b""

    def __str__(self) -> str:
        return f"{self.codec} with BOM" if self.bom else self.codec

    @property
    def legacy(self) -> bool:
        return not self.codec.startswith("utf-")

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "interlock-stray"

    def decode(self, data: bytes) -> str:
        """Decode bytes that follow the BOM. Never fails: each unreadable byte becomes one `STRAY`."""
        return data.decode(self.codec, self.errors)


UTF8 = Encoding("utf-8")
# UTF-32 comes first, because its little-endian BOM starts with UTF-16's.
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_MARKED = [Encoding(codec, "\ufeff".encode(codec)) for codec in ("utf-8", *_WIDE)]
_CONTROL = re.compile("[\0-\x06\x0e-\x19\x1c-\x1f]")
_DECLARATION = re.compile(
    rb"""\A(?:[^\n]{0,200}\n)?[ \t]*(?:\#|<\?xml|//|/\*|--|;|%)[^\n]{0,200}?coding[:=][ \t]*["']?([-\w]+)"""
    rb"""|<meta[^>]{1,100}charset=["']?([-\w]+)"""
)
_DECLARABLE = re.compile(r"iso8859-\d+|cp(125\d|437|85\d|866|874|932|949|950)|koi8-[ru]|euc_(jp|kr)|gb18030|big5hkscs")
_SUPERSETS = {"shift_jis": "cp932", "gbk": "gb18030", "gb2312": "gb18030", "big5": "cp950", "euc_kr": "cp949"}

# The bytes of each standard's everyday characters. Earlier ones win ties: their ranges lie inside the later ones'.
_EVERYDAY = {
    "cp932": re.compile(rb"[\x81-\x83\x87-\x98\xed\xee\xfa-\xfc].", re.DOTALL),
    "cp949": re.compile(rb"[\xa1\xb0-\xc8][\xa1-\xfe]"),
    "euc_jp": re.compile(rb"[\xa1\xa3-\xa5\xb0-\xcf][\xa1-\xfe]"),
    "gb18030": re.compile(rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]"),
    "cp950": re.compile(rb"[\xa1\xa4-\xc6].", re.DOTALL),
}
_ACCENTS = {
    "cp1252": ("àâçéèêëîïôùûüœ", "äöüßé", "áéíóúñü¿¡ºª", "áàâãçéêíóôõúºª", "àèéìòù", "åäöæøé"),
    "cp1250": ("ąćęłńóśźż", "áčďéěíňóřšťúůýžľôä", "áéíóöőúüű", "čćđšž", "ăâîşţ"),
    "iso8859-2": ("ąćęłńóśźż", "áčďéěíňóřšťúůýžľôä"),
    "cp1254": ("çğıöşüâ",),
}
_PUNCTUATION = "‘’“”„–—…•€£©®°±§«»·×µ™\xa0"
_FREQUENT = {
    "cp1251": "оеаинтсрвлкмі",
    "koi8-r": "оеаинтсрвлкм",
    "cp866": "оеаинтсрвлкм",
    "cp1253": "αοιετσνηυρπκάέίό",
    "cp1255": "יוהלארתבמש",
    "cp1256": "اليمونرتبة",
}


def detect(data: bytes) -> Encoding | None:
    """The encoding of a file's bytes, or None if it is binary."""
    head = data[:SNIFF_BYTES]
    for encoding in _MARKED:
        if data.startswith(encoding.bom):
            return None if "\0" in encoding.decode(head) else encoding
    if b"\0" in head:
        return _wide(head)
    if data.isascii():
        return (_declared(head) if b"coding" in head or b"charset" in head else None) or UTF8
    if _strictly(data, "utf-8") is not None:
        return UTF8
    if len(_CONTROL.findall(head.decode("latin-1"))) > max(1, len(head) // 50):
        return None
    return _guess(data)


def _strictly(data: bytes, codec: str, *, final: bool = True) -> str | None:
    try:
        return codecs.getincrementaldecoder(codec)().decode(data, final)
    except UnicodeError:
        return None


def _wide(head: bytes) -> Encoding | None:
    """UTF-16 or UTF-32 with no BOM: it reads as clean text, and is nearly all ASCII or has lines."""
    best, best_share = None, 0.0
    for codec in _WIDE:
        text = _strictly(head, codec, final=len(head) < SNIFF_BYTES)
        if not text or len(text) < 2 or _CONTROL.search(text):
            continue
        share = len(text.encode("ascii", "ignore")) / len(text)
        # ASCII with a NUL here and there also reads as UTF-16, as lines of Chinese.
        lines = "\n" in text and (share > 0.5 or not head.isascii())
        printable = sum(map(str.isprintable, "".join(text.split()))) >= 0.98 * len("".join(text.split()))
        if share > best_share and printable and (share >= 0.8 or lines):
            best, best_share = Encoding(codec), share
    return best


def _declared(head: bytes) -> Encoding | None:
    found = _DECLARATION.search(head[:1024])
    try:
        codec = codecs.lookup((found[1] or found[2]).decode()).name if found else ""
    except LookupError:
        return None
    codec = _SUPERSETS.get(codec, codec)
    return Encoding(codec) if _DECLARABLE.fullmatch(codec) else None


def _guess(data: bytes) -> Encoding:
    """The encoding of text that is not valid UTF-8."""
    readable = data.decode("utf-8", "ignore")
    strays = len(data) - len(readable.encode())
    sound = len(readable) - len(readable.encode("ascii", "ignore"))
    if sound > 2 * strays:
        return UTF8
    if declared := _declared(data):
        return declared
    sample = _sample(data)
    if codec := _east_asian(sample):
        return Encoding(codec)
    if sound >= strays:
        return UTF8
    high = len(sample) - len(sample.decode("ascii", "ignore"))
    in_words = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    return Encoding(_latin(sample) if in_words < high / 2 else _other_script(sample))


def _sample(data: bytes) -> bytes:
    """The first lines that are not ASCII. Edits to plain lines thus never change the guess."""
    sample = bytearray()
    for found in re.finditer(rb"[A-Za-z]?[\x80-\xff][^\r\n]{0,8192}", data):
        sample += found[0] + b"\n"
        if len(sample) > SNIFF_BYTES:
            break
    return bytes(sample)


def _east_asian(sample: bytes) -> str | None:
    scores = {codec: _everyday_share(sample, codec) for codec in _EVERYDAY}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= 0.7 else None


def _everyday_share(sample: bytes, codec: str) -> float:
    text = Encoding(codec).decode(sample)
    # One character alone beside a letter is more likely an accent or an apostrophe that swallowed the next byte.
    runs = re.findall(r"[^\0-\x7f]{2,}|(?<![A-Za-z])[^\0-\x7f](?![A-Za-z])", text)
    everyday = sum(_EVERYDAY[codec].fullmatch(each.encode(codec, "ignore")) is not None for each in "".join(runs))
    total = len(text) - len(text.encode("ascii", "ignore"))
    share = (everyday - 2 * len(STRAY.findall(text))) / max(total, 1)
    # Chinese can pass for Korean or Japanese, but it has neither spaces between words nor kana.
    if codec == "cp949" and total > 6 and not re.search("[가-힣] +[가-힣]", text):
        return share - 0.02
    if codec == "euc_jp" and not re.search("[ぁ-ヶ]", text):
        return share - 0.01
    return share


def _latin(sample: bytes) -> str:
    """The code page in which the accents fit one language best. Western European wins ties."""

    def fit(codec: str) -> int:
        marks = [each.lower() for each in Encoding(codec).decode(sample) if not each.isascii()]
        best = max(sum(mark in accents or mark in _PUNCTUATION for mark in marks) for accents in _ACCENTS[codec])
        # A file in several Western languages fits none of them, so another code page must fit all but perfectly.
        return best if codec == "cp1252" or best >= 0.95 * len(marks) else 0

    codec = max(_ACCENTS, key=fit)
    return codec if _strictly(sample, codec) is not None else "iso8859-1"


def _other_script(sample: bytes) -> str:
    def fit(codec: str) -> float:
        letters = [each for each in Encoding(codec).decode(sample) if not each.isascii()]
        return sum(each in _FREQUENT[codec] for each in letters) / len(letters)

    codec = max(_FREQUENT, key=fit)
    if fit(codec) >= 0.55:
        return codec
    from charset_normalizer import from_bytes

    candidates = [*_FREQUENT, *_EVERYDAY, "cp874", "iso8859_5", "cp437", "cp1252"]
    match = from_bytes(sample, cp_isolation=candidates, preemptive_behaviour=False).best()
    return codecs.lookup(match.encoding).name if match else _latin(sample)
