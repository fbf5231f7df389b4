"""Holds a run that may start nothing new, once the calls in hand have finished."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from ..domain.causes import Cause, CauseCode
from ..domain.states import Hold
from ..ledger import calls, runs, stops
from ..work.context import Context
from .state import State


async def pause(state: State, runtime: Runtime[Context]) -> Command[Literal["plan", "cancel"]]:
    ctx, run, agent = runtime.context, state["run"], state["agent"]

    def held() -> bool:
        return ctx.detour(run, agent) == "pause"

    # Another agent of this run may still have a call in hand.
    await ctx.until(lambda: not held() or not any(call.working for call in calls.in_flight(ctx.db, ctx.thread)))
    with ctx.write() as tx:
        if runs.get(tx.db, run).hold is Hold.DRAINING:
            stops.accept_cancel(tx, run, Cause.of(CauseCode.TIMEOUT))
        runs.hold(tx, run, Hold.PAUSING, Hold.PAUSED)
    ctx.bell.ring()
    while held():
        interrupt({"kind": "pause"})
    return Command(goto="cancel" if ctx.stopped(run, agent) else "plan")
