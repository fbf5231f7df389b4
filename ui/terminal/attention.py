"""The bell and the window's title, which call a person back from another window."""

from typing import Self

from ...domain.plain import seconds_of
from ...domain.records import Status
from ...domain.states import RunState
from ...domain.text import one_line
from .screen import Screen

LONG_RUN_S = 10
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


class Attention:
    """Use it in a `with` block, which puts the earlier title back."""

    def __init__(self, screen: Screen) -> None:
        self._screen, self._title = screen, ""
        self._request: str | None = None
        self._watched_run: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._title:
            self._screen.write(_RESTORE_TITLE)

    def follow(self, status: Status) -> None:
        """Rings once for each approval or question, and when a run that was seen working ends after a long time."""
        if not self._screen.takes_escapes:
            return
        run, request = status.run, status.pending
        over = run is None or run.state.over
        took_s = seconds_of(run.ended_at) - seconds_of(run.started_at) if run and run.ended_at else 0
        if (request and request.id != self._request and not over) or (
            run and run.id == self._watched_run and took_s >= LONG_RUN_S
        ):
            self._screen.write("\a")
        self._request, self._watched_run = request and request.id, run.id if run and not over else None
        state = (
            f"{request.kind} needed" if request else run and ("working" if run.state is RunState.RUNNING else run.state)
        )
        title = " · ".join(filter(None, [state, one_line(status.title or "", 50), "Interlock"]))
        if title != self._title:
            self._screen.write(f"{_SAVE_TITLE * (not self._title)}\x1b]2;{title}\x1b\\")
            self._title = title
