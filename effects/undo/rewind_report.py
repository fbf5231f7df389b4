"""Sums up a rewind's reverts, one for each run, as what happens to each file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...domain.advice import Advice, Do
from ...domain.caches import is_rebuilt
from ...domain.errors import UsageError
from ...domain.records import Effect, Revert, Rewind
from ...domain.states import IN_PLACE, EffectChange
from ...ledger import effects, events, runs, threads
from ...ledger.database import Database
from ...ledger.reverts import Batch, Target
from ...ledger.store import Ledger
from . import orders

NOT_COVERED = "not covered, so what changed there was not saved"


def preview(ledger: Ledger, name: str, target: Target, renamed: str | None) -> Rewind:
    """Raises what the rewind itself would. Blocks."""
    from ...workspace.blobs import Blobs
    from . import revert_order

    db, thread = ledger.db, threads.get(ledger.db, name)
    planned = orders.plan_rewind(db, thread, target)
    orders.refuse_if_blocked(ledger, name, [run.id for run in planned.reverted], renamed=renamed)
    if planned.reverted and thread.host != ledger.host:
        raise UsageError(
            f"Files can be previewed only on their host, {thread.host_name}.", advice=[Advice(Do.SEE_RUNS, name)]
        )
    moved = dict.fromkeys(orders.renamed_to(db, name, renamed), renamed)
    by_root: defaultdict[str, list[str]] = defaultdict(list)
    for run in planned.reverted:
        by_root[moved.get(run.workspace) or run.workspace].append(run.id)
    outcomes: dict[str, Revert] = {}
    with closing(Blobs(ledger.home / "blobs")) as blobs:
        for root, run_ids in by_root.items():
            outcomes |= revert_order.preview(db, blobs, run_ids, Path(root), target.to)
    newest_first = {run.id: _with_remote(db, run.id, outcomes[run.id]) for run in reversed(planned.reverted)}
    return replace(report(db, target, newest_first, planned.hidden), dry_run=True)


def _with_remote(db: Database, run: str, outcome: Revert) -> Revert:
    remote = [e for e in effects.of_run(db, run) if e.change is EffectChange.REMOTE and e.state in IN_PLACE]
    return replace(outcome, left={**outcome.left, **{effect.id: "it is remote" for effect in remote}})


def report_of(db: Database, name: str, batch: Batch, target: Target) -> Rewind:
    hidden = events.latest_of(db, name, "rewound")["runs"] if batch.has_conversation else ()
    return report(db, target, batch.outcomes, hidden, redo=batch.redo)


def report(
    db: Database,
    target: Target,
    outcomes: Mapping[str, Revert] | None = None,
    hidden: Sequence[str] = (),
    *,
    redo: bool = False,
) -> Rewind:
    """`outcomes` are in the order in which they are carried out."""
    changed: defaultdict[str, list[EffectChange]] = defaultdict(list)
    conflicts: dict[str, str] = {}
    left: dict[str, str] = {}
    when_named: list[str] = []
    in_git: list[str] = []
    for run, outcome in (outcomes or {}).items():
        listed = {effect.key: effect for effect in effects.of_run(db, run)}
        for effect in filter(None, map(listed.get, outcome.changed)):
            changed[effect.name].append(effect.change) if effect.path else in_git.append(effect.name)
        for found, reasons in ((conflicts, outcome.conflicts), (left, outcome.left)):
            found |= {listed[key].name if key in listed else key: why for key, why in reasons.items()}
        when_named += [effect.id for key in outcome.left if (effect := listed.get(key)) and _can_be_named(effect)]
    incomplete = any(outcome.incomplete for outcome in (outcomes or {}).values())
    for run in runs.since(db, runs.get(db, target.to).thread, target.to) if target.files and not redo else ():
        left |= {path: NOT_COVERED for path in run.not_covered if path not in conflicts}
        incomplete |= not all(is_rebuilt(run.workspace, path) for path in run.not_covered)
    removes = EffectChange.DELETED if redo else EffectChange.CREATED
    brings = EffectChange.CREATED if redo else EffectChange.DELETED
    done = sorted((name, its) for name, its in changed.items() if name not in conflicts)
    return Rewind(
        to=target.to,
        files=target.files,
        conversation=target.conversation,
        redo=redo,
        dry_run=False,
        hidden=tuple(hidden),
        restored=tuple(name for name, its in done if its[-1] is not removes),
        removed=tuple(name for name, its in done if its[-1] is removes and its[0] is not brings),
        git=tuple(in_git),
        conflicts=conflicts,
        left=left,
        only_when_named=tuple(when_named),
        incomplete=incomplete,
    )


def _can_be_named(effect: Effect) -> bool:
    return effect.revertible and effect.change is not EffectChange.REMOTE
