"""Snapshots of a workspace, taken before and after a command to find its effects."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from io import FileIO
from pathlib import Path

from ...domain.files import IN_GIT, SNAPSHOT_MB
from ...domain.git import HEAD, STASH, split
from ...workspace.blobs import Batch, Blobs, LostBlobError, as_store_error, digest_of
from ...workspace.entries import Stat, stat_of
from ...workspace.git import GitError, GitFolder, repository_root
from ...workspace.paths import git_folder
from ..git import git_watch
from . import retention, trees
from .capture import Cache, Progress, Scan, TreeScanner, load_cache
from .retention import collect
from .survey import raise_if_stopped
from .trees import Comparison, Snapshot

__all__ = ["Comparison", "Snapshots", "collect"]

MAX_ENTRIES = 250_000
"""Files and folders in one snapshot. Folders that do not fit are named as not covered."""
HOME_DIVISOR = 8
"""A home folder, or one above it, seldom fits, so both budgets are divided by this."""

# `heads/HASH` names a workspace's latest snapshot for the next process: "ID VERSION BEGAN_AT". It is only a hint.
_HEAD = re.compile(rb"([0-9a-f]{64}) 1 (\d+)\n")


class Snapshots:
    """One workspace's snapshots. All workspaces that share `blobs` must share `folder`, since `collect` reads it."""

    def __init__(
        self,
        folder: Path,
        root: Path,
        blobs: Blobs,
        *,
        exclude: Sequence[Path] = (),
        max_bytes: int = SNAPSHOT_MB * 1_000_000,
        around: Path | None = None,
    ) -> None:
        """Files that do not fit into `max_bytes` get a stamp instead of a copy.

        With `around`, these are of a repository's files apart from that workspace, and git is not looked at.
        """
        self._folder = folder
        self._root = Path(os.path.realpath(root))
        self._blobs = blobs
        self._exclude, self._max_bytes = exclude, max_bytes
        excluded = _by_folder(self._root, [*exclude, folder, blobs.folder, *([around] if around else [])])
        name = os.fsencode(f"{self._root}\0{around}" if around else self._root)
        self._head = folder / "heads" / digest_of(name)[:32]
        home = Path(os.path.realpath(os.path.expanduser("~")))
        divisor = HOME_DIVISOR if self._root in (home, *home.parents) else 1
        tracked = _TrackedFolders(self._root).holds_files
        self._files = TreeScanner(self._root, excluded, MAX_ENTRIES // divisor, max_bytes // divisor, tracked)
        self._git = None if around else git_watch.Watcher(self._root, blobs)
        self._outside: dict[Path, Snapshots] = {}
        self._mutex = threading.Lock()
        self._latest: tuple[str, Snapshot] | None = None
        self._complete = True
        """False while the latest is only the end of a round, and was never handed out."""
        self._pins: list[FileIO] = []
        weakref.finalize(self, _unpin, self._pins, 0)

    def take(self, stopped: Callable[[], bool] = lambda: False, *, outside: bool = False) -> str:
        """Scan the workspace and save what is new. The id is durable, and stays the same while nothing changes.

        With `outside`, a workspace in a subfolder of a repository is scanned together with the rest of that.
        """
        while not self._mutex.acquire(timeout=0.01):
            raise_if_stopped(stopped)
        try:
            raise_if_stopped(stopped)
            with as_store_error(self._folder), retention.scanning(self._folder, stopped):
                if self._latest is None:
                    self._load_latest(stopped)
                self._files.progress = Progress()
                while True:
                    latest = self._take(stopped, outside)
                    if self._complete:
                        return latest
        finally:
            self._mutex.release()

    def left_out(self, stopped: Callable[[], bool]) -> list[str]:
        """The folders and files that a snapshot would not save now. It reads no file, and waits for no scan."""
        with as_store_error(self._folder), retention.scanning(self._folder, stopped):
            if self._mutex.acquire(blocking=False):
                try:
                    if self._latest is None:
                        self._load_latest(stopped)
                finally:
                    self._mutex.release()
        return self._files.left_out(self._folder, stopped)

    def maybe_not_covered(self, snapshot: str) -> list[str]:
        """The folders that the latest snapshot does not cover, or that the next one may not."""
        return [*self.load(snapshot).not_covered, *self._files.tool_folders()]

    def load(self, snapshot: str) -> Snapshot:
        latest = self._latest
        return latest[1] if latest and latest[0] == snapshot else trees.load_snapshot(self._blobs, snapshot)

    @property
    def progress(self) -> Progress:
        """What the scan that is under way has read."""
        return self._files.progress

    def compare(self, before: str, after: str) -> Comparison:
        """What changed between two snapshots, and where a change would not have been seen."""
        old, new = self.load(before), self.load(after)
        found, in_git = trees.compare(self._blobs, old, new), git_watch.compare(self._root, self._blobs, old, new)
        found.changes.extend(in_git.changes)
        found.not_covered.extend(in_git.not_covered)
        found.notes.extend(in_git.notes)
        if above := {split(change.path) for change in in_git.changes if change.path.startswith("../")}:
            self._add_outside(found, old, new, above)
        return found

    def _add_outside(self, found: Comparison, old: Snapshot, new: Snapshot, above: set[tuple[str, str]]) -> None:
        """Git changes the whole working tree, so the rest of it must go back when git's state does."""
        if old.outside and new.outside and old.outside[0] == new.outside[0]:
            rest = trees.compare(self._blobs, self.load(old.outside[1]), self.load(new.outside[1]))
            found.former_inodes.update(rest.former_inodes)
            for change in (change for change in rest.changes if change.path != "."):
                path = os.path.relpath(self._root / new.outside[0] / change.path, self._root)
                found.changes.append(replace(change, path=path))
        elif (top := self._top_above()) and any(name in (HEAD, STASH) for _, name in above):
            found.not_covered.append(f"{os.path.relpath(top, self._root)}/")
            found.doubtful.update(f"{folder}{IN_GIT}{STASH}" for folder, _ in above)  # it may hold files from there

    def _top_above(self) -> Path | None:
        top = repository_root(self._root)
        return top if top != self._root else None

    def close(self) -> None:
        """Drop the stat cache, and allow `collect` to free its snapshots."""
        with self._mutex:
            self._files.remember(Scan(Snapshot(None, []), Cache()))
            self._git, self._latest = self._git and git_watch.Watcher(self._root, self._blobs), None
            self._complete = True
            _unpin(self._pins, 0)
            for one in self._outside.values():
                one.close()

    def _load_latest(self, stopped: Callable[[], bool]) -> None:
        """Start from the last process's stat cache, if gc has left it whole."""
        with suppress(FileNotFoundError, LostBlobError):
            if head := _HEAD.fullmatch(self._head.read_bytes()):
                latest = head[1].decode()
                self._pins.append(retention.pin(self._folder, latest, create=False))
                snapshot = trees.load_snapshot(self._blobs, latest)
                self._files.cache = load_cache(self._blobs, snapshot, int(head[2]), stopped)
                self._latest = latest, snapshot

    def _take(self, stopped: Callable[[], bool], outside: bool) -> str:
        batch = Batch(self._blobs)
        scan = self._files.scan(batch, stopped, store=self._folder)
        snapshot = scan.snapshot
        if self._git:
            marked = [path for path, listing in scan.survey.listings.items() if listing.has_git] if scan.survey else []
            snapshot = self._git.add_to(snapshot, marked, self._latest and self._latest[1], stopped)
        if outside and (top := self._top_above()):
            if top not in self._outside:
                self._outside[top] = Snapshots(
                    self._folder, top, self._blobs, exclude=self._exclude, max_bytes=self._max_bytes, around=self._root
                )
            snapshot = replace(snapshot, outside=(os.path.relpath(top, self._root), self._outside[top].take(stopped)))
        if self._latest and self._latest[1] == snapshot:
            retention.renew(self._pins[-1])
        else:
            latest = trees.save_snapshot(snapshot, batch)
            batch.flush()
            self._pins.append(retention.pin(self._folder, latest, create=True))
            self._latest = latest, snapshot
            if not self._complete:
                self._pins.pop(-2).close()
            _unpin(self._pins, 2)
            self._write_head(latest, scan.cache.began_at)
        self._files.remember(scan)
        self._complete = scan.complete
        return self._latest[0]

    def _write_head(self, latest: str, began_at: int) -> None:
        # One short write of a fixed length: a reader sees a whole line, or one that it passes over.
        with suppress(OSError), FileIO(os.open(self._head, os.O_WRONLY | os.O_CREAT, 0o600), "w") as head:
            head.write(f"{latest} 1 {began_at:020}\n".encode())


class _TrackedFolders:
    """Asks git about a folder once for each state of its index."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[str, tuple[Stat, bool]] = {}

    def holds_files(self, path: str) -> bool:
        """True also if git cannot say."""
        top = repository_root(self._root / path)
        if top is None or (folder := git_folder(top)) is None:
            return False
        try:
            index = stat_of(os.stat(folder / "index"))
        except OSError:
            return False
        if path not in self._known or self._known[path][0] != index:
            git, inside = GitFolder(self._root, folder), os.path.relpath(self._root / path, top)
            try:
                self._known[path] = index, bool(git.run("ls-files", "--", inside, GIT_LITERAL_PATHSPECS="1"))
            except GitError:
                return True
        return self._known[path][1]


def _unpin(pins: list[FileIO], keep: int) -> None:
    while len(pins) > keep:
        pins.pop(0).close()


def _by_folder(root: Path, paths: Sequence[Path]) -> dict[str, set[str]]:
    """The names of those paths that lie inside the workspace, by the folder that holds them."""
    names: dict[str, set[str]] = {}
    for path in (Path(os.path.realpath(path)) for path in paths):
        if root in path.parents:
            *folders, name = path.relative_to(root).parts
            names.setdefault("".join(f"{folder}/" for folder in folders), set()).add(name)
    return names
