"""Finds the files that are no longer as a preview found them."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from ..domain.files import Change, Entry
from ..workspace import disk
from ..workspace.blobs import digest_of
from ..workspace.entries import Parents, entry_in
from ..workspace.layers import is_folder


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
    with Parents(root) as parents:
        for path, first in firsts.items():
            if first.bundle:  # its files are checked when it is unpacked
                stale += [path] * (first.before is None and os.path.lexists(root / path))
            elif not _is_plainly(parents, path, first.before):
                inode = shared_inode(root, path)
                if first.folder_only and first.before is None and is_folder(root / path):
                    continue
                # The second name of a hard link was previewed on what an earlier call does to the first.
                if not disk.matches(root, path, first.before) and (inode is None or inode not in checked):
                    stale.append(path)
                checked.add(inode)
    return stale


def _is_plainly(parents: Parents, path: str, entry: Entry | None) -> bool:
    """The quick answer for most of many paths. False if it takes a closer look."""
    try:
        folder, name = parents.of(path)
        found = os.lstat(name, dir_fd=folder)
        return found.st_nlink == 1 and entry_in(folder, name, found, digest_of, entry.size if entry else 0) == entry
    except OSError as error:
        return entry is None and error.errno == errno.ENOENT
