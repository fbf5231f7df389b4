"""Previews edits, and applies exactly what was previewed, as one transaction."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..domain.errors import CallError
from ..domain.files import Change
from ..domain.text import some_of
from ..ledger import effects
from ..ledger.changes import FileStep, Proposal
from ..tools.builtin import ApplyPatch, DeleteFile, EditFile, Tool, WriteFile
from ..workspace import bundles, disk, writes
from ..workspace.blobs import Blobs
from ..workspace.diff import remark_on, render
from ..workspace.git import GitError
from ..workspace.previews import Preview, Previewer
from ..workspace.renames import find_renames
from ..workspace.syntax import broken_files
from .git import branches
from .stale import shared_inode, stale_paths
from .undo.path_revert import ConflictError, rewind

_DIFF_CHARS = 20_000_000


@dataclass
class Applied:
    made: set[Change] = field(default_factory=set[Change])
    unsure: set[Change] = field(default_factory=set[Change])
    """Changes in flight at a crash, whose files were edited since and no longer show whether they were made."""
    stale: list[str] = field(default_factory=list[str])
    errors: dict[str, str] = field(default_factory=dict[str, str])
    stopped: bool = False
    finished: bool = False
    """The writer reached the end."""
    inside: dict[Change, list[Change]] = field(default_factory=dict[Change, list[Change]])
    """The changes in each bundle. `made` and `unsure` name those, and also the bundle if all of it was made."""

    def doubts(self, change: Change) -> bool:
        return bool(self.unsure) and change in self.unsure and change not in self.made

    def has_all(self, changes: Sequence[Change]) -> bool:
        """A folder may have been there already, or may have had to stay, so it counts only if nothing else changes."""
        files = [change for change in changes if not change.folder_only]
        return self.made.issuperset(files or (() if self.finished else changes))


def preview(previewer: Previewer, tool: Tool) -> Preview:
    match tool:
        case EditFile():
            return previewer.edit(tool.path, tool.old, tool.new, every=tool.all)
        case WriteFile():
            return previewer.write(tool.path, tool.content)
        case DeleteFile():
            return previewer.delete(tool.path)
        case ApplyPatch():
            return previewer.patch(tool.input)
        case _:
            raise CallError(f"{tool.name} is not an edit.")


def syntax_warnings(made: Mapping[str, Sequence[Change]], blobs: Blobs) -> dict[str, str]:
    """Takes each call's changes, in order. A file that stops parsing gets a warning under the last call to edit it."""
    last = {change.path: call for call, its in made.items() for change in its}
    broken = broken_files((change for its in made.values() for change in its), blobs)
    return {last[path]: warning for path, warning in broken.items()}


def net_changes(proposal: Proposal) -> dict[str, list[Change]]:
    """What a person sees as one item each: a path's change, or a bundle."""
    if len({change.path for change in proposal.changes}) == len(proposal.changes):
        summed = {change.path: [change] for change in proposal.changes if change.before != change.after}
    else:
        steps = effects.by_path(FileStep("", change, False) for change in proposal.changes)
        summed = {path: effects.net(its) for path, its in steps.items()}
    return dict(sorted(effects.listed(summed).items()))


def diff_of(proposal: Proposal, blobs: Blobs) -> str:
    """The diff of `net_changes`, with each rename as one file. Past a limit, a file is named without its diff."""
    items, parts, room = net_changes(proposal), list[str](), _DIFF_CHARS
    renames = find_renames((its[0] for its in items.values() if len(its) == 1), blobs)
    old_paths = {old.path for old in renames.values()}
    for name, made in items.items():
        if name in old_paths:
            continue
        if old := renames.get(name):
            parts.append(render(Change(name, old.before, made[0].after), blobs, old_path=old.path, guarded=True))
        elif room > 0 or made[0].bundle:
            parts.append("".join(render(change, blobs, guarded=True) for change in made))
        else:
            parts.append(remark_on(name, "it changes too; there is no room to show how", guarded=True))
        room -= len(parts[-1])
    return "".join(parts)


def changed_lines(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]


def _by_path(changes: Sequence[Change]) -> dict[str, list[Change]]:
    chains: dict[str, list[Change]] = {}
    for change in changes:
        chains.setdefault(change.path, []).append(change)
    return chains


def _final(root: Path, changes: Sequence[Change]) -> list[Change]:
    """Leaves out versions of a file that a later call overwrites, so that it goes from old to new in one step.

    A hard-linked file takes every step, because a revert knows by each write which steps its names shared.
    """
    kept: list[Change | None] = []
    latest: dict[str, int] = {}
    for change in changes:
        earlier = kept[latest[change.path]] if change.path in latest and not shared_inode(root, change.path) else None
        if earlier and earlier.after and change.after and earlier.after.kind == change.after.kind == "file":
            kept[latest[change.path]], change = None, Change(change.path, earlier.before, change.after)
        latest[change.path] = len(kept)
        kept.append(change)
    return [change for change in kept if change]


