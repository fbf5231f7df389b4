"""Writes a planned revert of git's state, under git's own locks, and then reads back what it achieved."""

import json
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from pathlib import Path

from ...domain.errors import StoreError
from ...domain.files import IN_GIT, Change, Entry
from ...domain.git import HEAD, INDEX, OPERATION, STASH, WHOLE, is_symbolic, split, stashes
from ...workspace import disk, writes
from ...workspace.blobs import Blobs, LostBlobError
from ...workspace.entries import entry_of
from ...workspace.git import GitError, GitFolder
from . import git_objects, repository
from .git_revert import folder_of, is_same, moves, read, saved
from .repository import Repository

_REASON = "interlock: revert"
_NEW_INDEX = "interlock-index"
_FLAGS = {"--skip-worktree": ("S", "s"), "--assume-unchanged": ("h", "s")}
"""The letters by which `ls-files -v` shows each flag."""


def write(root: Path, blobs: Blobs, changes: Sequence[Change], done: writes.Written, *, after_crash: bool) -> None:
    """It is safe to run twice. Repositories are put back outer first, and removed inner first."""
    whole = [change for change in changes if split(change.path)[1] == WHOLE]
    moved = moves(blobs, whole)
    for change in [*(c for c in whole if c.after), *sorted((c for c in whole if not c.after), key=_inner_first)]:
        try:
            if change.after:
                _restore(root, blobs, change, moved.get(change.path), after_crash)
            else:
                _remove(root, blobs, change)
            done.applied.append(change)
        except (GitError, OSError, StoreError) as error:
            done.failed[change.path] = _reason(error)
    parts: dict[str, dict[str, Change]] = {}
    for change in changes:
        folder, name = split(change.path)
        if name != WHOLE:
            parts.setdefault(folder, {})[name] = change
    for folder, its in sorted(parts.items()):
        why, now = done.failed.get(f"{folder}{IN_GIT}{WHOLE}"), None
        try:
            why = why or _write_parts(root, blobs, folder, its, after_crash)
            now = read(root, blobs, folder)
        except (OSError, StoreError) as error:
            why = _reason(error)
        for name, change in its.items():
            if now and not now.unreadable and now.parts.get(name) == change.after:
                done.applied.append(change)
            else:
                done.failed[change.path] = why or "it changed while the revert ran"


def _inner_first(change: Change) -> int:
    return -len(change.path)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, GitError) else writes.reason(error)


def _entries(blobs: Blobs, state: Repository | None) -> dict[str, Entry]:
    return {name: entry_of(row[:5], row[5]) for name, row in state.files(blobs).items()} if state else {}


def _replace_files(
    folder: Path, blobs: Blobs, old: Mapping[str, Entry], new: Mapping[str, Entry], crashed: bool
) -> None:
    """HEAD comes last, so that git does not take a half-made folder for a repository."""
    changes = [Change(name, old.get(name), new.get(name)) for name in sorted({*old, *new})]
    changes = [change for change in changes if change.before != change.after and change.revertible]
    removals = [change for change in reversed(changes) if change.after is None]
    rest = sorted((change for change in changes if change.after), key=lambda change: change.path == HEAD)
    writes.apply_all(folder, blobs, [*removals, *rest], written := writes.Written(), after_crash=crashed)
    if failed := {name: why for name, why in written.failed.items() if not (folder / name).is_dir()}:
        raise GitError("{}: {}".format(*failed.popitem()))


