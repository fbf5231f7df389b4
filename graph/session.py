"""Owns one thread for a graph in the caller's program, and runs the nodes that the graph asks for.

`create_graph` and the middleware share this. All of it runs on the background loop.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import AbortedError, InterlockError, OwnershipLostError, UnknownIdError, UsageError
from ..domain.events import Event
from ..domain.options import Options
from ..domain.plain import stamp
from ..domain.records import MAIN, Run
from ..domain.states import OwnerMode, Pause, RunState
from ..domain.steps import CallerFacts, Step, next_step
from ..domain.tasks import start_thread
from ..ledger import calls, lifecycle, requests, runs, seen, threads
from ..ledger.owned import OwnedThread
from ..ledger.store import Tx
from ..nodes import known_secrets
from ..nodes.approve import FIRST_SHOWN
from ..nodes.plan.prompt_context import confinement
from ..nodes.pregel import CHECKPOINTER
from ..owner import run_controls
from ..owner.config import HarnessConfig
from ..owner.controls import Controls
from ..owner.engine import Engine
from ..owner.hosted import HostedOwner
from ..owner.inputs import LAST, checked_name
from ..tools.prompt import workspace_facts
from . import driver
from .pending_writes import forget_resume, interrupted_checkpoint
from .subgraph_threads import ParentTask

T = TypeVar("T")

_CALLER = CallerFacts(shows_requests=True)
EXAMPLE = 'Pass {"messages": [{"role": "user", "content": "the task"}]}.'
OWN_ID = "interlock-"
"""Starts the id of each message that Interlock adds to the caller's state."""


def thread_name(config: RunnableConfig, *, has_checkpointer: bool = False) -> str:
    configurable = config.get("configurable", {})
    if not (has_checkpointer or configurable.get(CHECKPOINTER)):
        raise UsageError("Approvals and reviews need a checkpointer. Pass one, such as checkpointer=InMemorySaver().")
    if (name := configurable.get("thread_id")) in (None, "", LAST):
        raise UsageError('Name the thread, with any name but "last": config={"configurable": {"thread_id": "fix-1"}}')
    return checked_name(str(name))


def checked_folder(workspace: object) -> Path:
    """None or "" usually comes from a variable that is not set, and must not stand for the current folder."""
    if not (workspace and isinstance(workspace, str | PathLike)):
        raise UsageError(f'The workspace is {workspace!r:.80}. Give a folder\'s path, or "." for the current one.')
    return Path(cast("str", workspace)).expanduser().resolve()


