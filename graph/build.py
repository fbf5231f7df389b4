"""The graph. Each node names its successors in its return type, so the only edges here are the ways in."""

from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from ..domain.records import MAIN
from ..domain.states import RunState
from ..ledger import reverts, runs, threads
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
from ..nodes.rehearse import rehearse
from ..nodes.remote import remote
from ..nodes.revert import revert
from ..nodes.review import review
from ..nodes.shell import shell
from ..nodes.stage import stage
from ..nodes.state import State
from ..nodes.wait import wait
from ..nodes.write import write
from ..work.context import Context

Graph = CompiledStateGraph[State, Context, State, State]

_NODES = (
    *(plan, stage, approve, read, write, finish),  # the main job
    *(shell, cancel, review, revert),  # commands, and a Stop that tells the truth
    *(pause, job, ask, wait, delegate, compact),  # a long conversation
    *(remote, rehearse),  # effects beyond the workspace
)


async def enter(state: State, runtime: Runtime[Context]) -> Literal["plan", "cancel", "revert", "compact"]:
    """Finds the place in the ledger, so that neither a crash nor a lost checkpoint can send a thread astray."""
    ctx = runtime.context
    if state["agent"] != MAIN:
        return "plan"
    if reverts.open_run(ctx.db, ctx.thread):
        return "revert"
    now = runs.state(ctx.db, state["run"])
    if now is RunState.RUNNING:
        return "plan"
    return "compact" if now is not RunState.STOPPING and threads.get(ctx.db, ctx.thread).compact else "cancel"


def build_graph(checkpointer: BaseCheckpointSaver[Any] | None = None) -> Graph:
    """Invoke it with a `Context` and `durability="sync"`. `Harness` does, and takes the thread's lock first."""
    builder: Any = StateGraph(State, context_schema=Context)
    for node in _NODES:
        builder.add_node(node)
    builder.add_conditional_edges(START, enter)
    return builder.compile(checkpointer=checkpointer, name="interlock")
