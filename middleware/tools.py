"""Interlock's tools as LangChain sees them. Their calls pass through the agent's other middleware and its callbacks."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.tools import BaseTool

from ..domain.errors import CallError, UsageError
from ..model.langchain import name_of
from ..tools.aliases import normalised
from ..tools.builtin import ApplyPatch, AskUser, SubAgent
from ..tools.toolbox import Toolbox, knows_patches

carry_out: ContextVar[Callable[[dict[str, Any]], Coroutine[Any, Any, Any]]] = ContextVar("carry_out")
"""Set by the hook around each call. It takes the arguments as they reach the tool."""


class OwnTool(BaseTool):
    def _run(self, /, **args: Any) -> Any:
        return run_blocking(self._arun(**args))

    async def _arun(self, /, **args: Any) -> Any:
        if (run := carry_out.get(None)) is None:
            raise UsageError("Interlock's tools run only through InterlockMiddleware. Pass it as middleware=[...].")
        return await run(args)


def offered(*, read_only: bool) -> list[BaseTool]:
    """Without questions and sub-agents, which belong to the agent's own framework."""
    return [
        OwnTool(name=spec.name, description=spec.description, args_schema=dict(spec.parameters))
        for spec in Toolbox({}, read_only=read_only, depth=0, with_patches=True).specs()
        if spec.name not in (AskUser.name, SubAgent.name)
    ]


def for_model(listed: list[Any], model: object, *, patches: bool) -> list[Any]:
    """The agent's tools, with `apply_patch` only for a model that was trained on it."""
    if patches and knows_patches(name_of(model)):
        return listed
    return [tool for tool in listed if not (isinstance(tool, OwnTool) and tool.name == ApplyPatch.name)]


def with_own_names(request: ToolCallRequest, workspace: str) -> ToolCallRequest:
    """So that the agent's other middleware judges the arguments that will be used. A fault is reported later."""
    with suppress(CallError):
        name, args = normalised(request.tool_call["name"], request.tool_call["args"], workspace)
        if name == request.tool_call["name"]:
            return request.override(tool_call={**request.tool_call, "args": args})
    return request


def run_blocking(hook: Coroutine[Any, Any, Any]) -> Any:
    """Runs a coroutine that only ever blocks, so that the sync and async paths share their code."""
    try:
        hook.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("a sync hook has awaited")
