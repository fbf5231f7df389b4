"""One invocation of a graph from `create_graph`: runs each node through the thread's owner, and routes."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from ..domain.causes import CauseCode
from ..domain.errors import RunFailedError, UsageError
from ..domain.events import Event
from ..domain.records import Run
from ..domain.states import Action, Aftermath, RunState
from ..domain.steps import CallerFacts, Step
from ..domain.tasks import callers_loop, start_thread
from ..ledger import lifecycle, requests, runs, seen
from ..model.langchain import LangChainModel
from ..nodes import pregel
from ..owner.config import HarnessConfig
from ..tools.langchain import command_of
from . import background, conversation
from .build import State
from .conversation import Conversation
from .reporter import Reporter
from .session import Session, checked_folder
from .subgraph_threads import CHOOSING, ParentTask


@dataclass(frozen=True)
class GraphOptions:
    """The arguments of `create_graph`."""

    config: HarnessConfig
    workspace_of: Callable[[RunnableConfig], str | Path] | None = None
    system_prompt: str | None = None

    def config_for(self, request: RunnableConfig) -> HarnessConfig:
        """Blocks."""
        if self.workspace_of is None:
            return self.config
        try:
            return replace(self.config, workspace=checked_folder(self.workspace_of(request)))
        except Exception as error:
            raise UsageError(
                f"The workspace function failed ({type(error).__name__}: {error}). It must return a folder's path. "
                'Pass what it reads with each invocation, resumes included: config={"configurable": {...}}'
            ) from error


class Invocation:
    _session: Session
    _reporter: Reporter

    def __init__(
        self,
        options: GraphOptions,
        request: RunnableConfig,
        name: str,
        given: "dict[str, list[BaseMessage]] | Command[Any] | None",
    ) -> None:
        """`request` is the invocation's whole config, and `given` its checked input."""
        self._options, self._request, self._name = options, request, name
        configurable = request.get("configurable", {})
        self.nested = bool(configurable.get("checkpoint_ns"))
        self._creates, self._resumes = isinstance(given, dict), isinstance(given, Command) and given.resume is not None
        self.parents: Sequence[BaseMessage] = ()
        """The input, if that is all of a parent graph's messages. They count for more than this graph's own copy."""
        if self.nested and isinstance(given, dict) and given["messages"] == pregel.messages_in_state(configurable):
            self.parents, self._resumes = given["messages"], pregel.has_resume(configurable)
        # As a subgraph it is given its input again on each resume, so only the ledger can tell what is new.
        self._given: Sequence[BaseMessage] = given["messages"] if isinstance(given, dict) and not self.nested else ()
        self._new_id = self._given[-1].id if self._given else None
        self._conversation: Conversation | None = None
        self._listed: Sequence[BaseMessage] = ()
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._opening = asyncio.Lock()
        self._is_open = self._has_worked = self._is_revisit = False
        self.loop: asyncio.AbstractEventLoop | None = None
        """The caller's, on which its async models and tools run."""

    async def open(self) -> None:
        """Without messages as input, the thread must exist."""
        callers_loop.set(self.loop)
        async with self._opening:
            for message in self._given:
                conversation.check(message)
            config = await start_thread(partial(self._options.config_for, self._request))
            parent = ParentTask.of(self._request.get("configurable", {}), config.here())
            async with CHOOSING if parent else nullcontext():
                self._session = await Session.open(
                    config, self._name, self._events.put, creates=self._creates, parent=parent
                )
            self._is_open = True
        self._reporter = Reporter(self._session.thread.db, reports_model=not isinstance(config.model, LangChainModel))

    async def close(self, cause: CauseCode | None) -> bool:
        """True if it has stopped a run, and the checkpoint should now be taken to that run's review."""
        async with self._opening:
            if not self._is_open:
                return False
            self._is_open = False
            await self._session.close(cause)
            return bool(cause) and self._session.stopped_run and not self.nested

    async def atake_step(self, step: Step | None, state: State) -> Command[str]:
        context = contextvars.copy_context()
        return await start_thread(lambda: context.run(self.take_step, step, state))

    def take_step(self, step: Step | None, state: State) -> Command[str]:
        """Blocks, and reports the node's events to the callbacks of the thread that it is called in."""

        def report(wait_s: float) -> None:
            with suppress(Empty):
                while event := self._events.get(timeout=wait_s):
                    self._reporter.report(event)
                    wait_s = 0

        running = background.submit(self._take_step(step, state))
        running.add_done_callback(lambda _: self._events.put(None))
        try:
            goto, update = background.wait(running, report)
        finally:
            while self._is_open and not self._events.empty():
                report(0)
        if handoff := update.pop("handoff", None):
            return command_of(handoff)
        for answer in update.get("messages", ()):
            if answer.response_metadata["interlock"]["state"] == RunState.COMPLETED:
                answer.id = self._reporter.reply_id or answer.id
        return Command(goto=goto.value, update=update or None)

    async def _take_step(self, step: Step | None, state: State) -> tuple[Step, dict[str, Any]]:
        callers_loop.set(self.loop)
        thread, update = self._session.thread, dict[str, Any]()
        if self._conversation is None or self._listed is not state["messages"]:
            self._listed, known = state["messages"], {one.id for one in self.parents}
            self._conversation = Conversation(thread, [*self.parents, *(m for m in self._listed if m.id not in known)])
        said, followed = self._conversation, state.get("interlock_run")
        if step is None:  # a parent that comes back to this node with nothing new wants the task worked on again
            self._is_revisit = self.nested and said.ends_with_answer_of(thread.facts().latest_run)
            self._resumes &= not self.nested  # the resume was for another node
        if self._resumes and thread.facts().state is RunState.RUNNING and self._position(said, followed)[1]:
            said.steer()  # a message that comes with a decision does not take the decision back
        followed, new = self._position(said, followed)
        if step and step is self._next_step(followed, new) and self._may_show(step, state):
            followed = await self._run(step, said, followed, new)
            followed, new = self._position(said, followed)
        run = runs.find(thread.db, followed) if step and not thread.facts().active else None
        if run and run.state is RunState.FAILED and self._has_worked:
            is_blocked = run.cause and run.cause.code is CauseCode.SAFETY_STOP
            again = "" if is_blocked else " To try again, invoke the graph with None."
            raise RunFailedError(f"{run.cause and run.cause.for_model()}{again}")
        if run and (run.state is RunState.COMPLETED or (run.state is RunState.CANCELLED and step is Step.CANCEL)):
            followed, update = None, self._output(said, run)
        goto = self._next_step(followed, new)
        position = {"interlock_run": followed, "interlock_subject": self._subject(goto)}
        return goto, update | {key: value for key, value in position.items() if state.get(key, "") != value}

    def _output(self, said: Conversation, run: Run) -> dict[str, Any]:
        """What the run's end adds to the state, and any `Command` that a tool has left for the parent graph."""
        thread, update = self._session.thread, dict[str, Any](messages=[said.answer(run)])
        if response_format := self._options.config.response_format:
            update["structured_response"] = response_format.parse(run.answer)
        if run.state is RunState.COMPLETED and (handoff := seen.find(thread.db, thread.id, seen.HANDOFF + run.id)):
            update["handoff"] = handoff
        return update

    async def _run(self, step: Step, said: Conversation, followed: str | None, new: bool) -> str | None:
        """Runs the node, after what only a caller's messages can ask for. Returns the run to follow."""
        thread = self._session.thread
        facts = thread.facts()
        if step is Step.CANCEL and facts.state is RunState.RUNNING:
            with thread.write() as tx:
                lifecycle.supersede(tx, facts.run.id, Aftermath.KEEP)
        elif step is Step.PLAN and new:
            said.begin_run(self._options.system_prompt)
            self._new_id = None
            await self._session.forget_histories()
        elif step is Step.PLAN and not facts.active:
            with thread.write() as tx:
                lifecycle.begin_run(tx, None if facts.thread.start_next else facts.run.task, again=True)
        if thread.facts().active:
            followed, self._has_worked, self._is_revisit = thread.facts().run.id, True, False
        if self._session.next_step() is step:
            await self._session.run_node(step)
        return followed

    def _position(self, said: Conversation, followed: str | None) -> tuple[str | None, bool]:
        """The run whose end is still to be added to the messages, and whether the messages wait for a new run."""
        thread = self._session.thread
        idle = not (followed or thread.facts().active)
        started, new = said.latest(new_id=self._new_id, nested=self.nested, idle=idle)
        if new:
            return None, True
        followed = followed or started
        return thread.facts().thread.run if runs.state(thread.db, followed) is RunState.FAILED else followed, False

    def _next_step(self, followed: str | None, new: bool) -> Step:
        thread = self._session.thread
        ended = runs.state(thread.db, followed)
        caller = CallerFacts(
            shows_requests=True,
            has_message=new,
            has_task=new or self._is_revisit or ended is RunState.FAILED or thread.facts().thread.start_next,
            skips_review=new and self._session.review_was_passed_over(),
            unreported=ended,
        )
        return self._session.next_step(caller)

    def _subject(self, step: Step) -> str | None:
        """The request that the node would show, or the call whose question it may show."""
        thread = self._session.thread
        first = next(iter(thread.facts().stage), None)
        if step in (Step.APPROVE, Step.REVIEW):
            own = first.request if first and thread.facts().asked else None
            return own or ((pending := requests.pending(thread.db, thread.id)) and pending.id)
        return first.id if step in (Step.ASK, Step.TOOLS) and first and first.action is not Action.READ else None

    def _may_show(self, step: Step, state: State) -> bool:
        """A checkpoint shows one request, so that a resume sent to it again can never decide a later one."""
        if (subject := self._subject(step)) is None:
            return True
        if "interlock_subject" not in state:  # an older release wrote the checkpoint
            return bool(self._session.is_shown_here())
        return state["interlock_subject"] == subject
