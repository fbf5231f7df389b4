"""Wakes a thread's owner on this host, through a named pipe. A wake-up is a hint: owners also poll."""

import os
from contextlib import suppress
from pathlib import Path

WORKERS = "*workers"
"""Stands in for a thread's name to wake this host's workers. No thread can have this name."""


def thread_file(home: Path, thread: str, suffix: str) -> Path:
    """Hexadecimal, because `Fix` and `fix` are two threads even where the file system ignores case."""
    return home / "owners" / f"{thread.encode().hex()}.{suffix}"


def wake(home: Path, thread: str) -> None:
    for listener in (thread, WORKERS):
        with suppress(OSError):  # nobody listens, or the pipe is full of wake-ups already
            pipe = os.open(thread_file(home, listener, "wake"), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, b"!")
            finally:
                os.close(pipe)
            return


class WakePipe:
    """The listening end. `fd` is readable after a wake-up; it is None where the file system has no pipes."""

    def __init__(self, home: Path, thread: str) -> None:
        path = thread_file(home, thread, "wake")
        self.fd: int | None = None
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.mkfifo(path, 0o600)
            self.fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def drain(self) -> None:
        if self.fd is not None:
            with suppress(BlockingIOError):
                os.read(self.fd, 65536)

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None
