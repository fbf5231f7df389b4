"""A run's effects: one for each path, summed up from what its calls did there."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..domain import git
from ..domain.files import Change, Entry
from ..domain.records import Effect
from ..domain.states import EffectChange, EffectState
from . import changes, operations, runs
from .changes import FileStep, path_key
from .database import Database, Row, marks
from .store import Tx, random_id

_FEW = 50
"""Reading this many steps back costs less than asking whether a run has earlier ones."""


def by_path(steps: Iterable[FileStep]) -> dict[str, list[FileStep]]:
    grouped: defaultdict[str, list[FileStep]] = defaultdict(list)
    for step in steps:
        grouped[step.change.path].append(step)
    return grouped


def net(steps: Sequence[FileStep]) -> list[Change]:
    """One path's steps as few changes as possible. Where someone else edited between two, they stay apart."""
    made = [step.change for step in steps]
    if is_lost(steps):
        return [Change(made[0].path, next(change for change in made if change.uncovered).before, made[-1].after)]
    if (last := made[-1].after) and last.uncovered and made[0].before is None:
        return []  # a new folder that is not covered is only named
    joined: list[Change] = []
    for change in (change for change in made if not change.only_coverage):
        if joined and joined[-1].after == change.before:
            joined[-1] = Change(change.path, joined[-1].before, change.after)
        else:
            joined.append(change)
    if made[0].before is None and last is None and any(change.uncovered for change in made):
        return []
    changed = [change for change in joined if change.before != change.after]
    return [change for change in changed if not change.folder_only] or changed


def is_lost(steps: Sequence[FileStep]) -> bool:
    """A folder that was not covered, and that the run did not make so itself, was deleted, moved or emptied."""
    before = next((step.change.before for step in steps if step.change.uncovered), None)
    return before is not None and before.uncovered


def kind_of(summed: Sequence[Change]) -> EffectChange:
    def is_there(entry: Entry | None) -> bool:
        return entry is not None and (entry.kind != "folder" or summed[0].folder_only)

    if summed[0].in_git:
        return EffectChange.GIT
    if not is_there(summed[-1].after):
        return EffectChange.DELETED
    return EffectChange.MODIFIED if is_there(summed[0].before) else EffectChange.CREATED


def title_of(summed: Sequence[Change]) -> str | None:
    return "; ".join(map(git.describe, summed)) if summed[0].in_git else None


def folders_above(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) and path not in found:
            found.add(path)
    return found


def listed(summed: Mapping[str, list[Change]], others: Iterable[str] = ()) -> dict[str, list[Change]]:
    """Leaves out a folder that came or went with something inside it, which may be one of the `others`."""
    changed = {path: its for path, its in summed.items() if its}
    accounted = folders_above([*changed, *others])
    return {path: its for path, its in changed.items() if path not in accounted or not _only_holds(its)}


def _only_holds(summed: Sequence[Change]) -> bool:
    first = summed[0]
    return first.folder_only and not first.uncovered and kind_of(summed) is not EffectChange.MODIFIED


def record(tx: Tx, run: str, steps: Sequence[FileStep], at: float | None = None) -> None:
    if not steps:
        return
    found = runs.get(tx.db, run)
    are_first = len(steps) > _FEW and tx.db.one("SELECT 1 FROM changes WHERE run = ? LIMIT 1", run) is None
    changes.insert(tx, run, found.workspace, steps, at or time.time())
    state = EffectState.KEPT if found.state.over else EffectState.UNDECIDED
    paths = {step.change.path for step in steps}
    history = by_path(steps if are_first else changes.of_paths(tx.db, run, list(paths | folders_above(paths))))
    summed = listed({path: net(its) for path, its in history.items()})
    if any(map(_only_holds, summed.values())):
        known = (row["path"] for row in tx.db.all("SELECT path FROM effects WHERE run = ?", run))
        summed = listed(summed, (path for path in known if path not in history))
    rows: list[tuple[object, ...]] = []
    for path, its in summed.items():
        revertible = all(entry is None or entry.saved for change in its for entry in (change.before, change.after))
        made_by = json.dumps(list(dict.fromkeys(step.call for step in history[path])))
        doubtful = all(step.doubtful for step in history[path])
        names = (run, path, path_key(path), random_id("e", 9), tx.thread)
        rows.append((*names, kind_of(its), state, revertible, doubtful, made_by, title_of(its), its[0].folder_only))
    undone = [(run, path_key(path)) for path in history if path not in summed]
    tx.db.run_many("DELETE FROM effects WHERE run = ? AND path_key = ?", undone)
    updated = ("change", "state", "revertible", "only_when_named", "calls", "title", "folder")
    tx.db.run_many(
        f"INSERT INTO effects (run, path, path_key, id, thread, {', '.join(updated)}) VALUES ({marks(12)})"
        f" ON CONFLICT (run, path_key) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in updated)}",
        rows,
    )


def of_run(db: Database, run: str) -> list[Effect]:
    columns = "id, path, change, state, revertible, calls, only_when_named, note, title, folder"
    rows = db.all(f"SELECT {columns} FROM effects WHERE run = ?", run)
    made_by = {calls: tuple(json.loads(calls)) for calls in {row["calls"] for row in rows}}
    files = [
        Effect(
            id=row["id"],
            path=None if row["title"] else row["path"],
            change=EffectChange(row["change"]),
            state=EffectState(row["state"]),
            revertible=bool(row["revertible"]),
            calls=made_by[row["calls"]],
            only_when_named=bool(row["only_when_named"]),
            note=row["note"],
            title=row["title"],
            folder=bool(row["folder"]),
            git_path=row["title"] and row["path"],
        )
        for row in sorted(rows, key=_files_first)
    ]
    return files + operations.effects(db, run)


def _files_first(row: Row) -> tuple[bool, str]:
    return bool(row["title"]), row["path"]


def runs_with_leftovers(db: Database, thread: str) -> list[str]:
    """The runs in which a revert passed over a file or met a conflict, the latest first."""
    sql = (
        "SELECT id FROM runs WHERE thread = ? AND id IN (SELECT run FROM effects WHERE thread = ?"
        " AND state IN ('kept', 'conflict') AND note IS NOT NULL) ORDER BY seq DESC"
    )
    rows = db.all(sql, thread, thread)
    return [row["id"] for row in rows]


def count(db: Database, run: str) -> int:
    return db.value("SELECT COUNT(*) FROM effects WHERE run = ?", run) + len(operations.effects(db, run))


def keep_undecided(tx: Tx, run: str) -> None:
    for table in ("effects", "operations"):
        tx.db.run(f"UPDATE {table} SET state = 'kept' WHERE run = ? AND state = 'undecided'", run)


def set_states(tx: Tx, run: str, state: EffectState, notes: Mapping[str, str | None]) -> None:
    tx.db.run_many(
        "UPDATE effects SET state = ?, note = ? WHERE run = ? AND path_key = ?",
        [(state, note, run, path_key(path)) for path, note in notes.items()],
    )
