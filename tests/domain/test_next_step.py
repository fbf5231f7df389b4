"""What a thread does next, as a table of facts."""

from dataclasses import fields

import pytest

from interlock.domain.causes import Cause, CauseCode
from interlock.domain.options import Options
from interlock.domain.records import MAIN, Call, Run, Thread
from interlock.domain.states import Action, CallState, JobKind, Pause, RunState
from interlock.domain.steps import CallerFacts, Facts, Step, next_step


def made(kind, **given):
    return kind(**{field.name: None for field in fields(kind)} | given)


def facts(state=RunState.RUNNING, *calls, pause=None, start_next=False, **more):
    thread = made(Thread, start_next=start_next, options=Options())
    return Facts(thread, state and made(Run, state=state, pause=pause), open_calls=calls, **more)


def call(action=None, state=CallState.PROPOSED, **more):
    return made(Call, **{"id": "c", "tool": "shell", "agent": MAIN, "action": action, "state": state} | more)


RUNNING, STOPPING, CANCELLED, COMPLETED = RunState.RUNNING, RunState.STOPPING, RunState.CANCELLED, RunState.COMPLETED
DISPATCHED = call(Action.SHELL, CallState.RUNNING, cleared=True, in_flight=True)
MOVED_JOB = call(Action.SHELL, CallState.RUNNING, answered=True, in_flight=True, job=JobKind.MOVED)
SUB_AGENT = call(Action.DELEGATE, CallState.RUNNING, id="sub", in_flight=True)
STOPPED_SUB_AGENT = call(Action.DELEGATE, id="sub", in_flight=True, stop=Cause.of(CauseCode.INTERRUPTED_BY_USER))

TABLE = {
    "no run yet": (facts(None), Step.END),
    "a first message": (facts(None, start_next=True), Step.NEXT_RUN),
    "a task": (facts(awaits_reply=True), Step.PLAN),
    "a full context": (facts(awaits_reply=True, compact=True), Step.COMPACT),
    "a new call": (facts(RUNNING, call()), Step.STAGE),
    "a call that asks": (facts(RUNNING, call(Action.WRITE)), Step.APPROVE),
    "an approved edit": (facts(RUNNING, call(Action.WRITE, cleared=True)), Step.WRITE),
    "a dispatched command": (facts(RUNNING, DISPATCHED), Step.SHELL),
    "an answer": (facts(), Step.FINISH),
    "news after the answer": (facts(has_news=True), Step.PLAN),
    "a pause before a call": (facts(RUNNING, call(Action.READ, cleared=True), pause=Pause.PAUSING), Step.PAUSE),
    "a pause lets a command finish": (facts(RUNNING, DISPATCHED, pause=Pause.PAUSING), Step.SHELL),
    "a pause leaves a request open": (facts(RUNNING, call(Action.WRITE), pause=Pause.PAUSING), Step.APPROVE),
    "an answer in the drain time": (facts(pause=Pause.DRAINING), Step.FINISH),
    "a job in the drain time": (facts(RUNNING, MOVED_JOB, pause=Pause.DRAINING), Step.PAUSE),
    "a cancel outranks a command": (facts(STOPPING, DISPATCHED), Step.CANCEL),
    "a cancel outranks an approval": (facts(STOPPING, call(Action.WRITE, cleared=True)), Step.CANCEL),
    "a stop that left effects": (facts(CANCELLED, asked=True), Step.REVIEW),
    "a stop that left none": (facts(CANCELLED), Step.END),
    "a message does not wait for a review": (facts(CANCELLED, asked=True, start_next=True), Step.NEXT_RUN),
    "a revert comes before the next run": (facts(CANCELLED, reverting=True, start_next=True), Step.REVERT),
    "a compaction between runs": (facts(COMPLETED, compact=True, start_next=True), Step.COMPACT),
    "a sub-agent's task": (facts(RUNNING, SUB_AGENT, agent="sub", awaits_reply=True), Step.PLAN),
    "a stopped sub-agent": (facts(RUNNING, STOPPED_SUB_AGENT, agent="sub", awaits_reply=True), Step.CANCEL),
    "a sub-agent that has ended": (facts(agent="sub"), Step.END),
    "a read": (facts(RUNNING, call(Action.READ, cleared=True)), Step.TOOLS),
    "a later run than the invocation's": (facts(awaits_reply=True, caller=CallerFacts(only_run="older")), Step.END),
    "a caller's message replaces the run": (
        facts(RUNNING, call(Action.WRITE), caller=CallerFacts(has_message=True)),
        Step.CANCEL,
    ),
    "a caller shows a sub-agent's request": (
        facts(RUNNING, SUB_AGENT, blocked=True, caller=CallerFacts(shows_requests=True)),
        Step.APPROVE,
    ),
    "a caller's task meets the review": (facts(CANCELLED, asked=True, caller=CallerFacts(has_task=True)), Step.REVIEW),
    "a caller's task in answer to the review": (
        facts(CANCELLED, asked=True, caller=CallerFacts(has_task=True, skips_review=True)),
        Step.PLAN,
    ),
    "a stop that the caller has not heard of": (
        facts(CANCELLED, caller=CallerFacts(unreported=CANCELLED)),
        Step.CANCEL,
    ),
    "an answer that the caller has not had": (facts(COMPLETED, caller=CallerFacts(unreported=COMPLETED)), Step.FINISH),
    "a sub-agent never reverts": (facts(CANCELLED, agent="sub", reverting=True), Step.END),
}


@pytest.mark.parametrize(("given", "step"), TABLE.values(), ids=TABLE)
def test_the_next_step(given, step):
    assert next_step(given) is step
