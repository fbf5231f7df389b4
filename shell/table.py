"""The system's process table: who is there, whose child it is, and how to signal exactly that one.

The guard imports this module, so it uses only the standard library wherever `/proc` exists.
"""

import os
import signal
from contextlib import suppress

from . import pidfds

HAS_PROC = os.path.exists("/proc/self/stat")
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_TERM = 1 << (signal.SIGTERM - 1)

Identity = tuple[int, int]
"""A pid and its start time. Pids are reused, so a pid alone never names a process."""


class Member:
    """One process, as it was when it was looked at."""

    def __init__(self, pid: int, born: int, name: str, state: str, parent: int, group: int, session: int) -> None:
        self.pid = pid
        self.born = born
        self.identity: Identity = (pid, born)
        self.name = name
        self.state = state
        self.parent = parent
        self.group = group
        self.session = session
        self.threads = 1
        self.blocks_term = self.ignores_term = self.catches_term = False

    @property
    def alive(self) -> bool:
        # A process whose first thread has exited shows as a zombie while its other threads run.
        return self.state not in "ZX" or self.threads > 1


def read(path: str) -> bytes:
    """A file of `/proc`, or nothing if it is gone or not ours to read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 16384), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def look(pid: int) -> Member | None:
    if not HAS_PROC:
        return look_without_proc(pid)
    # The name is the process's own choice, and may hold spaces and brackets.
    front, _, back = read(f"/proc/{pid}/stat").rpartition(b") ")
    if not front:
        return None
    fields = back.split()
    name = front.partition(b"(")[2].decode(errors="replace")
    member = Member(pid, int(fields[19]), name, fields[0].decode(), int(fields[1]), int(fields[2]), int(fields[3]))
    member.threads = int(fields[17])
    member.blocks_term, member.ignores_term, member.catches_term = (bool(int(m) & _TERM) for m in fields[29:32])
    return member


def look_without_proc(pid: int) -> Member | None:
    import psutil

    try:
        process = psutil.Process(pid)
        state = {"zombie": "Z", "stopped": "T"}.get(process.status(), "S")
        born = int(process.create_time() * 100)
        return Member(pid, born, process.name(), state, process.ppid(), os.getpgid(pid), os.getsid(pid))
    except (psutil.Error, OSError):
        return None


def find(identity: Identity) -> Member | None:
    """That very process, if it is still alive."""
    member = look(identity[0])
    return member if member and member.identity == identity and member.alive else None


def everyone() -> list[Member]:
    if HAS_PROC:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    else:
        import psutil

        pids = psutil.pids()
    return [member for member in map(look, pids) if member]


def child_pids(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        return [member.pid for member in everyone() if member.parent == pid]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read(f"/proc/{pid}/task/{thread}/children").split()]


def children(pid: int) -> list[Member]:
    return [member for member in map(look, child_pids(pid)) if member and member.parent == pid]


def with_descendants(roots: list[Member]) -> list[Member]:
    """The roots and everything below them, a parent before its children."""
    by_parent: dict[int, list[Member]] = {}
    if roots and not _LISTS_CHILDREN:
        for member in everyone():
            by_parent.setdefault(member.parent, []).append(member)
    members = list({root.pid: root for root in roots}.values())
    seen = {member.pid for member in members}
    for member in members:
        for child in children(member.pid) if _LISTS_CHILDREN else by_parent.get(member.pid, []):
            if child.pid not in seen:
                seen.add(child.pid)
                members.append(child)
    return members


def send(identity: Identity, *signals: int) -> bool:
    """Signal that very process. False if it is gone or may not be signalled."""
    # The pidfd is opened before the start time is checked, so a reused pid can never be hit.
    # Without pidfds, the check and the signal are microseconds apart.
    pidfd = pidfds.open_for(identity[0])
    try:
        if not find(identity):
            return False
        for number in signals:
            if pidfd is None:
                os.kill(identity[0], number)
            else:
                pidfds.send_signal(pidfd, number)
    except OSError:
        return False
    finally:
        if pidfd is not None:
            os.close(pidfd)
    return True


def environment(pid: int) -> bytes:
    if HAS_PROC:
        return read(f"/proc/{pid}/environ")
    import psutil

    with suppress(psutil.Error, OSError):
        return os.fsencode("\0".join(psutil.Process(pid).environ()))
    return b""


def boot() -> str:
    """Names this boot and this pid namespace: a recorded pid means nothing in another."""
    if not HAS_PROC:
        import psutil

        return str(int(psutil.boot_time()))
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return f"{read('/proc/sys/kernel/random/boot_id').decode().strip()}/{namespace}"


def forks() -> int:
    """How many pids the system has handed out since it booted; 0 if it does not say."""
    return int(read("/proc/stat").partition(b"\nprocesses ")[2].partition(b"\n")[0] or 0)
