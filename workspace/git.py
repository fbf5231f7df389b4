"""Runs git, without starting any program that the repository names."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from .paths import git_folder

MAX_SECONDS = 1.0
"""For all the commands of one `Git` together."""

_FOLDER_SECONDS = 120
_FLAGS = ("--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_WHOLE_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_AUTHOR_", "GIT_COMMITTER_")
# A partial clone fetches what it lacks, through commands that its config names.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_OWN_SETTINGS = _OFFLINE | {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_COMMITTER_NAME": "Interlock",
    "GIT_COMMITTER_EMAIL": "",
    "LC_ALL": "C",
}
_IDENTITY = re.compile(r"(?P<NAME>.+) <(?P<EMAIL>.*)> (?P<DATE>.+)")


class GitError(Exception):
    """The text is a short reason for the user."""


def _search_path(workspace: Path, environment: Mapping[str, str]) -> str:
    """Leaves out the workspace, since a program there may be one that the model wrote."""
    folders = [one for one in os.get_exec_path(environment) if os.path.isabs(one)]
    return os.pathsep.join(one for one in folders if not Path(one).is_relative_to(workspace))


def find_git(workspace: Path) -> str | None:
    return shutil.which("git", path=_search_path(workspace, os.environ))


def repository_root(workspace: Path) -> Path | None:
    """The nearest folder with a `.git`. One of another user's does not count, since anyone can make one in /tmp."""
    try:
        marked = (folder for folder in (workspace, *workspace.parents) if os.path.lexists(f"{folder}/.git"))
        root = next(filter(git_folder, marked), None)
        owners = (os.geteuid(), workspace.stat().st_uid)
        return root if root and (root / ".git").lstat().st_uid in owners else None
    except OSError:
        return None


def _settings(listed: str) -> list[tuple[str, str]]:
    rows = (row.partition("\n") for row in listed.split("\0") if row)
    return [(name, value if given else "true") for name, given, value in rows]


class Git:
    """Each answer is None if there is no repository or no git, or if git fails or takes too long."""

    def __init__(self, workspace: Path, environment: Mapping[str, str], *, patient: bool = False) -> None:
        self._workspace, self._root = workspace, repository_root(workspace)
        self._deadline = time.monotonic() + (_FOLDER_SECONDS if patient else MAX_SECONDS)
        self._environment = _OFFLINE | {
            name: value
            for name, value in environment.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        self._environment["PATH"] = _search_path(workspace, environment)

    def branch(self) -> str | None:
        """The current branch's name; empty if HEAD is detached."""
        name = self._run("branch", "--show-current")
        return name and name.removesuffix("\n")

    def dirty_files(self) -> list[tuple[str, str]] | None:
        """The two status letters and the path, relative to the workspace, of each uncommitted change in it."""
        names = self._run("config", "--list", "--name-only", "-z")
        if names is None or self._root is None:
            return None
        # To compare a file, git runs its filter. No flag prevents that, so each filter is emptied by name.
        filters = [name for name in names.split("\0") if name.startswith("filter.")]
        if any("=" in name for name in filters):  # -c cannot name it
            return None
        no_filters = [word for name in filters for word in ("-c", f"{name}=")]
        flags = ["--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "-unormal"]
        status = self._run(*no_filters, "status", *flags, "--", ".")
        if status is None:
            return None
        rows = [(row[:2], row[3:]) for row in status.split("\0") if row]
        return [(code, os.path.relpath(self._root / at, self._workspace) + "/" * at.endswith("/")) for code, at in rows]

    def users_settings(self) -> list[tuple[str, str]]:
        """The names and values of the user's own settings, as they hold in this folder."""
        return _settings(self._run("config", "--global", "--includes", "--list", "-z", anywhere=True) or "")

    def settings(self) -> dict[str, str] | None:
        """The system's, the user's and the repository's together."""
        listed = self._run("config", "--list", "-z")
        return None if listed is None else dict(_settings(listed))

    def identity(self) -> dict[str, str] | None:
        """The variables that name a commit's author and committer. None unless the user has set both."""
        variables: dict[str, str] = {}
        for role in ("GIT_AUTHOR", "GIT_COMMITTER"):
            line = self._run("-c", "user.useConfigOnly=true", "var", f"{role}_IDENT")
            if not (found := _IDENTITY.match(line or "")):
                return None
            variables |= {f"{role}_{part}": value for part, value in found.groupdict().items()}
        return variables

    def _run(self, *arguments: str, anywhere: bool = False) -> str | None:
        if not (self._root or anywhere) or not (program := shutil.which("git", path=self._environment["PATH"])):
            return None
        try:
            done = subprocess.run(
                [program, *_FLAGS, f"--work-tree={self._root or self._workspace}", *arguments],
                cwd=self._workspace,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._deadline - time.monotonic(),
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return os.fsdecode(done.stdout)


class GitFolder:
    """Git's plumbing on one git folder. It is given no working tree, so no filter has a file to run on."""

    def __init__(self, workspace: Path, folder: Path) -> None:
        self.folder = self._tree = folder
        self._variables = _OWN_SETTINGS
        self._program = find_git(workspace)
        self._flags = [*_FLAGS, *_WHOLE_INDEX, f"--git-dir={folder}"]

    def disable_configured_hooks(self) -> None:
        """Newer gits also take hooks from the config, and `core.hooksPath` does not turn those off."""
        names = self.run("config", "--list", "--name-only", "-z").split("\0")
        for hook in {name.rpartition(".")[0] for name in names if name.startswith("hook.") and name.count(".") > 1}:
            if "=" in hook:
                raise GitError("its config names a hook that cannot be turned off")
            self._flags += ["-c", f"{hook}.enabled=false"]

    def run(self, *arguments: str, given: str = "", may_be_empty: bool = False, **variables: str) -> str:
        """`may_be_empty` takes exit status 1, which is how git's quiet queries say that there is nothing."""
        if self._program is None:
            raise GitError("git is not on the PATH")
        try:
            # Its input is a file and it has its own session, so if Interlock is killed, git still ends in order.
            with tempfile.TemporaryFile(buffering=0) as stdin:
                stdin.write(os.fsencode(given))
                stdin.seek(0)
                done = subprocess.run(
                    [self._program, *self._flags, f"--work-tree={self._tree}", *arguments],
                    cwd=self._tree,
                    env=self._variables | variables,
                    stdin=stdin,
                    capture_output=True,
                    timeout=_FOLDER_SECONDS,
                    start_new_session=True,
                )
        except (OSError, subprocess.SubprocessError) as error:
            raise GitError(f"git could not be run: {error}") from error
        if done.returncode and not (may_be_empty and done.returncode == 1):
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise GitError(f"git says: {said[:300]}")
        return os.fsdecode(done.stdout)
