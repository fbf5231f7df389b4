"""How a snapshot is stored, and how two are compared.

Everything is JSON in the blob store. A snapshot's id is the digest of the fields of `Snapshot` and a `version`.
A tree is one folder: `{"rows": {name: row}}`, or `{"pages": [digest]}` naming several such objects when it is large.
A row is `[mode, size, mtime, ctime, inode, content]`, so a snapshot is also the next one's stat cache.
"""

import json
import os
import stat
import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ...domain.errors import StoreError
from ...domain.files import UNSAVED, Change, Entry
from ...workspace.blobs import Batch, Blobs
from ...workspace.entries import entry_of

FORMAT = 1
MAX_NAMED = 100
"""Beyond this many folders that are not covered, the folders that hold them are named instead."""
REPOSITORY = "git:"
_PAGE_ROWS = 256
_READ_AND_ENTER = stat.S_IRUSR | stat.S_IXUSR

Row = tuple[int, int, int, int, int, str | None]
"""The content is a file's digest, a symlink's target, a folder's tree, or `git:` for a `.git/`.
It is None for what is not saved. Of its stat, a folder keeps only the mode."""
Rows = dict[str, Row]


@dataclass(frozen=True, slots=True)
class Comparison:
    changes: list[Change]
    not_covered: list[str]
    """Folders in which a change would not be listed. Each ends in `/`; `./` is the workspace itself."""
    former_inodes: set[int] = field(default_factory=set[int], compare=False)
    """The inodes that the changed paths had before, to tell a rename from a file that came from elsewhere.
    A file that was not saved, and has left its path, counts as coming from elsewhere: there is no other copy of it."""
    doubtful: set[str] = field(default_factory=set[str], compare=False)
    """The changes that cannot safely be reverted unasked."""
    notes: list[str] = field(default_factory=list[str], compare=False)


@dataclass(frozen=True, slots=True)
class Snapshot:
    tree: str | None
    not_covered: list[str]
    partial: list[str] = field(default_factory=list[str])
    """Folders that outgrew their budget. The tree has only those of their files that were saved before."""
    mode: int | None = None
    """Of the workspace's own folder."""
    repositories: dict[str, str] | None = None
    """The saved state of each git folder, by its path from the workspace. None if git was not looked at."""
    checkouts: list[str] = field(default_factory=list[str])
    """Those among them whose working tree holds the workspace, or lies in it."""
    outside: tuple[str, str] | None = None
    """For a workspace in a subfolder of a repository: the path to its top, and a snapshot of the rest of it."""


def save_snapshot(snapshot: Snapshot, batch: Batch) -> str:
    return batch.put(encode({"version": FORMAT} | {one.name: getattr(snapshot, one.name) for one in fields(Snapshot)}))


def load_snapshot(blobs: Blobs, snapshot: str) -> Snapshot:
    try:
        stored = json.loads(blobs.get(snapshot))
        if stored["version"] > FORMAT:
            raise StoreError(f"Snapshot {snapshot[:12]} was taken by a newer version of Interlock. Upgrade Interlock.")
        found = Snapshot(**{one.name: stored[one.name] for one in fields(Snapshot) if one.name in stored})
        return replace(found, outside=found.outside and (found.outside[0], found.outside[1]))
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{snapshot[:12]} is not a snapshot. Check the workspace by hand.") from error


def save_tree(rows: Rows, batch: Batch, stored: Container[str]) -> tuple[str, list[str]]:
    """The tree's digest and those of its pages."""
    if len(rows) <= 2 * _PAGE_ROWS:
        return batch.put(encode({"rows": rows})), []
    # The names decide where a page ends, so one new file changes one page.
    pages: list[Rows] = [{}]
    for name in sorted(rows):
        pages[-1][name] = rows[name]
        if zlib.crc32(os.fsencode(name)) % _PAGE_ROWS == 0:
            pages.append({})
    digests = [batch.put(encode({"rows": page}), stored) for page in pages]
    return batch.put(encode({"pages": digests})), digests


