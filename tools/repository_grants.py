"""The needs that a person has granted for a whole repository. They are kept in the state folder, by its root."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ..domain import needs
from ..domain.errors import UsageError
from ..domain.settings import Settings
from ..shell.toolchains import home_of
from ..workspace.git_layout import layout_of
from .grants import changing, grant_file, replace

_VERSION = 1


class RepositoryGrants:
    def __init__(self, settings: Settings, workspace: Path) -> None:
        self.root = layout_of(workspace, home_of(settings.environment)).root
        self._path = grant_file(settings.home, "grants", self.root)

    def read(self) -> list[str]:
        """Raises `UsageError` if the file is damaged."""
        try:
            document = json.loads(self._path.read_bytes())
            if document["version"] != _VERSION:
                raise ValueError("it is from a newer Interlock")
            return [str(needs.parse(text)) for text in document["needs"]]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, UsageError) as error:
            raise UsageError(
                f"The grants in {self._path} cannot be read ({error}), so none holds. Delete that file."
            ) from error

    def in_force(self) -> list[str]:
        with suppress(UsageError):
            return self.read()
        return []

    def change(self, *, add: Sequence[str] = (), remove: Collection[str] = ()) -> None:
        with changing(self._path):
            kept = [need for need in dict.fromkeys([*self.read(), *add]) if need not in remove]
            document = {"version": _VERSION, "repository": str(self.root), "needs": kept}
            replace(self._path, json.dumps(document, indent=2) + "\n")
