"""The middleware's hooks. They run in the caller's thread or loop, and hand each step to the background loop."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest, hook_config
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from ..domain.errors import InterlockError
from ..domain.options import Options
from ..domain.tasks import callers_loop
from ..graph import background
from ..graph.session import cause_of
from ..graph.thread_controls import ThreadControls
from . import history, tools
from .agents import Agents
from .callers import Callers
from .turns import AgentRun

if TYPE_CHECKING:
    from .deep_agent import DeepFiles

T = TypeVar("T")

Wait = Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]
"""Runs a step on the background loop, and waits for it."""

_GO_ON = "(It is your turn. Go on from the message above.)"
"""Follows an earlier node's answer, since some providers refuse a request that ends with the assistant's message."""


class InterlockMiddleware(AgentMiddleware[Any, Any, Any], ThreadControls):
    """Gives an agent Interlock's shell and file tools, under its approvals, Stop and ledger.

    `flags` are those of `Harness`, such as `approve`, `sandbox` and `policy`. `record` names the agent's other tools
    whose effects on the workspace are recorded too, or is True for all of them.
    """

    def __init__(self, workspace: str | Path, *, record: bool | Collection[str] = False, **flags: Any) -> None:
        self._agents = Agents(workspace, flags)
        # Without the flags, `stop` and `revert` cannot drive a run that only the agent's model can go on with.
        self.harness_config = replace(self._agents.config, flags=Options(), model=None, policy=None)
        self._callers = Callers(self._agents.end)
        self._record = {record} if isinstance(record, str) else record
        self.tools = tools.offered(read_only=bool(self._agents.config.flags.read_only))
        self._own = {tool.name for tool in self.tools}
        self._deep: DeepFiles | None = None

    @property
    def name(self) -> str:
        """By this name deepagents drops its own file and shell tools for these, also in its default sub-agent."""
        if given := _deep_agent_arguments():
            from .deep_agent import DeepFiles

            self._deep = self._deep or DeepFiles(Path(self._agents.config.here()))
            self._deep.add_agent(self, given)
            self.state_schema = self._deep.in_state.state_schema
        return "FilesystemMiddleware"

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        async def ask(_: AgentRun, request: ModelRequest[Any]) -> Any:
            return handler(request)

        return tools.run_blocking(self._model_call(request, ask, _block))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        async def ask(turn: AgentRun, request: ModelRequest[Any]) -> Any:
            asking, stopped = (
                asyncio.ensure_future(handler(request)),
                asyncio.wrap_future(background.submit(turn.stopped())),
            )
            try:
                await asyncio.wait([asking, stopped], return_when=asyncio.FIRST_COMPLETED)
                return asking.result() if asking.done() else None
            finally:
                asking.cancel()
                stopped.cancel()

        return await self._model_call(request, ask, _await)

    async def _model_call(self, request: ModelRequest[Any], ask: Callable[..., Awaitable[Any]], wait: Wait) -> Any:
        async with self._turn(wait) as turn:
            while True:  # a stop during the request leads to the review, and then to the closing message
                added = await wait(turn.before_model(request.state["messages"]))
                if added and isinstance(added[-1], AIMessage):
                    kept: Any = None if history.is_own(added[-1]) else request.state.get("structured_response")
                    return ModelResponse(result=added, structured_response=kept)
                known: dict[str, str | None] = (
                    await wait(turn.results(gaps)) if (gaps := history.gaps(request.messages)) else {}
                )
                prompt, update = await wait(turn.prompt(request.messages))
                sent = history.completed(await wait(turn.masked([*request.messages, *added, *update])), known)
                if turn.caller.namespace and sent and isinstance(sent[-1], AIMessage):
                    sent.append(HumanMessage(_GO_ON))
                system = _with_text(request.system_message, prompt)
                offered = tools.for_model(
                    request.tools, request.model, patches=not self._deep or self._deep.allows_patches
                )
                try:
                    response = await ask(turn, request.override(messages=sent, system_message=system, tools=offered))
                except GraphBubbleUp:
                    raise
                except Exception as error:
                    turn.note_error(error)
                    raise
                if response and await wait(turn.after_model(response.result, added)):
                    return replace(response, result=[*added, *update, *response.result])

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        async def run(request: ToolCallRequest) -> Any:
            return handler(request)

        if self._deep:
            handler = self._deep.offloading(handler, is_async=False)
        return tools.run_blocking(self._tool_call(request, run, _block))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if self._deep:
            handler = self._deep.offloading(handler, is_async=True)
        return await self._tool_call(request, handler, _await)

    def _is_ours(self, name: str) -> bool:
        """deepagents' `task` is never recorded, since it is an agent whose own calls would have to wait for it."""
        recorded = (self._record and name != "task") if isinstance(self._record, bool) else name in self._record
        return name in self._own or recorded

    async def _tool_call(self, request: ToolCallRequest, run: Callable[[Any], Awaitable[Any]], wait: Wait) -> Any:
        async def carry_out(args: dict[str, Any]) -> Any:
            if errors:
                raise errors[0]
            reached = request.override(tool_call={**request.tool_call, "args": args})
            if self._deep and (read := await self._deep.read(reached, is_async=wait is _await)):
                return read
            try:
                return await wait((await wait(turn.join(reached, self._is_ours))).result())
            except InterlockError as error:
                errors.append(error)
                raise

        errors: list[InterlockError] = []
        if isinstance(request.tool, tools.OwnTool):
            request = tools.with_own_names(request, self._agents.config.here())
            request = self._deep.with_real_path(request) if self._deep else request
        async with self._turn(wait) as turn:
            if isinstance(request.tool, tools.OwnTool):
                token = tools.carry_out.set(carry_out)
                try:
                    outcome = await run(request)
                finally:
                    tools.carry_out.reset(token)
                if errors:  # other middleware has made a result of it, although the call has none
                    raise errors[0]
                return outcome
            if request.tool is None or not self._is_ours(request.tool.name):
                return await wait(turn.result_if_stopped(request)) or await run(request)
            task = await wait(turn.join(request, self._is_ours))
            if not await wait(task.must_run()):
                return await wait(task.result())
            try:
                outcome = await run(request)
            except BaseException as error:
                await wait(task.report(error))
                raise
            await wait(task.report(outcome))
            return outcome

    @hook_config(can_jump_to=["tools"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return tools.run_blocking(self._back_to_tools(state, _block))

    @hook_config(can_jump_to=["tools"])
    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._back_to_tools(state, _await)

    async def _back_to_tools(self, state: Any, wait: Wait) -> dict[str, Any] | None:
        """Goes on with calls that were put off, so that each of a reply's requests has a checkpoint of its own."""
        if not (keys := history.unanswered(state["messages"])):
            return None
        async with self._turn(wait) as turn:
            return {"jump_to": "tools"} if await wait(turn.has_put_off(keys)) else None

    @hook_config(can_jump_to=["model", "tools"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return tools.run_blocking(self._finish(state, _block))

    @hook_config(can_jump_to=["model", "tools"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._finish(state, _await)

    async def _finish(self, state: Any, wait: Wait) -> dict[str, Any] | None:
        if state.get("structured_response") is not None and (jump := await self._back_to_tools(state, wait)):
            return jump
        async with self._turn(wait) as turn:
            return None if await wait(turn.finish(state["messages"])) else {"jump_to": "model"}

    @asynccontextmanager
    async def _turn(self, wait: Wait) -> AsyncGenerator[AgentRun]:
        turn, cause = AgentRun(self._callers.current()), None
        try:
            await wait(self._agents.enter(turn))
            await wait(turn.take_review())
            yield turn
        except GraphInterrupt:
            await wait(turn.note_interrupt())
            raise
        except BaseException as error:
            cause = cause_of(error)
            raise
        finally:
            await wait(self._agents.leave(turn, cause))


def _with_text(system: SystemMessage | None, text: str) -> SystemMessage:
    given = system.content if system else ""
    content: Any = f"{given}\n\n{text}".strip() if isinstance(given, str) else [*given, {"type": "text", "text": text}]
    return SystemMessage(content)


def _deep_agent_arguments() -> dict[str, Any] | None:
    """Those of the `create_deep_agent` that is running, if one is.

    deepagents asks a middleware only for its name, and tells it nothing of the one that it replaces.
    """
    frame, wanted = inspect.currentframe(), ("deepagents.graph", "create_deep_agent")
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != wanted:
        frame = frame.f_back
    return frame.f_locals if frame else None


async def _await(work: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.get_running_loop()

    async def for_this_loop() -> T:
        callers_loop.set(loop)
        return await work

    return await background.call(for_this_loop())


async def _block(work: Coroutine[Any, Any, T]) -> T:
    return background.wait(background.submit(work))
