"""Observing one path, and changing it so that a crash or a full disk leaves the old thing or the new one."""

import errno
import os
import stat
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..domain import platform
from ..domain.errors import StoreError
from ..domain.files import MAX_STREAM_BYTES, Change, Entry
from . import inplace
from .blobs import Blobs, digest_of
from .entries import (
    ABSENT,
    Parents,
    entry_of,
    keep_file,
    listable,
    lstat,
    parent_of,
    read_entry,
    read_locked_entry,
    stat_of,
    sync,
    with_permissions,
)

# A saved file needs no stamp, so a revert uses that field to say how to treat a file with several hard links.
DETACHED = "detached"
"""On `after`: give the path an inode of its own, so that the file's other names stay as they are."""


class ChangedError(OSError):
    """The path is not as the change expects, so it was left alone."""


def via_link(after: Entry) -> str:
    """On `before`: the path also matches once a write through another of its names has made it `after`."""
    return f"via-link:{after.mode}:{after.digest}"


def without_link_hint(entry: Entry | None) -> Entry | None:
    """The entry without the hard-link hint that a revert put in its stamp."""
    return replace(entry, stamp=None) if entry and entry.digest and entry.stamp else entry


def observe(root: Path, path: str, blobs: Blobs, limit: int = MAX_STREAM_BYTES) -> Entry | None:
    """What is at the path now, with a file's bytes saved. None also when a parent is not a real folder."""
    return read_entry(root, path, blobs.put, limit)


def matches(root: Path, path: str, entry: Entry | None) -> bool:
    """Whether `entry` is what is at the path now. Stores nothing."""
    if entry is None or (entry.kind == "file" and entry.digest is None):
        status = lstat(root, path)
        return entry == (entry_of(stat_of(status), None) if status else None)
    may_be_locked = entry.kind == "file" and (entry.stamp or not entry.mode & stat.S_IRUSR)
    found = (read_locked_entry if may_be_locked else read_entry)(root, path, digest_of)
    return found is not None and (found == without_link_hint(entry) or entry.stamp == via_link(found))


def apply(root: Path, change: Change, blobs: Blobs, *, synced: bool = True, checked: bool = False) -> None:
    """Make the path be `change.after`. A folder is replaced only when it is empty.

    With `checked`, that is done only if it is still `change.before`; otherwise whatever is there is replaced.
    Without `synced`, the caller makes the new name durable.
    """
    after = change.after
    if after is not None and not after.saved:
        raise OSError(errno.ENODATA, "Its content was not saved", change.path)
    try:
        with parent_of(root, change.path, create=after is not None and not (checked and change.before)) as (
            folder,
            name,
        ):
            found = _lstat(folder, name)
            if checked and not matches(root, change.path, change.before):
                raise ChangedError
            if after is None:
                _remove(folder, name, found)
            elif after.kind == "folder":
                _make_folder(folder, name, found, after.mode)
            elif after.kind == "symlink":
                _make_symlink(folder, name, found, after.target or "")
            elif after.kind == "special":
                _make_pipe(folder, name, found, after.mode)
            else:
                _make_file(folder, name, found, change, after, blobs)
            if synced:
                sync(folder)
    except ChangedError:
        raise
    except OSError as error:
        if checked and error.errno in ABSENT:
            raise ChangedError from error
        if after is not None or error.errno not in ABSENT:
            raise OSError(error.errno, error.strerror, change.path) from error


@dataclass(frozen=True, slots=True)
class Prepared:
    """A file's new content under a temporary name, not yet durable."""

    change: Change
    temporary: str
    found: os.stat_result | None

    def commit(self, parents: Parents) -> None:
        """Renames it into place, or else drops it. Raises `ChangedError` if what is there has changed meanwhile."""
        folder, name = parents.of(self.change.path)
        try:
            _put_in_place(folder, self.temporary, name, self.found)
        except OSError:
            self.drop(parents)
            raise

    def drop(self, parents: Parents) -> None:
        with suppress(OSError):
            os.unlink(self.temporary, dir_fd=parents.of(self.change.path)[0])


