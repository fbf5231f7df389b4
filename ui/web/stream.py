"""A thread's events as server-sent events.

The route returns an `EventSourceResponse` and does not yield: a yielding route raises when a stalled client leaves.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial

from fastapi.sse import format_sse_event

from ...domain.errors import InterlockError
from ...domain.events import Event, Replied
from ...domain.tasks import start_thread
from .markdown import tree
from .replies import encoded
from .service import Service
from .shapes import event_json

HEARTBEAT_S = 10.0
_PARSED_AT_ONCE = 2000
_BATCH_DELAY_S = 0.06
"""The first event after a quiet spell waits this long, so that many streams do not slow the Stop that it begins."""


async def event_stream(service: Service, thread: str, after: int, *, markdown: bool = False) -> AsyncGenerator[bytes]:
    """Ends when the thread is deleted or the server closes."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
    reader = service.start_stream(_read(service, thread, after, queue))
    reader.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        yield format_sse_event(comment="open")
        while True:
            asked_at = loop.time()
            try:
                async with asyncio.timeout(HEARTBEAT_S):
                    event = await queue.get()
            except TimeoutError:
                yield format_sse_event(comment="heartbeat")
                continue
            if event is None:
                return
            if loop.time() - asked_at > _BATCH_DELAY_S:
                await asyncio.sleep(_BATCH_DELAY_S)
            data = event_json(event)
            if markdown and isinstance(event, Replied) and event.text:
                long = len(event.text) > _PARSED_AT_ONCE
                data["markdown"] = await start_thread(partial(tree, event.text)) if long else tree(event.text)
            yield format_sse_event(data_str=encoded(data), id=None if event.seq is None else str(event.seq))
            queue.task_done()
    finally:
        reader.cancel()


async def _read(service: Service, thread: str, after: int, queue: asyncio.Queue[Event | None]) -> None:
    """Reads no faster than the client does. Unfinished replies and outputs come after the event that they follow."""
    # Nothing is awaited between this look and the start of listening, so no delta is lost or sent twice.
    follows, partials = service.partials.of(thread)
    for delta in partials if after >= follows else ():
        queue.put_nowait(delta)
    with suppress(InterlockError):  # the client connects again, and is then told what is wrong
        async with aclosing(service.harness.events(thread, after=after)) as events:
            async for event in events:
                for item in [event, *partials] if event.seq == follows else [event]:
                    queue.put_nowait(item)
                await queue.join()
