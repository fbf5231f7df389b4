"""Waits for a person to keep or revert what a stopped run changed."""

from ..domain.steps import Facts
from ..ledger import requests
from .approve import wait_for
from .context import Context


async def review(ctx: Context, facts: Facts) -> None:
    thread = ctx.thread
    if pending := requests.pending(thread.db, thread.id):
        wait_for(thread, pending, facts.agent)
