"""Deltas are not stored, so this keeps what they have added up to, for a client that connects in mid-run."""

from dataclasses import dataclass, field, replace

from ...domain import events
from ...domain.events import Event, OutputDelta, TextDelta

_OUTPUT_CHARS = 20_000
_REPLY_CHARS = 200_000


@dataclass
class _Unfinished:
    seq: int = 0
    replies: dict[str, TextDelta] = field(default_factory=dict[str, TextDelta])
    outputs: dict[str, OutputDelta] = field(default_factory=dict[str, OutputDelta])


class Partials:
    def __init__(self) -> None:
        self._threads: dict[str, _Unfinished] = {}

    def on_event(self, event: Event) -> None:
        now = self._threads.setdefault(event.thread, _Unfinished())
        now.seq = event.seq or now.seq
        match event:
            case TextDelta(reasoning=False):
                before = now.replies[event.agent].text if event.agent in now.replies else ""
                now.replies[event.agent] = replace(event, text=(before + event.text)[-_REPLY_CHARS:])
            case OutputDelta():
                before = now.outputs[event.call].text if event.call in now.outputs else ""
                now.outputs[event.call] = replace(event, text=(before + event.text)[-_OUTPUT_CHARS:])
            case events.Replied() | events.ReplyDropped():
                now.replies.pop(event.agent, None)
            case events.Retrying() | events.RunEnded():
                now.replies.clear()
            case events.CallChanged(in_flight=False):
                now.outputs.pop(event.call, None)
            case _:
                pass

    def of(self, thread: str) -> tuple[int, list[Event]]:
        """One delta for each unfinished reply and call, and the number of the event that they follow."""
        now = self._threads.get(thread, _Unfinished())
        return now.seq, [*now.replies.values(), *now.outputs.values()]

    def forget(self, thread: str) -> None:
        self._threads.pop(thread, None)
