"""Sends single requests with either SDK's typed call.

The fields go in as `extra_body`, which takes the user's own fields too.
"""

import asyncio
import contextlib
import json
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import httpx2
from pydantic_core import to_json

from ..domain.advice import Advised
from ..domain.states import Api
from .address import Address
from .assembly import Assembly
from .events import decode_chat, read_events
from .failures import CHECK_URL, AttemptError, Kind, from_chunk, from_response
from .history import Request
from .values import Json, as_object

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

CONNECT_S = 4.0
TIMEOUT = httpx2.Timeout(None, connect=CONNECT_S)
_USAGE_WAIT_S = 3.0
_CLOSE_WAIT_S = 0.25
_MAX_ERROR_BYTES = 64_000
_MAX_LISTING_BYTES = 16_000_000


@dataclass(frozen=True)
class Transport:
    """Keeps connections for reuse. A failure is an `AttemptError`."""

    address: Address
    sdk: Any
    """The module `openai` or `anthropic`."""
    client: "AsyncOpenAI | AsyncAnthropic"
    headers: dict[str, Any]

    async def aclose(self) -> None:
        await self.client.close()

    async def listing(self, model: str | None, limit_s: float) -> str:
        """The JSON of all models or of one. It is read here, because the SDKs would read it without a limit."""
        models = self.client.models.with_streaming_response
        options: dict[str, Any] = {"extra_headers": self.headers, "extra_query": self.address.query}
        request = models.retrieve(model, **options) if model else models.list(**options)
        with _translated(self.sdk, lambda: limit_s):
            async with asyncio.timeout(limit_s), request as response:
                return await _read(response.http_response, _MAX_LISTING_BYTES)

    async def stream(self, api: Api, request: Request, assembly: Assembly, stall_s: float) -> None:
        """Sends `request`, and gives the response's events to `assembly`."""
        response, decode = None, decode_chat if api is Api.CHAT else self._decode
        try:
            with _translated(self.sdk, lambda: stall_s * assembly.patience):
                async with asyncio.timeout(stall_s * assembly.patience) as deadline:
                    response = await self._create(api, request)
                    # Reading on to the end of the body is what lets the connection be used again.
                    async with _pieces(response) as pieces:
                        await read_events(_timed(pieces, assembly, deadline, stall_s), assembly, decode)
        except AttemptError as failure:
            if response is not None:
                failure.heed(response.headers)
            # A connection that breaks or lingers after the reply's end has lost nothing but the usage.
            broke = isinstance(failure.__cause__, (TimeoutError, httpx2.RequestError, self.sdk.APIConnectionError))
            if not (assembly.whole and broke):
                raise

    async def _create(self, api: Api, request: Request) -> httpx2.Response:
        headers, body = dict(self.headers), request.body
        if request.betas:
            name = next((name for name in headers if name.lower() == "anthropic-beta"), "anthropic-beta")
            own = [headers[name]] if isinstance(headers.get(name), str) else []
            headers[name] = ",".join([*own, *request.betas])
        options: dict[str, Any] = {"extra_body": body, "extra_headers": headers, "extra_query": self.address.query}
        # The user's extra fields may have removed even these.
        model, limit = body.get("model", self.sdk.omit), body.get("max_tokens", self.sdk.omit)
        openai, anthropic = cast("AsyncOpenAI", self.client), cast("AsyncAnthropic", self.client)
        match api:
            case Api.CHAT:
                stream = await openai.chat.completions.create(model=model, messages=(), stream=True, **options)
            case Api.RESPONSES:
                stream = await openai.responses.create(model=model, stream=True, **options)
            case Api.MESSAGES:
                stream = await anthropic.messages.create(
                    model=model, messages=(), max_tokens=limit, stream=True, **options
                )
        return stream.response

    async def _decode(self, response: httpx2.Response, assembly: Assembly) -> None:
        """Reads the SDK's stream as plain JSON, since what a provider sent has to go back to it unchanged."""
        try:
            async with self.sdk.AsyncStream(cast_to=object, response=response, client=self.client) as events:
                async for event in events:
                    if not assembly.done:
                        assembly.add(as_object(event))
        except self.sdk.APIConnectionError:
            raise
        except self.sdk.APIError as error:
            body = getattr(error, "body", None)
            raise from_chunk(as_object(body) or {"message": body}) from None
        except (json.JSONDecodeError, RecursionError) as error:
            if not assembly.done:
                raise AttemptError(Kind.PASSING, "sent a chunk that is not JSON", said=str(error)) from None


