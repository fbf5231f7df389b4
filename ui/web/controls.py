"""The routes that change something. Each does what the command of its name does, and answers with the status.

Those that drive answer once the decision is recorded. The server drives on, and stays the owner while a run waits.
"""

import os
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ...domain.comments import Comment
from ...domain.errors import BusyError, SpentError, UnknownIdError, UsageError
from ...domain.plain import plain
from ...domain.records import Status
from ...domain.states import ApproveMode
from ...domain.tasks import start_thread
from ...harness import internals
from . import bodies
from .replies import Json
from .service import Service
from .shapes import RequiredCheck, Upload, shape

_RAW_BODY: dict[str, Any] = {"requestBody": {"required": True, "content": {"image/*": {}}}}


def add_controls(api: APIRouter, service: Service) -> None:
    _add_starts(api, service)
    _add_decisions(api, service)
    _add_steering(api, service)
    _add_effects(api, service)


def _add_starts(api: APIRouter, service: Service) -> None:
    harness, post = service.harness, partial(api.post, response_model=shape(Status))

    @post("/runs")
    async def run(body: bodies.NewRun) -> Response:
        """Starts a run. The thread exists once this answers."""

        async def start() -> Status:
            if body.workspace is not None:
                await refuse_elsewhere(body.thread, body.workspace)
            images = [service.uploads.path(id) for id in body.images]
            mode = await persons_mode(body.thread) if body.interactive and body.mode is None else body.mode
            return await harness.run(
                body.task, thread=body.thread, mode=mode, run=body.run, images=images, wait=True, follow=False
            )

        return await service.drive(body.thread, start)

    async def persons_mode(thread: str | None) -> ApproveMode | None:
        """None where a program would get the same, and for a thread that exists."""
        with suppress(UnknownIdError):
            if thread is not None and await harness.status(thread):
                return None
        return mode if (mode := (await internals.starting_mode(harness)).mode) is ApproveMode.DRAFT else None

    async def refuse_elsewhere(thread: str | None, meant: str) -> None:
        where, what = str(internals.workspace(harness)), "A new thread would work"
        with suppress(UnknownIdError):
            if thread is not None:
                where, what = (await harness.status(thread)).workspace, f"Thread {thread} exists already, and works"
        if where != meant and ("\0" in meant or where != os.path.realpath(meant)):
            step = "Choose another name." if thread else "Start a server there."
            raise BusyError(f"{what} in {where}, not in {meant[:300]}, so nothing was started. {step}")

    @api.post("/images", response_model=shape(Upload), openapi_extra=_RAW_BODY)
    async def upload(request: Request, name: Annotated[str, Query(max_length=300)] = "The image") -> Response:
        """Takes an image's bytes, for a later `/runs`. `name` is used in errors."""
        return Json({"id": await start_thread(partial(service.uploads.add, await request.body(), name))})

    @api.post("/check", response_model=shape(RequiredCheck))
    async def set_required_check(body: bodies.Check, thread: str | None = None) -> Response:
        """Sets the required check of the thread's repository, or else of the server's."""
        return await service.required_check(thread, body.command)

    @post("/threads/{id}/configure")
    async def configure(id: str, body: bodies.Configuration) -> Response:
        """Switches the thread's mode, also in a run. `note` says what this machine cannot give of it."""
        return await service.control(harness.configure(id, mode=body.mode, run=body.run))


def _add_decisions(api: APIRouter, service: Service) -> None:
    harness, post = service.harness, partial(api.post, response_model=shape(Status))

    @post("/requests/{id}/approve")
    async def approve(id: str, body: bodies.Approval | None = None) -> Response:
        """Approves exactly what the request showed, or only some calls and hunks of it."""
        body = body or bodies.Approval()
        choices = body.model_dump() | {"comments": bodies.records(body.comments)}
        decide = partial(harness.approve, id, **choices, wait=True, follow=False)
        return await service.drive((await harness.request(id)).thread, decide)

    @post("/requests/{id}/reject")
    async def reject(id: str, body: bodies.Rejection | None = None) -> Response:
        """The model gets the reason, and plans again. With `cancel`, it answers once the receipt is complete."""
        body = body or bodies.Rejection()
        choices = body.model_dump() | {"comments": bodies.records(body.comments)}
        decide = partial(harness.reject, id, **choices, wait=True, follow=body.cancel)
        return await service.drive((await harness.request(id)).thread, decide)

    @api.post("/requests/{id}/comments", response_model=shape(list[Comment]))
    async def comment(id: str, body: bodies.Commenting | None = None) -> Response:
        """Saves and removes comments on a pending approval, and answers with all. They go with its decision."""
        body = body or bodies.Commenting()
        added = bodies.records(body.add)
        found = await harness.comment(id, *added)  # first, so that a refusal removes nothing
        if removed := [one for one in bodies.records(body.remove) if one not in added]:
            found = await harness.comment(id, *removed, remove=True)
        return Json(plain(found.comments))

    @post("/requests/{id}/answer")
    async def answer(id: str, body: bodies.Text) -> Response:
        """Answers the agent's question."""
        decide = partial(harness.answer, id, body.text, wait=True, follow=False)
        return await service.drive((await harness.request(id)).thread, decide)


