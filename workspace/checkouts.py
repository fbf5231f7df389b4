"""Which branch is checked out, and whether a run's changes stayed behind when the user switched to another."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ..domain.files import IN_GIT
from ..domain.git import BRANCHES, Checkout
from .git import GitError, GitFolder, repository_root
from .paths import git_folder

_LOG_LINE = re.compile(r"^(\w+) HEAD@\{(\d+)\} (?:checkout: moving from (\S+) to )?", re.MULTILINE)
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def by_top(root: Path, paths: Iterable[str]) -> dict[str, list[str]]:
    """The paths by the top folder of the working tree that holds them, all relative to the workspace."""
    above = repository_root(root)
    own = above and os.path.relpath(above, root)
    tops: dict[str, str | None] = {"": own}

    def top_of(folder: str) -> str | None:
        passed: list[str] = []
        while folder not in tops:
            passed.append(folder)
            if os.path.lexists(f"{root}/{folder}/.git"):
                tops[folder] = folder
            else:
                folder = os.path.dirname(folder)
        tops.update(dict.fromkeys(passed, tops[folder]))
        return tops[folder]

    found: dict[str, list[str]] = {}
    for path in paths:
        if top := own if path.startswith("../") else top_of(os.path.dirname(path.partition(IN_GIT)[0])):
            found.setdefault(top, []).append(path)
    return found


def _git(root: Path, top: str) -> GitFolder:
    if (folder := git_folder(root / top)) is None:
        raise GitError("the repository is gone")
    return GitFolder(root, folder)


def read(root: Path, top: str) -> Checkout | None:
    """None if git cannot say."""
    with suppress(GitError):
        git = _git(root, top)
        listed = git.run("for-each-ref", "--format=%(HEAD) %(objectname) %(refname:lstrip=2)", BRANCHES)
        rows = [(line[0] == "*", *line[2:].split(" ")) for line in listed.split("\n")[:-1]]
        commit, branch = next(((commit, name) for current, commit, name in rows if current), ("", ""))
        if not branch:  # HEAD is detached, or its branch has no commit yet
            commit = _tip(git, "HEAD")
            branch = git.run("symbolic-ref", "--quiet", "HEAD", may_be_empty=True).strip().removeprefix(BRANCHES)
        return Checkout(top, branch, commit, [name for _, _, name in rows])
    return None


def current(workspace: Path) -> Checkout | None:
    """Of the repository around the workspace. None outside one."""
    root = repository_root(workspace)
    return root and read(workspace, os.path.relpath(root, workspace))


def holding(root: Path, paths: Iterable[str]) -> list[Checkout]:
    return [found for top in by_top(root, paths) if (found := read(root, top))]


def from_log(root: Path, top: str, moment: float) -> Checkout | None:
    """What HEAD's reflog says was checked out at that moment, if the user has switched since."""
    with suppress(GitError):
        shape = ("--no-show-signature", "--date=unix", "--format=%H %gd %gs")
        log = _LOG_LINE.findall(_git(root, top).run("log", "-g", *shape, "HEAD", "--"))
        for (_, at, left), (commit, _, _) in reversed(list(pairwise(log))):
            if left and int(at) >= int(moment):
                then = next((one for one, time, _ in log if int(time) < int(moment)), commit)
                return Checkout(top, "" if _COMMIT.fullmatch(left) else left, then, [])
    return None


def _tip(git: GitFolder, name: str) -> str:
    return git.run("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}", may_be_empty=True).strip()


def stayed_behind(root: Path, was: Checkout, now: Checkout, paths: Collection[str], absent: Collection[str]) -> bool:
    """Whether changes to `paths` that were made on `was` do not belong to `now`.

    They came along only to a new branch or a detached HEAD, as with `git switch -c`, or if their own branch is gone.
    `absent` are the files among them that do not show their change now.
    """
    if was.branch == now.branch and (was.branch or was.commit == now.commit):
        return False
    if now.branch in was.branches and (not was.branch or was.branch in now.branches):
        return True
    if absent and all(path in absent for path in paths if IN_GIT not in path):
        return True
    try:
        git = _git(root, was.top)

        def differ(commit: str, among: Collection[str]) -> bool:
            names = git.run("diff-tree", "-r", "-z", "--name-only", commit, now.commit).split("\0")[:-1]
            return any(os.path.relpath(root / was.top / name, root) in among for name in names)

        if not (was.commit and _tip(git, was.commit)):
            return False
        if not now.commit:
            return True
        if git.run("merge-base", was.commit, now.commit, may_be_empty=True).strip() != was.commit:
            return any(IN_GIT in path for path in paths) or differ(was.commit, paths)
        return bool(absent) and was.branch in now.branches and differ(f"{BRANCHES}{was.branch}", absent)
    except GitError:
        return True
