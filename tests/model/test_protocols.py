"""What goes over each protocol, and what happens when an endpoint refuses it."""

import asyncio
import contextlib
import io
import json
from dataclasses import replace

import pytest
from PIL import Image as Pillow

from interlock.domain.errors import ModelError, SafetyStopError, UsageError
from interlock.domain.messages import (
    AnsweredCall,
    AssistantMessage,
    Image,
    Listener,
    Prompt,
    Reply,
    ToolSpec,
    Usage,
    UserMessage,
)
from interlock.domain.states import Api
from interlock.model.catalog import ModelInfo, entries_in, entry_for, info_of
from interlock.model.failures import Backoff, from_response
from interlock.model.loopback import Failure, Raw
from interlock.model.messages.reply import MessagesAssembly
from interlock.model.scripted import call, say

GO = UserMessage("go")
TOOL = ToolSpec("read", "Reads.", {"type": "object", "properties": {}})
PROMPT = Prompt("system", [GO], [TOOL], cache_key="my-thread")
SMALL, LARGE = Image("image/png", "small", b"abc"), Image("image/png", "large", b"xyzxyz")
each_api = pytest.mark.parametrize("api", Api)


def events(*items):
    return Raw("".join(f"event: {item['type']}\ndata: {json.dumps(item)}\n\n" for item in items).encode())


def responded(*items, end="completed"):
    done = ({"type": "response.output_item.done", "item": item} for item in items)
    return events(*done, {"type": f"response.{end}", "response": {"usage": {"input_tokens": 9, "output_tokens": 7}}})


def messaged(*blocks, stop="end_turn", **usage):
    starts = ({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks))
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7, **usage}}
    return events(*starts, end, {"type": "message_stop"})


def thinking(signature):
    return {"type": "thinking", "thinking": "hm", "signature": signature}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "read", "input": {"a": 1}}


def function_call(call_id, **more):
    return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": "{}", **more}


def reasoning(sealed):
    return {"type": "reasoning", "id": f"rs_{sealed}", "summary": [], "encrypted_content": sealed}


def stored(reply, result="r", **more):
    """The reply as it comes back from the store."""
    answered = tuple(AnsweredCall(f"own-{one.provider_id}", one, result, **more) for one in reply.calls)
    return AssistantMessage(reply.text, answered, json.loads(json.dumps(reply.extras)), reply.origin)


def after(*messages, **changes):
    return replace(PROMPT, messages=[GO, *messages], **changes)


def carried(server, *words):
    return [[word for word in words if word in json.dumps(body)] for body in server.requests]


def error_body(status, **error):
    return Raw(json.dumps({"error": error}).encode(), status, "application/json")


def failed(**error):
    return events({"type": "response.failed", "response": {"status": "failed", "error": error}})


@each_api
async def test_a_reply_arrives_with_its_calls_and_usage(server, connect, api):
    server.will(Reply("hi", (call("read", path="é"),), Usage(1, 10, 4, 3)))
    shown = []
    reply = await connect(api=api).reply(PROMPT, Listener(text=shown.append))
    assert (reply.text, "".join(shown), reply.usage) == ("hi", "hi", Usage(1, 10, 4, 3))
    assert [(one.tool, json.loads(one.arguments)) for one in reply.calls] == [("read", {"path": "é"})]


@each_api
async def test_the_output_limit_cuts_off_the_last_call(server, connect, api):
    server.will(Reply("", (call("read"), call("read", a=1)), cut_off=True))
    reply = await connect(api=api).reply(PROMPT, Listener())
    assert [one.cut_off for one in reply.calls] == [False, True]


