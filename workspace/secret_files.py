"""Finds a repository's secret files. Looking again costs one stat for each folder and each file that was found."""

import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..domain import secrets
from ..domain.errors import AbortedError, CallError
from .entries import Stat, has_exact_folder_times, settled_at, stat_of
from .git import GitError, GitFolder
from .paths import KEY_SCAN_BYTES, git_folder, open_regular

_MAX_LOOKED_AT = 2_000_000
_SKIPPED_FOLDERS = (".git", "node_modules", "site-packages")
_MAY_BE_SECRET = re.compile(
    r"env|vars|rc|pass|cred|token|cfg|boto|cnf|id_|pem|key|p8|p12|pfx|ppk|jks|kdbx|\.tf|conf|secret|account|hosts"
    r"|uv\.toml|bunfig|properties|auth|mcp|local"
)
"""Every name that may hold secrets matches this too, in lower case. It is much quicker to try."""
_KEY_ENDINGS = (".txt", ".priv", ".private", ".rsa", ".ec", ".asc", ".crt", ".cer", ".bak", ".old", ".orig")
_KEY_BYTES, _MOST_OPENED = range(100, 20_000), 200
"""A folder with more small files of such names holds data, and they are not opened."""


@dataclass(slots=True)
class _Folder:
    stat: Stat | None
    """None if a new name may leave it as it is."""
    folders: list[str]
    files: list[str]
    """Those whose names suggest secrets."""
    keys: list[str]
    """Private keys under ordinary names."""
    is_repository: bool


@dataclass(frozen=True)
class Found:
    """Real, absolute paths."""

    untracked: list[Path]
    visible: list[Path]
    """Only masked: the tracked ones, which git's objects hold, and private keys under ordinary names."""
    git_folders: list[Path]
    """Those of the repository, its submodules and the clones inside it. Their settings may hold logins."""


class SecretFiles:
    """Any thread may use it."""

    def __init__(self, root: Path, state: Path) -> None:
        self.root, self._state, self._looking = root, str(state), threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._verdicts: dict[str, tuple[Stat, bool]] = {}
        self._indexes: dict[str, tuple[Stat, frozenset[str]]] = {}

    def find(self, stopped: Callable[[], bool] = lambda: False) -> Found:
        """Ignored files count too, and so does the file to which a link with such a name leads. Blocks."""
        with self._looking:
            found, repositories = Found([], [], []), [str(self.root)]
            named = self._walk(stopped, repositories)
            real = {os.path.realpath(path) if os.path.islink(path) else path: path for path in named}
            secret = [path for path, name in real.items() if not stopped() and self._is_secret(path, name)]
            if stopped():
                raise AbortedError
            tracked = self._tracked(secret, repositories)
            found.visible.extend(Path(key) for folder in self._folders.values() for key in folder.keys)
        for path in sorted(secret):
            (found.visible if path in tracked else found.untracked).append(Path(path))
        found.git_folders.extend(filter(None, map(git_folder, map(Path, dict.fromkeys(repositories)))))
        return found

    def _walk(self, stopped: Callable[[], bool], repositories: list[str]) -> list[str]:
        known, seen, named, room = self._folders, dict[str, _Folder](), list[str](), _MAX_LOOKED_AT
        pending, began = [str(self.root)], time.time_ns()
        while pending:
            if stopped():
                self._folders |= seen
                raise AbortedError
            path = pending.pop()
            try:
                status = os.lstat(path)
                if (folder := known.get(path)) is None or folder.stat != stat_of(status):
                    trusted = settled_at(stat_of(status)) < began and has_exact_folder_times(status.st_dev)
                    folder, looked_at = self._list(path, stat_of(status) if trusted else None)
                    room -= looked_at
            except OSError:
                continue  # a command cannot list it either
            if room < 0:
                raise CallError(f"{self.root} is too large to find the files that hold secrets.")
            seen[path] = folder
            pending += folder.folders
            named += folder.files
            repositories += [path] * folder.is_repository
        self._folders = seen
        return named

    def _list(self, path: str, found: Stat | None) -> tuple[_Folder, int]:
        with os.scandir(path) as scan:
            entries = list(scan)
        folder, all_secret = (
            _Folder(found, [], [], [], False),
            secrets.holds_secrets(f"{path[len(str(self.root)) :]}/x"),
        )
        plain: list[os.DirEntry[str]] = []
        for entry in entries:
            folder.is_repository |= entry.name == ".git"
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _SKIPPED_FOLDERS and entry.path != self._state:
                    folder.folders.append(entry.path)
                continue
            name = entry.name.lower()
            if (name.rfind(".") < 1 or name.endswith(_KEY_ENDINGS)) and entry.is_file(follow_symlinks=False):
                plain.append(entry)
            if all_secret or _MAY_BE_SECRET.search(name):
                inside = entry.path[len(str(self.root)) :]
                if secrets.holds_secrets(inside) or secrets.is_judged_by_content(inside):
                    folder.files.append(entry.path)
        if len(plain) <= _MOST_OPENED:
            folder.keys += (entry.path for entry in plain if _is_private_key(entry))
        return folder, len(entries)

    def _is_secret(self, path: str, name: str) -> bool:
        try:
            if not stat.S_ISREG((found := stat_of(os.lstat(path)))[0]):
                return False
        except OSError:
            return False
        if not secrets.is_judged_by_content(name):
            return True
        if (known := self._verdicts.get(path)) and known[0] == found:
            return known[1]
        verdict = True
        with suppress(OSError), open_regular(path) as file:
            verdict = secrets.content_is_secret(name, os.fsdecode(file.read(KEY_SCAN_BYTES).replace(b"\0", b"")))
        if settled_at(found) < time.time_ns():
            self._verdicts[path] = found, verdict
        return verdict

    def _tracked(self, paths: Iterable[str], repositories: Iterable[str]) -> set[str]:
        """Where git cannot say, a file counts as untracked."""
        tops, tracked, listed = set(repositories), set[str](), dict[str, frozenset[str]]()
        for path in paths:
            top = os.path.dirname(path)
            while top not in tops and top != "/":
                top = os.path.dirname(top)
            if top in tops:
                if top not in listed:
                    listed[top] = self._index(top)
                tracked.update([path] * (path[len(top) + 1 :] in listed[top]))
        return tracked

    def _index(self, top: str) -> frozenset[str]:
        with suppress(OSError, GitError):
            if folder := git_folder(Path(top)):
                found = stat_of(os.stat(folder / "index"))
                if self._indexes.get(top, (None,))[0] != found:
                    self._indexes[top] = (
                        found,
                        frozenset(GitFolder(self.root, folder).run("ls-files", "-z").split("\0")),
                    )
                return self._indexes[top][1]
        return frozenset()


def _is_private_key(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        if entry.stat(follow_symlinks=False).st_size in _KEY_BYTES:
            with open_regular(entry.path) as file:
                return secrets.holds_private_key(file.read(_KEY_BYTES.stop).decode("latin-1"))
    return False
