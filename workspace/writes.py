"""The one writer of edits, drafts and reverts. It applies each change only if its path is still as planned.

Many files share two syncs of the file system: one before their new contents are renamed into place, and one after.
A crash so leaves each file old or new, as with one sync for each.
"""

import errno
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..domain import platform
from ..domain.errors import StoreError
from ..domain.files import Change
from . import disk
from .blobs import Blobs
from .entries import Parents

_FEW = 32
"""Up to this many are synced one by one, since syncing a busy file system can take longer."""
_BATCH_FILES, _BATCH_BYTES = 2000, 32 << 20
_RENAMERS = 4
"""A rename waits for the disk to free the old file, so several are under way at once."""
CHANGED = "it changed while the files were being written"


@dataclass
class Written:
    applied: list[Change] = field(default_factory=list[Change])
    failed: dict[str, str] = field(default_factory=dict[str, str])
    occupied: list[str] = field(default_factory=list[str])
    """The folders that were to be removed, and stay because someone has put something there."""
    disk_full: bool = False

    def fail(self, path: str, error: Exception) -> None:
        self.failed[path] = reason(error)
        self.disk_full |= getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def reason(error: Exception) -> str:
    if isinstance(error, disk.ChangedError) or getattr(error, "errno", None) == errno.ENOTEMPTY:
        return CHANGED
    return f"it could not be written: {getattr(error, 'strerror', None) or error}"


def _sync(root: Path) -> str | None:
    """Returns why it failed, if it did."""
    try:
        platform.sync_file_system(root)
    except OSError as error:
        return reason(error)
    return None


def lacks_room(root: Path, changes: Sequence[Change]) -> bool:
    """Whether the disk surely cannot take these changes."""
    free = os.statvfs(root)
    block, sizes = free.f_frsize or 1, [(change.before, change.after) for change in changes]
    blocks = [(-(-old.size // block) if old else 0, -(-new.size // block) if new else 0) for old, new in sizes]
    # A file's new content is written before its old content goes.
    needed = sum(new - old for old, new in blocks) + max((min(both) for both in blocks), default=0)
    names = sum(bool(new) - bool(old) for old, new in sizes)
    return bool(free.f_blocks and needed > free.f_bfree) or bool(free.f_files and names > free.f_ffree)


def apply_all(
    root: Path,
    blobs: Blobs,
    changes: Sequence[Change],
    done: Written,
    *,
    after_crash: bool = False,
    halted: Callable[[], bool] = lambda: False,
) -> None:
    """Adds to `done` as it goes, and writes nothing more once `halted`. It is safe to run twice."""
    if after_crash:
        done.failed |= {path: reason(error) for path, error in disk.repair_all(root, changes, blobs).items()}
    with Parents(root) as parents, ThreadPoolExecutor(1) as background:
        _Writer(root, parents, blobs, done, halted, background).run(changes)


class _Writer:
    def __init__(
        self,
        root: Path,
        parents: Parents,
        blobs: Blobs,
        done: Written,
        halted: Callable[[], bool],
        background: ThreadPoolExecutor,
    ) -> None:
        self._root, self._parents, self._blobs, self._done, self._halted = root, parents, blobs, done, halted
        self._background = background
        self._landing: dict[str, disk.Prepared] = {}
        """The batch that is put in place, which mostly waits for the disk, while the next is prepared."""
        self._landed: Future[None] | None = None
        self._waiting: dict[str, disk.Prepared] = {}
        self._bytes = 0

    def run(self, changes: Sequence[Change]) -> None:
        root, done = self._root, self._done
        batched = len(changes) > _FEW and root != root.parent  # from the top, paths may be on several file systems
        start = len(done.applied)
        for change in changes:
            if change.path in self._waiting or change.path in self._landing:
                self._flush()
            elif len(self._waiting) >= _BATCH_FILES or self._bytes >= _BATCH_BYTES:
                self._start_landing()
            if self._halted():
                break
            try:
                if change.path not in done.failed:
                    self._write(change, batched)
            except (OSError, StoreError) as error:
                if change.folder_only and change.after is None and getattr(error, "errno", None) == errno.ENOTEMPTY:
                    done.occupied.append(change.path)
                elif not (change.folder_only and isinstance(error, disk.ChangedError)):
                    done.fail(change.path, error)
        self._flush()
        for change in () if done.failed or self._halted() else changes:
            if change.after and change.after.origin:
                disk.link(root, change.path, change.after.origin, change.after)
        if batched:
            _sync(root)
            places = {id(change): place for place, change in enumerate(changes)}
            done.applied[start:] = sorted(done.applied[start:], key=lambda change: places[id(change)])

    def _write(self, change: Change, batched: bool) -> None:
        if batched and (prepared := disk.prepare(self._parents, change, self._blobs)):
            self._waiting[change.path] = prepared
            self._bytes += change.after.size if change.after else 0
            return
        if not disk.matches(self._root, change.path, change.after):
            # The waiting files may depend on a folder's mode, or on a hard link.
            if change.before and change.before.kind != "symlink" and (change.after or change.folder_only):
                self._flush()
            self._parents.close()  # this may replace the folder that is open
            disk.apply(self._root, change, self._blobs, synced=not batched, checked=True)
        self._done.applied.append(change)

    def _start_landing(self) -> None:
        """Waits for the batch before it, if there is one."""
        if self._landed:
            self._landed.result()
        self._landing, self._waiting, self._bytes = self._waiting, {}, 0
        self._landed = self._background.submit(self._land, list(self._landing.values())) if self._landing else None

    def _flush(self) -> None:
        """Returns once every prepared file is in place, or dropped."""
        while self._waiting or self._landing:
            self._start_landing()

    def _land(self, batch: Sequence[disk.Prepared]) -> None:
        unsynced, share = _sync(self._root), -(-len(batch) // _RENAMERS)
        with ThreadPoolExecutor(_RENAMERS) as pool:
            shares = [batch[start : start + share] for start in range(0, len(batch), share)]
            list(pool.map(partial(self._commit, unsynced), shares))

    def _commit(self, unsynced: str | None, prepared: Sequence[disk.Prepared]) -> None:
        """`unsynced` is why the new contents are not durable, if they are not."""
        with Parents(self._root) as parents:
            for one in prepared:
                try:
                    if unsynced or self._halted():
                        one.drop(parents)
                        self._done.failed |= {one.change.path: unsynced} if unsynced else {}
                    else:
                        one.commit(parents)
                        self._done.applied.append(one.change)
                except OSError as error:
                    self._done.fail(one.change.path, error)
