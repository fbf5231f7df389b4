"""Takes back what a person chose to take back, and never what someone changed since."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.errors import AbortedError
from ..ledger import reverts, runs, threads
from ..ledger.reverts import Order
from ..work import reverting
from ..work.context import Context
from .state import State


async def revert(state: State, runtime: Runtime[Context]) -> Command[Literal["__end__"]]:
    ctx = runtime.context
    if order := reverts.open_order(ctx.db, ctx.thread):
        with suppress(AbortedError):  # it was withdrawn before it began
            await _carry_out(ctx, order)
    return Command(goto="__end__")


async def _carry_out(ctx: Context, order: Order) -> None:
    workspace, after_crash = runs.get(ctx.db, order.run).workspace, order.steps is not None
    lock = await ctx.lock_workspace(workspace, lambda: not reverts.open_run(ctx.db, ctx.thread))
    try:
        if not after_crash:
            job = threads.live_job(ctx.ledger, ctx.ledger.host, workspace)
            order = await reverting.intend(ctx, order, refusal=job and f"job {job} is running in this workspace")
        write = partial(reverting.write, Path(workspace), ctx.blobs, order.steps or (), after_crash=after_crash)
        applied, failed = await ctx.change_files("a revert", write)
    finally:
        lock.release()
    reverting.finish(ctx, order, applied, failed, await reverting.compensate(ctx, order))
