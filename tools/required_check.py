"""A repository's required check. It is kept in the state folder, so that neither a model nor a clone can set it."""

import json
from pathlib import Path

from ..domain.options import checked_check
from ..domain.settings import Settings
from ..shell.toolchains import home_of
from ..workspace.git_layout import layout_of
from .grants import changing, grant_file, replace, stored


class RequiredCheck:
    def __init__(self, settings: Settings, workspace: str | Path) -> None:
        self._root = layout_of(Path(workspace), home_of(settings.environment)).root
        self._path = grant_file(settings.home, "checks", self._root)

    def read(self) -> str | None:
        """Raises `UsageError` if the file is damaged."""
        return stored(self._path, lambda found: checked_check(found["command"]), "check", "Set it again.") or None

    def set(self, command: str) -> None:
        """An empty command means none."""
        with changing(self._path):
            self._write(checked_check(command))

    def take_offer(self) -> bool:
        """True once, and only where nobody has chosen a check, or chosen to have none."""
        with changing(self._path):
            if first := not self._path.exists():
                self._write("")
        return first

    def _write(self, command: str) -> None:
        replace(self._path, json.dumps({"repository": str(self._root), "command": command}, indent=2) + "\n")
