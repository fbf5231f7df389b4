"""Renders the diff of each effect of a run, and a thread's patch."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..domain import git
from ..domain.caches import is_cache
from ..domain.errors import StoreError, UsageError
from ..domain.files import Change
from ..domain.records import Effect, Patch, Thread
from ..domain.settings import Settings
from ..domain.text import some_of
from ..ledger import changes, effects, reverts, runs, threads
from ..ledger.changes import FileStep
from ..ledger.database import Database
from ..ledger.store import Ledger
from ..workspace import bundles
from ..workspace.blobs import Blobs
from ..workspace.diff import quoted, render
from ..workspace.git import GitError
from .draft.draft_views import as_it_stands, unfolded
from .git.patches import patch_of
from .git.repository import index_entries
from .undo.path_revert import ConflictError, rewind

_DIFFS, _DIFF_CHARS = 5000, 50_000_000
"""Of one run. Past these, effects are listed without their diffs."""


def with_diffs(
    ledger: Ledger, settings: Settings, run: str, listed: Sequence[Effect], unfold: bool = False
) -> tuple[Effect, ...]:
    """Blocks."""
    db, room = ledger.db, _DIFF_CHARS
    steps = effects.by_path(
        changes.of_paths(db, run, [path for one in listed[:_DIFFS] if (path := one.git_path or one.path)])
    )
    stored = threads.get(db, runs.get(db, run).thread).host != ledger.host or reverts.is_expired(db, run)
    shown: list[Effect] = []
    with closing(Blobs(settings.home / "blobs")) as blobs:
        for effect in listed:
            its, text = steps.get(effect.git_path or effect.path or ""), None
            if its and stored:
                text = "".join(step.diff or "" for step in its) or None
            elif its and room > 0:
                try:
                    text = "".join(
                        _render(one, blobs) + unfolded(one, blobs, whatever_its_size=unfold) for one in effects.net(its)
                    )
                except StoreError as error:
                    text = f"{error}\n"
                room -= len(text)
            shown.append(replace(effect, diff=settings.masked(text, "[hidden]") if text else None))
    return tuple(shown)


def _render(change: Change, blobs: Blobs) -> str:
    """Empty where the effect's own line says all there is."""
    if not change.in_git:
        before, after = change.before, change.after
        has_more = not change.folder_only or (before and after and before.mode != after.mode)
        return render(change, blobs, guarded=True) if has_more else ""
    folder, name = git.split(change.path)
    if name == git.INDEX:
        before, after = (index_entries(blobs, entry) for entry in (change.before, change.after))
        paths = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
        verbs = ("added to" if p not in before else "changed in" if p in after else "removed from" for p in paths)
        return "".join(f"{quoted(path)} {verb} the index\n" for path, verb in zip(paths, verbs, strict=True))
    is_file = any(entry and entry.kind != "git" for entry in (change.before, change.after))
    return render(replace(change, path=f"{folder}/{name}"), blobs) if is_file else ""


def patch(ledger: Ledger, settings: Settings, thread: Thread) -> Patch:
    """Of the draft, or else of the latest run. Blocks."""
    if thread.host != ledger.host:
        raise UsageError(f"A patch can be made only on the workspace's host, {thread.host_name}.")
    root, notes = Path(thread.workspace), list[str]()
    with closing(Blobs(settings.home / "blobs")) as blobs:
        found = as_it_stands(settings, thread, blobs) if thread.draft else None
        try:
            made = found[1].changes() if found else []
            if not made and thread.run:
                root = Path(runs.get(ledger.db, thread.run).workspace)
                made, notes = _of_run(ledger.db, thread.run, blobs)
            written = patch_of(root, blobs, made)
        except GitError as error:
            raise UsageError(f"No patch can be made: {error}.") from error
    if any(os.fsencode(secret) in written.data for secret in settings.secrets):
        raise UsageError("No patch was made, because it would show one of Interlock's own keys. Take that out first.")
    return replace(written, notes=(*written.notes, *notes))


def _of_run(db: Database, run: str, blobs: Blobs) -> tuple[list[Change], list[str]]:
    """One change for each path, whether or not it has been reverted since, and what that leaves out."""
    if reverts.is_expired(db, run):
        raise GitError("the run's snapshots have been freed")
    made, caches, others = list[Change](), list[str](), list[str]()
    for path, steps in effects.by_path(changes.of_run(db, run)).items():
        if not (its := effects.net(steps)):
            continue
        if its[0].in_git or effects.is_lost(steps):
            others.append(effects.title_of(its) or f"{quoted(path)}/")
        elif is_cache(path):
            caches.append(quoted(path))
        else:
            made += [one for change in its for one in bundles.unpack(change, blobs)]
    left_out = {"tool caches": caches, "what is not a saved file": [*others, *runs.get(db, run).not_covered]}
    notes = [f"The patch leaves out {what}: {some_of(names, 5)}." for what, names in left_out.items() if names]
    chains = effects.by_path(FileStep("", change, False) for change in made)
    return [_joined([step.change for step in chain], blobs) for chain in chains.values()], notes


def _joined(chain: Sequence[Change], blobs: Blobs) -> Change:
    """What someone else changed between two of the run's steps is on both sides, and so not in the patch."""
    last = chain[-1]
    try:
        return replace(last, before=rewind(last.before, chain[:-1], blobs)[0])
    except ConflictError as error:
        raise GitError(f"the run's changes to {quoted(last.path)} cannot be told apart from yours") from error
