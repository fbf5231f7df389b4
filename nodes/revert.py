"""Takes back what a person chose to take back, and never what someone changed since."""

from pathlib import Path
from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..ledger import reverts, runs, threads
from ..work import reverting
from ..work.context import Context
from .state import State


async def revert(state: State, runtime: Runtime[Context]) -> Command[Literal["__end__"]]:
    ctx = runtime.context
    if order := reverts.open_order(ctx.db, ctx.thread):
        workspace, after_crash = runs.get(ctx.db, order.run).workspace, order.steps is not None
        lock = await ctx.lock_workspace(workspace, lambda: False)
        try:
            if not after_crash:
                job = threads.live_job(ctx.ledger, ctx.ledger.host, workspace)
                order = await reverting.intend(ctx, order, refusal=job and f"job {job} is running in this workspace")
            steps = order.steps or ()
            applied, failed = await ctx.change_files(
                "a revert", lambda: reverting.write(Path(workspace), ctx.blobs, steps, after_crash=after_crash)
            )
        finally:
            lock.release()
        reverting.finish(ctx, order, applied, failed, await reverting.compensate(ctx, order))
    return Command(goto="__end__")
