"""Follows a run for as long as one prompt lasts, and says how that prompt ends."""

import asyncio
import secrets
from contextlib import suppress
from typing import Any, Literal

from acp import Client, schema

from ...domain import markdown
from ...domain.advice import Advice, Do
from ...domain.causes import CauseCode
from ...domain.errors import InterlockError
from ...domain.records import Request, Status
from ...domain.states import RequestKind, RunState
from ...domain.text import one_line
from ...harness.api import Harness
from ..present.advice import for_editor
from ..present.diffs import stale_words
from . import calls, permissions, reports
from .offers import Offer
from .permissions import Answer
from .relay import Relay

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]

_POLL_S = 1.0
_STOP_REASONS: dict[CauseCode, StopReason] = {
    CauseCode.STEP_LIMIT: "max_turn_requests",
    CauseCode.OUTPUT_LIMIT: "max_tokens",
    CauseCode.SAFETY_STOP: "refusal",
}
"""The failures that the protocol has a word for. Any other is an error."""


class Turn:
    def __init__(self, client: Client, harness: Harness, thread: str, relay: Relay) -> None:
        self._client, self._harness, self._thread, self._relay = client, harness, thread, relay
        self.changed = asyncio.Event()
        self.following = False
        self._stop: asyncio.Task[Status] | None = None
        self._choosing: asyncio.Task[str | Answer] | None = None
        self.dismissed = False
        """The prompt was cancelled while one of Interlock's own offers was open."""

    @property
    def cancelled(self) -> bool:
        return self._stop is not None

    def cancel(self) -> None:
        """Cancels the run in a task of its own, so that the stop never waits for the editor to read."""
        self._stop = self._stop or asyncio.create_task(self._harness.cancel(self._thread))
        self.changed.set()

    def dismiss(self) -> None:
        if self._choosing:
            self._choosing.cancel()

    async def choose(self, offer: Offer) -> str | None:
        """The id of the way in which the person accepted. None for any other outcome."""
        name = f"offer-{secrets.token_hex(4)}"
        shown: dict[str, Any] = {"tool_call_id": name, "title": offer.title, "kind": offer.kind, "status": "pending"}
        shown["content"] = [calls.text_content(offer.text)]
        options = [permissions.option(key, label, "allow_once") for key, label in offer.accept.items()]
        options.append(permissions.option("reject", offer.decline, "reject_once"))

        async def ask() -> str | Answer:
            self._relay.show(schema.ToolCallStart(**shown))
            await self._relay.flush()
            return await permissions.pick(self._client, self._thread, schema.ToolCallUpdate(**shown), options)

        self._choosing = asyncio.create_task(ask())
        await asyncio.wait([self._choosing])
        chosen = Answer.CANCELLED if self._choosing.cancelled() else self._choosing.result()
        self.dismissed = chosen is Answer.CANCELLED
        accepted = chosen if isinstance(chosen, str) and chosen in offer.accept else None
        self._relay.show(schema.ToolCallProgress(tool_call_id=name, status="completed" if accepted else "failed"))
        return accepted

    async def follow(self) -> StopReason:
        self.following = True
        try:
            status = await self._follow_until_blocked()
        finally:
            self.following = False
        return self._stop_reason(await self._stop if self._stop else status)

    async def _follow_until_blocked(self) -> Status:
        """Returns when the run has ended, or needs something that only another prompt can bring."""
        while True:
            self.changed.clear()
            status = await self._harness.status(self._thread)
            run, pending = status.run, status.pending
            if run is None or self._stop:
                return status
            if self._thread not in self._harness.owned:
                await self._harness.finished(self._thread)
                return status
            if run.state.over:
                if not status.due:  # or else a message starts the next run, which this prompt follows too
                    return status
            elif run.state is RunState.PAUSED or (status.receipt and status.receipt.survivors):
                return status
            elif pending and pending.stale:
                await self._harness.resume(self._thread, follow=False)  # previews it again
                continue
            elif pending and pending.kind is RequestKind.APPROVAL:
                if await self._offer(pending) is Answer.UNUSABLE:
                    self._relay.say("The editor gave none of the choices that were offered, so nothing was decided.")
                    return await self._harness.status(self._thread)
                continue
            elif pending:
                return status
            await self._next_change()

    async def _next_change(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_S):
                await self.changed.wait()

    async def _offer(self, request: Request) -> Answer:
        """A decision made elsewhere, a cancel or a release withdraws the offer."""

        async def ask() -> Answer:
            self._relay.introduce(request.calls)
            await self._relay.flush()
            return await permissions.ask(self._client, self._harness, request)

        asking, warned = asyncio.create_task(ask()), False
        asking.add_done_callback(lambda _: self.changed.set())
        try:
            while not asking.done():
                self.changed.clear()
                now = await self._harness.request(request.id)
                if now.state != "pending" or self._stop or self._thread not in self._harness.owned:
                    return Answer.DECIDED
                if now.stale and not warned:
                    warned = True
                    self._relay.say(markdown.escaped(stale_words(now)))
                await self._next_change()
        finally:
            asking.cancel()
        if asking.result() is Answer.CANCELLED:  # the protocol's word for "the user cancelled this prompt"
            self.cancel()
        return asking.result()

    def _stop_reason(self, status: Status) -> StopReason:
        run, receipt, say = status.run, status.receipt, self._relay.say
        if run and receipt:
            say(reports.stop(status))
            if run.state is RunState.CANCELLED and receipt.stop_confirmed_at:
                return "cancelled"
            survivors = one_line("; ".join(receipt.survivors), 2000)
            raise InterlockError(
                f"The stop is not confirmed. {f'Still running: {survivors}' if survivors else 'Work may go on'}.",
                advice=[Advice(Do.SEE_STATUS, self._thread)],
            )
        if status.note:
            say(markdown.escaped(for_editor(status.note, status.thread)))
        if run and run.state is RunState.FAILED and run.cause:
            why = f"{run.cause.short}: {for_editor(run.cause.reason or run.cause.text, status.thread)}".rstrip(".")
            if status.left_draft:
                say(reports.DRAFT_STAYS)
            if not (reason := _STOP_REASONS.get(run.cause.code)):
                raise InterlockError(f"The run failed. {why}. Send /resume to try again, or a new message.")
            then = "/diff to see what the run changed" if reason == "refusal" else "/resume to go on"
            say(f"{markdown.escaped(why)}. Send {then}.")
            return reason
        if status.pending and status.pending.kind is RequestKind.APPROVAL:
            say(reports.APPROVAL_WAITS)
        elif run and run.state is RunState.PAUSED:
            say("The run is paused. Send /resume, or any message, to go on.")
        is_cut_off = run and run.state is RunState.COMPLETED and run.id == self._relay.cut_off_run
        return "max_tokens" if is_cut_off else "end_turn"
