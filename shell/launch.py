"""The guard's first job: turn an order into a running program."""

import fcntl
import os
import signal
import socket
import struct
import termios
from contextlib import suppress

from . import pidfds, table
from .marks import MARK_DESCRIPTOR
from .table import Identity

HANDSHAKE_DESCRIPTOR = 197
SCRIPT_DESCRIPTOR = 198

_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8


class Order:
    """What an owner asks a guard to run. It travels as its `vars`, so it holds only plain values."""

    def __init__(self, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, mark: str) -> None:
        self.argv = argv
        self.env = env
        self.cwd = cwd
        self.mark = mark
        self.script = b""
        self.terminal = False
        self.sandboxed = False
        self.grace_s = 0.0
        self.secrets: list[bytes] = []


class LaunchError(Exception):
    """The program did not start."""


class Launched:
    """A started program. `streams` are a terminal's two ends, a server's input and output, or none."""

    def __init__(self, order: Order, streams: list[int], mark_pipe: int) -> None:
        self.scaffold: list[Identity] = []
        self.inner: Identity | None = None
        self._inner_pidfd: int | None = None
        self.output, given = _wire(order, streams)
        given[MARK_DESCRIPTOR] = mark_pipe
        if order.script:
            given[SCRIPT_DESCRIPTOR] = _unnamed_file(order.script)
        handshake = None
        if order.sandboxed:
            handshake, theirs = socket.socketpair()
            given[HANDSHAKE_DESCRIPTOR] = theirs.detach()
        self.pid = _spawn(order, given)
        if handshake:
            with handshake:
                self._enter_sandbox(handshake)
        os.set_blocking(self.output, False)

    def _enter_sandbox(self, handshake: socket.socket) -> None:
        """Only a shell inside a finished sandbox can answer, so a failed set-up never passes for an exit status."""
        if not handshake.recv(1):
            os.waitpid(self.pid, 0)
            os.set_blocking(self.output, False)
            said = "bubblewrap gave no reason"
            with suppress(OSError):
                said = os.read(self.output, 2000).decode(errors="replace").strip() or said
            raise LaunchError(f"the sandbox could not be set up ({said})")
        outer = table.look(self.pid)
        *scaffold, inner = table.with_descendants([outer] if outer else [])
        self.scaffold = [member.identity for member in scaffold]
        self.inner, self._inner_pidfd = inner.identity, pidfds.open_for(inner.pid)
        handshake.send(b"\n")

    def wait_status(self, reported: int, *, stopped: bool) -> int:
        """The shell's own wait status, given that of the process that the guard started."""
        if not self.inner:
            return reported
        # Bubblewrap reports signal N as status 128+N. Since Linux 6.15 a pidfd still knows which it was.
        if self._inner_pidfd is not None:
            with suppress(OSError):
                info = fcntl.ioctl(self._inner_pidfd, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
                known, status = struct.unpack("Q52xi", info)
                if known & _PIDFD_INFO_EXIT:
                    return status
        number = os.WEXITSTATUS(reported) - 128
        return number if stopped and number in (signal.SIGTERM, signal.SIGKILL) else reported


def _wire(order: Order, streams: list[int]) -> tuple[int, dict[int, int]]:
    """The descriptor from which the guard reads output, and those that the program gets."""
    if order.terminal:
        master, slave = streams
        # The guard leads the terminal's session. If the shell did, its exit would hang up on its children.
        fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
        return master, {0: slave, 1: slave, 2: slave}
    output, written = os.pipe()
    stdin, stdout = streams or (os.open(os.devnull, os.O_RDONLY), written)
    return output, {0: stdin, 1: stdout, 2: written}


def _unnamed_file(content: bytes) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("command")
    else:
        import tempfile

        descriptor, path = tempfile.mkstemp()
        os.unlink(path)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return descriptor


def _spawn(order: Order, given: dict[int, int]) -> int:
    try:
        os.chdir(order.cwd)
    except OSError as error:
        raise LaunchError(f"the folder {os.fsdecode(order.cwd)} cannot be entered ({error.strerror})") from None
    failure, failed = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            _become(order, given)
        except BaseException as error:
            os.write(failed, str(getattr(error, "strerror", None) or error).encode(errors="replace"))
        finally:
            os._exit(127)
    for descriptor in {failed, *given.values()}:
        os.close(descriptor)
    os.chdir("/")
    reason = os.read(failure, 1000)
    os.close(failure)
    if reason:
        os.waitpid(pid, 0)
        raise LaunchError(f"{os.fsdecode(order.argv[0])} cannot be run ({reason.decode(errors='replace')})")
    return pid


def _become(order: Order, given: dict[int, int]) -> None:
    # In a process group of its own, a command's `kill 0` reaches nothing but the command.
    os.setpgid(0, 0)
    for number, descriptor in given.items():
        os.dup2(descriptor, number)
    if order.terminal:
        os.tcsetpgrp(0, os.getpid())
    # The keeper set every disposition to its default; the guard protects itself by its mask alone.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(order.argv[0], order.argv, order.env)
