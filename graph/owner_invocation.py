"""One invocation of the graph by a thread's owner: for the command line, `Harness`, workers and sub-agents."""

from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import Command

from ..domain.steps import CallerFacts, Step
from ..owner.engine import Engine
from .build import EDGES, INVOCATION, NO_LIMIT, Graph, State
from .checkpoints import checkpoint_thread

_AFTER_THE_RUN = (Step.CANCEL, Step.REVIEW, Step.REVERT)


@dataclass(frozen=True)
class OwnerInvocation:
    engine: Engine
    agent: str
    run: str

    def take_step(self, step: Step | None, state: State) -> Command[str]:
        raise NotImplementedError("An owner invokes the graph on its event loop.")

    async def atake_step(self, step: Step | None, state: State) -> Command[str]:
        caller = CallerFacts(only_run=self.run)
        engine = self.engine
        to = await engine.run_node(step, self.agent, caller) if step else engine.next_step(self.agent, caller)
        # The owner decides when to try an unconfirmed stop again, and whether it may start anything new.
        if to is Step.NEXT_RUN or (step and step in _AFTER_THE_RUN and to not in EDGES[step]):
            to = Step.END
        update = None if state.get("interlock_run") == self.run else {"interlock_run": self.run}
        return Command(goto=to.value, update=update)


async def advance(graph: Graph, engine: Engine, agent: str) -> None:
    """Moves one agent on until it ends or waits for a person: from the latest run's interrupt, or else the start."""
    thread = engine.ctx.thread
    invocation = OwnerInvocation(engine, agent, thread.facts().run.id)
    configurable = {"thread_id": checkpoint_thread(thread.id, agent), INVOCATION: invocation}
    config: RunnableConfig = {"configurable": configurable, "recursion_limit": NO_LIMIT}
    var_child_runnable_config.set(None)  # it is no subgraph, even if `Harness` is used inside a node
    saved = await graph.aget_state(config)
    # The decision is in the ledger, so the interrupted node is entered again without a resume value.
    waits = saved.interrupts and saved.values.get("interlock_run") == invocation.run
    # The default durability can lose a step although the next one has started.
    await graph.ainvoke(None if waits else {"messages": []}, config, durability="sync")  # pyright: ignore[reportUnknownMemberType]
