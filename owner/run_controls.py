"""The controls that need the model: they start or continue a run, and drive it until it ends or waits."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import BusyError, SpentError, UsageError
from ..domain.messages import Image
from ..domain.options import Options
from ..domain.records import Request, Status, Thread
from ..domain.states import ApproveMode, OwnerMode, Pause, RunState
from ..domain.steps import Step, next_step
from ..domain.tasks import start_thread
from ..ledger import calls, facts, inbox, lifecycle, requests, runs, threads
from ..ledger.locks import ThreadLock
from ..ledger.store import Tx, random_id
from . import drafts, modes, stop_controls
from .controls import Controls, Record
from .endpoints import with_flags
from .inputs import LAST, checked_name, name_for

_HELD = (OwnerMode.UNTIL_CLOSED, OwnerMode.HOSTED)
_PREVIEW_S = 10.0
_LEAVING_S = 3.0
"""How long a new run waits for the owner of the last one to finish leaving."""


async def drive(
    controls: Controls,
    name: str,
    record: Record,
    *,
    mode: OwnerMode,
    follow: bool,
    lock: ThreadLock | None = None,
    needs_model: bool = True,
    switch_to: ApproveMode | None = None,
) -> Status:
    """A thread that needs the user's own program gets the control, and goes on when that program does."""
    if not controls.config.can_drive(options := threads.get(controls.ledger.db, name).options):
        await controls.submit(name, record)
        note = f"Recorded. The thread needs its program's {options.needs}, so it goes on when that program resumes it."
        return replace(controls.status(name), note=note)
    driven = await submit(
        controls, name, record, mode=mode, follow=follow, lock=lock, needs_model=needs_model, switch_to=switch_to
    )
    return replace(controls.status(name), driven=driven)


async def go_on(controls: Controls, name: str, *, mode: OwnerMode, follow: bool) -> Status:
    """Drives a run whose draft the user has changed. That needs no model."""
    return await drive(controls, name, lambda _: None, mode=mode, follow=follow, needs_model=False)


def refuse_without_program(controls: Controls, thread: Thread) -> None:
    if not controls.config.can_drive(thread.options):
        raise UsageError(
            f"Thread {thread.id} belongs to a program with a {thread.options.needs}, and is not driven without it. "
            "Continue it in that program, or start another thread."
        )


async def submit(
    controls: Controls,
    name: str,
    record: Record,
    *,
    mode: OwnerMode,
    follow: bool,
    lock: ThreadLock | None,
    needs_model: bool = True,
    switch_to: ApproveMode | None = None,
) -> bool:
    """Checks the settings, applies the flags, and submits the control. A detached thread is left to its worker."""
    ledger = controls.ledger
    thread = threads.get(ledger.db, name)
    for_worker = not lock and thread.options.detached and threads.has_worker(ledger, thread)
    lock = lock or (None if for_worker else controls.try_lock(thread))
    try:
        if lock and not needs_model:
            controls.config.check_workspace(_workspace_of(controls, thread))
        elif lock and runs.state(ledger.db, thread.run) is not RunState.STOPPING:
            await _check(controls, thread.options, _workspace_of(controls, thread))
        was = runs.state(ledger.db, thread.run)
    except BaseException:
        if lock:
            lock.release()
        raise
    try:
        record = _with_flags(controls, record, in_chat=mode in _HELD or controls.holds(name), switch_to=switch_to)
        return await controls.submit(name, record, mode=None if for_worker else mode, lock=lock, follow=follow)
    except UsageError:
        run = runs.find(ledger.db, thread.run)
        if not (lock and was is RunState.RUNNING and run and run.cause and run.cause.code is CauseCode.WORKER_LOST):
            raise
        return True  # the takeover cancelled the run, which says more than that the request is gone


def _with_flags(controls: Controls, record: Record, *, in_chat: bool, switch_to: ApproveMode | None) -> Record:
    """`switch_to` overrides the flags. It is in the control's transaction, so a refused control switches nothing."""
    config = controls.config

    def record_with_flags(tx: Tx) -> None:
        if switch_to:
            modes.record_switch(controls, tx, switch_to)
        thread = threads.get(tx.db, tx.thread)
        controls.refuse_if_tried(thread)
        workspace = _workspace_of(controls, thread)
        if workspace != thread.workspace and any(c.working or c.job for c in calls.in_flight(tx.db, thread.id)):
            raise BusyError(f"Thread {thread.id} has calls in flight in {thread.workspace}, so -C cannot move it now.")
        if (mode := config.mode_flag(thread.options)) not in (None, ApproveMode.DRAFT):
            drafts.close_or_refuse(controls, tx, thread, f"it cannot change to --approve {mode}")
        if workspace != thread.workspace and os.path.isdir(thread.workspace):
            drafts.close_or_refuse(controls, tx, thread, "-C cannot move it")
        threads.configure(tx, config.with_flags(thread.options), workspace)
        record(tx)
        if thread.host == controls.ledger.host:
            config.keep_check(workspace)
        elif config.required_check is not None:
            raise UsageError(f"The repository's check is kept on {thread.host_name}. Give --check there.")
        if mode:  # a chat's `all` is never stored
            runs.set_approve_all(tx, mode is ApproveMode.ALL and not in_chat)

    return record_with_flags


