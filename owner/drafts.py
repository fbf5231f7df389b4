"""The controls about a thread's draft: show it, throw it away, and keep it from being lost by a change of flags."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.checks import evidence_of
from ..domain.diffs import parse_diff, size_of
from ..domain.errors import BusyError
from ..domain.records import APPLY_DRAFT, DraftSummary, Status, Thread
from ..domain.states import RunState
from ..domain.tasks import start_thread
from ..ledger import calls, drafts, lifecycle, threads
from ..ledger.store import Tx
from . import stop_controls
from .controls import Controls


async def settled(controls: Controls, found: Status) -> Status:
    """Takes back an apply that a crash cut short, so that nothing is said of a workspace that is half written."""
    cut = next((call for call in found.calls if call.tool == APPLY_DRAFT and call.in_flight), None)
    if not (cut and found.run and found.run.state is RunState.ORPHANED):
        return found
    thread = threads.get(controls.ledger.db, found.thread)
    if not (lock := controls.try_lock(thread)):
        return found
    from ..effects.draft.draft_views import settle_apply

    try:
        note = await start_thread(partial(settle_apply, controls.ledger.db, controls.settings, thread, cut))
    finally:
        lock.release()
    return replace(found, note=note or found.note)


def listed(controls: Controls, found: Sequence[Thread]) -> list[Status]:
    """The statuses of these threads, with a summary of each draft that waits for approval."""
    changed_in: dict[tuple[str, str], dict[str, set[str]]] = {}

    def summed_up(thread: Thread) -> Status:
        status = controls.status(thread.id)
        if not (status.draft and (request := status.pending) and request.is_draft):
            return status
        if (place := (thread.host, thread.workspace)) not in changed_in:
            changed_in[place] = drafts.waiting_paths(controls.ledger.db, thread.id)
        own = changed_in[place].get(thread.id, set[str]())
        shared = {name: own & paths for name, paths in changed_in[place].items() if name != thread.id}
        size = size_of(parse_diff(request.calls[0].diff or ""))
        summary = DraftSummary(
            files=size.files,
            added=size.added,
            removed=size.removed,
            check=evidence_of(request.checks).outcome,
            stale=request.stale,
            overlaps={name: tuple(sorted(paths)) for name, paths in shared.items() if paths},
        )
        return replace(status, draft=replace(status.draft, summary=summary))

    with controls.staleness.one_moment():
        return [summed_up(thread) for thread in found]


async def with_diff(controls: Controls, found: Status, *, unfold: bool = False) -> Status:
    thread = threads.get(controls.ledger.db, found.thread)
    if thread.draft is None or thread.host != controls.ledger.host:
        return found
    from ..effects.draft.draft_views import view_of

    return replace(
        found, draft=await start_thread(partial(view_of, controls.ledger.db, controls.settings, thread, unfold=unfold))
    )


async def discard(controls: Controls, name: str, expected: str | None) -> Status:
    """A run that only waits, or whose owner is gone, is cancelled first. One that is working is not."""
    found, closed = controls.status(name), list[str]()
    controls.refuse_if_tried(controls.thread(name))
    if found.draft and found.run and found.run.state in (RunState.WAITING, RunState.PAUSED, RunState.ORPHANED):
        cause = Cause.of(CauseCode.REJECTED_BY_USER, "the draft was discarded")
        await stop_controls.cancel(controls, name, cause, expected=expected or found.run.id)

    def record(tx: Tx) -> None:
        lifecycle.refuse_unless_latest(tx, expected)
        controls.refuse_if_tried(threads.get(tx.db, name))
        closed.append(drafts.discard(tx))

    await controls.submit(name, record)
    from ..effects.draft.drafts import remove_draft

    await start_thread(partial(remove_draft, controls.ledger.home, closed[0]))
    return replace(controls.status(name), driven=False)


def close_or_refuse(controls: Controls, tx: Tx, thread: Thread, what: str) -> None:
    """For something that cannot be done with a draft open. One that holds nothing is simply closed."""
    if thread.draft is None:
        return
    controls.refuse_if_tried(thread)
    if _is_empty(controls, thread):
        drafts.close(tx)
        return
    raise BusyError(
        f"Thread {thread.id} has a draft that is not applied, so {what}.",
        advice=[Advice(Do.SEE_DIFF, thread.id), Advice(Do.RESUME, thread.id), Advice(Do.DISCARD, thread.id)],
    )


def _is_empty(controls: Controls, thread: Thread) -> bool:
    from ..effects.draft.draft_views import view_of

    ledger = controls.ledger
    busy = thread.host != ledger.host or any(call.drafted for call in calls.still_open(ledger.db, thread.id))
    return not busy and not view_of(ledger.db, controls.settings, thread).diff
