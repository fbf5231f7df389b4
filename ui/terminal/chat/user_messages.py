"""Sends a message with its attachments: as a task if the thread is idle, and otherwise to its run."""

from functools import partial

from ....domain.errors import BusyError, UsageError
from ....domain.states import SendMode
from ....domain.tasks import start_thread
from ....domain.text import one_line, some_of
from ....harness.api import Harness
from ....workspace.paths import Bounds
from ..console import Entry
from ..screen import Line
from .mentions import attachments

IMAGE_TOO_LATE = "an image can only go with a message that starts a run. Wait for this run to end, or take the @ away."


async def run_in_view(harness: Harness, thread: str, entry: Entry) -> str | None:
    """The run that was going when the entry's first key was typed, or else the latest."""
    status = await harness.status(thread)
    if status.run and (begun := entry.begun_at) and begun < status.run.started_at:
        earlier = (one.run for one in await harness.runs(thread))
        return next((run.id for run in earlier if run.started_at <= begun <= (run.ended_at or "")), status.run.id)
    return status.run and status.run.id


async def edit_waiting(harness: Harness, thread: str, bounds: Bounds, message: str, text: str) -> None:
    attached = await start_thread(partial(attachments, bounds, text, strict=False))
    if problems := attached.problems or [IMAGE_TOO_LATE] * bool(attached.images):
        raise UsageError(f"Not changed, since {problems[0]}")
    await harness.edit_message(thread, message, text, attached=attached.text)


async def run_or_send(harness: Harness, thread: str, bounds: Bounds, entry: Entry, *, strict: bool) -> list[Line]:
    """Returns what to say about the attachments. One that fails refuses the message."""
    text = entry.text.strip("\n")
    attached = await start_thread(partial(attachments, bounds, text, strict=strict))
    if attached.problems:
        raise UsageError(f"Not sent, since {attached.problems[0]}")
    try:  # checking first whether the thread is busy would race with the end of its run
        await harness.run(text, thread=thread, follow=False, images=[*attached.images.values()], attached=attached.text)
    except BusyError:
        if attached.images:
            raise UsageError(f"Not sent, since {IMAGE_TOO_LATE}") from None
        mode = SendMode.QUEUE if entry.queue else SendMode.STEER
        run = None if entry.queue else await run_in_view(harness, thread, entry)
        await harness.send(thread, text, mode=mode, run=run, attached=attached.text)
    names = [*attached.texts, *attached.images]
    return [[("dim", f"  Attached: {one_line(some_of(names, 10))}")]] if names else []
