"""What a person can choose at a request: the words, how a line is read, and what each choice does.

The prompts of the driving commands and the chat both ask with these, so a key means the same in either.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from ...domain.errors import UsageError
from ...domain.records import ProposedHunk, Request, Status
from ...domain.states import ApproveMode
from ...domain.text import one_line
from ...harness.api import Harness
from ..present.diffs import UNCHECKED, judged_hunk
from ..present.effects import EDIT_TOOLS
from ..present.grants import always_label
from ..present.modes import MEANINGS
from . import views
from .hunk_walk import Walk
from .picking import Correction, Pick, reason_in
from .screen import Line


class Choice(StrEnum):
    YES = "yes"
    NO = "no"
    EDIT = "edit"
    SOME = "some"
    HUNKS = "hunk by hunk"
    PREVIEW = "preview again"
    ALWAYS = "always"
    EDITS = "turn on edits"
    KEEP = "keep all"
    REVERT = "revert all"
    CHOOSE = "choose"
    LATER = "later"

    @property
    def label(self) -> str:
        return f"[{self[0]}]{self[1:]}{' + why' if self is Choice.NO else ''}"


def choice_in(text: str, offered: Sequence[Choice]) -> Choice | None:
    """By its first letter, its first word or all its words. A sentence that merely starts like a choice is none."""
    words = text.strip().lower()
    return next((choice for choice in offered if words in (choice[0], choice.split()[0], choice)), None)


class Chosen(NamedTuple):
    choice: Choice
    picked: Sequence[int] = ()
    reason: str = ""


class Menu:
    """The choices at one request. Some choices open a numbered list, which the next line then picks from."""

    def __init__(self, prompt: str, choices: Sequence[Choice], picks: Mapping[Choice, Pick | Walk]) -> None:
        self._prompt, self.choices = prompt, [*choices, *picks, Choice.LATER]
        self._picks = dict[Choice, Pick | Walk | Correction](picks)
        self._opened: Choice | None = None

    @property
    def pick(self) -> Pick | Walk | Correction | None:
        """The numbered list, or the walk through the hunks, that is open."""
        return self._picks[self._opened] if self._opened else None

    @property
    def prompt(self) -> str:
        return self.pick.prompt if self.pick else self._prompt

    @property
    def hints(self) -> list[str]:
        return list(self.pick.hints) if self.pick else [choice.label for choice in self.choices]

    def understands(self, text: str) -> bool:
        if isinstance(self.pick, Correction):
            return self.pick.understands(text)
        return bool(self.pick or choice_in(text, self.choices) or self._reason(text) is not None)

    def read(self, text: str) -> Chosen | None:
        """None if the line only opened a list, moved in one or left one."""
        if self._opened:
            if (picked := self._picks[self._opened].read(text)) is None:
                return None
            choice, self._opened = self._opened, None
            if picked.indexes is None:
                return None
            return Chosen(choice if picked.indexes else Choice.NO, picked.indexes, picked.reason)
        if (reason := self._reason(text)) is not None:
            return Chosen(Choice.NO, reason=reason)
        if (choice := choice_in(text, self.choices)) is None:
            raise UsageError("That is none of the choices, so nothing was decided.")
        self._opened = choice if choice in self._picks and choice is not Choice.NO else None
        return None if self._opened else Chosen(choice)

    def offer_as_reason(self, text: str) -> bool:
        """Asks next whether to reject with these words. False for what is more likely a mistyped choice."""
        first_line = text.partition("\n")[0].split()
        mistyped = (len(text) < 5 and text.isascii()) or all(choice_in(word, self.choices) for word in first_line)
        if mistyped or Choice.NO not in self.choices:
            return False
        self._picks[Choice.NO], self._opened = Correction(text), Choice.NO
        return True

    def close_pick(self) -> None:
        self._opened = None

    def _reason(self, text: str) -> str | None:
        return reason_in(text) if Choice.NO in self.choices else None


class Approval(Menu):
    def __init__(
        self,
        harness: Harness,
        request: Request,
        workspace: str,
        *,
        can_edit: bool = True,
        mode: ApproveMode | None = None,
    ) -> None:
        from ...tools.rules import suggestions

        self._harness, self.request, self._workspace = harness, request, workspace
        calls = request.calls
        ruled = calls[0].tool == "shell" and not (calls[0].escalates or request.needs)
        self._rules = suggestions(calls[0].args["command"], workspace) if ruled else []
        hunks = [hunk for call in calls for hunk in call.hunks]
        self._ids = [one.id for one in hunks or calls]
        picks: dict[Choice, Pick | Walk] = {}
        if request.stale:
            super().__init__("Stale. Approve?", [Choice.PREVIEW, Choice.YES, Choice.NO], picks)
            return
        if self._ids[1:]:
            labels = list(map(_label, hunks)) or [call.title for call in calls]
            warning = UNCHECKED if request.checks else ""
            picks[Choice.SOME] = Pick("Approve which?", labels, takes_reason=True, warning=warning)
            picks |= {Choice.HUNKS: Walk(hunks, warning)} if hunks else {}
        if self._rules:
            picks[Choice.ALWAYS] = Pick("Always allow which?", [label for label, _ in self._rules], several=False)
        editable = can_edit and any(call.tool in ("edit_file", "write_file") for call in calls)
        switches = mode is ApproveMode.ASK and all(call.tool in EDIT_TOOLS for call in calls)
        choices = [Choice.YES, Choice.NO, *[Choice.EDIT] * editable, *[Choice.EDITS] * switches]
        choices += [Choice.ALWAYS] * bool(request.needs)
        super().__init__("Approve?", choices, picks)

    async def approve(self, chosen: Chosen, edits: Mapping[str, str] | None = None) -> list[Line]:
        """Records the approval, or has a stale request previewed again. Returns what the person should be told."""
        choice, picked, reason = chosen
        if choice is Choice.PREVIEW:
            await self._harness.resume(self.request.thread, wait=True, follow=False)
            return []
        told: list[Line] = []
        if always := choice is Choice.ALWAYS and bool(self.request.needs):
            told = [[("dim", "Granted: "), one_line(always_label(self.request))]]
        elif choice is Choice.ALWAYS:
            label, rules = self._rules[picked[0]]
            for rule in rules:
                self._harness.rules(self._workspace).add(rule)
            told = [[("dim", "Always allowed in this workspace: "), one_line(label)]]
        if choice is Choice.EDITS:  # first, or the next edit could still ask
            await self._harness.configure(self.request.thread, mode=ApproveMode.EDITS)
            told = [[("dim", f"The mode is now edits: {MEANINGS[ApproveMode.EDITS]}.")]]
        only = [self._ids[index] for index in picked] if choice in (Choice.SOME, Choice.HUNKS) else None
        try:
            await self._harness.approve(
                self.request.id, only=only, reason=reason, edits=edits, always=always, wait=True, follow=False
            )
        except UsageError:
            self._opened = choice if only else None  # so that one answer can be changed, and the others stay
            raise
        return told

    async def reject(self, reason: str) -> None:
        await self._harness.reject(self.request.id, reason, wait=True, follow=False)


def _label(hunk: ProposedHunk) -> str:
    """Its file, its place and its first changed line, or else what is said about the file."""
    file = (diff := judged_hunk(hunk)).files[0]
    changed = [line for one in file.hunks for line in one.lines if line[0] in "+-" and line[1:].strip()]
    first = next((line for line in changed if line[0] == "+"), next(iter(changed), "")) or "".join(file.header[:-2][:1])
    counts = f" +{diff.added} -{diff.removed}" if file.hunks else ""
    return f"{file.title}{views.place_of(hunk)}{counts}  {one_line(first[:1] + first[1:].strip(), 60)}"


class Review(Menu):
    def __init__(self, harness: Harness, status: Status) -> None:
        self._harness, self._status = harness, status
        labels = [effect.name for effect in status.effects]
        picks = {Choice.CHOOSE: Pick("Revert which?", labels)} if labels[1:] else {}
        super().__init__("Review:", [Choice.KEEP, Choice.REVERT], picks)

    async def decide(self, choice: Choice, picked: Sequence[int]) -> Status:
        return await self._harness.review(
            self._status.thread,
            keep_all=choice is Choice.KEEP,
            revert_all=choice is Choice.REVERT,
            revert=[self._status.effects[index].id for index in picked],
        )
