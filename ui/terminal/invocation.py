"""One command line: its shared flags, its two output streams, and its harness."""

import asyncio
import gc
import json
import os
import shlex
import signal
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...domain.errors import UnknownIdError, UsageError
from ...domain.events import Event
from ...domain.records import Status
from ...domain.settings import Settings, load_settings
from ...domain.states import ApproveMode
from ...domain.text import one_line
from ...harness import internals
from ...harness.api import Harness
from ..present.modes import offers_plan
from .screen import Line, Screen

if TYPE_CHECKING:
    from .output_queue import OutputQueue


_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
EDITOR_OPEN = threading.Event()
"""Set while the user's editor has the terminal. Ctrl+C then belongs to it."""


def on_signals(handle: Callable[[signal.Signals], object]) -> None:
    """A SIGHUP that is ignored, as under nohup, stays ignored."""
    for number in _STOPPING:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(
                number, lambda n=number: (n == signal.SIGINT and EDITOR_OPEN.is_set()) or handle(n)
            )


@dataclass
class Invocation:
    as_json: bool = False
    flags: dict[str, Any] = field(default_factory=dict[str, Any])
    """`Harness` arguments."""
    out: Screen = field(default_factory=lambda: Screen(sys.stdout))
    err: Screen = field(default_factory=lambda: Screen(sys.stderr))

    def __post_init__(self) -> None:
        if self.out.is_terminal and self.err.is_terminal:
            self.err = self.out  # one cursor, so one record of whether its line is ended

    @property
    def interactive(self) -> bool:
        return not self.as_json and self.out.is_terminal and sys.stdin is not None and sys.stdin.isatty()

    def harness(
        self, on_event: Callable[[Event], None] | None = None, *, urgent: bool = False, serves: bool = False
    ) -> Harness:
        """One that `serves` programs keeps their default mode, also on a terminal."""
        harness = Harness(**self.flags, settings=self._settings(urgent=urgent), on_event=on_event)
        return internals.for_person(harness) if self.interactive and not serves else harness

    async def mode_after_plan(self, harness: Harness, status: Status) -> ApproveMode:
        """The mode to suggest for carrying out the thread's plan, if it has one."""
        return await internals.default_mode(harness, status.workspace) if offers_plan(status) else ApproveMode.ASK

    async def full_name(self, thread: str) -> str:
        """It needs only the store, so a typo in the settings file cannot prevent a Stop."""
        async with Harness(self.flags.get("workspace"), settings=load_settings(read_file=False)) as harness:
            return await harness.full_name(thread)

    async def refuse_other_folder(self, harness: Harness, thread: str | None) -> None:
        """A person who types a task means this folder, and may not know that the name is taken in another."""
        if thread is None or "workspace" in self.flags or not self.interactive:
            return
        with suppress(UnknownIdError):
            theirs = (await harness.status(thread)).workspace
            if not internals.workspace(harness).is_relative_to(theirs):
                raise UsageError(
                    f"Thread {thread} works in {theirs}, not in this folder, so nothing was started. "
                    f"Choose another name, or to work there add: -C {shlex.quote(theirs)}"
                )

    def warn_of_other_folder(self, status: Status) -> None:
        if "workspace" not in self.flags and not _is_here(status.workspace):
            self.err.say(
                ("yellow", one_line(f"Thread {status.thread} works in {status.workspace}, not in this folder."))
            )

    def _settings(self, *, urgent: bool) -> Settings:
        try:
            return load_settings()
        except UsageError as error:
            if not urgent:
                raise
            settings = load_settings(read_file=False)  # a typo in the file must not prevent a Stop
            self.err.say(("yellow", str(error)))
            return settings

    @contextmanager
    def reserving_stdout(self) -> Generator[None]:
        """While this lasts, what a user's own tool or its children print goes to standard error, past the JSON."""
        with os.fdopen(os.dup(1), "w") as reserved:
            self.out = Screen(reserved)
            os.dup2(2, 1)
            try:
                yield
            finally:
                with suppress(OSError):
                    sys.stdout.flush()
                os.dup2(reserved.fileno(), 1)

    @asynccontextmanager
    async def nonblocking_output(self) -> "AsyncGenerator[OutputQueue]":
        """Queues all printing, so that it never blocks. Leaving the block waits until the queue is written."""
        from .output_queue import OutputQueue

        output_queue = self.out.output_queue = self.err.output_queue = OutputQueue()
        try:
            yield output_queue
        finally:
            try:
                await output_queue.drained()
            finally:
                output_queue.close()
                self.out.output_queue = self.err.output_queue = None

    def report(self, value: Status | object, lines: Iterable[Line]) -> None:
        """Prints `lines`, or with --json `value`. The JSON is ASCII, so that no locale or file name can break it."""
        if self.as_json:
            lines = [[json.dumps(value.to_json() if isinstance(value, Status) else value).replace("\x7f", "\\u007f")]]
        self.out.show(lines)


def _is_here(folder: str) -> bool:
    try:
        return os.path.samefile(folder, ".")
    except OSError:
        return False


def execute(invocation: Invocation, command: Coroutine[Any, Any, int]) -> int:
    code = _run_to_end(command)
    if invocation.out.lost_output:
        invocation.err.say("The output is incomplete, because its disk is full. Free some space, then ask again.")
    return code or int(invocation.out.lost_output)


def _run_to_end(main: Coroutine[Any, Any, int]) -> int:
    """Unlike `asyncio.run`, does not wait for a task that refuses to be cancelled."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(main)
    try:
        return loop.run_until_complete(task)
    except KeyboardInterrupt:
        task.cancel()
        loop.run_until_complete(asyncio.wait([task]))
        raise
    finally:
        if rest := asyncio.all_tasks(loop):
            loop.set_exception_handler(lambda _loop, _context: None)
            for other in rest:
                other.cancel()
            loop.run_until_complete(asyncio.wait(rest, timeout=5))
        loop.run_until_complete(loop.shutdown_asyncgens())
        for number in _STOPPING:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)  # the outcome is known, and a late signal must not replace its code
        loop.close()
        gc.freeze()  # spares the exit a walk through all of LangGraph's objects
