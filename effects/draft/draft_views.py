"""What a person is shown of a draft: its diff, and the commands that ran in it."""

from contextlib import closing, suppress
from pathlib import Path

from ...domain.diffs import folded_files
from ...domain.errors import StoreError
from ...domain.files import Change
from ...domain.names import named
from ...domain.records import Call, DraftView, Thread
from ...domain.settings import Settings
from ...ledger import calls, changes, runs
from ...ledger.changes import Proposal
from ...ledger.database import Database
from ...workspace import bundles
from ...workspace.blobs import Blobs
from ...workspace.paths import Bounds
from .. import edits
from . import evidence
from .draft_state import DraftState
from .drafts import Draft, folder_of
from .underlay import underlay_of
from .upper_folder import UnsupportedError

_OPENED_FILES = 200


def unfolded(change: Change, blobs: Blobs, *, whatever_its_size: bool) -> str:
    """The diff of the files in a bundle. Empty for any other change."""
    if not change.bundle or not (whatever_its_size or folded_files(change.bundle.target or "") <= _OPENED_FILES):
        return ""
    return edits.diff_of(Proposal(tuple(bundles.unpack(change, blobs)), ""), blobs)


def settle_apply(db: Database, settings: Settings, thread: Thread, call: Call) -> str | None:
    """Goes back on an apply that a crash cut short, unless all was written, and says which. Lock the thread first."""
    run, proposal = runs.get(db, call.run), changes.proposal(db, call.id)
    if not (thread.draft and proposal and calls.get(db, call.id).in_flight):
        return None
    said = folder_of(settings.home, thread.draft) / f"apply-{call.id}-{run.generation}.txt"
    with suppress(FileNotFoundError):
        return said.read_text()
    try:
        with closing(Blobs(settings.home / "blobs")) as blobs:
            applied = edits.apply(Path(run.workspace), blobs, [proposal], after_crash=True, stopped=lambda: True)
    except (OSError, StoreError) as error:
        return f"Interlock died while it applied the draft, and a part may be in the workspace: {error}"
    made, why_not = edits.outcome(proposal, applied)
    staying = named((change.path for change in made if not change.folder_only), 10)
    note = "Interlock died just after it had applied the whole draft."
    if "commit" in call.args:
        note = f"Interlock died just {'before' if why_not else 'after'} it made the branch."
    elif why_not:
        note = "Interlock died while it applied the draft. What it had written was taken back"
        note += f", except in files that have changed since: {staying}." if staying else "."
    with suppress(OSError):
        said.write_text(note)
    return note


def spared_note(state: DraftState) -> str:
    names = named(state.spared, 10)
    return names and f"The draft would have moved, replaced or deleted secret files, which stay as they are: {names}."


def unseen_note(state: DraftState) -> str:
    names = named(state.unseen, 10)
    return names and f"Commands could not see these secret files: {names}."


def as_it_stands(settings: Settings, thread: Thread, blobs: Blobs) -> tuple[Draft, DraftState] | None:
    """The draft with all its paths, also in the middle of a command. None if it has not been started."""
    assert thread.draft
    draft = Draft(folder_of(settings.home, thread.draft), Bounds(Path(thread.workspace), settings.home), blobs)
    if not draft.load():
        return None
    try:
        return draft, draft.peek()
    except (UnsupportedError, OSError):
        return draft, draft.state.opened(blobs)


def view_of(db: Database, settings: Settings, thread: Thread, *, unfold: bool = False) -> DraftView:
    """The draft as it is now, also in the middle of a command. It records nothing, so it needs no ownership. Blocks."""
    assert thread.draft
    with closing(Blobs(settings.home / "blobs")) as blobs:
        if not (found := as_it_stands(settings, thread, blobs)):
            return DraftView(thread.draft, "")
        draft, state = found
        shown = draft.folded(state.changes())
        diff = edits.diff_of(Proposal(tuple(shown), ""), blobs)
        inside = "".join(unfolded(change, blobs, whatever_its_size=unfold) for change in shown)
    note = spared_note(state)
    return DraftView(
        thread.draft,
        settings.masked(diff + note + "\n" * bool(note), "[hidden]"),
        evidence.checks_of(db, draft.folder, state, underlay_of(Bounds(draft.root, settings.home))),
        settings.masked(inside, "[hidden]") or None,
    )
