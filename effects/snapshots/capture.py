"""Turning a survey into trees: reading the files that the stat cache cannot show to be unchanged, and saving them."""

import math
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ...domain import platform
from ...domain.files import MAX_FILE_BYTES, MAX_STREAM_BYTES
from ...workspace.blobs import Batch, Blobs, Content
from ...workspace.entries import ABSENT, Stat, keep_file, settled_at, stat_of
from . import trees
from .survey import Listing, Survey, opened, raise_if_stopped
from .trees import Row, Rows, Snapshot

ROUND_S = 2.0
"""A long scan saves new data in rounds of about this length, so that little is lost when it is stopped."""
_ENTRIES_PER_ROUND = 20_000
"""Each round lists the workspace again, so a larger one gets longer rounds."""
_SMALL_BYTES = 1 << 20
_CHUNKED_BYTES = 4 << 20
_MAX_SETTLE_NS = 30_000_000


@dataclass(slots=True)
class Folder:
    rows: Rows
    tree: str | None = None
    """None until `rows` are saved."""
    pages: list[str] = field(default_factory=list[str])
    listing: Listing | None = None
    """What the rows were made from, or None if a file must be read again next time."""
    source_bytes: int = 0
    data_bytes: int = 0
    """What is saved of it. A file is data if it is large, or lies in an ignored or heavy folder."""


@dataclass(frozen=True, slots=True)
class Cache:
    """The stat cache: the latest snapshot, loaded into memory."""

    folders: dict[str, Folder] = field(default_factory=dict[str, Folder])
    began_at: int = 0
    """When its scan began. A file that had not settled by then may have changed under the same stat."""


def load_cache(blobs: Blobs, snapshot: Snapshot, began_at: int, stopped: Callable[[], bool]) -> Cache:
    folders: dict[str, Folder] = {}
    pending = [("", snapshot.tree)] if snapshot.tree else []
    while pending:
        raise_if_stopped(stopped)
        path, tree = pending.pop()
        rows, pages = trees.load_node(blobs, tree)
        folders[path] = Folder(trees.with_pages(blobs, rows, pages), tree, pages)
        pending += [(f"{path}{name}/", inner) for name, row in rows.items() if (inner := trees.subtree(row))]
    return Cache(folders, began_at)


@dataclass(slots=True)
class Progress:
    files: int = 0
    bytes: int = 0


class _Waiting(NamedTuple):
    """A file that is read after the small source files. These sort in the order in which they get room."""

    is_data: bool
    is_new: bool
    size: int
    path: str
    name: str
    found: Stat
    cached: Row | None


