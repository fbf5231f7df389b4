"""What is known of a draft: what stands at each path, and what stood there when the draft first changed it."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...domain.files import Change, Entry
from ...domain.plain import plain
from ...ledger.effects import folders_above
from ...workspace import layers
from ...workspace.blobs import Blobs
from ...workspace.bundles import entry_from, entry_row
from ...workspace.entries import Stat

FORMAT = 3
MIN_PACKED = 500
"""A folded folder with fewer paths stays in the state itself."""


class Item(NamedTuple):
    """One path of the upper folder."""

    kind: layers.Kind
    stat: Stat
    entry: Entry | None

    @property
    def hides(self) -> bool:
        """What the workspace has under this path is not seen."""
        return self.kind != "present" or (self.entry is not None and self.entry.kind != "folder")


@dataclass(frozen=True)
class Pack:
    """The items and bases of one large folder, kept in a blob so that they are read only when the folder changes."""

    digest: str
    stamp: str
    """Of the folder when it was read. Empty if it has to be read again."""
    changed: bool


@dataclass
class DraftState:
    version: int = 0
    """Goes up with each change."""
    mode: int = 0
    """Of the workspace's own folder."""
    items: dict[str, Item] = field(default_factory=dict[str, Item])
    bases: dict[str, Entry | None] = field(default_factory=dict[str, "Entry | None"])
    """What the workspace had at each path that the draft changes or hides, when it first did so."""
    folded: list[str] = field(default_factory=list[str])
    """The installs and ignored folders that the draft has touched."""
    packs: dict[str, Pack] = field(default_factory=dict[str, Pack])
    """The large ones among those. Their paths are missing from `items`, `bases` and `changes` until `opened`."""
    secrets: list[str] = field(default_factory=list[str])
    """The workspace's secret files and hidden folders. What commands do to these stays private."""
    spared: list[str] = field(default_factory=list[str])
    """Those among them that commands have replaced or deleted."""
    unseen: list[str] = field(default_factory=list[str])
    """The repository's secret files that the latest command could not see."""
    edited: list[str] = field(default_factory=list[str])
    """The paths that a file tool has changed."""
    moved_caches: list[str] = field(default_factory=list[str])
    """Names and paths that look like a cache's, of files that are part of the project and were moved."""
    branch: str | None = None
    """What was checked out when the draft began."""
    same_since: list[int] = field(default_factory=list[int])
    """The first and the last of the latest versions that differ only in tools' caches."""

    def is_as_at(self, version: int | None) -> bool:
        """Whether a command that ran on that version has run on these files."""
        return version is not None and self.first_alike() <= version <= self.version

    def first_alike(self) -> int:
        return self.same_since[0] if self.same_since[1:] == [self.version] else self.version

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

    @property
    def has_changes(self) -> bool:
        return any(pack.changed for pack in self.packs.values()) or bool(self.changes())

    def opened(self, blobs: Blobs, tops: Collection[str] | None = None) -> "DraftState":
        """With the paths of these packs, or of all, among the others."""
        items, bases, packs = dict(self.items), dict(self.bases), dict(self.packs)
        for top in [top for top in packs if tops is None or top in tops]:
            its_items, its_bases = json.loads(blobs.get(packs.pop(top).digest))
            items |= {path: Item(kind, tuple(found), entry_from(row)) for path, kind, found, row in its_items}
            bases |= {path: entry_from(row) for path, row in its_bases}
        return replace(self, items=items, bases=bases, packs=packs)

    def packed(self, blobs: Blobs, stamps: Mapping[str, str]) -> "DraftState":
        """With each large folded folder in a pack."""
        if len(self.items) + len(self.bases) < MIN_PACKED or self.packs.keys() >= {*self.folded}:
            return self
        items, bases, packs = dict(self.items), dict(self.bases), dict(self.packs)
        for top, paths in by_top(sorted({*items, *bases}), {*self.folded} - packs.keys()).items():
            if top and len(paths) >= MIN_PACKED:
                changed = any(self.bases.get(path) != self.wanted(path) for path in paths if path in self.bases)
                its_items = [(path, items.pop(path)) for path in paths if path in items]
                rows = (
                    [(path, item.kind, item.stat, entry_row(item.entry)) for path, item in its_items],
                    [(path, entry_row(bases.pop(path))) for path in paths if path in bases],
                )
                packs[top] = Pack(blobs.put_index(json.dumps(rows).encode()), stamps.get(top, ""), changed)
        return replace(self, items=items, bases=bases, packs=packs)

    def is_hidden(self, path: str) -> bool:
        while path := path.rpartition("/")[0]:
            if (item := self.items.get(path)) and item.hides:
                return True
        return False

    def dump(self) -> bytes:
        return json.dumps({"format": FORMAT} | plain(self)).encode()

    @staticmethod
    def load(data: bytes) -> "DraftState":
        def entry(values: dict[str, Any] | None) -> Entry | None:
            return Entry(**values) if values else None

        stored = json.loads(data)
        return DraftState(
            stored["version"],
            stored["mode"],
            # In format 1, a fourth value is the secret file whose placeholder was moved there.
            {
                p: Item(k, tuple(s), entry(real[0] if any(real) else e))
                for p, (k, s, e, *real) in stored["items"].items()
            },
            {path: entry(values) for path, values in stored["bases"].items()},
            stored["folded"],
            {top: Pack(**values) for top, values in stored.get("packs", {}).items()},
            *(stored.get(name, []) for name in ("secrets", "spared", "unseen", "edited", "moved_caches")),
            branch=stored.get("branch"),
            same_since=stored.get("same_since", []),
        )


def by_top(paths: Iterable[str], tops: Collection[str]) -> dict[str, list[str]]:
    """The paths by the outermost of `tops` that each is or lies in, and the others under an empty name."""
    known, found = {"": ""}, dict[str, list[str]]()

    def top_of(folder: str) -> str:
        if folder not in known:
            known[folder] = min((one for one in (folder, *folders_above([folder])) if one in tops), default="")
        return known[folder]

    for path in paths:
        found.setdefault(top_of(path.rpartition("/")[0]) or (path if path in tops else ""), []).append(path)
    return found
