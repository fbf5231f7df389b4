"""The controls that decide what becomes of effects: review, undo, redo and rewind."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..domain.advice import Advice, Do
from ..domain.errors import BusyError
from ..domain.events import Reverted, Rewound
from ..domain.records import Effect, Revert, Status
from ..domain.states import IN_PLACE, Aftermath, EffectState, OwnerMode
from ..domain.tasks import start_thread
from ..domain.text import one_line
from ..effects.undo import orders, rewind_report
from ..ledger import changes, effects, events, facts, lifecycle, reverts, runs, threads
from ..ledger.reverts import Batch, Target
from ..ledger.store import Ledger, Tx
from . import drafts
from .controls import Controls

Decision = Callable[[Ledger, Tx], int | None]
"""Records a decision about effects, and returns the batch of orders that it made, if any."""


@dataclass(frozen=True)
class Touched:
    """A run that a control would act on, and the names of its effects."""

    run: str
    task: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Conflict:
    run: str
    task: str
    effect: Effect
    redo: bool
    """A redo met it, so only another redo tries it again."""


@dataclass(frozen=True)
class Takebacks:
    undo: Touched | None
    redo: Touched | None
    conflicts: tuple[Conflict, ...]
    left: tuple[Conflict, ...]
    """What a rollback passed over, such as a job's changes. `review` reverts each by its id."""


def takebacks(ledger: Ledger, name: str) -> Takebacks:
    db, (batch, _) = ledger.db, reverts.redoable(ledger.db, name)

    def touched(run: str | None, states: Collection[EffectState]) -> Touched | None:
        if run is None or reverts.is_expired(db, run):
            return None
        names = tuple(effect.name for effect in effects.of_run(db, run) if effect.state in states)
        return Touched(run, runs.get(db, run).task[:300], names)

    conflicts: list[Conflict] = []
    left: list[Conflict] = []
    for run in effects.runs_with_leftovers(db, name):
        last, task = reverts.latest_outcome(db, name, run), runs.get(db, run).task[:300]
        rolled_back = runs.get(db, run).aftermath is Aftermath.ROLL_BACK and not reverts.is_expired(db, run)
        for effect in effects.of_run(db, run):
            redo = bool(last and last.redo and effect.key in last.conflicts)
            if effect.state is EffectState.CONFLICT and (not redo or (batch and run in batch.runs)):
                conflicts.append(Conflict(run, task, effect, redo))
            elif effect.state is EffectState.KEPT and effect.note and effect.revertible and rolled_back:
                left.append(Conflict(run, task, effect, redo=False))
    redone = batch and (batch.rewind.to if batch.rewind else batch.runs[0])
    undo = touched(reverts.undoable_run(db, name), IN_PLACE)
    return Takebacks(undo, touched(redone, (EffectState.REVERTED, EffectState.CONFLICT)), tuple(conflicts), tuple(left))


async def clean_up_first(controls: Controls, name: str) -> None:
    """Finishes whatever a dead owner left half done."""
    db = controls.ledger.db
    now = facts.get(db, name)
    if now.thread.owner is not None or now.reverting or changes.abandoned_watches(db, name):
        if now.reverting and renamed_workspace(controls, name):
            with controls.ledger.write(name) as tx:
                _follow_rename(controls, tx)
        await controls.clean_up(name)


async def undo(controls: Controls, name: str, run: str | None) -> Status:
    found = controls.status(name)
    if (note := (await drafts.settled(controls, found)).note) != found.note:
        raise BusyError(f"{note} That run is not over.", advice=[Advice(Do.RESUME, name), Advice(Do.DISCARD, name)])
    status = await submit(controls, name, partial(orders.undo, expected=run), _same_direction(name, run, redo=False))
    if status.run and status.run.id != threads.get(controls.ledger.db, name).run and not status.note:
        return replace(status, note=f"That was run {status.run.id}, not the latest: {one_line(status.run.task, 80)}")
    return status


async def redo(controls: Controls, name: str, run: str | None) -> Status:
    return await submit(controls, name, partial(orders.redo, expected=run), _same_direction(name, run, redo=True))


def _same_direction(name: str, run: str | None, *, redo: bool) -> Callable[[Batch], bool]:
    def repeats(batch: Batch) -> bool:
        if batch.redo == redo:
            orders.refuse_other_run(name, run, batch.runs)
        return batch.redo == redo

    return repeats


