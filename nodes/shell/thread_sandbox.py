"""Chooses what a confined command gets of the repository, and words what it ran into."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from ...domain import platform, secrets
from ...domain.caches import is_cache
from ...domain.errors import CallError, StoreError
from ...domain.needs import Kind, Need
from ...domain.settings import Settings
from ...domain.states import Confinement
from ...domain.tasks import start_thread
from ...domain.text import some_of
from ...effects.draft import tries
from ...effects.draft.drafts import Draft
from ...effects.snapshots.survey import HEAVY_NAMES
from ...shell import toolchains
from ...shell.environment import for_sandbox
from ...shell.namespaces import Namespaces
from ...shell.network import Network
from ...shell.sandbox import Launcher, Layer, Sandbox, View, folder_of
from ...tools.skills import users_script_folders
from ...workspace import layers
from ...workspace.git_layout import Layout, layout_of, read_text, settings_files, users_settings
from ...workspace.paths import Bounds
from ...workspace.secret_files import SecretFiles
from ...workspace.walk import is_ignored

ESCALATE = "If it must run for real, send it again with `escalate`."
_CONFINED = re.compile(
    r"Read-only file system|Invalid cross-device link"
    r"|Cannot connect to the Docker|Device or resource busy|Value too large for defined data type",
    re.IGNORECASE,
)
"""What a command prints when it needs more than the sandbox gives."""
_OFFLINE = re.compile(
    r"Network is unreachable|name resolution|Could not resolve|Name or service not known|ENOTFOUND|EAI_AGAIN",
    re.IGNORECASE,
)
_NO_SERVER = re.compile(r"Connection refused|Could(n't| not) connect|Failed to connect|ECONNREFUSED", re.IGNORECASE)
_PORT_TAKEN = re.compile(r"Address already in use|EADDRINUSE", re.IGNORECASE)
_LOOPBACK_PORT = re.compile(r"""(?:localhost|127\.0\.0\.1|::1)[\]"')]{0,2}(?:[:/]|,? port[ =]|, )(\d{1,5})\b""")
_CAUSES = {
    "value too large for defined data type": f"A draft cannot change a file of another owner or group. {ESCALATE}",
    "invalid cross-device link": "In the sandbox, an existing folder cannot be renamed in place. Use `mv`.",
}
_RUN_BY_GIT = ("hooks", "config", "config.worktree", "commondir", "gitdir", "info/attributes")
"""Git later runs what these name, unconfined."""
_GIT_STATE = re.compile(r"(worktrees/[^/]+/)?(HEAD|config|packed-refs|(refs|reftable)/.+)")
_INTERPRETERS = (".venv/bin/python", "venv/bin/python", "env/bin/python")
_LOOKED_AT = 2000


def _general_hint(output: str) -> str:
    if (sign := _CONFINED.search(output)) is None:
        denied = "Permission denied" in output and os.geteuid() == 0
        return f"In the sandbox, root has no power over the files of other owners. {ESCALATE}" if denied else ""
    return _CAUSES.get(sign[0].lower(), f"It ran in a sandbox, which may be why it says: {sign[0]}. {ESCALATE}")


