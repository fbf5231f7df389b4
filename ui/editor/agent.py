"""The protocol's methods. Each finds its session, and turns Interlock's errors into JSON-RPC ones."""

import asyncio
import os
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, Client, RequestError, schema
from acp.connection import StreamDirection, StreamEvent

from ... import __version__
from ...domain.errors import BusyError, InterlockError, UnknownIdError, UsageError
from ...domain.text import one_line
from ..present.advice import for_editor
from .inputs import Block, Server, server_table
from .session import MakeHarness, Session

_PAGE = 50
_CODES = ((UnknownIdError, -32002), (BusyError, -32600), (UsageError, -32602))


@contextmanager
def _as_rpc_errors(thread: str = "") -> Generator[None]:
    try:
        yield
    except InterlockError as error:
        code = next((code for kind, code in _CODES if isinstance(error, kind)), -32603)
        raise RequestError(code, for_editor(error, thread)) from error


def _checked_cwd(cwd: str) -> str:
    if not os.path.isabs(cwd) or "\0" in cwd or len(cwd) > 4096 or not os.path.isdir(cwd):
        raise UsageError(f"cwd is {cwd[:200]!r}. It must be the absolute path of a folder.")
    return cwd


class Agent:
    _client: Client

    def __init__(self, make_harness: MakeHarness) -> None:
        self._make_harness = make_harness
        self._sessions: dict[str, Session] = {}
        self._changing = asyncio.Lock()
        """Held while a session opens or closes, so that exiting waits for it."""
        self._exiting = False
        self._shares_buffers = False

    def on_connect(self, client: Client) -> None:
        self._client = client

    def observe(self, event: StreamEvent) -> None:
        """An editor ignores updates for a session that it does not know yet, so they wait for that answer."""
        match event.message:
            case {"result": {"sessionId": str(name)}} if event.direction is StreamDirection.OUTGOING:
                if session := self._sessions.get(name):
                    session.announce()
            case _:
                pass

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        files = client_capabilities and client_capabilities.fs
        self._shares_buffers = bool(files and files.read_text_file)
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="interlock", title="Interlock", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True, image=True, audio=False),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=False),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
            field_meta={"steering": {"supported": True}},
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Server] | None, **_: Any) -> schema.NewSessionResponse:
        with _as_rpc_errors():
            session = await self._open(None, cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=session.thread, **session.options.described())

    async def load_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Server] | None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_rpc_errors():
            session = await self._open(session_id, cwd, mcp_servers)
            await session.catch_up(replay=True)
        return schema.LoadSessionResponse(**session.options.described())

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Server] | None, **_: Any
    ) -> schema.ResumeSessionResponse:
        with _as_rpc_errors():
            session = await self._open(session_id, cwd, mcp_servers)
            await session.catch_up(replay=False)
        return schema.ResumeSessionResponse(**session.options.described())

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        with _as_rpc_errors():
            session = self._session(session_id)
            await session.set_option(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=session.options.described()["config_options"])

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        with _as_rpc_errors():
            await self._session(session_id).set_option("mode", mode_id)
        return schema.SetSessionModeResponse()

    async def _open(self, name: str | None, cwd: str, servers: Sequence[Server] | None) -> Session:
        async with self._changing:
            if self._exiting:
                raise BusyError("Interlock is exiting.")
            if name in self._sessions:
                await self._sessions[name].check(name, Path(_checked_cwd(cwd)).resolve())
                return self._sessions[name]
            folder, table = _checked_cwd(cwd), server_table(servers or ())
            session = Session(self._client, self._make_harness, folder, table, buffers=self._shares_buffers)
            try:
                await session.open(name)
            except BaseException:
                await session.close()
                raise
            self._sessions[session.thread] = session
            return session

    async def list_sessions(self, cwd: str | None, cursor: str | None, **_: Any) -> schema.ListSessionsResponse:
        with _as_rpc_errors():
            if cursor and not (cursor.isdecimal() and len(cursor) < 10):
                raise UsageError("That cursor did not come from session/list. Start again without one.")
            start = int(cursor or 0)
            async with self._make_harness(workspace=_checked_cwd(cwd) if cwd else None) as harness:
                found = (await harness.threads(everywhere=not cwd, limit=start + _PAGE + 1))[start:]
        listed = [
            schema.SessionInfo(
                session_id=status.thread,
                cwd=status.workspace,
                title=status.title and one_line(status.title, 100),
                updated_at=status.updated_at,
            )
            for status in found[:_PAGE]
        ]
        return schema.ListSessionsResponse(sessions=listed, next_cursor=str(start + _PAGE) if found[_PAGE:] else None)

    async def close_session(self, session_id: str, **_: Any) -> None:
        with _as_rpc_errors():
            async with self._changing:
                session = self._session(session_id)
                del self._sessions[session_id]
                await session.close()

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        with _as_rpc_errors(session_id):
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    async def ext_method(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if method != "session/steering":
            raise RequestError.method_not_found(f"_{method}")
        request = schema.PromptRequest.model_validate(params)
        with _as_rpc_errors():
            if await self._session(request.session_id).steer(request.prompt):
                return {"outcome": "injected"}
        return {"outcome": "promptRequired", "reason": "noRunningTurn"}

    def _session(self, name: str) -> Session:
        if name not in self._sessions:
            raise UnknownIdError(f"There is no open session {name[:100]!r}. Load it, or start a new one.")
        return self._sessions[name]

    async def aclose(self) -> None:
        """Raises what kept a thread from being released cleanly, once all have been tried."""
        async with self._changing:
            self._exiting = True
            sessions, self._sessions = self._sessions.values(), {}
            outcomes = await asyncio.gather(*(session.close() for session in sessions), return_exceptions=True)
        for failure in filter(None, outcomes):
            raise failure
