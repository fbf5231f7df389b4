"""Work never waits for a thread that is busy."""

import asyncio
import threading

from interlock.domain import tasks


async def test_work_that_hangs_does_not_hold_up_other_work():
    release, started = threading.Event(), threading.Semaphore(0)
    hung = [asyncio.ensure_future(tasks.in_thread(lambda _: (started.release(), release.wait(30)))) for _ in range(20)]
    assert await tasks.in_thread(lambda _: all(started.acquire(timeout=30) for _ in hung))
    assert not any(task.done() for task in hung)
    release.set()
    assert all(released for _, released in await asyncio.gather(*hung))
