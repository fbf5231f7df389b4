"""Which calls wait for a person. Whatever is not listed here as free does."""

from collections.abc import Callable

from ..domain.states import Action, ApproveMode
from ..workspace.paths import Bounds
from .builtin import JobInput, ReadFile, Shell, Tool
from .external import External


def asks(tool: Tool | External, mode: ApproveMode, bounds: Bounds, always_allowed: Callable[[str], bool]) -> bool:
    if mode is ApproveMode.ALL:
        return False
    match tool:
        case ReadFile():
            return bounds.is_secret(tool.path)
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
