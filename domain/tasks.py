"""Waiting for asyncio tasks and for threads."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)
"""Set while an owner works for an async caller on another loop."""


class Wakeup:
    """Tells waiting tasks that something may have changed. Call `listen` before checking, so that none is missed."""

    def __init__(self) -> None:
        self._next: asyncio.Future[None] | None = None

    def listen(self) -> "asyncio.Future[None]":
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
        return self._next

    def notify(self, *_: object) -> None:
        if self._next is not None:
            self._next.set_result(None)
            self._next = None


async def first_of(*futures: "asyncio.Future[Any]", timeout: float | None = None) -> None:
    """Waits without cancelling any of them, even if the waiter is cancelled."""
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


def ordinary(error: BaseException) -> Exception:
    """The error in a form that a future can carry, and that cannot end the process."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"the function raised {error!r}")


def start_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Runs `work` in a daemon thread, which cannot keep the process from exiting when a disk or a tool hangs."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def run() -> None:
        try:
            settle = partial(future.set_result, work())
        except BaseException as error:
            settle = partial(future.set_exception, ordinary(error))
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(lambda: future.done() or settle())

    threading.Thread(target=run, daemon=True).start()
    return future


async def in_thread(work: Callable[[Callable[[], bool]], T]) -> T:
    """For work that only reads. It is handed a function that turns true once nobody wants its result."""
    unwanted = threading.Event()
    try:
        return await start_thread(lambda: work(unwanted.is_set))
    finally:
        unwanted.set()


async def cancel_and_wait(*tasks: "asyncio.Task[Any] | None") -> None:
    """Drops their errors, and waits two seconds at most."""
    running = [task for task in tasks if task]
    for task in running:
        task.cancel()
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
    if running:
        await asyncio.wait(running, timeout=2)


async def on_callers_loop(work: Awaitable[T]) -> T:
    """For the user's async code, whose connections belong to their loop. A cancel waits until that code has ended."""
    theirs, ours = callers_loop.get(), asyncio.get_running_loop()
    if theirs is None or theirs is ours or theirs.is_closed():
        return await work
    started: list[asyncio.Future[T]] = []
    ended: asyncio.Future[None] = ours.create_future()

    def start() -> None:
        started.append(asyncio.ensure_future(work))
        started[0].add_done_callback(lambda _: ours.call_soon_threadsafe(ended.set_result, None))

    theirs.call_soon_threadsafe(start)
    try:
        await first_of(ended)
    except asyncio.CancelledError:
        theirs.call_soon_threadsafe(lambda: started[0].cancel())
        await first_of(ended)
    return started[0].result()
