"""The upper folder of an overlay, in the kernel's format, read and written without a mount.

It holds each file, link and folder that differs from the workspace below. A whiteout (a 0:0 device) stands for a
deleted path, and an opaque folder replaces the workspace's instead of adding to it.
"""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from ..domain import platform
from ..domain.caches import CACHE_FOLDERS
from ..domain.files import Change, Entry
from . import disk
from .blobs import Blobs
from .entries import Stat, settled_at, stat_of, with_permissions

Kind = Literal["present", "removed", "opaque"]

_OPAQUE = "user.overlay.opaque"
_NO_DEVICE = "/interlock/whiteout"
"""Where no device can be made, and so no overlay mounted either, a whiteout is a symlink to this."""
_MAX_FOLDER_BYTES = 4095 - 256
"""Of a folder's location, so that the system still takes that of any name in it."""


def _lstat(path: Path | str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(path: Path | str) -> bool:
    return (found := _lstat(path)) is not None and stat.S_ISDIR(found.st_mode)


def is_too_deep(folder: str) -> bool:
    return len(os.fsencode(folder)) > _MAX_FOLDER_BYTES


def kind_of(path: Path | str, mode: int) -> Kind:
    if stat.S_ISCHR(mode) or (stat.S_ISLNK(mode) and os.readlink(path) == _NO_DEVICE):
        return "removed"
    return "opaque" if stat.S_ISDIR(mode) and platform.extended_attribute(Path(path), _OPAQUE) == b"y" else "present"


def sides(root: Path, upper: Path, path: str) -> list[Path]:
    """Which of the two have a part in what is seen at the path, the lower first. Only a folder can have both."""
    found, names = [root, upper], PurePosixPath(path).parts
    for depth in range(1, len(names) + 1):
        above = "/".join(names[:depth])
        if (own := _lstat(upper / above)) is None:
            return [root] if root in found else []
        if (kind := kind_of(upper / above, own.st_mode)) == "removed":
            return []
        if not stat.S_ISDIR(own.st_mode):
            return [upper]
        if kind == "opaque" or not is_folder(root / above):
            found = [upper]
    return found if upper.is_dir() else [root]


@contextmanager
def entries(
    upper: Path, skipped: Callable[[str, int], bool] = lambda _path, _mode: False
) -> Generator[list[tuple[str, Stat]]]:
    """Every path with its stat, parents first. For the length of the block, each folder can be read and written.

    `skipped` is given a path and its mode, and may leave it out with all that is below it.
    """
    with ExitStack() as modes:
        yield list(_walk(upper, modes, skipped))


def _walk(upper: Path, modes: ExitStack, skipped: Callable[[str, int], bool]) -> Iterator[tuple[str, Stat]]:
    def restore(location: str, mode: int) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.chmod(location, mode)

    pending = [""]
    while pending:
        location = f"{upper}/{(path := pending.pop())}"
        with suppress(FileNotFoundError, NotADirectoryError):  # a job may be at work
            found = os.lstat(location)
            if path and skipped(path, found.st_mode):
                continue
            if stat.S_ISDIR(found.st_mode):
                if found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(location, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
                    modes.callback(restore, location, stat.S_IMODE(found.st_mode))
                inside = [] if is_too_deep(location) else os.listdir(location)
                pending += (f"{path}/{name}" if path else name for name in sorted(inside, reverse=True))
            if path:
                yield path, stat_of(found)


def stamp(upper: Path, top: str, check: Callable[[], None]) -> str:
    """A value that changes with anything at or below `top`, apart from cache folders. Empty if that cannot be told.

    It takes a fraction of the time of `entries`. `check` is called for each folder, and may raise.
    """
    try:
        found = os.lstat(upper / top)
        whole, newest = hashlib.sha256(ascii(found.st_mode).encode()), found
        pending = [(f"{upper}/{top}", found.st_mode)] if stat.S_ISDIR(found.st_mode) else []
        whole.update(b"" if pending else ascii(stat_of(found)).encode())
        while pending:
            check()
            location, mode = pending.pop()
            rows: list[object] = [location, mode, kind_of(location, mode)]
            folder = os.open(location, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                for name in os.listdir(folder):
                    if name not in CACHE_FOLDERS:
                        found = os.lstat(name, dir_fd=folder)
                        if stat.S_ISDIR(found.st_mode):
                            pending.append((f"{location}/{name}", found.st_mode))
                        else:
                            rows += name, found.st_ctime_ns, found.st_ino
                            newest = found if found.st_ctime_ns > newest.st_ctime_ns else newest
            finally:
                os.close(folder)
            whole.update(ascii(rows).encode())
    except OSError:
        return ""
    return whole.hexdigest()[:32] if settled_at(stat_of(newest)) < time.time_ns() else ""


def remove_tree(path: Path) -> None:
    """Also removes folders that a command or the kernel made unreadable."""
    if not is_folder(path):
        path.unlink(missing_ok=True)
        return
    with suppress(OSError, RecursionError):
        shutil.rmtree(path)
        return
    with entries(path) as inside:
        for name, found in reversed(inside):
            (shutil.rmtree if stat.S_ISDIR(found[0]) else os.unlink)(path / name)
        shutil.rmtree(path)


def forget(upper: Path, path: str) -> None:
    """Takes a path out of the upper folder, so that the workspace's shows again."""
    with ExitStack() as modes:
        for parent in reversed(PurePosixPath(path).parents):
            if not is_folder(upper / parent):
                return
            modes.enter_context(with_permissions(None, str(upper / parent), stat.S_IRWXU))
        remove_tree(upper / path)


def put(root: Path, upper: Path, path: str, entry: Entry | None, blobs: Blobs, kind: Kind | None = None) -> None:
    """Makes `entry` what is seen at the path. Without a `kind`, a new folder is empty."""
    with ExitStack() as modes:
        for parent in reversed(PurePosixPath(path).parents):
            if not is_folder(upper / parent):
                folder = Entry("folder", stat.S_IMODE(os.lstat(root / parent).st_mode))
                was_hidden = os.path.lexists(upper / parent)  # so the rest of what it holds must stay hidden
                _put(root, upper, str(parent), folder, blobs, "opaque" if was_hidden else "present")
            modes.enter_context(with_permissions(None, str(upper / parent), stat.S_IRWXU))
        _put(root, upper, path, entry, blobs, kind)


def _put(root: Path, upper: Path, path: str, entry: Entry | None, blobs: Blobs, kind: Kind | None) -> None:
    location, was_folder = upper / path, is_folder(upper / path)
    if entry is None or (was_folder and entry.kind != "folder"):
        remove_tree(location)
    if entry is not None:
        disk.apply(upper, Change(path, None, entry), blobs)
        if kind == "opaque" or (kind is None and entry.kind == "folder" and not was_folder and is_folder(root / path)):
            _hide_below(root, upper, path, blobs)
    elif sides(root, upper, path) and os.path.lexists(root / path):
        try:
            os.mknod(location, stat.S_IFCHR, 0)
        except OSError:
            os.symlink(_NO_DEVICE, location)


def _hide_below(root: Path, upper: Path, folder: str, blobs: Blobs) -> None:
    with with_permissions(None, str(upper / folder), stat.S_IRWXU):
        try:
            platform.set_extended_attribute(upper / folder, _OPAQUE, b"y")
        except OSError:  # without extended attributes, each name gets a whiteout
            for name in os.listdir(root / folder):
                _put(root, upper, f"{folder}/{name}", None, blobs, None)


def below(root: Path, folder: str, skipped: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, bool]]:
    """Each path under a folder, and whether it is a folder itself. Follows no link."""
    pending = [folder]
    while pending:
        parent = pending.pop()
        try:
            with os.scandir(root / parent) as scan:
                found = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan]
        except (PermissionError, FileNotFoundError):
            continue
        for name, inner in found:
            path = f"{parent}/{name}" if parent else name
            yield path, inner
            if inner and not skipped(path):
                pending.append(path)
