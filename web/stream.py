"""A thread's events as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..domain.errors import InterlockError
from ..domain.events import Event
from .replies import encoded
from .service import Service

HEARTBEAT_S = 10.0
_GATHER_S = 0.06
"""Events that come this close together leave in one write, so that many streams do not slow a Stop."""
_BUFFER_BYTES = 1 << 16
_SHARED_FRAMES = 64
_frames: dict[int, tuple[Event, bytes]] = {}
"""Streams of one thread hear the same objects. Each entry holds its event, so that no other can take its `id`."""


def _frame(event: Event) -> bytes:
    if known := _frames.get(id(event)):
        return known[1]
    number = b"" if event.seq is None else b"id: %d\n" % event.seq
    frame = b"%sdata: %s\n\n" % (number, encoded(event.to_json()))
    if len(_frames) >= _SHARED_FRAMES:
        _frames.clear()
    if len(frame) <= _BUFFER_BYTES:
        _frames[id(event)] = event, frame
    return frame


class EventStream(Response):
    """A client that stops reading holds one buffer here. What it has missed is read from the ledger later."""

    media_type = "text/event-stream"

    def __init__(self, service: Service, thread: str, after: int) -> None:
        self.status_code, self.background = 200, None
        self.init_headers()
        self._service, self._thread, self._after = service, thread, after
        self._events = service.harness.events(thread, after=after)
        self._buffer = bytearray()
        self._filled, self._taken = asyncio.Event(), asyncio.Event()
        self._ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        tasks = [asyncio.create_task(work) for work in (self._read(), self._write(send), _disconnect(receive))]
        try:
            done, _ = await asyncio.wait([*tasks[1:], self._service.closed], return_when=asyncio.FIRST_COMPLETED)
            if self._service.closed in done:
                await asyncio.sleep(3 * _GATHER_S)  # for the events of the shutdown itself
                tasks[0].cancel()
                await asyncio.wait(tasks[1:], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _with_partials(self) -> AsyncGenerator[Event]:
        # Nothing is awaited between this look and the start of listening, so no delta is lost or told twice.
        follows, partials = self._service.partials.of(self._thread)
        if self._after >= follows:
            self._buffer += b"".join(map(_frame, partials))
            self._filled.set()
        async with aclosing(self._events) as events:
            async for event in events:
                yield event
                for partial in partials if event.seq == follows else ():
                    yield partial

    async def _read(self) -> None:
        try:
            with suppress(InterlockError):  # the client connects again, and is then told what is wrong
                async with aclosing(self._with_partials()) as events:
                    async for event in events:
                        if not self._buffer:
                            await asyncio.sleep(_GATHER_S)
                        self._buffer += _frame(event)
                        self._filled.set()
                        while len(self._buffer) > _BUFFER_BYTES:
                            self._taken.clear()
                            await self._taken.wait()
        finally:
            self._ended = True
            self._filled.set()

    async def _write(self, send: Send) -> None:
        chunk = b": open\n\n"
        while True:
            if chunk:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if self._ended:
                return await send({"type": "http.response.body", "body": bytes(self._buffer)})
            try:
                async with asyncio.timeout(HEARTBEAT_S):
                    await self._filled.wait()
            except TimeoutError:
                self._buffer += b": heartbeat\n\n"
            chunk = bytes(self._buffer)
            self._buffer.clear()
            self._filled.clear()
            self._taken.set()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
