"""Finds the files that a draft's command depended on, and that approving the draft would not give the user.

Tools keep much in the sandbox's private /tmp and home folder that they would simply make again. So a file there counts
only if it is an installed package, or if an earlier command named it and this one read it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...domain.caches import is_cache
from ...workspace import layers

_NAMED = re.compile(r"(?<![\w.])(/tmp|/var/tmp|~|\$HOME|\$\{HOME\}|\$TMPDIR)\"?/([\w.@+/-]+)")
_PACKAGE = re.compile(r"(?:^|/)(?:site-packages/([^/]+)\.dist-info|lib/node_modules/([^/.]+))$")
_LOOKED_AT = 2000

Watched = dict[Path, tuple[str, int]]
"""For each private file, its name as a command gave it, and when it was written."""


def watch(private: Path, home: Path, commands: Iterable[str]) -> Watched:
    """Sets back the access time of the files that these commands name, so that the next read of one shows."""
    found: Watched = {}
    for area, rest in {named for command in commands for named in _NAMED.findall(command)}:
        folder = "/tmp" if area == "$TMPDIR" else area if area.startswith("/") else home
        top = Path(f"{private}{folder}/{rest}")
        if os.path.realpath(top) != str(top):  # a command's link could lead out of the private folder
            continue
        inside = (top / path for path, is_folder in _below(top) if not is_folder) if os.path.isdir(top) else [top]
        for path in inside:
            with suppress(OSError):
                written = path.lstat().st_mtime_ns
                os.utime(path, ns=(0, written), follow_symlinks=False)
                found[path] = f"{area}/{rest}", written
    return found


def were_read(watched: Watched) -> list[str]:
    """A file that the command also wrote is its own."""
    found: set[str] = set()
    for path, (name, written) in watched.items():
        with suppress(OSError):
            if (now := path.lstat()).st_atime_ns and now.st_mtime_ns == written:
                found.add(name)
    return sorted(found)


def installed(folders: Iterable[Path]) -> list[str]:
    """The Python and npm packages in these folders, which take a sandbox's writes to the user's toolchains."""
    named = (_PACKAGE.search(path) for folder in folders for path, _ in _below(folder))
    return sorted({f"the package {one[1] or one[2]}" for one in named if one})


def _below(folder: Path) -> Iterator[tuple[str, bool]]:
    return islice(layers.below(folder, "", lambda path: is_cache(path) or path.endswith(".cache")), _LOOKED_AT)
