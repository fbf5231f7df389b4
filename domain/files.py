"""What stands at a path, and how that changed.

A path is relative to the workspace, uses `/`, has no symlink among its folders, and carries bytes that are
not UTF-8 as surrogate escapes (`os.fsdecode`).
"""

from dataclasses import dataclass
from typing import Literal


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
    """Stands in for the digest of a file that was not saved, so that a change to it is still seen."""

    @property
    def saved(self) -> bool:
        """Whether this can be put back."""
        return self.kind in ("symlink", "folder") or self.digest is not None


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
