"""Keeps a repository's object files through `git gc` and `rm -rf .git`.

Git never rewrites an object file, so a hard link in the state folder keeps it at no cost. Where a link cannot be made,
as across file systems, the file is copied, within a budget.
"""

import errno
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...workspace.blobs import Blobs, digest_of
from ...workspace.entries import sync_path
from ..snapshots.survey import raise_if_stopped

MAX_COPIED_BYTES = 512 << 20
"""Of one repository in one scan."""

_FAN_OUT = [f"{number:02x}" for number in range(256)]
NOT_SCANNED = {"objects/": {*_FAN_OUT, "pack"}, "objects/info/": {"commit-graph", "commit-graphs"}, "lfs/": {"objects"}}
"""What a scan of a git folder leaves to this module, and the indexes that git can make again."""
_NOT_OBJECTS = ("tmp_", ".tmp", "multi-pack-index")


def _store(blobs: Blobs) -> Path:
    return blobs.folder.parent / "objects"


def key_of(folder: Path) -> str:
    return digest_of(os.fsencode(folder))[:16]


def names_in(folder: Path) -> list[str]:
    """The object files of a git folder, relative to it. A pack's index comes after the pack, as git needs."""
    names: list[str] = []
    for top in ("objects", "lfs/objects"):
        for parent, folders, files in os.walk(folder / top):
            if (inner := parent[len(str(folder)) + 1 :]) == "objects":
                folders[:] = NOT_SCANNED["objects/"].intersection(folders)
            else:
                names += [f"{inner}/{name}" for name in files if not name.startswith(_NOT_OBJECTS)]
    return sorted(names, key=lambda name: (name.endswith(".idx"), name))


def keep(blobs: Blobs, folder: Path, names: Iterable[str], stopped: Callable[[], bool]) -> str | None:
    """Returns the name under which they are kept, or None if they could not all be."""
    key = key_of(folder)
    kept = _store(blobs) / key
    try:
        _store(blobs).mkdir(mode=0o700, exist_ok=True)
        room = min(MAX_COPIED_BYTES, shutil.disk_usage(kept.parent).free // 2)
        _link_all(folder, kept, names, room, stopped)
    except OSError:
        return None
    return key


def restore(blobs: Blobs, key: str, names: Iterable[str] | None, folder: Path) -> None:
    """Puts back those of the named files, or of all that are kept, that the repository no longer has."""
    kept = _store(blobs) / key
    _link_all(kept, folder, names_in(kept) if names is None else names, None, lambda: False)


def _link_all(source: Path, target: Path, names: Iterable[str], room: int | None, stopped: Callable[[], bool]) -> None:
    present = set(names_in(target))
    missing = [name for name in names if name not in present]
    folders = {os.path.dirname(name) for name in missing}
    for inner in folders:
        (target / inner).mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(missing):
        raise_if_stopped(stopped)
        try:
            os.link(source / name, target / name, follow_symlinks=False)
        except FileExistsError:
            pass
        except OSError:
            if room is not None and sum(os.lstat(source / one).st_size for one in missing[number:]) > room:
                raise OSError(errno.EFBIG, "Too large to copy") from None
            room = None
            _copy(source / name, target / name)
    for inner in folders:
        sync_path(target / inner)


def _copy(source: Path, target: Path) -> None:
    temporary = target.with_name(f"tmp_{os.urandom(6).hex()}")
    try:
        shutil.copy(source, temporary)
        sync_path(temporary)
        temporary.rename(target)
    finally:
        temporary.unlink(missing_ok=True)


def sweep(blobs: Blobs, needed: Mapping[str, Collection[str]], linked_before: float) -> None:
    """Removes the kept files that are not among those `needed` under their key."""
    for kept in _store(blobs).glob("*"):
        for parent, _, files in os.walk(kept, topdown=False):
            blobs.before_use()
            for path in (Path(parent, name) for name in files):
                unwanted = path.relative_to(kept).as_posix() not in needed.get(kept.name, ())
                if unwanted and path.lstat().st_ctime < linked_before:
                    path.unlink()
            with suppress(OSError):
                os.rmdir(parent)
