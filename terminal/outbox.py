"""Writes to the terminal from a thread, so that a reader that has stalled (a pager, Ctrl+S) cannot hold up a Stop."""

import asyncio
import queue
import threading
from collections.abc import Callable


class Outbox:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[str], None], str] | None] = queue.SimpleQueue()
        self._posted = self._written = 0
        threading.Thread(target=self._deliver, daemon=True).start()

    @property
    def backlog(self) -> int:
        """In characters."""
        return self._posted - self._written

    def post(self, write: Callable[[str], None], text: str) -> None:
        self._posted += len(text)
        self._queue.put((write, text))

    async def drained(self) -> None:
        delay = 0.001
        while self.backlog:
            await asyncio.sleep(delay)
            delay = min(delay * 2, 0.1)

    def close(self) -> None:
        self._queue.put(None)

    def _deliver(self) -> None:
        while item := self._queue.get():
            item[0](item[1])
            self._written += len(item[1])
