"""A run starts on known ground: nothing that was told to stop may still be writing in its workspace."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from ..domain.errors import AbortedError, InterlockError
from ..domain.records import MAIN, Run
from ..ledger import runs
from .context import Context


async def await_known_ground(ctx: Context, run: Run, wind_up: Callable[[str], Awaitable[None]]) -> None:
    """`wind_up` finishes another thread's stop if it has no owner. Returns early if this run is cancelled."""

    def stopped() -> bool:
        return ctx.stopped(run.id, MAIN)

    told = False
    while not run.usage.requests and not stopped():
        if not (others := runs.unconfirmed_stops(ctx.db, ctx.ledger.host, run.workspace)):
            break
        if not told:
            ctx.say(f"Waiting until the stop of thread {others[0]}, in this workspace, is confirmed.")
        with suppress(InterlockError):
            await ctx.unless(stopped, wind_up(others[0]))
        await ctx.until(stopped, timeout=0.5 if told else 0.05)
        told = True
    with suppress(AbortedError):
        await ctx.outlast_orphans(run.workspace, stopped)
