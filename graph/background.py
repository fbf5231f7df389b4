"""The event loop on which threads are owned for a caller's graph. It has a thread of its own.

The ledger, the guard and the scans block briefly, and so must not run on the caller's loop, if it has one.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent import futures
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="interlock", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_loop.cache_clear)
_STARTING = threading.Lock()


def submit(work: Coroutine[Any, Any, T]) -> "futures.Future[T]":
    """The work sees the caller's context variables, which is how LangGraph's `interrupt` finds its task."""

    async def run() -> T:
        # `langgraph dev` protects its server's loop by refusing blocking calls on every loop. This one is not that.
        if exempt := getattr(sys.modules.get("blockbuster.blockbuster"), "_skip", None):
            exempt.value = True
        return await work

    with _STARTING:
        return asyncio.run_coroutine_threadsafe(run(), _loop())


async def call(work: Coroutine[Any, Any, T]) -> T:
    """A cancel of the caller does not reach the work."""
    return await asyncio.shield(asyncio.wrap_future(submit(work)))


def wait(future: "futures.Future[T]", pause: Callable[[float], object] | None = None) -> T:
    """Blocks. Also raises `KeyboardInterrupt` in a worker thread, for which the main thread waits after a Ctrl+C."""
    earlier = _ctrl_c()
    while not future.done():
        pause(0.05) if pause else futures.wait([future], 0.05)
        if _ctrl_c() not in (None, earlier):
            raise KeyboardInterrupt
    return future.result()


def _ctrl_c() -> object:
    """The `KeyboardInterrupt` that the main thread is handling."""
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)  # pyright: ignore
    error: object = handled[1] if sys.version_info < (3, 12) and handled else handled
    return error if isinstance(error, KeyboardInterrupt) else None
