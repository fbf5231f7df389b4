"""`interlock serve`. FastAPI and uvicorn are loaded only when it is run."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ...domain.errors import UsageError
from ...domain.settings import load_settings
from ...harness.api import Harness
from ..invocation import Invocation

PORT = 7463


async def serve(
    invocation: Invocation,
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, metavar="N", help="The port on 127.0.0.1. 0 takes a free one.")
    ] = PORT,
) -> int:
    """Serve the page and the HTTP API on this machine, and print a link that signs a browser in."""
    from ...web.partials import Partials
    from ...web.server import Address, run

    partials, flags = Partials(), dict(invocation.flags)
    workspace = flags.pop("workspace", None)
    harness = Harness(**flags, settings=load_settings(), on_event=partials.hear)
    if workspace is not None:
        _enter(workspace)

    def announce(address: Address) -> None:
        invocation.report(
            {"url": address.url, "token": address.token, "link": address.link},
            [
                [f"Interlock serves {harness.workspace}. Open this link:"],
                ["  ", ("bold", address.link)],
                [("dim", "Whoever has it can run commands as you. Ctrl+C ends the server.")],
            ],
        )

    await run(harness, partials, port, announce, lambda text: invocation.err.say(("red", text)))
    return 0


def _enter(workspace: str) -> None:
    """Given to the harness, -C would move every thread that is decided here, those of other workspaces too."""
    try:
        os.chdir(Path(workspace).expanduser())
    except OSError as error:
        raise UsageError(
            f"The workspace {workspace} cannot be used: {error.strerror}. Name another with -C."
        ) from error
