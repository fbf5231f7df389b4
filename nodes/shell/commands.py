"""Starts a command, waits for it in the foreground, and says how it ended."""

import asyncio
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...domain.causes import Cause, CauseCode
from ...domain.errors import CallError
from ...domain.events import OutputDelta
from ...domain.records import Call, Run
from ...domain.states import CallState, Confinement, JobKind, RunState
from ...effects.snapshots import recorder
from ...ledger import calls, lifecycle, stops
from ...shell.outcome import Ended, Exit
from ...tools.builtin import Shell
from .. import known_secrets, workspace_lock
from ..context import Context
from ..draft import draft_calls
from ..in_flight import LiveCommand
from . import printed
from .thread_sandbox import ESCALATE


async def launch(ctx: Context, run: Run, call: Call, shell: Shell) -> None:
    """Leaves the call proposed if the fence refuses it. Raises `CallError` if it cannot start."""
    # `--sandbox` may be given with the approval, so it is not settled when the call is staged.
    confinement = call.confinement or (Confinement.SANDBOX if ctx.options.sandbox and not shell.escalate else None)
    if confinement is Confinement.DRAFT:
        dispatched = await draft_calls.dispatch_command(ctx, run, call)
    else:
        prepare = confinement and partial(draft_calls.prepare_sandbox, ctx, run, call, confinement)
        dispatched = await workspace_lock.dispatch_watched(ctx, run, call, prepare)
    if dispatched is None:
        return
    lock, sandbox = dispatched

    def show(text: str) -> None:
        background = (live := ctx.in_flight.commands.get(call.id)) is not None and live.background
        ctx.thread.show(OutputDelta(run=run.id, call=call.id, text=text, background=background or shell.background))

    try:
        process = await ctx.in_flight.shell.start(
            call.id,
            shell.command,
            cwd=Path(run.workspace),
            on_output=show,
            terminal=shell.background,
            sandbox=sandbox,
            traced=confinement is Confinement.DRAFT,
        )
    except BaseException:
        lock.release()
        raise
    if not call.required and any(above.job for above in calls.lineage(ctx.db, call.agent)):
        lock.release()  # its sub-agent is a job, and a job never blocks the foreground
    loop = asyncio.get_running_loop()
    live = ctx.in_flight.commands[call.id] = LiveCommand(process, lock, loop.time())
    if shell.timeout:
        live.timer = loop.call_later(shell.timeout, live.time_out, shell.timeout)
    process.exited.add_done_callback(ctx.thread.wakeup.notify)
    process.ended.add_done_callback(ctx.thread.wakeup.notify)


def signal_stops(ctx: Context) -> None:
    """Signals each command and tool that the ledger says must stop. It does not wait for them."""
    for call in ctx.thread.facts().in_flight:
        run = ctx.thread.run_of(call)
        if cause := (run.cause if run.state is RunState.STOPPING else call.stop):
            if tool := ctx.in_flight.tools.get(call.id):
                tool.stop()
            elif command := ctx.in_flight.commands.get(call.id):
                if call.confinement and run.state is RunState.STOPPING and not command.cause:
                    ctx.sandbox(run).network.disconnect()
                command.stop(cause, hurry=run.hurry)


async def wait_for_result(ctx: Context, call: Call, shell: Shell) -> None:
    """Returns once the call has its result, or its run is stopping and the `cancel` node must take over."""
    live = ctx.in_flight.commands.get(call.id)
    if live is None:
        with ctx.thread.write() as tx:
            lifecycle.record_lost_call(tx, call.id)
        return
    process = live.process

    def finished() -> bool:
        if call.required and process.exited.done():
            process.stop()  # what it left running would go on changing the draft
            return process.ended.done()
        return process.ended.done() or (
            process.exited.done() and process.exited.result().left_children and not live.cause
        )

    def needs_attention() -> bool:
        signal_stops(ctx)
        if finished() or (live.cause and ctx.thread.stopped()):
            return True
        return not live.cause and (shell.background or (ctx.thread.call(call).wants_background and not call.required))

    wait_s = live.started + ctx.settings.foreground_s - asyncio.get_running_loop().time()
    settled = await ctx.thread.until(needs_attention, timeout=max(wait_s, 0))
    if not settled and (live.cause or process.exited.done() or call.required):  # the approval waits for that one
        await ctx.thread.until(needs_attention)
    if live.cause and ctx.thread.stopped():
        return
    if finished() and not shell.background:
        await _finish(ctx, call, live)
    else:
        await _to_background(ctx, call, live, JobKind.ASKED if shell.background else JobKind.MOVED)


async def _finish(ctx: Context, call: Call, live: LiveCommand) -> None:
    ended = live.process.ended.result() if live.process.ended.done() else None
    if ended and ended.confirmed_at is None:
        cancel_run_of(ctx, call, live.cause)
        return
    exited = live.process.exited.result()
    await record_changes(ctx, call, gone_at=recorder.unwatched_since([ended] if ended else []))
    await known_secrets.after_command(ctx, ctx.thread.run_of(call))
    state, headline = verdict(exited, live.cause, timed_out=live.timed_out)
    if ended is None:
        headline += f" Processes that it started go on as job {call.id}."
    text, length = report(ctx, call, headline)
    status = status_of(exited) if state is CallState.DONE else None
    if not ctx.thread.commit(
        call, state, text, cause=live.cause, exit_status=status, job=None if ended else JobKind.LEFT_BEHIND
    ):
        return
    if ended is None:
        _make_job(ctx, call, live, length)
        return
    ctx.in_flight.release(call.id)
    if max(length, len(text)) <= printed.SHORT:
        ctx.in_flight.shell.forget(call.id)  # the result holds all of it


