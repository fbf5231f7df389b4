"""What the routes share: one harness, and the work that must go on when its client has gone."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

from ...domain.advice import Advised
from ...domain.errors import InterlockError, OwnershipLostError
from ...domain.records import Status
from ...domain.tasks import start_thread
from ...harness import internals
from ...harness.api import Harness
from ..present.advice import advised
from .partials import Partials
from .replies import Json
from .shapes import status_json
from .uploads import Uploads

T = TypeVar("T")

_CONTROLS_S = 5.0
"""How long controls that are under way may take once the server is closing."""
_LAST_EVENTS_S = 0.25
"""How long streams get for the events of the shutdown itself."""


def error_text(error: BaseException) -> str:
    if isinstance(error, InterlockError):
        return str(error)
    return f"Interlock met an unexpected {type(error).__name__}: {error}"


class Service:
    def __init__(self, harness: Harness, partials: Partials, warn: Callable[[str], None]) -> None:
        self.harness, self.partials, self.warn = harness, partials, warn
        internals.approve_queued_runs_alike(harness)
        self.closing, self.uploads = False, Uploads()
        self._streams: WeakSet[asyncio.Task[None]] = WeakSet()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._thread_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._failures: dict[str, str] = {}
        self._graph: asyncio.Future[dict[str, Any]] | None = None

    def graph(self) -> "asyncio.Future[dict[str, Any]]":
        """The graph's nodes and edges. The first call loads LangGraph in a thread, which spares the first run that."""
        if self._graph is None:
            self._graph = start_thread(self._load)
            self._graph.add_done_callback(asyncio.Future[Any].exception)  # a run meets the same error, and reports it
        return self._graph

    def _load(self) -> dict[str, Any]:
        internals.preload(self.harness)
        from ...graph.driver import load

        drawn = load().get_graph()
        return {"nodes": list(drawn.nodes), "edges": [{"source": e.source, "target": e.target} for e in drawn.edges]}

    def _start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # its client may have gone
        return task

    def start_stream(self, reading: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """The task is cancelled when the server closes."""
        self._streams.add(task := asyncio.create_task(reading))
        return task

    async def control(self, work: Coroutine[Any, Any, Status]) -> Json:
        """Shields a control from its client's hang-up, which the harness would take for a cancel of the run."""
        return Json(status_json(await asyncio.shield(self._start(work))))

    async def drive(self, thread: str | None, work: Callable[[], Awaitable[Status]]) -> Json:
        """Runs a driving control, one at a time for each thread, and watches the run that it starts."""

        async def serialized() -> Status:
            async with self._thread_locks.setdefault(thread, asyncio.Lock()) if thread else asyncio.Lock():
                status = await work()
            if status.driven:
                self._failures.pop(status.thread, None)
                self._start(self._watch(status.thread))
            return status

        return await self.control(serialized())

    async def _watch(self, thread: str) -> None:
        try:
            await self.harness.finished(thread)
        except OwnershipLostError:
            pass  # someone abandoned the run or took it over, which its status says
        except Exception as error:
            said = advised(error if isinstance(error, InterlockError) else error_text(error))
            self._failures[thread] = text = Advised(internals.settings(self.harness).masked(said.cause), *said.advice)
            self.warn(f"Thread {thread}: {text}")
        if thread not in self.harness.owned:
            self.partials.forget(thread)

    async def required_check(self, thread: str | None, command: str | None = None) -> Json:
        workspace = (await self.harness.status(thread)).workspace if thread else None
        return Json({"command": await self.harness.required_check(command, workspace=workspace)})

    def with_failure_note(self, status: Status) -> Status:
        """Says why this server stopped driving a run, for as long as nobody has taken it over."""
        if status.owned or status.run is None or status.run.state.over:
            self._failures.pop(status.thread, None)
        return replace(status, note=self._failures.get(status.thread, status.note))

    async def aclose(self) -> None:
        """Working runs are cancelled as `shutdown`, and waiting requests stay pending."""
        self.closing = True
        loop = asyncio.get_running_loop()
        await self._release()
        deadline = loop.time() + _CONTROLS_S + internals.settings(self.harness).grace_s
        while self._tasks and loop.time() < deadline:
            await asyncio.wait(self._tasks, timeout=0.05)
            await self._release()  # a decision that was under way may have made this server an owner
        if self._streams:
            await asyncio.sleep(_LAST_EVENTS_S)
        for stream in self._streams:
            stream.cancel()
        self.uploads.close()

    async def _release(self) -> None:
        """`_watch` reports the errors."""
        await asyncio.gather(*map(self.harness.release, self.harness.owned), return_exceptions=True)
