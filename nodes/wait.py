"""Waits for a job or a question. Waiting costs no model request."""

from typing import Literal

from langgraph.runtime import Runtime
from langgraph.types import Command

from ..domain.errors import CallError
from ..domain.records import Call
from ..domain.states import Action, CallState, RequestKind
from ..ledger import calls, fences, inbox, requests
from ..work import jobs
from ..work.commands import interruption
from ..work.context import Context
from .ask import await_answer
from .state import State, stage_in_hand


async def wait(state: State, runtime: Runtime[Context]) -> Command[Literal["stage"]]:
    ctx = runtime.context
    for call in stage_in_hand(ctx, state, Action.WAIT):
        if not ctx.dispatch(call):
            break
        question = requests.find(ctx.db, call.args["id"].strip())
        if question and question.thread == ctx.thread and question.kind is RequestKind.QUESTION:
            with ctx.write() as tx:
                requests.make_blocking(tx, question.id, call.agent)
            await_answer(ctx, call, question)
            continue
        try:
            await _await_job(ctx, call, jobs.find(ctx, call.args["id"]))
        except CallError as error:
            ctx.commit(call, CallState.FAILED, str(error))
    return Command(goto="stage")


async def _await_job(ctx: Context, call: Call, job: Call) -> None:
    if job.id in [above.id for above in calls.lineage(ctx.db, call.agent)]:
        raise CallError("That job is you, so it would never end.")

    def ended() -> bool:
        now = calls.get(ctx.db, job.id)
        return not now.in_flight or now.state is not job.state

    def interrupted() -> bool:
        now = calls.get(ctx.db, call.id)
        return bool(now.stop or now.wants_background) or inbox.has_steer(ctx.db, ctx.thread, call.agent)

    await ctx.until(lambda: ended() or interrupted() or ctx.detour(call.run, call.agent))
    if ended():
        with ctx.write() as tx:
            text = f"Job {job.id} has ended.\n{calls.result(tx.db, job.id)}"
            if fences.commit_result(tx, call.id, ctx.generation, CallState.DONE, text):
                inbox.drop_notices(tx, about=job.id)  # its end wakes the model once
    elif cause := calls.get(ctx.db, call.id).stop:
        ctx.commit(call, CallState.INTERRUPTED, f"{interruption(cause)} The job goes on.", cause=cause)
    elif not ctx.stopped(call.run, call.agent):
        ctx.commit(call, CallState.INTERRUPTED, f"The wait was cut short by the user. Job {job.id} had not ended.")
