"""Drives the runs of this host that have no owner, several at once. The ledger is the only queue."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ..domain.advice import Advice, Do
from ..domain.causes import CauseCode
from ..domain.errors import InterlockError, StoreError, UsageError
from ..domain.states import ApproveMode, OwnerMode
from ..domain.tasks import Wakeup, first_of, start_thread
from ..ledger import locks, threads
from ..ledger.locks import ThreadLock, join_workers
from ..ledger.migrations import migrate
from ..ledger.threads import Wanted
from ..owner.controls import Controls

SLOTS, _MAX_SLOTS = 8, 1000
_POLL_S = 1.0
_MAX_BACKOFF_S = 60.0


@dataclass(frozen=True)
class _Backoff:
    """A thread that still wants work after it was driven waits longer each time, unless it wants something new."""

    wanted: Wanted
    seconds: float
    until: float


class Worker:
    def __init__(self, controls: Controls, slots: int, say: Callable[[str], None]) -> None:
        config = controls.config
        if not 1 <= slots <= _MAX_SLOTS:
            raise UsageError(f"--slots is {slots}. It must be from 1 to {_MAX_SLOTS}.")
        if config.flags.approve is ApproveMode.ALL:
            raise UsageError("--approve all belongs to one run, not to a worker.", advice=[Advice(Do.DETACH)])
        defaults = config.flags.over(config.settings.defaults)  # for threads that have chosen nothing themselves
        controls.config = replace(config, settings=replace(config.settings, defaults=defaults))
        say(f"Driving this host's runs, up to {slots} at once, from {controls.ledger.db.describe()}.")
        if config.model is None and not defaults.model:
            say("No model is set here, so a run fails unless it was started with --model. Set INTERLOCK_MODEL.")
        self._controls, self._ledger, self._slots, self._say = controls, controls.ledger, slots, say
        self._wakeup = Wakeup()
        self._driving: dict[str, tuple[asyncio.Task[None], OwnerMode]] = {}
        self._backoffs: dict[str, _Backoff] = {}
        self._heartbeat_at = 0.0
        self._failing = False

    async def serve(self, stop: asyncio.Event, preload: Callable[[], None]) -> None:
        presence = join_workers(self._ledger.home)
        stopped = asyncio.create_task(stop.wait())
        loading = start_thread(preload)  # so that the first Stop does not wait for the imports
        with locks.listening(self._ledger.home, locks.WORKERS, self._wakeup.notify):
            try:
                self._ledger.relay_wake_ups()
                while not stop.is_set():
                    woken = self._wakeup.listen()
                    self._poll()
                    await first_of(woken, stopped, timeout=_POLL_S)
            finally:
                stopped.cancel()
                presence.release()
                await asyncio.gather(self._leave(), loading)

    def _poll(self) -> None:
        try:
            if self._ledger.db.shared and time.monotonic() >= self._heartbeat_at:
                threads.register_host(self._ledger, heartbeat=True)
                self._heartbeat_at = time.monotonic() + threads.HEARTBEAT_S
            self._claim(threads.wanted(self._ledger))
        except InterlockError as error:
            if not self._failing:
                self._say(f"{error} The worker keeps trying.")
            self._failing = True
        else:
            if self._failing:
                self._say("The store can be used again.")
            self._failing = False

    def _claim(self, wanted: list[Wanted]) -> None:
        names = {one.id for one in wanted} | set(self._driving)
        self._backoffs = {name: backoff for name, backoff in self._backoffs.items() if name in names}
        ready = [one for one in wanted if one.id not in self._driving and not self._is_backing_off(one)]
        if not ready:
            return
        migrate(self._ledger.db)  # a worker lives long enough for another host to upgrade the schema under it
        # A stop or a revert takes no slot, so that a busy worker never stands between a user and Stop.
        self._start([one for one in ready if one.cleanup], len(ready), OwnerMode.CLEANUP_ONLY)
        busy = sum(mode is OwnerMode.UNTIL_BLOCKED for _, mode in self._driving.values())
        self._start([one for one in ready if not one.cleanup], self._slots - busy, OwnerMode.UNTIL_BLOCKED)

    def _is_backing_off(self, wanted: Wanted) -> bool:
        backoff = self._backoffs.get(wanted.id)
        return backoff is not None and backoff.wanted == wanted and time.monotonic() < backoff.until

    def _start(self, candidates: list[Wanted], limit: int, mode: OwnerMode) -> None:
        for wanted, lock in threads.claim_work(self._ledger, candidates, limit):
            self._driving[wanted.id] = asyncio.create_task(self._drive(wanted, lock, mode)), mode

    async def _drive(self, wanted: Wanted, lock: ThreadLock, mode: OwnerMode) -> None:
        """Owns a thread until its owner leaves. If this is cancelled, it first stops the run as `shutdown`."""
        try:
            self._controls.own(wanted.id, lock, mode)
            try:
                await self._controls.release(wanted.id, None)
            except asyncio.CancelledError:
                await self._controls.release(wanted.id, CauseCode.SHUTDOWN)
                raise
        except Exception as error:  # one thread's error must not end the others' runs
            lock.release()  # if it failed before it had an owner
            self._say(f"{wanted.id}: {error if isinstance(error, InterlockError) else repr(error)}")
        finally:
            last = self._backoffs.get(wanted.id)
            seconds = min(last.seconds * 2, _MAX_BACKOFF_S) if last and last.wanted == wanted else _POLL_S
            self._backoffs[wanted.id] = _Backoff(wanted, seconds, time.monotonic() + seconds)
            del self._driving[wanted.id]
            self._wakeup.notify()

    async def _leave(self) -> None:
        await asyncio.sleep(0)  # a task that is cancelled before its first step would keep its lock
        tasks = [task for task, _ in self._driving.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(StoreError):  # otherwise its missing heartbeat tells them
            threads.worker_left(self._ledger)
