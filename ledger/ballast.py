"""Keeps a little of the disk in reserve, so that a Stop can still be recorded when a command has filled it."""

import os
from contextlib import suppress
from pathlib import Path

_SIZE = 512 << 10
_PLENTY = 4 * _SIZE


def _free(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def take_on(folder: Path) -> None:
    with suppress(OSError):
        if not (folder / "ballast").exists() and _free(folder) > _PLENTY:
            (folder / "ballast").write_bytes(os.urandom(_SIZE))  # zeros would take no room on a disk that compresses


def drop_if_full(folder: Path) -> None:
    with suppress(OSError):
        if _free(folder) < _SIZE // 4:
            (folder / "ballast").unlink()
