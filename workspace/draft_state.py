"""Reads a draft's upper folder: what stands at each path, and what stood there when the draft first changed it."""

import json
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from ..domain.caches import CACHE_FOLDERS
from ..domain.files import MAX_STREAM_BYTES, Change, Entry
from ..domain.names import quoted
from ..domain.plain import plain
from . import layers
from .blobs import Batch, Blobs, digest_of
from .entries import Stat, entry_of, lstat, read_entry, read_locked_entry
from .paths import Bounds
from .survey import HEAVY_NAMES, MAX_HEAVY_BYTES, MAX_HEAVY_ENTRIES, settled_at
from .walk import is_ignored

MAX_PATHS = 20_000
"""That a draft may change, apart from caches and ignored folders."""
FORMAT = 2


class UnsupportedError(Exception):
    """A change could not be applied exactly. The text says why, as a sentence without its full stop."""


class Item(NamedTuple):
    """One path of the upper folder."""

    kind: layers.Kind
    stat: Stat
    entry: Entry | None

    @property
    def hides(self) -> bool:
        """What the workspace has under this path is not seen."""
        return self.kind != "present" or (self.entry is not None and self.entry.kind != "folder")


@dataclass
class State:
    version: int = 0
    """Goes up with each change."""
    mode: int = 0
    """Of the workspace's own folder."""
    items: dict[str, Item] = field(default_factory=dict[str, Item])
    bases: dict[str, Entry | None] = field(default_factory=dict[str, "Entry | None"])
    """What the workspace had at each path that the draft changes or hides, when it first did so."""
    folded: list[str] = field(default_factory=list[str])
    """The ignored folders among the items."""
    left_out: dict[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    """Ignored folders whose changes will not be applied: why, and a stamp that changes with them."""
    secrets: list[str] = field(default_factory=list[str])
    """The workspace's secret files and hidden folders. What commands do to these stays private."""
    spared: list[str] = field(default_factory=list[str])
    """Those among them that commands have replaced or deleted."""
    unseen: list[str] = field(default_factory=list[str])
    """The repository's secret files that the latest command could not see."""

    def wanted(self, path: str) -> Entry | None:
        return item.entry if (item := self.items.get(path)) else None

    def changes(self) -> list[Change]:
        # An edit's base is recorded before the edit is made. Until then it is no deletion.
        paths = sorted(path for path in self.bases if path in self.items or self.is_hidden(path))
        made = (Change(path, self.bases[path], self.wanted(path)) for path in paths)
        stay = folders_above(self.spared)
        return [
            change for change in made if change.before != change.after and (change.after or change.path not in stay)
        ]

    def is_hidden(self, path: str) -> bool:
        while path := path.rpartition("/")[0]:
            if (item := self.items.get(path)) and item.hides:
                return True
        return False

    def dump(self) -> bytes:
        return json.dumps({"format": FORMAT} | plain(self)).encode()

    @staticmethod
    def load(data: bytes) -> "State":
        def entry(values: dict[str, Any] | None) -> Entry | None:
            return Entry(**values) if values else None

        stored = json.loads(data)
        return State(
            stored["version"],
            stored["mode"],
            # In format 1, a fourth value is the secret file whose placeholder was moved there.
            {
                p: Item(k, tuple(s), entry(real[0] if any(real) else e))
                for p, (k, s, e, *real) in stored["items"].items()
            },
            {path: entry(values) for path, values in stored["bases"].items()},
            stored["folded"],
            {path: (why, stamp) for path, (why, stamp) in stored["left_out"].items()},
            *(stored.get(name, []) for name in ("secrets", "spared", "unseen")),
        )


def folders_above(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found


class Reading:
    """One pass. It reads only the files whose stat has changed, and of the workspace only the paths that are new."""

    def __init__(self, bounds: Bounds, blobs: Blobs, old: State, *, since_ns: int, changed_since_ns: int) -> None:
        """`since_ns` is when the last pass began, and `changed_since_ns` the same by the workspace's clock."""
        assert bounds.layer
        self._bounds, self._root, self._upper, self._batch = bounds, bounds.root, bounds.layer, Batch(blobs)
        self._old, self._since_ns, self._changed_since_ns = old, since_ns, changed_since_ns
        self._new, self._secrets = (
            State(old.version, old.mode, secrets=old.secrets, unseen=old.unseen),
            set(old.secrets),
        )

    def _secret_at(self, path: str) -> str | None:
        """The secret that this path is, or lies in, unless a file tool has edited it, which the user had to allow."""
        if not self._secrets or path in self._old.bases:
            return None
        return next((one for one in (path, *folders_above([path])) if one in self._secrets), None)

    def run(self) -> State:
        """Raises `UnsupportedError`."""
        old, new = self._old, self._new
        if stat.S_IMODE(self._upper.stat().st_mode) != old.mode:
            raise UnsupportedError("It changes the mode of the workspace's own folder")
        with layers.entries(self._upper) as found:
            spared = {path: secret for path, _ in found if (secret := self._secret_at(path))}
            groups = self._grouped([one for one in found if one[0] not in spared])
            self._read(groups.pop(""), MAX_PATHS, ignored=False)
            for top, inside in groups.items():
                self._read_ignored(top, inside)
        new.spared = sorted({*spared.values(), *(p for p in old.secrets if new.is_hidden(p) and self._secret_at(p))})
        for folder in folders_above(new.spared):
            if (entry := new.wanted(folder)) and entry.kind != "folder":
                raise UnsupportedError(f"It replaces the folder {quoted(folder)}, which holds a hidden secret file")
        left_out = tuple(f"{top}/" for top in new.left_out)
        new.bases = {
            path: base
            for path, base in (old.bases | new.bases).items()
            if (path in new.items or new.is_hidden(path)) and not f"{path}/".startswith(left_out)
        }
        self._batch.flush()
        new.version += (new.changes(), new.left_out) != (old.changes(), old.left_out)
        return new

    def _grouped(self, found: Sequence[tuple[str, Stat]]) -> dict[str, list[tuple[str, Stat]]]:
        """By the ignored folder that holds them. Only the workspace's own rules count, so a draft can hide nothing."""
        groups: dict[str, list[tuple[str, Stat]]] = {"": []}
        top, known = "", {*self._old.folded, *self._old.left_out}
        for path, its in found:
            if not (top and path.startswith(f"{top}/")):
                is_new_folder = path not in self._old.items and (
                    stat.S_ISDIR(its[0]) or (stat.S_ISCHR(its[0]) and layers.is_folder(self._root / path))
                )
                heavy = is_new_folder and (os.path.basename(path) in HEAVY_NAMES or is_ignored(self._bounds, path))
                top = path if heavy or path in known else ""
            groups.setdefault(top, []).append((path, its))
        return groups

    def _read_ignored(self, top: str, inside: list[tuple[str, Stat]]) -> None:
        new, why = self._new, self._old.left_out.get(top, ("", ""))[0]
        try:
            if not why and sum(its[1] for _, its in inside) > MAX_HEAVY_BYTES:
                raise UnsupportedError(f"It has more than {MAX_HEAVY_BYTES >> 20} MiB of changes")
            if not why:
                self._read(inside, MAX_HEAVY_ENTRIES, ignored=True)
                new.folded.append(top)
                return
        except UnsupportedError as error:
            why = str(error)
        for path, _ in inside:
            new.items.pop(path, None)
        files = [(path, its) for path, its in inside if not stat.S_ISDIR(its[0])]
        new.left_out[top] = why, digest_of(ascii(files).encode())[:16]

    def _read(self, found: Sequence[tuple[str, Stat]], room: int, *, ignored: bool) -> None:
        too_many = UnsupportedError(f"It changes more than {room:,} paths")
        if len(found) > room:
            raise too_many
        room -= len(found)
        for path, its in found:
            try:
                known, kind = self._old.items.get(path), layers.kind_of(self._upper / path, its[0])
            except FileNotFoundError:  # a job is at work
                continue
            if stat.S_ISDIR(its[0]) and layers.is_too_deep(f"{self._upper}/{path}"):
                raise UnsupportedError("It makes a path that is too long for the system")
            if stat.S_ISSOCK(its[0]):
                continue  # only its server can make it
            if known and known.kind == kind and known.stat == its and settled_at(its) < self._since_ns:
                self._new.items[path] = known
                continue
            item = self._new.items[path] = self._item(path, kind, its)
            if not known or known.entry != item.entry:
                self._take_base(path, ignored=ignored)
                self._check(path, item, ignored=ignored)
            if item.hides and not (known and known.hides) and layers.is_folder(self._root / path):
                hidden = list(islice(layers.below(self._root, path), room + 1))
                if (room := room - len(hidden)) < 0:
                    raise too_many
                for inner, is_folder in hidden:
                    if self._secret_at(inner):
                        continue
                    self._take_base(inner, ignored=ignored)
                    if is_folder and os.path.basename(inner) in CACHE_FOLDERS:
                        self._new.folded.append(inner)

    def _item(self, path: str, kind: layers.Kind, found: Stat) -> Item:
        if kind == "removed" or stat.S_ISDIR(found[0]):
            return Item(kind, found, None if kind == "removed" else entry_of(found, None))
        return Item(kind, found, read_locked_entry(self._upper, path, self._batch.put))

    def _take_base(self, path: str, *, ignored: bool) -> None:
        if path in self._old.bases or path in self._new.bases:
            return
        name = quoted(path)
        if ".git" in path.lower().split("/"):
            raise UnsupportedError(f"It changes {name}, and a draft cannot change a repository")
        try:
            base = None if self._old.is_hidden(path) else read_entry(self._root, path, self._batch.put)
        except PermissionError as error:
            raise UnsupportedError(f"{name} is in a folder of the workspace that cannot be entered") from error
        self._new.bases[path] = base
        if base and base.kind != "folder" and base != self._new.wanted(path) and (found := lstat(self._root, path)):
            if not base.saved:
                raise UnsupportedError(f"{name} is over {MAX_STREAM_BYTES >> 30} GiB, unreadable, or not a plain file")
            if found.st_ctime_ns > self._changed_since_ns:
                raise UnsupportedError(f"Someone changed {name} in the workspace at the same time")
            if found.st_nlink > 1 and self._new.wanted(path) and not ignored:
                raise UnsupportedError(f"{name} is a hard link, which a draft does not keep")

    def _check(self, path: str, item: Item, *, ignored: bool) -> None:
        name, entry = quoted(path), item.entry
        if entry is None or entry.kind == "folder":
            return
        if not entry.saved or entry.kind == "special":
            raise UnsupportedError(f"{name} is over {MAX_STREAM_BYTES >> 30} GiB, or not a plain file")
        if not ignored and (found := lstat(self._upper, path)) and found.st_nlink > 1:
            raise UnsupportedError(f"{name} is a hard link, which a draft does not keep")
