"""Has git write a set of changes as a patch that `git apply` turns into the same bytes and modes."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...domain.files import Change, Entry
from ...domain.names import named
from ...domain.records import Patch
from ...ledger.effects import folders_above
from ...workspace.blobs import Blobs
from ...workspace.git import GitError, repository_root
from ...workspace.git_scratch import is_storable, scratch

_AS_THEY_ARE = "* -text -ident !eol !filter !diff !working-tree-encoding\n"
"""Overrides any `.gitattributes` among the changes."""


def patch_of(root: Path, blobs: Blobs, changes: Sequence[Change]) -> Patch:
    """Raises `GitError`. Paths start at the repository's top, as `git apply` reads them from any folder in it."""
    top = repository_root(root) or root
    files = [c for c in changes if is_storable(c.before) or is_storable(c.after)]
    if unsaved := [c.path for c in files if any(e and e.kind == "file" and not e.saved for e in (c.before, c.after))]:
        raise GitError(f"the content of {named(unsaved)} was not saved")
    refused = {change.path for change in files if ".git" in change.path.lower().split("/")}
    by_path = {os.path.relpath(root / c.path, top): c for c in files if c.path not in refused}
    trees: list[str] = []
    with scratch(root, blobs) as git:
        (git.folder / "info/attributes").write_text(_AS_THEY_ARE)
        for side in ({path: c.before for path, c in by_path.items()}, {path: c.after for path, c in by_path.items()}):
            entries = {path: entry for path, entry in side.items() if entry and is_storable(entry)}
            git.new_tree()
            git.reset()
            for path, entry in entries.items():
                git.put(path, entry)
            git.add(entries)
            if missing := entries.keys() - git.index().keys():
                raise GitError(f"git does not allow the path {named(sorted(missing))}")
            trees.append(git.write_tree())
        text = git.run("diff-tree", "--patch", "--binary", "--full-index", "--no-renames", *trees)
    return Patch(os.fsencode(text), tuple(beyond_git(changes, refused)))


def beyond_git(changes: Sequence[Change], refused: set[str]) -> Iterator[str]:
    """A sentence for each kind of change that neither a patch nor a commit can hold."""
    holding = folders_above(change.path for change in changes)
    folders = [change.path for change in changes if change.folder_only and not (change.before and change.after)]
    kinds = {
        "empty folders": [path for path in folders if path not in holding],
        "special files": [c.path for c in changes if any(e and e.kind == "special" for e in (c.before, c.after))],
        "modes, other than whether a file is executable": [c.path for c in changes if _mode_is_lost(c.before, c.after)],
        "files inside a .git": sorted(refused),
    }
    return (f"Git does not keep {kind}: {named(paths)}." for kind, paths in kinds.items() if paths)


def _mode_is_lost(before: Entry | None, after: Entry | None) -> bool:
    if after is None or after.kind not in ("file", "folder"):
        return False
    if before is None or before.kind != after.kind:
        return after.kind == "file" and after.mode & 0o7644 != 0o644
    executable_bits = 0o111 if after.kind == "file" and (before.mode ^ after.mode) & stat.S_IXUSR else 0
    return bool((before.mode ^ after.mode) & ~executable_bits)
