"""Winds up a run whose cancel has been accepted. That acceptance was layer 1: nothing new can start."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.records import MAIN
from ..domain.states import RunState
from ..ledger import calls, requests, reverts, runs, stops
from ..work import commands, endings, stopping
from ..work.context import Context
from .state import State


async def cancel(state: State, runtime: Runtime[Context]) -> Command[Literal["review", "revert", "__end__"]]:
    ctx, run = runtime.context, runs.get(runtime.context.db, state["run"])
    if state["agent"] != MAIN:
        await _end_sub_agent(ctx, state)
        return Command(goto="__end__")

    if run.state is RunState.STOPPING:
        # Layer 2: the run stays `stopping` until everything in flight is seen gone.
        stopped = await stopping.stop_work(ctx, run)
        if stopped.survivors:
            await stopping.report_survivors(ctx, run, stopped)
            return Command(goto="__end__")
        with ctx.write() as tx:
            stops.confirmed(tx, run.id)
        # Layer 3: each open call gets a truthful result, and one that came late is only evidence.
        await stopping.close_calls(ctx, run, stopped)
        stopping.note_scope(ctx, run, stopped)
        with ctx.write() as tx:
            stops.close(tx, run.id)
        ctx.histories.clear()

    # Layer 4: what already changed is a separate matter, and a person's to decide.
    if reverts.open_run(ctx.db, ctx.thread):
        return Command(goto="revert")
    return Command(goto="review" if requests.pending(ctx.db, ctx.thread) else "__end__")


async def _end_sub_agent(ctx: Context, state: State) -> None:
    """When the whole run stops, the main agent closes everything. This is for a sub-agent that is stopped alone."""
    run, agent = state["run"], state["agent"]

    def still() -> bool:
        return not any(call.agent == agent for call in calls.in_flight(ctx.db, ctx.thread))

    await ctx.until(lambda: ctx.stopped(run, MAIN) or still())
    if cause := calls.get(ctx.db, agent).stop:
        endings.close_sub_agent(ctx, agent, *commands.verdict(None, cause), cause)
