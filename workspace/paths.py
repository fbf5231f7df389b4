"""Which paths the file tools may touch, and which of them hold secrets."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from ..domain import platform
from ..domain.errors import CallError
from ..domain.names import quoted, unquoted
from ..domain.secrets import content_is_secret, holds_private_key, holds_secrets, is_judged_by_content
from ..domain.settings import Settings
from . import layers

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4000
MAX_LINKS = 40
KEY_SCAN_BYTES = 1 << 20
_NOWHERE = Path("/nonexistent/interlock")
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY


def open_regular(location: str | Path) -> BinaryIO:
    """Open a regular file for reading, or raise OSError. A pipe swapped in meanwhile cannot block."""
    return _regular(os.open(location, _READ))


def _regular(descriptor: int) -> BinaryIO:
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(descriptor, "rb")


@dataclass(frozen=True, slots=True)
class Bounds:
    """The workspace and the state folder, both already resolved."""

    root: Path
    state: Path
    closed: tuple[Path, ...] | None = None
    """Set by `with_outside`: the places outside the workspace that are never read."""
    only: str | None = None
    """The one resolved path that was checked for a read. Outside the workspace, no other resolves."""
    layer: Path | None = None
    """A draft's upper folder. The workspace is then seen through it."""
    hide: Callable[[Path], Collection[Path]] = field(default=lambda _: (), compare=False)
    """Gives the real paths that the user has named as secret, for a workspace."""
    environment: Mapping[str, str] = field(default_factory=dict[str, str], compare=False, repr=False)
    """The user's variables, which say where their home folder and their own skills are."""

    @classmethod
    def of(cls, workspace: str | Path, settings: Settings) -> "Bounds":
        return cls(Path(workspace), settings.home, hide=settings.hidden_paths, environment=settings.environment)

    def sides(self, real: str) -> list[Path]:
        """The folders from which a resolved path is to be read: one, or two for a folder that a draft adds to."""
        if os.path.isabs(real) or self.layer is None:
            return [Path("/") if os.path.isabs(real) else self.root]
        return layers.sides(self.root, self.layer, real) or [_NOWHERE]

    def side(self, real: str) -> Path:
        return self.sides(real)[-1]

    def at(self, real: str) -> Path:
        """Where a resolved path's content is."""
        return self.side(real) / real

    def with_outside(self, credentials: Collection[Path]) -> "Bounds":
        """Bounds for the reading tools, in which an absolute path outside the workspace resolves to an absolute one."""
        real = [Path(os.path.realpath(place)) for place in credentials]
        # /proc shows the environment of each process, with its keys.
        return replace(self, closed=(self.state, Path("/proc"), *credentials, *real))

    def resolve(self, path: str, *, write: bool = False, follow: bool = True, gone: Collection[str] = ()) -> str:
        """The real path relative to the workspace, which need not exist.

        Without `follow`, a symlink in the last place is itself the answer. Symlinks in `gone` count as deleted.
        """
        path = _checked(unquoted(path))
        if not os.path.isdir(self.root):
            raise CallError(f"The workspace {quoted(str(self.root))} no longer exists. Tell the user.")
        if path.partition("/")[0] == "~" and not os.path.lexists(self.root / "~"):
            path = os.path.expanduser(path)
        location, visited = self._walk(path, follow, gone)
        if not location.is_relative_to(self.root):
            if write or self.closed is None:
                raise CallError(
                    f"{quoted(path)} leads outside the workspace. Use a path inside {quoted(str(self.root))}."
                )
            return self._outside(path, location, visited)
        real = location.relative_to(self.root).as_posix()
        if self.in_state(real):
            raise CallError(f"{quoted(path)} is in Interlock's state folder, which the file tools never touch.")
        names = (step.name for step in visited if step.parent.is_relative_to(self.root))
        if write and (any(map(_is_git, names)) or self._in_git_folder(location)):
            raise CallError(f"{quoted(path)} belongs to .git, where the file tools never write. Use a git command.")
        if len(os.fsencode(location)) > MAX_PATH_BYTES:
            raise CallError("The path is too long. Use a shorter one.")
        return real

    def _outside(self, path: str, location: Path, visited: list[Path]) -> str:
        if any(step.is_relative_to(self.root) and _link_target(step) for step in visited):
            raise CallError(f"{quoted(path)} leads outside the workspace through a symlink, which is never followed.")
        if not os.path.isabs(path):
            raise CallError(f"{quoted(path)} leads outside the workspace. To read there, give the absolute path.")
        if any(self.is_closed(str(step)) for step in (*visited, location)):
            raise CallError(
                f"{quoted(path)} is in Interlock's state folder or in a place that holds credentials, "
                "which the file tools never read. Go on without it, or ask the user."
            )
        if self.only not in (None, str(location)):
            raise CallError(f"A symlink on {quoted(path)} has just changed. Send the call again.")
        return str(location)

    def is_closed(self, location: str) -> bool:
        """Whether an absolute path is in one of the `closed` places. Case is ignored, as some file systems do."""
        return f"{location}/".lower().startswith(tuple(f"{place}/".lower() for place in self.closed or ()))

    def open(self, real: str) -> BinaryIO:
        """Open the regular file at a resolved path, or raise OSError."""
        return _regular(self.descriptor(real))

    def descriptor(self, real: str, side: Path | None = None) -> int:
        """Open a resolved path name by name, so that a symlink put in its way since then is an OSError."""
        *folders, last = [name for name in real.split("/") if name] or ["."]
        parent = os.open(side or self.side(real), platform.PASS_THROUGH)
        try:
            for name in folders:
                above, parent = parent, os.open(name, platform.PASS_THROUGH | os.O_NOFOLLOW, dir_fd=parent)
                os.close(above)
            return os.open(last, _READ, dir_fd=parent)
        finally:
            os.close(parent)

    def in_state(self, real: str) -> bool:
        """Whether a resolved path is in the state folder. Case is ignored, as some file systems do."""
        if not self.state.is_relative_to(self.root):
            return False
        return Path(str(self.root / real).lower()).is_relative_to(str(self.state).lower())

    def is_secret(self, path: str, hidden: Collection[Path] | None = None) -> bool:
        """Whether the name, as given or as resolved, the content or the user says that this file holds secrets.

        `hidden` is the result of `hide`, for a caller that asks about many files.
        """
        names = [unquoted(path)]
        try:
            names.append(str(place := self.root / (real := self.resolve(path))))
            hidden = self.hide(self.root) if hidden is None else hidden
            if hidden and any(one in hidden for one in (place, *place.parents)):
                return True
            if any(holds_secrets(name) and not is_judged_by_content(name) for name in names):
                return True
            if self.at(real).is_file():
                with open_regular(self.at(real)) as file:
                    # Dropping NULs reads UTF-16 and UTF-32 too.
                    text = file.read(KEY_SCAN_BYTES).replace(b"\0", b"").decode("latin-1")
                judged = filter(is_judged_by_content, names)
                return holds_private_key(text) or any(content_is_secret(name, text) for name in judged)
        except (CallError, OSError):
            pass
        return any(map(holds_secrets, names))

    def _walk(self, path: str, follow: bool, gone: Collection[str]) -> tuple[Path, list[Path]]:
        """Follow a path as the kernel would. Also gives each place that it passed."""
        location, links = self.root, 0
        visited: list[Path] = []
        ahead = list(reversed(Path(path).parts))
        while ahead:
            name = ahead.pop()
            if name.startswith("/") or name == "..":
                location = location.parent if name == ".." else Path("/")
                continue
            step = location / name
            inside = location.is_relative_to(self.root)
            visited.append(step)
            real = step.relative_to(self.root).as_posix() if inside else str(step)
            target = None if real in gone or not (follow or ahead) else _link_target(self.at(real))
            if target is None:
                location = step
                continue
            links += 1
            if links > MAX_LINKS:
                raise CallError(f"{quoted(path)} leads into a loop of symlinks.")
            ahead.extend(reversed(Path(target).parts))
        return location, visited

    def _in_git_folder(self, location: Path) -> bool:
        """Whether a `.git` link or file above `location` gives its repository another name, and it lies there."""
        for folder in location.parents:
            if not folder.is_relative_to(self.root):
                break
            repository = git_folder(folder)
            if repository is not None and not folder.is_relative_to(repository) and location.is_relative_to(repository):
                return True
        return False


