"""A LangChain tool as one of the user's own tools."""

import logging
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import END
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from ..domain.errors import CallError
from ..domain.messages import ToolSpec
from .external import External, Operation, ToolQuestion
from .results import FinalResult, as_text
from .schema_repair import repaired
from .user_code import invoke

log = logging.getLogger(__name__)

_SERDE = JsonPlusSerializer()
_NOT_FOLLOWED = (
    "Part of the Command of the tool %s was not followed: %s. Interlock's graph has no state of yours. "
    "For a parent graph's state, return Command(graph=Command.PARENT, ...), or use InterlockMiddleware."
)


class LangChainTool(External):
    """Each call asks for approval, unless the tool's `metadata` has `reads_only=True`. It has no hooks."""

    def __init__(self, tool: BaseTool) -> None:
        function = convert_to_openai_tool(tool)["function"]
        self._tool = tool
        self.spec = ToolSpec(tool.name, function.get("description", ""), repaired(function["parameters"]))
        self.reads_only = (tool.metadata or {}).get("reads_only") is True

    def check(self, args: Mapping[str, Any]) -> None:
        schema: Any = self._tool.tool_call_schema
        try:
            if isinstance(schema, type) and issubclass(schema, BaseModel):
                schema.model_validate(args)
        except ValidationError as error:
            raise CallError(f"Bad arguments for {self.spec.name}: {error!s:.1000}") from error

    async def call(self, operation: Operation) -> str:
        """Runs it in a `ToolNode`, which gives it its `ToolRuntime` and other injected arguments."""
        tool: Any = self._tool
        call = {"type": "tool_call", "name": tool.name, "args": dict(operation.args), "id": operation.id}
        # `ainvoke` would run a plain function in a thread, and a cancel would then return while that still runs.
        is_async = tool.coroutine if hasattr(tool, "coroutine") else type(tool)._arun is not BaseTool._arun  # pyright: ignore
        node: Any = self._node
        # Interlock reports the call to the callbacks itself.
        run = partial(node.ainvoke if is_async else node.invoke, [call], {**ensure_config(), "callbacks": []})
        try:
            output: Any = await invoke(run, operation.cancelled, patient=True)
        except GraphInterrupt as raised:
            asked = raised.args[0][0]
            raise ToolQuestion(_as_json(asked.value), _as_json(asked.response_schema)) from raised
        except ParentCommand as raised:
            output = [cast("Any", raised).args[0]]
        return self._result(cast("list[Any]", output if isinstance(output, list) else [output]))

    @cached_property
    def _node(self) -> ToolNode:
        def with_call(request: Any, run: Callable[[Any], Any]) -> Any:
            """Ends the state's messages with this call, as a tool that hands them on expects."""
            made = AIMessage("", tool_calls=[request.tool_call])
            request.runtime.state = {"messages": [*request.state.get("messages", ()), made]}
            return run(request)

        return ToolNode([self._tool], handle_tool_errors=False, wrap_tool_call=with_call, awrap_tool_call=with_call)

    def _result(self, outputs: Sequence[Any]) -> str:
        """The text of the outputs' messages. It also names each part of a `Command` that nothing here can follow."""
        said: list[str] = []
        handoff, ends = None, self._tool.return_direct
        for output in outputs:
            command = cast("Command[Any]", output if isinstance(output, Command) else Command(update=output))
            given: object = cast("Any", command).update
            update = cast("dict[str, Any]", given) if isinstance(given, dict) else {}
            messages = convert_to_messages(update.get("messages", ()))
            said += [as_text(one.content) for one in (messages[-1:] if command.graph else messages)]
            if command.graph and "|" in ensure_config().get("configurable", {}).get("checkpoint_ns", ""):
                handoff = b64encode(_SERDE.dumps_typed([given, command.goto])[1]).decode()
                continue
            ends = ends or command.goto == END
            unknown = [f"a tool cannot set {key}" for key in update if key != "messages"]
            unknown += ["a tool cannot remove messages"] * any(one.type == "remove" for one in messages)
            unknown += [f"there is no node {command.goto}"] if command.goto and command.goto != END else []
            if unknown:
                said.append(f"(Part of its Command was not followed: {'; '.join(unknown)}.)")
                log.warning(_NOT_FOLLOWED, self.spec.name, "; ".join(unknown))
        text = as_text("\n".join(said))
        return FinalResult(text, handoff) if ends or handoff else text


def _as_json(value: object) -> str:
    return to_json(value, fallback=str, bytes_mode="base64").decode()


def command_of(handoff: str) -> Command[Any]:
    """The `Command` of a `FinalResult`."""
    update, goto = _SERDE.loads_typed(("msgpack", b64decode(handoff)))
    return Command(graph=Command.PARENT, update=update, goto=goto)
