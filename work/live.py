"""The handles of calls in flight. They outlive a node, so that a node can be entered again and find them."""

import asyncio
from dataclasses import dataclass

from ..domain.causes import Cause
from ..shell.process import Process
from ..tools.external import External, Operation
from ..workspace.lock import WorkspaceLock


@dataclass
class LiveCommand:
    process: Process
    lock: WorkspaceLock
    started: float
    cause: Cause | None = None
    """Why it was told to stop. None if it was not, or had ended by itself."""
    timer: asyncio.TimerHandle | None = None
    background: bool = False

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
