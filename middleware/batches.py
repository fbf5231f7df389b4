"""LangChain runs each tool call of a reply as a task of its own. This joins them, so that they run in order, in stages.

Only a call whose task has arrived is run, since other middleware may refuse or change it on the way.
"""

import asyncio
import contextvars
import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from ..domain.errors import CallError
from ..domain.messages import ModelCall, Reply, Usage
from ..domain.records import APPLY_DRAFT, MAIN, Call
from ..domain.states import CallState
from ..domain.steps import Facts, Step
from ..graph.session import OWN_ID, Session, cause_of
from ..ledger import calls, messages, requests, seen
from ..ledger.store import random_id
from ..tools.aliases import with_own_names
from ..tools.external import External, Operation
from ..tools.langchain import LangChainTool
from ..tools.results import as_text
from ..workspace.blobs import Blobs
from .checkpoints import Checkpoint
from .history import OWN_TOOLS, key_of

Result = ToolMessage | Command[Any]
"""An empty `Command` puts the call off to the agent's next step."""

_GATHER_S = 0.5
"""How long a task waits for those of the same reply's other calls."""
_SHOW_S = 10
"""How long a task waits for another agent to show the pending request, or to bring its decision."""


class Task:
    """One tool call, as its LangChain task sees it."""

    def __init__(self, session: Session, request: ToolCallRequest, key: str) -> None:
        self._session, self.request, self.key, self.context = session, request, key, contextvars.copy_context()
        self.namespace: str = get_config().get("configurable", {})["checkpoint_ns"]
        loop = asyncio.get_running_loop()
        self.go: asyncio.Future[bool] = loop.create_future()
        self.reported: asyncio.Future[object] = loop.create_future()
        self.ended: asyncio.Future[Result | BaseException] = loop.create_future()

    async def must_run(self) -> bool:
        """True if the tool is one of the agent's own, and has been dispatched. The task then runs it, and reports."""
        return await self.go

    async def report(self, outcome: object) -> None:
        """Returns once the outcome is in the ledger. A Stop is accepted first, so that no later call starts."""
        if isinstance(outcome, BaseException) and (cause := cause_of(outcome)):
            self._session.stop(cause)
        self.reported.set_result(outcome)
        await self.ended

    async def result(self) -> Result:
        if isinstance(ended := await self.ended, BaseException):
            raise ended
        return ended

    def end(self, outcome: Result | BaseException) -> None:
        for future, value in ((self.go, False), (self.ended, outcome)):
            if not future.done():
                future.set_result(value)  # pyright: ignore[reportArgumentType]


class RecordedTool(LangChainTool):
    """One of the agent's own tools. It is not asked about, and its own task runs it."""

    def __init__(self, task: Task) -> None:
        assert task.request.tool
        super().__init__(task.request.tool)
        self.allowed, self.tasks = True, list[Task]()

    def check(self, args: Mapping[str, Any]) -> None:
        """LangChain does."""

    async def call(self, operation: Operation) -> str:
        task = next(task for task in self.tasks if not task.go.done() and _args(task) == operation.args)
        task.go.set_result(True)
        while not task.reported.done():
            with suppress(asyncio.CancelledError):  # only the caller can stop it, and the receipt waits for that
                await asyncio.shield(task.reported)
        if isinstance(outcome := task.reported.result(), BaseException):
            raise CallError(repr(outcome))
        return as_text(outcome.text if isinstance(outcome, ToolMessage) else outcome)


class RecordedTools:
    def __init__(self) -> None:
        self.tools: dict[str, External] = {}

    def add(self, task: Task) -> None:
        tool = self.tools.setdefault(task.request.tool_call["name"], RecordedTool(task))
        assert isinstance(tool, RecordedTool)
        tool.tasks = [*(one for one in tool.tasks if not one.go.done()), task]


