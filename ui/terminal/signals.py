"""The signals that ask a command to stop."""

import asyncio
import signal
import threading
from collections.abc import Callable

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
EDITOR_OPEN = threading.Event()
"""Set while the user's editor has the terminal. Ctrl+C then belongs to it."""


def on_signals(handle: Callable[[signal.Signals], object]) -> None:
    """A SIGHUP that is ignored, as under nohup, stays ignored."""
    for number in STOPPING:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(
                number, lambda n=number: (n == signal.SIGINT and EDITOR_OPEN.is_set()) or handle(n)
            )
