"""What the page sends is what it showed: the mode, the run, the ticks and the words."""

import pytest
from kit import NEW, OLD, edit, gate, job_that_writes, shell

from interlock import call, calls, say

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_a_task_under_an_existing_name_gets_the_mode_shown_and_notes_reach_the_model(shop, harness, serve, visit):
    question = call("ask_user", question="Which?", options=["red", "blue"])
    shop.model.will(say("One."), calls(edit("a.conf")), calls(edit("b.conf")), calls(question), say("Two."))
    await harness.run("one", thread="t", mode="edits")
    server = serve()
    page = await visit(server)
    await expect(page.get_by_label("Mode")).to_have_value("ask")
    await page.get_by_label("Task").fill("two")
    await page.get_by_label("Thread name").fill("t")
    await button(page, "Start").click()
    await page.get_by_label("Reason").fill("note on approve")
    assert shop.read("a.conf") == OLD
    await button(page, "Approve").click()

    await expect(page.locator(".approval")).to_contain_text("b.conf")
    await expect(page.get_by_label("Reason")).to_have_value("")
    await page.get_by_label("Message").fill("note on reject")
    await button(page, "Reject").click()
    await page.get_by_label("Answer", exact=True).fill("note on option")
    await button(page, "blue").click()
    await server.reaches("completed")
    for note in ("note on approve", "note on reject", "blue\n\nnote on option"):
        assert note in shop.model.heard()
    await expect(page.get_by_label("Message")).to_have_value("")


@pytest.mark.parametrize("mode", ["ask", "draft"])
async def test_an_unticked_deletion_and_its_reason_outlast_preview_again(shop, serve, visit, mode):
    shop.write("a.conf", "top\n\n\n\n" + OLD)
    shop.model.will(calls(edit("a.conf"), call("delete_file", path="b.conf")), say("Done."))
    server = serve("--approve", mode)
    await server.request()
    page = await visit(server, "t")
    await page.get_by_role("checkbox", name="b.conf").first.uncheck()
    await page.get_by_label("Reason").fill("keep b")
    shop.write("a.conf", "mine\n\n\n\n" + OLD)
    await button(page, "Preview again").click()
    await expect(button(page, "Approve 1 of 2")).to_be_visible()
    await expect(page.get_by_label("Reason")).to_have_value("keep b")
    await button(page, "Approve 1 of 2").click()
    await server.reaches("completed")
    assert shop.confs() == ["mine\n\n\n\n" + NEW, OLD, OLD]


async def test_a_steer_or_a_pause_for_an_ended_run_is_refused_and_a_rollback_hands_a_steer_back(shop, serve, visit):
    shop.model.will(calls(shell(gate())), say("One."), calls(shell(gate("next"))), say("Anew."))
    server = serve("--approve", "all")
    await server.post("/runs", task="first", thread="t")
    await server.post("/threads/t/send", text="second", mode="queue")
    page = await visit(server, "t")
    box, alert = page.get_by_label("Message"), page.get_by_role("alert")
    await shop.at_gate()
    await expect(button(page, "Interrupt…")).to_be_visible()
    await box.fill("use 60")
    await button(page, "Pause").hover()
    await page.mouse.down()
    shop.open_gate()
    await shop.at_gate("next")
    await expect(page.locator(".hint")).to_contain_text("is over")
    await expect(button(page, "Pause")).to_be_enabled()
    await page.mouse.up()
    await expect(alert).to_contain_text("That run is over")
    await button(page, "Send").click()
    await expect(alert).to_contain_text("Nothing was sent")
    await expect(box).to_have_value("use 60")
    assert len((await server.get("/threads/t"))["inbox"]) == 1

    await button(page, "Send").click()
    await expect(box).to_have_value("")
    await page.get_by_label("How to send it").select_option("rollback")
    await box.fill("other task")
    await button(page, "Send").click()
    await expect(box).to_have_value("use 60")
    await expect(page.locator(".log .reply").last).to_have_text("Anew.")
    assert "use 60" not in shop.model.heard()


async def test_a_queued_task_is_edited_in_its_place_and_the_box_keeps_its_own_text(shop, serve, visit):
    shop.model.will(calls(shell(gate())))
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    for text in ("docs", "tests"):
        await server.post("/threads/t/send", text=text, mode="queue")
    page = await visit(server, "t")
    box = page.get_by_label("Message")
    await expect(button(page, "Edit")).to_have_count(2)
    await box.fill("half a thought")
    await button(page, "Edit").first.click()
    await expect(box).to_have_value("docs")
    await box.fill("all the docs")
    await button(page, "Send").click()
    await expect(box).to_have_value("half a thought")
    await expect(page.locator(".strip.message")).to_contain_text(["queueall the docs", "queuetests"])


async def test_going_back_shows_its_conflict_its_leftovers_and_a_way_to_give_up(shop, free, serve, visit):
    shop.model.will(*job_that_writes(shop, "touch x"), calls(edit("a.conf")), say("Two.\n\n" * 60), say("Three."))
    await free.run("first", thread="t")
    await free.send("t", "second", mode="rollback")
    await free.resume("t")
    page = await visit(serve(), "t")
    await page.get_by_role("group", name="Left by a rollback").get_by_role("button", name="Revert").click()
    await expect(page.get_by_role("group", name="Left by a rollback")).to_have_count(0)
    assert not shop.exists("x")

    await free.run("third", thread="t")
    shop.model.will(calls(shell(gate("busy"))), say("Done."))
    await free.run("busy", thread="other", follow=False)
    await shop.at_gate("busy")
    await button(page, "Undo").click()
    await button(page, "Undo that run").click()
    await button(page, "Give up the revert").click()
    await expect(page.get_by_role("alert")).to_contain_text("given up")
    shop.open_gate("busy")
    await free.finished("other")
    assert shop.read("a.conf") == NEW

    shop.write("a.conf", "mine\n")
    await button(page, "Rewind…").nth(1).click()
    await button(page, "Rewind").click()
    await expect(page.get_by_role("alert")).to_contain_text("1 conflict: a.conf")
    await expect(button(page, "Try again")).to_be_in_viewport()
