"""What deepagents promises through its own file middleware is followed under Interlock's, or refused at the start."""

import re

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend
from deepagents.backends.protocol import SandboxBackendProtocol
from deepagents.backends.utils import create_file_data
from deepagents.middleware.filesystem import FilesystemMiddleware
from graph_kit import T, answer, chat_model, decide, paths, task
from kit import NEW, OLD, edit
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from interlock import UsageError, call, calls, load_settings, say
from interlock.middleware import InterlockMiddleware

SKILL = "---\nname: tidy\ndescription: Tidies.\n---\nSort the keys.\n"
HELPER = {"name": "helper", "description": "Helps.", "system_prompt": "Help."}
RULES = [FilesystemPermission(operations=["write"], paths=["/**"], mode="deny")]


class Remote(StateBackend, SandboxBackendProtocol):
    pass


@pytest.fixture
def guard(shop):
    return InterlockMiddleware(shop.ws, settings=load_settings(shop.env))


@pytest.fixture
def deep(shop, guard):
    def make(middleware=(), **more):
        model = chat_model(shop.env)
        return create_deep_agent(model, middleware=[guard, *middleware], checkpointer=InMemorySaver(), **more)

    return make


def test_what_would_be_bypassed_is_refused(shop, deep, guard):
    unguarded = create_deep_agent(chat_model(shop.env))
    for arguments, why in [
        ({"permissions": RULES}, "has permissions"),
        ({"subagents": [HELPER | {"middleware": [guard], "permissions": RULES}]}, "helper has permissions"),
        ({"subagents": [HELPER]}, "helper would keep"),
        ({"subagents": [HELPER | {"runnable": unguarded}]}, "helper would keep"),
        ({"interrupt_on": {"execute": True}}, '"shell"'),
        ({"middleware": [FilesystemMiddleware(permissions=RULES)]}, "second file middleware"),
        ({"backend": Remote()}, "not in the backend Remote"),
    ]:
        with pytest.raises(UsageError, match=why):
            deep(**arguments)


def test_a_declared_sub_agent_with_the_middleware_asks(shop, deep, guard):
    shop.model.will(calls(call("task", description="fix a", subagent_type="helper")), calls(edit("a.conf")))
    assert paths(deep(subagents=[HELPER | {"middleware": [guard]}]).invoke(task(), T)) == ["a.conf"]


def test_skills_are_read_by_the_paths_that_deepagents_shows(shop, deep):
    shop.write("skills/tidy/SKILL.md", SKILL)
    backend = CompositeBackend(StateBackend(), {"/disk/": FilesystemBackend(root_dir=shop.ws)})
    reads = [call("read_file", file_path="/disk/skills/tidy/SKILL.md"), call("read_file", path="/kept/tidy/SKILL.md")]
    shop.model.will(calls(*reads), say("Done."))
    files = {"/kept/tidy/SKILL.md": create_file_data(SKILL)}
    deep(backend=backend, skills=["/disk/skills/", "/kept/"]).invoke(task() | {"files": files}, T)
    assert ["Sort the keys." in result for result in shop.model.results()] == [True, True]


def test_an_edit_of_a_memory_file_asks_as_any_other(shop, deep):
    shop.model.will(calls(edit("/a.conf")))
    output = deep(backend=FilesystemBackend(root_dir=shop.ws), memory=["/a.conf"]).invoke(task(), T)
    assert paths(output) == [str(shop.ws / "a.conf")]


@pytest.mark.parametrize("is_async", [False, True], ids=["invoke", "ainvoke"])
async def test_a_huge_result_is_offloaded_outside_the_workspace_and_can_be_read(shop, deep, is_async):
    @tool
    def dump() -> str:
        """Prints a lot."""
        return "".join(f"row {number}\n" for number in range(20_000))

    def read_on(request):
        path = re.search(r"/large_tool_results/[\w-]+", request["messages"][-1]["content"])[0]
        return calls(call("read_file", path=path, offset=9000, limit=3))

    shop.model.will(calls(call("dump")), read_on, say("Done."))
    agent = deep(tools=[dump], backend=FilesystemBackend(root_dir=shop.ws))
    await agent.ainvoke(task(), T) if is_async else agent.invoke(task(), T)
    offloaded, read = shop.model.results()
    assert len(offloaded) < 5000
    assert "row 9001" in read
    assert not shop.exists("large_tool_results")


def test_a_repeated_resume_decides_no_later_request_of_a_sub_agent(shop, deep):
    shop.model.will(calls(call("task", description="fix", subagent_type="general-purpose")))
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")), say("Fixed."), say("Done."))
    agent = deep()
    agent.invoke(task(), T)
    card = agent.get_state(T).config
    for _ in range(3):
        assert paths(agent.invoke(decide("approve"), card)) == ["b.conf"]
    assert answer(agent.invoke(decide("approve"), T)) == "Done."
    assert shop.confs() == [NEW, NEW, OLD]
