"""Waits until a workspace may be changed: no other writer has it, and no stop there is unconfirmed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from ..domain.errors import AbortedError, CallError, InterlockError, StoreError, StoreUnavailableError
from ..domain.records import Call, Run
from ..domain.states import Action
from ..ledger import calls, runs
from ..ledger.locks import is_locked
from ..shell.sandbox import Launcher
from ..workspace.lock import WorkspaceLock
from .context import Context


async def lock_workspace(ctx: Context, workspace: str, interrupted: Callable[[], object]) -> WorkspaceLock:
    """Raises `AbortedError` if interrupted while another writer has the workspace."""
    lock = WorkspaceLock(ctx.settings.home / "workspace-locks", Path(workspace))
    for attempt in count():
        if lock.try_acquire():
            break
        if attempt == 10:
            ctx.thread.say("Waiting for another command or edit in this workspace to finish.")
        if await ctx.thread.until(interrupted, timeout=0.02):
            raise AbortedError
    try:
        await _wait_for_orphans(ctx, workspace, interrupted)
    except BaseException:
        lock.release()
        raise
    return lock


async def _wait_for_orphans(ctx: Context, workspace: str, interrupted: Callable[[], object]) -> None:
    """An owner's locks die with it at once, but its commands take a moment longer, or may even survive."""
    thread, gone = ctx.thread, ctx.in_flight.orphans_gone
    for call in calls.in_workspace(ctx.db, thread.ledger.host, workspace):
        if call.action is not Action.SHELL or call.id in gone or is_locked(thread.ledger.home, call.thread):
            continue
        thread.say(f"Waiting until the command of thread {call.thread}, whose owner is gone, is seen to have ended.")
        while (await thread.run_cancellable(interrupted, ctx.in_flight.shell.recover(call.id))).confirmed_at is None:
            await thread.until(interrupted, timeout=1)
        gone.add(call.id)


async def wait_for_unconfirmed_stops(ctx: Context, run: Run, clean_up: Callable[[str], Awaitable[None]]) -> None:
    """For a run that is starting. `clean_up` finishes another thread's stop if that has no owner."""
    thread, told = ctx.thread, False
    while not run.usage.requests and not thread.stopped():
        if not (others := runs.unconfirmed_stops(ctx.db, thread.ledger.host, run.workspace)):
            break
        if not told:
            thread.say(f"Waiting until the stop of thread {others[0]}, in this workspace, is confirmed.")
        with suppress(InterlockError):
            await thread.run_cancellable(thread.stopped, clean_up(others[0]))
        await thread.until(thread.stopped, timeout=0.5 if told else 0.05)
        told = True
    with suppress(AbortedError):
        await _wait_for_orphans(ctx, run.workspace, thread.stopped)


async def dispatch_watched(
    ctx: Context, run: Run, call: Call, prepare: Callable[[], Awaitable[Launcher]] | None = None
) -> tuple[WorkspaceLock, Launcher | None] | None:
    """Locks the workspace, prepares the sandbox, makes a snapshot durable, and only then dispatches.

    None if the call may not start.
    """

    def halted() -> bool:
        return ctx.thread.halted(call.agent)

    async def scan_and_dispatch() -> bool:
        async with ctx.recorder.scanning:
            before = await ctx.recorder.scan(
                run.workspace, ctx.recorder.watches(), command=str(call.args.get("command"))
            )
            return ctx.thread.dispatch(call, snapshot=before)

    lock, launcher, dispatched = None, None, False
    try:
        lock = await lock_workspace(ctx, run.workspace, halted)
        launcher = await prepare() if prepare else None
        dispatched = await ctx.thread.run_cancellable(halted, scan_and_dispatch())
    except AbortedError:
        pass
    except StoreUnavailableError:
        raise
    except (StoreError, OSError) as error:
        raise CallError(f"Not run, because the snapshot that would let it be undone failed: {error}") from error
    finally:
        if lock and not dispatched:
            lock.release()
    return (lock, launcher) if lock and dispatched else None
