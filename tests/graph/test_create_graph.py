"""What only `create_graph` has: its entry methods, nodes, streams, models and tools."""

import asyncio
import base64
import io
import threading
from itertools import pairwise

import pytest
from draft_kit import needs_overlays
from graph_kit import T, answer, chat_model, decide, edited, paths, saved, shown, task
from kit import KEY, NEW, OLD, edit, gate, shell, until
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.tools import tool
from PIL import Image

from interlock import Failure, RunFailedError, ScriptedModel, UsageError, call, calls, say
from interlock.graph.driver import load


async def test_a_known_secret_is_masked_for_the_model(shop, graph_of):
    shop.write(".env", "TOKEN=made-up-7c41e09ab2d6f358\n")
    shop.model.will(calls(shell("cat .env")), say("Done."))
    await graph_of(approve="all").ainvoke(task(), T)
    assert "TOKEN=[secret]" in shop.model.results()[0]


async def _streamed(graph, given):
    return [chunk async for chunk in graph.astream(given, T, stream_mode="values")][-1]


ENTRIES = {
    "invoke": lambda graph, given: asyncio.to_thread(graph.invoke, given, T),
    "ainvoke": lambda graph, given: graph.ainvoke(given, T),
    "stream": lambda graph, given: asyncio.to_thread(lambda: [*graph.stream(given, T, stream_mode="values")][-1]),
    "astream": _streamed,
}


@pytest.mark.parametrize("enter", ENTRIES.values(), ids=ENTRIES)
async def test_each_entry_method_takes_messages_and_waits_at_approve(shop, graph_of, enter):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    graph = graph_of()
    assert paths(await enter(graph, task())) == ["a.conf"] and graph.get_state(T).next == ("approve",)
    done = await enter(graph, decide("approve"))
    assert [(one.type, one.text) for one in done["messages"]] == [("human", "set the timeout to 30"), ("ai", "Done.")]
    assert set(done) == {"messages"} and graph.get_state(T).next == () and shop.read("a.conf") == NEW


def test_it_draws_the_command_lines_nodes_and_takes_only_the_edges_that_it_draws(shop, graph_of):
    shop.model.will(calls(call("read_file", path="a.conf"), edit("a.conf"), shell("true")), say("Done."))
    graph = graph_of()
    drawn = graph.get_graph()
    assert set(drawn.nodes) == set(load().get_graph().nodes)
    givens = (task(), decide("approve"), decide("approve"))
    taken = [node for given in givens for update in graph.stream(given, T) for node in update if node[0] != "_"]
    assert " ".join(taken) == "plan stage tools stage approve write stage approve shell plan finish"
    steps = ["__start__", *taken, "__end__"]
    assert set(pairwise(steps)) <= {(edge.source, edge.target) for edge in drawn.edges}


@needs_overlays
def test_the_required_check_takes_only_drawn_edges(shop, graph_of):
    shop.model.will(calls(edit("a.conf")), say("One."), calls(edit("b.conf")), say("Both."))
    graph = graph_of(approve="draft", check="grep 30 b.conf")
    givens = (task(), decide("approve"))
    taken = [node for given in givens for update in graph.stream(given, T) for node in update if node[0] != "_"]
    assert " ".join(taken).count("finish stage shell stage") == 2
    assert set(pairwise(taken)) <= {(edge.source, edge.target) for edge in graph.get_graph().edges} | {
        ("write", "finish")
    }


@pytest.mark.parametrize(
    "decision",
    [{"type": "respond", "message": "the blue"}, edited("ask_user", answer="the blue")],
    ids=lambda d: d["type"],
)
def test_a_question_interrupts_and_its_answer_reaches_the_model(shop, graph_of, decision):
    shop.model.will(calls(call("ask_user", question="Which?", options=["red", "blue"])), say("Done."))
    graph = graph_of()
    assert shown(graph.invoke(task(), T))["action_requests"][0]["args"]["options"] == ["red", "blue"]
    with pytest.raises(UsageError, match="respond"):
        graph.invoke(decide("approve"), T)
    assert answer(graph.invoke(decide(decision), T)) == "Done." and "the blue" in shop.model.results()[0]


def test_a_sub_agents_requests_reach_the_caller_one_by_one(shop, graph_of):
    shop.model.will(calls(call("sub_agent", task="fix")), calls(edit("a.conf")), calls(edit("b.conf")))
    shop.model.will(say("Fixed a."), say("Done."))
    graph = graph_of()
    assert paths(graph.invoke(task(), T)) == ["a.conf"] and graph.get_state(T).next == ("approve",)
    assert paths(graph.invoke(decide("approve"), T)) == ["b.conf"]
    assert answer(graph.invoke(decide("reject"), T)) == "Done." and shop.confs() == [NEW, OLD, OLD]


