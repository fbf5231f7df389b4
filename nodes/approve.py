"""Waits for a person. LangGraph runs this again from the top on resume, so it only reads."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from ..domain.states import Action
from ..ledger import requests
from ..work.context import Context
from .state import State, stage_in_hand

_DOES: dict[Action | None, Literal["read", "write", "shell", "job", "remote"]] = {
    Action.READ: "read",
    Action.WRITE: "write",
    Action.SHELL: "shell",
    Action.JOB: "job",
    Action.REMOTE: "remote",
}


def wait_for(ctx: Context, request: str) -> None:
    """The decision is read from the ledger, never from the resume value, so a stray resume decides nothing."""
    while requests.is_pending(ctx.db, request):
        pending = requests.get(ctx.db, request)
        interrupt({"request": pending.id, "kind": pending.kind.value, "calls": [call.id for call in pending.calls]})


async def approve(
    state: State, runtime: Runtime[Context]
) -> Command[Literal["read", "write", "shell", "job", "remote", "plan", "cancel"]]:
    ctx = runtime.context
    if (proposed := stage_in_hand(ctx, state)) and proposed[0].request:
        wait_for(ctx, proposed[0].request)
    if ctx.stopped(state["run"], state["agent"]):
        return Command(goto="cancel")
    approved = next((call.action for call in stage_in_hand(ctx, state) if call.cleared), None)
    return Command(goto=_DOES.get(approved, "plan"))
