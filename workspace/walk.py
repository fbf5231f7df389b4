"""Going through a folder's tree for a listing or a search, past what ignore files leave out."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Literal

from ..domain.caches import is_cache
from ..domain.errors import AbortedError, CallError
from ..domain.names import quoted
from . import layers
from .globs import IgnoreRules, matcher
from .paths import Bounds, git_folder, open_regular
from .reading import TextReader, missing

MAX_SECONDS = 60
MAX_IGNORE_CHARACTERS = 256_000
MAX_EXAMPLES = 5

Kind = Literal["file", "symlink", "special", "empty folder"]
_Rules = tuple[tuple[str, IgnoreRules], ...]
"""Each folder's prefix with its rules, the nearest folder first."""


class Walk:
    """One pass over a tree. It follows no symlink, passes over caches, and remembers what else it left out."""

    def __init__(self, bounds: Bounds, path: str | None, glob: str | None, stopped: Callable[[], bool]) -> None:
        self.start = bounds.resolve(path or ".")
        try:
            bounds.at(self.start).stat()
        except (FileNotFoundError, NotADirectoryError):
            raise CallError(missing(bounds, self.start)) from None
        except OSError as error:
            raise CallError(f"{quoted(self.start)} cannot be read: {error.strerror}.") from error
        self.prefix = "" if self.start == "." else f"{self.start.rstrip('/')}/"
        self._outside = os.path.isabs(self.start)
        if glob and not self._outside:
            glob = glob.removeprefix(f"{bounds.root}/")
        self._wanted = matcher(glob, self.prefix) if glob else None
        self._bounds = bounds
        self._stopped = stopped
        self._deadline = time.monotonic() + MAX_SECONDS
        self._late = False
        self._left_out: dict[tuple[str, bool], list[str]] = {}

    def __iter__(self) -> Iterator[tuple[str, Kind]]:
        """The paths that match the glob, in order of name, each folder's files before its subfolders."""
        return ((path, kind) for path, kind in self._all() if not self._wanted or self._wanted(path))

    def _all(self) -> Iterator[tuple[str, Kind]]:
        root, start = self._bounds.root, self._bounds.at(self.start)
        if not start.is_dir():
            yield self.start, "file" if start.is_file() else "special"
            return
        state = f"{self._bounds.state.relative_to(root)}/" if self._bounds.state.is_relative_to(root) else None
        pending = [(self.prefix, () if self._outside else self._inherited())]
        with_caches = is_cache(self.start)
        while pending and self.has_time():
            prefix, rules = pending.pop()
            try:
                entries = self._entries(prefix)
            except OSError:
                self.leave_out("unreadable", prefix or ".")
                continue
            if not entries and prefix != self.prefix:
                yield prefix, "empty folder"
            if ".gitignore" in entries or ".ignore" in entries or ".git" in entries:
                rules = _with_own(self._bounds, prefix, rules)
            folders: list[tuple[str, _Rules]] = []
            for count, name in enumerate(sorted(entries.keys() - {".git"}), 1):
                if count % 256 == 0 and not self.has_time():
                    return
                kind, path = entries[name], prefix + name
                folder = kind is None
                if not with_caches and is_cache(name):
                    continue
                if self._outside and self._bounds.is_closed(path):
                    self.leave_out("never read", path + "/" * folder)
                elif _ignored(rules, path, name, folder):
                    self.leave_out("ignored", path + "/" * folder, routine=True)
                elif kind is not None:
                    yield path, kind
                elif f"{path}/" != state:
                    folders.append((f"{path}/", rules))
            pending += reversed(folders)

    def top_level(self) -> list[str]:
        """The names directly in the start that a listing would go through, folders first and with a slash."""
        rules = _with_own(self._bounds, self.prefix, self._inherited())
        names = [
            name + "/" * (kind is None)
            for name, kind in self._entries(self.prefix).items()
            if name != ".git" and not is_cache(name) and not _ignored(rules, self.prefix + name, name, kind is None)
            if not (kind is None and self._bounds.in_state(self.prefix + name))
        ]
        return sorted(names, key=lambda name: (not name.endswith("/"), name))

    def _entries(self, prefix: str) -> dict[str, Kind | None]:
        """The kind of each name in a folder. None stands for a subfolder."""
        found: dict[str, Kind | None] = {}
        for side in self._bounds.sides(prefix):
            descriptor = self._bounds.descriptor(prefix, side)
            try:
                with os.scandir(descriptor) as scan:
                    own: dict[str, Kind | None] = {entry.name: _kind(entry) for entry in scan}
            finally:
                os.close(descriptor)
            found |= own
            for name in [n for n, kind in own.items() if kind in ("special", "symlink") and side == self._bounds.layer]:
                if layers.kind_of(side / prefix / name, os.lstat(side / prefix / name).st_mode) == "removed":
                    del found[name]
        return found

    def has_time(self) -> bool:
        """Whether there is time left. Raises AbortedError once the caller has asked for a stop."""
        if self._stopped():
            raise AbortedError("Stopped before all files were seen.")
        self._late = time.monotonic() > self._deadline
        return not self._late

    def leave_out(self, reason: str, path: str, *, routine: bool = False) -> None:
        """Note a skipped path. A `routine` reason applies to nearly every result, so `notes` can omit it."""
        self._left_out.setdefault((reason, routine), []).append(path)

    def notes(self, *, routine: bool) -> list[str]:
        notes = [
            f"[Left out, {reason}: {', '.join(map(quoted, paths[:MAX_EXAMPLES]))}"
            + (f" and {len(paths) - MAX_EXAMPLES:,} more]" if len(paths) > MAX_EXAMPLES else "]")
            for (reason, is_routine), paths in self._left_out.items()
            if routine or not is_routine
        ]
        if self._late:
            notes.append(f"[Cut after {MAX_SECONDS} seconds, before all files were seen. Give a narrower `path`.]")
        return notes

    def _inherited(self) -> _Rules:
        """The rules of the folders above the start. They are dropped if the start itself is ignored."""
        rules: _Rules = ()
        prefix = ""
        for name in PurePosixPath(self.start).parts:
            rules = _with_own(self._bounds, prefix, rules)
            if _ignored(rules, prefix + name, name, True):
                rules = ()
            prefix += f"{name}/"
        return rules


