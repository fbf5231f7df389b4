"""What the other ledgers of a state folder need from it, so that a collection leaves that alone.

The SQLite ledger is simply read. A database cannot be, since its password is not stored. So it lists its needs in
`ledgers/ID.json`, whose mtime is when that list was begun. The mtime of `ledgers/ID.used` is its last write.
"""

import fcntl
import json
import math
import os
import time
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path

from ..domain.plain import stamp
from .retention import Needed, needed
from .store import LEDGERS, SQLITE, Ledger

_OVERLAP_S = 3600.0
"""A file can be saved this long before the ledger names it."""


def is_out_of_date(used: Path) -> bool:
    return _time_of(used) >= _time_of(used.with_suffix(".json"))


def publish(ledger: Ledger, *, anew: bool) -> None:
    """Brings a database's list up to date. Unless `anew`, it only adds what the threads that were used since need."""
    if (used := ledger.used_marker) is None:
        return
    path, written = used.with_suffix(".json"), used.with_suffix(".new")
    with used.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        began, (old, listed_at) = time.time_ns(), (Needed(), 0) if anew else _read(path)
        found = old | needed(ledger, updated_since=stamp(max(listed_at - _OVERLAP_S, 0)))
        with written.open("w") as file:
            json.dump({one.name: sorted(getattr(found, one.name)) for one in fields(Needed)}, file)
            file.flush()
            os.fsync(file.fileno())
        os.utime(written, ns=(began, began))
        written.replace(path)


def of_others(ledger: Ledger) -> tuple[Needed, float]:
    """What the others need, and the time from which they may need anything: a list that is out of date ends there."""
    found, unknown_since = Needed(), math.inf
    if ledger.db.shared and (ledger.home / SQLITE).exists():
        with closing(Ledger(ledger.home)) as local:
            found = needed(local)
    for used in _other_databases(ledger):
        its, listed_at = _read(used.with_suffix(".json"))
        found |= its
        if _time_of(used) >= listed_at:
            unknown_since = min(unknown_since, listed_at - _OVERLAP_S)
    return found, unknown_since


def has_others(ledger: Ledger) -> bool:
    return bool(_other_databases(ledger)) or (ledger.db.shared and (ledger.home / SQLITE).exists())


def _other_databases(ledger: Ledger) -> list[Path]:
    return [used for used in (ledger.home / LEDGERS).glob("*.used") if used != ledger.used_marker]


def _read(path: Path) -> tuple[Needed, float]:
    """A list and its time. One that is missing or damaged is as old as can be."""
    with suppress(OSError, ValueError, KeyError, TypeError), path.open() as file:
        stored = json.load(file)
        return Needed(*(set(stored[one.name]) for one in fields(Needed))), os.fstat(file.fileno()).st_mtime
    return Needed(), 0


def _time_of(path: Path) -> float:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0
