"""The commands that stop, steer and pause a run from outside."""

from typing import Annotated

import typer

from ....domain.errors import UsageError
from ....domain.states import SendMode
from ....owner.inputs import LAST
from .. import fast_cancel, views
from ..invocation import Invocation
from .flags import Call, Reason, Thread, thread_argument


async def cancel(
    invocation: Invocation,
    thread: Thread = LAST,
    reason: Reason = None,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Close the run even if its stop cannot be confirmed.")
    ] = False,
) -> int:
    """Stop the run and its jobs, and return once the receipt is complete."""
    return await fast_cancel.cancel(invocation, thread, reason, abandon)


async def delete(
    invocation: Invocation, thread: Annotated[str, thread_argument("A thread's whole name.")] = LAST
) -> int:
    """Cancel a thread's run, confirm the stop, and forget the thread. No workspace file is touched."""
    async with invocation.harness() as harness:
        status = await harness.delete(thread)
    kept = [*views.outcome_lines(status), [("red", "The thread was not deleted, because its stop is not confirmed.")]]
    invocation.report(status, kept if fast_cancel.stop_code(status) else [[status.note or ""]])
    return fast_cancel.stop_code(status)


async def send(
    invocation: Invocation,
    thread: Annotated[str, thread_argument("A thread's name, or the start of one.", "THREAD")],
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    mode: Annotated[SendMode, typer.Option(help="What the message does to a running run.")] = SendMode.STEER,
    now: Annotated[bool, typer.Option("--now", help="First move the running command to the background.")] = False,
) -> int:
    """Give a thread a message, while it works or for later."""
    async with invocation.harness() as harness:
        before = (await harness.status(thread)).revert if mode is SendMode.ROLLBACK else None
        status = await harness.send(thread, text, mode=mode, now=now)
    message = status.inbox[-1]
    waits = message.state == "accepted" and not status.owned
    later = (
        [[f"No process drives the thread, so it waits for: {views.command('resume', status.thread)}"]] if waits else []
    )
    rolled_back = status.revert if mode is SendMode.ROLLBACK and status.driven and status.revert != before else None
    accepted = [f"Message {message.id} ({message.mode}) is ", views.state(message.state), "."]
    invocation.report(status, [*(views.revert_lines(status) if rolled_back else ()), accepted, *later])
    return 5 if rolled_back and rolled_back.conflicts else 0


async def pause(invocation: Invocation, thread: Thread = LAST) -> int:
    """Let the running call finish, then pause the run for `resume`."""
    async with invocation.harness() as harness:
        status = await harness.pause(thread)
    invocation.report(status, views.outcome_lines(status))
    return 0


async def stop(invocation: Invocation, call: Call, reason: Reason = None) -> int:
    """Interrupt one call or job. The run goes on."""
    async with invocation.harness(urgent=True) as harness:
        status, stopped = await harness.stop(call, reason=reason), await harness.call(call)
    unconfirmed = [[("red", "Its stop is not confirmed.")], *views.outcome_lines(status)] if stopped.in_flight else []
    invocation.report(status, [views.call_line(stopped), *unconfirmed])
    return 5 if stopped.in_flight else 0


async def background(invocation: Invocation, call: Call) -> int:
    """Move a command to the background. It stays the same process."""
    async with invocation.harness() as harness:
        status, moved = await harness.background(call), await harness.call(call)
    if moved.in_flight and not moved.background and status.run and status.run.state == "running":
        raise UsageError(f"The owner of call {call} has not answered yet. See: interlock ps")
    invocation.report(status, [views.call_line(moved)])
    return 0
