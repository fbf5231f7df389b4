"""The parts of git's state that count as effects, and their changes in git's own words."""

from collections.abc import Sequence
from dataclasses import dataclass

from .files import IN_GIT, Change, Entry

WHOLE, HEAD, INDEX, STASH, OPERATION = "", "HEAD", "index", "refs/stash", "operation"
OF_A_CHECKOUT = (HEAD, INDEX, OPERATION)
"""The parts that each worktree has for itself."""
BRANCHES, REMOTES = "refs/heads/", "refs/remotes/"
PUSH = "push"
"""The `target` of a remote-tracking ref whose log shows a push starts with this."""

_REF_KINDS = {BRANCHES: "branch", REMOTES: "remote-tracking branch", "refs/tags/": "tag"}
_VERBS = {(False, True): "created", (True, False): "deleted", (True, True): "changed"}


@dataclass(frozen=True)
class Checkout:
    """What one working tree has checked out."""

    top: str
    """The working tree's top folder, relative to the workspace."""
    branch: str
    """Empty if HEAD is detached."""
    commit: str
    """Empty before a branch's first."""
    branches: Sequence[str]
    """All that the repository has, so that a branch made later is known as new."""
    calls: Sequence[str] = ()
    """In a run's record, the calls that made their changes here. Empty means all of them."""

    def __str__(self) -> str:
        return f"branch {self.branch}" if self.branch else f"commit {self.commit[:7]}"


def split(path: str) -> tuple[str, str]:
    """The git folder, relative to the workspace, and the name of the part."""
    folder, _, name = path.partition(IN_GIT)
    return folder, name


def stashes(entry: Entry | None) -> list[str]:
    """One line for each entry, the newest first: the commit, the date and the message, with tabs between.

    A stash whose log has expired has only its commit.
    """
    return entry.target.split("\n") if entry and entry.target else []


def adds_a_stash(change: Change) -> bool:
    return split(change.path)[1] == STASH and not set(stashes(change.after)) <= set(stashes(change.before))


def moves_head(change: Change) -> bool:
    return change.in_git and split(change.path)[1] in (HEAD, WHOLE)


def is_push(change: Change) -> bool:
    return change.in_git and split(change.path)[1].startswith(REMOTES) and not change.revertible


def is_symbolic(entry: Entry | None) -> bool:
    return bool(entry and entry.target and entry.target.startswith("refs/"))


def describe(change: Change) -> str:
    folder, name = split(change.path)
    before, after = (entry.target if entry else None for entry in (change.before, change.after))
    verb = _VERBS[change.before is not None, change.after is not None]
    if name == WHOLE:
        return f"repository {folder} {'replaced or damaged' if verb == 'changed' else verb}"
    if name == HEAD:
        words = f"HEAD moved from {_short(before)} to {_short(after)}"
    elif name == INDEX:
        words = "the index changed"
    elif name == STASH:
        words = _stash_words(stashes(change.before), stashes(change.after))
    elif name == OPERATION:
        words = f"{after} in progress" if after else f"{before} in progress ended"
    elif is_push(change):
        ref, how = name.removeprefix(REMOTES), (after or "").partition(" ")
        if after is None:
            words = f"{ref} is gone, by a push or a prune, was {_short(before)}"
        else:
            words = f"{'pushed' if how[0] == PUSH else 'pushed or fetched'} {_short(how[2])} to {ref}"
    elif name.startswith("refs/"):
        words = _ref_words(name, before, after)
    else:
        words = f"git's {name} {verb}"
    return words + _place(folder)


def _short(value: str | None) -> str:
    value = value or ""
    return value.removeprefix(BRANCHES).removeprefix(REMOTES) if value.startswith("refs/") else value[:7]


def _ref_words(name: str, before: str | None, after: str | None) -> str:
    ref = next((f"{kind} {name[len(start) :]}" for start, kind in _REF_KINDS.items() if name.startswith(start)), name)
    if not before:
        return f"{ref} created at {_short(after)}"
    return f"{ref} moved from {_short(before)} to {_short(after)}" if after else f"{ref} deleted, was {_short(before)}"


def _stash_words(before: list[str], after: list[str]) -> str:
    def listed(verb: str, lines: list[str], others: list[str]) -> str:
        commits = [line[:7] for line in lines if line not in others]
        more = f" and {len(commits) - 5} more" if commits[5:] else ""
        return f"stash {', '.join(commits[:5])}{more} {verb}" if commits else ""

    parts = [listed("added", after, before), listed("dropped", before, after)]
    return "; ".join(filter(None, parts)) or "the stash was reordered"


def _place(folder: str) -> str:
    """Empty for the repository that holds the workspace."""
    if "/modules/" in folder:
        return f" in submodule {folder.partition('/modules/')[2]}"
    if folder == ".git" or folder.startswith("../"):
        return ""
    if "/worktrees/" in folder:
        return f" in worktree {folder.rpartition('/')[2]}"
    return f" in {folder.removesuffix('/.git')}"
