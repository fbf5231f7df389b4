"""The part of an owner that needs LangGraph: its graph, its context, and the tasks that run beside the main agent."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache
from typing import Any

from ..domain.causes import Cause, CauseCode
from ..domain.events import Event
from ..domain.options import Options
from ..domain.records import Run
from ..domain.states import Action, Hold, RunState
from ..graph.build import Graph, build_graph
from ..graph.checkpoints import open_checkpointer
from ..graph.driver import advance
from ..ledger import calls, requests, runs
from ..ledger.checkpoints import checkpoint_file
from ..ledger.sqlite import store_error
from ..ledger.store import Ledger
from ..shell.commands import Shell
from ..work import commands, jobs, salvage, scans
from ..work.bell import Bell
from ..work.context import Context
from ..workspace.blobs import Blobs
from .choices import Choices
from .supplies import Supplies

_CLOSING_S = 2.0


@cache
def compiled() -> Graph:
    return build_graph()


class Engine:
    def __init__(
        self, choices: Choices, ledger: Ledger, thread: str, owner: str, bell: Bell, show: Callable[[Event], None]
    ) -> None:
        settings = choices.settings
        self._supplies = Supplies(choices, Options())
        self._stack = AsyncExitStack()
        self._graph: Graph | None = None
        self._opening = asyncio.Lock()
        self._warming: dict[str, asyncio.Task[None]] = {}
        shell = Shell(
            settings.home / "calls",
            grace_s=settings.grace_s,
            environment=settings.command_environment,
            secrets=settings.secrets,
        )
        self.ctx = Context(
            *(ledger, thread, owner, settings, self._supplies, shell, Blobs(settings.home / "blobs"), bell),
            show=lambda event: show(replace(event, thread=thread)),
        )

    def equip(self, options: Options, run: Run | None) -> None:
        self._supplies.options = options
        self.ctx.generation = run.generation if run else 1

    def warm(self, run: Run) -> None:
        """Does a command's slow first steps while the model thinks."""
        if run.workspace not in self._warming and not self.ctx.options.read_only:
            self.ctx.shell.warm()
            self._warming[run.workspace] = asyncio.create_task(scans.warm(self.ctx, run.workspace))

    async def advance(self, run: str, agent: str) -> None:
        try:
            async with self._opening:
                if self._graph is None:
                    saver = await self._stack.enter_async_context(open_checkpointer(self.ctx.ledger))
                    self._graph = compiled().copy({"checkpointer": saver})
            await advance(self._graph, self.ctx, run, agent)
        except sqlite3.Error as error:
            raise store_error(checkpoint_file(self.ctx.settings.home), error) from error

    async def salvage(self) -> None:
        await salvage.salvage(self.ctx)

    def tend(self, *, leaving: bool) -> None:
        """Runs at each wake-up. Raises what a task beside the graph has raised."""
        ctx = self.ctx
        commands.signal_stops(ctx)
        for agent in [agent for agent, task in ctx.agents.items() if task.done()]:
            del ctx.agents[agent]
        for chore in [chore for chore in ctx.chores if chore.done()]:
            ctx.chores.remove(chore)
            if not chore.cancelled():
                chore.result()
        jobs.tend(ctx)
        for call in calls.in_flight(ctx.db, ctx.thread):
            if call.action is Action.DELEGATE and call.id not in ctx.agents:
                can_work = not leaving and not self.is_parked(call.run, call.id)
                if runs.state(ctx.db, call.run) is RunState.RUNNING and (call.stop or can_work):
                    ctx.agents[call.id] = ctx.spawn(self.advance(call.run, call.id))

    def is_parked(self, run: str, agent: str) -> bool:
        return runs.get(self.ctx.db, run).hold is Hold.PAUSED or requests.holds_up(self.ctx.db, self.ctx.thread, agent)

    def stop_jobs(self) -> None:
        """For an owner that leaves. A sub-agent that waits for a person is all in the ledger, so it can stay."""
        running = [call for call in calls.in_flight(self.ctx.db, self.ctx.thread) if call.job and not call.stop]
        if doomed := [c for c in running if c.action is Action.SHELL or not self.is_parked(c.run, c.id)]:
            jobs.ask_to_stop(self.ctx, doomed, Cause.of(CauseCode.SHUTDOWN))

    def jobs_closed(self) -> bool:
        open_jobs = [call for call in calls.in_flight(self.ctx.db, self.ctx.thread) if call.job]
        return not self.ctx.closing and all(
            runs.state(self.ctx.db, job.run) is RunState.STOPPING or (job.action is Action.DELEGATE and not job.stop)
            for job in open_jobs
        )

    def holds_work(self) -> bool:
        """Whether code that has not stopped runs in this very process, so that only this process can see it end."""
        ctx = self.ctx
        return bool(ctx.writing) or any(
            not task.done() for task in [*ctx.agents.values(), *(t.task for t in ctx.tools.values())]
        )

    def reconcile(self) -> None:
        """An outage may have hidden a commit from the node that made it, which then kept the workspace's lock."""
        ctx = self.ctx
        for call in [calls.get(ctx.db, call_id) for call_id in [*ctx.commands, *ctx.tools]]:
            if not call.in_flight:
                (ctx.commands.pop(call.id, None) or ctx.tools.pop(call.id)).close()
            elif call.job and (live := ctx.commands.get(call.id)):
                live.lock.release()
                live.background = True

    @staticmethod
    async def cancel(*tasks: "asyncio.Task[Any]") -> None:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        if tasks:
            await asyncio.wait(tasks, timeout=_CLOSING_S)

    async def aclose(self) -> None:
        ctx = self.ctx
        for command in ctx.commands.values():
            command.process.stop()
        for tool in ctx.tools.values():
            tool.stop()
        await self.cancel(*ctx.chores, *self._warming.values())
        async with self._stack:
            for closer in (ctx.blobs.close, *(one.close for one in ctx.snapshots.values())):
                self._stack.callback(closer)
            for live in [*ctx.commands.values(), *ctx.tools.values()]:
                self._stack.callback(live.close)
            self._stack.push_async_callback(ctx.shell.aclose)
            self._stack.push_async_callback(self._supplies.aclose)
