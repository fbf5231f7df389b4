"""Narrows proposals to the hunks that a person chose.

Whether a choice can stand is worked out from the ledger alone, so any host can refuse it. Only `narrowed` reads
content. It copies whole lines of the saved versions as bytes, so nothing is encoded again.
"""

import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..domain.diffs import Block, Part, parts_of
from ..domain.encoding import UTF8, detect
from ..domain.errors import CallError
from ..domain.files import Change, Entry
from ..domain.names import quoted
from ..domain.records import Call
from ..ledger.changes import Proposal
from ..ledger.effects import folders_above
from ..workspace.blobs import Blobs
from ..workspace.text import split_lines
from .edits import net_changes


@dataclass
class _Item:
    """What one call does to one file, or to one folded folder."""

    call: str
    changes: list[Change] = field(default_factory=list[Change])
    parts: dict[str, Part] = field(default_factory=dict[str, Part])
    """By hunk id."""
    chosen: list[str] = field(default_factory=list[str])

    @property
    def left_out(self) -> list[str]:
        chosen = set(self.chosen)
        return [hunk for hunk in self.parts if hunk not in chosen]


class _Lines(NamedTuple):
    """Lines `start:end` of one saved version of a file."""

    version: Entry
    start: int
    end: int
    proposed: bool = True
    """They are in the file with every hunk applied."""
    kept: bool = True
    """They are in the file with the chosen hunks applied."""
    hunk: str = ""
    """The hunk that was left out, which is why those two differ."""


class _Spliced(NamedTuple):
    mode: int
    lines: list[_Lines]


class Choice:
    """Raises `CallError` if a chosen hunk needs one that was left out."""

    def __init__(
        self,
        calls: Sequence[Call],
        proposals: Mapping[str, Proposal],
        left_out: Collection[str],
        masked: Callable[[str], str],
        identity: Callable[[str], Hashable] = str,
    ) -> None:
        """`masked` does to a path what was done to the diffs. `identity` is equal for the hard links of one file."""
        self._proposals, self._identity = proposals, identity
        self._items = [item for call in calls for item in _items(call, proposals[call.id], masked)]
        self._item_of = {(item.call, change.path): item for item in self._items for change in item.changes}
        self._spliced: dict[tuple[str, str], _Spliced] = {}
        chains: dict[Hashable, list[_Item]] = {}
        for item in self._items:
            item.chosen = [hunk for hunk in item.parts if hunk not in left_out]
            chains.setdefault(identity(item.changes[0].path), []).append(item)
        for chain in chains.values():
            if any(item.left_out for item in chain):
                self._follow(chain)
        self._check_folders()

    def _follow(self, chain: Sequence[_Item]) -> None:
        """Goes through the edits of one file in order, and notes what each leaves that is not what it proposed."""
        lines: list[_Lines] | None = None
        missing = whole_missing = ""
        for item in chain:
            change = item.changes[-1]
            whole = not all(part.blocks or part.only_mode for part in item.parts.values())
            if item.chosen and (needed := missing if whole else whole_missing):
                raise _depends(item.chosen[0], needed, change.path)
            missing = missing or next(iter(item.left_out), "")
            if whole or not (change.before and change.after):
                whole_missing = whole_missing or next(iter(item.left_out), "")
            elif missing and not whole_missing:
                lines = _woven(lines or [_Lines(change.before, 0, sys.maxsize)], item, change.after)
                new_mode = any(item.parts[hunk].only_mode for hunk in item.chosen)
                mode = (change.after if new_mode else change.before).mode
                self._spliced[item.call, change.path] = _Spliced(mode, [one for one in lines if one.kept])

    def _check_folders(self) -> None:
        """A file needs its folders to be folders, and a folder must be empty to become something else."""
        in_the_way: dict[str, str] = {}
        not_empty: dict[str, str] = {}
        for item in self._items:
            for change in () if item.chosen or not item.parts else item.changes:
                if change.before and change.before.kind not in ("folder", "bundle"):
                    in_the_way[change.path] = item.left_out[0]
                if change.before:
                    not_empty |= dict.fromkeys(folders_above([change.path]), item.left_out[0])
        for item in self._items:
            for change in item.changes if item.chosen else ():
                above = folders_above([change.path]) if change.after else ()
                needed = next((in_the_way[folder] for folder in above if folder in in_the_way), None)
                if needed := needed or (not_empty.get(change.path) if _ends_folder(change) else None):
                    raise _depends(item.chosen[0], needed, change.path)

    def narrowed(self, blobs: Blobs) -> dict[str, tuple[Change, ...]]:
        """The changes of each call that has a chosen hunk. A folder that only holds files comes and goes with them."""
        everything = [(call, change) for call, proposal in self._proposals.items() for change in proposal.changes]
        chosen = {key for key, item in self._item_of.items() if item.chosen}
        needed = folders_above(c.path for call, c in everything if (call, c.path) in chosen and c.after)
        emptied = folders_above(c.path for call, c in everything if (call, c.path) in chosen and not c.after)
        staying = folders_above(c.path for item in self._items if not item.chosen for c in item.changes if c.before)
        first: dict[Hashable, Entry | None] = {}
        found: dict[str, list[Change]] = {item.call: [] for item in self._items if item.chosen}
        new_folders: list[Change] = []
        for call, change in everything:
            path, key = change.path, (call, change.path)
            if key not in self._item_of and change.folder_only:
                if change.before is None and path in needed:
                    new_folders.append(change)
                elif change.after is None and path in emptied and path not in staying and call in found:
                    found[call].append(change)
                continue
            identity = self._identity(path)
            before = first.setdefault(identity, change.before)
            if key in chosen:
                if spliced := self._spliced.get(key):
                    change = Change(path, before, _saved(spliced, blobs))
                first[identity] = change.after
                found[call] += [*new_folders, change]
                new_folders = []
        return {call: tuple(its) for call, its in found.items()}


