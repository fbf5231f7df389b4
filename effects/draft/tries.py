"""A try: the user's own shell, command or editor at work in a draft. It has the draft to itself while it lasts."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...domain.errors import CallError
from ...domain.files import Change
from ...domain.names import named
from ...domain.plain import plain
from ...domain.secret_values import secrets_of_setting
from ...domain.secrets import holds_secrets, is_harmless_variable
from ...domain.settings import Settings
from ...domain.text import some_of
from ...ledger import drafts, inbox, requests
from ...ledger.changes import FileStep, Proposal
from ...ledger.store import Tx
from ...workspace import layers
from ...workspace.blobs import Blobs
from ...workspace.previews import Previewer
from ..edits import diff_of
from ..snapshots.recorder import named_files
from .draft_runs import last_run
from .drafts import Draft, Settled
from .upper_folder import UnsupportedError

FOLDER = "try"
"""In the draft's folder. It takes a try's writes to git and around the workspace, apart from the model's."""
VARIABLES = "try-variables.json"
"""The secret variables whose values a try has put in the draft. The thread's owner may have another environment."""
_BY_HAND = "by-hand-{run}"
"""The paths that tries have changed since that run began to work in the draft."""
_TOLD_CHARS = 20_000
_SEARCHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Outcome:
    changes: Sequence[Change]
    notice: str
    """For the model. Like every notice, it is masked when it is sent."""
    notes: Sequence[str]
    """For the user."""


def read(draft: Draft, settings: Settings, blobs: Blobs) -> Outcome:
    """Takes a try's changes into the draft. Blocks."""
    found, notes = _settle(draft, settings.home)
    _note_variables(draft, found.changes, settings.command_environment, blobs)
    if names := some_of(named_files(FileStep("", change, False) for change in found.changes)):
        notes.append(f"Your changes joined the draft: {names}.")
        with (draft.folder / _BY_HAND.format(run=last_run(draft))).open("ab") as file:
            file.writelines(os.fsencode(f"{one.path}\0") for one in found.changes if not one.folder_only)
    told = f"The user changed the draft by hand: {names}. Keep these changes.\n{_diff(found.changes, blobs)}"
    return Outcome(found.changes, settings.masked(told), notes)


def record(tx: Tx, mark: Path, outcome: Outcome) -> bool:
    """Tells the model, and withdraws an approval that shows the draft as it was. Returns whether there was one."""
    pending = requests.pending(tx.db, tx.thread)
    if outcome.changes:
        inbox.notify(tx, outcome.notice, run=None)
        drafts.note_change_by_hand(tx)
        tx.control()
    if outdated := bool(outcome.changes and pending and pending.is_draft):
        assert pending
        requests.withdraw_stale(tx, replace(pending, stale_paths=tuple(one.path for one in outcome.changes)))
    mark.unlink(missing_ok=True)
    return outdated


def write(draft: Draft, shown: Sequence[Change], texts: Mapping[str, str], blobs: Blobs) -> list[Change]:
    """Writes a person's versions of files. Returns the changes that they were shown, with those in them. Blocks."""
    previewer = Previewer(draft.view, blobs)
    made = {path: previewer.write(path, text).changes[-1] for path, text in texts.items()}
    if stale := draft.write([*made.values()]):
        raise CallError(f"{some_of(stale)} changed meanwhile.")
    return [replace(one, after=made[one.path].after) if one.path in made else one for one in shown]


def save_from_rollback(draft: Draft, run: str, home: Path) -> str | None:
    """Copies the files that the user has changed on top of that run's work, and says where to. Blocks."""
    if not (listed := draft.folder / _BY_HAND.format(run=run)).exists():
        return None
    kept = _set_aside(draft, home, os.fsdecode(listed.read_bytes()).split("\0")[:-1])
    return f"The rollback also takes your own changes out of the draft. Those files are in {kept}."


def fingerprint(changes: Sequence[Change], branch: str | None) -> str:
    """Tells whether an offer is the one that a person has approved with their edits."""
    made = sorted(json.dumps(plain(one), sort_keys=True) for one in changes if one.before != one.after)
    return hashlib.sha256(json.dumps([branch, made]).encode()).hexdigest()


def _settle(draft: Draft, home: Path) -> tuple[Settled, list[str]]:
    """Also returns what the user must know of the changes that it left out."""
    notes: list[str] = []
    try:
        spared = {*draft.peek().spared} - {*draft.state.spared}
    except UnsupportedError as error:
        spared = set[str]()
        notes.append(f"{error}, so none of your changes joined the draft. They are in {_set_aside(draft, home)}.")
    # A secret file in the upper folder would show to the model's commands.
    if copied := sorted(path for path in spared if os.path.lexists(draft.upper / path)):
        kept = _set_aside(draft, home, copied)
        for path in copied:
            layers.forget(draft.upper, path)
        names = named(copied)
        notes.append(f"A draft never changes secret files, so your version of {names} was moved to {kept}.")
    found = draft.settle(commands_ran=True)
    return found, notes or [f"None of your changes joined the draft. {found.dropped}"] * bool(found.dropped)


def _set_aside(draft: Draft, home: Path, paths: Sequence[str] | None = None) -> str:
    """Copies the draft's files at these paths, or all of them, to a new folder that nothing cleans up."""
    (home / "set-aside").mkdir(mode=0o700, exist_ok=True)
    kept = tempfile.mkdtemp(prefix=f"{draft.folder.name}-", dir=home / "set-aside")
    for path, _ in layers.below(draft.upper, ""):
        wanted = paths is None or any(map(Path(path).is_relative_to, paths))
        if wanted and os.path.isfile(source := draft.upper / path):
            Path(kept, path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):
                shutil.copy2(source, Path(kept, path), follow_symlinks=False)
    return kept


def _note_variables(draft: Draft, changes: Sequence[Change], environment: Mapping[str, str], blobs: Blobs) -> None:
    files = [one.after for one in changes if one.after and one.after.kind == "file"]
    texts = [blobs.get(one.digest) for one in files if one.digest and one.size <= _SEARCHED_BYTES]
    copied = [
        {name: value}
        for name, value in environment.items()
        if not is_harmless_variable(name, value)
        and any(os.fsencode(secret) in text for secret in secrets_of_setting(name, value) for text in texts)
    ]
    if copied:
        known: list[object] = json.loads(path.read_text()) if (path := draft.folder / VARIABLES).exists() else []
        path.write_text(json.dumps([*known, *copied]))


def _diff(changes: Sequence[Change], blobs: Blobs) -> str:
    shown = tuple(one for one in changes if not (one.path.endswith("/") or holds_secrets(one.path)))
    diff = diff_of(Proposal(shown[:50], ""), blobs)
    if len(diff) > _TOLD_CHARS:  # at the end of a line, since a part of a secret would not be masked
        diff = diff[: diff.rfind("\n", 0, _TOLD_CHARS)] + "\n[The rest is left out. Read the files.]"
    return diff
