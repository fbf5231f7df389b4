"""Applies the bytes that were approved, and no others. Edits in a draft go to the draft."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...domain.errors import AbortedError
from ...domain.records import APPLY_DRAFT, Call, Run
from ...domain.states import CallState
from ...domain.steps import Facts
from ...effects import edits, progress
from ...ledger import calls, changes, effects, fences, requests, runs
from ...ledger.changes import FileStep, Proposal
from ...ledger.store import Tx
from .. import workspace_lock
from ..context import Context
from ..draft import check_runs, draft_approval, draft_calls
from . import chosen_hunks


async def write(ctx: Context, facts: Facts) -> None:
    with suppress(AbortedError):
        place = draft_calls.lock_name(ctx) if facts.stage[0].drafted else facts.run.workspace
        lock = await workspace_lock.lock_workspace(ctx, place, lambda: ctx.thread.stopped(facts.agent))
        try:
            await _write(ctx, facts.run, facts.stage)
        finally:
            lock.release()


async def _write(ctx: Context, run: Run, stage: Sequence[Call]) -> None:
    after_crash, first = stage[0].state is CallState.RUNNING, stage[0]
    if not after_crash and first.request and (request := requests.get(ctx.db, first.request)).left_out:
        stage = await chosen_hunks.narrow(ctx, run, request, stage)
        if stage and check_runs.holds_back(ctx, run, first, request):
            return
        if stage and first.tool == APPLY_DRAFT and "to_commit" in first.args:
            stage = check_runs.commit_choice(ctx, request, first.id)
    if first.drafted:
        await draft_calls.write_stage(ctx, run, stage)
        return
    if first.tool == APPLY_DRAFT:
        await draft_approval.load(ctx, run)
    proposals = {call.id: proposal for call in stage if (proposal := changes.proposal(ctx.db, call.id))}

    def apply(stopped: Callable[[], bool]) -> tuple[edits.Applied, dict[str, list[FileStep]], dict[str, str]]:
        root, wanted = Path(run.workspace), list(proposals.values())
        switched = draft_approval.is_on_another_branch(first, root)
        applied = edits.apply(
            root, ctx.recorder.blobs, wanted, after_crash=after_crash, stopped=lambda: switched or stopped()
        )
        if switched:
            applied.stale, applied.stopped = ["The branch"], False
        made = {call: edits.outcome(proposal, applied)[0] for call, proposal in proposals.items()}
        steps = {call: ctx.recorder.steps(call, its, applied.doubts) for call, its in made.items()}
        # Checked again here, since the user may have left out or amended some of what was previewed.
        unchecked = stopped() or first.tool == APPLY_DRAFT
        return applied, steps, {} if unchecked else edits.syntax_warnings(made, ctx.recorder.blobs)

    async with ctx.recorder.scanning:
        # What jobs have changed so far comes before these edits.
        await ctx.recorder.record_locked(ctx.recorder.watches())
        await ctx.recorder.note_checkouts(run.id, run.workspace, {call: p.changes for call, p in proposals.items()})
        if not stage or not ctx.thread.dispatch(*stage):
            return
        with (
            draft_calls.watched(ctx, lambda: ctx.thread.stopped(first.agent)) as stopped,
            progress.reported(ctx.thread, lambda: "Writing the changes to the workspace."),
        ):
            name = f"the write of {stage[0].title}"
            applied, steps, warnings = await ctx.in_flight.change_files(name, partial(apply, stopped))
        # The effects are recorded even if a cancel makes the results late.
        with ctx.thread.write() as tx:
            effects.record(tx, run.id, [step for its in steps.values() for step in its])
            for call in stage:
                if call.id in proposals:
                    _conclude(ctx, tx, call, proposals[call.id], applied, warnings.get(call.id))
        if first.tool == APPLY_DRAFT:
            await draft_approval.after_write(ctx, [step.change for step in steps[first.id]])


def _conclude(
    ctx: Context, tx: Tx, call: Call, proposal: Proposal, applied: edits.Applied, warning: str | None
) -> None:
    made, why_not = edits.outcome(proposal, applied)
    state = CallState.DONE if why_not is None else CallState.STALE if applied.stale else CallState.FAILED
    if any(map(applied.doubts, proposal.changes)):
        state = CallState.OUTCOME_UNKNOWN
    elif why_not and applied.stopped:
        cause = runs.get(tx.db, call.run).cause or calls.get(tx.db, call.agent).stop
        text = f"{cause.for_model()} {why_not}" if cause else why_not
        calls.close(tx, call.id, CallState.CANCELLED if made else CallState.SKIPPED, text, cause=cause)
        return
    headline, newline, rest = (why_not or proposal.summary).partition("\n")
    if warning:
        headline = f"{headline.removesuffix('.')}. {warning}"  # front ends show a result's first line
    text = ctx.settings.masked(headline + newline + rest)
    committed = fences.commit_result(tx, call.id, ctx.thread.generation, state, text)
    if committed and call.tool == APPLY_DRAFT:
        draft_approval.conclude(ctx, tx, call, state, text)
