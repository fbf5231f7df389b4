"""Builds a request for the model, and sends it inside the fence."""

from ..domain.errors import AbortedError
from ..domain.events import ReplyDropped, Retrying, TextDelta
from ..domain.messages import Listener, Prompt, Reply
from ..domain.records import MAIN, Run
from ..ledger import fences, inbox, messages
from ..tools.prompt import SUB_AGENT, system_prompt
from ..tools.skills import skill_problems
from .bell import in_thread
from .context import Context
from .history import History


def history(ctx: Context, agent: str) -> History:
    if agent not in ctx.histories:
        ctx.histories[agent] = History(ctx.db, ctx.thread, agent, ctx.settings.context_tokens)
    ctx.histories[agent].refresh()
    return ctx.histories[agent]


async def prompt(ctx: Context, run: Run, agent: str) -> Prompt:
    system = messages.system_prompt(ctx.db, ctx.thread, run.id)
    if system is None:
        system = ctx.settings.masked(await in_thread(lambda _: system_prompt(ctx.bounds(run), ctx.options)))
        problems = await in_thread(lambda _: skill_problems(ctx.bounds(run)))
        with ctx.write() as tx:
            messages.keep_system_prompt(tx, run.id, system)
        ctx.say_once(*problems)
    tools = (await ctx.toolbox(run, agent)).specs()
    return Prompt(system if agent == MAIN else system + SUB_AGENT, history(ctx, agent).messages, tools)


async def ask(ctx: Context, run: Run, agent: str) -> Reply:
    """Raises `AbortedError` when a stop or a steering message made the request pointless."""

    def admit() -> None:
        if not fences.admits(ctx.db, run.id, agent, ctx.generation):
            raise AbortedError

    def retrying(attempt: int, delay_s: float, why: str) -> None:
        with ctx.write() as tx:
            tx.emit(Retrying(attempt=attempt, delay_s=delay_s, why=why))

    async def send() -> Reply:
        listener = Listener(
            admit=admit,
            text=lambda text: ctx.show(TextDelta(run=run.id, agent=agent, text=text)),
            reasoning=lambda text: ctx.show(TextDelta(run=run.id, agent=agent, text=text, reasoning=True)),
            retrying=retrying,
        )
        request = await prompt(ctx, run, agent)
        return await (await ctx.supplies.model()).reply(request, listener)

    try:
        return await ctx.unless(
            lambda: ctx.stopped(run.id, agent) or inbox.has_steer(ctx.db, ctx.thread, agent), send()
        )
    except BaseException:
        ctx.show(ReplyDropped(run=run.id, agent=agent))
        raise
