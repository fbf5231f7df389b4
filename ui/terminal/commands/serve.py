"""`interlock serve`. FastAPI and uvicorn are loaded only when it is run."""

import asyncio
from typing import Annotated

import typer

from ....domain.errors import UsageError
from ....harness import internals
from ..invocation import Invocation
from ..signals import on_signals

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
