"""Starts a command under the guard, and waits for its end, for a stop, or for it to become a job."""

from ...domain.errors import CallError
from ...domain.states import CallState
from ...domain.steps import Facts
from ...ledger import requests
from ...tools.builtin import Shell
from ...tools.schema import validated
from .. import known_secrets
from ..context import Context
from . import access, commands


async def shell(ctx: Context, facts: Facts) -> None:
    call = facts.stage[0]
    command = validated(Shell, call.tool, call.args)
    # The rule may be newer than the approval.
    if call.state is CallState.PROPOSED and (cause := access.denial(ctx, facts.run, command)):
        with ctx.thread.write() as tx:
            requests.reject_calls(tx, [call], f"It was not carried out. {cause.for_model()}", cause)
        return
    try:
        if call.state is CallState.PROPOSED:  # a command that was dispatched is never started again
            await known_secrets.before_call(ctx, facts.run)
            await commands.launch(ctx, facts.run, call, command)
    except CallError as error:
        commands.fail_to_start(ctx, call, error)
    if ctx.thread.call(call).in_flight:
        await commands.wait_for_result(ctx, call, command)
