"""Calls one of the user's own tools, or an MCP server's."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.errors import CallError
from ..domain.states import Action, CallState
from ..ledger import calls, runs
from ..work import commands
from ..work.context import Context
from ..work.remote import attend, launch
from .state import State, stage_in_hand


async def remote(state: State, runtime: Runtime[Context]) -> Command[Literal["stage"]]:
    ctx = runtime.context
    for call in stage_in_hand(ctx, state, Action.REMOTE):
        try:
            # Like a command, an operation that was dispatched is never sent again.
            if call.state is CallState.PROPOSED:
                await launch(ctx, runs.get(ctx.db, call.run), call)
        except CallError as error:
            commands.fail_to_start(ctx, call, error)
        if calls.get(ctx.db, call.id).in_flight:
            await attend(ctx, call)
    return Command(goto="stage")
