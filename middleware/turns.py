"""What the hooks do in the ledger. The agent's model stands in for `plan`, and every other node is Interlock's own."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from ..domain.causes import Cause, CauseCode
from ..domain.errors import UsageError
from ..domain.messages import Reply, Usage
from ..domain.records import APPLY_DRAFT, MAIN
from ..domain.states import Aftermath, RunState
from ..domain.steps import Facts, Step
from ..domain.tasks import in_thread, start_thread
from ..graph.conversation import answer_of, digest
from ..graph.pending_writes import store_interrupt
from ..graph.session import EXAMPLE, OWN_ID, Session
from ..graph.subgraph_threads import CHOOSING, ParentTask
from ..ledger import calls, inbox, lifecycle, messages, requests, seen
from ..ledger.store import random_id
from ..model.langchain import usage_of
from ..nodes.plan.prompt_context import update_on
from ..owner.config import HarnessConfig
from ..owner.inputs import MAX_TEXT
from ..tools.prompt import RESULTS
from .batches import Batches, RecordedTools, Task
from .callers import Caller
from .checkpoints import Checkpoint
from .history import is_own, without_secrets

_TOLD = "interlock: told up to"
"""The key under which the ledger keeps the number of the latest notice that the agent's messages have."""
_PROMPT = "interlock: facts in the system message"
_UPDATE = f"{OWN_ID}update-"


@dataclass
class Agent:
    caller: Caller
    session: Session
    batches: Batches
    turns: list["AgentRun"] = field(default_factory=list["AgentRun"])
    """The hooks that are running now."""
    run: str | None = None
    """The run that this invocation has worked on."""
    is_ending: bool = False
    workspace_facts: str | None = None
    stopped_in: "AgentRun | None" = None
    """The hook whose task will show the review, if the caller has cancelled the invocation."""
    error: Cause | None = None
    """Why the latest model request failed. Other middleware may yet retry it, so the run fails only at the end."""

    @staticmethod
    async def open(config: HarnessConfig, caller: Caller) -> "Agent":
        recorded = RecordedTools()
        parent = ParentTask.of({"checkpoint_ns": caller.namespace, "checkpoint_map": caller.checkpoints}, config.here())
        async with CHOOSING if parent else nullcontext():
            session = await Session.open(replace(config, more_tools=recorded.tools), caller.thread, parent=parent)
        return Agent(caller, session, Batches(session, recorded))

    def fail_if_unanswered(self) -> None:
        if self.error and not self.session.is_over:
            with self.session.thread.write() as tx:
                lifecycle.fail(tx, self.run or "", self.error)
            self.error = None

    async def show_review(self) -> None:
        """Stores the review as the cancelled task's interrupt, since LangGraph stores nothing more of that task."""
        await self.session.run_node(Step.CANCEL)
        try:
            await self.session.run_node(Step.REVIEW)
        except GraphInterrupt as shown:
            await start_thread(partial(store_interrupt, get_config().get("configurable", {}), shown.args[0]))


