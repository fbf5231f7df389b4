"""Applies the bytes that were approved, and no others."""

from contextlib import suppress
from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.errors import AbortedError
from ..domain.states import Action
from ..ledger import runs
from ..work import writing
from ..work.context import Context
from .state import State, stage_in_hand


async def write(state: State, runtime: Runtime[Context]) -> Command[Literal["stage"]]:
    ctx = runtime.context
    if stage := stage_in_hand(ctx, state, Action.WRITE):
        run = runs.get(ctx.db, state["run"])
        with suppress(AbortedError):
            lock = await ctx.lock_workspace(run.workspace, lambda: ctx.stopped(run.id, state["agent"]))
            try:
                await writing.carry_out(ctx, run, stage)
            finally:
                lock.release()
    return Command(goto="stage")
