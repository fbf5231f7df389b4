"""The one path of every control: record it in the ledger, then become the thread's owner or wait for its owner."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import BusyError, InterlockError, StoreUnavailableError, UnknownIdError
from ..domain.events import Event
from ..domain.records import Grants, Status, Thread
from ..domain.settings import Settings
from ..domain.states import ApproveMode, OwnerMode
from ..ledger import threads
from ..ledger.locks import ThreadLock, is_locked, of_draft, try_lock
from ..ledger.owned import OwnedThread
from ..ledger.status import status
from ..ledger.store import Ledger, Tx
from .config import HarnessConfig
from .feed import Feed
from .inputs import LAST
from .slow_imports import Driver
from .staleness import Staleness
from .upkeep import Upkeep, publish_needs

if TYPE_CHECKING:
    from .owner import Owner

log = logging.getLogger(__name__)

Record = Callable[[Tx], object]

_FROZEN_S = 2.0
"""After this long without an answer to a stop, its sender stops the commands itself."""
_SILENT_S = 10.0


def being_tried(thread: Thread) -> BusyError:
    return BusyError(f"You are trying the draft of thread {thread.id}, in a shell or a command. End that first.")


class Controls:
    """One process's connection to the store, and the threads that it owns."""

    def __init__(self, config: HarnessConfig, driver: Driver, on_event: Callable[[Event], None] | None = None) -> None:
        self.config, self.driver, self._on_event = config, driver, on_event
        self.owners: dict[str, Owner] = {}
        self._failures: dict[str, BaseException] = {}
        self._feed: Feed | None = None
        self.upkeep, self.staleness = Upkeep(driver), Staleness()
        self.draft_faults: dict[str, tuple[float, str]] = {}
        """By workspace, when a probe last found that commands cannot run in a draft, and why."""
        if config.settings.debug:
            from . import debug_log

            debug_log.start(config.settings)

    async def submit(
        self,
        name: str,
        record: Record,
        *,
        mode: OwnerMode | None = None,
        lock: ThreadLock | None = None,
        done: Callable[[], object] = lambda: True,
        follow: bool = True,
        reason: str | None = None,
    ) -> bool:
        """Records a control, and returns once an owner has acknowledged it and `done` holds, or none can be reached.

        With `mode`, this process becomes the owner if there is none, and returns True; with `follow` it then waits
        until it has released the thread. `reason` is given to a run that turns out to have lost its owner.
        """
        ledger = self.ledger
        with self.listening(name):
            if mode and not lock:
                lock = self.try_lock(threads.get(ledger.db, name))
            claimed = lock and self._claim(name, lock, reason)
            try:
                with ledger.write(name) as tx:
                    record(tx)
                    control = tx.control()
                log.debug("%s: control %d recorded", name, control)
            except Exception:
                if lock and claimed:  # the claim may have found a dead owner's work, which still has to be stopped
                    with suppress(InterlockError):
                        await self.wait_for(self._start_owner(claimed, lock, OwnerMode.CLEANUP_ONLY))
                raise
            if name in self.owners:
                self.owners[name].thread.refresh()
            if mode and lock and claimed:
                owner = self._start_owner(claimed, lock, mode)
            elif follow or mode is not OwnerMode.CLEANUP_ONLY:
                owner = await self._reach_owner(name, control, mode, done)
            else:
                owner = None
            if owner and follow:
                await self.wait_for(owner)
        return owner is not None

    async def _reach_owner(
        self, name: str, control: int, mode: OwnerMode | None, done: Callable[[], object]
    ) -> "Owner | None":
        """Returns an owner only if the thread's lock came free first, and this process took it."""
        ledger, cleanup = self.ledger, mode is OwnerMode.CLEANUP_ONLY
        began = heard = time.monotonic()
        frozen_at = began + _FROZEN_S if cleanup else None
        for delay in chain([0.003] * 100, [0.02] * 100, repeat(0.1)):  # most owners answer within milliseconds
            try:
                thread, heard = threads.find(ledger.db, name), time.monotonic()
                self.feed.catch_up(name, thread and thread.last_event)
                if thread is None or (thread.acknowledged >= control and done()):
                    break
                local, unanswered = thread.host == ledger.host, thread.acknowledged < control
                if not threads.has_owner(ledger, thread) and (local or not thread.worker_heard):
                    if mode is None or not local:
                        break
                    if lock := self.try_lock(thread):
                        return self.own(name, lock, mode)
                if not local and thread.owner is None and (not cleanup or done()):
                    break  # it is recorded, and a worker takes it once it has a free slot
                if local and unanswered and frozen_at and heard > frozen_at and thread.run:
                    frozen_at = None
                    from .frozen import stop_for_frozen_owner

                    await stop_for_frozen_owner(self.settings, ledger, name, thread.run)
                silent = unanswered or (ledger.db.shared and not thread.owner_heard)
                if silent and heard - began > _SILENT_S + self.settings.grace_s:
                    break
            except StoreUnavailableError:
                if time.monotonic() - heard > self.settings.database_grace_s:
                    raise
            await asyncio.sleep(delay)
        return None

    def try_lock(self, thread: Thread) -> ThreadLock | None:
        """Only the workspace's host can own a thread."""
        return try_lock(self.ledger.home, thread.id) if thread.host == self.ledger.host else None

    def refuse_if_tried(self, thread: Thread) -> None:
        if thread.draft and is_locked(self.ledger.home, of_draft(thread.draft)):
            raise being_tried(thread)

    def own(self, name: str, lock: ThreadLock, mode: OwnerMode) -> "Owner":
        with self.listening(name):
            return self._start_owner(self._claim(name, lock), lock, mode)

    def _claim(self, name: str, lock: ThreadLock, reason: str | None = None) -> OwnedThread:
        try:
            self.config.refuse_inside_try(threads.get(self.ledger.db, name).workspace)
            return OwnedThread(self.ledger, name, self.settings, self.feed.show, reason)
        except BaseException:
            lock.release()
            raise

    def _start_owner(self, thread: OwnedThread, lock: ThreadLock, mode: OwnerMode) -> "Owner":
        from .hosted import HostedOwner
        from .owner import Owner

        def on_exit() -> None:
            if self.owners.get(thread.id) is owner:
                del self.owners[thread.id]
            stop_listening()

        def keep_failure(finished: "asyncio.Future[None]") -> None:
            if failure := finished.exception():
                self._failures[thread.id] = failure

        stop_listening = self._listen(thread.id)
        try:
            kind = HostedOwner if mode is OwnerMode.HOSTED else Owner
            owner = kind(
                self.config, self.feed, thread, lock, mode, driver=self.driver, clean_up=self.clean_up, on_exit=on_exit
            )
        except BaseException:
            stop_listening()
            lock.release()
            raise
        self.owners[thread.id] = owner
        self._failures.pop(thread.id, None)
        owner.finished.add_done_callback(keep_failure)
        if mode is not OwnerMode.CLEANUP_ONLY:
            self.upkeep.start_if_due(self.ledger, self.settings)
        return owner

    @staticmethod
    async def wait_for(owner: "Owner") -> None:
        """If the caller is cancelled, the run is too, and the caller still waits for the confirmation."""
        try:
            await asyncio.shield(owner.finished)
        except asyncio.CancelledError:
            owner.close(Cause.of(CauseCode.CANCELLED_BY_USER))
            with suppress(InterlockError):
                await asyncio.shield(owner.finished)
            raise

    async def clean_up(self, name: str) -> None:
        """Finishes a stop or a revert that has no owner."""
        if lock := self.try_lock(threads.get(self.ledger.db, name)):
            await asyncio.shield(self.own(name, lock, OwnerMode.CLEANUP_ONLY).finished)

    async def release(self, name: str, cause: CauseCode | None) -> None:
        """Waits until this process no longer owns the thread, and raises the error that ended its ownership."""
        if owner := self.owners.get(name):
            if cause:
                owner.close(Cause.of(cause))
            await asyncio.wait([owner.finished])
        if failure := self._failures.pop(name, None):
            raise failure

    def holds(self, name: str) -> bool:
        owner = self.owners.get(name)
        return owner is not None and owner.mode is OwnerMode.UNTIL_CLOSED and not owner.leaving

    def thread(self, name: str) -> Thread:
        """Also takes the name `last`."""
        if name != LAST:
            return threads.get(self.ledger.db, name)
        if latest := threads.latest(self.ledger, self.config.here(), 1):
            return latest[0]
        cause, advice = f"{self.config.here()} has no thread yet.", [Advice(Do.START)]
        if gone := [one for one in threads.latest(self.ledger, None, 20) if self._has_lost_its_workspace(one)]:
            cause += f" If this folder was {gone[0].workspace}, name its thread, {gone[0].id}."
            advice.insert(0, Advice(Do.NAME_WORKSPACE, "."))
        if self.ledger.db.shared:
            advice.insert(0, Advice(Do.LIST_THREADS))
        raise UnknownIdError(cause, advice=advice)

    def _has_lost_its_workspace(self, thread: Thread) -> bool:
        return thread.host == self.ledger.host and not os.path.isdir(thread.workspace)

    def status(self, name: str, run: str | None = None) -> Status:
        found = status(self.ledger, name, run, self._mode_of)
        found = replace(found, grants=self._all_grants(found))
        return replace(found, pending=self.staleness.marked(self.ledger, found.pending)) if found.pending else found

    def _all_grants(self, found: Status) -> Grants:
        """Adds the repository's, and the network. A flag says nothing about a thread that another process drives."""
        thread = threads.find(self.ledger.db, found.thread)
        if thread is None:
            return found.grants
        flag = self.config.flags.allow_network if thread.id in self.owners or not thread.owner else None
        choices = (flag, thread.options.allow_network, self.settings.defaults.allow_network)
        network = next((one for one in choices if one is not None), False) and found.mode is not ApproveMode.PLAN
        if thread.host != self.ledger.host or not (self.settings.home / "grants").is_dir():
            return replace(found.grants, network=network)
        from ..tools.grants import RepositoryGrants

        kept = RepositoryGrants(self.settings, Path(thread.workspace)).in_force()
        return replace(found.grants, repository=tuple(kept), network=network)

    def _mode_of(self, thread: Thread) -> ApproveMode | None:
        """A flag says nothing about a thread that another process drives."""
        flag = self.config.mode_flag(thread.options) if thread.id in self.owners or not thread.owner else None
        return flag or thread.options.approve or self.settings.defaults.approve

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def ledger(self) -> Ledger:
        return self.feed.ledger

    @property
    def feed(self) -> Feed:
        """Opens the store when it is first needed."""
        self._feed = self._feed or Feed(Ledger(self.settings.home, self.settings.database_url))
        return self._feed

    def _listen(self, name: str) -> Callable[[], None]:
        return self.feed.listen(name, self._on_event) if self._on_event else lambda: None

    @contextmanager
    def listening(self, name: str) -> Generator[None]:
        stop_listening = self._listen(name)
        try:
            yield
        finally:
            self.feed.catch_up(name)
            stop_listening()

    async def aclose(self) -> None:
        owners = list(self.owners.values())
        for owner in owners:
            owner.close(Cause.of(CauseCode.SHUTDOWN))
        await asyncio.gather(*(asyncio.shield(owner.finished) for owner in owners), return_exceptions=True)
        self.upkeep.close()
        if self._feed and not self.owners:  # an owner that is still here waits for a tool that will not stop
            publish_needs(self._feed.ledger, self.settings)
            self._feed.ledger.close()
            self._feed = None