async def test_each_protocol_gets_the_settings_in_its_own_fields(server, connect):
    extra = {"seed": 1, "reasoning": {"summary": None, "mode": "pro"}}
    for api in Api:
        server.will(say("ok"))
        await connect(api=api, effort="high", max_output_tokens=99, extra_body=extra).reply(PROMPT, Listener())
    chat, responses, messages = server.requests
    assert (chat["reasoning_effort"], chat["max_tokens"], chat["seed"]) == ("high", 99, 1)
    assert (responses["reasoning"], responses["max_output_tokens"]) == ({"effort": "high", "mode": "pro"}, 99)
    assert (responses["store"], responses["tools"][0]["strict"]) == (False, False)
    assert len(responses["prompt_cache_key"]) == 32 and "my-thread" not in json.dumps(responses)
    assert (messages["output_config"], messages["max_tokens"]) == ({"effort": "high"}, 99)
    assert messages["cache_control"] == messages["system"][0]["cache_control"] == {"type": "ephemeral"}


async def test_claude_behind_a_gateway_is_cached_and_priced_by_the_gateway(server, connect):
    chunk = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": {"cost": 0.25}}
    server.will(Raw(f"data: {json.dumps(chunk)}\n\n".encode()))
    reply = await connect("anthropic/claude-sonnet-5").reply(PROMPT, Listener())
    assert (server.requests[0]["cache_control"], reply.usage.cost_usd) == ({"type": "ephemeral"}, 0.25)


async def test_messages_works_without_v1_and_counts_the_cache_as_input(server, connect):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    server.will(messaged(use("a"), **usage))
    reply = await connect(api=Api.MESSAGES, base_url=server.url.removesuffix("/v1")).reply(PROMPT, Listener())
    assert reply.usage == Usage(1, 321, 20, 7)


async def test_responses_items_go_back_in_order_and_only_to_their_sender(server, connect):
    text = {"type": "message", "role": "assistant", "phase": "commentary"}
    text["content"] = [{"type": "output_text", "text": "hi", "annotations": []}]
    items = [reasoning("ONE"), text, function_call("a"), reasoning("TWO"), function_call("b")]
    server.will(responded({"type": "reasoning", "id": "rs_bare", "summary": []}, *items), *[say("ok")] * 4)
    prompt = after(stored(await connect(api=Api.RESPONSES).reply(PROMPT, Listener())))
    for model, api in [("m", Api.RESPONSES), ("other", Api.RESPONSES), ("m", Api.CHAT), ("m", Api.MESSAGES)]:
        await connect(model, api=api).reply(prompt, Listener())
    assert server.requests[1]["input"][1:-2] == items
    assert carried(server, "ONE", '"hi"')[2:] == [['"hi"']] * 3


async def test_messages_blocks_go_back_in_order_and_a_failed_result_is_marked(server, connect):
    blocks = [{"type": "text", "text": "a"}, thinking("S"), {"type": "text", "text": "b"}, use("x")]
    server.will(messaged(*blocks), say("ok"))
    said = stored(await connect(api=Api.MESSAGES).reply(PROMPT, Listener()), "[failed] no")
    await connect(api=Api.MESSAGES).reply(after(said), Listener())
    result = {"type": "tool_result", "tool_use_id": "x", "content": "[failed] no", "is_error": True}
    assert [message["content"] for message in server.requests[1]["messages"][1:]] == [blocks, [result]]


async def test_only_the_thinking_that_no_longer_fits_is_dropped_also_after_a_restart(server, connect):
    server.will(messaged(thinking("OLD"), use("a")), messaged(thinking("NEW"), use("b")), say("ok"))
    endpoint = connect(api=Api.MESSAGES)
    old = stored(await endpoint.reply(PROMPT, Listener()))
    new = stored(await endpoint.reply(after(old, system="changed"), Listener()))
    await connect(api=Api.MESSAGES).reply(after(old, new, system="changed"), Listener())
    assert carried(server, "OLD", "NEW") == [[], [], ["NEW"]]


