"""The questions around undo and rewind. The commands and the chat both ask with these."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile

from ...domain.errors import UsageError
from ...domain.records import RunSummary, Status
from ...domain.states import IN_PLACE
from ...domain.text import one_line
from ...harness.api import Harness
from ..present.rewinds import changes_of, left_to_name, rewind_groups
from ..present.words import counted
from . import views
from .dialog import Action, Dialog, or_no
from .screen import Line

_TONES = {"plain": "none", "warning": "yellow", "failure": "red"}
_PICKABLE = 20


class GoingBack:
    def __init__(self, harness: Harness, thread: str, *, in_chat: bool = False) -> None:
        self._harness, self._thread, self._in_chat = harness, thread, in_chat

    async def undo(self, *, ask: bool = True) -> Dialog:
        """With `ask`, asks first if that would reach past the latest run."""
        latest = await self._harness.status(self._thread)
        if not ask or (earlier := await self._harness.undo_reaches_back(latest.thread)) is None:
            return self.outcome(await self._harness.undo(latest.thread))

        async def confirmed() -> Dialog:
            return self.outcome(await self._harness.undo(latest.thread, run=earlier.run.id))

        heading: Line = [("yellow", "The latest run has nothing to undo. This earlier one has:")]
        lines = [heading, _title(earlier, ids=not self._in_chat), *views.effect_lines(earlier.effects)]
        return or_no(lines, "Undo that run?", {"yes": confirmed})

    def outcome(self, status: Status) -> Dialog:
        """Reports a revert, a redo or a rewind, and offers the files that it left for a person to name."""
        lines = list((rewind_lines if status.rewind else views.revert_lines)(status, in_chat=self._in_chat))
        if not (left := left_to_name(status)):
            return Dialog(lines, status=status)

        async def these_too() -> Dialog:
            return self.outcome(await self._harness.review(status.thread, revert=left))

        prompt = f"Revert these {len(left):,} too?" if left[1:] else "Revert this one too?"
        return or_no(lines, prompt, {"yes": these_too}, declined="Left in place.", status=status)

    async def pick_run(self, *, files_only: bool = False, conversation_only: bool = False) -> Dialog:
        if not (listed := await self._harness.runs(self._thread)):
            raise UsageError("There is no run to go back to yet.")
        preview = partial(self.preview, files_only=files_only, conversation_only=conversation_only)
        answers = {str(number): partial(preview, one.run.id) for number, one in enumerate(listed, 1)}
        earlier: list[Line] = [[("dim", f"  … {counted(len(listed) - _PICKABLE, 'earlier run')}")]]
        lines = [*earlier * (len(listed) > _PICKABLE), *run_lines(listed, last=_PICKABLE, ids=False)]
        return or_no(lines, "Go back to before which run?", answers)

    async def preview(self, run: str, *, files_only: bool = False, conversation_only: bool = False) -> Dialog:
        latest = await self._harness.status(self._thread)
        rewind = partial(self._harness.rewind, latest.thread, to=run, run=latest.run and latest.run.id)

        def choice(*, files_only: bool = False, conversation_only: bool = False) -> Action:
            async def act() -> Dialog:
                return self.outcome(await rewind(files_only=files_only, conversation_only=conversation_only))

            return act

        if not (files_only or conversation_only) and (freed := await self._freed_since(run)):
            dialog = await self.preview(run, conversation_only=True)
            why: Line = [("yellow", f"The snapshots of run {freed} were freed, so only the conversation can go back.")]
            return replace(dialog, lines=[why, *dialog.lines])
        expected = await rewind(files_only=files_only, conversation_only=conversation_only, dry_run=True)
        answers = {"yes": choice(files_only=files_only, conversation_only=conversation_only)}
        if not (files_only or conversation_only):
            answers |= {"files only": choice(files_only=True), "conversation only": choice(conversation_only=True)}
        return or_no(list(rewind_lines(expected, in_chat=self._in_chat)), "Rewind?", answers)

    async def _freed_since(self, run: str) -> str | None:
        listed = await self._harness.runs(self._thread)
        later = dropwhile(lambda one: one.run.id != run, listed)
        return next(
            (one.run.id for one in later if one.expired and any(e.state in IN_PLACE for e in one.effects)), None
        )


def not_all_restored(outcomes: Sequence[Status]) -> bool:
    """Each outcome after the first is the revert of what the one before it left for a person to name."""

    def left_more(status: Status) -> bool:
        named = left_to_name(status)
        if status.rewind:
            return bool(status.rewind.conflicts) or len(status.rewind.left) > len(named)
        keys = [effect.key for effect in status.effects if effect.id in named]
        return bool(status.revert and replace(status.revert, harmless=(*status.revert.harmless, *keys)).incomplete)

    return any(one.not_all_restored and (one is outcomes[-1] or left_more(one)) for one in outcomes)


def _title(summary: RunSummary, *, ids: bool = False) -> Line:
    run = summary.run
    return [
        ("dim", f"{run.id}  " * ids + f"{views.when(run.started_at)}  "),
        views.state(run.state, 10),
        ("bold", one_line(run.task, 70)),
    ]


def run_lines(listed: Sequence[RunSummary], *, last: int = 0, ids: bool = True) -> Iterator[Line]:
    for number, summary in list(enumerate(listed, 1))[-last:]:
        yield [f"{number:>3}. ", *_title(summary, ids=ids)]
        yield [("dim", f"     {one_line(changes_of(summary), 400)}")]


def rewind_lines(status: Status, *, in_chat: bool = False) -> Iterator[Line]:
    assert status.rewind and status.run
    done = status.rewind
    what = "Took back the rewind" if done.redo else "Preview of a rewind" if done.dry_run else "Rewound"
    yield [("bold", f"{what} to before{f' run {done.to}' * (not in_chat)}: "), one_line(status.run.task, 100)]
    for group in rewind_groups(status):
        if in_chat and not done.dry_run and group.tone == "plain":
            continue  # the chat has just shown the rewind's events
        yield [(_TONES[group.tone], group.heading)]
        yield from ([f"  {one_line(name)}"] for name in group.names)
    if not (done.dry_run or done.redo) and (done.restored or done.removed or done.git or done.hidden):
        yield [("dim", "Take this back: "), "/redo" if in_chat else views.command("redo", status.thread)]
    if not done.dry_run and done.only_when_named:
        yield [("dim", "To name one: "), views.command("review", status.thread, "--revert", "PATH")]
    if status.note:
        yield [("yellow", one_line(status.note))]
