"""Looks at a job or at any command's output, types into a job, or stops one."""

import asyncio

from ...domain.causes import Cause, CauseCode
from ...domain.errors import CallError
from ...domain.records import Call
from ...domain.states import Action, CallState
from ...domain.steps import Facts
from ...domain.tasks import start_thread
from ...ledger import calls, inbox
from ...tools.builtin import JobInput, JobOutput, JobStop, Shell
from ...tools.toolbox import arguments
from ..context import Context
from ..shell import commands, jobs, printed

_ECHO_S, _QUIET_S = 1.0, 0.15


async def job(ctx: Context, facts: Facts) -> None:
    call = facts.stage[0]
    if call.state is CallState.RUNNING and call.tool == JobInput.name:
        ctx.thread.commit(call, CallState.OUTCOME_UNKNOWN, "The text may or may not have reached the job.")
    elif ctx.thread.dispatch(call):
        try:
            ctx.thread.commit(call, CallState.DONE, await _act(ctx, call))
        except CallError as error:
            ctx.thread.commit(call, CallState.FAILED, str(error))


async def _act(ctx: Context, call: Call) -> str:
    target = jobs.find(ctx.thread, call.args["job"], any_command=call.tool == JobOutput.name)
    match tool := arguments(call):
        case JobStop() if target.id in [above.id for above in calls.lineage(ctx.db, call.agent)]:
            raise CallError("That job is you. Give your answer instead.")
        case JobStop() if target.in_flight:
            await jobs.stop(ctx, [target], Cause.of(CauseCode.STOPPED_BY_MODEL))
        case JobOutput() if target.tool == Shell.name and (not target.job or tool.offset is not None or tool.limit):
            return await start_thread(lambda: printed.page(ctx, target, tool.offset, tool.limit))
        case JobInput():
            await _type(ctx, target, tool.text)
        case _:
            pass
    return _look(ctx, calls.get(ctx.db, target.id))


async def _type(ctx: Context, target: Call, text: str) -> None:
    if (live := ctx.in_flight.commands.get(target.id)) is None:
        raise CallError(f"Job {target.id} has ended, or is not a command, so it takes no input.")
    await live.process.write(text)
    # Give it a moment to answer, so that the model need not ask again just to see the reply.
    deadline, seen = asyncio.get_running_loop().time() + _ECHO_S, -1
    while (
        seen != (seen := ctx.in_flight.shell.output(target.id, limit=100).end)
        and asyncio.get_running_loop().time() < deadline
    ):
        if await ctx.thread.until(lambda: not calls.get(ctx.db, target.id).in_flight, timeout=_QUIET_S):
            return


def _look(ctx: Context, target: Call) -> str:
    with ctx.thread.write() as tx:
        if not target.in_flight:
            inbox.drop_notices(tx, about=target.id)  # this result tells the model, so nothing else need
            return f"Job {target.id} has ended.\n{calls.result(tx.db, target.id)}"
        if target.action is Action.DELEGATE:
            return f"Job {target.id}, a sub-agent, is still working."
        text, length = commands.report(ctx, target, f"Job {target.id} is still running.")
        calls.set_output_read(tx, target.id, length)
    return text
