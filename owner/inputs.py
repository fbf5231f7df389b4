"""Checks what the user passes in, before anything is stored."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..domain.errors import CallError, UsageError
from ..domain.messages import Image
from ..domain.settings import Settings
from ..ledger.store import random_id

LAST = "last"
MAX_TEXT = 2_000_000
"""The longest task, message, reason or answer, in characters."""
MAX_IMAGES = 20


def checked_text(text: str, what: str) -> str:
    if not text.strip():
        raise UsageError(f"The {what} is empty. Say what you want, in quotes.")
    if len(text) > MAX_TEXT:
        raise UsageError(f"The {what} is longer than {MAX_TEXT:,} characters. Put it in a file, and name that file.")
    return text.encode(errors="replace").decode()


def storable(settings: Settings, text: str, what: str) -> str:
    """Checks a person's text, and masks any key that was pasted into it."""
    return settings.masked(checked_text(text, what))


def reason(settings: Settings, text: str | None) -> str | None:
    return storable(settings, text, "reason") if text and text.strip() else None


def name_for(task: str) -> str:
    words = re.findall(r"[a-z0-9]+", task[:200].lower())[:4]
    return random_id("-".join(words)[:28].rstrip("-") + "-" if words else "thread-", 4)


def checked_name(name: str) -> str:
    if not name.isprintable() or not name.strip(". ") or "/" in name or name[0] in "-*" or len(name.encode()) > 100:
        raise UsageError(
            f"{name[:120]!r} cannot name a thread. "
            "Use up to 100 bytes of printable text, with no / and no leading - or *."
        )
    return name


def store_images(home: Path, paths: Sequence[str | Path | bytes]) -> Sequence[Image]:
    """Checks the files, or contents, and saves their bytes in the blob store. Blocks."""
    from ..workspace.blobs import Blobs
    from ..workspace.images import MAX_BYTES, checked_image, stored
    from ..workspace.paths import open_regular

    if len(paths := [paths] if isinstance(paths, str | bytes) else paths) > MAX_IMAGES:
        raise UsageError(f"A task can have {MAX_IMAGES} images at most. Send the others with a later one.")
    images: list[Image] = []
    for number, path in enumerate(paths, 1):
        try:
            if isinstance(path, bytes):
                images.append(checked_image(path, f"Image {number}"))
                continue
            with open_regular(Path(path).expanduser().resolve()) as file:
                images.append(checked_image(file.read(MAX_BYTES + 1), str(path)))
        except OSError as error:
            raise UsageError(f"The image {path} cannot be read: {error.strerror}. Check its path.") from error
        except CallError as error:
            raise UsageError(str(error)) from error
    with closing(Blobs(home / "blobs")) as blobs:
        return stored(blobs, images)


def attachment(settings: Settings, text: str) -> str:
    """Attached text as it follows the typed text in the conversation."""
    return text and "\n\n" + storable(settings, text, "attached text")
