"""A throwaway repository in which git turns saved files into trees, for a patch or a commit.

It has none of a real repository's config, so no filter or hook can run, and no index or file of the user's is touched.
"""

import os
import stat
import tempfile
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..domain.files import Entry
from .blobs import Blobs
from .git import GitError, GitFolder

_EXACT_MODES = {"core.filemode": "true", "core.symlinks": "true", "core.ignorecase": "false", "core.safecrlf": "false"}


class Staged(NamedTuple):
    """A path's entry in an index."""

    mode: str
    id: str


def is_storable(entry: Entry | None) -> bool:
    """Git keeps only files and symlinks."""
    return entry is not None and entry.kind in ("file", "symlink")


def ended(words: Iterable[str]) -> str:
    """Input for a git that was given `-z`."""
    return "".join(f"{word}\0" for word in words)


class Scratch(GitFolder):
    def __init__(self, workspace: Path, place: Path, blobs: Blobs, object_format: str) -> None:
        super().__init__(workspace, place / "git")
        self._place, self._blobs = place, blobs
        self.new_tree()
        self.run("init", "--quiet", "--template=", f"--object-format={object_format}")
        self.configure(_EXACT_MODES)
        (self.folder / "info").mkdir()

    def configure(self, settings: Mapping[str, str]) -> None:
        self._flags += [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]

    def store_objects_in(self, folder: Path) -> None:
        self._variables = self._variables | {"GIT_OBJECT_DIRECTORY": str(folder)}

    def new_tree(self) -> None:
        """Goes on in an empty working tree."""
        self._tree = Path(tempfile.mkdtemp(dir=self._place))

    def put(self, path: str, entry: Entry) -> None:
        """Writes a file or a symlink into the working tree."""
        target = self._tree / path
        if os.path.realpath(target) != str(target):
            raise GitError("two of its paths are the same to this file system")
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "symlink":
            target.symlink_to(entry.target or "")
            return
        with target.open("wb") as file:
            file.writelines(self._blobs.stream(entry.digest or ""))
        target.chmod(0o700 if entry.mode & stat.S_IXUSR else 0o600)

    def reset(self, commit: str = "") -> None:
        """Fills the index from that commit, or empties it."""
        self.run("read-tree", commit or "--empty")

    def add(self, paths: Iterable[str]) -> None:
        """As `git add --force`. Git passes over a path that it does not allow, such as one inside a `.git`."""
        self.run("update-index", "--add", "--replace", "-z", "--stdin", given=ended(paths))

    def index(self) -> dict[str, Staged]:
        rows = (row.partition("\t") for row in self.run("ls-files", "--stage", "-z").split("\0")[:-1])
        return {path: Staged(*about.split()[:2]) for about, _, path in rows}

    def write_tree(self) -> str:
        return self.run("write-tree", "--missing-ok").strip()  # a partial clone lacks files that have not changed


@contextmanager
def scratch(workspace: Path, blobs: Blobs, object_format: str = "sha1") -> Generator[Scratch]:
    """Raises `GitError` for whatever goes wrong with its files."""
    try:
        with tempfile.TemporaryDirectory(prefix="interlock-git-") as place:
            yield Scratch(workspace, Path(place).resolve(), blobs, object_format)
    except OSError as error:
        raise GitError(str(error)) from error
