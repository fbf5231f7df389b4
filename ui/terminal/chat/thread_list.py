"""Threads as the chat lists them: those that wait, and the picker."""

from collections.abc import Iterator, Sequence

from ....domain.records import Status
from ....domain.text import one_line
from ....harness.api import Harness
from .. import views
from ..screen import Line

_NAMED, _PICKABLE, _SEARCHED = 3, 20, 500


def _state(status: Status) -> str:
    return status.pending.kind if status.pending else status.run.state if status.run else "new"


def _line(status: Status) -> Line:
    title = one_line(status.title or status.thread, 45)
    return [("dim", f"{views.when(status.updated_at)}  "), views.state(_state(status), 10), title]


def waiting_lines(waiting: Sequence[Status]) -> Iterator[Line]:
    yield [("yellow", "Waiting for you in this folder:"), ("dim", "  /threads opens one")]
    yield from (["  ", *_line(one), ("dim", f"  {one_line(one.thread)}")] for one in waiting[:_NAMED])
    if waiting[_NAMED:]:
        yield [("dim", f"  … and {len(waiting) - _NAMED:,} more")]


def numbered(threads: Sequence[Status]) -> list[Line]:
    return [[f"{number:>3}. ", *_line(one)] for number, one in enumerate(threads, 1)]


async def pickable(harness: Harness, words: str, current: str) -> list[Status]:
    """All that wait, then the latest, if their name or title has these words."""
    waiting, latest = await harness.waiting(), await harness.threads(limit=_SEARCHED if words else _PICKABLE + 1)
    found = {one.thread: one for one in (*waiting, *latest) if one.thread != current}.values()
    wanted = words.casefold().split()
    matching = [one for one in found if all(word in f"{one.thread} {one.title}".casefold() for word in wanted)]
    return matching[: max(_PICKABLE, len(waiting))]
