"""Brings a draft up to date with its workspace: with the user's changes, and with its own that have landed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...domain.files import MAX_FILE_BYTES, Change, Entry
from ...domain.secrets import holds_secrets
from ...workspace import bundles, disk, layers
from ...workspace.blobs import as_store_error
from ...workspace.merge import MergeError, merge, without_overlaps
from ..undo.file_plan import plan
from .draft_state import DraftState
from .drafts import Draft


@dataclass(frozen=True)
class MergedDraft:
    changes: list[Change]
    """From the workspace as it is now, in an order that is safe to apply, and then the bundles."""
    merged: list[str]
    conflicts: list[Change]
    """What was taken out of the draft, because the user changed the same lines or files."""


def offer(draft: Draft) -> MergedDraft:
    """Merges in what the user has changed since. Settle first."""
    state = draft.state.opened(draft.blobs)
    made = {change.path: change for change in state.changes()}
    # The revert planner merges, and knows the safe order, so it is asked to revert the inverse of each change.
    inverse = [Change(change.path, change.after, change.before) for change in made.values()]
    planned = plan(draft.root, draft.blobs, inverse, saved=True)
    merged = {change.path: change.after for change in planned.changes if change.path in planned.merged}
    clean, lost = sorted(merged), list[Change]()
    if differing := sorted(planned.merged | planned.conflicts.keys()):
        with as_store_error(draft.folder):
            theirs = {path: disk.observe(draft.root, path, draft.blobs) for path in differing}
            for path in planned.conflicts:
                if fitting := _merged_in_part(draft, made[path], theirs[path]):
                    merged[path] = fitting[1]
                lost.append(replace(made[path], before=fitting[0]) if fitting else made[path])
            _take_theirs(draft, state, theirs, merged)
    return MergedDraft(draft.folded(planned.changes), clean, lost)


def _merged_in_part(draft: Draft, change: Change, theirs: Entry | None) -> tuple[Entry, Entry] | None:
    """The draft's file without the changes that overlap the user's, and the user's with the others merged in."""
    before, after = change.before, change.after
    if not (before and after and theirs) or max(before.size, after.size, theirs.size) > MAX_FILE_BYTES:
        return None
    if not (before.digest and after.digest and theirs.digest):
        return None
    base, drafted, users = map(draft.blobs.get, (before.digest, after.digest, theirs.digest))
    try:
        fitting = without_overlaps(base, drafted, users)
        both = merge(base, fitting, users)
    except MergeError:
        return None
    mode = after.mode if theirs.mode == before.mode else theirs.mode
    if (both, mode) == (users, theirs.mode):
        return None
    return (
        replace(after, size=len(fitting), digest=draft.blobs.put(fitting)),
        Entry("file", mode, len(both), draft.blobs.put(both)),
    )


def _take_theirs(
    draft: Draft, state: DraftState, theirs: dict[str, Entry | None], merged: dict[str, Entry | None]
) -> None:
    """The draft is written before the new bases, so that after a crash the same merge is found again."""
    draft.is_read = False
    for path, entry in theirs.items():
        if path in merged:
            draft.put(path, merged[path])
        elif not state.is_hidden(path):
            layers.forget(draft.upper, path)
        elif not holds_secrets(path) and (entry is None or entry.saved):
            draft.put(path, entry)
    kept = {path: entry for path, entry in theirs.items() if os.path.lexists(draft.upper / path)}
    bases = {path: base for path, base in state.bases.items() if path not in theirs} | kept
    draft.save(replace(state, bases=bases, version=state.version + 1))
    draft.settle()


def rebase(draft: Draft, applied: Sequence[Change]) -> None:
    """For a draft that goes on after these of its changes were written to the workspace."""
    with as_store_error(draft.folder):
        state = draft.state.opened(draft.blobs)
        changes = bundles.to_write(applied, bundles.unpack_all(applied, draft.blobs))
        written = {
            change.path: disk.without_link_hint(change.after) for change in changes if change.path in state.bases
        }
        draft.save(replace(state, bases=state.bases | written))
