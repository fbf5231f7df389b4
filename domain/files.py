"""What stands at a path, and how that changed.

A path is relative to the workspace, uses `/`, has no symlink among its folders, and carries bytes that are
not UTF-8 as surrogate escapes (`os.fsdecode`). The workspace itself is `.`. A part of git's state has the path
`GIT_FOLDER//NAME`, such as `.git//refs/heads/main`; with an empty name, that is the whole repository.
"""

import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

MAX_FILE_BYTES = 32 << 20
"""A larger file is never held in memory. Where it is saved, that is as a stream."""
MAX_STREAM_BYTES = 8 << 30
"""A larger file is not saved. Its stamp still shows that it changed."""
SNAPSHOT_MB = 8000
"""How much of one workspace is saved for undo, unless the user sets another size."""
PIPE, SOCKET = "pipe", "socket:"
"""A named pipe's stamp, and the start of a socket's."""
UNSAVED = "unsaved"
"""The stamp of a folder that is not covered, and of a part of git's state that cannot be put back."""
IN_GIT = "//"
_ENTER_AND_WRITE = stat.S_IWUSR | stat.S_IXUSR


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing on disk. Two entries are equal when a person would say that nothing changed."""

    kind: Literal["file", "symlink", "folder", "special", "git", "bundle"]
    """A bundle stands for all the changes in a folder. See `workspace/bundles.py`."""
    mode: int = 0
    """Permission bits; 0 for a symlink."""
    size: int = 0
    """A file's length; 0 for the other kinds."""
    digest: str | None = None
    """Where the blob store keeps a file's bytes. None when they were not saved."""
    target: str | None = None
    """Where a symlink or a git ref points. For a bundle, the line that describes it."""
    stamp: str | None = None
    """Stands in for the digest of a file that was not saved, so that a change to it is still seen.
    It also tells the special kinds apart."""
    origin: str | None = field(default=None, compare=False)
    """For a part of git's state: the saved repository in which it was seen, which has the objects that it needs.
    For a file in a bundle: the path of an earlier one there, of which it is a hard link."""

    @property
    def saved(self) -> bool:
        """Whether this can be put back."""
        if self.kind in ("symlink", "folder", "git", "bundle"):
            return self.stamp != UNSAVED
        return self.digest is not None or self.stamp == PIPE

    @property
    def uncovered(self) -> bool:
        return self.kind == "folder" and not self.saved

    @property
    def locked(self) -> bool:
        """A file that was not saved because its mode keeps even its owner from reading it."""
        return self.kind == "file" and not self.saved and not self.mode & stat.S_IRUSR and self.size <= MAX_FILE_BYTES

    @property
    def read_only(self) -> bool:
        """A folder in which its owner cannot make or remove a name."""
        return self.kind == "folder" and self.mode & _ENTER_AND_WRITE != _ENTER_AND_WRITE

    @property
    def is_socket(self) -> bool:
        """It holds no data, so it may be removed. Only its server can make it again."""
        return self.kind == "special" and (self.stamp or "").startswith(SOCKET)


@dataclass(frozen=True, slots=True)
class Change:
    """A path's entry before and after. None means that nothing was there."""

    path: str
    before: Entry | None
    after: Entry | None

    @property
    def folder_only(self) -> bool:
        before, after = self.before, self.after
        return (before is None or before.kind == "folder") and (after is None or after.kind == "folder")

    @property
    def bundle(self) -> Entry | None:
        """The entry that lists the changes, if this stands for all those in a folder."""
        return (self.after or self.before) if self.path.endswith("/") and not self.in_git else None

    @property
    def in_git(self) -> bool:
        return IN_GIT in self.path

    @property
    def uncovered(self) -> bool:
        """A folder that is not covered came or went, or a folder began or ceased to be covered."""
        return any(entry and entry.uncovered for entry in (self.before, self.after))

    @property
    def only_coverage(self) -> bool:
        """It says that much, and holds nothing that a revert could take back."""
        return self.folder_only and self.uncovered

    @property
    def revertible(self) -> bool:
        """Whether a revert can take this back and lose nothing. It saves a locked file before it replaces it."""
        before, after = self.before, self.after
        return (before is None or before.saved) and (after is None or after.saved or after.locked or after.is_socket)


def in_safe_order(changes: Iterable[Change]) -> list[Change]:
    """Folders are made writable first and read-only last. Between, removals go inside out, then the rest outside in."""
    opening, removals, creations, closing = (list[Change]() for _ in range(4))
    for change in changes:
        if change.after is None:
            removals.append(change)
        elif change.before and change.folder_only:
            (closing if change.after.read_only else opening).append(change)
        else:
            creations.append(change)
    for group in (opening, removals, creations, closing):
        group.sort(key=attrgetter("path"), reverse=group is removals or group is closing)
    return [*opening, *removals, *creations, *closing]
