"""Reads a response's body as events.

The SDKs' streams decode Responses and Messages. They take a web page or a reply that was not streamed for an empty
stream, drop a last event that no blank line follows, and do not limit an event's size, so the body is checked first.
Chat Completions is decoded by their HTTP library: the stream of openai hides `[DONE]` and an event's name, which for
some providers are the only signs that a reply is whole or has failed. Tests: test_sdk_facts.py.
"""

import codecs
import io
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable

import httpx2

from .assembly import Assembly
from .failures import AttemptError, Kind, from_chunk, not_a_stream, too_large
from .values import parse_object

MAX_EVENT_BYTES = 32_000_000
_FIELDS = (":", "data:", "event:", "id:", "retry:")
_KEEP_ALIVE = ("", "ping", "keep-alive", "keepalive", "null")
_REQUEST = httpx2.Request("POST", "/")


Decode = Callable[[httpx2.Response, Assembly], Awaitable[None]]


async def read_events(pieces: AsyncIterator[bytes], assembly: Assembly, decode: Decode) -> None:
    """Gives `assembly` each event. The first bytes tell a stream from a document, as the content type often lies."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    texts, start = (decoder.decode(piece) async for piece in pieces), ""
    async for text in texts:
        if len(start := (start + text).lstrip()) >= max(map(len, _FIELDS)):
            break
    if start.startswith(_FIELDS):
        content, headers = _limited(start, texts, assembly), {"content-type": "text/event-stream"}
        await decode(httpx2.Response(200, headers=headers, content=content, request=_REQUEST), assembly)
    elif start:
        await _read_document(start, texts, assembly)


async def _limited(start: str, texts: AsyncIterator[str], assembly: Assembly) -> AsyncGenerator[bytes, None]:
    yield start.encode()
    events, size = 0, 0
    async for text in texts:
        piece = text.encode()
        events, size = assembly.events, len(piece) + (size if events == assembly.events else 0)
        if size > MAX_EVENT_BYTES:
            raise too_large(f"{MAX_EVENT_BYTES:,} bytes in one event")
        yield piece
    yield b"\n\n"  # some servers leave out the blank line after their last event


async def decode_chat(response: httpx2.Response, assembly: Assembly) -> None:
    async for event in httpx2.EventSource(response, None):
        if event.event == "error":
            raise from_chunk(parse_object(event.data) or {"message": event.data})
        if event.event != "ping":
            _add(event.data.strip(), assembly)


def _add(data: str, assembly: Assembly) -> None:
    if assembly.done or data in _KEEP_ALIVE:
        return
    if data == "[DONE]":
        assembly.add_done_marker()
    elif (event := parse_object(data)) is not None:
        assembly.add(event)
    elif "\n" in data:  # several events with no blank line between them
        for line in data.split("\n"):
            _add(line.strip(), assembly)
    else:
        # Skipping a chunk could leave arguments that parse but lack their middle.
        raise AttemptError(Kind.PASSING, "sent a chunk that is not JSON", said=data)


async def _read_document(start: str, texts: AsyncIterator[str], assembly: Assembly) -> None:
    content = io.StringIO()
    content.write(start)
    async for text in texts:
        content.write(text)
        if content.tell() > MAX_EVENT_BYTES:
            raise too_large(f"{MAX_EVENT_BYTES:,} bytes in one event")
    text = content.getvalue()
    document = parse_object(text)
    if document is None and text.startswith("{"):
        raise AttemptError(Kind.PASSING, "sent JSON that cannot be read")
    if document is None or not (
        {"choices", "output", "content", "error"} & document.keys() or document.get("object") == "error"
    ):
        raise not_a_stream(text)
    assembly.add(document)
    assembly.add_done_marker()
