"""The slash commands that report on the thread."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .....domain import events
from .....domain.errors import UsageError
from .....domain.plain import plain
from .....domain.records import Status
from .....domain.text import one_line, output, prose
from ....present.words import counted, usage_words
from ... import views
from ...narration import record, whole_output
from ...screen import plain_text
from ..conversation import Conversation


async def status(chat: Conversation, _: str) -> None:
    status, limit = chat.status, await chat.harness.context_tokens(chat.thread)
    heading, *rest = views.status_lines(status, jobs=chat.jobs, in_chat=True)
    model = f"Model {one_line(status.model or '')}, context {status.context_tokens:,} of {limit:,} tokens"
    chat.transcript.show_wrapped([heading, [model], *rest])


async def show_output(chat: Conversation, text: str) -> None:
    log = await chat.harness.log(chat.thread)
    ran = {one.call: one.title for one in log if isinstance(one, events.CallChanged) and one.tool == "shell"}
    back = {str(number): call for number, call in enumerate(reversed(ran), 1)}
    if not text and chat.own_output is not None:
        chat.transcript.show([[output(chat.own_output).rstrip("\n") or "It printed nothing."]])
    elif (call := back.get(text or "1", text)) in ran:
        chat.transcript.show([[("dim", one_line(ran[call], 200))], [await whole_output(chat.harness, call)]])
    else:
        how = f"Give a number from 1, the latest command, to {len(ran)}, or a job's id."
        raise UsageError(how if ran else "No command has run in this thread.")


async def cost(chat: Conversation, _: str) -> None:
    used = [one.run.usage for one in await chat.harness.runs(chat.thread)]
    counts = ("requests", "input_tokens", "cached_tokens", "output_tokens")
    total = {name: sum(getattr(one, name) for one in used) for name in counts} | {"cost_usd": chat.status.cost_usd}
    chat.transcript.say(f"This thread: {counted(len(used), 'run')}, {usage_words(total)}")
    if used[1:]:
        chat.transcript.say(f"The latest run: {usage_words(plain(used[-1]))}")
    if total["requests"] and chat.status.cost_usd is None:
        chat.transcript.say(("dim", "The price of some of these requests is not known, so no cost is shown."))


async def export_thread(chat: Conversation, name: str) -> None:
    chat.refuse_if_working("/export")  # the file could count as an effect of the run
    if chat.status.run is None:
        raise UsageError("There is nothing to export yet.")
    text = _markdown(chat.status, await chat.harness.log(chat.thread))
    path = Path(chat.workspace, os.path.expanduser(name or f"{chat.thread}.md"))
    try:
        with open(path, "x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"{path} was not written: {why}. Name another file: /export FILE") from error
    chat.transcript.say(f"Exported to {one_line(str(path))}")


def _markdown(status: Status, log: Sequence[events.Event]) -> str:
    heading = f"# {one_line(status.title or status.thread)}\n\nThread {status.thread}, in {status.workspace}\n"
    return prose(heading + "".join(part for event in log for part in _parts(event)))


def _parts(event: events.Event) -> Iterator[str]:
    match event:
        case events.RunStarted():
            yield f"\n## You, {views.when(event.at)}\n\n{event.task}\n\n## Interlock\n\n"
        case events.MessageChanged(state="delivered", starts_run=False):
            yield f"\n## You, {views.when(event.at)}\n\n{event.text}\n\n## Interlock\n\n"
        case events.Replied(agent="") if event.text.strip():
            yield f"\n{event.text.strip()}\n\n"
        case events.MessageChanged() | events.CallChanged(state="running") | events.RequestChanged(state="pending"):
            pass
        case _:
            yield from (f"- {plain_text(line).strip()}\n" for line in record(event, ids=False))
