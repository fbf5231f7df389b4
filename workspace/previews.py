"""Previews of a stage of edits. Nothing here writes in the workspace."""

import os
import re
import stat
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from ..domain import platform
from ..domain.encoding import UTF8, Encoding, detect
from ..domain.errors import CallError
from ..domain.files import MAX_STREAM_BYTES, Change, Entry
from ..domain.names import quoted
from ..domain.patches import Section, Verb, parse
from ..domain.secrets import holds_private_key
from ..domain.text import some_of
from .blobs import Blobs
from .diff import counts, render
from .disk import observe
from .edit_match import locate
from .patch_match import patched
from .paths import Bounds
from .reading import missing
from .text import MAX_TEXT_BYTES, Document, Patch, normalize_newlines, patches_between

_TOLD_CHARS = 30_000
_LIMIT = f"{MAX_TEXT_BYTES // 1_000_000} MB"
_MAX_SUMMARIES = 50


@dataclass(frozen=True, slots=True)
class Preview:
    changes: tuple[Change, ...]
    """Each file's change, after the folders to create for it, outermost first. No path comes twice."""
    diff: str
    summary: str
    """The call's result once the changes are applied."""
    replaces: frozenset[str] = frozenset()
    """The files that it writes or deletes whole, whatever they hold."""

    @property
    def files(self) -> list[Change]:
        return [change for change in self.changes if not change.folder_only]


@dataclass(frozen=True, slots=True)
class _Target:
    """What a call's path leads to, after the earlier edits."""

    path: str
    entry: Entry | None
    identity: str | tuple[int, int]
    """The inode of a file on disk, which its hard links share; else the path."""
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return quoted(self.path)


