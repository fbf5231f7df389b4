"""What a sandboxed command gets of the home folder: the tools that `PATH` leads to, their caches, and skills."""

import os
import re
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..domain import secrets

_CREDENTIALS = (
    ".ssh", ".gnupg", ".password-store", ".pki", ".local/share/keyrings", ".mozilla",
    ".aws", ".azure", ".oci", ".kube", ".docker", ".terraform.d", ".vault-token", ".config/gcloud",
    ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli", ".config/hub",
    ".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml",
    ".pgpass", ".my.cnf", ".config/rclone", ".config/op", ".config/sops", ".cache/huggingface/token",
    ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history",
)  # fmt: skip
_BASES = {"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}
_KNOWN_FOLDERS = (
    ".cache/uv", ".local/share/uv", ".cache/pip", ".cache/pypoetry", ".cache/pre-commit", ".local/lib",
    ".npm", ".local/share/pnpm", ".cache/pnpm", ".cache/node", ".cache/node-gyp", ".cache/yarn", ".yarn", ".bun",
    ".cargo", ".rustup", "go/pkg", ".cache/go-build", ".m2/repository", ".gradle/caches", ".gradle/wrapper",
    ".cache/ms-playwright", ".local/share/mise", ".local/share/virtualenvs",
)  # fmt: skip
_CACHE_VARIABLE = re.compile(r"(?i)\w*CACHE(_DIR)?|(CARGO|PRE_COMMIT|PNPM|GRADLE_USER)_HOME|CARGO_TARGET_DIR|GOPATH")
_TOOLCHAIN_VARIABLE = re.compile(
    r"(RUSTUP|JAVA|VOLTA|ANDROID)_HOME|(PYENV_|RBENV_|DOTNET_|GO)ROOT|(NVM|SDKMAN|ASDF_DATA|UV_PYTHON_INSTALL)_DIR"
    r"|VIRTUAL_ENV|CONDA_PREFIX|UV_PROJECT_ENVIRONMENT|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)|PIP_CERT"
)
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CPATH", "NODE_PATH")
_SETTINGS = (
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".config/pip/pip.conf", ".pip/pip.conf",
    ".config/uv/uv.toml", ".config/go/env", ".config/mise/config.toml", ".tool-versions", ".condarc",
)  # fmt: skip
_SETTINGS_VARIABLE = re.compile(r"(?i)(PIP|UV)_CONFIG_FILE|PIP_CONSTRAINT|NPM_CONFIG_(USER|GLOBAL)CONFIG")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin", ".bin", "libexec")
_SIGNS_OF_A_TOOLCHAIN = ("lib", "lib64", "libexec", "share", "include", "pyvenv.cfg")
_SIGNS_OF_AN_INSTALLED_CLONE = ("libexec", "shims", "versions", "bin/cache")
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")
_LOGIN_NAME = re.compile(r"(?i)\.?(\w+[._-])?(tokens?|auth|history)(\.(json|txt))?|_logs")
_SETTINGS_NAME = re.compile(r"(?i).*(\.(json|toml|ya?ml|ini|cfg|conf|properties|xml)|rc|config|settings|env)")
_ONLY_CODE = frozenset(
    {*_PROGRAM_FOLDERS, "lib", "include", "share", "node_modules", "versions", "objects", "src", "conda-meta"}
)
_EDITABLE_PLACE = re.compile(r"(?m)^(/.+)$|: '(/[^']+)'")
"""A line of a `.pth` file, or a value in the table of setuptools' finder."""
_STARTED_PROGRAM = re.compile(r"""(?m)(?:\A#! ?|^[ \t]*(?:exec +)?["']?)(\$HOME|\$\{HOME\}|~)?"?(/[^\s"']+)""")
"""A script's interpreter, or a program that one of its lines starts by its full path."""
_MAX_EDITABLE, _WRAPPER_BYTES = 50, 2048
_DEPTH, _MAX_LOOKED_AT, _MAX_LINKS, _MAX_SETTINGS_BYTES = 3, 2000, 40, 1 << 20


def credential_paths(home: Path) -> tuple[Path, ...]:
    return tuple(home / name for name in _CREDENTIALS if os.path.exists(f"{home}/{name}"))


def home_of(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


def in_home(environment: Mapping[str, str], name: str) -> Path:
    """Where something that is usually `~/name` is, by the XDG variables."""
    for variable, usual in _BASES.items():
        if f"{name}/".startswith(f"{usual}/") and os.path.isabs(base := environment.get(variable, "")):
            return Path(base + name.removeprefix(usual))
    return home_of(environment) / name


def read_settings(path: Path) -> str:
    """Empty for what is no readable file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(_MAX_SETTINGS_BYTES))
    return ""


def followed(path: Path, links: dict[Path, str]) -> Path:
    """The real path. Each symlink on the way is added to `links`."""
    place, ahead, passed = Path("/"), list(reversed(path.parts)), 0
    while ahead and passed < _MAX_LINKS:
        step = place.parent if (name := ahead.pop()) == ".." else place / name
        try:
            links[step] = os.readlink(step)
        except OSError:
            place = step
        else:
            ahead += reversed(Path(links[step]).parts)
            passed += 1
    return place


@dataclass
class Toolchains:
    shown: list[Path] = field(default_factory=list[Path])
    """Real folders and files, none inside another."""
    links: dict[Path, str] = field(default_factory=dict[Path, str])
    """The symlinks that lead to them."""
    hidden: list[Path] = field(default_factory=list[Path])
    """The credentials inside them."""
    settings: dict[Path, str] = field(default_factory=dict[Path, str])
    """Files for the private home folder: the tools' settings, less their credentials."""


def find(
    environment: Mapping[str, str], areas: Sequence[Path], interpreters: Iterable[Path], skills: Iterable[Path] = ()
) -> Toolchains:
    """`areas` are the folders that a command does not see, but for what is found here. Blocks."""
    finder = _Finder(environment, areas)
    for entry in dict.fromkeys(os.get_exec_path(environment)):
        if os.path.isabs(entry) and not _WINDOWS_DRIVE.match(entry):
            finder.add_programs(Path(entry))
    for program in interpreters:
        if os.path.basename(os.path.realpath(program)).startswith(("python", "pypy")):
            finder.add_program(program)
            for code in islice(_editable_code(program.parent.parent), _MAX_EDITABLE):
                finder.add(code)
    for name in _KNOWN_FOLDERS:
        finder.add(in_home(environment, name), cache=True)
    for name, value in environment.items():
        if os.path.isabs(value) and ((cache := _CACHE_VARIABLE.fullmatch(name)) or _TOOLCHAIN_VARIABLE.fullmatch(name)):
            finder.add(Path(value, "pkg" if name == "GOPATH" else ""), cache=bool(cache))
    for name in _LIBRARY_PATHS:
        for entry in filter(os.path.isabs, environment.get(name, "").split(os.pathsep)):
            finder.add(Path(entry))
    finder.add(Path("/etc/resolv.conf"))
    found = finder.found
    for folder in skills:
        finder.add(folder)
        found.hidden += _credentials_in(folder.resolve(), _MAX_LOOKED_AT, ("node_modules", "site-packages", "objects"))
    found.shown = [path for path in sorted(finder.wanted) if finder.wanted.keys().isdisjoint(path.parents)]
    for path, cache in finder.wanted.items():
        found.hidden += _credentials_in(path, 1 if cache else _DEPTH)
    named = [Path(value) for name, value in environment.items() if _SETTINGS_VARIABLE.fullmatch(name)]
    for path in (*(in_home(environment, name) for name in _SETTINGS), *filter(Path.is_absolute, named)):
        if text := read_settings(path):
            found.settings[path] = secrets.without_credentials(text)
    # pnpm would put a new store into the project, since it cannot link from another mount.
    store = in_home(environment, ".local/share/pnpm/store")
    pnpm = in_home(environment, ".config/pnpm/rc")
    if "store-dir" not in (text := found.settings.get(pnpm, "")):
        found.settings[pnpm] = f"{text}\nstore-dir={store}\n"
    return found


class _Finder:
    def __init__(self, environment: Mapping[str, str], areas: Sequence[Path]) -> None:
        self._areas = tuple(f"{area}/" for area in areas)
        self.found, self.wanted = Toolchains(), dict[Path, bool]()
        self._home = home_of(environment)
        homes = {Path(os.path.realpath(home)) for home in (home_of(environment), Path.home())}
        bases = [home / name for home in homes for name in (".local", ".local/state", *_BASES.values())]
        bases += [Path(os.path.realpath(in_home(environment, name))) for name in _BASES.values()]
        self._shared = {folder for base in (*areas, *bases) for folder in (base, *base.parents)}
        """Folders that hold many programs' data, and so are no toolchain."""
        self._shared |= {home / ".local" for home in homes}
        self._credentials = {place for home in homes for place in credential_paths(home)}

    def _is_unseen(self, path: Path | str) -> bool:
        return f"{path}/".startswith(self._areas)

    def add(self, path: Path, *, cache: bool = False) -> None:
        """A cache is added wherever it is, since it must be writable."""
        real = followed(path, self.found.links)
        if (cache or self._is_unseen(real)) and real not in self._shared and os.path.exists(real):
            self.wanted[real] = cache and self.wanted.get(real, True) and not (real / "bin").is_dir()

    def add_programs(self, folder: Path) -> None:
        real = followed(folder, self.found.links)
        if not real.is_dir() or real in self._shared:
            return
        unseen = self._is_unseen(real)
        if unseen:
            self.add(self._toolchain_of(real) or real)
        with suppress(OSError), os.scandir(real) as entries:
            for entry in entries:
                # In the system's folders, only a link can lead into the home folder.
                if self._is_unseen(os.readlink(entry)) if entry.is_symlink() and not unseen else unseen:
                    self.add_program(Path(entry.path))

    def add_program(self, path: Path, *, with_started: bool = True) -> None:
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return
        links: dict[Path, str] = {}
        real = followed(path, links) if path.is_symlink() or not with_started else path
        self.found.links |= links
        # A virtual environment's python is a link, and its packages are beside that link.
        for place in (real, *(link for link in links if link.parent.name in _PROGRAM_FOLDERS)):
            if self._is_unseen(place) and self.wanted.keys().isdisjoint(place.parents):
                self.add(self._toolchain_of(place.parent) or place)
        with suppress(OSError), real.open("rb") as file:
            if with_started and (start := file.read(_WRAPPER_BYTES)).startswith(b"#!"):
                for at_home, rest in _STARTED_PROGRAM.findall(os.fsdecode(start)):
                    if self._is_unseen(started := f"{self._home if at_home else ''}{rest}"):
                        self.add_program(Path(started), with_started=False)

    def _toolchain_of(self, folder: Path) -> Path | None:
        """The folder that holds all that a program in `folder` needs. None if that may hold the user's own files."""
        top = folder.parent if folder.name in _PROGRAM_FOLDERS else folder
        if top in self._shared or not self._credentials.isdisjoint((top, *top.parents)):
            return None
        is_a_tools = any(name.startswith(".") for name in top.parts) or top.parent.name == "node_modules"
        has_parts = any(os.path.lexists(top / name) for name in _SIGNS_OF_A_TOOLCHAIN)
        if os.path.lexists(
            top / ".git"
        ):  # dotfiles or another project, unless it was installed by cloning, as pyenv is
            is_installed = any(os.path.lexists(top / name) for name in _SIGNS_OF_AN_INSTALLED_CLONE)
            return top if is_installed or (is_a_tools and (top / "lib").is_dir()) else None
        is_named_for_it = top != folder and os.path.isfile(folder / re.split(r"[-_]v?\d", top.name)[0])
        return top if is_a_tools or has_parts or is_named_for_it else None


def _editable_code(environment: Path) -> Iterator[Path]:
    """The packages and modules that a virtual environment imports in place, without the projects around them."""
    for pattern in ("*.pth", "__editable__*.py"):
        for file in environment.glob(f"lib/*/site-packages/{pattern}"):
            for place in (Path(line or value) for line, value in _EDITABLE_PLACE.findall(read_settings(file))):
                if os.path.isfile(place / "__init__.py"):
                    yield place
                elif os.path.isdir(place):
                    yield from (*(one.parent for one in place.glob("*/__init__.py")), *place.glob("*.py"))


def _credentials_in(top: Path, depth: int, skipped: Container[str] = _ONLY_CODE) -> Iterator[Path]:
    """Looks near the top only, where tools keep their logins, since a toolchain can have a million files."""
    queue, room = deque([(str(top), 1)]), _MAX_LOOKED_AT
    while queue and room > 0:
        folder, level = queue.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                room -= 1
                if _is_credential(entry):
                    yield Path(entry.path)
                elif level < depth and entry.name not in skipped and entry.is_dir(follow_symlinks=False):
                    queue.append((entry.path, level + 1))


def _is_credential(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    if secrets.is_judged_by_content(name):
        return secrets.content_is_secret(name, read_settings(Path(entry.path)))
    if entry.is_dir() or (entry.is_file() and os.access(entry.path, os.X_OK)):
        return name in ("credentials", "secrets", "_logs", ".ssh", ".gnupg") and entry.is_dir()
    if secrets.holds_secrets(name) or _LOGIN_NAME.fullmatch(name):
        return True
    return bool(_SETTINGS_NAME.fullmatch(name)) and secrets.holds_credential(read_settings(Path(entry.path)))
