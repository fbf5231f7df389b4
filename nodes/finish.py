"""The model has answered. Ends the run, unless a job still runs, news has come in, or a draft needs approval."""

from ..domain.records import MAIN
from ..domain.steps import Facts
from . import endings
from .context import Context
from .draft import draft_approval
from .shell import jobs

LINGER_S = 30 * 60


async def finish(ctx: Context, facts: Facts) -> None:
    thread, run, agent = ctx.thread, facts.run.id, facts.agent

    def interrupted() -> bool:
        return thread.halted(agent) or thread.facts(agent).has_news

    if awaited := jobs.awaited(ctx, run, agent):
        names = ", ".join(f"{job.id} ({job.title})" for job in awaited)
        thread.say(f"Waiting for job {names} to end, for {LINGER_S // 60} minutes at most.")
        await thread.until(lambda: interrupted() or not jobs.awaited(ctx, run, agent), timeout=LINGER_S)
        if interrupted():
            return
    if agent == MAIN and facts.thread.draft:
        await endings.stop_sub_agents(ctx, agent, "the agent that started it gave its answer")
        if await draft_approval.offer_if_changed(ctx, thread.facts()):
            return
    await endings.answer(ctx, run, agent)
