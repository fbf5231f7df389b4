"""Carries out reads, jobs, waits, sub-agents and remote calls."""

from ...domain.states import Action
from ...domain.steps import Facts
from ..context import Context
from .delegate import delegate
from .job import job
from .read import read
from .remote import remote
from .wait import wait


async def tools(ctx: Context, facts: Facts) -> None:
    match facts.stage[0].action:
        case Action.READ:
            await read(ctx, facts)
        case Action.JOB:
            await job(ctx, facts)
        case Action.WAIT:
            await wait(ctx.thread, facts)
        case Action.DELEGATE:
            await delegate(ctx.thread, facts)
        case _:
            await remote(ctx, facts)
