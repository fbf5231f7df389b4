"""Holds the images that a client has sent, until a run takes them."""

from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from ...domain.errors import CallError, UnknownIdError, UsageError
from ...workspace.images import checked_image

KEPT = 40
"""Enough for two tasks with as many images as a task can have."""


class Uploads:
    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._paths: dict[str, Path] = {}
        self._lock = Lock()

    def add(self, data: bytes, name: str) -> str:
        """Checks the image, and returns its id. Blocks."""
        try:
            image = checked_image(data, name)
        except CallError as error:
            raise UsageError(str(error)) from error
        id = image.digest
        with self._lock:
            self._folder = self._folder or TemporaryDirectory(prefix="interlock-images-")
            self._paths[id] = self._paths.pop(id, Path(self._folder.name, id))
            self._paths[id].write_bytes(image.data)
            if len(self._paths) > KEPT:
                self._paths.pop(next(iter(self._paths))).unlink()
        return id

    def path(self, id: str) -> Path:
        if found := self._paths.get(id):
            return found
        raise UnknownIdError(f"This server has no image {id[:100]!r}. Send it to /api/images again.")

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
