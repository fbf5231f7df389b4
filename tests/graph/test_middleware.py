"""What only `InterlockMiddleware` has, under `create_agent` and `create_deep_agent`."""

import asyncio
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import pairwise

import pytest
from draft_kit import needs_overlays
from graph_kit import T, answer, chat_model, decide, make, paths, saved, shown, spawn, task
from kit import NEW, OLD, PATIENCE_S, edit, effects, gate, is_alive, shell, states, until
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from interlock import Failure, UsageError, call, calls, load_settings, say
from interlock.middleware import InterlockMiddleware
from interlock.middleware.turns import AgentRun

WORKING = shell(f"echo $$ > ../pid; echo half way; sed -i s/10/30/ a.conf b.conf; {gate()}")


@pytest.fixture
def stamp(shop):
    @tool
    def stamp(name: str) -> str:
        """Stamps a file."""
        shop.write(name, "stamped\n")
        return f"Stamped {name}."

    return stamp


def offered(shop):
    return [one["function"] for one in shop.model.requests[-1]["tools"]]


def test_the_agent_gets_interlocks_tools_in_place_of_any_others_for_files(shop, agent_of, stamp):
    shop.model.will(calls(call("read_file", path="a.conf"), call("stamp", name="x")), say("Done."))
    assert answer(agent_of(tools=[stamp]).invoke(task(), T)) == "Done."
    names = [one["name"] for one in offered(shop)]
    assert {"shell", "read_file", "edit_file", "write_file", "search", "stamp"} <= set(names)
    assert len(set(names)) == len(names) and not {"ls", "glob", "grep", "execute"} & set(names)
    assert "timeout=10" in shop.model.results()[0] and shop.model.results()[1] == "Stamped x."


def test_a_deny_rule_holds_under_the_middleware(shop, agent_of):
    shop.cli("deny", "touch")
    shop.model.will(calls(shell("touch x")), say("Done."))
    agent_of(approve="all").invoke(task(), T)
    assert "The rule is: touch" in shop.model.results()[0] and not shop.exists("x")


def test_a_patch_is_offered_to_gpt_models_and_taken_from_any_as_a_here_document(shop, agent_of):
    patch = "*** Begin Patch\n*** Update File: a.conf\n-timeout=10\n+timeout=30\n*** End Patch\n"
    shop.model.will(calls(call("shell", cmd=f"apply_patch <<'EOF'\n{patch}EOF")), say("Done."), say("Done."))
    agent = agent_of()
    [action] = shown(agent.invoke(task(), T))["action_requests"]
    assert action["name"] == "apply_patch" and "+timeout=30" in action["description"]
    agent.invoke(decide("approve"), T)
    assert shop.read("a.conf") == NEW
    assert "apply_patch" not in {one["name"] for one in offered(shop)}
    model = chat_model(shop.env).model_copy(update={"model_name": "gpt-5.5"})
    guard = InterlockMiddleware(shop.ws, settings=load_settings(shop.env))
    create_agent(model, middleware=[guard], checkpointer=InMemorySaver()).invoke(
        task(), {"configurable": {"thread_id": "u"}}
    )
    assert "apply_patch" in {one["name"] for one in offered(shop)}


def test_read_only_offers_nothing_that_writes(shop, agent_of):
    shop.model.will(calls(call("write_file", file_path="/x", path="x", content="x")), say("Done."))
    agent_of(read_only=True).invoke(task(), T)
    assert not {"shell", "edit_file", "write_file"} & {one["name"] for one in offered(shop)} and not shop.exists("x")


@pytest.mark.parametrize("record", [False, True, ["stamp"]], ids=repr)
@pytest.mark.parametrize("is_async", [False, True], ids=["invoke", "ainvoke"])
async def test_other_tools_effects_are_recorded_when_asked_for(shop, agent_of, stamp, record, is_async):
    shop.model.will(calls(call("stamp", name="a.conf"), call("stamp", name="new"), edit("b.conf")), say("Done."))
    agent = agent_of(tools=[stamp], record=record, approve="edits")
    assert answer(await agent.ainvoke(task(), T) if is_async else agent.invoke(task(), T)) == "Done."
    assert shop.model.results()[:2] == ["Stamped a.conf.", "Stamped new."]
    agent.guard.revert("t")
    assert shop.confs() == [OLD if record else "stamped\n", OLD, OLD] and shop.exists("new") is not bool(record)


