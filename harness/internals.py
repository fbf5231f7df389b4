"""What Interlock's own front ends need from a `Harness` beyond its public members. It may change in any release."""

# pyright: reportPrivateUsage=false

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.records import Status
from ..domain.settings import Settings
from ..domain.states import ApproveMode
from ..ledger import requests, threads
from ..owner import drafts, modes, reviews
from .api import Harness

if TYPE_CHECKING:
    from ..owner.tries import DraftShell


def settings(harness: Harness) -> Settings:
    return harness._settings


def workspace(harness: Harness) -> Path:
    """Where a new thread works."""
    return harness._workspace


def home(harness: Harness) -> Path:
    """The state folder. It is made if it is not there."""
    return harness._home


def is_request(harness: Harness, name: str) -> bool:
    """Unlike `Harness.request`, it reads neither the diff nor the files."""
    return requests.exists(harness._db, name)


def for_person(harness: Harness) -> Harness:
    """Gives the harness's new threads a person's default mode. Returns the same harness."""
    harness._controls.config = replace(harness._controls.config, for_person=True)
    return harness


async def default_mode(harness: Harness, workspace: str, *, for_person: bool = False) -> ApproveMode:
    """The mode in which a plan is carried out. `for_person` is for a harness that also serves programs."""
    controls = harness._controls
    return (await modes.default(controls, workspace, for_person=for_person or controls.config.for_person)).mode


async def starting_mode(harness: Harness) -> modes.Default:
    """The mode in which a person's new thread starts, and why."""
    if flag := harness._controls.config.flags.approve:
        return modes.Default(flag, "--approve chose it.")
    return await modes.default(harness._controls, str(harness._workspace), for_person=True)


async def why_not_draft(harness: Harness, status: Status) -> str:
    return await modes.why_not_draft(harness._controls, status)


def draft_shell(harness: Harness, thread: str, inside: Path) -> "AbstractAsyncContextManager[DraftShell]":
    """Opens the thread's draft to the user's own programs. What they change in the block joins it."""
    from ..owner import tries

    return tries.shell(harness._controls, thread, inside)


def preload(harness: Harness) -> None:
    """Imports LangGraph and the model's SDK, which takes seconds. Call it in a thread, to spare the first run."""
    harness._preload()


def approve_queued_runs_alike(harness: Harness) -> None:
    """For a server: `approve="all"` then also covers a run that starts from a message, while this is its owner."""
    harness._controls.config = replace(harness._controls.config, serving=True)


def takebacks(harness: Harness, thread: str) -> reviews.Takebacks:
    """The runs that `undo` and `redo` would act on, and the conflicts that can be tried again."""
    with harness._db.transaction(write=False):
        return reviews.takebacks(harness._controls.ledger, harness._name(thread))


def overview(harness: Harness, *, everywhere: bool, limit: int, search: str) -> list[Status]:
    """Every thread that waits or works, then the latest others. `search` looks in names and tasks."""
    controls, folder = harness._controls, None if everywhere else str(harness._workspace)
    with harness._db.transaction(write=False):
        found = threads.waiting_first(controls.ledger, folder, min(limit, 1 << 30), search)
        return drafts.listed(controls, found)


def older_waiting(harness: Harness, shown: Collection[str]) -> list[Status]:
    """As `Harness.waiting`, without the threads that are shown already."""
    return harness._waiting(shown)