class Session:
    def __init__(self, controls: Controls, owner: HostedOwner) -> None:
        self._controls, self._owner = controls, owner
        self._turn = asyncio.Lock()
        self.thread: OwnedThread = owner.thread
        self.stopped_run = False
        """`stop` has cancelled a run."""

    @staticmethod
    async def open(
        config: HarnessConfig,
        name: str,
        on_event: Callable[[Event], None] | None = None,
        *,
        creates: bool = True,
        parent: ParentTask | None = None,
    ) -> "Session":
        """Raises `BusyError` if the thread has an owner. A paused run goes on, as it does after `resume`."""
        used = parent and await start_thread(partial(interrupted_checkpoint, ensure_config().get("configurable", {})))
        var_child_runnable_config.set(None)  # the owner's own tasks are no part of the caller's graph
        controls = Controls(config := replace(config, given_at=stamp(), check_kept_for=set()), driver, on_event)

        def begin(tx: Tx) -> None:
            runs.set_pause(tx, tx.run or "", Pause.PAUSED, None)
            _forget_earlier_flags(tx, config, was_read_only=bool(found.options.read_only))
            if parent:
                parent.claim(tx)
            if used and not seen.find(tx.db, tx.thread, FIRST_SHOWN + used):
                seen.add(tx, FIRST_SHOWN + used, "another node's")

        try:
            name = parent.choose_thread(controls, name) if parent else name
            if not (creates or threads.find(controls.ledger.db, name)):
                raise UnknownIdError(f"There is no thread {name} to go on with. {EXAMPLE}")
            found = await run_controls.find_or_create(controls, name, name)
            if (found.workspace, found.host) != (config.here(), controls.ledger.host):
                raise UsageError(
                    f"Thread {name} works in {found.workspace} on {found.host_name}. Use another thread_id."
                )
            if (lock := controls.try_lock(found)) is None:
                raise run_controls.open_elsewhere(name)
            await run_controls.submit(controls, name, begin, mode=OwnerMode.HOSTED, follow=False, lock=lock)
            return Session(controls, cast("HostedOwner", controls.owners[name]))
        except BaseException:
            await controls.aclose()
            raise

    async def run_node(self, step: Step) -> None:
        """Does nothing unless `step` is the next one. Raises the node's interrupt, and the error of a bad resume."""
        raised = cast("BaseException | None", None)

        async def work(engine: Engine) -> None:
            nonlocal raised
            try:
                await engine.run_node(step, MAIN, _CALLER)
            except (GraphBubbleUp, UsageError) as error:
                raised = error

        async with self._turn:
            await self._owner.perform(work)
        if self._owner.finished.done():
            await self._controls.release(self.thread.id, None)
            raise OwnershipLostError(
                f"Thread {self.thread.id} was released.", advice=[Advice(Do.SEE_STATUS, self.thread.id)]
            )
        if raised:
            await start_thread(partial(forget_resume, get_config().get("configurable", {})))
            raise raised
        if step is Step.CANCEL and (run := self.thread.facts().run).receipt and run.receipt.survivors:
            raise InterlockError(
                f"The stop is not confirmed. Still running: {'; '.join(run.receipt.survivors)}.",
                advice=[Advice(Do.RETRY_STOP, self.thread.id)],
            )

    async def refresh_masks(self) -> None:
        """Looks for new secrets, unless a stop comes first."""
        ctx = (await self._owner.engine()).ctx
        with suppress(AbortedError):
            await known_secrets.before_request(ctx, self.thread.facts().run, self.thread.stopped)

    async def workspace_facts(self) -> str:
        """What a model that Interlock does not ask itself must know about the run's mode, sandbox and grants."""
        await self.run_node(Step.END)  # no node runs, but the run's options are fixed
        ctx, run = (await self._owner.engine()).ctx, self.thread.facts().run
        return self.thread.masked(workspace_facts(Path(run.workspace), *await confinement(ctx, run)))

    async def forget_histories(self) -> None:
        """Has the model's view read again, after messages were taken out of it."""
        (await self._owner.engine()).ctx.histories.clear()

    @property
    def is_over(self) -> bool:
        return self._owner.finished.done()

    def next_step(self, caller: CallerFacts = _CALLER) -> Step:
        return next_step(replace(self.thread.facts(), caller=caller))

    def is_shown_here(self) -> bool | None:
        """Whether the task that is running showed the pending request. None if nothing has shown one."""
        pending = requests.pending(self.thread.db, self.thread.id)
        shown = pending and requests.shown_in(self.thread.db, pending.id)
        return shown.task == get_config().get("configurable", {}).get("checkpoint_ns") if shown else None

    def review_was_passed_over(self) -> bool:
        """The review was shown, and the caller has since left the task that would take its decisions."""
        return self.is_shown_here() is False

    def stop(self, cause: CauseCode | None) -> None:
        """With `cause`, or in mid-node, a run that is working is cancelled."""
        with suppress(InterlockError):  # the owner then ends with its own error
            if not self.is_over and (cause or self._turn.locked()):
                with self.thread.write() as tx:
                    if self.thread.facts().working:
                        lifecycle.cancel(tx, Cause.of(cause or CauseCode.SHUTDOWN))
                        tx.control()
                        self.stopped_run = True
                self.thread.wakeup.notify()

    async def close(self, cause: CauseCode | None = None) -> None:
        """Stops as `stop` does, and releases the thread once that is confirmed."""
        try:
            self.stop(cause)
            self._owner.detach()
            await self._controls.release(self.thread.id, CauseCode.SHUTDOWN)
        finally:
            await self._controls.aclose()


def _forget_earlier_flags(tx: Tx, config: HarnessConfig, *, was_read_only: bool) -> None:
    """Only the flags in the caller's code hold. The thread keeps just the protocol that its endpoint pointed to."""
    thread = threads.get(tx.db, tx.thread)
    kept, options = thread.options, config.complete(config.with_flags(Options()))
    if (kept.model, kept.base_url) == (options.model, options.base_url) and not kept.api_from_flag:
        options = options.over(Options(api=kept.api))
    if options.read_only and not was_read_only and runs.state(tx.db, tx.run) is RunState.RUNNING:
        requests.withdraw(tx, tx.run or "")
        calls.skip_unstarted(tx, None, "The run is now read-only.")
    threads.configure(tx, options, thread.workspace)
    runs.set_approve_all(tx, False)


def cause_of(error: BaseException | None) -> CauseCode | None:
    """A cancelled task and a Ctrl+C are the user's Stop."""
    return CauseCode.CANCELLED_BY_USER if isinstance(error, asyncio.CancelledError | KeyboardInterrupt) else None


def closing_words(run: Run) -> str:
    """What the conversation ends with: the answer, or why there is none."""
    if run.cause is None:
        return run.answer or ""
    return f"(This run {'failed' if run.state is RunState.FAILED else 'was stopped'}. {run.cause.for_model()})"
