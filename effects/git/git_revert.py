"""Plans a revert of git's state: each part goes back only if it is still as the run left it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...domain.files import IN_GIT, Change, Entry
from ...domain.git import (
    BRANCHES,
    HEAD,
    INDEX,
    OF_A_CHECKOUT,
    OPERATION,
    REMOTES,
    STASH,
    WHOLE,
    is_symbolic,
    split,
    stashes,
)
from ...domain.text import some_of
from ...workspace.blobs import Blobs, LostBlobError
from ...workspace.git import GitError, GitFolder, find_git
from ..undo.file_plan import Plan
from ..undo.path_revert import ConflictError, rewind
from . import repository
from .git_watch import UNBORN
from .repository import Reader, Repository

States = dict[str, Repository | None]
STASH_STAYS = "it may be the only copy of changes that were not restored; settle those, or name it alone"
_IN_ITS_PLACE = "another repository is there now; move that aside, and try again"


def folder_of(root: Path, name: str) -> Path:
    return Path(os.path.normpath(root / name))


def read(root: Path, blobs: Blobs, name: str) -> Repository | None:
    folder = folder_of(root, name)
    return Reader(root, folder, blobs).read() if folder.is_dir() and not folder.is_symlink() else None


def saved(blobs: Blobs, entry: Entry | None) -> Repository | None:
    """The repository in which the entry was seen."""
    return repository.load(blobs, entry.origin) if entry and entry.origin else None


def obstacle(root: Path, steps: Sequence[Change]) -> str | None:
    """What a person can clear away, and would otherwise leave the files reverted and git not."""
    parts = {(folder, part) for folder, part in map(split, (step.path for step in steps)) if part != WHOLE}
    if parts and find_git(root) is None:
        return "git is not on the PATH, and the run changed a repository; install it, and try again"
    for folder in sorted({folder for folder, _ in parts}):
        if os.path.isdir(root / folder) and not os.access(root / folder, os.W_OK):
            return f"{folder} is not writable; make it and its contents so, and try again"
    locked = parts | {
        (folder, part) for folder, _ in parts for part in (INDEX, HEAD, "packed-refs", repository.REFTABLE)
    }
    for lock in sorted(f"{folder}/{part}.lock" for folder, part in locked):
        if os.path.lexists(root / lock):
            return f"{lock} exists; let the other git finish, or remove it if none runs, and try again"
    return None


def is_same(blobs: Blobs, one: Repository | None, other: Repository | None, parts: Mapping[str, Entry | None]) -> bool:
    """Whether `one`, with these parts, means what `other` does."""
    if one is None or other is None:
        return one is other
    if one.unreadable or other.unreadable:
        mine, theirs = ({name: row[5] for name, row in state.files(blobs).items()} for state in (one, other))
        return all(mine.get(name) == theirs.get(name) for name in {*mine, *theirs} if name != INDEX)
    names = (name for name in {*parts, *other.parts} if not name.startswith(REMOTES))
    return all(parts.get(name) == other.parts.get(name) for name in names)


def moves(blobs: Blobs, changes: Sequence[Change]) -> dict[str, Change]:
    """For each repository to be put back, one to be removed that has the same objects, and so can be renamed."""

    def key(change: Change) -> tuple[str, object]:
        state = saved(blobs, change.before or change.after)
        return os.path.basename(split(change.path)[0]), state and state.objects

    whole = [change for change in changes if split(change.path)[1] == WHOLE]
    going = {key(change): change for change in whole if change.after is None}
    coming = [change for change in whole if change.before is None]
    return {change.path: going.pop(key(change)) for change in coming if key(change) in going}


@dataclass
class _Target:
    """What one git folder is to become: `base`, which is `now` unless the whole is replaced, with these parts."""

    now: Repository | None
    base: Repository | None = None
    parts: dict[str, Entry | None] = field(default_factory=dict[str, "Entry | None"])

    def start_from(self, base: Repository | None) -> None:
        self.base, self.parts = base, dict(base.parts) if base else {}

    @property
    def head(self) -> str | None:
        return entry.target if (entry := self.parts.get(HEAD)) else None


def plan(
    root: Path, blobs: Blobs, steps: Sequence[Change], *, keep_stashes: bool = False, states: States | None = None
) -> Plan:
    """Plan to take back `steps`, given oldest first. `keep_stashes` drops none, for when files could not go back.

    `states` stand in for what is on the disk, and are updated as if the plan had been carried out.
    """
    return _Planner(root, blobs, steps, keep_stashes, {} if states is None else states).run()


class _Planner:
    def __init__(self, root: Path, blobs: Blobs, steps: Sequence[Change], keep_stashes: bool, states: States) -> None:
        self._root, self._blobs, self._keep_stashes, self._states = root, blobs, keep_stashes, states
        self._steps: dict[str, list[Change]] = {}
        self._oldest: dict[str, Entry | None] = {}
        for step in steps:
            self._steps.setdefault(split(step.path)[0], []).append(step)
            self._oldest.setdefault(step.path, step.before)
        self._targets: dict[str, _Target] = {}
        self._conflicts: dict[str, str] = {}

    def run(self) -> Plan:
        for folder, steps in self._steps.items():
            try:
                self._take_back_all(folder, steps)
            except ConflictError as error:
                self._leave_all(folder, str(error))
            except PermissionError:
                self._leave_all(folder, "a folder above it cannot be entered; once it can, try again")
            except LostBlobError:
                self._leave_all(folder, "its saved copy is missing or damaged")
        self._refuse_unsaved()
        for folder in self._steps:
            self._keep_checkout_whole(folder)
            self._keep_committed_index(folder)
        for folder in self._steps:
            self._keep_checked_out_branches(folder)
        for folder, target in self._targets.items():
            parts = {name: entry for name, entry in target.parts.items() if entry}
            self._states[folder] = target.base and replace(target.base, parts=parts)
        return Plan(list(self._changes()), self._conflicts)

    def _target(self, folder: str) -> _Target:
        if folder not in self._targets:
            now = self._states[folder] if folder in self._states else read(self._root, self._blobs, folder)
            self._targets[folder] = _Target(now)
            self._targets[folder].start_from(now)
        return self._targets[folder]

    def _take_back_all(self, folder: str, steps: Sequence[Change]) -> None:
        target = self._target(folder)
        if target.now is None and split(steps[0].path)[1] == WHOLE and steps[0].before is None:
            return
        for step in reversed(steps):
            if (name := split(step.path)[1]) == WHOLE:
                before = saved(self._blobs, step.before)
                if is_same(self._blobs, target.base, saved(self._blobs, step.after), target.parts):
                    target.start_from(before)
                elif not is_same(self._blobs, target.base, before, target.parts):
                    raise ConflictError("the repository has changed since" if step.after else _IN_ITS_PLACE)
            elif target.base is None or target.base.unreadable:
                raise ConflictError((target.base and target.base.unreadable) or "the repository is gone")
            elif step.path not in self._conflicts and target.parts.get(name) != _born(self._oldest[step.path]):
                try:
                    target.parts[name] = self._take_back(name, target.parts.get(name), step)
                except ConflictError as error:
                    self._leave(folder, name, str(error))

    def _take_back(self, name: str, now: Entry | None, step: Change) -> Entry | None:
        before = _born(step.before)
        if name == STASH:
            return self._stash(now, step)
        if name == INDEX and now != step.after:
            return self._index(now, step)
        if not (name in OF_A_CHECKOUT or name.startswith("refs/")):
            return rewind(now, [step], self._blobs)[0]
        if now not in (step.after, before):
            raise ConflictError("it has gone on, or ended, since" if name == OPERATION else "it has moved since")
        return before

    def _stash(self, now: Entry | None, step: Change) -> Entry | None:
        """Entries that were made since stay on top."""
        current, before, after = stashes(now), stashes(step.before), stashes(step.after)
        if self._keep_stashes and any(line in current and line not in before for line in after):
            raise ConflictError(STASH_STAYS)
        since = [line for line in current if line not in after and line not in before]
        lines = since + [line for line in before if line in current or line not in after]
        return Entry("git", target="\n".join(lines), origin=step.before and step.before.origin) if lines else None

    def _index(self, now: Entry | None, step: Change) -> Entry | None:
        """Entry by entry, so that what was staged since stays."""
        current, before, after = (repository.index_entries(self._blobs, one) for one in (now, step.before, step.after))
        changed = [path for path in {*before, *after} if before.get(path) != after.get(path)]
        if clashes := [path for path in changed if current.get(path) not in (before.get(path), after.get(path))]:
            raise ConflictError(f"staged or committed since: {some_of(sorted(clashes), 3)}")
        current |= {path: before.get(path, []) for path in changed}
        return repository.index_of(self._blobs, current, step.before and step.before.origin)

    def _refuse_unsaved(self) -> None:
        whole = [change for change in self._changes() if split(change.path)[1] == WHOLE]
        moved = moves(self._blobs, whole)
        for change in whole:
            if not change.revertible and change.path not in moved and change not in moved.values():
                self._leave_all(split(change.path)[0], "the repository is not saved (too large or unreadable)")

    def _common(self, folder: str) -> str:
        base = self._target(folder).base
        return os.path.normpath(f"{folder}/{base.common}") if base else folder

    def _keep_checkout_whole(self, folder: str) -> None:
        """HEAD, its branch, the index and an operation in progress belong together, so one conflict leaves them all."""
        target, common = self._target(folder), self._common(folder)
        if target.base is None or target.base.unreadable:
            return
        branch, head = target.base.parts[HEAD].target or "", target.parts.get(HEAD)
        if head and head != target.base.parts[HEAD] and (name := head.target or "").startswith(BRANCHES):
            was = saved(self._blobs, head)
            if was and was.commit and not self._target(common).parts.get(name):
                self._leave(folder, HEAD, f"branch {name.removeprefix(BRANCHES)} is gone")
        linked = (f"{folder}{IN_GIT}{HEAD}", f"{folder}{IN_GIT}{OPERATION}", f"{common}{IN_GIT}{branch}")
        if any(path in self._conflicts for path in linked):
            for name in OF_A_CHECKOUT:
                if target.parts.get(name) != target.base.parts.get(name):
                    self._leave(folder, name, "it goes with the checkout, which has changed since")

    def _keep_committed_index(self, folder: str) -> None:
        """Once what the run staged is committed, the earlier index would stage the reverse of that commit."""
        target, common = self._target(folder), self._common(folder)
        head = target.parts.get(HEAD)
        if (
            target.now is None
            or target.base is not target.now
            or target.now.parts.get(INDEX) == target.parts.get(INDEX)
        ):
            return
        tip = self._target(common).parts.get(target.head or "") if is_symbolic(head) else head
        steps = [step for name in {folder, common} for step in self._steps.get(name, ())]
        entries = [entry for step in steps for entry in (step.before, step.after) if entry]
        states = [repository.load(self._blobs, origin) for origin in {e.origin for e in entries if e.origin}]
        if not (tip and tip.target) or tip.target in {*(e.target for e in entries), *(s.commit for s in states)}:
            return
        first = saved(self._blobs, self._oldest[f"{folder}{IN_GIT}{INDEX}"])
        listing = ("diff-tree", first.commit) if first and first.commit else ("ls-tree",)
        try:
            git = GitFolder(self._root, folder_of(self._root, folder))
            committed = git.run(listing[0], "-r", "-z", "--name-only", *listing[1:], tip.target).split("\0")
        except GitError as error:
            self._leave(folder, INDEX, f"HEAD has moved since, and {error}")
            return
        now, wanted = (
            repository.index_entries(self._blobs, parts.get(INDEX)) for parts in (target.now.parts, target.parts)
        )
        if clashes := [path for path in committed if now.get(path) != wanted.get(path)]:
            self._leave(folder, INDEX, f"committed since: {some_of(clashes, 3)}")

    def _keep_checked_out_branches(self, folder: str) -> None:
        target = self._target(folder)
        had = list(target.base.parts if target.base else ())
        going = {name for name in had if name.startswith(BRANCHES) and not target.parts.get(name)}
        worktrees = (folder_of(self._root, folder) / "worktrees").glob("*") if going else ()
        for checkout in [folder, *(f"{folder}/worktrees/{one.name}" for one in worktrees)]:
            other = self._target(checkout)
            was = saved(self._blobs, other.parts.get(HEAD))
            unborn = self._oldest.get(f"{folder}{IN_GIT}{other.head}") == UNBORN or (was and not was.commit)
            if (name := other.head) and name in going and not unborn:
                self._leave(folder, name, "it is checked out")

    def _leave(self, folder: str, name: str, why: str) -> None:
        target = self._targets[folder]
        target.parts[name] = target.base.parts.get(name) if target.base else None
        self._conflicts[f"{folder}{IN_GIT}{name}"] = why

    def _leave_all(self, folder: str, why: str) -> None:
        target = self._targets.setdefault(folder, _Target(None))
        target.start_from(target.now)
        self._conflicts |= {step.path: why for step in self._steps[folder]}

    def _changes(self) -> Iterator[Change]:
        for folder, target in sorted(self._targets.items()):
            now, base = target.now, target.base
            if base is not now:
                yield Change(f"{folder}{IN_GIT}{WHOLE}", now and now.entry, base and base.entry)
            for name, wanted in sorted(target.parts.items()):
                if base and wanted != base.parts.get(name):
                    yield Change(f"{folder}{IN_GIT}{name}", base.parts.get(name), wanted)


def _born(entry: Entry | None) -> Entry | None:
    return None if entry == UNBORN else entry
