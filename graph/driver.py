"""Moves one agent through the graph, until it ends or has to wait for a person."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from ..domain.records import MAIN
from ..domain.states import RunState
from ..ledger import reverts, runs
from ..nodes.state import State
from ..work.context import Context
from .build import Graph

_NO_LIMIT = 1 << 40  # the run's own limit counts model requests


def checkpoint_thread(thread: str, agent: str) -> str:
    return thread if agent == MAIN else f"{thread}/{agent}"


async def advance(graph: Graph, ctx: Context, run: str, agent: str) -> None:
    """Resumes an interrupt where the ledger agrees with the checkpoint, and otherwise enters from the start.

    A new input discards the pending node, which is how a waiting thread is sent to `cancel` without running it.
    """
    config: RunnableConfig = {
        "configurable": {"thread_id": checkpoint_thread(ctx.thread, agent)},
        "recursion_limit": _NO_LIMIT,
    }
    saved = await graph.aget_state(config)
    entry: State | Command[Any] = State(run=run, agent=agent, overflows=0)
    if saved.interrupts and saved.values.get("run") == run:
        in_review = saved.next == ("review",)
        if reverts.open_run(ctx.db, ctx.thread) if in_review else runs.state(ctx.db, run) is RunState.RUNNING:
            entry = Command(resume={waiting.id: "see the ledger" for waiting in saved.interrupts})
    # The default durability can lose a step although the next one has started.
    await graph.ainvoke(entry, config, context=ctx, durability="sync")  # pyright: ignore[reportUnknownMemberType]
