"""Descriptors that stand for one process, whatever becomes of its pid.

These go to the kernel directly, because a Python built for old systems, such as conda's, lacks `os.pidfd_open`.
"""

import ctypes
import os
import sys

_SEND_SIGNAL, _OPEN = 424, 434
_libc = ctypes.CDLL(None, use_errno=True)


def _call(*arguments: int) -> int:
    return _libc.syscall(*map(ctypes.c_long, arguments))


def open_for(pid: int) -> int | None:
    """None if the process is gone, or the system has no pidfds."""
    pidfd = _call(_OPEN, pid, 0) if sys.platform == "linux" else -1
    return None if pidfd < 0 else pidfd


def send_signal(pidfd: int, number: int) -> None:
    if _call(_SEND_SIGNAL, pidfd, number, 0, 0) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
