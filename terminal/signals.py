"""The signals that ask a command to stop."""

import asyncio
import signal
from collections.abc import Callable

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def on_signals(handle: Callable[[signal.Signals], object]) -> None:
    """A SIGHUP that is ignored, as under nohup, stays ignored."""
    for number in STOPPING:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, handle, number)
