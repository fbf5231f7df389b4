"""Starts a chat, runs it, and works out its exit code."""

import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ....domain.causes import CauseCode
from ....domain.encoding import decode
from ....domain.errors import InterlockError
from ....domain.pipes import read_lines
from ....domain.records import Status
from ....domain.settings import load_settings
from ....domain.states import RunState
from ....domain.tasks import start_thread
from ....harness import internals
from ....harness.api import Harness
from ....owner.inputs import MAX_TEXT, checked_text
from ..attention import Attention
from ..console import Console, Entry
from ..dialog import Dialog
from ..first_launch import choose_model
from ..invocation import Invocation, on_signals
from ..output_queue import OutputQueue
from ..screen import Screen
from .conversation import Conversation, EventQueue
from .entries import Entries
from .threads import open_first, release_thread

if TYPE_CHECKING:
    from .input_line import InputLine

_Read = Callable[[Entries, Callable[[], None]], Coroutine[Any, Any, None]]
"""The one reader of standard input. It returns when that ends, and restores the terminal if it is cancelled."""


_LINE_BYTES = 4 * MAX_TEXT + 4
"""More bytes than the longest allowed message can have. The rest of such a line is dropped."""


class PipedConsole(Console):
    def __init__(self, screen: Screen, fd: int | None) -> None:
        self.screen, self._lines = screen, iter(()) if fd is None else read_lines(fd, _LINE_BYTES)
        self._dialog: Dialog | None = None

    async def read(self, entries: Entries, ready: Callable[[], None]) -> None:
        ready()
        while (line := await start_thread(lambda: next(self._lines, None))) is not None:
            if (text := decode(line).removesuffix("\r")).strip():
                await entries.wait_until_ready()
                entries.enter(Entry(text, self._dialog))
        await entries.wait_until_ready()

    def ask(self, dialog: Dialog | None) -> None:
        self._dialog = dialog
        if dialog:
            self.screen.say(("bold", dialog.prompt), " ", ", ".join(dialog.hints))


async def run_chat(invocation: Invocation, task: str | None, thread: str | None, *, pick: bool = False) -> int:
    task = None if task is None else checked_text(task, "task")
    needs_model = thread is None and invocation.interactive and "model" not in invocation.flags
    if needs_model and not (settings := load_settings()).defaults.model:
        await choose_model(invocation, settings)
    async with invocation.nonblocking_output() as output_queue:
        async with invocation.harness(incoming := EventQueue()) as harness:
            await invocation.refuse_other_folder(harness, task and thread)
            before = None if thread is None else await harness.status(thread)
            status = await harness.hold(before and before.thread)
            invocation.warn_of_other_folder(status)
            console = _console(invocation, harness, status)
            with Attention(invocation.out if invocation.interactive else Screen(None)) as attention:
                chat = Conversation(harness, console, incoming, status, attention)
                entries = Entries(chat)
                on_signals(lambda number: _on_signal(entries, output_queue, number))
                code = await _run_until_done(entries, console.read, before, task, pick=pick)
        invocation.report(chat.status, ())
    return code


async def _run_until_done(entries: Entries, read: _Read, before: Status | None, task: str | None, *, pick: bool) -> int:
    chat = entries.chat
    try:
        await open_first(chat, before, names_waiting=not pick)
        if pick:
            entries.enter(Entry("/threads"))
        chat.spawn(chat.show_events())
        entries.start(task)
        reading = chat.spawn(read(entries, threading.Thread(target=_preload, args=(chat,), daemon=True).start))
        reading.add_done_callback(lambda _: chat.leave(CauseCode.SHUTDOWN))
        cause = await chat.left
    except Exception:
        await chat.stop_tasks()
        with suppress(InterlockError):
            await release_thread(chat, CauseCode.SHUTDOWN)
        raise
    await chat.stop_tasks()
    was_working = chat.working
    await release_thread(chat, cause)
    state = chat.status.run and chat.status.run.state
    if state in (RunState.STOPPING, RunState.ORPHANED):
        return 5
    return 4 if was_working and state is RunState.CANCELLED and cause is CauseCode.SHUTDOWN else 0


def _console(invocation: Invocation, harness: Harness, status: Status) -> "PipedConsole | InputLine":
    screen, stream = (invocation.err, sys.stderr) if invocation.as_json else (invocation.out, sys.stdout)
    if sys.stdin is None or stream is None or not sys.stdin.isatty():
        return PipedConsole(screen, sys.stdin and sys.stdin.fileno())
    from .input_line import InputLine

    return InputLine(stream, screen, internals.settings(harness), status.workspace)


def _preload(chat: Conversation) -> None:
    """Loads, while the user types, what the first run needs. That run meets any failure again, and reports it."""
    with suppress(Exception):
        if chat.console.width:
            import_module(".markdown", __package__)
        internals.preload(chat.harness)


def _on_signal(entries: Entries, output_queue: OutputQueue, number: int) -> None:
    if number != signal.SIGINT or entries.chat.left.done():
        output_queue.start_timeout()
        entries.chat.leave(CauseCode.SHUTDOWN)
    else:
        entries.interrupt(may_leave=True)
