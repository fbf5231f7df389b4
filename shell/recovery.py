"""Confirm a stop without a channel to the guard: its owner died, or it was killed, or it does not answer."""

import asyncio
import fcntl
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from . import record, table
from .marks import Search
from .outcome import Ended, confirmed, rebooted, unconfirmed
from .record import Facts
from .stopping import Stop

_POLL_S = 0.005
_MARGIN_S = 1.0  # beyond the grace, for a guard to finish


def is_held(descriptor: int) -> bool:
    """Whether a guard or its keeper still answers for this record."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


async def recover(
    path: Path, grace_s: float, secrets: list[bytes], hurried: Callable[[], bool], *, told: bool = True
) -> Ended:
    """A guard that was `told` to stop, if only by its owner's death, first gets the time to do so."""
    try:
        descriptor = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return Ended(time.time(), (), None, None)
    except OSError as error:
        return Ended(None, (), f"The command's record cannot be read ({error.strerror}): {path}", None)
    try:
        return await _Recovery(descriptor, secrets, hurried).run(grace_s, told=told)
    finally:
        os.close(descriptor)


class _Recovery:
    def __init__(self, descriptor: int, secrets: list[bytes], hurried: Callable[[], bool]) -> None:
        self._descriptor = descriptor
        self._secrets = secrets
        self._hurried = hurried

    async def run(self, grace_s: float, *, told: bool) -> Ended:
        self._signal_guard(signal.SIGCONT)
        if told and not await self._released(grace_s + _MARGIN_S, self._hurried):
            grace_s = 0
        # The lock is looked at first: once it is free, the record is final.
        held, facts = is_held(self._descriptor), record.load(self._descriptor)
        if facts.confirmed_at is not None:
            return confirmed(facts)
        if not held and (facts.guard is None or rebooted(facts)):
            return self._confirm(record.PROVEN)
        left = await self._sweep(facts, grace_s)
        if not left and not await self._released(_MARGIN_S / 2):
            self._signal_guard(signal.SIGKILL)  # it does not answer; its keeper takes over
            await self._released(_MARGIN_S / 2)
        held, facts = is_held(self._descriptor), record.load(self._descriptor)
        if facts.confirmed_at is not None:
            return confirmed(facts)
        if not left and not held:
            return self._confirm(record.SEARCHED if facts.boot == table.boot() else record.ELSEWHERE)
        ended = unconfirmed(facts, left + facts.known if facts.boot == table.boot() else [], self._secrets)
        return ended if ended.survivors else unconfirmed(facts, [], [], "The command's guard has not confirmed yet.")

    async def _released(self, patience_s: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait until the guard has confirmed, or nobody is left who could."""
        deadline = time.monotonic() + patience_s
        while is_held(self._descriptor) and record.load(self._descriptor).confirmed_at is None:
            if give_up() or time.monotonic() > deadline:
                return False
            await asyncio.sleep(_POLL_S)
        return True

    async def _sweep(self, facts: Facts, grace_s: float) -> list[table.Identity]:
        """Stop whatever bears the call's marks, and return what would not go."""
        search = Search(facts)
        stop = Stop(search, grace_s)
        # One look can miss a process that forks and exits meanwhile, so it takes two to find nothing.
        while left := await asyncio.to_thread(lambda: search() or search()):
            identities = [member.identity for member in left]
            if stop.overdue:
                record.save(self._descriptor, "stuck " + record.words(identities))
                return identities
            if self._hurried():
                stop.hurry()
            await asyncio.sleep(min(0.1, await asyncio.to_thread(stop.step)))
        return []

    def _signal_guard(self, number: int) -> None:
        facts = record.load(self._descriptor)
        if facts.guard and facts.boot == table.boot():
            table.send(facts.guard, number)

    def _confirm(self, proof: str) -> Ended:
        facts, line = record.load(self._descriptor), f"confirmed {time.time()} {proof}"
        record.save(self._descriptor, line)
        facts.learn(line)
        return confirmed(facts)
