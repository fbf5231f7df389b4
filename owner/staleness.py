"""Says whether a pending approval's files have changed since its preview."""

import os
import time
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.checks import Doubt
from ..domain.files import Change
from ..domain.records import Request
from ..domain.states import RequestState
from ..ledger import changes, drafts, locks, runs, threads
from ..ledger.store import Ledger

if TYPE_CHECKING:
    from ..effects.draft.underlay import Underlay

_REMEMBERED = 64
_MANY_FILES, _REUSED = 1000, 20
_SETTLED_NS = 2_000_000_000
"""A file that changed more recently could change again within one tick of its file system's clock."""

_Stamp = tuple[int, int] | None


@dataclass
class _Look:
    changes: list[Change]
    stamps: list[_Stamp] | None = None
    stale: tuple[str, ...] = ()
    moved: bool = False
    moved_until: float = 0


class Staleness:
    """An open prompt asks again and again, so files are read only when one of their stamps has moved."""

    def __init__(self) -> None:
        self._looks: dict[str, _Look] = {}
        self._branch_of, self._underlay_of = _branch_of, _underlay_of

    @contextmanager
    def one_moment(self) -> Generator[None]:
        """For a list of threads, in which git is asked only once about each workspace."""
        self._branch_of, self._underlay_of = cache(_branch_of), cache(_underlay_of)
        try:
            yield
        finally:
            self._branch_of, self._underlay_of = _branch_of, _underlay_of

    def marked(self, ledger: Ledger, request: Request) -> Request:
        if request.state is not RequestState.PENDING or not any(
            call.diff and not call.drafted for call in request.calls
        ):
            return request
        root = runs.get(ledger.db, request.run).workspace
        if threads.get(ledger.db, request.thread).host != ledger.host or not os.path.isdir(root):
            return replace(request, stale=None)
        if (look := self._looks.pop(request.id, None)) is None:
            proposals = filter(None, (changes.proposal(ledger.db, call.id) for call in request.calls))
            look = _Look([change for proposal in proposals for change in proposal.changes])
        self._looks = dict([*self._looks.items(), (request.id, look)][-_REMEMBERED:])
        settled, stamps = time.time_ns() - _SETTLED_NS, [_stamp(f"{root}/{change.path}") for change in look.changes]
        if stamps != look.stamps:
            from ..effects.stale import stale_paths

            try:
                look.stale = tuple(stale_paths(Path(root), look.changes))
            except OSError:
                return replace(request, stale=None)
            look.stamps = stamps if all(stamp is None or stamp[0] < settled for stamp in stamps) else None
        args = request.calls[0].args
        switched = request.is_draft and "branch" in args and self._branch_of(root) != args["branch"]
        stale = (*["the branch"] * switched, *_killed_try(ledger, request), *look.stale)
        checks = request.checks
        if any(check.current for check in checks) and (stale or self._has_moved(request, root, ledger.home)):
            checks = tuple(check.outdated(Doubt.WORKSPACE_CHANGED) for check in checks)
        return replace(request, stale=bool(stale), stale_paths=stale, checks=checks)

    def _has_moved(self, request: Request, root: str, home: Path) -> bool:
        """Whether any file below a draft, or the commit, has changed. A look at many files is reused for a while."""
        if (shown := request.calls[0].args.get("workspace")) is None:
            return False
        look, began = self._looks[request.id], time.monotonic()
        if began >= look.moved_until:
            below = self._underlay_of(root, home)
            look.moved = below.stamp != shown
            look.moved_until = began + (time.monotonic() - began) * _REUSED * (below.files > _MANY_FILES)
        return look.moved


def _underlay_of(root: str, home: Path) -> "Underlay":
    from ..effects.draft.underlay import underlay_of
    from ..workspace.paths import Bounds

    return underlay_of(Bounds(Path(root), home))


def _branch_of(root: str) -> str | None:
    from ..workspace.git_layout import branch_of

    return branch_of(Path(root))


def _killed_try(ledger: Ledger, request: Request) -> tuple[str, ...]:
    draft = request.is_draft and drafts.of_thread(ledger.db, request.thread)
    begun = draft and drafts.mark_of_try(ledger.home, draft).exists()
    return ("the draft",) if draft and begun and not locks.is_locked(ledger.home, locks.of_draft(draft)) else ()


def _stamp(path: str) -> _Stamp:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ctime_ns, found.st_ino
