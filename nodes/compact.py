"""Replaces the older part of the model's view with a summary. The ledger keeps every message."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.causes import CauseCode
from ..domain.errors import AbortedError, ModelError
from ..domain.events import Notice
from ..domain.messages import Listener
from ..domain.records import MAIN
from ..ledger import calls, messages, runs, threads
from ..work import asking, endings, summary
from ..work.context import Context
from .state import State


async def compact(state: State, runtime: Runtime[Context]) -> Command[Literal["plan", "__end__"]]:
    """Also entered between runs, when the user asks."""
    ctx, agent = runtime.context, state["agent"]
    in_run = runs.is_active(ctx.db, state["run"])
    try:
        await _compact(ctx, state, in_run=in_run)
    except AbortedError:
        pass
    except ModelError as error:
        if in_run and await endings.fail(ctx, state["run"], agent, CauseCode.MODEL_ERROR, str(error)) == "__end__":
            in_run = False
        else:
            ctx.say(f"The conversation could not be compacted. {error}")
    if agent == MAIN:
        with ctx.write() as tx:
            threads.set_compact(tx, False)
    return Command(goto="plan" if in_run else "__end__")


async def _compact(ctx: Context, state: State, *, in_run: bool) -> None:
    run, agent, limit = runs.get(ctx.db, state["run"]), state["agent"], ctx.settings.context_tokens
    history = asking.history(ctx, agent)
    if not (count := summary.cut(history, limit, desperate=bool(state.get("overflows")))):
        ctx.say("There is nothing to compact yet.")
        return

    def unwanted() -> bool:
        return ctx.stopped(run.id, agent) if in_run else not threads.get(ctx.db, ctx.thread).compact

    def admit() -> None:
        if unwanted() or (in_run and ctx.detour(run.id, agent)):
            raise AbortedError

    ctx.say("Compacting the conversation.")
    replaced, model = history.messages[:count], await ctx.supplies.model()
    reply = await ctx.unless(unwanted, summary.summarise(model, Listener(admit=admit), replaced, limit))
    task = run.task if agent == MAIN else calls.get(ctx.db, agent).args["task"]
    with ctx.write() as tx:
        text = summary.as_message(reply, replaced, task if in_run else None, limit)
        messages.add(tx, run.id, agent, "summary", text, covers=history.numbers[count - 1])
        runs.add_usage(tx, run.id, reply.usage)
        del ctx.histories[agent]
        now = asking.history(ctx, agent).tokens
        if agent == MAIN:
            threads.set_context_tokens(tx, now + max(history.overhead, 0))
        tx.emit(Notice(text=f"Compacted {count} messages: about {history.tokens:,} tokens became {now:,}."))
