"""The config that a thread keeps from one command to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any

from .errors import UsageError
from .states import Api, ApproveMode

OPENAI_ENDPOINT = "https://api.openai.com/v1"
ANTHROPIC_ENDPOINT = "https://api.anthropic.com/v1"
DEFAULT_EFFORT = "default"
"""Stands for the model's own effort, so that a flag can undo an earlier one."""


class EndpointSource(StrEnum):
    """What chose a thread's endpoint, if it was neither OPENAI_BASE_URL, the settings file nor OpenAI's default."""

    FLAG = "flag"
    ANTHROPIC = "anthropic"
    """The name of a Claude model, so it is Anthropic's own or ANTHROPIC_BASE_URL."""


class Program(StrEnum):
    """A part of the user's own program without which a thread must not be driven."""

    POLICY = "policy"
    MIDDLEWARE = "middleware"


@dataclass(frozen=True)
class Options:
    """None means "not chosen here", so that options can be laid over one another."""

    model: str | None = None
    base_url: str | None = None
    approve: ApproveMode | None = None
    read_only: bool | None = None
    sandbox: bool | None = None
    allow_network: bool | None = None
    tool_files: tuple[str, ...] | None = None
    mcp_files: tuple[str, ...] | None = None
    tool_digests: tuple[str, ...] | None = None
    mcp_digests: tuple[str, ...] | None = None
    """What those files held when they were named. They start code, and a model may have edited them since."""
    detached: bool | None = None
    """The latest run was handed to a worker, so decisions on it are left to a worker too."""
    api: Api | None = None
    """From `--api`, or the one that the endpoint pointed to. `HarnessConfig.api_of` gives the protocol in use."""
    api_from_flag: bool | None = None
    effort: str | None = None
    endpoint_source: EndpointSource | None = None
    needs: Program | None = None
    switched_at: str | None = None
    """When a person last switched the mode. That overrides the `--approve` of a process that was started earlier."""

    def switched_since(self, moment: str) -> bool:
        return (self.switched_at or "") >= moment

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
        kinds = {"approve": ApproveMode, "api": Api, "endpoint_source": EndpointSource, "needs": Program}
        for name, kind in kinds.items():
            known[name] = known[name] and kind(known[name])
        return Options(**known)


def checked_api(name: str, source: str) -> Api:
    try:
        return Api(name.strip().lower())
    except ValueError:
        raise UsageError(f"{source} is {name[:40]!r}. It must be chat, responses or messages.") from None


def checked_effort(effort: str, source: str) -> str:
    """Any one word passes, because each model has its own list."""
    word = effort.strip().lower()
    if not (word.isascii() and word.isalpha() and len(word) <= 20):
        raise UsageError(f"{source} is {effort[:40]!r}. It must be one word, such as low, medium, high or default.")
    return word


def checked_check(command: object) -> str:
    if not isinstance(command, str) or len(command) > 10_000 or not "".join(command.split()).isprintable():
        raise UsageError("The check must be a shell command of at most 10,000 printable characters.")
    return command.strip()


def is_web_address(url: str) -> bool:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def checked_endpoint(url: str, source: str) -> str:
    url = url.strip().rstrip("/")
    if "@" in url.partition("://")[2].partition("/")[0]:
        raise UsageError(f"{source} holds a password, and threads store their endpoint. Use OPENAI_API_KEY instead.")
    if not is_web_address(url):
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
