"""Reads a draft's upper folder: what stands at each path, and what stood there when the draft first changed it."""

import json
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ..domain.caches import CACHE_FOLDERS
from ..domain.encoding import BINARY_CHECK_LENGTH
from ..domain.files import MAX_FILE_BYTES, Change, Entry
from ..domain.names import quoted
from ..domain.plain import plain
from . import layers, masks
from .blobs import Batch, Blobs, digest_of
from .entries import Stat, entry_of, lstat, read_entry, read_locked_entry
from .paths import Bounds, holds_secrets
from .survey import HEAVY_NAMES, MAX_HEAVY_BYTES, MAX_HEAVY_ENTRIES, settled_at
from .walk import is_ignored

MAX_PATHS = 20_000
"""That a draft may change, apart from caches and ignored folders."""
FORMAT = 1


class UnsupportedError(Exception):
    """A change could not be applied exactly. The text says why, as a sentence without its full stop."""


class Item(NamedTuple):
    """One path of the upper folder."""

    kind: layers.Kind
    stat: Stat
    entry: Entry | None
    real: Entry | None = None
    """The secret file whose placeholder was moved here."""

    @property
    def hides(self) -> bool:
        """What the workspace has under this path is not seen."""
        return self.kind != "present" or (self.entry is not None and self.entry.kind != "folder")