class Previewer:
    """Previews each edit on the result of those before it. One that fails changes nothing."""

    def __init__(self, bounds: Bounds, blobs: Blobs) -> None:
        self._bounds = bounds
        self._blobs = blobs
        self._replaced: dict[str, Entry | None] = {}
        """Paths that earlier edits created or deleted: what the disk holds there no longer counts."""
        self._edited: dict[str | tuple[int, int], Entry] = {}
        self._encodings: dict[str, Encoding | None] = {}
        """The encoding of each edited file, by digest, so that one edit cannot change the guess for the next."""

    def edit(self, path: str, old: str, new: str, *, every: bool = False) -> Preview:
        _check_text(old=old, new=new)
        if not old:
            raise CallError("`old` is empty. Give the text to replace, or use write_file for a whole file.")
        with _as_call_error(path):
            target = self._target(path, limit=MAX_TEXT_BYTES)
            document = self._editable(target, "edit_file", "write_file")
            if document.encoding.bom and old.startswith("\ufeff") and old != "\ufeff":
                old, new = old[1:], new.removeprefix("\ufeff")
            old, new = normalize_newlines(old), document.incoming(new)
            if old == new:
                raise CallError("`old` and `new` are the same, line ends aside, so the edit would change nothing.")
            places = locate(
                document.text, old, target.name, every=every, secret=lambda: self._is_secret(path, document)
            )
            if len(document.text) + len(places) * (len(new) - len(old)) > MAX_TEXT_BYTES:
                raise CallError(f"The edit would make {target.name} larger than {_LIMIT}. Use a command.")
            patches = patches_between(old, new)
            moved = (Patch(place + start, place + end, text) for place in places for start, end, text in patches)
            detail = f" in {len(places)} places" if len(places) > 1 else ""
            return self._save(target, _patched(target, document, moved), document.encoding, "Edited", detail)

    def write(self, path: str, content: str) -> Preview:
        _check_text(content=content)
        if path.endswith(("/", "/.")):
            raise CallError(f"{quoted(path)} names a folder. Give a file's path: its folders are created with it.")
        with _as_call_error(path):
            target = self._target(path)
            document = self._document(target.entry) if target.entry else None
            if document is None:
                data, encoding = content.encode(), UTF8
            else:
                content = document.incoming(content.removeprefix("\ufeff") if document.encoding.bom else content)
                data, encoding = _patched(target, document, patches_between(document.text, content)), document.encoding
            made = self._save(target, data, encoding, "Rewrote" if target.entry else "Created")
            return replace(made, replaces=frozenset([target.path]))

    def amended(self, preview: Preview, path: str, content: str) -> Preview:
        """The latest preview, with a person's version of one of its files."""
        theirs = self.write(path, content)
        made = tuple(
            replace(one, after=theirs.changes[-1].after) if one.path == path else one for one in preview.changes
        )
        told = f"The user edited your proposal before it was written to {path}.\nFrom your version to theirs:"
        diff = "".join(render(one, self._blobs) for one in made if not one.folder_only)
        return replace(
            preview, changes=made, diff=diff, summary=f"{told}\n{theirs.diff[:_TOLD_CHARS]}\n{preview.summary}"
        )

    def delete(self, path: str) -> Preview:
        with _as_call_error(path):
            target = self._target(path, follow=False)
            if target.entry is None:
                raise CallError(missing(self._bounds, target.path))
            self._folders(target.path)
            change = Change(target.path, target.entry, None)
            diff = _with_notes(target, render(change, self._blobs))
        self._replaced[target.path] = None
        self._edited.pop(target.path, None)
        what = f"the symlink {target.name}, not its target" if target.entry.kind == "symlink" else target.name
        return Preview((change,), diff, f"Deleted {what}", frozenset([target.path]))

    def patch(self, text: str) -> Preview:
        _check_text(input=text)
        state = dict(self._replaced), dict(self._edited)
        try:
            sections = parse(text)
            return self._joined([made for pair in zip_longest(sections, sections[1:]) for made in self._section(*pair)])
        except BaseException as error:
            self._replaced, self._edited = state
            if isinstance(error, CallError):
                raise CallError(f"{error}\nNo part of the patch was applied.") from error
            raise

    def _section(self, section: Section, following: Section | None) -> list[Preview]:
        path = section.path
        if section.verb is Verb.ADD:
            return [self.write(path, section.content)]
        with _as_call_error(path):
            if section.verb is Verb.DELETE:
                # A file that is deleted and added again is rewritten, so that it keeps its mode and line ends.
                is_added = following and (following.verb, following.path) == (Verb.ADD, path)
                entry = self._target(path, follow=False).entry if is_added else None
                return [] if entry and entry.kind == "file" else [self.delete(path)]
            target = self._target(path, limit=MAX_TEXT_BYTES)
            if section.move_to and self._bounds.resolve(section.move_to, write=True, follow=False) != target.path:
                return self._move(section, section.move_to)
            return [self._save(target, *self._updated(target, section), "Edited")]

    def _updated(self, target: _Target, section: Section) -> tuple[bytes, Encoding]:
        document = self._editable(target, "a patch", "`*** Add File:`")
        text = patched(document.text, section.passages, target.name, lambda: self._is_secret(section.path, document))
        return _patched(target, document, patches_between(document.text, text)), document.encoding

    def _move(self, section: Section, to: str) -> list[Preview]:
        """The new file comes first, so that a crash between the two loses nothing."""
        source, target = self._target(section.path, follow=False, limit=MAX_TEXT_BYTES), self._target(to, follow=False)
        if source.entry is None:
            raise CallError(missing(self._bounds, source.path))
        if target.entry or to.endswith(("/", "/.")):
            raise CallError(f"{source.name} cannot move to {quoted(to)}. Give the path of a file that does not exist.")
        if source.entry.digest is None:
            raise CallError(f"{source.name} is a symlink, unreadable or larger than {_LIMIT}. Move it with a command.")
        document = self._document(source.entry)
        if self._is_secret(section.path, document):  # under another name, it could be read unasked
            raise CallError(f"{source.name} may hold secrets, so a patch does not move it. Use a command.")
        unchanged = self._blobs.get(source.entry.digest), document and document.encoding
        data, encoding = self._updated(source, section) if section.passages else unchanged
        made = self._save(target, data, encoding, "Moved", mode=source.entry.mode)
        diff = render(
            Change(target.path, source.entry, made.files[0].after), self._blobs, encoding, old_path=source.path
        )
        added, removed = counts(diff)
        summary = f"Moved {source.name} to {target.name} (+{added} -{removed})"
        return [replace(made, diff=diff, summary=summary), replace(self.delete(section.path), diff="", summary="")]

    def _joined(self, steps: list[Preview]) -> Preview:
        """One preview, in which a file that the patch names twice has one change."""
        net: dict[str, Change] = {}
        diffs: dict[str, str] = {}
        named = Counter(change.path for step in steps for change in step.changes)
        # A move is shown as one, unless the patch names a file twice.
        is_simple = max(named.values()) == 1
        for step in steps:
            for change in step.changes:
                if earlier := net.get(change.path):
                    if {entry.kind for entry in (earlier.before, earlier.after, change.after) if entry} != {"file"}:
                        raise CallError(f"{quoted(change.path)} would become another kind of thing. Send two patches.")
                    change = Change(change.path, earlier.before, change.after)
                net[change.path] = change
                if not change.folder_only:
                    encoding = self._encodings.get(change.after.digest or "") if change.after else None
                    diffs[change.path] = step.diff if is_simple else render(change, self._blobs, encoding)
        changes = tuple(change for change in net.values() if change.before != change.after)
        if all(change.folder_only for change in changes):
            raise CallError("The parts of the patch undo one another, so nothing would change.")
        return Preview(
            changes,
            "".join(diffs.get(change.path, "") for change in changes),
            some_of([step.summary for step in steps if step.summary], _MAX_SUMMARIES),
            frozenset(path for step in steps for path in step.replaces),
        )

    def _editable(self, target: _Target, tool: str, creator: str) -> Document:
        if target.entry is None:
            raise CallError(f"{missing(self._bounds, target.path)} To create it, use {creator}.")
        if (document := self._document(target.entry)) is None:
            kind = "binary" if target.entry.saved else "unreadable"
            kind = f"larger than {_LIMIT}" if target.entry.size > MAX_TEXT_BYTES else kind
            raise CallError(f"{target.name} is {kind}, so {tool} cannot change it. Use a command.")
        return document

    def _is_secret(self, path: str, document: Document | None) -> bool:
        return self._bounds.is_secret(path) or bool(document and holds_private_key(document.text))

    def _target(self, path: str, *, follow: bool = True, limit: int = MAX_STREAM_BYTES) -> _Target:
        real = self._bounds.resolve(path, write=True, follow=follow, gone=self._replaced)
        notes: list[str] = []
        if follow and os.path.islink(self._bounds.at(path)) and real != os.path.normpath(path):
            notes.append(f"{quoted(path)} is a symlink: this changes its target, {quoted(real)}")
        status = self._status(real)
        if status is None:
            entry = self._edited.get(real) or self._replaced.get(real)
            _check_kind(real, folder=entry is not None and entry.kind == "folder", special=False)
            return _Target(real, entry, real, tuple(notes))
        mode = status.st_mode
        _check_kind(real, folder=stat.S_ISDIR(mode), special=not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)))
        if stat.S_ISREG(mode) and not _writable(self._bounds.at(real), os.W_OK):
            raise CallError(f"{quoted(real)} is read-only (mode {stat.S_IMODE(mode):o}). Ask the user what to do.")
        if follow and status.st_nlink > 1:
            notes.append(f"the file has {status.st_nlink} hard links: all of them change")
        identity = (status.st_dev, status.st_ino)
        entry = self._edited.get(identity) or observe(self._bounds.side(real), real, self._blobs, limit)
        if entry is not None and not entry.saved:
            notes.append("the old content could not be saved, so this cannot be undone")
        return _Target(real, entry, identity, tuple(notes))

    def _status(self, path: str) -> os.stat_result | None:
        """What the disk holds at a path, unless an earlier edit has replaced it or a folder above it."""
        if any(str(each) in self._replaced for each in (path, *PurePosixPath(path).parents)):
            return None
        try:
            return os.lstat(self._bounds.at(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _folders(self, path: str) -> list[Change]:
        """The folders that `path` still needs. Refuses if the nearest one that exists cannot take the change."""
        needed: list[str] = []
        inherited = 0
        for folder in map(str, PurePosixPath(path).parents):
            status, planned = self._status(folder), self._replaced.get(folder)
            if status is None and planned is None:
                needed.append(folder)
                continue
            if not (stat.S_ISDIR(status.st_mode) if status else planned and planned.kind == "folder"):
                raise CallError(f"{quoted(folder)} is a file, so it cannot hold {quoted(path)}. Choose another path.")
            if status and not _writable(self._bounds.at(folder), os.W_OK | os.X_OK):
                raise CallError(f"The folder {quoted(folder)} is read-only. Ask the user what to do.")
            inherited = (status.st_mode if status else planned.mode if planned else 0) & stat.S_ISGID
            break
        return [
            Change(folder, None, Entry("folder", 0o777 & ~platform.umask() | inherited)) for folder in reversed(needed)
        ]

    def _document(self, entry: Entry) -> Document | None:
        if entry.digest is None or entry.size > MAX_TEXT_BYTES:
            return None
        data = self._blobs.get(entry.digest)
        encoding = self._encodings.get(entry.digest) or detect(data)
        return Document(data, encoding) if encoding else None

    def _save(
        self,
        target: _Target,
        data: bytes,
        encoding: Encoding | None,
        verb: str,
        detail: str = "",
        *,
        mode: int | None = None,
    ) -> Preview:
        folders = self._folders(target.path)
        if len(data) > MAX_TEXT_BYTES:
            raise CallError(f"{target.name} would be larger than {_LIMIT}. Use a command.")
        digest = self._blobs.put(data)
        before = target.entry or Entry("file", 0o666 & ~platform.umask() if mode is None else mode)
        after = replace(before, size=len(data), digest=digest, stamp=None)
        if after == target.entry:
            raise CallError(
                f"{target.name} already has this content, so nothing would change. "
                "The file tools keep a file's line ends and encoding: to convert those, use a command."
            )
        change = Change(target.path, target.entry, after)
        diff = _with_notes(target, render(change, self._blobs, encoding))
        self._replaced.update({each.path: each.after for each in (*folders, change) if each.before is None})
        self._edited[target.identity] = after
        self._encodings[digest] = encoding
        added, removed = counts(diff)
        return Preview((*folders, change), diff, f"{verb} {target.name}{detail} (+{added} -{removed})")


@contextmanager
def _as_call_error(path: str) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise CallError(f"{quoted(path)} cannot be changed: {error.strerror or error}.") from error


def _with_notes(target: _Target, diff: str) -> str:
    return "".join(f"{note}\n" for note in target.notes) + diff


def _check_text(**texts: str) -> None:
    for argument, text in texts.items():
        if len(text) > MAX_TEXT_BYTES:
            raise CallError(f"`{argument}` is larger than {_LIMIT}. Use a command.")
        if found := re.search("[\ud800-\udfff]", text):
            raise CallError(f"`{argument}` has a lone surrogate (U+{ord(found[0]):04X}). Send whole characters.")


def _check_kind(path: str, *, folder: bool, special: bool) -> None:
    if folder:
        raise CallError(f"{quoted(path)} is a folder. This tool takes one file.")
    if special:
        raise CallError(f"{quoted(path)} is a pipe, socket or device. This tool takes a regular file.")


def _patched(target: _Target, document: Document, patches: Iterable[Patch]) -> bytes:
    patches = list(patches)
    try:
        data = document.patched(patches)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise CallError(
            f"{target.name} appears to be in {document.encoding}, which cannot hold {character!r} "
            f"(U+{ord(character):04X}). Use an escape or another character, or ask the user about converting the file."
        ) from None
    if misread := document.misread(patches, data):
        raise CallError(
            f"{target.name} is not UTF-8, and its encoding is unclear: {misread[0]!r}, written as {document.encoding}, "
            f"would read back as {misread[1]!r}. Use an escape, or ask the user about converting the file."
        )
    return data


def _writable(location: Path, access: int) -> bool:
    # Root may write anything, but a missing write bit still says that the user wants it left alone.
    return bool(location.stat().st_mode & stat.S_IWUSR) and os.access(location, access)
