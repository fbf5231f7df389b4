"""Starts a command under the guard, and waits for its end, for a stop, or for it to become a job."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.errors import CallError
from ..domain.records import MAIN
from ..domain.states import Action, CallState
from ..ledger import calls, runs
from ..tools.builtin import Shell
from ..tools.schema import validated
from ..work import commands
from ..work.context import Context
from .state import State, stage_in_hand


async def shell(state: State, runtime: Runtime[Context]) -> Command[Literal["stage", "cancel"]]:
    ctx = runtime.context
    for call in stage_in_hand(ctx, state, Action.SHELL):
        command = validated(Shell, call.tool, call.args)
        try:
            # A command that was dispatched is never started again: it is attended, or else it is lost.
            if call.state is CallState.PROPOSED:
                await commands.launch(ctx, runs.get(ctx.db, call.run), call, command)
        except CallError as error:
            commands.fail_to_start(ctx, call, error)
        if calls.get(ctx.db, call.id).in_flight:
            await commands.attend(ctx, call, command)
    return Command(goto="cancel" if ctx.stopped(state["run"], MAIN) else "stage")
