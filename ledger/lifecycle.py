"""The steps of a run's life that touch several tables at once. Each is one transaction."""

import json
from collections.abc import Sequence

from ..domain.advice import Advice, Advised, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import BusyError, SpentError, UsageError
from ..domain.events import Notice
from ..domain.messages import Image
from ..domain.records import MAIN
from ..domain.states import (
    IN_PLACE,
    Action,
    Aftermath,
    CallState,
    EffectState,
    MessageState,
    Pause,
    RequestKind,
    RequestState,
    RunState,
    SendMode,
)
from . import calls, effects, facts, inbox, messages, requests, reverts, runs, seen, stops, threads
from .database import Database
from .store import Tx

AFTERMATH = {SendMode.INTERRUPT: Aftermath.KEEP, SendMode.ROLLBACK: Aftermath.ROLL_BACK}
"""What becomes of the effects of a run that a message supersedes."""
GIVEN_UP = "The revert was given up before it began. Nothing was reverted."
_NEVER_REPEATED = (Action.SHELL, Action.JOB, Action.REMOTE)
_AGAIN = f"{inbox.NOTICE_MARK}The user asks you to carry on from where the last run ended. Its task was:\n"


def refuse_if_busy(db: Database, thread: str, latest_run: str | None) -> None:
    if runs.is_active(db, latest_run):
        raise BusyError(
            f"Thread {thread} has a run that is not over.",
            advice=[Advice(Do.RESUME, thread), Advice(Do.CANCEL, thread), Advice(Do.SEND, thread)],
        )


def refuse_unless_latest(tx: Tx, expected: str | None) -> None:
    """For a control that names the run which its sender has in view. Call it in the control's own transaction."""
    refuse_other_run(tx.db, tx.thread, tx.run, expected)


def refuse_other_run(db: Database, thread: str, latest: str | None, expected: str | None) -> None:
    if expected is None or expected == latest:
        return
    meant = runs.find(db, expected)
    why = "is over, and another has begun" if meant and meant.thread == thread else "is not one of this thread's"
    raise SpentError(
        f"Run {expected[:100]} {why}, so nothing was done.",
        advice=[Advice(Do.SEE_RUNS, thread)],
    )


def begin_run(
    tx: Tx,
    task: str | None,
    *,
    again: bool = False,
    budget_s: float | None = None,
    images: Sequence[Image] = (),
    attached: str = "",
) -> str | None:
    """Starts a run. With no task it takes one from the inbox, or returns None. `again` repeats an earlier task."""
    refuse_if_busy(tx.db, tx.thread, tx.run)
    if reverts.run_being_reverted(tx.db, tx.thread):
        raise BusyError(f"Thread {tx.thread} has a revert under way.", advice=[Advice(Do.FINISH_REVERT, tx.thread)])
    cause = runs.get(tx.db, tx.run).cause if again and task is not None and tx.run else None
    if cause and cause.code is CauseCode.SAFETY_STOP:
        raise UsageError("The provider's safety checks blocked this run, so it is not sent again. Give another task.")
    threads.set_start_next(tx, False)
    message = inbox.next_task(tx.db, tx.thread) if task is None else None
    if task is None and message is None:
        return None
    keep_all(tx)
    shown: str = task or (message["text"] if message else "")
    if message and message["mode"] is None:
        shown = shown.partition("\n")[0]
    run = runs.insert(tx, shown, budget_s=budget_s, images=len(images))
    if task is not None:
        inbox.deliver(tx, run, MAIN)  # earlier messages come before the task
        messages.add(tx, run, MAIN, "user", _AGAIN + task if again else task, images=images, attached=attached)
        return run
    inbox.deliver(tx, run, MAIN, before=message["seq"] if message and message["mode"] else 0)
    if message and message["mode"]:
        inbox.deliver_one(tx, run, message, starts_run=True)
    return run


def begin_draft_review(tx: Tx, expected: str | None = None) -> None:
    """Starts a run with no message. Its first step is `finish`, which puts the draft up for approval."""
    refuse_unless_latest(tx, expected)
    refuse_if_busy(tx.db, tx.thread, tx.run)
    now = facts.get(tx.db, tx.thread)
    if now.thread.draft is None or now.asked or now.reverting:
        raise SpentError(f"Thread {tx.thread} has changed meanwhile.", advice=[Advice(Do.SEE_STATUS, tx.thread)])
    threads.set_start_next(tx, False)
    run = runs.insert(tx, now.run.task, budget_s=None)
    inbox.notify(tx, "The user reviewed your draft as it stood, without an answer from you.", run=run)
    tx.emit(Notice(text="This is the draft as it stands, so it may be unfinished. The model is not asked."))


