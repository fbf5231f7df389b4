"""A proposal's files as whole texts: to show them, and to put a person's version in the place of the model's."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..domain.errors import CallError, StoreError, UsageError
from ..domain.files import Change, Entry
from ..domain.records import Call, FileChange, Request
from ..domain.settings import Settings
from ..domain.text import some_of
from ..ledger import calls, changes, runs, threads
from ..ledger.database import Database
from ..ledger.store import Ledger
from ..workspace.blobs import Blobs
from ..workspace.disk import observe
from ..workspace.paths import Bounds
from ..workspace.previews import Previewer
from ..workspace.text import text_of


def _last_writers(db: Database, request: Request) -> dict[str, tuple[Call, Entry | None]]:
    """For each file, the call that leaves its final content, and that content."""
    proposals = ((call, changes.proposal(db, call.id)) for call in request.calls if not call.drafted)
    return {one.path: (call, one.after) for call, proposal in proposals if proposal for one in proposal.changes}


def proposed_files(ledger: Ledger, settings: Settings, request: Request) -> dict[str, str]:
    """Only text files can be edited."""
    if (thread := threads.get(db := ledger.db, request.thread)).host != ledger.host:
        raise UsageError(f"A proposal can be edited only on its workspace's host, {thread.host_name}.")
    found: dict[str, str] = {}
    with closing(Blobs(settings.home / "blobs")) as blobs:
        for path, (_, entry) in _last_writers(db, request).items():
            with suppress(CallError):
                found |= {path: text_of(entry, blobs)} if entry and entry.kind == "file" else {}
    return found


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


def changed(ledger: Ledger, settings: Settings, request: Request, texts: Mapping[str, str]) -> dict[str, str]:
    """Those of a person's texts that differ from the proposal's."""
    proposed = proposed_files(ledger, settings, request)
    if unknown := [path for path in texts if path not in proposed]:
        raise UsageError(
            f"Request {request.id} writes no file {unknown[0]}. It writes: {some_of([*proposed]) or 'none'}"
        )
    return {path: text for path, text in texts.items() if text != proposed[path]}


def edited_calls(
    ledger: Ledger, settings: Settings, request: Request, texts: Mapping[str, str], only: Sequence[str] | None
) -> dict[str, dict[str, Any]]:
    """The new arguments of each call whose file the person changed."""
    writers, found = _last_writers(ledger.db, request), dict[str, dict[str, Any]]()
    bounds = Bounds(Path(runs.get(ledger.db, request.run).workspace), settings.home)
    with closing(Blobs(settings.home / "blobs")) as blobs:
        for path, text in texts.items():
            call = writers[path][0]
            if only is not None and call.id not in only:
                raise UsageError("You edited a file whose last edit --only leaves out. Nothing was decided.")
            try:
                if (now := observe(bounds.root, path, blobs)) is None or text_of(now, blobs) != text:
                    Previewer(bounds, blobs).write(path, text)
            except CallError as error:
                raise UsageError(f"Your version of {path} cannot be used: {error} Nothing was decided.") from error
            args = found.setdefault(call.id, {**call.args, calls.VERSIONS: {}})
            args[calls.VERSIONS][path] = {"digest": blobs.put(text.encode(errors="surrogateescape"))}
    return found
