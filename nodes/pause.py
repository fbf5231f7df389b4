"""Pauses a run that may start nothing new, once its calls in the foreground have finished."""

from ..domain.causes import Cause, CauseCode
from ..domain.states import Pause
from ..domain.steps import Facts
from ..ledger import runs, stops
from .context import Context


async def pause(ctx: Context, facts: Facts) -> None:
    from langgraph.types import interrupt

    thread = ctx.thread

    def is_paused() -> bool:
        return thread.halted(facts.agent) and not thread.stopped(facts.agent)

    # Another agent of this run may still have a call in the foreground.
    await thread.until(lambda: not is_paused() or not any(call.working for call in thread.facts().in_flight))
    with thread.write() as tx:
        if thread.facts().run.pause is Pause.DRAINING:
            stops.accept_cancel(tx, facts.run.id, Cause.of(CauseCode.TIMEOUT))
        runs.set_pause(tx, facts.run.id, Pause.PAUSING, Pause.PAUSED)
    thread.wakeup.notify()
    while is_paused():
        interrupt({"kind": "pause"})