@dataclass
class State:
    version: int = 0
    """Goes up with each change."""
    mode: int = 0
    """Of the workspace's own folder."""
    items: dict[str, Item] = field(default_factory=dict[str, Item])
    bases: dict[str, Entry | None] = field(default_factory=dict[str, "Entry | None"])
    """What the workspace had at each path that the draft changes or hides, when it first did so."""
    folded: list[str] = field(default_factory=list[str])
    """The ignored folders among the items."""
    left_out: dict[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    """Ignored folders whose changes will not be applied: why, and a stamp that changes with them."""

    def wanted(self, path: str) -> Entry | None:
        return (item.real or item.entry) if (item := self.items.get(path)) else None

    def changes(self) -> list[Change]:
        # An edit's base is recorded before the edit is made. Until then it is no deletion.
        paths = sorted(path for path in self.bases if path in self.items or self.is_hidden(path))
        made = (Change(path, self.bases[path], self.wanted(path)) for path in paths)
        return [change for change in made if change.before != change.after]

    def is_hidden(self, path: str) -> bool:
        while path := path.rpartition("/")[0]:
            if (item := self.items.get(path)) and item.hides:
                return True
        return False

    def dump(self) -> bytes:
        return json.dumps({"format": FORMAT} | plain(self)).encode()

    @staticmethod
    def load(data: bytes) -> "State":
        def entry(values: dict[str, Any] | None) -> Entry | None:
            return Entry(**values) if values else None

        stored = json.loads(data)
        return State(
            stored["version"],
            stored["mode"],
            {path: Item(k, tuple(s), entry(e), entry(real)) for path, (k, s, e, real) in stored["items"].items()},
            {path: entry(values) for path, values in stored["bases"].items()},
            stored["folded"],
            {path: (why, stamp) for path, (why, stamp) in stored["left_out"].items()},
        )


class Reading:
    """One pass. It reads only the files whose stat has changed, and of the workspace only the paths that are new."""

    def __init__(
        self, bounds: Bounds, blobs: Blobs, old: State, *, since_ns: int, changed_since_ns: int, opened: Sequence[str]
    ) -> None:
        """`since_ns` is when the last pass began, and `changed_since_ns` the same by the workspace's clock.

        `opened` are the secret files whose placeholders were read since then.
        """
        assert bounds.layer
        self._bounds, self._root, self._upper, self._batch = bounds, bounds.root, bounds.layer, Batch(blobs)
        self._old, self._since_ns, self._changed_since_ns, self._opened = old, since_ns, changed_since_ns, opened
        self._blobs, self._new = blobs, State(old.version, old.mode)

    def run(self) -> State:
        """Raises `UnsupportedError`."""
        old, new = self._old, self._new
        if stat.S_IMODE(self._upper.stat().st_mode) != old.mode:
            raise UnsupportedError("It changes the mode of the workspace's own folder")
        with layers.entries(self._upper) as found:
            groups = self._grouped(found)
            self._read(groups.pop(""), MAX_PATHS, ignored=False)
            for top, inside in groups.items():
                self._read_ignored(top, inside)
        left_out = tuple(f"{top}/" for top in new.left_out)
        new.bases = {
            path: base
            for path, base in (old.bases | new.bases).items()
            if (path in new.items or new.is_hidden(path)) and not f"{path}/".startswith(left_out)
        }
        self._batch.flush()
        new.version += (new.changes(), new.left_out) != (old.changes(), old.left_out)
        return new

    def _grouped(self, found: Sequence[tuple[str, Stat]]) -> dict[str, list[tuple[str, Stat]]]:
        """By the ignored folder that holds them. Only the workspace's own rules count, so a draft can hide nothing."""
        groups: dict[str, list[tuple[str, Stat]]] = {"": []}
        top, known = "", {*self._old.folded, *self._old.left_out}
        for path, its in found:
            if not (top and path.startswith(f"{top}/")):
                is_new_folder = path not in self._old.items and (
                    stat.S_ISDIR(its[0]) or (stat.S_ISCHR(its[0]) and layers.is_folder(self._root / path))
                )
                heavy = is_new_folder and (os.path.basename(path) in HEAVY_NAMES or is_ignored(self._bounds, path))
                top = path if heavy or path in known else ""
            groups.setdefault(top, []).append((path, its))
        return groups

    def _read_ignored(self, top: str, inside: list[tuple[str, Stat]]) -> None:
        new, why = self._new, self._old.left_out.get(top, ("", ""))[0]
        try:
            if not why and sum(its[1] for _, its in inside) > MAX_HEAVY_BYTES:
                raise UnsupportedError(f"It has more than {MAX_HEAVY_BYTES >> 20} MiB of changes")
            if not why:
                self._read(inside, MAX_HEAVY_ENTRIES, ignored=True)
                new.folded.append(top)
                return
        except UnsupportedError as error:
            why = str(error)
        for path, _ in inside:
            new.items.pop(path, None)
        files = [(path, its) for path, its in inside if not stat.S_ISDIR(its[0])]
        new.left_out[top] = why, digest_of(ascii(files).encode())[:16]

    def _read(self, found: Sequence[tuple[str, Stat]], room: int, *, ignored: bool) -> None:
        too_many = UnsupportedError(f"It changes more than {room:,} paths")
        if len(found) > room:
            raise too_many
        room -= len(found)
        made: list[tuple[str, Entry, bool]] = []
        for path, its in found:
            try:
                known, kind = self._old.items.get(path), layers.kind_of(self._upper / path, its[0])
            except FileNotFoundError:  # a job is at work
                continue
            if stat.S_ISDIR(its[0]) and layers.is_too_deep(f"{self._upper}/{path}"):
                raise UnsupportedError("It makes a path that is too long for the system")
            if stat.S_ISSOCK(its[0]):
                continue  # only its server can make it
            if known and known.kind == kind and known.stat == its and settled_at(its) < self._since_ns:
                self._new.items[path] = known
                continue
            item, data = self._item(path, kind, its)
            self._new.items[path] = item
            if not known or known.entry != item.entry:
                self._take_base(path, ignored=ignored)
                item = self._new.items[path] = self._checked(path, item, data, ignored=ignored)
                if item.entry and item.entry.digest and not item.real:
                    made.append((path, item.entry, b"\0" in data[:BINARY_CHECK_LENGTH]))
            elif known.real:
                self._new.items[path] = item._replace(real=known.real)
            if item.hides and not (known and known.hides) and layers.is_folder(self._root / path):
                hidden = list(islice(layers.below(self._root, path), room + 1))
                if (room := room - len(hidden)) < 0:
                    raise too_many
                for inner, is_folder in hidden:
                    self._take_base(inner, ignored=ignored)
                    if is_folder and os.path.basename(inner) in CACHE_FOLDERS:
                        self._new.folded.append(inner)
        self._refuse_what_placeholders_made(made)

    def _item(self, path: str, kind: layers.Kind, found: Stat) -> tuple[Item, bytes]:
        if kind == "removed" or stat.S_ISDIR(found[0]):
            return Item(kind, found, None if kind == "removed" else entry_of(found, None)), b""
        read = [b""]

        def keep(data: bytes) -> str:
            read[0] = data
            return self._batch.put(data)

        return Item(kind, found, read_locked_entry(self._upper, path, keep)), read[0]

    def _base(self, path: str) -> Entry | None:
        return self._old.bases[path] if path in self._old.bases else self._new.bases.get(path)

    def _take_base(self, path: str, *, ignored: bool) -> None:
        if path in self._old.bases or path in self._new.bases:
            return
        name = quoted(path)
        if ".git" in path.lower().split("/"):
            raise UnsupportedError(f"It changes {name}, and a draft cannot change a repository")
        try:
            base = None if self._old.is_hidden(path) else read_entry(self._root, path, self._batch.put)
        except PermissionError as error:
            raise UnsupportedError(f"{name} is in a folder of the workspace that cannot be entered") from error
        self._new.bases[path] = base
        if base and base.kind != "folder" and base != self._new.wanted(path) and (found := lstat(self._root, path)):
            if not base.saved:
                raise UnsupportedError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB, unreadable, or not a plain file")
            if found.st_ctime_ns > self._changed_since_ns:
                raise UnsupportedError(f"Someone changed {name} in the workspace at the same time")
            if found.st_nlink > 1 and self._new.wanted(path) and not ignored:
                raise UnsupportedError(f"{name} is a hard link, which a draft does not keep")

    def _checked(self, path: str, item: Item, data: bytes, *, ignored: bool) -> Item:
        name, entry = quoted(path), item.entry
        if entry is None or entry.kind == "folder":
            return item
        if not entry.saved or entry.kind == "special":
            raise UnsupportedError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB, or not a plain file")
        if not ignored and (found := lstat(self._upper, path)) and found.st_nlink > 1:
            raise UnsupportedError(f"{name} is a hard link, which a draft does not keep")
        if masks.MARK not in data or self._had_the_mark(path):
            return item
        source = masks.stands_for(data)
        if source and (source == path or holds_secrets(path)) and ".." not in PurePosixPath(source).parts:
            real = read_entry(self._root, source, self._batch.put)
            if real and real.digest:
                return item._replace(real=replace(real, mode=entry.mode))
        raise UnsupportedError(f"It put the placeholder of a hidden secret file into {name}")

    def _had_the_mark(self, path: str) -> bool:
        """As Interlock's own source has."""
        base = self._base(path)
        self._batch.flush()
        return bool(base and base.digest and masks.MARK in self._blobs.get(base.digest))

    def _refuse_what_placeholders_made(self, made: Sequence[tuple[str, Entry, bool]]) -> None:
        """An archive or a build made from a placeholder cannot be told by its bytes. Copies and edited text can."""
        if not self._opened:
            return
        earlier = (*self._old.bases.values(), *self._new.bases.values(), *(i.entry for i in self._old.items.values()))
        copies = {entry.digest for entry in earlier if entry}
        for path, entry, is_binary in made:
            is_new = self._base(path) is None and self._old.wanted(path) is None
            if entry.size and entry.digest not in copies and (is_binary or is_new):
                secret = quoted(self._opened[0])
                raise UnsupportedError(f"It made {quoted(path)} after reading a placeholder in place of {secret}")
