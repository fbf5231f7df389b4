"""Reads a draft's upper folder into its state, and saves the contents that are new."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ...domain.caches import CACHE_FOLDERS, is_cache
from ...domain.files import MAX_STREAM_BYTES, Entry
from ...domain.names import quoted
from ...ledger.effects import folders_above
from ...workspace import disk, layers
from ...workspace.blobs import Batch, Blobs, Content
from ...workspace.entries import (
    ABSENT,
    Parents,
    Stat,
    entry_in,
    entry_of,
    lstat,
    read_locked_entry,
    settled_at,
    stat_of,
)
from ...workspace.paths import Bounds
from .draft_state import DraftState, Item, by_top
from .folds import Folding, Place

MAX_PATHS = 1_000_000
"""That one reading takes in."""
_IN_ANY_CACHE = frozenset({".gitignore", "README.md"})
_ABSENT = "absent"
"""The stamp of a folder that the upper folder does not have."""


class UnsupportedError(Exception):
    """A change could not be applied exactly. The text says why, as a sentence without its full stop."""


class Reading:
    """One pass. It reads only the files whose stat has changed, and of the workspace only the paths that are new."""

    def __init__(
        self,
        bounds: Bounds,
        blobs: Blobs,
        old: DraftState,
        *,
        since_ns: int,
        changed_since_ns: int,
        commands_ran: bool,
        check: Callable[[], None],
    ) -> None:
        """`since_ns` is when the last pass began, and `changed_since_ns` the same by the workspace's clock.

        Unless `commands_ran` since then, a pack is taken to be as it was. `check` is called often, and may raise.
        """
        assert bounds.layer
        self._root, self._upper, self._blobs, self._batch = bounds.root, bounds.layer, blobs, Batch(blobs)
        self._since_ns, self._changed_since_ns = since_ns, changed_since_ns
        self._commands_ran, self._check_stop, self._folding = commands_ran, check, Folding(bounds)
        self._secrets, self._tops, self._moved = set(old.secrets), set(old.folded), set(old.moved_caches)
        self._caches: list[str] = []
        self._room = MAX_PATHS
        self._in_draft, self._in_workspace = Parents(self._upper), Parents(self._root)
        self.old = old
        """After `run`, the packs that have changed are open in it."""
        self.new = replace(old, items={}, bases={})
        self.stamps: dict[str, str] = {}
        self.worked_on: set[str] = set()
        """The paths that have changed, and are neither a cache nor ignored output."""

    def run(self) -> "Reading":
        """Raises `UnsupportedError`."""
        if stat.S_IMODE(self._upper.stat().st_mode) != self.old.mode:
            raise UnsupportedError("It changes the mode of the workspace's own folder")
        with layers.entries(self._upper, self._skips) as found, self._in_draft, self._in_workspace:
            changed = [top for top in self.old.packs if not self._is_unchanged(top)]
            old = self.old = self.old.opened(self._blobs, changed)
            new, self.new.packs = self.new, old.packs
            spared = {path: secret for path, _ in found if (secret := self._secret_at(path))}
            self._read([one for one in found if one[0] not in spared])
            self._read(self._kept_caches())
        in_packs = [path for top, paths in by_top(old.spared, old.packs).items() if top for path in paths]
        hidden = (path for path in old.secrets if new.is_hidden(path) and self._secret_at(path))
        new.spared = sorted({*spared.values(), *hidden, *in_packs})
        for folder in folders_above(new.spared):
            if (entry := new.wanted(folder)) and entry.kind != "folder":
                raise UnsupportedError(f"It replaces the folder {quoted(folder)}, which holds a hidden secret file")
        bases = old.bases | new.bases
        paths = by_top(bases, old.packs).get("", ())
        new.bases = {path: bases[path] for path in paths if path in new.items or new.is_hidden(path)}
        new.folded, new.moved_caches = sorted(self._tops), sorted(self._moved)
        self.stamps = dict.fromkeys(self._tops, _ABSENT) | self.stamps
        self._batch.flush()
        if (new.items, new.bases) != (old.items, old.bases) and (differing := {*new.changes()} ^ {*old.changes()}):
            new.version += 1
            caches, output = self._folding.left_by_tools([*differing])
            paths = {change.path for change in differing}
            self.worked_on = paths - caches - output
            if paths <= caches.difference(new.edited):
                new.same_since = [old.first_alike(), new.version]
        return self

    def _skips(self, path: str, mode: int) -> bool:
        """Passes over caches, and over packs that have not changed. Notes each folder that may become a pack."""
        folder, _, name = path.rpartition("/")
        if name in CACHE_FOLDERS or (is_cache(name) and not self._folding.place(folder).installed):
            self._caches.append(path)
            return True
        if stat.S_ISDIR(mode) or (stat.S_ISCHR(mode) and layers.is_folder(self._root / path)):
            self._check_stop()
            if path not in self.old.items and path not in self._tops:
                self._note_if_top(path)
        if path not in self._tops:
            return False
        pack = self.old.packs.get(path)
        trusted = pack.stamp if pack and not self._commands_ran else ""
        self.stamps[path] = trusted or layers.stamp(self._upper, path, self._check_stop)
        return pack is not None and self._is_unchanged(path)

    def _note_if_top(self, folder: str) -> None:
        if self._folding.place(folder).top == folder and not is_cache(folder):
            nested = not self._tops.isdisjoint(folders_above([folder])) or folder in folders_above(self._tops)
            self._tops.update([] if nested else [folder])

    def _is_unchanged(self, top: str) -> bool:
        stamp = self.old.packs[top].stamp
        return bool(stamp) and stamp == self.stamps.get(top, _ABSENT)

    def _kept_caches(self) -> list[tuple[str, Stat]]:
        """What has a cache's name, but is tracked, or was moved here, alone or with its folder."""
        if not self._caches:
            return []
        tracked, deleted = self._folding.tracked_caches, self._deleted_files()
        if not (tracked or self._moved or deleted):
            return []
        paths, found = list(self._caches), list[tuple[str, Stat]]()
        for top in self._caches:
            paths += [path for path, _ in layers.below(self._upper, top)] if layers.is_folder(self._upper / top) else []
        self._moved.update(self._holding(deleted, paths) if deleted else ())
        wanted = {path for path in paths if path in tracked or {path, os.path.basename(path)} & self._moved}
        for path in sorted({*paths} & (wanted | folders_above([*wanted, *tracked]))):
            with suppress(FileNotFoundError, PermissionError):
                found.append((path, stat_of(os.lstat(self._upper / path))))
        return found

    def _deleted_files(self) -> dict[str, Entry]:
        """Those that no tool can make again."""
        return {
            path: base
            for path, base in (self.old.bases | self.new.bases).items()
            if base and base.kind != "folder" and not self.new.wanted(path)
            if not (is_cache(path) or self._place(path).installed)
        }

    def _holding(self, files: dict[str, Entry], paths: Sequence[str]) -> Iterator[str]:
        """The paths that have the name or the content of one of these files."""
        names, by_size = {*map(os.path.basename, files)} - _IN_ANY_CACHE, dict[int, set[Entry]]()
        for entry in files.values():
            by_size.setdefault(entry.size, set()).add(entry)
        for path in paths:
            self._check_stop()
            with suppress(OSError):
                alike = by_size.get(size, ()) if (size := os.lstat(self._upper / path).st_size) else ()
                if os.path.basename(path) in names or any(disk.matches(self._upper, path, one) for one in alike):
                    yield path

    def _secret_at(self, path: str) -> str | None:
        """The secret that this path is, or lies in, unless a file tool has edited it, which the user had to allow."""
        if not self._secrets or path in self.old.bases:
            return None
        while path and path not in self._secrets:
            path = path.rpartition("/")[0]
        return path or None

    def _take_room(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise UnsupportedError(f"It changes more than {MAX_PATHS:,} paths")

    def _read(self, found: Sequence[tuple[str, Stat]]) -> None:
        self._take_room(len(found))
        for path, its in found:
            location, known = f"{self._upper}/{path}", self.old.items.get(path)
            if stat.S_ISDIR(its[0]) and layers.is_too_deep(location):
                raise UnsupportedError("It makes a path that is too long for the system")
            if stat.S_ISSOCK(its[0]):
                continue  # only its server can make it
            try:
                kind = layers.kind_of(location, its[0])
                if known and known.kind == kind and known.stat == its and settled_at(its) < self._since_ns:
                    self.new.items[path] = known
                    continue
                item = self.new.items[path] = self._item(path, kind, its)
            except (FileNotFoundError, NotADirectoryError):  # a job is at work
                continue
            if not known or known.entry != item.entry:
                self._take_base(path)
            if item.hides and not (known and known.hides) and self._was_folder(path):
                self._take_bases_below(path)

    def _was_folder(self, path: str) -> bool:
        return not self._is_in_new_folder(path) and layers.is_folder(f"{self._root}/{path}")

    def _is_in_new_folder(self, path: str) -> bool:
        """Whether this pass has found that the workspace lacks the path's folder."""
        return self.new.bases.get(path.rpartition("/")[0], True) is None

    def _take_bases_below(self, folder: str) -> None:
        hidden = list(islice(layers.below(self._root, folder), self._room + 1))
        self._take_room(len(hidden))
        for path, is_folder in hidden:
            if self._secret_at(path):
                continue
            self._take_base(path)
            if is_folder:
                self._note_if_top(path)
            elif is_cache(path) and (path in self._folding.tracked_caches or not self._place(path).installed):
                self._moved.add(os.path.basename(path))

    def _place(self, path: str) -> Place:
        return self._folding.place(path.rpartition("/")[0])

    def _keep(self, data: Content) -> str:
        def checked() -> Iterator[bytes]:
            for block in () if isinstance(data, bytes) else data:
                self._check_stop()
                yield block

        self._check_stop()
        return self._batch.put(data if isinstance(data, bytes) else checked())

    def _item(self, path: str, kind: layers.Kind, found: Stat) -> Item:
        if kind == "removed" or stat.S_ISDIR(found[0]):
            return Item(kind, found, None if kind == "removed" else entry_of(found, None))
        folder, name = self._in_draft.of(path)
        entry = entry_in(folder, name, status := os.lstat(name, dir_fd=folder), self._keep)
        if entry.locked:
            entry = read_locked_entry(self._upper, path, self._keep) or entry
        if not entry.saved or entry.kind == "special":
            raise UnsupportedError(f"{quoted(path)} is over {MAX_STREAM_BYTES >> 30} GiB, or not a plain file")
        if status.st_nlink > 1 and not self._place(path).top:
            raise UnsupportedError(f"{quoted(path)} is a hard link, which a draft does not keep")
        return Item(kind, found, entry)

    def _take_base(self, path: str) -> None:
        if path in self.old.bases or path in self.new.bases:
            return
        if ".git" in path.lower().split("/") and not self._place(path).installed:
            raise UnsupportedError(f"It changes {quoted(path)}, and a draft cannot change a repository")
        absent = self._is_in_new_folder(path) or self.old.is_hidden(path)
        base = self.new.bases[path] = None if absent else self._base(path)
        if base and base.kind != "folder" and base != self.new.wanted(path) and (found := lstat(self._root, path)):
            name = quoted(path)
            if not base.saved:
                raise UnsupportedError(f"{name} is over {MAX_STREAM_BYTES >> 30} GiB, unreadable, or not a plain file")
            if found.st_ctime_ns > self._changed_since_ns:
                raise UnsupportedError(f"Someone changed {name} in the workspace at the same time")
            if found.st_nlink > 1 and self.new.wanted(path) and not self._place(path).top:
                raise UnsupportedError(f"{name} is a hard link, which a draft does not keep")

    def _base(self, path: str) -> Entry | None:
        try:
            folder, name = self._in_workspace.of(path)
            return entry_in(folder, name, os.lstat(name, dir_fd=folder), self._keep)
        except PermissionError as error:
            raise UnsupportedError(f"{quoted(path)} is in a folder of the workspace that cannot be entered") from error
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise
