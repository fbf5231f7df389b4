"""What a person is shown of a draft: its diff, and the commands that ran in it."""

from contextlib import closing
from pathlib import Path

from ..domain.names import quoted
from ..domain.records import Check, DraftView, Thread
from ..domain.settings import Settings
from ..domain.states import CallState
from ..domain.text import some_of
from ..ledger import calls
from ..ledger.changes import Proposal
from ..ledger.database import Database
from ..workspace.blobs import Blobs
from ..workspace.draft_reading import UnsupportedError
from ..workspace.draft_state import State
from ..workspace.drafts import Draft, folder_of
from ..workspace.paths import Bounds
from . import edits

MAX_CHECKS = 50
_DIFF_CHARS = 20_000_000


def diff_of(proposal: Proposal, blobs: Blobs) -> str:
    """Past a limit, a file is named without its diff."""
    parts, room = list[str](), _DIFF_CHARS
    for name, made in edits.net_changes(proposal).items():
        parts.append(edits.item_diff(made, blobs) if room > 0 else f"{quoted(name)} changes too; no room to show\n")
        room -= len(parts[-1])
    return "".join(parts)


def checks_of(db: Database, draft: Draft, state: State) -> tuple[Check, ...]:
    """The latest ones, in the order in which they ended."""
    ended = [(calls.get(db, call), version) for call, version in list(draft.checks().items())[-MAX_CHECKS:]]
    return tuple(
        Check(call.args["command"], call.exit_status, call.state is CallState.DONE and version == state.version)
        for call, version in ended
    )


def spared_note(state: State) -> str:
    names = some_of([*map(quoted, state.spared)], 10)
    return names and f"The draft would have moved, replaced or deleted secret files, which stay as they are: {names}."


def unseen_note(state: State) -> str:
    names = some_of([*map(quoted, state.unseen)], 10)
    return names and f"Commands could not see these secret files: {names}."


def view_of(db: Database, settings: Settings, thread: Thread) -> DraftView:
    """The draft as it is now, also in the middle of a command. It records nothing, so it needs no ownership. Blocks."""
    assert thread.draft
    with closing(Blobs(settings.home / "blobs")) as blobs:
        draft = Draft(folder_of(settings.home, thread.draft), Bounds(Path(thread.workspace), settings.home), blobs)
        if not draft.load():
            return DraftView(thread.draft, "")
        try:
            state = draft.peek()
        except (UnsupportedError, OSError):
            state = draft.state.opened(blobs)
        diff = diff_of(Proposal(tuple(draft.folded(state.changes())), ""), blobs)
    note = spared_note(state)
    return DraftView(
        thread.draft, settings.masked(diff + note + "\n" * bool(note), "[hidden]"), checks_of(db, draft, state)
    )