async def test_an_endpoint_that_misses_the_dropped_thinking_gets_it(server, connect):
    refusal = Failure(400, "thinking is enabled but reasoning_content is missing in assistant tool call message")
    server.will(messaged(thinking("OLD"), use("a")), refusal, say("ok"))
    endpoint = connect(api=Api.MESSAGES)
    old = stored(await endpoint.reply(PROMPT, Listener()))
    await endpoint.reply(after(old, system="changed"), Listener())
    assert carried(server, "OLD") == [[], [], ["OLD"]]


async def test_refused_encrypted_reasoning_does_not_turn_later_reasoning_off(server, connect):
    old, new = (responded(reasoning(word), function_call(word.lower())) for word in ("OLD", "NEW"))
    server.will(old, Failure(400, "The encrypted content could not be verified."), new, say("ok"))
    endpoint, history = connect(api=Api.RESPONSES), []
    for _ in range(3):
        history.append(stored(await endpoint.reply(after(*history), Listener())))
    assert carried(server, "OLD", "NEW") == [[], ["OLD"], [], ["NEW"]]


async def test_deepseek_gets_reasoning_content_after_a_change_of_model_or_endpoint(server, connect):
    answered = (AnsweredCall("c", call("read"), "r"),)
    own = AssistantMessage("", answered, {"reasoning_content": "hm"}, f"{server.url} earlier")
    foreign = replace(own, origin="https://elsewhere/v1 m")
    server.will(Failure(400, "The `reasoning_content` in the thinking mode must be passed back"), say("ok"))
    await connect().reply(after(own, foreign), Listener())
    said = [one for one in server.requests[1]["messages"] if one["role"] == "assistant"]
    assert [one["reasoning_content"] for one in said] == ["hm", ""]


async def test_an_async_call_stays_open_until_its_answer(server, connect):
    server.will(responded(function_call("q", **{"async": True})), *[say("ok")] * 3)
    endpoint, tools = connect(api=Api.RESPONSES), [replace(TOOL, is_async=True)]
    asked = stored(await endpoint.reply(after(tools=tools), Listener()), "asked", is_open=True)
    answer = UserMessage("blue", answers="own-q")
    await endpoint.reply(after(asked, answer, tools=tools), Listener())
    await endpoint.reply(after(answer, tools=tools), Listener())
    await connect(api=Api.CHAT).reply(after(asked, answer, tools=tools), Listener())
    assert server.requests[0]["tools"][0]["async"] is True
    assert server.requests[1]["input"][1:] == [
        function_call("q", **{"async": True}),
        {"role": "user", "content": "asked"},
        {"type": "function_call_output", "call_id": "q", "output": "blue"},
    ]
    assert server.requests[2]["input"][1:] == [{"role": "user", "content": "blue"}]
    assert [(one["role"], one["content"]) for one in server.requests[3]["messages"][-2:]] == [
        ("tool", "asked"),
        ("user", "blue"),
    ]


async def test_a_chat_endpoint_that_points_to_responses_is_followed_once(server, connect):
    pointer = Failure(400, "Function tools with reasoning_effort are not supported here. Use /v1/responses.")
    server.will(pointer, say("ok"), pointer)
    endpoint, notices, switches = connect(), [], []
    listener = Listener(notice=notices.append, switched=switches.append)
    assert (await endpoint.reply(PROMPT, listener)).origin == f"responses {server.url} m"
    with pytest.raises(ModelError):
        await endpoint.reply(PROMPT, listener)
    assert (len(notices), switches, server.count) == (1, [Api.RESPONSES], 3)