class Batches:
    def __init__(self, session: Session, recorded: RecordedTools) -> None:
        self._session, self._thread, self._recorded = session, session.thread, recorded
        self._gathering: dict[str, list[Task]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._one_at_a_time = asyncio.Condition()
        self._has_raised = False
        """An interrupt or an error is on its way to the caller."""

    def join(self, request: ToolCallRequest, is_ours: Callable[[str], bool], checkpoint: Checkpoint) -> Task:
        call_id, state = request.tool_call["id"], request.state["messages"]
        at = next(i for i in reversed(range(len(state))) if isinstance(state[i], AIMessage))
        reply, done = state[at], {getattr(message, "tool_call_id", None) for message in state[at:]}
        order = [key_of(reply, one["id"]) for one in reply.tool_calls if is_ours(one["name"]) and one["id"] not in done]
        task = Task(self._session, request, key_of(reply, call_id))
        if (call := self._call(task.key)) and call.answered:
            task.end(self._message(task, call))
            return task
        if request.tool_call["name"] not in OWN_TOOLS:
            self._recorded.add(task)
        if reply.id not in self._gathering:
            self._gathering[reply.id] = []
            self._running.add(running := asyncio.create_task(self._run(reply.id, order, checkpoint)))
            running.add_done_callback(self._running.discard)
        self._gathering[reply.id].append(task)
        self._thread.wakeup.notify()
        return task

    def _call(self, key: str) -> Call | None:
        known = seen.find(self._thread.db, self._thread.id, key)
        return calls.get(self._thread.db, known) if known else None

    async def _run(self, reply: str, order: list[str], checkpoint: Checkpoint) -> None:
        tasks = self._gathering[reply]
        try:
            if len(order) > 1:
                expected = {key for key in order if not ((call := self._call(key)) and call.answered)}
                await self._thread.until(lambda: expected <= {task.key for task in tasks}, timeout=_GATHER_S)
            del self._gathering[reply]
            tasks.sort(key=lambda task: order.index(task.key) if task.key in order else len(order))
            async with self._one_at_a_time:
                try:
                    await self._drive(tasks, checkpoint)
                finally:
                    self._one_at_a_time.notify_all()
        except BaseException as error:
            self._has_raised = True
            if self._gathering.get(reply) is tasks:
                del self._gathering[reply]
            for task in tasks:  # an interrupt without a value leaves a task to be run again on resume
                task.end(error)

    async def _drive(self, tasks: list[Task], checkpoint: Checkpoint) -> None:
        session, thread = self._session, self._thread
        waiting = self._register(tasks)
        while True:
            for call_id, task in [
                item for item in waiting if thread.facts().call(item[0]) not in thread.facts().unanswered
            ]:
                waiting.remove((call_id, task))
                self._end(task, calls.get(thread.db, call_id))
            if not waiting:
                return
            step = session.next_step()
            if step is Step.APPROVE and checkpoint.is_spent(thread):
                for _, task in waiting:
                    task.end(Command())
                return
            showing = requests.last_showing_task(thread.db, thread.id) if step is Step.APPROVE else None
            if step is Step.APPROVE and not _held_up(thread.facts()) & dict(waiting).keys():
                await self._give_way(tasks[0], showing or "")
                continue
            # A task's interrupt is pending until it ends or raises another, so the task that showed a request keeps it.
            task = next((task for _, task in waiting if task.namespace == showing), waiting[-1][1])
            try:
                await asyncio.create_task(session.run_node(step), context=task.context)
            except GraphInterrupt as shown:
                task.end(shown)
                raise GraphInterrupt(()) from shown

    async def _give_way(self, task: Task, showing: str) -> None:
        """The request is another task's. Another agent may yet decide it, and this task's is then the next to show."""
        if not self._has_raised and showing.rpartition("|")[0] != task.namespace.rpartition("|")[0]:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SHOW_S):
                    await self._one_at_a_time.wait()
                return
        raise GraphInterrupt(())

    def _register(self, tasks: list[Task]) -> list[tuple[str, Task]]:
        """Adds the calls that are new to the ledger. If the run is over, they end here, unstarted."""
        thread = self._thread
        with thread.write() as tx:
            known = {task.key: seen.find(tx.db, tx.thread, task.key) for task in tasks}
            new = {task.key: task for task in tasks if known[task.key] is None}
            if new and not thread.stopped():
                made = tuple(ModelCall(t.request.tool_call["name"], _json(t), t.key) for t in new.values())
                reply = with_own_names(Reply(calls=made, usage=Usage(cost_usd=0)), thread.facts().run.workspace)
                messages.add_reply(tx, tx.run or "", MAIN, thread.generation, reply)
                for key, call in zip(new, calls.unanswered(tx.db, tx.thread, MAIN)[-len(new) :], strict=True):
                    seen.add(tx, key, call.id)
                    known[key] = call.id
        for task in tasks:
            if known[task.key] is None:
                task.end(_tool_message(task, "[skipped] Never started. The run is over.", failed=True))
        return [(call, task) for task in tasks if (call := known[task.key])]

    def _end(self, task: Task, call: Call) -> None:
        if task.reported.done() and isinstance(task.reported.result(), Exception):
            with self._thread.write() as tx:  # the error reached the agent, whose retry or resume is then a new call
                seen.forget(tx, task.key)
        task.end(self._message(task, call))

    def _message(self, task: Task, call: Call) -> ToolMessage:
        text, images = calls.first_result(self._thread.db, call.id)
        content: Any = text
        if images:
            blobs = Blobs(self._thread.settings.home / "blobs")
            encoded = [(b64encode(blobs.get(image.digest)).decode(), image.media_type) for image in images]
            blobs.close()
            content = [
                {"type": "text", "text": text},
                *({"type": "image", "base64": b, "mime_type": m} for b, m in encoded),
            ]
        return _tool_message(task, content, failed=call.state not in (CallState.DONE, CallState.RUNNING))


def _held_up(facts: Facts) -> set[str]:
    """The calls that wait for the pending approval. A draft's holds up the command that needs the draft applied."""
    is_draft = facts.unanswered[0].tool == APPLY_DRAFT
    return {call.id for call in (facts.unanswered[1:2] if is_draft else facts.stage)}


def _json(task: Task) -> str:
    return json.dumps(task.request.tool_call["args"], default=str)


def _args(task: Task) -> object:
    return json.loads(_json(task))


def _tool_message(task: Task, content: Any, *, failed: bool) -> ToolMessage:
    call = task.request.tool_call
    status = "error" if failed else "success"
    return ToolMessage(content, id=random_id(OWN_ID, 16), name=call["name"], tool_call_id=call["id"], status=status)
