"""The routes that only read."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.sse import EventSourceResponse

from ...domain.events import AnyEvent
from ...domain.plain import plain
from ...domain.records import Call, Request, RunSummary, Status
from ...harness import internals
from ...owner.reviews import Takebacks
from ..present.diffs import parse_diff
from ..present.modes import plan_modes
from .replies import Json, encoded
from .service import Service
from .shapes import MODES, Graph, Overview, RequiredCheck, Result, Summary, event_json, shape, status_json
from .stream import event_stream

Everywhere = Annotated[bool, Query(alias="all", description="Every workspace's threads, not only the server's.")]
Limit = Annotated[int, Query(ge=1, description="How many of the latest.")]
Search = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$", description="Words in a name or a task.")]
Markdown = Annotated[bool, Query(description="Add `markdown`, the parsed text, to each `replied`.")]
OutputBytes = Annotated[int, Query(ge=0, le=64 << 20, description="How much of the output, from its head and tail.")]
After = Annotated[int, Query(ge=0, lt=1 << 31, description="Only events with a higher number.")]
LastEventId = Annotated[str | None, Header(pattern="^[0-9]{0,9}$", description="As `after`, which it overrides.")]
_EVENT_STREAM = {"text/event-stream": {"schema": {"type": "string"}}}
_PATCH = {"text/x-diff": {"schema": {"type": "string"}}}


def add_views(api: APIRouter, service: Service) -> None:
    harness = service.harness

    @api.get("/threads", response_model=shape(list[Status]))
    async def threads(everywhere: Everywhere = False, limit: Limit = 20) -> Response:
        """Statuses, the latest first. A folder with no threads lists those of other folders and hosts."""
        found = await harness.threads(everywhere=everywhere, limit=limit)
        found = found or await harness.threads(everywhere=True, limit=limit)
        return Json([status_json(service.with_failure_note(one)) for one in found])

    @api.get("/overview", response_model=shape(Overview))
    async def overview(everywhere: Everywhere = False, limit: Limit = 20, search: Search = "") -> Response:
        """Threads in brief: all that wait for a person, then the latest others."""
        everywhere = everywhere or not await harness.threads(limit=1)
        found = internals.overview(harness, everywhere=everywhere, limit=limit, search=search)
        workspace, (mode, why) = str(internals.workspace(harness)), await internals.starting_mode(harness)
        after_plan = plan_modes(await internals.default_mode(harness, workspace, for_person=True))
        return Json(plain(Overview(workspace, tuple(map(Summary.of, found)), mode, MODES, why, tuple(after_plan))))

    @api.get("/threads/{id}", response_model=shape(Status))
    async def status(id: str) -> Response:
        """A thread's status. `last` is the workspace's latest."""
        return Json(status_json(service.with_failure_note(await harness.status(id))))

    @api.get("/threads/{id}/diff", response_model=shape(Status))
    async def diff(id: str, unfold: bool = False) -> Response:
        """The status, with a diff on each effect. With `unfold`, also on each file in a large folded folder."""
        return Json(status_json(await harness.diff(id, unfold=unfold)))

    @api.get("/threads/{id}/patch", response_class=Response, responses={200: {"content": _PATCH}})
    async def patch(id: str) -> Response:
        """The draft, or else the latest run, for `git apply`. The header `Interlock-Notes` lists what it leaves out."""
        found = await harness.patch(id)
        return Response(found.data, media_type="text/x-diff", headers={"interlock-notes": encoded(found.notes)})

    @api.get("/threads/{id}/runs", response_model=shape(list[RunSummary]))
    async def runs(id: str) -> Response:
        """The thread's runs, oldest first, each with what it changed."""
        return Json([one.to_json() for one in await harness.runs(id)])

    @api.get("/threads/{id}/takebacks", response_model=shape(Takebacks))
    async def takebacks(id: str) -> Response:
        """The runs that `undo` and `redo` would act on, and the conflicts of all runs that can be tried again."""
        return Json(plain(internals.takebacks(harness, id)))

    @api.get("/threads/{id}/log", response_model=list[shape(AnyEvent)])
    async def log(id: str, after: After = 0) -> Response:
        """The durable events so far."""
        return Json([event_json(event) for event in await harness.log(id, after=after)])

    @api.get("/threads/{id}/events", response_class=Response, responses={200: {"content": _EVENT_STREAM}})
    async def events(
        id: str, after: After = 0, last_event_id: LastEventId = None, markdown: Markdown = False
    ) -> Response:
        """Server-sent events, each `data` shaped like an item of `log`. `id` is the event's `seq`; deltas have none."""
        thread = (await harness.status(id)).thread
        return EventSourceResponse(event_stream(service, thread, int(last_event_id or after), markdown=markdown))

    @api.get("/in-flight", response_model=shape(list[Call]))
    async def in_flight(thread: str | None = None) -> Response:
        """Calls in flight and jobs: of one thread, or of all."""
        return Json([one.to_json() for one in await harness.ps(thread or None)])

    @api.get("/requests/{id}", response_model=shape(Request))
    async def request(id: str) -> Response:
        """A request, whether pending or decided."""
        return Json(plain(await harness.request(id)))

    @api.get("/calls/{id}", response_model=shape(Result))
    async def call(id: str, output: OutputBytes = 30_000) -> Response:
        """A call, what the model was told about it, and the head and tail of what it has printed on this host."""
        found = await harness.call(id)
        diff = parse_diff(found.diff) if found.diff else None
        return Json(plain(Result(found, await harness.result(id), await harness.output(id, limit=output), diff)))

    @api.get("/check", response_model=shape(RequiredCheck))
    async def required_check(thread: str | None = None) -> Response:
        """The required check of the thread's repository, or else of the server's."""
        return await service.required_check(thread)

    @api.get("/graph", response_model=shape(Graph))
    async def graph() -> Response:
        """The graph that drives every run. A status names its current node."""
        return Json(await asyncio.shield(service.graph()))
