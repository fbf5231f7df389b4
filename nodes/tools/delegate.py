"""Hands a task to a sub-agent. The owner drives it through this same graph, with a history of its own."""

from ...domain.states import CallState, JobKind
from ...domain.steps import Facts
from ...ledger import fences, messages
from ...ledger.owned import OwnedThread
from ...tools.builtin import SubAgent
from ...tools.schema import validated


async def delegate(thread: OwnedThread, facts: Facts) -> None:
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
