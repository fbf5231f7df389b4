"""What the terminal shows and asks at one time, in the chat and at a command's prompt alike."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...domain.errors import UsageError
from ...domain.records import Request, Status
from .screen import Line

Action = Callable[[], Awaitable["Dialog"]]
"""Carries out an answer, and returns what to show next."""
Reader = Callable[[str], Action | None]
"""Finds the action that a line stands for, and changes nothing. None if the line is no answer."""


def _no_answer(_: str) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Dialog:
    """Lines to show and, if it has a prompt, something to answer."""

    lines: Sequence[Line] = ()
    prompt: str = ""
    hints: Sequence[str] = ()
    choice: Reader = _no_answer
    """Reads a choice, which counts only if it was typed at this prompt, and not pasted."""
    words: Reader = _no_answer
    """Reads a person's own words, such as a reason. They may be pasted."""
    request: Request | None = None
    """The one that it asks about, as it stood then. None for a question of the terminal's own, as about an undo."""
    back: "Dialog | None" = None
    """Where Esc leads."""
    status: Status | None = None
    """The outcome of a review, an undo or a rewind that the lines report."""
    wraps: bool = True
    """False if the lines are a diff."""


def choice_in(text: str, offered: Iterable[str]) -> str | None:
    """By its first letter, its first word or all its words. A sentence that merely starts like a choice is none."""
    said = text.strip().lower()
    named = (one for one in offered if said in (one, one.split()[0]) or (said == one[0] and said.isalpha()))
    return next(named, None)


def one_of(answers: Mapping[str, Action]) -> Reader:
    return lambda text: answers.get(choice_in(text, answers) or "")


def hint(choice: str) -> str:
    return f"[{choice[0]}]{choice[1:]}"


def leads_to(make: Callable[[], Dialog]) -> Action:
    """An action that only shows something."""

    async def show() -> Dialog:
        return make()

    return show


def or_no(
    lines: Sequence[Line],
    prompt: str,
    answers: Mapping[str, Action],
    *,
    declined: str = "Nothing was changed.",
    status: Status | None = None,
) -> Dialog:
    """Asks for one of `answers`, which are words or the numbers from 1. An empty line is a no."""
    offered = one_of({**answers, "no": leads_to(lambda: Dialog([[("dim", declined)]]))})

    def read(text: str) -> Action | None:
        if text.isdigit() and "1" in answers and text not in answers:
            raise UsageError(f"Type a number from 1 to {len(answers)}, or n. Nothing was changed.")
        return offered(text or "no")

    worded = [hint(words) for words in answers if not words.isdigit()]
    return Dialog(lines, prompt, [*(worded or ["a number"]), hint("no")], read, status=status)