def _items(call: Call, proposal: Proposal, masked: Callable[[str], str]) -> list[_Item]:
    names = {name: _Item(call.id) for name in net_changes(proposal)}
    shown = {masked(name): item for name, item in names.items()}
    for hunk, part in zip(call.hunks, parts_of(call.diff or ""), strict=True):
        paths = {part.path, part.old_path or part.path}
        if not paths <= shown.keys() or len(shown) < len(names):
            raise CallError(f"Hunk {hunk.id} cannot be told from the rest, so {call.id} goes whole or not at all.")
        for path in paths:
            shown[path].parts[hunk.id] = part
    for change in proposal.changes:
        if change.path in names:
            names[change.path].changes.append(change)
    return list(names.values())


def _ends_folder(change: Change) -> bool:
    was, now = (entry is not None and entry.kind == "folder" for entry in (change.before, change.after))
    return was and not now


def _depends(hunk: str, needed: str, path: str) -> CallError:
    return CallError(f"Hunk {hunk} ({quoted(path)}) builds on hunk {needed}. Approve both, or leave out {hunk} too.")


def _woven(lines: Sequence[_Lines], item: _Item, after: Entry) -> list[_Lines]:
    """The file's lines after one more edit, whose line numbers count the proposed lines."""
    blocks = [(hunk, block) for hunk, part in item.parts.items() for block in part.blocks]
    ahead, done, at, chosen = list(reversed(lines)), list[_Lines](), 0, set(item.chosen)
    for hunk, block in blocks:
        done += _take(ahead, block.start - at)
        replaced, at = list(_take(ahead, block.end - block.start)), block.end
        added = [_Lines(after, block.new_start, block.new_end)] * (block.new_end > block.new_start)
        if hunk in chosen:
            if needed := _needed(block, done[-1:], replaced, ahead[-1]):
                raise _depends(hunk, needed, item.changes[-1].path)
            done += added
        else:
            done += [one._replace(proposed=False, hunk=one.hunk or hunk) for one in replaced if one.kept]
            done += [one._replace(kept=False, hunk=hunk) for one in added]
    return [*done, *reversed(ahead)]


def _needed(block: Block, before: Sequence[_Lines], replaced: Sequence[_Lines], following: _Lines) -> str:
    """The hunk left out on whose lines a block works. Lines that are only added rest on their two neighbours."""
    touched = replaced if block.end > block.start else [*before, following]
    return next((one.hunk for one in touched if one.hunk), "")


def _take(ahead: list[_Lines], count: int) -> Iterator[_Lines]:
    """Takes that many proposed lines off the end of `ahead`, with the others that lie before or among them."""
    while count > 0:
        one = ahead.pop()
        if one.proposed and one.end - one.start > count:
            ahead.append(one._replace(start=one.start + count))
            one = one._replace(end=one.start + count)
        count -= (one.end - one.start) * one.proposed
        yield one


def _saved(spliced: _Spliced, blobs: Blobs) -> Entry:
    versions = {version: _raw_lines(version, blobs) for version in {one.version for one in spliced.lines}}
    bom = versions[spliced.lines[-1].version][0]
    data = bom + b"".join(line for one in spliced.lines for line in versions[one.version][1][one.start : one.end])
    return replace(spliced.lines[-1].version, mode=spliced.mode, size=len(data), digest=blobs.put(data), stamp=None)


def _raw_lines(version: Entry, blobs: Blobs) -> tuple[bytes, list[bytes]]:
    """The byte order mark, and the lines as a diff counts them."""
    data = blobs.get(version.digest or "")
    encoding = detect(data) or UTF8
    if not encoding.codec.startswith(("utf-16", "utf-32")):
        return encoding.bom, data.removeprefix(encoding.bom).splitlines(keepends=True)
    return encoding.bom, [line.encode(encoding.codec) for line in split_lines(encoding.decode(data, "strict"))]
