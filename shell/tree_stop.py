"""Stop a tree of processes: freeze it, ask it to end, and kill what outlasts the grace."""

import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from ..domain.platform import Identity, ProcessInfo
from . import processes

KILL_TIMEOUT_S = 2.0
"""How long killed processes get to vanish before they are reported as survivors."""

_FREEZE_S = 0.1
_WRAPPER_EXIT_S = 0.5
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "ash")


class Stop:
    """One stop in progress. Its user calls `step` until the tree is seen gone.

    `tree` lists the processes, parents first. `wrappers` names the sandbox's own processes, which end by
    themselves; killing them would take the whole sandbox down without any grace. `whole_groups` says that
    no unrelated process can share a process group with the tree.
    """

    def __init__(
        self,
        tree: Callable[[], list[ProcessInfo]],
        grace_s: float,
        *,
        wrappers: Collection[Identity] = (),
        whole_groups: bool = False,
    ) -> None:
        self._tree = tree
        self._wrappers = wrappers
        self._whole_groups = whole_groups
        self._kill_at = time.monotonic() + grace_s
        self._terminated: list[Identity] = []

    def hurry(self) -> None:
        self._kill_at = min(self._kill_at, time.monotonic())

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._kill_at + KILL_TIMEOUT_S

    def step(self) -> float:
        """Do what is due, and return the seconds until the next step."""
        late = time.monotonic() - self._kill_at
        if self._wrappers and late < _WRAPPER_EXIT_S and self._only_wrappers_left():
            return 0.005
        if late >= 0:
            for member in self._freeze():
                spared = member.identity in self._wrappers and late < _WRAPPER_EXIT_S
                processes.send_signal(member.identity, signal.SIGCONT if spared else signal.SIGKILL)
            return 1.0 if self.overdue else max(0.005, late / 10)
        # What a TERM handler starts is not signalled while any process that was sent TERM still lives.
        while self._terminated and not processes.find(self._terminated[-1]):
            self._terminated.pop()
        if not self._terminated:
            self._terminate()
        return min(0.01, -late)

    def _only_wrappers_left(self) -> bool:
        # A zombie counts as more, since it may have forked a successor that this look missed.
        return all(member.identity in self._wrappers for member in self._tree())

    def _terminate(self) -> None:
        # Every signal is pending before anything is continued. Otherwise a shell could see its child die,
        # and run its next line.
        frozen = self._freeze()
        for member in frozen:
            if member.identity not in self._wrappers:
                processes.send_signal(member.identity, signal.SIGTERM if _responds_to_term(member) else signal.SIGKILL)
                self._terminated.append(member.identity)
        for member in reversed(frozen):
            processes.send_signal(member.identity, signal.SIGCONT)

    def _freeze(self) -> list[ProcessInfo]:
        """SIGSTOP the tree, until no process in it is running and no new one appears."""
        deadline = time.monotonic() + _FREEZE_S
        reached: dict[Identity, bool] = {}
        groups = {0, os.getpgrp()}
        while True:
            members = self._tree()
            fresh = [member for member in members if member.identity not in reached]
            for member in fresh:
                if self._whole_groups and member.group not in groups:
                    # One signal to a group also catches processes that fork and exit faster than we can look.
                    groups.add(member.group)
                    with suppress(OSError):
                        os.killpg(member.group, signal.SIGSTOP)
                reached[member.identity] = processes.send_signal(member.identity, signal.SIGSTOP)
            living = [member for member in members if member.alive]
            moving = any(reached[member.identity] and member.state == "R" for member in living)
            if not (fresh or moving) or time.monotonic() > deadline:
                return living
            if not fresh:
                time.sleep(0.0002)


def _responds_to_term(member: ProcessInfo) -> bool:
    if member.ignores_term:
        return False
    # A shell blocks TERM while it forks, so one frozen just then would still start its next command.
    return not (member.name in _SHELLS and member.blocks_term and not member.catches_term)
