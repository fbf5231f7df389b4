"""Which snapshots are in use, and freeing the rest.

`ids/ID` is an empty file that says: all of this snapshot is in the store. Its mtime is when the id was last handed
out, and a live `Snapshots` holds a shared flock on it. `gc.lock` is shared by scans and exclusive to a collection,
so no scan relies on content that is just being removed.
"""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from ...workspace.blobs import Blobs, LostBlobError, as_store_error
from ...workspace.entries import sync_path
from ..git import git_objects, repository
from . import trees
from .survey import raise_if_stopped

RENEW_S = 60
"""An id that is handed out again has its mtime renewed this often, not each time."""


@contextmanager
def scanning(folder: Path, stopped: Callable[[], bool]) -> Generator[None]:
    with _gc_lock(folder) as lock:
        while not _try_lock(lock, fcntl.LOCK_SH):
            raise_if_stopped(stopped)
            os.utime(lock)
            time.sleep(0.01)
        yield


def last_wait(folder: Path) -> int:
    """A value that changes whenever a scan has to wait for a collection."""
    with suppress(FileNotFoundError):
        return (folder / "gc.lock").stat().st_mtime_ns
    return 0


def latest_snapshots(folder: Path, used_since: float) -> set[str]:
    """The latest of each workspace that was scanned since then. Without it, the next scan reads every file again."""
    found: set[str] = set()
    for head in (folder / "heads").glob("*"):
        with suppress(OSError, ValueError):
            snapshot = head.read_bytes()[:64].decode("ascii")
            if snapshot.isalnum() and (folder / "ids" / snapshot).stat().st_mtime >= used_since:
                found.add(snapshot)
    return found


def pin(folder: Path, snapshot: str, *, create: bool) -> FileIO:
    """Keep a snapshot until the returned file is closed. Only for use while `scanning`."""
    marker = FileIO(folder / "ids" / snapshot, "a" if create else "r")
    try:
        fcntl.flock(marker, fcntl.LOCK_SH)
        os.utime(marker.fileno())
    except BaseException:
        marker.close()
        raise
    return marker


def renew(marker: FileIO) -> None:
    if abs(time.time() - os.fstat(marker.fileno()).st_mtime) > RENEW_S:
        os.utime(marker.fileno())


def collect(
    folder: Path,
    blobs: Blobs,
    *,
    snapshots: Iterable[str],
    digests: Iterable[str],
    repositories: Iterable[str] = (),
    min_age_s: float = 3600,
) -> int:
    """Free what these snapshots, digests and saved repositories do not need. Returns the bytes given back to the disk.

    Also kept: whatever was put or handed out within `min_age_s`, which covers the time until its owner records it,
    and the latest two snapshots of each live `Snapshots`.
    """
    cutoff = time.time() - min_age_s
    with as_store_error(folder), _gc_lock(folder) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wanted = set(snapshots)
        markers = os.listdir(folder / "ids")
        wanted.update(name for name in markers if _in_use(folder / "ids" / name, cutoff))
        keep, objects = _reachable(blobs, wanted, set(repositories))
        # The markers go first, and durably: one that outlived its content would be trusted as a stat cache.
        for name in set(markers) - wanted:
            (folder / "ids" / name).unlink()
        sync_path(folder / "ids")
        for head in (folder / "heads").iterdir():
            if head.read_bytes()[:64].decode("ascii", "replace") not in wanted:
                head.unlink()
        blobs.sweep(keep | set(digests), cutoff)
        git_objects.sweep(blobs, objects, cutoff)
    return blobs.shrink()


@contextmanager
def _gc_lock(folder: Path) -> Generator[int]:
    try:
        fd = os.open(folder / "gc.lock", os.O_RDWR)
    except FileNotFoundError:
        for needed in (folder, folder / "ids", folder / "heads"):
            needed.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(folder / "gc.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield fd
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _in_use(marker: Path, cutoff: float) -> bool:
    with FileIO(marker, "r+") as file:
        return not _try_lock(file.fileno(), fcntl.LOCK_EX) or os.fstat(file.fileno()).st_mtime >= cutoff


def _reachable(blobs: Blobs, snapshots: set[str], repositories: set[str]) -> tuple[set[str], dict[str, set[str]]]:
    """The digests and git objects that these need. A lost tree is skipped; any other failure stops the collection."""
    pending: list[str] = []
    unread, found = list(snapshots), set(snapshots)
    while unread:
        with suppress(LostBlobError):
            snapshot = trees.load_snapshot(blobs, unread.pop())
            pending += filter(None, [snapshot.tree])
            repositories.update((snapshot.repositories or {}).values())
            if snapshot.outside:
                unread.append(snapshot.outside[1])
                found.add(snapshot.outside[1])
    objects: dict[str, set[str]] = {}
    for digest in repositories:
        with suppress(LostBlobError):
            state = repository.load(blobs, digest)
            pending += filter(None, [state.tree])
            found.update([digest, state.objects], (part.digest for part in state.parts.values() if part.digest))
            objects.setdefault(state.kept_as or "", set()).update(state.object_names(blobs))
    nodes: set[str] = set()
    files: set[str] = set()
    while pending:
        if (node := pending.pop()) not in nodes:
            nodes.add(node)
            with suppress(LostBlobError):
                rows, pages = trees.load_node(blobs, node)
                pending += [*pages, *filter(None, map(trees.subtree, rows.values()))]
                files.update(row[5] for row in rows.values() if row[5] and stat.S_ISREG(row[0]))
    return found | nodes | files, objects
