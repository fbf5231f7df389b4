"""The graph's shape, and the facts about LangGraph that the driver relies on."""

from contextlib import AsyncExitStack, ExitStack, suppress

import pytest
from kit import NEW, OLD, edit
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import ValidationError
from typing_extensions import TypedDict

from interlock import calls, say
from interlock.domain.states import OwnerMode
from interlock.graph import driver
from interlock.graph.build import INVOCATION
from interlock.graph.owner_invocation import OwnerInvocation
from interlock.ledger.owned import OwnedThread
from interlock.nodes.pregel import loop_of, resumed_ids
from interlock.owner.engine import Engine

CONFIG = {"configurable": {"thread_id": "t"}}


class Count(TypedDict):
    n: int


def waiting_graph(entered):
    def ask(state):
        entered.append(state["n"])
        if state["n"] == 1:
            interrupt("?")

    return StateGraph(Count).add_node(ask).add_edge(START, "ask").compile(checkpointer=InMemorySaver())


def test_only_stage_and_approve_lead_to_a_node_that_changes_anything():
    edges = driver.load().get_graph().edges
    assert {edge.source for edge in edges if edge.target in ("write", "shell", "tools")} == {"stage", "approve"}


def test_an_interrupted_node_runs_again_from_its_top():
    graph = waiting_graph(entered := [])
    (waiting,) = graph.invoke({"n": 1}, CONFIG)["__interrupt__"]
    graph.invoke(Command(resume={waiting.id: "yes"}), CONFIG)
    assert entered == [1, 1]


def test_a_new_input_discards_the_pending_node():
    graph = waiting_graph(entered := [])
    graph.invoke({"n": 1}, CONFIG)
    assert "__interrupt__" not in graph.invoke({"n": 2}, CONFIG) and entered == [1, 2]


def test_a_node_can_read_which_interrupts_a_resume_names():
    def ask(_state, config):
        named.append(list(resumed_ids(config["configurable"])))
        interrupt("?")

    named = []
    graph = StateGraph(Count).add_node(ask).add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    (waiting,) = graph.invoke({"n": 1}, CONFIG)["__interrupt__"]
    graph.invoke(Command(resume={waiting.id: "yes"}), CONFIG)
    assert named == [[], [waiting.id]]


async def test_an_approval_is_a_real_interrupt_that_holds_only_ids(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    waiting = await harness.run("a long task " * 100, thread="t")
    async with harness.graph() as graph:
        saved = await graph.aget_state(CONFIG)
    assert saved.next == ("approve",) and saved.interrupts[0].value["request"] == waiting.pending.id
    assert saved.values == {"messages": [], "interlock_run": waiting.run.id}


async def test_a_stray_resume_value_approves_nothing(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    request = (await harness.run("go", thread="t")).pending.id
    thread = OwnedThread(harness._controls.ledger, "t", harness._settings, print)
    engine = Engine(harness._controls.config, thread, OwnerMode.UNTIL_BLOCKED, driver, harness._controls.clean_up)
    config = {"configurable": {"thread_id": "t", INVOCATION: OwnerInvocation(engine, "", thread.facts().run.id)}}
    async with harness.graph() as graph:
        outcome = await graph.ainvoke(Command(resume={"approved": True}), config)
    await engine.aclose()
    assert outcome["__interrupt__"] and shop.read("a.conf") == OLD
    await harness.approve(request)
    assert shop.read("a.conf") == NEW


def test_a_resume_that_was_given_is_given_again_by_a_later_none():
    def ask(_state):
        with suppress(ValidationError):
            interrupt("?", response_schema=Count)
        heard.append(None)
        raise RuntimeError

    heard = []
    graph = StateGraph(Count).add_node(ask).add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    graph.invoke({"n": 1}, CONFIG)
    for given in (Command(resume="malformed"), None):
        with pytest.raises(RuntimeError):
            graph.invoke(given, CONFIG)
    assert len(heard) == 2


def test_a_key_with_two_underscores_reaches_the_node_and_is_not_stored():
    def look(_state, config):
        seen.update(config["configurable"])

    saver, seen = InMemorySaver(), {}
    graph = StateGraph(Count).add_node(look).add_edge(START, "look").compile(checkpointer=saver)
    graph.invoke({"n": 1}, {"configurable": {"thread_id": "t", "__mine": "hunter2"}})
    assert seen["__mine"] == "hunter2" and "hunter2" not in repr(list(saver.list(None)))
    assert seen["__pregel_checkpointer"] is saver
    assert seen["__pregel_scratchpad"].resume == [] and "" in seen["checkpoint_map"]


async def test_a_node_can_have_a_callback_run_when_its_invocation_ends():
    def watch(_state, config):
        loop = loop_of(config["configurable"])
        loop.stack.push(lambda *_: ends.append((type(loop.stack), loop.input)))
        interrupt("?")

    ends = []
    graph = StateGraph(Count).add_node(watch).add_edge(START, "watch").compile(checkpointer=InMemorySaver())
    graph.invoke({"n": 1}, CONFIG)
    await graph.ainvoke(None, CONFIG)
    assert ends == [(ExitStack, {"n": 1}), (AsyncExitStack, None)]


async def test_a_harness_resumes_through_the_approve_node(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await harness.approve((await harness.run("go", thread="t")).pending.id)
    async with harness.graph() as graph:
        taken = [state.next async for state in graph.aget_state_history(CONFIG)][::-1]
    assert taken[taken.index(("approve",)) + 1] == ("write",)
