"""One connection to one server, from its start to its end. Importing this loads the SDK, which is slow."""

import asyncio
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import anyio
import httpx2
from mcp import ClientSession, types
from mcp.client import MCPMessage, SendNext
from mcp.client.subscriptions import listen
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION
from pydantic import ValidationError

from ...domain.errors import CallError
from ...model.values import as_list, as_object
from ..external import NoReplyError, NotAppliedError
from ..results import bounded
from .content import read_result
from .transports import Http, Stdio

_MAX_PAGES = 200
_CANCEL_S = 0.2
RELIST_S = 3.0
"""How long a request to the model waits for a changed list of tools. A list that comes later is used later."""

# Without a handler, Python prints the SDK's warnings over the user's screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class NeedsNewProtocolError(CallError):
    """The call failed on the old protocol, over which the server cannot ask its questions."""

    def __init__(self, text: str, *, refused: bool) -> None:
        super().__init__(text)
        self.refused = refused
        """The server says that it did not take the call."""


class StateRefusedError(CallError):
    """The server did not take up a call where it had left it, as after its restart or a long wait."""


class Connection:
    """A session with one server. It has its own task, since the SDK's contexts must end where they began."""

    def __init__(self, name: str, transport: Stdio | Http, start_s: float, *, questions: bool) -> None:
        """With `questions`, it prefers the protocol's 2026 version, and says that a person can be asked."""
        self.questions = questions
        self.needs_new_protocol = False
        """The server refused the handshake, and then held the connection to the old protocol all the same."""
        self.tools: list[types.Tool] | None = None
        """None until it has started. A new list replaces this one, which is never changed."""
        self.instructions = ""
        self.problem: str | None = None
        """Why the latest change to its tools could not be followed."""
        self._changed = False
        self._relisting: asyncio.Task[None] | None = None
        self._relist_by = 0.0
        self._name = name
        self._transport = transport
        self._session: ClientSession | None = None
        self._failure = "it was shut down"
        self._cancelled_at = -math.inf
        self._ready = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + start_s)
        self._task = asyncio.create_task(self._run(start_s))

    @property
    def usable(self) -> bool:
        return self._session is not None and not self._transport.broken

    @property
    def starting(self) -> bool:
        return not self._ready.is_set()

    async def started(self) -> str | None:
        """Waits for the start, and returns why the server cannot be used, or None."""
        await self._ready.wait()
        if self.usable:
            return None
        await self.aclose()
        return self._with_evidence(self._failure)

    async def aclose(self) -> None:
        self._session = None
        # A cancellation that was just handed to the transport gets a moment to leave.
        self._scope.deadline = min(self._scope.deadline, self._cancelled_at + _CANCEL_S)
        await asyncio.wait([self._task])
        if self._relisting and self._relisting.cancel():
            await asyncio.wait([self._relisting])

    async def refresh(self) -> None:
        """Lists the tools again, if the server has said that they changed."""
        if self._changed and self._session and self.usable and (self._relisting is None or self._relisting.done()):
            self._changed, self._relist_by = False, anyio.current_time() + RELIST_S
            self._relisting = asyncio.create_task(self._list_tools_again(self._session))
        if self._relisting and not self._relisting.done():
            await asyncio.wait([self._relisting], timeout=max(0, self._relist_by - anyio.current_time()))

    async def _list_tools_again(self, session: ClientSession) -> None:
        try:
            async with asyncio.timeout(20 * RELIST_S):
                self.tools, self.problem = await _list_tools(session), None
        except Exception as error:
            self.problem = f"The MCP server {self._name} changed its tools, but did not list them: {_reason(error)}."

    async def _on_message(self, message: object) -> None:
        self._changed |= isinstance(message, types.ToolListChangedNotification)

    async def _subscribe(self, session: ClientSession) -> None:
        """Asks to hear of tool changes, which servers from the protocol's 2026 version on report only on request."""
        found = session.discover_result
        if found and found.capabilities.tools and found.capabilities.tools.list_changed:
            with suppress(Exception):
                async with listen(session, tools_list_changed=True) as changes:
                    self._changed = True  # one may have come before the subscription began
                    async for _ in changes:
                        self._changed = True

    async def call(
        self, tool: str, args: Mapping[str, Any], responses: types.InputResponses | None, state: str | None
    ) -> str | types.InputRequiredResult:
        if self._session is None or not self.usable:
            raise NotAppliedError(f"The MCP server {self._name} has stopped, so the call was not sent.")
        if all(tool != listed.name for listed in self.tools or ()):
            raise NotAppliedError(f"The MCP server {self._name} no longer has this tool, so the call was not sent.")
        sent_before = self._transport.traffic.sent
        # The session's own method sends once. The SDK's `Client` would send again after some errors.
        request = asyncio.create_task(
            self._session.call_tool(
                tool, dict(args), input_responses=responses, request_state=state, allow_input_required=True
            )
        )
        request.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([request])
        except asyncio.CancelledError:
            self._cancelled_at = anyio.current_time()
            request.cancel()  # the SDK then sends the protocol's cancellation
            await asyncio.wait([request], timeout=_CANCEL_S)
            if isinstance(self._transport, Stdio):  # a server may ignore that, and only its end proves a stop
                self._cancelled_at = -math.inf
                self._transport.hurry()
                await self.aclose()
                await self._transport.wait_until_gone()
            raise
        try:
            result = request.result()
        except Exception as error:
            raise await self._translated(error, sent_before, resumed=state is not None) from error
        if isinstance(result, types.InputRequiredResult):
            return result
        text = await _read(result)
        if result.is_error:
            raise CallError(text or "the server reported an error, and gave no reason")
        return text

    async def _run(self, start_s: float) -> None:
        try:
            async with self._transport.open() as (incoming, outgoing):
                with self._scope:
                    await self._run_session(incoming, outgoing)
                if self.starting:
                    self._failure = f"it was not ready within {start_s:g} s"
        except Exception as error:
            self._failure = _reason(error)
        finally:
            self._session = None
            self._ready.set()

    async def _run_session(self, incoming: Any, outgoing: Any) -> None:
        identity = types.Implementation(name="interlock", version="1")
        # A result that misses its declared schema is still the evidence that the call ran.
        async with ClientSession(
            incoming,
            outgoing,
            client_info=identity,
            message_handler=self._on_message,
            elicitation_callback=_refuse_question if self.questions else None,
            middleware=[_repair_entries],
            validate_tool_results=False,
        ) as session:
            await self._handshake(session)
            tools = await _list_tools(session)
            if not self._scope.cancel_called:
                self._scope.deadline = math.inf
                self._session, self._failure = session, "it stopped"
                self.tools, self.instructions = tools, session.instructions or ""
                self._ready.set()
            await self._subscribe(session)
            await anyio.sleep_forever()

    async def _handshake(self, session: ClientSession) -> None:
        """Usually does the handshake first, since older servers hang or exit on a request that they do not know."""
        first, second = (
            (session.discover, session.initialize) if self.questions else (session.initialize, session.discover)
        )
        try:
            await first()
        except ConnectionClosedError:
            raise
        except MCPError as refusal:
            try:
                await second()
            except (MCPError, ValidationError) as error:
                self.needs_new_protocol = isinstance(error, MCPError) and error.code == types.INVALID_REQUEST
                raise refusal from None

    async def _translated(self, error: Exception, sent_before: int, *, resumed: bool) -> Exception:
        server, traffic = f"the MCP server {self._name}", self._transport.traffic
        if isinstance(error, SessionNotFoundError):
            await self.aclose()
            return NotAppliedError(f"{server} had dropped the connection, and refused the call. Send it again.")
        if isinstance(error, MCPError) and (error.code, error.message) in traffic.errors:
            text = bounded(f"{error.message} (error {error.code} from {server})", 4000)
            if resumed and error.code == types.INVALID_PARAMS:
                return StateRefusedError(text)
            if not self.questions and error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY:
                return NeedsNewProtocolError(text, refused=True)
            if not self.questions and error.code == types.INTERNAL_ERROR and await self._also_speaks_new_protocol():
                advice = "The tool may have tried to ask the user a question. It can if you send the call again."
                return NeedsNewProtocolError(f"{text}\n{advice}", refused=False)
            return CallError(text)
        if not self.usable:
            await self.aclose()  # after this, nothing that is queued can leave
        if traffic.sent == sent_before and not traffic.sending:
            return NotAppliedError(self._with_evidence(f"The call to {server} was not sent: {_reason(error)}"))
        return NoReplyError(self._with_evidence(f"{server} gave no usable reply: {_reason(error)}"))

    async def _also_speaks_new_protocol(self) -> bool:
        """A server of both versions knows `server/discover`, though it may refuse it after a handshake."""
        if self._session is None or self._session.protocol_version != LATEST_HANDSHAKE_VERSION:
            return False
        try:
            async with asyncio.timeout(RELIST_S):
                return "supportedVersions" in await self._session.send_discover(LATEST_MODERN_VERSION)
        except (MCPError, TimeoutError) as error:
            return isinstance(error, MCPError) and error.code == types.INVALID_REQUEST

    def _with_evidence(self, text: str) -> str:
        return f"{text.rstrip('.')}. {self._transport.evidence()}".strip()


