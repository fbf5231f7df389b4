"""A control never hits the wrong thing, and nothing typed is lost."""

import pytest
from kit import NEW, OLD, edit, gate, shell, until

from interlock import call, calls, say

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def write(page, text, how=None):
    if how:
        await page.get_by_label("How to send it").select_option(how)
    await page.get_by_label("Message").fill(text)


async def send(page):
    """The box is emptied once the server has answered, which may be after the page shows what came of it."""
    await button(page, "Send").click()
    await expect(page.get_by_label("Message")).to_have_value("")


async def in_mid_command(shop, serve, visit, command="", *replies):
    shop.model.will(calls(shell(command + gate())), *replies)
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    page = await visit(server, "t")
    await shop.at_gate()
    await expect(button(page, "Interrupt…")).to_be_visible()
    return server, page


async def test_a_rollback_reverts_the_run_it_was_chosen_for_and_no_later_one(shop, serve, visit):
    replies = [say("One."), calls(shell(f"sed -i s/10/30/ b.conf; {gate('next')}")), say("Two.")]
    _, page = await in_mid_command(shop, serve, visit, "sed -i s/10/30/ a.conf; ", *replies)
    await write(page, "another way", "rollback")
    shop.open_gate()
    await expect(page.locator(".hint")).to_contain_text("still reverts it")
    await send(page)
    await shop.at_gate("next")
    assert shop.confs() == [OLD, NEW, OLD]
    await expect(page.get_by_label("How to send it")).to_have_value("steer")


async def test_a_name_that_another_folder_has_is_refused_and_the_task_kept(shop, serve, visit):
    shop.model.will(say("Hi."), say("Hi."))
    (other := shop.root / "other").mkdir()
    async with shop.harness(workspace=other) as harness:
        await harness.run("hello", thread="t")
    page = await visit(serve())
    await page.get_by_label("Task").fill("edit things")
    await page.get_by_label("Thread name").fill("t")
    await button(page, "Start").click()
    await expect(page.get_by_role("alert")).to_contain_text(f"works in {other}")
    await expect(page.get_by_label("Task")).to_have_value("edit things")
    assert "edit things" not in shop.model.heard()


async def test_queue_outlasts_a_reload_and_after_a_stop_the_task_is_edited_or_started(shop, serve, visit):
    server, page = await in_mid_command(shop, serve, visit, "", say("Started."))
    await write(page, "then the docs", "queue")
    await page.reload()
    await expect(page.get_by_label("How to send it")).to_have_value("queue")
    await send(page)
    await button(page, "Edit").click()
    await expect(page.get_by_label("Message")).to_have_value("then the docs")
    await write(page, "then the tests")
    await send(page)
    await expect(page.locator(".strip.message")).to_contain_text("queuethen the tests")
    await button(page, "Stop").click()
    await button(page, "Start now").click()
    assert (await server.reaches("completed"))["run"]["task"] == "then the tests"
    await expect(page.locator("h1")).to_have_text("go")


async def test_a_queued_run_is_approved_as_the_server_was_told(shop, serve, visit):
    _, page = await in_mid_command(shop, serve, visit, "", say("One."), calls(edit("a.conf")), say("Two."))
    await expect(page.get_by_label("Mode")).to_have_value("all")
    await write(page, "next", "queue")
    await button(page, "Send").click()
    await expect(page.locator(".strip.message")).to_be_visible()
    shop.open_gate()
    await expect(page.locator(".log .reply")).to_have_text(["One.", "Two."])
    assert shop.read("a.conf") == NEW


async def test_try_again_repeats_a_redo_as_a_redo(shop, free, serve, visit):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Done."))
    await free.run("go", thread="t")
    await free.undo("t")
    shop.write("a.conf", "mine\n")
    page = await visit(serve(), "t")
    await expect(button(page, "Redo")).to_have_attribute("title", "Take back the revert of the run “go”")
    await expect(button(page, "Undo")).to_have_count(0)
    await button(page, "Redo").click()
    await expect(page.locator(".effect .badge")).to_have_text(["conflict", "kept"])
    shop.write("a.conf", OLD)
    await button(page, "Try again").click()
    await expect(page.locator(".effect .badge")).to_have_text(["kept", "kept"])
    await expect(button(page, "Redo")).to_have_count(0)
    assert shop.confs() == [NEW, NEW, OLD]


async def test_an_earlier_runs_conflict_is_tried_again(shop, free, serve, visit):
    shop.model.will(calls(edit("a.conf")), say("Done."), say("Hi."))
    await free.run("go", thread="t")
    shop.write("a.conf", "mine\n")
    await free.undo("t")
    await free.run("hello", thread="t")
    shop.write("a.conf", NEW)
    page = await visit(serve(), "t")
    await expect(page.locator(".conflicts")).to_contain_text("Not reverted for “go”")
    await button(page, "Try again").click()
    await expect(page.locator(".conflicts")).to_have_count(0)
    assert shop.read("a.conf") == OLD


async def test_a_jobs_files_are_reverted(shop, free, serve, visit):
    shop.model.will(calls(shell(f"{gate()}; sed -i s/10/30/ a.conf", background=True)), say("One."), say("Two."))
    await free.hold("t")
    await free.run("go", thread="t")
    page = await visit(serve(), "t")
    await expect(page.locator(".run-state")).to_have_text("completed")
    shop.open_gate()
    await expect(page.locator(".log .reply")).to_have_text(["One.", "Two."])
    await button(page, "Undo").click()
    await button(page, "Undo that run").click()
    await button(page, "Revert this one too").click()
    await until(lambda: shop.read("a.conf") == OLD)
    await expect(button(page, "Redo")).to_be_visible()


