"""Puts the model's question to the user, and waits for the answer unless the model chose to work on."""

from ..domain.records import Call, Request
from ..domain.states import CallState, RequestKind
from ..domain.steps import Facts
from ..ledger import calls, fences, inbox, requests
from ..ledger.owned import OwnedThread
from ..tools.builtin import AskUser, AskUserAsync
from ..tools.schema import validated
from .approve import wait_for
from .context import Context
from .shell.commands import interruption


async def ask(ctx: Context, facts: Facts) -> None:
    thread = ctx.thread
    call = facts.stage[0]
    tool = validated(AskUser if call.tool == AskUser.name else AskUserAsync, call.tool, call.args)
    # The question is opened together with the dispatch, so a second entry finds it and opens no other.
    with thread.write() as tx:
        if call.state is CallState.PROPOSED and fences.dispatch(tx, [call.id], thread.generation):
            requests.add(
                tx,
                call.run,
                RequestKind.QUESTION,
                agent=call.agent,
                about=[call.id],
                text=tool.question,
                options=tool.options,
                blocking=tool.wait,
            )
    if question := requests.asked_by(thread.db, thread.id, call.id):
        if tool.wait:
            await_answer(thread, call, question)
        else:
            thread.commit(call, CallState.DONE, f"Asked as question {question.id}. Its answer will follow: work on.")


def await_answer(thread: OwnedThread, call: Call, question: Request) -> None:
    wait_for(thread, question, call.agent)
    answer = requests.get(thread.db, question.id).answer
    if answer is not None:
        with thread.write() as tx:
            inbox.drop_notices(tx, about=question.id)
            fences.commit_result(tx, call.id, thread.generation, CallState.DONE, f"The user answered: {answer}")
    elif cause := calls.get(thread.db, call.id).stop:
        thread.commit(call, CallState.INTERRUPTED, interruption(cause), cause=cause)
    elif not thread.fresh_facts(call.agent).stopped:
        thread.commit(call, CallState.FAILED, f"Question {question.id} was withdrawn unanswered. Ask again if need be.")
