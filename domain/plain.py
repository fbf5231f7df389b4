"""Turns domain values into plain JSON values."""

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
