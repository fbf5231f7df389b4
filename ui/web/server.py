"""Runs the server on a loopback port, and releases every thread when it stops."""

import asyncio
import errno
import secrets
import socket
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any, cast

import uvicorn

from ...domain.errors import UsageError
from .app import build_app
from .service import Service

_HOST = "127.0.0.1"
_FLUSH_S = 0.3
"""How long clients get to take their last bytes."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield  # threads must be released before the connections close, so the command handles the signals


async def run(service: Service, port: int, announce: Callable[[str, str], None], stop: asyncio.Event) -> None:
    """Serves until `stop` is set, and returns with the harness closed. `announce` gets the URL and the token."""
    with _listener(port) as listener:
        async with service.harness:
            await service.harness.threads(limit=1)  # a store that cannot be used is reported now, and not on the page
            token = secrets.token_urlsafe(32)
            config = uvicorn.Config(
                build_app(service, token),
                http="h11",
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="critical",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=2,
            )
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            serving.add_done_callback(lambda _: stop.set())
            announce(f"http://{_HOST}:{listener.getsockname()[1]}", token)
            service.graph()
            try:
                await stop.wait()
            finally:
                await service.aclose()
                await _close_connections(server, serving)


def _listener(port: int) -> socket.socket:
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((_HOST, port))
        listener.listen(1024)
    except OSError as error:
        listener.close()
        why = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise UsageError(f"Port {port} {why}. Name another with --port, or take a free one with --port 0.") from error
    return listener


async def _close_connections(server: _Server, serving: "asyncio.Task[None]") -> None:
    server.should_exit = True
    await asyncio.wait([serving], timeout=_FLUSH_S)
    for connection in list(server.server_state.connections):
        cast("Any", connection).transport.abort()  # a client that never reads would hold a plain close for ever
    await serving
