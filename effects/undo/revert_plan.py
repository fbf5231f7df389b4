"""Plans and writes a whole revert: the workspace's files, what git changed outside it, and git's state."""

import os
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Literal

from ...domain.files import Change
from ...domain.git import STASH, WHOLE, split
from ...workspace import bundles, disk, layers
from ...workspace.blobs import Blobs
from ...workspace.writes import Written, apply_all
from ..git import git_revert, git_writes
from . import file_plan
from .file_plan import Plan

_TOP = Path("/")


def _place(change: Change) -> Literal["git", "outside", "inside"]:
    """The workspace's own folder counts as outside, since it is changed from the folder above."""
    return "git" if change.in_git else "outside" if change.path.startswith("../") or change.path == "." else "inside"


def _from_top(root: Path, changes: Sequence[Change]) -> tuple[list[Change], Callable[[str], str]]:
    """The changes with paths from the top of the file system, and the way back."""
    moved = [replace(change, path=os.path.normpath(root / change.path)[1:]) for change in changes]
    return moved, lambda path: os.path.relpath(_TOP / path, root)


def _plan_files(root: Path, blobs: Blobs, steps: Sequence[Change], going: Collection[str]) -> Plan:
    """A bundle goes back whole or not at all, since half of an install is of no use."""
    if not (inside := bundles.unpack_all(steps, blobs)):
        return file_plan.plan(root, blobs, steps, going=going)
    inside = {bundle: [*its, *_later_caches(root, blobs, its)] for bundle, its in inside.items()}
    conflicts: dict[str, str] = {}
    while True:
        plain = [one for step in steps if step.path not in conflicts for one in inside.get(step, (step,))]
        planned = file_plan.plan(root, blobs, plain, going=going)
        said = bundles.name_bundles(
            planned.conflicts, {one: inside[one] for one in inside if one.path not in conflicts}
        )
        if not (more := {path: why for path, why in said.items() if path not in planned.conflicts}):
            changes = bundles.repack(planned.changes, inside, blobs)
            return replace(planned, changes=changes, conflicts=planned.conflicts | conflicts)
        conflicts |= more


def _later_caches(root: Path, blobs: Blobs, made: Sequence[Change]) -> Iterator[Change]:
    """Python's caches in the folders that these changes made. They go too, or the empty packages would still import."""
    known = {change.path for change in made}
    for cache in (f"{change.path}/__pycache__" for change in made if change.folder_only and change.before is None):
        if layers.is_folder(f"{root}/{cache}"):
            paths = (cache, *(path for path, _ in layers.below(root, cache)))
            yield from (Change(path, None, disk.observe(root, path, blobs)) for path in paths if path not in known)


def plan(root: Path, blobs: Blobs, steps: Sequence[Change], *, files_stay: bool = False) -> Plan:
    """Plan to take back `steps`, given oldest first. `files_stay` says that other files of the run are not reverted."""
    inside, outside, in_git = ([s for s in steps if _place(s) == place] for place in ("inside", "outside", "git"))
    of_git = git_revert.plan(root, blobs, in_git, keep_stashes=files_stay)
    going = {split(c.path)[0] for c in of_git.changes if split(c.path)[1] == WHOLE and c.after is None}
    files = _plan_files(root, blobs, inside, going)
    lifted, back = _from_top(root, outside)
    rest = file_plan.plan(_TOP, blobs, lifted)
    conflicts = files.conflicts | {back(path): why for path, why in rest.conflicts.items()}
    if conflicts and any(split(change.path)[1] == STASH for change in of_git.changes):
        of_git = git_revert.plan(root, blobs, in_git, keep_stashes=True)
    holders = {str(folder) for path in going for folder in Path(path).parents}
    others = [replace(change, path=back(change.path)) for change in rest.changes]

    def comes_last(change: Change) -> bool:
        if change.path == ".":
            return bool(change.after and change.after.mode & stat.S_IRWXU != stat.S_IRWXU)
        return change.path in holders and change.after is None

    ordered = [*others, *files.changes, *of_git.changes]
    left = files.left | {back(path): why for path, why in rest.left.items()}
    return Plan(sorted(ordered, key=comes_last), conflicts | of_git.conflicts, files.merged, left)


def write(root: Path, blobs: Blobs, steps: Sequence[Change], done: Written, *, after_crash: bool) -> None:
    """Applies the steps, checking each path again first, and adds to `done` as it goes. It is safe to run twice."""
    for place, group in groupby(steps, _place):
        changes = list(group)
        if place == "inside":
            inside, start = bundles.unpack_all(changes, blobs), len(done.applied)
            apply_all(root, blobs, bundles.to_write(changes, inside), done, after_crash=after_crash)
            done.failed |= dict.fromkeys(done.occupied, "it holds other files")
            done.failed = bundles.name_bundles(done.failed, inside)
            if inside:
                whole = len(done.applied) - start == len(changes) + sum(len(its) - 1 for its in inside.values())
                done.applied[start:] = changes if whole else bundles.repack(done.applied[start:], inside, blobs)
        elif place == "outside":
            (lifted, back), part = _from_top(root, changes), Written()
            apply_all(_TOP, blobs, lifted, part, after_crash=after_crash)
            done.applied += [replace(change, path=back(change.path)) for change in part.applied]
            done.failed |= {back(path): why for path, why in part.failed.items()}
            done.disk_full |= part.disk_full
        else:
            done.failed |= {
                c.path: git_revert.STASH_STAYS for c in changes if done.failed and split(c.path)[1] == STASH
            }
            due = [change for change in changes if change.path not in done.failed]
            git_writes.write(root, blobs, due, done, after_crash=after_crash)
