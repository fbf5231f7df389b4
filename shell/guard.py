"""The guard: one process per command, which runs it, keeps its output, stops it, and proves that it is gone.

A guard is a child subreaper, so whatever its command starts stays its descendant, however it detaches.
`waitpid` raising `ECHILD` is therefore the proof that nothing is left.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import time
from contextlib import suppress

from . import record, table
from .launch import Launched, LaunchError, Order
from .marks import Search
from .spool import Masker, Spool
from .stopping import Stop
from .table import Member

# What an owner says to its guard, after the order. The end of the channel means STOP.
STOP = b"s"
HURRY = b"h"
WATCH = b"w"  # say "output" once, when there is more

_SETTLE_S = 0.05  # a child that ends this soon after its shell was not left behind
_CHUNK_BYTES = 65536
_PR_SET_CHILD_SUBREAPER = 36
_prctl = getattr(ctypes.CDLL(None), "prctl", None)


def become_subreaper() -> bool:
    return _prctl is not None and _prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0


def wake_on_children() -> tuple[int, int]:
    """A pipe that becomes readable whenever a child changes state."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    return woken, wake


def readable(descriptors: list[int | None], timeout_s: float | None) -> set[int]:
    poll = select.poll()
    for descriptor in descriptors:
        if descriptor is not None:
            poll.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(None if timeout_s is None else timeout_s * 1000)}


