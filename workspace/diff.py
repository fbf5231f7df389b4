"""A change as a unified diff. What lines cannot show is said in notes above the `---` line."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ..domain.diffs import ENCODING_CHANGED, MODE_CHANGED, RENAMED, Block
from ..domain.encoding import UTF8, Encoding, detect
from ..domain.errors import StoreError
from ..domain.files import PIPE, Change, Entry
from ..domain.names import quoted
from .align import changed_blocks
from .blobs import Blobs
from .text import MAX_TEXT_BYTES, split_lines

CONTEXT_LINES = 3
_END_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}


@dataclass(frozen=True, slots=True)
class _Side:
    """One side's content: text with its encoding, or the reason why it cannot be shown."""

    data: bytes = b""
    encoding: Encoding | None = None
    hidden: str | None = None

    @property
    def is_plain(self) -> bool:
        """Its lines are shown byte for byte."""
        return self.encoding in (None, UTF8) and b"\r" not in self.data

    def lines(self) -> list[str]:
        return split_lines(self.encoding.decode(self.data, "backslashreplace")) if self.encoding else []


def render(
    change: Change, blobs: Blobs, encoding: Encoding | None = None, *, old_path: str = "", guarded: bool = False
) -> str:
    """The diff of a change; empty only if nothing changed. `encoding` is given when the caller knows it.

    For a rename, the change's `before` is what stood at `old_path`. If the lines are not the whole change, a `guarded`
    diff starts with a header that makes `git apply` fail, where it would pass over the rest in silence.
    """
    before, after = change.before, change.after
    if before == after and not old_path:
        return ""
    if change.bundle:
        return remark_on(change.path, change.bundle.target or "", guarded=guarded)
    notes = list(_entry_notes(before, after))
    hunks, exact = list[str](), True
    if _content(before) != _content(after):
        old, new = _sides(_load(before, blobs), _load(after, blobs), encoding)
        notes += _content_notes(old, new)
        exact = old.is_plain and new.is_plain
        # Against content that cannot be shown, old lines would look deleted although they may still be there.
        if not new.hidden:
            old_lines, new_lines = old.lines(), new.lines()
            # A legacy codec may read two spellings as one character, so there the bytes are compared.
            by_bytes = old.encoding is not None and old.encoding.legacy and old.encoding == new.encoding
            keys = (old.data.splitlines(True), new.data.splitlines(True)) if by_bytes else (old_lines, new_lines)
            if list(map(len, keys)) != [len(old_lines), len(new_lines)]:
                keys = (old_lines, new_lines)
            hunks = list(_hunks(old_lines, new_lines, *keys))
        if not hunks and not notes:
            notes.append("the bytes changed, but they read as the same text")
    if old_path:
        notes.insert(0, RENAMED + quoted(old_path))
    names = _header(change.path, before is not None, after is not None, old_path)
    guard = _guard(change.path) if guarded and (notes or not exact) else []
    return _joined([*guard, *notes, *names, *hunks])


def between(before: str, after: str, path: str) -> str:
    """The diff of two texts; empty if they are equal."""
    old, new = split_lines(before), split_lines(after)
    return _joined([*_header(path, True, True), *_hunks(old, new, old, new)]) if before != after else ""


def remark_on(path: str, remark: str, *, guarded: bool = False) -> str:
    """A diff that only says something about a path."""
    return _joined([*_guard(path) * guarded, remark, *_header(path, True, True)])


def counts(diff: str) -> tuple[int, int]:
    """How many lines one file's diff adds, and how many it removes."""
    hunks = diff.partition("\n@@ ")[2]
    return hunks.count("\n+"), hunks.count("\n-")


