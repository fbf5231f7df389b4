"""Makes a commit on top of HEAD that holds a draft's own changes, and none of the user's uncommitted work.

Git stores each path twice, as the draft found it and as it left it, by the repository's attributes. Where the first is
not HEAD's version, the difference is the user's, and the draft's change is merged onto HEAD's version instead.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...domain.files import Change, Entry
from ...domain.names import named, quoted
from ...ledger.effects import folders_above
from ...workspace import checkouts, disk
from ...workspace.blobs import Blobs
from ...workspace.entries import sync_path
from ...workspace.git import Git, GitError, GitFolder
from ...workspace.git_layout import Layout, read_text
from ...workspace.git_scratch import Scratch, Staged, ended, is_storable, scratch
from ...workspace.merge import MergeError, merge
from ...workspace.renames import find_renames
from .patches import beyond_git

_RULE_FILES = (".gitignore", ".gitattributes")
_SETTINGS = ("core.autocrlf", "core.eol", "core.sharedrepository")
_LFS_VERSION = "version https://git-lfs.github.com/spec/v1\n"
_LFS_POINTER_BYTES = 1024
_SYMLINK = "120000"
_NOTHING = "the draft changes nothing that git keeps, or HEAD already has its changes"


@dataclass(frozen=True)
class Commit:
    id: str
    files: int
    notes: tuple[str, ...]
    """What it lacks of the draft, as sentences."""


def commit_of(
    root: Path,
    layout: Layout,
    parent: str,
    changes: Sequence[Change],
    message: str,
    *,
    blobs: Blobs,
    environment: Mapping[str, str],
) -> Commit:
    """Adds only objects to the repository. `parent` is empty before a branch's first commit. Raises `GitError`."""
    assert layout.common
    users_git = Git(root, environment, patient=True)
    if (settings := users_git.settings()) is None:
        raise GitError("git cannot read the repository's settings")
    if (identity := users_git.identity()) is None:
        raise GitError("git does not know who you are. Set `git config user.name` and `git config user.email`")
    object_format = GitFolder(root, layout.common).run("rev-parse", "--show-object-format").strip()
    with scratch(root, blobs, object_format) as git:
        git.store_objects_in(layout.common / "objects")
        git.configure({name: settings[name] for name in _SETTINGS if name in settings} | {"core.fsync": "committed"})
        for name, setting, default in (("exclude", "excludes", "ignore"), ("attributes",) * 3):
            (git.folder / "info" / name).write_bytes(os.fsencode(read_text(layout.common / "info" / name)))
            users_file = _users_file(layout.root, settings.get(f"core.{setting}file"), default, environment)
            git.configure({f"core.{setting}file": users_file})
        builder = _TreeBuilder(git, root, layout, parent, blobs, settings)
        tree, files, notes = builder.build(changes)
        parents = ("-p", parent) if parent else ()
        commit = git.run("commit-tree", *parents, tree, given=message, may_be_empty=False, **identity).strip()
    return Commit(commit, files, notes)


def _users_file(top: Path, named: str | None, default: str, environment: Mapping[str, str]) -> str:
    home = environment.get("HOME", os.devnull)
    if named is None:
        return os.path.join(environment.get("XDG_CONFIG_HOME") or f"{home}/.config", "git", default)
    return str(top / (home + named[1:] if named.startswith("~/") else named or os.devnull))


