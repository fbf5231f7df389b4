"""Compares a proposal with the last one that a person went through, and brings their comments along."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ...domain.comments import Comment, moved
from ...domain.files import Change
from ...domain.records import APPLY_DRAFT, Call, Revision, Run
from ...effects import edits
from ...ledger import comments
from ...ledger.changes import Proposal
from ...ledger.comments import Reviewed
from ...workspace import disk
from ...workspace.blobs import Blobs
from ...workspace.diff import remark_on
from ..context import Context


def compare(
    ctx: Context, run: Run, call: Call, proposed: Sequence[Change], earlier: Iterable[Reviewed]
) -> tuple[Revision | None, tuple[Comment, ...]]:
    """What has changed since the last decision, and the comments that a withdrawn request left unsent. Blocks."""
    revision, unsent, is_draft = None, (), call.tool == APPLY_DRAFT
    for one in earlier:
        shares_a_file = not {change.path for change in one.changes}.isdisjoint(change.path for change in proposed)
        same_draft = is_draft and one.draft == comments.draft_of(call)
        if same_draft or (one.run == run.id and (is_draft or shares_a_file)) or (shares_a_file and not one.decided):
            diff = _between(Path(run.workspace), ctx.recorder.blobs, one.changes, proposed, complete=is_draft)
            said = one.comments
            if any(comment.removed for comment in said):
                said = moved(said, _between_originals(ctx.recorder.blobs, one.changes, proposed), old_side=True)
            if one.decided:
                revision = Revision(one.request, ctx.settings.masked(diff, "[hidden]"), moved(said, diff))
            else:
                unsent = moved(said, diff)
    return revision, unsent


def _between(root: Path, blobs: Blobs, was: Sequence[Change], now: Sequence[Change], *, complete: bool) -> str:
    """The diff from one proposal's files to another's. A `complete` one leaves the rest as the workspace has it."""
    old, new = ({one.path: one for one in _net(its)} for its in (was, now))
    made = [Change(path, old[path].after if path in old else one.before, one.after) for path, one in new.items()]
    remarks = ""
    for path, one in old.items() if complete else ():
        if path not in new and one.bundle:
            remarks += remark_on(path, "This folded folder is no longer part of the proposal.")
        elif path not in new:
            with suppress(OSError):
                if not disk.matches(root, path, one.after):
                    made.append(Change(path, one.after, disk.observe(root, path, blobs)))
    return edits.diff_of(Proposal(tuple(made), ""), blobs) + remarks


def _between_originals(blobs: Blobs, was: Sequence[Change], now: Sequence[Change]) -> str:
    """How the files that both proposals start from differ, as after the user's own edit."""
    old = {one.path: one.before for one in _net(was)}
    made = (Change(one.path, old[one.path], one.before) for one in _net(now) if one.path in old)
    return edits.diff_of(Proposal(tuple(made), ""), blobs)


def _net(made: Sequence[Change]) -> Iterable[Change]:
    summed = edits.net_changes(Proposal(tuple(made), "")).values()
    return (Change(its[0].path, its[0].before, its[-1].after) for its in summed if its)
