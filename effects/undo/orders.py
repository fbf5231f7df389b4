"""Checks a person's decision about effects, and records it as a batch of orders for the owner to carry out."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...domain.advice import Advice, Do
from ...domain.errors import BusyError, SpentError, UsageError
from ...domain.options import Program
from ...domain.records import Effect, Run, Thread
from ...domain.states import IN_PLACE, EffectChange, EffectState, RequestKind
from ...domain.text import some_of
from ...ledger import calls, effects, facts, lifecycle, requests, reverts, runs, threads
from ...ledger.database import Database
from ...ledger.reverts import Kind, Target
from ...ledger.store import Ledger, Tx


def review(ledger: Ledger, tx: Tx, *, keep_all: bool = False, revert: Sequence[str] = ()) -> int | None:
    """With neither `keep_all` nor `revert`, reverts all. Like the others, it returns the batch, if it made one."""
    name, pending = tx.thread, requests.pending(tx.db, tx.thread)
    conflicts = [e.key for e in effects.of_run(tx.db, tx.run or "") if e.state is EffectState.CONFLICT]
    retry = conflicts and not keep_all
    if tx.run is None or not (revert or retry or (pending and pending.kind is RequestKind.REVIEW)):
        raise SpentError(f"Thread {name} has no pending review.", advice=[Advice(Do.UNDO, name)])
    if keep_all:
        lifecycle.keep_all(tx)
        return None
    chosen = _chosen(tx, tx.run, revert, earlier=not pending) if revert else {tx.run: [] if pending else conflicts}
    names = {effect.key: effect.name for effect in effects.of_run(tx.db, tx.run)} if revert else {}
    verdict = some_of([names.get(key, key) for key in chosen.get(tx.run, ())], 5)[:400] or "all"
    _begin(ledger, tx, list(chosen), f"revert {verdict}")
    batch = None
    for run, named in chosen.items():
        batch = reverts.order(tx, run, Kind.REVIEW, named=named or None, batch=batch)
    return batch


def undo(ledger: Ledger, tx: Tx, *, expected: str | None = None) -> int:
    if (run := reverts.undoable_run(tx.db, tx.thread)) is None:
        raise SpentError(
            f"Thread {tx.thread} has nothing left that undo can take back.", advice=[Advice(Do.SEE_RUNS, tx.thread)]
        )
    refuse_other_run(tx.thread, expected, [run])
    _begin(ledger, tx, [run], "revert all")
    return reverts.order(tx, run, Kind.UNDO)


def redo(ledger: Ledger, tx: Tx, *, expected: str | None = None) -> int | None:
    latest, done = reverts.redoable(tx.db, tx.thread)
    if latest is None:
        raise SpentError(f"Thread {tx.thread} has no revert to take back.", advice=[Advice(Do.SEE_LOG, tx.thread)])
    refuse_other_run(tx.thread, expected, [*latest.runs, *([latest.rewind.to] if latest.rewind else ())])
    _begin(ledger, tx, [run for _, run, kind in done if kind is not Kind.HIDE], None)
    batch = None
    for seq, run, kind in done:
        back = Kind.UNHIDE if kind is Kind.HIDE else Kind.REDO
        batch = reverts.order(tx, run, back, takes_back=seq, batch=batch, rewind=latest.rewind)
    return batch


@dataclass(frozen=True)
class RewindPlan:
    reverted: list[Run]
    """The runs whose effects are taken back, the oldest first."""
    hidden: list[str]


def plan_rewind(db: Database, thread: Thread, target: Target) -> RewindPlan:
    later = runs.since(db, thread.id, target.to)
    if thread.draft:
        raise BusyError(
            f"Thread {thread.id} has a draft open. Approve it first, or end it.", advice=[Advice(Do.DISCARD, thread.id)]
        )
    if target.conversation:
        refuse_foreign_conversation(thread, Advice(Do.REWIND_FILES))

    def has_effects(run: Run) -> bool:
        return any(effect.state in IN_PLACE for effect in effects.of_run(db, run.id))

    reverted = [run for run in later if target.files and has_effects(run)]
    if freed := [run.id for run in reverted if reverts.is_expired(db, run.id)]:
        raise UsageError(
            f"The snapshots of run {freed[-1]} were freed, so its files cannot be taken back. Nothing was changed. "
            "Rewind to a later run.",
            advice=[Advice(Do.REWIND_CONVERSATION)],
        )
    return RewindPlan(reverted, [run.id for run in later if target.conversation and not run.rewound])


def rewind(ledger: Ledger, tx: Tx, target: Target, *, expected: str | None = None) -> int | None:
    """The conversation comes last, so that the model can be told what the reverts left in place."""
    refuse_other_run(tx.thread, expected, [tx.run])
    planned = plan_rewind(tx.db, threads.get(tx.db, tx.thread), target)
    if not (planned.reverted or planned.hidden):
        return None
    newest_first = [run.id for run in reversed(planned.reverted)]
    _begin(ledger, tx, newest_first, "rewound")
    batch = None
    for run in newest_first:
        batch = reverts.order(tx, run, Kind.UNDO, batch=batch, rewind=target)
    if planned.hidden:
        batch = reverts.order(tx, target.to, Kind.HIDE, batch=batch, rewind=target)
    return batch


def refuse_foreign_conversation(thread: Thread, *instead: Advice) -> None:
    if thread.options.needs is Program.MIDDLEWARE:
        raise UsageError(
            f"The conversation of thread {thread.id} is kept by its own program's agent. Fork or rewind it there, "
            "from a LangGraph checkpoint.",
            advice=instead,
        )


def refuse_other_run(thread: str, expected: str | None, meant: Sequence[str | None]) -> None:
    """For a caller that names the run which it has in view."""
    if expected is not None and expected not in meant:
        raise SpentError(
            f"This would not act on run {expected[:100]}, so nothing was done.",
            advice=[Advice(Do.SEE_RUNS, thread)],
        )


def refuse_if_blocked(ledger: Ledger, name: str, reverted: Sequence[str], *, renamed: str | None = None) -> None:
    """Raises unless the files of these runs can be changed now. `renamed` is where a missing workspace has gone."""
    db, now = ledger.db, facts.get(ledger.db, name)
    if now.active:
        raise BusyError(f"Thread {name} has a run that is not over.", advice=[Advice(Do.CANCEL, name)])
    if now.reverting:
        raise BusyError(f"Thread {name} has a revert under way.", advice=[Advice(Do.SEE_STATUS, name)])
    workspaces = list(dict.fromkeys(runs.get(db, run).workspace for run in reverted))
    jobs = [threads.live_job(ledger, now.thread.host, workspace) for workspace in workspaces]
    if job := next(filter(None, [*jobs, *(call.id for call in calls.in_flight(db, name) if not reverted)]), None):
        raise BusyError("A job is running in this workspace.", advice=[Advice(Do.STOP_JOB, job)])
    if any(reverts.is_expired(db, run) for run in reverted):
        raise UsageError(
            "The snapshots of that run were freed by gc, so it cannot be taken back.",
            advice=[Advice(Do.SEE_RUNS, name)],
        )
    for workspace in workspaces if now.thread.host == ledger.host else ():
        if not os.path.isdir(workspace) and workspace not in renamed_to(db, name, renamed):
            raise UsageError(
                f"The workspace {workspace} is gone. Make that folder again, then try again.",
                advice=[Advice(Do.NAME_WORKSPACE, "FOLDER")],
            )


def renamed_to(db: Database, thread: str, folder: str | None) -> list[str]:
    """The thread's workspaces that are gone, and that `folder` can be: it holds a file that their runs left, if any."""
    if folder is None or not os.path.isdir(folder):
        return []
    gone: defaultdict[str, list[str]] = defaultdict(list)
    for run in runs.of_thread(db, thread):
        if not os.path.isdir(run.workspace):
            gone[run.workspace].append(run.id)

    def fits(run_ids: list[str]) -> bool:
        latest = {effect.path: effect for run in run_ids for effect in effects.of_run(db, run)}
        left = [path for path, effect in latest.items() if path and _left_something(effect)]
        return not left or any(os.path.lexists(os.path.join(folder, path)) for path in left)

    return [workspace for workspace, run_ids in gone.items() if fits(run_ids)]


