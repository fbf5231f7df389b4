"""Jobs: notices their ends, tells the model once, and stops them when their owner leaves."""

from ...domain.causes import Cause, CauseCode
from ...domain.errors import CallError
from ...domain.records import MAIN, Call
from ...domain.states import Action, CallState, JobKind, OwnerMode, RunState
from ...ledger import calls, inbox, requests, runs
from ...ledger.owned import OwnedThread
from ...ledger.store import Tx
from ...tools.builtin import Shell
from ..context import Context
from . import commands

_WORTH_WAKING = (
    CauseCode.TIMEOUT,
    CauseCode.INTERRUPTED_BY_USER,
    CauseCode.MODEL_ERROR,
    CauseCode.OUTPUT_LIMIT,
    CauseCode.SAFETY_STOP,
)


def find(thread: OwnedThread, job: str, *, any_command: bool = False) -> Call:
    call = calls.find(thread.db, job.strip())
    if call is None or call.thread != thread.id or not (call.job or (any_command and call.tool == Shell.name)):
        running = ", ".join(one.id for one in thread.facts().in_flight if one.job)
        raise CallError(f"There is no job {job[:80]!r}. " + (f"Running: {running}." if running else "None is running."))
    return call


def close_ended(ctx: Context) -> None:
    """Starts the closing of each job that has ended. Those of a stopping run are the `cancel` node's."""
    for call in ctx.thread.facts().in_flight:
        if call.action is not Action.SHELL or call.job is None or call.id in ctx.in_flight.closing:
            continue
        live = ctx.in_flight.commands.get(call.id)
        shell_done = live and live.process.exited.done() and not live.cause and call.state is CallState.RUNNING
        if live and not live.process.ended.done() and not (shell_done and live.process.exited.result().left_children):
            continue
        if ctx.thread.run_of(call).state is not RunState.STOPPING:
            ctx.in_flight.closing.add(call.id)
            ctx.in_flight.spawn(_close(ctx, call)).add_done_callback(lambda _, job=call.id: _closed(ctx, job))


def _closed(ctx: Context, job: str) -> None:
    ctx.in_flight.closing.discard(job)
    ctx.thread.wakeup.notify()


async def _close(ctx: Context, call: Call) -> None:
    live = ctx.in_flight.commands.get(call.id)
    if live and not live.process.ended.done():
        await commands.record_changes(ctx, call)
        exited = live.process.exited.result()
        text, _ = commands.report(ctx, call, f"{commands.describe_exit(exited)} Processes that it started go on.")
        with ctx.thread.write() as tx:
            if calls.leave_behind(tx, call.id, text, commands.status_of(exited)):
                notify_ended(tx, call, CallState.DONE, text, wakes=True)
        return
    ended = await commands.confirm(ctx, call)
    cause = live.cause if live else Cause.of(CauseCode.WORKER_LOST)
    if cause is None and ended.exit and ended.exit.signal:  # another process stops the jobs of an owner that is frozen
        cause = calls.get(ctx.db, call.id).stop
    if ended.confirmed_at is None and ctx.thread.run_of(call).state is RunState.RUNNING:
        commands.cancel_run_of(ctx, call, cause)
        return
    await commands.record_changes(ctx, call)
    state, headline = commands.verdict(ended.exit, cause, timed_out=bool(live and live.timed_out))
    if live is None:
        state, headline = CallState.OUTCOME_UNKNOWN, Cause.of(CauseCode.WORKER_LOST).text
    if call.job is JobKind.LEFT_BEHIND:
        state, headline = CallState.DONE, describe_left_behind(cause)
    if ended.confirmed_at is None:
        left = ", ".join(f"{survivor.pid} ({survivor.command})" for survivor in ended.survivors)
        state, headline = CallState.OUTCOME_UNKNOWN, f"Its stop could not be confirmed. Still running: {left}"
    text, _ = commands.report(ctx, call, headline)
    status = commands.status_of(ended.exit) if ended.exit and state is CallState.DONE else None
    with ctx.thread.write() as tx:
        end(tx, call, state, text, cause, status)
    ctx.in_flight.release(call.id)


def describe_left_behind(cause: Cause | None) -> str:
    return f"The processes that it left behind {'were stopped. ' + cause.for_model() if cause else 'have ended.'}"


def end(tx: Tx, call: Call, state: CallState, text: str, cause: Cause | None, exit_status: int | None = None) -> None:
    if calls.end_job(tx, call.id, state, text, cause=cause, exit_status=exit_status):
        expected = cause is None or cause.code in _WORTH_WAKING
        notify_ended(tx, call, state, text, wakes=expected and call.job is not JobKind.LEFT_BEHIND)


def notify_ended(tx: Tx, call: Call, state: CallState, text: str, *, wakes: bool) -> None:
    """A job's end never asks the model again after a run that failed or was stopped."""
    wakes = wakes and runs.state(tx.db, tx.run) in (RunState.RUNNING, RunState.COMPLETED)
    told = f"Job {call.id} ({call.title}) has ended.\n{calls.result_text(state, text)}"
    inbox.notify(tx, told, run=call.run, agent=requests.recipient(tx.db, call.agent), about=call.id, wakes=wakes)


def awaited(ctx: Context, run: str, agent: str) -> list[Call]:
    """The jobs that keep an agent that has answered from ending. A sub-agent cannot outlive its run."""

    in_chat = ctx.mode is OwnerMode.UNTIL_CLOSED

    def counts(call: Call) -> bool:
        if call.action is Action.DELEGATE:
            return in_chat or call.job is JobKind.MOVED
        return call.job is JobKind.MOVED and (agent != MAIN or not in_chat)

    mine = [call for call in ctx.thread.facts().in_flight if (call.run, call.agent) == (run, agent)]
    return [call for call in mine if call.job and counts(call)]


def ask_to_stop(ctx: Context, jobs: list[Call], cause: Cause) -> None:
    with ctx.thread.write() as tx:
        for job in jobs:
            requests.withdraw(tx, job.run, calls.ask_to_stop(tx, job.id, cause))
    ctx.thread.wakeup.notify()


async def stop(ctx: Context, jobs: list[Call], cause: Cause) -> None:
    """Stops the jobs. Returns when they are closed, or when their run is stopping and will close them."""

    def settled(job: Call) -> bool:
        return not calls.get(ctx.db, job.id).in_flight or ctx.thread.run_of(job).state is RunState.STOPPING

    if jobs:
        ask_to_stop(ctx, jobs, cause)
        await ctx.thread.until(lambda: all(map(settled, jobs)))
