"""Asks the model what to do next."""

from ...domain.advice import Advised
from ...domain.causes import CauseCode
from ...domain.errors import AbortedError, ContextOverflowError, ModelError
from ...domain.events import Notice
from ...domain.messages import Prompt, Reply, UserMessage
from ...domain.records import MAIN, Run
from ...domain.steps import Facts
from ...ledger import inbox, messages, threads
from ...ledger.owned import OwnedThread
from ...tools.aliases import with_own_names
from .. import endings
from ..context import Context
from . import model_request, reply_checks, summary
from .history import History, tokens_of

_MAX_OVERFLOWS = 3
"""How many compactions in a row may answer a refusal of the history as too long."""


async def plan(ctx: Context, facts: Facts) -> None:
    thread, run, agent = ctx.thread, facts.run, facts.agent
    if facts.has_inbox:
        with thread.write() as tx:
            if thread.stopped(agent):  # a message that has just stopped this run belongs to the next
                return
            inbox.deliver(tx, run.id, agent)
    try:
        history = await model_request.sized_history(ctx, agent, lambda: thread.stopped(agent))
        if cause := _limit_reached(ctx, run, history):
            await endings.fail(ctx, run.id, agent, *cause)
        elif summary.is_full(history):
            _ask_for_compaction(thread, agent)
        else:
            _warn_of_repeats(thread, facts, history)
            _record(thread, facts, history, *await model_request.ask(ctx, run, agent, history))
    except AbortedError:
        pass
    except ModelError as error:
        history, too_long = model_request.history(ctx, agent), isinstance(error, ContextOverflowError)
        if too_long and history.overflows < _MAX_OVERFLOWS and summary.cut(history, refused=True):
            history.overflows += 1
            _ask_for_compaction(thread, agent)
        else:
            history.overflows, advice = 0, _overflow_advice(history) if too_long else ""
            reason = Advised(error.text.cause + advice, *error.text.advice)
            await endings.fail(ctx, run.id, agent, error.cause_code, reason)


def _ask_for_compaction(thread: OwnedThread, agent: str) -> None:
    with thread.write() as tx:
        threads.set_compact(tx, True, agent)


def _warn_of_repeats(thread: OwnedThread, facts: Facts, history: History) -> None:
    if reply_checks.needs_repeat_warning(history):
        with thread.write() as tx:
            messages.add(tx, facts.run.id, facts.agent, "notice", reply_checks.REPEAT_WARNING)
            tx.emit(Notice(text="The model is repeating the same calls, and was warned."))
        history.refresh()


def _limit_reached(ctx: Context, run: Run, history: History) -> tuple[CauseCode, str] | None:
    if blocked := endings.safety_stop(ctx, run.id):
        return CauseCode.SAFETY_STOP, blocked
    if run.usage.requests >= ctx.settings.max_steps:
        return CauseCode.STEP_LIMIT, f"INTERLOCK_MAX_STEPS is {ctx.settings.max_steps}"
    if history.repeats >= reply_checks.FAIL_AT_REPEATS:
        return CauseCode.REPEATED_CALL, "It went on after a warning. Say what to do instead, or choose another model."
    if history.calls_as_text >= reply_checks.MAX_CALLS_AS_TEXT:
        history.calls_as_text = 0
        advice = "Choose a model that can call tools, and check that its server parses them (llama.cpp needs --jinja)."
        return CauseCode.CALL_AS_TEXT, advice
    return None


def _overflow_advice(history: History) -> str:
    longest = max((tokens_of(m) for m in history.messages if isinstance(m, UserMessage) and not m.is_notice), default=0)
    if longest < max(history.tokens / 2, 2000):
        return ""
    return f" One message alone has about {longest:,} tokens: put its text in a file, and name that in a new message."


def _record(thread: OwnedThread, facts: Facts, history: History, prompt: Prompt, reply: Reply) -> None:
    run, agent, history.overflows = facts.run.id, facts.agent, 0
    if dropped := reply_checks.dropped_prompt_warning(reply, prompt, history):
        thread.say_once(dropped, key=f"dropped prompt in {run}")
    elif reply.usage.input_tokens:
        history.overhead = max(reply.usage.input_tokens - history.tokens, -history.tokens // 3)
    with thread.write() as tx:
        if not messages.add_reply(tx, run, agent, thread.generation, with_own_names(reply, facts.run.workspace)):
            return
        if agent == MAIN:
            tx.context_tokens = history.tokens + history.overhead + reply.usage.output_tokens
        if reply.cut_off and not reply.calls:
            tx.emit(Notice(text="The model's output limit cut this answer short."))
        history.calls_as_text = history.calls_as_text + 1 if reply_checks.is_call_as_text(reply, prompt) else 0
        if history.calls_as_text:
            messages.add(tx, run, agent, "notice", reply_checks.TEXT_CALL_WARNING)
            tx.emit(Notice(text="The model wrote a tool call as text. It was not run, and the model was told so."))
