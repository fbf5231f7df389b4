"""The graph: its state, nodes and edges. The command line and `create_graph` both run it."""

from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, Protocol

from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send
from typing_extensions import TypedDict

from ..domain.errors import UsageError
from ..domain.steps import Step

NO_LIMIT = 1 << 40
"""The recursion limit. A run's own limit counts model requests."""
INVOCATION = "__interlock_invocation"
"""A key of `configurable`. One that starts with two underscores is never stored."""

_CARRY_OUT = (Step.WRITE, Step.SHELL, Step.TOOLS)
_AFTER_A_CALL = {Step.STAGE: "more calls", Step.PLAN: "none left"}
_STOP = {Step.CANCEL: "stop"}
EDGES: dict[Step, dict[Step, str]] = {
    Step.PLAN: {Step.STAGE: "calls", Step.FINISH: "answer", Step.COMPACT: "context full", Step.END: "failed", **_STOP},
    Step.STAGE: {
        Step.APPROVE: "needs a person",
        **dict.fromkeys(_CARRY_OUT, "allowed"),
        Step.ASK: "a question",
        Step.PLAN: "refused",
        **_STOP,
    },
    Step.APPROVE: {**dict.fromkeys(_CARRY_OUT, "yes"), Step.PLAN: "no", Step.STAGE: "edited", **_STOP},
    Step.WRITE: _AFTER_A_CALL,
    Step.SHELL: {**_AFTER_A_CALL, Step.PAUSE: "paused", **_STOP},
    Step.TOOLS: {**_AFTER_A_CALL, **_STOP},
    Step.ASK: _AFTER_A_CALL,
    Step.PAUSE: {Step.PLAN: "resumed"},
    Step.COMPACT: {Step.PLAN: "shortened"},
    Step.FINISH: {Step.END: "done", Step.STAGE: "a draft", Step.PLAN: "news"},
    Step.CANCEL: {Step.REVIEW: "effects", Step.END: "none"},
    Step.REVIEW: {Step.REVERT: "some rejected", Step.END: "all kept"},
    Step.REVERT: {Step.END: "reverted"},
}
"""Each node, those that follow it, and when.

The ledger can also be ahead of the graph: after a crash, or after a pause, a stop or a decision that came from outside.
The graph then goes straight to the step that `next_step` names, and through no other node.
"""


class Messages(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


class Output(Messages):
    structured_response: NotRequired[Any]
    """The answer as the type that `response_format` names."""


class State(Output):
    """What a checkpoint holds. Everything else is in the ledger, which wins when the two disagree."""

    interlock_run: NotRequired[str | None]
    """The run that the graph follows, until its end has been reported."""
    interlock_subject: NotRequired[str | None]
    """The request or question that the next node may show. A resume at this checkpoint decides no other."""


Graph = CompiledStateGraph[State, None, Messages, Output]


class Invocation(Protocol):
    """Runs a node for whoever invoked the graph, and says where to go. With no step, it only says where to start."""

    def take_step(self, step: Step | None, state: State) -> Command[str]: ...

    async def atake_step(self, step: Step | None, state: State) -> Command[str]: ...


@dataclass(eq=False)
class _Node(Runnable[State, Any]):
    step: Step
    name: str | None = None

    def invoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Command[str]:
        return self._invocation(config).take_step(self.step, input)

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Command[str]:
        return await self._invocation(config).atake_step(self.step, input)

    @staticmethod
    def _invocation(config: RunnableConfig | None) -> Invocation:
        if invocation := _invocation_in(config):
            return invocation
        raise UsageError(
            "The graph from Harness.graph() is for reading a thread's state, and it cannot be invoked by itself. "
            "For one that takes messages, use interlock.create_graph(workspace, checkpointer=...)."
        )


def _enter(state: State, config: RunnableConfig) -> list[str | Send]:
    """Chooses the first node. `update_state` runs this too, with no invocation."""
    invocation = _invocation_in(config)
    return _first(state, invocation.take_step(None, state) if invocation else Command(goto=Step.PLAN))


async def _aenter(state: State, config: RunnableConfig) -> list[str | Send]:
    invocation = _invocation_in(config)
    return _first(state, await invocation.atake_step(None, state) if invocation else Command(goto=Step.PLAN))


def _first(state: State, command: Command[Any]) -> list[str | Send]:
    if command.goto == Step.PLAN:
        return ["a task"]
    return [] if command.goto == Step.END else [Send(str(command.goto), {**state, **(command.update or {})})]


def _invocation_in(config: RunnableConfig | None) -> Invocation | None:
    return (config or {}).get("configurable", {}).get(INVOCATION)


def builder() -> StateGraph[State, None, Messages, Output]:
    graph: Any = StateGraph(State, input_schema=Messages, output_schema=Output)
    for step, edges in EDGES.items():
        graph.add_node(step.value, _Node(step, step.value), destinations={to.value: when for to, when in edges.items()})
    return graph.add_conditional_edges(
        START, RunnableLambda(_enter, _aenter, name="enter"), {"a task": Step.PLAN.value}
    )
