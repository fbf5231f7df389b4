"""One foreground writer per workspace, across processes and nested workspaces."""

import fcntl
import hashlib
import os
import threading
from contextlib import ExitStack
from pathlib import Path

from .blobs import as_store_error


class WorkspaceLock:
    """Exclusive on the workspace and shared on each folder above it, so only siblings can write together.

    A flock belongs to an open file: it dies with its process, and two instances in one process exclude each
    other. The lock files are never removed, because a holder of a removed file would exclude nobody.
    """

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder = folder
        self._files = _lock_files(folder, os.path.realpath(root))
        self._mutex = threading.Lock()
        self._held: ExitStack | None = None

    def try_acquire(self) -> bool:
        """Take the lock if it is free. It is not re-entrant: while this instance holds it, the answer is False."""
        with self._mutex, as_store_error(self._folder), ExitStack() as stack:
            if self._held is not None:
                return False
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in self._files:
                fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                stack.callback(os.close, fd)
                try:
                    fcntl.flock(fd, (fcntl.LOCK_EX if path == self._files[-1] else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
                # Closing alone would leave it held by a child that is between fork and exec.
                stack.callback(fcntl.flock, fd, fcntl.LOCK_UN)
            self._held = stack.pop_all()
            return True

    def release(self) -> None:
        """Release the lock, if it is held."""
        with self._mutex:
            if self._held is not None:
                self._held.close()
                self._held = None


def _lock_files(folder: Path, root: str) -> tuple[Path, ...]:
    """One for each folder from `/` down to the workspace."""
    folders = (*reversed(Path(root).parents), root)
    return tuple(folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.lock" for path in folders)
