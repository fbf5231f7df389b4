"""Takes the next calls of a reply, checks and previews them, and saves the proposal. Nothing runs here."""

from contextlib import suppress

from ...domain.errors import AbortedError
from ...domain.records import APPLY_DRAFT
from ...domain.states import Action
from ...domain.steps import Facts
from ...ledger import drafts
from ..context import Context
from ..draft import offering
from . import staging


async def stage(ctx: Context, facts: Facts) -> None:
    with suppress(AbortedError):
        first = facts.unanswered[0]
        proposed = await (offering.stage if first.tool == APPLY_DRAFT else staging.propose)(ctx, facts)
        # A command that runs for real must find the draft's changes in the workspace.
        for_real = proposed.action is Action.SHELL and proposed.confinement is None
        needs_the_draft = for_real and facts.thread.draft and not drafts.applied_since(ctx.db, first)
        if not (needs_the_draft and await offering.offer_if_changed(ctx, facts)):
            await staging.save(ctx, facts, proposed)