@pytest.mark.parametrize("depth", [0, 1], ids=["main agent", "sub-agent"])
async def test_a_paused_run_goes_on_at_the_next_invocation(shop, graph_of, harness, depth):
    shop.model.will(*[calls(call("sub_agent", task="wait"))] * depth, calls(shell(gate())), *[say("Done.")] * 2)
    graph = graph_of(approve="all")
    running = asyncio.create_task(graph.ainvoke(task(), T))
    await shop.at_gate()
    pausing = asyncio.create_task(harness.pause("t"))
    await until(lambda: _is_pausing(harness))
    shop.open_gate()
    await pausing
    assert shown(await running)["kind"] == "pause" and answer(await graph.ainvoke(None, T)) == "Done."


async def _is_pausing(harness):
    return (await harness.status("t")).run.pause


def test_a_failed_run_raises_and_none_tries_again(shop, graph_of):
    shop.model.will(Failure(400, "no such thing"), say("Done."))
    graph = graph_of()
    with pytest.raises(RunFailedError, match="no such thing"):
        graph.invoke(task(), T)
    assert answer(graph.invoke(None, T)) == "Done."


def test_a_client_that_sends_the_whole_conversation_back_repeats_nothing(shop, graph_of):
    shop.model.will(say("One."), say("Two."))
    graph = graph_of()
    first = graph.invoke({"messages": [("system", "Be brief."), ("user", "first")]}, T)
    second = graph.invoke({"messages": [*first["messages"], ("user", "second")]}, T)
    assert [one.text for one in second["messages"]] == ["Be brief.", "first", "One.", "second", "Two."]
    assert [shop.model.heard().count(text) for text in ("first", "second")] == [1, 1]
    assert shop.model.requests[-1]["messages"][0]["content"].count("Be brief.") == 1


def test_an_image_in_the_message_reaches_the_model(shop, graph_of):
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    block = {"type": "image", "base64": base64.b64encode(png.getvalue()).decode(), "mime_type": "image/png"}
    shop.model.will(say("Black."))
    graph_of().invoke({"messages": [HumanMessage([{"type": "text", "text": "Colour?"}, block])]}, T)
    assert block["base64"] in str(shop.model.requests[0])


class Heard(BaseCallbackHandler):
    def __init__(self):
        self.tokens, self.tools = [], []

    def on_llm_new_token(self, token, **_):
        self.tokens.append(token)

    def on_tool_start(self, serialized, _text, **_):
        self.tools.append(serialized["name"])

    def on_tool_end(self, output, **_):
        self.tools.append(output.text)


@pytest.mark.parametrize("langchains", [False, True], ids=["own model", "LangChain's"])
@pytest.mark.parametrize("is_async", [False, True], ids=["stream", "astream"])
async def test_tokens_and_tool_activity_reach_the_stream_modes_and_callbacks(shop, graph_of, langchains, is_async):
    shop.model.will(calls(shell("echo hello")), say("It said hello back."))
    graph, heard = graph_of(approve="all", model=chat_model(shop.env) if langchains else None), Heard()
    arguments = {"input": task(), "config": T | {"callbacks": [heard]}, "stream_mode": ["messages", "custom", "tools"]}
    chunks = [one async for one in graph.astream(**arguments)] if is_async else list(graph.stream(**arguments))
    messages = [data[0] for mode, data in chunks if mode == "messages"]
    assert "".join(one.text for one in messages if one.type != "tool") == "".join(heard.tokens) == "It said hello back."
    (result,) = [one for one in messages if isinstance(one, ToolMessage)]
    proposed = [made["id"] for one in messages if isinstance(one, AIMessageChunk) for made in one.tool_call_chunks]
    assert "hello" in result.text and result.tool_call_id in proposed and heard.tools == ["shell", result.text]
    assert {"call_changed", "run_ended"} <= {data["type"] for mode, data in chunks if mode == "custom"}
    assert [data["event"] for mode, data in chunks if mode == "tools"] == ["tool-started", "tool-finished"]


async def test_astream_events_has_the_tokens_and_the_tools(shop, graph_of):
    shop.model.will(calls(shell("echo hello")), say("Done."))
    events = {event["event"] async for event in graph_of(approve="all").astream_events(task(), T, version="v2")}
    assert {"on_chat_model_stream", "on_tool_start", "on_tool_end"} <= events


