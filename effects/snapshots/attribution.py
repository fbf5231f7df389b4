"""Uses the times of files to tell what a command did from what it did not, where two snapshots cannot."""

import os
import stat
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...domain import platform
from ...domain.caches import REBUILT_FOLDERS
from ...domain.files import IN_GIT, Change
from ..git import git_watch
from .trees import Comparison

MAX_CHECKED_ENTRIES = 200_000
"""In the folders that are not covered, after one command. What is left unchecked counts as changed."""
_MAX_SHAPES = 20_000
_NOT_IN_A_SHAPE = REBUILT_FOLDERS | {".lock"}
_SLACK_S = 0.05


class _Shape(NamedTuple):
    changed_ns: int
    hashed: int
    """Of the folder's identity, its mode, and its names apart from caches."""
    folders: list[str]
    caches: frozenset[str]


class Attribution:
    """Takes moments by this machine's clock, and compares them with times by the file system's, which may differ."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._shapes: dict[str, _Shape] = {}
        """What folders that are not covered held before a command, by their location."""

    @cached_property
    def _ahead_s(self) -> float:
        """How far the file system's clock is ahead. A few milliseconds are only the length of its tick."""
        try:
            with tempfile.TemporaryFile(dir=self._root) as probe:
                ahead = os.fstat(probe.fileno()).st_ctime - time.time()
        except OSError:
            return 0
        return ahead if abs(ahead) > _SLACK_S else 0

    def by_file_system(self, moment: float) -> int:
        """In nanoseconds."""
        return int((moment + self._ahead_s) * 1e9)

    def only_copies(self, comparison: Comparison, since: float) -> set[str]:
        """What was moved in from a place that is not covered, or is named after something unsaved that is gone."""
        deleted = [(c.path, c.before) for c in comparison.changes if c.before and c.after is None]
        gone = [path for path, was in deleted if was.kind in ("file", "folder") and not was.saved]
        packed = tuple(f"{Path(path).stem}." for path in gone)  # big.log.gz, data.tar
        repository_left = any(path.endswith(IN_GIT) for path, _ in deleted)
        found: set[str] = set()
        for change in comparison.changes:
            new_repository = change.path.endswith(IN_GIT) and change.before is None and not repository_left
            if new_repository or (change.after and change.after.kind == "file" and not change.in_git):
                archive = change.before is None and os.path.basename(change.path).startswith(packed)
                if archive or self._moved_in(f"{self._root}/{change.path}", comparison, since):
                    found.add(change.path)
        return found

    def _moved_in(self, path: str, comparison: Comparison, since: float) -> bool:
        try:
            found = os.lstat(path)
        except OSError:
            return False
        if found.st_ino in comparison.former_inodes or (found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode)):
            return False
        born = platform.birth_time(os.fsencode(path), found)
        return born is not None and born * 1e9 < self.by_file_system(since - _SLACK_S)

    def made_after(self, changes: Sequence[Change], moment: float) -> set[str]:
        """The changes among these that were made later than that moment.

        A deletion leaves only its folder's time, so it counts as later if nothing else there accounts for that.
        """
        time_ns = max(
            self.by_file_system(moment), int(moment * 1e9)
        )  # a clock that seems behind may only have a long tick

        def is_late(path: str) -> bool:
            with suppress(OSError):
                return os.lstat(self._root / path).st_ctime_ns > time_ns
            return False

        of_files = [change for change in changes if not change.in_git]
        later = [change for change in of_files if change.after and is_late(change.path)]
        accounted = {os.path.dirname(change.path) for change in later}
        deleted = [change.path for change in of_files if change.after is None and not change.folder_only]
        emptied = set(filter(is_late, {*map(os.path.dirname, deleted)} - accounted))
        return (
            {change.path for change in later if change.after and change.after.kind != "folder"}
            | {path for path in deleted if os.path.dirname(path) in emptied}
            | git_watch.changed_after(self._root, [change for change in changes if change.in_git], time_ns)
        )

    def note_shapes(self, folders: Collection[str]) -> None:
        """Call it before a command. A new cache changes its folder's time as a deletion does, but not the other names.

        Python puts caches all over a virtual environment, and other tools only at the top.
        """
        known, self._shapes = self._shapes, {}
        tops = (str(self._root / folder) for folder in folders if not folder.startswith("../"))
        pending = [(top, os.path.exists(f"{top}/pyvenv.cfg")) for top in tops if not os.path.ismount(top)]
        while pending and len(self._shapes) < _MAX_SHAPES:
            path, goes_inside = pending.pop()
            if shape := _shape(path, known.get(path)):
                self._shapes[path] = shape
                pending += [(f"{path}/{name}", True) for name in shape.folders] if goes_inside else []

    def _has_its_shape(self, path: str) -> bool:
        was = self._shapes.get(path)
        return bool(was and (now := _shape(path, None)) and was.hashed == now.hashed and was.caches <= now.caches)

    def touched(self, folders: Collection[str], since: float) -> list[str]:
        """The folders in which something has changed since that moment, or may have.

        Where only caches inside one have, those are named instead: `node_modules/.cache/`, `.venv/**/__pycache__/`.
        """
        room = MAX_CHECKED_ENTRIES

        def changed_in(folder: str) -> set[str]:
            nonlocal room
            top = self._root / folder
            # Another mount may be slow to list, and has a clock of its own.
            if folder.startswith("../") or (top.is_mount() and folder != "./"):
                return {folder}
            if os.lstat(top).st_ctime_ns >= time_ns and not self._has_its_shape(str(top)):
                return {folder}
            caches: set[str] = set()
            pending = [(str(top), "")]
            while pending:
                path, cache = pending.pop()
                if cache in caches:
                    continue
                with suppress(PermissionError), os.scandir(path) as entries:
                    for entry in entries:
                        room -= 1
                        is_folder, inside = entry.is_dir(follow_symlinks=False), cache
                        if is_folder and not cache and entry.name in REBUILT_FOLDERS:
                            inside = f"{folder}{'' if path == str(top) else '**/'}{entry.name}/"
                        is_new = entry.stat(follow_symlinks=False).st_ctime_ns >= time_ns
                        if is_new and not inside:
                            is_new = not (self._has_its_shape(entry.path) if is_folder else _is_lock(entry))
                        if room < 0 or (is_new and not inside):
                            return {folder}
                        if is_new:
                            caches.add(inside)
                        elif is_folder:
                            pending.append((entry.path, inside))
            return caches

        time_ns = self.by_file_system(since - 0.02) if folders else 0
        found: list[str] = []
        for folder in folders:
            try:
                found += changed_in(folder)
            except OSError:  # something vanished while it was listed
                found.append(folder)
        return found


def _is_lock(entry: os.DirEntry[str]) -> bool:
    """uv takes this lock in an environment whenever it runs."""
    return entry.name == ".lock" and not entry.stat(follow_symlinks=False).st_size


def _shape(folder: str, known: _Shape | None) -> _Shape | None:
    with suppress(OSError):
        found = os.lstat(folder)
        if known and known.changed_ns == found.st_ctime_ns:
            return known
        with os.scandir(folder) as listed:
            entries = list(islice(listed, _MAX_SHAPES))
        names = {one.name: one.is_dir(follow_symlinks=False) for one in entries if one.name not in _NOT_IN_A_SHAPE}
        hashed = hash((found.st_ino, found.st_mode, frozenset(names)))
        if len(entries) < _MAX_SHAPES:
            folders = [name for name, is_folder in names.items() if is_folder]
            return _Shape(found.st_ctime_ns, hashed, folders, _NOT_IN_A_SHAPE & {one.name for one in entries})
    return None
