"""Runs a command that drives: shows the run, turns signals into controls, and asks in place on a terminal."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...domain import events
from ...domain.causes import CauseCode
from ...domain.errors import InterlockError
from ...domain.records import Status
from ...domain.states import RequestKind, RunState
from ...harness.api import Harness
from . import views
from .attention import Attention
from .decisions import Decisions
from .going_back import not_all_restored
from .invocation import Invocation, on_signals
from .narration import Narrator
from .output_queue import OutputQueue
from .screen import Screen

Start = Callable[..., Awaitable[Status]]
"""Starts the work with `follow=False`. It gets the harness, and `wait`: whether to stay the owner of a waiting run."""

_EXIT_CODES = {
    RunState.FAILED: 1,
    RunState.WAITING: 3,
    RunState.PAUSED: 3,
    RunState.CANCELLED: 4,
    RunState.STOPPING: 5,
    RunState.ORPHANED: 5,
}


def _exit_code(status: Status, *, driven: bool, offered: bool) -> int:
    if status.run and (driven or status.run.state is RunState.STOPPING):
        return _EXIT_CODES.get(status.run.state, 0)
    return 3 if offered and status.pending else 0


class Driver:
    def __init__(self, invocation: Invocation, *, wait: bool = False, hints: bool = True) -> None:
        self._invocation, self._wait, self._hints = invocation, wait, hints
        self._narrate = Narrator(
            invocation.err, quiet=invocation.as_json, streams_answer=invocation.out is invocation.err
        )
        self._attention = Attention(invocation.out if invocation.interactive else Screen(None))
        self._changed = asyncio.Event()
        self._asking: asyncio.Task[Any] | None = None
        self._interruptible: asyncio.Task[Any] | None = None
        self._reported = False
        self._controls: set[asyncio.Task[Any]] = set()
        self._failure: InterlockError | None = None
        self._interrupts = 0
        self._terminating = False
        self._shown: str | None = None

    def on_event(self, event: events.Event) -> None:
        self._narrate(event)
        if isinstance(event, events.RequestChanged | events.RunChanged):
            self._changed.set()

    async def run(
        self, start: Start, harness: Harness | None = None, *, offers_pending: bool = False
    ) -> tuple[int, Status]:
        """Returns the exit code. `offers_pending` is for `resume`, which answers for a request that it only found."""
        harness = harness or self._invocation.harness(self.on_event)
        self._interruptible = asyncio.current_task()
        async with self._invocation.nonblocking_output() as output_queue, harness:
            on_signals(lambda number: self._on_signal(harness, output_queue, number))
            status = await start(harness, wait=self._wait or self._invocation.interactive)
            self._interruptible = None
            driven, offered = status.driven, offers_pending and status.pending is not None
            with self._attention:
                if driven or offered:
                    self._attention.follow(status)
                    status = await self._run_until_done(harness, status.thread, driven=driven)
                    self._attention.follow(status)
                code = _exit_code(status, driven=driven, offered=offered)
                concluded = await self._report_outcome(harness, status, code, asks=driven or offered)
            self._reported = True
        return concluded

    async def _run_until_done(self, harness: Harness, thread: str, *, driven: bool) -> Status:
        if self._invocation.interactive:
            await self._prompt_until_done(harness, thread)
        elif driven and self._wait:
            await self._announce_requests(harness, thread)
        await harness.finished(thread)
        await asyncio.gather(*self._controls)
        if self._failure:
            raise self._failure
        return await harness.status(thread)

    def _on_signal(self, harness: Harness, output_queue: OutputQueue, number: int) -> None:
        self._terminating = self._terminating or number != signal.SIGINT
        if self._asking:
            self._asking.cancel()
        elif self._interruptible and not harness.owned and not self._controls:
            self._interruptible.cancel()  # nothing has been started yet
        if self._terminating or self._reported:  # a Ctrl+C that stops the run leaves a pager time for the receipt
            output_queue.start_timeout()
        self._interrupts += number == signal.SIGINT
        for thread in harness.owned:
            if number == signal.SIGINT:
                self._control(harness.cancel(thread, hurry=self._interrupts > 1, follow=False), harness, thread)
            else:
                self._control(harness.release(thread), harness, thread)

    def _control(self, control: Awaitable[object], harness: Harness, thread: str) -> None:
        async def send() -> None:
            try:
                await control
            except InterlockError as error:
                self._failure = error
                with suppress(InterlockError):  # the ledger is out of reach, but the processes can still be stopped
                    await harness.release(thread)

        self._controls.add(asyncio.create_task(send()))

    async def _next_change(self, harness: Harness, thread: str) -> None:
        waits = [asyncio.create_task(self._changed.wait())]
        while thread in harness.owned and not waits[0].done():
            await asyncio.wait(waits, timeout=0.05)
        waits[0].cancel()
        self._changed.clear()

    async def _announce_requests(self, harness: Harness, thread: str) -> None:
        while thread in harness.owned:
            status = await harness.status(thread)
            if status.pending and status.pending.kind is not RequestKind.REVIEW and status.pending.id != self._shown:
                self._shown = status.pending.id
                shown = () if self._invocation.as_json else views.request_lines(status.pending)
                self._invocation.err.show(
                    [*shown, [("yellow", "Waiting for a decision from another process.")], *views.next_steps(status)]
                )
            await self._next_change(harness, thread)

    async def _prompt_until_done(self, harness: Harness, thread: str) -> None:
        """Asks about each request in turn, until the run ends or the user leaves."""
        while not self._terminating:
            status = await harness.status(thread)
            self._attention.follow(status)
            request, paused = status.pending, status.run and status.run.state is RunState.PAUSED
            if request and request.kind is not RequestKind.REVIEW:
                self._shown = request.id
                decisions = Decisions(harness, self._invocation.out)
                signalled = not await self._ask(decisions, status)
                if decisions.put_off or (signalled and thread not in harness.owned):
                    await harness.release(thread)
                    return
                await asyncio.gather(*self._controls)
            elif thread not in harness.owned:
                return
            elif paused and not self._wait:
                await harness.release(thread)
            else:
                await self._next_change(harness, thread)

    async def _ask(self, decisions: Decisions, status: Status) -> bool:
        """Asks about the pending request. False if a signal came first."""

        async def ask() -> None:
            await decisions.follow(status)
            await decisions.ask_in_place(self._invocation.out)

        asking = self._asking = asyncio.create_task(ask())
        try:
            await asyncio.wait([asking])
        finally:
            self._asking = None
            asking.cancel()
        if not asking.cancelled():
            asking.result()
        return not asking.cancelled()

    async def _report_outcome(self, harness: Harness, status: Status, code: int, *, asks: bool) -> tuple[int, Status]:
        invocation, pending = self._invocation, status.pending
        if invocation.as_json:
            invocation.report(status, ())
        else:
            if status.run and status.run.answer and invocation.out is not invocation.err:
                invocation.out.say(status.run.answer)
            if pending and pending.id != self._shown:
                invocation.out.show(views.request_lines(pending))
            invocation.err.show([[], *views.outcome_lines(status)])
        if status.run and status.run.state is RunState.FAILED and status.run.cause and code:
            cause = status.run.cause
            is_error = cause.code in (
                CauseCode.MODEL_ERROR,
                CauseCode.SAFETY_STOP,
                CauseCode.OUTPUT_LIMIT,
                CauseCode.HARNESS_ERROR,
            )
            invocation.err.say(("red", cause.reason if is_error and cause.reason else cause.for_model()))
        if asks and pending and pending.kind is RequestKind.REVIEW and invocation.interactive and not self._terminating:
            await self._ask(decisions := Decisions(harness, invocation.out), status)
            if outcomes := decisions.outcomes:
                if self._hints and outcomes[-1].left_draft:
                    invocation.err.show(views.next_steps(await harness.status(status.thread)))
                return 5 if not_all_restored(outcomes) else 0 if code == 3 else code, outcomes[-1]
            status = replace(await harness.status(status.thread), note=None)
        if self._hints and not invocation.as_json:
            invocation.err.show(views.next_steps(status, await invocation.mode_after_plan(harness, status)))
        return code, status
