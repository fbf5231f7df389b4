"""Files and folders that tools make for their own use, and that tell the model nothing about the project."""

import os
from collections.abc import Collection
from contextlib import suppress

CACHE_FOLDERS = frozenset(
    {
        "__pycache__",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".hypothesis",
        ".coverage",
        ".pytype",
        ".pyre",
        ".parcel-cache",
        ".sass-cache",
        ".turbo",
    }
)
REBUILT_FOLDERS = CACHE_FOLDERS | {".cache", ".vite", ".vite-temp", ".vitest", ".next"}
"""A tool brings these up to date by itself."""
_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"
INSTALL_NAMES = frozenset({"node_modules", "bower_components", "site-packages", ".venv", ".tox", ".nox"})
_IN_AN_ENVIRONMENT = frozenset(
    {"pyvenv.cfg", "bin", "etc", "include", "lib", "lib64", "man", "share", ".gitignore", ".lock", "CACHEDIR.TAG"}
)
_CACHE_ENDINGS = (".pyc", ".pyo", ".tsbuildinfo", ".eslintcache", ".stylelintcache", ".DS_Store")


def is_cache(path: str) -> bool:
    """True for a cache file, a cache folder, and whatever is inside one. `path` is relative, with forward slashes."""
    return path.endswith(_CACHE_ENDINGS) or not CACHE_FOLDERS.isdisjoint(path.split("/"))


def is_tagged(folder: str) -> bool:
    """Whether its tool has marked it as a cache with a CACHEDIR.TAG, as cargo does with `target`."""
    with suppress(OSError):
        fd = os.open(f"{folder}/CACHEDIR.TAG", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            return os.pread(fd, len(_TAG), 0) == _TAG
        finally:
            os.close(fd)
    return False


def is_environment(names: Collection[str]) -> bool:
    """Whether a folder with these names holds a virtual environment and nothing else."""
    return "pyvenv.cfg" in names and _IN_AN_ENVIRONMENT.issuperset(names)


def is_rebuilt(workspace: str, folder: str) -> bool:
    """Whether a change in this folder needs no undoing. Installed packages do, even where their tool tags them."""
    path = f"{workspace}/{folder}"
    named = os.path.basename(folder.rstrip("/")) in REBUILT_FOLDERS
    return named or (is_tagged(path) and not os.path.exists(f"{path}/pyvenv.cfg"))
