"""A proposal's files as whole texts: to show them, and to put a person's version in the place of the model's."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ..domain.errors import CallError, StoreError, UsageError
from ..domain.files import Change
from ..domain.records import APPLY_DRAFT, FileChange, Request
from ..domain.settings import Settings
from ..effects.edits import diff_of
from ..ledger import changes, runs, threads
from ..ledger.changes import Proposal
from ..ledger.database import Database
from ..ledger.store import Ledger
from ..workspace import diff
from ..workspace.blobs import Blobs
from ..workspace.disk import observe
from ..workspace.paths import Bounds
from ..workspace.previews import Previewer
from ..workspace.text import text_of

_TOLD_CHARS = 30_000


def _last_writers(db: Database, request: Request) -> dict[str, tuple[str, Proposal, Change]]:
    """For each file, the edit that leaves its final content, and its change to that file."""
    last: dict[str, tuple[str, Proposal, Change]] = {}
    for call in request.calls:
        if call.tool not in ("shell", APPLY_DRAFT) and not call.drafted and (proposal := changes.proposal(db, call.id)):
            last |= {one.path: (call.id, proposal, one) for one in proposal.changes if not one.folder_only}
    return {path: found for path, found in last.items() if found[2].after is not None}


def proposed_files(ledger: Ledger, settings: Settings, request: Request) -> dict[str, str]:
    if (thread := threads.get(db := ledger.db, request.thread)).host != ledger.host:
        raise UsageError(f"A proposal can be edited only on its workspace's host, {thread.host_name}.")
    with closing(Blobs(settings.home / "blobs")) as blobs:
        try:
            return {path: text_of(one.after, blobs) for path, (_, _, one) in _last_writers(db, request).items()}
        except CallError as error:
            raise UsageError(f"This proposal cannot be edited: {error}") from error


def text_changes(settings: Settings, workspace: str, made: Sequence[Change]) -> list[FileChange]:
    found: list[FileChange] = []
    with closing(Blobs(settings.home / "blobs")) as blobs:
        for change in made:
            sides = (change.before, change.after)
            if all(entry is None or entry.kind == "file" for entry in sides):
                with suppress(CallError, StoreError):
                    before, after = (entry and settings.masked(text_of(entry, blobs), "[hidden]") for entry in sides)
                    found.append(FileChange(str(Path(workspace, change.path)), before, after))
    return found


def amended(
    ledger: Ledger, settings: Settings, request: Request, texts: Mapping[str, str], only: Sequence[str] | None
) -> dict[str, tuple[Proposal, str]]:
    """The new proposal and diff of each call whose file the person changed."""
    db, before = ledger.db, proposed_files(ledger, settings, request)
    writers, bounds = _last_writers(db, request), Bounds(Path(runs.get(db, request.run).workspace), settings.home)
    found: dict[str, tuple[Proposal, str]] = {}
    with closing(Blobs(settings.home / "blobs")) as blobs:
        for path, text in texts.items():
            if path not in writers:
                raise UsageError(
                    f"Request {request.id} writes no file {path}. It writes: {', '.join(writers) or 'none'}"
                )
            call, proposal, theirs = writers[path]
            if not (difference := diff.between(before[path], text, path)):
                continue
            if only is not None and call not in only:
                raise UsageError("You edited a file whose last edit --only leaves out. Nothing was decided.")
            try:
                after = observe(bounds.root, path, blobs)
                if after is None or text_of(after, blobs) != text:
                    after = Previewer(bounds, blobs).write(path, text).changes[-1].after
            except CallError as error:
                raise UsageError(f"Your version of {path} cannot be used: {error} Nothing was decided.") from error
            so_far = found[call][0] if call in found else replace(proposal, summary="")
            made = tuple(Change(path, theirs.before, after) if one == theirs else one for one in so_far.changes)
            told = f"The user edited your proposal before it was written to {path}."
            summary = f"{so_far.summary}{told}\nFrom your version to theirs:\n{difference[:_TOLD_CHARS]}"
            edited = Proposal(made, summary)
            found[call] = edited, settings.masked(diff_of(edited, blobs), "[hidden]")
    return found
