import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.domain.messages import AnsweredCall, AssistantMessage, ModelCall, Prompt, UserMessage
from interlock.model.history import RequestWriter
from interlock.model.strict import fault_in

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
texts = st.lists(st.sampled_from([*'a "\\\n\0é😀', "\ud83d", "\udc80"]), max_size=5).map("".join)
arguments = texts | texts.map(lambda text: json.dumps({text: text})) | st.sampled_from(["[]", '{"a":NaN}', "[" * 5000])
extras = st.dictionaries(st.sampled_from(["reasoning", "extra_content"]), texts)
ids = st.sampled_from(["", "a", "b", "\udc80"])
answered = st.builds(AnsweredCall, ids, st.builds(ModelCall, texts, arguments, ids, st.booleans(), extras), texts)
assistant = st.builds(AssistantMessage, texts, st.lists(answered, max_size=3).map(tuple), extras, st.sampled_from("ab"))
histories = st.lists(st.builds(UserMessage, texts) | assistant, max_size=6)


def writer(send_reasoning=True):
    return RequestWriter("m", "a", send_reasoning=send_reasoning)


def sent(*messages, **options):
    return json.loads(writer(**options).body(Prompt("", messages)))["messages"]


@seeded
@given(texts, histories)
def test_the_history_is_always_valid(system, messages):
    body = json.loads(writer().body(Prompt(system, [*messages, UserMessage("go")])).decode())
    assert fault_in(body) is None and "tools" not in body
    for call in (call for message in body["messages"] for call in message.get("tool_calls", ())):
        inner = json.dumps(json.loads(call["function"]["arguments"]), ensure_ascii=False, allow_nan=False)
        assert b"\\u0000" not in inner.encode()


@seeded
@given(histories, histories)
def test_appending_messages_changes_no_earlier_byte(first, more):
    before = writer().body(Prompt("s", first)).removesuffix(b"]}").removesuffix(b'"}')
    assert writer().body(Prompt("s", first + more)).startswith(before)


@seeded
@given(histories, histories, histories)
def test_what_was_written_before_has_no_effect_on_a_request(shared, one, other):
    used = writer()
    for messages in (shared + one, shared + other, shared, one):
        assert used.body(Prompt("s", messages)) == writer().body(Prompt("s", messages))


def test_neighbouring_user_messages_are_sent_as_one():
    assert sent(UserMessage("a"), AssistantMessage(" "), UserMessage("b")) == [{"role": "user", "content": "a\n\nb"}]


def test_a_providers_id_is_kept_once_and_only_for_that_provider():
    said = [
        AssistantMessage("", (AnsweredCall(f"c{n}", ModelCall("read", "{}", "call_0"), "r"),), origin=origin)
        for n, origin in enumerate("baa")
    ]
    foreign, kept, reused = (message["tool_call_id"] for message in sent(*said) if message["role"] == "tool")
    assert kept == "call_0" and foreign != reused and re.fullmatch("[A-Za-z0-9]{18}", foreign + reused)


def test_reasoning_goes_back_only_to_its_origin_and_only_if_wanted():
    def fields(origin, **options):
        call = AnsweredCall("c", ModelCall("read", "{}", extras={"extra_content": "sig"}), "r")
        message = sent(AssistantMessage("", (call,), {"reasoning": "hm"}, origin), **options)[0]
        return message.get("reasoning"), message["tool_calls"][0].get("extra_content")

    assert fields("a") == ("hm", "sig")
    assert fields("b") == fields("a", send_reasoning=False) == (None, None)


def test_the_model_sees_the_arguments_that_it_wrote():
    calls = tuple(AnsweredCall("c", ModelCall("read", text), "r") for text in ('{ "a":1}', '{"a":'))
    good, broken = (call["function"]["arguments"] for call in sent(AssistantMessage("", calls))[0]["tool_calls"])
    assert (good, json.loads(broken)) == ('{ "a":1}', {"invalid_arguments": '{"a":'})