async def _to_background(ctx: Context, call: Call, live: LiveCommand, kind: JobKind) -> None:
    headline = f"It runs as job {call.id}. You will be told when it ends; call wait to block until then."
    length = 0
    if kind is JobKind.MOVED:
        await record_changes(ctx, call)  # up to here it was in the foreground
        headline, length = report(ctx, call, f"Still running, so it was moved to the background. {headline}")
    if ctx.thread.commit(call, CallState.RUNNING, headline, job=kind):
        _make_job(ctx, call, live, length)


async def record_changes(ctx: Context, call: Call | None = None, *, gone_at: float | None = None) -> None:
    """Brings the effects and the draft up to date."""
    await ctx.recorder.record(gone_at=gone_at)
    await draft_calls.record(ctx, call)


def _make_job(ctx: Context, call: Call, live: LiveCommand, length: int) -> None:
    live.lock.release()
    live.background = True
    if length:
        with ctx.thread.write() as tx:
            calls.set_output_read(tx, call.id, length)
    ctx.thread.wakeup.notify()  # it may have ended already


def cancel_run_of(ctx: Context, call: Call, cause: Cause | None) -> None:
    """Cancels the run of a call whose stop could not be confirmed, so that the receipt names the survivors."""
    with ctx.thread.write() as tx:
        stops.accept_cancel(tx, call.run, cause or Cause.of(CauseCode.WORKER_LOST))


def verdict(exited: Exit | None, cause: Cause | None, *, timed_out: bool = False) -> tuple[CallState, str]:
    """A call's state, and the first sentence of its result. `timed_out` means that its own time limit stopped it."""
    if cause is None:
        if exited is None or (exited.status is None and exited.signal is None):
            return CallState.OUTCOME_UNKNOWN, "Its guard was killed, so it was stopped, and how far it got is unknown."
        return CallState.DONE, describe_exit(exited)
    match cause.code:
        case CauseCode.TIMEOUT if timed_out:
            return CallState.TIMED_OUT, f"Killed partway: {cause.reason}."
        case CauseCode.INTERRUPTED_BY_USER:
            return CallState.INTERRUPTED, interruption(cause)
        case CauseCode.STOPPED_BY_MODEL:
            return CallState.INTERRUPTED, "Stopped, as you asked."
        case _:
            return CallState.CANCELLED, f"Stopped partway. {cause.for_model()}"


def interruption(cause: Cause) -> str:
    if cause.code is not CauseCode.INTERRUPTED_BY_USER:
        return f"Stopped partway. {cause.for_model()}"
    return "The user stopped this call partway. " + (
        f"Their reason: {cause.reason}" if cause.reason else "They gave no reason."
    )


def status_of(exited: Exit) -> int | None:
    """The status that is recorded: a failure inside a pipe is not 0."""
    return exited.status or exited.pipe_status or exited.status


def describe_exit(exited: Exit) -> str:
    if exited.status == 0 and exited.pipe_status:
        return f"Exit status 0, but a command inside a pipe ended with status {exited.pipe_status}."
    if exited.signal is None:
        return f"Exit status {exited.status}."
    name = str(exited.signal)
    with suppress(ValueError):
        name = signal.Signals(exited.signal).name
    return f"Exit status {128 + exited.signal}: ended by signal {name}."


def report(ctx: Context, call: Call, headline: str) -> tuple[str, int]:
    """The headline, the output that the model has not seen, and the files changed; and the output's length."""
    output = printed.excerpt(ctx, call.id, start=ctx.thread.call(call).output_read if call.job else 0)
    live = ctx.in_flight.commands.get(call.id)
    failed = live and live.process.exited.done() and live.process.exited.result().status
    confinement, notes = ctx.thread.call(call).confinement, [draft_calls.report(ctx, call)]
    if confinement:
        sandbox, plans = ctx.sandbox(ctx.thread.run_of(call)), confinement is Confinement.READ_ONLY
        reached = sandbox.network.take_notes()
        hint = sandbox.hint(call.args["command"], output.text) if failed and not reached else ""
        # Nothing can escalate in plan mode.
        notes += [reached, hint.removesuffix(ESCALATE).strip()] if plans else [sandbox.private_writes(), reached, hint]
    headline = "\n".join(filter(None, [headline, *notes]))
    if changed := ctx.recorder.files_changed(call):
        return "\n".join([headline, output.text.removesuffix("\n"), changed]), output.end
    return f"{headline}\n{output.text}", output.end


async def confirm(ctx: Context, call: Call, *, hurry: bool = False) -> Ended:
    """Waits, for a bounded time, until a command that was told to stop is seen gone."""
    if live := ctx.in_flight.commands.get(call.id):
        tried_before = live.process.ended.done()
        ended = await asyncio.shield(live.process.ended)
        if ended.confirmed_at is not None or not tried_before:
            return ended
    return await ctx.in_flight.shell.recover(call.id, hurry=hurry)


def fail_to_start(ctx: Context, call: Call, error: CallError) -> None:
    with ctx.thread.write() as tx:
        calls.close(tx, call.id, CallState.FAILED, str(error))