async def _timed(
    pieces: AsyncGenerator[bytes, None], assembly: Assembly, deadline: asyncio.Timeout, stall_s: float
) -> AsyncGenerator[bytes, None]:
    """Passes `pieces` on, and moves the deadline after each one that brought the reply forward."""
    progress = (0, assembly.patience, False, False)
    async for piece in pieces:
        yield piece
        before, progress = progress, (assembly.size, assembly.patience, assembly.whole, assembly.done)
        if progress != before and not deadline.expired():
            wait_s = stall_s * assembly.patience
            if assembly.whole:
                wait_s = min(stall_s, _CLOSE_WAIT_S if assembly.done else _USAGE_WAIT_S)
            deadline.reschedule(asyncio.get_running_loop().time() + wait_s)


def connect(sdk: Any, address: Address, key: str, extra_headers: dict[str, str]) -> Transport:
    """Makes a client of `openai` or `anthropic`. What that SDK reads from the environment goes only to its own host."""
    bearer = f"Bearer {key}" if key else sdk.omit
    if sdk.__name__ == "anthropic":
        make = partial(sdk.AsyncAnthropic, base_url=address.base.removesuffix("/v1"), open_telemetry=False)
        # Some servers that copy the protocol read only `x-api-key`.
        foreign = dict.fromkeys(headers_named_in("ANTHROPIC_CUSTOM_HEADERS"), sdk.omit) | {"x-api-key": key or sdk.omit}
        headers: dict[str, Any] = {} if address.is_anthropic else foreign
        headers |= {"anthropic-version": "2023-06-01", "authorization": bearer}
    else:
        make = partial(sdk.AsyncOpenAI, base_url=address.base)
        ambient = {"openai-organization", "openai-project", *headers_named_in("OPENAI_CUSTOM_HEADERS")}
        headers = {} if address.is_openai else dict.fromkeys(ambient - {"authorization"}, sdk.omit)
        headers["Authorization"] = bearer
    http = http_client(address)
    client = make(api_key=key or "unused", max_retries=0, timeout=TIMEOUT, http_client=http)
    client.post = partial(_post_encoded, sdk, client.post)
    return Transport(address, sdk, client, headers | extra_headers)


async def _post_encoded(sdk: Any, post: Any, path: str, *, body: Json, options: Json, **more: Any) -> Any:
    """Encodes a typed call's body with pydantic. An SDK would take several times as long over a long history."""
    given = {name: value for name, value in body.items() if not isinstance(value, sdk.Omit | sdk.NotGiven)}
    return await post(path, content=to_json(given | options.pop("extra_json", {})), options=options, **more)


def headers_named_in(variable: str) -> list[str]:
    """The headers that an SDK adds from this environment variable, in lower case."""
    return [line.partition(":")[0].strip().lower() for line in os.environ.get(variable, "").split("\n") if ":" in line]


def http_client(address: Address) -> httpx2.AsyncClient:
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
        raise from_response(response.status_code, response.headers, content)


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
def _translated(sdk: Any, limit_s: Callable[[], float]) -> Generator[None]:
    try:
        yield
    except TimeoutError as error:
        advice = "Try again; for a slow model, raise INTERLOCK_STALL_S."
        raise AttemptError(Kind.STALLED, f"made no progress for {limit_s():g} s", advice) from error
    except httpx2.InvalidURL as error:
        raise AttemptError(Kind.FINAL, "is not a usable address", CHECK_URL, str(error)) from None
    except (sdk.APIConnectionError, httpx2.RequestError, ssl.SSLError) as error:
        raise _connection_failure(error) from error


def _connection_failure(error: BaseException) -> AttemptError:
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    if refusal := next((link for link in chain if isinstance(link, AttemptError)), None):
        return replace(refusal)  # from `_raise_for_status`, wrapped by the SDK
    said = next((str(link) for link in reversed(chain) if isinstance(link, Exception) and str(link)), "")
    if any(isinstance(link, ssl.SSLCertVerificationError) for link in chain):
        advice = "Check the URL; for a private certificate authority, set SSL_CERT_FILE."
        return AttemptError(Kind.FINAL, "has a certificate that cannot be verified", advice, said)
    advice = Advised(f"Is the server running? {CHECK_URL.cause}", *CHECK_URL.advice)
    if any(isinstance(link, httpx2.ConnectTimeout) for link in chain):
        return AttemptError(Kind.UNREACHABLE, f"accepted no connection in {CONNECT_S:g} s", advice)
    if any(isinstance(link, httpx2.ConnectError | httpx2.ProxyError) for link in chain):
        return AttemptError(Kind.UNREACHABLE, "cannot be reached", advice, said)
    return AttemptError(Kind.PASSING, "broke the connection", said=said)
