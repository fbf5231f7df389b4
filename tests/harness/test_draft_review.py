"""The draft of a stopped, failed or crashed run is approved as it stands, without the model."""

import pytest
from draft_kit import DRAFT, drafted, files, heard, needs_overlays
from kit import NEW, OLD, edit, shell, wait_until

from interlock import ScriptedModel, UsageError, calls, say
from interlock.model.loopback import Failure, Held

pytestmark = needs_overlays


@pytest.fixture
async def stopped(shop, drafting):
    """Its draft changes a.conf and b.conf."""
    await drafted(shop, drafting, edit("a.conf"), edit("b.conf"), "grep -q 30 a.conf")
    await drafting.cancel("t")
    shop.model.requests.clear()
    return drafting


async def test_it_is_approved_and_undone_with_no_model_settings(shop):
    del shop.env["INTERLOCK_MODEL"]
    model = ScriptedModel(calls(edit("a.conf"), edit("b.conf"), shell("grep -q 30 a.conf")), RuntimeError("gone"))
    async with shop.harness(model=model, approve="draft") as harness:
        assert (await harness.run("go", thread="t")).run.state == "failed"
    async with shop.harness() as harness:
        pending = (await harness.review("t")).pending
        assert [check.current for check in pending.checks] == [True]
        assert (await harness.review("t")).pending.id == pending.id
        with pytest.raises(UsageError, match="No model"):
            await harness.reject(pending.id, "go on")
        assert shop.confs() == [OLD] * 3
        done = await harness.approve(pending.id)
        assert (done.run.state, done.run.answer, done.draft) == ("completed", None, None)
        assert shop.confs() == [NEW, NEW, OLD]
        await harness.undo("t")
    assert shop.confs() == [OLD] * 3
    assert not shop.model.requests


async def test_a_choice_of_hunks_with_a_reason_needs_no_model_settings(shop):
    del shop.env["INTERLOCK_MODEL"]
    model = ScriptedModel(calls(edit("a.conf"), edit("b.conf")), RuntimeError("gone"))
    async with shop.harness(model=model, approve="draft") as harness:
        await harness.run("go", thread="t")
    async with shop.harness() as harness:
        pending = (await harness.review("t")).pending
        done = await harness.approve(pending.id, only=[pending.calls[0].hunks[0].id], reason="not b")
    assert done.run.state == "completed"
    assert shop.confs() == [NEW, OLD, OLD]


async def test_the_model_hears_of_the_chosen_hunks_with_its_next_task(shop, stopped):
    pending = (await stopped.review("t")).pending
    await stopped.approve(pending.id, only=[pending.calls[0].hunks[0].id])
    assert shop.confs() == [NEW, OLD, OLD]
    assert not shop.model.requests
    shop.model.will(say("Noted."))
    await stopped.run("next", thread="t")
    assert "as it stood" in heard(shop)
    assert "only 1 of 2 hunks" in heard(shop)


async def test_a_rejection_lets_the_model_go_on_in_the_draft(shop, stopped):
    shop.model.will(calls(edit("c.conf")), say("All three."))
    again = await stopped.reject((await stopped.review("t")).pending.id, "c.conf too")
    assert "c.conf too" in heard(shop)
    assert files(again) == ["a.conf", "b.conf", "c.conf"]
    assert (await stopped.approve(again.pending.id)).run.answer == "All three."


async def test_what_waited_for_the_model_still_waits_after_the_approval(shop, stopped):
    await stopped.reject((await stopped.review("t")).pending.id, cancel=True)
    await stopped.send("t", "and the docs")
    done = await stopped.approve((await stopped.review("t")).pending.id)
    assert done.run.state == "completed"
    assert [message.state for message in done.inbox] == ["accepted"]
    shop.model.will(say("Noted."))
    await stopped.resume("t")
    assert heard(shop).count("This run was stopped") == 1


async def test_a_conflict_with_the_users_edit_writes_nothing_and_does_not_ask_the_model(shop, stopped):
    pending = (await stopped.review("t")).pending
    shop.write("a.conf", "timeout=99\n")
    failed = await stopped.approve(pending.id)
    assert failed.run.cause.code == "draft_not_applied"
    assert shop.confs() == ["timeout=99\n", OLD, OLD]
    assert files(await stopped.review("t")) == ["b.conf"]
    assert not shop.model.requests


async def test_the_effects_of_an_escalated_command_are_decided_first(shop, drafting):
    escalated = await drafted(shop, drafting, shell("touch real", escalate="outside"), edit("a.conf"))
    await drafting.approve(escalated.pending.id)
    await drafting.cancel("t")
    assert (await drafting.review("t")).pending.kind == "review"
    await drafting.review("t", revert_all=True)
    assert not shop.exists("real")
    assert files(await drafting.review("t")) == ["a.conf"]


async def test_a_draft_with_no_change_starts_no_run(shop, drafting):
    await drafted(shop, drafting, edit("a.conf"))
    await drafting.cancel("t")
    shop.model.will(calls(edit("a.conf", "30", "10")), Failure(400, "no more"))
    failed = await drafting.run("back", thread="t")
    found = await drafting.review("t")
    assert found.run.id == failed.run.id
    assert "no change" in found.note


def test_the_draft_of_a_process_that_was_killed_is_approved(shop):
    shop.model.will(calls(edit("a.conf")), Held(say("Too late.")))
    child = shop.spawn("run", "go", "--thread", "t", *DRAFT)
    wait_until(lambda: len(shop.model.requests) == 2)
    child.kill()
    child.wait()
    assert "interlock review t" in shop.text("status", "t")
    assert shop.cli("approve", shop.cli("review", "t")["pending"]["id"])["run"]["state"] == "completed"
    assert shop.read("a.conf") == NEW
    assert len(shop.model.requests) == 2
