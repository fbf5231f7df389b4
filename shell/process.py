"""The owner's handle on one guarded command."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..domain.errors import CallError
from . import guard, record
from .outcome import Ended, Exit, confirmed, exit_of, unconfirmed
from .output import Follower
from .recovery import recover
from .terminal import Terminal
from .tree_stop import KILL_TIMEOUT_S

_FRAME_S = 0.05  # output reaches the screen at most this often


class Process:
    """A command, from its start until its whole tree is seen gone.

    `exited` resolves when the shell itself exits, and never later than `ended`. `ended` resolves when the
    tree is seen gone, or when a stop could not be confirmed in time. Cancelling either stops nothing, but
    cancels it for other waiters too: wait through `asyncio.wait` or `asyncio.shield`.
    """

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    """Only a server has these two."""

    def __init__(
        self,
        channel: socket.socket,
        record_path: Path,
        follower: Follower,
        on_output: Callable[[str], None] | None,
        *,
        grace_s: float,
        secrets: list[bytes],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[Exit] = self._loop.create_future()
        self.ended: asyncio.Future[Ended] = self._loop.create_future()
        self.settled: asyncio.Future[Ended] = self._loop.create_future()
        """The same as `ended`, for the `Shell` alone, so that no caller can cancel it."""
        self.start_error: asyncio.Future[str | None] = self._loop.create_future()
        """Why the command did not start, or None once it has."""
        self.terminal: Terminal | None = None
        self._channel = channel
        self._record_path = record_path
        self._follower = follower
        self._on_output = on_output
        self._grace_s = grace_s
        self._secrets = secrets
        self._state = record.CallRecord()
        self._buffer = b""
        self._stopping = self._hurried = False
        self._frame: asyncio.TimerHandle | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._recovery: asyncio.Task[None] | None = None
        self._loop.add_reader(channel, self._read_channel)

    def stop(self, hurry: bool = False) -> None:
        """Ask the guard to stop the tree. `hurry` skips what is left of the grace, never the confirmation."""
        if self.settled.done() or self._hurried or (self._stopping and not hurry):
            return
        self._stopping, self._hurried = True, hurry
        self._send(guard.HURRY if hurry else guard.STOP)
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self._loop.call_later((0 if hurry else self._grace_s) + KILL_TIMEOUT_S + 0.5, self._on_timeout)

    async def write(self, text: str) -> None:
        if self.terminal is None:
            raise CallError("This command has no terminal, so it takes no input. Start it in the background.")
        await self.terminal.write(text)

    def _send(self, message: bytes) -> None:
        with suppress(OSError):  # a guard that is gone shows as the end of the channel
            self._channel.send(message)

    def _read_channel(self) -> None:
        try:
            data = self._channel.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.abandon()
            return
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        for line in lines:
            self._handle_line(line.decode(errors="replace"))

    def _handle_line(self, line: str) -> None:
        self._state.parse_line(line)
        kind, _, rest = line.partition(" ")
        if kind == "shell":
            self.start_error.set_result(None)
        elif kind == "refused":
            self.start_error.set_result(rest)
            self.abandon()
        elif kind == "output":
            self._show_frame()
        elif kind == "exited":
            self._resolve_exit(exit_of(self._state))
        elif kind == "stuck":
            self._finish(unconfirmed(self._state, self._state.known, self._secrets))
        elif kind == "confirmed":
            self._finish(confirmed(self._state))

    def _show_frame(self, *, asked: bool = False) -> None:
        """Follow the output on a timer while it flows; when it pauses, have the guard say when there is more."""
        if self._frame:
            self._frame.cancel()
        if self._on_output is None or self.settled.done():
            return
        if self._show():
            self._frame = self._loop.call_later(_FRAME_S, self._show_frame)
        elif not asked:
            # One more look, for what is printed before the guard has read this.
            self._send(guard.WATCH)
            self._frame = self._loop.call_later(_FRAME_S, lambda: self._show_frame(asked=True))

    def _show(self) -> bool:
        if self._on_output is None or (text := self._follower.more()) is None:
            return False
        if text:
            # Through the loop, so that a callback that raises cannot keep a stop from being confirmed.
            self._loop.call_soon(self._on_output, text)
        return True

    def _on_timeout(self) -> None:
        self._hurried = True
        self.abandon()

    def abandon(self) -> None:
        """Close the channel, which also tells a living guard to stop, and read the outcome from the record."""
        if self._recovery is None and not self.settled.done():
            self._close_channel()
            self._recovery = self._loop.create_task(self._recover())

    async def recover(self) -> Ended:
        """Look for what is left of the tree, and stop it. The wait is bounded."""
        return await recover(self._record_path, self._grace_s, self._secrets, lambda: self._hurried)

    async def _recover(self) -> None:
        ended = await self.recover()
        if not self.start_error.done():
            never_ran = ended.confirmed_at is not None and not self._was_started()
            self.start_error.set_result("its guard was lost or could not be started" if never_ran else None)
        self._finish(ended)

    def _was_started(self) -> bool:
        with suppress(OSError), self._record_path.open("rb", buffering=0) as file:
            return record.load(file.fileno()).guard is not None
        return True

    def _resolve_exit(self, exit: Exit | None) -> None:
        self._show()
        if not self.exited.done():
            self.exited.set_result(exit or Exit(None, None, False))

    def _finish(self, ended: Ended) -> None:
        if self.settled.done():
            return
        self._close_channel()
        for timer in filter(None, (self._frame, self._deadline)):
            timer.cancel()
        if self.terminal:
            self.terminal.close()
        self._resolve_exit(ended.exit)
        self.settled.set_result(ended)
        if not self.ended.done():
            self.ended.set_result(ended)

    def _close_channel(self) -> None:
        if self._channel.fileno() >= 0:
            self._loop.remove_reader(self._channel)
            with suppress(OSError):  # a fork of this process may hold the channel too
                self._channel.shutdown(socket.SHUT_RDWR)
            self._channel.close()
