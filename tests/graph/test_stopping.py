"""Stop under `create_graph`, `create_agent` and `create_deep_agent`."""

import asyncio
import signal

import pytest
from graph_kit import T, answer, decide, paths, saved, shown, spawn, task
from kit import NEW, OLD, PATIENCE_S, TICKING, edit, effects, gate, is_alive, shell, until, wait_until
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from interlock import Held, calls, say

LOOP = f"echo $$ > ../pid; {TICKING}"
DRILLS = {
    "S1": "echo $$ > ../pid; for f in a b c; do [ $f = c ] && touch ticks && sleep 60; sed -i s/10/30/ $f.conf; done",
    "S2": f"trap '' TERM INT HUP; {LOOP}",
}
EDITS_THEN_TICKS = calls(shell(f"echo ran >> ../runs; sed -i s/10/30/ a.conf; setsid sh -c '{LOOP}' & sleep 60"))
IN_A_PROGRAM = pytest.mark.parametrize("kind", ["create_graph", "create_agent"])
"""`create_deep_agent` runs the same middleware as `create_agent`, and takes a new process seconds to import."""


def is_gone(shop):
    return not is_alive(int(shop.read("../pid")))


async def started(shop, graph):
    running = asyncio.create_task(graph.ainvoke(task(), T))
    await until(lambda: shop.exists("ticks") or (running.done() and running.result()))
    return running


def reverts_everything(shop, graph, review):
    assert shown(review)["kind"] == "review" and "ticks" in paths(review)
    done = graph.invoke(decide(*["reject"] * len(paths(review))), T)
    assert "was stopped" in done["messages"][-1].text and "__interrupt__" not in done
    assert shop.confs() == [OLD] * 3 and not shop.exists("ticks") and shop.model.count == 1


@pytest.mark.parametrize("drill", DRILLS)
async def test_a_cancelled_task_returns_only_once_the_processes_are_gone(shop, any_of, drill):
    shop.model.will(calls(shell(DRILLS[drill])))
    graph = any_of(approve="all")
    running = await started(shop, graph)
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() and is_gone(shop) and shop.read("c.conf") == OLD
    reverts_everything(shop, graph, await graph.ainvoke(None, T))


@IN_A_PROGRAM
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["S5", "Ctrl+C"])
def test_a_program_that_is_ended_leaves_no_process_and_its_command_is_not_run_again(shop, kind, any_of, number):
    shop.model.will(EDITS_THEN_TICKS)
    program = spawn(shop, kind)
    wait_until(lambda: shop.exists("ticks"))
    program.send_signal(number)
    assert program.wait(PATIENCE_S) == -number, program.stderr.read().decode()
    wait_until(lambda: is_gone(shop))
    with saved(shop) as saver:
        graph = any_of(approve="all", checkpointer=saver)
        review = graph.invoke(None, T)
        cause = shop.cli("status", "t")["run"]["cause"]["code"]
        assert cause == ("worker_lost" if number == signal.SIGKILL else "cancelled_by_user")
        reverts_everything(shop, graph, review)
    assert shop.read("../runs") == "ran\n"


async def test_interlock_cancel_ends_the_invocation_at_the_review(shop, any_of):
    shop.model.will(EDITS_THEN_TICKS)
    graph = any_of(approve="all")
    running = await started(shop, graph)
    await asyncio.to_thread(shop.cli, "cancel", "t")
    assert is_gone(shop)
    review = await running
    assert "+timeout=30" in shown(review)["action_requests"][paths(review).index("a.conf")]["description"]
    reverts_everything(shop, graph, review)


async def test_a_stop_goes_through_cancel_and_waits_at_review_where_each_effect_is_decided(shop, graph_of, harness):
    shop.model.will(EDITS_THEN_TICKS, say("Understood."))
    graph = graph_of(approve="all")
    running = await started(shop, graph)
    running.cancel()
    await asyncio.wait([running])
    assert [state.next for state in graph.get_state_history(T)][:2] == [("review",), ("cancel",)]
    listed = paths({"__interrupt__": graph.get_state(T).interrupts})
    await graph.ainvoke(decide(*("approve" if path == "a.conf" else "reject" for path in listed)), T)
    assert effects(await harness.status("t")) == {"a.conf": "kept", "ticks": "reverted"} and shop.read("a.conf") == NEW
    assert (
        answer(await graph.ainvoke(task("what now?"), T)) == "Understood." and "Reverted: ticks" in shop.model.heard()
    )


