import asyncio
import contextlib
import json
import re
import socket
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

from interlock.domain.errors import ContextOverflowError, ModelError, UsageError
from interlock.domain.messages import AssistantMessage, Listener, Prompt, Reply, Usage, UserMessage
from interlock.domain.states import Api
from interlock.model.failures import AttemptError, Backoff, Kind, retry_after
from interlock.model.loopback import Failure, Held, Raw, ScriptedEndpoint
from interlock.model.scripted import call, calls, say

KEY = "sk-test-0123456789"
PROMPT = Prompt("system", [UserMessage("go")])
NOW = {"Retry-After": "0"}
TEXT = b'data: {"choices":[{"delta":{"content":"hi"}}]}\n\n'
STOP = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n'
DONE = b"data: [DONE]\n\n"
STARTS = {
    Api.RESPONSES: b'data: {"type":"response.output_text.delta","delta":"hi"}\n\n',
    Api.MESSAGES: b'event: content_block_start\ndata: {"type":"content_block_start","content_block":{"text":"hi"}}\n\n',
}
PAGE = b"<!doctype html><title>Sign in</title>" + b"<p>filler</p>" * 9000


async def failure_of(endpoint):
    with pytest.raises(ModelError) as caught:
        await endpoint.reply(PROMPT, Listener())
    assert len(str(caught.value)) < 600 and str(caught.value).isprintable()
    return caught.value


@contextlib.asynccontextmanager
async def chunked(start, *, then=None, repeat=None):
    """A server that sends `start`, then ends the body, breaks it off, or repeats something. Lists its connections."""
    connections = []

    async def serve(reader, writer):
        connections.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(start), start))
                while repeat:
                    writer.write(b"%x\r\n%s\r\n" % (len(repeat), repeat))
                    await writer.drain()
                    await asyncio.sleep(0.01)
                if then != "end":
                    return
                writer.write(b"0\r\n\r\n")

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
        yield f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}/v1", connections
        await asyncio.gather(*connections)


