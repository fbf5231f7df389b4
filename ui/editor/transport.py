"""JSON-RPC lines on the process's standard streams, which nothing else may use from then on.

Plain threads do the reading and writing. They work on pipes, sockets, files and terminals alike, and an editor that
stops reading blocks only them, never the event loop that has to carry out a Stop.
"""

import asyncio
import io
import json
import os
import queue
import select
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from acp import RequestError

from ...domain.pipes import read_lines, write_all

MAX_MESSAGE_BYTES = 64 << 20

Message = dict[str, Any]


def _take_streams() -> tuple[int, int]:
    """Whatever a user's tool prints now goes to standard error, and it can read none of the editor's messages."""
    taken = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        cast("io.TextIOWrapper[Any]", sys.stdout).reconfigure(line_buffering=True)
    return taken


def _decoded(line: bytes) -> Message:
    if len(line) > MAX_MESSAGE_BYTES:
        raise RequestError(-32600, f"A message is over {MAX_MESSAGE_BYTES >> 20} MB, so it was not read.")
    try:
        message: object = json.loads(line)
    except (ValueError, RecursionError):
        raise RequestError.parse_error() from None
    if not isinstance(message, dict) or not ("method" in message or "id" in message):
        raise RequestError.invalid_request()
    return cast("Message", message)


class StdioTransport:
    """The SDK's `Transport`."""

    def __init__(self) -> None:
        self.gone = asyncio.Event()
        """The editor has closed either stream."""
        self._loop = asyncio.get_running_loop()
        self._input, self._output = _take_streams()
        self._incoming: asyncio.Queue[bytes] = asyncio.Queue()
        self._outgoing: queue.SimpleQueue[tuple[bytes, asyncio.Event]] = queue.SimpleQueue()
        for work in (self._read, self._write, self._watch_output):
            threading.Thread(target=work, daemon=True).start()

    async def receive(self) -> Message:
        """Never reports the end of input: the connection stays up until the threads are released."""
        while True:
            if not (line := await self._incoming.get()):
                self.gone.set()
                continue
            try:
                return _decoded(line)
            except RequestError as error:
                self._post(_encoded({"jsonrpc": "2.0", "id": None, "error": error.to_error_obj()}))

    async def send(self, message: Message) -> None:
        """Once the editor is gone, messages are dropped."""
        await self._post(_encoded(message)).wait()

    async def close(self) -> None:
        """Returns when all that was sent has been written."""
        await self._post(b"").wait()

    def _post(self, data: bytes) -> asyncio.Event:
        written = asyncio.Event()
        self._outgoing.put((data, written))
        return written

    def _on_loop(self, action: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(action, *args)

    def _watch_output(self) -> None:
        """Notices that the editor has closed its end. Only for pipes and sockets: macOS cannot `poll` a terminal."""
        if stat.S_IFMT(os.fstat(self._output).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
            closed = select.poll()
            closed.register(self._output, 0)
            closed.poll()
            self._on_loop(self.gone.set)

    def _read(self) -> None:
        for line in read_lines(self._input, MAX_MESSAGE_BYTES + 1):
            if line.strip():
                self._on_loop(self._incoming.put_nowait, line)
        self._on_loop(self._incoming.put_nowait, b"")

    def _write(self) -> None:
        while True:
            data, written = self._outgoing.get()
            try:
                write_all(self._output, data)
            except OSError:
                self._on_loop(self.gone.set)
            self._on_loop(written.set)


def _encoded(message: Message) -> bytes:
    """A lone surrogate, as in a file name that is not UTF-8, would make a strict editor drop the whole message."""
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"), default=str).encode(errors="replace") + b"\n"