@each_api
@pytest.mark.parametrize(
    ("refusal", "kept", "advice"),
    [
        (Failure(500, "image input is not supported - hint: provide the mmproj"), [], "a model with vision"),
        (Failure(404, "No endpoints found that support image input"), [], "a model with vision"),
        (Failure(400, "image exceeds 5 MB maximum"), ["YWJj"], "a smaller copy"),
        (Failure(400, "Too many images in request"), ["eHl6"], "Attach again"),
        (Failure(400, "Could not process image"), ["YWJj"], "PNG or JPEG"),
    ],
    ids=["llama.cpp", "openrouter", "large", "many", "corrupt"],
)
async def test_refused_images_are_left_out_with_one_notice(server, connect, api, refusal, kept, advice):
    seen = AssistantMessage("", (AnsweredCall("c", call("read"), "a picture", (LARGE,)),))
    prompt, notices = after(UserMessage("look", (SMALL,)), seen), []
    server.will(refusal, say("a"), say("b"))
    endpoint = connect(api=api)
    for _ in range(2):
        await endpoint.reply(prompt, Listener(notice=notices.append))
    assert carried(server, "YWJj", "eHl6", "left out") == [["YWJj", "eHl6"], *[[*kept, "left out"]] * 2]
    assert len(notices) == 1 and advice in notices[0]


async def test_a_reply_that_is_all_thinking_is_asked_again_otherwise_and_counted(server, connect):
    only_thinking = responded(reasoning("R"), end="incomplete")
    server.will(only_thinking, responded(function_call("a")), only_thinking, only_thinking)
    endpoint = connect(api=Api.RESPONSES)
    assert (await endpoint.reply(PROMPT, Listener())).usage == Usage(1, 9, 0, 14)
    with pytest.raises(ModelError, match="INTERLOCK_MAX_OUTPUT_TOKENS"):
        await endpoint.reply(PROMPT, Listener())
    assert carried(server, "Think briefly") == [[], ["Think briefly"]] * 2


async def test_thinking_between_tags_is_no_answer(server, connect):
    server.will(say("<think>hm</think>\n"), say("<think>hm</think> 30"))
    assert (await connect().reply(PROMPT, Listener())).text.endswith("30")


@pytest.mark.parametrize(
    ("refusal", "kept"),
    [
        ("Invalid schema for function 'db__a': array schema missing items.", ["read", "db__b"]),
        ("tools.2.custom.input_schema: JSON schema is invalid.", ["read", "db__a"]),
        ("tools[0].function_declarations[1].parameters.properties: should be non-empty", ["read", "db__b"]),
        ("Invalid 'tools': array too long. Expected an array with maximum length 2.", ["read", "db__a"]),
        ("A request may have at most 1 tools", ["read"]),
    ],
)
async def test_a_servers_tool_that_the_endpoint_refuses_is_left_out_with_a_notice(server, connect, refusal, kept):
    tools = [ToolSpec(name, "Does it.", {"type": "object", "properties": {}}) for name in ("read", "db__a", "db__b")]
    server.will(Failure(400, refusal), say("ok"))
    notices = []
    await connect().reply(Prompt("", [UserMessage("go")], tools), Listener(notice=notices.append))
    assert [tool["function"]["name"] for tool in server.requests[-1]["tools"]] == kept
    assert ["left out db__" in notice for notice in notices] == [True]


async def test_a_built_in_tool_that_the_endpoint_refuses_fails_the_request(server, connect):
    tools = [ToolSpec("read", "Does it.", {"type": "object", "properties": {}})]
    server.will(Failure(400, "Invalid schema for function 'read'"))
    with pytest.raises(ModelError, match="Invalid schema"):
        await connect().reply(Prompt("", [UserMessage("go")], tools), Listener())


async def test_a_hosts_default_output_limit_is_raised_as_far_as_it_allows(server, connect):
    too_high = Failure(400, "max_tokens must be less than or equal to 16384, got 32000")
    server.will(Reply("half", usage=Usage(1, 9, 0, 4096), cut_off=True), too_high, say("whole"))
    assert (await connect().reply(PROMPT, Listener())).text == "whole"
    assert [body.get("max_tokens") for body in server.requests] == [None, 32000, 16384]


async def test_the_users_output_limit_is_never_changed(server, connect):
    server.will(Failure(400, "max_tokens: 99000 > 32000, which is the maximum allowed number of output tokens"))
    with pytest.raises(ModelError, match="INTERLOCK_MAX_OUTPUT_TOKENS"):
        await connect(api=Api.MESSAGES, max_output_tokens=99_000).reply(PROMPT, Listener())


