"""Finishes the stop of a run whose cancel was accepted. That acceptance was layer 1: nothing new can start."""

from ...domain.records import MAIN
from ...domain.steps import Facts
from ...ledger import stops
from .. import endings
from ..context import Context
from ..shell import commands
from . import stopping


async def cancel(ctx: Context, facts: Facts) -> None:
    run = facts.run
    if facts.agent != MAIN:
        await _end_sub_agent(ctx, facts.agent)
        return
    # Layer 2: the run stays `stopping` until everything in flight is seen gone.
    stopped = await stopping.stop_work(ctx, run)
    if stopped.survivors:
        await stopping.report_survivors(ctx, run, stopped)
        return
    with ctx.thread.write() as tx:
        stops.confirmed(tx, run.id)
    # Layer 3: each open call gets a truthful result, and one that came late is only evidence.
    await stopping.close_calls(ctx, run, stopped)
    stopping.note_scope(ctx, run, stopped)
    # Layer 4: if anything has changed, this opens a review.
    with ctx.thread.write() as tx:
        stops.close(tx, run.id)
    ctx.histories.clear()


async def _end_sub_agent(ctx: Context, agent: str) -> None:
    """For a sub-agent that is stopped alone. When the whole run stops, the main agent closes everything."""
    thread = ctx.thread
    await thread.until(lambda: thread.stopped() or not any(call.agent == agent for call in thread.facts().in_flight))
    if (call := thread.facts().call(agent)) and call.stop:
        endings.close_sub_agent(ctx, agent, *commands.verdict(None, call.stop), call.stop)
