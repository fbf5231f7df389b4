"""Waits for a person to keep or revert what a stopped run changed. Like `approve`, it only reads."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..ledger import requests, reverts
from ..work.context import Context
from .approve import wait_for
from .state import State


async def review(state: State, runtime: Runtime[Context]) -> Command[Literal["revert", "__end__"]]:
    ctx = runtime.context
    if (pending := requests.pending(ctx.db, ctx.thread)) and pending.run == state["run"]:
        wait_for(ctx, pending.id)
    return Command(goto="revert" if reverts.open_run(ctx.db, ctx.thread) else "__end__")
