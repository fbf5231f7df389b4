"""An owner's access to its thread: fenced writes, the current facts, and waiting for them to change."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from ..domain.causes import Cause
from ..domain.errors import AbortedError, OwnershipLostError
from ..domain.events import Event, Notice
from ..domain.masks import Masks
from ..domain.messages import Image
from ..domain.records import MAIN, Call, Run
from ..domain.settings import Settings
from ..domain.states import CallState, JobKind
from ..domain.steps import Facts
from ..domain.tasks import Wakeup, first_of
from . import calls, facts, fences, lifecycle, runs
from .store import Ledger, Tx, random_id

T = TypeVar("T")


class OwnedThread:
    def __init__(
        self, ledger: Ledger, name: str, settings: Settings, show: Callable[[Event], None], reason: str | None = None
    ) -> None:
        """Records this process as the owner. Lock the thread first. `reason` is given to a dead owner's lost run."""
        self.ledger, self.db, self.id, self.settings = ledger, ledger.db, name, settings
        self.token, self.wakeup = random_id("o", 12), Wakeup()
        self.hosted = False
        """A graph in the caller's program drives the main agent, and its resume values decide requests."""
        self.masks = Masks(settings.secrets)
        """Replaced whenever more secrets are known."""
        self._show = show
        self._facts: dict[str, Facts] = {}
        self._said: set[str] = set()
        with ledger.write(name) as tx:
            lifecycle.take_over(tx, self.token, reason)
            self._taken_over, self._latest_run = runs.find(tx.db, tx.run), tx.run

    @property
    def generation(self) -> int:
        """Of the latest run, as it was when this owner got it. The fences refuse any other."""
        run = self._taken_over
        return run.generation if run and run.id == self._latest_run else 1

    @contextmanager
    def write(self) -> Generator[Tx]:
        """Raises `OwnershipLostError` if another owner has replaced this one."""
        try:
            with self.ledger.write(self.id, owner=self.token) as tx:
                self._facts, self._latest_run = {}, tx.run
                yield tx
        finally:
            self._facts = {}

    def facts(self, agent: str = MAIN) -> Facts:
        """Read again after each write of this owner's, and after each `refresh`."""
        known = self._facts
        if agent not in known:
            if (found := facts.find(self.db, self.id, agent)) is None:
                raise OwnershipLostError(f"Thread {self.id} was deleted.")
            known[agent], self._latest_run = found, found.thread.run
        return known[agent]

    def fresh_facts(self, agent: str = MAIN) -> Facts:
        self._facts = {}
        return self.facts(agent)

    def refresh(self) -> None:
        """Call it when someone else may have written a control. Everything that waits then checks again."""
        self._facts = {}
        self.wakeup.notify()

    def stopped(self, agent: str = MAIN) -> bool:
        return self.facts(agent).stopped

    def halted(self, agent: str) -> bool:
        return self.facts(agent).halted

    def call(self, call: Call) -> Call:
        """The call as it is now."""
        return self.facts(call.agent).call(call.id) or calls.get(self.db, call.id)

    def run_of(self, call: Call) -> Run:
        """The call's run as it is now. A job's may be an earlier one."""
        latest = self.facts().run
        return latest if latest.id == call.run else runs.get(self.db, call.run)

    def admit(self, run: str, agent: str) -> None:
        """Raises `AbortedError` unless a model request may start."""
        if not fences.admits(self.db, run, agent, self.generation):
            raise AbortedError

    def dispatch(self, *stage: Call, snapshot: str | None = None) -> bool:
        """Also true for calls that were dispatched before, so use it only for those that may be entered twice."""
        if all(call.state is CallState.RUNNING for call in stage):
            return True
        with self.write() as tx:
            return fences.dispatch(tx, [call.id for call in stage], self.generation, snapshot=snapshot)

    def commit(
        self,
        call: Call,
        state: CallState,
        text: str,
        *,
        cause: Cause | None = None,
        exit_status: int | None = None,
        job: JobKind | None = None,
        images: Sequence[Image] = (),
    ) -> bool:
        """Gives a dispatched call its result. False if a cancel came first. `images` must be in the blob store."""
        with self.write() as tx:
            text = self.masked(text)
            committed = fences.commit_result(
                tx, call.id, self.generation, state, text, cause=cause, exit_status=exit_status, job=job
            )
            if committed and images:
                calls.set_images(tx, call.id, images)
        return committed

    def masked(self, text: str) -> str:
        """The text as the model may get it."""
        return self.masks.masked(text)

    def show(self, delta: Event) -> None:
        """Sends an event that is not stored to this process's front ends."""
        self._show(replace(delta, thread=self.id))

    def say(self, text: str) -> None:
        with self.write() as tx:
            tx.emit(Notice(text=self.settings.masked(text)))

    def say_once(self, *texts: str, key: str | None = None) -> None:
        """For faults in the set-up, which a chat should not repeat. `key` identifies a text whose figures vary."""
        for text in texts:
            if (key or text) not in self._said:
                self._said.add(key or text)
                self.say(text)

    async def until(self, condition: Callable[[], object], *, timeout: float | None = None) -> bool:
        """Checks the condition at each wake-up. False if the time ran out first."""
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while True:
            woken = self.wakeup.listen()
            if condition():
                return True
            if deadline is not None and loop.time() >= deadline:
                return False
            await first_of(woken, timeout=None if deadline is None else deadline - loop.time())

    async def run_cancellable(self, interrupted: Callable[[], object], work: Awaitable[T]) -> T:
        """Does the work, or cancels it and raises `AbortedError`. A result that is there already wins."""
        task = asyncio.ensure_future(work)
        try:
            while True:
                woken = self.wakeup.listen()
                if task.done():
                    return task.result()
                if interrupted():
                    task.cancel()
                    await asyncio.wait([task])  # so that a request is closed before anyone says that it is
                    if task.cancelled() or task.exception():
                        raise AbortedError
                else:
                    await first_of(task, woken)
        finally:
            if not task.cancel() and not task.cancelled():
                task.exception()
