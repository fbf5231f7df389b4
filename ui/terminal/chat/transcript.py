"""What the chat leaves in the scrollback."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ....domain import events
from ....domain.records import RunSummary, Status
from ....domain.states import EffectState, RunState
from ....domain.text import one_line, some_of
from ...present.actions import is_blocked, next_actions
from ...present.advice import for_chat
from ...present.words import REPLY_DROPPED, counted
from .. import views
from ..console import Console
from ..narration import record
from ..screen import Line, Span, plain_text
from .streams import Answer, Output

_RECAPPED_RUNS = 3
_TASK_LINES = 12
_UNDONE = (EffectState.REVERTED, EffectState.COMPENSATED)
QUEUE_HELP = "  /queue start sends one now, /queue edit changes it, /queue drop withdraws it."


class Transcript:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._answer = Answer()
        self._outputs: dict[str, Output] = {}
        self._after_answer = False
        self._blank = True
        self.thinking = False
        self.moved: set[str] = set()
        """Messages that were withdrawn only to be sent another way, which is not worth a line."""

    def show(self, lines: Iterable[Line]) -> None:
        """Exactly as given, for diffs and commands."""
        if lines := list(lines):
            gap: list[Line] = [[]] if self._after_answer and lines[0] else []
            self._console.screen.show([*gap, *lines[self._blank and not lines[0] :]])
            self._after_answer, self._blank = False, not lines[-1]

    def show_wrapped(self, lines: Iterable[Line]) -> None:
        self.show(row for line in lines for row in self._wrapped(line))

    def say(self, *spans: Span) -> None:
        self.show_wrapped([spans])

    def show_table(self, rows: dict[str, str]) -> None:
        from textwrap import wrap

        width = self._console.width or 100
        column = max(map(len, rows)) + 2 if width >= 60 else 2
        for name, does in rows.items():
            first, *rest = [""] * (column == 2) + wrap(does, max(width - column - 2, 10))
            self.show([["  ", ("cyan", name.ljust(column)), first], *([" " * (column + 2), more] for more in rest)])

    def _wrapped(self, line: Line) -> Iterable[Line]:
        width, text = self._console.width, plain_text(line)
        if width is None or len(text) > 10_000 or (len(text) <= width and text.isascii() and "\n" not in text):
            return [line]
        from .markdown import wrapped

        return wrapped(line, width)

    def unfinished(self) -> list[Line]:
        """What is still arriving, and so cannot go to the scrollback yet."""
        outputs = [line for output in self._outputs.values() for line in output.unfinished()]
        return [*outputs, *self._answer.unfinished(self._console.width or 80)]

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(agent=""):
                self.thinking = event.reasoning
                if not event.reasoning:
                    self._show_answer(self._answer.feed(event.text, self._console.width))
            case events.OutputDelta(background=False):
                self.output(event.call, event.text)
            case events.Replied(agent=""):
                if not self._answer.begun:
                    self._show_answer(self._answer.feed(event.text, self._console.width))
                self._end_answer()
            case events.ReplyDropped(agent="") | events.Retrying():
                self._drop_answer()
                self.show_wrapped(record(event, ids=False))
            case events.CallChanged():
                self.end_output(event.call)
                self.show_wrapped(record(event, ids=False))
            case events.RunStarted():
                self.entered(event.task)
            case events.Notice():
                self.show_wrapped(record(replace(event, text=for_chat(event, event.thread)), ids=False))
            case events.MessageChanged(state="withdrawn") if event.message in self.moved:
                pass
            case events.RequestChanged(state="approved"):
                self.show_wrapped(record(replace(event, detail=""), ids=False))  # each call's own record follows
            case (
                events.MessageChanged(starts_run=True)
                | events.RequestChanged(state="pending")
                | events.StopChanged(state="requested" | "confirmed")
            ):
                pass  # the task, the request itself and the receipt say these
            case _:
                self.show_wrapped(record(event, ids=False))

    def output(self, call: str, text: str) -> None:
        self.show(self._outputs.setdefault(call, Output()).feed(text))
        self._console.refresh()

    def end_output(self, call: str) -> None:
        if call in self._outputs:
            self.show(self._outputs.pop(call).finish())

    def entered(self, text: str) -> None:
        lines = text.strip().split("\n")
        shown = "\n".join(lines[:_TASK_LINES])[:2000]
        rest = len(text.strip()) - len(shown)
        more = f" … and {counted(rest, 'more character')}" if rest else ""
        self.show_wrapped([[], [("bold cyan", "> "), ("bold", shown), ("dim", more)]])

    def _show_answer(self, lines: Iterable[Line]) -> None:
        if lines := list(lines):
            self._after_answer = False
            self.show(lines)
            self._after_answer = True

    def _end_answer(self) -> None:
        self._show_answer(self._answer.finish(self._console.width))
        self._answer, self.thinking = Answer(), False

    def _drop_answer(self) -> None:
        begun = self._answer.begun
        self._end_answer()
        if begun:
            self.say(("dim", REPLY_DROPPED))

    def ended(self, event: events.RunEnded, status: Status) -> None:
        self._drop_answer()
        if status.run and status.run.id == event.run:
            self.outcome(status)
        else:
            self.show_wrapped(record(event, ids=False))

    def outcome(self, status: Status) -> None:
        """How the run stands, and what can be done next."""
        if (run := status.run) is None:
            return
        self.show_wrapped([*([[]] if status.receipt else []), *views.outcome_lines(status, in_chat=True)])
        if run.state is RunState.FAILED:
            why = run.cause and (run.cause.reason or run.cause.text)
            then = "/diff shows what it changed." if is_blocked(status) else "/resume tries again."
            self.show_wrapped([[("red", for_chat(why or "", status.thread))], [("dim", then)]])
        elif run.state is RunState.PAUSED:
            self.say(("dim", "/resume goes on."))
        elif "undo" in next_actions(status):
            self.say(("dim", "  /diff shows this, /undo reverts it."))
        if run.state.over and not status.due and (waiting := views.numbered_messages(status)):
            self.show_wrapped([[("yellow", "Not delivered:")], *waiting, [("dim", QUEUE_HELP)]])

    def recap(self, past: Sequence[events.Event], runs: Sequence[RunSummary]) -> None:
        """The latest tasks and answers, and what of each was undone. Calls and rewound runs are left out."""
        rewound: set[str | None] = set()
        for event in past:
            if isinstance(event, events.Rewound):
                rewound = rewound - set(event.runs) if event.redo else rewound | set(event.runs)
        past = [event for event in past if event.run not in rewound]
        starts = [index for index, event in enumerate(past) if isinstance(event, events.RunStarted)]
        effects = {one.run.id: one.effects for one in runs}
        if rewound:
            self.say(("dim", f"Rewound, and not shown: {counted(len(rewound), 'run')}. /runs lists them."))
        for event in past[starts[-_RECAPPED_RUNS:][0] if starts else 0 :]:
            match event:
                case events.RunEnded():
                    undone = [one.name for one in effects.get(event.run or "", ()) if one.state in _UNDONE]
                    if undone:
                        self.say(("cyan", f"Undone since: {one_line(some_of(undone, 8))}"))
                case events.RunStarted():
                    self.on_event(event)
                case events.Replied(agent="") if not event.calls:
                    self.on_event(event)
                case events.MessageChanged(state="delivered", starts_run=False):
                    self.entered(event.text)
                case _:
                    pass
