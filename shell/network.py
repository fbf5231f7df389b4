"""A sandbox's only ways out: an HTTP proxy for the granted hosts, and a forward for each granted loopback port.

The owner listens inside the sandbox's network, which has only loopback, and connects from outside.
"""

import asyncio
import errno
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..domain.needs import LOCALHOST, WEB_PORTS, Kind, Need
from ..domain.tasks import start_thread
from . import proxy_requests as http
from .namespaces import Namespaces
from .outbound import Outbound, Stream, UnreachableError

CONNECT_S = 30.0
_PROXY_PORTS = range(61080, 61180)
"""Above the ports that the kernel hands out, so that the user's servers are unlikely to have one."""
_RECHECK_S = 0.25
_MOST_CONNECTIONS = 256
_MOST_NOTES = 20


class _Connection:
    def __init__(self, client: Stream) -> None:
        self.reader, self.writer = client
        self.writers = [self.writer]
        self.target: Need | None = None

    def reset(self) -> None:
        """Each side sees an error, so that half a download cannot pass for a whole one."""
        for writer in self.writers:
            with suppress(OSError, AttributeError):
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()


Handler = Callable[[_Connection], Awaitable[None]]


class Network:
    """Use it on the owner's event loop."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._outbound, self._opening = Outbound(environment), asyncio.Lock()
        self._spaces: Namespaces | None = None
        self._proxy_port = 0
        self._grants: list[Need] = []
        self._current: Callable[[], Sequence[Need]] = list
        self._servers: dict[tuple[str, int], tuple[Need | None, asyncio.Server]] = {}
        """By address and port, each with the grant that it serves. The proxy has none."""
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._refused: dict[str, None] = {}
        self._notes: dict[str, None] = {}

    @property
    def ports(self) -> list[int]:
        """Those that lead to the user's servers."""
        return sorted({port for (_, port), (grant, _) in self._servers.items() if grant})

    async def open(
        self, spaces: Namespaces, grants: Sequence[Need], current: Callable[[], Sequence[Need]]
    ) -> dict[str, str]:
        """Opens what is granted, until `current` no longer has it. Returns a command's variables. Raises `OSError`."""
        async with self._opening:
            if spaces is not self._spaces:
                self.close()
            self._grants, self._current = [grant for grant in grants if grant.kind is Kind.NET], current
            self._recheck()
            local = [grant for grant in self._grants if grant.is_loopback]
            if not self._proxy_port:
                await self._open_proxy(spaces, [grant.port for grant in local])
            self._spaces = spaces
            for grant in local:
                await self._open_port(spaces, grant)
        address = f"http://127.0.0.1:{self._proxy_port}"
        variables = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": ",".join([*LOCALHOST, "0.0.0.0"])}
        return variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}

    async def _open_proxy(self, spaces: Namespaces, granted: Sequence[int | None]) -> None:
        for port in _PROXY_PORTS:
            if port not in granted and await self._listen(spaces, "127.0.0.1", port, None, self._proxy):
                self._proxy_port = port
                return
        raise OSError("no port is free for the proxy")

    async def _open_port(self, spaces: Namespaces, grant: Need) -> None:
        port = grant.port or 0
        for address in LOCALHOST[1:] if grant.name in LOCALHOST else [grant.name]:
            if port != self._proxy_port and (address, port) in self._servers:
                continue
            if not await self._listen(spaces, address, port, grant, partial(self._forward, grant)):
                self._close_servers(lambda one: one == grant)
                self._note(
                    f"{grant} is granted, but a process in the sandbox already has port {port}, so commands reach "
                    "that one. Stop it to reach the user's server."
                )
                return

    async def _listen(self, spaces: Namespaces, address: str, port: int, grant: Need | None, handle: Handler) -> bool:
        """False if the port is taken."""
        listener = None
        try:
            listener = await start_thread(
                partial(spaces.new_socket, socket.AF_INET6 if ":" in address else socket.AF_INET)
            )
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, port))
            server = await asyncio.start_server(partial(self._accept, handle), sock=listener)
        except OSError as error:
            if listener:
                listener.close()
            if error.errno == errno.EADDRINUSE or ":" in address:  # a machine may have no IPv6
                return error.errno != errno.EADDRINUSE
            raise
        self._servers[address, port] = grant, server
        return True

    def _recheck(self) -> None:
        """Closes what is no longer granted. A new grant waits for the next command, whose call records it."""
        if self._timer:
            self._timer.cancel()
        if self._grants:
            now = self._current()
            self._grants = [grant for grant in self._grants if grant.is_met_by(now)]
        self._close_servers(lambda grant: bool(grant and not grant.is_met_by(self._grants)))
        for task, connection in self._connections.items():
            if connection.target and not connection.target.is_met_by(self._grants):
                self._note(f"The user has removed the grant for {connection.target}, so its connections were closed.")
                task.cancel()
        self._timer = asyncio.get_running_loop().call_later(_RECHECK_S, self._recheck) if self._connections else None

    def _close_servers(self, unwanted: Callable[[Need | None], bool]) -> None:
        for key in [key for key, (grant, _) in self._servers.items() if unwanted(grant)]:
            self._servers.pop(key)[1].close()

    def disconnect(self, after_s: float = 0) -> None:
        """Ends the connections that are open now."""
        for task in self._connections:
            task.get_loop().call_later(after_s, task.cancel) if after_s else task.cancel()

    def close(self) -> None:
        self._close_servers(lambda _: True)
        self.disconnect()
        self._grants, self._proxy_port, self._spaces = [], 0, None
        if self._timer:
            self._timer.cancel()

    def take_notes(self) -> str:
        """What the model should know of the connections since it was last told."""
        refused = f"The sandbox refused {', '.join(self._refused)}. If the task needs that, name it in `needs`."
        said = [*[refused] * bool(self._refused), *self._notes]
        self._refused, self._notes = {}, {}
        return " ".join(said)

    def _note(self, text: str) -> None:
        if len(self._notes) < _MOST_NOTES:
            self._notes[text] = None

    def _accept(self, handle: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = _Connection((reader, writer))
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._note(f"Connections out of the sandbox were refused, since {_MOST_CONNECTIONS} were open already.")
            connection.reset()
            return
        task = asyncio.create_task(self._serve(handle, connection))
        self._connections[task] = connection
        task.add_done_callback(lambda _: self._connections.pop(task).reset())

    async def _serve(self, handle: Handler, connection: _Connection) -> None:
        with suppress(OSError, EOFError, ValueError, UnreachableError):
            await handle(connection)
            for writer in connection.writers:
                writer.close()
                await writer.wait_closed()

    def _admit(self, connection: _Connection, target: Need) -> bool:
        self._recheck()
        if admitted := target.is_met_by(self._grants):
            connection.target = target
        elif len(self._refused) < _MOST_NOTES:
            usual = target.port in WEB_PORTS and not target.is_loopback
            self._refused[str(replace(target, port=None) if usual else target)] = None
        return admitted

    async def _reach(self, target: Need, connecting: Awaitable[Stream]) -> Stream:
        try:
            return await asyncio.wait_for(connecting, CONNECT_S)
        except (UnreachableError, TimeoutError) as error:
            why = str(error) or f"it did not answer within {CONNECT_S:g} s"
            self._note(text := f"{target} is granted, but {why}.")
            raise UnreachableError(text) from error

    async def _forward(self, grant: Need, connection: _Connection) -> None:
        if not self._admit(connection, grant):
            raise UnreachableError
        reader, writer = await self._reach(grant, self._outbound.connect(grant))
        connection.writers.append(writer)
        await _both(_copy(connection.reader, writer), _copy(reader, connection.writer))

    async def _proxy(self, connection: _Connection) -> None:
        client = connection.writer
        try:
            request = await asyncio.wait_for(http.read_request(connection.reader), CONNECT_S)
            if not self._admit(connection, request.target):
                client.write(http.refusal("403 Forbidden", f"{request.target} is not granted."))
                return
            reader, writer = await self._reach(request.target, self._begin(connection, request))
        except (ValueError, UnreachableError) as error:
            client.write(
                http.refusal("400 Bad Request" if isinstance(error, ValueError) else "502 Bad Gateway", str(error))
            )
            return
        if request.method is None:
            client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await _both(_copy(connection.reader, writer), _copy(reader, client))
        else:
            await _both(http.send_body(connection.reader, writer, request.length), _copy_response(reader, client))

    async def _begin(self, connection: _Connection, request: http.ProxyRequest) -> Stream:
        """Connects, and sends the request's head where there is one to send."""
        upstream = self._outbound.upstream(request.target, request.scheme)
        tls = request.method is not None and request.scheme == "https"
        reader, writer = await self._outbound.connect(request.target, upstream, tls=tls)
        connection.writers.append(writer)
        if upstream or request.method:
            writer.write(request.head(upstream.login if upstream else None))
        if upstream and request.method is None:
            try:
                status = http.status_of(await http.read_head(reader))
            except (OSError, EOFError, ValueError) as error:
                raise UnreachableError("the user's own proxy gave no answer") from error
            if status // 100 != 2:
                raise UnreachableError(f"the user's own proxy answered with status {status}")
        return reader, writer


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Reads no faster than the other side does, and passes the end on, so that the way back stays open."""
    while data := await reader.read(http.CHUNK):
        writer.write(data)
        await writer.drain()
    if writer.can_write_eof():
        with suppress(OSError):
            writer.write_eof()


async def _copy_response(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    status = 100
    while status < 200:
        status = http.status_of(head := await http.read_head(reader))
        writer.write(http.closing(head))
        await writer.drain()
    await _copy(reader, writer)


async def _both(*directions: Awaitable[None]) -> None:
    """Returns when both have ended. If one fails, so does the other."""
    tasks = [*map(asyncio.ensure_future, directions)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
