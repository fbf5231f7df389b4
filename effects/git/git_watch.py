"""Finds the repositories of a workspace, and lists what changed in them between two snapshots."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...domain.files import IN_GIT, UNSAVED, Change, Entry
from ...domain.git import BRANCHES, HEAD, INDEX, OF_A_CHECKOUT, OPERATION, PUSH, REMOTES, WHOLE, is_symbolic, split
from ...workspace.blobs import Blobs, LostBlobError
from ...workspace.entries import ABSENT
from ...workspace.git import GitError, GitFolder, repository_root
from ...workspace.paths import git_folder
from ..snapshots.trees import Comparison, Snapshot
from . import repository
from .repository import REFTABLE, Reader, Repository

_REMOTE = re.compile(r'^\[remote "(.+)"\]', re.MULTILINE)
UNBORN = Entry("git", target="")
"""Stands before the first commit of the branch that is checked out, which a revert may therefore delete."""


class Watcher:
    def __init__(self, root: Path, blobs: Blobs) -> None:
        self._root, self._blobs = root, blobs
        self._readers: dict[str, Reader] = {}

    def add_to(
        self, snapshot: Snapshot, marked: Iterable[str], latest: Snapshot | None, stopped: Callable[[], bool]
    ) -> Snapshot:
        """The snapshot with the state of its repositories. `marked` are the workspace's folders that have a `.git`."""
        tops = [self._root / path for path in marked]
        if self._root not in tops and (above := repository_root(self._root)):
            tops.append(above)
        checkouts = {folder for top in tops if (folder := git_folder(top)) and self._is_watched(top, folder)}
        commons = {_common_folder(folder) for folder in checkouts}
        family = {*checkouts, *commons, *(inner for folder in commons for inner in repository.nested_in(folder))}
        names = {folder: os.path.relpath(folder, self._root) for folder in family}
        known = (latest and latest.repositories) or {}
        self._readers = {
            name: self._readers.get(name) or self._new_reader(folder, known.get(name)) for folder, name in names.items()
        }
        states = {name: reader.read(stopped).id for name, reader in self._readers.items()}
        return replace(snapshot, repositories=states, checkouts=sorted(names[folder] for folder in checkouts))

    def _is_watched(self, top: Path, folder: Path) -> bool:
        """A `.git` file can name any folder. One in the workspace under another name is covered as plain files."""
        if self._root.is_relative_to(folder):
            return False
        if folder == top / ".git":
            return True
        plain = folder.is_relative_to(self._root) and ".git" not in folder.relative_to(self._root).parts
        return not plain and _is_git_folder(folder)

    def _new_reader(self, folder: Path, state: str | None) -> Reader:
        latest = None
        with suppress(LostBlobError):
            latest = repository.load(self._blobs, state) if state else None
        return Reader(self._root, folder, self._blobs, latest)