class AgentRun:
    """One call of a hook."""

    agent: Agent

    def __init__(self, caller: Caller) -> None:
        self.caller, self.checkpoint, self.context = caller, Checkpoint(), copy_context()

    @property
    def _is_main(self) -> bool:
        """False for an agent inside one of the main agent's tools."""
        return self.caller == self.agent.caller

    async def take_review(self) -> None:
        """Takes the decisions of a review that this hook's task has shown."""
        if self.agent.session.next_step() is Step.REVIEW and self.agent.session.is_shown_here():
            await self.agent.session.run_node(Step.REVIEW)

    async def before_model(self, state: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Returns what the model must be told first. If that ends with a reply, the run is over and nobody is asked."""
        session, thread = self.agent.session, self.agent.session.thread
        if not (state or self.caller.has_input) and thread.facts().active:
            raise UsageError(f"The checkpointer has no messages of thread {thread.id} to go on with. {EXAMPLE}")
        new = self._new_task(state) if self._is_main else None
        if new and thread.facts().state is RunState.RUNNING and self.agent.run != thread.facts().run.id:
            with thread.write() as tx:  # LangChain has dropped the interrupt that the run was waiting at
                lifecycle.supersede(tx, tx.run or "", Aftermath.KEEP)
        elif self._is_main and not new and _offers_draft(thread.facts()):  # on its way to a new checkpoint
            return [next(one for one in reversed(state) if isinstance(one, AIMessage))]
        elif self._is_main and thread.facts().state is RunState.RUNNING and thread.facts().unanswered:
            with thread.write() as tx:
                requests.withdraw(tx, tx.run or "")
                calls.skip_unstarted(tx, MAIN, "The agent went on from an earlier checkpoint.")
        while (step := session.next_step()) in (Step.CANCEL, Step.REVERT, Step.REVIEW, Step.PAUSE):
            if step is Step.REVIEW and new and session.review_was_passed_over():
                break
            await session.run_node(step)
        facts = thread.facts()
        may_begin = self._is_main and (new or step is Step.NEXT_RUN or facts.state in (None, RunState.FAILED))
        if not (facts.active or may_begin):
            return [answer_of(facts.run, None)]
        if self._is_main and (not facts.active or facts.has_inbox or new):
            self._begin_or_deliver(state, new)
        self.agent.run = thread.facts().run.id
        if not self._is_main:
            return []
        told = messages.told_after(thread.db, thread.id, int(seen.find(thread.db, thread.id, _TOLD) or 0))
        return [HumanMessage(text, id=f"{OWN_ID}{seq}") for seq, text in told]

    def _new_task(self, state: Sequence[BaseMessage]) -> str | None:
        """The key of what asks for a run: the user's new or edited message, or a parent graph's new visit."""
        thread = self.agent.session.thread
        last = next((one for one in reversed(state) if not isinstance(one, SystemMessage)), None)
        if isinstance(last, HumanMessage):
            key = f"task {digest('', last)} {last.id}"
            if (self.caller.has_input and self.agent.run is None) or not seen.find(thread.db, thread.id, key):
                return key
        is_visit = self.caller.namespace and thread.facts().state is RunState.COMPLETED
        return self._visit if is_visit and not seen.find(thread.db, thread.id, self._visit) else None

    @property
    def _visit(self) -> str:
        return f"visit {self.caller.namespace}"

    def _begin_or_deliver(self, state: Sequence[BaseMessage], new: str | None) -> None:
        thread = self.agent.session.thread
        with thread.write() as tx:
            if thread.facts().active:
                inbox.deliver(tx, tx.run or "", MAIN)
            elif not new and thread.facts().thread.start_next and (queued := inbox.next_task(tx.db, tx.thread)):
                lifecycle.begin_run(tx, None)
                if queued["mode"]:  # it is the run's task, which the agent's own messages do not have
                    messages.add(tx, tx.run, MAIN, "notice", queued["text"] + queued["attached"])
            else:
                said = (one.text for one in reversed(state) if isinstance(one, HumanMessage) and not is_own(one))
                lifecycle.begin_run(tx, thread.settings.masked(next(said, "")[:MAX_TEXT].strip()) or "(no text)")
            for key in filter(None, (new, self._visit)):
                seen.add(tx, key, tx.run or "")

    async def prompt(self, sent: Sequence[BaseMessage]) -> tuple[str, list[BaseMessage]]:
        """What Interlock adds to the system message, and any update to it that the model has yet to hear.

        A conversation keeps the words that it began with, so that the provider's cache of it holds.
        """
        thread = self.agent.session.thread
        now = self.agent.workspace_facts = self.agent.workspace_facts or await self.agent.session.workspace_facts()
        kept = seen.find(thread.db, thread.id, _PROMPT)
        if kept is None or (self._is_main and not any(isinstance(one, AIMessage) for one in sent)):
            with thread.write() as tx:
                seen.add(tx, _PROMPT, kept := now)
        told = next((one.text for one in reversed(sent) if (one.id or "").startswith(_UPDATE)), None)
        update = update_on("mode and grants", now)
        is_known = told == update if told else kept == now
        return f"{kept}\n\n{RESULTS}", [] if is_known else [HumanMessage(update, id=random_id(_UPDATE, 16))]

    async def masked(self, sent: Sequence[AnyMessage]) -> list[AnyMessage]:
        await self.agent.session.refresh_masks()
        thread = self.agent.session.thread
        return await in_thread(lambda _: [without_secrets(one, thread.masked) for one in sent])

    async def results(self, keys: Sequence[str]) -> dict[str, str | None]:
        """What the ledger has for each of these calls."""
        thread = self.agent.session.thread
        found = {key: seen.find(thread.db, thread.id, key) for key in keys}
        return {key: call and calls.result(thread.db, call) for key, call in found.items()}

    async def after_model(self, result: Sequence[BaseMessage], told: Sequence[BaseMessage]) -> bool:
        """False if a stop came first. The reply is then only evidence."""
        thread, reply = self.agent.session.thread, next(one for one in result if isinstance(one, AIMessage))
        said = Reply(thread.settings.masked(reply.text), usage=usage_of(reply))
        self.agent.error = None
        with thread.write() as tx:
            in_time = messages.add_reply(tx, self.agent.run or "", MAIN, thread.generation, said)
            if in_time and told:
                seen.add(tx, _TOLD, (told[-1].id or "").removeprefix(OWN_ID))
        return in_time

    async def stopped(self) -> None:
        thread = self.agent.session.thread
        await thread.until(thread.stopped)

    def note_error(self, error: Exception) -> None:
        if self._is_main:
            text = self.agent.session.thread.settings.masked(f"{type(error).__name__}: {error!s:.2000}")
            self.agent.error = Cause.of(CauseCode.MODEL_ERROR, text)

    async def note_interrupt(self) -> None:
        self.checkpoint.note_interrupt(self.agent.session.thread, is_main=self._is_main)

    async def has_put_off(self, keys: Sequence[str]) -> bool:
        """Whether all these calls have reached Interlock before. Others have yet to pass the agent's own checks."""
        thread = self.agent.session.thread
        return all(seen.find(thread.db, thread.id, key) for key in keys)

    async def result_if_stopped(self, request: ToolCallRequest) -> ToolMessage | None:
        """Keeps one of the agent's other tools from starting again on the way to the review, unless it shows that."""
        thread, call = self.agent.session.thread, request.tool_call
        if thread.facts().state is not RunState.CANCELLED or self.checkpoint.request_shown(thread):
            return None
        text = "[outcome_unknown] The run was stopped before this call had a result."
        return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")

    async def join(self, request: ToolCallRequest, is_ours: Callable[[str], bool]) -> Task:
        self.agent.run, self.agent.error = self.agent.session.thread.facts().thread.run, None
        return self.agent.batches.join(request, is_ours, self.checkpoint)

    async def finish(self, state: Sequence[BaseMessage]) -> bool:
        """Puts a draft up for approval, and ends the run.

        False if the model must be asked again, because a rejection, a message, a job's end or a stop has come in.
        """
        session, thread = self.agent.session, self.agent.session.thread
        if not self._is_main:
            return True
        self.agent.fail_if_unanswered()
        if (facts := thread.facts()).active and not (facts.halted or facts.has_news or _offers_draft(facts)):
            self._record_end(state)
        while (step := session.next_step()) is Step.FINISH or _offers_draft(thread.facts()):
            if step is Step.APPROVE and self.checkpoint.is_spent(thread):
                return False
            await session.run_node(step)
        return not thread.facts().active and session.next_step() not in (Step.REVIEW, Step.NEXT_RUN)

    def _record_end(self, state: Sequence[BaseMessage]) -> None:
        """If other middleware or a tool has ended the agent, its last message stands in for the answer."""
        thread = self.agent.session.thread
        if thread.facts().awaits_reply:
            with thread.write() as tx:
                calls.skip_unstarted(tx, MAIN, "The agent has ended.")
                said = Reply(thread.settings.masked(state[-1].text), usage=Usage(cost_usd=0))
                messages.add_reply(tx, tx.run or "", MAIN, thread.generation, said)


def _offers_draft(facts: Facts) -> bool:
    return not facts.halted and any(call.tool == APPLY_DRAFT for call in facts.unanswered)
