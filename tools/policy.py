"""Decides which calls need approval. A call needs it unless it is listed here as free."""

import os
from collections.abc import Callable
from pathlib import Path

from ..domain.errors import CallError
from ..domain.names import quoted
from ..domain.states import Action, ApproveMode
from ..shell.toolchains import credential_paths
from ..workspace.paths import Bounds, as_written
from .builtin import JobInput, JobOutput, JobStop, ListFiles, ReadFile, Search, Shell, Tool
from .external import External
from .skills import is_in_a_skill


def asks(tool: Tool | External, mode: ApproveMode, bounds: Bounds, always_allowed: Callable[[str], bool]) -> bool:
    """Whether the call needs approval. Raises `CallError` for a read that cannot work."""
    if isinstance(tool, ReadFile | ListFiles | Search):
        return read_asks(tool, mode, reading_bounds(bounds))
    if isinstance(tool, Shell) and mode is ApproveMode.PLAN:
        return False
    if isinstance(tool, Shell) and tool.escalate:
        return True
    if mode is ApproveMode.ALL:
        return False
    match tool:
        case Shell():
            return not always_allowed(tool.command)
        case JobInput():
            return True
        case Tool(action=Action.WRITE):
            return mode is not ApproveMode.EDITS
        case Tool():
            return tool.action not in (Action.READ, Action.JOB, Action.ASK, Action.WAIT, Action.DELEGATE)
        case _:
            return not (tool.reads_only or tool.allowed)


def refuse_in_plan(tool: Tool | External, has_sandbox: Callable[[], bool]) -> None:
    """Raises `CallError` for a call that could change something. No approval or policy can allow it."""
    if isinstance(tool, Shell):
        if tool.escalate:
            raise CallError("Nothing runs outside the read-only sandbox in plan mode. Make this a step of the plan.")
        if not has_sandbox():
            raise CallError("No command can run in plan mode here, since there is no sandbox. Use the reading tools.")
    elif not (tool.read_only or isinstance(tool, JobOutput | JobStop) if isinstance(tool, Tool) else tool.reads_only):
        raise CallError("Nothing may be changed in plan mode, so this was not done. Make it a step of the plan.")


def reading_bounds(bounds: Bounds) -> Bounds:
    """Bounds for the reading tools, which exclude the user's credential folders."""
    homes = {os.path.expanduser("~"), bounds.environment.get("HOME")}
    return bounds.with_outside([place for one in homes if one for place in credential_paths(Path(one))])


def read_asks(tool: ReadFile | ListFiles | Search, mode: ApproveMode, bounds: Bounds) -> bool:
    """Whether a read needs approval, given `reading_bounds`. Raises `CallError` if it is never allowed."""
    path = tool.path if isinstance(tool, ReadFile) else tool.path or "."
    real = bounds.resolve(path)
    if mode is ApproveMode.ALL:
        return False
    if not os.path.isabs(real):
        return isinstance(tool, ReadFile) and bounds.is_secret(path)
    # The user approves the path that they see, so it must be the place that is read.
    if real != as_written(path):
        raise CallError(f"{quoted(path)} leads through a symlink to {quoted(real)}. To read that, give that path.")
    if not os.path.lexists(real):
        raise CallError(f"{quoted(real)} does not exist, or cannot be reached.")
    return bounds.is_secret(path) or not is_in_a_skill(bounds, Path(real))
