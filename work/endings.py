"""How an agent ends. The main agent's end is its run's; a sub-agent's is the result of the call that started it."""

from typing import Literal

from ..domain.causes import Cause, CauseCode
from ..domain.records import MAIN
from ..domain.states import Action, CallState
from ..domain.text import some_of
from ..ledger import calls, effects, fences, inbox, lifecycle, messages, requests
from . import jobs
from .context import Context


async def _stop_sub_agents(ctx: Context, agent: str, why: str) -> None:
    below = [c for c in calls.in_flight(ctx.db, ctx.thread) if c.agent == agent and c.action is Action.DELEGATE]
    await jobs.stop(ctx, below, Cause.of(CauseCode.STOPPED_BY_MODEL, why))


async def answer(ctx: Context, run: str, agent: str) -> bool:
    """False if a stop came first, or something has arrived that the agent should hear."""
    await _stop_sub_agents(ctx, agent, "the agent that started it gave its answer")
    if agent == MAIN:
        with ctx.write() as tx:
            return lifecycle.complete(tx, run)
    if inbox.has_news(ctx.db, ctx.thread, agent):
        return False
    return close_sub_agent(ctx, agent, CallState.DONE, messages.last_answer(ctx.db, ctx.thread, agent), None)


async def fail(
    ctx: Context, run: str, agent: str, code: CauseCode, reason: str | None = None
) -> Literal["__end__", "cancel"]:
    """Returns where to go next: to `cancel`, if a stop came first."""
    cause = Cause.of(code, reason)
    await _stop_sub_agents(ctx, agent, "the agent that started it failed")
    if agent == MAIN:
        with ctx.write() as tx:
            failed = lifecycle.fail(tx, run, cause)
    else:
        failed = close_sub_agent(ctx, agent, CallState.FAILED, f"The sub-agent failed. {cause.for_model()}", cause)
    return "__end__" if failed else "cancel"


def close_sub_agent(ctx: Context, agent: str, state: CallState, text: str, cause: Cause | None) -> bool:
    with ctx.write() as tx:
        call = calls.get(tx.db, agent)
        if ctx.stopped(call.run, MAIN):
            return False
        text = "\n".join(part for part in (text, changed_by(ctx, agent)) if part)
        calls.skip_unstarted(tx, agent, cause.text if cause else "", cause)
        if call.job:
            jobs.end(tx, call, state, text, cause)
        else:
            fences.commit_result(tx, agent, ctx.generation, state, text, cause=cause)
        inbox.redirect(tx, agent, requests.listener(tx.db, call.agent))
    ctx.histories.pop(agent, None)
    return True


def changed_by(ctx: Context, agent: str) -> str:
    run = calls.get(ctx.db, agent).run
    team = {agent}
    for call in calls.of_run(ctx.db, run):
        if call.agent in team:
            team.add(call.id)
    paths = [e.path or f"remote: {e.note}" for e in effects.of_run(ctx.db, run) if team.intersection(e.calls)]
    return f"Changed by the sub-agent: {some_of(paths)}." if paths else ""