async def test_a_notice_is_shown_without_its_advice_for_the_command_line(shop, serve, visit):
    shop.model.will(calls(edit("a.conf")), calls(call("ask_user", question="And now?")), say("Again."))
    server = serve("--approve", "all")
    await server.request()
    shop.write("a.conf", "mine\n")
    await server.post("/threads/t/send", text="another way", mode="rollback")
    page = await visit(server, "t")
    await expect(page.get_by_text("The rollback left")).to_have_text("The rollback left some changes in place.")
    assert "interlock review t --revert PATH" in str(await server.get("/threads/t/log"))


async def test_an_error_that_quotes_a_command_is_shown_whole(shop, serve, visit):
    page = await visit(serve(), "x. See interlock status")
    await expect(page.locator("main .empty")).to_have_text("There is no thread 'x. See interlock status'.")


async def test_a_diff_that_failed_to_load_is_fetched_again(shop, free, serve, visit):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await free.run("go", thread="t")
    page = await visit(serve(), "t")
    await page.route("**/diff", lambda route: route.abort())
    await page.locator(".effect summary").click()
    await expect(page.locator(".effect")).to_contain_text("did not load")
    await page.unroute("**/diff")
    await expect(page.locator(".effect .code.added")).to_have_text("timeout=30")
    await button(page, "Revert").click()
    await expect(page.locator(".effect .badge")).to_have_text("restored")


async def test_after_the_server_is_killed_the_page_says_what_happened_and_what_to_press(shop, serve, visit):
    first, page = await in_mid_command(shop, serve, visit, "sed -i s/10/30/ a.conf; ")
    first.child.kill()
    first.child.wait()
    await page.goto(serve(port=first.port).link + "&thread=t")
    await expect(page.locator(".column")).to_contain_text("Press Stop")
    await expect(page.locator(".call .badge")).to_have_text("outcome unknown")
    await expect(button(page, "Interrupt…")).to_have_count(0)
    await button(page, "Stop").click()
    await expect(page.get_by_role("group", name="Review")).to_contain_text("a.conf")
    await expect(page.locator(".ending")).to_be_visible()
    assert "interlock " not in await page.locator("main").inner_text()


async def test_a_reason_for_a_call_that_ends_first_moves_to_the_message_box(shop, serve, visit):
    _, page = await in_mid_command(shop, serve, visit, "", say("Done."))
    await button(page, "Interrupt…").click()
    await page.keyboard.type("use the cache")
    shop.open_gate()
    await expect(page.get_by_label("Message")).to_have_value("use the cache")
    await expect(page.get_by_label("Message")).to_be_focused()


async def test_a_rollback_withdrawn_in_mid_stop_reverts_nothing_and_its_text_stays(shop, serve, visit):
    shop.env["INTERLOCK_GRACE_S"] = "60"
    _, page = await in_mid_command(shop, serve, visit, f"trap '{gate('term')}; exit' TERM; sed -i s/10/30/ a.conf; ")
    await write(page, "another way", "rollback")
    await button(page, "Send").click()
    await shop.at_gate("term")
    await button(page, "Withdraw").click()
    await expect(page.locator(".log")).to_contain_text("Withdrawn: another way")
    shop.open_gate("term")
    await expect(button(page, "Keep all")).to_be_visible()
    assert shop.read("a.conf") == NEW


async def test_the_message_box_rejects_or_answers_and_the_history_is_in_order(shop, serve, visit):
    shop.model.will(calls(edit("a.conf")), calls(call("ask_user", question="Which file?")), say("Done."))
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await page.get_by_label("Reason").fill("typed on the card")
    for how, text in (("reject", "not that one"), ("answer", "the second")):
        await expect(page.get_by_label("How to send it")).to_have_value(how)
        await write(page, text)
        await send(page)
    await expect(page.locator(".ending .badge")).to_have_text("completed")
    rejected, answered = shop.model.results()
    assert "typed on the card" in rejected
    assert "not that one" in rejected and "the second" in answered and shop.confs() == [OLD] * 3
    told = await page.locator(".log").inner_text()
    places = [told.rindex(text) for text in ("a.conf", "You rejected", "Which file?", "the second", "Done.")]
    assert places == sorted(places)


async def test_a_text_begun_before_a_request_does_not_decide_it_unless_asked_to(shop, serve, visit):
    shop.model.will(calls(shell(gate())), calls(edit("a.conf")), say("Done."))
    server = serve()
    await server.post(f"/requests/{(await server.request())['id']}/approve")
    page = await visit(server, "t")
    await expect(button(page, "Interrupt…")).to_be_visible()
    await write(page, "leave a.conf")
    shop.open_gate()
    await expect(page.locator(".hint")).to_contain_text("Reject, with this reason")
    await button(page, "Send").click()
    await button(page, "Reject with this").click()
    await server.reaches("completed")
    assert "leave a.conf" in shop.model.results()[1]


async def test_an_old_link_is_refused_in_its_own_tab_alone(shop, serve, visit, browser):
    shop.model.will(say("Done."))
    server = serve()
    page = await visit(server)
    await expect(page.locator(".start code")).to_have_text(str(shop.ws))
    stale = await browser.new_page()
    await stale.goto(f"{server.url}/#token=old")
    await expect(stale.locator(".banner")).to_contain_text("not signed in")
    await page.reload()
    await page.get_by_label("Task").fill("go")
    await button(page, "Start").click()
    await expect(page.locator(".log .reply")).to_have_text("Done.")
