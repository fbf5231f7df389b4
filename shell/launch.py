"""Starts a command's process, inside the guard."""

import fcntl
import os
import signal
import socket
import termios
from contextlib import suppress
from types import SimpleNamespace

from ..domain import platform
from ..domain.platform import Identity
from . import hidden_failures, processes
from .marks import MARK_DESCRIPTOR

HANDSHAKE_DESCRIPTOR = 197
SCRIPT_DESCRIPTOR = 198


class LaunchSpec(SimpleNamespace):
    """What an owner asks a guard to run. It is sent as its `vars`, so it holds only plain values."""

    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: bytes
    mark: str
    grace_s: float
    secrets: list[bytes]
    script = b""
    terminal = sandboxed = traced = False


class LaunchError(Exception):
    """The program did not start."""


class Launched:
    """A started program. `streams` are a terminal's two ends, a server's input and output, or none."""

    def __init__(self, spec: LaunchSpec, streams: list[int], mark_pipe: int) -> None:
        self.wrappers: list[Identity] = []  # bubblewrap's own processes
        self.inner: Identity | None = None  # the shell inside the sandbox
        self._inner_pidfd: int | None = None
        self.output, given = _standard_streams(spec, streams)
        given[MARK_DESCRIPTOR] = mark_pipe
        if spec.script:
            given[SCRIPT_DESCRIPTOR] = _unnamed_file(spec.script)
        self.trace = hidden_failures.open_file() if spec.traced else None
        if self.trace is not None:
            given[hidden_failures.DESCRIPTOR] = os.dup(self.trace)
        handshake = None
        if spec.sandboxed:
            handshake, theirs = socket.socketpair()
            given[HANDSHAKE_DESCRIPTOR] = theirs.detach()
        self.pid = _spawn(spec, given)
        if handshake:
            with handshake:
                self._enter_sandbox(handshake)
        os.set_blocking(self.output, False)

    def _enter_sandbox(self, handshake: socket.socket) -> None:
        """Only a shell inside a finished sandbox can answer, so a failed set-up never passes for an exit status."""
        if not handshake.recv(1):
            os.waitpid(self.pid, 0)
            os.set_blocking(self.output, False)
            reason = "bubblewrap gave no reason"
            with suppress(OSError):
                reason = os.read(self.output, 2000).decode(errors="replace").strip() or reason
            raise LaunchError(f"the sandbox could not be set up ({reason})")
        outer = platform.read_process(self.pid)
        *wrappers, inner = processes.with_descendants([outer] if outer else [])
        self.wrappers = [member.identity for member in wrappers]
        self.inner, self._inner_pidfd = inner.identity, platform.open_pidfd(inner.pid)
        handshake.send(b"\n")

    def wait_status(self, reported: int, *, stopped: bool) -> int:
        """The shell's own wait status, given that of the process that the guard started."""
        if not self.inner:
            return reported
        # Bubblewrap reports signal N as status 128+N. Since Linux 6.15 a pidfd still knows which it was.
        if self._inner_pidfd is not None and (status := platform.pidfd_wait_status(self._inner_pidfd)) is not None:
            return status
        number = os.WEXITSTATUS(reported) - 128
        return number if stopped and number in (signal.SIGTERM, signal.SIGKILL) else reported


def _standard_streams(spec: LaunchSpec, streams: list[int]) -> tuple[int, dict[int, int]]:
    """The descriptor from which the guard reads output, and those that the program gets."""
    if spec.terminal:
        master, slave = streams
        # The guard leads the terminal's session. If the shell did, its exit would hang up on its children.
        fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
        return master, {0: slave, 1: slave, 2: slave}
    output, written = os.pipe()
    stdin, stdout = streams or (os.open(os.devnull, os.O_RDONLY), written)
    return output, {0: stdin, 1: stdout, 2: written}


def _unnamed_file(content: bytes) -> int:
    descriptor = platform.memory_file()
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return descriptor


def _spawn(spec: LaunchSpec, given: dict[int, int]) -> int:
    try:
        os.chdir(spec.cwd)
    except OSError as error:
        raise LaunchError(f"the folder {os.fsdecode(spec.cwd)} cannot be entered ({error.strerror})") from None
    copies = [(os.POSIX_SPAWN_DUP2, descriptor, number) for number, descriptor in given.items()]
    try:
        # In a process group of its own, a command's `kill 0` reaches nothing but the command. The keeper set every
        # disposition to its default, and the guard protects itself by its mask alone, so an empty mask starts clean.
        pid = os.posix_spawn(spec.argv[0], spec.argv, spec.env, file_actions=copies, setpgroup=0, setsigmask=())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise LaunchError(f"{os.fsdecode(spec.argv[0])} cannot be run ({reason})") from None
    if spec.terminal:
        with suppress(OSError):  # it has ended already
            os.tcsetpgrp(given[0], pid)
            os.killpg(pid, signal.SIGCONT)  # had it used the terminal before that, it was stopped
    for descriptor in set(given.values()):
        os.close(descriptor)
    os.chdir("/")
    return pid
