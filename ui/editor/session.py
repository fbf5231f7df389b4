"""One thread, held for as long as the editor has it open, so that its jobs and servers outlast a prompt."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from acp import Client, RequestError
from pydantic import ValidationError

from ...domain import events, markdown
from ...domain.advice import Advice, Do
from ...domain.errors import BusyError, InterlockError, SpentError, UnknownIdError, UsageError
from ...domain.records import Question, Request, Status
from ...domain.states import RequestKind, RunState
from ...harness import internals
from ...harness.api import Harness
from ..present.actions import answer_in, open_questions, undelivered
from ..present.modes import CARRY_OUT, offers_plan
from . import commands, offers, reports
from .inputs import Block, Message, message_in
from .options import Options
from .relay import Relay
from .turn import StopReason, Turn

MakeHarness = Callable[..., Harness]
"""Takes `Harness` arguments, and lays them over the command line's flags."""

_FLUSH_TIMEOUT_S = 1.0
_BUFFER_TIMEOUT_S = 5.0
_STATE_EVENTS = (events.RunStarted, events.RunChanged, events.RunEnded, events.RequestChanged, events.StopChanged)


class Session:
    thread: str
    options: Options
    _relay: Relay

    def __init__(
        self, client: Client, make_harness: MakeHarness, cwd: str, servers: Mapping[str, Any], *, buffers: bool
    ) -> None:
        self._client = client
        self._harness = make_harness(
            workspace=cwd,
            mcp_servers=servers,
            on_event=self._on_event,
            read_buffer=self._read_buffer if buffers else None,
        )
        self._open = False
        self._turn: Turn | None = None
        self._answering: asyncio.Task[StopReason] | None = None

    async def open(self, name: str | None) -> None:
        if name is not None:
            await self.check(name, internals.workspace(self._harness))
        status = await self._harness.hold(name)
        self.thread, self._relay = status.thread, Relay(self._client, self._harness, status.thread)
        why = await internals.why_not_draft(self._harness, status)
        self.options, self._open = Options(self._harness, self._relay, status, why), True

    async def _read_buffer(self, path: Path) -> str | None:
        try:
            async with asyncio.timeout(_BUFFER_TIMEOUT_S):
                return (await self._client.read_text_file(session_id=self.thread, path=str(path))).content
        except (RequestError, ValidationError, TimeoutError):
            return None

    async def check(self, name: str, folder: Path) -> None:
        """Refuses a thread that is missing or works elsewhere, which `hold` would create or move."""
        status = await self._harness.status(name)
        if status.thread != name:
            raise UnknownIdError(f"There is no session {name!r}. Load the thread by its own name, {status.thread}.")
        if Path(status.workspace) != folder:
            raise UsageError(f"Thread {name} works in {status.workspace}. Open that folder in the editor to load it.")

    def _on_event(self, event: events.Event) -> None:
        if not self._open:
            return
        self._relay.on_event(event)
        if self._turn and self._turn.following:
            if isinstance(event, _STATE_EVENTS):
                self._turn.changed.set()
        elif self._turn is None:  # a job's end, or a message from a terminal, has set a run going
            match event:
                case events.RequestChanged(kind="approval", state="pending"):
                    self._relay.say(reports.APPROVAL_WAITS)
                case events.RequestChanged(kind="review", state="pending"):
                    self._relay.say(reports.REVIEW_WAITS)
                case events.RunEnded(cause={"short": str(why)}):
                    self._relay.say(f"Run {event.state}: {markdown.escaped(why)}.")
                case events.StopChanged(state="unconfirmed"):
                    survivors = markdown.code("; ".join(event.survivors))
                    self._relay.say(f"The stop is not confirmed. Still running: {survivors}")
                case _:
                    pass

    def announce(self) -> None:
        self._relay.put(partial(self._relay.update, commands.available_commands()))
        self.options.list_models()

    async def set_option(self, option: str, value: object) -> None:
        await self.options.set(option, value)
        await self._relay.flush()

    async def catch_up(self, *, replay: bool) -> None:
        if replay:
            self._relay.replay(await self._harness.log(self.thread))
            status = await self._harness.status(self.thread)
            if status.pending and status.pending.kind is RequestKind.APPROVAL:
                self._relay.say(reports.APPROVAL_WAITS)
            elif status.pending and status.pending.kind is RequestKind.REVIEW:
                self._relay.say(reports.stop(status))
        await self.options.refresh()
        self.announce()
        await self._relay.flush()

    async def prompt(self, blocks: Sequence[Block]) -> StopReason:
        if self._turn:
            raise BusyError(f"Thread {self.thread} is busy with an earlier prompt. Wait for it, steer it or cancel it.")
        message = message_in(blocks, internals.workspace(self._harness))
        turn = Turn(self._client, self._harness, self.thread, self._relay)
        answering = self._begin(turn, self._handle_prompt(turn, message))
        try:
            return await asyncio.shield(answering)
        except asyncio.CancelledError:  # `$/cancel_request`, which is answered no sooner than any other cancel
            if not self._open:
                raise
            await self.cancel()
            return await asyncio.shield(answering)

    def _begin(self, turn: Turn, work: Coroutine[Any, Any, StopReason]) -> asyncio.Task[StopReason]:
        async def answer() -> StopReason:
            try:
                return await work
            finally:
                self._turn = None
                with suppress(InterlockError):
                    await self.options.refresh()
                await self._relay.flush()  # every update goes before the prompt's answer, an error included

        self._turn, self._answering = turn, asyncio.create_task(answer())
        return self._answering

    async def _handle_prompt(self, turn: Turn, message: Message) -> StopReason:
        command, rest = commands.parse(message.typed)
        if command:
            message.refuse_images(f"/{command} takes none")
        if self.thread not in self._harness.owned:  # ownership ended with an error, such as a full disk
            await self.check(self.thread, internals.workspace(self._harness))
            await self._harness.hold(self.thread)
        if command not in (None, "answer", "resume", "review"):
            self._relay.say(await commands.run_command(self._harness, self.thread, command, rest, turn.choose))
            return await turn.follow() if turn.cancelled else "cancelled" if turn.dismissed else "end_turn"
        status = await self.options.refresh()
        if turn.cancelled:
            pass
        elif command == "resume":
            await self._resume(status)
        elif command == "review":
            await self._review(status)
        elif command == "answer":
            if not (questions := open_questions(status)):
                raise SpentError("No question is open. Send it as an ordinary message.")
            await self._answer(questions[0], rest, message.attached)
        elif status.pending and status.pending.kind is RequestKind.QUESTION:
            message.refuse_images("a question waits for its answer")
            await self._answer(status.pending, message.typed, message.attached)
        else:
            await self._run_or_steer(status, message)
        reason = await turn.follow()
        return await self._offer_plan(turn) if reason == "end_turn" and not turn.cancelled else reason

    async def _offer_plan(self, turn: Turn) -> StopReason:
        status = await self._harness.status(self.thread)
        default = offers_plan(status) and await internals.default_mode(self._harness, status.workspace)
        if not (default and (mode := await turn.choose(offers.carry_out(default)))):
            return "cancelled" if turn.dismissed else "end_turn"
        await self.options.set("mode", mode)
        await self._harness.run(CARRY_OUT, thread=self.thread, follow=False)
        return await turn.follow()

    async def _run_or_steer(self, status: Status, message: Message) -> None:
        """Starts a run with the message, or steers the one that is under way."""
        run = status.run
        if run and run.state is RunState.STOPPING:
            raise BusyError(f"Thread {self.thread} is still stopping.", advice=[Advice(Do.SEE_STATUS, self.thread)])
        if run is None or run.state.over:
            self._relay.skip_echo(message.typed)
            await self._harness.run(
                message.typed,
                thread=self.thread,
                follow=False,
                images=message.images,
                attached=message.attached.strip(),
            )
            return
        message.refuse_images("the run is not over")
        self._relay.skip_echo(message.typed)
        await self._harness.send(self.thread, message.typed, run=run.id, attached=message.attached.strip())
        if run.state is RunState.PAUSED:
            await self._harness.resume(self.thread, follow=False)

    async def _answer(self, question: Request | Question, text: str, attached: str) -> None:
        text = answer_in(text, question.options)
        self._relay.skip_echo(text)
        await self._harness.answer(question.id, text, follow=False, attached=attached.strip())

    async def _review(self, status: Status) -> None:
        if status.pending and status.pending.kind is RequestKind.REVIEW:
            raise BusyError("The stopped run's effects are undecided. Send /keep or /revert first.")
        if status.pending and status.pending.is_draft:
            return
        found = await self._harness.diff(self.thread)
        if not (found.run and found.left_draft and found.draft and found.draft.diff):
            raise SpentError("No run has left changes in a draft, so there is nothing to approve.")
        self._relay.skip_echo(found.run.task)
        await self._harness.review(self.thread, follow=False)

    async def _resume(self, status: Status) -> None:
        run, pending = status.run, status.pending
        if pending and pending.kind is RequestKind.REVIEW:
            raise BusyError("The stopped run's effects are undecided. Send /keep or /revert first.")
        if run is None or run.state is RunState.COMPLETED or (run.rewound and not undelivered(status)):
            raise SpentError("There is nothing to resume. Send a task.")
        if pending and pending.kind is RequestKind.QUESTION:
            self._relay.say(reports.question(pending, blocking=True))
        elif run.state.over or run.state is RunState.PAUSED:
            self._relay.skip_echo(run.task)
            await self._harness.resume(self.thread, follow=False)

    async def steer(self, blocks: Sequence[Block]) -> bool:
        """False if nothing was recorded, because no run would hear it.

        This process is the owner, and nothing is awaited for real between the look and the record. So the run cannot
        complete in between, and the message never starts a run that no prompt follows.
        """
        message = message_in(blocks, internals.workspace(self._harness))
        await asyncio.sleep(0)  # a prompt that came just before starts its run first
        run = (await self._harness.status(self.thread)).run
        heard = (RunState.RUNNING, RunState.WAITING) if self._turn else (RunState.RUNNING,)
        if run is None or run.state not in heard or (self._turn and self._turn.cancelled):
            return False
        message.refuse_images("the run is not over")
        self._relay.skip_echo(message.typed)
        await self._harness.send(self.thread, message.typed, run=run.id, attached=message.attached.strip())
        return True

    async def cancel(self) -> None:
        """Cancels the run. The current prompt reports the stop; with none, it is reported in the conversation."""
        await asyncio.sleep(0)  # a prompt that came just before starts its run first
        if self._turn:
            self._turn.dismiss()
        with suppress(UnknownIdError):
            run = (await self._harness.status(self.thread)).run
            if (run is None or run.state.over) and not (self._turn and self._turn.following):
                return
            if self._turn:
                self._turn.cancel()
                return
            turn = Turn(self._client, self._harness, self.thread, self._relay)
            turn.cancel()
            with suppress(InterlockError):  # a stop that is not confirmed has been reported in the conversation
                await self._begin(turn, turn.follow())

    async def close(self) -> None:
        """A working run is cancelled as `shutdown`, and a waiting one stays pending."""
        try:
            if self._open:
                await self.options.aclose()
                await self._harness.release(self.thread)
        finally:
            if self._open:
                await self._close_relay()
            await self._harness.aclose()

    async def _close_relay(self) -> None:
        """Sends the last updates, with a time limit, so that a stalled editor cannot keep the process alive."""
        if self._turn:
            self._turn.dismiss()
            self._turn.changed.set()
        waits = [*filter(None, [self._answering]), asyncio.create_task(self._relay.flush())]
        await asyncio.wait(waits, timeout=_FLUSH_TIMEOUT_S)
        self._open = False
        await self._relay.aclose()
        await asyncio.wait(waits, timeout=_FLUSH_TIMEOUT_S)
