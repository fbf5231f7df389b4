"""What the providers ask of a client, as a whole run shows it: safety stops, notes, and the use of the cache."""

import json
from dataclasses import replace

import pytest
from kit import OLD, edit

from interlock import Failure, UsageError, call, calls, say
from interlock.domain.messages import Usage
from interlock.model.loopback import Raw, Reasoned
from interlock.ui.present.actions import next_actions
from interlock.ui.present.advice import for_chat

BLOCKED = Raw(b'{"error": {"code": "misalignment_policy_violation", "message": "The input is too long."}}', 403)


async def test_a_safety_stop_ends_the_run_and_only_another_task_goes_on(shop, free):
    shop.model.will(calls(edit("a.conf"), text="Long. " * 500), BLOCKED)
    status = await free.run("go")
    assert (status.run.state, status.run.cause.code, shop.model.count) == ("failed", "safety_stop", 2)
    assert next_actions(status) == ["undo"]
    with pytest.raises(UsageError, match="not sent again"):
        await free.resume(status.thread)
    assert (shop.model.count, (await free.status(status.thread)).run.id) == (2, status.run.id)
    shop.model.will(say("Fine."))
    assert (await free.run("something else", thread=status.thread)).run.answer == "Fine."


@pytest.mark.parametrize("background", [False, True])
async def test_a_sub_agents_safety_stop_ends_the_whole_run(shop, harness, background):
    def answer(body):
        if "PARENT" not in json.dumps(body):
            return BLOCKED
        return calls(call("wait")) if "child" in json.dumps(body["messages"][1:]) else starts

    starts = calls(call("sub_agent", task="child", background=background))
    shop.model.will(*[answer] * 9)
    status = await harness.run("PARENT")
    assert (status.run.state, status.run.cause.code) == ("failed", "safety_stop")
    assert "safety checks" not in json.dumps(shop.model.requests)


async def test_a_failures_advice_is_worded_for_each_front_end(shop, harness):
    shop.model.will(Failure(400, "The model m has been shut down"))
    await harness.run("go", thread="t")
    reason = (await harness.status("t")).run.cause.reason
    assert reason.endswith("still offered. To choose another model: add --model NAME")
    assert for_chat(reason, "t").endswith("still offered. To choose another model: /model NAME")


async def test_claudes_note_is_in_the_log_before_the_approval(shop):
    shop.env |= {"INTERLOCK_API": "messages", "INTERLOCK_MODEL": "claude-sonnet-5-5"}
    shop.model.will(Reasoned(calls(edit("a.conf")), "The timeout is too low."), say("Done."))
    async with shop.harness() as harness:
        pending = (await harness.run("go", thread="t")).pending
        assert [event.text for event in await harness.log("t") if event.type == "replied"] == [
            "The timeout is too low."
        ]
        assert (await harness.approve(pending.id)).run.answer == "Done."
    assert [block["type"] for block in shop.model.requests[1]["messages"][1]["content"]] == ["thinking", "tool_use"]


@pytest.mark.parametrize(("mode", "ttl"), [("ask", "1h"), ("edits", "1h"), ("plan", "1h"), ("all", None)])
async def test_the_cache_lasts_an_hour_where_a_person_is_waited_for(shop, mode, ttl):
    shop.env["INTERLOCK_API"] = "messages"
    shop.model.will(say("Done."))
    async with shop.harness(approve=mode) as harness:
        await harness.run("go")
    body = shop.model.requests[0]
    assert body["cache_control"].get("ttl") == body["system"][0]["cache_control"].get("ttl") == ttl


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_the_request_for_a_summary_starts_with_the_one_before(shop, api):
    shop.env["INTERLOCK_API"] = api
    shop.model.will(replace(say("Long. " * 200), usage=Usage(1, 900, 800, 9)), say("THE SUMMARY"), say("OK"))
    async with shop.harness(approve="all") as harness:
        await harness.run("first", thread="t")
    async with shop.harness(approve="all") as harness:
        await harness.compact("t")
        await harness.run("go on", thread="t")
    before, asked, _ = shop.model.requests
    name = "input" if api == "responses" else "messages"
    assert asked | {name: asked[name][: len(before[name])]} == before
    assert "THE SUMMARY" in shop.model.heard()


async def test_a_call_in_place_of_a_summary_is_not_run(shop):
    shop.env["INTERLOCK_API"] = "messages"
    shop.model.will(say("Long. " * 200), calls(edit("a.conf")), say("THE SUMMARY"), say("OK"))
    async with shop.harness(approve="all") as harness:
        await harness.run("first", thread="t")
        await harness.compact("t")
        await harness.run("go on", thread="t")
    assert shop.read("a.conf") == OLD
    assert "THE SUMMARY" in shop.model.heard()
