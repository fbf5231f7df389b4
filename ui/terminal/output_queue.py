"""Writes to the terminal from a thread, so that a reader that has stalled (a pager, Ctrl+S) cannot hold up a Stop."""

import asyncio
import queue
import threading
from collections.abc import Callable

_DRAIN_TIMEOUT_S = 3.0
"""How long a command that is exiting on a signal still waits for its reader."""


class OutputQueue:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[str], None], str] | None] = queue.SimpleQueue()
        self._posted = self._written = 0
        self._timeout_started = False
        threading.Thread(target=self._deliver, daemon=True).start()

    @property
    def backlog(self) -> int:
        """How many characters are not yet written."""
        return self._posted - self._written

    def post(self, write: Callable[[str], None], text: str) -> None:
        self._posted += len(text)
        self._queue.put((write, text))

    def start_timeout(self) -> None:
        """Makes `drained` give up on a stalled reader after `_DRAIN_TIMEOUT_S`."""
        self._timeout_started = True

    async def drained(self) -> None:
        delay, time_left = 0.001, _DRAIN_TIMEOUT_S
        while self.backlog and time_left > 0:
            await asyncio.sleep(delay)
            time_left -= delay if self._timeout_started else 0
            delay = min(delay * 2, 0.1)

    def close(self) -> None:
        self._queue.put(None)

    def _deliver(self) -> None:
        while item := self._queue.get():
            item[0](item[1])
            self._written += len(item[1])
