"""What was entered in a workspace's chats, for the Up key."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.history import History

from ....domain.settings import Settings

_ENTRY_CHARS = 20_000
_KEPT_BYTES = 500_000


class ChatHistory(History):
    """One JSON string a line. Errors in reading or writing the file are ignored."""

    def __init__(self, settings: Settings, workspace: str) -> None:
        super().__init__()
        self._masked = settings.masked
        self._path = settings.home / "history" / f"{zlib.crc32(os.fsencode(workspace)):08x}.jsonl"

    def load_history_strings(self) -> Iterator[str]:
        for line in reversed(self._latest().splitlines()):
            with suppress(ValueError, RecursionError):
                if isinstance(entry := json.loads(line), str):
                    yield entry

    def append_string(self, string: str) -> None:
        if len(string) <= _ENTRY_CHARS and self.get_strings()[-1:] != [string]:
            super().append_string(string)

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                if file.tell() > 2 * _KEPT_BYTES:
                    kept = self._latest()
                    file.truncate(0)
                    file.write(kept)
                file.write(json.dumps(self._masked(string)).encode() + b"\n")

    def _latest(self) -> bytes:
        with suppress(OSError), self._path.open("rb") as file:
            if file.seek(max(file.seek(0, os.SEEK_END) - _KEPT_BYTES, 0)):
                file.readline()
            return file.read()
        return b""