def keep_all(tx: Tx) -> None:
    """Closes a pending review, if there is one, with everything kept."""
    if run := close_review(tx, "kept all"):
        effects.keep_undecided(tx, run)
        inbox.notify(tx, "The user kept everything that the stopped run had changed. Nothing was taken back.", run=run)


def close_review(tx: Tx, detail: str) -> str | None:
    """Returns the run whose review was pending."""
    review = requests.pending(tx.db, tx.thread)
    if review is None or review.kind is not RequestKind.REVIEW:
        return None
    requests.settle(tx, review.id, RequestState.REVIEWED, detail=detail)
    return review.run


def cancel(tx: Tx, cause: Cause, *, hurry: bool = False) -> None:
    """Stop: cancels the latest run, or else its jobs, and drops whatever was due to start next."""
    threads.set_start_next(tx, False)
    threads.set_compact(tx, False)
    withdraw_revert(tx)
    if tx.run and not stops.accept_cancel(tx, tx.run, cause):
        stops.set_aftermath(tx, tx.run, Aftermath.REVIEW)
    if tx.run and hurry:
        stops.hurry(tx, tx.run)
    for job in calls.in_flight(tx.db, tx.thread):
        if job.run == tx.run and not runs.is_active(tx.db, job.run):
            calls.ask_to_stop(tx, job.id, cause)


def supersede(tx: Tx, run: str, aftermath: Aftermath) -> None:
    """A new message takes the run's place, also if that run is stopping already, or has ended."""
    if not stops.accept_cancel(tx, run, Cause.of(CauseCode.SUPERSEDED), aftermath):
        stops.set_aftermath(tx, run, aftermath)
    if aftermath is not Aftermath.ROLL_BACK:
        return
    inbox.hand_back_steers(tx, run)
    if not runs.is_active(tx.db, run):
        _roll_back_ended(tx, run)


def _roll_back_ended(tx: Tx, run: str) -> None:
    """The run keeps the state in which it ended. Its revert waits for the jobs that a chat had kept."""
    reviewed = close_review(tx, "rolled back")
    if reverts.run_being_reverted(tx.db, tx.thread):
        if runs.get(tx.db, run).aftermath is Aftermath.ROLL_BACK:
            return
        raise BusyError(f"Thread {tx.thread} has a revert under way.", advice=[Advice(Do.SEE_STATUS, tx.thread)])
    in_place = any(effect.state in IN_PLACE for effect in effects.of_run(tx.db, run))
    if in_place and reverts.is_expired(tx.db, run):
        raise SpentError(f"The snapshots of run {run} were freed, so it cannot be rolled back. Nothing was sent.")
    jobs = [job for job in calls.in_flight(tx.db, tx.thread) if job.run == run]
    for job in jobs:
        calls.ask_to_stop(tx, job.id, Cause.of(CauseCode.SUPERSEDED))
    requests.withdraw(tx, run)  # questions that were left open
    threads.set_compact(tx, False)  # a summary that is under way would hold the run
    stops.roll_back(tx, run, revert=bool(reviewed or in_place or jobs))


def withdraw_message(tx: Tx, message: str) -> None:
    """A stop cannot be taken back, but its rollback can until the run has ended: the effects then get a review."""
    mode = next((one.mode for one in inbox.listed(tx.db, tx.thread) if one.id == message), None)
    inbox.withdraw(tx, message)
    if tx.run is None or mode not in AFTERMATH or not threads.get(tx.db, tx.thread).start_next:
        return
    state, others = runs.state(tx.db, tx.run), inbox.listed(tx.db, tx.thread)
    if state and state.over and mode is SendMode.ROLLBACK:
        raise SpentError(
            f"The rollback has already begun, so message {message} stays, and starts the next run.",
            advice=[Advice(Do.CANCEL, tx.thread)],
        )
    if state is RunState.STOPPING:
        left = [AFTERMATH[one.mode] for one in others if one.state is MessageState.ACCEPTED and one.mode in AFTERMATH]
        stops.set_aftermath(tx, tx.run, left[-1] if left else Aftermath.REVIEW)
        threads.set_start_next(tx, bool(left))


