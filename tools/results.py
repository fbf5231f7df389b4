"""What an outside tool returned, as text of a bounded size that can be stored and sent."""

from contextlib import suppress

from pydantic_core import to_json

MAX_RESULT_CHARS = 200_000


def as_text(value: object) -> str:
    """Never raises: the tool has done its work by now, and must not seem to have failed."""
    if value is None:
        return ""
    if isinstance(value, str):
        return bounded(value)
    with suppress(Exception):
        return bounded(to_json(value).decode())
    with suppress(Exception):
        return bounded(repr(value))
    return f"[a {type(value).__name__} that cannot be shown]"


def bounded(text: str, limit: int = MAX_RESULT_CHARS) -> str:
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")
