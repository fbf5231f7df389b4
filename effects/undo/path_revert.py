"""What one path should become when its changes are taken back, and whatever was done to it since is kept."""

from collections.abc import Sequence
from dataclasses import replace

from ...domain.files import MAX_FILE_BYTES, Change, Entry
from ...workspace.blobs import Blobs, LostBlobError
from ...workspace.merge import MergeError, merge


class ConflictError(Exception):
    """The path must be left alone. The text is a short reason for the user."""


def rewind(
    now: Entry | None, steps: Sequence[Change], blobs: Blobs, *, verify: bool = True
) -> tuple[Entry | None, bool]:
    """The entry that `steps` (oldest first) lead back to, and whether it took a merge."""
    try:
        return _rewind(now, steps, blobs, verify)
    except ConflictError:
        # Join consecutive steps and try again: the state between two calls need not be restorable.
        joined = _joined(steps)
        if len(joined) == len(steps):
            raise
        return _rewind(now, joined, blobs, verify)


def _rewind(now: Entry | None, steps: Sequence[Change], blobs: Blobs, verify: bool) -> tuple[Entry | None, bool]:
    target, merged = now, False
    try:
        for step in reversed(steps):
            if target == step.after:
                target = step.before
            elif step.before not in (target, step.after):
                target = _reconcile(target, step, blobs)
                merged = merged or (target is not None and target.kind == "file")
        if target != now:
            _require_lossless(now, target)
            if verify and target and target.digest:
                blobs.verify(target.digest)
    except LostBlobError as error:
        raise ConflictError("its saved copy is missing or damaged") from error
    return target, merged


def _require_lossless(now: Entry | None, target: Entry | None) -> None:
    if now and not (now.saved or now.is_socket):
        raise ConflictError("it is not saved (too large, unreadable or a device), so this could not be redone")
    if target and target.is_socket:
        raise ConflictError("it was a socket, which only its server can make again")
    if target and not target.saved:
        raise ConflictError("its earlier content was not saved (too large, unreadable or a device)")


def _reconcile(now: Entry | None, step: Change, blobs: Blobs) -> Entry | None:
    """Take a step back from a path that is neither as the call found it nor as the call left it."""
    before, after = step.before, step.after
    if now and after and now.kind == after.kind == "folder":
        return _with_mode(now, before, after) if before and before.kind == "folder" else before
    if step.folder_only:
        return now
    if now is None:
        # One kind replaces another in two moves, so a crash in a revert can leave nothing there.
        if before and after and "folder" in (before.kind, after.kind):
            return before
        raise ConflictError("deleted since")
    if before is None:
        raise ConflictError("changed since it was created")
    if after is None:
        raise ConflictError("created again since it was deleted")
    if not now.kind == before.kind == after.kind == "file":
        raise ConflictError("replaced since")
    if not (now.digest and before.digest and after.digest):
        raise ConflictError("changed since, and its content was not saved (too large or unreadable)")
    if max(now.size, before.size, after.size) > MAX_FILE_BYTES:
        raise ConflictError("changed since, and it is too large to merge")
    try:
        data = merge(blobs.get(after.digest), blobs.get(now.digest), blobs.get(before.digest))
    except MergeError as error:
        raise ConflictError(str(error)) from error
    return replace(_with_mode(now, before, after), size=len(data), digest=blobs.put(data))


def _with_mode(now: Entry, before: Entry, after: Entry) -> Entry:
    """Restore the mode unless it was changed since. Mixing bits could grant a permission that nobody chose."""
    return replace(now, mode=before.mode) if now.mode == after.mode else now


def _joined(steps: Sequence[Change]) -> list[Change]:
    joined: list[Change] = []
    for step in steps:
        if joined and joined[-1].after == step.before:
            joined[-1] = replace(joined[-1], after=step.after)
        else:
            joined.append(step)
    return joined
