"""Carries out a revert or a redo: plan, record the intent, write, and record what really happened."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...domain import git
from ...domain.advice import Advice, Do
from ...domain.caches import is_cache, is_rebuilt
from ...domain.errors import AbortedError, StoreError, StoreUnavailableError
from ...domain.events import Notice
from ...domain.files import IN_GIT, Change
from ...domain.git import Checkout
from ...domain.records import Effect, Revert
from ...domain.states import EffectChange, EffectState
from ...domain.tasks import start_thread
from ...domain.text import some_of
from ...ledger import changes, drafts, effects, inbox, reverts, runs
from ...ledger.changes import FileStep
from ...ledger.database import Database
from ...ledger.owned import OwnedThread
from ...ledger.reverts import Kind, Order
from ...workspace import checkouts
from ...workspace.blobs import Blobs
from ...workspace.writes import Written
from .. import progress
from ..git import git_revert
from . import revert_plan
from .file_plan import Plan
from .rewind_report import NOT_COVERED

OPEN = (EffectState.UNDECIDED, EffectState.KEPT, EffectState.CONFLICT, EffectState.OUTCOME_UNKNOWN)

_DOUBTFUL = "it may be your own work, or the only copy of something that was moved here; name it to revert it"
_IN_PART = "reverted in part: the rest may be your own work, or was moved here; name it to revert that too"
_PUSHED = "a push is beyond undo; what the remote has stays there"
_ALREADY = "it was already as before the run"
_LOST = "the folder was not saved, so what it held cannot be restored"


@dataclass
class _Choice:
    """What an order covers. Effects go by the path under which their changes are recorded."""

    effects: dict[str, Effect]
    steps: list[Change] = field(default_factory=list[Change])
    left: dict[str, str] = field(default_factory=dict[str, str])
    lost: dict[str, str] = field(default_factory=dict[str, str])
    in_part: set[str] = field(default_factory=set[str])
    """Those among `left` of which some steps do go back."""
    redo: bool = False
    made_on: Sequence[Checkout] | None = None
    made_at: float = 0
    """For a run that was stored without its branch, which git's reflog may then give."""
    not_covered: dict[str, bool] = field(default_factory=dict[str, bool])
    """The folders that changed and were not saved, each with whether its tool rebuilds it."""

    @property
    def files_stay(self) -> bool:
        return any(self.effects[path].path for path in self.left)

    def changed_on(self, checkout: Checkout, paths: Sequence[str]) -> set[str]:
        """All of them, unless the user switched branches in the middle of the run."""
        calls = set(checkout.calls)
        return {p for p in paths if not calls or p not in self.effects or calls.intersection(self.effects[p].calls)}

    def outcome(self, planned: Plan) -> Revert:
        def by_key(reasons: Mapping[str, str]) -> dict[str, str]:
            return {self.effects[path].key: why for path, why in reasons.items() if path in self.effects}

        conflicts, left = by_key(planned.conflicts | self.lost), by_key(planned.left | self.left)
        unchanged = {*conflicts, *left.keys() - {self.effects[path].key for path in self.in_part}}
        written = {change.path for change in planned.changes}
        changed: list[Effect] = []
        already: list[str] = []
        for path, effect in self.effects.items():
            if effect.key in unchanged:
                continue
            if path in written or f"{git.split(path)[0]}{IN_GIT}" in written:
                changed.append(effect)
            elif effect.key not in left:
                already.append(effect.key)
        goes = EffectChange.DELETED if self.redo else EffectChange.CREATED
        folders = {path: NOT_COVERED for path in self.not_covered if path.rstrip("/") not in conflicts}
        occupied = {e.key for path, e in self.effects.items() if path in planned.left and e.change is goes and e.folder}
        of_bundles = {path: why for path, why in planned.left.items() if f"{path}/" in written}
        left, occupied = left | of_bundles, occupied | of_bundles.keys()
        return Revert(
            redo=self.redo,
            changed=tuple(effect.key for effect in changed),
            conflicts=conflicts,
            left=left | folders,
            harmless=tuple(
                key for key in left | folders if self.not_covered.get(key, key in occupied or is_cache(key))
            ),
            removed=tuple(effect.key for effect in changed if effect.change is goes),
            titles={effect.id: effect.title for effect in self.effects.values() if effect.title},
            blocked=planned.blocked,
            already=tuple(already),
        )


