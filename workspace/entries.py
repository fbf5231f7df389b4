"""Reaching a path and reading what is there, without following a symlink or opening a device."""

import errno
import os
import stat
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from ..domain import platform
from ..domain.files import MAX_FILE_BYTES, MAX_STREAM_BYTES, PIPE, SOCKET, Entry
from .blobs import Content

Stat = tuple[int, int, int, int, int]
"""Mode, size, mtime, ctime and inode. No program can put a ctime back."""
stat_of: Callable[[os.stat_result], Stat] = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_READ_ATTEMPTS = 3
_EXACT_FILE_SYSTEMS = ("ext4", "xfs", "btrfs", "f2fs", "tmpfs")
_BLOCK_BYTES = 1 << 20

Keep = Callable[[Content], str]
"""Is given a file's bytes, and returns their digest."""


def settled_at(found: Stat) -> int:
    """The time after which another write is sure to change this stat. Timestamps move in ticks, some of 2 s."""
    if found[3] % 10_000_000:
        return found[3] + 25_000_000
    return max(found[2], found[3]) + 2_100_000_000


def has_exact_folder_times(device: int) -> bool:
    """Whether a new name is sure to change its folder's stat. Network and FUSE file systems do not promise that."""
    return platform.file_system_type(device) in _EXACT_FILE_SYSTEMS


def entry_of(found: Stat, content: str | None) -> Entry:
    """`content` is a file's digest, if it was saved, or a symlink's target."""
    mode, size, mtime, ctime, inode = found
    if stat.S_ISREG(mode):
        stamp = None if content else f"{inode}:{mtime}:{ctime}"
        return Entry("file", stat.S_IMODE(mode), size, digest=content, stamp=stamp)
    if stat.S_ISLNK(mode):
        return Entry("symlink", target=content)
    if stat.S_ISDIR(mode):
        return Entry("folder", stat.S_IMODE(mode))
    # Named pipes are interchangeable, but a later socket of the same name belongs to another server.
    stamps = {stat.S_IFIFO: PIPE, stat.S_IFSOCK: f"{SOCKET}{inode}:{mtime}"}
    return Entry("special", stat.S_IMODE(mode), stamp=stamps.get(stat.S_IFMT(mode)))


def read_file(folder: int, name: str, found: Stat) -> tuple[Stat, bytes | None]:
    """A file's bytes with the stat that they belong to. None if it is too large, unreadable or keeps changing."""
    if found[1] > MAX_FILE_BYTES:
        return found, None
    try:
        fd = os.open(name, _READ, dir_fd=folder)
    except FileNotFoundError:
        raise
    except OSError:
        return found, None
    try:
        for _ in range(_READ_ATTEMPTS):
            data = os.pread(fd, found[1] + 1, 0)
            after = stat_of(os.fstat(fd))
            if not stat.S_ISREG(after[0]):
                break
            if after == found and len(data) == found[1]:
                return found, data
            found = after
            if found[1] > MAX_FILE_BYTES:
                break
    except OSError:
        pass
    finally:
        os.close(fd)
    return found, None


def keep_file(
    folder: int, name: str, found: Stat, keep: Keep, limit: int = MAX_STREAM_BYTES
) -> tuple[Stat, str | None]:
    """Like `read_file` for a file of up to `limit` bytes, but gives the digest. A large one is kept as a stream."""
    if found[1] > limit:
        return found, None
    if found[1] <= MAX_FILE_BYTES:
        found, data = read_file(folder, name, found)
        return found, None if data is None else keep(data)

    def blocks(fd: int) -> Iterator[bytes]:
        for start in range(0, found[1], _BLOCK_BYTES):
            yield os.pread(fd, _BLOCK_BYTES, start)

    try:
        fd = os.open(name, _READ, dir_fd=folder)
    except FileNotFoundError:
        raise
    except OSError:
        return found, None
    try:
        digest, after = keep(blocks(fd)), stat_of(os.fstat(fd))
    except OSError:
        return found, None
    finally:
        os.close(fd)
    return after, digest if after == found else None


@contextmanager
def parent_of(root: Path, path: str, *, create: bool = False) -> Generator[tuple[int, str]]:
    """The open folder that holds `path`, and its name there. A symlink on the way is an OSError."""
    *parents, name = parts = path.split("/")
    if "\0" in path or any(part in ("", ".", "..") for part in parts):
        raise OSError(errno.EINVAL, "Not a path inside the workspace", path)
    fd = os.open(root, platform.PASS_THROUGH)
    try:
        for part in parents:
            outer, fd = fd, _enter(fd, part, create)
            os.close(outer)
        yield fd, name
    finally:
        os.close(fd)


class Parents(ExitStack):
    """`parent_of` for many paths in sorted order. A folder stays open until another is needed, or this is closed."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        self._open: dict[str, int] = {}

    def of(self, path: str) -> tuple[int, str]:
        folder, _, name = path.rpartition("/")
        if folder not in self._open or name in ("", ".", "..") or "\0" in name:
            self.close()
            self._open[folder] = self.enter_context(parent_of(self._root, path))[0]
            self.callback(self._open.clear)
        return self._open[folder], name


def lstat(root: Path, path: str) -> os.stat_result | None:
    try:
        with parent_of(root, path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


def read_entry(root: Path, path: str, keep: Keep, limit: int = MAX_STREAM_BYTES) -> Entry | None:
    """What is at `path` now. A file over `limit` is not read."""
    try:
        with parent_of(root, path) as (folder, name):
            return entry_in(folder, name, os.lstat(name, dir_fd=folder), keep, limit)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


def entry_in(folder: int, name: str, status: os.stat_result, keep: Keep, limit: int = MAX_STREAM_BYTES) -> Entry:
    found = stat_of(status)
    if stat.S_ISREG(found[0]):
        return entry_of(*keep_file(folder, name, found, keep, limit))
    return entry_of(found, os.readlink(name, dir_fd=folder) if stat.S_ISLNK(found[0]) else None)


def read_locked_entry(root: Path, path: str, keep: Keep) -> Entry | None:
    """Like `read_entry`, but it also reads a locked file of the user's. That moves its ctime, so no scan does this."""
    found = read_entry(root, path, keep)
    if found is None or not found.locked:
        return found
    with parent_of(root, path) as (folder, name), with_permissions(folder, name, stat.S_IRUSR):
        read = read_entry(root, path, keep)
    return replace(read, mode=found.mode) if read and read.digest else found


@contextmanager
def with_permissions(folder: int | None, name: str, bits: int) -> Generator[None]:
    """For the length of the block, the user has these permissions on a file or folder of their own."""
    found = os.lstat(name, dir_fd=folder)
    mode = stat.S_IMODE(found.st_mode)
    if mode & bits == bits or found.st_uid != os.geteuid() or found.st_uid == 0 or stat.S_ISLNK(found.st_mode):
        yield
        return
    os.chmod(name, mode | bits, dir_fd=folder)
    try:
        yield
    finally:
        os.chmod(name, mode, dir_fd=folder)


@contextmanager
def listable(folder: int, name: str = ".") -> Generator[int]:
    """A folder opened for listing or syncing."""
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


def sync(folder: int) -> None:
    """Make a folder's names durable, where its mode and its file system allow that."""
    with suppress(OSError), listable(folder) as fd:
        os.fsync(fd)


def sync_path(path: Path) -> None:
    """Make a file's bytes or a folder's names durable. Unlike `sync`, it raises if that fails."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _enter(folder: int, name: str, create: bool) -> int:
    try:
        return os.open(name, platform.PASS_THROUGH | os.O_NOFOLLOW, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    sync(folder)
    return _enter(folder, name, create=False)
