"""A draft: a private view of the workspace, whose changes are kept in a folder of the state folder."""

import errno
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...domain import platform
from ...domain.advice import Advice, Advised, Do
from ...domain.caches import is_cache
from ...domain.errors import CallError, StoreError
from ...domain.files import Change, Entry, in_safe_order
from ...domain.secrets import holds_secrets
from ...workspace import bundles, disk, layers
from ...workspace.blobs import Blobs, as_store_error
from ...workspace.entries import lstat, sync
from ...workspace.git_layout import branch_of
from ...workspace.paths import Bounds
from ..snapshots.attribution import Attribution
from .draft_state import DraftState, by_top
from .folds import Folding
from .upper_folder import Reading, UnsupportedError

STATE, _SETTLED, _BEFORE_CHECK = "state.json", "settled", "unchecked.json"
_REMOVERS, _MANY_FOLDERS = 32, 32
_FEW = 5
"""More changes than this in a folded folder are reported as one."""
_REPOSITORY = Path("repository")
_RESTORING = "restoring"
"""The name of `_SETTLED` while the upper folder is put back to the saved state. A rename needs no free space."""


def folder_of(home: Path, draft: str) -> Path:
    return home / "drafts" / draft


def upper_of(folder: Path) -> Path:
    """Where a draft keeps what differs from the workspace."""
    return Path(os.path.realpath(folder / "upper"))


def remove_draft(home: Path, draft: str) -> None:
    """What cannot be removed now, `gc` removes later."""
    folder = folder_of(home, draft)
    with suppress(OSError):
        # Removing a file waits for the disk, so those of several folders are removed at once.
        inner = [folder]
        while inner and len(inner) < _MANY_FOLDERS:
            inner = [path for one in inner for path in one.iterdir() if layers.is_folder(path)]
        with ThreadPoolExecutor(_REMOVERS) as pool:
            list(pool.map(layers.remove_tree, inner))
    with suppress(OSError):
        layers.remove_tree(folder)


@dataclass(frozen=True)
class Settled:
    changes: list[Change] = field(default_factory=list[Change])
    """Since the last time. One whose path ends in a slash stands for many in that folder."""
    dropped: str | None = None
    """Why everything since the last time was taken out of the draft again."""
    spared: list[str] = field(default_factory=list[str])
    """The secret files that were replaced or deleted, which will not be applied."""
    worked_on: Collection[str] = ()
    """The paths that have changed, less caches and ignored output."""


