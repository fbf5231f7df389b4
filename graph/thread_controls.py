"""`status`, `stop` and `revert` for a thread that a caller's graph drives. They block, and work from any process."""

from collections.abc import Awaitable, Callable, Sequence

from ..domain.causes import Cause, CauseCode
from ..domain.records import Status
from ..domain.states import RequestKind
from ..effects.undo import orders
from ..owner import inputs, reviews, stop_controls
from ..owner.config import HarnessConfig
from ..owner.controls import Controls
from . import background, driver


class ThreadControls:
    harness_config: HarnessConfig

    def status(self, thread: str) -> Status:
        """The thread's run, its pending request, its effects with their diffs, and the receipt of a stop."""
        return self._control(thread, lambda controls, name: reviews.with_diffs(controls, controls.status(name)))

    def stop(self, thread: str, *, reason: str | None = None) -> Status:
        """Stops the run, and returns once the receipt is complete."""
        why = Cause.of(CauseCode.CANCELLED_BY_USER, inputs.reason(self.harness_config.settings, reason))
        return self._control(thread, lambda controls, name: stop_controls.cancel(controls, name, why))

    def revert(self, thread: str, paths: Sequence[str] = ()) -> Status:
        """Reverts the named paths, or else all of a pending review, or else the latest run that changed something."""
        named = [paths] if isinstance(paths, str) else paths

        async def revert(controls: Controls, name: str) -> Status:
            await reviews.clean_up_first(controls, name)
            pending = controls.status(name).pending
            if not (named or (pending and pending.kind is RequestKind.REVIEW)):
                return await reviews.undo(controls, name, None)
            return await reviews.submit(
                controls, name, lambda ledger, tx: orders.review(ledger, tx, keep_all=False, revert=named)
            )

        return self._control(thread, revert)

    def _control(self, thread: str, act: Callable[[Controls, str], Awaitable[Status]]) -> Status:
        async def run() -> Status:
            controls = Controls(self.harness_config, driver)
            try:
                return await act(controls, controls.thread(str(thread)).id)
            finally:
                await controls.aclose()

        return background.submit(run()).result()
