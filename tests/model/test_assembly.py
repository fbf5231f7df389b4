import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.domain.messages import Listener, Usage
from interlock.model.assembly import MAX_REPLY_CHARS
from interlock.model.chat.reply import ChatAssembly
from interlock.model.events import decode_chat, read_events
from interlock.model.failures import AttemptError, Kind

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
DONE = b"data: [DONE]\n\n"


def event(finish=None, **delta):
    text = json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}, ensure_ascii=False)
    return f"data: {text}\n\n".encode(errors="backslashreplace")


def part(arguments, name=None, **head):
    return event(tool_calls=[{**head, "function": {"name": name, "arguments": arguments}}])


def assemble(*pieces, **listen):
    async def arriving():
        for piece in pieces:
            yield piece

    assembly = ChatAssembly(Listener(**listen), {})
    asyncio.run(read_events(arriving(), assembly, decode_chat))
    return assembly.reply()


def calls_of(*pieces):
    return [(call.tool, call.arguments) for call in assemble(*pieces, DONE).calls]


def split(data, whole):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=8)))
    return [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]


def split_utf16(data, text):
    raw = text.encode("utf-16-le")
    units = "".join(chr(int.from_bytes(raw[i : i + 2], "little")) for i in range(0, len(raw), 2))
    return split(data, units)


texts = st.text('ab {}":\\\n\u2028é😀', max_size=12)
wanted_calls = st.lists(st.tuples(st.sampled_from(["read", "edit"]), texts), min_size=1, max_size=4)


@pytest.mark.system
@seeded
@given(st.data(), texts, wanted_calls, st.sampled_from(["own", "zero", "none"]), st.sampled_from(["own", "same", ""]))
def test_any_split_into_chunks_and_bytes_gives_the_same_reply(data, text, wanted, indexes, ids):
    wanted = [(name, json.dumps({"n": {"n": n}, "v": v}, ensure_ascii=False)) for n, (name, v) in enumerate(wanted)]
    events = [b": hello\n\n", *(event(content=piece) for piece in split_utf16(data, text))]
    for n, (name, arguments) in enumerate(wanted):
        index = {"own": {"index": n}, "zero": {"index": 0}, "none": {}}[indexes]
        first, *rest = split_utf16(data, arguments)
        events.append(part(first, name, id=f"id{n}" if ids == "own" else ids, **index))
        events += [part(piece, **index) for piece in rest]
    events.append(data.draw(st.sampled_from([DONE, event("stop"), event("tool_calls") + DONE.strip()])))
    stream = b"".join(events).replace(b"\n", data.draw(st.sampled_from([b"\n", b"\r\n", b"\r"])))
    for pieces in (split(data, stream), [bytes([byte]) for byte in stream]):
        shown = []
        reply = assemble(*pieces, text=shown.append)
        assert [(call.tool, call.arguments) for call in reply.calls] == wanted
        assert reply.text == "".join(shown) == text


@seeded
@given(st.data())
def test_a_stream_that_stops_before_its_end_gives_no_calls(data):
    stream = part('{"a":1}', "read", index=0) + part('{"b":2}', "edit", index=1) + event("tool_calls").strip()
    with pytest.raises(AttemptError) as caught:
        assemble(stream[: data.draw(st.integers(len("data:"), len(stream) - 1))])
    assert caught.value.kind is Kind.PASSING


keys = "content tool_calls function name arguments index id reasoning reasoning_details text extra_content refusal"
junk = st.recursive(
    st.none() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys.split()), inner, max_size=4),
)


@pytest.mark.system
@seeded
@given(st.lists(st.dictionaries(st.sampled_from(keys.split()), junk, max_size=3), max_size=3))
def test_deltas_of_any_shape_give_a_reply_that_can_be_stored(deltas):
    reply = assemble(event(content="hi"), *(event(**delta) for delta in deltas), DONE)
    assert reply.text.startswith("hi")
    assert json.loads(json.dumps(reply.extras, allow_nan=False)) == reply.extras