def _workspace_of(controls: Controls, thread: Thread) -> str:
    """What a person approves was shown for one folder, so an active run moves only if that folder is gone."""
    named = controls.config.workspace if controls.config.move_threads and thread.host == controls.ledger.host else None
    if named is None or (runs.is_active(controls.ledger.db, thread.run) and os.path.isdir(thread.workspace)):
        return thread.workspace
    return str(named)


async def _check(controls: Controls, kept: Options, workspace: str) -> None:
    config = controls.config
    options = config.complete(config.with_flags(kept))
    await start_thread(lambda: config.check(options, workspace))


async def find_or_create(controls: Controls, name: str | None, new_name: str, *, check: bool = True) -> Thread:
    config, ledger = controls.config, controls.ledger
    if name is not None and (name == LAST or threads.find(ledger.db, checked_name(name))):
        refuse_without_program(controls, found := controls.thread(name))
        return found
    options, workspace = config.flags.lasting(), config.here()
    await _check(controls, options, workspace) if check else config.check_workspace(workspace)
    if config.for_person and check and options.approve is None:  # a detached run gets its worker's default
        options = replace(options, approve=(await modes.default(controls, workspace, for_person=True)).mode)
    threads.create(ledger, name or new_name, workspace, options)
    return threads.get(ledger.db, name or new_name)


async def start_run(
    controls: Controls,
    task: str,
    name: str | None,
    *,
    mode: OwnerMode,
    follow: bool,
    timeout: float | None = None,
    detach: bool = False,
    images: Sequence[Image] = (),
    attached: str = "",
    switch_to: ApproveMode | None = None,
    after: str | None = None,
) -> Status:
    found = await find_or_create(controls, name, name_for(task), check=not detach)
    local = found.host == controls.ledger.host
    if images and not local:
        raise UsageError(f"Images are stored on the workspace's host. Give them there, on {found.host_name}.")

    def begin(tx: Tx) -> None:
        lifecycle.refuse_unless_latest(tx, after)
        lifecycle.begin_run(tx, task, budget_s=timeout, images=images, attached=attached)
        thread, defaults = threads.get(tx.db, tx.thread), controls.settings.defaults
        options = replace(thread.options, detached=detach)
        if detach and local:  # the worker's settings fill in only what is unset here
            options = options.over(Options(model=defaults.model, base_url=defaults.base_url))
        threads.configure(tx, options, thread.workspace)

    note = None
    if switch_to and switch_to is not found.options.approve:
        note = await start_thread(partial(modes.shortfall, controls, found, switch_to))
    if detach or not local:
        record = _with_flags(controls, begin, in_chat=controls.holds(found.id), switch_to=switch_to)
        await controls.submit(found.id, record)
        return _with_note(controls.status(found.id), note)
    if controls.holds(found.id):  # a chat may stay open for weeks
        controls.upkeep.start_if_due(controls.ledger, controls.settings)
    lock = None if controls.holds(found.id) else await _lock_for_new_run(controls, found)
    status = await drive(controls, found.id, begin, mode=mode, follow=follow, lock=lock, switch_to=switch_to)
    return _with_note(status, note)


def _with_note(status: Status, note: str | None) -> Status:
    return replace(status, note=status.note or note)


async def _lock_for_new_run(controls: Controls, thread: Thread) -> ThreadLock:
    db, deadline = controls.ledger.db, time.monotonic() + _LEAVING_S + controls.settings.grace_s
    while True:
        lifecycle.refuse_if_busy(db, thread.id, threads.get(db, thread.id).run)
        if lock := controls.try_lock(thread):
            return lock
        if time.monotonic() > deadline:
            raise open_elsewhere(thread.id)
        await asyncio.sleep(0.02)


def open_elsewhere(name: str) -> BusyError:
    return BusyError(f"Thread {name} is open in another process.", advice=[Advice(Do.SEND, name)])


def _needs_new_preview(controls: Controls, thread: Thread, request: Request) -> bool:
    """It is stale, or it is a draft's and the repository's required check has not run on it as things stand."""
    if request.stale or request.has_outdated_check:
        return True
    if not request.is_draft or thread.host != controls.ledger.host:
        return False
    from ..tools.required_check import RequiredCheck

    ran = [check.command for check in request.checks if check.required]
    with suppress(UsageError):  # the approval has said that it cannot be read
        return RequiredCheck(controls.settings, thread.workspace).read() not in (None, *ran[-1:])
    return False


