"""The questions around undo and rewind. The commands and the chat both ask with these."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
from .screen import Line

Action = Callable[[], Awaitable["Turn"]]

_TONES = {"plain": "none", "warning": "yellow", "failure": "red"}
_PICKABLE = 20


@dataclass(frozen=True)
class Turn:
    """What to show, and perhaps a question whose answer leads to the next turn."""

    lines: Sequence[Line]
    status: Status | None = None
    """The outcome, if this turn has changed something."""
    prompt: str = ""
    answers: Mapping[str, Action] = field(default_factory=dict[str, Action])
    declined: str = "Nothing was changed."

    @property
    def hints(self) -> list[str]:
        worded = [f"[{words[0]}]{words[1:]}" for words in self.answers if not words.isdigit()]
        return [*(worded or ["a number"]), "[n]o"]

    def action_for(self, text: str) -> Action | None:
        """None if the line is no answer. A choice goes by its first letter, its first word or all its words."""

        async def decline() -> Turn:
            return Turn([[("dim", self.declined)]])

        said, offered = text.strip().lower(), {**self.answers, "no": decline}
        if said.isdigit() and "1" in offered and said not in offered:
            raise UsageError(f"Type a number from 1 to {len(self.answers)}, or n. Nothing was changed.")
        named = (
            words for words in offered if said in (words, words.split()[0]) or (said == words[0] and said.isalpha())
        )
        return offered[words] if said and (words := next(named, None)) else None


class GoingBack:
    def __init__(self, harness: Harness, thread: str, *, in_chat: bool = False) -> None:
        self._harness, self._thread, self._in_chat = harness, thread, in_chat

    async def undo(self, *, ask: bool = True) -> Turn:
        """With `ask`, asks first if that would reach past the latest run."""
        latest = await self._harness.status(self._thread)
        if not ask or (earlier := await self._harness.undo_reaches_back(latest.thread)) is None:
            return self.outcome(await self._harness.undo(latest.thread))

        async def confirmed() -> Turn:
            return self.outcome(await self._harness.undo(latest.thread, run=earlier.run.id))

        heading: Line = [("yellow", "The latest run has nothing to undo. This earlier one has:")]
        lines = [heading, _title(earlier, ids=not self._in_chat), *views.effect_lines(earlier.effects)]
        return Turn(lines, prompt="Undo that run?", answers={"yes": confirmed})

    def outcome(self, status: Status) -> Turn:
        """Reports a revert, a redo or a rewind, and offers the files that it left for a person to name."""
        lines = list((rewind_lines if status.rewind else views.revert_lines)(status, in_chat=self._in_chat))
        if not (left := left_to_name(status)):
            return Turn(lines, status)

        async def these_too() -> Turn:
            return self.outcome(await self._harness.review(status.thread, revert=left))

        prompt = f"Revert these {len(left):,} too?" if left[1:] else "Revert this one too?"
        return Turn(lines, status, prompt, {"yes": these_too}, declined="Left in place.")

    async def pick_run(self, *, files_only: bool = False, conversation_only: bool = False) -> Turn:
        if not (listed := await self._harness.runs(self._thread)):
            raise UsageError("There is no run to go back to yet.")
        preview = partial(self.preview, files_only=files_only, conversation_only=conversation_only)
        answers = {str(number): partial(preview, one.run.id) for number, one in enumerate(listed, 1)}
        earlier: list[Line] = [[("dim", f"  … {counted(len(listed) - _PICKABLE, 'earlier run')}")]]
        lines = [*earlier * (len(listed) > _PICKABLE), *run_lines(listed, last=_PICKABLE, ids=False)]
        return Turn(lines, prompt="Go back to before which run?", answers=answers)

    async def preview(self, run: str, *, files_only: bool = False, conversation_only: bool = False) -> Turn:
        latest = await self._harness.status(self._thread)
        rewind = partial(self._harness.rewind, latest.thread, to=run, run=latest.run and latest.run.id)

        def choice(*, files_only: bool = False, conversation_only: bool = False) -> Action:
            async def act() -> Turn:
                return self.outcome(await rewind(files_only=files_only, conversation_only=conversation_only))

            return act

        if not (files_only or conversation_only) and (freed := await self._freed_since(run)):
            turn = await self.preview(run, conversation_only=True)
            why: Line = [("yellow", f"The snapshots of run {freed} were freed, so only the conversation can go back.")]
            return Turn([why, *turn.lines], prompt=turn.prompt, answers=turn.answers)
        expected = await rewind(files_only=files_only, conversation_only=conversation_only, dry_run=True)
        answers = {"yes": choice(files_only=files_only, conversation_only=conversation_only)}
        if not (files_only or conversation_only):
            answers |= {"files only": choice(files_only=True), "conversation only": choice(conversation_only=True)}
        return Turn(list(rewind_lines(expected, in_chat=self._in_chat)), prompt="Rewind?", answers=answers)

    async def _freed_since(self, run: str) -> str | None:
        listed = await self._harness.runs(self._thread)
        later = dropwhile(lambda one: one.run.id != run, listed)
        return next(
            (one.run.id for one in later if one.expired and any(e.state in IN_PLACE for e in one.effects)), None
        )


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
