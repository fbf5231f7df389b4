"""What the SDKs do, where that is the reason for code of our own."""

import json

import anthropic
import openai
import pytest

from interlock.model.events import MAX_EVENT_BYTES
from interlock.model.loopback import Raw

ASK = {"model": "m", "messages": [{"role": "user", "content": "go"}]}


def stream_of(**delta):
    chunk = {"id": "1", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]}
    return Raw(f"data: {json.dumps(chunk)}\n\n".encode())


@pytest.fixture
def sdk(server):
    with openai.OpenAI(api_key="x", base_url=server.url) as client:
        yield client


@pytest.fixture(params=["chat", "responses", "messages"])
def create(request, server, sdk):
    """Makes the protocol's typed call, and lists the events of its stream."""
    with anthropic.Anthropic(api_key="x", base_url=server.url.removesuffix("/v1")) as other:
        call = {
            "chat": lambda: sdk.chat.completions.create(**ASK, stream=True),
            "responses": lambda: sdk.responses.create(model="m", input="go", stream=True, store=False),
            "messages": lambda: other.messages.create(**ASK, stream=True, max_tokens=9),
        }[request.param]
        yield lambda: list(call())


@pytest.mark.parametrize(
    "answer",
    [Raw(b"<title>Sign in</title>", 200, "text/html"), Raw(b'{"content": "hi"}', 200, "application/json")],
    ids=["web page", "not streamed"],
)
def test_a_typed_stream_takes_a_document_for_an_empty_stream(server, create, answer):
    server.will(answer)
    assert create() == []


@pytest.mark.system
@pytest.mark.parametrize("create", ["chat", "messages"], indirect=True)
def test_a_typed_stream_reads_an_event_past_our_limit(server, create):
    server.will(Raw(b'event: message_stop\ndata: {"type": "message_stop"%s}\n\n' % (b" " * MAX_EVENT_BYTES)))
    assert len(create()) == 1


def test_a_typed_stream_drops_a_last_event_that_no_blank_line_follows(server, create):
    server.will(Raw(b'event: message_stop\ndata: {"type": "message_stop"}\n'))
    assert create() == []


def test_the_stream_of_chat_takes_an_event_named_error_for_a_chunk(server, sdk):
    server.will(Raw(b'event: error\ndata: {"message": "overloaded"}\n\ndata: [DONE]\n\n'))
    assert len(list(sdk.chat.completions.create(**ASK, stream=True))) == 1


def test_the_stream_helper_crashes_on_a_call_with_no_index(server, sdk):
    server.will(stream_of(role="assistant", tool_calls=[{"id": "a", "function": {"name": "f", "arguments": "{}"}}]))
    with pytest.raises((TypeError, RuntimeError, AssertionError)), sdk.chat.completions.stream(**ASK) as stream:
        stream.until_done()


def test_a_stream_that_just_stops_raises_nothing_and_is_not_retried(server, sdk):
    server.will(stream_of(content="half"))
    assert len(list(sdk.chat.completions.create(**ASK, stream=True))) == server.count == 1


def test_the_stream_does_not_say_whether_its_end_marker_came(server, sdk):
    half = stream_of(content="half")
    server.will(half, Raw(half.content + b"data: [DONE]\n\n"))
    broken, whole = (list(sdk.chat.completions.create(**ASK, stream=True)) for _ in range(2))
    assert broken == whole


def test_the_sdk_takes_a_missing_key_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    with openai.OpenAI(api_key=None, base_url=server.url) as client:
        assert client.api_key == "ambient"
