"""The workspace below a draft. A check says nothing about the draft once that has changed."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...domain.caches import INSTALL_NAMES
from ...domain.errors import CallError
from ...workspace import checkouts
from ...workspace.paths import Bounds
from ...workspace.walk import Walk


@dataclass(frozen=True)
class Underlay:
    """Ignored files and installs do not count."""

    checkout: str
    changed_ns: int
    """When a file last changed, or was made or removed."""
    stamp: str
    """Changes when a file or the checkout does."""
    files: int


def checkout_of(workspace: Path) -> str:
    """The branch and its commit. Empty outside a repository."""
    now = checkouts.current(workspace)
    return f"{now.branch} {now.commit}" if now else ""


def underlay_of(bounds: Bounds) -> Underlay:
    checkout, newest, files, folders = checkout_of(bounds.root), 0, 0, {""}
    stamp = hashlib.sha256(os.fsencode(checkout))
    with suppress(CallError):  # the workspace is gone
        for path, kind in Walk(bounds, None, None, lambda: False):
            folders.add(os.path.dirname(path))
            with suppress(OSError):
                if kind != "empty folder" and INSTALL_NAMES.isdisjoint(path.split("/")):
                    changed = os.lstat(f"{bounds.root}/{path}").st_ctime_ns
                    newest, files = max(newest, changed), files + 1
                    stamp.update(os.fsencode(f"{path}\0{changed}\0"))
    for folder in folders:
        with suppress(OSError):
            newest = max(newest, os.lstat(f"{bounds.root}/{folder}").st_ctime_ns)
    return Underlay(checkout, newest, stamp.hexdigest()[:16], files)
