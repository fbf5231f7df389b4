"""The choices at an approval, and what each does."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ...domain.checks import Row, evidence_of
from ...domain.comments import readings
from ...domain.errors import UsageError
from ...domain.records import EDIT_TOOLS, ProposedHunk, Request, Status
from ...domain.states import ApproveMode
from ...domain.text import one_line
from ...harness.api import Harness
from ..present.actions import offers_branch
from ..present.checks import MARKS, choice_words, prompt_lead, setting_words
from ..present.diffs import judged_hunk
from ..present.grants import always_label
from ..present.modes import MEANINGS
from . import views
from .commented_diff import revision_lines
from .commenter import Commenter, comment_in
from .dialog import Action, Dialog, hint, leads_to, one_of
from .narration import whole_output
from .pager import page
from .picker import Pick, Then, Walk, list_dialog, reason_in, walk_dialog
from .screen import Line

if TYPE_CHECKING:
    from ...tools.rules import Rule

_MEANINGS = {
    "preview again": "merge with your files as they are now",
    "yes": "write all of it to your files",
    "no": "write nothing; words after n go to the model",
    "edit": "change the files in your editor, then write them",
    "some": "pick hunks from a list",
    "hunk by hunk": "keep, drop or comment on each",
    "branch": "commit it on a new branch instead",
    "view": "read the diff in a pager",
    "run the check again": "on your files as they are now",
    "output": "read what a check printed",
    "keep the check": "run it on every draft",
    "comment": "point at a line, as in c PATH:LINE: text",
    "what changed": "since your last review",
    "later": "leave it waiting",
}
"""Of the choices at a draft's approval."""
_UNDER_MORE = ("edit", "some", "branch", "view", "output", "what changed", "later")


