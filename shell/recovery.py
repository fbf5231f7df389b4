"""Confirm a stop without a channel to the guard: its owner died, or it was killed, or it does not answer."""

import asyncio
import fcntl
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from ..domain import platform
from . import processes, record
from .marks import Search
from .outcome import Ended, confirmed, unconfirmed
from .record import CallRecord
from .tree_stop import Stop

_POLL_S = 0.005
_MARGIN_S = 1.0  # beyond the grace, for a guard to finish


def is_held(descriptor: int) -> bool:
    """Whether a guard or its keeper still holds this record's lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


async def recover(
    path: Path, grace_s: float, secrets: list[bytes], hurried: Callable[[], bool], *, guard_knows: bool = True
) -> Ended:
    """Stop what is left of a call. With `guard_knows`, the guard first gets time to finish its own stop."""
    try:
        descriptor = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return Ended(time.time(), (), None, None)
    except OSError as error:
        return Ended(None, (), f"The command's record cannot be read ({error.strerror}): {path}", None)
    try:
        return await _Recovery(descriptor, secrets, hurried).run(grace_s, guard_knows=guard_knows)
    finally:
        os.close(descriptor)


class _Recovery:
    def __init__(self, descriptor: int, secrets: list[bytes], hurried: Callable[[], bool]) -> None:
        self._descriptor = descriptor
        self._secrets = secrets
        self._hurried = hurried

    async def run(self, grace_s: float, *, guard_knows: bool) -> Ended:
        self._signal_guard(signal.SIGCONT)
        if guard_knows and not await self._wait_for_guard(grace_s + _MARGIN_S, self._hurried):
            grace_s = 0
        # The lock is looked at first: once it is free, the record is final.
        held, state = is_held(self._descriptor), record.load(self._descriptor)
        if state.confirmed_at is not None:
            return confirmed(state)
        if not held and (state.guard is None or state.rebooted):
            return self._confirm(record.PROVEN)
        left = await self._stop_marked(state, grace_s)
        if not left and not await self._wait_for_guard(_MARGIN_S / 2):
            self._signal_guard(signal.SIGKILL)  # it does not answer; its keeper takes over
            await self._wait_for_guard(_MARGIN_S / 2)
        held, state = is_held(self._descriptor), record.load(self._descriptor)
        if state.confirmed_at is not None:
            return confirmed(state)
        if not left and not held:
            return self._confirm(record.SEARCHED if state.pids_are_local else record.ELSEWHERE)
        ended = unconfirmed(state, left + state.known if state.pids_are_local else [], self._secrets)
        return ended if ended.survivors else unconfirmed(state, [], [], "The command's guard has not confirmed yet.")

    async def _wait_for_guard(self, timeout_s: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait until the guard has confirmed, or the record's lock is free."""
        deadline = time.monotonic() + timeout_s
        while is_held(self._descriptor) and record.load(self._descriptor).confirmed_at is None:
            if give_up() or time.monotonic() > deadline:
                return False
            await asyncio.sleep(_POLL_S)
        return True

    async def _stop_marked(self, state: CallRecord, grace_s: float) -> list[platform.Identity]:
        """Stop every process with the call's marks, and return those that survive."""
        search = Search(state)
        stop = Stop(search, grace_s)
        # One look can miss a process that forks and exits meanwhile, so it takes two to find nothing.
        while left := await asyncio.to_thread(lambda: search() or search()):
            identities = [member.identity for member in left]
            if stop.overdue:
                record.save(self._descriptor, "stuck " + record.format_identities(identities))
                return identities
            if self._hurried():
                stop.hurry()
            await asyncio.sleep(min(0.1, await asyncio.to_thread(stop.step)))
        return []

    def _signal_guard(self, number: int) -> None:
        state = record.load(self._descriptor)
        if state.guard and state.pids_are_local:
            processes.send_signal(state.guard, number)

    def _confirm(self, proof: str) -> Ended:
        state, line = record.load(self._descriptor), f"confirmed {time.time()} {proof}"
        record.save(self._descriptor, line)
        state.parse_line(line)
        return confirmed(state)
