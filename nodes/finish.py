"""The model has answered. Ends the run, unless a job that it counts on still runs or news has come in."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..ledger import inbox
from ..work import endings, jobs
from ..work.context import Context
from .state import State

LINGER_S = 30 * 60


async def finish(state: State, runtime: Runtime[Context]) -> Command[Literal["plan", "__end__"]]:
    ctx, run, agent = runtime.context, state["run"], state["agent"]

    def called_away() -> bool:
        return ctx.detour(run, agent) is not None or inbox.has_news(ctx.db, ctx.thread, agent)

    if (awaited := jobs.awaited(ctx, run, agent)) and not called_away():
        names = ", ".join(f"{job.id} ({job.title})" for job in awaited)
        ctx.say(f"Waiting for job {names} to end, for {LINGER_S // 60} minutes at most.")
        await ctx.until(lambda: called_away() or not jobs.awaited(ctx, run, agent), timeout=LINGER_S)
    if awaited and called_away():
        return Command(goto="plan")
    return Command(goto="__end__" if await endings.answer(ctx, run, agent) else "plan")