def _recorded(db: Database, run: str) -> dict[str, Effect]:
    return {path: effect for effect in effects.of_run(db, run) if (path := effect.git_path or effect.path)}


def _choose(db: Database, thread: str, order: Order) -> _Choice:
    listed, made_on = _recorded(db, order.run), runs.checkouts(db, order.run)
    empty = _Choice({}, made_on=made_on, made_at=changes.last_time(db, order.run) if made_on is None else 0)
    if order.kind is Kind.REDO:
        undone = reverts.get(db, thread, order.takes_back or 0)
        assert undone and undone.outcome
        keys = set(undone.outcome.changed)
        again = {p: e for p, e in listed.items() if e.key in keys}
        return replace(empty, effects=again, steps=list(undone.steps or ()), redo=True)
    named = order.named and set(order.named)
    earlier = drafts.made_before(db, order.run, order.rewind_to) if order.rewind_to else ()
    choice = replace(
        empty, effects={p: e for p, e in listed.items() if e.state in OPEN and (not named or e.key in named)}
    )
    choice.effects = {path: effect for path, effect in choice.effects.items() if path not in earlier}
    if not named:
        run = runs.get(db, order.run)
        choice.not_covered = {folder: is_rebuilt(run.workspace, folder) for folder in run.not_covered}
    made = changes.of_run(db, order.run)
    history = effects.by_path(made)
    for path in choice.effects:
        doubts = [step.doubtful for step in history[path]]
        if any(git.is_push(step.change) for step in history[path]):
            choice.left[path] = _PUSHED
        elif any(doubts) and not named:
            choice.left[path] = _DOUBTFUL if all(doubts) else _IN_PART
            choice.in_part.update([] if all(doubts) else [path])
        if effects.is_lost(history[path]) and path not in choice.left:
            choice.lost[path] = _LOST
    wanted = (choice.effects.keys() - choice.left.keys() - choice.lost.keys()) | choice.in_part
    wanted |= _unlisted(history, listed, wanted, named=bool(named))
    choice.steps = [
        step.change
        for step in made
        if step.change.path in wanted and (named or not step.doubtful) and not step.change.only_coverage
    ]
    return choice


def _unlisted(
    history: Mapping[str, Sequence[FileStep]], listed: Collection[str], wanted: set[str], *, named: bool
) -> set[str]:
    """What is no effect, but goes back with these: their folders, and all of a repository that was replaced."""
    folders = effects.folders_above(wanted)
    replaced = {git.split(path)[0] for path in wanted if f"{git.split(path)[0]}{IN_GIT}" in history}

    def belongs(path: str, made: Sequence[Change]) -> bool:
        if made[0].in_git:
            return git.split(path)[0] in replaced and not git.is_push(made[0])
        return all(change.folder_only for change in made) and (not named or path in folders)

    return {path for path in history if path not in listed and belongs(path, [s.change for s in history[path]])}


def _plan(root: Path, blobs: Blobs, choices: Sequence[_Choice], refusal: str | None = None) -> Plan:
    """Blocks. Under a refusal, everything is a conflict."""
    steps = [step for choice in choices for step in choice.steps]
    if not root.is_dir():
        refusal = f"the workspace {root} is gone"
    refusal = refusal or git_revert.obstacle(root, [step for step in steps if step.in_git])
    if not refusal:
        try:
            return revert_plan.plan(root, blobs, steps, files_stay=any(choice.files_stay for choice in choices))
        except StoreUnavailableError:
            raise
        except (StoreError, OSError) as error:
            refusal = f"its present state could not be saved first: {error}"
    return _refused(steps, refusal)


def _refused(steps: Sequence[Change], why: str) -> Plan:
    return Plan(conflicts={step.path: why for step in steps}, blocked=True)


