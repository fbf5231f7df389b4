"""Sends single requests with the openai SDK. Importing this file is slow, so `endpoint` does it late."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, Generator
from typing import Any

import httpx2
import openai

from .address import Address
from .assembly import Assembly
from .failures import CHECK_URL, AttemptError, Kind, from_response

CONNECT_S = 4.0
_USAGE_WAIT_S = 3.0
_CLOSE_WAIT_S = 0.25
_MAX_ERROR_BYTES = 64_000
_MAX_LISTING_BYTES = 16_000_000


class _StatusError(openai.OpenAIError):
    """Carries a failure out through the SDK, which wraps every other type."""

    def __init__(self, failure: AttemptError) -> None:
        self.failure = failure


class Transport:
    """Keeps connections for reuse. A failure is an `AttemptError`."""

    def __init__(self, address: Address, key: str | None) -> None:
        self._address = address
        self._headers: dict[str, str | openai.Omit] = {"Authorization": f"Bearer {key}" if key else openai.omit}
        if not address.is_openai:
            self._headers |= {"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit}
        # The SDK reads from the environment whatever it is not given.
        self._sdk = openai.AsyncOpenAI(
            api_key="unused",
            base_url=address.shown,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_S),
            http_client=_http_client(address),
        )

    async def aclose(self) -> None:
        await self._sdk.close()

    async def get(self, path: str, limit_s: float, *, with_key: bool) -> str:
        headers = self._headers if with_key else self._headers | {"Authorization": openai.omit}
        with _translated(limit_s):
            async with asyncio.timeout(limit_s):
                response = await self._sdk.get(
                    self._address.url(path), cast_to=httpx2.Response, options={"headers": headers}, stream=True
                )
                return await _read(response, _MAX_LISTING_BYTES)

    async def stream(self, body: bytes, assembly: Assembly, stall_s: float) -> None:
        """Posts `body`, and feeds the response to `assembly` until the reply is whole."""
        try:
            with _translated(stall_s):
                async with asyncio.timeout(stall_s) as deadline:
                    await self._pump(body, assembly, deadline, stall_s)
        except AttemptError as failure:
            # A connection that breaks or lingers after the reply's end has lost nothing but the usage.
            if not (assembly.whole and isinstance(failure.__cause__, TimeoutError | httpx2.RequestError)):
                raise
        assembly.end()

    async def _pump(self, body: bytes, assembly: Assembly, deadline: asyncio.Timeout, stall_s: float) -> None:
        response = await self._sdk.post(
            self._address.url("/chat/completions"),
            cast_to=httpx2.Response,
            content=body,
            options={"headers": self._headers},
            stream=True,
        )
        progress = (0, False, False)
        # Reading on past `[DONE]` to the end of the body is what lets the connection be used again.
        async with _pieces(response) as pieces:
            async for piece in pieces:
                assembly.feed(piece)
                if progress != (progress := (assembly.size, assembly.whole, assembly.done)) and not deadline.expired():
                    wait_s = _CLOSE_WAIT_S if assembly.done else _USAGE_WAIT_S if assembly.whole else stall_s
                    deadline.reschedule(asyncio.get_running_loop().time() + min(wait_s, stall_s))


def _http_client(address: Address) -> httpx2.AsyncClient:
    options: dict[str, Any] = {}
    if address.is_plain_local:
        # A proxy cannot reach this machine's loopback, and plain HTTP need not wait for certificates to load.
        options = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    try:
        return httpx2.AsyncClient(
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=30),
            event_hooks={"response": [_raise_for_status]},
            **options,
        )
    except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:
        advice = "Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE."
        raise AttemptError(Kind.FINAL, "cannot be used with these network settings", advice, str(error)) from None


async def _raise_for_status(response: httpx2.Response) -> None:
    """Runs before the SDK sees a response, because the SDK would read an error's body without a limit."""
    if not response.is_success:
        content = ""
        with contextlib.suppress(TimeoutError, httpx2.RequestError):
            async with asyncio.timeout(CONNECT_S):
                content = await _read(response, _MAX_ERROR_BYTES)
        raise _StatusError(from_response(response.status_code, response.headers, content))


@contextlib.asynccontextmanager
async def _pieces(response: httpx2.Response) -> AsyncGenerator[AsyncGenerator[bytes, None], None]:
    try:
        async with contextlib.aclosing(response.aiter_bytes()) as pieces:
            yield pieces
    finally:
        await response.aclose()


async def _read(response: httpx2.Response, limit: int) -> str:
    content = bytearray()
    async with _pieces(response) as pieces:
        async for piece in pieces:
            content += piece
            if len(content) >= limit:
                break
    return content[:limit].decode(errors="replace")


@contextlib.contextmanager
def _translated(limit_s: float) -> Generator[None]:
    try:
        yield
    except _StatusError as error:
        raise error.failure from None
    except TimeoutError as error:
        advice = "Try again; for a slow model, raise INTERLOCK_STALL_S."
        raise AttemptError(Kind.PASSING, f"made no progress for {limit_s:g} s", advice) from error
    except httpx2.InvalidURL as error:
        raise AttemptError(Kind.FINAL, "is not a usable address", CHECK_URL, str(error)) from None
    except (openai.APIConnectionError, httpx2.RequestError, ssl.SSLError) as error:
        raise _connection_failure(error) from error


def _connection_failure(error: BaseException) -> AttemptError:
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    said = next((str(link) for link in reversed(chain) if isinstance(link, Exception) and str(link)), "")
    if any(isinstance(link, ssl.SSLCertVerificationError) for link in chain):
        advice = "Check the URL; for a private certificate authority, set SSL_CERT_FILE."
        return AttemptError(Kind.FINAL, "has a certificate that cannot be verified", advice, said)
    advice = f"Is the server running? {CHECK_URL}"
    if any(isinstance(link, httpx2.ConnectTimeout) for link in chain):
        return AttemptError(Kind.UNREACHABLE, f"accepted no connection in {CONNECT_S:g} s", advice)
    if any(isinstance(link, httpx2.ConnectError | httpx2.ProxyError) for link in chain):
        return AttemptError(Kind.UNREACHABLE, "cannot be reached", advice, said)
    return AttemptError(Kind.PASSING, "broke the connection", said=said)
