"""The sandbox of drafts, plan mode and `--sandbox`: what a command sees at each path, and where its writes go.

The system is read-only. The places that hold people's files are replaced by private folders, in which only the
repository and the toolchains appear. Overlays keep writes private and make hidden files absent, and bubblewrap puts it
all together.
"""

import fcntl
import hashlib
import os
import shutil
import stat
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from ..domain import platform
from ..domain.errors import CallError
from . import private_files
from .launch import HANDSHAKE_DESCRIPTOR
from .namespaces import Namespaces
from .toolchains import Toolchains, credential_paths, followed, home_of

_AREAS = ("/tmp", "/var/tmp", "/run", "/var/run", "/home", "/root", "/Users", "/mnt", "/media")
_SYSTEM = ("usr", "etc", "opt", "var", "nix", "gnu", "snap", "dev")
_AREA_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR")
_SYSTEM_SECRETS = (
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private",
    "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key", "/etc/ssh/ssh_host_rsa_key",
)  # fmt: skip
# The shell inside tells the guard that the sandbox is ready, and waits until the guard knows its pid.
_HANDSHAKE = (
    f'echo >&{HANDSHAKE_DESCRIPTOR} && read -r -u {HANDSHAKE_DESCRIPTOR} && exec "$@" {HANDSHAKE_DESCRIPTOR}>&-'
)
_OPTIONS = ("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--cap-drop", "ALL")


@dataclass(frozen=True)
class Layer:
    """A real folder or file that a command sees. By default it cannot be written."""

    path: Path
    upper: Path | None = None
    """The folder that takes its writes."""
    required: bool = False
    """Without an overlay the command does not start. Otherwise the layer is then read-only."""
    direct: bool = False
    """It is written for real."""


@dataclass(frozen=True)
class View:
    """What one command gets beside the system and the toolchains. All paths but the granted ones are real."""

    workspace: Path
    layers: Sequence[Layer]
    hidden: Collection[Path] = ()
    replaced: Mapping[Path, bytes] = field(default_factory=dict[Path, bytes])
    """Files that it sees with other content."""
    granted: Collection[Path] = ()
    """Files and folders that it may read, hidden or not. Of a path with symlinks, it gets only the links."""
    settings: Mapping[Path, str] = field(default_factory=dict[Path, str])
    """Files for its private home folder."""
    environment: Mapping[str, str] = field(default_factory=dict[str, str])
    network: bool = False
    """It has the host's network."""


@dataclass(frozen=True)
class Launcher:
    """Starts a command in a sandbox that is ready."""

    options: Sequence[str]
    environment: Mapping[str, str]

    def argv(self, argv: Sequence[str], *, terminal: bool) -> list[str]:
        """The arguments that run `argv`, whose program is bash."""
        # A new session keeps `kill 0` from bubblewrap, but would take a job's terminal from it.
        session = [] if terminal else ["--new-session"]
        return [*self.options, *session, "--", argv[0], "-p", "-c", _HANDSHAKE, "bash", *argv]


def bubblewrap(environment: Mapping[str, str]) -> str | None:
    for env in (environment, os.environ):
        if found := shutil.which(env.get("INTERLOCK_BWRAP") or "bwrap", path=env.get("PATH", os.defpath)):
            return os.path.abspath(found)
        if env.get("INTERLOCK_BWRAP"):
            break
    return None


def folder_of(state: Path, thread: str) -> Path:
    return state / "sandboxes" / digest(thread)


