"""The graph: its nodes, their edges, and the routing between them, which `next_step` decides."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypedDict, cast

from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from ..domain.errors import UsageError
from ..domain.steps import Facts, Step, next_step
from ..ledger.owned import OwnedThread
from ..nodes.approve import approve
from ..nodes.ask import ask
from ..nodes.cancel import cancel
from ..nodes.compact import compact
from ..nodes.delegate import delegate
from ..nodes.finish import finish
from ..nodes.job import job
from ..nodes.pause import pause
from ..nodes.plan import plan
from ..nodes.read import read
from ..nodes.remote import remote
from ..nodes.revert import revert
from ..nodes.review import review
from ..nodes.shell import shell
from ..nodes.stage import stage
from ..nodes.wait import wait
from ..nodes.write import write
from ..work.context import Context

log = logging.getLogger(__name__)


class State(TypedDict):
    """What a checkpoint holds. Everything else is in the ledger, which wins when the two disagree."""

    run: str
    agent: str
    """Empty for the main agent. A sub-agent goes through the same graph, under the id of the call that started it."""


Graph = CompiledStateGraph[State, Context, State, State]
Node = Callable[[Context, Facts], Awaitable[None]]


def _ledger_only(node: Callable[[OwnedThread, Facts], Awaitable[None]]) -> Node:
    """For a node that needs no model, process or file."""
    return lambda ctx, facts: node(ctx.thread, facts)


_CAN_ASK = (Step.READ, Step.WRITE, Step.SHELL, Step.JOB, Step.REMOTE)
_NEVER_ASK = (Step.ASK, Step.WAIT, Step.DELEGATE)
_ONWARD = (Step.STAGE, Step.PLAN, Step.CANCEL)
ENTRIES = (Step.PLAN, Step.CANCEL, Step.COMPACT, Step.REVERT)
NODES: dict[Step, tuple[Node, Sequence[Step]]] = {
    Step.PLAN: (plan, (*_ONWARD, Step.FINISH, Step.COMPACT, Step.PAUSE, Step.END)),
    Step.STAGE: (stage, (*_ONWARD, Step.APPROVE, *_CAN_ASK, *_NEVER_ASK)),
    Step.APPROVE: (_ledger_only(approve), (*_ONWARD, *_CAN_ASK)),
    Step.READ: (read, _ONWARD),
    Step.WRITE: (write, _ONWARD),
    Step.SHELL: (shell, _ONWARD),
    Step.JOB: (job, _ONWARD),
    Step.REMOTE: (remote, _ONWARD),
    Step.ASK: (_ledger_only(ask), _ONWARD),
    Step.WAIT: (_ledger_only(wait), _ONWARD),
    Step.DELEGATE: (_ledger_only(delegate), _ONWARD),
    Step.PAUSE: (_ledger_only(pause), _ONWARD),
    Step.COMPACT: (compact, (Step.PLAN, Step.END)),
    Step.FINISH: (finish, (Step.PLAN, Step.STAGE, Step.END)),
    Step.CANCEL: (cancel, (Step.REVIEW, Step.REVERT, Step.END)),
    Step.REVIEW: (_ledger_only(review), (Step.REVERT, Step.END)),
    Step.REVERT: (revert, (Step.END,)),
}
"""Each node, and those that can follow it."""

_REACHED_THROUGH = {
    **dict.fromkeys((Step.APPROVE, *_CAN_ASK, *_NEVER_ASK), Step.STAGE),
    **dict.fromkeys((Step.STAGE, Step.FINISH, Step.COMPACT, Step.PAUSE, Step.CANCEL, Step.END), Step.PLAN),
    **dict.fromkeys((Step.REVIEW, Step.REVERT), Step.CANCEL),
    **dict.fromkeys((Step.PLAN, Step.NEXT_RUN), Step.END),
}
"""Where to go when there is no edge to the next step. A node that is not the next step only routes on."""


def _step_for(state: State, facts: Facts) -> Step:
    """An invocation belongs to one run, so a later run's steps are not its to take."""
    return next_step(facts) if facts.thread.run == state["run"] else Step.END


def nearest(step: Step, edges: Sequence[Step]) -> str:
    """The edge that leads to a step."""
    while step not in edges:
        step = _REACHED_THROUGH[step]
    return step.value


def route(ctx: Context, state: State, edges: Sequence[Step]) -> str:
    return nearest(_step_for(state, ctx.thread.fresh_facts(state["agent"])), edges)


def _context(runtime: Runtime[Context]) -> Context:
    if not isinstance(cast("object", runtime.context), Context):
        raise UsageError(
            "The graph from Harness.graph() is the one that Harness drives, and it cannot be invoked by itself. "
            "For a graph that takes messages, use interlock.create_graph(workspace, checkpointer=...)."
        )
    return runtime.context


async def run_node(ctx: Context, state: State, step: Step) -> str:
    """Runs the node if it is the next step, so that a stale checkpoint does nothing. Returns where to go."""
    node, edges = NODES[step]
    if _step_for(state, facts := ctx.thread.facts(state["agent"])) is step:
        log.debug("%s: node %s %s", ctx.thread.id, step, state["agent"])
        await node(ctx, facts)
    return route(ctx, state, edges)


def build_graph(checkpointer: BaseCheckpointSaver[Any] | None = None) -> Graph:
    """The graph that `Harness` drives, for drawing it and reading its state. To invoke one, use `create_graph`."""

    def as_node(step: Step) -> Callable[..., Awaitable[Command[str]]]:
        async def run(state: State, runtime: Runtime[Context]) -> Command[str]:
            return Command(goto=await run_node(_context(runtime), state, step))

        return run

    def enter(state: State) -> str:
        return route(_context(get_runtime(Context)), state, ENTRIES)

    async def enter_on_this_loop(state: State) -> str:
        return enter(state)

    builder: Any = StateGraph(State, context_schema=Context)
    for step, (_, edges) in NODES.items():
        builder.add_node(step.value, as_node(step), destinations=tuple(edge.value for edge in edges))
    builder.add_conditional_edges(START, RunnableLambda(enter, enter_on_this_loop), [entry.value for entry in ENTRIES])
    return builder.compile(checkpointer=checkpointer, name="interlock")
