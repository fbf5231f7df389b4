"""Renders the diff of each effect of a run."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from ..domain import git
from ..domain.errors import StoreError
from ..domain.files import Change
from ..domain.records import Effect
from ..domain.settings import Settings
from ..ledger import changes, effects, reverts, runs, threads
from ..ledger.store import Ledger
from ..workspace.blobs import Blobs
from ..workspace.diff import quoted, render
from .draft.draft_views import unfolded
from .git.repository import index_entries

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
        return render(change, blobs) if has_more else ""
    folder, name = git.split(change.path)
    if name == git.INDEX:
        before, after = (index_entries(blobs, entry) for entry in (change.before, change.after))
        paths = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
        verbs = ("added to" if p not in before else "changed in" if p in after else "removed from" for p in paths)
        return "".join(f"{quoted(path)} {verb} the index\n" for path, verb in zip(paths, verbs, strict=True))
    is_file = any(entry and entry.kind != "git" for entry in (change.before, change.after))
    return render(replace(change, path=f"{folder}/{name}"), blobs) if is_file else ""
