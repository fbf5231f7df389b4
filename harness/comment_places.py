"""Finds the lines that a person's comments are about, and refuses a comment whose file or lines are not there."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from ..domain.comments import FORMS, Comment, moved, readings
from ..domain.diffs import parse_diff, parts_of
from ..domain.errors import CallError, StoreError, UsageError
from ..domain.files import Change
from ..domain.names import quoted, unquoted
from ..domain.records import Call, Request
from ..domain.secrets import content_is_secret, holds_private_key, is_judged_by_content
from ..domain.settings import Settings
from ..domain.text import some_of
from ..ledger import changes, requests, runs, threads
from ..ledger.store import Ledger
from ..owner import inputs
from ..workspace import bundles
from ..workspace.blobs import Blobs
from ..workspace.paths import Bounds
from ..workspace.text import split_lines, text_of

MAX_COMMENTS = 1000
_QUOTED_LINES, _QUOTED_CHARS = 60, 6000

_Edit = tuple[Call, Change]


def placed(ledger: Ledger, settings: Settings, request: Request, given: Sequence[Comment | str]) -> list[Comment]:
    """Each comment with its path in the workspace and its lines quoted. One refusal names all that are wrong."""
    given = [given] if isinstance(given, str) else given
    if len(given) + len(request.comments) > MAX_COMMENTS:
        raise UsageError(f"A request takes {MAX_COMMENTS:,} comments at most. Nothing was decided.")
    found, faults = list[Comment](), list[str]()
    with closing(Blobs(settings.home / "blobs")) as blobs:
        files = _ProposedFiles(ledger, settings, request, blobs)
        for one in given:
            try:
                found.append(files.place(files.read(one) if isinstance(one, str) else one))
            except UsageError as error:
                faults.append(str(error))
    if faults:
        requests.get_pending(ledger.db, request.id, request.kind)  # a decision from elsewhere takes the proposals away
        more = f" {len(faults) - 5} more comments are wrong too." * (len(faults) > 5)
        raise UsageError(f"{' '.join(faults[:5])}{more} Nothing was decided.")
    return found


class _ProposedFiles:
    def __init__(self, ledger: Ledger, settings: Settings, request: Request, blobs: Blobs) -> None:
        self._settings, self._blobs = settings, blobs
        self._bounds = Bounds.of(runs.get(ledger.db, request.run).workspace, settings)
        self._is_local = threads.get(ledger.db, request.thread).host == ledger.host
        self._edits: dict[str, list[_Edit]] = {}
        self._old_paths = {part.path: part.old_path for call in request.calls for part in parts_of(call.diff or "")}
        self._read: dict[tuple[str, str, bool], tuple[Mapping[int, str], bool]] = {}
        for call in request.calls:
            made = proposal.changes if (proposal := changes.proposal(ledger.db, call.id)) else ()
            inside = bundles.unpack_all(made, blobs) if self._is_local else {}
            for change in (*made, *(one for its in inside.values() for one in its)):
                self._edits.setdefault(change.path.rstrip("/"), []).append((call, change))

    def read(self, typed: str) -> Comment:
        """A typed path counts from the current folder, or else from the workspace, with or without a diff's `b/`."""
        if not (ways := list(readings(typed))):
            raise UsageError(f"{typed[:100]!r} names no place. Write {FORMS}.")
        root, here = self._bounds.root, os.path.realpath(os.curdir)
        for way in ways:
            name = unquoted(way.path)
            bare = name[2:] if name.startswith(("a/", "b/")) else name
            for path in (os.path.join(here, name), root / name, root / bare):
                if (relative := os.path.relpath(path, root)) in self._edits:
                    return replace(way, path=relative)
        return ways[0]

    def place(self, comment: Comment) -> Comment:
        path = unquoted(comment.path).rstrip("/")
        if path not in self._edits:
            names = some_of([quoted(name) for name in self._old_paths], 8) or "no file"
            raise UsageError(f"The request does not change {quoted(path[:200]) or 'that'}. It changes {names}.")
        text = inputs.storable(self._settings, comment.text, f"comment on {comment.place}")
        if comment.first is None:
            return Comment(path, text)
        edits, first, last = self._edits[path], comment.first, comment.last or comment.first
        named = (index for index, (call, _) in enumerate(edits) if call.id == comment.call)
        at = next(named, 0 if comment.removed else len(edits) - 1)
        call, change = edits[at]
        removed = comment.removed or change.after is None
        if removed and (old_path := self._old_paths.get(path)) in self._edits:
            call, change = self._edits[old_path][0]
        lines, is_secret = self._lines(call, change, removed)
        found = Comment(path, text, first, last, removed)
        if first > last:
            raise UsageError(f"{found.place} ends before it starts.")
        if first not in lines or last not in lines:
            raise UsageError(f"There is no {found.place}: {self._why_not(found, len(lines))}.")
        found = replace(found, quote="" if is_secret else _quote(lines, first, last))
        for later, _ in edits[at + 1 :]:
            found = moved([found], later.diff or "")[0] if later is not call else found
        return found

    def _why_not(self, comment: Comment, count: int) -> str:
        if not self._is_local:
            return "from another host, only the lines of the diff can be named"
        which = "the file as it was" if comment.removed else "the proposed file"
        if count:
            return f"{which} has {count:,} line{'s' * (count != 1)}"
        return f"{which} has no lines of text, so write {quoted(comment.path)}: TEXT"

    def _lines(self, call: Call, change: Change, removed: bool) -> tuple[Mapping[int, str], bool]:
        """One side's lines by number, and whether they may hold secrets."""
        if (key := (call.id, change.path, removed)) not in self._read:
            lines = {} if self._is_local else _lines_in_diff(call.diff or "", change.path, removed)
            with suppress(CallError, StoreError):
                text = text_of(change.before if removed else change.after, self._blobs) if self._is_local else ""
                lines |= {number: line.rstrip("\r\n") for number, line in enumerate(split_lines(text), 1)}
            text, names = "\n".join(lines.values()), {change.path, self._old_paths.get(change.path) or change.path}
            by_content = is_judged_by_content(change.path) and content_is_secret(change.path, text)
            is_secret = by_content or holds_private_key(text) or any(map(self._bounds.is_secret, names))
            self._read[key] = {number: self._settings.masked(line) for number, line in lines.items()}, is_secret
        return self._read[key]


def _lines_in_diff(diff: str, path: str, removed: bool) -> dict[int, str]:
    found: dict[int, str] = {}
    for file in parse_diff(diff).files:
        for hunk in file.hunks if path in (unquoted(file.path), unquoted(file.old_path)) else ():
            side = (line[1:] for line in hunk.lines if line[0] in (" -" if removed else " +"))
            found |= enumerate(side, hunk.old_start if removed else hunk.new_start)
    return found


def _quote(lines: Mapping[int, str], first: int, last: int) -> str:
    """Only whole lines, since a secret that was cut in two would not be masked."""
    quote = ""
    for number in range(first, last + 1):
        line = f"{number:>5} | {lines.get(number, '…')}\n"
        if number - first >= _QUOTED_LINES or len(quote) + len(line) > _QUOTED_CHARS:
            return f"{quote}{number:>5} … too long to quote from here on\n"
        quote += line
    return quote
