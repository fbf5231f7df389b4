"""Plans and writes a whole revert: the workspace's files, what git changed outside it, and git's state."""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Literal

from ..domain.files import Change
from ..domain.git import STASH, WHOLE, split
from . import git_revert, git_writes, revert
from .blobs import Blobs
from .revert import Plan
from .writes import Written, apply_all

_TOP = Path("/")


def _place(change: Change) -> Literal["git", "outside", "inside"]:
    """The workspace's own folder counts as outside, since it is changed from the folder above."""
    return "git" if change.in_git else "outside" if change.path.startswith("../") or change.path == "." else "inside"


def _from_top(root: Path, changes: Sequence[Change]) -> tuple[list[Change], Callable[[str], str]]:
    """The changes with paths from the top of the file system, and the way back."""
    moved = [replace(change, path=os.path.normpath(root / change.path)[1:]) for change in changes]
    return moved, lambda path: os.path.relpath(_TOP / path, root)


def plan(root: Path, blobs: Blobs, steps: Sequence[Change], *, files_stay: bool = False) -> Plan:
    """Plan to take back `steps`, given oldest first. `files_stay` says that other files of the run are not reverted."""
    inside, outside, in_git = ([s for s in steps if _place(s) == place] for place in ("inside", "outside", "git"))
    of_git = git_revert.plan(root, blobs, in_git, keep_stashes=files_stay)
    going = {split(c.path)[0] for c in of_git.changes if split(c.path)[1] == WHOLE and c.after is None}
    files = revert.plan(root, blobs, inside, going=going)
    lifted, back = _from_top(root, outside)
    rest = revert.plan(_TOP, blobs, lifted)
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
            apply_all(root, blobs, changes, done, after_crash=after_crash)
        elif place == "outside":
            (lifted, back), part = _from_top(root, changes), Written()
            apply_all(_TOP, blobs, lifted, part, after_crash=after_crash)
            done.applied += [replace(change, path=back(change.path)) for change in part.applied]
            done.failed |= {back(path): why for path, why in part.failed.items()}
        else:
            done.failed |= {
                c.path: git_revert.STASH_STAYS for c in changes if done.failed and split(c.path)[1] == STASH
            }
            due = [change for change in changes if change.path not in done.failed]
            git_writes.write(root, blobs, due, done, after_crash=after_crash)
