"""A LangChain tool under `create_graph` and `Harness`: its runtime, its `interrupt()` and its `Command`."""

from typing import Annotated

import pytest
from graph_kit import T, answer, decide, shown, task
from kit import NEW, OLD, edit, effects, states
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from interlock import call, calls, say


@pytest.fixture
def starts():
    return []


@pytest.fixture
def mail(shop, starts):
    @tool
    def mail(call_id: Annotated[str, InjectedToolCallId]) -> str:
        """Sends a mail."""
        starts.append(call_id)
        shop.write("a.conf", NEW)
        return repr([interrupt({"ask": "to whom?"}), interrupt("sure?")])

    return mail


def parent_of(graph, **options):
    builder = StateGraph(MessagesState).add_node("agent", graph).add_edge(START, "agent")
    builder.add_node("billing", lambda _: {"messages": [("ai", "Billing here.")]})
    return builder.compile(checkpointer=InMemorySaver(), **options)


@pytest.mark.parametrize("is_async", [False, True], ids=["invoke", "ainvoke"])
async def test_a_tool_gets_the_callers_state_context_store_and_config(shop, graph_of, is_async):
    def look(runtime: ToolRuntime[dict]) -> str:
        """Looks around."""
        user = runtime.store.get(("users",), runtime.context["user"]).value["name"]
        return f"{runtime.state['messages'][0].text}, {user}, {runtime.config['configurable']['thread_id']}"

    async def alook(runtime: ToolRuntime[dict]) -> str:
        """Looks around."""
        return look(runtime)

    (store := InMemoryStore()).put(("users",), "7", {"name": "Ann"})
    shop.model.will(calls(call("look")), say("Done."))
    tools = [tool("look")(alook if is_async else look)]
    graph = parent_of(graph_of(tools=tools, approve="all", checkpointer=None), store=store)
    arguments = {"input": task("hello"), "config": T, "context": {"user": "7"}}
    await graph.ainvoke(**arguments) if is_async else graph.invoke(**arguments)
    assert shop.model.results() == ["hello, Ann, t"]


def test_a_tool_that_interrupts_starts_once_more_for_each_answer(shop, graph_of, mail, starts):
    shop.model.will(calls(call("mail")), say("Done."))
    graph = graph_of(tools=[mail])
    graph.invoke(task(), T)
    assert shown(graph.invoke(decide("approve"), T)) == {"ask": "to whom?"}
    assert shown(graph.invoke(None, T)) == {"ask": "to whom?"}
    assert len(starts) == 1
    assert shown(graph.invoke(Command(resume="true"), T)) == "sure?"
    assert answer(graph.invoke(Command(resume=False), T)) == "Done."
    assert shop.model.results()[0].startswith("['true', False]")
    assert starts == [starts[0]] * 3


async def test_under_a_harness_an_interrupt_is_a_question_and_a_stop_there_tells_what_ran(shop, mail, starts):
    shop.model.will(calls(call("mail")))
    async with shop.harness(tools=[mail], approve="all") as harness:
        status = await harness.run("go", thread="t")
        assert "runs again from its start" in status.pending.text
        assert (await harness.answer(status.pending.id, "Ann")).pending.text.startswith("sure?")
        status = await harness.cancel("t")
        assert states(status.calls) == ["cancelled"]
        assert "ran up to its question" in await harness.result(status.calls[0].id)
        assert effects(status)["a.conf"] == "undecided"
        await harness.review("t", revert=["a.conf"])
    assert shop.read("a.conf") == OLD
    assert len(starts) == 2


def test_a_commands_message_is_the_result_and_what_cannot_be_followed_is_named(shop, graph_of, caplog):
    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Notes a name."""
        return Command(update={"messages": [ToolMessage("Noted.", tool_call_id=runtime.tool_call_id)], "name": "Ann"})

    shop.model.will(calls(call("note")), say("Done."))
    graph_of(tools=[note], approve="all").invoke(task(), T)
    assert shop.model.results() == ["Noted.\n(Part of its Command was not followed: a tool cannot set name.)"]
    assert "a tool cannot set name" in caplog.text


def test_a_handoff_reaches_the_parent_after_the_draft_is_decided(shop, graph_of):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over to billing."""
        said = [*runtime.state["messages"], ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)]
        return Command(graph=Command.PARENT, goto="billing", update={"messages": said})

    transfer.metadata = {"reads_only": True}
    shop.model.will(calls(edit("a.conf"), call("transfer"), edit("b.conf")))
    graph = parent_of(graph_of(tools=[transfer], approve="draft", checkpointer=None))
    graph.invoke(task("go"), T)
    output = graph.invoke(decide("approve"), T)
    assert [one.text for one in output["messages"]] == ["go", "", "Handed over.", "Billing here."]
    assert shop.confs() == [NEW, OLD, OLD]
