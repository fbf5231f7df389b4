"""A thread's status, read at one moment."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..domain.advice import Advice, Advised, Do, worded
from ..domain.causes import Cause, CauseCode
from ..domain.records import Call, DraftView, Grants, Request, Run, Status, Thread
from ..domain.states import ApproveMode, Pause, RunState
from ..domain.steps import Facts, Step, next_step
from . import calls, changes, effects, facts, inbox, requests, reverts, runs, seen, threads
from .store import Ledger

ModeOf = Callable[[Thread], ApproveMode | None]


def status(
    ledger: Ledger, name: str, run_id: str | None = None, mode_of: ModeOf = lambda thread: thread.options.approve
) -> Status:
    """Describes the given run, or else the latest. `mode_of` adds what the reader's own flags and settings say."""
    while True:
        with ledger.db.transaction(write=False):
            now = facts.get(ledger.db, name)
            found = _read(ledger, now, run_id, mode_of)
        # An owner clears its name and then its lock. If it did both while we read, it did not die.
        if (
            not found.run
            or found.run.state is not RunState.ORPHANED
            or threads.get(ledger.db, name).owner == now.thread.owner
        ):
            return found


def _read(ledger: Ledger, now: Facts, run_id: str | None, mode_of: ModeOf) -> Status:
    db, thread, step = ledger.db, now.thread, next_step(now)
    owned = threads.has_owner(ledger, thread)
    run = runs.find(db, run_id) if run_id else now.latest_run
    its_calls = calls.of_run(db, run.id) if run else []
    pending = requests.pending(db, thread.id)
    # From another host, an owner that is only frozen or cut off looks gone. Its stop must not look settled.
    stopping_elsewhere = thread.host != ledger.host and run is not None and run.state is RunState.STOPPING
    orphaned = thread.owner is not None and not owned and not stopping_elsewhere
    state = run and _state(run, pending, its_calls, orphaned=orphaned)
    cause = (
        Cause.of(CauseCode.PAUSED_BY_USER) if state is RunState.PAUSED else run and _advised_cause(ledger, thread, run)
    )
    return Status(
        thread=thread.id,
        workspace=thread.workspace,
        run=run and replace(run, state=state, cause=cause),
        pending=pending,
        calls=tuple(its_calls),
        effects=tuple(effects.of_run(db, run.id)) if run else (),
        receipt=run and run.receipt,
        inbox=tuple(inbox.listed(db, thread.id)),
        questions=tuple(requests.questions(db, thread.id)),
        revert=run and reverts.latest_outcome(db, thread.id, run.id),
        model=thread.options.model,
        host=thread.host_name,
        owned=owned,
        node=None if step in (Step.END, Step.NEXT_RUN) else step.value,
        context_tokens=thread.context_tokens,
        last_event=thread.last_event,
        updated_at=thread.updated_at,
        draft=DraftView(thread.draft) if thread.draft else None,
        cost_usd=runs.thread_cost(db, thread.id),
        due=thread.start_next or thread.compact,
        note=_note(ledger, thread, run, state, owned=owned, reverting=step is Step.REVERT),
        switched_at=thread.options.switched_at,
        title=runs.title(db, thread.id),
        grants=Grants(tuple(threads.grants(db, thread.id))),
        mode=_mode(now) or mode_of(thread) or ApproveMode.ASK,
    )


def _advised_cause(ledger: Ledger, thread: Thread, run: Run) -> Cause | None:
    """The run's cause, with the advice of a failure as data again, for each front end to word."""
    stored = run.state is RunState.FAILED and seen.find(ledger.db, thread.id, seen.NEXT_STEPS + run.id)
    if not (stored and run.cause and run.cause.reason):
        return run.cause
    steps = [Advice(Do(action), target) for action, target in json.loads(stored)]
    return replace(run.cause, reason=Advised(run.cause.reason.removesuffix(worded(steps)).rstrip(), *steps))


def _mode(now: Facts) -> ApproveMode | None:
    """The mode that an open draft or the run itself imposes."""
    if now.thread.draft:
        return ApproveMode.DRAFT
    return ApproveMode.ALL if now.active and now.run.approve_all else None


def _state(run: Run, pending: Request | None, its_calls: Sequence[Call], *, orphaned: bool) -> RunState:
    if run.state is RunState.RUNNING:
        if pending and not any(call.working for call in its_calls):
            return RunState.WAITING
        if run.pause is Pause.PAUSED:
            return RunState.PAUSED
    return RunState.ORPHANED if orphaned and not run.state.over else run.state


def _note(
    ledger: Ledger, thread: Thread, run: Run | None, state: RunState | None, *, owned: bool, reverting: bool
) -> str | None:
    unserved = not owned and not threads.has_worker(ledger, thread)
    out_of_reach = thread.host != ledger.host and (unserved or (thread.owner is not None and not owned))
    if out_of_reach and (reverting or (run and run.state is RunState.STOPPING)):
        what = "the revert has not been done" if reverting else "the stop is not confirmed, and its work may go on"
        note = f"The workspace's host, {thread.host_name}, cannot be reached, so {what}."
        give_up = [] if reverting else [Advice(Do.ABANDON, thread.id)]
        if unserved:
            return Advised(note, Advice(Do.START_WORKER), *give_up)
        return Advised(f"{note} Check the process that owns the thread there.", *give_up)
    if unserved and reverting:
        return Advised("A revert was cut short.", Advice(Do.FINISH_REVERT, thread.id))
    if run and run.receipt and run.receipt.abandoned and changes.abandoned_watches(ledger.db, thread.id):
        return Advised(
            "More may have changed than is listed. "
            f"Once its last owner has ended, a review or a worker on {thread.host_name} finds out.",
            Advice(Do.REVIEW, thread.id),
        )
    if unserved and state is RunState.RUNNING:
        note = f"The run waits for a process on {thread.host_name} to drive it."
        return Advised(note, Advice(Do.START_WORKER), Advice(Do.RESUME, thread.id))
    if run and run.pause is Pause.PAUSING and run.state is RunState.RUNNING:
        return "The run will pause once the running call has finished."
    return None
