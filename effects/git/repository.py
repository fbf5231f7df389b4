"""One git folder at one moment: its files, its objects, and what they mean.

The files are saved as a workspace's are, so that a deleted repository can be put back. What they mean is asked of git,
and only when a file has changed, since `git status` rewrites the index and `git gc` packs refs to no effect.
"""

import json
import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...domain.files import UNSAVED, Entry
from ...domain.git import HEAD, INDEX, OPERATION, STASH
from ...domain.plain import plain
from ...workspace.blobs import Batch, Blobs
from ...workspace.entries import entry_of
from ...workspace.git import GitError, GitFolder
from ..snapshots import trees
from ..snapshots.capture import Cache, TreeScanner, load_cache
from ..snapshots.trees import Row, Snapshot
from . import git_objects

NESTED = ("modules", "worktrees")
"""These hold other git folders, and each of those is a repository of its own here."""
_MAX_ENTRIES, _MAX_BYTES = 100_000, 512 << 20
_NOT_SCANNED = git_objects.NOT_SCANNED | {"": set(NESTED)}
_SETTINGS = re.compile(r"config(\.worktree)?|gitdir|locked|hooks/.+|info/(exclude|attributes|sparse-checkout)")
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_START": "bisect",
    "SQUASH_MSG": "squash merge",
}
_OF_AN_OPERATION = ("rebase-", "sequencer/", "MERGE_", "BISECT_", "AUTO_MERGE", "REBASE_HEAD", *_OPERATIONS)
REFTABLE = "reftable/tables.list"
OPERATION_REFS = (
    "AUTO_MERGE",
    "BISECT_EXPECTED_REV",
    "BISECT_HEAD",
    "CHERRY_PICK_HEAD",
    "MERGE_AUTOSTASH",
    "REBASE_HEAD",
    "REVERT_HEAD",
)
"""The files of an operation that are refs. A repository with a reftable keeps them there."""
_OF_ONE_WORKTREE = ("refs/bisect", "refs/rewritten", "refs/worktree")
_STASH_LINE = re.compile(r"(\w+)\t[^{]*\{(.*?)\}\t")


@dataclass(frozen=True)
class Repository:
    """Stored as JSON in the blob store. It has a snapshot's fields, so `gc` follows its tree like any other."""

    id: str
    tree: str | None
    not_covered: list[str]
    whole: bool
    """Every file and object is saved."""
    objects: str
    """The digest of the list of its object files."""
    kept_as: str | None
    objects_at: list[int]
    """The times of its folders of objects, which show that some were added or deleted."""
    common: str
    """The git folder that has its branches, relative to this one. It differs from `.` for a linked worktree."""
    parts: Mapping[str, Entry]
    commit: str
    """The one that HEAD leads to. Empty before a branch's first."""
    unreadable: str | None
    """Why git could not say what the files mean. There are then no parts."""

    @property
    def entry(self) -> Entry:
        return Entry("git", target=self.id, stamp=None if self.whole else UNSAVED, origin=self.id)

    def object_names(self, blobs: Blobs) -> list[str]:
        return json.loads(blobs.get(self.objects))

    def files(self, blobs: Blobs) -> dict[str, Row]:
        return _rows(load_cache(blobs, Snapshot(self.tree, []), 0, lambda: False))


def load(blobs: Blobs, digest: str) -> Repository:
    stored: dict[str, Any] = json.loads(blobs.get(digest))
    del stored["version"]
    parts = {name: Entry(**values, origin=digest) for name, values in stored.pop("parts").items()}
    return Repository(digest, parts=parts, **stored)


def _rows(cache: Cache) -> dict[str, Row]:
    """Leaves out git's locks and the sockets of its daemons, which must not be put back."""
    rows = ((path + name, row) for path, folder in cache.folders.items() for name, row in folder.rows.items())
    return {path: row for path, row in rows if not (stat.S_ISSOCK(row[0]) or path.endswith((".lock", "gc.pid")))}


