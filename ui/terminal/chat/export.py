"""A thread's conversation as Markdown."""

from collections.abc import Iterator, Sequence

from ....domain import events
from ....domain.records import Status
from ....domain.text import one_line, prose
from .. import views
from ..narration import record
from ..screen import plain_text


def markdown(status: Status, log: Sequence[events.Event]) -> str:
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