class ThreadSandbox:
    """A thread's sandbox for one workspace. All of it blocks, but for `variables` and `hint`."""

    def __init__(self, settings: Settings, thread: str, workspace: Path) -> None:
        self._settings, self._environment, self.workspace = settings, settings.command_environment, workspace
        self.sandbox = Sandbox(folder_of(settings.home, thread), settings.home, self._environment, workspace)
        self._finder, self._preparing = SecretFiles(workspace, settings.home), threading.Lock()
        self.visible_secret_files: list[Path] = []
        self.git_folders: list[Path] = []
        """Both as of the latest `secret_files`."""
        self._covered: set[Path] = set()
        self._private: list[Layer] = []
        self._told: dict[Path, object] = {}
        self.network = Network(self._environment)
        self.granted: set[Path] = set()
        """The files and folders that its commands have been given."""
        self._unseen: list[Path] = []
        self._offline = True

    async def variables(
        self, grants: Sequence[Need], current: Callable[[], Sequence[Need]], *, network: bool
    ) -> dict[str, str]:
        """Opens the granted hosts and ports, and returns the variables that a command gets for its grants.

        `current` reads the grants again. With `network`, the command has the host's own. Raises `CallError`.
        """

        def still_granted() -> Sequence[Need]:
            with suppress(StoreError):  # while the store is away, nobody can remove a grant from it
                return current()
            return grants

        named = {one.name for one in grants if one.kind is Kind.ENV}
        given = {name: value for name, value in self._environment.items() if name in named}
        if network:
            return given
        try:
            return given | await self.network.open(await start_thread(self.sandbox.namespaces), grants, still_granted)
        except OSError as error:
            raise CallError(f"The command was not started: the sandbox could not be set up ({error}).") from error

    def hint(self, command: str, output: str) -> str:
        """For a command that failed: what its text and its output say about the sandbox, if anything."""
        text, ports = f"{command}\n{output}", self.network.ports
        words = set(re.findall(r"[\w.@+-]+", text))
        words |= {word.rstrip(".") for word in words}
        if files := [f"file:{os.path.relpath(path, self.workspace)}" for path in self._unseen if path.name in words]:
            return f"The sandbox hides secret files. If it needs one, name it in `needs`: {some_of(files, 5)}."
        if ports and _PORT_TAKEN.search(output):
            listed = ", ".join(map(str, ports))
            return f"Granted ports lead to the user's own servers, so are taken: {listed}. Give your server another."
        if self._offline and (_NO_SERVER.search(output) or _LOOPBACK_PORT.search(command)):
            named = [int(port) for port in _LOOPBACK_PORT.findall(text)]
            if closed := [port for port in named if port not in ports] or ([] if named else ["PORT"]):
                need = f"net:localhost:{closed[0]}"
                return f"The sandbox has its own localhost. For a server of the user's, name {need} in `needs`."
        if self._offline and (sign := _OFFLINE.search(output)):
            return (
                f"It says: {sign[0]}. The sandbox reaches only hosts that are named in `needs`, as net:HOST, and only "
                f"for programs that use HTTP_PROXY and HTTPS_PROXY. {ESCALATE}"
            )
        return _general_hint(output)

    def layout(self) -> Layout:
        return layout_of(self.workspace, toolchains.home_of(self._environment))

    def secret_files(self, stopped: Callable[[], bool] = lambda: False) -> list[Path]:
        """The repository's untracked secret files, and the paths that the user hides, as they are now."""
        if (layout := self.layout()).root != self._finder.root:
            self._finder = SecretFiles(layout.root, self._settings.home)
        named = [value for name, value in self._environment.items() if secrets.names_a_secret(name)]
        keys = [Path(os.path.realpath(value)) for value in named if os.path.isabs(value) and os.path.isfile(value)]
        found = self._finder.find(stopped)
        self.visible_secret_files, self.git_folders = found.visible, layout.git_folders(found.git_folders)
        return [*found.untracked, *keys, *self._settings.hidden_paths(self.workspace)]

    def warm(self, stopped: Callable[[], bool]) -> None:
        """Takes a first command's slow steps ahead of time."""
        self.secret_files(stopped)
        with self._preparing, suppress(OSError):  # a command reports it
            _ = self._toolchains, self._git_settings

    @cached_property
    def _toolchains(self) -> toolchains.Toolchains:
        interpreters = [top / name for top in (self.workspace, self.layout().root) for name in _INTERPRETERS]
        bounds = Bounds.of(self.workspace, self._settings)
        return toolchains.find(self._environment, self.sandbox.areas, interpreters, users_script_folders(bounds))

    @cached_property
    def _git_settings(self) -> dict[Path, str]:
        folder = toolchains.in_home(self._environment, ".config/git")
        return {folder / name: text for name, text in users_settings(self.workspace, self._environment, folder).items()}

    def prepare(
        self,
        confinement: Confinement,
        run: str,
        hidden: list[Path],
        *,
        network: bool,
        draft: Draft | None = None,
        granted: Sequence[Path] = (),
        given: Mapping[str, str] | None = None,
    ) -> Launcher:
        """`hidden` comes from `secret_files`, and `given` from `variables`. Raises `CallError`."""
        with self._preparing:
            layout, variables, settings = self.layout(), for_sandbox(self._environment), dict(self._git_settings)
            replaced = _without_logins(self.git_folders)
            if confinement is Confinement.SANDBOX:
                own = self._real_layers(layout, run, replaced)
                # Such a command can add a name to git's index, which must not uncover the file.
                self._covered = {*filter(os.path.lexists, self._covered), *hidden}
                hidden = list(self._covered)
                ignore = next(path for path in settings if path.name == "ignore")
                inside = (path.relative_to(layout.root) for path in hidden if path.is_relative_to(layout.root))
                settings[ignore] += "".join(
                    "\n/" + re.sub(r"([\\*?\[ ])", r"\\\1", str(path)) for path in sorted(inside)
                )
            else:
                own = self._draft_layers(layout, draft, draft.folder) if draft else self._read_only_layers(layout)
                own += map(Layer, layout.borrowed_objects())
                variables["GIT_OPTIONAL_LOCKS"] = "0"  # or `git status` writes an index
            if any(layer.path == self.workspace != layout.root for layer in own):
                variables["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
            if private := [layer for layer in own if layer.upper and layer.path != self.workspace]:
                self._private, self._told = private, dict(self._private_files(private))
            self.granted = self.granted | {*granted}
            self._unseen = [path for path in hidden if not any(map(path.is_relative_to, granted))]
            self._offline, variables = not network, {**variables, **(given or {})}
            view = View(self.workspace, own, hidden, replaced, granted, settings, variables, network)
            return self.sandbox.prepare(view, self._toolchains)

    def open_to_user(self, draft: Draft, lock: int) -> Namespaces:
        """Mounts the draft for the user's own programs. Raises `OSError` or `CallError`.

        What the model's commands did to git or around the workspace is in no diff, so these programs do not get it.
        """
        layout, private = self.layout(), draft.folder / tries.FOLDER
        draft.set_secrets(self.secret_files(), (self.workspace / path for path in draft.state.unseen))
        own = self._draft_layers(layout, draft, private)
        self._private = [layer for layer in own if layer.path != self.workspace]
        self._told = dict(self._private_files(self._private))
        return self.sandbox.open_to_user(own, lock)

    def _read_only_layers(self, layout: Layout) -> list[Layer]:
        outside = layout.common and not layout.common.is_relative_to(layout.root)
        return [Layer(layout.root), *([Layer(layout.common)] if layout.common and outside else [])]

    def _draft_layers(self, layout: Layout, draft: Draft, private: Path) -> list[Layer]:
        """The writes that are never applied go to a folder in `private`."""
        if private == draft.folder and (around := draft.upper_around(layout.root)):
            own = [Layer(layout.root, around, required=True)]
        else:
            own = [Layer(layout.root, private / "around"), Layer(self.workspace, draft.upper, required=True)]
            own = own[layout.root == self.workspace :]
        if layout.common and layout.folder:
            own.append(Layer(layout.common, private / "git"))
            _drop_outdated_index(layout.folder, private / "git" / layout.folder.relative_to(layout.common))
        return own

    def _real_layers(self, layout: Layout, run: str, replaced: Collection[Path]) -> list[Layer]:
        own = [Layer(self.workspace, direct=True)]
        if layout.root != self.workspace:
            own.append(Layer(layout.root, self.sandbox.folder / "runs" / run))
        if layout.common and layout.folder and layout.confirmed:
            own.append(Layer(layout.common, direct=True))
            with suppress(OSError):  # only what exists can be made read-only
                (layout.common / "hooks").mkdir()
        gits = [self.workspace / ".git"]
        gits += [git for git in self.git_folders if layout.common and git.is_relative_to(layout.common)]
        named = [path for git in gits for path in ([git] if git.is_file() else map(git.joinpath, _RUN_BY_GIT))]
        real = {Path(os.path.realpath(path)) for path in (*named, *replaced) if path.exists()}
        return own + [Layer(path) for path in real if any(one.direct and one.path in path.parents for one in own)]

    def private_writes(self) -> str:
        """Says what commands have changed since it last did, that the model may count on and that never lands."""
        said = self._private_changes("it")
        return " ".join(f"{what} stays in the sandbox, and is never applied. {ESCALATE}" for what in said)

    def users_private_writes(self) -> str:
        return " ".join(f"{what} stays with this draft, and is never applied." for what in self._private_changes("you"))

    def _private_changes(self, who: str) -> list[str]:
        now = dict(self._private_files(self._private))
        changed, self._told = [path for path, at in now.items() if self._told.get(path) != at], now
        common = self.layout().common if changed else None
        outside = [os.path.relpath(p, self.workspace) for p in changed if not (common and p.is_relative_to(common))]
        said = [
            len(outside) < len(changed) and f"What {who} did to git's commits, branches, stash or settings",
            outside and f"What {who} changed outside the workspace ({some_of(sorted(outside), 5)})",
        ]
        return [what for what in said if what and isinstance(what, str)]

    def written_outside(self) -> list[str]:
        """The repository's files outside the workspace that commands have changed, as they see them from inside it."""
        around = [layer for layer in self._private if not (layer.path / "HEAD").is_file()]
        return [os.path.relpath(path, self.workspace) for path, _ in self._private_files(around)]

    def _private_files(self, private: list[Layer]) -> Iterator[tuple[Path, object]]:
        """What these layers' upper folders change, each with a value that changes with it."""
        for layer in private:
            assert layer.upper
            if (layer.path / "HEAD").is_file():
                yield from _git_changes(layer.path, layer.upper)
                continue
            bounds = Bounds(layer.path, self._settings.home)
            for path, is_folder in islice(layers.below(layer.upper, "", partial(self._is_no_work, bounds)), _LOOKED_AT):
                with suppress(OSError):
                    if not is_folder and not is_cache(path):
                        yield layer.path / path, os.lstat(layer.upper / path).st_ctime_ns

    def _is_no_work(self, repository: Bounds, folder: str) -> bool:
        is_built = os.path.basename(folder) in HEAVY_NAMES or is_cache(folder) or is_ignored(repository, folder)
        return is_built or repository.root / folder == self.workspace

    def start_draft(self, draft: Draft) -> None:
        """Opens it. A new one is laid out so that one overlay can cover the whole repository, where git needs that."""
        root = self.layout().root
        draft.open(None if platform.mount_inside(root) else root)


def _git_changes(real: Path, upper: Path) -> Iterator[tuple[Path, str]]:
    """By content, since git also rewrites files to no effect."""
    for path, is_folder in islice(layers.below(upper, "", lambda path: path in ("objects", "lfs", "logs")), _LOOKED_AT):
        if not is_folder and _GIT_STATE.fullmatch(path):
            now, before = (re.sub(r"^#.*\n", "", read_text(side / path)) for side in (upper, real))
            if now != before:
                yield real / path, now


def _without_logins(git_folders: Sequence[Path]) -> dict[Path, bytes]:
    """Git's settings files that hold a login, each with its text less that."""
    texts = {Path(os.path.realpath(path)): read_text(path) for path in settings_files(git_folders)}
    clean = {path: secrets.without_credentials(text) for path, text in texts.items()}
    return {path: os.fsencode(text) for path, text in clean.items() if text != texts[path]}


def _drop_outdated_index(real: Path, private: Path) -> None:
    """After the user has committed or switched branch, the draft's own index would show that as undone."""
    with suppress(OSError):
        if not (private / "logs/HEAD").exists() and (
            (real / "logs/HEAD").stat().st_mtime_ns > (private / "index").stat().st_mtime_ns
        ):
            (private / "index").unlink()
