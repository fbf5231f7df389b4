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
    WRITE = "write"
    SHELL = "shell"
    TOOLS = "tools"
    ASK = "ask"
    COMPACT = "compact"
    FINISH = "finish"
    PAUSE = "pause"
    CANCEL = "cancel"
    REVIEW = "review"
    REVERT = "revert"
    NEXT_RUN = "next_run"
    END = "__end__"


_NODE_OF = {Action.WRITE: Step.WRITE, Action.SHELL: Step.SHELL, Action.ASK: Step.ASK}
"""`tools` carries out every other action."""


@dataclass(frozen=True)
class CallerFacts:
    """What the one who invokes the graph knows, and the ledger does not."""

    only_run: str | None = None
    """An owner invokes the graph for one run, so a later run's steps are not that invocation's to take."""
    shows_requests: bool = False
    """Decisions come as resume values. A sub-agent has no way to the caller, so the main agent waits in its place."""
    has_message: bool = False
    """The caller's state ends with a message that no run has answered. It replaces a run that is not over."""
    has_task: bool = False
    """There is work for a new run: that message, a queued one, or a failed run to try again."""
    skips_review: bool = False
    """That message was given in answer to the review."""
    unreported: RunState | None = None
    """The state of the run that the caller follows, while its messages do not have that run's end."""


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
    caller: CallerFacts = CallerFacts()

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
        """The agent's calls that have no result yet. A draft's check and approval come before a call that waits."""
        waiting = (call for call in self.open_calls if call.agent == self.agent and not call.answered)
        return sorted(waiting, key=lambda call: (not call.required, call.tool != APPLY_DRAFT))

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
    if facts.caller.only_run not in (None, facts.thread.run):
        return Step.END
    if facts.reverting and facts.agent == MAIN:
        return Step.REVERT
    if facts.state is not RunState.RUNNING:
        return _after_the_run(facts)
    if facts.caller.has_message:
        return Step.CANCEL
    if facts.caller.shows_requests and facts.waits_for_person and not facts.asked:
        return Step.APPROVE if facts.blocked else Step.PAUSE
    return _in_the_run(facts)


def _in_the_run(facts: Facts) -> Step:
    if facts.agent != MAIN and facts.call(facts.agent) is None:
        return Step.END  # a sub-agent is over once the call that started it has ended
    call = next(iter(facts.unanswered), None)
    if call and call.action and call.state is CallState.RUNNING:
        return _NODE_OF.get(call.action, Step.TOOLS)  # a dispatched call gets its result, even under a pause
    if facts.stopped:
        return Step.CANCEL
    if call and call.action and not call.cleared:
        return Step.APPROVE
    answered = not (call or facts.awaits_reply or facts.has_news)
    if facts.run.pause and not (answered and facts.run.pause is Pause.DRAINING and not _counts_on_a_job(facts)):
        return Step.PAUSE
    if call and call.action:
        return _NODE_OF.get(call.action, Step.TOOLS)
    if call:
        return Step.STAGE
    if answered:
        return Step.FINISH
    return Step.COMPACT if facts.compact else Step.PLAN


def _after_the_run(facts: Facts) -> Step:
    if facts.state is RunState.STOPPING or facts.caller.unreported is RunState.CANCELLED:
        return Step.CANCEL
    if facts.caller.unreported is RunState.COMPLETED:
        return Step.FINISH
    if facts.agent != MAIN:
        return Step.END
    if facts.compact and facts.latest_run:
        return Step.COMPACT
    if facts.asked and not (facts.thread.start_next or facts.caller.skips_review):
        return Step.REVIEW
    if facts.caller.has_task:
        return Step.PLAN
    return Step.NEXT_RUN if facts.thread.start_next else Step.END


def _counts_on_a_job(facts: Facts) -> bool:
    mine = [call for call in facts.in_flight if call.agent == facts.agent]
    return any(call.job is JobKind.MOVED or call.action is Action.DELEGATE for call in mine)
