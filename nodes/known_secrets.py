"""Keeps a thread's masks up to date with the secrets of its repository, its environment and the user's logins."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.encoding import decode
from ..domain.errors import AbortedError, CallError
from ..domain.masks import MASK, Masks
from ..domain.records import Run
from ..domain.secret_values import looks_random, secrets_of_file, secrets_of_setting
from ..domain.secrets import is_harmless_variable
from ..domain.tasks import in_thread
from ..effects.draft import tries
from ..effects.draft.drafts import folder_of
from ..ledger import calls, drafts
from ..shell.toolchains import home_of
from ..workspace.entries import Stat, settled_at, stat_of
from ..workspace.git import GitError, GitFolder
from ..workspace.git_layout import Layout, settings_files
from ..workspace.paths import KEY_SCAN_BYTES, open_regular
from ..workspace.secret_files import SecretFiles

if TYPE_CHECKING:
    from .context import Context

_LOGINS = """.netrc .npmrc .pypirc .pgpass .git-credentials .gitconfig .vault-token .my.cnf .aws/credentials
    .docker/config.json .config/gh/hosts.yml .config/git/credentials .config/git/config .cargo/credentials.toml
    .cache/huggingface/token .ssh/id_rsa .ssh/id_ecdsa .ssh/id_ed25519"""
_EXAMPLES = (".example", ".sample", ".template", ".dist")
_FILES_OF_A_FOLDER = 2000
_FRESH_S = 0.25


class KnownSecrets:
    """A value stays known after its file has changed or gone. Any thread may use it, and all of it blocks."""

    def __init__(self) -> None:
        self.has_looked = False
        self.fresh_until = 0.0
        """A request before this time needs no look of its own, since one followed the command before it."""
        self._learning = threading.Lock()
        self._read: dict[Path, Stat] = {}
        self._values: set[str] = set()
        self._placeholders: set[str] = set()
        self._drafted: SecretFiles | None = None
        self._too_large = False

    def look(self, ctx: "Context", run: Run, layer: Path | None, stopped: Callable[[], bool]) -> None:
        """`layer` is the draft's upper folder, where commands make secret files too."""
        sandbox, environment = ctx.sandbox(run), ctx.settings.command_environment
        layout, home = sandbox.layout(), home_of(environment)
        files = [home / name for name in _LOGINS.split()]
        files += _files_in(sandbox.granted)
        if layer and (draft := drafts.of_thread(ctx.db, ctx.thread.id)):
            files.append(folder_of(ctx.settings.home, draft) / tries.VARIABLES)
        try:
            if not self._too_large:
                files += [*_files_in(sandbox.secret_files(stopped)), *sandbox.visible_secret_files]
            if layer:
                if not self._drafted or self._drafted.root != layer:
                    self._drafted = SecretFiles(layer, ctx.settings.home)
                drafted = self._drafted.find(stopped)
                files += [*drafted.untracked, *drafted.visible]
        except CallError:
            self._too_large = True
            files += Path(run.workspace).glob(".env*")
        files += settings_files(sandbox.git_folders or layout.git_folders(()))
        withheld = (pair for pair in environment.items() if not self.has_looked and not is_harmless_variable(*pair))
        values = {value for pair in withheld for value in secrets_of_setting(*pair)}
        self.learn(ctx, layout, files, stopped, values=values)
        self.has_looked = True

    def learn(
        self,
        ctx: "Context",
        layout: Layout,
        files: Iterable[Path],
        stopped: Callable[[], bool],
        *,
        values: Iterable[str] = (),
    ) -> None:
        """Reads the files that have changed, and gives the thread new masks if there are new values."""
        with self._learning:
            read = dict[Path, Stat]()
            found = {*values, *self._changed(files, read, stopped)}
            found -= self._values | self._placeholders
            self._placeholders |= _committed(layout, [value for value in found if not looks_random(value)], stopped)
            if stopped():
                raise AbortedError
            self._read |= read
            if found := found - self._placeholders:
                self._values |= found
                ctx.thread.masks = Masks([*ctx.settings.secrets, *self._values])

    def _changed(self, files: Iterable[Path], read: dict[Path, Stat], stopped: Callable[[], bool]) -> Iterator[str]:
        for path in files:
            if stopped():
                raise AbortedError
            with suppress(OSError):
                if self._read.get(path) != (found := stat_of(os.stat(path))):
                    if settled_at(found) < time.time_ns():
                        read[path] = found
                    if values := secrets_of_file(path.name, _text(path)):
                        examples = "".join(map(_text, _examples_of(path)))
                        yield from (value for value in values if value not in examples)


def _examples_of(path: Path) -> set[str]:
    names = [name + word for word in _EXAMPLES for name in (path.name, ".env")]
    names += [path.stem + word + path.suffix for word in _EXAMPLES]
    return {place for name in names if os.path.exists(place := f"{path.parent}/{name}")}


def _text(path: str | Path) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open_regular(os.path.realpath(path)) as file:
                data = file.read(KEY_SCAN_BYTES)
            # Detection takes milliseconds, and a project may have thousands of keys as fixtures.
            return data.decode() if data.isascii() and b"\0" not in data else decode(data)
    return ""


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from islice(path.rglob("*"), _FILES_OF_A_FOLDER) if os.path.isdir(path) else [path]


def _committed(layout: Layout, values: list[str], stopped: Callable[[], bool]) -> set[str]:
    """Those that the latest commit holds. Not the working tree, into which a command may have copied a secret."""
    with suppress(GitError, OSError, UnicodeError):
        if values and layout.folder and not stopped():
            git, patterns = GitFolder(layout.root, layout.folder), "\n".join(values)
            options = ("--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules")
            return set(git.run("grep", "-FIoh", *options, "-f", "-", "HEAD", given=patterns).split("\n")) & {*values}
    return set()


def may_copy_a_mask(ctx: "Context", run: Run) -> bool:
    """Whether the model has been shown a mask, in a project that does not hold that text itself. Blocks."""
    shown = calls.any_result_holds(ctx.db, ctx.thread.id, MASK)
    return shown and not _committed(ctx.sandbox(run).layout(), [MASK], lambda: False)


async def refresh(ctx: "Context", run: Run, interrupted: Callable[[], object]) -> None:
    """Looks for new secrets. Raises `AbortedError` as soon as it is interrupted."""
    layer = ctx.view(run).layer
    looking = in_thread(lambda unwanted: ctx.secrets.look(ctx, run, layer, unwanted))
    await ctx.thread.run_cancellable(interrupted, looking)


async def before_request(ctx: "Context", run: Run, interrupted: Callable[[], object]) -> None:
    fresh_until, ctx.secrets.fresh_until = ctx.secrets.fresh_until, 0
    if time.monotonic() > fresh_until:
        await refresh(ctx, run, interrupted)


async def before_call(ctx: "Context", run: Run) -> None:
    """After an approval, a new owner has not looked yet, and the call may print a file and then remove it."""
    if not ctx.secrets.has_looked:
        with suppress(AbortedError):
            await refresh(ctx, run, ctx.thread.stopped)


async def after_command(ctx: "Context", run: Run) -> None:
    """So that a secret which the command made is masked in its stored result too."""
    with suppress(AbortedError):
        await refresh(ctx, run, ctx.thread.stopped)
        ctx.secrets.fresh_until = time.monotonic() + _FRESH_S
