"""How an agent ends. The main agent's end is its run's; a sub-agent's is the result of the call that started it."""

from ..domain.causes import Cause, CauseCode
from ..domain.records import MAIN
from ..domain.states import Action, CallState
from ..domain.text import some_of
from ..ledger import calls, effects, fences, inbox, lifecycle, messages, requests, seen
from .context import Context
from .shell import jobs


async def stop_sub_agents(ctx: Context, agent: str, why: str) -> None:
    below = [c for c in ctx.thread.facts().in_flight if c.agent == agent and c.action is Action.DELEGATE]
    await jobs.stop(ctx, below, Cause.of(CauseCode.STOPPED_BY_MODEL, why))


async def answer(ctx: Context, run: str, agent: str) -> None:
    """Ends the agent with its answer, unless a stop or a new message came first."""
    await stop_sub_agents(ctx, agent, "the agent that started it gave its answer")
    if agent == MAIN:
        with ctx.thread.write() as tx:
            lifecycle.complete(tx, run)
    elif not ctx.thread.fresh_facts(agent).has_news:
        close_sub_agent(ctx, agent, CallState.DONE, messages.last_answer(ctx.db, ctx.thread.id, agent), None)


async def fail(ctx: Context, run: str, agent: str, code: CauseCode, reason: str | None = None) -> None:
    """Ends the agent as failed, unless a stop came first."""
    cause = Cause.of(code, reason)
    await stop_sub_agents(ctx, agent, "the agent that started it failed")
    if agent == MAIN:
        with ctx.thread.write() as tx:
            lifecycle.fail(tx, run, cause)
    else:
        if code is CauseCode.SAFETY_STOP:  # which ends the whole run, or the parent would ask for the same again
            ctx.safety_stops.pop(run, None)
            with ctx.thread.write() as tx:
                seen.add(tx, seen.SAFETY_STOP + run, reason or cause.text)
        close_sub_agent(ctx, agent, CallState.FAILED, f"The sub-agent failed. {cause.for_model()}", cause)


def safety_stop(ctx: Context, run: str) -> str | None:
    """The provider's words, if it has blocked one of the run's sub-agents."""
    if run not in ctx.safety_stops:
        ctx.safety_stops[run] = seen.find(ctx.db, ctx.thread.id, seen.SAFETY_STOP + run)
    return ctx.safety_stops[run]


def close_sub_agent(ctx: Context, agent: str, state: CallState, text: str, cause: Cause | None) -> None:
    with ctx.thread.write() as tx:
        call = calls.get(tx.db, agent)
        if ctx.thread.stopped():
            return
        text = "\n".join(part for part in (text, changed_by(ctx, agent)) if part)
        calls.skip_unstarted(tx, agent, cause.text if cause else "", cause)
        if call.job:
            jobs.end(tx, call, state, text, cause)
        else:
            fences.commit_result(tx, agent, ctx.thread.generation, state, text, cause=cause)
        inbox.redirect(tx, agent, requests.recipient(tx.db, call.agent))
    ctx.histories.pop(agent, None)


def changed_by(ctx: Context, agent: str) -> str:
    run = calls.get(ctx.db, agent).run
    team = {agent}
    for call in calls.of_run(ctx.db, run):
        if call.agent in team:
            team.add(call.id)
    paths = [e.name for e in effects.of_run(ctx.db, run) if team.intersection(e.calls)]
    return f"Changed by the sub-agent: {some_of(paths)}." if paths else ""
