"""The keeper: one long-lived process per owner, which gives each command a guard.

Forking costs a fraction of an interpreter's start, but more than a short command, so a guard that is free again
is kept as the spare. The keeper is also a second subreaper: when a guard is killed the keeper inherits its
processes and stops them. It ends once its owner and its guards have.
"""

import gc
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ..domain import platform
from ..domain.platform import ProcessInfo
from . import processes, record
from .guard import Guard, wake_on_children
from .tree_stop import Stop

_MAX_DESCRIPTORS = 5  # the channel, the record, the output file and two streams
_HANDOVER_S = 10.0


class Keeper:
    def __init__(self, owner_pid: int, grace_s: float) -> None:
        self._grace_s = grace_s
        self._is_subreaper = platform.become_subreaper()
        self._woken, self._wake = wake_on_children()
        self._socket: socket.socket | None = socket.socket(fileno=os.dup(0))
        os.dup2(1, 0)
        # A fork of the owner would keep its channels open after its death; a pidfd reports it anyway.
        self._owner = platform.open_pidfd(owner_pid) if os.getppid() == owner_pid else None
        self._guards: dict[int, int | None] = {}  # each guard's record, whose lock we hold with it
        self._spare: tuple[int, socket.socket] | None = None  # a guard without a call yet, and its socket
        self._busy: dict[int, socket.socket] = {}  # each other guard's socket, on which it says that it is free
        self._lost: list[int] = []  # the records of guards that were killed
        self._stop: Stop | None = None

    def run(self) -> None:
        wait_s: float | None = None
        while self._socket or self._guards or self._stop:
            calls = self._socket.fileno() if self._socket else None
            busy = {channel.fileno(): pid for pid, channel in self._busy.items()}
            ready = platform.wait_readable([calls, self._owner if self._socket else None, self._woken, *busy], wait_s)
            if self._woken in ready:
                os.read(self._woken, 4096)
            for descriptor in ready & busy.keys():
                self._take_back(busy[descriptor])
            self._reap()
            if self._socket and calls in ready:
                self._receive_call(self._socket)
            elif self._owner in ready:
                self._disconnect()
            wait_s = self._stop_orphans(self._stop) if self._stop else None

    def _receive_call(self, calls: socket.socket) -> None:
        """Pass a call's files on to a guard."""
        descriptors = None
        with suppress(OSError):
            descriptors = platform.receive_descriptors(calls, _MAX_DESCRIPTORS)
        if descriptors is None:
            self._disconnect()
            return
        if len(descriptors) >= 3:
            with suppress(OSError):  # without a guard the channel closes, which tells the owner
                pid, channel = self._spare or self._fork_guard(descriptors)
                self._spare = None
                with ExitStack() as unless_sent:
                    unless_sent.enter_context(channel).settimeout(_HANDOVER_S)
                    platform.send_descriptors(channel, descriptors)
                    unless_sent.pop_all()
                self._guards[pid], self._busy[pid] = descriptors.pop(1), channel
        for descriptor in descriptors:
            os.close(descriptor)

    def _take_back(self, guard: int) -> None:
        """A guard that is free becomes the spare if one is wanted. Any other exits, once its socket is closed."""
        channel, record_file = self._busy.pop(guard), self._guards[guard]
        with suppress(OSError):
            if channel.recv(1) and record_file is not None and self._socket and not self._spare:
                os.close(record_file)
                self._guards[guard], self._spare = None, (guard, channel)
                return
        channel.close()

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._drop_spare()

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare[1].close()
        self._spare = None

    def _fork_guard(self, inherited: Sequence[int]) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            pid = os.fork()
            if pid == 0:
                ours.close()
                self._become_guard(theirs, inherited)
        self._guards[pid] = None
        return pid, ours

    def _become_guard(self, channel: socket.socket, inherited: Sequence[int]) -> None:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            self._disconnect()
            for descriptor in (self._woken, self._wake, *filter(None, self._guards.values()), *self._lost, *inherited):
                os.close(descriptor)
            for other in self._busy.values():
                other.close()
            os.setsid()
            is_subreaper, (woken, _) = platform.become_subreaper(), wake_on_children()
            while descriptors := platform.receive_descriptors(channel, _MAX_DESCRIPTORS):
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                if not Guard(self._owner, woken, is_subreaper=is_subreaper).run(*descriptors):
                    break
                channel.send(b"f")
            status = 0
        finally:
            os._exit(status)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            for _ in range(len(self._guards) + 256):
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
                if pid == 0:
                    return
                if pid in self._guards and os.WIFSTOPPED(status):
                    os.kill(pid, signal.SIGCONT)
                elif pid in self._guards:
                    self._on_guard_exit(pid, killed=status != 0)

    def _on_guard_exit(self, guard: int, *, killed: bool) -> None:
        record_file = self._guards.pop(guard)
        if channel := self._busy.pop(guard, None):
            channel.close()
        if record_file is None:
            if self._spare and self._spare[0] == guard:
                self._drop_spare()
            return
        if self._is_subreaper and (killed or self._orphans()):
            self._lost.append(record_file)
            self._stop = self._stop or Stop(self._orphans, self._grace_s, whole_groups=True)
        else:
            os.close(record_file)

    def _orphans(self) -> list[ProcessInfo]:
        pids = [pid for pid in platform.child_pids(os.getpid()) if pid not in self._guards]
        # A child that /proc hides from us is a child all the same.
        return processes.with_descendants(
            [platform.read_process(pid) or ProcessInfo(pid, 0, "", "S", 0, 0, 0) for pid in pids]
        )

    def _stop_orphans(self, stop: Stop) -> float | None:
        # Only we reap our children, so none can leave the list while it is read. An empty list is proof.
        if orphans := self._orphans():
            if stop.overdue:
                line = "stuck " + record.format_identities([member.identity for member in orphans])
                for record_file in self._lost:
                    record.save(record_file, line)
            return stop.step()
        for record_file in self._lost:
            if record.load(record_file).confirmed_at is None:
                record.save(record_file, f"confirmed {time.time()} {record.ADOPTED}")
            os.close(record_file)
        self._lost, self._stop = [], None
        return None


def main(owner_pid: int, grace_s: float) -> None:
    # Signals are blocked rather than ignored, so that a command starts clean by emptying its mask.
    signals = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    signal.pthread_sigmask(signal.SIG_SETMASK, signals - {signal.SIGCHLD})
    for number in signals:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
    gc.freeze()  # a collection in a guard would copy every page that it shares with us
    Keeper(owner_pid, grace_s).run()
    os._exit(0)
