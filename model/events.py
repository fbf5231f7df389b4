"""Reads a response's body as events.

The decoder is that of the SDKs' HTTP library, since their typed streams lose what a reply needs. That of openai hides
`[DONE]`, which for some providers is the only sign that a reply is whole. That of anthropic skips events with no name.
Neither limits an event's size, and both take a web page or a reply that was not streamed for an empty stream.
"""

import codecs
import io
from collections.abc import AsyncGenerator, AsyncIterator

import httpx2

from .assembly import Assembly
from .failures import AttemptError, Kind, from_chunk, not_a_stream, too_large
from .values import parse_object

MAX_EVENT_BYTES = 32_000_000
_FIELDS = (":", "data:", "event:", "id:", "retry:")
_KEEP_ALIVE = ("", "ping", "keep-alive", "keepalive", "null")
_REQUEST = httpx2.Request("POST", "/")


async def read_events(pieces: AsyncIterator[bytes], assembly: Assembly) -> None:
    """Gives `assembly` each event. The first bytes tell a stream from a document, as the content type often lies."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    texts, start = (decoder.decode(piece) async for piece in pieces), ""
    async for text in texts:
        if len(start := (start + text).lstrip()) >= max(map(len, _FIELDS)):
            break
    if start.startswith(_FIELDS):
        await _read_stream(start, texts, assembly)
    elif start:
        await _read_document(start, texts, assembly)


async def _read_stream(start: str, texts: AsyncIterator[str], assembly: Assembly) -> None:
    async def content() -> AsyncGenerator[bytes, None]:
        yield start.encode()
        async for text in texts:
            yield text.encode()
        yield b"\n\n"  # some servers leave out the blank line after their last event

    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content(), request=_REQUEST)
    try:
        async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
            if event.event == "error":
                raise from_chunk(parse_object(event.data) or {"message": event.data})
            if event.event != "ping":
                _add(event.data.strip(), assembly)
    except httpx2.SSEError:
        raise too_large(f"{MAX_EVENT_BYTES:,} bytes in one event") from None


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
