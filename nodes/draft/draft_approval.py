"""Puts a draft up for approval, as one call that the graph's own `approve` and `write` carry out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.advice import Advice, Do, worded
from ...domain.causes import Cause, CauseCode
from ...domain.checks import Check
from ...domain.diffs import parse_diff, size_of
from ...domain.errors import AbortedError, StoreError
from ...domain.events import Notice
from ...domain.files import Change
from ...domain.records import APPLY_DRAFT, MAIN, Call, Run
from ...domain.secrets import holds_secrets
from ...domain.states import Action, CallState
from ...domain.steps import Facts, Step, next_step
from ...domain.tasks import start_thread
from ...domain.text import some_of
from ...effects import edits
from ...effects.draft import draft_runs, draft_views, evidence, merging, tries
from ...effects.draft.drafts import Draft, remove_draft
from ...effects.draft.merging import MergedDraft
from ...effects.draft.underlay import underlay_of
from ...ledger import calls, drafts, inbox, lifecycle, requests
from ...ledger import facts as ledger_facts
from ...ledger.changes import Proposal
from ...ledger.store import Tx
from ...workspace.diff import render
from ...workspace.git_layout import branch_of
from .. import endings
from ..context import Context
from ..shell import jobs
from ..stage.next_stage import Stage
from . import check_runs, draft_calls

_TOLD_CHARS = 20_000


async def offer_if_changed(ctx: Context, facts: Facts) -> bool:
    """False if there is nothing to approve. A draft with no changes is closed, unless something still works in it."""
    if facts.thread.draft is None:
        return False
    try:
        async with ctx.recorder.scanning:
            await draft_calls.settle(ctx, facts.run)
            draft = (await draft_calls.current(ctx, facts.run)).draft
    except AbortedError:
        return True
    except (StoreError, OSError) as error:
        await endings.fail(ctx, facts.run.id, facts.agent, CauseCode.DRAFT_ERROR, str(error))
        return True
    if not draft.state.has_changes:
        if note := draft_views.spared_note(draft.state):
            ctx.thread.say(note)
        with ctx.thread.write() as tx:
            _close_if_idle(ctx, tx)
        await remove_if_closed(ctx)
        return False
    working = [call for call in facts.in_flight if call.drafted and call.job and call.action is Action.SHELL]
    await jobs.stop(ctx, working, Cause.of(CauseCode.DRAFT_OFFERED))
    with ctx.thread.write() as tx:
        now = ctx.thread.facts(facts.agent)
        if not now.halted and (now.unanswered or not now.has_news):
            drafts.add_offer(tx, facts.run.id, facts.agent)
    return True


async def stage(ctx: Context, facts: Facts) -> Stage:
    """Merges in what the user has changed. Where that fails, the model hears of it, and nobody is asked yet."""
    run, call, blobs = facts.run, facts.unanswered[0], ctx.recorder.blobs
    try:
        async with ctx.recorder.scanning:
            await draft_calls.settle(ctx, run)
            live = await draft_calls.current(ctx, run)
            if call.cleared:
                return await check_runs.stage_choice(ctx, run, call, live.draft)
            offer = await start_thread(partial(merging.offer, live.draft))
    except (StoreError, OSError) as error:
        await endings.fail(ctx, run.id, facts.agent, CauseCode.DRAFT_ERROR, str(error))
        return Stage()
    draft = live.draft
    if offer.conflicts or not offer.changes:
        _close_unasked(ctx, run, call, offer)
        await remove_if_closed(ctx)
        return Stage()
    merged = sorted({*offer.merged, *call.args.get("merged", ())})
    below = await start_thread(partial(underlay_of, ctx.bounds(run)))
    if check_first := check_runs.start_if_due(ctx, run, call, draft, below, merged):
        return check_first
    checks = evidence.checks_of(ctx.db, draft.folder, draft.state, below)
    waiting = next((one for one in facts.unanswered[1:]), None)
    # The work is not finished while a command waits, so the check may well need that command.
    by_hand = drafts.was_changed_by_hand(ctx.db, call)
    if not (waiting or by_hand or facts.reviews_draft) and (told := check_runs.failure_for_model(ctx, call, checks)):
        with ctx.thread.write() as tx:
            calls.close(tx, call.id, CallState.FAILED, "The required check failed, so the model goes on.")
            inbox.notify(tx, told, run=run.id, agent=call.agent, wakes=True)
        return Stage()
    earlier = await start_thread(partial(draft_runs.made_by_earlier_runs, draft, offer.changes, run.id))
    proposal = Proposal(tuple(offer.changes), "")
    began_on, branch = draft.state.branch, await start_thread(partial(branch_of, draft.root))
    switched = began_on is not None and branch != began_on
    diff = await start_thread(partial(edits.diff_of, proposal, blobs))
    warnings = await start_thread(partial(_syntax_warnings, ctx, proposal))
    args: dict[str, object] = {"summary": str(size_of(parse_diff(diff))), "draft": _version(draft)}
    args |= {"workspace": below.stamp}
    args |= {"before": waiting.title} if waiting else {}
    args |= {"branch": branch} if branch else {}
    if (began := next(iter(draft_runs.runs_of(draft)), run.id)) != run.id:
        args |= {"began_in": began, "earlier": earlier}
    if not waiting and (suggested := check_runs.suggestion(ctx, run, checks)):
        args |= {"suggested_check": suggested}
    with ctx.thread.write() as tx:
        drafts.describe_offer(tx, call.id, args)
    untested = "" if any(check.current for check in checks) else " Nothing has run on the result."
    notes = [
        switched and f"You have switched branch: the draft began on {began_on}, and would land on {branch or 'none'}.",
        waiting and f"The draft comes first, because this has to run on your real files: {waiting.title}",
        merged and f"Merged with your own changes to {some_of(merged, 10)}.{untested}",
        draft_views.spared_note(draft.state),
        draft_views.unseen_note(draft.state),
        any(change.bundle for change in offer.changes) and worded([Advice(Do.UNFOLD, ctx.thread.id)]),
        *warnings,
    ]
    return Stage(
        Action.WRITE,
        [replace(call, args=args)],
        asks=not _is_approved(call, offer, branch, checks),
        proposals={call.id: (replace(proposal, summary="Applied to the workspace."), diff)},
        notes={call.id: note} if (note := "\n".join(one for one in notes if isinstance(one, str) and one)) else {},
        checks=checks,
        answer=drafts.answer_for(ctx.db, replace(call, args=args)),
        hidden=draft.state.unseen,
        after_answer=waiting is None,
    )


def _is_approved(call: Call, offer: MergedDraft, branch: str | None, checks: Sequence[Check]) -> bool:
    """Whether a person has approved these very changes, after editing them, and no required check speaks against it."""
    passed = all(one.passed for one in [one for one in checks if one.required][-1:])
    return "approved" in call.args and passed and call.args["approved"] == tries.fingerprint(offer.changes, branch)


def _syntax_warnings(ctx: Context, proposal: Proposal) -> list[str]:
    shown = {name: made for name, made in edits.net_changes(proposal).items() if not name.endswith("/")}
    return list(edits.syntax_warnings(shown, ctx.recorder.blobs).values())[:10]


def _version(draft: Draft) -> str:
    return f"{draft.folder.name}.{draft.state.version}"


def _close_unasked(ctx: Context, run: Run, call: Call, offer: MergedDraft) -> None:
    names = some_of([change.path for change in offer.conflicts])
    lost = "".join(
        render(change, ctx.recorder.blobs) for change in offer.conflicts[:50] if not holds_secrets(change.path)
    )
    with ctx.thread.write() as tx:
        if not offer.conflicts:
            calls.close(tx, call.id, CallState.DONE, "The workspace already has all of the draft's changes.")
            _close_if_idle(ctx, tx)
            return
        calls.close(tx, call.id, CallState.STALE, f"You changed {names} too. The model goes on from your version.")
        calls.skip_unstarted(tx, call.agent, "The draft could not be applied first.")
        told = (
            f"Nothing was applied yet: the user changed {names} meanwhile, in a way that does not merge with your "
            "changes. The draft now has their version of those lines, and keeps your other changes. Read it, and redo "
            f"what is still needed. What was taken out of the draft:\n{lost[:_TOLD_CHARS]}"
        )
        shown = (
            f"Nothing was applied: you changed {names} where the draft did. "
            "The draft now has your version of those lines, and keeps its other changes."
        )
        if not ctx.thread.fresh_facts(call.agent).reviews_draft:
            tx.emit(Notice(run=run.id, text=f"{shown} The model goes on from there."))
        _hand_back(ctx, tx, call, ctx.settings.masked(told), shown)


def _hand_back(ctx: Context, tx: Tx, call: Call, told: str, shown: str) -> None:
    """The model goes on in the draft. A review must not ask the model, so it fails instead, and `shown` says why."""
    reviews = ctx.thread.fresh_facts(call.agent).reviews_draft
    inbox.notify(tx, told, run=call.run, agent=call.agent, wakes=not reviews)
    if reviews:
        lifecycle.fail(tx, call.run, Cause.of(CauseCode.DRAFT_NOT_APPLIED, shown))


async def load(ctx: Context, run: Run) -> None:
    """For an owner that writes a draft which another has put up for approval."""
    async with ctx.recorder.scanning:
        with suppress(StoreError, OSError):  # the proposal holds all that the write needs
            await draft_calls.current(ctx, run)


def is_on_another_branch(call: Call, root: Path) -> bool:
    """Whether the user has switched since this approval of a draft was shown. Blocks."""
    return call.tool == APPLY_DRAFT and "branch" in call.args and branch_of(root) != call.args["branch"]


async def after_write(ctx: Context, applied: Sequence[Change]) -> None:
    await remove_if_closed(ctx)
    # After a Stop, a review may still revert them.
    if applied and not applied[0].in_git and (live := ctx.in_flight.draft) and not ctx.thread.stopped():
        with suppress(StoreError):
            await start_thread(partial(merging.rebase, live.draft, applied))


def conclude(ctx: Context, tx: Tx, call: Call, state: CallState, text: str) -> None:
    """Tells the model how the write went. A stale draft is offered again, unless the model first has to answer."""
    if state is CallState.DONE:
        inbox.notify(tx, f"The user approved the draft. {text}", run=call.run, agent=call.agent)
        for note in call.args.get("commit", {}).get("notes", ()):
            tx.emit(Notice(text=note))
        live = ctx.in_flight.draft
        revised = requests.asked_to_revise(tx.db, call)
        if live and not revised and _version(live.draft) == call.args["draft"]:  # or another agent has changed it since
            _close_if_idle(ctx, tx)
        # In this transaction, so that no shutdown can come between the apply and the end of its run.
        now = ledger_facts.get(tx.db, tx.thread)
        if call.agent == MAIN and not (now.thread.draft or now.in_flight) and next_step(now) is Step.FINISH:
            lifecycle.complete(tx, call.run)
    elif state is not CallState.STALE:
        calls.skip_unstarted(tx, call.agent, "The draft could not be applied first.")
        told = f"The draft was approved, but not applied whole. {text} It still holds all your changes."
        _hand_back(ctx, tx, call, told, text)
    elif ledger_facts.get(tx.db, tx.thread).has_news:
        told = "Nothing was applied, since files changed after the preview. The draft still holds all your changes."
        inbox.notify(tx, told, run=call.run, agent=call.agent)


def _close_if_idle(ctx: Context, tx: Tx) -> None:
    if not any(call.drafted for call in calls.still_open(tx.db, tx.thread)):
        drafts.close(tx)


async def remove_if_closed(ctx: Context) -> None:
    if (live := ctx.in_flight.draft) and live.id != ctx.thread.facts(MAIN).thread.draft:
        ctx.in_flight.draft = None
        await start_thread(ctx.sandbox(ctx.thread.facts().run).sandbox.release)
        await start_thread(partial(remove_draft, ctx.settings.home, live.id))