async def rewind(controls: Controls, name: str, target: Target, run: str | None) -> Status:
    db = controls.ledger.db
    runs.since(db, name, target.to)  # so that a wrong id finishes nothing
    status = await submit(
        controls,
        name,
        partial(orders.rewind, target=target, expected=run),
        lambda batch: batch.rewind == target and not batch.redo,
    )
    if status.rewind or status.node == "revert":
        return status
    note = f"Nothing since run {target.to} began is left to take back."
    return replace(controls.status(name, target.to), revert=None, rewind=rewind_report.report(db, target), note=note)


def cut_short(ledger: Ledger, name: str) -> Batch | None:
    """The batch that is unfinished, or whose owner died before it could report it."""
    db, now = ledger.db, facts.get(ledger.db, name)
    if now.reverting:
        return reverts.latest_batch(db, name)
    died = now.thread.owner is not None and not threads.has_owner(ledger, now.thread)
    last = events.after(db, name, now.thread.last_event - 1) if died else []
    return reverts.latest_batch(db, name) if last and isinstance(last[0], Reverted | Rewound) else None


async def submit(
    controls: Controls, name: str, decide: Decision, repeats: Callable[[Batch], bool] = lambda batch: False
) -> Status:
    """Returns when the revert is done. If the caller is cancelled, a revert that has not begun is withdrawn.

    If the command `repeats` one that was cut short, that one is finished, and nothing more is decided.
    """
    ledger, unfinished = controls.ledger, cut_short(controls.ledger, name)
    seq = unfinished.seq if unfinished and repeats(unfinished) else None
    note = seq and "This finished the revert that had been cut short, and did nothing else."

    def record(tx: Tx) -> None:
        nonlocal seq
        _follow_rename(controls, tx)
        seq = seq or decide(ledger, tx)

    if seq is None:
        await clean_up_first(controls, name)
    try:
        await controls.submit(
            name, record, mode=OwnerMode.CLEANUP_ONLY, done=lambda: not facts.get(ledger.db, name).reverting
        )
    except asyncio.CancelledError:
        with ledger.write(name) as tx:
            lifecycle.withdraw_revert(tx)
            tx.control()
        raise
    if (batch := reverts.batch(ledger.db, name, seq)) is None:
        return controls.status(name)
    status = controls.status(name, batch.rewind.to if batch.rewind else batch.runs[0])
    if status.node == "revert":
        return status
    return replace(
        status,
        revert=_joined(list(batch.outcomes.values()), redo=batch.redo),
        rewind=batch.rewind and rewind_report.report_of(ledger.db, name, batch, batch.rewind),
        note=status.note or note or None,
    )


def _joined(outcomes: Sequence[Revert], *, redo: bool) -> Revert:
    conflicts = {key: why for one in outcomes for key, why in one.conflicts.items()}
    changed = dict.fromkeys(key for one in outcomes for key in one.changed if key not in conflicts)
    left = {key: why for one in outcomes for key, why in one.left.items()}
    removed: dict[str, bool] = {}
    for one in outcomes:
        removed |= dict.fromkeys(one.changed, False) | dict.fromkeys(one.removed, True)
    titles = {key: title for one in outcomes for key, title in one.titles.items()}
    blocked = any(one.blocked for one in outcomes)
    already = dict.fromkeys(key for one in outcomes for key in one.already if not (key in changed or key in conflicts))
    gone, harmless = tuple(key for key in changed if removed[key]), tuple(k for one in outcomes for k in one.harmless)
    return Revert(redo, tuple(changed), conflicts, left, gone, titles, blocked, tuple(already), harmless)


def renamed_workspace(controls: Controls, name: str) -> str | None:
    """The folder that -C names. It stands in for a workspace of this host's that is gone."""
    config, local = controls.config, threads.get(controls.ledger.db, name).host == controls.ledger.host
    return str(config.workspace) if config.workspace and config.move_threads and local else None


def _follow_rename(controls: Controls, tx: Tx) -> None:
    if folder := renamed_workspace(controls, tx.thread):
        for old in orders.renamed_to(tx.db, tx.thread, folder):
            runs.relocate(tx, old, folder)


async def with_diffs(controls: Controls, status: Status, *, unfold: bool = False) -> Status:
    """Adds a diff to each effect, and to the draft if there is one."""
    found = await drafts.with_diff(controls, status, unfold=unfold)
    if not (found.run and found.effects):
        return found
    from ..effects import diffs

    render = partial(diffs.with_diffs, controls.ledger, controls.settings, found.run.id, found.effects, unfold)
    return replace(found, effects=await start_thread(render))