@pytest.mark.parametrize("how", ["by its id", "by the thread", "on a page"])
async def test_after_a_cancel_the_review_is_in_the_approvals_place(shop, agent_of, how):
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf; {gate()}"), shell("touch next")))
    agent = agent_of()
    approval = await agent.ainvoke(task(), T)
    where = agent.get_state(T).config if how == "on a page" else T
    running = asyncio.create_task(agent.ainvoke(decide("approve"), where))
    await shop.at_gate()
    running.cancel()
    await asyncio.wait([running])
    review = {"__interrupt__": agent.get_state(T).interrupts}
    assert (shown(review)["kind"], paths(review)) == ("review", ["a.conf"])
    if how != "by the thread":
        review = await agent.ainvoke(decide("reject", to=approval if where is T else None), where)
        assert shop.read("a.conf") == NEW
    revert = {"type": "reject", "message": shown(review)["request"]}
    assert "was stopped" in answer(await agent.ainvoke(decide(revert, to=how == "by its id" and review), where))
    assert shop.read("a.conf") == OLD


async def test_a_stop_while_an_approval_waits_leads_to_a_review_that_the_old_resume_does_not_decide(
    shop, any_of, harness
):
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")))
    graph = any_of()
    await graph.ainvoke(task(), T)
    await graph.ainvoke(decide("approve"), T)
    await harness.cancel("t")
    review = await graph.ainvoke(decide("approve"), T)
    assert (shown(review)["kind"], paths(review), shop.confs()) == ("review", ["a.conf"], [NEW, OLD, OLD])
    await harness.review("t", revert_all=True)
    assert "was stopped" in answer(await graph.ainvoke(None, T))


async def test_a_new_message_after_a_stop_meets_the_review_and_is_then_answered(shop, any_of, harness):
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")), say("Understood."))
    graph = any_of()
    await graph.ainvoke(task(), T)
    await graph.ainvoke(decide("approve"), T)
    await harness.cancel("t")
    assert shown(await graph.ainvoke(task("what now?"), T))["kind"] == "review"
    assert answer(await graph.ainvoke(decide("reject"), T)) == "Understood." and shop.confs() == [OLD] * 3
    assert "Reverted: a.conf" in shop.model.heard()


@pytest.mark.parametrize("how", ["task", "cancel"])
async def test_a_stop_closes_the_model_request(shop, any_of, harness, how):
    shop.model.will(held := Held(calls(shell("touch late"))))
    running = asyncio.create_task(any_of(approve="all").ainvoke(task(), T))
    await until(lambda: shop.model.count)
    running.cancel() if how == "task" else await harness.cancel("t")
    await asyncio.wait([running])
    await until(held.hung_up.is_set)
    assert (await harness.status("t")).run.state == "cancelled" and not shop.exists("late")


@pytest.mark.parametrize("is_async", [False, True], ids=["stream", "astream"])
async def test_a_stream_that_is_closed_early_leaves_no_process_and_no_owner(shop, any_of, harness, is_async):
    shop.model.will(calls(shell(LOOP, background=True)), *[calls(shell(gate()))] * 2)
    graph = any_of(approve="all")
    stream = (graph.astream if is_async else graph.stream)(task(), T, stream_mode="updates")
    while not {"shell", "tools"} & set(await anext(stream) if is_async else next(stream)):
        pass
    await until(lambda: shop.exists("ticks"))
    await stream.aclose() if is_async else stream.close()
    assert is_gone(shop) and not (await harness.status("t")).owned


async def test_cancelling_a_parent_graph_twice_is_still_a_confirmed_stop(shop, any_of, harness):
    shop.model.will(EDITS_THEN_TICKS)
    parent = StateGraph(MessagesState).add_node("coder", any_of(approve="all", checkpointer=None))
    graph = parent.add_edge(START, "coder").compile(checkpointer=InMemorySaver())
    running = await started(shop, graph)
    running.cancel()
    await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    await until(lambda: _is_released(harness))
    assert is_gone(shop)
    reverts_everything(shop, graph, await graph.ainvoke(None, T))


async def test_cancelling_a_parent_graph_returns_only_once_the_processes_are_gone(shop, any_of):
    shop.model.will(EDITS_THEN_TICKS)
    parent = StateGraph(MessagesState).add_node("coder", any_of(approve="all", checkpointer=None))
    graph = parent.add_node("beside", lambda _: None).add_edge(START, "coder").add_edge(START, "beside")
    running = await started(shop, graph.compile(checkpointer=InMemorySaver()))
    running.cancel()
    await asyncio.wait([running])
    assert is_gone(shop)


async def _is_released(harness):
    return not (await harness.status("t")).owned


@IN_A_PROGRAM
def test_a_program_that_is_killed_during_a_model_request_just_carries_on(shop, kind, any_of):
    shop.model.will(calls(shell("echo ran >> ../runs")), Held(say("Never.")), say("Done."))
    program = spawn(shop, kind)
    shop.model.wait_for_requests(2)
    program.kill()
    program.wait()
    with saved(shop) as saver:
        assert answer(any_of(approve="all", checkpointer=saver).invoke(None, T)) == "Done."
    assert shop.read("../runs") == "ran\n" and shop.model.heard().count("set the timeout") == 1
