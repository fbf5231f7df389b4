"""`create_graph`: the graph that the command line runs, on the caller's checkpointer."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from difflib import get_close_matches
from inspect import signature
from pathlib import Path
from typing import Any, cast

from langchain_core.messages import RemoveMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from ..domain.errors import UsageError
from ..model.structured import ResponseFormat
from ..nodes.pregel import CHECKPOINTER
from ..owner.config import make_config
from ..tools.gate import Policy
from . import background, conversation
from .build import INVOCATION, NO_LIMIT, Messages, Output, State, builder
from .invocation import GraphOptions, Invocation
from .session import cause_of, checked_folder, thread_name
from .thread_controls import ThreadControls

_CHECKPOINT = ("checkpoint_ns", "checkpoint_id", "checkpoint_map")
_FLAGS = [name for name in signature(make_config).parameters if name != "workspace"]


class InterlockGraph(CompiledStateGraph[State, None, Messages, Output], ThreadControls):
    """Owns the thread for exactly one invocation. `invoke` and `ainvoke` go through the two methods here."""

    def __init__(self, *, options: GraphOptions, **compiled: Any) -> None:
        compiled.pop("harness_config", None)  # `copy` passes every attribute
        super().__init__(**compiled)
        self.options, self.harness_config = options, options.config

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        invocation, given, config = self._prepare(input, config)
        cause = None
        try:
            background.wait(background.submit(invocation.open()))
            if not (isinstance(given, dict) or invocation.nested or self.get_state(config).tasks):
                given = _from_the_start(given)
            with closing(super().stream(given, config, **_durable(options))) as chunks:  # pyright: ignore
                try:
                    for chunk in chunks:  # noqa: UP028  # pyright: ignore
                        yield chunk
                except GeneratorExit:  # before LangGraph waits for the node that is running
                    background.submit(invocation.close(None)).result()
                    raise
        except BaseException as error:
            cause = cause_of(error)
            raise
        finally:
            if background.submit(invocation.close(cause)).result():
                with suppress(Exception):
                    self.invoke(None, _to_review(config))  # pyright: ignore[reportUnknownMemberType]

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        invocation, given, config = self._prepare(input, config)
        invocation.loop, cause = asyncio.get_running_loop(), None
        try:
            await background.call(invocation.open())
            if not (isinstance(given, dict) or invocation.nested or (await self.aget_state(config)).tasks):
                given = _from_the_start(given)
            async with aclosing(super().astream(given, config, **_durable(options))) as chunks:  # pyright: ignore
                async for chunk in chunks:  # pyright: ignore
                    yield chunk
        except BaseException as error:
            cause = cause_of(error)
            raise
        finally:
            if await background.call(invocation.close(cause)):
                last: list[Any] = []
                with suppress(Exception):
                    last = [chunk async for chunk in self.astream(None, _to_review(config), **options)]
                # LangGraph's server knows a thread's interrupts only from these events, so they precede the cancel.
                for chunk in last if "debug" in (options.get("stream_mode") or ()) else ():
                    yield chunk

    def _prepare(self, given: Any, config: RunnableConfig | None) -> tuple[Invocation, Any, RunnableConfig]:
        """Refuses bad input before LangGraph has stored any of it."""
        config, parent = config or {}, ensure_config().get("configurable", {})
        own, bound = config.get("configurable", {}), (self.config or {}).get("configurable", {})
        has_checkpointer = isinstance(self.checkpointer, BaseCheckpointSaver)  # pyright: ignore[reportUnknownMemberType]
        # A `thread_id` alone would make LangGraph leave the parent's checkpoints, and it has none of its own.
        inherits = "thread_id" not in own or not (has_checkpointer or CHECKPOINTER in own)
        whole = {**(parent if inherits else {}), **bound, **own}
        named = {**whole, **bound} if whole.get("checkpoint_ns") else whole
        name = thread_name({"configurable": named}, has_checkpointer=has_checkpointer)
        if inherits and "thread_id" in parent:
            whole["thread_id"] = parent["thread_id"]
        if not (given is None or isinstance(given, Command)):
            given = {"messages": conversation.checked_input(given)}
        invocation = Invocation(self.options, {**config, "configurable": named}, name, cast("Any", given))
        if self.checkpointer is True and invocation.parents:  # pyright: ignore[reportUnknownMemberType]
            given = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *invocation.parents]}
        return invocation, given, {**config, "configurable": {**whole, INVOCATION: invocation}}  # pyright: ignore[reportUnknownVariableType]


def _from_the_start(given: Command[Any] | None) -> dict[str, Any]:
    """The input for a checkpoint with no node to go on at. The ledger then says where the thread is.

    There is none after `update_state`, on a new checkpointer, or if an older release waited at a node that is gone.
    """
    update: Any = given and given.update
    return {"messages": cast("dict[str, Any]", update).get("messages", []) if isinstance(update, dict) else []}


def _durable(options: dict[str, Any]) -> dict[str, Any]:
    """The default durability can lose a step although the next one has started."""
    return options | {"durability": options.get("durability") or "sync"}


def _to_review(config: RunnableConfig) -> RunnableConfig:
    """For the invocation that takes a stopped run's checkpoint through `cancel`, so that it waits at `review`."""
    own = config.get("configurable", {}).items()
    kept = {k: v for k, v in own if k == CHECKPOINTER or not (k.startswith("__") or k in _CHECKPOINT)}
    return {"configurable": kept}


