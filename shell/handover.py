"""The owner's end of the keeper: start it, hand it a call's open files, and see it out."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from . import table

# The room is imported as a package of its own, so that nothing else of Interlock or its libraries loads.
_PROGRAM = (
    "import sys; sys.path += sys.argv[3:]; from shell.keeper import main; main(int(sys.argv[1]), float(sys.argv[2]))"
)
_EXIT_S = 2.0


class Handover:
    def __init__(self, environment: Mapping[str, str], grace_s: float) -> None:
        self._environment = environment
        self._grace_s = grace_s
        self._orders: socket.socket | None = None
        self._keepers: list[subprocess.Popen[bytes]] = []

    def ready(self) -> socket.socket:
        """The line to a keeper, which is started if there is none. Orders wait in it until the keeper is up."""
        self._keepers = [keeper for keeper in self._keepers if keeper.poll() is None]
        if self._orders and self._keepers:
            self._keepers[-1].send_signal(signal.SIGCONT)
            return self._orders
        self.hang_up()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            flags = "-ISB" if sys.dont_write_bytecode else "-IS"
            keeper = subprocess.Popen(
                [sys.executable, flags, "-c", _PROGRAM, str(os.getpid()), str(self._grace_s), *_import_paths()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=self._environment,
                start_new_session=True,  # neither Ctrl+C nor a kill of the owner's group reaches it
            )
            self._keepers.append(keeper)
            self._orders = ours.dup()
        self._orders.settimeout(_EXIT_S)
        return self._orders

    def send(self, descriptors: list[int]) -> None:
        try:
            socket.send_fds(self.ready(), [b"g"], descriptors)
        except ConnectionError:
            self.hang_up()
            socket.send_fds(self.ready(), [b"g"], descriptors)

    def hang_up(self) -> None:
        if self._orders:
            if self._keepers:
                self._keepers[-1].send_signal(signal.SIGCONT)
            with suppress(OSError):  # a fork of this process may hold the line too
                self._orders.shutdown(socket.SHUT_RDWR)
            self._orders.close()
        self._orders = None

    async def aclose(self) -> None:
        self.hang_up()
        deadline = time.monotonic() + _EXIT_S
        while self._keepers:
            if self._keepers[-1].poll() is not None:
                self._keepers.pop()
            elif time.monotonic() > deadline:
                # It stays for as long as a survivor does, to record when that is gone.
                threading.Thread(target=self._keepers.pop().wait, daemon=True).start()
            else:
                await asyncio.sleep(0.002)


def _import_paths() -> list[str]:
    paths = [Path(__file__).absolute().parent.parent]
    if not table.HAS_PROC:
        import psutil

        paths.append(Path(psutil.__file__).parent.parent)
    return [str(path) for path in paths]
