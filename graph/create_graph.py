"""`create_graph`: the nodes that the command line runs, as a compiled graph on the caller's checkpointer."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from ..model.structured import ResponseFormat
from ..nodes.pregel import CHECKPOINTER
from ..owner.config import HarnessConfig
from ..owner.configuring import make_config
from ..tools.gate import Policy
from . import background, conversation
from .build import INVOCATION, NO_LIMIT, Messages, Output, State, builder
from .invocation import Invocation
from .session import cause_of, thread_name

_NO_MESSAGES: dict[str, Any] = {"messages": []}
"""Enters a thread that has no checkpoint here, such as one that the command line started. The ledger says where."""


class InterlockGraph(CompiledStateGraph[State, None, Messages, Output]):
    """Owns the thread for exactly one invocation. `invoke` and `ainvoke` go through the two methods here."""

    def __init__(self, *, harness_config: HarnessConfig, **compiled: Any) -> None:
        super().__init__(**compiled)
        self.harness_config = harness_config

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        invocation, given, config = self._prepare(input, config)
        cause = None
        try:
            background.wait(background.submit(invocation.open(creates=isinstance(given, dict))))
            if not (isinstance(given, dict) or self.get_state(config).created_at):
                given = _NO_MESSAGES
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
            await background.call(invocation.open(creates=isinstance(given, dict)))
            if not (isinstance(given, dict) or (await self.aget_state(config)).created_at):
                given = _NO_MESSAGES
            async with aclosing(super().astream(given, config, **_durable(options))) as chunks:  # pyright: ignore
                async for chunk in chunks:  # pyright: ignore
                    yield chunk
        except BaseException as error:
            cause = cause_of(error)
            raise
        finally:
            if await background.call(invocation.close(cause)):
                with suppress(Exception):
                    await self.ainvoke(None, _to_review(config))  # pyright: ignore[reportUnknownMemberType]

    def _prepare(self, given: Any, config: RunnableConfig | None) -> tuple[Invocation, Any, RunnableConfig]:
        """Refuses bad input before LangGraph has stored any of it."""
        config = config or {}
        merged = merge_configs(ensure_config(), self.config, config)
        name = thread_name(merged, has_checkpointer=isinstance(self.checkpointer, BaseCheckpointSaver))  # pyright: ignore[reportUnknownMemberType]
        nested = bool(merged.get("configurable", {}).get("checkpoint_ns"))
        new: Sequence[BaseMessage] = ()
        if not (given is None or isinstance(given, Command)):
            given = {"messages": (new := conversation.checked_input(given))}
        # As a subgraph it is given its input again on each resume, so only its nodes can tell what is new.
        invocation = Invocation(self.harness_config, name, () if nested else new, nested=nested)
        inherited = config.get("configurable") or merged.get("configurable", {})
        return invocation, given, {**config, "configurable": {**inherited, INVOCATION: invocation}}  # pyright: ignore[reportUnknownVariableType]


def _durable(options: dict[str, Any]) -> dict[str, Any]:
    """The default durability can lose a step although the next one has started."""
    return options | {"durability": options.get("durability") or "sync"}


def _to_review(config: RunnableConfig) -> RunnableConfig:
    """For the invocation that takes a stopped run's checkpoint through `cancel`, so that it waits at `review`."""
    kept = {key: value for key, value in config.get("configurable", {}).items() if key in ("thread_id", CHECKPOINTER)}
    return {"configurable": kept}


def create_graph(
    workspace: str | Path,
    *,
    model: object = None,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    tools: Sequence[object] = (),
    policy: Policy | None = None,
    response_format: Any = None,
    **flags: Any,
) -> InterlockGraph:
    """A graph from `{"messages": [...]}` to the same, whose `thread_id` is a thread that the command line sees.

    `model` is a name, a LangChain chat model or a `Model`. `tools` are LangChain's or Interlock's. `flags` are those of
    `Harness`. Leave `checkpointer` out only for a subgraph, or under a server that brings its own.
    """
    config = make_config(workspace, model=model, tools=tools, policy=policy, **flags)
    if response_format is not None:
        config = replace(config, response_format=ResponseFormat(response_format))
    compiled = cast("Any", builder()).compile(checkpointer, name="interlock").with_config(recursion_limit=NO_LIMIT)
    fields = cast("dict[str, Any]", vars(compiled)) | {"stream_channels": ["messages", "structured_response"]}
    return InterlockGraph(harness_config=config, **{k: v for k, v in fields.items() if k != "__orig_class__"})
