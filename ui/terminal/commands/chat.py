"""`interlock chat` and `interlock demo`. Each loads its front end only when it is run."""

from typing import Annotated

import typer

from ....domain.errors import UnknownIdError, UsageError
from ....owner.inputs import LAST
from ..invocation import Invocation
from .flags import thread_names


async def chat(
    invocation: Invocation,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="The first message.")] = None,
    continued: Annotated[
        str | None,
        typer.Option(
            "--continue",
            "-c",
            metavar="[THREAD]",
            help="Go on with this thread, or with the latest.",
            autocompletion=thread_names,
        ),
    ] = None,
    thread: Annotated[str | None, typer.Option(metavar="THREAD", help="As -c, with a whole name.")] = None,
    pick: Annotated[bool, typer.Option("--pick", "-r", help="Choose a thread from a list.")] = False,
) -> int:
    """Keep a conversation open. This is also what plain `interlock` does."""
    from ..chat.session import run_chat

    if pick and (task, continued, thread) != (None, None, None):
        raise UsageError("--pick takes no task and no thread. Pick the thread first, then type the task.")
    if continued is not None:
        thread = await invocation.full_name(continued)
    if continued and task is None and " " in continued:
        async with invocation.harness() as harness:
            try:
                await harness.status(thread or "")
            except UnknownIdError:
                task, thread = continued, LAST  # as in: interlock -c "and the docs"
    return await run_chat(invocation, task, thread, pick=pick)


async def demo(invocation: Invocation) -> int:
    """See a draft, a rejection and a Stop, with a scripted model in a temporary folder."""
    from ..demo import play

    return await play(invocation)
