"""What the checkpoint holds: a position. The facts are in the ledger, which wins when the two disagree."""

from typing import NotRequired, TypedDict

from ..domain.records import Call
from ..domain.states import Action
from ..ledger import calls
from ..work.context import Context


class State(TypedDict):
    run: str
    agent: str
    """Empty for the main agent. A sub-agent goes through the same graph, under the id of the call that started it."""
    overflows: NotRequired[int]
    """How often in a row the provider has refused the history as too long."""


def stage_in_hand(ctx: Context, state: State, action: Action | None = None) -> list[Call]:
    """The agent's next calls, if they have been staged. None is left when a node is entered a second time."""
    waiting = calls.unanswered(ctx.db, ctx.thread, state["agent"])
    staged = [call for call in waiting if call.stage and call.stage == waiting[0].stage]
    return [call for call in staged if action in (None, call.action)]
