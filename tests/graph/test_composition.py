"""`create_graph` among other nodes, and under LangGraph's forks, edits and replays. The model is in process."""

from functools import partial
from pathlib import Path

import pytest
from draft_kit import needs_overlays
from graph_kit import T, answer, decide, edited, paths, shown, task
from kit import NEW, OLD, edit, shell
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from interlock import UsageError, call, calls, create_graph, load_settings, say
from interlock.domain.messages import AssistantMessage
from interlock.domain.steps import Step
from interlock.graph.build import EDGES
from interlock.model.scripted import ScriptedModel

REMOVE_B = calls(call("delete_file", path="b.conf"))


class Model(ScriptedModel):
    async def reply(self, prompt, listener):
        self.system = prompt.system
        self.heard = [("ai" if isinstance(one, AssistantMessage) else "user", one.text) for one in prompt.messages]
        return await super().reply(prompt, listener)


@pytest.fixture
def make(shop):
    return partial(create_graph, settings=load_settings(shop.env))


@pytest.fixture
def alone(shop, make):
    def build(*replies, **flags):
        return make(shop.ws, model=(model := Model(*replies)), checkpointer=InMemorySaver(), **flags), model

    return build


def parent(*nodes):
    builder = StateGraph(MessagesState).add_sequence([(f"step{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "step0").compile(checkpointer=InMemorySaver())


def thread_of(message):
    return message.response_metadata["interlock"]["thread"]


def test_the_readme_has_the_graphs_own_drawing(alone):
    drawing = alone()[0].get_graph()
    assert drawing.draw_mermaid(with_styles=False) in (Path(__file__).parents[2] / "README.md").read_text()
    assert len(drawing.edges) <= 40
    assert all(edge.data for edge in drawing.edges if edge.source != START and len(EDGES[Step(edge.source)]) > 1)


def test_a_resume_sent_again_to_a_checkpoint_decides_no_later_request(shop, alone):
    graph, _ = alone(calls(edit("a.conf")), REMOVE_B, say("Done."))
    graph.invoke(task(), T)
    card = graph.get_state(T).config
    for _ in range(4):
        assert paths(graph.invoke(decide("approve"), card)) == ["b.conf"]
    assert answer(graph.invoke(decide("reject"), T)) == "Done."
    assert shop.confs() == [NEW, OLD, OLD]


def test_a_thread_keeps_no_flag_of_an_earlier_graph(shop, alone):
    alone(say("Fine."), approve="edits")[0].invoke(task(), T)
    assert paths(alone(REMOVE_B)[0].invoke(task(), T)) == ["b.conf"]


@pytest.mark.parametrize("form", [dict, lambda given: Command(update=given)], ids=["input", "update"])
@pytest.mark.parametrize("nested", [False, True], ids=["alone", "as a subgraph"])
def test_a_message_replaces_a_run_that_waits(shop, make, nested, form):
    model = Model(calls(edit("a.conf")), say("Dropped."))
    graph = make(shop.ws, model=model, checkpointer=None if nested else InMemorySaver())
    graph = parent(graph) if nested else graph
    graph.invoke(task("edit"), T)
    output = graph.invoke(form(task("never mind")), T)
    assert [one.text for one in output["messages"]] == ["edit", "never mind", "Dropped."]
    assert thread_of(output["messages"][-1]) == "t"
    assert shop.read("a.conf") == OLD


@pytest.mark.parametrize("nested", [False, True], ids=["alone", "as a subgraph"])
def test_a_resume_with_a_message_is_decided_and_the_model_hears_the_message(shop, make, nested):
    model = Model(calls(edit("a.conf")), REMOVE_B, say("Done."))
    graph = make(shop.ws, model=model, checkpointer=None if nested else InMemorySaver())
    graph = parent(graph) if nested else graph
    graph.invoke(task("go"), T)
    graph.invoke(Command(resume=decide("approve").resume, update=task("and be brief")), T)
    assert [one.text for one in graph.invoke(decide("reject"), T)["messages"]] == ["go", "and be brief", "Done."]
    assert shop.read("a.conf") == NEW
    assert [text for role, text in model.heard if role == "user"] == ["go", "and be brief"]


def test_a_message_replaces_a_subgraphs_run_also_if_an_earlier_node_is_resumed_on_the_way(shop, make):
    graph = parent(lambda _: interrupt("go?") and None, make(shop.ws, model=Model(REMOVE_B, say("Dropped."))))
    for text in ("remove b", "never mind"):
        output = graph.invoke(decide("approve", to=graph.invoke(task(text), T)), T)
    assert answer(output) == "Dropped."


def test_update_state_leaves_the_request_to_be_decided(shop, alone):
    graph, _ = alone(calls(edit("a.conf")), say("Done."))
    graph.invoke(task(), T)
    graph.update_state(T, {"messages": [("ai", "Noted.")]})
    assert paths(graph.invoke(None, T)) == ["a.conf"]
    assert answer(graph.invoke(decide("approve"), T)) == "Done."


def test_a_checkpoint_at_a_node_that_is_gone_goes_on(alone):
    state = alone(calls(edit("a.conf")))[0].invoke(task(), T)
    graph, _ = alone()
    older = StateGraph(MessagesState).add_node("wait", lambda _: interrupt("?")).add_edge(START, "wait")
    older.compile(graph.checkpointer).invoke({"messages": state["messages"]}, T)
    assert paths(graph.invoke(decide("approve"), T)) == ["a.conf"]


def test_a_message_that_a_subgraph_refused_does_not_block_the_next(shop, make):
    graph = parent(make(shop.ws, model=Model(say("Done."))))
    pdf = {"type": "file", "base64": "AAAA", "mime_type": "application/pdf"}
    with pytest.raises(UsageError, match="only images"):
        graph.invoke({"messages": [HumanMessage([{"type": "text", "text": "read it"}, pdf])]}, T)
    assert answer(graph.invoke(task(), T)) == "Done."


def test_a_parent_on_a_new_checkpointer_asks_the_model_again(shop, make):
    inner, given = make(shop.ws, model=Model(say("One."), say("Two."))), task()
    assert [answer(parent(inner).invoke(given, T)) for _ in range(2)] == ["One.", "Two."]


def test_the_old_approvals_card_leads_to_the_review_after_a_stop(alone):
    graph, _ = alone(calls(edit("a.conf")), calls(edit("b.conf")))
    graph.invoke(task(), T)
    card = graph.get_state(T).config
    graph.invoke(decide("approve"), card)
    graph.stop("t")
    assert shown(graph.invoke(decide("approve"), card))["kind"] == "review"


def test_a_new_checkpointer_starts_afresh(alone):
    alone(calls(edit("a.conf")))[0].invoke(task("old"), T)
    graph, model = alone(say("Hello."))
    graph.invoke(task("new"), T)
    assert model.heard == [("user", "new")]


def test_a_thread_whose_store_is_gone_names_the_fix_and_goes_on_with_a_message(shop, alone):
    graph, _ = alone(say("One."), calls(edit("a.conf")))
    graph.invoke(task("first"), T)
    graph.invoke(task("second"), T)
    settings, model = load_settings({}, home=shop.root / "empty", read_file=False), Model(say("Three."))
    graph = create_graph(shop.ws, model=model, checkpointer=graph.checkpointer, settings=settings)
    with pytest.raises(UsageError, match="messages"):
        graph.invoke(decide("approve"), T)
    graph.invoke(task("third"), T)
    assert [text for _, text in model.heard] == ["first", "One.", "second", "third"]


def test_the_model_hears_the_states_conversation_after_a_fork_an_edit_and_a_removal(alone):
    graph, model = alone(calls(call("list_files")), *map(say, ["One.", "Two.", "Three.", "Four.", "Five."]))
    first, _ = graph.invoke(task("first"), T)["messages"]
    fork = graph.get_state(T).config
    graph.invoke(task("left behind"), T)
    graph.invoke(task("other"), fork)
    assert [text for _, text in model.heard] == ["first", "", "One.", "other"]  # the blank one is the call
    graph.update_state(T, {"messages": [HumanMessage("edited", id=first.id)]})
    graph.invoke(task("more"), T)
    assert model.heard == [("user", "edited"), ("ai", "One."), ("user", "other"), ("ai", "Three."), ("user", "more")]
    graph.update_state(T, {"messages": [RemoveMessage(one.id) for one in graph.get_state(T).values["messages"][:4]]})
    graph.invoke(task("last"), T)
    assert [text for _, text in model.heard] == ["more", "Four.", "last"]


def test_a_message_from_outside_is_still_heard_when_a_new_task_replaces_its_run(shop, alone):
    graph, model = alone(calls(edit("a.conf")), calls(edit("b.conf")), say("Done."), say("Again."))
    graph.invoke(task("first"), T)
    shop.cli("send", "t", "use b", "--mode", "interrupt")
    assert graph.invoke(None, T)["__interrupt__"]
    graph.invoke(task("more"), T)
    assert [text for _, text in model.heard if text in ("first", "use b", "more")] == ["first", "use b", "more"]
    graph.update_state(T, {"messages": [RemoveMessage(one.id) for one in graph.get_state(T).values["messages"][1:]]})
    graph.invoke(task("last"), T)
    assert "more" not in [text for _, text in model.heard]


def test_a_task_that_is_edited_while_it_waits_replaces_the_run(alone):
    graph, model = alone(calls(edit("a.conf")), say("Done."))
    (first,) = graph.invoke(task("wrong"), T)["messages"]
    graph.update_state(T, {"messages": [HumanMessage("right", id=first.id)]})
    assert answer(graph.invoke(None, T)) == "Done."
    assert model.heard == [("user", "right")]


def test_a_writer_in_another_workspace_carries_out_a_planners_answer(shop, make):
    (other := shop.root / "other").mkdir()
    (other / "a.conf").write_text(OLD)
    model = Model(calls(edit("a.conf")), say("Written."))
    writer = make(other, model=model, system_prompt="Follow the plan.")
    graph = parent(make(shop.ws, model=Model(say("Change a.")), read_only=True), writer)
    graph.invoke({"messages": [("system", "You are Acme's."), ("user", "plan it")]}, T)
    assert model.heard == [("user", "plan it"), ("user", "(From another agent:)\nChange a.")]
    assert "Follow the plan.\n\nYou are Acme's." in model.system
    *_, planned, written = graph.invoke(decide("approve"), T)["messages"]
    assert (thread_of(planned), thread_of(written)) == ("t", "t-step1")
    assert (other / "a.conf").read_text() == NEW


def test_each_send_keeps_its_own_thread_across_an_approval(shop, make):
    def reply(prompt):
        return say("Done.") if len(prompt.messages) > 1 else calls(edit(prompt.messages[0].text))

    builder = StateGraph(MessagesState).add_node("agent", make(shop.ws, model=Model(*[reply] * 6)))
    builder.add_conditional_edges(START, lambda _: [Send("agent", task(f"{name}.conf")) for name in "abc"])
    graph = builder.compile(checkpointer=InMemorySaver())
    waiting = {
        one.value["action_requests"][0]["args"]["path"]: one.id for one in graph.invoke(task(), T)["__interrupt__"]
    }
    verdicts = {"a.conf": "approve", "b.conf": "reject", "c.conf": "approve"}
    output = graph.invoke(Command(resume={waiting[path]: decide(one).resume for path, one in verdicts.items()}), T)
    assert {thread_of(one) for one in output["messages"] if one.type == "ai"} == {"t", "t-agent", "t-agent-2"}
    assert shop.confs() == [NEW, OLD, NEW]


@pytest.mark.parametrize("how", ["with_config", "invoke", "its own checkpointer"])
def test_a_node_can_name_its_own_thread(shop, make, how):
    saver, own = InMemorySaver() if how == "its own checkpointer" else None, {"configurable": {"thread_id": "mine"}}
    inner = make(shop.ws, model=Model(say("Done.")), checkpointer=saver)
    node = inner.with_config(own) if how == "with_config" else lambda state: inner.invoke(state, own)
    assert thread_of(parent(node).invoke(task(), T)["messages"][-1]) == "mine"


def test_the_builder_compiles_a_graph_that_works(alone):
    graph = alone(calls(edit("a.conf")))[0].builder.compile(checkpointer=InMemorySaver())
    assert shown(graph.invoke(task(), T))["kind"] == "approval"


def test_the_answer_says_what_ran_and_changed_and_the_graph_can_show_and_revert_it(shop, alone):
    graph, _ = alone(calls(edit("a.conf")), say("Done."), approve="edits")
    report = graph.invoke(task(), T)["messages"][-1].response_metadata["interlock"]
    assert [(one["tool"], one["state"]) for one in report["calls"]] == [("edit_file", "done")]
    assert report["effects"] == [{"name": "a.conf", "change": "modified", "state": "kept"}]
    assert "+timeout=30" in graph.status("t").effects[0].diff
    graph.revert("t")
    assert shop.read("a.conf") == OLD


def test_the_graph_can_stop_a_run_and_revert_its_review(shop, alone):
    graph, _ = alone(calls(edit("a.conf")), calls(edit("b.conf")))
    graph.invoke(task(), T)
    graph.invoke(decide("approve"), T)
    assert graph.stop("t").pending.kind == "review"
    graph.revert("t")
    assert shop.confs() == [OLD] * 3


def test_a_workspace_function_gets_the_config_and_its_error_names_the_fix(shop, make):
    model = Model(calls(edit("a.conf")), say("Done."))
    graph = make(lambda c: c["configurable"]["folder"], model=model, approve="edits", checkpointer=InMemorySaver())
    with pytest.raises(UsageError, match=r"workspace function failed \(KeyError: 'folder'\)"):
        graph.invoke(task(), T)
    graph.invoke(task(), {"configurable": {"thread_id": "t", "folder": shop.ws}})
    assert shop.read("a.conf") == NEW


def test_an_unknown_argument_names_the_closest(alone):
    with pytest.raises(UsageError, match="Did you mean system_prompt"):
        alone(sytem_prompt="x")


def test_a_repeated_resume_at_the_parents_checkpoint_decides_no_later_request(shop, make):
    graph = parent(make(shop.ws, model=Model(calls(edit("a.conf")), REMOVE_B, say("Done."))))
    graph.invoke(task(), T)
    card = graph.get_state(T).config
    for _ in range(3):
        output = graph.invoke(decide("approve"), card)
        assert shop.confs() == [NEW, OLD, OLD]
    assert answer(graph.invoke(decide("approve", to=output), card)) == "Done."
    assert not shop.exists("b.conf")


def submitted(output):
    """What a chat page sends for a request that offers `edit` and no `approve`."""
    assert all(one["allowed_decisions"] == ["edit", "reject"] for one in shown(output)["review_configs"])
    return decide(*(edited(one["name"], **one["args"]) for one in shown(output)["action_requests"]))


def test_a_page_that_names_only_the_parents_checkpoint_decides_each_request_and_a_stale_one_none(shop, any_of):
    shop.model.will(*(calls(edit(f"{name}.conf")) for name in "abc"), calls(shell("rm b.conf")))
    inner = any_of(checkpointer=None)
    graph = parent(inner)
    graph.invoke(task(), T)
    card = graph.get_state(T).config
    second = graph.invoke(decide("approve"), card)
    for stale in (submitted(second), submitted(second), decide("approve"), decide("reject")):
        third = graph.invoke(stale, card)
        assert paths(third) == ["c.conf"]
    assert paths(graph.invoke(submitted(second), T)) == ["c.conf"]
    fourth = graph.invoke(decide({"type": "reject", "message": f"{shown(third)['request']} not c"}), card)
    assert shop.confs() == [NEW, NEW, OLD]
    assert "not c" in shop.model.results()[-1]
    getattr(inner, "guard", inner).stop("t")
    review = graph.invoke(submitted(fourth), card)
    assert paths(review) == ["a.conf", "b.conf"]
    keep_a, _ = submitted(review).resume["decisions"]
    assert "stopped" in answer(graph.invoke(decide(keep_a, "reject"), card))
    assert shop.confs() == [NEW, OLD, OLD]


def test_a_resume_for_one_nodes_request_does_not_decide_the_next_nodes_under_the_same_checkpoint(shop, make):
    first, second = (make(shop.ws, model=Model(made, say("Done."))) for made in (calls(edit("a.conf")), REMOVE_B))
    graph = parent(parent(first, second).builder.compile())
    graph.invoke(task(), T)
    card = graph.get_state(T).config
    for _ in range(3):
        output = graph.invoke(decide("approve"), card)
    assert shop.confs() == [NEW, OLD, OLD]
    assert answer(graph.invoke(submitted(output), card)) == "Done."
    assert not shop.exists("b.conf")


def test_a_subgraph_with_its_own_memory_forgets_what_its_parent_has_removed(shop, make):
    model = Model(say("One."), calls(edit("a.conf")), say("Two."), say("Three."))
    graph = parent(make(shop.ws, model=model, checkpointer=True))
    graph.invoke(task("first"), T)
    graph.invoke(task("second"), T)
    first, one, *rest = graph.invoke(decide("approve"), T)["messages"]
    graph.update_state(T, {"messages": [RemoveMessage(first.id), RemoveMessage(one.id)]})
    assert graph.invoke(task("third"), T)["messages"][:2] == rest
    assert [text for _, text in model.heard] == ["second", "Two.", "third"]


def test_a_subgraph_with_its_own_memory_keeps_it_if_a_node_passes_only_a_new_message(shop, make):
    inner = make(shop.ws, model=(model := Model(say("One."), say("Two."))), checkpointer=True)
    graph = parent(lambda state: {"messages": inner.invoke(task(state["messages"][-1].text))["messages"][-1:]})
    graph.invoke(task("first"), T)
    graph.invoke(task("second"), T)
    assert [text for _, text in model.heard] == ["first", "One.", "second"]


def test_a_parent_that_loops_back_with_nothing_new_has_the_model_work_again(shop, make):
    model = Model(say("Half."), calls(edit("a.conf")), say("Done."))
    builder = StateGraph(MessagesState).add_node("agent", make(shop.ws, model=model)).add_edge(START, "agent")
    builder.add_conditional_edges("agent", lambda state: END if answer(state) == "Done." else "agent")
    graph = builder.compile(checkpointer=InMemorySaver()).with_config(recursion_limit=4)
    assert paths(graph.invoke(task(), T)) == ["a.conf"]
    assert [one.text for one in graph.invoke(decide("approve"), T)["messages"][1:]] == ["Half.", "Done."]


def test_a_read_only_graph_carries_out_no_request_that_another_left(shop, make):
    build = partial(make, shop.ws, model=Model(REMOVE_B, say("I cannot.")), checkpointer=InMemorySaver())
    build().invoke(task(), T)
    assert answer(build(read_only=True).invoke(decide("approve"), T)) == "I cannot."
    assert shop.exists("b.conf")


@needs_overlays
def test_a_graphs_check_holds_after_another_graph_has_named_none(shop, alone):
    strict, _ = alone(say("One."), calls(edit("a.conf")), say("Two."), approve="draft", check="touch checked")
    strict.invoke(task(), T)
    alone(say("Fine."), check="")[0].invoke(task(), T)
    assert "touch checked" in shown(strict.invoke(task(), T))["action_requests"][0]["description"]


@pytest.mark.parametrize("workspace", [None, "", 5])
def test_a_workspace_that_is_no_path_is_refused(make, workspace):
    with pytest.raises(UsageError, match="Give a folder's path"):
        make(workspace)