@pytest.mark.parametrize(
    ("api", "event", "words"),
    [
        (Api.RESPONSES, {"type": "error", "code": "insufficient_quota", "message": "no"}, "billing"),
        (Api.RESPONSES, {"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}}, "refused"),
        (Api.MESSAGES, {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, "Busy. Try again"),
        (Api.MESSAGES, {"type": "message_start"}, "stopped in the middle"),
        (Api.MESSAGES, {"type": "response.created"}, "add --api"),
        (Api.RESPONSES, {"type": "message_start"}, "add --api"),
    ],
)
async def test_a_stream_that_fails_under_status_200_names_its_cause(server, connect, api, event, words):
    server.will(events(event))
    with pytest.raises(ModelError, match=words):
        await connect(api=api, attempts=1).reply(PROMPT, Listener())


@pytest.mark.parametrize(
    ("api", "start", "limit"),
    [
        (Api.CHAT, b"", "0.5 s"),
        (Api.RESPONSES, events({"type": "response.output_item.added", "item": {"type": "reasoning"}}).content, "1.5 s"),
        (Api.MESSAGES, events({"type": "content_block_start", "content_block": thinking("")}).content, "1.5 s"),
    ],
    ids=list(Api),
)
async def test_a_model_that_may_be_thinking_gets_longer_and_only_one_more_request(connect, api, start, limit):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + start)
            await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
        url = f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"no progress for {limit}. Gave up after 2 attempts"):
            await connect(api=api, base_url=url, stall_s=0.1).reply(PROMPT, Listener())


@pytest.mark.parametrize(
    ("error", "wait_s"),
    [
        ({"message": "Quota exceeded. Please retry in 4.2s."}, 4.2),
        ({"message": "Quota exceeded.", "details": [{"retryDelay": "34s"}]}, 34),
        ({"message": "Limit 6000 (TPM). Please try again in 1m2.5s. Need more?"}, 62.5),
        ({"message": "Please try again in 1500ms."}, 1.5),
        ({"message": "Please wait 12 seconds."}, 12),
        ({"message": "The limit resets in 9s."}, 9),
        ({"message": "Please retry after 7 seconds or upgrade."}, 7),
        ({"message": "Rate limit of 50 requests per minute reached."}, 20),
        ({"message": "No.", "details": [{"quotaId": "RequestsPerMinutePerProject"}]}, 20),
    ],
)
def test_a_rate_limits_wait_is_read_from_its_body(error, wait_s):
    assert Backoff(5).delay_after(from_response(429, {}, json.dumps({"error": error})), 0) == wait_s


@pytest.mark.parametrize("body", ["", "Too many requests", "Please try again in 20ms."])
def test_the_waits_after_a_rate_limit_outlast_a_minute(body):
    backoff = Backoff(5)
    assert sum(iter(lambda: backoff.delay_after(from_response(429, {}, body), 0), None)) > 60


@pytest.mark.parametrize(("api", "key"), [(Api.RESPONSES, "sk-ant-123"), (Api.MESSAGES, "sk-proj-123")])
async def test_a_key_is_not_sent_to_the_other_provider(connect, api, key):
    with pytest.raises(UsageError, match="THE_KEY holds a key from"):
        connect(base_url=None, api=api, key=key, key_name="THE_KEY")


@each_api
async def test_an_endpoint_without_a_listing_describes_nothing(connect, api):
    endpoint = connect(api=api)
    assert (await endpoint.describe(), await endpoint.context_tokens()) == (ModelInfo(), None)


@pytest.mark.parametrize(
    ("api", "path"), [(Api.CHAT, b"/a/v1/models?v=1"), (Api.MESSAGES, b"/a/v1/models/org%2Fm?v=1")], ids=["all", "one"]
)
@pytest.mark.parametrize(("user", "credentials"), [("", b"Bearer sk-test-0123456789"), ("me:pw@", b"Basic bWU6cHc=")])
async def test_a_listing_is_asked_at_the_whole_address_with_only_its_own_key(
    connect, monkeypatch, api, path, user, credentials
):
    for maker in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "X-Gateway: ambient")
    entry, heads = {"id": "org/m", "context_length": 9}, []

    async def serve(reader, writer):
        with contextlib.closing(writer):
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + json.dumps(entry | {"data": [entry]}).encode())

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
        url = f"http://{user}127.0.0.1:{listening.sockets[0].getsockname()[1]}/a/v1?v=1"
        assert await connect("org/m", api=api, base_url=url).describe() == ModelInfo(9)
    assert [head.split()[1] for head in heads] == [path]
    assert credentials in heads[0]
    assert b"ambient" not in heads[0]