def _add_steering(api: APIRouter, service: Service) -> None:
    harness, post = service.harness, partial(api.post, response_model=shape(Status))

    @post("/threads/{id}/resume")
    async def resume(id: str, body: bodies.AboutRun | None = None) -> Response:
        """Continues a paused, orphaned, failed or cancelled run."""
        return await service.drive(id, partial(harness.resume, id, run=body and body.run, wait=True, follow=False))

    @post("/threads/{id}/cancel")
    async def cancel(id: str, body: bodies.Cancellation | None = None) -> Response:
        """Answers once the receipt is complete. If the stop cannot be confirmed, the run is still `stopping`."""
        body = body or bodies.Cancellation()
        return await service.control(harness.cancel(id, reason=body.reason, abandon=body.abandon, run=body.run))

    @post("/threads/{id}/pause")
    async def pause(id: str, body: bodies.AboutRun | None = None) -> Response:
        """Lets the running call finish, then pauses the run."""
        return await service.control(harness.pause(id, run=body and body.run))

    @post("/threads/{id}/send")
    async def send(id: str, body: bodies.Message) -> Response:
        """Records a message for a busy thread."""
        return await service.control(harness.send(id, body.text, mode=body.mode, now=body.now, run=body.run))

    @post("/threads/{id}/messages/{message}/withdraw")
    async def withdraw(id: str, message: str, body: bodies.Empty | None = None) -> Response:
        """Takes back a message that has not been delivered."""
        return await service.control(harness.withdraw(id, message))

    @post("/threads/{id}/messages/{message}/edit")
    async def edit_message(id: str, message: str, body: bodies.Text) -> Response:
        """Changes the text of a message that has not been delivered. It keeps its mode and its place."""
        return await service.control(harness.edit_message(id, message, body.text))

    @post("/calls/{id}/stop")
    async def stop(id: str, body: bodies.Reason | None = None) -> Response:
        """Interrupts one call or job, and answers once it has ended. Its run goes on."""
        return await service.control(harness.stop(id, reason=body.reason if body else None))

    @post("/calls/{id}/background")
    async def background(id: str, body: bodies.Empty | None = None) -> Response:
        """Makes a command or a sub-agent a job."""
        return await service.control(harness.background(id))


def _add_effects(api: APIRouter, service: Service) -> None:
    harness, post = service.harness, partial(api.post, response_model=shape(Status))

    @post("/threads/{id}/review")
    async def review(id: str, body: bodies.Review) -> Response:
        """Decides the effects of a stopped run."""
        if not (body.keep_all or body.revert_all or body.revert):
            raise UsageError("Give one of keep_all, revert_all and revert. To see the effects, GET the thread's /diff.")
        return await service.control(harness.review(id, **body.model_dump()))

    @post("/threads/{id}/review-draft")
    async def review_draft(id: str, body: bodies.AboutRun | None = None) -> Response:
        """Puts the draft of a stopped or failed run up for approval as it stands. The model is not asked."""
        if not (await harness.status(id)).left_draft:
            raise SpentError("The thread has no draft that a run has left, so there is nothing to approve.")
        return await service.drive(id, partial(harness.review, id, run=body and body.run, wait=True, follow=False))

    @post("/threads/{id}/undo")
    async def undo(id: str, body: bodies.AboutRun | None = None) -> Response:
        """Reverts the latest run that has kept effects."""
        return await service.control(harness.undo(id, run=body.run if body else None))

    @post("/threads/{id}/redo")
    async def redo(id: str, body: bodies.AboutRun | None = None) -> Response:
        """Takes back the latest revert or rewind."""
        return await service.control(harness.redo(id, run=body.run if body else None))

    @post("/threads/{id}/discard")
    async def discard(id: str, body: bodies.AboutRun | None = None) -> Response:
        """Throws the thread's draft away."""
        return await service.control(harness.discard(id, run=body and body.run))

    @post("/threads/{id}/rewind")
    async def rewind(id: str, body: bodies.Rewinding) -> Response:
        """Goes back to just before a run: its files and those of later runs, the conversation, or both."""
        return await service.control(harness.rewind(id, **body.model_dump()))

    @post("/threads/{id}/fork")
    async def fork(id: str, body: bodies.Forking) -> Response:
        """Starts a thread with the conversation as it was just before a run, and answers with that thread's status."""
        return await service.control(harness.fork(id, at=body.at, name=body.thread))
