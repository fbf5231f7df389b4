"""Finds new files that may be the only copy of something that no snapshot holds, so that a revert spares them."""

import ctypes
import os
import struct
import sys
from functools import cache
from pathlib import Path
from typing import Any

from .trees import Comparison

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_CLOCK_SLACK_S = 0.05


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


def _born(path: Path, found: os.stat_result) -> float | None:
    """A rename keeps the birth time, and a copy does not, even where it keeps the other times."""
    record = ctypes.create_string_buffer(256)
    if not _statx() or _statx()(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, record):
        return getattr(found, "st_birthtime", None)
    seconds, nanoseconds = struct.unpack_from("qI", record, 80)
    return seconds + nanoseconds / 1e9 if struct.unpack_from("I", record)[0] & _STATX_BTIME and seconds else None


def strays(root: Path, comparison: Comparison, since: float) -> set[str]:
    """Files that were moved in from a place that is not covered, or are named after something unsaved that is gone."""
    deleted = [(c.path, c.before) for c in comparison.changes if c.before and c.after is None]
    gone = [path for path, was in deleted if was.kind == "file" and not was.saved]
    gone += [folder[:-1] for folder in comparison.not_covered if not os.path.lexists(root / folder)]
    packed = tuple(f"{Path(path).stem}." for path in gone)  # big.log.gz, data.tar
    found: set[str] = set()
    for change in comparison.changes:
        if change.after and change.after.kind == "file":
            archive = change.before is None and Path(change.path).name.startswith(packed)
            if archive or _moved_in(root / change.path, comparison, since):
                found.add(change.path)
    return found


def _moved_in(path: Path, comparison: Comparison, since: float) -> bool:
    try:
        found = path.lstat()
    except OSError:
        return False
    if found.st_ino in comparison.former_inodes or found.st_nlink > 1:
        return False
    return (_born(path, found) or since) < since - _CLOCK_SLACK_S
