"""Runs a command on a throwaway overlay, so that what a person approves is its real diff."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.causes import CauseCode
from ..domain.errors import AbortedError
from ..ledger import calls, runs
from ..work import endings, rehearsal, staging
from ..work.context import Context
from .state import State


async def rehearse(state: State, runtime: Runtime[Context]) -> Command[Literal["stage", "cancel", "__end__"]]:
    """A rehearsal changes nothing, so it is not dispatched, and after a crash it is simply repeated."""
    ctx, run = runtime.context, runs.get(runtime.context.db, state["run"])
    for call in calls.unanswered(ctx.db, ctx.thread, state["agent"])[:1]:
        try:
            verdict = staging.save(ctx, run, await rehearsal.rehearse(ctx, run, call))
        except AbortedError:
            break
        if verdict is staging.Verdict.INSISTS:
            return Command(goto=await endings.fail(ctx, run.id, call.agent, CauseCode.REPEATED_REJECTION))
    return Command(goto="stage")