def _restore(root: Path, blobs: Blobs, change: Change, moved: Change | None, after_crash: bool) -> None:
    folder, target = folder_of(root, split(change.path)[0]), saved(blobs, change.after)
    assert target
    note, restored = f"restored:{git_objects.key_of(folder)}", f"{change.before and change.before.target} {target.id}"
    if after_crash and blobs.note(note) == restored:
        return  # its parts may have been written since, and would look like someone else's changes
    if moved and not os.path.lexists(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        os.rename(folder_of(root, split(moved.path)[0]), folder)
    folder.mkdir(parents=True, exist_ok=True)
    _restore_objects(blobs, target, folder)
    if target.common == ".":
        (folder / "objects/pack").mkdir(parents=True, exist_ok=True)
    present = _entries(blobs, saved(blobs, (moved or change).before))
    _replace_files(folder, blobs, present, _entries(blobs, target), after_crash)
    if row := target.files(blobs).get(INDEX):
        os.utime(folder / INDEX, ns=(row[2], row[2]))  # see `_write_index`
    blobs.set_note(note, restored)


def _restore_objects(blobs: Blobs, state: Repository, folder: Path) -> None:
    if state.kept_as:
        git_objects.restore(blobs, state.kept_as, state.object_names(blobs), folder)


def _remove(root: Path, blobs: Blobs, change: Change) -> None:
    """It is renamed first, so that a crash leaves no half of a repository under its name."""
    name = split(change.path)[0]
    folder = folder_of(root, name)
    blobs.set_note(f"restored:{git_objects.key_of(folder)}", None)
    aside = folder.with_name(f".interlock-removed-{folder.name}")
    if now := read(root, blobs, name):
        if not (now.whole and is_same(blobs, now, saved(blobs, change.before), now.parts)):
            raise GitError("it changed while the revert ran")
        if repository.nested_in(folder):
            raise GitError("it has a worktree or a submodule that would be lost with it")
        folder.rename(aside)
    if aside.exists():
        for inner, _, _ in os.walk(aside):
            os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(aside)


def _write_parts(root: Path, blobs: Blobs, name: str, changes: Mapping[str, Change], after_crash: bool) -> str | None:
    """Stops at the first failure, and returns its reason."""
    if (now := read(root, blobs, name)) is None or now.unreadable:
        return (now and now.unreadable) or "the repository is gone"
    git = GitFolder(root, folder_of(root, name))
    _drop_own_lock(git.folder)
    due = {part: change for part, change in changes.items() if now.parts.get(part) != change.after}
    half_done = (STASH, OPERATION) if after_crash else ()
    if any(now.parts.get(part) != change.before for part, change in due.items() if part not in half_done):
        return None
    try:
        git.disable_configured_hooks()
        _require_objects(blobs, git, now, due)
        _write_refs(git, due)
        if STASH in due:
            _write_stash(git, stashes(now.parts.get(STASH)), due[STASH])
        if INDEX in due:
            _write_index(git, blobs, now, due[INDEX].after)
        if OPERATION in changes:
            _write_operation(git, blobs, changes[OPERATION])
        settings = {p: c for p, c in due.items() if any(e and e.kind != "git" for e in (c.before, c.after))}
        old, new = ({p: e for p, c in settings.items() if (e := getattr(c, side))} for side in ("before", "after"))
        _replace_files(git.folder, blobs, old, new, after_crash)
    except (GitError, OSError, StoreError) as error:
        return _reason(error)
    return None


def _require_objects(blobs: Blobs, git: GitFolder, now: Repository, due: Mapping[str, Change]) -> None:
    """Puts back objects that git has pruned, and refuses to point at history that is not whole."""
    refs = [change.after for part, change in due.items() if part == HEAD or part.startswith("refs/")]
    values = [entry.target for entry in refs if entry and entry.target and not is_symbolic(entry)]
    wanted = [line.partition("\t")[0] for value in values for line in value.split("\n")]
    if INDEX in due:
        present = repository.index_entries(blobs, due[INDEX].before)
        for path, stages in repository.index_entries(blobs, due[INDEX].after).items():
            wanted += [stage.split()[2] for stage in stages if stages != present.get(path) and " 160000 " not in stage]

    def check() -> None:
        git.run(
            "rev-list", "--objects", "--quiet", "--stdin", "--not", "--all", given="".join(f"{o}\n" for o in wanted)
        )

    with suppress(GitError):
        if not {INDEX, OPERATION} & due.keys():  # their files name objects that the check does not see
            check()
            return
    common = Path(os.path.normpath(git.folder / now.common))
    for origin in {change.after.origin for change in due.values() if change.after and change.after.origin}:
        with suppress(OSError, LostBlobError):  # the check decides
            _restore_objects(blobs, repository.load(blobs, origin), common)
    if common != git.folder:  # a linked worktree's own state does not list the objects that it shares
        with suppress(OSError):
            git_objects.restore(blobs, git_objects.key_of(common), None, common)
    check()


def _write_refs(git: GitFolder, due: Mapping[str, Change]) -> None:
    """Nothing is deleted until the rest is in place, unless its name is in the way, as `a` is of `a/b`."""

    def update(lines: list[str]) -> None:
        if lines:
            git.run("update-ref", "--no-deref", "-m", _REASON, "--stdin", given="".join(lines))

    def line(verb: str, name: str, *entries: Entry | None) -> str:
        """Git checks the old value, which a symbolic ref does not have."""
        values = [entry.target if entry else '""' for entry in entries if not is_symbolic(entry)]
        return f"{verb} {name} {' '.join(map(str, values))}".rstrip(" ") + "\n"

    refs = {name: change for name, change in due.items() if name.startswith("refs/") and name != STASH}
    going = {name: line("delete", name, c.before) for name, c in refs.items() if c.after is None}
    coming = {name: line("update", name, c.after, c.before) for name, c in refs.items() if c.after}
    above = {str(parent) for name in coming for parent in Path(name).parents}
    in_the_way = [name for name in going if name in above or any(str(up) in coming for up in Path(name).parents)]
    update([going.pop(name) for name in in_the_way])
    update([text for name, text in coming.items() if not is_symbolic(refs[name].after)])
    for name in (*coming, HEAD):
        if name in due and (entry := due[name].after) and entry.target:
            if is_symbolic(entry):
                git.run("symbolic-ref", "-m", _REASON, name, entry.target)
            elif name == HEAD:
                git.run("update-ref", "--no-deref", "-m", _REASON, HEAD, entry.target)
    update(list(going.values()))


def _write_stash(git: GitFolder, current: list[str], change: Change) -> None:
    wanted = stashes(change.after)
    if not set(current) <= {*stashes(change.before), *wanted}:
        return
    kept = sum(takewhile(bool, map(eq, reversed(current), reversed(wanted))))
    if current and not kept:
        git.run("update-ref", "-d", STASH)
    for _ in range(len(current) - kept if kept else 0):
        git.run("reflog", "delete", "--updateref", "--rewrite", f"{STASH}@{{0}}")
    for line in reversed(wanted[: len(wanted) - kept]):
        commit, date, message = line.split("\t", 2)
        logged = ("--create-reflog", "-m", message or "stash") if date else ()
        git.run("update-ref", *logged, STASH, commit, GIT_COMMITTER_DATE=f"@{date or '0 +0000'}")


def _drop_own_lock(folder: Path) -> None:
    """Interlock takes `index.lock` by linking its new index there, so even after a crash it knows its own lock."""
    with suppress(FileNotFoundError):
        if (folder / _NEW_INDEX).samefile(folder / "index.lock"):
            (folder / "index.lock").unlink()
    (folder / _NEW_INDEX).unlink(missing_ok=True)


def _write_index(git: GitFolder, blobs: Blobs, now: Repository, wanted: Entry | None) -> None:
    """Uses the saved file if it has the wanted entries, and else changes a copy of the present one.

    It keeps that file's time, because git trusts an entry's stat data only if the index is newer than it.
    """
    index, new = git.folder / INDEX, git.folder / _NEW_INDEX
    origin, present = saved(blobs, wanted), now.files(blobs).get(INDEX)
    files = origin.files(blobs) if origin and origin.parts.get(INDEX) == wanted else {}
    row = files.get(INDEX) if not any(name.startswith("sharedindex.") for name in files) else None
    try:
        if row and row[5]:
            new.write_bytes(blobs.get(row[5]))
            new.chmod(stat.S_IMODE(row[0]))
        else:
            row = present
            with suppress(FileNotFoundError):
                shutil.copy(index, new)
            _set_entries(git, new, *(repository.index_entries(blobs, one) for one in (now.parts.get(INDEX), wanted)))
        if row:
            os.utime(new, ns=(row[2], row[2]))
        with new.open("rb") as file:
            os.fsync(file.fileno())
        try:
            os.link(new, git.folder / "index.lock")
        except FileExistsError:
            raise GitError("index.lock exists; let the other git finish, and try again") from None
        if (index.stat().st_ctime_ns if index.exists() else None) == (present and present[3]):
            os.rename(git.folder / "index.lock", index)
    finally:
        _drop_own_lock(git.folder)


def _set_entries(git: GitFolder, file: Path, old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> None:
    changed = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
    lines = [f"0 {old[path][0].split()[2]}\t{path}" for path in changed if path in old]
    lines += [f"{stage[2:]}\t{path}" for path in changed for stage in new.get(path, ())]
    git.run("update-index", "-z", "--index-info", given="\0".join([*lines, ""]), GIT_INDEX_FILE=str(file))
    for flag, letters in _FLAGS.items():
        if paths := [f"{path}\0" for path in changed if path in new and new[path][0].startswith(letters)]:
            git.run("update-index", "-z", flag, "--stdin", given="".join(paths), GIT_INDEX_FILE=str(file))


def _write_operation(git: GitFolder, blobs: Blobs, change: Change) -> None:
    def files_of(entry: Entry | None) -> dict[str, str]:
        return json.loads(blobs.get(entry.digest)) if entry and entry.digest else {}

    folder, old, new = git.folder, files_of(change.before), files_of(change.after)
    if (folder / repository.REFTABLE).exists():
        refs = {name: new.pop(name, "").strip() for name in repository.OPERATION_REFS if name in old or name in new}
        lines = (f"update {name} {value}\n" if value else f"delete {name}\n" for name, value in refs.items())
        git.run("update-ref", "--no-deref", "--stdin", given="".join(lines))
    present = {name: entry for name in {*old, *new} if (entry := disk.observe(folder, name, blobs))}
    texts = {name: os.fsencode(text) for name, text in new.items()}
    wanted = {name: Entry("file", 0o644, len(data), blobs.put(data)) for name, data in texts.items()}
    _replace_files(folder, blobs, present, wanted, True)
    for name in {os.path.dirname(name) for name in old} - {""}:
        with suppress(OSError):
            os.rmdir(folder / name)