class Draft:
    """Use it from one thread at a time. All of it blocks."""

    def __init__(self, folder: Path, workspace: Bounds, blobs: Blobs) -> None:
        self.folder, self.root, self.upper = folder, workspace.root, upper_of(folder)
        self._workspace = workspace
        self.blobs, self._clock = blobs, Attribution(self.root)
        self.state = DraftState()
        self._saved: tuple[int, int] | None = None
        """Of the state's file, when this process last read or wrote it."""
        self.is_read = False
        """This process has read the upper folder, and nothing but commands can have changed a pack since."""
        self._in_check = False

    @property
    def view(self) -> Bounds:
        return replace(self._workspace, layer=self.upper)

    def load(self) -> bool:
        """Reads its state, if another process has saved one since. False if it has not been started."""
        with as_store_error(self.folder), suppress(FileNotFoundError):
            if (saved := self._state_stamp()) != self._saved:
                self.state = DraftState.load((self.folder / STATE).read_bytes())
                self._saved, self.is_read = saved, False
            return True
        return False

    def _state_stamp(self) -> tuple[int, int]:
        return (found := (self.folder / STATE).stat()).st_ino, found.st_mtime_ns

    def open(self, repository: Path | None = None) -> None:
        """Loads it, or starts it, which copies nothing. `repository` is the top of the one around the workspace."""
        if self.load():
            self._replace_placeholders()
            return
        with as_store_error(self.folder):
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            layers.remove_tree(self.folder)  # what a crash left
            self.upper = self.folder / "upper"
            if repository and repository != self.root:
                inside = self.root.relative_to(repository)
                (self.folder / _REPOSITORY / inside).mkdir(parents=True)
                for parent in inside.parents:
                    shutil.copymode(repository / parent, self.folder / _REPOSITORY / parent)
                self.upper.symlink_to(_REPOSITORY / inside)
                self.upper = upper_of(self.folder)
            self.upper.mkdir(parents=True, exist_ok=True)
            self.upper.chmod(mode := stat.S_IMODE(self.root.stat().st_mode))  # a command sees it as the workspace's
            (self.folder / _SETTLED).touch()
            self.save(DraftState(mode=mode, branch=branch_of(self.root)))

    def _replace_placeholders(self) -> None:
        """In format 1, a secret file that a command had moved is a placeholder in the upper folder."""
        with as_store_error(self.folder):
            if (masks := self.folder / "masks").exists():
                for path, item in self.state.items.items():
                    if item.entry and item.entry.kind == "file" and holds_secrets(path):
                        self.put(path, item.entry)
                layers.remove_tree(masks)

    def upper_around(self, repository: Path) -> Path | None:
        """The upper folder for an overlay of the whole repository, if this draft was started inside one like it."""
        top = self.folder / _REPOSITORY
        return top if top / self.root.relative_to(repository) == self.upper else None

    def set_secrets(self, found: Iterable[Path], unseen: Iterable[Path]) -> None:
        """Records, before a command, the secret files that it must not change, and those that it does not see."""
        inside = sorted({str(path.relative_to(self.root)) for path in found if self.root in path.parents})
        named = sorted({os.path.relpath(path, self.root) for path in unseen} - self.state.bases.keys())
        if (inside, named) != (self.state.secrets, self.state.unseen):
            with as_store_error(self.folder):
                self.save(replace(self.state, secrets=inside, unseen=named))

    def peek(self) -> DraftState:
        """The state as it would be recorded now, with every pack open. Raises `UnsupportedError`."""
        return (self._before_check() or self._read(True, lambda: None).new).opened(self.blobs)

    def _read(self, commands_ran: bool, check: Callable[[], None]) -> Reading:
        since = (self.folder / _SETTLED).stat().st_mtime
        return Reading(
            self.view,
            self.blobs,
            self.state,
            since_ns=int(since * 1e9),
            changed_since_ns=self._clock.by_file_system(since),
            commands_ran=commands_ran,
            check=check,
        ).run()

    def settle(self, *, commands_ran: bool = False, check: Callable[[], None] = lambda: None) -> Settled:
        """Records what has changed, or takes it out again if it could not be applied exactly.

        `check` is called often. If it raises, the changes stay in the draft, and the next call records them.
        """
        if not self._in_check:
            self.end_check()
        old, began = self.state, time.time()
        with as_store_error(self.folder):
            if (self.folder / _RESTORING).exists():
                self.restore(old)
            look, self.is_read = commands_ran or not self.is_read, False
            try:
                settled = self._record(look, check)
            except UnsupportedError as error:
                self.restore(old)
                settled = Settled(dropped=str(error))
            except (OSError, StoreError) as error:
                if not _is_full(error):
                    raise
                self.restore(old, free_space=True)
                settled = Settled(dropped=Advised(f"The disk of {self.folder} is full.", Advice(Do.FREE_SPACE)))
            os.utime(self.folder / _SETTLED, (began, began))
        return settled

    def _record(self, commands_ran: bool, check: Callable[[], None]) -> Settled:
        if self._forget_outdated((reading := self._read(commands_ran, check)).new):
            reading = self._read(True, check)
            reading.new.version = reading.old.version + 1
        old, new = reading.old, reading.new
        if (packed := new.packed(self.blobs, reading.stamps)) != self.state:
            platform.sync_file_system(self.folder)  # an overlay's writes are not synced by themselves
            self.save(packed)
        self.is_read = True
        changes = _changes_between(old, new) if new.version != old.version else []
        return Settled(changes, spared=sorted({*new.spared} - {*old.spared}), worked_on=reading.worked_on)

    def _forget_outdated(self, state: DraftState) -> bool:
        """Takes out the copies that the draft has not changed and the user has, since they hide the user's version."""
        needed, found = {os.path.dirname(top) for top in state.packs}, False
        for path in sorted(state.items, reverse=True):
            item = state.items[path]
            is_copy = item.entry and item.kind == "present" and state.bases.get(path) == item.entry
            if is_copy and path not in needed and not state.is_hidden(path) and self._is_outdated(path, state):
                layers.forget(self.upper, path)
                found = True
            else:
                needed.add(path.rpartition("/")[0])
        return found

    def _is_outdated(self, path: str, state: DraftState) -> bool:
        with suppress(PermissionError):
            now, (mode, _, _, copied_at, _) = lstat(self.root, path), state.items[path].stat
            if now is None or stat.S_ISDIR(mode):
                return now is None or not stat.S_ISDIR(now.st_mode)
            return now.st_ctime_ns >= copied_at and not disk.matches(self.root, path, state.bases[path])
        return False

    def write(self, changes: Sequence[Change], mounted: Path | None = None) -> list[str]:
        """Makes previewed edits, unless a file is no longer as it was previewed; it then returns those.

        While the draft is mounted, it is written through that mount, so that running commands see the edits.
        """
        chains: dict[str, list[Change]] = {}
        for change in changes:
            chains.setdefault(change.path, []).append(change)

        def matches(path: str, entry: Entry | None) -> bool:
            return disk.matches(self.view.side(path), path, entry)

        def is_stale(path: str, chain: Sequence[Change]) -> bool:
            return not (chain[0].folder_only or matches(path, chain[0].before) or matches(path, chain[-1].after))

        if stale := [path for path, chain in chains.items() if is_stale(path, chain)]:
            return stale
        if unsaved := next((change.path for change in changes if not change.revertible), None):
            raise CallError(
                f"{unsaved} is too large to save, so a draft cannot change it. Use a command with escalate."
            )
        if cache := next((path for path in chains if is_cache(path)), None):
            raise CallError(f"{cache} is a cache, which a draft does not keep. Use a command with escalate.")
        with as_store_error(self.folder):
            state = self.state.opened(self.blobs, by_top(chains, self.state.packs))
            # A command's own version of a secret file stays private, also once it is edited.
            own = by_top(chains, state.spared).get("", ())
            bases, edited = {path: chains[path][0].before for path in own}, sorted({*state.edited, *chains})
            self.save(replace(state, bases=bases | state.bases, edited=edited))
        for change in changes:
            self.put(change.path, change.after, mounted)
        return []

    def put(self, path: str, entry: Entry | None, mounted: Path | None = None) -> None:
        if mounted:
            disk.apply(mounted, Change(path, None, entry), self.blobs)
        else:
            layers.put(self.root, self.upper, path, entry, self.blobs)

    def folded(self, changes: Sequence[Change]) -> list[Change]:
        """These changes as a person is shown them, with a bundle for each folded folder."""
        return Folding(self.view).fold(changes, set(self.state.edited), self.blobs)

    def clock_ns(self) -> int:
        """Now, as the workspace's files would be stamped."""
        return self._clock.by_file_system(time.time())

    def begin_check(self, choice: Sequence[Change] | None) -> None:
        """Keeps the draft as it is, for `end_check`. With a `choice`, it holds only those changes until then.

        If this process dies first, the next `settle` puts the draft back.
        """
        with as_store_error(self.folder):
            os.link(self.folder / STATE, self.folder / _BEFORE_CHECK)
            self._in_check = True
            if choice is None:
                return
            state = self.state.opened(self.blobs)
            chosen = {c.path: c.after for c in bundles.to_write(choice, bundles.unpack_all(choice, self.blobs))}
            steps = (Change(c.path, c.after, chosen.get(c.path, c.before)) for c in state.changes())
            for step in in_safe_order([step for step in steps if step.before != step.after]):
                self.put(step.path, step.after)
            self.is_read = False
        if dropped := self.settle().dropped:
            raise CallError(f"The choice of hunks could not be laid out. {dropped}.")

    def end_check(self) -> None:
        """Takes out all that has changed since `begin_check`."""
        self._in_check = False
        with as_store_error(self.folder):
            if before := self._before_check():
                self.restore(before)
                (self.folder / _BEFORE_CHECK).unlink()

    def _before_check(self) -> DraftState | None:
        with suppress(FileNotFoundError):
            return DraftState.load((self.folder / _BEFORE_CHECK).read_bytes())
        return None

    def restore(self, state: DraftState, *, free_space: bool = False) -> None:
        """Makes the upper folder what it was. If that is cut short, the next `settle` finishes it.

        Caches stay as they are unless their space is needed.
        """
        with suppress(FileNotFoundError):
            (self.folder / _SETTLED).rename(self.folder / _RESTORING)
        if state is not self.state:
            self.save(state)
        self.upper.chmod(state.mode)
        state, self.is_read = state.opened(self.blobs), False

        def stays(path: str, _mode: int) -> bool:
            return not free_space and is_cache(path) and path not in state.items

        with layers.entries(self.upper, stays) as found:
            for path, its in reversed(found):
                item = state.items.get(path)
                same_kind = item and item.kind == layers.kind_of(self.upper / path, its[0])
                if not (item and same_kind and (item.stat == its or stat.S_ISDIR(item.stat[0] & its[0]))):
                    layers.remove_tree(self.upper / path)
            for path, item in sorted(state.items.items()):
                if not os.path.lexists(self.upper / path):
                    entry = item.entry and item.entry.kind == "folder" and replace(item.entry, mode=0o700)
                    layers.put(self.root, self.upper, path, entry or item.entry, self.blobs, item.kind)
        for path, item in sorted(state.items.items(), reverse=True):
            if item.entry and item.entry.kind == "folder":
                os.chmod(self.upper / path, item.entry.mode)
        (self.folder / _RESTORING).rename(self.folder / _SETTLED)

    def save(self, state: DraftState) -> None:
        new, state = self.folder / "state.new", state.packed(self.blobs, {})
        with new.open("wb") as file:
            file.write(state.dump())
            file.flush()
            os.fsync(file.fileno())
        new.rename(self.folder / STATE)
        folder = os.open(self.folder, os.O_RDONLY)
        sync(folder)
        os.close(folder)
        self.state, self._saved = state, self._state_stamp()


def _is_full(error: BaseException | None) -> bool:
    if isinstance(error, StoreError):
        return _is_full(error.__cause__)
    if isinstance(error, sqlite3.Error):
        return error.sqlite_errorcode == sqlite3.SQLITE_FULL
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _changes_between(old: DraftState, new: DraftState) -> list[Change]:
    def seen(state: DraftState, other: DraftState, path: str) -> Entry | None:
        return state.wanted(path) if path in state.bases else other.bases[path]

    found: list[Change] = []
    for top, paths in by_top(sorted({*old.bases, *new.bases}), new.folded).items():
        every = (Change(path, seen(old, new, path), seen(new, old, path)) for path in paths)
        made = [change for change in every if change.before != change.after]
        if top and len(made) > _FEW:
            was, now = (made[0].before, made[0].after) if made[0].path == top else (True, True)
            made = [Change(f"{top}/", Entry("bundle") if was else None, Entry("bundle", size=1) if now else None)]
        found += made
    return found


def stored_states(home: Path) -> list[str]:
    """The text of every draft's states, which name the blobs that they need."""
    texts: list[str] = []
    for path in (home / "drafts").glob("*/*.json"):
        with suppress(FileNotFoundError):
            texts.append(path.read_text())
    return texts
