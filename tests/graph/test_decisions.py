"""Approvals by interrupt and resume. They are the same under `create_graph` and under the middleware."""

import asyncio
import re
from contextlib import nullcontext
from uuid import uuid4

import pytest
from graph_kit import T, answer, decide, edited, make, paths, shown, task
from kit import NEW, OLD, edit, gate, shell, states, until
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from interlock import Allow, Ask, BusyError, Deny, UsageError, call, calls, say

COUNTED = shell("echo ran >> ../runs")


def test_the_interrupt_has_langchains_shape_and_the_diff_and_each_decision_counts(shop, any_of):
    shop.model.will(calls(edit("a.conf"), edit("b.conf"), edit("c.conf")), say("Done."))
    graph = any_of()
    value = shown(graph.invoke(task(), T))
    first = value["action_requests"][0]
    assert (first["name"], first["args"]) == ("edit_file", {"path": "a.conf", "old": "10", "new": "30"})
    assert "```diff" in first["description"] and "+timeout=30" in first["description"]
    assert value["review_configs"][0] == {
        "action_name": "edit_file",
        "allowed_decisions": ["approve", "edit", "reject"],
    }
    assert shop.confs() == [OLD] * 3
    changed = edited("edit_file", path="c.conf", old="10", new="99")
    assert answer(graph.invoke(decide("approve", {"type": "reject", "message": "not b"}, changed), T)) == "Done."
    assert shop.confs() == [NEW, OLD, "timeout=99\n"]
    _, rejected, rewritten = shop.model.results()
    assert rejected.startswith("[rejected]") and "not b" in rejected and "99" in rewritten


async def test_a_reply_of_several_stages_asks_for_each_in_order_on_an_async_saver(shop, any_of):
    reply = calls(call("read_file", path="a.conf"), edit("a.conf"), shell("cat a.conf"), edit("b.conf"), COUNTED)
    shop.model.will(reply, say("Done."))
    async with AsyncSqliteSaver.from_conn_string(str(shop.root / "saved.db")) as saver:
        assert paths(await any_of(checkpointer=saver).ainvoke(task(), T)) == ["a.conf"]
        second = await any_of(checkpointer=saver).ainvoke(decide("approve"), T)
        assert shown(second)["action_requests"][0]["args"] == {"command": "cat a.conf"}
        assert shown(await any_of(checkpointer=saver).ainvoke(None, T)) == shown(second)
        assert paths(await any_of(checkpointer=saver).ainvoke(decide("approve", to=second), T)) == ["b.conf"]
        assert answer(await any_of(checkpointer=saver).ainvoke(decide("reject"), T)) == "Done."
    read, _, printed, rejected, skipped = shop.model.results()
    assert "timeout=10" in read and "timeout=30" in printed
    assert rejected.startswith("[rejected]") and skipped.startswith("[skipped]") and not shop.exists("../runs")


@pytest.mark.parametrize("by_id", [False, True], ids=["bare", "by id"])
def test_a_malformed_resume_decides_nothing_and_the_request_can_still_be_decided(shop, any_of, by_id):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    graph = any_of()
    waiting = graph.invoke(task(), T)
    wrong = [[], [{"type": "approve"}] * 2, [{"type": "yes"}], [{"type": "respond"}], [{"type": "edit"}]]
    wrong += [[edited("shell", command="touch x")], [edited("edit_file", path="a.conf")]]
    for value in [True, "approve", {"approved": True}, *({"decisions": one} for one in wrong)]:
        with pytest.raises(UsageError, match="one decision for each action"):
            graph.invoke(Command(resume={waiting["__interrupt__"][0].id: value} if by_id else value), T)
        assert [one.value for one in graph.get_state(T).interrupts] == [shown(waiting)]
    assert paths(graph.invoke(None, T)) == ["a.conf"] and shop.confs() == [OLD] * 3
    assert answer(graph.invoke(decide("approve", to=waiting if by_id else None), T)) == "Done."
    assert shop.read("a.conf") == NEW


def test_a_repeated_resume_approves_nothing_more(shop, any_of):
    shop.model.will(calls(COUNTED, edit("a.conf")), say("Done."))
    graph = any_of()
    first = graph.invoke(task(), T)
    for _ in range(2):
        assert paths(graph.invoke(decide("approve", to=first), T)) == ["a.conf"]
    assert shop.read("a.conf") == OLD
    for _ in range(2):
        assert answer(graph.invoke(decide("approve"), T)) == "Done."
    assert shop.read("../runs") == "ran\n" and shop.model.count == 2


def test_a_replay_of_any_checkpoint_runs_nothing_twice_and_approves_nothing(shop, any_of, kind):
    shop.model.will(calls(COUNTED), calls(edit("a.conf")))
    graph = any_of()
    graph.invoke(task(), T)
    graph.invoke(decide("approve"), T)
    _, *earlier = graph.get_state_history(T)
    # To replay an agent's model node is to ask the model again, and its calls are then new ones.
    for state in [state for state in earlier if kind == "create_graph" or state.next == ("tools",)]:
        with nullcontext() if kind == "create_graph" else pytest.raises(UsageError, match="no longer pending"):
            graph.invoke(decide("approve"), state.config)
        assert shop.read("../runs") == "ran\n" and shop.read("a.conf") == OLD


