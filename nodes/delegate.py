"""Hands a task to a sub-agent. The owner drives it through this same graph, with a history of its own."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.records import MAIN, Call
from ..domain.states import Action, CallState, JobKind
from ..ledger import calls, fences, messages
from ..tools.builtin import SubAgent
from ..tools.schema import validated
from ..work.context import Context
from .state import State, stage_in_hand


async def delegate(state: State, runtime: Runtime[Context]) -> Command[Literal["stage"]]:
    ctx = runtime.context
    for call in stage_in_hand(ctx, state, Action.DELEGATE):
        tool = validated(SubAgent, call.tool, call.args)
        if call.state is CallState.PROPOSED:
            with ctx.write() as tx:
                if not fences.dispatch(tx, [call.id], ctx.generation):
                    break
                messages.add(tx, call.run, call.id, "user", tool.task)
        ctx.bell.ring()  # the owner starts each sub-agent that is in flight
        await _attend(ctx, call, tool)
    return Command(goto="stage")


async def _attend(ctx: Context, call: Call, tool: SubAgent) -> None:
    def released() -> bool:
        now = calls.get(ctx.db, call.id)
        return now.answered or now.wants_background or ctx.stopped(call.run, MAIN)

    if not tool.background:
        await ctx.until(released)
    if not calls.get(ctx.db, call.id).answered:
        text = f"The sub-agent works as job {call.id}. You will be told when it ends; call wait to block until then."
        ctx.commit(call, CallState.RUNNING, text, job=JobKind.ASKED if tool.background else JobKind.MOVED)
