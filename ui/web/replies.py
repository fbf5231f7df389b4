"""JSON replies, and the HTTP status of each error."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import JSONResponse

from ...domain.errors import BusyError, SpentError, StoreError, UnknownIdError, UsageError

_STATUSES = ((UnknownIdError, 404), (SpentError, 409), (BusyError, 409), (UsageError, 400), (StoreError, 503))


def encoded(value: object) -> str:
    """ASCII only: a file name that is not UTF-8 holds lone surrogates, which only an escape can carry."""
    return json.dumps(value, separators=(",", ":"))


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encoded(content).encode()


def refusal(status: int, text: str, *, advice: str = "", headers: Mapping[str, str] | None = None) -> Json:
    return Json({"error": text} | ({"advice": advice} if advice else {}), status, headers)


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
