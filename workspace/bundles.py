"""Bundles: all the changes in one folder, such as an install, as a single change whose path ends in a slash.

The ledger, a diff and a review then have one item for the folder. The list of its changes is a blob.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..domain.diffs import FOLDED
from ..domain.files import Change, Entry, in_safe_order
from ..domain.names import quoted
from ..domain.text import some_of
from .blobs import Blobs

_EXAMPLES = 5


def entry_row(entry: Entry | None) -> tuple[object, ...] | None:
    """A short form for JSON."""
    return entry and (entry.kind, entry.mode, entry.size, entry.digest, entry.target, entry.stamp, entry.origin)


def entry_from(row: Sequence[Any] | None) -> Entry | None:
    return Entry(*row) if row else None


def pack(top: str, changes: Sequence[Change], blobs: Blobs, starters: Sequence[str] = ()) -> Change:
    """`changes` are at `top` or below it. `starters` are those files among them that later run by themselves."""
    rows = [(change.path, entry_row(change.before), entry_row(change.after)) for change in changes]
    files = [change for change in changes if not change.folder_only]
    size = sum(change.after.size for change in files if change.after)
    line = _described(top, files, size, starters)
    full = Entry("bundle", size=size, digest=blobs.put_index(json.dumps(rows).encode()), target=line)
    own = [change for change in changes if change.path == top]
    if own and own[-1].after is None:
        return Change(f"{top}/", full, None)
    return Change(f"{top}/", None if own and own[0].before is None else Entry("bundle"), full)


def _described(top: str, files: Sequence[Change], size: int, starters: Sequence[str]) -> str:
    def inside(paths: Iterable[str]) -> list[str]:
        return [quoted(path.removeprefix(f"{top}/")) for path in paths]

    verbs = Counter("added" if not one.before else "changed" if one.after else "deleted" for one in files)
    counts = [f"{count:,} {verb}" for verb, count in sorted(verbs.items())]
    line = f"{quoted(f'{top}/')}{FOLDED}{len(files):,} file{'s' * (len(files) != 1)}"
    if files:
        line += f" ({', '.join([*counts, f'{size:,} bytes'])})"
    if 0 < len(files) <= _EXAMPLES:
        line += f": {', '.join(inside(change.path for change in files))}"
    return f"{line}. These later run by themselves: {some_of(inside(starters), len(starters))}" if starters else line


def unpack(change: Change, blobs: Blobs) -> list[Change]:
    """The changes in a bundle, or else the change itself."""
    if (bundle := change.bundle) is None:
        return [change]
    rows = json.loads(blobs.get(bundle.digest or ""))
    return [Change(path, entry_from(before), entry_from(after)) for path, before, after in rows]


def unpack_all(changes: Iterable[Change], blobs: Blobs) -> dict[Change, list[Change]]:
    """The changes in each bundle among these."""
    return {change: unpack(change, blobs) for change in changes if change.bundle}


def to_write(changes: Sequence[Change], inside: Mapping[Change, list[Change]]) -> list[Change]:
    """Plain changes, in an order that is safe to apply. `inside` comes from `unpack_all`."""
    if not inside:
        return list(changes)
    return in_safe_order([one for change in changes for one in inside.get(change, (change,))])


def repack(changes: Iterable[Change], inside: Mapping[Change, list[Change]], blobs: Blobs) -> list[Change]:
    """Bundles these changes again, where their paths came out of a bundle."""
    tops = {one.path: bundle.path.removesuffix("/") for bundle, its in inside.items() for one in its}
    groups: dict[str, list[Change]] = {"": []}
    for change in changes:
        groups.setdefault(tops.get(change.path, ""), []).append(change)
    return [*groups.pop(""), *(pack(top, its, blobs) for top, its in groups.items())]


def name_bundles(reasons: Mapping[str, str], inside: Mapping[Change, list[Change]]) -> dict[str, str]:
    """Turns what is said of paths inside a bundle into one sentence about the bundle."""
    found = dict(reasons)
    for bundle, its in inside.items() if reasons else ():
        if paths := sorted({one.path for one in its} & found.keys()):
            why = [found.pop(path) for path in paths]
            more = f" (and {len(paths) - 1:,} more in it)" * (len(paths) > 1)
            found[bundle.path] = f"{quoted(paths[0])}: {why[0]}{more}"
    return found