def create_graph(
    workspace: str | Path | Callable[[RunnableConfig], str | Path],
    *,
    model: object = None,
    checkpointer: BaseCheckpointSaver[Any] | bool | None = None,
    tools: Sequence[object] = (),
    policy: Policy | None = None,
    response_format: Any = None,
    system_prompt: str | None = None,
    **flags: Any,
) -> InterlockGraph:
    """A graph from `{"messages": [...]}` to the same, whose `thread_id` is a thread that the command line sees.

    `workspace` is a folder, or a function from the invocation's config to one. `system_prompt` is added to Interlock's.
    `model` is a name, a LangChain chat model or a `Model`. `tools` are LangChain's or Interlock's. `flags` are those of
    `Harness`. Leave `checkpointer` out only for a subgraph, or under a server that brings its own.
    """
    if unknown := next((name for name in flags if name not in _FLAGS), None):
        close = get_close_matches(unknown, [*_FLAGS, "checkpointer", "system_prompt", "response_format"], n=1)
        fix = f"Did you mean {close[0]}?" if close else f"Its flags are {', '.join(_FLAGS)}."
        raise UsageError(f"create_graph has no argument {unknown}. {fix}")
    if not isinstance(cast("object", system_prompt), str | None):
        raise UsageError("system_prompt must be a string. A SystemMessage goes in the input's messages.")
    folder, workspace_of = (None, workspace) if callable(workspace) else (checked_folder(workspace), None)
    config = make_config(folder, model=model, tools=tools, policy=policy, **flags)
    if response_format is not None:
        config = replace(config, response_format=ResponseFormat(response_format))
    options = GraphOptions(config, workspace_of, system_prompt)
    graph: Any = builder()
    compile_plain = graph.compile

    def compile_owning(*args: Any, name: str = "interlock", **more: Any) -> InterlockGraph:
        compiled = compile_plain(*args, name=name, **more).with_config(recursion_limit=NO_LIMIT)
        fields = cast("dict[str, Any]", vars(compiled)) | {"stream_channels": ["messages", "structured_response"]}
        return InterlockGraph(options=options, **{k: v for k, v in fields.items() if k != "__orig_class__"})

    graph.compile = compile_owning  # so that `graph.builder.compile()` gives a graph that owns its thread too
    return compile_owning(checkpointer)