@pytest.mark.parametrize("same_graph", [True, False], ids=["one graph", "two graphs"])
async def test_a_second_caller_is_refused_and_disturbs_nothing(shop, any_of, same_graph):
    shop.model.will(calls(shell(f"echo ran >> ../runs; {gate()}")), say("Done."))
    graph = any_of()
    other = graph if same_graph else any_of(checkpointer=graph.checkpointer)
    await graph.ainvoke(task(), T)
    first = asyncio.create_task(graph.ainvoke(decide("approve"), T))
    await shop.at_gate()
    with pytest.raises(BusyError, match="interlock send t"):
        await other.ainvoke(decide("approve"), T)
    shop.open_gate()
    assert answer(await first) == "Done." and shop.read("../runs") == "ran\n"
    assert (await graph.aget_state(T)).next == ()


@pytest.mark.parametrize("given", [None, decide("approve")], ids=["None", "a late resume"])
async def test_a_request_decided_elsewhere_does_not_strand_the_graph(shop, any_of, harness, given):
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")), say("Done."))
    graph = any_of()
    await harness.reject(shown(await graph.ainvoke(task(), T))["request"], "not a")
    assert paths(await graph.ainvoke(given, T)) == ["b.conf"] and shop.confs() == [OLD] * 3
    await harness.approve((await harness.status("t")).pending.id)
    assert answer(await graph.ainvoke(given, T)) == "Done." and shop.confs() == [OLD, NEW, OLD]


def test_a_file_that_changed_since_its_diff_was_shown_is_not_written(shop, any_of):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    graph = any_of()
    graph.invoke(task(), T)
    shop.write("a.conf", "timeout=10 # mine\n")
    graph.invoke(decide("approve"), T)
    assert shop.read("a.conf") == "timeout=10 # mine\n" and shop.model.results()[0].startswith("[stale]")


def test_status_diff_and_undo_see_the_thread(shop, any_of):
    shop.model.will(calls(shell("sed -i s/10/30/ a.conf")), say("Done."), say("I see."))
    graph = any_of(approve="all")
    graph.invoke(task(), T)
    status = shop.cli("status", "t")
    assert (status["run"]["state"], status["run"]["answer"], status["owned"]) == ("completed", "Done.", False)
    assert "+timeout=30" in shop.text("diff", "t")
    assert states(shop.cli("undo", "t")["effects"]) == ["reverted"] and shop.read("a.conf") == OLD
    assert answer(graph.invoke(task("and now?"), T)) == "I see." and "Reverted: a.conf" in shop.model.heard()


@pytest.mark.parametrize("called", [False, True], ids=["as a node", "called in a node"])
def test_it_works_as_a_subgraph_on_the_parents_checkpointer(shop, any_of, called):
    shop.model.will(calls(edit("a.conf"), COUNTED), say("Done."), say("Again."))
    inner = any_of(checkpointer=None)
    parent = StateGraph(MessagesState).add_node("coder", (lambda state: inner.invoke(state)) if called else inner)
    graph = parent.add_edge(START, "coder").compile(checkpointer=InMemorySaver())
    assert paths(graph.invoke(task(), T)) == ["a.conf"]
    assert paths(graph.invoke(decide("approve"), T)) == [None]
    assert paths(graph.invoke(None, T)) == [None] and not shop.exists("../runs")
    assert answer(graph.invoke(decide("approve"), T)) == "Done."
    assert answer(graph.invoke(task("more"), T)) == "Again." and shop.read("../runs") == "ran\n"
    assert shop.model.heard().count("set the timeout") == 1


def test_a_policy_sees_the_proposed_files_and_allows_asks_or_denies(shop, any_of):
    def policy(proposed):
        seen.append((proposed.calls[0].tool, dict(proposed.files)))
        return {"a.conf": Allow(), "b.conf": Deny("b is frozen"), "c.conf": Ask("c matters")}[
            next(iter(proposed.files))
        ]

    seen = []
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")), calls(call("delete_file", path="c.conf")))
    waiting = any_of(policy=policy).invoke(task(), T)
    assert "c matters" in shown(waiting)["action_requests"][0]["description"] and shop.confs() == [NEW, OLD, OLD]
    assert shop.model.results()[1].startswith("[rejected]") and "b is frozen" in shop.model.results()[1]
    assert (seen[0], seen[2]) == (("edit_file", {"a.conf": NEW.encode()}), ("delete_file", {"c.conf": None}))


