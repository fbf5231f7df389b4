"""An owner whose main agent is driven by a graph in the caller's program, one node at a time."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from ..domain.records import MAIN
from ..domain.steps import Facts, Step, next_step
from .owner import Owner

if TYPE_CHECKING:
    from .engine import Engine

Work = Callable[["Engine"], Coroutine[Any, Any, None]]

_CALLER_S = 0.2
"""How long the caller's graph has to reach `cancel` or `revert`, before the owner runs that node for it."""


class HostedOwner(Owner):
    _attached, _idle, _idle_since = True, False, 0.0
    _work: tuple[Work, contextvars.Context] | None = None

    async def perform(self, work: Work) -> None:
        """Runs `work` as the main task, in the caller's context. Its errors end the run, as any node's do."""
        self._work, self._idle = (work, contextvars.copy_context()), False
        self.thread.wakeup.notify()
        self.finished.add_done_callback(self.thread.wakeup.notify)
        await self.thread.until(lambda: self._idle or self.finished.done())
        self.finished.remove_done_callback(self.thread.wakeup.notify)

    async def engine(self) -> "Engine":
        return await self._load_engine(graph=False)

    def detach(self) -> None:
        """The caller is done. The owner finishes any stop, stops the jobs, and releases the thread."""
        self._attached, self._work = False, None
        self.thread.wakeup.notify()

    def _may_drive(self) -> bool:
        return self._attached and super()._may_drive()

    def _should_enter(self, facts: Facts) -> bool:
        if self._work:
            return True
        if next_step(facts) not in (Step.CANCEL, Step.REVERT):
            return False
        if self._attached and not (self._idle and time.monotonic() > self._idle_since + _CALLER_S):
            self._poll_within(_CALLER_S)
            return False
        return super()._should_enter(facts)

    async def _enter(self, engine: "Engine") -> None:
        if self._work:
            (work, context), self._work = self._work, None
            await asyncio.create_task(work(engine), context=context)
        elif (step := next_step(self.thread.fresh_facts(MAIN))) in (Step.CANCEL, Step.REVERT):
            await engine.run_node(step)

    def _should_stay(self, facts: Facts) -> bool:
        if not self._idle:
            self._idle, self._idle_since = True, time.monotonic()
            self.thread.wakeup.notify()
        return super()._should_stay(facts) or (self._attached and not facts.thread.deleting)
