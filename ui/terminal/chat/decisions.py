"""Offers pending requests in the chat, and applies the entries that clearly decide one."""

from contextlib import suppress
from itertools import count

from ....domain.errors import SpentError, UsageError
from ....domain.records import InboxMessage, Request, Status
from ....domain.states import ApproveMode, RequestKind, RequestState
from ....harness.api import Harness
from ...present.actions import answer_in, open_questions
from .. import views
from ..choices import Approval, Choice, Chosen, Review, choice_in
from ..editing import edit_proposal
from ..going_back import GoingBack, Turn
from ..hunk_walk import Walk
from ..picking import Correction
from .console import Console, Entry, Offer
from .transcript import Transcript

_DIFF_LINES = 200
"""The most diff lines shown with a review. An approval always shows all."""


class Decisions:
    def __init__(self, harness: Harness, console: Console, transcript: Transcript) -> None:
        self._harness, self._console, self._transcript = harness, console, transcript
        self.offer: Offer | None = None
        self._menu: Approval | Review | None = None
        self._shown: set[str] = set()
        self._latest: str | None = None
        self._turn: Turn | None = None
        """A question of the chat's own, about an undo or a rewind. Anything but its answer withdraws it."""
        self._turns = count()
        self._mode: ApproveMode | None = None
        self._corrections: dict[str, str] = {}
        """The messages that are on offer as the reason for a rejection, by id."""

    def reset_offer(self) -> None:
        """The next `follow` offers the pending request afresh."""
        self._latest = None

    def show(self, turn: Turn) -> None:
        self._transcript.show_wrapped(turn.lines)
        if turn.answers:
            self._turn, self._menu = turn, None
            self._ask(Offer(f"turn {next(self._turns)}", RequestKind.REVIEW, turn.prompt, turn.hints))

    def withdraw_turn(self) -> None:
        if self._turn:
            self._turn = self._latest = None  # a review that it stood in front of is offered again
            self._ask(None)

    @property
    def can_go_back(self) -> bool:
        return bool(self._turn or (self.offer and self._menu and self._menu.pick))

    def go_back(self) -> bool:
        """Closes a list of choices, or a question of the chat's own. False if neither is open."""
        if self._turn:
            self.withdraw_turn()
        elif self.offer and self._menu and self._menu.pick:
            self._menu.close_pick()
            self._offer_pick(self.offer, self._menu)
        else:
            return False
        return True

    def offer_correction(self, entry: Entry, message: InboxMessage) -> bool:
        """Offers a message that was typed at an approval as the reason to reject it. A pipe cannot be asked."""
        offer, menu = self.offer, self._menu
        if not (offer and entry.offer == offer and isinstance(menu, Approval) and self._console.interactive):
            return False
        said = {**(self._corrections if menu.pick else {}), message.id: message.text}
        if offered := menu.offer_as_reason("\n".join(said.values())):
            self._corrections = said
            self._offer_pick(offer, menu)
        return offered

    async def _answer_turn(self, turn: Turn, entry: Entry) -> bool:
        action = None if entry.queue else turn.action_for(entry.text)
        if action and (entry.offer != self.offer or entry.pasted):
            raise _decided_nothing(entry)
        self.withdraw_turn()
        if action:
            self.show(await action())
        return action is not None

    async def follow(self, status: Status) -> None:
        """Offers what has become pending, and takes away what was decided, here or anywhere else."""
        request, self._mode = status.pending, status.mode
        for question in open_questions(status, blocking=False):
            if question.id not in self._shown:
                self._shown.add(question.id)
                self._transcript.show_wrapped([[], *views.request_lines(await self._harness.request(question.id))])
                self._transcript.say(("dim", "The agent works on meanwhile. Reply with /answer TEXT."))
        still_waits = request is not None and request.id == self._latest
        if self._turn and (status.run is None or status.run.state.over or still_waits):
            return
        self.withdraw_turn()
        if (request and request.id) == self._latest:
            menu = self._menu
            if request and self.offer and isinstance(menu, Approval) and menu.request.id == request.id:
                self._follow_staleness(menu.request, request, status.workspace)
            return
        self._latest = request and request.id
        if request is None:
            self._ask(None)
        elif request.kind is RequestKind.APPROVAL:
            self._offer_approval(request, status.workspace)
        elif request.kind is RequestKind.REVIEW:
            await self._offer_review(request)
        else:
            self._offer_question(request)

    def _follow_staleness(self, asked: Request, now: Request, workspace: str) -> None:
        if asked.stale != now.stale:
            self._transcript.show_wrapped(views.stale_lines(now))
            self._offer_approval(now, workspace, show=False)

    def _ask(self, offer: Offer | None) -> None:
        self.offer = offer
        self._console.offer(offer)

    def _offer_menu(self, request: str, kind: RequestKind, menu: Approval | Review) -> None:
        self._menu = menu
        self._ask(Offer(request, kind, menu.prompt, menu.hints))

    def _offer_approval(self, request: Request, workspace: str, *, show: bool = True) -> None:
        if show:
            heading, *rest = views.request_lines(request, ids=False)
            self._transcript.show_wrapped([[], heading])
            self._transcript.show(rest)
        approval = Approval(self._harness, request, workspace, can_edit=self._console.interactive, mode=self._mode)
        self._offer_menu(request.id, request.kind, approval)

    async def _offer_review(self, request: Request) -> None:
        status = await self._harness.diff(request.thread)
        if lines := list(views.effect_diffs(status))[:-1]:
            self._transcript.show([[], *lines[:_DIFF_LINES]])
        if lines[_DIFF_LINES:]:
            self._transcript.say(("dim", f"… and {len(lines) - _DIFF_LINES:,} more lines; /diff shows all."))
        self._offer_menu(request.id, request.kind, Review(self._harness, status))

    def _offer_question(self, request: Request) -> None:
        self._shown.add(request.id)
        self._transcript.show_wrapped([[], *views.request_lines(request, ids=False)])
        how = "a number, or your own words" if request.options else "in your own words"
        self._ask(Offer(request.id, request.kind, "Answer:", [how]))

    async def take(self, entry: Entry) -> bool:
        """Applies the entry to the request on offer. False if the entry is a message instead."""
        if self._turn:
            return await self._answer_turn(self._turn, entry)
        offer, menu, text = self.offer, self._menu, entry.text.strip()
        choice = choice_in(text, menu.choices) if menu else None
        in_list = bool(menu and menu.pick and menu.understands(text))
        if (choice or (in_list and offer)) and entry.offer and entry.offer != offer:
            raise UsageError(f"That request no longer asks that, so {text!r} decided nothing.")
        if offer is None or entry.queue:
            return False
        if offer.kind is RequestKind.QUESTION or menu is None:
            if entry.offer == offer:
                question = await self._harness.request(offer.request)
                await self._harness.answer(question.id, answer_in(text, question.options), follow=False)
            return entry.offer == offer
        if (choice and entry.offer != offer) or (entry.pasted and (choice or in_list)):
            raise _decided_nothing(entry)
        if choice and not menu.understands(text):
            raise UsageError("Type y to reject, or b to go back. Nothing was decided.")
        if entry.offer != offer or not menu.understands(text):
            return False
        was_open, chosen = menu.pick, menu.read(text)
        if menu.pick or was_open:
            self._offer_pick(offer, menu)
        try:
            if chosen and isinstance(was_open, Correction):
                await self._withdraw_corrections(offer.request)
            if chosen:
                await self._decide(menu, chosen)
        except UsageError:
            if menu.pick:
                self._offer_pick(offer, menu)
            raise
        return True

    async def _withdraw_corrections(self, request: str) -> None:
        """They reach the model as the reason, and should not do so twice."""
        if (asked := await self._harness.request(request)).state is RequestState.PENDING:
            for message in self._corrections:
                with suppress(SpentError):
                    self._transcript.moved.add(message)
                    await self._harness.withdraw(asked.thread, message)

    def _offer_pick(self, offer: Offer, menu: Approval | Review) -> None:
        show = self._transcript.show if isinstance(menu.pick, Walk) else self._transcript.show_wrapped
        show(menu.pick.lines() if menu.pick else ())
        self._offer_menu(offer.request, offer.kind, menu)

    async def _decide(self, menu: Approval | Review, chosen: Chosen) -> None:
        choice, picked, reason = chosen
        if choice is Choice.LATER:
            way_back = "/review" if isinstance(menu, Review) else "/resume"
            self._transcript.say(("dim", f"Left pending. {way_back} asks again."))
            self._ask(None)
        elif isinstance(menu, Review):
            status = await menu.decide(choice, picked)
            if choice is not Choice.KEEP:
                self.show(GoingBack(self._harness, status.thread, in_chat=True).outcome(status))
        elif choice is Choice.NO:
            await menu.reject(reason)
        elif choice is Choice.EDIT:
            async with self._console.suspended():
                edits = await edit_proposal(self._harness, menu.request.id, to_stderr=True)
            await menu.approve(chosen, edits)
        else:
            self._transcript.show_wrapped(await menu.approve(chosen))


def _decided_nothing(entry: Entry) -> UsageError:
    how = "pasted" if entry.pasted else "typed before the prompt asked"
    return UsageError(f"That was {how}, so it decided nothing. Type your choice.")
