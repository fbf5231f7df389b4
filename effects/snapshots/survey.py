"""Listing a workspace within a snapshot's budgets. Nothing is read here but names, stats and ignore files."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ...domain import platform
from ...domain.caches import is_environment, is_tagged
from ...domain.errors import AbortedError
from ...workspace.entries import Stat, has_exact_folder_times, read_file, settled_at, stat_of
from ...workspace.globs import IgnoreRules

MAX_HEAVY_ENTRIES = 2_000
MAX_HEAVY_BYTES = 64 << 20
"""A heavy folder, which is one that a tool can make again, is covered only within both limits."""
MAX_PATH_LENGTH = 16_384
HEAVY_NAMES = frozenset(
    {"node_modules", "bower_components", "site-packages", "__pycache__", ".venv", "venv", ".tox", ".nox", ".cache"}
    | {".mypy_cache", ".ruff_cache", ".gradle", ".m2", ".npm", ".cargo", ".rustup", ".next", ".terraform"}
)

_HEAVY_BY_NAME = HEAVY_NAMES - {"venv"}
_MAX_IGNORE_BYTES = 64 << 10
_STEP = 250
"""Characters of a path for one `open`: 1,000 bytes at most, which every system takes."""

_Rules = tuple[tuple[str, IgnoreRules], ...]
"""Each ignore file above a folder, outermost first, with the folder that holds it."""


class _OverBudgetError(Exception):
    pass


@dataclass(slots=True)
class Listing:
    """One folder's names and stats. A survey hands back the same object for as long as they stay the same."""

    names: list[str]
    stats: list[Stat]
    folders: list[tuple[str, Stat]]
    file_bytes: int
    settled_at: int
    ignore: bytes
    has_git: bool
    is_marked: bool
    """Its content shows that a tool made it: it is a virtual environment, or is tagged as a cache."""
    hashed: tuple[bytes, int] | None = None
    """Its names, joined by `/`, and the hash of their raw stats from just before `stats` were last found to hold."""
    ignored: tuple[_Rules, frozenset[str]] = ((), frozenset())
    """The rules that its folders were last matched against, and those that they ignore."""


def raise_if_stopped(stopped: Callable[[], bool]) -> None:
    if stopped():
        raise AbortedError("The snapshot was stopped before it was complete.")


@contextmanager
def opened(root: int, path: str) -> Generator[int]:
    """The folder at `path`, which may be longer than the system takes in one piece."""
    fd = _open(root, path)
    try:
        yield fd
    finally:
        os.close(fd)


