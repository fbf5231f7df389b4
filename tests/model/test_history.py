import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.domain.messages import AnsweredCall, AssistantMessage, Image, ModelCall, Prompt, UserMessage
from interlock.domain.states import Api
from interlock.model.chat.request import ChatWriter
from interlock.model.history import RequestOptions
from interlock.model.messages.request import MessagesWriter
from interlock.model.responses.request import ResponsesWriter
from interlock.model.strict import fault_in

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
texts = st.lists(st.sampled_from([*'a "\\\n\0é😀', "\ud83d", "\udc80"]), max_size=5).map("".join)
arguments = texts | texts.map(lambda text: json.dumps({text: text})) | st.sampled_from(["[]", '{"a":NaN}', "[" * 5000])
extras = st.dictionaries(st.sampled_from(["reasoning", "extra_content"]), texts)
ids = st.sampled_from(["", "a", "b", "\udc80"])
images = st.sampled_from([(), (), (Image("image/png", "d", b"png"),)])
made = st.builds(ModelCall, texts, arguments, ids, st.booleans(), extras)
answered = st.builds(AnsweredCall, ids, made, texts, images)
origins = st.sampled_from(["u m", "u other", "responses u m", "messages u m"])
assistant = st.builds(AssistantMessage, texts, st.lists(answered, max_size=3).map(tuple), extras, origins)
histories = st.lists(st.builds(UserMessage, texts, images) | assistant, max_size=6)


each_api = pytest.mark.parametrize("api", Api)


def writer(api=Api.CHAT, **options):
    kind = {Api.CHAT: ChatWriter, Api.RESPONSES: ResponsesWriter, Api.MESSAGES: MessagesWriter}[api]
    made = kind(RequestOptions("m", "u", api, max_output_tokens=99, **options))
    return lambda prompt: json.dumps(made.request(prompt).body, ensure_ascii=False, allow_nan=False).encode()


def sent(*messages, **options):
    return json.loads(writer(**options)(Prompt("", messages)))["messages"]


@each_api
@seeded
@given(texts, histories)
def test_the_history_is_always_valid(api, system, messages):
    body = json.loads(writer(api)(Prompt(system, [*messages, UserMessage("go")])).decode())
    assert fault_in(body, api, {"anthropic-version": "2023-06-01"}) is None and "tools" not in body
    for call in (call for message in body.get("messages", ()) for call in message.get("tool_calls", ())):
        inner = json.dumps(json.loads(call["function"]["arguments"]), ensure_ascii=False, allow_nan=False)
        assert b"\\u0000" not in inner.encode()


@pytest.mark.system
@each_api
@seeded
@given(histories, histories)
def test_appending_messages_changes_no_earlier_byte(api, first, more):
    if api is Api.CHAT:  # an image turns the text of the user message that it joins into a list of parts
        first = [*first, AssistantMessage("said")]
    before = writer(api)(Prompt("s", first)).removesuffix(b"]}").removesuffix(b"]}")
    assert writer(api)(Prompt("s", first + more)).startswith(before)


@pytest.mark.system
@each_api
@seeded
@given(histories, histories, histories)
def test_what_was_written_before_has_no_effect_on_a_request(api, shared, one, other):
    used = writer(api)
    for messages in (shared + one, shared + other, shared, one):
        assert used(Prompt("s", messages)) == writer(api)(Prompt("s", messages))


def test_neighbouring_user_messages_are_sent_as_one():
    assert sent(UserMessage("a"), AssistantMessage(" "), UserMessage("b")) == [{"role": "user", "content": "a\n\nb"}]


def test_a_providers_id_is_kept_once_and_only_for_that_provider():
    said = [
        AssistantMessage("", (AnsweredCall(f"c{n}", ModelCall("read", "{}", "call_0"), "r"),), origin=origin)
        for n, origin in enumerate(["u other", "u m", "u m"])
    ]
    foreign, kept, reused = (message["tool_call_id"] for message in sent(*said) if message["role"] == "tool")
    assert kept == "call_0" and foreign != reused and re.fullmatch("[A-Za-z0-9]{18}", foreign + reused)


def test_reasoning_goes_back_only_to_its_origin_and_only_if_wanted():
    def fields(origin, **options):
        call = AnsweredCall("c", ModelCall("read", "{}", extras={"extra_content": "sig"}), "r")
        message = sent(AssistantMessage("", (call,), {"reasoning": "hm"}, origin), **options)[0]
        return message.get("reasoning"), message["tool_calls"][0].get("extra_content")

    assert fields("u m") == ("hm", "sig")
    assert fields("u other") == fields("u m", send_reasoning=False) == (None, None)


def test_the_model_sees_the_arguments_that_it_wrote():
    calls = tuple(AnsweredCall("c", ModelCall("read", text), "r") for text in ('{ "a":1}', '{"a":'))
    good, broken = (call["function"]["arguments"] for call in sent(AssistantMessage("", calls))[0]["tool_calls"])
    assert (good, json.loads(broken)) == ('{ "a":1}', {"invalid_arguments": '{"a":'})
