"""Prints a run's events as they happen."""

from collections.abc import Iterator
from typing import cast

from ...domain import events, text
from ...domain.events import AnyEvent, Event
from ...domain.records import EDIT_TOOLS
from ...domain.text import one_line
from ...harness.api import Harness
from ..present.effects import revert_sentences
from ..present.words import REPLY_DROPPED, retry_words, rewound_words, usage_words
from .screen import Line, Screen
from .views import sentence_lines, state

_MARKS = {"done": ("green", "✓"), "running": ("cyan", "•"), "skipped": ("dim", "-")}
_QUICK_TOOLS = ("read_file", "list_files", "search", *EDIT_TOOLS, "ask_user", "job_output")
_MODE_MEANINGS = {
    "steer": "it will reach the model in this run",
    "queue": "it will start the next run",
    "interrupt": "the run stops, and its changes stay",
    "rollback": "the run stops, and its changes are taken back",
    "reject": "it will start a run",
}
_OUTPUT_CHARS = 200_000
"""How much of one command's output is shown."""
_WHOLE_OUTPUT_CHARS = 20_000_000


async def whole_output(harness: Harness, call: str) -> str:
    """A short output is kept only in its call's result."""
    printed = await harness.output(call, limit=_WHOLE_OUTPUT_CHARS) or await harness.result(call)
    return text.output(printed or "It has printed nothing.").rstrip("\n")


def call_record(event: events.CallChanged, *, ids: bool = True) -> Iterator[Line]:
    indent = "    " if event.agent else ""
    mark, title = _MARKS.get(event.state, ("yellow", "✗")), one_line(event.title)
    if event.exit_status:
        mark = ("red", "✗")
    if event.state == "running" and event.background:
        yield [indent, mark, f" {title}", ("cyan", f"  runs in the background as job {event.call}")]
    elif event.state == "running":
        if event.tool not in _QUICK_TOOLS:
            yield [indent, mark, f" {title}", ("dim", f"  {event.call}" * ids)]
    else:
        label = [] if event.state == "done" else ["  ", state(event.state)]
        job = f"job {event.call}: " if event.background else ""
        # These results are worded for the model, and the person has just seen or said the same.
        repeats = event.state in ("rejected", "skipped", "cancelled") or event.tool == "ask_user"
        detail = "" if repeats and event.state != "failed" else f"  {one_line(event.detail, 200)}".rstrip()
        title = one_line(event.title, 60) if event.tool == "shell" else title
        yield [indent, mark, f" {job}{title}", *label, ("dim", detail)]


def record(event: Event, *, ids: bool = True) -> Iterator[Line]:
    """What `log` prints for a durable event. The chat needs no `ids`, apart from those of jobs."""
    match known := cast("AnyEvent", event):
        case events.RunStarted():
            yield [("bold", "> "), ("bold", known.task if len(known.task) < 2000 else known.task[:2000] + "…")]
        case events.RunChanged() if known.state == "stopping":
            yield [("yellow", "Stopping: nothing more can start.")]
        case events.RunChanged():
            yield [("yellow", "Paused." if known.state == "paused" else "Going on.")]
        case events.RunEnded():
            why = f": {known.cause['short']}" if known.cause else ""
            yield ["Run ", state(known.state), why, ("dim", f"  [{usage_words(known.usage)}]")]
        case events.Replied():
            if known.text.strip():
                yield [("dim", f"    sub-agent: {one_line(known.text, 200)}") if known.agent else known.text.strip()]
        case events.Retrying():
            yield [("yellow", one_line(retry_words(known)))]
        case events.CallChanged():
            yield from call_record(known, ids=ids)
        case events.RequestChanged():
            detail = f": {one_line(known.detail, 300)}" if known.detail else ""
            if ids or known.state in ("pending", "withdrawn"):
                yield [("dim", f"{known.kind.capitalize()} " + f"{known.request} " * ids), state(known.state), detail]
            else:
                yield [(state(known.state)[0], known.state.capitalize()), detail]
        case events.StopChanged() if known.state == "unconfirmed":
            yield [("red", f"The stop is not confirmed. Still running: {one_line('; '.join(known.survivors))}")]
        case events.StopChanged():
            yield [("dim", f"Stop {known.state}.")]
        case events.LateResult():
            yield [("yellow", "A result came after the cancel. It is kept as evidence, and changes nothing.")]
        case events.Reverted():
            yield from sentence_lines(revert_sentences(known))
        case events.Rewound():
            yield [("cyan", rewound_words(known))]
        case events.MessageChanged():
            meaning = f" ({_MODE_MEANINGS.get(known.mode, known.mode)}): " if known.state == "accepted" else ": "
            yield [
                ("dim", "Message " + f"{known.message} " * ids),
                state(known.state),
                ("dim", meaning),
                one_line(known.text, 200),
            ]
        case events.Notice():
            yield [("yellow", one_line(known.text))]
        case events.TextDelta() | events.ReplyDropped() | events.OutputDelta():
            pass


class Narrator:
    """Shows a driving command's progress. What the command prints at its end is left out here."""

    def __init__(self, screen: Screen, *, quiet: bool, streams_answer: bool) -> None:
        self._screen, self._quiet, self._streams_answer = screen, quiet, streams_answer
        self._streamed = self._thinking = False
        self._printed: dict[str, int] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case events.Notice() | events.Retrying() | events.StopChanged(state="unconfirmed"):
                self._streamed = False
                self._screen.show(record(event))
            case events.CallChanged(background=True, state="cancelled"):
                self._screen.show(record(event))
            case _ if self._quiet:
                pass
            case events.TextDelta(agent=""):
                self._stream(event)
            case events.OutputDelta(background=False):
                self._output(event)
            case events.ReplyDropped(agent=""):
                if self._streamed:
                    self._screen.say(("dim", REPLY_DROPPED))
                self._streamed = self._thinking = False
            case events.Replied(agent=""):
                if not self._streamed and (event.calls or self._streams_answer):
                    self._screen.show(record(event))
                self._screen.end_line()
                self._streamed = self._thinking = False
            case (
                events.RunStarted()
                | events.RunEnded()
                | events.StopChanged()
                | events.RequestChanged(state="pending", kind="approval" | "review")
            ):
                pass
            case _:
                if lines := list(
                    record(event, ids=isinstance(event, events.CallChanged) or not self._screen.is_terminal)
                ):
                    self._screen.show(lines)

    def _stream(self, event: events.TextDelta) -> None:
        if not self._streams_answer:
            return
        if not event.reasoning:
            words = event.text if self._streamed else event.text.lstrip()
            self._screen.stream(words)
            self._streamed = self._streamed or bool(words)
        elif not self._thinking:
            self._thinking = True
            self._screen.say(("dim", "Thinking…"))

    def _output(self, event: events.OutputDelta) -> None:
        before = self._printed.get(event.call, 0)
        self._printed[event.call] = before + len(event.text)
        if before < _OUTPUT_CHARS:
            self._screen.stream(("dim", text.output(event.text)))
            if self._printed[event.call] >= _OUTPUT_CHARS:
                self._screen.say(("dim", f"(The rest is not shown. To see it all: interlock output {event.call})"))
