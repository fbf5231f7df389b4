"""Handles what the person enters, in order, and the keys that cannot wait their turn."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from ....domain.errors import InterlockError, UsageError
from ....domain.records import MAIN
from ....domain.states import SWITCHABLE_MODES, Action, ApproveMode, RunState
from ....domain.tasks import first_of
from ....harness import internals
from ...present.advice import for_chat
from ..console import Entry, is_command, is_shell_command
from ..screen import Line
from .conversation import Conversation
from .own_command import OwnCommand
from .slash.table import run_command
from .status_line import status_line

_MODE_REST_S = 0.5


class Entries:
    def __init__(self, chat: Conversation) -> None:
        self.chat = chat
        self._queued: deque[Callable[[], Awaitable[None]]] = deque()
        self._handling = False
        self._confirming_exit = False
        self._wanted_mode: ApproveMode | None = None
        """Where Shift+Tab stands, until the switch is made."""
        self._own_command: OwnCommand | None = None

    def start(self, task: str | None) -> None:
        if task is not None:
            self._enqueue(lambda: self.chat.send(Entry(task)))
        self.chat.spawn(self._handle_entries())

    def status_line(self, width: int) -> Line:
        chat = self.chat
        if self._confirming_exit:
            return [("yellow", "  Press Ctrl+C again to leave.")]
        doing = "working" if chat.work_due else "thinking" if chat.transcript.thinking else None
        return status_line(
            chat.status,
            jobs=len(chat.jobs),
            context=chat.context_tokens,
            doing="running your command" if self._own_command else doing,
            asking=chat.decisions.dialog is not None,
            goes_back=chat.decisions.can_go_back,
            width=width,
            mode=self._wanted_mode or chat.status.mode,
        )

    def next_mode(self) -> None:
        """The switch waits until the key rests, so that a run never works in a mode that was only passed through."""
        now, queued = self._wanted_mode or self.chat.status.mode, self._wanted_mode is not None
        index = SWITCHABLE_MODES.index(now) + 1 if now in SWITCHABLE_MODES else 0
        self._wanted_mode = SWITCHABLE_MODES[index % len(SWITCHABLE_MODES)]
        if not queued:
            self._enqueue(self._switch_to_wanted_mode)

    async def _switch_to_wanted_mode(self) -> None:
        mode = None
        try:
            while mode is not self._wanted_mode:
                mode = self._wanted_mode
                await asyncio.sleep(_MODE_REST_S)
                if mode and mode is self._wanted_mode and mode is not self.chat.status.mode:
                    await self.chat.switch_mode(mode)
        finally:
            self._wanted_mode = None

    def enter(self, entry: Entry) -> None:
        self._confirming_exit = False
        self._enqueue(lambda: self._handle(entry))

    def typed(self) -> None:
        self._confirming_exit = False

    def interrupt(self, *, may_leave: bool) -> None:
        self._run_now(lambda: self._interrupt(may_leave=may_leave))

    def escape(self) -> None:
        """Closes a list of choices, or a question of the chat's own. Only otherwise does it cancel the run."""
        if self.chat.decisions.can_go_back:
            self.chat.decisions.go_back()
            self._enqueue(self.chat.catch_up)  # offers the request that a question stood in front of
        else:
            self.interrupt(may_leave=False)

    def background(self) -> None:
        self._run_now(self._background)

    def end_of_input(self) -> None:
        self._enqueue(self._leave_unless_working)

    def _enqueue(self, action: Callable[[], Awaitable[None]]) -> None:
        self._queued.append(action)
        self.chat.changed.notify()

    def _run_now(self, action: Callable[[], Awaitable[None]]) -> None:
        """Runs a Stop without waiting for a slow command, but after a queued message, whose run it is meant for."""
        may_start_run = (self.chat.sending or self._wanted_mode) and not (self.chat.active or self._own_command)
        if may_start_run or (self._queued and not self._handling):
            self._enqueue(action)
        else:
            self.chat.spawn(self._attempt(action))

    async def _handle_entries(self) -> None:
        while not self.chat.left.done():
            if not self._queued:
                await first_of(self.chat.changed.listen())
                continue
            self._handling = True
            await self._attempt(self._queued.popleft())
            self._handling = False
            self.chat.changed.notify()

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> None:
        try:
            await action()
        except (InterlockError, OSError) as error:
            self.chat.transcript.say(("red", for_chat(error, self.chat.thread)))
        with suppress(InterlockError):
            await self.chat.catch_up()

    async def wait_until_ready(self) -> None:
        """Returns when all that was entered has been handled, and the chat is idle or waits for a person."""
        while self._queued or self._handling or self.chat.incoming.events or self.chat.showing.locked() or self._busy():
            await first_of(self.chat.changed.listen())

    def _busy(self) -> bool:
        """True if the thread will move on without a person. A stop with survivors may never end, so it is not."""
        chat = self.chat
        stuck = bool(chat.status.receipt and chat.status.receipt.survivors)
        return chat.work_due or (chat.working and not chat.status.pending and not stuck)

    async def _handle(self, entry: Entry) -> None:
        chat = self.chat
        await chat.catch_up()
        chat.entry = entry
        if is_command(entry.text) and not entry.is_block:
            chat.decisions.withdraw()
            chat.transcript.entered(entry.text)
            await run_command(chat, entry.text)
        elif is_shell_command(entry.text) and not entry.is_block:
            await self._run_own_command(entry)
        else:
            if chat.active:
                chat.refuse_images(entry)
            if not await chat.decisions.take(entry):
                chat.decisions.withdraw()
                await chat.send(entry)

    async def _run_own_command(self, entry: Entry) -> None:
        chat, text = self.chat, entry.text
        if not text[1:].strip():
            raise UsageError("Put a command after the !, as in: !git status")
        if chat.working or chat.work_due:
            chat.console.restore_input(entry)
            raise UsageError(
                "A run is working, and what your command changes could count as its effects. Let it end first."
            )
        chat.transcript.entered(text)
        command = self._own_command = OwnCommand()
        in_draft = internals.draft_shell(chat.harness, chat.thread, Path(chat.workspace))
        try:
            async with in_draft if chat.status.draft else nullcontext() as draft:
                show = partial(chat.transcript.output, "!")
                remark = await command.run(text[1:], chat.workspace, internals.settings(chat.harness), show, draft)
                chat.transcript.end_output("!")
        finally:
            self._own_command, chat.own_output = None, command.output
            chat.transcript.end_output("!")
        for said in filter(None, [remark, *(draft.notes if draft else ())]):
            chat.transcript.say(("yellow", said))

    async def _interrupt(self, *, may_leave: bool) -> None:
        chat = self.chat
        if self._own_command:
            self._own_command.stop()
            return
        chat.decisions.withdraw()
        run = (await chat.harness.status(chat.thread)).run
        if chat.work_due or (run and not run.state.over):
            self._confirming_exit = False
            await chat.harness.cancel(chat.thread, hurry=bool(run and run.state is RunState.STOPPING), follow=False)
        elif may_leave and self._confirming_exit:
            chat.leave()
        elif may_leave:
            self._confirming_exit = True
        elif chat.jobs:
            chat.transcript.say(("dim", "No run is working. /stop ends a job."))

    async def _background(self) -> None:
        calls = await self.chat.harness.ps(self.chat.thread)
        movable = [
            c for c in calls if c.agent == MAIN and c.action in (Action.SHELL, Action.DELEGATE) and not c.background
        ]
        if not movable:
            raise UsageError("No command is running in the foreground, so nothing was moved to the background.")
        await self.chat.harness.background(movable[0].id)

    async def _leave_unless_working(self) -> None:
        if self.chat.working:
            self.chat.transcript.say(("yellow", "A run is working. Esc cancels it; /exit cancels it and leaves."))
        else:
            self.chat.leave()