@pytest.mark.parametrize("name", ["..", "\udc80"], ids=["dots", "surrogate"])
async def test_a_name_that_fits_in_no_path_describes_nothing(connect, name):
    assert await connect(name, api=Api.MESSAGES).describe() == ModelInfo()


@pytest.mark.parametrize(
    ("entry", "info"),
    [
        ({"id": "any.gguf", "meta": {"n_ctx": 4096, "n_ctx_train": 9}}, ModelInfo(4096)),
        (
            {"id": "m", "max_input_tokens": 9, "max_tokens": 5, "retires_at": "2027-01-02T00:00:00Z"},
            ModelInfo(9, "2027-01-02"),
        ),
        ({"id": "m", "shutdown_date": "2027-01-02"}, ModelInfo(shutdown_date="2027-01-02")),
        ({"id": "m", "context_length": 9, "top_provider": {"max_completion_tokens": 5}}, ModelInfo(9)),
        ({"id": "other", "context_length": 9}, ModelInfo()),
    ],
)
def test_each_providers_listing_is_read(entry, info):
    assert info_of(entry_for("m", entries_in(json.dumps({"data": [entry]})))) == info


@each_api
@pytest.mark.parametrize("code", ["misalignment_policy_violation", "cyber_policy", "bio_policy"])
async def test_a_safety_stop_is_sent_once_whatever_its_words_or_its_form(server, connect, api, code):
    more = {"detailed_explanation": "It mailed a key.", "error_type": "other"}
    why = {"code": code, "message": "Try again: this image exceeds the context window.", "misalignment": more}
    forms = [error_body(403, **why), events({"type": "error", "error": why}), events({"type": "error", **why})]
    server.will(*forms, *[failed(**why)] * (api is Api.RESPONSES))
    for count in range(1, 4 + (api is Api.RESPONSES)):
        with pytest.raises(SafetyStopError, match=f"{code}, other: Try again.*It mailed a key") as caught:
            await connect(api=api).reply(after(UserMessage("look", (SMALL,))), Listener())
        assert server.count == count
        assert "API_KEY" not in str(caught.value)


async def test_claudes_refusal_shows_its_details_and_its_cost(server, connect):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    delta = {"stop_reason": "refusal", "stop_details": details}
    server.will(events({"type": "message_delta", "delta": delta, "usage": {"input_tokens": 9, "output_tokens": 2}}))
    spent = []
    with pytest.raises(SafetyStopError, match="cyber: It looks like malware"):
        await connect(api=Api.MESSAGES).reply(PROMPT, Listener(spent=spent.append))
    assert spent == [Usage(1, 9, 0, 2)]


async def test_a_response_that_a_safety_check_left_incomplete_is_not_asked_for_again(server, connect):
    server.will(events({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "bio_policy"}}}))
    with pytest.raises(SafetyStopError, match="bio_policy"):
        await connect(api=Api.RESPONSES).reply(PROMPT, Listener())


