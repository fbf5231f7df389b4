"""One invocation of a graph from `create_graph`: runs each node through the thread's owner, and routes."""

import asyncio
import contextvars
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from ..domain.advice import Advice, Do
from ..domain.causes import CauseCode
from ..domain.errors import BusyError, RunFailedError
from ..domain.events import Event
from ..domain.states import RunState
from ..domain.steps import CallerFacts, Step
from ..domain.tasks import callers_loop, start_thread
from ..ledger import lifecycle, messages, runs, seen
from ..model.langchain import LangChainModel
from ..owner.config import HarnessConfig
from ..tools.langchain import command_of
from . import background, conversation
from .build import State
from .reporting import Reporter
from .session import Session


class Invocation:
    _session: Session
    _reporter: Reporter

    def __init__(self, config: HarnessConfig, name: str, given: Sequence[BaseMessage], *, nested: bool) -> None:
        self._config, self._name, self._given, self._nested = config, name, given, nested
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._opening = asyncio.Lock()
        self._is_open = self._has_worked = False
        self.loop: asyncio.AbstractEventLoop | None = None
        """The caller's, on which its async models and tools run."""

    async def open(self, *, creates: bool) -> None:
        """Without `creates`, the thread must exist."""
        callers_loop.set(self.loop)
        async with self._opening:
            for message in self._given:
                conversation.check(message)
            self._session = await Session.open(self._config, self._name, self._events.put, creates=creates)
            self._is_open = True
        self._reporter = Reporter(
            self._session.thread.db, reports_model=not isinstance(self._config.model, LangChainModel)
        )
        self._new_messages({"messages": self._given})

    async def close(self, cause: CauseCode | None) -> bool:
        """True if it has stopped a run, and the checkpoint should now be taken to that run's review."""
        async with self._opening:
            if not self._is_open:
                return False
            self._is_open = False
            await self._session.close(cause)
            return bool(cause) and self._session.stopped_run and not self._nested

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
        if ended := update.pop("ended", None):
            run, reply_id, handoff = ended
            if handoff:
                return command_of(handoff)
            if self._config.response_format:
                update["structured_response"] = self._config.response_format.parse(run.answer)
            update["messages"] = [conversation.answer_of(run, self._reporter.reply_id or reply_id)]
        return Command(goto=goto, update=update or None)

    async def _take_step(self, step: Step | None, state: State) -> tuple[str, dict[str, Any]]:
        callers_loop.set(self.loop)
        thread, followed = self._session.thread, self._followed(state)
        if step is None:
            return self._next_step(state, followed).value, {}
        if not self._has_worked:
            self._new_messages(state)  # raises if a run is in the way
        if step is Step.PLAN and not thread.facts().active and self._next_step(state, followed) is Step.PLAN:
            self._begin_run(state)
        if thread.facts().active:
            followed, self._has_worked = thread.facts().run.id, True
        if self._session.next_step() is step:
            await self._session.run_node(step)
        update: dict[str, Any] = {}
        run = runs.find(thread.db, followed) if followed and not thread.facts().active else None
        if run and run.state is RunState.FAILED and self._has_worked:
            raise RunFailedError(f"{run.cause and run.cause.for_model()} To try again, invoke the graph with None.")
        if run and (run.state is RunState.COMPLETED or (run.state is RunState.CANCELLED and step is Step.CANCEL)):
            handoff = run.state is RunState.COMPLETED and seen.find(thread.db, thread.id, seen.HANDOFF + run.id)
            followed, update["ended"] = None, (run, messages.last_reply_id(thread.db, thread.id, run.id), handoff)
        if followed != state.get("interlock_run"):
            update["interlock_run"] = followed
        return self._next_step(state, followed).value, update

    def _followed(self, state: State) -> str | None:
        """The run whose end is still to be added to the messages. A replay of the input follows the run it started."""
        thread, last = self._session.thread, state["messages"][-1:]
        followed = state.get("interlock_run") or conversation.split(thread, last)[0]
        return thread.facts().thread.run if runs.state(thread.db, followed) is RunState.FAILED else followed

    def _next_step(self, state: State, followed: str | None) -> Step:
        thread = self._session.thread
        ended, new = runs.state(thread.db, followed), not thread.facts().active and bool(self._new_messages(state))
        caller = CallerFacts(
            shows_requests=True,
            has_task=new or ended is RunState.FAILED or thread.facts().thread.start_next,
            skips_review=new and self._session.review_was_passed_over(),
            unreported=ended,
        )
        return self._session.next_step(caller)

    def _new_messages(self, state: Mapping[str, Any]) -> Sequence[BaseMessage]:
        new = conversation.split(self._session.thread, state["messages"])[1]
        if new and self._session.thread.facts().state is RunState.RUNNING:
            raise BusyError(
                f"Thread {self._name} has a run that is not over. Decide its request with Command(resume=...), "
                f"continue it by invoking the graph with None.",
                advice=[Advice(Do.CANCEL, self._name)],
            )
        return new

    def _begin_run(self, state: State) -> None:
        thread = self._session.thread
        if new := self._new_messages(state):
            conversation.begin_run(thread, new)
            return
        with thread.write() as tx:
            facts = thread.facts()
            lifecycle.begin_run(tx, None if facts.thread.start_next else facts.run.task, again=True)