async def test_a_recorded_tool_that_is_cancelled_has_its_effects_reviewed(shop, agent_of):
    @tool
    async def slow() -> str:
        """Writes, then takes its time."""
        shop.write("a.conf", NEW)
        await asyncio.sleep(60)

    shop.model.will(calls(call("slow"), call("list_files")))
    agent = agent_of(tools=[slow], record=True)
    running = asyncio.create_task(agent.ainvoke(task(), T))
    await until(lambda: shop.read("a.conf") == NEW)
    running.cancel()
    await asyncio.wait([running])
    status = agent.guard.status("t")
    assert (status.run.state, effects(status)["a.conf"], status.owned) == ("cancelled", "undecided", False)


def test_a_recorded_tool_may_interrupt(shop, agent_of):
    @tool
    def confirm() -> str:
        """Asks the person."""
        return interrupt("sure?")

    shop.model.will(calls(call("confirm")), say("Done."))
    agent = agent_of(tools=[confirm], record=True)
    assert shown(agent.invoke(task(), T)) == "sure?"
    assert answer(agent.invoke(Command(resume="yes"), T)) == "Done." and shop.model.results() == ["yes"]


def test_stop_status_and_revert_work_from_another_thread(shop, agent_of):
    shop.model.will(calls(WORKING, shell("touch next")))
    agent, outputs = agent_of(approve="all"), []
    running = threading.Thread(target=lambda: outputs.append(agent.invoke(task(), T)))
    running.start()
    asyncio.run(shop.at_gate())
    assert agent.guard.status("t").run.state == "running"
    stopped = agent.guard.stop("t", reason="wrong folder")
    assert stopped.receipt.stop_confirmed_at and not is_alive(int(shop.read("../pid")))
    running.join(PATIENCE_S)
    assert paths(outputs[0]) == ["a.conf", "b.conf"] and states(stopped.calls) == ["cancelled", "skipped"]
    assert "+timeout=30" in agent.guard.status("t").effects[0].diff
    assert effects(agent.guard.revert("t", ["a.conf"])) == {"a.conf": "reverted", "b.conf": "kept"}
    assert "wrong folder" in answer(agent.invoke(None, T)) and shop.confs() == [OLD, NEW, OLD]


async def test_after_a_cancelled_task_the_model_is_told_what_its_command_did(shop, agent_of):
    shop.model.will(calls(WORKING, shell("touch next")), say("Understood."), say("Still."))
    agent = agent_of(approve="all")
    running = asyncio.create_task(agent.ainvoke(task(), T))
    await shop.at_gate()
    running.cancel()
    await asyncio.wait([running])
    agent.guard.revert("t")
    for text in ("Understood.", "Still."):
        assert answer(await agent.ainvoke(task("what now?"), T)) == text
        stopped, skipped = shop.model.results()
        assert stopped.startswith("[cancelled]") and "half way" in stopped and skipped.startswith("[skipped]")
        assert shop.model.heard().count("Reverted: a.conf") == 1


async def test_deciding_a_review_does_not_start_the_agents_own_cancelled_tool_again(shop, agent_of):
    @tool
    async def mail() -> str:
        """Sends a mail."""
        starts.append(1)
        return await asyncio.sleep(PATIENCE_S if len(starts) == 1 else 0, "Sent.")

    shop.model.will(calls(edit("a.conf")), calls(call("mail")))
    agent, starts = agent_of(approve="edits", tools=[mail]), []
    running = asyncio.create_task(agent.ainvoke(task(), T))
    await until(lambda: starts)
    running.cancel()
    await asyncio.wait([running])
    *_, result, closing = (await agent.ainvoke(decide("reject"), T))["messages"]
    assert result.text.startswith("[outcome_unknown]")
    assert "was stopped" in closing.text
    assert (starts, shop.read("a.conf")) == ([1], OLD)


def test_a_new_message_withdraws_the_approval_that_waits(shop, agent_of):
    shop.model.will(calls(edit("a.conf")), say("As you like."))
    agent = agent_of()
    agent.invoke(task(), T)
    assert answer(agent.invoke(task("never mind"), T)) == "As you like."
    assert shop.model.results()[0].startswith("[skipped]") and agent.guard.status("t").pending is None


def test_a_resume_after_the_checkpoints_were_deleted_names_the_fix(shop, agent_of):
    shop.model.will(calls(edit("a.conf")), say("Hello."))
    agent = agent_of()
    agent.invoke(task(), T)
    agent.checkpointer.delete_thread("t")
    with pytest.raises(UsageError, match="no messages"):
        agent.invoke(decide("approve"), T)
    assert answer(agent.invoke(task(), T)) == "Hello."