def _absent(steps: Sequence[Change], planned: Plan) -> set[str]:
    """The files that these steps changed, and in which the plan finds nothing to take back."""
    first, last = ({step.path: step for step in order if not step.in_git} for order in (reversed(steps), steps))
    changed = {path for path, step in last.items() if step.after != first[path].before and not step.folder_only}
    return changed - {change.path for change in planned.changes} - planned.conflicts.keys()


def _other_branch(root: Path, choice: _Choice, absent: set[str], heads: Mapping[str, Checkout]) -> str | None:
    """Why the steps must wait for their own branch, if they must. `heads` stand in for what is checked out. Blocks."""
    paths = (step.path for step in choice.steps if not step.folder_only and not is_cache(step.path))
    for top, its in checkouts.by_top(root, paths).items():
        made_on = choice.made_on
        if made_on is None and not any(map(git.moves_head, choice.steps)):
            made_on = filter(None, [checkouts.from_log(root, top, choice.made_at)])
        earlier = [was for was in made_on or () if was.top == top]
        if earlier and (now := heads.get(top) or checkouts.read(root, top)):
            here = {path for was in earlier if was.branch == now.branch for path in choice.changed_on(was, its)}
            for was in earlier:
                there = choice.changed_on(was, its) - (here if was.branch != now.branch else set())
                if there and checkouts.stayed_behind(root, was, now, there, absent & there):
                    place = "" if top.partition("/")[0] in (".", "..") else f" in {top}"
                    return f"it was changed on {was}, and {now} is checked out{place}; switch back, and try again"
    return None


def _heads_before(root: Path, blobs: Blobs, planned: Plan) -> dict[str, Checkout]:
    """What will be checked out once a plan that moves HEAD is carried out."""
    moves = {change.path: change.after for change in planned.changes if git.moves_head(change)}
    heads: dict[str, Checkout] = {}
    for top, (path, *_) in checkouts.by_top(root, moves).items():
        if (state := git_revert.saved(blobs, moves[path])) and (now := checkouts.read(root, top)):
            head = state.parts.get(git.HEAD)
            branch = (head.target or "").removeprefix(git.BRANCHES) if head and git.is_symbolic(head) else ""
            heads[top] = replace(now, branch=branch, commit=state.commit)
    return heads


def preview(db: Database, blobs: Blobs, run_ids: Sequence[str], root: Path, to: str) -> dict[str, Revert]:
    """What undoing these runs of one workspace, given oldest first, would do to each. Writes nothing there. Blocks."""
    thread = runs.get(db, run_ids[0]).thread
    chosen = {run: _choose(db, thread, Order(0, run, Kind.UNDO, None, None, None, None, to)) for run in run_ids}
    planned = _plan(root, blobs, list(chosen.values()))
    if planned.blocked:
        return {run: choice.outcome(planned) for run, choice in chosen.items()}
    # A ref can go back in one run and conflict in the one before, so git is planned run by run, as it will be written.
    of_files = {path: why for path, why in planned.conflicts.items() if IN_GIT not in path}
    to_files = [change for change in planned.changes if not change.in_git]
    states: git_revert.States = {}
    outcomes: dict[str, Revert] = {}
    absent = _absent([step for choice in chosen.values() for step in choice.steps], planned)
    heads: dict[str, Checkout] = {}
    for run, choice in reversed(chosen.items()):
        if why := _other_branch(root, choice, absent, heads):  # the rewind would end at this run
            later = preview(db, blobs, list(reversed(outcomes)), root, to) if outcomes else {}
            return {other: its.outcome(_refused(its.steps, why)) for other, its in chosen.items()} | later
        steps, stay = [s for s in choice.steps if s.in_git], choice.files_stay or bool(of_files.keys() & choice.effects)
        in_git = git_revert.plan(root, blobs, steps, keep_stashes=stay, states=states)
        heads |= _heads_before(root, blobs, in_git)
        outcomes[run] = choice.outcome(
            Plan([*to_files, *in_git.changes], of_files | in_git.conflicts, left=planned.left)
        )
    return outcomes


