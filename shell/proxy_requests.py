"""Reads and rewrites the HTTP that a proxy gets. Anything malformed raises `ValueError`."""

import asyncio
import re
from dataclasses import dataclass

from ..domain import needs
from ..domain.errors import UsageError

CHUNK = 1 << 16
_REQUEST = re.compile(
    rb"(?:CONNECT ([!-~]+)|([A-Z-]+) (https?)://(?:[^\s/?#@]*@)?([^\s/?#@]+)([/?][!-~\x80-\xff]*)?) (HTTP/1\.[01])"
)
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n\0]*)")
_OF_ONE_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade")


@dataclass(frozen=True)
class ProxyRequest:
    target: needs.Need
    scheme: str
    method: bytes | None
    """None for CONNECT."""
    path: bytes
    version: bytes
    headers: list[bytes]
    length: int | None
    """Of the body. None if it comes in chunks."""

    def head(self, login: bytes | None) -> bytes:
        """As it is sent on: to the host, or with a `login`, which may be empty, to another proxy."""
        host = str(self.target).removeprefix("net:").encode()
        if self.method is None:
            return b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (host, host, login or b"")
        host = host.removesuffix(b":443" if self.scheme == "https" else b":80")
        where = self.path if login is None else b"%s://%s%s" % (self.scheme.encode(), host, self.path)
        lines = [b"%s %s %s" % (self.method, where, self.version), b"Host: " + host, *self.headers]
        return b"\r\n".join(lines) + b"\r\n%sConnection: close\r\n\r\n" % (login or b"")


async def read_head(reader: asyncio.StreamReader) -> list[bytes]:
    try:
        return (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
    except asyncio.LimitOverrunError as error:
        raise ValueError("the headers are too long") from error


def status_of(head: list[bytes]) -> int:
    return int(head[0].partition(b" ")[2][:3])


async def read_request(reader: asyncio.StreamReader) -> ProxyRequest:
    first, *lines = await read_head(reader)
    fields = [(found[1].lower(), found[2].strip(), line) for line in lines if (found := _HEADER.fullmatch(line))]
    if not (request := _REQUEST.fullmatch(first)) or len(fields) != len(lines):
        raise ValueError("it takes CONNECT, or a request with a whole URL")
    tunnel, method, scheme, authority, path, version = request.groups()
    host = (tunnel or authority).decode()
    try:
        target = needs.parse(
            f"net:{host}" + ("" if re.search(r":\d+$", host) else ":80" if scheme == b"http" else ":443")
        )
    except UsageError as error:
        raise ValueError(str(error)) from error
    length = 0
    match [(name, value.lower()) for name, value, _ in fields if name in (b"content-length", b"transfer-encoding")]:
        case []:
            pass
        case [(b"content-length", value)] if value.isdigit():
            length = int(value)
        case [(b"transfer-encoding", b"chunked")] if version == b"HTTP/1.1":
            length = None
        case _:
            raise ValueError("the length of the body is unclear")
    return ProxyRequest(
        target=target,
        scheme=scheme.decode() if scheme else "http" if target.port == 80 else "https",
        method=method,
        path=b"/" + (path or b"").removeprefix(b"/"),
        version=version,
        headers=[line for name, _, line in fields if name not in (b"host", *_OF_ONE_HOP)],
        length=length,
    )


async def send_body(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, length: int | None) -> None:
    """Sends one body and no more: a second request could name another host to the user's proxy."""
    if length is not None:
        while length:
            writer.write(data := await reader.read(min(length, CHUNK)) or await reader.readexactly(1))
            await writer.drain()
            length -= len(data)
        return
    while True:
        if not (size := re.fullmatch(rb"([0-9a-fA-F]{1,15})(;.*)?\r\n", await reader.readline())):
            raise ValueError("a chunk has no size")
        if not (length := int(size[1], 16)):
            writer.write(b"0\r\n\r\n")
            return
        writer.write(b"%x\r\n" % length)
        await send_body(reader, writer, length)
        await reader.readexactly(2)
        writer.write(b"\r\n")


def closing(head: list[bytes]) -> bytes:
    """A response's head that tells the client to use a new connection for its next request."""
    kept = [line for line in head if line.partition(b":")[0].lower() not in _OF_ONE_HOP]
    return b"\r\n".join([*kept, *[b"Connection: close"] * (status_of(head) >= 200), b"", b""])


def refusal(status: str, text: str) -> bytes:
    body = f"Interlock: {text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"{head}\r\n\r\n".encode() + body
