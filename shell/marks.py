"""Recognise a call's processes when no subreaper holds them together."""

import os
from contextlib import suppress

from . import table
from .record import Facts
from .table import Identity, Member

MARK_DESCRIPTOR = 199
"""Every command inherits an unused pipe under this number. It outlives `env -i` and `setsid`."""


def variable(mark: str) -> str:
    """The mark is in the name, so that a command inside a command carries both marks."""
    return f"INTERLOCK_MARK_{mark}"


class Search:
    """Finds a call's processes by process session, by their marks, and by descent from one found earlier."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._known: set[Identity] = set(facts.known)

    def __call__(self) -> list[Member]:
        guard = self._facts.guard
        if guard is None or self._facts.boot != table.boot():
            return []
        later = [member for member in table.everyone() if member.born >= guard[1] and member.alive]
        marked = {member.pid for member in later if member.identity in self._known or self._marked(member.pid)}
        if any(member.identity == guard for member in later):
            marked |= {member.pid for member in later if member.parent == guard[0]}
        session = [member for member in later if member.session == guard[0]]
        if any(member.pid in marked for member in session) or not self._session_may_be_reused(guard):
            marked |= {member.pid for member in session}
        roots = sorted((member for member in later if member.pid in marked), key=lambda member: member.born)
        tree = table.with_descendants([root for root in roots if root.identity != guard])
        members = [member for member in tree if member.alive and member.pid != os.getpid()]
        self._known |= {member.identity for member in members}
        return members

    def _marked(self, pid: int) -> bool:
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/{MARK_DESCRIPTOR}") == f"pipe:[{self._facts.pipe}]":
                return True
        return variable(self._facts.mark).encode() in table.environment(pid)

    def _session_may_be_reused(self, guard: Identity) -> bool:
        """A process session bears the guard's pid, which a stranger may have been given since."""
        if leader := table.look(guard[0]):
            return leader.identity != guard
        pids = int(table.read("/proc/sys/kernel/pid_max") or 32768)
        return table.forks() - self._facts.forks > pids // 2
