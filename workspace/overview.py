"""What the model is told about the workspace before it has looked: the date, the branch and the top-level names."""

from datetime import datetime

from ..domain.caches import INSTALL_NAMES, is_cache
from ..domain.errors import CallError
from ..domain.names import quoted
from ..domain.text import some_of
from .git import Git
from .paths import Bounds
from .walk import Walk

MAX_DIRTY_FILES = 20
MAX_NAMES = 60
MAX_NAME_CHARACTERS = 100


def date_and_branch(git: Git) -> str:
    today = f"The date is {datetime.now().astimezone():%Y-%m-%d}."
    if (branch := git.branch()) is None:
        return today
    return f"{today} The git branch is {_shown(branch)}." if branch else f"{today} Git's HEAD is detached."


def overview(bounds: Bounds, git: Git) -> list[str]:
    """A line for the uncommitted changes, if git can tell, one for the top-level names, and one for installs."""
    lines: list[str] = []
    if (dirty := git.dirty_files()) is not None:
        rows = [f"{code.strip()} {_shown(at)}" for code, at in dirty if not is_cache(at) and not bounds.in_state(at)]
        lines.append(f"Uncommitted changes: {some_of(rows, MAX_DIRTY_FILES) or 'none'}")
    try:
        names = Walk(bounds, None, None, lambda: False).top_level()
    except (CallError, OSError):
        return lines
    lines.append(f"Top level: {some_of([*map(_shown, names)], MAX_NAMES) or 'empty'}")
    present = (f"{name}/" for name in sorted({*INSTALL_NAMES, "venv"}) if bounds.at(name).is_dir())
    if installs := [_shown(name) for name in present if name not in names]:
        lines.append(f"Installed, and left out of listings: {', '.join(installs)}")
    return lines


def _shown(name: str) -> str:
    """Always in quotes, so that a name cannot pass for a sentence of the prompt."""
    name = name if len(name) <= MAX_NAME_CHARACTERS else f"{name[:MAX_NAME_CHARACTERS]}..."
    text = quoted(name)
    return text if text != name else '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