def withdraw_revert(tx: Tx) -> None:
    """Gives up a revert that still waits for the workspace. Effects that it was to decide wait for a review again."""
    if order := reverts.withdraw(tx):
        tx.emit(Notice(text=GIVEN_UP))
        if any(effect.state is EffectState.UNDECIDED for effect in effects.of_run(tx.db, order.run)):
            requests.add(tx, order.run, RequestKind.REVIEW)


def complete(tx: Tx, run: str) -> bool:
    """False if a cancel or a pause came first, or something has arrived that the model should hear in this run."""
    now = facts.get(tx.db, tx.thread)
    if runs.get(tx.db, run).pause in (Pause.PAUSING, Pause.PAUSED) or now.has_news:
        return False
    answer = None if now.reviews_draft else messages.last_answer(tx.db, tx.thread, MAIN)
    if not runs.end(tx, run, RunState.RUNNING, RunState.COMPLETED, answer=answer):
        return False
    due = inbox.waking_since(tx.db, tx.thread, run) if now.reviews_draft else inbox.next_task(tx.db, tx.thread)
    threads.set_start_next(tx, bool(due))
    _keep_and_announce(tx, run)
    return True


def fail(tx: Tx, run: str, cause: Cause) -> bool:
    """False if a cancel came first. Only jobs may be in flight."""
    if not runs.end(tx, run, RunState.RUNNING, RunState.FAILED, cause=cause):
        return False
    if isinstance(cause.reason, Advised) and cause.reason.advice:
        seen.add(tx, seen.NEXT_STEPS + run, json.dumps([(one.action, one.target) for one in cause.reason.advice]))
    requests.withdraw(tx, run)
    calls.skip_unstarted(tx, None, cause.text, cause)
    messages.add_closing_note(tx, run, f"(This run failed before I gave an answer. {cause.text})")
    threads.set_start_next(tx, False)
    _keep_and_announce(tx, run)
    return True


def _keep_and_announce(tx: Tx, run: str) -> None:
    effects.keep_undecided(tx, run)
    runs.announce_end(tx, run, effects.count(tx.db, run))


def take_over(tx: Tx, owner: str, reason: str | None = None) -> None:
    """Records a new owner. If the last one died, raises the generation and marks its calls lost. Lock first."""
    predecessor = threads.get(tx.db, tx.thread).owner
    threads.set_owner(tx, owner)
    if predecessor is None:
        return
    _leave_for_a_worker(tx)  # this owner may be `CLEANUP_ONLY`
    runs.raise_generation(tx)
    if runs.is_active(tx.db, tx.run) or reverts.run_being_reverted(tx.db, tx.thread):
        tx.emit(Notice(text="The process that drove this thread is gone. Taking over."))
    for call in calls.in_flight(tx.db, tx.thread):
        if call.action in _NEVER_REPEATED:
            record_lost_call(tx, call.id, reason)


def sign_off(tx: Tx) -> None:
    """Clears the owner. A job's notice then no longer starts a run by itself, but waits for the next one."""
    if threads.get(tx.db, tx.thread).start_next and not inbox.has_user_input(tx.db, tx.thread):
        threads.set_start_next(tx, False)
    _leave_for_a_worker(tx)
    threads.set_owner(tx, None)


def _leave_for_a_worker(tx: Tx) -> None:
    """Adds a control if work is still due, since workers look only for controls that are not acknowledged."""
    thread = threads.get(tx.db, tx.thread)
    due = (thread.start_next or thread.compact) and runs.state(tx.db, tx.run) is not RunState.RUNNING
    if due and thread.controls == thread.acknowledged:
        tx.control()


def record_lost_call(tx: Tx, call_id: str, reason: str | None = None) -> None:
    """Marks a dispatched call whose end nobody saw, and cancels its run. The call is never run again."""
    call = calls.get(tx.db, call_id)
    calls.mark_lost(tx, call.id)
    if call.state is CallState.RUNNING:
        stops.accept_cancel(tx, call.run, Cause.of(CauseCode.WORKER_LOST, reason))