async def test_a_content_filter_is_a_safety_stop(server, connect):
    server.will(Raw(b'data: {"choices":[{"delta":{},"finish_reason":"content_filter"}]}\n\n'))
    with pytest.raises(SafetyStopError, match="content filter"):
        await connect().reply(PROMPT, Listener())


@each_api
async def test_an_unknown_error_in_a_stream_is_not_sent_again_but_a_servers_fault_is(server, connect, api):
    unknown = {"code": "E17", "message": "E17: The server takes no such input. Do not retry."}
    server.will(*(events({"type": "error", "error": error}) for error in ({"code": "server_error"}, unknown)))
    with pytest.raises(ModelError, match=r"an error in its reply.*E17"):
        await connect(api=api).reply(PROMPT, Listener())
    assert server.count == 2


async def test_encrypted_reasoning_that_is_refused_in_the_stream_is_left_out(server, connect):
    refusal = failed(code="invalid_encrypted_content", message="The server cannot verify an item.")
    server.will(responded(reasoning("OLD"), function_call("a")), refusal, say("ok"))
    endpoint = connect(api=Api.RESPONSES)
    assert (await endpoint.reply(after(stored(await endpoint.reply(PROMPT, Listener()))), Listener())).text == "ok"
    assert carried(server, "OLD") == [[], ["OLD"], []]


@each_api
async def test_the_endpoints_word_on_retrying_is_obeyed(server, connect, api):
    again, never = ({"x-should-retry": word, "retry-after": "0"} for word in ("true", "false"))
    server.will(Failure(400, headers=again), Failure(500, "down", never))
    with pytest.raises(ModelError, match="down"):
        await connect(api=api).reply(PROMPT, Listener())
    assert server.count == 2


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, {"code": "bio_policy"}),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}, "message": "No"}),
    ],
)
def test_no_header_brings_a_retry_of_a_safety_stop_or_a_spend_limit(status, error):
    for headers in ({}, {"x-should-retry": "true"}):
        assert Backoff(5).delay_after(from_response(status, headers, json.dumps({"error": error})), 0) is None


@pytest.mark.parametrize("said", [[], [{"type": "text", "text": "Found it."}]], ids=["alone", "after text"])
async def test_claudes_notes_are_shown_as_text_and_go_back_as_thinking(server, connect, said):
    blocks = [thinking("A") | {"thinking": ""}, *said, thinking("B") | {"thinking": "I will read it."}, use("x")]
    server.will(messaged(*blocks), say("ok"))
    endpoint, shown = connect("claude-sonnet-5-5", api=Api.MESSAGES, extra_headers={"Anthropic-Beta": "mine"}), []
    reply = await endpoint.reply(PROMPT, Listener(text=shown.append))
    await endpoint.reply(after(stored(reply)), Listener())
    assert reply.text == "".join(shown) == "Found it.\n\n" * len(said) + "I will read it."
    assert server.requests[0]["thinking"] == {"type": "adaptive", "display": "updates"}
    assert server.headers[0]["anthropic-beta"] == "mine,thinking-display-updates-2026-08-18"
    assert server.requests[1]["messages"][1]["content"] == blocks


async def test_a_note_with_no_call_is_no_answer(server, connect):
    server.will(messaged(thinking("A"), stop="max_tokens"), say("ok"))
    assert (await connect("claude-opus-5-6", api=Api.MESSAGES).reply(PROMPT, Listener())).text == "ok"


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-4-5-20250929", "claude-3-7-sonnet", "other"])
async def test_asking_for_notes_turns_no_older_models_thinking_on(server, connect, model):
    server.will(say("ok"))
    await connect(model, api=Api.MESSAGES).reply(PROMPT, Listener())
    assert "thinking" not in server.requests[0]
    assert "anthropic-beta" not in server.headers[0]


