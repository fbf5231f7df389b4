"""What stands at a path, and how that changed.

A path is relative to the workspace, uses `/`, has no symlink among its folders, and carries bytes that are
not UTF-8 as surrogate escapes (`os.fsdecode`).
"""

import stat
from dataclasses import dataclass
from typing import Literal

MAX_FILE_BYTES = 32 << 20
"""A larger file is not saved. Its stamp still shows that it changed."""
PIPE, SOCKET = "pipe", "socket:"
"""A named pipe's stamp, and the start of a socket's."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing on disk. Two entries are equal when a person would say that nothing changed."""

    kind: Literal["file", "symlink", "folder", "special"]
    mode: int = 0
    """Permission bits; 0 for a symlink."""
    size: int = 0
    """A file's length; 0 for the other kinds."""
    digest: str | None = None
    """Where the blob store keeps a file's bytes. None when they were not saved."""
    target: str | None = None
    """Where a symlink points."""
    stamp: str | None = None
    """Stands in for the digest of a file that was not saved, so that a change to it is still seen.
    It also tells the special kinds apart."""

    @property
    def saved(self) -> bool:
        """Whether this can be put back."""
        return self.kind in ("symlink", "folder") or self.digest is not None or self.stamp == PIPE

    @property
    def locked(self) -> bool:
        """A file that was not saved because its mode keeps even its owner from reading it."""
        return self.kind == "file" and not self.saved and not self.mode & stat.S_IRUSR and self.size <= MAX_FILE_BYTES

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
        """Folders are reverted with their files, but never listed as effects."""
        return all(entry is None or entry.kind == "folder" for entry in (self.before, self.after))

    @property
    def revertible(self) -> bool:
        """Whether a revert can take this back and lose nothing. It saves a locked file before it replaces it."""
        before, after = self.before, self.after
        return (before is None or before.saved) and (after is None or after.saved or after.locked or after.is_socket)
