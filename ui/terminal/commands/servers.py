"""The commands that stay up to serve others: the page, an editor, or a team. Each loads its server when it is run."""

import asyncio
from typing import Annotated, Any

import typer

from ....domain import events
from ....domain.errors import UsageError
from ....domain.plain import stamp
from ....domain.settings import load_settings
from ....harness import internals
from ....harness.api import Harness
from ....harness.worker import SLOTS
from ..invocation import Invocation, on_signals

PORT = 7463


async def serve(
    invocation: Invocation,
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, metavar="N", help="The port on 127.0.0.1. 0 takes a free one.")
    ] = PORT,
) -> int:
    """Serve the page and the HTTP API on this machine, and print a link that signs a browser in."""
    from ...web.partials import Partials
    from ...web.server import run
    from ...web.service import Service

    partials = Partials()
    harness = invocation.harness(partials.on_event, serves=True)
    if not internals.workspace(harness).is_dir():
        raise UsageError(f"The workspace {internals.workspace(harness)} is no folder. Name another with -C.")

    def announce(url: str, token: str) -> None:
        link = f"{url}/#token={token}"  # a browser never sends a fragment, so the token reaches no log or other site
        invocation.report(
            {"url": url, "token": token, "link": link},
            [
                [f"Interlock serves {internals.workspace(harness)}. Open this link:"],
                ["  ", ("bold", link)],
                [("dim", "Whoever has it can run commands as you. Ctrl+C ends the server.")],
            ],
        )

    stop = asyncio.Event()
    on_signals(lambda _: stop.set())
    await run(Service(harness, partials, lambda text: invocation.err.say(("red", text))), port, announce, stop)
    return 0


async def acp(invocation: Invocation) -> int:
    """Speak the Agent Client Protocol on standard input and output, for an editor such as Zed."""
    from ...editor.server import serve

    def harness(**own: Any) -> Harness:
        """Settings are read for each session, so that a fault in them reaches the editor as an error that it shows."""
        return internals.for_person(Harness(**invocation.flags | own, settings=load_settings()))

    if invocation.interactive:
        invocation.err.say("This command is for an editor to start. Ctrl+D ends it. For a conversation: interlock chat")
    await serve(harness)
    return 0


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