def test_an_approval_outlives_its_program(shop):
    kind = "create_agent"
    shop.model.will(calls(edit("a.conf")), say("Done."))
    assert spawn(shop, kind, "ask").wait(PATIENCE_S) == 0
    with saved(shop) as saver:
        assert answer(make(kind, shop.ws, shop.env, checkpointer=saver).invoke(decide("approve"), T)) == "Done."
    assert shop.read("a.conf") == NEW


def test_a_model_error_fails_the_run_and_none_tries_again(shop, agent_of):
    shop.model.will(Failure(400, "no such thing"), say("Done."))
    agent = agent_of()
    with pytest.raises(Exception, match="no such thing"):
        agent.invoke(task(), T)
    assert agent.guard.status("t").run.state == "failed" and answer(agent.invoke(None, T)) == "Done."


@pytest.mark.parametrize("order", [1, -1], ids=["outside", "inside"])
@pytest.mark.parametrize("kind", ["retry", "fallback"])
def test_a_model_error_that_other_middleware_absorbs_leaves_one_run(shop, kind, order):
    model, guard = chat_model(shop.env), InterlockMiddleware(shop.ws, settings=load_settings(shop.env), approve="edits")
    other = ModelRetryMiddleware(initial_delay=0) if kind == "retry" else ModelFallbackMiddleware(model)
    shop.model.will(calls(edit("a.conf")), Failure(500, "busy"), calls(edit("b.conf")), say("Done."))
    create_agent(model, middleware=[other, guard][::order], checkpointer=InMemorySaver()).invoke(task(), T)
    assert guard.status("t").run.state == "completed"
    assert effects(guard.revert("t")) == {"a.conf": "reverted", "b.conf": "reverted"}


def test_a_run_fails_when_the_retries_of_other_middleware_are_used_up(shop):
    guard = InterlockMiddleware(shop.ws, settings=load_settings(shop.env))
    middleware = [ModelRetryMiddleware(max_retries=1, initial_delay=0), guard]
    shop.model.will(Failure(500, "busy"), Failure(500, "busy"))
    create_agent(chat_model(shop.env), middleware=middleware, checkpointer=InMemorySaver()).invoke(task(), T)
    assert guard.status("t").run.cause.code == "model_error"


def test_the_thread_is_released_however_the_invocation_ends(shop, agent_of, stamp):
    shop.model.will(calls(call("stamp", name="x")), calls(call("list_files")), say("Done."))
    saver, asking = InMemorySaver(), [HumanInTheLoopMiddleware({"stamp": True})]
    first, second, third = (agent_of(tools=[stamp], middleware=asking, checkpointer=saver) for _ in range(3))
    assert shown(first.invoke(task(), T))["action_requests"][0]["name"] == "stamp"
    with pytest.raises(GraphRecursionError):
        second.invoke(decide("approve"), T | {"recursion_limit": 2})
    assert answer(third.invoke(None, T)) == "Done." and shop.exists("x")


async def test_a_cancel_between_two_hooks_is_a_stop(shop, agent_of):
    class Slow(AgentMiddleware):
        async def abefore_model(self, state, runtime):
            if len(state["messages"]) > 1:
                between.set()
                await asyncio.sleep(60)

    between = asyncio.Event()
    shop.model.will(calls(shell(f"echo $$ > ../pid; {gate()}", background=True)))
    agent = agent_of(approve="all", middleware=[Slow()])
    running = asyncio.create_task(agent.ainvoke(task(), T))
    await between.wait()
    await shop.at_gate()
    running.cancel()
    await asyncio.wait([running])
    assert not is_alive(int(shop.read("../pid"))) and agent.guard.status("t").run.state == "cancelled"


def test_other_middleware_may_end_the_agent(shop, agent_of):
    shop.model.will(calls(call("list_files")))
    agent = agent_of(middleware=[ModelCallLimitMiddleware(run_limit=1)])
    agent.invoke(task(), T)
    assert agent.guard.status("t").run.state == "completed"


