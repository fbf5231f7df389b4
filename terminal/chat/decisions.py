"""Reads an entry as a decision on a request. Whatever is not plainly one decides nothing."""

from collections.abc import Sequence

from ...domain.errors import UsageError
from ...domain.records import Request, Status
from ...domain.states import RequestKind
from ...harness.api import Harness
from .. import views
from ..choices import Approval, Choice, Review, answer_in, choice_in, reason_in
from .console import Console, Entry, Offer
from .transcript import Transcript

_DIFF_LINES = 200
"""Of a review that is offered unasked. An approval always shows all."""


class Decisions:
    def __init__(self, harness: Harness, console: Console, transcript: Transcript) -> None:
        self._harness, self._console, self._transcript = harness, console, transcript
        self.offer: Offer | None = None
        self.editing = False
        self._asked: Approval | Review | None = None
        self._picking: tuple[Choice, Offer] | None = None
        """The choice whose list is on offer, and the offer to go back to."""
        self._shown: set[str] = set()
        self._latest: str | None = None

    def again(self) -> None:
        """The next `follow` offers the pending request afresh."""
        self._latest = None

    async def follow(self, status: Status) -> None:
        """Offers what has become pending, and takes away what was decided, here or anywhere else."""
        request = status.pending
        for question in status.questions:
            if question.state == "pending" and question.id not in (*self._shown, request and request.id):
                self._shown.add(question.id)
                self._transcript.tell([[], *views.request_lines(await self._harness.request(question.id))])
                self._transcript.say(("dim", "The agent works on meanwhile. Reply with /answer TEXT."))
        if (request and request.id) == self._latest:
            return
        self._latest, self._picking = request and request.id, None
        if request is None:
            self._ask(None)
        elif request.kind is RequestKind.APPROVAL:
            self._offer_approval(request, status.workspace)
        elif request.kind is RequestKind.REVIEW:
            await self._offer_review(request)
        else:
            self._offer_question(request)

    def _ask(self, offer: Offer | None) -> None:
        self.offer = offer
        self._console.offer(offer)

    def _ask_for(self, request: Request, asked: Approval | Review) -> None:
        self._asked = asked
        self._ask(Offer(request.id, request.kind, asked.prompt, [choice.label for choice in asked.choices]))

    def _offer_approval(self, request: Request, workspace: str) -> None:
        heading, *rest = views.request_lines(request)
        self._transcript.tell([[], heading])
        self._transcript.show(rest)
        self._ask_for(request, Approval(self._harness, request, workspace, has_editor=bool(self._console.width)))

    async def _offer_review(self, request: Request) -> None:
        status = await self._harness.diff(request.thread)
        if lines := list(views.effect_diffs(status))[:-1]:
            self._transcript.show([[], *lines[:_DIFF_LINES]])
        if lines[_DIFF_LINES:]:
            self._transcript.say(("dim", f"… and {len(lines) - _DIFF_LINES:,} more lines; /diff shows all."))
        self._ask_for(request, Review(self._harness, status))

    def _offer_question(self, request: Request) -> None:
        self._shown.add(request.id)
        self._transcript.tell([[], *views.request_lines(request)])
        how = "a number, or your own words" if request.options else "in your own words"
        self._ask(Offer(request.id, request.kind, "Answer:", [how]))

    async def take(self, entry: Entry) -> bool:
        """False if the entry is a message."""
        offer, asked, text = self.offer, self._asked, entry.text.strip()
        choice = choice_in(text, asked.choices) if asked else None
        if choice and entry.offer and entry.offer != offer:
            raise UsageError(f"Request {entry.offer.request} no longer asks that, so {text!r} decided nothing.")
        if offer is None or entry.queue:
            return False
        if offer.kind is RequestKind.QUESTION or asked is None:
            return entry.offer == offer and await self._answer(offer, text)
        if (choice and entry.offer != offer) or (entry.pasted and (choice or self._picking)):
            how = "pasted" if entry.pasted else "typed before the prompt asked"
            raise UsageError(f"That was {how}, so it decided nothing. Type your choice.")
        return entry.offer == offer and await self._choose(offer, asked, choice, text)

    async def _answer(self, offer: Offer, text: str) -> bool:
        question = await self._harness.request(offer.request)
        await self._harness.answer(question.id, answer_in(text, question), follow=False)
        return True

    async def _choose(self, offer: Offer, asked: Approval | Review, choice: Choice | None, text: str) -> bool:
        if self._picking:
            choice, back = self._picking
            if picked := asked.picks[choice].indexes_in(text):
                await self._decide(asked, choice, picked)
            else:
                self._picking = None
                self._ask(back)
        elif isinstance(asked, Approval) and (reason := reason_in(text)) is not None:
            await asked.reject(reason)
        elif choice is None:
            return False
        elif choice is Choice.LATER:
            way_back = "/review" if isinstance(asked, Review) else "/resume"
            self._transcript.say(("dim", f"Left pending. {way_back} asks again."))
            self._ask(None)
        elif pick := asked.picks.get(choice):
            self._transcript.tell(pick.lines())
            self._picking = choice, offer
            self._ask(Offer(offer.request, offer.kind, pick.prompt, pick.hints))
        else:
            await self._decide(asked, choice)
        return True

    async def _decide(self, asked: Approval | Review, choice: Choice, picked: Sequence[int] = ()) -> None:
        if isinstance(asked, Approval):
            edits = await self._edited(asked.request) if choice is Choice.EDIT else None
            self._transcript.tell(await asked.approve(choice, picked, edits))
            return
        status = await asked.decide(choice, picked)
        if choice is not Choice.KEEP:
            self._transcript.reverted(status)

    async def _edited(self, request: Request) -> dict[str, str]:
        from ..editing import edit_proposal

        self.editing = True
        try:
            async with self._console.lent():
                return await edit_proposal(self._harness, request.id, to_stderr=True)
        finally:
            self.editing = False
