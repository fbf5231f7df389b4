"""Finds the files that are no longer as a preview found them."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..domain.files import Change
from ..workspace import disk


def shared_inode(root: Path, path: str) -> tuple[int, int] | None:
    """None unless the path has other hard links."""
    try:
        found = os.lstat(root / path)
    except OSError:
        return None
    return (found.st_dev, found.st_ino) if found.st_nlink > 1 else None


def stale_paths(root: Path, changes: Iterable[Change]) -> list[str]:
    firsts: dict[str, Change] = {}
    for change in changes:
        firsts.setdefault(change.path, change)
    stale: list[str] = []
    checked: set[tuple[int, int] | None] = set()
    for path, first in firsts.items():
        if first.bundle:  # its files are checked when it is unpacked
            stale += [path] * (first.before is None and os.path.lexists(root / path))
            continue
        inode = shared_inode(root, path)
        if first.folder_only and first.before is None and (root / path).is_dir() and not (root / path).is_symlink():
            continue
        # The second name of a hard link was previewed on what an earlier call does to the first.
        if not disk.matches(root, path, first.before) and (inode is None or inode not in checked):
            stale.append(path)
        checked.add(inode)
    return stale
