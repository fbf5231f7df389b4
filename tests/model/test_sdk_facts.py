"""What the SDKs do, where that is the reason for code of our own."""

import json
import subprocess
import sys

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
            "chat": lambda history: sdk.chat.completions.create(model="m", messages=history, stream=True),
            "responses": lambda history: sdk.responses.create(model="m", input=history, stream=True, store=False),
            "messages": lambda history: other.messages.create(model="m", messages=history, stream=True, max_tokens=9),
        }[request.param]
        yield lambda history=ASK["messages"]: list(call(history))


def test_a_typed_call_takes_no_history_that_is_already_encoded(create):
    with pytest.raises(TypeError, match="not JSON serializable"):
        create([json.dumps(ASK["messages"][0]).encode()])


@pytest.mark.system
def test_the_typed_call_of_responses_needs_imports_that_the_sdk_puts_off(tmp_path):
    program = (
        "import sys, openai; client = openai.AsyncOpenAI(api_key='x');"
        "show = lambda: print('openai.lib.streaming.responses' in sys.modules);"
        "client.models.with_streaming_response; show(); client.responses; show()"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "False\nTrue\n"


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


@pytest.mark.parametrize("create", ["messages"], indirect=True)
def test_the_typed_stream_of_messages_skips_an_event_with_no_name(server, create):
    event = b'data: {"type": "message_stop"}\n\n'
    server.will(Raw(event + b"event: message_stop\n" + event))
    assert len(create()) == 1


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