def _is_git_folder(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and any(os.path.lexists(folder / name) for name in ("objects", "commondir"))


def _common_folder(folder: Path) -> Path:
    """A linked worktree's git folder is `COMMON/worktrees/NAME`."""
    return folder.parents[1] if folder.parent.name == "worktrees" and _is_git_folder(folder.parents[1]) else folder


def compare(root: Path, blobs: Blobs, old: Snapshot, new: Snapshot) -> Comparison:
    if old.repositories is None or new.repositories is None or old.repositories == new.repositories:
        return Comparison([], [])
    was, now = (
        {name: repository.load(blobs, state) for name, state in states.items()}
        for states in (old.repositories, new.repositories)
    )
    own = {*old.checkouts, *new.checkouts}
    others = [state for name in (was.keys() & now.keys()) - own for state in (was[name], now[name])]
    found = Comparison([], [])
    for folder in sorted({*was, *now}):
        before, after = was.get(folder), now.get(folder)
        whole = Change(f"{folder}{IN_GIT}{WHOLE}", before and before.entry, after and after.entry)
        if before is None or after is None:
            gone = after is None and _is_gone(root / folder)
            if gone or (before is None and folder in own and _is_new(folder, old)):
                found.changes.append(whole)
            if gone and folder not in own and before and (link := _text(blobs, before.parts.get("gitdir")).strip()):
                found.not_covered.append(f"{os.path.relpath((root / folder / link).parent, root)}/")
        elif before.id == after.id:
            continue
        elif not before.unreadable and (after.unreadable or _changed_format(blobs, before, after)):
            found.changes.append(whole)
        elif why := before.unreadable:
            found.not_covered.append(f"{folder}/")
            found.notes.append(f"What changed in the repository {folder} is not listed, because {why}.")
        else:
            shared = any(_common_name(name, state) == folder for name, state in (was | now).items() if name in own)
            taken = {head.target for state in others if (head := state.parts.get(HEAD))}
            for name, earlier, later in _changed_parts(GitFolder(root, root / folder), blobs, before, after):
                of_checkout = name in OF_A_CHECKOUT
                if (folder in own or (shared and not of_checkout)) and not (
                    name.startswith(BRANCHES) and name in taken
                ):
                    found.changes.append(Change(f"{folder}{IN_GIT}{name}", earlier, later))
    return found


def _is_gone(folder: Path) -> bool:
    """One in a folder that cannot be entered is not."""
    try:
        folder.lstat()
    except OSError as error:
        return error.errno in ABSENT
    return False


def _common_name(folder: str, state: Repository) -> str:
    return os.path.normpath(f"{folder}/{state.common}")


def _is_new(folder: str, old: Snapshot) -> bool:
    """Whether the earlier scan would have seen this git folder, had it been there."""
    if any(folder.startswith(f"{known}/") for known in old.repositories or ()):
        return True
    return not folder.startswith(("../", *old.not_covered)) and "./" not in old.not_covered


def _changed_format(blobs: Blobs, before: Repository, after: Repository) -> bool:
    """After `git refs migrate`, putting back only the config would leave git unable to find any ref."""
    if before.parts.get("config") == after.parts.get("config"):
        return False
    return (REFTABLE in before.files(blobs)) != (REFTABLE in after.files(blobs))


def _pushed(git: GitFolder, before: Repository, names: Collection[str]) -> dict[str, bool]:
    """Whether each remote-tracking ref's log shows a push since `before`. One without a log is left out."""
    pushed: dict[str, bool] = {}
    reached: set[str] = set()
    with suppress(GitError):
        shape, given = "--format=%gD %H %gs", "".join(f"{name}\n" for name in names)
        log = git.run("log", "-g", "--no-show-signature", shape, "--stdin", given=given) if names else ""
        for line in log.split("\n")[:-1]:
            selector, value, reason = line.split(" ", 2)
            name = selector.partition("@{")[0]
            if (was := before.parts.get(name)) and was.target == value:
                reached.add(name)
            if name not in reached:
                pushed[name] = pushed.get(name, False) or reason == "update by push"
    return pushed


def _changed_parts(
    git: GitFolder, blobs: Blobs, before: Repository, after: Repository
) -> Iterator[tuple[str, Entry | None, Entry | None]]:
    of_removed = _removed_remotes(blobs, before, after)
    names = sorted(name for name in {*before.parts, *after.parts} if before.parts.get(name) != after.parts.get(name))
    logged = _pushed(git, before, [name for name in names if name.startswith(REMOTES) and name in after.parts])
    for name in names:
        earlier, later = before.parts.get(name), after.parts.get(name)
        if name.startswith(REMOTES) and not name.startswith(of_removed):
            pushed = logged.get(name)
            if pushed is False or is_symbolic(earlier or later):
                continue  # a fetch
            later = later and replace(later, target=f"{PUSH if pushed else 'unknown'} {later.target}", stamp=UNSAVED)
            earlier = earlier and replace(earlier, stamp=UNSAVED)
        elif earlier is None and name == before.parts[HEAD].target:
            earlier = UNBORN
        yield name, earlier, later


def _removed_remotes(blobs: Blobs, before: Repository, after: Repository) -> tuple[str, ...]:
    """Where the refs are of the remotes that were removed or renamed. Neither a fetch nor a push changed those."""
    old, new = (set(_REMOTE.findall(_text(blobs, state.parts.get("config")))) for state in (before, after))
    return tuple(f"{REMOTES}{name}/" for name in old ^ new) if old - new else ()


def _text(blobs: Blobs, entry: Entry | None) -> str:
    return os.fsdecode(blobs.get(entry.digest)) if entry and entry.digest else ""


def changed_after(root: Path, changes: Collection[Change], time_ns: int) -> set[str]:
    """The parts that were changed later than that moment.

    Any `git status` may rewrite the index, so its time counts only beside a late part or object, or when it is alone.
    """

    def is_late(path: str) -> bool:
        folder, _, name = path.partition(IN_GIT)
        is_ref = name == HEAD or name.startswith("refs/")
        for file in (REFTABLE, name, "packed-refs", "") if is_ref else (name, ""):
            with suppress(OSError):
                return name != OPERATION and os.lstat(root / folder / file).st_ctime_ns > time_ns
        return False

    def is_new(objects: Path) -> bool:
        with suppress(OSError):
            return objects.stat().st_mtime_ns > time_ns
        return False

    late = {change.path for change in changes if is_late(change.path)}
    only_indexes = all(path.endswith(f"{IN_GIT}{INDEX}") for path in late)
    objects = (inner for path in late for inner in _common_folder(root / split(path)[0]).glob("objects/??"))
    refreshed = only_indexes and len(late) < len(changes) and not any(map(is_new, objects))
    return set() if refreshed else late
