"""Planning a revert: the changes that take some steps back, in an order that is safe to apply."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...domain.caches import is_cache
from ...domain.files import MAX_FILE_BYTES, MAX_STREAM_BYTES, Change, Entry, in_safe_order
from ...workspace.blobs import Batch, Blobs
from ...workspace.disk import DETACHED, via_link, without_link_hint
from ...workspace.entries import (
    ABSENT,
    Parents,
    entry_in,
    listable,
    parent_of,
    read_entry,
    read_locked_entry,
    with_permissions,
)
from ...workspace.inplace import changed_all_links
from .path_revert import ConflictError, rewind

_MANY, _SMALL_BYTES = 32, 64 << 10
_ENTER_AND_LIST = stat.S_IRUSR | stat.S_IXUSR


@dataclass(frozen=True, slots=True)
class Plan:
    changes: list[Change] = field(default_factory=list[Change])
    """To be applied in this order. A read-only folder occurs twice: it is made writable first, and restored last."""
    conflicts: dict[str, str] = field(default_factory=dict[str, str])
    """The paths that are left alone, and why."""
    merged: set[str] = field(default_factory=set[str])
    """The paths where a later edit is kept."""
    left: dict[str, str] = field(default_factory=dict[str, str])
    """The folders and caches that do not go back, and why."""
    blocked: bool = False
    """Nothing was planned, for a reason that can be cleared away."""


def plan(
    root: Path, blobs: Blobs, steps: Sequence[Change], *, going: Collection[str] = (), saved: bool = False
) -> Plan:
    """Plan to take back `steps`, given oldest first. Planning on the changes that were applied gives the redo.

    What a step made unreadable is made readable while it is inspected. Nothing else is touched. `going` names what
    is removed by other means, and so does not keep its folder. With `saved`, the steps' saved copies are trusted
    without being read.
    """
    steps = [_mapped(step, without_link_hint) for step in steps]
    with ExitStack() as grants:
        return _Planner(root, blobs, steps, grants, going, saved).run()


class _Planner:
    def __init__(
        self, root: Path, blobs: Blobs, steps: list[Change], grants: ExitStack, going: Collection[str], saved: bool
    ) -> None:
        self._going, self._saved = going, saved
        self._root = root
        self._blobs = blobs
        self._steps = steps
        self._grants = grants
        self._entered: set[str] = set()
        self._positions: dict[str, list[int]] = {}
        for position, step in enumerate(steps):
            self._positions.setdefault(step.path, []).append(position)
        self._batch = Batch(blobs)
        self._intact: set[str] = set()
        self._now: dict[str, Entry | None] = {}
        self._wanted: dict[str, Entry | None] = {}
        self._links: dict[tuple[int, int], dict[str, os.stat_result]] = {}
        self._conflicts: dict[str, str] = {}
        self._merged: set[str] = set()
        self._left: dict[str, str] = {}

    def run(self) -> Plan:
        if not self._root.is_dir():
            for path in self._positions:
                self._skip(path, "the workspace is gone; make its folder again first")
            return Plan(conflicts=self._conflicts)
        if self._saved:
            self._intact = {step.after.digest for step in self._steps if step.after and step.after.digest}
        elif len(self._steps) >= _MANY:
            self._check_saved_copies()
        self._observe()
        self._choose_targets()
        for path in sorted(self._wanted, reverse=True):
            self._keep_if_occupied(path)
        for path in sorted(self._wanted):
            self._plan_parents(path)
        changes = self._ordered({path: self._change(path) for path in self._wanted if self._changes(path)})
        self._batch.flush()
        return Plan(changes, self._conflicts, self._merged - self._conflicts.keys(), self._left)

    def _check_saved_copies(self) -> None:
        """Checks the saved copies of what the steps left, so that those files need not be saved again."""
        left = (step.after for step in self._steps)
        small = {entry.digest for entry in left if entry and entry.digest and entry.size <= _SMALL_BYTES}
        self._intact = self._blobs.intact(list(small))

    def _observe(self) -> None:
        with Parents(self._root) as parents:
            for path in sorted(self._positions):
                if self._now.get(path.rpartition("/")[0], True) is None:
                    self._now[path] = None
                    continue
                try:
                    self._observe_one(path, *parents.of(path))
                except OSError as error:
                    self._now[path] = None
                    if error.errno not in ABSENT:
                        del self._now[path]
                        self._skip(path, f"it cannot be reached ({error.strerror})")
        self._read_locked_files()
        self._batch.flush()

    def _observe_one(self, path: str, folder: int, name: str) -> None:
        found = os.lstat(name, dir_fd=folder)
        # A large file that a step knows only by its stamp has to be compared by that.
        stamped = found.st_size > MAX_FILE_BYTES and not all(self._steps[i].revertible for i in self._positions[path])
        limit = MAX_FILE_BYTES if stamped else MAX_STREAM_BYTES
        now = self._now[path] = entry_in(folder, name, found, lambda data: self._batch.put(data, self._intact), limit)
        if _is_unreadable(now) and self._left_with_mode(path, now):
            self._enter(path)
        if now.kind == "file" and found.st_nlink > 1:
            self._links.setdefault((found.st_dev, found.st_ino), {})[path] = found

    def _left_with_mode(self, path: str, now: Entry) -> bool:
        """Whether a step set this mode. What the user has locked since stays locked."""
        left = (self._steps[position].after for position in self._positions[path])
        return any(after and (after.kind, after.mode) == (now.kind, now.mode) for after in left)

    def _enter(self, path: str) -> None:
        self._grants.enter_context(with_permissions(None, str(self._root / path), _ENTER_AND_LIST))
        self._entered.add(path)

    def _read_locked_files(self) -> None:
        """Save the files that a step made unreadable. That changes their stamps, so a note maps each to a digest."""
        for path, now in self._now.items():
            if now and now.locked and self._left_with_mode(path, now):
                with suppress(OSError):
                    if (read := read_locked_entry(self._root, path, self._blobs.put)) and read.digest:
                        self._blobs.set_note(f"locked:{now.stamp}", read.digest)
                        self._now[path] = read
        self._steps = [_mapped(step, self._known) for step in self._steps]

    def _known(self, entry: Entry | None) -> Entry | None:
        if entry and entry.locked and (digest := self._blobs.note(f"locked:{entry.stamp}")):
            return replace(entry, digest=digest, stamp=None)
        return entry

    def _choose_targets(self) -> None:
        for names in self._links.values():
            self._share_edits(names)
        for path, now in self._now.items():
            try:
                target, merged = rewind(
                    now, [self._steps[i] for i in self._positions[path]], self._blobs, verify=not self._saved
                )
            except ConflictError as error:
                rewritten = now != self._steps[self._positions[path][-1]].after
                if rewritten and is_cache(path) and not self._saved:
                    self._left[path] = "it is a cache, which its tool has changed since"
                else:
                    self._skip(path, str(error))
                continue
            if target != now:
                self._wanted[path] = target
            if (first := self._steps[self._positions[path][0]]).folder_only and target != first.before:
                self._left[path] = "it has changed since"
            if merged:
                self._merged.add(path)

    def _share_edits(self, names: dict[str, os.stat_result]) -> None:
        """Count an edit of a hard-linked file, which is listed under one name, for each name that the file had."""
        edits = {position for path, found in names.items() for position in self._rewrites(path, found)}
        moves = {i: (self._steps[i].before, self._steps[i].after) for path in names for i in self._positions[path]}
        seen = Counter(moves.values())
        for path in names:
            # A step that only this name took may be the one that linked it, so earlier edits are not its own.
            alone = [i for i in self._positions[path] if i not in edits and seen[moves[i]] == 1]
            created = [i for i in self._positions[path] if self._steps[i].before is None]
            linked_at = max([*alone, *created], default=-1)
            self._positions[path] = sorted({*self._positions[path], *(i for i in edits if i > linked_at)})

    def _keep_if_occupied(self, path: str) -> None:
        """Keep a folder unless everything in it is removed too. Call this for inner paths first."""
        if not _is_folder(self._now[path]) or _is_folder(self._wanted[path]):
            return
        try:
            with parent_of(self._root, path) as (parent, name), listable(parent, name) as fd:
                inside = [f"{path}/{inner}" for inner in os.listdir(fd)]
        except OSError:
            inside = None
        if inside is not None and all(
            inner in self._going or self._wanted.get(inner, True) is None for inner in inside
        ):
            return
        if self._wanted[path] is None:
            del self._wanted[path]
            self._left[path] = "it holds other files"
            if is_cache(path) and self._wanted.get(ignore := f"{path}/.gitignore", True) is None:
                del self._wanted[ignore]
                self._left[ignore] = "it keeps the rest of that cache out of git"
        else:
            self._skip(path, "a folder that holds other files is in its place")

    def _plan_parents(self, path: str) -> None:
        """Plan the missing folders above a path that is to exist. Call this for outer paths first."""
        if self._wanted[path] is None:
            return
        missing: list[str] = []
        mode = 0o755
        for parent in _parents(path):
            final = self._wanted[parent] if parent in self._wanted else self._at(parent)
            if final is None:
                missing.append(parent)
            elif final.kind == "folder":
                mode &= final.mode | stat.S_IRWXU
                break
            else:
                self._skip(path, f"{parent} is no longer a folder")
                return
        for parent in missing:
            self._wanted[parent] = self._now[parent] if _is_folder(self._now[parent]) else Entry("folder", mode)

    def _change(self, path: str) -> Change:
        return Change(path, self._now[path], self._wanted[path])

    def _ordered(self, changes: dict[str, Change]) -> list[Change]:
        # Each folder that is written in is writable from before the first change in it until after the last.
        opening: list[Change] = []
        closing: list[Change] = []
        folders = {inner.rpartition("/")[0] for inner in changes} - {""}
        if self._entered:
            folders |= self._entered & {parent for folder in folders for parent in _parents(folder)}
        for path in sorted(folders):
            now = self._at(path)
            final = self._wanted.get(path, now)
            if now and now.read_only:
                opening.append(Change(path, now, _made_writable(now)))
                now = _made_writable(now)
            during = _made_writable(final) if final and final.read_only else final
            if _is_folder(now) and _is_folder(final):
                during = now
            changes[path] = Change(path, now, during)
            if during != final:
                closing.append(Change(path, during, final))
        for names in self._links.values():
            self._mark_links(names, changes)
        return in_safe_order([*opening, *(one for one in changes.values() if one.before != one.after), *closing])

    def _mark_links(self, names: dict[str, os.stat_result], changes: dict[str, Change]) -> None:
        """Keep a hard link if its target is the shared file's target. Mark the other names to be detached."""
        shared = self._shared_target(names)
        rewritten = False
        for path in sorted(names.keys() & changes.keys()):
            before, after = changes[path].before, changes[path].after
            if before is None or after is None:
                continue
            if rewritten and shared:
                before = replace(before, stamp=via_link(shared))
            if after == shared:
                rewritten = True
            elif after.kind == "file":
                after = replace(after, stamp=DETACHED)
            changes[path] = Change(path, before, after)

    def _shared_target(self, names: dict[str, os.stat_result]) -> Entry | None:
        """What a hard-linked file may be rewritten to, if anything, without wrongly changing one of its names."""
        if not all(path in self._wanted for path in names):
            return None
        # Names that are not listed follow only if it was an edit that changed them.
        voters = [path for path, found in names.items() if found.st_nlink == len(names) or self._rewrites(path, found)]
        votes = Counter(target for path in voters if (target := self._wanted[path]) and target.kind == "file")
        return votes.most_common(1)[0][0] if votes else None

    def _rewrites(self, path: str, found: os.stat_result) -> list[int]:
        return [i for i in self._positions[path] if changed_all_links(found, self._steps[i], self._blobs)]

    def _changes(self, path: str) -> bool:
        return self._wanted[path] != self._now[path]

    def _at(self, path: str) -> Entry | None:
        if path not in self._now:
            self._now[path] = read_entry(self._root, path, self._batch.put)
        return self._now[path]

    def _skip(self, path: str, reason: str) -> None:
        """Leave a path as it is, and record a conflict unless it is only a folder."""
        self._wanted.pop(path, None)
        if not all(self._steps[position].folder_only for position in self._positions[path]):
            self._conflicts[path] = reason
        else:
            self._left[path] = reason


def _mapped(step: Change, turn: Callable[[Entry | None], Entry | None]) -> Change:
    before, after = turn(step.before), turn(step.after)
    return step if before is step.before and after is step.after else Change(step.path, before, after)


def _parents(path: str) -> Iterator[str]:
    """The folders above a path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def _is_unreadable(entry: Entry) -> bool:
    return entry.kind == "folder" and entry.mode & _ENTER_AND_LIST != _ENTER_AND_LIST


def _made_writable(folder: Entry) -> Entry:
    return replace(folder, mode=folder.mode | stat.S_IRWXU)
