"""Needs: what a confined command asks for beyond its sandbox. A need that a person has approved is a grant."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from .errors import UsageError
from .settings import Settings, without_secret_variables

WEB_PORTS = (80, 443)
LOCALHOST = ("localhost", "127.0.0.1", "::1")
"""A grant for a port of one of these holds for all three."""
_FORMS = "Write net:HOST, net:HOST:PORT, file:PATH or env:NAME"
_LONGEST = 4096
_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([^:\[\]]+))(?::([0-9]{1,5}))?")
_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?")


class Kind(StrEnum):
    NET = "net"
    FILE = "file"
    ENV = "env"


@dataclass(frozen=True)
class Need:
    kind: Kind
    name: str
    """A host, a path or a variable."""
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if self.kind is Kind.NET and ":" in self.name else self.name
        return f"{self.kind}:{name}{f':{self.port}' if self.port else ''}"

    @property
    def is_loopback(self) -> bool:
        address = address_in(self.name)
        return self.kind is Kind.NET and (self.name == "localhost" or bool(address and address.is_loopback))

    def is_met_by(self, grants: Iterable["Need"]) -> bool:
        return any(grant.kind is self.kind and self._is_within(grant) for grant in grants)

    def _is_within(self, grant: "Need") -> bool:
        if self.kind is Kind.FILE:
            return Path(self.name).is_relative_to(grant.name)
        if self.kind is Kind.NET and self.name in LOCALHOST and grant.name in LOCALHOST:
            return self.port == grant.port
        return self.name == grant.name and (self.port == grant.port or (not grant.port and self.port in WEB_PORTS))

    def meaning(self) -> str:
        """What granting it lets commands do. It looks at a file's kind."""
        match self.kind:
            case Kind.ENV:
                return "get this variable's value"
            case Kind.FILE:
                return "read all of this folder, secret files too" if os.path.isdir(self.name) else "read this file"
            case Kind.NET if self.is_loopback:
                return "use the server on this port of your machine"
            case Kind.NET:
                return f"exchange any data with this host{'' if self.port else ', on ports 80 and 443'}"


def address_in(host: str) -> IPv4Address | IPv6Address | None:
    """None for a name. An IPv4 address that is written as an IPv6 one comes back as IPv4."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def parse(text: str) -> Need:
    """Reads and normalises a need, without looking at any file. Raises `UsageError`."""
    kind, _, name = (part.strip() for part in text.partition(":"))
    if kind.lower() not in list(Kind) or not name or len(text) > _LONGEST or not name.isprintable():
        raise _refusal(text, _FORMS)
    need = Need(Kind(kind.lower()), name)
    if need.kind is Kind.ENV and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise _refusal(text, "Give one variable's name, without a value, as in env:DATABASE_URL")
    return _host(text, name) if need.kind is Kind.NET else need


def _host(text: str, written: str) -> Need:
    form = "Give one host's name, without a scheme, path or wildcard, as in net:example.com or net:localhost:5432"
    if not (found := _HOST_AND_PORT.fullmatch(written)):
        raise _refusal(text, form)
    host, port = found[1] or found[2], int(found[3]) if found[3] else None
    if port is not None and not 0 < port < 65536:
        raise _refusal(text, "A port is a number from 1 to 65535")
    if address := address_in(host):
        if address.is_link_local or address.is_unspecified or address.is_multicast:
            raise _refusal(text, "Link-local, multicast and unspecified addresses are never opened")
        host = str(address)
    else:
        try:
            host = host.encode("idna").decode().lower().removesuffix(".")
        except UnicodeError:
            raise _refusal(text, form) from None
        labels = host.split(".")
        # A resolver reads a name that ends in a number as an address, which is then not the one that was shown.
        if len(host) > 253 or not all(map(_LABEL.fullmatch, labels)) or re.fullmatch(r"\d+|0x[\da-f]*", labels[-1]):
            raise _refusal(text, form)
    need = Need(Kind.NET, host, port)
    if need.is_loopback and not port:
        raise _refusal(text, "A server on this machine needs its port, as in net:localhost:5432")
    return need


def written_path(need: Need, workspace: Path, settings: Settings) -> Path:
    """A file's absolute path, with its symlinks not followed."""
    home = settings.environment.get("HOME") or os.path.expanduser("~")
    return workspace / re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: home, need.name)


def resolved(need: Need, workspace: Path, settings: Settings) -> Need:
    """With a file's real path."""
    if need.kind is not Kind.FILE:
        return need
    return replace(need, name=os.path.realpath(written_path(need, workspace, settings)))


def grantable(text: str, workspace: Path, settings: Settings) -> Need:
    """The need as it is shown and stored. Raises `UsageError` for one that cannot be granted."""
    need = resolved(parse(text), workspace, settings)
    if need.kind is Kind.ENV and need.name not in without_secret_variables({**settings.environment, need.name: ""}):
        raise _refusal(text, "That variable holds Interlock's own key, which no command gets")
    if need.kind is Kind.FILE:
        path = Path(need.name)
        if path.is_relative_to(settings.home) or need.name == os.path.realpath(settings.config_file):
            raise _refusal(text, "No command may read Interlock's state folder or its settings")
        if not os.path.lexists(path):
            raise _refusal(text, f"There is no file or folder {need.name!r}")
        if path.parts[1:2] in (("proc",), ("sys",), ("dev",)) or not (os.path.isfile(path) or os.path.isdir(path)):
            raise _refusal(text, "Only ordinary files and folders can be granted, and no socket, pipe or device")
        if need.name != need.name.strip() or not need.name.isprintable():
            raise _refusal(text, f"It leads to {need.name!r}, a name that cannot be shown as it is")
    return need


def _refusal(text: str, why: str) -> UsageError:
    return UsageError(f"{text[:200]!r} cannot be granted. {why}.")