def test_the_checkpoints_grow_linearly_and_hold_no_result_and_no_key(shop, graph_of):
    def stored(steps):
        model = ScriptedModel(*(calls(call("read_file", path="big", offset=n + 1)) for n in range(steps)), say("Done."))
        graph_of(model=model, checkpointer=saver).invoke(task(), {"configurable": {"thread_id": f"t{steps}"}})
        return repr(list(saver.list({"configurable": {"thread_id": f"t{steps}"}})))

    shop.write("big", "some content\n" * 300)
    with saved(shop) as saver:
        few, many = stored(5), stored(20)
    assert len(many) < 4 * len(few) and "some content" not in many and KEY not in many


@tool
def double(number: int) -> int:
    """Doubles a number."""
    return number * 2


async def test_langchain_models_and_tools_work_in_the_graph(shop, graph_of):
    @tool
    async def same_loop() -> bool:
        """Whether this runs on the caller's loop."""
        return asyncio.get_running_loop() is loop

    loop, same_loop.metadata = asyncio.get_running_loop(), {"reads_only": True}
    shop.model.will(calls(call("same_loop"), call("double", number="x"), call("double", number=21)), say("Done."))
    graph = graph_of(model=chat_model(shop.env), tools=[double, same_loop])
    assert shown(await graph.ainvoke(task(), T))["action_requests"][0]["args"] == {"number": 21}
    assert answer(await graph.ainvoke(decide("approve"), T)) == "Done."
    on_loop, refused, doubled = shop.model.results()
    assert (on_loop, doubled) == ("true", "42") and refused.startswith("[failed]")


async def test_langchain_models_and_tools_work_in_a_harness(shop):
    shop.model.will(calls(call("double", number=21)), say("It is 42."), Failure(400, "no such thing"))
    events = []
    async with shop.harness(model=chat_model(shop.env), tools=[double], on_event=events.append) as harness:
        done = await harness.approve((await harness.run("go")).pending.id)
        assert (done.run.answer, shop.model.results()) == ("It is 42.", ["42"])
        assert "".join(event.text for event in events if event.type == "text_delta") == "It is 42."
        assert "no such thing" in (await harness.run("again")).run.cause.reason


async def test_a_stop_is_not_confirmed_while_a_langchain_tool_still_runs(shop):
    @tool
    def slow() -> str:
        """Takes its time."""
        began.set()
        return str(release.wait(60))

    began, release = threading.Event(), threading.Event()
    slow.metadata = {"reads_only": True}
    shop.model.will(calls(call("slow")))
    async with shop.harness(tools=[slow]) as harness:
        await harness.run("go", thread="t", follow=False)
        await until(began.is_set)
        assert (await harness.cancel("t", hurry=True)).run.state == "stopping"
        release.set()
        await until(lambda: _is_cancelled(harness))


async def _is_cancelled(harness):
    return (await harness.status("t")).run.state == "cancelled"


@pytest.mark.parametrize(
    "given",
    ["go", {}, {"task": "go"}, {"messages": []}, {"messages": 7}, {"messages": [{"x": 1}]}, task(" "), [], 0],
    ids=repr,
)
async def test_input_that_is_no_message_is_refused_before_anything_is_stored(graph_of, harness, given):
    graph = graph_of()
    with pytest.raises(UsageError, match='"content": "the task"'):
        await graph.ainvoke(given, T)
    assert not list(graph.get_state_history(T)) and not await harness.threads()


@pytest.mark.parametrize("given", [None, decide("approve")], ids=["None", "resume"])
async def test_going_on_with_a_thread_that_does_not_exist_makes_none(graph_of, harness, given):
    graph = graph_of()
    with pytest.raises(UsageError, match="messages"):
        await graph.ainvoke(given, T)
    assert not list(graph.get_state_history(T)) and not await harness.threads()


async def test_a_thread_whose_checkpoints_are_lost_goes_on_from_the_ledger(shop, graph_of):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await graph_of().ainvoke(task(), T)
    graph = graph_of()
    assert paths(await graph.ainvoke(None, T)) == ["a.conf"]
    assert answer(await graph.ainvoke(decide("approve"), T)) == "Done."


def test_a_model_or_tool_of_an_unknown_kind_is_refused(shop, graph_of):
    for build in (graph_of, shop.harness):
        with pytest.raises(UsageError, match="LangChain chat model"):
            build(model=object())
        with pytest.raises(UsageError, match="@tool"):
            build(tools=[len])


async def test_the_graph_of_a_harness_names_create_graph_when_it_is_invoked():
    with pytest.raises(UsageError, match="create_graph"):
        await load().ainvoke(task(), T)
    with pytest.raises(UsageError, match="create_graph"):
        load().invoke(task(), T)
