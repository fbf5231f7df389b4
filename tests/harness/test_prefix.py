"""Each request starts with the whole of the one before, so that the provider's cache and the reasoning hold."""

import json
from itertools import pairwise

import pytest
from draft_kit import needs_overlays
from kit import NEW, OLD, edit, shell, states

from interlock import call, calls, say, tool
from interlock.model.loopback import Reasoned

THOUGHT = "Let me think."


def parts(body):
    """What a provider caches, in order. The marks that ask for caching are no part of it."""
    plain = json.loads(json.dumps(body), object_hook=lambda one: {k: v for k, v in one.items() if k != "cache_control"})
    return [plain["tools"], plain.get("system"), plain.get("instructions"), *(plain.get("messages") or plain["input"])]


async def run(shop, *steps, thread="t", **flags):
    """Each harness stands for a process of its own."""
    shop.model.will(*map(Reasoned, steps))
    async with shop.harness(**flags) as harness:
        return await harness.run("go", thread=thread)


@needs_overlays
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_plan_draft_a_grant_a_rejection_and_a_second_run_share_one_prefix(shop, api):
    shop.env |= {"INTERLOCK_API": api, "SHOP_TOKEN": "made-up-0123456789"}
    planned = await run(shop, calls(edit("a.conf")), say("The plan."), approve="plan")
    assert states(planned.calls) == ["failed"]
    asked = await run(shop, calls(edit("a.conf"), shell("true", needs=["env:SHOP_TOKEN"])), approve="draft")
    shop.model.will(Reasoned(say("Drafted.")), Reasoned(calls(edit("b.conf"))), Reasoned(say("Both.")))
    async with shop.harness() as harness:
        drafted = await harness.approve(asked.pending.id)
    async with shop.harness() as harness:
        await harness.approve((await harness.reject(drafted.pending.id, "b too")).pending.id)
    shop.write("AGENTS.md", "Rule QUINCE.\n")
    await run(shop, calls(edit("c.conf")), say("Done."), approve="edits")

    assert shop.confs() == [NEW, NEW, NEW]
    assert shop.model.faults == []
    for earlier, later in pairwise(map(parts, shop.model.requests)):
        assert later[: len(earlier)] == earlier
    assert json.dumps(shop.model.requests[-1]).count(THOUGHT) == len(shop.model.requests) - 1
    told = ("private draft", "Granted already: env:SHOP_TOKEN", "b too", "own files unasked", "QUINCE")
    assert [shop.model.heard().count(words) for words in told] == [1] * len(told)


async def test_plan_mode_refuses_each_tool_that_changes_something(shop):
    @tool
    def deploy() -> None:
        shop.write("deployed", "")

    writes = [
        edit("a.conf"),
        call("write_file", path="new", content=""),
        call("delete_file", path="b.conf"),
        call("job_input", job="c1", text="x"),
        call("deploy"),
    ]
    below = calls(call("sub_agent", task="edit")), calls(edit("c.conf")), say("Refused.")
    status = await run(shop, calls(*writes), *below, say("The plan."), approve="plan", tools=[deploy])
    assert all("plan mode" in result for result in shop.model.results(1) + shop.model.results(3))
    assert states(status.calls).count("failed") == len(writes) + 1
    assert shop.confs() == [OLD] * 3
    assert not shop.exists("new") and not shop.exists("deployed")


async def test_a_fork_keeps_the_prefix_and_a_rewind_tells_the_mode_again(shop):
    shop.env["INTERLOCK_API"] = "messages"
    await run(shop, say("One."), approve="ask")
    second = await run(shop, say("Two."), approve="edits")
    shop.write("later", "")
    async with shop.harness() as harness:
        await harness.fork("t", at=second.run.id, name="other")
        await harness.rewind("t", to=second.run.id)
    for thread in ("other", "t"):
        await run(shop, say("Three."), thread=thread, approve="edits")
        first, last = parts(shop.model.requests[0]), parts(shop.model.requests[-1])
        assert last[: len(first)] == first
        assert json.dumps(last).count(THOUGHT) == 1
        assert shop.model.heard().count("own files unasked") == 1


@pytest.mark.parametrize("change", ["compaction", "tools"])
async def test_where_the_prefix_must_change_bound_thinking_is_dropped_beforehand(shop, change):
    shop.env["INTERLOCK_API"] = "messages"
    shop.write("long", "some words in a row\n" * 1500)
    await run(shop, calls(call("read_file", path="long")), say("One."), approve="ask")
    await run(shop, say("Two."), approve="edits")
    if change == "compaction":
        shop.model.will(say("A summary."))
        async with shop.harness() as harness:
            await harness.compact("t")
    await run(shop, calls(call("list_files")), say("Three."), read_only=change == "tools")
    assert shop.model.faults == []
    assert json.dumps(shop.model.requests[-1]).count(THOUGHT) == 1
