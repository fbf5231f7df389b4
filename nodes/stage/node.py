"""Takes the next calls of a reply, checks and previews them, and saves the proposal. Nothing runs here."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.causes import Cause, CauseCode
from ...domain.errors import AbortedError
from ...domain.records import APPLY_DRAFT, MAIN, Call, Run
from ...domain.states import Action, Confinement, RequestKind
from ...domain.steps import Facts
from ...domain.tasks import start_thread
from ...ledger import calls, changes, comments, drafts, fences, inbox, requests, runs
from ...ledger.changes import Proposal
from ...tools.builtin import ReadFile
from ...tools.gate import Allow, Ask, Deny, Policy, Proposed, Verdict
from ...tools.results import bounded
from ...tools.user_code import invoke
from .. import endings
from ..context import Context
from ..draft import check_runs, draft_approval
from . import buffers, revisions
from .next_stage import Stage, propose

_INSISTING = 3


async def stage(ctx: Context, facts: Facts) -> None:
    with suppress(AbortedError):
        first = facts.unanswered[0]
        if first.required:
            proposed = check_runs.stage_of(ctx, facts.run, first)
        else:
            proposed = await (draft_approval.stage if first.tool == APPLY_DRAFT else propose)(ctx, facts)
        # A command that runs for real must find the draft's changes in the workspace.
        for_real = proposed.action is Action.SHELL and proposed.confinement is None
        needs_the_draft = for_real and facts.thread.draft and not drafts.applied_since(ctx.db, first)
        if not (needs_the_draft and await draft_approval.offer_if_changed(ctx, facts)):
            await _save(ctx, facts, proposed)


async def _save(ctx: Context, facts: Facts, stage: Stage) -> None:
    """Records the stage, with a request if it asks. Fails the run if the model insists on a rejected proposal."""
    if ctx.policy and stage.calls and not stage.denied:
        await _apply_policy(ctx, ctx.policy, stage)
    if ctx.buffers and stage.calls and not stage.denied:
        await _check_buffers(ctx, ctx.buffers, facts, stage)
    if stage.asks and stage.action is Action.SHELL and not (stage.confinement or stage.denied):
        looking = ctx.recorder.unsaved_warning(facts.run.workspace)
        if warning := await ctx.thread.run_cancellable(partial(ctx.thread.stopped, facts.agent), looking):
            stage.note(stage.calls[0].id, warning)
    if stage.asks and stage.proposals and (earlier := comments.earlier(ctx.db, ctx.thread.id, facts.agent)):
        proposed = [change for proposal, _ in stage.proposals.values() for change in proposal.changes]
        comparing = partial(revisions.compare, ctx, facts.run, stage.calls[0], proposed, earlier)
        stage.since, stage.comments = await start_thread(comparing)
    if _record(ctx, facts.run, stage) >= _INSISTING:
        await endings.fail(ctx, facts.run.id, facts.agent, CauseCode.REPEATED_REJECTION)


async def _check_buffers(ctx: Context, editor: buffers.Buffers, facts: Facts, stage: Stage) -> None:
    """A change to a file with unsaved changes asks in any mode. The model is told of those in what it works on."""
    written = [one.path for proposal, _ in stage.proposals.values() for one in proposal.changes if one.before]
    read = [call.args["path"] for call in stage.calls if call.tool == ReadFile.name and not stage.asks]
    looking = editor.unsaved(ctx.bounds(facts.run), [*written, *read])
    unsaved = await ctx.thread.run_cancellable(partial(ctx.thread.stopped, facts.agent), looking)
    for path, diff in unsaved.items():
        if written and stage.confinement is None and not all(call.cleared for call in stage.calls):
            stage.asks = True
            stage.note(stage.calls[0].id, buffers.warning(path))
        if told := editor.notice(facts.run.id, facts.agent, path, diff):
            with ctx.thread.write() as tx:
                inbox.notify(tx, ctx.settings.masked(told), run=facts.run.id, agent=facts.agent)


async def _apply_policy(ctx: Context, policy: Policy, stage: Stage) -> None:
    first = stage.calls[0]
    asking = _consult(ctx, policy, stage.calls, stage.proposals, asks=stage.asks)
    match await ctx.thread.run_cancellable(lambda: ctx.thread.stopped(first.agent), asking):
        case Allow():
            stage.asks = bool(stage.needs)
        case Ask(reason=reason) if not all(call.cleared for call in stage.calls):
            stage.asks = True
            if reason:
                stage.note(first.id, reason)
        case Deny(reason=reason):
            stage.denied = Cause.of(CauseCode.DENIED_BY_POLICY, ctx.settings.masked(bounded(str(reason), 20_000)))
        case _:
            pass


def _record(ctx: Context, run: Run, stage: Stage) -> int:
    """Returns how often in a row this proposal has now been rejected."""
    agent = stage.calls[0].agent if stage.calls else MAIN
    with ctx.thread.write() as tx:
        # A request that is opened after a cancel would never be withdrawn. A call that is only staged meets the fence.
        if (stage.asks or stage.closed or stage.denied) and not fences.is_live(
            tx.db, run.id, agent, ctx.thread.generation
        ):
            return 0
        for call, (state, why) in stage.closed.items():
            calls.close(tx, call, state, ctx.settings.masked(why))
        if not stage.calls:
            return 0
        if stage.denied:
            requests.reject_calls(tx, stage.calls, f"It was not carried out. {stage.denied.for_model()}", stage.denied)
            return 0
        for call, (proposal, diff) in stage.proposals.items():
            changes.propose(tx, call, proposal, ctx.settings.masked(diff, "[hidden]"))
        ids, request = [call.id for call in stage.calls], None
        for call, note in stage.notes.items():
            calls.set_note(tx, call, ctx.settings.masked(note))
        if stage.asks:
            fingerprint = requests.fingerprint(stage.calls)
            if not stage.after_answer and runs.just_rejected(tx.db, run.id, fingerprint):
                cause = Cause.of(CauseCode.REJECTED_BY_USER)
                warning = "The user has just rejected this very proposal, so it was not shown again. Do something else"
                requests.reject_calls(
                    tx, stage.calls, f"{warning}, or ask them: sending it once more ends the run.", cause
                )
                return runs.count_rejection(tx, run.id, fingerprint)
            request = requests.add(
                tx,
                run.id,
                RequestKind.APPROVAL,
                agent=agent,
                about=ids,
                checks=stage.checks,
                hidden=stage.hidden,
                answer=stage.answer,
            )
            if stage.since:
                comments.set_revision(tx, request, stage.since)
            if stage.comments:
                comments.change(tx, requests.get(tx.db, request), add=stage.comments)
        if stage.confinement is Confinement.DRAFT:
            drafts.open_one(tx)
        calls.stage(tx, ids, stage.action, request=request, confinement=stage.confinement, needs=stage.needs)
    return 0


async def _consult(
    ctx: Context, policy: Policy, calls: Sequence[Call], proposals: Mapping[str, tuple[Proposal, str]], *, asks: bool
) -> Verdict:
    """A policy that raises, or returns anything but a verdict, denies."""

    def files() -> dict[str, bytes | None]:
        made = [change for proposal, _ in proposals.values() for change in proposal.changes if not change.folder_only]
        final = {change.path: change.after for change in made}
        return {
            path: ctx.recorder.blobs.get(entry.digest) if entry and entry.digest else None
            for path, entry in final.items()
            if entry is None or entry.kind == "file"
        }

    shown = tuple(replace(call, diff=proposals[call.id][1]) if call.id in proposals else call for call in calls)
    proposed = Proposed(shown, await start_thread(files), Path(ctx.thread.facts().run.workspace), asks)
    try:
        verdict = await invoke(partial(policy, proposed), threading.Event(), patient=False)
        if isinstance(verdict, Allow | Ask | Deny | None):
            return verdict
        fault = f"It returned {verdict!r:.80}, which is not Allow(), Ask(), Deny(reason) or None."
    except Exception as error:
        fault = f"It raised {type(error).__name__}: {error!s:.2000}"
    ctx.thread.say(f"The policy failed, so it allowed nothing. {fault}")
    return Deny(f"The policy failed. {fault}")
