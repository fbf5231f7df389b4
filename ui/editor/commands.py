"""The slash commands. Those about effects are carried out here, and never reach the model."""

import shlex
from collections.abc import Awaitable, Callable

from acp import schema

from ...domain.errors import UsageError
from ...domain.markdown import escaped
from ...harness.api import Harness
from ..present.checks import setting_words
from . import offers, reports

Choose = Callable[[offers.Offer], Awaitable[str | None]]

# name -> (what it does, what may follow it)
_COMMANDS = {
    "diff": ("Show what the latest run changed, and the draft", None),
    "keep": ("Keep all that the stopped run changed", None),
    "revert": ("Take back what the stopped run changed", "paths, or nothing for all"),
    "undo": ("Take back the latest run that has kept changes", None),
    "redo": ("Take back the latest revert", None),
    "review": ("Put the draft of a stopped or failed run up for approval, as it stands", None),
    "discard": ("Throw the draft away", None),
    "check": ("Show or set the check that runs in each draft before you are asked", "a command, or none"),
    "resume": ("Offer the pending request again, or continue the run", None),
    "answer": ("Answer the oldest open question", "the answer"),
}


def available_commands() -> schema.AvailableCommandsUpdate:
    listed = [
        {"name": name, "description": description, "input": hint and {"hint": hint}}
        for name, (description, hint) in _COMMANDS.items()
    ]
    return schema.AvailableCommandsUpdate.model_validate({"availableCommands": listed})


def parse(text: str) -> tuple[str | None, str]:
    """The command and what follows it. Other text that starts with a slash, such as a path, is for the model."""
    first, rest, *_ = [*text.split(maxsplit=1), "", ""]
    if not first.startswith("/") or (name := first[1:]) not in _COMMANDS:
        return None, text
    if rest and _COMMANDS[name][1] is None:
        raise UsageError(f"/{name} takes nothing after it, so nothing was done. Send it alone.")
    return name, rest.strip()


async def run_command(harness: Harness, thread: str, name: str, rest: str, choose: Choose) -> str:
    """Returns the report."""
    match name:
        case "keep":
            return reports.review(await harness.review(thread, keep_all=True), reverted=False)
        case "revert":
            paths = await _paths(harness, thread, rest)
            return reports.review(await harness.review(thread, revert_all=not paths, revert=paths), reverted=True)
        case "discard":
            await harness.discard(thread)
            return "The draft was discarded. The workspace was not changed."
        case "check":
            command, workspace = "" if rest == "none" else rest or None, (await harness.status(thread)).workspace
            return escaped(setting_words(await harness.required_check(command, workspace=workspace)))
        case "undo":
            earlier = await harness.undo_reaches_back(thread)
            if earlier and not await choose(offers.undo(earlier)):
                return "Nothing was undone."
            return reports.review(await harness.undo(thread, run=earlier and earlier.run.id), reverted=True)
        case "redo":
            return reports.review(await harness.redo(thread), reverted=True)
        case _:
            return reports.diffs(await harness.diff(thread))


async def _paths(harness: Harness, thread: str, text: str) -> list[str]:
    if any(effect.path == text for effect in (await harness.status(thread)).effects):
        return [text]
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"Cannot read those paths: {error}. Put each one that has a space in quotes.") from error