def _with_own(bounds: Bounds, prefix: str, rules: _Rules) -> _Rules:
    repository = git_folder(bounds.root / prefix)
    exclude = [repository / "info/exclude"] if repository and repository.is_relative_to(bounds.root) else []
    text = "\n".join(map(_ignore_text, [*exclude, bounds.at(f"{prefix}.gitignore"), bounds.at(f"{prefix}.ignore")]))
    return ((prefix, IgnoreRules(text)), *rules) if text.strip() else rules


class Ignores:
    """The workspace's own ignore files, each read once. A draft's do not count."""

    def __init__(self, bounds: Bounds) -> None:
        self._workspace, self._rules = replace(bounds, layer=None), dict[str, _Rules]()

    def names(self, folder: str, *, is_folder: bool = True) -> bool:
        names = folder.split("/")
        rules: _Rules = ()
        for depth in range(len(names)):
            if (prefix := "".join(f"{name}/" for name in names[:depth])) not in self._rules:
                self._rules[prefix] = _with_own(self._workspace, prefix, rules)
            rules = self._rules[prefix]
        return _ignored(rules, folder, names[-1], is_folder)


def is_ignored(bounds: Bounds, folder: str) -> bool:
    return Ignores(bounds).names(folder)


def _kind(entry: os.DirEntry[str]) -> Kind | None:
    if entry.is_symlink():
        return "symlink"
    return None if entry.is_dir() else "file" if entry.is_file() else "special"


def _ignore_text(location: Path) -> str:
    try:
        if not location.is_file():
            return ""
        with open_regular(location) as file:
            text = next(TextReader(file).blocks(), "")
    except OSError:
        return ""
    return text if len(text) < MAX_IGNORE_CHARACTERS else text[:MAX_IGNORE_CHARACTERS].rpartition("\n")[0]


def _ignored(rules: _Rules, path: str, name: str, folder: bool) -> bool:
    for prefix, own in rules:
        verdict = own.verdict(path[len(prefix) :], name, folder)
        if verdict is not None:
            return verdict
    return False