def load_node(blobs: Blobs, digest: str | None) -> tuple[Rows, list[str]]:
    """A tree or a page: the rows that it holds itself, and the pages that hold the rest."""
    stored: dict[str, Any] = json.loads(blobs.get(digest)) if digest else {}
    return {name: tuple(row) for name, row in stored.get("rows", {}).items()}, stored.get("pages", [])


def with_pages(blobs: Blobs, rows: Rows, pages: Iterable[str]) -> Rows:
    for page in pages:
        rows.update(load_node(blobs, page)[0])
    return rows


def subtree(row: Row | None) -> str | None:
    """The tree of a covered folder."""
    return row[5] if row and stat.S_ISDIR(row[0]) and row[5] and not row[5].startswith(REPOSITORY) else None


def compare(blobs: Blobs, old: Snapshot, new: Snapshot) -> Comparison:
    """Descends only into trees that differ, and never into a folder that either side did not cover."""
    found = Comparison([], summarise([*old.not_covered, *new.not_covered]))
    partly_seen = tuple(old.partial)
    pending: list[tuple[str, str | None, str | None]] = []
    if old.tree and new.tree and old.tree != new.tree:
        pending.append(("", old.tree, new.tree))
    while pending:
        folder, *trees = pending.pop()
        for name, was, now in _differing_rows(blobs, *trees):
            path = folder + name
            if was and (was[5] or (now and now[4] == was[4])):
                found.former_inodes.add(was[4])
            if was is None and folder.startswith(partly_seen):
                continue  # it may have been there all along
            hidden = any(row and stat.S_ISDIR(row[0]) and not subtree(row) for row in (was, now))
            if not hidden and subtree(was) != subtree(now):
                pending.append((path + "/", subtree(was), subtree(now)))
            before, after = _entry(was, f"{path}/" in old.partial), _entry(now, f"{path}/" in new.partial)
            if before and after and before.kind == after.kind == "folder":
                found.changes.extend(_folder_changes(path, before, after))
            elif before != after and not (was and now and was[:5] == now[:5] and None in (was[5], now[5])):
                found.changes.append(Change(path, before, after))
    if old.mode is not None and new.mode is not None and old.mode != new.mode:
        found.changes.append(Change(".", Entry("folder", old.mode), Entry("folder", new.mode)))
    found.changes.sort(key=lambda change: change.path)
    return found


def _folder_changes(path: str, before: Entry, after: Entry) -> list[Change]:
    """A change of mode, and one of being covered, unless the mode accounts for that."""
    modes = [Change(path, replace(before, stamp=None), replace(after, stamp=None))] if before.mode != after.mode else []
    readable = all(entry.mode & _READ_AND_ENTER == _READ_AND_ENTER for entry in (before, after))
    return [*modes, Change(path, before, after)] if before.saved != after.saved and readable else modes


def summarise(folders: Iterable[str]) -> list[str]:
    """At most MAX_NAMED folders that between them hold all the given ones."""
    named = set(folders)
    depth = min(max((folder.count("/") for folder in named), default=0), 16)
    while len(named) > MAX_NAMED:
        named = {"/".join(folder.split("/", depth)[:-1] or ["."]) + "/" for folder in named}
        depth -= 1
    return sorted(named)


def _differing_rows(blobs: Blobs, old: str | None, new: str | None) -> list[tuple[str, Row | None, Row | None]]:
    (was, old_pages), (now, new_pages) = load_node(blobs, old), load_node(blobs, new)
    was = with_pages(blobs, was, set(old_pages) - set(new_pages))
    now = with_pages(blobs, now, set(new_pages) - set(old_pages))
    return [(name, was.get(name), now.get(name)) for name in was.keys() | now.keys() if was.get(name) != now.get(name)]


def _entry(row: Row | None, partial: bool) -> Entry | None:
    """None also for a `.git/`, whose changes are git's."""
    if row is None or (stat.S_ISDIR(row[0]) and (row[5] or "").startswith(REPOSITORY)):
        return None
    entry = entry_of(row[:5], row[5])
    return replace(entry, stamp=UNSAVED) if entry.kind == "folder" and (partial or row[5] is None) else entry


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, check_circular=False).encode()
