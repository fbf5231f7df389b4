"""Asks the model what to do next."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.causes import CauseCode
from ..domain.errors import AbortedError, ContextOverflowError, ModelError
from ..domain.events import Notice
from ..domain.messages import Reply
from ..domain.records import MAIN
from ..ledger import calls, inbox, messages, runs, threads
from ..work import asking, endings, summary
from ..work.context import Context
from .state import State

Next = Command[Literal["stage", "finish", "compact", "plan", "pause", "cancel", "__end__"]]


async def plan(state: State, runtime: Runtime[Context]) -> Next:
    ctx, agent = runtime.context, state["agent"]
    if calls.unanswered(ctx.db, ctx.thread, agent):
        return Command(goto="stage")
    if detour := ctx.detour(state["run"], agent):
        return Command(goto=detour)
    if inbox.is_due(ctx.db, ctx.thread, agent):
        with ctx.write() as tx:
            if ctx.stopped(state["run"], agent):  # a message that has just stopped this run belongs to the next
                return Command(goto="cancel")
            inbox.deliver(tx, state["run"], agent)
    if not messages.awaits_reply(ctx.db, ctx.thread, agent):
        return Command(goto="finish")

    run, limit, overflows = runs.get(ctx.db, state["run"]), ctx.settings.context_tokens, state.get("overflows", 0)
    if run.usage.requests >= ctx.settings.max_steps:
        reason = f"INTERLOCK_MAX_STEPS is {ctx.settings.max_steps}"
        return Command(goto=await endings.fail(ctx, run.id, agent, CauseCode.STEP_LIMIT, reason))
    history = asking.history(ctx, agent)
    if summary.is_full(history, limit) or (agent == MAIN and threads.get(ctx.db, ctx.thread).compact):
        return Command(goto="compact")
    try:
        reply = await asking.ask(ctx, run, agent)
    except AbortedError:
        return Command(goto="plan")
    except ModelError as error:
        if isinstance(error, ContextOverflowError) and overflows < 2 and summary.cut(history, limit, desperate=True):
            return Command(goto="compact", update={"overflows": overflows + 1})
        return Command(goto=await endings.fail(ctx, run.id, agent, CauseCode.MODEL_ERROR, str(error)))

    if not _record(ctx, state, reply):
        return Command(goto="cancel")
    return Command(goto="stage" if reply.calls else "finish", update={"overflows": 0} if overflows else None)


def _record(ctx: Context, state: State, reply: Reply) -> bool:
    history = ctx.histories[state["agent"]]
    if reply.usage.input_tokens:
        history.overhead = max(reply.usage.input_tokens - history.tokens, -history.tokens // 3)
    with ctx.write() as tx:
        if not messages.add_reply(tx, state["run"], state["agent"], ctx.generation, reply):
            return False
        if state["agent"] == MAIN:
            threads.set_context_tokens(tx, history.tokens + history.overhead + reply.usage.output_tokens)
        if reply.cut_off and not reply.calls:
            tx.emit(Notice(text="The model's output limit cut this answer short."))
    return True
