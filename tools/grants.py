"""Where a workspace's permissions are kept: in the state folder, since no file in the workspace may grant one."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from ..domain import needs
from ..domain.errors import StoreError, UsageError
from ..domain.settings import Settings
from ..shell.toolchains import home_of
from ..workspace.git_layout import layout_of

_VERSION = 1
_T = TypeVar("_T")


def grant_file(home: Path, kind: str, workspace: Path) -> Path:
    return home / kind / f"{hashlib.sha256(os.fsencode(os.path.realpath(workspace))).hexdigest()[:32]}.json"


@contextmanager
def changing(path: Path) -> Generator[None]:
    """Locks out other writers. Readers need no lock, because a file is only ever replaced whole."""
    try:
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path.parent / "lock", os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Check the state folder, then try again.") from error


def stored(path: Path, decode: Callable[[Any], _T], what: str, advice: str) -> _T | None:
    """What `decode` makes of the file's JSON. None if there is no file. Raises `UsageError` if it is damaged."""
    try:
        return decode(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, UsageError) as error:
        raise UsageError(f"The {what} in {path} cannot be read ({error}). {advice}") from error


def replace(path: Path, text: str) -> None:
    """Replaces the file atomically. Call it inside `changing`, since all writers use one temporary name."""
    temporary = path.with_suffix(".new")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


class RepositoryGrants:
    def __init__(self, settings: Settings, workspace: Path) -> None:
        self.root = layout_of(workspace, home_of(settings.environment)).root
        self._path = grant_file(settings.home, "grants", self.root)

    def read(self) -> list[str]:
        """Raises `UsageError` if the file is damaged."""
        return stored(self._path, _needs_in, "grants", "None holds, so delete that file.") or []

    def in_force(self) -> list[str]:
        with suppress(UsageError):
            return self.read()
        return []

    def change(self, *, add: Sequence[str] = (), remove: Collection[str] = ()) -> None:
        with changing(self._path):
            kept = [need for need in dict.fromkeys([*self.read(), *add]) if need not in remove]
            document = {"version": _VERSION, "repository": str(self.root), "needs": kept}
            replace(self._path, json.dumps(document, indent=2) + "\n")


def _needs_in(document: Any) -> list[str]:
    if document["version"] != _VERSION:
        raise ValueError("it is from a newer Interlock")
    return [str(needs.parse(text)) for text in document["needs"]]
