"""The chat's state, kept in step with its thread's events and with the messages that it sends."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from ....domain import events
from ....domain.causes import CauseCode
from ....domain.errors import InterlockError, StoreUnavailableError, UnknownIdError, UsageError
from ....domain.records import Call, Status
from ....domain.states import ApproveMode, RequestKind, RunState
from ....domain.tasks import Wakeup, first_of
from ....harness import internals
from ....harness.api import Harness
from ....workspace.paths import Bounds
from ...present.actions import open_questions, undelivered
from ...present.advice import for_chat
from ...present.modes import CARRY_OUT, MEANINGS, offers_plan, plan_modes
from .. import views
from ..attention import Attention
from ..console import Console, Entry
from ..decisions import Decisions
from ..dialog import Dialog, or_no
from .mentions import names_image
from .status_line import mode_label
from .transcript import Transcript
from .user_messages import IMAGE_TOO_LATE, run_or_send

_TICK_S = 0.25
_STALE_POLL_S = 1.0
_DELTAS = (events.TextDelta, events.OutputDelta)


class EventQueue:
    """Events wait here, in order, because showing some of them means reading the ledger."""

    def __init__(self) -> None:
        self.events: deque[events.Event] = deque()
        self.wakeup = Wakeup()

    def __call__(self, event: events.Event) -> None:
        self.events.append(event)
        self.wakeup.notify()


class Conversation:
    def __init__(
        self, harness: Harness, console: Console, incoming: EventQueue, status: Status, attention: Attention
    ) -> None:
        self._attention = attention
        self.harness, self.console, self.status, self.incoming = harness, console, status, incoming
        self.transcript = Transcript(console)
        self.decisions = Decisions(harness, self.transcript, console, self.transcript.moved.add)
        self.jobs: list[Call] = []
        self.left: asyncio.Future[CauseCode] = asyncio.get_running_loop().create_future()
        """Why the chat is ending, or the error that ends it."""
        self.sending = False
        self.changed = Wakeup()
        self.showing = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self.watching: asyncio.Task[None] | None = None
        self.context_tokens = internals.settings(harness).context_tokens
        self._sized_model: str | None = None
        self.own_output: str | None = None
        """What the latest `!command` printed, until the model runs a command."""
        self._shown_questions: set[str] = set()
        self.planned = False
        self.entry = Entry("")
        """The one that is being handled."""

    @property
    def thread(self) -> str:
        return self.status.thread

    @property
    def workspace(self) -> str:
        return self.status.workspace

    @property
    def bounds(self) -> Bounds:
        return Bounds.of(self.workspace, internals.settings(self.harness))

    @property
    def active(self) -> bool:
        return self.status.run is not None and not self.status.run.state.over

    @property
    def working(self) -> bool:
        return self.status.run is not None and self.status.run.state in (RunState.RUNNING, RunState.STOPPING)

    @property
    def work_due(self) -> bool:
        """True between runs while the next run or a compaction is starting. No event marks its end, so it is polled."""
        return self.status.due and not self.active

    def say_mode(self) -> None:
        self.transcript.say(mode_label(self.status.mode), ("dim", f"  {MEANINGS[self.status.mode]}"))

    async def switch_mode(self, mode: str) -> None:
        self.status = await self.harness.configure(self.thread, mode=mode)
        self.say_mode()
        if self.status.note:
            self.transcript.say(("yellow", for_chat(self.status.note, self.thread)))

    async def _offer_plan(self) -> None:
        async def carry_out(mode: ApproveMode) -> Dialog:
            await self.switch_mode(mode)
            await self.send(Entry(CARRY_OUT))
            return Dialog()

        default, *others = plan_modes(await internals.default_mode(self.harness, self.workspace))
        modes = {f"yes ({default} mode)": default} | {f"{mode} mode": mode for mode in others}
        answers = {words: partial(carry_out, mode) for words, mode in modes.items()}
        self.decisions.show(or_no([], "Carry out the plan?", answers, declined="Still in plan mode."))

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Starts a background task. An error that it does not handle ends the chat, which would otherwise hang."""

        def ended(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self.left.done():
                self.left.set_exception(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def leave(self, cause: CauseCode = CauseCode.CANCELLED_BY_USER) -> None:
        if not self.left.done():
            self.left.set_result(cause)

    async def stop_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def show_events(self) -> None:
        """A run can hold hundreds of calls, so a call's event alone rereads the status only at the next tick."""
        loop, read_at, stale = asyncio.get_running_loop(), 0.0, False
        while True:
            # No event says that the user has changed a file of a pending edit.
            watching = bool(self.status.pending and any(call.diff for call in self.status.pending.calls))
            if not self.incoming.events:
                tick_s = _TICK_S if self.working or self.work_due or stale else _STALE_POLL_S if watching else None
                await first_of(self.incoming.wakeup.listen(), timeout=tick_s)
            news = any(not isinstance(event, _DELTAS) for event in self.incoming.events)
            stale = stale or self.work_due or watching or news
            reread = stale and loop.time() - read_at >= _TICK_S
            try:
                await self.catch_up(reread=reread)
            except (StoreUnavailableError, UnknownIdError):
                continue  # the owner meets the same, and says whether it is the end
            if reread:
                read_at, stale = loop.time(), False

    async def catch_up(self, *, reread: bool = True) -> None:
        async with self.showing:
            while self.incoming.events:
                await self._show(event := self.incoming.events.popleft())
                reread = reread or not isinstance(event, (*_DELTAS, events.CallChanged, events.Replied))
            if reread:
                self.status = await self.harness.status(self.thread)
                self.jobs = [call for call in await self.harness.ps(self.thread) if call.background]
                if self.status.context_tokens and self.status.model != self._sized_model:
                    self._sized_model = self.status.model
                    self.spawn(self._find_context_size())
                if not self.left.done():
                    await self._show_open_questions()
                    await self.decisions.follow(self.status)
                    self._attention.follow(self.status)
                    if self.planned and offers_plan(self.status):
                        await self._offer_plan()
                    self.planned = False
        self.changed.notify()
        self.console.refresh()

    async def _show_open_questions(self) -> None:
        """Shows, once, each question that the agent does not wait for."""
        if self.status.pending:
            self._shown_questions.add(self.status.pending.id)
        for question in open_questions(self.status, blocking=False):
            if question.id not in self._shown_questions:
                self._shown_questions.add(question.id)
                self.transcript.show_wrapped([[], *views.request_lines(await self.harness.request(question.id))])
                self.transcript.say(("dim", "The agent works on meanwhile. Reply with /answer TEXT."))

    async def _find_context_size(self) -> None:
        with suppress(InterlockError):
            self.context_tokens = await self.harness.context_tokens(self.thread)
        self.console.refresh()

    async def _show(self, event: events.Event) -> None:
        if isinstance(event, events.RunEnded):
            self.transcript.ended(event, status := await self.harness.status(event.thread))
            self.planned = offers_plan(status)
        else:
            if isinstance(event, events.CallChanged) and event.tool == "shell":
                self.own_output = None
            self.transcript.on_event(event)

    async def send(self, entry: Entry, *, typed: Entry | None = None) -> None:
        """If it cannot be sent, the text goes back on the input line; or what was `typed`, if a command made it."""
        strict = not (entry.is_block or typed)
        self.sending = True
        try:
            said = await run_or_send(self.harness, self.thread, self.bounds, entry, strict=strict)
        except (InterlockError, OSError):
            self.console.restore_input(typed or entry)
            raise
        finally:
            self.sending = False
        await self.catch_up()
        self.transcript.show_wrapped(said)
        pending, waiting = self.status.pending, undelivered(self.status)
        if pending and pending.kind is not RequestKind.REVIEW and waiting:
            if not (self.console.interactive and self.decisions.ask_if_reason(entry, waiting[-1])):
                self.transcript.say(("yellow", f"That was a message. The {pending.kind} still waits for you."))
        elif self.status.run and self.status.run.state is RunState.PAUSED:
            self.transcript.say(("yellow", "The run is still paused. /resume goes on."))

    async def report(self, dialog: Dialog) -> None:
        await self.catch_up()  # a revert's events come before its question
        self.decisions.show(dialog)

    def refuse_if_working(self, command: str) -> None:
        if self.working:
            raise UsageError(f"A run is working. Let it end, or press Esc, and then use {command}.")

    def refuse_images(self, entry: Entry) -> None:
        """For an answer, a reason or a steer, which are only text."""
        if names_image(self.bounds, entry.text):
            self.console.restore_input(entry)
            raise UsageError(f"Not sent, since {IMAGE_TOO_LATE}")
