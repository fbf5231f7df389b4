"""A control acts on the run and in the mode that its sender had in view, and no message is lost or misdirected."""

import asyncio

import pytest
from kit import NEW, OLD, edit, effects, gate, job_that_writes, shell, until

from interlock import calls, say
from interlock.domain.errors import BusyError, SpentError
from interlock.harness import internals
from interlock.ui.present.actions import open_actions


async def at_gate(shop, harness, *replies):
    shop.model.will(calls(shell(gate())), *replies)
    started = await harness.run("first task", thread="t", follow=False)
    await shop.at_gate()
    return started.run.id


async def answered(harness, text):
    async def has_answered():
        return (await harness.status("t")).run.answer == text

    await until(has_answered)


async def test_no_control_for_a_run_that_is_over_reaches_the_next(shop, free):
    await free.hold("t")
    first = await at_gate(shop, free, say("One."), calls(shell(gate("next"))))
    await free.send("t", "second task", mode="queue")
    shop.open_gate()
    await shop.at_gate("next")
    before = await free.status("t")
    for control in (
        free.pause("t", run=first),
        free.send("t", "use 60", run=first),
        free.send("t", "use 60", mode="rollback", run=first),
        free.cancel("t", run=first),
        free.resume("t", run=first),
        free.configure("t", mode="edits", run=first),
        free.discard("t", run=first),
        free.review("t", revert_all=True, run=first),
        free.review("t", run=first),
    ):
        with pytest.raises(SpentError, match=f"Run {first} is over"):
            await control
    assert (await free.status("t")).last_event == before.last_event


async def test_a_task_that_is_refused_switches_no_mode(shop, harness):
    shop.model.will(say("One."), say("Two."))
    first = (await harness.run("one", thread="t")).run.id
    await harness.run("two", thread="t")
    with pytest.raises(SpentError):
        await harness.run("three", thread="t", mode="edits", run=first)
    assert (await harness.status("t")).mode == "ask"


async def test_a_tasks_mode_outranks_the_threads_and_the_flag(shop, free):
    shop.model.will(say("One."), calls(edit("a.conf")))
    await free.run("one", thread="t", mode="edits")
    assert (await free.run("two", thread="t", mode="ask")).pending.kind == "approval"
    with pytest.raises(BusyError):
        await free.run("three", thread="t", mode="edits")
    assert shop.read("a.conf") == OLD


async def test_a_rollback_hands_back_a_steer_and_leaves_the_queue(shop, free):
    await at_gate(shop, free, say("Anew."), say("Later."))
    await free.send("t", "use 60")
    await free.send("t", "later task", mode="queue")
    steer = (await free.send("t", "other task", mode="rollback")).inbox[0]
    await free.finished("t")
    assert (steer.text, steer.state, steer.handed_back) == ("use 60", "withdrawn", True)
    assert [one.run.task for one in await free.runs("t")] == ["first task", "other task", "later task"]
    assert "use 60" not in shop.model.heard()


async def test_an_interrupts_message_is_the_task_and_follows_an_earlier_steer(shop, free):
    await at_gate(shop, free, say("Anew."))
    await free.send("t", "use 60")
    await free.send("t", "other task", mode="interrupt")
    await free.finished("t")
    assert (await free.status("t")).run.task == "other task"
    assert shop.model.heard().index("use 60") < shop.model.heard().index("other task")


