"""What an outside tool returned, as text of a bounded size that can be stored and sent."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pydantic_core import to_json

from ..domain.messages import Image

MAX_RESULT_CHARS = 200_000


class TextWithImages(str):
    """A result's text, with the pictures that go with it."""

    images: Sequence[Image]

    def __new__(cls, text: str, images: Sequence[Image] = ()) -> Self:
        self = super().__new__(cls, text)
        self.images = images
        return self


class FinalResult(str):
    """A result that is also the agent's answer, so that the model is not asked again."""

    handoff: str | None
    """A serialised `Command` for the parent graph, which gets it when the run has completed."""

    def __new__(cls, text: str, handoff: str | None = None) -> Self:
        self = super().__new__(cls, text)
        self.handoff = handoff
        return self


def as_text(value: object) -> str:
    """A tool's return value as text. Never raises, since a tool that has finished must not seem to have failed."""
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