@pytest.mark.parametrize("status", [400, 403])
async def test_a_refused_beta_and_a_refused_longer_cache_are_left_out(server, connect, status):
    refusals = ("Unexpected value(s) for the `anthropic-beta` header", "system.0.cache_control.ttl: Extra inputs")
    server.will(*(Failure(status, words, {"x-should-retry": "false"}) for words in refusals), say("a"), say("b"))
    endpoint, notices = connect("claude-sonnet-5-6", api=Api.MESSAGES), []
    for _ in range(2):
        await endpoint.reply(replace(PROMPT, may_wait=True), Listener(notice=notices.append))
    assert ["anthropic-beta" in headers for headers in server.headers] == [True, False, False, False]
    assert carried(server, "ephemeral", '"1h"') == [["ephemeral", '"1h"']] * 2 + [["ephemeral"]] * 2
    assert ["notes between calls" in notice for notice in notices] == [True]


async def test_effort_none_takes_the_lowest_setting_or_says_why_not(server, connect):
    no_off, no_between = (
        Failure(400, f'"thinking.type.{name}" is not supported') for name in ("disabled", "between_tools")
    )
    server.will(no_off, messaged(thinking("S"), use("a")), no_off, no_between)
    assert (await connect(api=Api.MESSAGES, effort="none").reply(PROMPT, Listener())).text == "hm"
    with pytest.raises(ModelError, match=r"cannot turn its thinking off.*--effort low"):
        await connect(api=Api.MESSAGES, effort="none").reply(PROMPT, Listener())
    assert [body["thinking"]["type"] for body in server.requests] == ["disabled", "between_tools"] * 2


async def test_thinking_that_only_the_total_counts_is_output(server, connect):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    chunk = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage}
    server.will(Raw(f"data: {json.dumps(chunk)}\n\n".encode()))
    assert (await connect().reply(PROMPT, Listener())).usage == Usage(1, 10, 0, 105)


@pytest.mark.parametrize(("told", "tokens"), [({"cache_creation": {"ephemeral_1h_input_tokens": 40}}, 40), ({}, 100)])
def test_the_writes_for_an_hour_are_those_reported_or_else_all_that_were_asked_for(told, tokens):
    assembly = MessagesAssembly(Listener(), {"cache_control": {"ttl": "1h"}})
    assembly.add({"type": "message_start", "message": {"usage": {"cache_creation_input_tokens": 100, **told}}})
    assert assembly.hour_write_tokens == tokens


async def test_a_refusal_of_dimensions_costs_only_the_wide_image(server, connect):
    def picture(name, size, padding):
        Pillow.new("1", size).save(data := io.BytesIO(), "PNG")
        return Image("image/png", name, data.getvalue() + bytes(padding))

    server.will(Failure(400, "image dimensions exceed max allowed size for many-image requests"), say("ok"))
    images = (picture("heavy", (9, 9), 999), picture("wide", (3000, 1), 0))
    await connect(api=Api.MESSAGES).reply(after(UserMessage("look", images)), Listener())
    assert [len(block["source"]["data"]) > 999 for block in server.requests[1]["messages"][0]["content"][2:]] == [True]


@pytest.mark.parametrize(
    ("api", "whole"), [(Api.RESPONSES, responded(function_call("a"))), (Api.MESSAGES, messaged(use("a")))]
)
async def test_an_sdks_stream_keeps_the_guarantees(server, connect, api, whole):
    endpoint, content = connect(api=api, attempts=1), whole.content
    for end in (content.rstrip(), content + b"data: [DONE]\n\n", b"\xef\xbb\xbf: hi\n\n" + content):
        server.will(Raw(end))
        assert len((await endpoint.reply(PROMPT, Listener())).calls) == 1
    for broken, words in [
        (content.partition(b"\n\n")[0], "stopped in the middle"),
        (b'event: message_delta\ndata: {"cut\n\n' + content, "not JSON"),
        (b"data: " + b"x" * 33_000_000, "over the limit"),
    ]:
        server.will(Raw(broken))
        with pytest.raises(ModelError, match=words):
            await endpoint.reply(PROMPT, Listener())
