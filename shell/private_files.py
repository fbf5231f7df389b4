"""Writes into the folders that replace `/tmp` and the home folder.

Commands write there too, so no symlink is followed, and whatever stands in the way is replaced.
"""

import os
import shutil
import stat
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..domain import platform


def make_place(root: Path, path: Path, *, folder: bool) -> None:
    """Makes sure that there is a folder, or a file, to mount on."""
    with _parent(root, path) as parent:
        if folder:
            _make_folder(parent, path.name)
        elif not _is(parent, path.name, stat.S_IFREG):
            _replace_file(parent, path.name, b"")


def make_link(root: Path, path: Path, target: str) -> None:
    with _parent(root, path) as parent:
        if not (_is(parent, path.name, stat.S_IFLNK) and os.readlink(path.name, dir_fd=parent) == target):
            _remove(parent, path.name)
            os.symlink(target, path.name, dir_fd=parent)


def write(root: Path, path: Path, text: str) -> None:
    with _parent(root, path) as parent:
        _replace_file(parent, path.name, os.fsencode(text))


@contextmanager
def _parent(root: Path, path: Path) -> Generator[int]:
    folder = os.open(root, platform.PASS_THROUGH)
    try:
        for name in path.parts[1:-1]:
            _make_folder(folder, name)
            outer, folder = folder, os.open(name, platform.PASS_THROUGH | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _is(parent: int, name: str, kind: int) -> bool:
    try:
        return stat.S_IFMT(os.lstat(name, dir_fd=parent).st_mode) == kind
    except FileNotFoundError:
        return False


def _make_folder(parent: int, name: str) -> None:
    if not _is(parent, name, stat.S_IFDIR):
        _remove(parent, name)
        os.mkdir(name, dir_fd=parent)


def _replace_file(parent: int, name: str, data: bytes) -> None:
    _remove(parent, name)
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
        file.write(data)


def _remove(parent: int, name: str) -> None:
    with suppress(FileNotFoundError):
        (shutil.rmtree if _is(parent, name, stat.S_IFDIR) else os.unlink)(name, dir_fd=parent)
