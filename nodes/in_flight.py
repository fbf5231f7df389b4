"""The handles of what an owner has in flight. They outlive a node, which finds them when it is entered again."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..domain.causes import Cause, CauseCode
from ..domain.settings import Settings
from ..domain.tasks import Wakeup, start_thread
from ..effects.draft.drafts import Draft
from ..effects.draft.evidence import Ran
from ..shell.commands import Shell
from ..shell.process import Process
from ..tools.external import External, Operation
from ..workspace.lock import WorkspaceLock
from .draft.private_inputs import Watched
from .shell.thread_sandbox import ThreadSandbox

T = TypeVar("T")
_LAST_BYTES_S = 5
"""How long a connection may outlast the commands, to deliver what they sent."""


@dataclass
class LiveCommand:
    process: Process
    lock: WorkspaceLock
    started: float
    cause: Cause | None = None
    """Why it was told to stop. None if it was not, or had ended by itself."""
    timer: asyncio.TimerHandle | None = None
    background: bool = False
    timed_out: bool = False
    """Its own `timeout` stopped it."""

    def time_out(self, seconds: float) -> None:
        self.timed_out = self.cause is None
        self.stop(Cause.of(CauseCode.TIMEOUT, f"its limit was {seconds:g} s"))

    def stop(self, cause: Cause, *, hurry: bool = False) -> None:
        if not self.process.ended.done():
            exited = self.process.exited
            if not exited.done() or exited.result().left_children:
                self.cause = self.cause or cause
            self.process.stop(hurry)

    def close(self) -> None:
        self.lock.release()
        if self.timer:
            self.timer.cancel()


@dataclass
class LiveTool:
    tool: External
    operation: Operation
    task: "asyncio.Task[str]"
    lock: WorkspaceLock | None
    started: float

    def stop(self) -> None:
        if not self.operation.cancelled.is_set():
            self.operation.cancelled.set()
            self.task.cancel()

    def close(self) -> None:
        if self.lock:
            self.lock.release()


@dataclass
class LiveDraft:
    id: str
    draft: Draft
    started_on: dict[str, Ran] = field(default_factory=dict[str, Ran])
    """What each command that runs has started on."""
    watched: dict[str, Watched] = field(default_factory=dict[str, Watched])
    """The private files that each of those may read."""
    reports: dict[str, list[str]] = field(default_factory=dict[str, list[str]])
    """What the model has yet to be told about each command."""


class InFlight:
    def __init__(self, settings: Settings, wakeup: Wakeup) -> None:
        self._wakeup = wakeup
        self.shell = Shell(
            settings.home / "calls",
            grace_s=settings.grace_s,
            environment=settings.command_environment,
            secrets=settings.secrets,
        )
        self.commands: dict[str, LiveCommand] = {}
        self.tools: dict[str, LiveTool] = {}
        self.draft: LiveDraft | None = None
        self.sandboxes: dict[str, ThreadSandbox] = {}
        """By workspace."""
        self.agents: dict[str, asyncio.Task[None]] = {}
        self.writing: dict[str, asyncio.Future[Any]] = {}
        """Threads that change files, each under the name that a receipt gives it if it does not return."""
        self.background_tasks: set[asyncio.Task[None]] = set()
        self.closing: set[str] = set()
        """Jobs whose end is being recorded."""
        self.cancels_sent: set[str] = set()
        """Remote operations whose service has been asked to stop."""
        self.orphans_gone: set[str] = set()
        """Commands of other threads' dead owners that have been seen to end."""
        self.stop_waits_for_code = False
        """True if the last stop could not be confirmed because code in this process still ran. Retry when it ends."""

    def has_running_code(self) -> bool:
        """True while a write, sub-agent or Python tool runs in this process, so that no other can see it end."""
        tasks = [*self.agents.values(), *(tool.task for tool in self.tools.values())]
        return bool(self.writing) or any(not task.done() for task in tasks)

    def code_has_returned(self) -> bool:
        """True if a stop that waited for such code can now be confirmed."""
        return self.stop_waits_for_code and not self.has_running_code()

    def spawn(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
        """Runs beside the graph. The owner collects its outcome."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._wakeup.notify)
        self.background_tasks.add(task)
        return task

    async def change_files(self, name: str, work: Callable[[], T]) -> T:
        """Runs `work` in a thread. That cannot be stopped, so until it returns a stop lists it as a survivor."""
        future = self.writing[name] = start_thread(work)
        future.add_done_callback(lambda _: (self.writing.pop(name, None), self._wakeup.notify()))
        return await asyncio.shield(future)

    def release(self, call: str) -> None:
        """Forgets a call that has ended, and frees its workspace."""
        if live := self.commands.pop(call, None) or self.tools.pop(call, None):
            live.close()
            if isinstance(live, LiveCommand) and not self.commands:
                for sandbox in self.sandboxes.values():
                    sandbox.network.disconnect(after_s=0 if live.cause else _LAST_BYTES_S)
