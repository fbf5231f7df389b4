"""Puts the hunks that a person chose in the place of a stage's proposals, and words what was left out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.causes import Cause, CauseCode
from ...domain.diffs import Part, parse_diff, parts_of, size_of
from ...domain.errors import CallError
from ...domain.names import quoted
from ...domain.records import Call, Request, Run
from ...domain.secrets import holds_private_key
from ...domain.states import CallState
from ...domain.tasks import start_thread
from ...domain.text import some_of
from ...effects import edits
from ...effects.hunks import Choice
from ...effects.stale import shared_inode
from ...ledger import calls, changes, drafts, requests
from ...ledger.changes import Proposal
from ...workspace.paths import Bounds
from ..context import Context

_TOLD_CHARS = 30_000


async def narrow(ctx: Context, run: Run, request: Request, stage: Sequence[Call]) -> Sequence[Call]:
    """Returns the calls that still have something to write. Once that is recorded, it is not done again."""
    if request.narrowed:
        return stage
    shown, left_out = requests.with_hunks(request).calls, set(request.left_out)
    proposals = {call.id: proposal for call in shown if (proposal := changes.proposal(ctx.db, call.id))}
    if len(proposals) < len(shown):
        return []  # a stop has closed them
    root, blobs, masked = Path(run.workspace), ctx.recorder.blobs, partial(ctx.settings.masked, mask="[hidden]")
    bounds = ctx.bounds(run)

    def redraw() -> dict[str, tuple[Proposal, str]]:
        choice = Choice(shown, proposals, left_out, masked, lambda path: shared_inode(root, path) or path)
        narrowed, found = choice.narrowed(blobs), dict[str, tuple[Proposal, str]]()
        for call in (call for call in shown if call.id in narrowed):
            proposal, made = proposals[call.id], narrowed[call.id]
            summary = _summary(bounds, call, proposal, request)
            new = replace(proposal, changes=made, summary=summary)
            found[call.id] = new, edits.diff_of(new, blobs)
        return found

    redrawn, fault = dict[str, tuple[Proposal, str]](), None
    try:
        redrawn = await start_thread(redraw)
    except CallError as error:  # whole calls are not checked at the decision, and only this host knows of hard links
        fault = f"Nothing was written: the user left out a change that this one builds on. {error}"
    with ctx.thread.write() as tx:
        for call, (proposal, diff) in redrawn.items():
            changes.propose(tx, call, proposal, masked(diff))
            if request.is_draft:
                drafts.describe_offer(tx, call, {**shown[0].args, "summary": str(size_of(parse_diff(diff)))})
        for call in (call for call in shown if call.id not in redrawn):
            if fault and not left_out.issuperset(hunk.id for hunk in call.hunks):
                calls.close(tx, call.id, CallState.STALE, fault)
                continue
            told = f"The user rejected this, and approved other parts of the proposal.{_rest(bounds, call, request)}"
            calls.close(
                tx, call.id, CallState.REJECTED, told, cause=Cause.of(CauseCode.REJECTED_BY_USER, request.reason)
            )
        requests.set_narrowed(tx, request.id)
    return [call for call in stage if call.id in redrawn]


def _rest(bounds: Bounds, call: Call, request: Request) -> str:
    """Why hunks were left out, and which. The reason for a choice in a draft has gone ahead as a notice."""
    why = f" Their reason: {request.reason}" if request.reason and not request.is_draft else ""
    fate = "and not written"
    if request.revise:
        fate = "and still in your draft, to be revised" if request.is_draft else "not written, and to be revised"
    return f"{why}\nLeft out, {fate}:\n{_listed(bounds, call, set(request.left_out))}"


def _summary(bounds: Bounds, call: Call, proposal: Proposal, request: Request) -> str:
    left_out = set(request.left_out)
    kept = [hunk for hunk in call.hunks if hunk.id not in left_out]
    if len(kept) == len(call.hunks):
        return proposal.summary
    files = some_of(list(dict.fromkeys(quoted(hunk.path) for hunk in kept)))
    told = f"The user approved only {len(kept)} of {len(call.hunks)} hunks, which changed {files}."
    return told + _rest(bounds, call, request)


def _listed(bounds: Bounds, call: Call, left_out: set[str]) -> str:
    """Each hunk's diff while there is room, and then only its place. What may be a secret is only placed too."""
    room, whole, placed = _TOLD_CHARS, list[str](), list[str]()
    for hunk, part in zip(call.hunks, parts_of(call.diff or ""), strict=True):
        if hunk.id not in left_out:
            continue
        if len(hunk.diff) <= room and not _is_secret(bounds, part):
            room -= len(hunk.diff)
            whole.append(hunk.diff)
        else:
            placed.append(f"{quoted(hunk.path)} {part.place}".rstrip())
    return "".join(whole) + (f"Not shown here: {some_of(placed, 500)}\n" if placed else "")


def _is_secret(bounds: Bounds, part: Part) -> bool:
    return any(map(bounds.is_secret, {part.path, part.old_path or part.path})) or holds_private_key(part.diff)
