"""`run --timeout`: a soft budget, a time to drain, and a backstop. Time spent waiting for a person is not counted."""

import time

from ..domain.causes import Cause, CauseCode
from ..domain.events import Notice
from ..domain.records import Run
from ..domain.states import Action, Hold, RunState
from ..ledger import calls, runs, stops
from ..work.context import Context

_OUT_OF_TIME = (CauseCode.TIMEOUT, CauseCode.DRAIN_TIMEOUT, CauseCode.RUN_TIMEOUT)


class Budget:
    def __init__(self) -> None:
        self._clock: tuple[str, float] | None = None
        """The run that is being timed, and when its budget ends."""

    def tend(self, ctx: Context, run: Run, *, idle: bool) -> float | None:
        """Returns how soon it wants to be called again."""
        if run.budget_s is None or run.state.over:
            return None
        if run.state is RunState.STOPPING:
            self._backstop(ctx, run)
            return None
        if self._clock is None or self._clock[0] != run.id:
            if idle:
                return None
            self._clock = run.id, time.monotonic() + run.budget_s
        left = self._clock[1] - time.monotonic()
        if left > 0 and not idle:
            return left
        drain_s = ctx.settings.drain_s
        with ctx.write() as tx:
            runs.set_budget(tx, run.id, max(left, 0))
            if left > 0:
                self._clock = None
            elif idle or left + drain_s <= 0:
                stops.accept_cancel(tx, run.id, Cause.of(CauseCode.TIMEOUT) if idle else self._cause(ctx))
                tx.control()
            elif run.hold is not Hold.DRAINING and runs.hold(tx, run.id, run.hold, Hold.DRAINING):
                tx.emit(
                    Notice(text=f"Time is up: nothing new starts, and what is in hand gets {drain_s:g} s to finish.")
                )
                tx.control()
        return left + drain_s if 0 < left + drain_s <= drain_s else None

    @staticmethod
    def _cause(ctx: Context) -> Cause:
        in_hand = [call for call in calls.in_flight(ctx.db, ctx.thread) if call.working]
        if any(call.action in (Action.SHELL, Action.REMOTE) for call in in_hand):
            return Cause.of(CauseCode.DRAIN_TIMEOUT, f"{in_hand[0].title} did not finish in time")
        waiting = in_hand or [
            call for call in calls.unanswered(ctx.db, ctx.thread) if call.action is not Action.DELEGATE
        ]
        return Cause.of(CauseCode.RUN_TIMEOUT, f"{waiting[0].title if waiting else 'the model request'} did not return")

    @staticmethod
    def _backstop(ctx: Context, run: Run) -> None:
        if run.cause and run.cause.code in _OUT_OF_TIME and run.receipt and run.receipt.survivors and not run.hurry:
            with ctx.write() as tx:
                stops.blame_hang(tx, run.id, "; ".join(run.receipt.survivors))
            ctx.bell.ring()