@dataclass
class Approval:
    harness: Harness
    request: Request
    status: Status
    later: Action
    edit: Callable[[], Awaitable[Mapping[str, str]]] | None = None
    """Lets the person change the proposed files. None where no editor can be opened."""
    asks_why: bool = False
    """Whether a no without a reason is asked for one."""
    suspended: Callable[[], AbstractAsyncContextManager[None]] | None = None
    """Hands the terminal to a pager. None where there is no terminal."""
    compact: bool = False
    """Whether a draft's rarer choices are listed only on request. They can be typed all the same."""

    @cached_property
    def dialog(self) -> Dialog:
        answers: dict[str, Action] = {"yes": self._approve, "no": partial(self._refuse, "")}
        answers = {"preview again": self._preview} | answers if self.request.stale else answers | self._other_choices()
        if offers_branch(self.request):
            answers["branch"] = leads_to(self._ask_for_branch)
        if self.suspended and views.request_files(self.request):
            answers["view"] = self._view
        if self.request.has_outdated_check and not self.request.stale:
            answers["run the check again"] = self._preview
        if self._checks:
            labels = [f"{MARKS[row.outcome]} {one_line(row.command, 100)}" for row in self._checks]
            pick = self._opens(Pick("Whose output?", labels, several=False), lambda picked, _: self._output(picked[0]))
            answers["output"] = pick if labels[1:] else partial(self._output, 0)
        if self.request.suggested_check:
            answers["keep the check"] = self._keep_check
        if any(call.hunks for call in self.request.calls):
            answers["comment"] = leads_to(lambda: self._commenter.ask(lambda: self.dialog))
        if (since := self.request.since) and (since.diff or since.comments):
            answers["what changed"] = leads_to(
                lambda: replace(self.dialog, lines=[*revision_lines(since)], wraps=False)
            )
        answers["later"] = self.later
        listed = list(answers)
        if self.request.is_draft and self.compact:
            meanings: list[Line] = [
                ["  ", ("yellow", hint(one)), ("dim", f"  {_MEANINGS.get(one, '')}")] for one in answers
            ]
            answers["? more"] = leads_to(lambda: replace(self.dialog, lines=meanings))
            listed = [one for one in answers if one not in _UNDER_MORE]
        return Dialog(
            prompt=f"{prompt_lead(self.request)}Approve?",
            hints=[hint(choice) + " + why" * (choice == "no") for choice in listed],
            choice=one_of(answers),
            words=self._read_words,
            request=self.request,
        )

    @cached_property
    def _commenter(self) -> Commenter:
        return Commenter(self.harness, self.request)

    def _read_words(self, text: str) -> Action | None:
        """A line that starts with `c` is a comment only if it names a place."""
        if (typed := comment_in(text)) and any(readings(typed)) and any(call.hunks for call in self.request.calls):
            return partial(self._commenter.save, typed, lambda: self.dialog)
        return None if (reason := reason_in(text)) is None else partial(self._refuse, reason)

    @cached_property
    def _checks(self) -> list[Row]:
        evidence = evidence_of(self.request.checks)
        return [row for row in (*evidence.rows, *evidence.folded) if row.call]

    async def _output(self, index: int) -> Dialog:
        row = self._checks[index]
        printed = await whole_output(self.harness, row.call or "")
        return replace(self.dialog, lines=[[("dim", f"$ {one_line(row.command, 200)}")], [printed]])

    async def _keep_check(self) -> Dialog:
        kept = await self.harness.required_check(self.request.suggested_check, workspace=self.status.workspace)
        return replace(self.dialog, lines=[[("dim", setting_words(kept))]])

    def _other_choices(self) -> dict[str, Action]:
        from ...tools.rules import suggestions

        request, calls = self.request, self.request.calls
        answers: dict[str, Action] = {}
        if self.edit and (
            self.request.is_draft or any(call.tool in EDIT_TOOLS and call.tool != "delete_file" for call in calls)
        ):
            answers["edit"] = self._approve_edited
        if self.status.mode is ApproveMode.ASK and all(call.tool in EDIT_TOOLS for call in calls):
            answers["turn on edits"] = self._turn_on_edits
        if request.needs:
            answers["always"] = self._grant
        hunks = [hunk for call in calls for hunk in call.hunks]
        if (ids := [one.id for one in hunks or calls])[1:]:
            labels = list(map(_label, hunks)) or [call.title for call in calls]
            warning, some = choice_words(request), partial(self._approve_some, ids)
            answers["some"] = self._opens(Pick("Approve which?", labels, takes_reason=True, warning=warning), some)
            if hunks:
                walk = Walk(hunks, warning)
                answers["hunk by hunk"] = leads_to(lambda: walk_dialog(walk, self._commenter, self.dialog, some))
        ruled = calls[0].tool == "shell" and not (calls[0].escalates or request.needs)
        if ruled and (rules := suggestions(calls[0].args["command"], self.status.workspace)):
            pick = Pick("Always allow which?", [label for label, _ in rules], several=False)
            answers["always"] = self._opens(pick, lambda picked, _: self._allow(*rules[picked[0]]))
        return answers

    def _opens(self, pick: Pick, then: Then) -> Action:
        return leads_to(lambda: list_dialog(pick, self.dialog, then))

    async def _approve(
        self,
        *,
        only: Sequence[str] | None = None,
        reason: str = "",
        revise: bool = False,
        edits: Mapping[str, str] | None = None,
        always: bool = False,
    ) -> Dialog:
        await self.harness.approve(
            self.request.id,
            only=only,
            reason=reason,
            revise=revise,
            edits=edits,
            always=always,
            wait=True,
            follow=False,
        )
        return Dialog()

    async def _approve_some(self, ids: Sequence[str], picked: Sequence[int], reason: str) -> Dialog:
        only = [ids[index] for index in picked]
        if not only:
            return await self._refuse(reason)
        approve = partial(self._approve, only=only, reason=reason)
        if not (self.request.is_draft and len(only) < len(ids) and (reason or self._commenter.saved)):
            return await approve()
        answers: dict[str, Action] = {"revise them": partial(approve, revise=True), "drop them": approve}
        answers["back"] = leads_to(lambda: self.dialog)
        hints, choice = list(map(hint, answers)), one_of(answers)
        return Dialog((), "The other hunks?", hints, choice, request=self.request, back=self.dialog)

    async def _approve_edited(self) -> Dialog:
        assert self.edit
        return await self._approve(edits=await self.edit())

    def _ask_for_branch(self) -> Dialog:
        async def commit(name: str) -> Dialog:
            if name in ("", "b", "back"):
                return self.dialog
            await self.harness.approve(self.request.id, branch=name, wait=True, follow=False)
            return Dialog()

        return Dialog(
            [[("dim", "The draft is committed on a new branch from HEAD. Your files stay as they are.")]],
            "Which branch?",
            ["a new name", "[b]ack"],
            words=lambda text: partial(commit, text),
            request=self.request,
            back=self.dialog,
        )

    async def _view(self) -> Dialog:
        assert self.suspended
        async with self.suspended():
            await page([*views.request_files(self.request), [], *views.request_lines(self.request, ids=False)])
        return self.dialog

    async def _turn_on_edits(self) -> Dialog:
        await self.harness.configure(self.request.thread, mode=ApproveMode.EDITS)  # first, or the next edit could ask
        await self._approve()
        return Dialog([[("dim", f"The mode is now edits: {MEANINGS[ApproveMode.EDITS]}.")]])

    async def _grant(self) -> Dialog:
        await self._approve(always=True)
        return Dialog([[("dim", "Granted: "), one_line(always_label(self.request))]])

    async def _allow(self, label: str, rules: "Sequence[Rule]") -> Dialog:
        for rule in rules:
            self.harness.rules(self.status.workspace).add(rule)
        await self._approve()
        return Dialog([[("dim", "Always allowed in this workspace: "), one_line(label)]])

    async def _preview(self) -> Dialog:
        await self.harness.resume(self.request.thread, wait=True, follow=False)
        return Dialog()

    async def _refuse(self, reason: str) -> Dialog:
        if reason or self._commenter.saved or not self.asks_why:
            return await self.reject(reason)
        return Dialog(
            prompt="Why? The model will plan again",
            hints=["(Enter for no reason)"],
            words=lambda text: partial(self.reject, text),
            request=self.request,
            back=self.dialog,
        )

    async def reject(self, reason: str) -> Dialog:
        await self.harness.reject(self.request.id, reason, wait=True, follow=False)
        return Dialog()

    def correction(self, text: str, reject: Action) -> Dialog | None:
        """Asks whether to reject with these words. None for what is more likely a mistyped choice."""
        if (len(text) < 5 and text.isascii()) or all(map(self.dialog.choice, text.partition("\n")[0].split())):
            return None
        back = leads_to(lambda: self.dialog)
        offered = one_of({"yes": reject, "back": back, "no": back})

        def read(text: str) -> Action | None:
            if not (action := offered(text or "back")) and self.dialog.choice(text):
                raise UsageError("Type y to reject, or b to go back. Nothing was decided.")
            return action

        hints = ["[y]es, reject", "[b]ack to the approval"]
        return Dialog((), "Reject, with that as the reason?", hints, read, request=self.request, back=self.dialog)


def _label(hunk: ProposedHunk) -> str:
    """Its file, its place and its first changed line, or else what is said about the file."""
    file = (diff := judged_hunk(hunk)).files[0]
    changed = [line for one in file.hunks for line in one.lines if line[0] in "+-" and line[1:].strip()]
    first = next((line for line in changed if line[0] == "+"), next(iter(changed), "")) or "".join(file.header[:-2][:1])
    counts = f" +{diff.added} -{diff.removed}" if file.hunks else ""
    return f"{file.title}{views.place_of(hunk)}{counts}  {one_line(first[:1] + first[1:].strip(), 60)}"
