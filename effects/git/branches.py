"""A new branch as a change to git's state: checks its name, proposes it, and makes it."""

import os
from pathlib import Path

from ...domain.files import IN_GIT, Change, Entry
from ...domain.git import BRANCHES, Checkout, split
from ...workspace.blobs import Blobs
from ...workspace.git import GitError, GitFolder
from .git_revert import folder_of, read

MAX_NAME_BYTES = 240


def check_name(git: GitFolder, name: str, now: Checkout) -> None:
    """Raises `GitError` unless a branch of this name can be made."""
    invalid = GitError("git does not allow that name for a branch")
    if not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES or name.startswith("-") or name in ("HEAD", "@"):
        raise invalid
    if git.run("check-ref-format", "--normalize", BRANCHES + name, may_be_empty=True) != f"{BRANCHES}{name}\n":
        raise invalid
    for other in filter(None, (*now.branches, now.branch)):
        if other == name:
            raise GitError("that name is taken. Choose another")
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            raise GitError(f"git cannot have it beside the branch {other}. Choose another name")


def proposed(root: Path, folder: Path, name: str, commit: str, blobs: Blobs) -> Change:
    """The repository is saved with it, so that a redo has the commit even after `git gc`."""
    place = os.path.relpath(folder, root)
    saved = read(root, blobs, place)
    return Change(f"{place}{IN_GIT}{BRANCHES}{name}", None, Entry("git", target=commit, origin=saved and saved.id))


def _parts(root: Path, change: Change) -> tuple[GitFolder, str, str]:
    assert change.after and change.after.target
    folder, ref = split(change.path)
    return GitFolder(root, folder_of(root, folder)), ref, change.after.target


def exists(root: Path, change: Change) -> bool:
    git, ref, commit = _parts(root, change)
    return git.run("rev-parse", "--quiet", "--verify", ref, may_be_empty=True).strip() == commit


def create(root: Path, change: Change) -> None:
    """Git refuses if the name has been taken meanwhile."""
    git, ref, commit = _parts(root, change)
    git.disable_configured_hooks()
    git.run("-c", "core.fsync=reference", "update-ref", "--no-deref", "-m", "interlock: approve", ref, commit, "")