def _left_something(effect: Effect) -> bool:
    return effect.change is not (EffectChange.CREATED if effect.state is EffectState.REVERTED else EffectChange.DELETED)


def _begin(ledger: Ledger, tx: Tx, reverted: Sequence[str], verdict: str | None) -> None:
    """Closes a pending review: with the `verdict` if its run is among those reverted, or else with all kept."""
    refuse_if_blocked(ledger, tx.thread, reverted)
    if verdict and tx.run in reverted:
        lifecycle.close_review(tx, verdict)
    else:
        lifecycle.keep_all(tx)


class _Names:
    """A run's effects by id, by path, and by each folder above that path."""

    def __init__(self, listed: Iterable[Effect], workspace: str) -> None:
        self._workspace = workspace
        self._effects: defaultdict[str, list[Effect]] = defaultdict(list)
        for effect in listed:
            self._effects[effect.id].append(effect)
            path = (effect.path or "").rstrip("/")
            while path:
                self._effects[path].append(effect)
                path = "" if path == "." else path.rpartition("/")[0] or "."

    def find(self, given: str) -> list[Effect]:
        """A path may be given as listed, or as the shell sees it from the current folder."""
        if not given or "\0" in given:
            return []
        spellings = [os.path.normpath(given)]
        if os.path.isabs(given) or os.path.isdir("."):
            folder, leaf = os.path.split(os.path.abspath(given))
            seen = os.path.relpath(Path(folder).resolve() / leaf, self._workspace)
            spellings = [seen] if spellings == ["."] and not seen.startswith("..") else [*spellings, seen]
        return next((self._effects[spelling] for spelling in spellings if spelling in self._effects), list[Effect]())


def _chosen(tx: Tx, latest: str, given: Sequence[str], *, earlier: bool) -> dict[str, list[str]]:
    """The effects that are meant, by run, the newest first. With `earlier`, also those that a revert left in place."""
    listed = effects.of_run(tx.db, latest)
    names = {latest: _Names(listed, runs.get(tx.db, latest).workspace)}
    for run in effects.runs_with_leftovers(tx.db, tx.thread) if earlier else ():
        if run != latest:
            leftovers = [effect for effect in effects.of_run(tx.db, run) if effect.note]
            names[run] = _Names(leftovers, runs.get(tx.db, run).workspace)
    chosen: dict[str, dict[str, None]] = {run: {} for run in names}
    for one in given:
        found = [(run, effect) for run in names for effect in names[run].find(one)]
        if not found:
            some = some_of([effect.key for effect in listed], 10) or "none"
            raise UsageError(f"{one} is not one of the run's effects, so nothing was decided. They are: {some}")
        if not (in_place := [(run, effect) for run, effect in found if effect.state in IN_PLACE]):
            raise SpentError(f"{one} was already {found[0][1].state}.")
        for run, effect in in_place:
            if effect.change is EffectChange.REMOTE and "compensate" not in effect.actions:
                raise UsageError(f"{one} cannot be taken back: its tool has no compensate hook. Nothing was decided.")
            if run == in_place[0][0]:
                chosen[run][effect.key] = None
    return {run: list(keys) for run, keys in chosen.items() if keys}
