"""Reads an entry as a decision on a request. Whatever is not plainly one decides nothing."""

import re
from collections.abc import Awaitable, Callable, Sequence

from ...domain.errors import UsageError
from ...domain.records import Request, Status
from ...domain.states import RequestKind
from ...domain.text import one_line
from ...harness.api import Harness
from .. import views
from .console import Console, Entry, Offer
from .transcript import Transcript

Choice = Callable[[], Awaitable[None]]
Picked = Callable[[list[int]], Awaitable[None]]

_NO = re.compile(r"(?:no?(?:[,:.]\s*|$)|n\s+|(?=no\s))(.*)", re.IGNORECASE | re.DOTALL)
_DIFF_LINES = 200
"""Of a review that is offered unasked. An approval always shows all."""


def chosen_option(request: Request, text: str) -> str:
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    return text if text in request.options else numbered.get(text, text)


class Decisions:
    def __init__(self, harness: Harness, console: Console, transcript: Transcript) -> None:
        self._harness, self._console, self._transcript = harness, console, transcript
        self.offer: Offer | None = None
        self.editing = False
        self._choices: dict[str, Choice] = {}
        self._picking: tuple[int, Picked, Offer] | None = None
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
            self._shown.add(request.id)
            self._transcript.tell([[], *views.request_lines(request)])
            how = "a number, or your own words" if request.options else "in your own words"
            self._ask(Offer(request.id, request.kind, "Answer:", [how]))

    def _ask(self, offer: Offer | None) -> None:
        self.offer = offer
        self._console.offer(offer)

    def _ask_for(self, request: Request, prompt: str, choices: dict[str, Choice], *more: str) -> None:
        """A choice is taken by its first letter, its first word or all its words."""
        choices = {**choices, "later": self.later}
        self._choices = {key: act for words, act in choices.items() for key in (words[0], words.split()[0], words)}
        first, *rest = (f"[{words[0]}]{words[1:]}" for words in choices)
        self._ask(Offer(request.id, request.kind, prompt, [first, *more, *rest]))

    async def later(self) -> None:
        if self.offer:
            way_back = "/review" if self.offer.kind is RequestKind.REVIEW else "/resume"
            self._transcript.say(("dim", f"Left pending. {way_back} asks again."))
            self._ask(None)

    async def take(self, entry: Entry) -> bool:
        """False if the entry is a message."""
        offer, text = self.offer, entry.text.strip()
        if (offer is None or entry.offer != offer) and entry.offer and text.lower() in self._choices:
            raise UsageError(f"Request {entry.offer.request} no longer asks that, so {text!r} decided nothing.")
        if offer is None or entry.queue:
            return False
        choice = None if offer.kind is RequestKind.QUESTION else self._choices.get(text.lower())
        if choice and (entry.offer != offer or entry.pasted):
            how = "pasted" if entry.pasted else "typed before the prompt asked"
            raise UsageError(f"That was {how}, so it decided nothing. Type your choice.")
        if entry.offer != offer:
            return False
        if self._picking:
            return await self._take_numbers(entry, *self._picking)
        if choice:
            await choice()
        elif offer.kind is RequestKind.QUESTION:
            request = await self._harness.request(offer.request)
            await self._harness.answer(request.id, chosen_option(request, text), follow=False)
        elif offer.kind is RequestKind.APPROVAL and (refusal := _NO.fullmatch(text)):
            await self._harness.reject(offer.request, refusal[1], follow=False)
        else:
            return False
        return True

    def _pick(self, labels: Sequence[str], prompt: str, picked: Picked) -> None:
        assert self.offer
        self._transcript.tell([f"  {number}. {one_line(label)}"] for number, label in enumerate(labels, 1))
        self._picking = len(labels), picked, self.offer
        self._ask(Offer(self.offer.request, self.offer.kind, prompt, ["by number", "[b]ack"]))

    async def _take_numbers(self, entry: Entry, count: int, picked: Picked, back: Offer) -> bool:
        words = entry.text.lower().replace(",", " ").split()
        numbers = {str(index + 1): index for index in range(count)}
        if words in (["b"], ["back"]):
            self._picking = None
            self._ask(back)
        elif words and all(word in numbers for word in words) and not entry.pasted:
            await picked([numbers[word] for word in dict.fromkeys(words)])
        else:
            raise UsageError(f"Type numbers from 1 to {count}, or b to go back. Nothing was decided.")
        return True

    def _offer_approval(self, request: Request, workspace: str) -> None:
        from ...tools.rules import suggestions

        harness, calls = self._harness, request.calls
        offers = suggestions(calls[0].args["command"]) if calls[0].tool == "shell" else []

        async def approve(picked: Sequence[int] = (), edits: dict[str, str] | None = None) -> None:
            only = [calls[index].id for index in picked] or None
            await harness.approve(request.id, only=only, edits=edits, follow=False)

        async def edit() -> None:
            await approve(edits=await self._edited(request))

        async def some() -> None:
            self._pick([call.title for call in calls], "Approve which?", approve)

        async def allow(picked: list[int]) -> None:
            label, rules = offers[picked[0]]
            for rule in rules:
                harness.rules(workspace).add(rule)
            self._transcript.say(("dim", "Always allowed here (see /allow): "), one_line(label))
            await approve()

        async def always() -> None:
            self._pick([label for label, _ in offers], "Always allow which?", allow)

        choices: dict[str, Choice] = {"yes": approve}
        if self._console.width and any(call.tool in ("edit_file", "write_file") for call in calls):
            choices["edit"] = edit
        if len(calls) > 1:
            choices["some"] = some
        if offers:
            choices["always"] = always
        heading, *rest = views.request_lines(request)
        self._transcript.tell([[], heading])
        self._transcript.show(rest)
        self._ask_for(request, "Approve?", choices, "[n]o + why")

    async def _edited(self, request: Request) -> dict[str, str]:
        from ..editing import edit_proposal

        self.editing = True
        try:
            async with self._console.lent():
                return await edit_proposal(self._harness, request.id, to_stderr=True)
        finally:
            self.editing = False

    async def _offer_review(self, request: Request) -> None:
        harness, thread = self._harness, request.thread
        status = await harness.diff(thread)

        async def keep() -> None:
            await harness.review(thread, keep_all=True)

        async def revert(picked: Sequence[int] = ()) -> None:
            named = [status.effects[index].id for index in picked]
            self._transcript.reverted(await harness.review(thread, revert_all=not named, revert=named))

        async def choose() -> None:
            self._pick([one.path or one.note or one.id for one in status.effects], "Revert which?", revert)

        if lines := list(views.effect_diffs(status)):
            self._transcript.show([[], *lines[:-1][:_DIFF_LINES]])
        if len(lines) - 1 > _DIFF_LINES:
            self._transcript.say(("dim", f"… and {len(lines) - 1 - _DIFF_LINES:,} more lines; /diff shows all."))
        choices: dict[str, Choice] = {"keep all": keep, "revert all": revert}
        self._ask_for(request, "Review:", choices | ({"choose": choose} if len(status.effects) > 1 else {}))
