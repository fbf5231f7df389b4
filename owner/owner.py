"""The one process that drives a thread. It decides when to enter the graph, and when to release the thread."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from ..domain.causes import Cause
from ..domain.errors import OwnershipLostError, StoreError, StoreUnavailableError
from ..domain.records import MAIN
from ..domain.states import OwnerMode, RunState
from ..domain.steps import Facts, Step, next_step
from ..domain.tasks import cancel_and_wait, first_of, start_thread
from ..ledger import changes, lifecycle, locks, stops, threads
from ..ledger.locks import ThreadLock
from ..ledger.owned import OwnedThread
from . import faults
from .budget import Budget
from .config import HarnessConfig
from .feed import Feed
from .slow_imports import Driver, preload

if TYPE_CHECKING:
    from ..tools.mcp.config import ServerState
    from .engine import Engine

log = logging.getLogger(__name__)

_POLL_S = 1.0
_RETRY_STOP_S = 2.0
_UNWIND_S = 5.0
"""How long a node may take to notice a cancel before the graph is entered again at `cancel`."""


class Owner:
    def __init__(
        self,
        config: HarnessConfig,
        feed: Feed,
        thread: OwnedThread,
        lock: ThreadLock,
        mode: OwnerMode,
        *,
        driver: Driver,
        clean_up: Callable[[str], Awaitable[None]],
        on_exit: Callable[[], None],
    ) -> None:
        """Starts at the caller's next `await`. `clean_up` finishes another thread's stop if that has no owner."""
        self.thread, self.mode, thread.hosted = thread, mode, mode is OwnerMode.HOSTED
        self.leaving = False
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done when the thread is released, or when someone has given up on a stop that cannot be confirmed."""
        self._config, self._feed, self._lock, self._clean_up = config, feed, lock, clean_up
        self._driver = driver
        self._engine: Engine | None = None
        self._has_graph = False
        self._budget = Budget(thread)
        self._main: asyncio.Task[None] | None = None
        """The main agent's invocation of the graph."""
        self._closing: Cause | None = None
        self._heartbeat_at = self._retry_stop_at = self._poll_at = time.monotonic()
        self._unwind_by: float | None = None
        self._has_abandoned_runs = bool(changes.abandoned_watches(thread.db, thread.id))
        self._task = asyncio.create_task(self._own(on_exit))

    def close(self, cause: Cause) -> None:
        """Releases the thread. A run that is working is cancelled first; one that waits for a person is left so."""
        self._closing = self._closing or cause
        self.thread.wakeup.notify()

    def server_states(self) -> "Mapping[str, ServerState]":
        return self._engine.provider.server_states() if self._engine else {}

    async def _own(self, on_exit: Callable[[], None]) -> None:
        thread, failure = self.thread, None
        log.debug("%s: owned as %s", thread.id, self.mode)
        with locks.listening(thread.ledger.home, thread.id, thread.refresh):
            try:
                thread.ledger.relay_wake_ups()
                await self._serve()
            except (Exception, asyncio.CancelledError) as error:
                failure = error  # the owner's name stays in the ledger, so that its successor knows to take over
            try:
                await cancel_and_wait(self._main)
                if self._engine:
                    await self._engine.aclose()
                if failure is None:
                    self._sign_off()
            except (Exception, asyncio.CancelledError) as error:
                failure = failure or error
        self.leaving = True
        self._lock.release()
        log.debug("%s: released", thread.id, exc_info=failure)
        on_exit()
        if not self.finished.done():
            self.finished.set_exception(failure) if isinstance(failure, Exception) else self.finished.set_result(None)

    async def _serve(self) -> None:
        while True:
            if time.monotonic() >= self._poll_at:  # a wake-up can be lost, so everything also checks now and then
                self._poll_at = time.monotonic() + _POLL_S
                self.thread.refresh()
            woken = self.thread.wakeup.listen()
            try:
                if self._step():
                    return
            except StoreUnavailableError:
                await faults.wait_for_database(self.thread, self._reconnect, gives_up=lambda: self._closing)
            except OwnershipLostError:
                raise
            except Exception as error:
                await self._end_run_for(error)
            else:
                await first_of(woken, timeout=max(self._poll_at - time.monotonic(), 0))

    def _poll_within(self, seconds: float | None) -> None:
        self._poll_at = min(self._poll_at, time.monotonic() + (seconds or _POLL_S))

    def _step(self) -> bool:
        """Handles one wake-up: controls, the budget, then the graph. True when it is time to release the thread."""
        thread = self.thread
        if self._engine:
            self._engine.poll_tasks(start_sub_agents=self._may_drive())
        self._acknowledge_controls()
        self._collect_main()
        if self._engine and self.mode is not OwnerMode.CLEANUP_ONLY:
            self._poll_within(self._budget.check(thread.facts()))
        if self._closing and self._main and thread.facts().reverting:
            with thread.write() as tx:
                lifecycle.withdraw_revert(tx)
        facts = thread.facts()
        if self._closing and facts.working and self._may_drive():
            with thread.write() as tx:
                stops.accept_cancel(tx, facts.run.id, self._closing)
                tx.control()
            thread.wakeup.notify()
        elif self._main:
            self._cancel_main_if_stuck(self._main, facts)
        elif (enter := self._should_enter(facts)) or self._has_abandoned_runs or (facts.in_flight and not self._engine):
            self._main = asyncio.create_task(self._advance(enter=enter))
            self._main.add_done_callback(thread.wakeup.notify)
        else:
            return not self._should_stay(facts) and self._leave()
        return False

    def _may_drive(self) -> bool:
        drives = self.mode is not OwnerMode.CLEANUP_ONLY and not self.leaving
        return drives and self._config.can_drive(self.thread.facts().thread.options)

    def _should_enter(self, facts: Facts) -> bool:
        """Whether the graph has something to do that this owner may do."""
        match next_step(facts):
            case Step.REVERT:
                return True
            case Step.CANCEL:
                returned = self._engine and self._engine.ctx.in_flight.code_has_returned()
                return returned or time.monotonic() >= self._retry_stop_at
            case Step.END | Step.REVIEW:
                return False
            case _ if not self._may_drive() or self._closing or facts.thread.deleting:
                return False
            case Step.NEXT_RUN:
                with self.thread.write() as tx:
                    return lifecycle.begin_run(tx, None) is not None
            case _:
                return not facts.waits_for_person

    async def _advance(self, *, enter: bool) -> None:
        only_reverts = self._only_reverts(self.thread.facts())
        engine = await self._load_engine(graph=not only_reverts)
        if self._has_abandoned_runs:
            self._has_abandoned_runs = False  # once, so that a slow scan cannot delay a stop twice
            await engine.scan_abandoned_runs()
        if enter:
            await (engine.run_node(Step.REVERT) if only_reverts else self._enter(engine))

    def _only_reverts(self, facts: Facts) -> bool:
        """A completed run has no interrupt to resume, so its undo need not wait for LangGraph to be imported."""
        settled = facts.state is RunState.COMPLETED and not facts.in_flight
        return settled and self.mode is OwnerMode.CLEANUP_ONLY and next_step(facts) is Step.REVERT

    async def _enter(self, engine: "Engine") -> None:
        await engine.advance(MAIN)

    async def _load_engine(self, *, graph: bool = True) -> "Engine":
        if self._engine is None or (graph and not self._has_graph):
            await start_thread(partial(preload, self._driver if graph else None))
            self._has_graph = graph
        if self._engine is None:
            from .engine import Engine

            self._engine = Engine(self._config, self.thread, self.mode, self._driver, self._clean_up)
            self.thread.wakeup.notify()
        return self._engine

    def _acknowledge_controls(self) -> None:
        """Also sends the heartbeat, and finds out if another owner has replaced this one."""
        thread, facts = self.thread, self.thread.facts()
        beat = thread.db.shared and time.monotonic() >= self._heartbeat_at
        if beat or facts.thread.owner != thread.token or self._can_act_on_controls(facts):
            with thread.write() as tx:
                threads.set_owner(tx, thread.token)
                if self._can_act_on_controls(thread.facts()):
                    threads.acknowledge(tx)
                    self._retry_stop_at = 0
            self._heartbeat_at = time.monotonic() + threads.HEARTBEAT_S
            thread.wakeup.notify()
        self._feed.catch_up(thread.id, thread.facts().thread.last_event)

    def _can_act_on_controls(self, facts: Facts) -> bool:
        """A control that is not acknowledged is left to its sender or to a worker."""
        if facts.thread.controls == facts.thread.acknowledged or self.leaving:
            return False
        needs_model = facts.thread.start_next or facts.compact or facts.state is RunState.RUNNING
        return self._may_drive() or not needs_model

    def _collect_main(self) -> None:
        if (main := self._main) and main.done():
            run = self.thread.facts().latest_run
            unconfirmed = not main.cancelled() and run and run.receipt and run.receipt.survivors
            self._retry_stop_at = time.monotonic() + (_RETRY_STOP_S if unconfirmed else 0)
            self._main = None  # only now, so that an outage just above does not drop its outcome
            if not main.cancelled():
                main.result()

    def _cancel_main_if_stuck(self, main: "asyncio.Task[None]", facts: Facts) -> None:
        if facts.waits_for_person and not facts.asked:
            current = next(iter(facts.unanswered), None)
            if facts.blocked or (current and current.in_flight and not current.working):
                main.cancel()  # it waits for a sub-agent that waits for a person, and its node can be entered again
        receipt = facts.run.receipt if facts.state is RunState.STOPPING else None
        if receipt is None or receipt.stop_requested_at or self._engine is None:
            self._unwind_by = None
        elif self._unwind_by is None:
            self._unwind_by = time.monotonic() + _UNWIND_S + self._config.settings.grace_s
        elif time.monotonic() >= self._unwind_by:
            self._unwind_by = None
            main.cancel()

    def _should_stay(self, facts: Facts) -> bool:
        if facts.state is RunState.STOPPING and self._engine and self._engine.ctx.in_flight.has_running_code():
            if (facts.run.hurry or self._closing) and not self.finished.done():
                self.finished.set_result(None)
            self._poll_within(0.2)
            return True
        if self.leaving or self._closing or facts.thread.deleting:
            return False
        running = facts.state is RunState.RUNNING
        return self.mode is OwnerMode.UNTIL_CLOSED or (self.mode is OwnerMode.UNTIL_DONE and running)

    def _leave(self) -> bool:
        """Stops the jobs. True once they have ended."""
        if not self.leaving:
            if self._engine:
                self._engine.stop_jobs()
            self.leaving = True  # only now, so that it is tried again if the database was out of reach
        return self._engine is None or self._engine.jobs_closed()

    def _sign_off(self) -> None:
        with self.thread.write() as tx:
            facts = self.thread.facts()
            if not facts.working or facts.thread.controls != facts.thread.acknowledged:
                lifecycle.sign_off(tx)  # otherwise the run was orphaned when this owner found it, and still is

    def _reconnect(self) -> None:
        with self.thread.write() as tx:
            threads.set_owner(tx, self.thread.token)
        if self._engine:
            self._engine.release_stale_locks()

    async def _end_run_for(self, error: Exception) -> None:
        """Ends the run with the error as its cause. If the ledger does not allow that, the error ends this owner."""
        log.debug("%s: the graph raised", self.thread.id, exc_info=error)
        await cancel_and_wait(self._main)
        self._main = None
        try:
            with self.thread.write() as tx:
                ended = faults.end_run(tx, self.thread, error)
        except StoreError:
            ended = False
        if not ended:
            raise error
