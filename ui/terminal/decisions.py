"""Keeps the open dialog in step with the pending request, and applies the entries that clearly answer it."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from ...domain.errors import SpentError, StoreUnavailableError, UsageError
from ...domain.records import InboxMessage, Request, Status
from ...domain.states import RequestKind, RequestState
from ...harness.api import Harness
from ..present.actions import answer_in
from . import views
from .approval import Approval
from .console import Console, Entry
from .dialog import Action, Dialog, hint, leads_to, one_of
from .external_editor import edit_proposal
from .going_back import GoingBack
from .picker import Pick, list_dialog
from .screen import Line, Screen

_DIFF_LINES = 200
"""The most diff lines that the chat shows with a review. An approval always shows all."""
_POLL_S = 0.2


class Printer(Protocol):
    def show(self, lines: Iterable[Line]) -> None: ...

    def show_wrapped(self, lines: Iterable[Line]) -> None: ...


class Decisions:
    """The chat has a `console`, and hands each entry to `take`. A command has none, and calls `ask_in_place`."""

    def __init__(
        self,
        harness: Harness,
        printer: Printer,
        console: Console | None = None,
        moved: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`moved` is told of a message that is withdrawn only to become a reason."""
        self._harness, self._printer, self._console, self._moved = harness, printer, console, moved
        self.dialog: Dialog | None = None
        self.outcomes: list[Status] = []
        """What each review, undo or rewind of a command has led to."""
        self.put_off = False
        self._latest: str | None = None
        self._approval: Approval | None = None
        self._corrections: dict[str, str] = {}
        """The messages that would be the reason for a rejection, by id."""

    def show(self, dialog: Dialog) -> None:
        (self._printer.show_wrapped if dialog.wraps else self._printer.show)(dialog.lines)
        if dialog.status and not self._console:
            self.outcomes.append(dialog.status)
            self._open(None)
        if dialog.prompt:
            self._open(dialog)

    def _open(self, dialog: Dialog | None) -> None:
        self.dialog = dialog
        if self._console:
            self._console.ask(dialog)

    def ask_again(self) -> None:
        """The next `follow` shows the pending request afresh."""
        self._latest = None

    def withdraw(self) -> None:
        """Closes a dialog that is about no request. A review that it stood in front of is asked again."""
        if self.dialog and not self.dialog.request:
            self._latest = None
            self._open(None)

    @property
    def can_go_back(self) -> bool:
        return bool(self.dialog and (self.dialog.back or not self.dialog.request))

    def go_back(self) -> None:
        self._open(self.dialog.back) if self.dialog and self.dialog.back else self.withdraw()

    async def follow(self, status: Status) -> None:
        """Asks about what has become pending, and takes away what was decided, here or anywhere else."""
        request = status.pending
        still_waits = request is not None and request.id == self._latest
        if self.dialog and not self.dialog.request and (status.run is None or status.run.state.over or still_waits):
            return
        self.withdraw()
        if (request and request.id) == self._latest:
            if request:
                self._follow_staleness(request)
            return
        self._latest = request and request.id
        if request is None:
            self._open(None)
        elif request.kind is RequestKind.REVIEW:
            self.show(self._review(request, await self._harness.diff(request.thread)))
        elif request.kind is RequestKind.QUESTION:
            self.show(self._question(request))
        else:
            self._printer.show_wrapped([[], *views.approval_lead(request, ids=False)])
            self._printer.show(views.proposed_lines(request, ids=False))
            self._printer.show_wrapped(views.approval_summary(request, ids=False))
            if not (self._console or any(call.diff for call in request.calls)):
                self._printer.show([[]])
            editable = not self._console or self._console.interactive
            edit = partial(self._edit, request) if editable else None
            suspended = (self._console.suspended if self._console else nullcontext) if editable else None
            self._approval = Approval(
                self._harness,
                request,
                status,
                later=self._later,
                edit=edit,
                asks_why=not self._console,
                suspended=suspended,
                compact=bool(self._console),
            )
            self._open(self._approval.dialog)

    def _follow_staleness(self, now: Request) -> None:
        asked = self.dialog and self.dialog.request
        if (
            asked
            and self._approval
            and asked is self._approval.request
            and asked.id == now.id
            and (asked.stale, asked.has_outdated_check) != (now.stale, now.has_outdated_check)
        ):
            said = "No longer stale: the files match the preview."
            if not asked.stale:
                said = "Your files have changed since the required check ran." if now.has_outdated_check else ""
            self._printer.show_wrapped(views.stale_lines(now) or [[said]])
            self._approval = replace(self._approval, request=now)
            self._open(self._approval.dialog)

    async def _later(self) -> Dialog:
        is_review = self.dialog and self.dialog.request and self.dialog.request.kind is RequestKind.REVIEW
        self.put_off = True
        self._open(None)
        said: Line = [("dim", f"Left pending. {'/review' if is_review else '/resume'} asks again.")]
        return Dialog([said] if self._console else [])

    async def _edit(self, request: Request) -> Mapping[str, str]:
        async with self._console.suspended() if self._console else nullcontext():
            return await edit_proposal(self._harness, request.id, to_stderr=self._console is not None)

    def _question(self, request: Request) -> Dialog:
        async def answer(text: str) -> Dialog:
            await self._harness.answer(request.id, answer_in(text, request.options), wait=True, follow=False)
            return Dialog()

        if self._console:
            prompt, hints = "Answer:", ["a number, or your own words" if request.options else "in your own words"]
        else:
            prompt, hints = f"{'A number, or your' if request.options else 'Your'} answer", ["(empty for later)"]
        lines: list[Line] = [[], *views.request_lines(request, ids=False)]
        return Dialog(
            lines, prompt, hints, words=lambda text: partial(answer, text) if text else self._later, request=request
        )

    def _review(self, request: Request, status: Status) -> Dialog:
        async def decide(picked: Sequence[int] = (), _: str = "", *, keep_all: bool = False) -> Dialog:
            revert = [status.effects[index].id for index in picked]
            reviewed = await self._harness.review(
                status.thread, keep_all=keep_all, revert_all=not (keep_all or revert), revert=revert
            )
            going_back = GoingBack(self._harness, status.thread, in_chat=self._console is not None)
            return Dialog() if keep_all and self._console else going_back.outcome(reviewed)

        diffs = list(views.effect_diffs(status))
        if self._console:
            left_out, diffs = len(diffs) - 1 - _DIFF_LINES, diffs[:-1][:_DIFF_LINES]
            diffs += [[("dim", f"… and {left_out:,} more lines; /diff shows all.")]] * (left_out > 0)
        self._printer.show([[], *diffs] if diffs else [])
        answers: dict[str, Action] = {"keep all": partial(decide, keep_all=True), "revert all": decide}
        if status.effects[1:]:
            pick = Pick("Revert which?", [effect.name for effect in status.effects])
            answers["choose"] = leads_to(lambda: list_dialog(pick, dialog, decide))
        answers["later"] = self._later
        dialog = Dialog((), "Review:", list(map(hint, answers)), one_of(answers), request=request)
        return dialog

    async def take(self, entry: Entry) -> bool:
        """Applies the entry to the open dialog. False if it is no answer, which in the chat makes it a message."""
        dialog, text = self.dialog, entry.text.strip()
        if entry.dialog and entry.dialog is not dialog and entry.dialog.choice(text):
            raise UsageError(f"That request no longer asks that, so {text!r} decided nothing.")
        if dialog is None or entry.queue:
            return False
        action = dialog.choice(text)
        if action and (entry.pasted or entry.dialog is not dialog):
            how = "pasted" if entry.pasted else "typed before the prompt asked"
            raise UsageError(f"That was {how}, so it decided nothing. Type your choice.")
        if entry.dialog is not dialog or not (action := action or dialog.words(text)):
            return False
        self.withdraw()
        self.show(await action())
        return True

    def ask_if_reason(self, entry: Entry, message: InboxMessage | None = None) -> bool:
        """Asks whether what was typed at an approval, and sent as `message`, is the reason to reject it."""
        dialog, approval = self.dialog, self._approval
        if not (approval and dialog and entry.dialog is dialog and dialog.request is approval.request):
            return False
        said = {**(self._corrections if dialog.back else {}), message.id: message.text} if message else {}
        reason = "\n".join(said.values()) or entry.text.strip()

        async def reject() -> Dialog:
            if (await self._harness.request(approval.request.id)).state is RequestState.PENDING:
                for sent in said:  # they reach the model as the reason, and should not do so twice
                    with suppress(SpentError):
                        self._moved(sent)
                        await self._harness.withdraw(approval.request.thread, sent)
            return await approval.reject(reason)

        if asking := approval.correction(reason, reject):
            self._corrections = said
            self._open(asking)
        return asking is not None

    async def ask_in_place(self, screen: Screen) -> None:
        """Reads lines for a command until no dialog is open. The end of input means back, later or no."""
        while dialog := self.dialog:
            entry = await self._read(screen, dialog)
            try:
                if self.dialog is not dialog:
                    continue
                if entry is None and dialog.request:
                    self.go_back() if dialog.back else await self._later()
                    continue
                entry = replace(entry or Entry(""), dialog=dialog)
                understood = await self.take(entry) or (not dialog.back and self.ask_if_reason(entry))
                if entry.text.strip() and not understood:
                    raise UsageError("That is none of the choices, so nothing was decided.")
            except UsageError as error:
                self._printer.show([[("red", str(error))]])
            await self._reread_request()

    async def _read(self, screen: Screen, dialog: Dialog) -> Entry | None:
        """None also if the request is decided elsewhere, or its files change, while the prompt is open."""
        from .line_editor import read_entry

        prompt = f"{dialog.prompt} {', '.join(dialog.hints)}: "
        reading = asyncio.create_task(read_entry(screen, prompt, escapes=dialog.back is not None))
        try:
            while self.dialog is dialog:
                if (await asyncio.wait([reading], timeout=_POLL_S))[0]:
                    return reading.result()
                await self._reread_request()
            return None
        finally:
            reading.cancel()
            await asyncio.wait([reading])  # it restores the terminal

    async def _reread_request(self) -> None:
        if self.dialog and (asked := self.dialog.request):
            with suppress(StoreUnavailableError):  # keep asking through an outage, as the owner keeps waiting
                now = await self._harness.request(asked.id)
                self._follow_staleness(now) if now.state is RequestState.PENDING else self._open(None)