async def test_a_reply_arrives_with_its_calls_and_usage(server, connect):
    server.will(Reply("hi", (call("read", path="é"),), Usage(1, 10, 4, 3)))
    reply = await connect(base_url=f"{server.url}/?api-version=1").reply(PROMPT, Listener())
    assert (reply.text, json.loads(reply.calls[0].arguments), reply.usage) == ("hi", {"path": "é"}, Usage(1, 10, 4, 3))
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "step",
    [
        *(Failure(status, headers=NOW) for status in (408, 409, 429, 500, 503, 529)),
        Raw(TEXT),
        Raw(TEXT + b'data: {"error":{"message":"overloaded"}}\n\n' + DONE),
        Raw(TEXT + b"event: error\ndata: overloaded\n\n" + DONE),
        Raw(TEXT + STOP.replace(b"stop", b"error") + DONE),
        say(" "),
    ],
)
async def test_a_passing_failure_is_retried_and_announced(server, connect, step):
    server.will(step, say("ok"))
    seen = []
    listener = Listener(admit=lambda: seen.append("admit"), retrying=lambda attempt, *_: seen.append(attempt))
    reply = await connect().reply(PROMPT, listener)
    assert (reply.text, reply.usage.requests, seen) == ("ok", 1, ["admit", 2, "admit"])
    assert server.requests[0] == server.requests[1]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Failure(401, f"wrong key {KEY}"), "wrong key [hidden]. Check OPENAI_API_KEY"),
        (Failure(403, "x" * 290 + KEY), "A note."),
        (Failure(404, "no model m"), "Check the model's name"),
        (Failure(404, "no such path"), "add `--api PROTOCOL`"),
        (Raw(b'data: {"type":"message_start"}\n\n'), "another protocol. It may speak chat"),
        (Failure(400, "'reasoning_effort' does not support 'max'"), "add --effort default"),
        (Failure(400, '"m" does not support thinking'), "--effort default"),
        (Failure(400, "m does not support tools"), "Choose a model that supports tool calls"),
        (Failure(404, "No endpoints found that support tool use."), "Choose a model that supports tool calls"),
        (Failure(500, "tools param requires --jinja flag"), "turn them on in the server"),
        (Failure(400, '"thinking.type" must be "adaptive"'), "cannot turn its thinking off"),
        (Failure(400, "The model m has been shut down"), "add --model NAME"),
        (Failure(400, "Missing required parameter: 'input'."), "add --api"),
        (Failure(400, "Invalid 'tools[3].description': string too long"), "refused the request (HTTP 400)"),
        (Failure(400, "E1042"), "INTERLOCK_CONTEXT_TOKENS"),
        (Failure(429, "Please try again in 7m12.5s."), "432 s, over the limit of 120 s"),
        (Failure(400, "bad\x1b[2J\nthing " * 999), "refused the request"),
        (Failure(429, headers={"Retry-After": "3600"}), "3,600 s, over the limit of 120 s"),
        (Raw(b'{"error":{"message":"no","code":"insufficient_quota"}}', 429), "billing"),
        (Raw(PAGE, 200, "text/html"), "a web page in place of a model's reply: Sign in. Check OPENAI_BASE_URL"),
        (Raw(PAGE, 404, "text/html"), "(HTTP 404): Sign in. Check"),
        (Raw(b"It works", 200, "text/plain"), "add --base-url"),
        (Raw(b'{"status":"ok"}', 200, "application/json"), "add --base-url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_lasting_failure_gets_one_request_and_one_short_message(server, connect, step, words):
    server.will(step)
    error = await failure_of(connect(key_note="A note."))
    assert words in str(error) and "sk-test" not in str(error) and type(error) is ModelError
    assert server.count == 1


@pytest.mark.parametrize("maker", ["OPENAI", "ANTHROPIC"])
async def test_advice_names_the_variable_that_chose_the_endpoint_whatever_the_protocol(server, connect, maker):
    server.will(Failure(404, "no such path"))
    assert f"{maker}_BASE_URL" in str(await failure_of(connect(api="messages", key_name=f"{maker}_API_KEY")))


async def test_retries_run_out(server, connect):
    server.will(Failure(500, headers=NOW), say(""))
    assert "empty reply. Gave up after 2 attempts" in str(await failure_of(connect(attempts=2)))


@pytest.mark.parametrize(
    "step",
    [
        Failure(400, "This model's maximum context length is 8192 tokens."),
        Failure(400, "Your input exceeds the context window of this model."),
        Failure(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        Failure(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        Failure(500, "Context size has been exceeded."),
        Failure(400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        Failure(500, "the input length exceeds the context length"),
        Raw(b'[{"error":{"message":"The input token count (9) exceeds the maximum allowed (8)."}}]', 400),
        Failure(429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 50000."),
        Failure(422, "`inputs` tokens + `max_new` must be <= 8193. Given: 9000 `inputs` tokens"),
        Failure(400, "Range of input length should be [1, 30720]"),
        Failure(400, "This conversation does not fit: it is 900 tokens over the limit"),
        Failure(400, "Please reduce your prompt; or completion length."),
        Failure(400, "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)"),
        Failure(400, "total message size 5000000 exceeds limit 2097152"),
        Failure(400, "The messages and tools have too many tokens"),
        Raw(b"<title>Too large</title>", 413),
        Raw(b'data: {"error":{"message":"no","code":"context_length_exceeded"}}\n\n'),
    ],
)
async def test_an_overflow_has_its_own_error(server, connect, step):
    server.will(step)
    assert isinstance(await failure_of(connect()), ContextOverflowError) and server.count == 1


async def test_refused_optional_fields_are_dropped_for_good(server, connect):
    endpoint = connect(attempts=1)
    said = AssistantMessage("a", extras={"reasoning_content": "hm"}, origin=endpoint.origin)
    prompt = Prompt("", [UserMessage("go"), said, UserMessage("on")])
    server.will(Failure(422, "stream_options?"), Failure(400, "reasoning_content is unsupported"), say("a"), say("b"))
    assert [(await endpoint.reply(prompt, Listener())).text for _ in "ab"] == ["a", "b"]
    carried = [("stream_options" in body, "reasoning_content" in body["messages"][1]) for body in server.requests]
    assert carried == [(True, True), (False, True), (False, False), (False, False)]


async def test_no_attempt_starts_once_admit_refuses(server, connect):
    refusal = TimeoutError("stopped")

    def admit():
        if server.count:
            raise refusal

    server.will(Failure(500, headers=NOW))
    with pytest.raises(TimeoutError) as caught:
        await connect().reply(PROMPT, Listener(admit=admit))
    assert caught.value is refusal and server.count == 1


async def test_a_cancel_closes_the_connection(server, connect):
    server.will(held := Held(say("late")))
    task = asyncio.create_task(connect().reply(PROMPT, Listener()))
    await asyncio.to_thread(server.wait_for_requests, 1)
    task.cancel()
    assert await asyncio.to_thread(held.hung_up.wait, 30) and task.cancelled()


async def test_a_cancel_in_mid_stream_closes_the_connection(connect):
    async with chunked(TEXT, repeat=TEXT) as (url, connections):
        task = asyncio.create_task(connect(base_url=url).reply(PROMPT, Listener(text=lambda _: task.cancel())))
        await asyncio.wait([task])
    assert task.cancelled() and connections[0].done()


@pytest.mark.parametrize("api", STARTS)
async def test_an_sdks_stream_is_closed_by_a_cancel_and_by_a_stall(connect, api):
    async with chunked(STARTS[api], repeat=b"event: ping\ndata: {}\n\n") as (url, connections):
        endpoint = connect(base_url=url, api=api, stall_s=0.3, attempts=1)
        task = asyncio.create_task(endpoint.reply(PROMPT, Listener(text=lambda _: task.cancel())))
        await asyncio.wait([task])
        assert "no progress for 0.3 s" in str(await failure_of(endpoint))
    assert task.cancelled()
    assert [connection.done() for connection in connections] == [True, True]


@pytest.mark.parametrize("keep_alive", [b": wait\n\n", b'data: {"choices":[{"delta":{"content":""}}]}\n\n'])
async def test_keep_alives_do_not_hold_a_request(connect, keep_alive):
    async with chunked(TEXT, repeat=keep_alive) as (url, _):
        assert "INTERLOCK_STALL_S" in str(await failure_of(connect(base_url=url, stall_s=0.3, attempts=1)))


async def test_a_broken_connection_is_retried(connect):
    async with chunked(TEXT) as (url, connections):
        assert "broke the connection" in str(await failure_of(connect(base_url=url, attempts=2)))
    assert len(connections) == 2


@pytest.mark.parametrize(("end", "repeat"), [(STOP, None), (DONE, b":\n")])
async def test_a_whole_reply_survives_a_connection_that_breaks_or_lingers(connect, end, repeat):
    async with chunked(TEXT + end, repeat=repeat) as (url, _):
        assert (await connect(base_url=url, attempts=1).reply(PROMPT, Listener())).text == "hi"


async def test_requests_share_a_connection(connect):
    async with chunked(TEXT + DONE, then="end") as (url, connections):
        endpoint = connect(base_url=url)
        for _ in range(3):
            await endpoint.reply(PROMPT, Listener())
        await endpoint.aclose()
    assert len(connections) == 1


async def test_a_dead_endpoint_is_named_without_its_password(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        error = await failure_of(connect(base_url=f"http://me:secret@{place}/v1", attempts=2))
    assert f"http://{place}/v1 cannot be reached" in str(error) and "secret" not in str(error)


@pytest.mark.parametrize("took_s", [0, 1, 4])
def test_an_unreachable_endpoint_gets_ten_seconds_in_all(took_s):
    backoff, delays = Backoff(99), []
    while (delay := backoff.delay_after(AttemptError(Kind.UNREACHABLE, ""), took_s)) is not None:
        delays.append(delay)
    assert 0.4 <= delays[0] <= 0.5 and sum(delays) + took_s * (len(delays) + 1) <= 10


def test_retry_after_is_read_in_each_form():
    assert retry_after({"retry-after": "2"}) == retry_after({"retry-after-ms": "2000", "retry-after": "9"}) == 2
    assert retry_after({"retry-after": formatdate(time.time() + 86400, usegmt=True)}) == pytest.approx(86400, rel=0.01)
    assert [retry_after({"retry-after": value}) for value in ("soon", "nan", "-1")] == [None] * 3


async def test_a_redirect_is_not_followed(server, connect):
    with ScriptedEndpoint(say("elsewhere")) as other:
        server.will(Failure(307, headers={"Location": f"{other.url}/chat/completions"}))
        assert other.url in str(await failure_of(connect())) and other.count == 0


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("api", Api)
async def test_no_key_header_or_address_comes_from_the_environment(server, connect, monkeypatch, api, key):
    with ScriptedEndpoint() as other:
        for maker in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{maker}_BASE_URL", other.url)
            for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID", "WORKSPACE_ID"):
                monkeypatch.setenv(f"{maker}_{name}", "ambient")
            lines = (f"{name}: ambient" for name in ("Authorization", "X-Api-Key", "X-Gateway", "X-Mine"))
            monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "\n".join(lines))
        server.will(calls(call("read")))
        await connect(key=key, api=api, extra_headers={"X-Mine": "mine"}).reply(PROMPT, Listener())
        assert "ambient" not in str(server.headers[0])
        assert server.headers[0].get("authorization") == (key and f"Bearer {key}")
        assert server.headers[0]["x-mine"] == "mine"
        assert connect(base_url=None).origin == "https://api.openai.com/v1 m"


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("spelled", [str.lower, str.title])
async def test_an_extra_header_replaces_the_keys_however_it_is_spelled(server, connect, api, key, spelled):
    server.will(say("ok"))
    headers = {spelled("authorization"): "Basic mine", spelled("x-api-key"): "mine"}
    await connect(key=key, api=api, extra_headers=headers).reply(PROMPT, Listener())
    assert (server.headers[0]["authorization"], server.headers[0]["x-api-key"]) == ("Basic mine", "mine")


@pytest.mark.parametrize("bad", [{"base_url": "localhost:1"}, {"base_url": "http://[x"}, {"key": "a\nb"}, {"key": "é"}])
async def test_an_unusable_url_or_key_is_wrong_usage(connect, bad):
    with pytest.raises(UsageError, match="OPENAI_"):
        connect(**bad)


@pytest.mark.parametrize("api", Api)
async def test_check_succeeds_only_if_the_model_calls_a_tool(server, connect, api):
    server.will(calls(call("ping")), say("OK"), Failure(401), Failure(404))
    server.models = ["mm"]
    endpoint = connect(api=api)
    assert await endpoint.check() == f"{server.url} answered over {api}, and m called a tool"
    for words in ("supports tool calls", "OPENAI_API_KEY", "such as mm"):
        with pytest.raises(ModelError, match=words):
            await endpoint.check()


@pytest.mark.system
@pytest.mark.parametrize(("api", "loaded"), [("responses", "openai"), ("messages", "anthropic")])
def test_only_the_sdk_in_use_is_imported_and_only_on_demand(tmp_path, api, loaded):
    program = (
        "import sys; from interlock.model import endpoint, loopback, scripted;"
        "show = lambda: print(*{'openai', 'anthropic', 'httpx2'} & set(sys.modules) or ['none']);"
        f"made = endpoint.Endpoint('m', base_url=None, key=None, api='{api}'); show();"
        "endpoint.load_sdk(made.api); show()"
    )
    before, after = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).splitlines()
    assert (before, set(after.split())) == ("none", {loaded, "httpx2"})


def test_the_openai_sdk_never_meets_a_half_imported_httpx(tmp_path):
    program = "import sys, interlock.model.endpoint as e; e.load_sdk(e.Api.CHAT);"
    program += "print(sys.modules['httpx'].Timeout.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "Timeout\n"
