"""Finds out whether the sandbox works here, by starting it with the real state folder and workspace."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ..domain import platform
from ..domain.errors import CallError
from .sandbox import Layer, Sandbox, View, bubblewrap
from .toolchains import Toolchains

_INSTALL = "Install it (`sudo apt install bubblewrap`, or `dnf` or `pacman`), or name it in INTERLOCK_BWRAP."
_LOCAL_STATE = "Set INTERLOCK_HOME to a folder on a local file system such as ext4, XFS or Btrfs."
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "16384"),
}
"""Each kernel setting that forbids user namespaces: the value that does, and one that does not."""

_working: set[tuple[str, Path, Path]] = set()


@dataclass(frozen=True)
class Support:
    """For each use, None if it works here; otherwise why not, and how to get it."""

    sandbox: str | None
    """For plan mode and `--sandbox`."""
    draft: str | None


def probe(state: Path, workspace: Path, environment: Mapping[str, str]) -> Support:
    """Blocks. Only a success is remembered, so that a fix counts at once."""
    if not platform.LINUX:
        return Support("The sandbox needs Linux.", "The sandbox needs Linux.")
    if (program := bubblewrap(environment)) is None:
        return Support(missing := f"bubblewrap was not found. {_INSTALL}", missing)
    no_draft = _obstacle(state, workspace)
    if (program, state, workspace) in _working:
        return Support(None, no_draft)
    if not no_draft:
        if (fault := _try(state, workspace, environment, draft=True)) is None:
            _working.add((program, state, workspace))
            return Support(None, None)
        no_draft = (
            f"An overlay of {workspace} cannot be kept in {state} ({fault}). That needs Linux 5.11. {_LOCAL_STATE}"
        )
    if (fault := _try(state, workspace, environment, draft=False)) is None:
        return Support(None, no_draft)
    return Support(
        why := f"The sandbox, with bubblewrap, cannot start here ({fault}). {remedy(Path('/proc/sys'))}", why
    )


def remedy(settings: Path) -> str:
    """The one step that allows user namespaces, also after a restart. `settings` is the kernel's `/proc/sys`."""
    for name, (forbids, allows) in _SWITCHES.items():
        with suppress(OSError):
            if (settings / name.replace(".", "/", 1)).read_text().strip() == forbids:
                step = f"echo {name}={allows} | sudo tee /etc/sysctl.d/99-interlock.conf && sudo sysctl --system"
                return f"The system forbids user namespaces. This allows them, for every program: {step}"
    return "The system or container must allow user namespaces, and mounts inside them."


def _obstacle(state: Path, workspace: Path) -> str | None:
    if state.is_relative_to(workspace) or workspace.is_relative_to(state):
        return "The state folder lies inside the workspace. Set INTERLOCK_HOME to a folder outside it."
    if inner := platform.mount_inside(workspace):
        return f"{inner} is a mount inside the workspace, and a draft cannot show it. Work in a folder without one."
    return None


def _try(state: Path, workspace: Path, environment: Mapping[str, str], *, draft: bool) -> str | None:
    """Returns what went wrong."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        (state / "sandboxes").mkdir(mode=0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="probe-", dir=state / "sandboxes"))
    except OSError as error:
        return str(error)
    try:
        with closing(Sandbox(folder, state, environment, workspace)) as sandbox:
            if draft:  # without extended attributes the kernel still mounts, but cannot mark a folder as replaced
                platform.set_extended_attribute(folder, "user.interlock", b"")
            layer = Layer(workspace, folder / "upper", required=True) if draft else Layer(workspace)
            options = sandbox.prepare(View(workspace, [layer]), Toolchains()).options
            argv = [*options, "--", "/bin/sh", "-c", "echo confined"]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=20)
    except (CallError, OSError, subprocess.TimeoutExpired) as error:
        return str(error.__cause__ or error)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if done.stdout == b"confined\n":
        return None
    return " ".join(os.fsdecode(done.stderr).split())[:300] or f"exit status {done.returncode}"