@pytest.mark.parametrize(("a", "b"), [({"index": 0}, {"index": 1}), ({"id": "a"}, {"id": "b"})])
def test_interleaved_calls_keep_their_own_arguments(a, b):
    stream = part('{"a":', "read", **a), part('{"b":', "edit", **b), part("1}", **a), part("2}", **b)
    assert calls_of(*stream) == [("read", '{"a":1}'), ("edit", '{"b":2}')]


@pytest.mark.parametrize(
    "stream",
    [
        [part({"a": 1}, "read")],
        [part('{"a"', "read", id="x"), part(": 1}", "read", id="x"), part("", "read", id="x")],
        [part('{"a": 1}', "read", id="x"), part('{"a": 1}', "read", id="x")],
        [part("{}", "read", id="x"), part('{"a": 1}')],
        [part("", "re", id="x"), part("", "ad"), part('{"a": 1}', "", id="")],
        [part('{"a"', "read", id="x", index=0), part(": 1}", id="y", index=0)],
    ],
    ids=["object", "repeated head", "sent twice", "placeholder", "split name", "changing id"],
)
def test_one_call_stays_one_call(stream):
    assert calls_of(*stream) == [("read", '{"a": 1}')]


def test_no_arguments_are_an_empty_object():
    assert calls_of(part("", "list_files")) == [("list_files", "{}")]


@pytest.mark.parametrize("last", ["", '{"b":', '{"b":2}'])
def test_the_output_limit_cuts_off_the_last_call_only(last):
    reply = assemble(part("{}", "read", index=0), part(last, "edit", index=1), event("length"), event("stop"))
    assert reply.cut_off and [(c.arguments, c.cut_off) for c in reply.calls] == [("{}", False), (last, True)]


def test_a_chunk_that_cannot_be_read_is_never_skipped():
    with pytest.raises(AttemptError, match="not JSON"):
        assemble(part('{"a":"', "edit"), b'data: {"choi\n\n', part('"}'), DONE)


def test_events_may_span_lines_or_lack_blank_lines():
    spread = b'data: {"choices":\ndata: [{"delta": {"content": "b"}}]}\n\n'
    assert assemble(b"\xef\xbb\xbf", event(content="a")[:-1], event(content="a"), spread, DONE).text == "aab"


def test_lone_surrogates_and_nuls_are_replaced():
    assert assemble(event(content="\udc00a\0\ud83d"), DONE).text == "\ufffda\ufffd\ufffd"


def test_a_refusal_is_the_answer():
    assert assemble(event(refusal="I won't."), DONE).text == "I won't."


def test_a_completion_that_was_not_streamed_is_read():
    tool_calls = [{"id": n, "function": {"name": "read", "arguments": "{}"}} for n in "ab"]
    choice = {"message": {"content": "hi", "tool_calls": tool_calls}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4, "completion_tokens": 2}
    reply = assemble(json.dumps({"choices": [choice], "usage": usage}, indent=1).encode())
    assert (reply.text, [c.provider_id for c in reply.calls], reply.usage) == ("hi", ["a", "b"], Usage(1, 9, 4, 2))


def test_reasoning_is_shown_once_and_its_blocks_are_merged():
    block, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    shown = []
    reply = assemble(
        *(event(reasoning=word, reasoning_details=[block | {"text": word, "signature": None}]) for word in "ab"),
        event(reasoning_details=[block | {"signature": "sig"}, sealed, sealed]),
        event(content=[{"type": "thinking", "thinking": [{"text": "c"}]}, {"type": "text", "text": "hi"}]),
        DONE,
        reasoning=shown.append,
    )
    details = [block | {"text": "ab", "signature": "sig"}, sealed, sealed]
    assert (reply.text, shown) == ("hi", ["a", "b", "c"])
    assert reply.extras == {"reasoning": "ab", "reasoning_details": details}


@pytest.mark.parametrize("what", ["text", "calls", "line"])
def test_a_reply_past_a_limit_is_refused(what):
    pieces = {
        "text": lambda: [event(content="x" * (MAX_REPLY_CHARS // 8))] * 9,
        "calls": lambda: [part("{}", "read", index=n) for n in range(1001)],
        "line": lambda: [b"data: ", *[b"x" * 1_000_000] * 33],
    }[what]()
    with pytest.raises(AttemptError, match="over the limit"):
        assemble(*pieces, DONE)