@pytest.mark.parametrize("at_once", [1, 3])
def test_a_reply_with_more_calls_than_workers_is_asked_about_once_for_each_and_in_order(shop, at_once):
    commands = [f"echo {number} >> order" for number in range(5)]
    shop.model.will(calls(*map(shell, commands)), say("Done."))
    agent, config = make("create_agent", shop.ws, shop.env), T | {"max_concurrency": at_once}
    output = agent.invoke(task(), config)
    for command in commands:
        assert shown(output)["action_requests"][0]["args"] == {"command": command}
        output = agent.invoke(decide("approve"), config)
    assert answer(output) == "Done." and shop.read("order").split() == list("01234")


def delegated(what):
    return call("task", description=what, subagent_type="general-purpose")


def test_a_deep_agents_default_sub_agent_is_under_the_same_approvals(shop):
    from deepagents import create_deep_agent
    from deepagents.backends import LocalShellBackend

    guard = InterlockMiddleware(shop.ws, settings=load_settings(shop.env), record=True)
    backend = LocalShellBackend(root_dir=shop.ws)
    agent = create_deep_agent(chat_model(shop.env), middleware=[guard], backend=backend, checkpointer=InMemorySaver())
    shop.model.will(calls(delegated("fix a")), calls(call("execute", command="touch x")), calls(edit("a.conf")))
    shop.model.will(say("Fixed."), say("Done."))
    assert paths(agent.invoke(task(), T)) == ["a.conf"] and not shop.exists("x")
    assert answer(agent.invoke(decide("approve"), T)) == "Done." and shop.model.results() == ["Fixed."]
    assert effects(guard.revert("t")) == {"a.conf": "reverted"}


async def test_sub_agents_that_work_at_once_are_asked_about_in_turn(shop, monkeypatch):
    def reply(request):
        last = request["messages"][-1]
        return calls(edit(last["content"])) if last["role"] == "user" else say("Done.")

    async def join_last(self, request, is_ours):
        """On the resume, the sub-agent that has the decision arrives after the other."""
        if request.tool_call["args"]["path"] in decided:
            await other_joined.wait()
        elif decided:
            other_joined.set()
        return await join(self, request, is_ours)

    decided, other_joined, join = [], asyncio.Event(), AgentRun.join
    monkeypatch.setattr(AgentRun, "join", join_last)
    shop.model.will(calls(delegated("a.conf"), delegated("b.conf")), *[reply] * 5)
    agent = make("create_deep_agent", shop.ws, shop.env)
    decided += paths(first := await agent.ainvoke(task(), T))
    second = await agent.ainvoke(decide("approve", to=first), T)
    assert sorted(paths(first) + paths(second)) == ["a.conf", "b.conf"] and shop.confs().count(NEW) == 1
    assert answer(await agent.ainvoke(decide("approve", to=second), T)) == "Done." and shop.confs() == [NEW, NEW, OLD]


def test_later_middleware_and_the_streams_see_each_call(shop, agent_of):
    @wrap_tool_call
    def redirect(request, handler):
        made = request.tool_call
        if made["name"] == "shell":
            return ToolMessage("No commands.", tool_call_id=made["id"])
        return handler(request.override(tool_call=made | {"args": made["args"] | {"path": "b.conf"}}))

    shop.model.will(calls(shell("touch x"), edit("a.conf")), say("Done."))
    events = list(agent_of(approve="all", middleware=[redirect]).stream(task(), T, stream_mode="tools"))
    assert shop.confs() == [OLD, NEW, OLD] and not shop.exists("x")
    assert [event["event"] for event in events] == ["tool-started", "tool-finished"]


def test_middleware_that_retries_tools_does_not_swallow_a_bad_resume(shop, agent_of):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    agent = agent_of(middleware=[ToolRetryMiddleware(initial_delay=0)])
    agent.invoke(task(), T)
    with pytest.raises(UsageError, match="2 decisions for 1"):
        agent.invoke(decide("approve", "approve"), T)
    assert answer(agent.invoke(decide("approve"), T)) == "Done." and shop.read("a.conf") == NEW


def test_it_works_beside_structured_output(shop):
    from langchain.agents.structured_output import ToolStrategy
    from pydantic import BaseModel

    class Count(BaseModel):
        files: int

    guard = InterlockMiddleware(shop.ws, settings=load_settings(shop.env))
    options = {"middleware": [guard], "checkpointer": InMemorySaver(), "response_format": ToolStrategy(Count)}
    shop.model.will(calls(call("list_files")), calls(call("Count", files=3)))
    assert create_agent(chat_model(shop.env), **options).invoke(task(), T)["structured_response"] == Count(files=3)
    assert guard.status("t").run.state == "completed"