def _joined(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"


def _guard(path: str) -> list[str]:
    """How git itself says that two files differ in a way that it does not show."""
    old, new = quoted(f"a/{path}"), quoted(f"b/{path}")
    return [f"diff --git {old} {new}", "index 0000000..0000000", f"Files {old} and {new} differ"]


def _header(path: str, existed: bool, exists: bool, old_path: str = "") -> list[str]:
    return [
        f"--- {quoted(f'a/{old_path or path}') if existed else '/dev/null'}",
        f"+++ {quoted(f'b/{path}') if exists else '/dev/null'}",
    ]


def _content(entry: Entry | None) -> Hashable:
    return (entry.size, entry.digest, entry.stamp) if entry is not None and entry.kind == "file" else None


def _described(entry: Entry) -> str:
    if entry.kind == "symlink":
        return f"symlink to {quoted(entry.target or '')}"
    if entry.kind == "file":
        return f"{'file' if entry.size else 'empty file'}, mode {entry.mode:o}"
    if entry.kind == "folder":
        return "folder"
    return "named pipe" if entry.stamp == PIPE else "socket" if entry.is_socket else "special file"


def _entry_notes(before: Entry | None, after: Entry | None) -> Iterator[str]:
    if before is None or after is None:
        for word, entry in (("new", after), ("deleted", before)):
            # The header says all there is to say about an ordinary file.
            if entry is not None and (entry.kind != "file" or not entry.size or entry.mode & 0o7111):
                yield f"{word} {_described(entry)}"
    elif before.kind != after.kind or before.target != after.target:
        yield f"{_described(before)} became {_described(after)}"
    elif before.mode != after.mode:
        yield f"{MODE_CHANGED}{before.mode:o} to {after.mode:o}"
    elif before.kind != "file":
        yield f"{_described(after)} was replaced"


def _load(entry: Entry | None, blobs: Blobs) -> _Side:
    if entry is None or entry.kind != "file":
        return _Side()
    size = f"{entry.size:,} bytes"
    if entry.digest is None:
        return _Side(hidden=f"not saved ({size})")
    if entry.size > MAX_TEXT_BYTES:
        return _Side(hidden=f"too large to show ({size})")
    try:
        data = blobs.get(entry.digest)
    except StoreError:
        return _Side(hidden=f"missing from the state folder, or damaged ({size})")
    encoding = detect(data)
    return _Side(data, encoding, None if encoding else f"binary ({size})")


def _sides(old: _Side, new: _Side, known: Encoding | None) -> tuple[_Side, _Side]:
    """Decode both sides alike where possible: two different guesses would show changes that nobody made."""
    if known is not None and new.data and new.data.startswith(known.bom):
        marked = known == UTF8 and new.encoding is not None and new.encoding.bom
        new = new if marked else _Side(new.data, known)
        return (_Side(old.data, known) if old.encoding and old.data.startswith(known.bom) else old), new
    if old.encoding is None or new.encoding is None or old.encoding == new.encoding:
        return old, new
    both_guessed = old.encoding.legacy and new.encoding.legacy
    if both_guessed or (_fits(new, old.encoding) and _shares_a_line(old.data, new.data)):
        return old, _Side(new.data, old.encoding)
    return old, new


def _fits(side: _Side, encoding: Encoding) -> bool:
    return not encoding.bom and (encoding.legacy or encoding == UTF8) and bool(side.encoding and not side.encoding.bom)


def _shares_a_line(old: bytes, new: bytes) -> bool:
    """Whether a line beyond ASCII kept its bytes, or none is left. If so, the file was not converted."""
    lines = {line for line in new.splitlines() if not line.isascii()}
    return b"\0" not in new and (not lines or not lines.isdisjoint(old.splitlines()))


def _content_notes(old: _Side, new: _Side) -> Iterator[str]:
    parts = [f"{word} content is {side.hidden}" for word, side in (("old", old), ("new", new)) if side.hidden]
    if parts:
        yield "; ".join(parts)
    if old.encoding and new.encoding and old.encoding != new.encoding:
        yield f"{ENCODING_CHANGED}{old.encoding} to {new.encoding}"
    elif new.encoding and not old.encoding and new.encoding != UTF8:
        yield f"encoding is {new.encoding}"


def _end(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _hunks(old: list[str], new: list[str], old_keys: Sequence[Hashable], new_keys: Sequence[Hashable]) -> Iterator[str]:
    groups: list[list[Block]] = []
    for block in changed_blocks(old_keys, new_keys):
        if groups and block.start - groups[-1][-1].end <= 2 * CONTEXT_LINES:
            groups[-1].append(block)
        else:
            groups.append([block])
    familiar = set(map(_end, old)) - {""} or {"\n"}
    for group in groups:
        lead, trail = min(CONTEXT_LINES, group[0].start), min(CONTEXT_LINES, len(old) - group[-1].end)
        at, end = group[0].start - lead, group[-1].end + trail
        yield f"@@ -{_span(at, end)} +{_span(group[0].new_start - lead, group[-1].new_end + trail)} @@"
        removed = [line for block in group for line in old[block.start : block.end]]
        added = [line for block in group for line in new[block.new_start : block.new_end]]
        name_ends = _ends_changed(removed, added, familiar)
        for block in group:
            yield from _shown(" ", old[at : block.start], False)
            yield from _shown("-", old[block.start : block.end], name_ends)
            yield from _shown("+", new[block.new_start : block.new_end], name_ends)
            at = block.end
        yield from _shown(" ", old[at:end], False)


def _ends_changed(removed: list[str], added: list[str], familiar: set[str]) -> bool:
    """Whether hiding the line ends would hide part of the change."""
    was, now = ([end for end in map(_end, lines) if end] for lines in (removed, added))
    if not familiar.issuperset(now) or (len(was) == len(now) and was != now):
        return True
    texts, exact = {line.rstrip("\r\n") for line in removed if _end(line)}, set(removed)
    return any(_end(line) and line not in exact and line.rstrip("\r\n") in texts for line in added)


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _shown(sign: str, lines: list[str], name_ends: bool) -> Iterator[str]:
    for line in lines:
        text = line.rstrip("\r\n")
        if text == line:
            yield from (sign + text, "\\ No newline at end of file")
        else:
            yield f"{sign}{text} [{_END_NAMES[line[len(text) :]]}]" if name_ends else sign + text