async def resume(
    controls: Controls, name: str, *, mode: OwnerMode, follow: bool, expected: str | None = None
) -> Status:
    db = controls.ledger.db
    lifecycle.refuse_other_run(db, name, threads.get(db, name).run, expected)
    if next_step(facts.get(db, name)) is Step.REVERT:
        await controls.clean_up(name)
    before, now = facts.get(db, name), controls.status(name)
    step, paused = next_step(before), bool(now.run and now.run.pause in (Pause.PAUSING, Pause.PAUSED))
    owner_died = before.thread.owner is not None and not now.owned
    moved_on = bool(now.pending) and not before.active and before.has_steer  # a message does not wait for a review
    stays = mode is OwnerMode.UNTIL_DONE and not now.owned and before.active
    stale = now.pending if now.pending and _needs_new_preview(controls, before.thread, now.pending) else None
    if now.pending and not (owner_died or paused or moved_on or stays or stale):
        return now
    rewound = bool(now.run and now.run.rewound)
    closed = rewound or before.state in (None, RunState.COMPLETED)
    if closed and step is not Step.REVIEW and inbox.next_task(db, name) is None:
        why = "was rewound" if rewound else "is complete"
        return replace(now, note=f"The run {why}, so there is nothing to resume.")
    if not (paused or stale):
        refuse_without_program(controls, before.thread)
    if now.run and now.owned and now.run.state in (RunState.RUNNING, RunState.STOPPING) and not (paused or stale):
        raise BusyError(f"Thread {name} is {now.run.state} in another process.", advice=[Advice(Do.FOLLOW, name)])

    def record(tx: Tx) -> None:
        lifecycle.refuse_unless_latest(tx, expected)
        latest = facts.get(tx.db, name)
        if latest.active:
            for pause in (Pause.PAUSING, Pause.PAUSED):
                runs.set_pause(tx, latest.run.id, pause, None)
            if stale and requests.is_pending(tx.db, stale.id):
                requests.withdraw_stale(tx, stale)
        elif tx.run != before.thread.run:
            raise SpentError(f"Thread {name} was resumed by someone else.", advice=[Advice(Do.SEE_STATUS, name)])
        elif moved_on or not latest.asked:
            new_task = latest.state in (None, RunState.COMPLETED) or latest.has_steer or rewound
            lifecycle.begin_run(tx, None if new_task else latest.run.task, again=True)

    resumed = await drive(controls, name, record, mode=mode, follow=follow, needs_model=not before.reviews_draft)
    if stale and not resumed.driven and name not in controls.owners:
        call = stale.calls[0].id
        return await _await_request(controls, resumed, lambda now: any(c.id == call and c.answered for c in now.calls))
    return resumed


async def _await_request(controls: Controls, status: Status, none_comes: Callable[[Status], bool]) -> Status:
    """Gives the thread's owner a moment to preview a call, so that the status has the new request."""
    deadline = time.monotonic() + _PREVIEW_S
    while status.owned and not status.pending and not none_comes(status) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
        status = controls.status(status.thread)
    return status


async def offer_draft(controls: Controls, found: Status, *, mode: OwnerMode, follow: bool) -> Status:
    """Puts up for approval the draft of a run that is over or orphaned, in a new run that does not ask the model."""
    name, db, shown = found.thread, controls.ledger.db, found.run and found.run.id
    refuse_without_program(controls, controls.thread(name))
    if facts.get(db, name).reviews_draft:  # an earlier review was cut short
        return await resume(controls, name, mode=mode, follow=follow, expected=shown)
    if found.run and found.run.state is RunState.ORPHANED:
        found = await stop_controls.cancel(controls, name, Cause.of(CauseCode.WORKER_LOST), expected=shown)
        if found.pending or not (found.run and found.run.state.over):
            return found
    lock = controls.try_lock(controls.thread(name))
    begin = partial(lifecycle.begin_draft_review, expected=shown)
    status = await drive(controls, name, begin, mode=mode, follow=follow, lock=lock, needs_model=False)
    if follow and not status.driven:
        return await _await_request(controls, status, lambda now: not now.run or now.run.state.over)
    return status


async def hold(controls: Controls, name: str | None) -> Status:
    found = await find_or_create(controls, name, random_id("chat-", 5))
    if controls.holds(found.id):
        return controls.status(found.id)
    if found.host != controls.ledger.host:
        raise UsageError(f"Thread {found.id} lives on {found.host_name}. From here, use send, approve and log.")
    if (lock := controls.try_lock(found)) is None:
        raise open_elsewhere(found.id)

    def fix_options(tx: Tx) -> None:
        thread = threads.get(tx.db, tx.thread)
        threads.configure(tx, controls.config.complete(thread.options), thread.workspace)

    await submit(controls, found.id, fix_options, mode=OwnerMode.UNTIL_CLOSED, follow=False, lock=lock)
    return controls.status(found.id)


async def change_model(controls: Controls, found: Thread, model: str) -> None:
    config, change = controls.config, Options(model=model)
    flags = replace(config.flags, model=None)
    if (after := with_flags(found.options, change)).base_url != found.options.base_url:
        if config.model is None and found.host == controls.ledger.host:
            config.endpoint(config.complete(after))  # raises if the other provider's key is missing
        flags = replace(flags, api=None, api_from_flag=None)
    controls.config = replace(config, flags=flags)

    def record(tx: Tx) -> None:
        now = threads.get(tx.db, found.id)
        threads.configure(tx, with_flags(now.options, change), now.workspace)

    await controls.submit(found.id, record)