class Guard:
    def __init__(self, owner: int | None) -> None:
        os.setsid()
        self._reaps = become_subreaper()
        self._woken, _ = wake_on_children()
        self._owner = owner
        self._listening = True
        self._facts = record.Facts()
        self._output: int | None = None
        self._watched = True
        self._stop: Stop | None = None
        self._stuck = False
        self._reaped: int | None = None
        self._exited_at: float | None = None

    def run(self, channel: int, record_file: int, spool_file: int, *streams: int) -> None:
        self._channel = socket.socket(fileno=channel)
        self._record, self._spool = record_file, Spool(spool_file)
        order = self._receive()
        if order is None:
            return
        self._grace_s, self._masker = order.grace_s, Masker(order.secrets)
        try:
            self._start(order, list(streams))
        except (LaunchError, OSError) as error:
            # Nothing of the command ran. Should a half-built sandbox linger, it falls to the keeper.
            record.save(self._record, f"confirmed {time.time()} {record.PROVEN}")
            self._tell("refused " + " ".join(str(error).split()))
            return
        self._watch()

    def _receive(self) -> Order | None:
        """The order, unless the owner died while sending it, or has taken it back since."""
        size = int.from_bytes(self._read_exactly(8))
        body = self._read_exactly(size)
        if not size or len(body) < size or readable([self._channel.fileno(), self._owner], 0):
            return None
        order = Order([], {}, b"", "")
        vars(order).update(marshal.loads(body))
        return order

    def _read_exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (more := self._channel.recv(min(size - len(data), 1 << 20))):
            data += more
        return bytes(data)

    def _start(self, order: Order, streams: list[int]) -> None:
        mark_pipe, unused = os.pipe()
        os.close(unused)
        me = table.look(os.getpid())
        if me is None:
            raise LaunchError("the process table cannot be read, so a stop could not be confirmed")
        marks = f"{order.mark} {os.fstat(mark_pipe).st_ino} {table.forks()}"
        # The intent comes first: a record without this line proves that the command never ran.
        if not self._report(f"started {record.words([me.identity])} {table.boot()} {marks}", tell=False):
            raise LaunchError("its record cannot be written; free some disk space")
        self._launched = Launched(order, streams, mark_pipe)
        self._output = self._launched.output
        shell = table.look(self._launched.pid)
        self._report("shell " + record.words(self._launched.scaffold or ([shell.identity] if shell else [])))
        self._search = Search(self._facts)

    def _watch(self) -> None:
        while self._reap() or (not self._reaps and self._search()):
            waits = [self._step_stop(), self._notice_exit(), None if self._reaps else 0.25]
            channel = self._channel.fileno() if self._listening else None
            timeout_s = min((wait for wait in waits if wait is not None), default=None)
            ready = readable([channel, self._owner, self._woken, self._output], timeout_s)
            if self._owner in ready:
                self._owner = None
                self._obey(STOP)
            if channel in ready:
                self._listen()
            if self._woken in ready:
                os.read(self._woken, 4096)
            if self._output in ready:
                self._copy_output()
        confirmed_at = time.time()
        self._drain()
        self._report_exit(left_children=False)
        self._report(f"confirmed {confirmed_at} {record.PROVEN if self._reaps else record.UNREAPED}")

    def _reap(self) -> bool:
        """Collect the children that have ended. False when there is no child at all."""
        for _ in range(256):  # bounded, so that children who die as fast as they come cannot delay a stop
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if self._reaped is None and pid == self._launched.pid:
                self._reaped = status
        os.kill(os.getpid(), signal.SIGCHLD)
        return True

    def _tree(self) -> list[Member]:
        return table.with_descendants(table.children(os.getpid())) if self._reaps else self._search()

    def _listen(self) -> None:
        said = b""
        with suppress(OSError):
            said = self._channel.recv(4096)
        self._listening = bool(said)
        self._obey(said or STOP)

    def _obey(self, said: bytes) -> None:
        if WATCH in said:
            self._watched = True
        if STOP in said or HURRY in said:
            scaffold = self._launched.scaffold
            self._stop = self._stop or Stop(self._tree, self._grace_s, scaffold=scaffold, whole_groups=self._reaps)
            if HURRY in said:
                self._stop.hurry()

    def _step_stop(self) -> float | None:
        if self._stop is None:
            return None
        wait = self._stop.step()
        if self._stop.overdue and not self._stuck and (left := [m.identity for m in self._tree() if m.alive]):
            # The guard stays and keeps trying: it alone can still prove that they are gone.
            self._stuck = True
            self._drain()
            self._report("stuck " + record.words(left))
        return wait

    def _notice_exit(self) -> float | None:
        """Report a shell that exited and left children. Returns the seconds until it is worth looking again."""
        if self._reaped is None or self._facts.wait_status is not None:
            return None
        if self._launched.inner and table.find(self._launched.inner):
            return _SETTLE_S  # bubblewrap fell to a signal that the shell inside it survived
        self._exited_at = self._exited_at or time.monotonic()
        if (wait := self._exited_at + _SETTLE_S - time.monotonic()) > 0:
            return wait
        if all(member.identity in self._launched.scaffold for member in self._tree()):
            return _SETTLE_S
        self._drain()
        self._report_exit(left_children=True)
        return None

    def _report_exit(self, *, left_children: bool) -> None:
        if self._reaped is not None and self._facts.wait_status is None:
            status = self._launched.wait_status(self._reaped, stopped=self._stop is not None)
            self._report(f"exited {status} {left_children:d}")

    def _copy_output(self) -> int:
        if self._output is None:
            return 0
        try:
            chunk = os.read(self._output, _CHUNK_BYTES)
        except BlockingIOError:
            return 0
        except OSError:  # how a terminal says that nobody has it open
            chunk = b""
        if not chunk:
            self._output = None
        self._keep(self._masker.feed(chunk))
        return len(chunk)

    def _drain(self) -> None:
        """Keep what has been printed. No pipe holds more than the bound, and a child may print for ever."""
        budget = 1 << 20
        while budget > 0 and (copied := self._copy_output()):
            budget -= max(copied, 1024)
        self._keep(self._masker.flush())

    def _keep(self, data: bytes) -> None:
        if data:
            self._spool.append(data)
            if self._watched:
                self._watched = False
                self._tell("output")

    def _report(self, line: str, *, tell: bool = True) -> bool:
        self._facts.learn(line)
        saved = record.save(self._record, line)
        if tell:
            self._tell(line)
        return saved

    def _tell(self, line: str) -> None:
        # Each fact is told once and "output" only when asked for, so an owner that does not read cannot block us.
        with suppress(OSError):
            self._channel.sendall(line.encode(errors="replace") + b"\n")
