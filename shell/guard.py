"""The guard: a process that runs one command at a time, keeps its output, stops it, and proves that it is gone.

A guard is a child subreaper, so whatever its command starts stays its descendant, however it detaches.
`waitpid` raising `ECHILD` is therefore the proof that nothing is left.
"""

import marshal
import os
import signal
import socket
import time
from contextlib import suppress

from ..domain import platform
from ..domain.platform import ProcessInfo
from . import hidden_failures, processes, record
from .launch import Launched, LaunchError, LaunchSpec
from .marks import Search
from .spool import Masker, Spool
from .tree_stop import Stop

# Messages from an owner to its guard, after the launch spec. The end of the channel means STOP.
STOP = b"s"
HURRY = b"h"
WATCH = b"w"  # send "output" once, when there is more

_SETTLE_S = 0.05  # a child that ends this soon after its shell was not left behind
_CHUNK_BYTES = 65536


def wake_on_children() -> tuple[int, int]:
    """A pipe that becomes readable whenever a child changes state."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    return woken, wake


class Guard:
    """Runs one command. `owner` becomes readable when the owner dies, and `woken` when a child changes state."""

    def __init__(self, owner: int | None, woken: int, *, is_subreaper: bool) -> None:
        self._owner, self._woken, self._is_subreaper = owner, woken, is_subreaper
        self._listening = True
        self._state = record.CallRecord()
        self._output: int | None = None
        self._watched = True
        self._stop: Stop | None = None
        self._stuck = False
        self._reaped: int | None = None
        self._exited_at: float | None = None

    def run(self, channel: int, record_file: int, spool_file: int, *streams: int) -> bool:
        """True if this process may run another: a plain command ended by itself, and is proven to have left nothing."""
        self._channel = socket.socket(fileno=channel)
        self._record, self._spool = record_file, Spool(spool_file)
        spec = self._receive()
        if spec is None:
            return False
        self._grace_s, self._masker = spec.grace_s, Masker(spec.secrets)
        try:
            self._start(spec, list(streams))
        except (LaunchError, OSError) as error:
            # Nothing of the command ran. Should a half-built sandbox linger, the keeper inherits it.
            record.save(self._record, f"confirmed {time.time()} {record.PROVEN}")
            self._send("refused " + " ".join(str(error).split()))
            return False
        self._watch()
        for descriptor in (self._channel.detach(), record_file, spool_file, self._launched.output):
            os.close(descriptor)
        return self._is_subreaper and not (self._stop or streams or spec.sandboxed)

    def _receive(self) -> LaunchSpec | None:
        """What to run. None if the owner died while sending it, or has cancelled it since."""
        size = int.from_bytes(self._read_exactly(8))
        body = self._read_exactly(size)
        if not size or len(body) < size or platform.wait_readable([self._channel.fileno(), self._owner], 0):
            return None
        return LaunchSpec(**marshal.loads(body))

    def _read_exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (more := self._channel.recv(min(size - len(data), 1 << 20))):
            data += more
        return bytes(data)

    def _start(self, spec: LaunchSpec, streams: list[int]) -> None:
        mark_pipe, unused = os.pipe()
        os.close(unused)
        me = platform.read_process(os.getpid())
        if me is None:
            raise LaunchError("the process table cannot be read, so a stop could not be confirmed")
        marks = f"{spec.mark} {os.fstat(mark_pipe).st_ino} {platform.fork_count()}"
        # The intent comes first: a record without this line proves that the command never ran.
        if not self._report(
            f"started {record.format_identities([me.identity])} {platform.boot_id()} {marks}", send=False
        ):
            raise LaunchError("its record cannot be written; free some disk space")
        self._launched = Launched(spec, streams, mark_pipe)
        self._output = self._launched.output
        shell = platform.read_process(self._launched.pid)
        self._report(
            "shell " + record.format_identities(self._launched.wrappers or ([shell.identity] if shell else []))
        )
        self._search = Search(self._state)
        self._group: int | None = self._launched.pid

    def _watch(self) -> None:
        while self._reap() or (not self._is_subreaper and self._search_finds_any()):
            waits = [self._step_stop(), self._report_early_exit(), None if self._is_subreaper else 0.25]
            channel = self._channel.fileno() if self._listening else None
            timeout_s = min((wait for wait in waits if wait is not None), default=None)
            ready = platform.wait_readable([channel, self._owner, self._woken, self._output], timeout_s)
            if self._owner in ready:
                self._owner = None
                self._handle(STOP)
            if channel in ready:
                self._read_channel()
            if self._woken in ready:
                os.read(self._woken, 4096)
            if self._output in ready:
                self._copy_output()
        confirmed_at = time.time()
        self._drain()
        self._report_exit(left_children=False)
        self._report(f"confirmed {confirmed_at} {record.PROVEN if self._is_subreaper else record.UNREAPED}")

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

    def _tree(self) -> list[ProcessInfo]:
        return processes.with_descendants(processes.children(os.getpid())) if self._is_subreaper else self._search()

    def _search_finds_any(self) -> bool:
        """Without a subreaper, whether anything is left. An empty result is checked with the group frozen."""
        self._signal_group(0)
        if self._search():
            return True
        left = self._frozen_search()
        self._signal_group(signal.SIGCONT)
        return bool(left)

    def _frozen_search(self) -> list[ProcessInfo]:
        """A chain of processes that fork and exit is faster than a search, so the shell's group is frozen first."""
        self._signal_group(signal.SIGSTOP)
        return self._search()

    def _signal_group(self, number: int) -> None:
        try:
            if self._group:
                os.killpg(self._group, number)
        except OSError:
            self._group = None  # once the group is empty, its id may be reused

    def _read_channel(self) -> None:
        message = b""
        with suppress(OSError):
            message = self._channel.recv(4096)
        self._listening = bool(message)
        self._handle(message or STOP)

    def _handle(self, message: bytes) -> None:
        if WATCH in message:
            self._watched = True
        if STOP in message or HURRY in message:
            tree = self._tree if self._is_subreaper else self._frozen_search
            self._stop = self._stop or Stop(tree, self._grace_s, wrappers=self._launched.wrappers, whole_groups=True)
            if HURRY in message:
                self._stop.hurry()

    def _step_stop(self) -> float | None:
        if self._stop is None:
            return None
        wait = self._stop.step()
        if self._stop.overdue and not self._stuck and (left := [m.identity for m in self._tree() if m.alive]):
            # The guard stays and keeps trying: it alone can still prove that they are gone.
            self._stuck = True
            self._drain()
            self._report("stuck " + record.format_identities(left))
        return wait

    def _report_early_exit(self) -> float | None:
        """Report a shell that exited and left children. Returns the seconds until it is worth looking again."""
        if self._reaped is None or self._state.wait_status is not None:
            return None
        if self._launched.inner and processes.find(self._launched.inner):
            return _SETTLE_S  # bubblewrap was ended by a signal that the shell inside it survived
        self._exited_at = self._exited_at or time.monotonic()
        if (wait := self._exited_at + _SETTLE_S - time.monotonic()) > 0:
            return wait
        if all(member.identity in self._launched.wrappers for member in self._tree()):
            return _SETTLE_S
        self._drain()
        self._report_exit(left_children=True)
        return None

    def _report_exit(self, *, left_children: bool) -> None:
        if self._reaped is not None and self._state.wait_status is None:
            status = self._launched.wait_status(self._reaped, stopped=self._stop is not None)
            hidden = [] if self._launched.trace is None else hidden_failures.read(self._launched.trace)
            self._report(" ".join([f"exited {status} {left_children:d}", *hidden]))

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
        self._store_output(self._masker.feed(chunk))
        return len(chunk)

    def _drain(self) -> None:
        """Copy the output that is waiting. A child may print for ever, so stop after as much as a pipe can hold."""
        budget = 1 << 20
        while budget > 0 and (copied := self._copy_output()):
            budget -= max(copied, 1024)
        self._store_output(self._masker.flush())

    def _store_output(self, data: bytes) -> None:
        if data:
            self._spool.append(data)
            if self._watched:
                self._watched = False
                self._send("output")

    def _report(self, line: str, *, send: bool = True) -> bool:
        self._state.parse_line(line)
        saved = record.save(self._record, line)
        if send:
            self._send(line)
        return saved

    def _send(self, line: str) -> None:
        # Each line is sent once and "output" only on request, so an owner that does not read cannot block us.
        with suppress(OSError):
            self._channel.sendall(line.encode(errors="replace") + b"\n")
