"""Where coding agents keep instructions, skills and commands, and how such a file is read."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..domain.errors import CallError
from .git import repository_root
from .paths import Bounds
from .reading import TextReader

_MAX_FOLDERS = 2000


class BrokenError(Exception):
    """The text completes "... was left out: "."""


@dataclass(frozen=True)
class Scope:
    """The folder that a file's symlinks and imports must stay in."""

    workspace: Bounds
    root: Path

    @classmethod
    def repository(cls, workspace: Bounds) -> "Scope":
        return cls(workspace, repository_root(workspace.root) or workspace.root)

    @classmethod
    def user(cls, workspace: Bounds) -> "Scope":
        """The user's own files may be symlinks to anywhere."""
        return cls(workspace, Path("/"))

    @property
    def is_users(self) -> bool:
        return self.root == Path("/") != self.workspace.root

    @cached_property
    def _hidden(self) -> Collection[Path]:
        return self.workspace.hide(self.workspace.root)

    def levels(self) -> list[Path]:
        """The workspace, and each folder above it up to the root."""
        here = self.workspace.root
        return [folder for folder in (here, *here.parents) if folder.is_relative_to(self.root)]

    def at(self, level: Path) -> "Scope":
        """The scope of a level's files. A repository that holds the home folder does not open that to a subfolder."""
        home = Path(os.path.realpath(self.workspace.environment.get("HOME") or os.path.expanduser("~")))
        return replace(self, root=level) if home.is_relative_to(self.root) else self

    def shown(self, path: Path) -> str:
        """The path as the file tools take it."""
        return str(path.relative_to(self.workspace.root) if path.is_relative_to(self.workspace.root) else path)

    def real(self, path: Path) -> Path:
        if not (real := Path(os.path.realpath(path))).is_relative_to(self.root):
            raise BrokenError(f"it leads outside {self.root}")
        return real

    def read(self, path: Path, limit: int) -> str:
        """The file's text, with one character past the limit if it is longer. Never a secret."""
        real = self.real(path)
        bounds = replace(self.workspace, root=self.root, layer=None)
        try:
            with bounds.open(bounds.resolve(str(real))) as file:
                if ".git" in real.relative_to(self.root).parts or bounds.is_secret(str(path), self._hidden):
                    raise BrokenError("it may hold secrets")
                if (reader := TextReader(file)).encoding is None:
                    raise BrokenError("it is not text")
                return next(reader.blocks(), "")[: limit + 1]
        except CallError:
            raise BrokenError("it leads to a place that is never read") from None
        except FileNotFoundError:
            raise BrokenError("it does not exist") from None
        except OSError as error:
            raise BrokenError(f"it cannot be read ({error.strerror})") from None

    def walk(self, top: Path, marker: str = "") -> Iterator[Path]:
        """The Markdown files below a folder; with a `marker`, only files of that name, and none below one.

        A symlink that leads nowhere or out of the scope is given too, so that reading it says why it is left out.
        """
        ahead, seen = [top], set[Path]()
        while ahead and len(seen) < _MAX_FOLDERS:
            if not os.path.lexists(folder := ahead.pop()):
                continue
            try:
                if (real := self.real(folder)) in seen:
                    continue
                seen.add(real)
                entries = [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
            except (BrokenError, OSError):
                yield folder
                continue
            if marked := [one for one in entries if one.name.lower() == marker]:
                yield marked[0]
                continue
            folders = [one for one in entries if os.path.isdir(one) or not os.path.exists(one)]
            yield from (one for one in entries if not marker and one.suffix.lower() == ".md" and one not in folders)
            ahead += reversed(folders)


def user_folders(bounds: Bounds) -> list[Path]:
    """The shared folder of the user's agents, then those of Claude Code, Codex and OpenCode."""
    if not (home := bounds.environment.get("HOME")):
        return []
    named = bounds.environment.get
    folders = (
        f"{home}/.agents",
        named("CLAUDE_CONFIG_DIR") or f"{home}/.claude",
        named("CODEX_HOME") or f"{home}/.codex",
        f"{named('XDG_CONFIG_HOME') or f'{home}/.config'}/opencode",
    )
    return [Path(folder) for folder in folders if os.path.isabs(folder)]
