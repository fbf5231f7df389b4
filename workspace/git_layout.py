"""Where the repository around a workspace keeps its files, and the settings that git needs in a sandbox."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import checkouts
from .git import Git, repository_root
from .paths import git_folder, open_regular

_HARMLESS_SETTING = re.compile(
    r"""user\.(name|email) | (author|committer|init|safe|filter\.lfs|status|log|pull|rebase|rerere|index|feature)\..+
      | core\.(autocrlf|eol|safecrlf|filemode|ignorecase|quotepath|symlinks|whitespace|commentchar)
      | merge\.(conflictstyle|ff) | diff\.(algorithm|renames)""",
    re.VERBOSE,
)
_WORKTREE = re.compile(r"(?m)^\s*worktree = (.+)$")


@dataclass(frozen=True)
class Layout:
    root: Path
    """The repository's top folder, or the workspace if there is none."""
    folder: Path | None = None
    """Git's folder for this working tree."""
    common: Path | None = None
    """The one with the branches and objects. For a linked worktree, it holds `folder`."""
    confirmed: bool = False
    """`common` is inside `root`, or names it. A command that writes for real can point `.git` anywhere else."""

    def git_folders(self, found: Iterable[Path]) -> list[Path]:
        """Its own, its submodules' even if they are not checked out, and those of `found` that lie inside it."""
        own = [self.common, self.folder, *self.common.glob("modules/*")] if self.common and self.folder else []
        tops = (self.root, self.common or self.root)
        return list(dict.fromkeys([*own, *(one for one in found if any(map(one.is_relative_to, tops)))]))

    @property
    def repository(self) -> Path:
        """The one folder that stands for all of a repository's working trees: the main one, or else git's own."""
        if self.common is None or self.common == self.root / ".git":
            return self.root
        return self.common.parent if self.common.name == ".git" else self.common

    def borrowed_objects(self) -> list[Path]:
        lines = read_text(self.common / "objects/info/alternates").splitlines() if self.common else []
        found = [Path(os.path.realpath(os.path.join(f"{self.common}/objects", line))) for line in lines if line]
        return [path for path in found if path.name == "objects" and (path.parent / "HEAD").is_file()]


def settings_files(git_folders: Iterable[Path]) -> list[Path]:
    return [folder / name for folder in git_folders for name in ("config", "config.worktree")]


def read_text(path: Path) -> str:
    """Empty for what is no readable file."""
    with suppress(OSError), open_regular(os.path.realpath(path)) as file:
        return os.fsdecode(file.read(1 << 20))
    return ""


def layout_of(workspace: Path, home: Path) -> Layout:
    """A repository that holds the whole home folder, as one of dotfiles does, does not count."""
    root = repository_root(workspace)
    if root is None or (root != workspace and home.resolve().is_relative_to(root)) or not (own := git_folder(root)):
        return Layout(workspace)
    linked = own.parent.name == "worktrees" and (own / "commondir").is_file()
    common = own.parent.parent if linked else own
    if not ((own / "HEAD").is_file() and (common / "objects").is_dir()):
        return Layout(root)
    if common.is_relative_to(root):
        return Layout(root, own, common, True)
    named = [os.path.dirname(read_text(own / "gitdir").strip()), *_WORKTREE.findall(read_text(own / "config"))]
    names_root = any(name and os.path.realpath(own / name) == str(root) for name in named)
    return Layout(root, own, common, names_root)


def branch_of(workspace: Path) -> str | None:
    """The branch that is checked out, or the commit of a detached HEAD. None outside a repository."""
    now = checkouts.current(workspace)
    return now and (now.branch or f"commit {now.commit[:12]}")


def users_settings(workspace: Path, environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The files `config`, `ignore` and `attributes` of git's `folder` in the home folder, with only what is harmless.

    Helpers, signing keys, hooks and rewritten addresses are left out.
    """
    settings, files = Git(workspace, environment).users_settings(), {"config": ""}
    for name, value in settings:
        if _HARMLESS_SETTING.fullmatch(name):
            section, _, key = name.rpartition(".")
            section, _, subsection = section.partition(".")
            header = f"{section} {_quoted(subsection)}" if subsection else section
            files["config"] += f"[{header}]\n\t{key} = {_quoted(value)}\n"
    for name, setting in (("ignore", "core.excludesfile"), ("attributes", "core.attributesfile")):
        named = re.sub(r"^~(?=/)", lambda _: environment.get("HOME", "~"), dict(settings).get(setting, ""))
        files[name] = read_text(Path(named) if named else folder / name)
    return files


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
