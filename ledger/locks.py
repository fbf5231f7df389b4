"""A thread's owner on this host: the file lock that dies with its process, and the named pipe that wakes it."""

import asyncio
import fcntl
import os
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..domain.errors import StoreError

_WAIT_S = 2.0
WORKERS = "*workers"
"""Stands in for a thread's name to wake this host's workers. No thread can have this name."""


class ThreadLock:
    def __init__(self, fd: int) -> None:
        self._fd: int | None = fd

    def fileno(self) -> int:
        assert self._fd is not None
        return self._fd

    def release(self) -> None:
        if self._fd is not None:
            # A child between fork and exec shares the descriptor, so closing alone might not unlock.
            fcntl.flock(self._fd, fcntl.LOCK_UN)
            os.close(self._fd)
            self._fd = None


def of_draft(draft: str) -> str:
    """Stands in for a thread's name, for the lock that a try holds on this draft. No thread can have this name."""
    return f"*{draft}"


def try_lock(home: Path, thread: str) -> ThreadLock | None:
    """None when the thread has a live owner on this host."""
    path = thread_file(home, thread, "lock")
    deadline = time.monotonic() + _WAIT_S
    while True:
        try:
            path.parent.mkdir(exist_ok=True)
            fd = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise StoreError(f"{path} cannot be made: {error.strerror}. Correct that, then try again.") from error
        if _flock(fd, fcntl.LOCK_EX):
            if os.fstat(fd).st_nlink:  # or else it was the lock of a thread that has just been deleted
                return ThreadLock(fd)
        elif not _flock(fd, fcntl.LOCK_SH) or time.monotonic() > deadline:
            os.close(fd)
            return None
        # A shared lock means that somebody was only looking, as `is_locked` does.
        ThreadLock(fd).release()
        time.sleep(0.001)


def is_locked(home: Path, thread: str) -> bool:
    return _is_refused(home, thread, fcntl.LOCK_SH)


def any_locked(home: Path) -> bool:
    """Whether a thread of any ledger has a live owner, or a worker runs."""
    for path in (home / "owners").glob("*.lock"):
        with suppress(ValueError):
            if is_locked(home, bytes.fromhex(path.stem).decode()):
                return True
    return False


def _is_refused(home: Path, thread: str, mode: int) -> bool:
    try:
        fd = os.open(thread_file(home, thread, "lock"), os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not _flock(fd, mode)
    finally:
        ThreadLock(fd).release()


def join_workers(home: Path) -> ThreadLock:
    """Each worker holds a share of one lock, so that this host knows at once when the last has died."""
    path = thread_file(home, WORKERS, "lock")
    path.parent.mkdir(exist_ok=True)
    fd = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    fcntl.flock(fd, fcntl.LOCK_SH)
    return ThreadLock(fd)


def any_worker(home: Path) -> bool:
    return _is_refused(home, WORKERS, fcntl.LOCK_EX)


def remove_files(home: Path, thread: str) -> None:
    """Removes a deleted thread's lock and pipe. Take the lock first."""
    for suffix in ("wake", "lock"):
        thread_file(home, thread, suffix).unlink(missing_ok=True)


def _flock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def thread_file(home: Path, thread: str, suffix: str) -> Path:
    """Hexadecimal, because `Fix` and `fix` are two threads even where the file system ignores case."""
    return home / "owners" / f"{thread.encode().hex()}.{suffix}"


def wake(home: Path, thread: str) -> None:
    """A wake-up is a hint: owners also poll."""
    for listener in (thread, WORKERS):
        with suppress(OSError):  # nobody listens, or the pipe is full of wake-ups already
            pipe = os.open(thread_file(home, listener, "wake"), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, b"!")
            finally:
                os.close(pipe)
            return


@contextmanager
def listening(home: Path, thread: str, woken: Callable[[], None]) -> Generator[None]:
    """Calls `woken` on the running loop at each wake-up, or never where the file system has no pipes."""
    path, loop = thread_file(home, thread, "wake"), asyncio.get_running_loop()

    def drain(fd: int) -> None:
        with suppress(BlockingIOError):  # another worker has read it
            os.read(fd, 65536)
        woken()

    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.mkfifo(path, 0o600)
            stack.callback(os.close, fd := os.open(path, os.O_RDWR | os.O_NONBLOCK))
            loop.add_reader(fd, drain, fd)
            stack.callback(loop.remove_reader, fd)
        yield