async def test_a_steer_for_a_run_that_is_being_replaced_is_refused(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    first = (await harness.run("first task", thread="t")).run.id
    await harness.send("t", "other task", mode="rollback")
    with pytest.raises(SpentError, match="is over"):
        await harness.send("t", "use 60", run=first)


async def test_an_edited_task_stays_queued_in_its_place(shop, free):
    await at_gate(shop, free, say("One."), say("Two."), say("Three."))
    queued = (await free.send("t", "docs", mode="queue")).inbox[0].id
    await free.send("t", "tests", mode="queue")
    await free.edit_message("t", queued, "all the docs")
    shop.open_gate()
    await free.finished("t")
    assert [one.run.task for one in await free.runs("t")] == ["first task", "all the docs", "tests"]
    with pytest.raises(SpentError, match="already delivered"):
        await free.edit_message("t", queued, "too late")


@pytest.mark.parametrize("mode", ["queue", "steer"])
@pytest.mark.parametrize(("attached", "heard"), [(None, "all\n\nold"), ("new", "all\n\nnew"), ("", "all")])
async def test_attachments_wait_apart_from_the_text_and_reach_the_model_after_it(shop, free, mode, attached, heard):
    await at_gate(shop, free, say("One."), say("Two."))
    message = (await free.send("t", "docs", mode=mode, attached="old")).inbox[0]
    assert message.text == "docs"
    await free.edit_message("t", message.id, "all", attached=attached)
    shop.open_gate()
    await free.finished("t")
    assert shop.model.requests[-1]["messages"][-1]["content"] == heard


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("work", [[], [calls(edit("a.conf"))]], ids=["talk", "edit"])
async def test_a_run_that_ends_just_before_its_rollback_is_rolled_back(shop, free, held, work):
    shop.model.will(*work, say("One."), say("Two."))
    if held:
        await free.hold("t")
    first = (await free.run("first task", thread="t")).run.id
    await answered(free, "One.")
    await free.send("t", "other task", mode="rollback", run=first)
    if not held:
        await free.resume("t")
    await answered(free, "Two.")
    assert shop.read("a.conf") == OLD
    assert shop.model.heard() == "other task"


async def test_the_rollback_of_an_ended_run_stops_its_job_first(shop, free):
    shop.model.will(calls(edit("a.conf"), shell(gate(), background=True)), say("One."), say("Two."))
    await free.hold("t")
    await free.run("first task", thread="t")
    await answered(free, "One.")
    await free.send("t", "other task", mode="rollback")
    await answered(free, "Two.")
    assert await free.ps("t") == []
    assert shop.read("a.conf") == OLD
    assert shop.model.heard() == "other task"


async def test_the_rollback_of_an_ended_run_takes_it_out_of_the_draft(shop, drafting):
    shop.model.will(calls(edit("a.conf")), say("One."), calls(edit("b.conf")), say("Two."))
    await drafting.run("first task", thread="t")
    await drafting.cancel("t")
    await drafting.send("t", "other task", mode="rollback")
    (offer,) = (await drafting.resume("t")).pending.calls
    assert [hunk.path for hunk in offer.hunks] == ["b.conf"]


async def test_what_a_rollback_left_is_listed_until_it_is_reverted(shop, free):
    shop.model.will(*job_that_writes(shop, "touch x"), say("Two."))
    await free.run("first task", thread="t")
    await free.send("t", "other task", mode="rollback")
    await free.resume("t")
    (left,) = internals.takebacks(free, "t").left
    assert effects(await free.review("t", revert=[left.effect.id])) == {"x": "reverted"}
    assert internals.takebacks(free, "t").left == ()


async def test_resume_is_not_offered_for_a_rewound_run(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    first = (await harness.run("first task", thread="t")).run.id
    assert "resume" in open_actions(await harness.cancel("t"), 0)
    assert "resume" not in open_actions(await harness.rewind("t", to=first), 0)


async def test_an_undo_that_waits_for_another_thread_can_be_given_up(shop, free):
    shop.model.will(calls(edit("a.conf")), say("One."), calls(shell(gate())))
    await free.run("first task", thread="t")
    await free.run("other work", thread="other", follow=False)
    await shop.at_gate()
    undo = asyncio.create_task(free.undo("t"))

    async def can_give_up():
        return "give_up" in open_actions(await free.status("t"), 0)

    await until(can_give_up)
    assert "given up" in (await free.cancel("t")).note
    assert effects(await undo) == {"a.conf": "kept"}
    assert shop.read("a.conf") == NEW