def _find_made(root: Path, blobs: Blobs, changes: Sequence[Change], found: Applied) -> None:
    """After a crash: repairs an unfinished write, and tells by the files' hashes which changes were made."""
    for error in disk.repair_all(root, changes, blobs).values():
        raise error
    for path, chain in _by_path(changes).items():
        reached = [index for index, change in enumerate(chain) if disk.matches(root, path, change.after)]
        if not reached and not chain[-1].folder_only and not disk.matches(root, path, chain[0].before):
            # Someone has changed the file since. It holds a change if taking that change back would alter it.
            now = disk.observe(root, path, blobs)
            try:
                reached = [index for index, change in enumerate(chain) if rewind(now, [change], blobs)[0] != now]
            except ConflictError:
                found.unsure.update(chain)
        found.made.update(chain[: reached[-1] + 1] if reached else ())


def apply(
    root: Path, blobs: Blobs, proposals: Sequence[Proposal], *, after_crash: bool, stopped: Callable[[], bool]
) -> Applied:
    """Writes all the proposals, or goes back if a file is not as it was previewed or cannot be written.

    A stop takes effect between two files. The proposals that are whole by then stay, and the others go back.
    """
    applied = Applied(inside=bundles.unpack_all((one for its in proposals for one in its.changes), blobs))
    each = [bundles.to_write(proposal.changes, applied.inside) for proposal in proposals]
    changes = [change for its in each for change in its]
    if changes and changes[0].in_git:
        return _make_branch(root, changes[0], stopped)
    if after_crash:
        _find_made(root, blobs, changes, applied)
    due = [change for change in changes if change not in applied.made] if applied.made else changes
    _write(root, blobs, due, applied, stopped)
    if applied.stale or applied.errors or applied.stopped:
        back = [its for its in each if not (applied.stopped and applied.has_all(its))]
        _go_back(root, blobs, [change for its in back for change in its if change in applied.made], applied)
    applied.made.update(bundle for bundle, its in applied.inside.items() if applied.has_all(its))
    return applied


def _make_branch(root: Path, change: Change, stopped: Callable[[], bool]) -> Applied:
    """For a draft that lands on a branch. Git makes a ref whole or not at all, so there is nothing to go back on."""
    try:
        if not branches.exists(root, change):
            if stopped():
                return Applied(stopped=True)
            branches.create(root, change)
    except GitError as error:
        return Applied(stale=[change.path], errors={change.path: str(error)})  # so the draft is offered again
    return Applied(made={change}, finished=True)


def _write(root: Path, blobs: Blobs, due: Sequence[Change], applied: Applied, stopped: Callable[[], bool]) -> None:
    applied.stale = [] if stopped() else stale_paths(root, due)
    if applied.stale:
        return
    steps = [change for change in _final(root, due) if not (_makes_folder(change) and (root / change.path).is_dir())]
    if not stopped() and writes.lacks_room(root, steps):
        largest = max(steps, key=lambda change: change.after.size if change.after else 0)
        applied.errors[largest.path] = writes.reason(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        return
    done, chains = writes.Written(), _by_path(due)
    writes.apply_all(root, blobs, steps, done, halted=lambda: bool(done.failed) or stopped())
    for change in done.applied:
        chain = chains[change.path]
        last = len(chain) > 1 and max(index for index, step in enumerate(chain) if step.after == change.after)
        applied.made.update(chain[: last + 1])
    applied.stale = [path for path, why in done.failed.items() if why == writes.CHANGED]
    applied.errors = {path: why for path, why in done.failed.items() if why != writes.CHANGED}
    applied.finished = not (done.failed or stopped())
    applied.stopped = not (done.failed or applied.has_all(due)) and stopped()


def _makes_folder(change: Change) -> bool:
    return change.before is None and change.folder_only


def _go_back(root: Path, blobs: Blobs, made: Sequence[Change], applied: Applied) -> None:
    """A file that someone has changed since it was written stays as it is, and so stays among those that were made."""
    plain = disk.without_link_hint
    steps = [Change(change.path, plain(change.after), plain(change.before)) for change in reversed(_final(root, made))]
    writes.apply_all(root, blobs, steps, done := writes.Written())
    undone = {change.path for change in done.applied} - done.failed.keys()
    applied.made.difference_update(change for change in made if change.path in undone)


def outcome(proposal: Proposal, applied: Applied) -> tuple[list[Change], str | None]:
    """The changes of one call that were made or may have been, and, unless all surely were, why not."""
    parts = (
        applied.inside.get(one, (one,)) if one.bundle and one not in applied.made else (one,)
        for one in proposal.changes
    )
    made = [change for its in parts for change in its if change in applied.made or change in applied.unsure]
    if applied.unsure and (unsure := sorted({change.path for change in made if applied.doubts(change)})):
        return made, f"Interlock died while writing {some_of(unsure)}, which has changed since. Read it again."
    if applied.has_all(proposal.changes):
        return made, None
    if proposal.changes[0].in_git:
        return made, " ".join(["The branch was not made.", *(f"({why})" for why in applied.errors.values())])
    files = sorted({change.path for change in made if not change.folder_only})
    written = f"Only these were changed: {some_of(files)}." if files else "This call changed no file."
    if applied.stale:
        return made, f"{some_of(applied.stale)} changed after the preview. {written} Read it again first."
    why = some_of([f"{path} {error.removeprefix('it ')}" for path, error in applied.errors.items()], 5)
    return made, f"{why or 'It was stopped before it was written'}. {written}"