class Capture:
    """One pass that saves `room` bytes: source files first, then data, the smallest files first.

    It never alters the cache, so a failure leaves the cache valid. With no `batch` it reads nothing, and only finds
    what would be left out.
    """

    def __init__(
        self,
        root: int,
        cache: Cache,
        batch: Batch | None,
        *,
        room: int,
        free: int,
        progress: Progress,
        stopped: Callable[[], bool],
    ) -> None:
        self.folders: dict[str, Folder] = {}
        self.complete = True
        """False if its round ended before it had got to every file."""
        self._root, self._cache, self._batch, self._progress, self._stopped = root, cache, batch, progress, stopped
        self._room, self._growth_room, self._free = room, room, free
        self._source_bytes = self._data_bytes = 0
        self._waiting: list[_Waiting] = []
        self._filled: list[tuple[Folder, Folder]] = []

    def read(self, survey: Survey, round_s: float) -> None:
        for path, listing in survey.listings.items():
            if folder := self._folder(path, listing, path in survey.not_source):
                self.folders[path] = folder
        self._read_waiting(time.monotonic() + round_s)
        for new, old in self._filled:
            if new.rows == old.rows:
                new.tree = old.tree

    def save(self, survey: Survey, batch: Batch) -> Snapshot:
        not_covered: list[str] = []
        for path, folder in reversed(list(self.folders.items())):
            if folder.tree is None or survey.listings[path].folders:
                inner = self._folder_rows(path, survey)
                not_covered += [f"{path}{name}/" for name, row in inner.items() if row[5] is None]
                self._save(path, inner, batch)
        top = self.folders.get("")
        if top is None:
            return Snapshot(None, ["./"])
        return Snapshot(top.tree, trees.summarise([*not_covered, *(p or "./" for p in survey.partial)]), survey.partial)

    def left_out(self, survey: Survey) -> list[str]:
        """The folders that are not covered, and then the files that are not saved, the largest first."""
        inner = (
            f"{path}{name}/" for path in self.folders for name, _ in survey.listings[path].folders if name != ".git"
        )
        folders = [path or "./" for path in ("", *inner) if path not in self.folders or path in survey.partial]
        rows = (
            (path + name, row)
            for path, one in self.folders.items()
            if not one.listing
            for name, row in one.rows.items()
        )
        files = sorted((-row[1], path) for path, row in rows if stat.S_ISREG(row[0]) and not row[5])
        return [*trees.summarise(folders), *(path for _, path in files)]

    def _folder(self, path: str, listing: Listing, is_data: bool) -> Folder | None:
        """The folder with its files' rows, or None if it can no longer be opened."""
        if path and path[: path.rfind("/", 0, -1) + 1] not in self.folders:
            return None
        old = self._cache.folders.get(path) or Folder({})
        if old.listing is listing and listing.settled_at < self._cache.began_at:
            self._source_bytes += old.source_bytes
            self._data_bytes += old.data_bytes
            return old
        raise_if_stopped(self._stopped)
        new = Folder({}, pages=old.pages, listing=listing)
        with ExitStack() as stack:
            try:
                fd = stack.enter_context(opened(self._root, path))
            except OSError:
                return None
            for name, found in zip(listing.names, listing.stats, strict=True):
                row, counts_as_data = old.rows.get(name), is_data or found[1] > MAX_FILE_BYTES
                if stat.S_ISDIR(found[0]):
                    # Kept only to see whether the tree changed: `_save` updates it.
                    if row:
                        new.rows[name] = row
                elif row and row[5] and row[:5] == found and settled_at(found) < self._cache.began_at:
                    self._set(new, name, row, counts_as_data)
                elif stat.S_ISREG(found[0]) and (is_data or found[1] > _SMALL_BYTES):
                    size = max(found[1], _SMALL_BYTES)  # small files stay together with their folder's
                    self._waiting.append(_Waiting(counts_as_data, not _digest(row), size, path, name, found, row))
                else:
                    self._set(new, name, self._read(fd, name, found, row, is_data=False), is_data=False)
        self._filled.append((new, old))
        return new

    def _read_waiting(self, round_ends: float) -> None:
        for path, files in groupby(sorted(self._waiting), key=lambda one: one.path):
            with ExitStack() as stack:
                try:
                    fd = stack.enter_context(opened(self._root, path))
                except OSError:
                    fd = None
                for one in files:
                    row: Row | None = (*one.found, None)
                    if fd is not None and (self.complete or not one.is_new):
                        row = self._read(fd, one.name, one.found, one.cached, is_data=one.is_data)
                        if one.is_new and _digest(row) and time.monotonic() >= round_ends:
                            self.complete = False
                    self._set(self.folders[path], one.name, row, one.is_data)

    def _set(self, folder: Folder, name: str, row: Row | None, is_data: bool) -> None:
        if row is not None:
            folder.rows[name] = row
        if row is None or (stat.S_ISREG(row[0]) and not row[5]):
            folder.listing = None
        elif row[5] and is_data:
            folder.data_bytes += row[1]
            self._data_bytes += row[1]
        elif row[5]:
            folder.source_bytes += row[1]
            self._source_bytes += row[1]

    def _fits(self, size: int, saved_size: int | None, *, is_data: bool) -> bool:
        """A file that was saved stays so while the workspace is over its budget, so that a change can be reverted."""
        taken = self._data_bytes if is_data and saved_size is None else 0
        if is_data and 2 * size > max(self._free - taken, 0):  # as much stays free as the copies take, for a revert
            return False
        if saved_size is not None:
            return size - saved_size <= max(self._growth_room, 0)
        return size <= max(self._room - self._source_bytes - taken, 0)

    def _read(self, fd: int, name: str, found: Stat, cached: Row | None, *, is_data: bool) -> Row | None:
        """The file's row, with its content saved if it fits the budget. None if it has vanished."""
        raise_if_stopped(self._stopped)
        if stat.S_ISLNK(found[0]):
            try:
                return (*found, os.readlink(name, dir_fd=fd))
            except OSError:
                return self._replaced(fd, name)
        digest, batch = _digest(cached), self._batch
        saved_size = cached[1] if cached and digest else None
        if not (
            stat.S_ISREG(found[0])
            and found[1] <= MAX_STREAM_BYTES
            and self._fits(found[1], saved_size, is_data=is_data)
        ):
            return (*found, None)
        if batch is None:
            digest = "unread" if os.access(name, os.R_OK, dir_fd=fd) else None
        else:
            stored = [digest] if digest else []
            try:
                found, digest = keep_file(fd, name, found, lambda data: batch.put(self._counted(data), stored))
            except FileNotFoundError:
                return None
        if digest:
            self._growth_room -= found[1] - (saved_size or 0)
            self._free -= found[1]
            self._progress.files += 1
        return (*found, digest)

    def _counted(self, data: Content) -> Content:
        """The same content, as a stream if it is large: then it is stored in chunks, and can be stopped midway."""
        if not isinstance(data, bytes):
            return self._watched(data)
        if len(data) > _CHUNKED_BYTES:
            return self._watched(data[start : start + _SMALL_BYTES] for start in range(0, len(data), _SMALL_BYTES))
        self._progress.bytes += len(data)
        return data

    def _watched(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            raise_if_stopped(self._stopped)
            self._progress.bytes += len(block)
            yield block

    def _replaced(self, fd: int, name: str) -> Row | None:
        """A symlink became something else just now. It is recorded as there, but not saved."""
        try:
            return (stat.S_IFREG, *stat_of(os.lstat(name, dir_fd=fd))[1:], None)
        except OSError:
            return None

    def _folder_rows(self, path: str, survey: Survey) -> Rows:
        rows: Rows = {}
        for name, found in survey.listings[path].folders:
            inner = f"{path}{name}/"
            content = self.folders[inner].tree if inner in self.folders else None
            rows[name] = (found[0], 0, 0, 0, 0, trees.REPOSITORY if name == ".git" else content)
        return rows

    def _save(self, path: str, inner: Rows, batch: Batch) -> None:
        folder = self.folders[path]
        if folder.tree is None or not inner.items() <= folder.rows.items():
            raise_if_stopped(self._stopped)
            rows = folder.rows | inner
            tree, pages = trees.save_tree(rows, batch, set(folder.pages))
            self.folders[path] = replace(folder, rows=rows, tree=tree, pages=pages)


def _digest(row: Row | None) -> str | None:
    return row[5] if row and stat.S_ISREG(row[0]) else None


@dataclass(frozen=True)
class Scan:
    snapshot: Snapshot
    cache: Cache
    survey: Survey | None = None
    complete: bool = True


class TreeScanner:
    """Scans one folder again and again, within a budget of entries and bytes."""

    def __init__(
        self,
        root: Path,
        excluded: Mapping[str, Collection[str]],
        max_entries: int,
        max_bytes: int,
        tracked: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`tracked` says whether a folder holds files that no tool can make again, whatever it is called."""
        self.cache, self.progress = Cache(), Progress()
        self._root, self._excluded, self._max_entries, self._max_bytes = root, excluded, max_entries, max_bytes
        self._tracked = tracked
        self._survey: Survey | None = None

    def scan(self, batch: Batch, stopped: Callable[[], bool], *, store: Path | None = None) -> Scan:
        """With `store`, data is saved as far as that folder's disk has room, and for one round only."""
        try:
            root = os.open(self._root, platform.PASS_THROUGH)
        except OSError as error:
            # A command can delete the folder itself, and then it has deleted every file.
            gone = error.errno in ABSENT
            return Scan(Snapshot(trees.save_tree({}, batch, ())[0], []) if gone else Snapshot(None, ["./"]), Cache())
        try:
            survey = self._list(root, stopped)
            _let_large_files_settle(survey)
            began_at, capture = time.time_ns(), self._capture(root, batch, store, self.progress, stopped)
            capture.read(survey, ROUND_S * (1 + survey.entries / _ENTRIES_PER_ROUND) if store else math.inf)
            snapshot = replace(capture.save(survey, batch), mode=stat.S_IMODE(os.fstat(root).st_mode))
            return Scan(snapshot, Cache(capture.folders, began_at), survey, capture.complete)
        finally:
            os.close(root)

    def left_out(self, store: Path, stopped: Callable[[], bool]) -> list[str]:
        """What a scan would not save now. It reads no file, and may run beside a scan."""
        root = os.open(self._root, platform.PASS_THROUGH)
        try:
            survey, capture = self._list(root, stopped), self._capture(root, None, store, Progress(), stopped)
            capture.read(survey, math.inf)
            return capture.left_out(survey)
        finally:
            os.close(root)

    def _list(self, root: int, stopped: Callable[[], bool]) -> Survey:
        survey = Survey(
            root,
            str(self._root),
            self._excluded,
            self._survey,
            saved=self._saved_names,
            tracked=self._tracked,
            room=self._max_entries,
            stopped=stopped,
        )
        survey.run()
        return survey

    def _capture(
        self, root: int, batch: Batch | None, store: Path | None, progress: Progress, stopped: Callable[[], bool]
    ) -> Capture:
        disk = store and shutil.disk_usage(store)
        free = disk.free if disk and disk.total else 3 * self._max_bytes  # some file systems state no size
        return Capture(root, self.cache, batch, room=self._max_bytes, free=free, progress=progress, stopped=stopped)

    def remember(self, scan: Scan) -> None:
        """Makes a scan the next one's stat cache. Call it only once that scan's batch is flushed."""
        self.cache, self._survey = scan.cache, scan.survey

    def tool_folders(self) -> list[str]:
        """The covered folders that a tool has marked as its own. Its caches can take one over the limit."""
        return [path for path, one in self._survey.listings.items() if one.is_marked] if self._survey else []

    def _saved_names(self, path: str) -> Collection[str] | None:
        return folder.rows.keys() if (folder := self.cache.folders.get(path)) else None


def _let_large_files_settle(survey: Survey) -> None:
    """A file that is read too soon after a write is read again by the next scan, which costs more than this wait."""
    moments = (one.settled_at for one in survey.listings.values() if one.file_bytes > MAX_FILE_BYTES)
    if 0 < (wait_ns := max(moments, default=0) - time.time_ns()) <= _MAX_SETTLE_NS:
        time.sleep(wait_ns / 1e9 + 0.001)