class _TreeBuilder:
    """Its paths start at the repository's top."""

    def __init__(
        self, git: Scratch, root: Path, layout: Layout, parent: str, blobs: Blobs, settings: Mapping[str, str]
    ) -> None:
        self._git, self._root, self._layout, self._parent = git, root, layout, parent
        self._blobs, self._settings = blobs, settings
        git.reset(parent)
        self._head = git.index()

    def build(self, changes: Sequence[Change]) -> tuple[str, int, tuple[str, ...]]:
        """The tree, how many of its files differ from HEAD's, and the notes."""
        top = self._layout.root
        every = [replace(change, path=os.path.relpath(self._root / change.path, top)) for change in changes]
        ignored = self._ignored(every)
        kept = [change for change in every if change.path not in ignored]
        files = [change for change in kept if is_storable(change.before) or is_storable(change.after)]
        nested = checkouts.by_top(top, (change.path for change in files))
        if inner := sorted(nested.keys() - {"."}):
            raise GitError(f"the draft changes files in {named(inner)}, which is a repository of its own")
        before = self._stored({change.path: change.before for change in files}, is_new=False)
        after = self._stored({change.path: change.after for change in files}, is_new=True)
        wanted, mixed = dict[str, Staged | None](), list[str]()
        for path in (change.path for change in files):
            try:
                wanted[path] = self._onto_head(self._head.get(path), before.get(path), after.get(path))
            except MergeError:
                mixed.append(path)
        # A file that was moved out of an ignored place is the user's, and was shown without its content.
        moved = find_renames(every, self._blobs).items() if ignored else ()
        mixed += [path for path, old in moved if old.path in ignored and path not in ignored]
        if mixed := mixed or self._fill_index(wanted):
            raise GitError(
                f"the draft's changes to {named(mixed)} cannot be told apart from your uncommitted work there. "
                "Commit that first, or leave those files out"
            )
        left_out = _outermost([c.path for c in every if c.path in ignored and not c.folder_only], ignored)
        notes = [f"Git ignores these, so they are not committed: {named(left_out)}."] * bool(left_out)
        if not (count := sum(self._head.get(path) != staged for path, staged in wanted.items())):
            raise GitError(f"git ignores all that the draft changes: {named(left_out)}" if left_out else _NOTHING)
        return self._git.write_tree(), count, (*notes, *beyond_git(kept, set()))

    def _start_tree(self, side: Mapping[str, Entry | None]) -> None:
        """An empty working tree, but for the rule files that apply to these paths, as they are on this side."""
        self._git.new_tree()
        folders = {"", *folders_above(side)} - {path for path, entry in side.items() if is_storable(entry)}
        for path in (os.path.join(folder, name) for folder in folders for name in _RULE_FILES):
            with suppress(NotADirectoryError):
                entry = side[path] if path in side else disk.observe(self._layout.root, path, self._blobs)
                if entry and entry.kind == "file" and entry.saved:
                    self._git.put(path, entry)

    def _ignored(self, changes: Sequence[Change]) -> set[str]:
        """By the draft's own ignore files, as `git add` would see it. What HEAD has is never ignored."""
        self._start_tree({change.path: change.after for change in changes})
        folders = folders_above(change.path for change in changes) | {c.path for c in changes if c.folder_only}
        files = {change.path for change in changes if not change.folder_only}
        tracked = self._head.keys() | folders_above(self._head)
        # Without `./`, a name that starts with a colon would be read as a pathspec's magic.
        asked = {f"./{path}{'/' * (path not in files)}": path for path in (files | folders) - tracked}
        found = self._git.run("check-ignore", "--no-index", "-z", "--stdin", given=ended(asked), may_be_empty=True)
        return {asked[path] for path in found.split("\0")[:-1]}

    def _stored(self, side: Mapping[str, Entry | None], *, is_new: bool) -> dict[str, Staged]:
        entries = {path: entry for path, entry in side.items() if entry and is_storable(entry)}
        self._start_tree(side)
        self._git.reset(self._parent)  # git keeps the line ends of a file that was committed with CRLF
        rows = self._git.run("check-attr", "-z", "--stdin", "filter", given=ended(entries)).split("\0")
        for path, name in zip(rows[::3], rows[2::3], strict=False):
            self._git.put(path, self._filtered(path, entries[path], name, is_new=is_new))
        self._git.add(entries)
        index = self._git.index()
        if refused := sorted(entries.keys() - index.keys()):
            raise GitError(f"git does not allow the path {named(refused)}")
        return {path: index[path] for path in entries}

    def _filtered(self, path: str, entry: Entry, name: str, *, is_new: bool) -> Entry:
        """What the file's filter would store. None is run: that of Git LFS is simple, and any other is refused."""
        if entry.kind != "file" or not any(self._settings.get(f"filter.{name}.{key}") for key in ("clean", "process")):
            return entry
        if name != "lfs" or any(setting.startswith("lfs.extension.") for setting in self._settings):
            raise GitError(
                f"{quoted(path)} goes through the git filter {quoted(name)}, which Interlock does not run. "
                "Leave it out, or approve the draft into the workspace and commit it yourself"
            )
        digest = entry.digest or ""
        if not entry.size or (
            entry.size < _LFS_POINTER_BYTES and self._blobs.get(digest).startswith(_LFS_VERSION.encode())
        ):
            return entry
        if is_new:
            self._keep_for_lfs(digest)
        pointer = f"{_LFS_VERSION}oid sha256:{digest}\nsize {entry.size}\n".encode()
        return replace(entry, size=len(pointer), digest=self._blobs.put(pointer))

    def _keep_for_lfs(self, digest: str) -> None:
        """A blob's digest is its SHA-256, by which Git LFS names it too."""
        assert self._layout.common
        storage = self._layout.common / self._settings.get("lfs.storage", "lfs")
        target = storage / "objects" / digest[:2] / digest[2:4] / digest
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with (partial := target.with_name(f"tmp_{digest}")).open("wb") as file:
                file.writelines(self._blobs.stream(digest))
            sync_path(partial)
            partial.rename(target)

    def _onto_head(self, head: Staged | None, before: Staged | None, after: Staged | None) -> Staged | None:
        """HEAD's version with the step from `before` to `after`. Raises `MergeError`."""
        if before == after:
            return head
        if head in (before, after):
            return after
        if head and before and not after and head.id == before.id:
            return None
        if not (head and before and after) or _SYMLINK in (head.mode, before.mode, after.mode):
            raise MergeError
        mode = head.mode if before.mode == after.mode else after.mode
        if before.id in (head.id, after.id):
            return Staged(mode, after.id if before.id == head.id else head.id)
        merged = merge(*(os.fsencode(self._git.run("cat-file", "blob", one.id)) for one in (before, head, after)))
        return Staged(mode, self._git.run("hash-object", "-w", "--stdin", given=os.fsdecode(merged)).strip())

    def _fill_index(self, wanted: Mapping[str, Staged | None]) -> list[str]:
        """Returns those of HEAD's paths that were in the way, as a file is of a folder of its name."""
        gone = [f"0 {self._head[path].id}\t{path}" for path, new in wanted.items() if not new and path in self._head]
        come = [f"{new.mode} {new.id}\t{path}" for path, new in wanted.items() if new]
        self._git.reset(self._parent)
        self._git.run("update-index", "-z", "--index-info", given=ended([*gone, *come]))
        return sorted(self._head.keys() - wanted.keys() - self._git.index().keys())


def _outermost(paths: Sequence[str], ignored: Collection[str]) -> list[str]:
    """Each path, or in its place the outermost ignored folder around it."""
    tops = (
        min((f"{folder}/" for folder in folders_above([path]) if folder in ignored), default=path) for path in paths
    )
    return sorted(set(tops))