def _is_same(now: os.stat_result | None, found: os.stat_result | None) -> bool:
    """By what a rename leaves as it is."""
    return (now and stat_of(now)[:3]) == (found and stat_of(found)[:3])


def _put_in_place(folder: int, temporary: str, name: str, found: os.stat_result | None) -> None:
    """Where the system can swap two names, even a save in the instant before the rename is seen, and stays."""
    if found is None and platform.rename_safely(folder, temporary, name, exchange=False):
        return
    if not _is_same(_lstat(folder, name), found):
        raise ChangedError
    if found is None or not platform.rename_safely(folder, temporary, name, exchange=True):
        os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    elif _is_same(_lstat(folder, temporary), found):
        os.unlink(temporary, dir_fd=folder)
    else:
        os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        raise ChangedError


def prepare(parents: Parents, change: Change, blobs: Blobs) -> Prepared | None:
    """The first half of `apply`, for a plain file that is as `change.before` says. None for anything else."""
    before, after = change.before, change.after
    if not (after and after.digest) or (before and (before.stamp or not before.digest)):
        return None
    with suppress(OSError):
        folder, name = parents.of(change.path)
        if old := _lstat(folder, name):
            if not stat.S_ISREG(old.st_mode) or (old.st_nlink > 1 and after.stamp != DETACHED):
                return None
            found, digest = keep_file(folder, name, stat_of(old), digest_of)
            if found != stat_of(old) or entry_of(found, digest) != before:
                return None
        elif before:
            return None
        content, temporary = blobs.stream(after.digest), _temporary_name(name)
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            _fill(fd, folder, name, old, content, after.mode)
        except BaseException:
            os.unlink(temporary, dir_fd=folder)
            raise
        finally:
            os.close(fd)
        return Prepared(change, temporary, old)
    return None


def link(root: Path, path: str, first: str, entry: Entry) -> None:
    """Makes two files one, if both are as `entry` says. Where that fails, they stay copies."""
    with suppress(OSError), parent_of(root, first) as (source, source_name), parent_of(root, path) as (folder, name):
        found = _lstat(folder, name)
        if matches(root, path, entry) and matches(root, first, entry):
            with _replacing(folder, name, found) as temporary:
                os.link(source_name, temporary, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)


def repair_all(root: Path, changes: Iterable[Change], blobs: Blobs) -> dict[str, OSError | StoreError]:
    """Clear up after a crash during `apply`: remove temporary files, and undo half-done rewrites. Returns failures."""
    leftovers: dict[str, dict[str, list[str]]] = {}
    failed: dict[str, OSError | StoreError] = {}
    for change in changes:
        try:
            with parent_of(root, change.path) as (folder, name):
                if (parent := os.path.dirname(change.path)) not in leftovers:
                    leftovers[parent] = _temporary_files(folder)
                for leftover in leftovers[parent].pop(_temporary_prefix(name), ()):
                    os.unlink(leftover, dir_fd=folder)
                inplace.repair(folder, name, change.path, blobs)
        except (OSError, StoreError) as error:
            if getattr(error, "errno", None) not in ABSENT:
                failed[change.path] = error
    return failed


def _temporary_files(folder: int) -> dict[str, list[str]]:
    """By their prefix."""
    found: dict[str, list[str]] = {}
    with suppress(PermissionError), listable(folder) as fd:
        for name in os.listdir(fd):
            if name.startswith(".interlock-"):
                found.setdefault(name[: name.rfind("-") + 1], []).append(name)
    return found


