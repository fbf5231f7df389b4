"""The runs that have worked in a draft, and its state before each."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ...domain.files import Change, Entry
from ...workspace import bundles
from ...workspace.blobs import as_store_error
from .draft_state import DraftState
from .drafts import STATE, Draft

_RUNS, _BEFORE_RUN = "runs", "before-{run}.json"


def begin_run(draft: Draft, run: str) -> None:
    """Keeps the state from before this run, for a rollback of it, and to tell its work from earlier runs'."""
    with as_store_error(draft.folder):
        if not (kept := draft.folder / _BEFORE_RUN.format(run=run)).exists():
            earlier = runs_of(draft)
            with (draft.folder / _RUNS).open("a") as file:
                file.write("".join(f"\n{one}" for one in (*earlier[-1:], run)))
            os.link(draft.folder / STATE, kept)


def runs_of(draft: Draft) -> list[str]:
    """Those that have worked in it, the oldest first."""
    kept = {one.stem.partition("-")[2] for one in draft.folder.glob(_BEFORE_RUN.format(run="*"))}
    listed = (draft.folder / _RUNS).read_text().split() if (draft.folder / _RUNS).exists() else sorted(kept)
    return [run for run in dict.fromkeys(listed) if run in kept]


def last_run(draft: Draft) -> str | None:
    return next(reversed(runs_of(draft)), None)


def made_by_earlier_runs(draft: Draft, changes: Sequence[Change], current: str) -> dict[str, str]:
    """For each path that the current run has left as it found it in the draft, the last run that changed it."""
    runs, found = runs_of(draft), dict[str, str]()
    if runs in ([], [current]):
        return found
    inside, final = bundles.unpack_all(changes, draft.blobs), draft.state.opened(draft.blobs)
    paths = {c.path: [one.path for one in inside.get(c, (c,))] for c in changes if not c.folder_only}

    def seen(state: DraftState, path: str) -> Entry | None:
        return state.wanted(path) if path in state.bases else final.bases.get(path)

    for run in reversed(runs):
        before = DraftState.load((draft.folder / _BEFORE_RUN.format(run=run)).read_bytes()).opened(draft.blobs)
        for name, its in paths.items():
            if name not in found and any(seen(before, path) != seen(final, path) for path in its):
                found[name] = run
    return {path: run for path, run in found.items() if run != current}


def roll_back(draft: Draft, run: str) -> None:
    draft.end_check()
    with as_store_error(draft.folder):
        before = DraftState.load((kept := draft.folder / _BEFORE_RUN.format(run=run)).read_bytes())
        draft.restore(replace(before, version=draft.state.version + 1))
        kept.unlink()
