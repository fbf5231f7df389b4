"""Builds a request for the model, and sends it inside the fence."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...domain.events import ReplyDropped, Retrying, TextDelta
from ...domain.messages import KnowsContextSize, Listener, Prompt, Reply, Usage
from ...domain.records import MAIN, Run
from ...domain.states import Api, ApproveMode
from ...ledger import runs, threads
from .. import known_secrets
from ..context import Context
from . import prompt_context
from .history import History

_FITS_ANY_MODEL = 1500
"""The endpoint is not asked for its context size while the history has fewer tokens than this."""


def history(ctx: Context, agent: str, context_tokens: int | None = None) -> History:
    kept = ctx.histories.get(agent)
    if kept is None or context_tokens not in (None, kept.context_tokens):
        size = context_tokens or ctx.settings.context_tokens
        kept = ctx.histories[agent] = History(ctx.db, ctx.recorder.blobs, ctx.thread.id, agent, size, ctx.thread.masked)
    kept.refresh()
    return kept


async def sized_history(ctx: Context, agent: str, interrupted: Callable[[], bool]) -> History:
    """The history, fitted to the context size that the user has set, or else to the model's own."""
    await known_secrets.before_request(ctx, ctx.thread.facts(agent).run, interrupted)
    found = history(ctx, agent)
    if ctx.settings.context_tokens_given or found.tokens < _FITS_ANY_MODEL:
        return found
    model = await ctx.provider.model()
    known = isinstance(model, KnowsContextSize) and await ctx.thread.run_cancellable(
        interrupted, model.context_tokens()
    )
    size = known or ctx.settings.context_tokens
    return found if size == found.context_tokens else history(ctx, agent, size)


def listener(ctx: Context, run: Run, admit: Callable[[], None]) -> Listener:
    """Records what the user should know about a request."""

    def retrying(attempt: int, delay_s: float, why: str) -> None:
        with ctx.thread.write() as tx:
            tx.emit(Retrying(attempt=attempt, delay_s=delay_s, why=why))

    def switched(api: Api) -> None:
        with ctx.thread.write() as tx:
            thread = threads.get(tx.db, ctx.thread.id)
            threads.configure(tx, replace(thread.options, api=api), thread.workspace)

    def spent(usage: Usage) -> None:
        with ctx.thread.write() as tx:
            runs.add_usage(tx, run.id, usage)

    return Listener(admit=admit, retrying=retrying, notice=ctx.thread.say_once, switched=switched, spent=spent)


async def next_prompt(ctx: Context, run: Run, agent: str, history: History) -> Prompt:
    toolbox = await ctx.toolbox(run, agent)
    system = await prompt_context.prepare(ctx, run, agent, history, toolbox.instructions)
    # A sub-agent waits only for approvals. The main agent also waits while a draft, a plan or an answer is read.
    mode = ctx.approve_mode(run)
    may_wait = mode is not ApproveMode.ALL if agent == MAIN else mode in (ApproveMode.ASK, ApproveMode.EDITS)
    return Prompt(system, history.messages, toolbox.specs(), f"{ctx.thread.id}/{agent}", may_wait)


async def ask(ctx: Context, run: Run, agent: str, history: History) -> tuple[Prompt, Reply]:
    """Raises `AbortedError` when a stop or a steering message made the request pointless."""

    def show(text: str, *, reasoning: bool = False) -> None:
        ctx.thread.show(TextDelta(run=run.id, agent=agent, text=text, reasoning=reasoning))

    async def send() -> tuple[Prompt, Reply]:
        quiet = listener(ctx, run, lambda: ctx.thread.admit(run.id, agent))
        streaming = replace(quiet, text=show, reasoning=partial(show, reasoning=True))
        prompt = await next_prompt(ctx, run, agent, history)
        model = await ctx.provider.model()
        if ctx.response_format and agent == MAIN:
            return prompt, await ctx.response_format.reply(model, prompt, streaming)
        return prompt, await model.reply(prompt, streaming)

    try:
        return await ctx.thread.run_cancellable(
            lambda: ctx.thread.stopped(agent) or ctx.thread.facts(agent).has_steer, send()
        )
    except BaseException:
        ctx.thread.show(ReplyDropped(run=run.id, agent=agent))
        raise