class Survey:
    """One pass over at most `room` entries: shallow folders first, ignored ones last.

    Folder paths end in `/`, and the workspace itself is the empty path. `saved` gives the names that the last snapshot
    has of a folder, and `tracked` says whether git tracks a file in one.
    """

    def __init__(
        self,
        root: int,
        root_path: str,
        excluded: Mapping[str, Collection[str]],
        previous: "Survey | None",
        saved: Callable[[str], Collection[str] | None],
        tracked: Callable[[str], bool],
        room: int,
        stopped: Callable[[], bool],
    ) -> None:
        self.listings: dict[str, Listing] = {}
        """The covered folders, each before those inside it."""
        self.partial: list[str] = []
        """The folders over their budget of which only what was saved before is listed."""
        self.not_source: set[str] = set()
        """The covered folders that are ignored or heavy."""
        self._saved, self._tracked, self._root_path = saved, tracked, root_path
        self._too_heavy: dict[str, Stat] = {}
        self._known: dict[str, Listing] = previous.listings if previous else {}
        self._known_too_heavy: dict[str, Stat] = previous._too_heavy if previous else {}
        self._root = root
        self._top = os.fstat(root)
        self._excluded = excluded
        self._stopped = stopped
        self._max_entries = self._room = self._folder_room = room
        self._hasher = platform.StatHasher()
        self._began_at = time.time_ns()
        # The stat of each folder whose names cannot change without changing it.
        self._trusted_stats: dict[str, Stat] = {}
        self._known_trusted_stats: dict[str, Stat] = previous._trusted_stats if previous else {}
        same_disk = previous and previous._top.st_dev == self._top.st_dev
        self._exact: bool = previous._exact if previous and same_disk else has_exact_folder_times(self._top.st_dev)

    @property
    def entries(self) -> int:
        return self._max_entries - self._room

    def run(self) -> None:
        source: deque[tuple[str, Stat, _Rules]] = deque([("", stat_of(self._top), ())])
        heavy, ignored = deque[tuple[str, Stat, _Rules]](), deque[tuple[str, Stat, _Rules]]()
        tracked = {""}
        while queue := source or heavy or ignored:
            path, found, rules = folder = queue.popleft()
            if queue is heavy:
                if self._list_heavy(path, found):
                    continue
                if self._tracked(path):
                    tracked.add(path)
                    source.append(folder)
                else:
                    self._list_saved(path, found, is_source=False)
                continue
            if path not in tracked and self._known_too_heavy.get(path) == found:
                heavy.append(folder)
                continue
            try:
                listing = self._list(path, found, min(self._room, self._folder_room))
            except _OverBudgetError:
                # Finding that out took time, so each oversized folder halves the limit for the next.
                self._folder_room = max(self._folder_room // 2, MAX_HEAVY_ENTRIES)
                self._list_saved(path, found, is_source=queue is source)
                continue
            if listing is None:
                continue
            if listing.is_marked and path not in tracked:
                heavy.append(folder)
                continue
            self.listings[path] = listing
            self._room -= len(listing.names)
            if queue is ignored:
                self.not_source.add(path)
            elif listing.ignore:
                rules = (*rules, (path, _parsed(listing.ignore)))
            if listing.folders and queue is source and listing.ignored[0] != rules:
                listing.ignored = rules, frozenset(name for name, _ in listing.folders if _ignored(path, name, rules))
            for name, inner in listing.folders:
                goes_to = heavy if name in _HEAVY_BY_NAME else ignored if name in listing.ignored[1] else queue
                goes_to.append((f"{path}{name}/", inner, rules))
        self._known, self._known_too_heavy, self._known_trusted_stats = {}, {}, {}

    def _list_heavy(self, top: str, found: Stat) -> bool:
        """False if it is over its limits."""
        # Counting again on every scan would cost as much as covering it.
        if self._known_too_heavy.get(top) == found:
            self._too_heavy[top] = found
            return False
        listings: dict[str, Listing] = {}
        entries = size = 0
        queue = deque([(top, found)])
        try:
            while queue:
                path, inner = queue.popleft()
                if listing := self._list(path, inner, min(MAX_HEAVY_ENTRIES, self._room) - entries):
                    listings[path] = listing
                    entries += len(listing.names)
                    size += listing.file_bytes
                    if size > MAX_HEAVY_BYTES:
                        raise _OverBudgetError
                    queue.extend((f"{path}{name}/", inner) for name, inner in listing.folders)
        except _OverBudgetError:
            self._too_heavy[top] = found
            return False
        self.listings.update(listings)
        self.not_source.update(listings)
        self._room -= entries
        return True

    def _list_saved(self, top: str, found: Stat, *, is_source: bool) -> None:
        """Files that were saved stay covered when their folder outgrows its budget."""
        queue = deque([(top, found)])
        while queue:
            path, inner = queue.popleft()
            names = self._saved(path)
            if names is not None and (listing := self._list(path, inner, len(names), only=sorted(names))):
                self.listings[path] = listing
                self.not_source.update([] if is_source else [path])
                queue.extend((f"{path}{name}/", inner) for name, inner in listing.folders)
        if top in self.listings:
            self.partial.append(top)

    def _list(self, path: str, expected: Stat, room: int, only: list[str] | None = None) -> Listing | None:
        """The folder's listing. None if it is not to be covered, or cannot be."""
        raise_if_stopped(self._stopped)
        if len(path) > MAX_PATH_LENGTH or path == ".git/" or path.endswith("/.git/"):
            return None
        try:
            fd = _open(self._root, path)
        except OSError:
            return None
        try:
            # Nearly all of a scan's time goes into finding that a folder is as it was.
            known, hashed = self._known.get(path), None
            if known and only is None and self._known_trusted_stats.get(path) == expected and len(known.names) <= room:
                names = known.hashed[0] if known.hashed else os.fsencode("/".join(known.names))
                if (now := self._hasher.hash(fd, names.split(b"/") if names else [])) is not None:
                    hashed = names, now
                if hashed and hashed == known.hashed:
                    self._trusted_stats[path] = expected
                    return known
            found = os.fstat(fd)
            # Another mount, or no longer the folder that its parent listed (a symlink on the way, say).
            if found.st_dev != self._top.st_dev or found.st_ino != expected[4]:
                return None
            listing = self._read(fd, path, stat_of(found), room, only)
            if hashed and known and listing.names == known.names:
                listing.hashed = hashed
            return listing
        except OSError:
            return None
        finally:
            os.close(fd)

    def _read(self, fd: int, path: str, own: Stat, room: int, names: list[str] | None) -> Listing:
        known = self._known.get(path)
        if names is None:
            names = known.names if known and self._known_trusted_stats.get(path) == own else _names(fd, room + 1)
            if self._exact and settled_at(own) < self._began_at and len(names) <= room:
                self._trusted_stats[path] = own
        else:
            self._trusted_stats.pop(path, None)
        if len(names) > room:
            raise _OverBudgetError
        if path in self._excluded:
            names = [name for name in names if name not in self._excluded[path]]
        names, stats = _stats(fd, names)
        if known and known.stats == stats and known.names == names:
            return known
        folders = sorted((name, found) for name, found in zip(names, stats, strict=True) if stat.S_ISDIR(found[0]))
        others = [found for found in stats if not stat.S_ISDIR(found[0])]
        return Listing(
            names,
            stats,
            folders,
            file_bytes=sum([found[1] for found in others]),
            settled_at=max(map(settled_at, others), default=0),
            ignore=_ignore_file(fd, stats[names.index(".gitignore")]) if folders and ".gitignore" in names else b"",
            has_git=".git" in names,
            is_marked=is_environment(names) or ("CACHEDIR.TAG" in names and is_tagged(f"{self._root_path}/{path}")),
        )


def _open(root: int, path: str) -> int:
    if len(path) <= _STEP:
        return os.open(path or ".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=root)
    fd, start = os.dup(root), 0
    try:
        while start < len(path):
            end = path.rfind("/", start, start + _STEP) + 1 or path.index("/", start) + 1
            outer, fd, start = fd, os.open(path[start:end], platform.PASS_THROUGH, dir_fd=fd), end
            os.close(outer)
        return _open(fd, "")
    finally:
        os.close(fd)


def _names(fd: int, limit: int) -> list[str]:
    with os.scandir(fd) as entries:
        return [entry.name for entry in islice(entries, limit)]


def _stats(fd: int, names: list[str]) -> tuple[list[str], list[Stat]]:
    """The names that are still there, and their stats."""
    lstat = os.lstat
    try:
        return names, [stat_of(lstat(name, dir_fd=fd)) for name in names]
    except FileNotFoundError:
        found: dict[str, Stat] = {}
        for name in names:
            with suppress(FileNotFoundError):
                found[name] = stat_of(lstat(name, dir_fd=fd))
        return list(found), list(found.values())


def _ignore_file(fd: int, found: Stat) -> bytes:
    if stat.S_ISREG(found[0]) and found[1] <= _MAX_IGNORE_BYTES:
        with suppress(FileNotFoundError):
            return read_file(fd, ".gitignore", found)[1] or b""
    return b""


def _ignored(path: str, name: str, rules: _Rules) -> bool:
    for base, own in reversed(rules):
        if (verdict := own.verdict(path[len(base) :] + name, name, folder=True)) is not None:
            return verdict
    return False


@lru_cache(maxsize=256)
def _parsed(text: bytes) -> IgnoreRules:
    return IgnoreRules(os.fsdecode(text).replace("\r\n", "\n"))