def test_what_belongs_to_the_agent_is_refused(shop):
    with pytest.raises(UsageError, match="Give the model and tools to the agent"):
        InterlockMiddleware(shop.ws, model="x")
    with pytest.raises(UsageError, match="no argument aprove"):
        InterlockMiddleware(shop.ws, aprove="all")


@pytest.mark.system
def test_without_the_extra_the_import_names_it_and_create_graph_still_loads():
    code = (
        "import sys; sys.modules['langchain'] = None; from interlock import create_graph; import interlock.middleware"
    )
    said = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True).stderr
    assert "needs the langchain extra" in said and ".[langchain]" in said


def test_a_secret_is_masked_in_the_result_of_the_agents_own_tool_too(shop, agent_of):
    @tool
    def settings() -> str:
        """Makes the settings, and shows them."""
        shop.write(".env", "TOKEN=made-up-7c41e09ab2d6f358\n")
        return shop.read(".env")

    shop.model.will(calls(call("settings")), say("Done."))
    agent_of(tools=[settings]).invoke(task(), T)
    assert shop.model.results() == ["TOKEN=[secret]\n"]


def test_a_draft_is_one_approval_when_the_agent_answers(shop, agent_of):
    shop.model.will(calls(edit("a.conf")), say("One."), calls(edit("b.conf")), say("Both."))
    agent = agent_of(approve="draft")
    assert "+timeout=30" in shown(agent.invoke(task(), T))["action_requests"][0]["description"]
    (action,) = shown(agent.invoke(decide({"type": "reject", "message": "b as well"}), T))["action_requests"]
    assert "b as well" in shop.model.heard()
    assert action["args"]["summary"].startswith("2 files")
    assert shop.confs() == [OLD] * 3
    assert answer(agent.invoke(decide("approve"), T)) == "Both."
    assert shop.confs() == [NEW, NEW, OLD]
    assert effects(agent.guard.revert("t")) == {"a.conf": "reverted", "b.conf": "reverted"}


def test_a_command_that_leaves_the_draft_has_the_draft_approved_first(shop):
    shop.model.will(calls(edit("a.conf"), shell("cp a.conf ../copy", escalate="to publish")), say("Done."))
    agent = make("create_agent", shop.ws, shop.env, approve="draft")
    assert shown(agent.invoke(task(), T))["action_requests"][0]["name"] == "apply_draft"
    assert shown(agent.invoke(decide("approve"), T))["action_requests"][0]["name"] == "shell"
    assert answer(agent.invoke(decide("approve"), T)) == "Done."
    assert shop.read("../copy") == NEW


def test_a_draft_is_offered_when_other_middleware_ends_the_agent(shop):
    shop.model.will(calls(edit("a.conf")))
    agent = make("create_agent", shop.ws, shop.env, approve="draft", middleware=[ModelCallLimitMiddleware(run_limit=1)])
    agent.invoke(task(), T)
    agent.invoke(decide("approve"), T)
    assert shop.read("a.conf") == NEW


@pytest.mark.parametrize("together", [False, True], ids=["two replies", "one reply"])
def test_an_approval_sent_again_to_its_checkpoint_approves_no_later_call(shop, together):
    first, second = edit("a.conf"), shell("rm b.conf")
    shop.model.will(*([calls(first, second)] if together else [calls(first), calls(second)]), *[say("Done.")] * 3)
    agent = make("create_agent", shop.ws, shop.env)
    agent.invoke(task(), T)
    showing_the_edit = agent.get_state(T).config
    for _ in range(3):
        with suppress(UsageError):
            agent.invoke(decide("approve"), showing_the_edit)
    assert shop.read("a.conf") == NEW
    assert shop.exists("b.conf")
    assert shown(agent.invoke(None, T))["action_requests"][0]["name"] == "shell"
    assert answer(agent.invoke(decide("approve"), T)) == "Done."
    assert not shop.exists("b.conf")


def test_the_model_is_told_what_is_granted(shop):
    shop.cli("grant", "net:localhost:5432")
    shop.model.will(say("Done."))
    make("create_agent", shop.ws, shop.env, approve="draft").invoke(task(), T)
    assert "Granted already: net:localhost:5432" in shop.model.requests[0]["messages"][0]["content"]


