"""Owns each thread from the first hook of an invocation until that ends. It runs on the background loop."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ..domain.causes import CauseCode
from ..domain.errors import InterlockError, UsageError
from ..domain.options import Program
from ..domain.states import ApproveMode
from ..graph.session import checked_folder
from ..ledger import requests
from ..model.scripted import ScriptedModel
from ..owner.config import make_config
from .callers import Caller
from .turns import Agent, AgentRun

_NOT_FLAGS = ("model", "base_url", "api", "effort", "tools", "tool_files", "mcp_files", "mcp_servers")


class Agents:
    def __init__(self, workspace: str | Path, flags: Mapping[str, Any]) -> None:
        if misplaced := [name for name in _NOT_FLAGS if name in flags]:
            raise UsageError(f"InterlockMiddleware takes no {misplaced[0]}. Give the model and tools to the agent.")
        known = [name for name in signature(make_config).parameters if name not in (*_NOT_FLAGS, "workspace")]
        if unknown := [name for name in flags if name not in known]:
            raise UsageError(f"InterlockMiddleware has no argument {unknown[0]}. It takes record, {', '.join(known)}.")
        if callable(workspace):
            raise UsageError("InterlockMiddleware takes one folder, not a function. Make one for each workspace.")
        config = make_config(checked_folder(workspace), model=ScriptedModel(), **flags)  # the model is never asked
        if config.flags.approve is ApproveMode.PLAN:
            raise UsageError("InterlockMiddleware has no plan mode. Use read_only=True.")
        self.config = replace(config, flags=replace(config.flags, needs=Program.MIDDLEWARE))
        self._open: dict[Caller, Agent] = {}
        """By the invocation that owns the thread."""
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    async def enter(self, turn: AgentRun) -> None:
        """An agent inside another's tool works in that one's thread. Any other opens a thread of its own."""
        caller = turn.caller
        async with self._lock(caller.thread):
            around = (one for owner, one in self._open.items() if caller == owner or caller.is_inside(owner))
            if (agent := next((one for one in around if not one.session.is_over), None)) is None:
                agent = self._open[caller] = await Agent.open(self.config, caller)
            turn.agent = agent
            agent.turns.append(turn)
            if caller == agent.caller:
                turn.checkpoint.refuse_if_passed(agent.session.thread)

    async def leave(self, turn: AgentRun, cause: CauseCode | None) -> None:
        async with self._lock(turn.caller.thread):
            if agent := next((one for one in self._open.values() if turn in one.turns), None):
                agent.turns.remove(turn)
                if cause:
                    agent.session.stop(cause)
                    # A task's interrupt is pending until it raises another, so prefer the task that has one.
                    showing = requests.last_showing_task(agent.session.thread.db, agent.session.thread.id) or ""
                    if not turn.caller.namespace and (not agent.stopped_in or showing.startswith(turn.checkpoint.task)):
                        agent.stopped_in = turn
                await self._release_if_over(agent)

    async def end(self, caller: Caller, cause: CauseCode | None) -> None:
        """The invocation is ending. LangGraph then waits for its hooks, and the last of them releases the thread."""
        async with self._lock(caller.thread):
            if agent := self._open.get(caller):
                agent.is_ending = True
                agent.session.stop(cause)
                await self._release_if_over(agent)

    async def _release_if_over(self, agent: Agent) -> None:
        if agent.is_ending and not agent.turns:
            try:
                agent.fail_if_unanswered()
                if agent.stopped_in and agent.session.stopped_run:
                    with suppress(InterlockError, NotImplementedError):  # the next invocation then shows it
                        await asyncio.create_task(agent.show_review(), context=agent.stopped_in.context)
            finally:
                await self._open.pop(agent.caller).session.close()