@pytest.mark.parametrize("policy", [lambda _: 1 / 0, lambda _: True], ids=["raises", "no verdict"])
def test_a_policy_that_fails_allows_nothing(shop, graph_of, policy):
    shop.model.will(calls(edit("a.conf")), calls(COUNTED), say("Done."))
    graph_of(policy=policy, approve="all").invoke(task(), T)
    assert shop.read("a.conf") == OLD and not shop.exists("../runs")
    assert all("The policy failed" in result for result in shop.model.results())


async def test_a_policy_may_be_async_asks_under_any_mode_and_also_judges_an_edited_call(shop, graph_of):
    async def policy(proposed):
        assert asyncio.get_running_loop() is loop
        return Deny("no 99") if b"99" in proposed.files["a.conf"] else Ask()

    loop = asyncio.get_running_loop()
    shop.model.will(calls(edit("a.conf")), say("Done."))
    graph = graph_of(policy=policy, approve="all")
    await graph.ainvoke(task(), T)
    await graph.ainvoke(decide(edited("edit_file", path="a.conf", old="10", new="99")), T)
    assert shop.read("a.conf") == OLD and "no 99" in shop.model.heard()


async def test_a_thread_with_a_policy_is_not_driven_without_it(shop, graph_of, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    graph = graph_of(policy=lambda _: None)
    recorded = await harness.approve(shown(await graph.ainvoke(task(), T))["request"])
    assert "policy" in recorded.note and shop.read("a.conf") == OLD
    assert answer(await graph.ainvoke(None, T)) == "Done." and shop.read("a.conf") == NEW
    with pytest.raises(UsageError, match="Continue it in that program"):
        await harness.run("more", thread="t")


async def test_bad_input_names_the_fix_and_changes_nothing(shop, any_of, kind, harness):
    with pytest.raises(UsageError, match="checkpointer=InMemorySaver"):
        await any_of(checkpointer=None).ainvoke(task(), T)
    with pytest.raises((UsageError, ValueError), match="thread_id"):
        await any_of().ainvoke(task())
    with pytest.raises(UsageError, match="thread_id"):
        await any_of().ainvoke(task(), {"configurable": {"thread_id": "last"}})
    with pytest.raises(UsageError, match="policy must be a function"):
        any_of(policy="strict")
    with pytest.raises((UsageError, TypeError), match="aprove"):
        any_of(aprove="all")
    with pytest.raises(UsageError, match="no folder"):
        await make(kind, shop.root / "absent", shop.env).ainvoke(task(), T)
    assert not await harness.threads() and shop.model.count == 0
    await harness.hold("t")
    with pytest.raises(BusyError, match="interlock send t"):
        await any_of().ainvoke(task(), T)
    assert (await harness.status("t")).run is None


async def test_a_harness_takes_a_policy(shop):
    shop.model.will(calls(edit("a.conf")), calls(COUNTED), say("Done."))
    async with shop.harness(policy=lambda proposed: Allow() if proposed.files else Deny("no commands")) as harness:
        assert states((await harness.run("go")).calls) == ["done", "rejected"] and shop.read("a.conf") == NEW


def test_a_finished_thread_replayed_from_any_checkpoint_does_nothing_again(shop, graph_of):
    shop.model.will(calls(COUNTED), say("One."), calls(COUNTED), say("Two."))
    graph = graph_of(approve="all")
    graph.invoke(task("one"), T)
    graph.invoke(task("two"), T)
    for state in list(graph.get_state_history(T)):
        assert answer(graph.invoke(None, state.config)) in ("One.", "Two.")
    assert shop.read("../runs") == "ran\n" * 2 and shop.model.count == 4


async def test_a_message_sent_from_elsewhere_and_a_jobs_end_reach_the_model(shop, any_of, harness):
    def wait_for_the_job(request):
        return calls(call("wait", id=re.search(r"as job (\w+)", str(request["messages"]))[1]))

    shop.model.will(calls(shell(f"{gate('job')}; echo job done", background=True), shell(gate())))
    shop.model.will(wait_for_the_job, say("Done."))
    running = asyncio.create_task(any_of(approve="all").ainvoke(task(), T))
    await shop.at_gate()
    await harness.send("t", "mind the tabs")
    shop.open_gate()
    await until(lambda: shop.model.count == 2)
    shop.open_gate("job")
    assert answer(await running) == "Done."
    assert "job done" in shop.model.heard() and shop.model.heard().count("mind the tabs") == 1


async def test_one_graph_serves_several_threads_at_once(shop, any_of):
    def reply(request):
        last = request["messages"][-1]
        return calls(edit(last["content"])) if last["role"] == "user" else say("Done.")

    shop.model.will(*[reply] * 6)
    graph, configs = any_of(), [{"configurable": {"thread_id": name}} for name in (1, uuid4(), "c")]
    await graph.abatch([task(f"{name}.conf") for name in "abc"], configs)
    await graph.abatch([decide("approve"), decide("reject"), decide("approve")], configs)
    assert shop.confs() == [NEW, OLD, NEW]
