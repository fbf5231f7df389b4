"""Applies the bytes that were approved, and no others. Edits in a draft go to the draft."""

from contextlib import suppress

from ...domain.errors import AbortedError
from ...domain.steps import Facts
from .. import locking
from ..context import Context
from ..draft import drafting
from . import writing


async def write(ctx: Context, facts: Facts) -> None:
    with suppress(AbortedError):
        place = drafting.lock_name(ctx) if facts.stage[0].drafted else facts.run.workspace
        lock = await locking.lock_workspace(ctx, place, lambda: ctx.thread.stopped(facts.agent))
        try:
            await writing.write_stage(ctx, facts.run, facts.stage)
        finally:
            lock.release()
