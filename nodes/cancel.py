"""Finishes an accepted cancel: stops what is in flight, sees it gone, and gives every open call a truthful result."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..domain.causes import Cause, CauseCode
from ..domain.errors import StoreError
from ..domain.records import MAIN, Call, Run
from ..domain.states import Action, CallState, JobKind, Outcome
from ..domain.steps import Facts
from ..domain.tasks import start_thread
from ..effects import edits
from ..effects.snapshots import recorder
from ..ledger import calls, changes, effects, fences, operations, runs, stops
from ..shell.outcome import Ended
from . import endings
from .context import Context
from .shell import commands, jobs
from .tools import operations as remote

_WAIT_S = 3.0


async def cancel(ctx: Context, facts: Facts) -> None:
    run = facts.run
    if facts.agent != MAIN:
        await _end_sub_agent(ctx, facts.agent)
        return
    # Layer 2: the run stays `stopping` until everything in flight is seen gone.
    stopped = await _stop_work(ctx, run)
    if stopped.survivors:
        await _report_survivors(ctx, run, stopped)
        return
    with ctx.thread.write() as tx:
        stops.confirmed(tx, run.id)
    # Layer 3: each open call gets a truthful result, and one that came late is only evidence.
    await _close_calls(ctx, run, stopped)
    _note_scope(ctx, run, stopped)
    # Layer 4: if anything has changed, this opens a review.
    with ctx.thread.write() as tx:
        stops.close(tx, run.id)
    ctx.histories.clear()


async def _end_sub_agent(ctx: Context, agent: str) -> None:
    """For a sub-agent that is stopped alone. When the whole run stops, the main agent closes everything."""
    thread = ctx.thread
    await thread.until(lambda: thread.stopped() or not any(call.agent == agent for call in thread.facts().in_flight))
    if (call := thread.facts().call(agent)) and call.stop:
        endings.close_sub_agent(ctx, agent, *commands.verdict(None, call.stop), call.stop)


@dataclass
class _Stopped:
    survivors: list[str] = field(default_factory=list[str])
    notes: list[str] = field(default_factory=list[str])
    has_running_code: bool = False
    """A survivor is code in this process: a write, a sub-agent or a Python tool."""
    gone_at: float | None = None
    """The latest that a dead owner's calls can have written. 0 if no change can be attributed to them."""
    ended: list[Ended] = field(default_factory=list[Ended])

    def add_running_code(self, name: str) -> None:
        self.survivors.append(f"{name}, which has not returned")
        self.has_running_code = True


def _in_flight(ctx: Context, run: Run) -> list[Call]:
    return [call for call in ctx.thread.facts().in_flight if call.run == run.id]


async def _stop_work(ctx: Context, run: Run) -> _Stopped:
    """Layer 2: stops all work in flight. Each wait has a limit, and what still runs after it is a survivor."""
    commands.signal_stops(ctx)
    with ctx.thread.write() as tx:
        stops.requested(tx, run.id, time.time())
    stopped = _Stopped()
    # A sub-agent may be between a dispatch and a start, so it has to end before the commands are counted.
    waiting = {f"sub-agent {agent}": task for agent, task in ctx.in_flight.agents.items()} | ctx.in_flight.writing
    await ctx.thread.until(
        lambda: all(task.done() for task in waiting.values()), timeout=ctx.settings.grace_s + _WAIT_S
    )
    for name in [name for name, task in waiting.items() if not task.done()]:
        stopped.add_running_code(name)
    commands.signal_stops(ctx)
    await asyncio.gather(*(_confirm(ctx, run, call, stopped) for call in _in_flight(ctx, run)))
    ctx.in_flight.stop_waits_for_code = stopped.has_running_code
    return stopped


async def _confirm(ctx: Context, run: Run, call: Call, stopped: _Stopped) -> None:
    if call.action is Action.REMOTE and not await remote.stop(ctx, call):
        stopped.add_running_code(f"the tool {call.tool} (call {call.id})")
    if call.action is Action.REMOTE and call.lost:
        stopped.gone_at = stopped.gone_at or 0  # nobody saw when it died with its owner
    if call.action is not Action.SHELL:
        return
    ended = await commands.confirm(ctx, call, hurry=run.hurry)
    stopped.ended.append(ended)
    stopped.notes += [ended.caveat] if ended.caveat else []
    if ended.confirmed_at is None:
        named = [f"pid {survivor.pid}: {survivor.command}" for survivor in ended.survivors]
        stopped.survivors += named or [f"the processes of call {call.id}"]
    elif call.lost:
        stopped.gone_at = max(stopped.gone_at or 0, recorder.last_write(ended))


async def _report_survivors(ctx: Context, run: Run, stopped: _Stopped) -> None:
    """Lists what has changed so far too, so that a run which is then abandoned can still be reviewed."""
    with suppress(TimeoutError):  # what does not return may be the disk
        async with asyncio.timeout(_WAIT_S):
            await ctx.recorder.record()
    with ctx.thread.write() as tx:
        stops.unconfirmed(tx, run.id, stopped.survivors)


