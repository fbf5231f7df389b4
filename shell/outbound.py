"""Connects to a granted host from outside the sandbox, through the user's own proxy if there is one."""

import asyncio
import base64
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from ..domain.needs import LOCALHOST, Need, address_in
from ..domain.tasks import start_thread

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_NEXT_ADDRESS_S = 5
_LOOKUP_S = 2


class UnreachableError(Exception):
    """Its text goes to the command and the model, so it never holds the address or the login of the user's proxy."""


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    tls: bool
    login: bytes = field(repr=False)
    """A header's line, or nothing."""


def is_forbidden(address: str) -> bool:
    """Whether it is this machine's or link-local, where a grant for a host must not lead. It sends nothing."""
    found = address_in(address.partition("%")[0])
    if found is None or found.is_loopback or found.is_link_local or found.is_unspecified or found.is_multicast:
        return True
    with suppress(OSError), socket.socket(socket.AF_INET6 if found.version == 6 else socket.AF_INET) as probe:
        probe.bind((str(found), 0))  # only an address of this machine can be bound
        return True
    return False


def look_up(host: str) -> list[str]:
    """Blocks. Empty if the name does not resolve."""
    with suppress(OSError):
        return list(dict.fromkeys(str(one[4][0]) for one in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))
    return []


class Outbound:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._unknown: set[str] = set()
        """Names that only the user's proxy can resolve."""

    def _setting(self, name: str) -> str:
        return (self._environment.get(name) or self._environment.get(name.upper(), "")).strip()

    def upstream(self, target: Need, scheme: str) -> Upstream | None:
        """The user's proxy for this target."""
        if target.is_loopback or not (named := self._setting(f"{scheme}_proxy") or self._setting("all_proxy")):
            return None
        from urllib import request

        excepted = {"no": self._setting("no_proxy")}
        if request.proxy_bypass_environment(f"{target.name}:{target.port}", excepted):  # pyright: ignore
            return None
        with suppress(ValueError):
            url = urlsplit(named if "://" in named else f"http://{named}")
            if url.hostname and url.scheme in ("http", "https"):
                pair = base64.b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode())
                login = b"Proxy-Authorization: Basic %s\r\n" % pair if url.username else b""
                tls = url.scheme == "https"
                return Upstream(url.hostname, url.port or (443 if tls else 80), tls, login)
        raise UnreachableError("the user's proxy setting is not an http:// or https:// address")

    async def connect(self, target: Need, upstream: Upstream | None = None, *, tls: bool = False) -> Stream:
        """To the upstream proxy, or else to an address that was judged, so that a second lookup cannot change it."""
        if target.is_loopback:
            addresses = sorted(LOCALHOST[1:], key=target.name.__ne__) if target.name in LOCALHOST else [target.name]
            return await _first(addresses, target, tls, "nothing listens on that port of the user's machine")
        addresses = await self._addresses(target.name, patient=upstream is None)
        if target.name.endswith(".localhost") or any(map(is_forbidden, addresses)):
            raise UnreachableError(
                "it leads to the user's machine or a link-local address, which is refused. "
                "A server of the user's needs net:localhost:PORT"
            )
        if upstream:
            try:
                return await asyncio.open_connection(upstream.host, upstream.port, ssl=upstream.tls or None)
            except (OSError, UnicodeError) as error:
                raise UnreachableError("the user's own proxy cannot be reached") from error
        if not addresses:
            raise UnreachableError("its name does not resolve")
        return await _first(addresses, target, tls, "the connection failed")

    async def _addresses(self, host: str, *, patient: bool) -> list[str]:
        if address_in(host):
            return [host]
        if patient:
            return await start_thread(lambda: look_up(host))
        if host not in self._unknown:
            with suppress(TimeoutError):
                return await asyncio.wait_for(start_thread(lambda: look_up(host)), _LOOKUP_S)
            self._unknown.add(host)
        return []


async def _first(addresses: Sequence[str], target: Need, tls: bool, otherwise: str) -> Stream:
    for address in addresses:
        with suppress(OSError):
            async with asyncio.timeout(None if address == addresses[-1] else _NEXT_ADDRESS_S):
                name = target.name if tls else None
                return await asyncio.open_connection(address, target.port, ssl=tls or None, server_hostname=name)
    raise UnreachableError(otherwise)