def digest(name: str | Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def private_areas(environment: Mapping[str, str], workspace: Path) -> list[Path]:
    """The folders of which a command gets a private, empty one. None is inside another."""
    homes = [home_of(environment), Path.home()]
    named = [*_AREAS, *homes, *(home.parent for home in homes if home.parent.name.lower() in ("home", "users"))]
    # Whoever keeps one project in /srv or /data keeps others there too.
    named += [Path("/", top) for top in workspace.parts[1:2] if top not in _SYSTEM]
    named += [value for name in _AREA_VARIABLES if os.path.isabs(value := environment.get(name, ""))]
    real = {Path(os.path.realpath(path)) for path in named if os.path.isdir(path)} - {Path("/")}
    return sorted(path for path in real if real.isdisjoint(path.parents))


class Sandbox:
    """One thread's. Its private files last until the machine restarts, or `gc` frees them. All of it blocks."""

    def __init__(self, folder: Path, state: Path, environment: Mapping[str, str], workspace: Path) -> None:
        self._top, self._state, self._environment = folder, state, environment
        # Private writes are never synced, so a crash of the machine may have torn them.
        self.folder = folder / digest(platform.boot_id())
        self._scratch, self.private = self.folder / "mounts", self.folder / "files"
        self.areas = private_areas(environment, workspace)
        self._held, self._busy, self._closed = ExitStack(), threading.RLock(), False
        self._spaces: Namespaces | None = None
        self._points: dict[Layer, Path | None] = {}
        """Where each layer's overlay is mounted. None if it could not be."""
        self._numbers, self._lasting = count(), set[Layer]()
        self._whiteouts, self._late = set[Path](), set[Path]()
        self._written: dict[Path, str] = {}

    def namespaces(self, locks: Sequence[int] = ()) -> Namespaces:
        """They are started if need be. Raises `OSError`."""
        with self._busy:
            if self._spaces is None or not self._spaces.alive:
                self._held.close()
                self._points.clear()
                self._top.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._top.mkdir(exist_ok=True)
                self._held.callback(os.close, in_use := os.open(self._top, os.O_RDONLY))
                fcntl.flock(in_use, fcntl.LOCK_SH)
                os.utime(self._top)
                for folder in (self._scratch, self.private):
                    folder.mkdir(parents=True, exist_ok=True)
                self._spaces = Namespaces(self._scratch, locks)
                self._held.callback(self._spaces.close)
            if self._closed:
                self._held.close()
                raise OSError("the sandbox was closed")
            return self._spaces

    def prepare(self, view: View, tools: Toolchains) -> Launcher:
        """Mounts what is not mounted yet. Raises `CallError`."""
        if (program := bubblewrap(self._environment)) is None:
            raise CallError("The command was not started: bubblewrap was not found.")
        try:
            with self._busy:
                spaces = self.namespaces()
                mounts = self._arrange(spaces, view, tools)
                enter = spaces.enter(network=view.network)
        except OSError as error:
            raise CallError(f"The command was not started: the sandbox could not be set up ({error}).") from error
        return Launcher([*enter, program, *_OPTIONS, *mounts, "--chdir", str(view.workspace)], view.environment)

    def open_to_user(self, layers: Sequence[Layer], lock: int) -> Namespaces:
        """Puts the overlays over their real folders, and hides nothing. It then serves no confined command."""
        with self._busy:
            spaces = self.namespaces([lock])
            self._mount(spaces, {layer.path: replace(layer, required=True) for layer in layers}, set(), {})
            spaces.ask("show", {str(layer.path): str(point) for layer, point in self._points.items()})
            return spaces

    def reach(self, path: Path) -> Path | None:
        """A path of a mounted layer, as the owner reaches it."""
        mounted = {layer.path: point for layer, point in self._points.items() if point and layer.required}
        top = _nearest(path, mounted)
        return self._spaces.reach(mounted[top] / path.relative_to(top)) if top and self._spaces else None

    def refresh(self) -> None:
        """Lets running commands see what has changed below the mounts."""
        with self._busy:
            if self._spaces and self._spaces.alive:
                self._spaces.ask("refresh")

    def release(self) -> None:
        """Unmounts the repository, once no command runs in it. It may then be changed or moved freely."""
        with self._busy:
            self._late.clear()
            for layer in self._points.keys() - self._lasting:
                if (point := self._points.pop(layer)) and self._spaces:
                    with suppress(OSError):  # the holder has ended, and its mounts with it
                        self._spaces.ask("unmount", str(point))

    def close(self) -> None:
        self._closed = True
        with self._busy:
            self._lasting.clear()
            self.release()  # a mount leaves a folder that even its owner cannot list, which this takes away
            self._held.close()

    def _arrange(self, spaces: Namespaces, view: View, tools: Toolchains) -> list[str]:
        """Returns bubblewrap's options for the mounts."""
        links = dict(tools.links)
        for name in ("HOME", "PWD", *_AREA_VARIABLES):
            followed(Path("/", self._environment.get(name, "")), links)
        granted = {path for path in view.granted if followed(path, links) == path}
        layers = self._layers(view, tools, granted)
        always = [*tools.hidden, *credential_paths(home_of(self._environment).resolve()), *map(Path, _SYSTEM_SECRETS)]
        hidden = {path for path in (*always, *view.hidden) if not _nearest(path, granted)} | {self._state}
        hidden -= {path for path in hidden if path in layers or not os.path.lexists(path)}
        covered = self._mount(spaces, layers, hidden, view.replaced)

        mounts: dict[Path, list[str]] = {Path("/"): ["--ro-bind", "/"]}
        mounts |= {area: ["--bind", f"{self.private}{area}"] for area in self.areas}
        mounts |= {path: self._source(layer, view) for path, layer in layers.items()}
        if (top := _nearest(view.workspace, layers)) and (point := self._points.get(layers[top])):
            # As a mount point, the workspace cannot be moved or replaced from the repository around it.
            mounts[view.workspace] = [mounts[top][0], str(point / view.workspace.relative_to(top))]
        areas = set(self.areas) - layers.keys()
        self._make_places(view, tools, {path: path in areas for path in mounts}, links)

        def is_real(path: Path) -> bool:
            top = _nearest(path, mounts) or path
            return top not in areas and not (top in layers and self._points.get(layers[top]))

        exposed = {path for path in (*hidden, *map(Path, platform.bound_sockets())) if is_real(path)}
        folders = {path for path in exposed if os.path.isdir(path) and not _nearest(path.parent, exposed)}
        spaces.ask("cover", [*covered, *(str(path) for path in exposed if not _nearest(path, folders))])
        # Moving a parent would lift the protection for the next command, and a mount point cannot be moved.
        for path in (*folders, *layers):
            for parent in path.parents:
                if (top := _nearest(parent, layers)) and layers[top].direct:
                    mounts.setdefault(parent, ["--bind", str(parent)])
        mounts |= {path: ["--tmpfs"] for path in folders} | {Path("/dev"): ["--dev"], Path("/proc"): ["--proc"]}
        # Outer mounts come first, so that a workspace shows inside a hidden folder, and the other way round.
        words = [word for path in sorted(mounts, key=lambda one: len(one.parts)) for word in (*mounts[path], str(path))]
        return words + [word for path in folders for word in ("--remount-ro", str(path))]

    def _layers(self, view: View, tools: Toolchains, granted: Collection[Path]) -> dict[Path, Layer]:
        own = {layer.path: layer for layer in view.layers}
        self._lasting = {
            Layer(path, self.folder / "layers" / digest(path) if path.is_dir() else None)
            for path in tools.shown
            if not _nearest(path, own) and os.path.exists(path)
        }
        layers = {layer.path: layer for layer in self._lasting} | own
        for path in granted:
            top = _nearest(path, layers)
            if path.is_relative_to(self._state) or not (path.is_file() or path.is_dir()):
                continue
            if (layers[top].direct and path.is_file()) if top else _nearest(path, self.areas):
                layers[path] = Layer(path)
        return layers

    def _mount(
        self, spaces: Namespaces, layers: Mapping[Path, Layer], hidden: set[Path], replaced: Mapping[Path, bytes]
    ) -> list[str]:
        """Mounts the overlays under their masks. Returns the hidden files that still show in one."""
        overlaid = {path: layer for path, layer in layers.items() if not layer.direct and path.is_dir()}
        whiteouts = {
            path for path in hidden if (top := _nearest(path, layers)) in overlaid and not _is_inside(path, hidden, top)
        }
        # A whiteout on the way to a layer would take away its mount point.
        whiteouts -= {parent for path in layers for parent in path.parents}
        spaces.ask("mask", _masks(overlaid, {**replaced, **dict.fromkeys(whiteouts)}))
        spaces.ask("refresh")
        # A folder that a running command has open keeps its old layers, so a new whiteout in it has no effect.
        for path in whiteouts - self._whiteouts:
            if (top := _nearest(path, layers)) and self._points.get(layers[top]):
                self._late.add(path)
        self._whiteouts = whiteouts
        for layer in overlaid.values():
            if layer not in self._points:
                self._points[layer] = self._overlay(spaces, layer)
        late = [(path, top) for path in self._late & whiteouts if (top := _nearest(path, layers))]
        return [f"{self._points[layers[top]]}/{path.relative_to(top)}" for path, top in late if path.is_file()]

    def _overlay(self, spaces: Namespaces, layer: Layer) -> Path | None:
        point = self._scratch / str(next(self._numbers))
        try:
            if inner := platform.mount_inside(layer.path):
                raise OSError(f"{inner} is a mount, which an overlay does not show")
            if layer.upper and not layer.upper.exists():
                layer.upper.mkdir(parents=True)
                shutil.copymode(layer.path, layer.upper)
            spaces.ask("overlay", str(point), str(layer.path), str(layer.upper or ""))
        except OSError:
            if layer.required:
                raise
            return None
        return point

    def _source(self, layer: Layer, view: View) -> list[str]:
        if point := self._points.get(layer):
            return ["--bind" if layer.upper else "--ro-bind", str(point)]
        if layer.path in view.replaced:
            return ["--ro-bind", f"{self._scratch}/masks{layer.path}"]
        return ["--bind" if layer.direct else "--ro-bind", str(layer.path)]

    def _make_places(
        self, view: View, tools: Toolchains, is_area: Mapping[Path, bool], links: Mapping[Path, str]
    ) -> None:
        """Makes the private folders, and in them the mount points, the links to those, and the tools' settings."""

        def is_private(path: Path) -> bool:
            return is_area[_nearest(path.parent, is_area) or Path("/")]

        home = Path(os.path.realpath(home_of(self._environment)))
        for path in (*filter(is_area.get, is_area), *filter(is_private, [home, *is_area])):
            private_files.make_place(self.private, path, folder=not path.is_file())
        for path in filter(is_private, links):
            private_files.make_link(self.private, path, links[path])
        for named, text in {**tools.settings, **view.settings}.items():
            path = Path(os.path.realpath(named.parent), named.name)
            if self._written.get(path) != text and is_private(path) and path not in is_area and path not in links:
                private_files.write(self.private, path, text)
                self._written[path] = text


def _nearest(path: Path, tops: Collection[Path]) -> Path | None:
    """The innermost of `tops` that is this path or holds it."""
    return next((top for top in (path, *path.parents) if top in tops), None)


def _is_inside(path: Path, hidden: Collection[Path], top: Path | None) -> bool:
    """Whether a hidden folder below `top` holds the path."""
    folder = _nearest(path.parent, hidden)
    return bool(folder and top and folder != top and folder.is_relative_to(top))


def _masks(tops: Iterable[Path], files: Mapping[Path, bytes | None]) -> dict[str, int | bytes | None]:
    """The layer of masks. Its folders lie over the real ones, so they take their modes."""
    masks: dict[str, int | bytes | None] = {str(path): content for path, content in files.items()}
    for folder in (*map(str, tops), *map(os.path.dirname, list(masks))):
        while folder != "/" and not isinstance(masks.get(folder), int):
            try:
                masks[folder] = stat.S_IMODE(os.stat(folder).st_mode)
            except FileNotFoundError:
                masks[folder] = 0o700
            folder = os.path.dirname(folder)
    return masks
