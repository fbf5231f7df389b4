"""Values as the ledger and the JSON hold them: plain types, and times as UTC text that sorts in time's order."""

import time
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, cast

INTERNAL = {"internal": True}
"""Metadata of a dataclass field that is no part of the JSON that users read."""

_SCALARS = frozenset({type(None), str, int, float, bool})


@cache
def _public_fields(kind: type) -> tuple[str, ...] | None:
    return tuple(f.name for f in fields(kind) if not f.metadata.get("internal")) if is_dataclass(kind) else None


def plain(value: object) -> Any:
    if type(value) in _SCALARS:
        return value
    if (names := _public_fields(type(value))) is not None:
        return {name: item if type(item := getattr(value, name)) in _SCALARS else plain(item) for name in names}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in cast("Mapping[str, object]", value).items()}
    return [plain(item) for item in cast("list[object]", value)]


def stamp(seconds: float | None = None) -> str:
    seconds = time.time() if seconds is None else seconds
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03d}Z"


def seconds_of(text: str) -> float:
    from datetime import datetime

    return datetime.fromisoformat(text).timestamp()
