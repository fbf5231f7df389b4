"""The part of an owner that does the work: its nodes, their context, and the tasks that run beside the main agent."""

import asyncio
import logging
import sqlite3
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import replace

from ..domain.causes import Cause, CauseCode
from ..domain.records import MAIN
from ..domain.states import Action, ApproveMode, OwnerMode, RunState
from ..domain.steps import CallerFacts, Step, next_step
from ..domain.tasks import cancel_and_wait, in_thread, start_thread
from ..effects.snapshots.abandoned import scan_abandoned_runs
from ..effects.snapshots.recorder import Recorder
from ..ledger import calls, runs, threads
from ..ledger.owned import OwnedThread
from ..ledger.sqlite import CHECKPOINTS, store_error
from ..nodes import workspace_lock
from ..nodes.context import Context
from ..nodes.draft import draft_calls
from ..nodes.in_flight import InFlight
from ..nodes.shell import commands, jobs
from ..nodes.stage.buffers import Buffers
from ..nodes.table import NODES
from .config import HarnessConfig
from .model_and_tools import ModelAndTools
from .slow_imports import Advance, Driver

log = logging.getLogger(__name__)

_NO_CALLER = CallerFacts()
_REPEATED = (Step.PLAN, Step.STAGE)
"""`plan` asks again after a steering message, and `stage` takes the next call after one that it refused."""


