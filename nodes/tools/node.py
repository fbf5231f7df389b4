"""Carries out reads, jobs, waits, sub-agents and remote calls."""

from ...domain.errors import CallError
from ...domain.states import Action, CallState, JobKind
from ...domain.steps import Facts
from ...ledger import fences, messages, tool_questions
from ...ledger.owned import OwnedThread
from ...tools.builtin import SubAgent
from ...tools.schema import validated
from ..context import Context
from ..pregel import resumed_with
from ..shell import commands
from .job import job
from .operations import launch, wait_for_result
from .read import read
from .wait import wait


async def tools(ctx: Context, facts: Facts) -> None:
    match facts.stage[0].action:
        case Action.READ:
            await read(ctx, facts)
        case Action.JOB:
            await job(ctx, facts)
        case Action.WAIT:
            await wait(ctx.thread, facts)
        case Action.DELEGATE:
            await _delegate(ctx.thread, facts)
        case _:
            await _remote(ctx, facts)


async def _delegate(thread: OwnedThread, facts: Facts) -> None:
    """Hands a task to a sub-agent. The owner drives it through this same graph, with a history of its own."""
    call = facts.stage[0]
    tool = validated(SubAgent, call.tool, call.args)
    if call.state is CallState.PROPOSED:
        with thread.write() as tx:
            if not fences.dispatch(tx, [call.id], thread.generation):
                return
            messages.add(tx, call.run, call.id, "user", tool.task)
    thread.wakeup.notify()  # the owner starts each sub-agent that is in flight
    if not tool.background:
        await thread.until(lambda: (now := thread.call(call)).answered or now.wants_background or thread.stopped())
    if not thread.call(call).answered:
        text = f"The sub-agent works as job {call.id}. You will be told when it ends; call wait to block until then."
        thread.commit(call, CallState.RUNNING, text, job=JobKind.ASKED if tool.background else JobKind.MOVED)


async def _remote(ctx: Context, facts: Facts) -> None:
    """Calls one of the user's own tools, or an MCP server's."""
    call = facts.stage[0]
    try:
        if call.state is CallState.PROPOSED:  # a call that was dispatched starts again only after an answer
            answers = tool_questions.answers(ctx.db, call)
            with resumed_with([*answers]):
                await launch(ctx, facts.run, call, answers)
    except CallError as error:
        commands.fail_to_start(ctx, call, error)
    if ctx.thread.call(call).in_flight:
        await wait_for_result(ctx, call)