async def record_intent(thread: OwnedThread, blobs: Blobs, order: Order, *, refusal: str | None) -> Order:
    choice, root = _choose(thread.db, thread.id, order), Path(runs.get(thread.db, order.run).workspace)

    def plan() -> Plan:
        planned = _plan(root, blobs, [choice], refusal)
        why = None if planned.blocked else _other_branch(root, choice, _absent(choice.steps, planned), {})
        return _refused(choice.steps, why) if why else planned

    with progress.reported(thread, lambda: f"Checking {len(choice.effects):,} effects against the workspace."):
        planned = await start_thread(plan)
    expected = choice.outcome(planned)
    with thread.write() as tx:
        if not reverts.record_intent(tx, order.seq, planned.changes, expected):
            raise AbortedError
    return replace(order, steps=tuple(planned.changes), outcome=expected)


def finish(thread: OwnedThread, order: Order, written: Written, elsewhere: Revert, now: Sequence[Checkout]) -> None:
    """`now` is what is checked out where the order wrote, and so where a redo of it belongs."""
    expected = order.outcome
    assert expected
    listed = effects.of_run(thread.db, order.run)
    paths = {effect.key: path for effect in listed if (path := effect.git_path or effect.path)}
    keys = {path: key for key, path in paths.items()}
    conflicts = {**expected.conflicts, **{keys.get(path, path): why for path, why in written.failed.items()}}
    changed = [key for key in expected.changed if key not in conflicts]
    outcome = replace(
        expected,
        changed=(*changed, *elsewhere.changed),
        conflicts={**conflicts, **elsewhere.conflicts},
        left={**expected.left, **elsewhere.left},
        removed=tuple(key for key in expected.removed if key not in conflicts),
        titles={effect.id: effect.name for effect in listed if effect.path is None},
    )
    done = EffectState.KEPT if expected.redo else EffectState.REVERTED
    states: list[tuple[EffectState, Mapping[str, str | None]]] = [
        (done, dict.fromkeys(changed)),
        (done, dict.fromkeys(expected.already, None if expected.redo else _ALREADY)),
        (EffectState.KEPT, expected.left),  # also what was reverted only in part
        (EffectState.CONFLICT, conflicts),
    ]
    with thread.write() as tx:
        effects.keep_undecided(tx, order.run)
        for state, notes in states:
            effects.set_states(tx, order.run, state, {paths.get(key, key): note for key, note in notes.items()})
        if now and (not order.named or any(map(git.moves_head, written.applied))):
            runs.add_checkouts(tx, order.run, now)
        reverts.finish(tx, order, written.applied, outcome, disk_full=written.disk_full)
        if told := _for_model(order, outcome, listed):
            inbox.notify(tx, told, run=order.run)
        if order.kind is Kind.ROLLBACK and (expected.left.keys() & paths.keys() or conflicts):
            tx.emit(Notice.advising("The rollback left some changes in place.", Advice(Do.RETRY_REVERT, thread.id)))


def _for_model(order: Order, outcome: Revert, listed: Sequence[Effect]) -> str | None:
    """`listed` are the effects as they stood before."""
    remote = {e.id: f"the remote operation {e.note}" for e in listed if e.change is EffectChange.REMOTE}
    names = remote | {e.id: f"in git, {e.title}" for e in listed if e.title}

    def line(label: str, keys: Sequence[str]) -> str:
        return f"\n{label}: {some_of([names.get(key, key) for key in keys], 60)}" if keys else ""

    conflicts, done = list(outcome.conflicts), [*outcome.changed, *outcome.already]
    if order.kind is Kind.REDO:
        lines = line("Changed again as that run left them", done) + line("Could not be put back", conflicts)
        return f"The user took back a revert.{lines}"
    settled = {*done, *conflicts} - outcome.left.keys()
    stay = [e.key for e in listed if e.state in OPEN and e.state is not EffectState.CONFLICT and e.key not in settled]
    stay += [key for key in outcome.left if key.endswith("/") and key not in outcome.harmless]
    lines = line("Kept", stay) + line("Could not be reverted", conflicts)
    if order.kind is Kind.ROLLBACK:
        return f"Some changes of a run that the user took back are still in place.{lines}" if lines else None
    return f"The user went over what an earlier run had changed.{line('Reverted', done)}{lines}"
