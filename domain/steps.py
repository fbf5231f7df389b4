"""What a thread does next. The graph, the owner, `resume` and the status all ask `next_step`."""

from dataclasses import dataclass
from enum import StrEnum

from .records import APPLY_DRAFT, MAIN, Call, Run, Thread
from .states import Action, CallState, JobKind, Pause, RunState


class Step(StrEnum):
    """All but the last two are nodes of the graph."""

    PLAN = "plan"
    STAGE = "stage"
    APPROVE = "approve"
    READ = "read"
    WRITE = "write"
    SHELL = "shell"
    JOB = "job"
    ASK = "ask"
    WAIT = "wait"
    DELEGATE = "delegate"
    REMOTE = "remote"
    COMPACT = "compact"
    FINISH = "finish"
    PAUSE = "pause"
    CANCEL = "cancel"
    REVIEW = "review"
    REVERT = "revert"
    NEXT_RUN = "next_run"
    END = "__end__"


@dataclass(frozen=True)
class Facts:
    """What the ledger says about a thread, as one of its agents sees it."""

    thread: Thread
    latest_run: Run | None
    agent: str = MAIN
    open_calls: tuple[Call, ...] = ()
    """The calls of all agents that have no result yet or are in flight, in order."""
    awaits_reply: bool = False
    """The conversation ends with something that the model has not replied to."""
    has_inbox: bool = False
    """Messages or notices wait to be added to the conversation."""
    has_news: bool = False
    """One of those needs a model request."""
    has_steer: bool = False
    """One of those is the user's."""
    asked: bool = False
    """The agent's own request waits for a person. Once the run is over, that is its review."""
    blocked: bool = False
    """It has `asked`, or it waits for a sub-agent that has."""
    compact: bool = False
    reverting: bool = False
    reviews_draft: bool = False
    """The run only puts up a draft that an earlier one left. It does so until a person gives the model work."""

    @property
    def run(self) -> Run:
        assert self.latest_run, "only a thread with a run enters the graph"
        return self.latest_run

    @property
    def state(self) -> RunState | None:
        return self.latest_run and self.latest_run.state

    @property
    def active(self) -> bool:
        return self.state in (RunState.RUNNING, RunState.STOPPING)

    @property
    def unanswered(self) -> list[Call]:
        """The agent's calls that have no result yet. A draft's approval comes before the call that waits for it."""
        waiting = (call for call in self.open_calls if call.agent == self.agent and not call.answered)
        return sorted(waiting, key=lambda call: call.tool != APPLY_DRAFT)

    @property
    def stage(self) -> list[Call]:
        """The first of those, with the others that were staged together with it."""
        waiting = self.unanswered
        return [call for call in waiting if call.stage and call.stage == waiting[0].stage]

    @property
    def in_flight(self) -> list[Call]:
        return [call for call in self.open_calls if call.in_flight]

    @property
    def awaited(self) -> list[str]:
        """The calls whose end is all that the agent waits for."""
        if (call := next(iter(self.unanswered), None)) is None:
            moved = [job.id for job in self.in_flight if job.agent == self.agent and job.job is JobKind.MOVED]
            return [] if self.awaits_reply or self.has_news else moved
        if not call.in_flight or call.stop or call.wants_background:
            return []
        if call.action is Action.WAIT:
            return [] if self.has_steer else [call.args["id"].strip()]
        return [call.id]

    def call(self, call_id: str) -> Call | None:
        """None once the call has its result and is no longer in flight."""
        return next((call for call in self.open_calls if call.id == call_id), None)

    @property
    def stopped(self) -> bool:
        """The agent's work in flight has to end: its run was cancelled, or it is a sub-agent that was stopped."""
        if self.state is not RunState.RUNNING:
            return True
        return self.agent != MAIN and ((started_by := self.call(self.agent)) is None or started_by.stop is not None)

    @property
    def halted(self) -> bool:
        """The agent may start nothing new, because it is stopped or paused."""
        return self.stopped or self.run.pause is not None

    @property
    def waits_for_person(self) -> bool:
        return self.state is RunState.RUNNING and (self.blocked or self.run.pause is Pause.PAUSED)

    @property
    def working(self) -> bool:
        return self.state is RunState.RUNNING and not self.waits_for_person


def next_step(facts: Facts) -> Step:
    """The first rule that applies wins."""
    if facts.reverting and facts.agent == MAIN:
        return Step.REVERT
    if facts.state is not RunState.RUNNING:
        return _after_the_run(facts)
    if facts.agent != MAIN and facts.call(facts.agent) is None:
        return Step.END  # a sub-agent is over once the call that started it has ended
    call = next(iter(facts.unanswered), None)
    if call and call.action and call.state is CallState.RUNNING:
        return Step(call.action)  # a dispatched call gets its result, even under a pause
    if facts.stopped:
        return Step.CANCEL
    if call and call.action and not call.cleared:
        return Step.APPROVE
    answered = not (call or facts.awaits_reply or facts.has_news)
    if facts.run.pause and not (answered and facts.run.pause is Pause.DRAINING and not _counts_on_a_job(facts)):
        return Step.PAUSE
    if call and call.action:
        return Step(call.action)
    if call:
        return Step.STAGE
    if answered:
        return Step.FINISH
    return Step.COMPACT if facts.compact else Step.PLAN


def _after_the_run(facts: Facts) -> Step:
    if facts.state is RunState.STOPPING:
        return Step.CANCEL
    if facts.agent != MAIN:
        return Step.END
    if facts.compact and facts.latest_run:
        return Step.COMPACT
    if facts.thread.start_next:
        return Step.NEXT_RUN
    return Step.REVIEW if facts.asked else Step.END


def _counts_on_a_job(facts: Facts) -> bool:
    mine = [call for call in facts.in_flight if call.agent == facts.agent]
    return any(call.job is JobKind.MOVED or call.action is Action.DELEGATE for call in mine)
