"""`interlock worker`, which drives this host's runs for people elsewhere."""

import asyncio
from typing import Annotated

import typer

from ....domain import events
from ....domain.clock import stamp
from ....domain.errors import UsageError
from ....harness import internals
from ....harness.worker import SLOTS
from ..invocation import Invocation
from ..signals import on_signals


def _log_text(event: events.Event) -> str | None:
    match event:
        case events.RunEnded():
            return f"run {event.run} is {event.state}"
        case events.RequestChanged() if event.state == "pending":
            return f"{event.kind} {event.request} waits for a person"
        case events.Notice():
            return event.text
        case _:
            return None


async def worker(
    invocation: Invocation,
    slots: Annotated[int, typer.Option(metavar="N", help="How many runs to drive at once.")] = SLOTS,
) -> int:
    """Drive the runs whose workspaces are on this host, until SIGTERM or Ctrl+C."""
    if "workspace" in invocation.flags:
        raise UsageError("A worker serves every workspace of its state folder, so it takes no -C. Leave that out.")

    def say(text: str) -> None:
        invocation.err.say(("dim", f"{stamp()[11:19]} "), internals.settings(harness).masked(text))

    def on_event(event: events.Event) -> None:
        if news := _log_text(event):
            say(f"{event.thread}: {news}")

    stop = asyncio.Event()
    on_signals(lambda _: stop.set())
    async with invocation.nonblocking_output() as output_queue:
        output_queue.start_timeout()  # only a signal or a failure ends a worker
        async with invocation.harness(on_event) as harness:
            await harness.work(slots=slots, stop=stop, say=say)
        invocation.report({"stopped": True}, [["The worker has stopped."]])
    return 0
