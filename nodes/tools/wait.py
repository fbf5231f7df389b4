"""Waits for a job or a question. Waiting costs no model request."""

from ...domain.errors import CallError
from ...domain.records import Call
from ...domain.states import CallState, RequestKind
from ...domain.steps import Facts
from ...ledger import calls, fences, inbox, requests
from ...ledger.owned import OwnedThread
from ..ask import await_answer
from ..shell import jobs
from ..shell.commands import interruption


async def wait(thread: OwnedThread, facts: Facts) -> None:
    call = facts.stage[0]
    if not thread.dispatch(call):
        return
    question = requests.find(thread.db, call.args["id"].strip())
    if question and question.thread == thread.id and question.kind is RequestKind.QUESTION:
        with thread.write() as tx:
            requests.make_blocking(tx, question.id, call.agent)
        await_answer(thread, call, question)
        return
    try:
        await _await_job(thread, call, jobs.find(thread, call.args["id"]))
    except CallError as error:
        thread.commit(call, CallState.FAILED, str(error))


async def _await_job(thread: OwnedThread, call: Call, job: Call) -> None:
    if job.id in [above.id for above in calls.lineage(thread.db, call.agent)]:
        raise CallError("That job is you, so it would never end.")

    def ended() -> bool:
        now = thread.call(job)
        return not now.in_flight or now.state is not job.state

    def interrupted() -> bool:
        now = thread.call(call)
        return bool(now.stop or now.wants_background) or thread.facts(call.agent).has_steer

    await thread.until(lambda: ended() or interrupted() or thread.halted(call.agent))
    if ended():
        with thread.write() as tx:
            text = f"Job {job.id} has ended.\n{calls.result(tx.db, job.id)}"
            if fences.commit_result(tx, call.id, thread.generation, CallState.DONE, text):
                inbox.drop_notices(tx, about=job.id)  # its end wakes the model once
    elif cause := thread.call(call).stop:
        thread.commit(call, CallState.INTERRUPTED, f"{interruption(cause)} The job goes on.", cause=cause)
    elif not thread.stopped(call.agent):
        thread.commit(call, CallState.INTERRUPTED, f"The wait was cut short by the user. Job {job.id} had not ended.")