class Reader:
    """Reads one git folder again and again. While nothing there changes, that costs one stat for each of its files."""

    def __init__(self, workspace: Path, folder: Path, blobs: Blobs, latest: Repository | None = None) -> None:
        self._workspace, self._folder, self._blobs = workspace, folder, blobs
        self._files = TreeScanner(folder, _NOT_SCANNED, _MAX_ENTRIES, _MAX_BYTES)
        self._latest = latest if latest and not latest.unreadable else None
        self._listed: tuple[object, Entry | None] | None = None

    def read(self, stopped: Callable[[], bool] = lambda: False) -> Repository:
        batch = Batch(self._blobs)
        scan = self._files.scan(batch, stopped)
        objects_at: list[int] = []
        with suppress(OSError):
            for name in ("objects", "objects/pack"):
                objects_at.append(os.stat(f"{self._folder}/{name}").st_mtime_ns)
        latest = self._latest
        if latest is None or (latest.tree, latest.objects_at) != (scan.snapshot.tree, objects_at):
            latest = self._read(batch, scan.snapshot, _rows(scan.cache), objects_at, stopped)
        batch.flush()
        self._files.remember(scan)
        self._latest = latest
        return latest

    def _read(
        self, batch: Batch, files: Snapshot, rows: dict[str, Row], objects_at: list[int], stopped: Callable[[], bool]
    ) -> Repository:
        batch.flush()
        names, common = git_objects.names_in(self._folder), self._text(rows.get("commondir")).strip() or "."
        kept_as = git_objects.keep(self._blobs, self._folder, names, stopped)
        parts: dict[str, Entry] = {}
        commit, unreadable = "", None
        try:
            parts, commit = self._parts(batch, rows, linked=common != ".")
        except GitError as error:
            unreadable = str(error)
        found = Repository(
            id="",
            tree=files.tree,
            not_covered=files.not_covered,
            whole=bool(kept_as and files.tree and not files.not_covered and all(row[5] for row in rows.values())),
            objects=batch.put(trees.encode(names)),
            kept_as=kept_as,
            objects_at=objects_at,
            common=os.path.relpath(self._folder / common, self._folder),
            parts={},
            commit=commit,
            unreadable=unreadable,
        )
        stored = {key: value for key, value in plain(found).items() if key != "id"}
        stored["parts"] = {name: {k: v for k, v in plain(entry).items() if v} for name, entry in parts.items()}
        digest = batch.put(trees.encode(stored | {"version": trees.FORMAT}))
        return replace(found, id=digest, parts={name: replace(entry, origin=digest) for name, entry in parts.items()})

    def _parts(self, batch: Batch, rows: dict[str, Row], *, linked: bool) -> tuple[dict[str, Entry], str]:
        git = GitFolder(self._workspace, self._folder)
        commit = git.run("rev-parse", "--quiet", "--verify", "HEAD", may_be_empty=True).strip()
        values = {HEAD: git.run("symbolic-ref", "--quiet", "HEAD", may_be_empty=True).strip() or commit}
        # Asking for each object's type makes git fail where one is missing.
        shape = "--format=%(refname) %(objectname) %(objecttype) %(symref)"
        for line in git.run("for-each-ref", shape, *(_OF_ONE_WORKTREE if linked else ())).split("\n")[:-1]:
            name, value, _, symbolic = line.split(" ")
            if not name.startswith("refs/prefetch/"):
                values[name] = symbolic or value
        if STASH in values:
            log = git.run("log", "-g", "--no-show-signature", "--date=raw", "--format=%H%x09%gd%x09%gs", STASH, "--")
            values[STASH] = _STASH_LINE.sub(r"\1\t\2\t", log).removesuffix("\n") or f"{values[STASH]}\t\t"
        parts = {name: Entry("git", target=value) for name, value in values.items() if value}
        files = {name: row for name, row in rows.items() if not stat.S_ISDIR(row[0])}
        parts |= {name: entry_of(row[:5], row[5]) for name, row in files.items() if _SETTINGS.fullmatch(name)}
        if index := self._index(git, batch, rows.get(INDEX)):
            parts[INDEX] = index
        texts = {name: self._text(row) for name, row in files.items() if name.startswith(_OF_AN_OPERATION)}
        if REFTABLE in files:
            refs = git.run("for-each-ref", "--include-root-refs", "--format=%(refname) %(objectname)", *OPERATION_REFS)
            texts |= {name: f"{value}\n" for name, value in map(str.split, refs.splitlines())}
        tops = {name.partition("/")[0] for name in texts}
        if kind := next((kind for name, kind in _OPERATIONS.items() if name in tops), None):
            parts[OPERATION] = Entry("git", target=kind, digest=batch.put(trees.encode(texts)))
        return parts, commit

    def _index(self, git: GitFolder, batch: Batch, row: Row | None) -> Entry | None:
        """Its entries without their stat data. An empty index is the same as none."""
        if self._listed is None or self._listed[0] != row:
            listing = os.fsencode(git.run("ls-files", "--stage", "-v", "-z")) if row else b""
            self._listed = row, Entry("git", digest=batch.put(listing)) if listing else None
            batch.flush()
        return self._listed[1]

    def _text(self, row: Row | None) -> str:
        return os.fsdecode(self._blobs.get(row[5])) if row and row[5] and stat.S_ISREG(row[0]) else ""


def nested_in(folder: Path) -> list[Path]:
    """The git folders of its linked worktrees and submodules, and of theirs."""
    found: list[Path] = []
    pending = [f"{folder}/{name}" for name in NESTED]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for path in [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]:
                if os.path.lexists(f"{path}/HEAD"):
                    found += [Path(path), *nested_in(Path(path))]
                else:
                    pending.append(path)  # a submodule's name may have slashes
    return found


def index_entries(blobs: Blobs, entry: Entry | None) -> dict[str, list[str]]:
    """For each path, the `FLAG MODE OBJECT STAGE` of each of its stages."""
    entries: dict[str, list[str]] = {}
    for record in os.fsdecode(blobs.get(entry.digest)).split("\0")[:-1] if entry and entry.digest else ():
        stage, _, path = record.partition("\t")
        entries.setdefault(path, []).append(stage)
    return entries


def index_of(blobs: Blobs, entries: Mapping[str, list[str]], origin: str | None) -> Entry | None:
    listing = "".join(f"{stage}\t{path}\0" for path in sorted(entries, key=os.fsencode) for stage in entries[path])
    return Entry("git", digest=blobs.put(os.fsencode(listing)), origin=origin) if listing else None
