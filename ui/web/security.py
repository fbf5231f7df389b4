"""Checks each request's host, origin, token and size. The API can run commands, so this comes before all routing."""

import asyncio
import re
import secrets
from collections.abc import Collection
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...workspace import images
from .replies import refusal
from .service import Service

MAX_BODY = 4 << 20
_LINGER_S = 5.0
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
"""With any port, since an SSH tunnel may use another. No other site can make a browser send one of these names."""
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_TOO_LARGE = f"The body is larger than {MAX_BODY >> 20} MiB. Put long text in a file, and name that file."
_LIMITS = {"/api/images": (images.MAX_BYTES, f"The image {images.TOO_LARGE}")}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, service: Service, token: str, public: Collection[str]) -> None:
        """`public` are the paths of the page's own files, which hold nothing of the user's."""
        self._app, self._service, self._token, self._public = app, service, token.encode(), public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if refused := self._refusal(scope):
            return await _refuse(refused, receive, send_guarded)
        limit, too_large = _LIMITS.get(scope["path"], (MAX_BODY, _TOO_LARGE))
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            return await _refuse(refusal(413, too_large), receive, send_guarded)
        body = await _body(receive, limit)
        if body is None:
            return None
        if len(body) > limit:
            return await _refuse(refusal(413, too_large), receive, send_guarded)
        if self._service.closing:
            return await refusal(503, "The server is closing, so nothing was done.")(scope, receive, send_guarded)
        MutableHeaders(scope=scope)["content-type"] = "application/json"  # `curl -d` calls it a form
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not _LOOPBACK.fullmatch(host):
            return refusal(403, "The Host header must name 127.0.0.1 or localhost. Use the link that was printed.")
        if any(origin.lower() != f"http://{host}" for origin in headers.getlist("origin")):
            return refusal(403, "Requests from other sites are refused: the Origin header must be this server's.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        signed_in = scheme.lower() == "bearer" and secrets.compare_digest(token.strip().encode(), self._token)
        if not signed_in and not (scope["method"] in ("GET", "HEAD") and scope["path"] in self._public):
            text = "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, as `interlock serve` printed it."
            return refusal(401, text, headers={"www-authenticate": "Bearer"})
        return None


async def _body(receive: Receive, limit: int) -> bytes | None:
    """Reads no further than just past the limit. None if the client left before its end."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > limit or not message.get("more_body"):
            return bytes(body)
    return None


async def _refuse(response: Response, receive: Receive, send: Send) -> None:
    """Answers at once, then drops what still comes: closing on a client in mid-send would lose it the answer."""
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_S):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})