async def _close_calls(ctx: Context, run: Run, stopped: _Stopped) -> None:
    """Records what the stopped calls left behind, then closes them, innermost first."""
    cause = run.cause or Cause.of(CauseCode.NO_CAUSE)
    await ctx.thread.until(lambda: not ctx.in_flight.closing)
    await _settle_edits(ctx, run, cause)
    only_commands = len(stopped.ended) == len(_in_flight(ctx, run))  # no record says when a tool last wrote
    unwatched = recorder.unwatched_since(stopped.ended) if only_commands else None
    await commands.record_changes(ctx, gone_at=unwatched if stopped.gone_at is None else stopped.gone_at)
    for call in reversed(_in_flight(ctx, run)):
        state, text = await _final_result(ctx, call, cause)
        text = ctx.settings.masked(text)
        with ctx.thread.write() as tx:
            if call.answered:
                jobs.end(tx, call, state, text, cause)
            else:
                calls.close(tx, call.id, state, text, cause=cause)
        ctx.in_flight.release(call.id)


async def _final_result(ctx: Context, call: Call, cause: Cause) -> tuple[CallState, str]:
    if call.action is Action.REMOTE and not calls.late_result(ctx.db, call.id):
        state, text = await remote.conclude(ctx, call, cause)
        if state is not CallState.DONE:
            return state, "\n".join(part for part in (text, ctx.recorder.files_changed(call)) if part)
        ctx.thread.commit(call, state, text)
    live = ctx.in_flight.commands.get(call.id)
    if live and not live.cause and not call.answered:
        # It ended by itself, but after the cancel. The fence refuses the result, and keeps it as evidence.
        state, headline = commands.verdict(live.process.exited.result(), None)
        ctx.thread.commit(call, state, commands.report(ctx, call, headline)[0])
    if late := calls.late_result(ctx.db, call.id):
        if call.action is Action.READ:
            late = "(what it read was dropped)"
        return CallState.CANCELLED, f"{cause.for_model()}\nThe call ended just after that, with this result:\n{late}"
    state, headline = CallState.CANCELLED, f"Stopped partway. {cause.for_model()}"
    if call.lost:
        state, headline = CallState.OUTCOME_UNKNOWN, f"{Cause.of(CauseCode.WORKER_LOST).text} It was not run again."
    if call.action is Action.DELEGATE:
        return state, f"{headline}\n{endings.changed_by(ctx, call.id)}".strip()
    if call.action is not Action.SHELL:
        return state, headline
    if call.job is JobKind.LEFT_BEHIND:
        state, headline = CallState.DONE, jobs.describe_left_behind(cause)
    elif live and not live.cause:
        state, headline = commands.verdict(live.process.exited.result(), None)
    return state, commands.report(ctx, call, headline)[0]


async def _settle_edits(ctx: Context, run: Run, cause: Cause) -> None:
    """Finds out which edits were made of those in flight at a crash, and takes back one that is half made."""
    writes = [call for call in _in_flight(ctx, run) if call.action is Action.WRITE and not call.drafted]
    unfinished = [c for c in writes if not calls.late_result(ctx.db, c.id)]
    proposals = {call.id: proposal for call in unfinished if (proposal := changes.proposal(ctx.db, call.id))}
    if not proposals:
        return
    try:
        found = await start_thread(
            lambda: edits.apply(
                Path(run.workspace),
                ctx.recorder.blobs,
                list(proposals.values()),
                after_crash=True,
                stopped=lambda: True,
            )
        )
    except (OSError, StoreError):
        with ctx.thread.write() as tx:
            for call_id in proposals:
                calls.mark_lost(tx, call_id)
        return
    with ctx.thread.write() as tx:
        for call_id, proposal in proposals.items():
            its, why_not = edits.outcome(proposal, found)
            effects.record(tx, run.id, ctx.recorder.steps(call_id, its, found.doubts))
            if why_not:
                state = CallState.OUTCOME_UNKNOWN if any(map(found.doubts, its)) else CallState.CANCELLED
                calls.close(tx, call_id, state, f"{cause.for_model()} {why_not}", cause=cause)
            else:
                fences.commit_result(tx, call_id, ctx.thread.generation, CallState.DONE, proposal.summary)


def _note_scope(ctx: Context, run: Run, stopped: _Stopped) -> None:
    """Adds notes to the receipt about what was not checked."""
    unknown = [one for one in operations.of_run(ctx.db, run.id) if one.outcome is Outcome.UNKNOWN]
    notes = [*stopped.notes, *(f"Remote work may go on: {one.note} has no confirmed outcome." for one in unknown)]
    with ctx.thread.write() as tx:
        runs.add_notes(tx, run.id, [*notes, *_scope(ctx, run)])


def _scope(ctx: Context, run: Run) -> list[str]:
    started = [call for call in calls.of_run(ctx.db, run.id) if call.started_at]
    commands = [call for call in started if call.action is Action.SHELL]
    if not commands:
        return []
    if not all(call.confinement for call in commands) or any(call.action is Action.REMOTE for call in started):
        return ["Only the workspace was checked: what a command or tool did outside it is not listed."]
    if any(call.networked for call in commands):
        return ["Commands ran in the sandbox, but could use the network: what they did there is not listed."]
    if all(call.drafted for call in commands):
        return ["Commands ran in the draft, so they changed nothing in the workspace or outside it."]
    return ["Commands ran in the sandbox, so the list of effects is complete, apart from what is named as not covered."]
