"""The choices that a thread keeps from one command to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from .errors import UsageError
from .states import ApproveMode

OPENAI_ENDPOINT = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Options:
    """None means "not chosen here", so that options can be laid over one another."""

    model: str | None = None
    base_url: str | None = None
    approve: ApproveMode | None = None
    read_only: bool | None = None
    sandbox: bool | None = None
    allow_network: bool | None = None
    rehearse: bool | None = None
    tool_files: tuple[str, ...] | None = None
    mcp_files: tuple[str, ...] | None = None
    tool_digests: tuple[str, ...] | None = None
    mcp_digests: tuple[str, ...] | None = None
    """What those files held when they were named. They start code, and a model may have edited them since."""
    detached: bool | None = None
    """The latest run was handed to a worker, so decisions on it are left to a worker too."""

    def over(self, base: "Options") -> "Options":
        chosen = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        return replace(base, **chosen)

    def lasting(self) -> "Options":
        """`--approve all` belongs to one run or one chat, so a thread never keeps it."""
        return replace(self, approve=None) if self.approve is ApproveMode.ALL else self

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Options":
        known: dict[str, Any] = {f.name: values.get(f.name) for f in fields(Options)}
        for name in ("tool_files", "mcp_files", "tool_digests", "mcp_digests"):
            known[name] = None if known[name] is None else tuple(known[name])
        known["approve"] = known["approve"] and ApproveMode(known["approve"])
        return Options(**known)


def checked_endpoint(url: str, source: str) -> str:
    from urllib.parse import urlsplit

    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if "@" in url.partition("://")[2].partition("/")[0]:
        raise UsageError(f"{source} holds a password, and threads store their endpoint. Use OPENAI_API_KEY instead.")
    if not usable:
        raise UsageError(f"{source} is {url!r}, which is not an http(s) address. Example: http://localhost:11434/v1")
    return url


def digest_of_file(path: str) -> str:
    """Empty for what cannot be read: loading it will say why."""
    import hashlib
    import os

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return hashlib.sha256(file.read(1 << 26) or b"").hexdigest()
    except OSError:
        return ""