class Engine:
    def __init__(
        self,
        config: HarnessConfig,
        thread: OwnedThread,
        mode: OwnerMode,
        driver: Driver,
        clean_up: Callable[[str], Awaitable[None]],
    ) -> None:
        self._config, self._thread, self._driver, self._clean_up = config, thread, driver, clean_up
        self._in_flight = InFlight(config.settings, thread.wakeup)
        self.provider = ModelAndTools(config, thread, self._in_flight.shell)
        self._stack = AsyncExitStack()
        self._advance: Advance | None = None
        self._prepared: str | None = None
        self._warming: dict[str, asyncio.Task[None]] = {}
        every_run = config.serving or mode in (OwnerMode.UNTIL_CLOSED, OwnerMode.HOSTED)
        approves_all = every_run and config.flags.approve is ApproveMode.ALL
        self.ctx = Context(
            thread,
            Recorder(thread),
            self._in_flight,
            self.provider,
            mode,
            approves_all,
            config.policy,
            config.given_at,
            Buffers(config.read_buffer) if config.read_buffer else None,
            config.response_format,
        )

    async def _prepare_run(self) -> None:
        """Fixes the thread's options, waits until the workspace is safe, and starts a command's slow first steps."""
        ctx, thread, run = self.ctx, self._thread, self._thread.facts().run
        if self._config.complete(ctx.options) != ctx.options:
            with thread.write() as tx:
                threads.configure(tx, self._config.complete(ctx.options), thread.facts().thread.workspace)
        await workspace_lock.wait_for_unconfirmed_stops(ctx, run, self._clean_up)
        stays = ctx.mode in (OwnerMode.UNTIL_DONE, OwnerMode.UNTIL_CLOSED)
        may_run_commands = (stays or ctx.approve_mode(run) is ApproveMode.ALL) and not ctx.options.read_only
        if not run.usage.requests and runs.follows_rollback(ctx.db, thread.id):
            ctx.histories.clear()
        await draft_calls.prepare_run(ctx, run)
        if ctx.approve_mode(run) is ApproveMode.DRAFT:
            if not (ctx.options.read_only or thread.facts().waits_for_person or thread.facts().unanswered):
                self._in_flight.shell.warm()
                self._warm(f"sandbox of {run.workspace}", lambda: in_thread(ctx.sandbox(run).warm))
        elif may_run_commands:
            self._in_flight.shell.warm()
            self._warm(run.workspace, lambda: ctx.recorder.warm(run.workspace))

    def _warm(self, name: str, work: Callable[[], Coroutine[None, None, None]]) -> None:
        """Once for each name. If it fails, the command that needs it meets the same error, and reports it."""
        if name not in self._warming:
            self._warming[name] = asyncio.create_task(work())

    async def advance(self, agent: str) -> None:
        """Invokes the graph for one agent, until that ends or waits for a person."""
        if agent == MAIN:
            self._prepared = None  # the thread's options may have changed while it waited
        try:
            self._advance = self._advance or self._stack.enter_context(self._driver.opened(self._thread.ledger))
            await self._advance(self, agent)
        except sqlite3.Error as error:
            raise store_error(self.ctx.settings.home / CHECKPOINTS, error) from error

    def next_step(self, agent: str, caller: CallerFacts) -> Step:
        return next_step(replace(self._thread.fresh_facts(agent), caller=caller))

    async def run_node(self, step: Step, agent: str = MAIN, caller: CallerFacts = _NO_CALLER) -> Step:
        """Runs the node if it is the next step, so that a stale checkpoint does nothing. Returns the step after it."""
        thread = self._thread
        if (facts := thread.facts(agent)).working and facts.thread.draft:
            await draft_calls.wait_for_try(self.ctx, agent, facts.thread.draft)
        if agent == MAIN and (facts := thread.facts()).working and self._prepared != facts.run.id:
            self._config.check_workspace(facts.run.workspace)
            if next_step(facts) is not Step.WRITE:  # that was staged by a prepared run, and takes its own lock
                await self._prepare_run()
                self._prepared = facts.run.id
        while next_step(facts := replace(thread.facts(agent), caller=caller)) is step:
            log.debug("%s: node %s %s", thread.id, step, agent)
            await NODES[step](self.ctx, facts)
            if (after := self.next_step(agent, caller)) is not step or step not in _REPEATED:
                return after
            await asyncio.sleep(0)
        return self.next_step(agent, caller)

    async def scan_abandoned_runs(self) -> None:
        await scan_abandoned_runs(self._thread, self.ctx.recorder, self._in_flight.shell)

    def poll_tasks(self, *, start_sub_agents: bool) -> None:
        """Runs at each wake-up. Raises what a task beside the graph has raised."""
        thread, agents, tasks = self._thread, self._in_flight.agents, self._in_flight.background_tasks
        if in_flight := thread.facts().in_flight:
            commands.signal_stops(self.ctx)
            jobs.close_ended(self.ctx)
        for agent in [agent for agent, task in agents.items() if task.done()]:
            del agents[agent]
        for task in [task for task in tasks if task.done()]:
            tasks.remove(task)
            if not task.cancelled():
                task.result()
        for call in in_flight:
            idle = call.action is Action.DELEGATE and call.id not in agents and not thread.stopped()
            if idle and (call.stop or (start_sub_agents and thread.facts(call.id).working)):
                agents[call.id] = self._in_flight.spawn(self.advance(call.id))

    def stop_jobs(self) -> None:
        """For an owner that leaves. A sub-agent that waits for a person is all in the ledger, so it can stay."""
        thread = self._thread
        running = [call for call in thread.facts().in_flight if call.job and not call.stop]
        if active := [
            job for job in running if job.action is Action.SHELL or not thread.facts(job.id).waits_for_person
        ]:
            jobs.ask_to_stop(self.ctx, active, Cause.of(CauseCode.SHUTDOWN))

    def jobs_closed(self) -> bool:
        return not self._in_flight.closing and all(
            self._thread.run_of(job).state is RunState.STOPPING or (job.action is Action.DELEGATE and not job.stop)
            for job in self._thread.facts().in_flight
            if job.job
        )

    def release_stale_locks(self) -> None:
        """An outage may have hidden a commit from the node that made it, which then kept the workspace's lock."""
        for call_id in [*self._in_flight.commands, *self._in_flight.tools]:
            if not (call := calls.get(self._thread.db, call_id)).in_flight:
                self._in_flight.release(call_id)
            elif call.job and (live := self._in_flight.commands.get(call_id)):
                live.lock.release()
                live.background = True

    async def aclose(self) -> None:
        in_flight = self._in_flight
        for command in in_flight.commands.values():
            command.process.stop()
        for tool in in_flight.tools.values():
            tool.stop()
        await cancel_and_wait(*in_flight.background_tasks, *self._warming.values())
        async with self._stack:
            self._stack.callback(self.ctx.recorder.close)
            for one in in_flight.sandboxes.values():
                self._stack.push_async_callback(start_thread, one.sandbox.close)
                self._stack.callback(one.network.close)
            for call in [*in_flight.commands, *in_flight.tools]:
                self._stack.callback(in_flight.release, call)
            self._stack.push_async_callback(in_flight.shell.aclose)
            self._stack.push_async_callback(self.provider.aclose)
