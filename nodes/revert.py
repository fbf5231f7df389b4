"""Takes back what a person chose to take back, and never what someone changed since."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from ..domain.errors import AbortedError
from ..domain.steps import Facts
from ..domain.tasks import start_thread
from ..effects import progress
from ..effects.undo import revert_order, revert_plan
from ..ledger import inbox, reverts, rewinds, runs, threads
from ..ledger.reverts import Kind, Order
from ..workspace import checkouts
from ..workspace.writes import Written
from . import workspace_lock
from .context import Context
from .tools.operations import compensate_all

_JOBS_END_S = 15.0


async def revert(ctx: Context, facts: Facts) -> None:
    with suppress(AbortedError):  # it was withdrawn before it began
        while order := reverts.open_order(ctx.db, ctx.thread.id):
            if order.kind in (Kind.HIDE, Kind.UNHIDE):
                _change_conversation(ctx, order)
            else:
                await _carry_out(ctx, order)


def _change_conversation(ctx: Context, order: Order) -> None:
    ctx.histories.clear()
    with ctx.thread.write() as tx:
        if reverts.get(tx.db, tx.thread, order.seq) is None:
            raise AbortedError
        rewinds.hide(tx, order) if order.kind is Kind.HIDE else rewinds.unhide(tx, order)


async def _carry_out(ctx: Context, order: Order) -> None:
    thread, blobs = ctx.thread, ctx.recorder.blobs
    workspace, after_crash = runs.get(ctx.db, order.run).workspace, order.steps is not None
    if order.kind is Kind.ROLLBACK:
        await _wait_for_jobs(ctx, order.run)
    lock = await workspace_lock.lock_workspace(ctx, workspace, lambda: not thread.facts().reverting)
    try:
        if not after_crash:
            job = threads.live_job(thread.ledger, thread.ledger.host, workspace)
            order = await revert_order.record_intent(
                thread, blobs, order, refusal=job and f"job {job} is running in this workspace"
            )
        steps, done = order.steps or (), Written()
        write = partial(revert_plan.write, Path(workspace), blobs, steps, done, after_crash=after_crash)
        with progress.reported(thread, lambda: f"Reverting: {len(done.applied):,} paths so far."):
            await ctx.in_flight.change_files("a revert", write)
        now = await start_thread(lambda: checkouts.holding(Path(workspace), (change.path for change in done.applied)))
    finally:
        lock.release()
    revert_order.finish(thread, order, done, await compensate_all(ctx, order), now)


async def _wait_for_jobs(ctx: Context, run: str) -> None:
    """Those of a run that had ended before its rollback are still being stopped. The model is not told of their end."""
    thread = ctx.thread
    await thread.until(
        lambda: not any(job.run == run and job.stop for job in thread.facts().in_flight),
        timeout=ctx.settings.grace_s + _JOBS_END_S,
    )
    with thread.write() as tx:
        inbox.drop_notices(tx, run=run)