def _lstat(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _is_folder(found: os.stat_result | None) -> bool:
    return found is not None and stat.S_ISDIR(found.st_mode)


def _remove(folder: int, name: str, found: os.stat_result | None) -> None:
    """A file is moved aside before it is removed, so that a save in the last instant is seen, and stays."""
    if _is_folder(found):
        os.rmdir(name, dir_fd=folder)
    elif found is not None:
        try:
            os.rename(name, aside := _temporary_name(name), src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:  # a full disk may have no room for the longer name
            aside = name
        if not _is_same(_lstat(folder, aside), found):
            os.rename(aside, name, src_dir_fd=folder, dst_dir_fd=folder)
            raise ChangedError
        os.unlink(aside, dir_fd=folder)


def _make_folder(folder: int, name: str, found: os.stat_result | None, mode: int) -> None:
    if not _is_folder(found):
        _remove(folder, name, found)
        os.mkdir(name, mode, dir_fd=folder)
    os.chmod(name, mode, dir_fd=folder)


def _make_symlink(folder: int, name: str, found: os.stat_result | None, target: str) -> None:
    with _replacing(folder, name, found) as temporary:
        os.symlink(target, temporary, dir_fd=folder)
        if found is not None:
            with suppress(OSError):
                os.chown(temporary, found.st_uid, found.st_gid, dir_fd=folder, follow_symlinks=False)


def _make_pipe(folder: int, name: str, found: os.stat_result | None, mode: int) -> None:
    if found is not None and stat.S_ISFIFO(found.st_mode):
        os.chmod(name, mode, dir_fd=folder)  # a new pipe would disconnect those who have this one open
        return
    with _replacing(folder, name, found) as temporary:
        os.mkfifo(temporary, 0o600, dir_fd=folder)
        os.chmod(temporary, mode, dir_fd=folder)


def _make_file(
    folder: int, name: str, found: os.stat_result | None, change: Change, after: Entry, blobs: Blobs
) -> None:
    old = found if found is not None and stat.S_ISREG(found.st_mode) else None
    may_rewrite = old is not None and after.stamp != DETACHED
    if not (may_rewrite and old and old.st_nlink > 1):
        try:
            with _replacing(folder, name, found) as temporary, _new_file(folder, temporary) as fd:
                _fill(fd, folder, name, old, blobs.stream(after.digest or ""), after.mode)
                os.fsync(fd)
            return
        except OSError as error:
            # A file in a read-only folder, or one that is a mount point, can be written but not replaced.
            if not may_rewrite or error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY):
                raise
    inplace.rewrite(folder, name, change, blobs.get(after.digest or ""), after.mode, blobs)


def _fill(fd: int, folder: int, name: str, old: os.stat_result | None, blocks: Iterable[bytes], mode: int) -> None:
    for view in map(memoryview, blocks):
        while view:
            view = view[os.write(fd, view) :]
    if old is not None:
        _copy_metadata(fd, folder, name, old)
    # After the chown, which clears the set-id bits. Some file systems have no modes to set.
    with suppress(PermissionError):
        os.fchmod(fd, mode)


def _temporary_name(name: str) -> str:
    return _temporary_prefix(name) + os.urandom(6).hex()


def _temporary_prefix(name: str) -> str:
    return f".interlock-{digest_of(os.fsencode(name))[:12]}-"


@contextmanager
def _replacing(folder: int, name: str, found: os.stat_result | None) -> Generator[str]:
    """A temporary name. What the block makes under it then takes the place of `name`."""
    temporary = _temporary_name(name)
    try:
        yield temporary
        if _is_folder(found):
            os.rmdir(name, dir_fd=folder)
        _put_in_place(folder, temporary, name, None if _is_folder(found) else found)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise


@contextmanager
def _new_file(folder: int, name: str) -> Generator[int]:
    """A file to fill. Where the system allows, it has no name until it is whole."""
    unlinked = platform.open_unlinked(folder)
    fd = unlinked[0] if unlinked else os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        yield fd
        if unlinked:
            os.link(unlinked[1], name, dst_dir_fd=folder)
    finally:
        os.close(fd)


def _copy_metadata(fd: int, folder: int, name: str, old: os.stat_result) -> None:
    """Carry over the group, the owner and the extended attributes, as far as is permitted."""
    new = os.fstat(fd)
    differs = (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid)
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if differs else ():
        with suppress(OSError):
            os.fchown(fd, owner, group)
    with suppress(OSError), with_permissions(folder, name, stat.S_IRUSR):
        source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            platform.copy_extended_attributes(source, fd)
        finally:
            os.close(source)