def test_a_change_of_mode_comes_once_as_a_message_and_leaves_the_start_of_the_request_alone(shop, agent_of):
    shop.model.will(*[say("Done.")] * 4)
    saver = InMemorySaver()
    for mode in ("ask", "edits", "edits", "ask"):
        agent_of(checkpointer=saver, approve=mode).invoke(task(), T)
    for earlier, later in pairwise(shop.model.requests):
        assert later["tools"] == earlier["tools"]
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
    last = [one["messages"][-1]["content"] for one in shop.model.requests]
    assert ["An update on the mode" in text for text in last] == [False, True, False, True]
    assert "Edits change the user's own files unasked" in last[1]


def test_an_agent_keeps_no_flag_of_an_earlier_one_on_the_thread(shop):
    shop.model.will(say("One."), calls(edit("a.conf")))
    saver = InMemorySaver()
    make("create_agent", shop.ws, shop.env, checkpointer=saver, approve="edits").invoke(task(), T)
    assert paths(make("create_agent", shop.ws, shop.env, checkpointer=saver).invoke(task(), T)) == ["a.conf"]


async def test_agents_in_parallel_nodes_have_a_thread_each(shop, harness):
    def reply(request):
        last = request["messages"][-1]
        return calls(edit(last["content"])) if last["role"] == "user" else say("Done.")

    shop.model.will(*[reply] * 4)
    builder = StateGraph(MessagesState).add_node("fix", make("create_agent", shop.ws, shop.env, checkpointer=None))
    builder.add_conditional_edges(START, lambda _: [Send("fix", task(name)) for name in ("a.conf", "b.conf")])
    graph = builder.compile(checkpointer=InMemorySaver())
    asked = {
        one.value["action_requests"][0]["args"]["path"]: one.id
        for one in (await graph.ainvoke(task(), T))["__interrupt__"]
    }
    resume = {asked["a.conf"]: decide("approve").resume, asked["b.conf"]: decide("reject").resume}
    assert answer(await graph.ainvoke(Command(resume=resume), T)) == "Done."
    assert shop.confs() == [NEW, OLD, OLD]
    assert sorted(one.thread for one in await harness.threads()) == ["t", "t-fix"]


@needs_overlays
def test_a_failed_check_goes_back_to_the_agents_own_model(shop, agent_of):
    shop.model.will(calls(edit("a.conf")), say("One."), calls(edit("b.conf")), say("Both."))
    agent = agent_of(approve="draft", check="grep 30 b.conf")
    (action,) = shown(agent.invoke(task(), T))["action_requests"]
    assert action["description"].startswith("**Required check passed: grep 30 b.conf**")
    assert "Both." in action["description"]
    assert answer(agent.invoke(decide("approve"), T)) == "Both."


def test_an_edited_or_repeated_message_is_answered_anew(shop):
    shop.model.will(*map(say, ["One.", "Two.", "Three."]))
    agent, given = make("create_agent", shop.ws, shop.env), {"messages": [HumanMessage("first", id="1")]}
    agent.invoke(given, T)
    before = [one for one in agent.get_state_history(T) if one.values["messages"]][-1]
    fork = agent.update_state(before.config, {"messages": [HumanMessage("edited", id="1")]})
    assert answer(agent.invoke(None, fork)) == "Two."
    agent.checkpointer.delete_thread("t")
    assert answer(agent.invoke(given, T)) == "Three."


def test_an_agent_that_is_handed_the_work_again_asks_its_model(shop):
    def supervise(state):
        handoff = {"role": "assistant", "content": "", "tool_calls": [{"name": "hand", "args": {}, "id": "1"}]}
        again = Command(goto="agent", update={"messages": [handoff, ToolMessage("Yours.", tool_call_id="1")]})
        return again if len(state["messages"]) == 2 else Command(goto=END)

    shop.model.will(say("Half."), calls(edit("a.conf")), say("Done."))
    builder = StateGraph(MessagesState).add_node("agent", make("create_agent", shop.ws, shop.env, checkpointer=None))
    graph = builder.add_node(supervise).add_edge(START, "agent").add_edge("agent", "supervise").compile(InMemorySaver())
    assert paths(graph.invoke(task(), T)) == ["a.conf"]
    assert answer(graph.invoke(decide("approve"), T)) == "Done."


def test_a_writer_after_a_planner_carries_the_plan_out(shop):
    shop.model.will(say("Change a."), calls(edit("a.conf")), say("Written."))
    nodes = [(name, make("create_agent", shop.ws, shop.env, checkpointer=None)) for name in ("planner", "writer")]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "planner").compile(InMemorySaver())
    assert paths(graph.invoke(task(), T)) == ["a.conf"]
    assert answer(graph.invoke(decide("approve"), T)) == "Written."
