"""Runs the user's code, sync or async, so that nothing that it raises or ignores can take the owner down."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from functools import partial

from ..domain.tasks import on_callers_loop, ordinary, start_thread


async def invoke(work: Callable[[], object], cancelled: threading.Event, *, patient: bool) -> object:
    """Calls the function. A thread cannot be killed, so with `patient` a cancel sets `cancelled` and waits for it."""
    try:
        value = work() if inspect.iscoroutinefunction(work) else await _in_thread(work, cancelled, patient)
        return await on_callers_loop(value) if inspect.isawaitable(value) else value
    except asyncio.CancelledError:
        cancelled.set()
        raise
    except (Exception, GeneratorExit):
        raise
    except BaseException as error:
        raise ordinary(error) from error


async def _in_thread(work: Callable[[], object], cancelled: threading.Event, patient: bool) -> object:
    ended = start_thread(partial(contextvars.copy_context().run, work))
    try:
        await asyncio.wait([ended])
    except asyncio.CancelledError:
        if not patient:
            raise
        cancelled.set()
        # A stop cancels once. A second cancel is the loop closing down, which a stuck thread must not hold up.
        await asyncio.wait([ended])
        if not ended.exception() and inspect.iscoroutine(unstarted := ended.result()):
            unstarted.close()
            raise
    finally:
        ended.cancel()  # nobody waits any longer for a thread that still runs
    return ended.result()
