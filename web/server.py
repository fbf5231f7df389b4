"""The server's life: it takes a loopback port, serves until a signal, and lets every thread go."""

import asyncio
import errno
import secrets
import signal
import socket
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import uvicorn

from ..domain.errors import UsageError
from ..harness.api import Harness
from .app import build_app
from .partials import Partials
from .service import Service

_HOST = "127.0.0.1"
_FLUSH_S = 0.3
"""How long clients get to take their last bytes."""


@dataclass(frozen=True)
class Address:
    url: str
    token: str

    @property
    def link(self) -> str:
        """A browser never sends a fragment, so the token reaches no log and no other site."""
        return f"{self.url}/#token={self.token}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield  # threads must be released before the connections close, so `run` takes the signals


async def run(
    harness: Harness, partials: Partials, port: int, announce: Callable[[Address], None], warn: Callable[[str], None]
) -> None:
    """Returns after SIGINT, SIGTERM or SIGHUP, with the harness closed."""
    signalled = _on_signal()
    with _listener(port) as listener:
        async with harness:
            await harness.threads(limit=1)  # a store that cannot be used is reported now, and not on the page
            address = Address(f"http://{_HOST}:{listener.getsockname()[1]}", secrets.token_urlsafe(32))
            service = Service(harness, partials, warn)
            config = uvicorn.Config(
                build_app(service, address.token),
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
            announce(address)
            service.preload()
            try:
                await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await service.aclose()
                await _hang_up(server, serving)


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


def _on_signal() -> "asyncio.Future[None]":
    """The handlers stay, so that a second signal cannot cut the winding-up short."""
    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[None] = loop.create_future()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(number, lambda: signalled.done() or signalled.set_result(None))
    return signalled


async def _hang_up(server: _Server, serving: "asyncio.Task[None]") -> None:
    server.should_exit = True
    await asyncio.wait([serving], timeout=_FLUSH_S)
    for connection in list(server.server_state.connections):
        cast("Any", connection).transport.abort()  # a client that never reads would hold a plain close for ever
    await serving
