"""The keeper: one resident process per owner, which forks a guard for each command.

Forking costs a fraction of an interpreter's start, and a spare guard is forked ahead of time. The keeper is
also a second subreaper: when a guard is killed its processes fall to the keeper, which stops them. It ends
once its owner and its guards have.
"""

import gc
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from . import pidfds, record, table
from .guard import Guard, become_subreaper, readable, wake_on_children
from .stopping import Stop
from .table import Member


class Keeper:
    def __init__(self, owner_pid: int, grace_s: float) -> None:
        self._grace_s = grace_s
        self._reaps = become_subreaper()
        self._woken, self._wake = wake_on_children()
        self._orders: socket.socket | None = socket.socket(fileno=os.dup(0))
        os.dup2(1, 0)
        # A fork of the owner would keep its channels open after its death; a pidfd tells all the same.
        self._owner = pidfds.open_for(owner_pid) if os.getppid() == owner_pid else None
        self._guards: dict[int, int | None] = {}  # each guard's record, whose lock we hold with it
        self._spare: tuple[int, socket.socket] | None = None  # a guard without a call yet, and the line to it
        self._lost: list[int] = []  # the records of guards that were killed
        self._stop: Stop | None = None

    def run(self) -> None:
        wait_s: float | None = None
        self._fork_spare()
        while self._orders or self._guards or self._stop:
            orders = self._orders.fileno() if self._orders else None
            ready = readable([orders, self._owner if self._orders else None, self._woken], wait_s)
            if self._woken in ready:
                os.read(self._woken, 4096)
            self._reap()
            if self._orders and orders in ready:
                self._take_order(self._orders)
            elif self._owner in ready:
                self._close_orders()
            wait_s = self._stop_orphans(self._stop) if self._stop else None

    def _take_order(self, orders: socket.socket) -> None:
        said, descriptors = b"", list[int]()
        with suppress(OSError):
            said, descriptors, _, _ = socket.recv_fds(orders, 1, 5)
        if not said:
            self._close_orders()
        elif len(descriptors) >= 3:
            with suppress(OSError):  # without a guard the channel closes, which tells the owner
                pid, line = self._spare or self._fork_guard(descriptors)
                self._spare = None
                with line:
                    socket.send_fds(line, [said], descriptors)
                self._guards[pid] = descriptors.pop(1)
        for descriptor in descriptors:
            os.close(descriptor)

    def _close_orders(self) -> None:
        if self._orders:
            self._orders.close()
        self._orders = None
        self._drop_spare()

    def _fork_spare(self) -> None:
        """Called when a command has ended, not when one starts, which the fork would slow down."""
        if self._orders and not self._spare:
            with suppress(OSError):
                self._spare = self._fork_guard()

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare[1].close()
        self._spare = None

    def _fork_guard(self, in_hand: Sequence[int] = ()) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            pid = os.fork()
            if pid == 0:
                ours.close()
                self._become_guard(theirs, in_hand)
        self._guards[pid] = None
        return pid, ours

    def _become_guard(self, line: socket.socket, in_hand: Sequence[int]) -> None:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            self._close_orders()
            for descriptor in (self._woken, self._wake, *filter(None, self._guards.values()), *self._lost, *in_hand):
                os.close(descriptor)
            guard = Guard(self._owner)
            with line:
                _, descriptors, _, _ = socket.recv_fds(line, 1, 5)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            if descriptors:
                guard.run(*descriptors)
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
                    self._see_off(pid, killed=status != 0)

    def _see_off(self, guard: int, *, killed: bool) -> None:
        record_file = self._guards.pop(guard)
        if record_file is None:
            if self._spare and self._spare[0] == guard:
                self._drop_spare()
            return
        if self._reaps and (killed or self._orphans()):
            self._lost.append(record_file)
            self._stop = self._stop or Stop(self._orphans, self._grace_s, whole_groups=True)
        else:
            os.close(record_file)
            self._fork_spare()

    def _orphans(self) -> list[Member]:
        pids = [pid for pid in table.child_pids(os.getpid()) if pid not in self._guards]
        # A child that /proc hides from us is a child all the same.
        return table.with_descendants([table.look(pid) or Member(pid, 0, "", "S", 0, 0, 0) for pid in pids])

    def _stop_orphans(self, stop: Stop) -> float | None:
        # Only we reap our children, so none can slip from the list while it is read: empty is a proof.
        if orphans := self._orphans():
            if stop.overdue:
                for record_file in self._lost:
                    record.save(record_file, "stuck " + record.words([member.identity for member in orphans]))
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
