"""Runs a stage of reads, together. A read changes nothing, so after a crash it is simply repeated."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from ...domain.errors import AbortedError, CallError
from ...domain.messages import Image
from ...domain.records import Call, Run
from ...domain.states import CallState
from ...domain.steps import Facts
from ...domain.tasks import in_thread
from ...ledger import calls, fences
from ...tools.builtin import ListFiles, ReadFile, Search
from ...tools.policy import read_asks, reading_bounds
from ...tools.toolbox import arguments
from ...workspace.images import stored
from ...workspace.listing import list_files
from ...workspace.reading import read_file, read_image
from ...workspace.search import search
from .. import known_secrets
from ..context import Context
from ..shell.commands import interruption

_AT_ONCE = 8


async def read(ctx: Context, facts: Facts) -> None:
    await known_secrets.before_call(ctx, facts.run)
    if ctx.thread.dispatch(*facts.stage):
        turns = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(_one(ctx, facts.run, call, turns) for call in facts.stage))


async def _one(ctx: Context, run: Run, call: Call, turns: asyncio.Semaphore) -> None:
    def interrupted() -> bool:
        return (
            not fences.is_live(ctx.db, run.id, call.agent, ctx.thread.generation)
            or calls.get(ctx.db, call.id).stop is not None
        )

    try:
        async with turns:
            text, images = await ctx.thread.run_cancellable(
                interrupted, in_thread(lambda unwanted: _look(ctx, run, call, unwanted))
            )
        ctx.thread.commit(call, CallState.DONE, text, images=stored(ctx.recorder.blobs, images))
    except (CallError, OSError) as error:
        ctx.thread.commit(call, CallState.FAILED, str(error))
    except AbortedError:
        if cause := calls.get(ctx.db, call.id).stop:
            ctx.thread.commit(call, CallState.INTERRUPTED, interruption(cause), cause=cause)


def _look(ctx: Context, run: Run, call: Call, unwanted: Callable[[], bool]) -> tuple[str, list[Image]]:
    tool = arguments(call)
    if not isinstance(tool, ReadFile | ListFiles | Search):
        raise CallError(f"{call.tool} is not a read.")
    bounds = reading_bounds(ctx.view(run))
    # Files and symlinks may have changed since the call was staged or approved.
    bounds = replace(bounds, only=bounds.resolve(tool.path or "."))
    if read_asks(tool, ctx.approve_mode(run), bounds) and not (call.request or call.note):
        raise CallError(
            f"{tool.path} now seems to hold secrets, or to be outside the workspace. "
            "Send the call again, so the user is asked."
        )
    match tool:
        case ReadFile():
            if found := read_image(bounds, tool.path):
                return found[0], [found[1]]
            if bounds.is_secret(tool.path):  # it may be one that no look finds, such as a key under an ordinary name
                ctx.secrets.learn(ctx, ctx.sandbox(run).layout(), [bounds.at(bounds.resolve(tool.path))], unwanted)
            return read_file(bounds, tool.path, tool.offset, tool.limit), []
        case ListFiles():
            return list_files(bounds, tool.path, tool.glob, unwanted), []
        case Search(glob=glob, context=context, files_only=files_only):
            text = search(bounds, tool.pattern, tool.path, unwanted, glob=glob, context=context, files_only=files_only)
            return text, []