async def _refuse_question(context: object, params: object) -> types.ErrorData:
    """A question in the middle of a request cannot wait for a person, who may answer in another process."""
    return types.ErrorData(code=types.INVALID_REQUEST, message="Interlock takes questions only as input_required")


async def _read(result: types.CallToolResult) -> str:
    """Decodes a reply. It has arrived, so a cancel must not turn it into an unknown outcome."""
    if all(isinstance(block, types.TextContent) for block in result.content):
        return read_result(result)
    reading = asyncio.create_task(asyncio.to_thread(read_result, result))
    with suppress(asyncio.CancelledError):
        await asyncio.wait([reading])
    return await reading


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = cast("BaseExceptionGroup[BaseException]", error).exceptions[0]
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        text = f"its reply is malformed ({'.'.join(map(str, fault['loc']))}: {fault['msg']})"
    elif isinstance(error, ConnectionClosedError):
        unreachable = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        text = "it cannot be reached" if unreachable else "the connection ended"
        if isinstance(error.__cause__, httpx2.NetworkError) and str(error.__cause__):
            text += f" ({error.__cause__})"
    else:
        text = str(error).rpartition("was not started: ")[2] or type(error).__name__
    return "".join(filter(str.isprintable, " ".join(text[:500].split())))


MAX_TOOLS = 1000


async def _list_tools(session: ClientSession) -> list[types.Tool]:
    tools: list[types.Tool] = []
    params = None
    for _ in range(_MAX_PAGES):
        page = await session.list_tools(params=params)
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise CallError(f"it lists more than {MAX_TOOLS} tools")
        if not page.next_cursor:
            return tools
        params = types.PaginatedRequestParams(cursor=page.next_cursor)
    raise CallError(f"its list of tools does not end within {_MAX_PAGES} pages")


async def _repair_entries(message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
    """Middleware for the session. Without it the SDK refuses a whole list for one schema that has no `type`."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        return {**result, "tools": [_entry(as_object(tool)) for tool in result["tools"]]}
    return result


def _entry(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool's entry with only the fields that are used. A tool without a name gets an empty one."""
    given = as_object(tool.get("inputSchema"))
    schema = {key: value for key, value in given.items() if key != "$schema"} | {
        "type": "object",
        "properties": {name: as_object(one) for name, one in as_object(given.get("properties")).items()},
        "required": [name for name in as_list(given.get("required")) if isinstance(name, str)],
    }
    texts = {key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)}
    return {"name": "", **texts, "inputSchema": schema}
