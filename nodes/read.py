"""Runs a stage of reads, together. A read changes nothing, so after a crash it is simply repeated."""

import asyncio
from collections.abc import Callable
from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.errors import AbortedError, CallError
from ..domain.records import Call, Run
from ..domain.states import Action, ApproveMode, CallState
from ..ledger import calls, runs
from ..tools.builtin import ListFiles, ReadFile, Search
from ..tools.toolbox import arguments
from ..work.bell import in_thread
from ..work.commands import interruption
from ..work.context import Context
from ..workspace.listing import list_files
from ..workspace.reading import read_file
from ..workspace.search import search
from .state import State, stage_in_hand

_AT_ONCE = 8


async def read(state: State, runtime: Runtime[Context]) -> Command[Literal["stage"]]:
    ctx = runtime.context
    stage = stage_in_hand(ctx, state, Action.READ)
    if stage and ctx.dispatch(*stage):
        run, turns = runs.get(ctx.db, state["run"]), asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(_one(ctx, run, call, turns) for call in stage))
    return Command(goto="stage")


async def _one(ctx: Context, run: Run, call: Call, turns: asyncio.Semaphore) -> None:
    def interrupted() -> bool:
        return ctx.stopped(run.id, call.agent) or calls.get(ctx.db, call.id).stop is not None

    try:
        async with turns:
            text = await ctx.unless(interrupted, in_thread(lambda unwanted: _look(ctx, run, call, unwanted)))
        ctx.commit(call, CallState.DONE, text)
    except (CallError, OSError) as error:
        ctx.commit(call, CallState.FAILED, str(error))
    except AbortedError:
        if cause := calls.get(ctx.db, call.id).stop:
            ctx.commit(call, CallState.INTERRUPTED, interruption(cause), cause=cause)


def _look(ctx: Context, run: Run, call: Call, unwanted: Callable[[], bool]) -> str:
    bounds = ctx.bounds(run)
    match tool := arguments(call):
        case ReadFile():
            if not call.request and ctx.approve_mode(run) is not ApproveMode.ALL and bounds.is_secret(tool.path):
                raise CallError(f"{tool.path} now seems to hold secrets. Send the call again, so the user is asked.")
            return read_file(bounds, tool.path, tool.offset, tool.limit)
        case ListFiles():
            return list_files(bounds, tool.path, tool.glob, unwanted)
        case Search():
            return search(bounds, tool.pattern, tool.path, unwanted)
        case _:
            raise CallError(f"{call.tool} is not a read.")
