"""Calls one of the user's own tools, or an MCP server's."""

from ...domain.errors import CallError
from ...domain.states import CallState
from ...domain.steps import Facts
from ...ledger import tool_questions
from ..context import Context
from ..pregel import resumed_with
from ..shell import commands
from .operations import launch, wait_for_result


async def remote(ctx: Context, facts: Facts) -> None:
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