def git_folder(folder: Path) -> Path | None:
    """Where `folder/.git` keeps its repository, be it a folder, a link or a `gitdir:` file."""
    marker = Path(os.path.realpath(folder / ".git"))
    try:
        if marker.is_dir():
            return marker
        with open_regular(marker) as file:
            label, _, place = file.readline(MAX_PATH_BYTES).strip().partition(b": ")
        return Path(os.path.realpath(folder / os.fsdecode(place))) if label == b"gitdir" else None
    except (OSError, ValueError):
        return None


def as_written(path: str) -> str:
    """An absolute path, normalized without following symlinks."""
    return "/" + os.path.normpath(os.path.expanduser(unquoted(path))).lstrip("/")


def _checked(path: str) -> str:
    if not path.strip():
        raise CallError("The path is empty. Give a path relative to the workspace.")
    try:
        raw = os.fsencode(path)
    except UnicodeEncodeError:
        raise CallError("The path is not valid Unicode. Copy the name from list_files.") from None
    if b"\0" in raw:
        raise CallError("The path contains a NUL character, which no file name can hold.")
    if len(raw) > MAX_PATH_BYTES or any(len(name) > MAX_NAME_BYTES for name in raw.split(b"/")):
        raise CallError(f"The path is too long: a name holds {MAX_NAME_BYTES} bytes at most, a path {MAX_PATH_BYTES}.")
    return path


def _link_target(location: Path) -> str | None:
    try:
        return os.readlink(location)
    except OSError:
        return None


def _is_git(name: str) -> bool:
    # macOS ignores invisible characters in names, and Windows file systems trailing dots and spaces.
    return "".join(filter(str.isprintable, name)).rstrip(". ").lower() == ".git"
