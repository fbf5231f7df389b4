"""Previews edits, and applies exactly what was previewed."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..domain.errors import CallError, StoreError
from ..domain.files import Change
from ..domain.names import quoted
from ..domain.text import some_of
from ..ledger import effects
from ..ledger.changes import FileStep, Proposal
from ..tools.builtin import DeleteFile, EditFile, Tool, WriteFile
from ..workspace import disk
from ..workspace.blobs import Blobs
from ..workspace.diff import remark_on, render
from ..workspace.previews import Preview, Previewer
from ..workspace.rewind import ConflictError, rewind
from ..workspace.syntax import broken_files
from .stale import shared_inode, stale_paths


@dataclass
class Applied:
    made: set[Change] = field(default_factory=set[Change])
    unsure: set[Change] = field(default_factory=set[Change])
    """Changes in flight at a crash, whose files were edited since and no longer show whether they were made."""
    stale: list[str] = field(default_factory=list[str])
    errors: dict[str, str] = field(default_factory=dict[str, str])
    stopped: bool = False

    def doubts(self, change: Change) -> bool:
        return change in self.unsure and change not in self.made


def preview(previewer: Previewer, tool: Tool) -> Preview:
    match tool:
        case EditFile():
            return previewer.edit(tool.path, tool.old, tool.new, every=tool.all)
        case WriteFile():
            return previewer.write(tool.path, tool.content)
        case DeleteFile():
            return previewer.delete(tool.path)
        case _:
            raise CallError(f"{tool.name} is not an edit.")


def syntax_warnings(made: Mapping[str, Sequence[Change]], blobs: Blobs) -> dict[str, str]:
    """Takes each call's changes, in order. A file that stops parsing gets a warning under the last call to edit it."""
    last = {change.path: call for call, its in made.items() for change in its}
    broken = broken_files((change for its in made.values() for change in its), blobs)
    return {last[path]: warning for path, warning in broken.items()}


def net_changes(proposal: Proposal) -> dict[str, list[Change]]:
    """What a person sees as one item: a path's change, or under `FOLDER/` all the changes in a folded folder."""
    steps = effects.by_path(FileStep("", change, False) for change in proposal.changes)
    folded, items = set(proposal.folded), dict[str, list[Change]]()
    for path, net in sorted(effects.listed({path: effects.net(its) for path, its in steps.items()}).items()):
        above = folded and next((top for top in sorted({path, *effects.folders_above([path])}) if top in folded), None)
        items.setdefault(f"{above}/" if above else path, []).extend(net)
    return items


def item_diff(name: str, made: Sequence[Change], blobs: Blobs) -> str:
    """The diff of one of `net_changes`."""
    if not name.endswith("/"):
        return "".join(render(change, blobs) for change in made)
    names = [f"{quoted(change.path.removeprefix(name))} {effects.kind_of([change])}" for change in made]
    return remark_on(name, f"{quoted(name)} is ignored, so its changes are not shown: {some_of(names, 5)}")


def changed_lines(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]


def _by_path(proposals: Sequence[Proposal]) -> dict[str, list[Change]]:
    chains: dict[str, list[Change]] = {}
    for proposal in proposals:
        for change in proposal.changes:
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


def find_applied(root: Path, blobs: Blobs, proposals: Sequence[Proposal]) -> Applied:
    """After a crash: repairs an unfinished write, and tells by the files' hashes which changes were made."""
    for error in disk.repair_all(root, [c for proposal in proposals for c in proposal.changes], blobs).values():
        raise error
    found = Applied()
    for path, chain in _by_path(proposals).items():
        reached = [index for index, change in enumerate(chain) if disk.matches(root, path, change.after)]
        if not reached and not chain[-1].folder_only and not disk.matches(root, path, chain[0].before):
            # Someone has changed the file since. It holds a change if taking that change back would alter it.
            now = disk.observe(root, path, blobs)
            try:
                reached = [index for index, change in enumerate(chain) if rewind(now, [change], blobs)[0] != now]
            except ConflictError:
                found.unsure.update(chain)
        found.made.update(chain[: reached[-1] + 1] if reached else ())
    return found


def apply(
    root: Path, blobs: Blobs, proposals: Sequence[Proposal], *, after_crash: bool, stopped: Callable[[], bool]
) -> Applied:
    """Writes nothing more if any file is not as it was previewed. A stop takes effect between two files."""
    applied = find_applied(root, blobs, proposals) if after_crash else Applied()
    rest = [Proposal(tuple(c for c in p.changes if c not in applied.made), p.summary) for p in proposals]
    chains = _by_path(rest)
    applied.stale = stale_paths(root, (chain[0] for chain in chains.values()))
    if applied.stale:
        return applied
    for change in _final(root, [change for proposal in rest for change in proposal.changes]):
        if applied.errors:
            break  # later edits may rest on the one that failed
        if stopped():
            applied.stopped = True
            break
        if change.folder_only and change.before is None and (root / change.path).is_dir():
            continue
        try:
            if change.before != change.after:
                disk.apply(root, change, blobs)
        except (OSError, StoreError) as error:
            applied.errors[change.path] = getattr(error, "strerror", None) or str(error)
        else:
            chain = chains[change.path]
            applied.made.update(chain[: max(i for i, step in enumerate(chain) if step.after == change.after) + 1])
    if applied.errors or applied.stopped:
        _remove_new_folders(root, applied)
    return applied


def _remove_new_folders(root: Path, applied: Applied) -> None:
    """Those that were made for a file that then was not written."""
    made = [change for change in applied.made if change.folder_only and change.before is None]
    for change in sorted(made, key=lambda change: change.path, reverse=True):
        with suppress(OSError):
            os.rmdir(root / change.path)
            applied.made.remove(change)


def outcome(proposal: Proposal, applied: Applied) -> tuple[list[Change], str | None]:
    """The changes of one call that were made or may have been, and, unless all surely were, why not."""
    made = [change for change in proposal.changes if change in applied.made or change in applied.unsure]
    if unsure := sorted({change.path for change in made if applied.doubts(change)}):
        return made, f"Interlock died while writing {some_of(unsure)}, which has changed since. Read it again."
    if all(change in applied.made or change.folder_only for change in proposal.changes):
        return made, None
    files = sorted({change.path for change in made if not change.folder_only})
    written = f"Only these were changed: {some_of(files)}." if files else "This call changed no file."
    if applied.stale:
        return made, f"{some_of(applied.stale)} changed after the preview. {written} Read it again first."
    why = "; ".join(f"{path} could not be written: {error}" for path, error in applied.errors.items())
    return made, f"{why or 'It was stopped before it was written'}. {written}"
