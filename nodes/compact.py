"""Replaces the older part of the model's view with a summary. The ledger keeps every message."""

from ..domain.errors import AbortedError, ModelError
from ..domain.events import Notice
from ..domain.records import MAIN, Run
from ..domain.states import Aftermath, Api, RunState
from ..domain.steps import Facts
from ..ledger import messages, threads
from ..model.endpoint import Endpoint
from . import endings
from .context import Context
from .plan import model_request, summary


async def compact(ctx: Context, facts: Facts) -> None:
    """Also runs between runs, when the user asks."""
    in_run = facts.state is RunState.RUNNING
    if facts.run.aftermath is Aftermath.ROLL_BACK:
        ctx.histories.clear()
    try:
        await _compact(ctx, facts.run, facts.agent, in_run=in_run)
    except AbortedError:
        pass
    except ModelError as error:
        if in_run:
            await endings.fail(ctx, facts.run.id, facts.agent, error.cause_code, error.text)
        else:
            ctx.thread.say(f"The conversation could not be compacted. {error}")
    with ctx.thread.write() as tx:
        threads.set_compact(tx, False, facts.agent)


async def _compact(ctx: Context, run: Run, agent: str, *, in_run: bool) -> None:
    def unwanted() -> bool:
        return ctx.thread.stopped(agent) if in_run else not ctx.thread.facts().compact

    def admit() -> None:
        if in_run:
            ctx.thread.admit(run.id, agent)
        elif not ctx.thread.fresh_facts().compact:
            raise AbortedError

    history = await model_request.sized_history(ctx, agent, unwanted)
    refused = bool(history.overflows)
    if not (count := summary.cut(history, refused=refused)):
        ctx.thread.say("There is nothing to compact yet.")
        return
    ctx.thread.say("Compacting the conversation.")
    limit, before, covers = summary.usable_tokens(history, refused=refused), history.tokens, history.numbers[count - 1]
    replaced, model = history.messages[:count], await ctx.provider.model()
    listener = model_request.listener(ctx, run, admit)

    async def write() -> str | None:
        # Without a cache, a shortened transcript costs less. Over Chat Completions, only the usage shows a cache.
        is_cached = isinstance(model, Endpoint) and (model.api is not Api.CHAT or run.usage.cached_tokens > 0)
        if is_cached and not refused and history.tokens + history.overhead < limit:
            prompt = await model_request.next_prompt(ctx, run, agent, history)
            if ctx.response_format and agent == MAIN:
                prompt = ctx.response_format.extended(prompt)
            if text := await summary.summarise_from_cache(model, listener, prompt):
                return text
        return await summary.summarise(model, listener, replaced, limit)

    written = await ctx.thread.run_cancellable(unwanted, write())
    said = messages.user_statements(ctx.db, ctx.thread.id, agent, covers)
    text = summary.as_message(written, replaced, list(map(history.with_attachments_masked, said)), limit)
    del ctx.histories[agent]  # until the ledger holds the summary too
    history.replace_start(count, covers, text)
    with ctx.thread.write() as tx:
        messages.add(tx, run.id, agent, "summary", text, covers=covers)
        if agent == MAIN:
            tx.context_tokens = history.tokens + max(history.overhead, 0)
        if written is None:
            tx.emit(Notice(text="The model gave no whole summary, so an extract of the conversation is used."))
        tx.emit(Notice(text=f"Compacted {count} messages: about {before:,} tokens became {history.tokens:,}."))
    ctx.histories[agent] = history
