"""Finding what waits, and reading large changes, long output and answers."""

import io

import pytest
from kit import NEW, edit, gate, shell, until
from PIL import Image

from interlock import call, calls, say
from interlock.harness import internals
from interlock.ui.web.markdown import tree

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect

NOTIFICATIONS = """
window.shown = [];
window.Notification = class {
  static permission = "granted";
  constructor(title, { body }) { shown.push([title, body]); }
};
document.hasFocus = () => false;
"""
UNCOVERED = """elements => elements.map(element => {
  element.scrollIntoView({ block: "nearest" });
  const { x, y, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
})"""
IN_VIEW = """element => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def twenty_files(shop):
    writes = [call("write_file", path=f"f{n:02}.py", content=f"value = {n}\n" * 100) for n in range(18)]
    shop.model.will(
        calls(*writes, call("delete_file", path="a.conf"), call("delete_file", path="b.conf")), say("Done.")
    )


async def test_what_waits_is_listed_past_the_limit_and_search_reaches_every_task(shop, harness, serve, visit):
    shop.model.will(calls(edit("a.conf")), *[say("Hi.")] * 4)
    await harness.run("Raise the timeout", thread="t")
    for task, thread in (("First 100% task", "x"), ("Second needle", "x"), ("hello", "y"), ("hello", "z")):
        await harness.run(task, thread=thread)
    server = serve()
    for query, found in (("limit=2", ["t", "z"]), ("search=%25", ["x"]), ("search=needle+FIRST", ["x"])):
        assert [one["thread"] for one in (await server.get(f"/overview?{query}"))["threads"]] == found
    page = await visit(server)
    await page.get_by_label("Search threads").fill("needle")
    await expect(page.locator(".threads .task")).to_have_text(["First 100% task"])
    await expect(page.locator(".threads time")).to_contain_text(":")
    await page.set_viewport_size({"width": 390, "height": 740})
    await page.get_by_role("link", name="Raise the timeout").click()
    await expect(button(page, "Approve")).to_be_visible()


@pytest.mark.both_stores
async def test_search_ignores_case_in_every_script(shop, harness):
    shop.model.will(say("Hi."), say("Hi."))
    await harness.run("Überprüfung der Straße", thread="x")
    await harness.run("ПРОВЕРКА", thread="y")
    for search, thread in (("überprüfung", "x"), ("U\u0308BERPRÜFUNG strasse", "x"), ("проверка Y", "y")):
        found = internals.overview(harness, everywhere=False, limit=5, search=search)
        assert [one.thread for one in found] == [thread]


async def test_each_tab_has_its_own_mode_for_a_new_task(serve, visit):
    server = serve()
    first = await visit(server)
    await first.get_by_label("Mode").select_option("plan")
    await expect((await visit(server)).get_by_label("Mode")).to_have_value("ask")
    await first.reload()
    await expect(first.get_by_label("Mode")).to_have_value("plan")


async def test_the_reader_keeps_their_place_among_long_files(shop, serve, visit):
    twenty_files(shop)
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await page.get_by_role("checkbox", name="f00.py").focus()
    for _ in range(38):
        await page.keyboard.press("Tab")
        assert await page.locator(":focus").evaluate(IN_VIEW)
    await button(page, "Unfold all").click()
    await page.locator(".approval .file").first.locator(".line").nth(90).scroll_into_view_if_needed()
    await page.locator(".approval summary code", has_text="f00.py").click()
    assert await page.locator(".approval summary", has_text="f01.py").evaluate(IN_VIEW)
    await page.set_viewport_size({"width": 390, "height": 740})
    assert (await page.get_by_role("checkbox", name="f01.py").bounding_box())["width"] >= 24


async def test_a_new_request_is_notified_once(shop, serve, visit, browser):
    await browser.add_init_script(NOTIFICATIONS)  # headless Chromium shows none
    shop.model.will(calls(edit("a.conf")))
    server = serve()
    page = await visit(server)
    await expect(page.get_by_text("No threads yet.")).to_be_visible()
    await server.request()
    await expect(page).to_have_title("(1) Interlock")
    async with page.expect_response("**/overview*"):
        pass
    assert await page.evaluate("shown") == [["An approval waits", "Raise the timeout"]]


async def test_the_end_of_a_long_run_is_notified_and_that_of_a_short_one_is_not(shop, serve, visit, browser):
    await browser.add_init_script(NOTIFICATIONS)
    server = serve("--approve", "all")
    page = await visit(server)
    for task, seconds in (("short", 29), ("long", 31)):
        shop.model.will(calls(shell(gate(task))), say("Done."))
        began = (await server.post("/runs", task=task, thread=task))["run"]["started_at"]
        await page.evaluate("([began, s]) => { Date.now = () => Date.parse(began) + s * 1000 }", [began, seconds])
        state = page.get_by_role("link", name=task).locator(".badge")
        await expect(state).to_have_text("running")
        shop.open_gate(task)
        await expect(state).to_have_text("completed")
    assert await page.evaluate("shown") == [["The run is complete", "long"]]


async def test_twenty_files_are_one_list_with_totals_ticks_and_keys(shop, serve, visit):
    twenty_files(shop)
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".files-bar")).to_contain_text("20 files+1,800−218 new2 deleted")
    assert (await page.locator(".approval").bounding_box())["height"] < 1200
    await button(page, "Tick none").click()
    await expect(button(page, "Approve 0 of 20")).to_be_disabled()
    await page.keyboard.press("r")
    for key in "]]]":
        await page.keyboard.press(key)
    await page.keyboard.press("[")
    await expect(page.get_by_role("checkbox", name="f01.py")).to_be_focused()
    await page.keyboard.press("Space")
    for _ in range(2):
        await page.keyboard.press(".")
    await expect(page.locator("details:has(.remark.hunk:focus) code")).to_have_text("f02.py")
    await button(page, "Fold all").click()
    await expect(page.locator(".approval details[open]")).to_have_count(0)
    await button(page, "Approve 1 of 20").click()
    assert [one["path"] for one in (await server.reaches("completed"))["effects"]] == ["f01.py"]


async def test_a_large_review_is_a_list_too(shop, serve, visit):
    shop.model.will(calls(shell(f"for n in 1 2 3; do seq 100 > f$n; done; rm a.conf; {gate()}")))
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    await shop.at_gate()
    await server.post("/threads/t/cancel")
    page = await visit(server, "t")
    await expect(page.locator(".files-bar")).to_contain_text("4 files+300−13 new1 deleted")
    await expect(page.locator(".effect details[open]")).to_have_count(0)
    await page.keyboard.press("]")
    await expect(page.locator(".code.removed")).to_have_text("timeout=10")


async def test_on_a_phone_the_diff_has_room_and_no_control_is_covered(shop, serve, visit):
    twenty_files(shop)
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await button(page, "Unfold all").click()
    for width, height in ((360, 640), (740, 340)):
        await page.set_viewport_size({"width": width, "height": height})
        assert (await page.locator(".scroller").bounding_box())["height"] > 0.65 * height
        assert await page.locator(".scroller").evaluate("element => element.scrollWidth <= element.clientWidth")
        uncovered = await page.locator("main :is(button, select, textarea, input):visible").evaluate_all(UNCOVERED)
        assert len(uncovered) > 25 and all(uncovered)


async def test_the_view_follows_a_run_when_the_phone_is_turned_and_shows_the_receipt_of_its_stop(shop, serve, visit):
    reads = [call("read_file", path="a.conf") for _ in range(3)]
    shop.model.will(calls(*reads, shell(f"seq 100 > f; seq 20; {gate()}"), text="A line of thought. " * 20))
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    page = await visit(server, "t")
    await shop.at_gate()
    for width, height in ((1280, 500), (390, 780), (780, 360), (360, 640), (1280, 560)):
        await page.set_viewport_size({"width": width, "height": height})
        await expect(button(page, "Show the whole output")).to_be_in_viewport()
    await page.locator(".scroller").evaluate("it => new Promise(done => { it.onscroll = done; it.scrollTop = 0 })")
    await server.post("/threads/t/send", text="later", mode="queue")
    await expect(page.locator(".strip.message")).to_be_in_viewport()
    await expect(page.locator(".user")).to_be_in_viewport()
    await button(page, "Stop").click()
    await expect(button(page, "Keep all")).to_be_visible()
    await expect(page.get_by_role("heading", name="Stopped by you")).to_be_in_viewport()


async def test_a_running_commands_whole_output_is_read_as_it_grows(shop, serve, visit):
    shop.model.will(calls(shell(f"seq 20000; {gate()}; echo later-$((6*7)); {gate('end')}")), say("Done."))
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    page = await visit(server, "t")
    await shop.at_gate()
    await button(page, "Show the whole output").click()
    shop.open_gate()
    whole = page.get_by_label("Whole output")
    await expect(whole).to_contain_text("later-42")
    assert (await whole.text_content()).split() == [*map(str, range(1, 20001)), "later-42"]
    async with page.expect_download() as saving:
        await button(page, "Save the output").click()
    assert (await (await saving.value).path()).read_text().count("\n") >= 20000


async def test_markdown_keeps_its_operators_and_fetches_nothing(shop, serve, visit):
    text = (
        "2 ** 3 and 4 ** 5\n\n3. *a*\n   - b\n\n> [c](http://127.0.0.1:9/c) ![d](/d.png) <b>e</b>\n\n|x|\n|-:|\n|`y`|"
    )
    shop.model.will(say(text))
    server = serve()
    await server.post("/runs", task="go", thread="t")
    reply = (await visit(server, "t")).locator(".log .reply")
    await expect(reply.locator("> p")).to_have_text("2 ** 3 and 4 ** 5")
    await expect(reply.locator("ol[start='3'] ul li")).to_have_text("b")
    await expect(reply.locator("blockquote")).to_have_text("c (http://127.0.0.1:9/c) d (/d.png) <b>e</b>")
    await expect(reply.locator("td[data-align=right] code")).to_have_text("y")
    await expect(reply.locator("a, img, b")).to_have_count(0)


def test_deep_emphasis_keeps_its_text_in_a_shallow_tree():
    drawn = str(tree("*a **b " * 600 + "core" + " b** a*" * 600))
    assert "core" in drawn and drawn.count("children") <= 25


async def test_an_image_goes_with_the_task_and_a_damaged_one_keeps_the_task(shop, serve, visit):
    shop.model.will(say("Red."))
    Image.new("RGB", (8, 8), "red").save(picture := io.BytesIO(), "PNG")
    page = await visit(serve())
    await page.get_by_label("Task").fill("Which colour?")
    picker = page.locator("input[type=file]")
    await picker.set_input_files({"name": "bad.png", "mimeType": "image/png", "buffer": b"no"})
    await button(page, "Start").click()
    await expect(page.get_by_role("alert")).to_contain_text("bad.png is damaged")
    await button(page, "Remove bad.png").click()
    await picker.set_input_files({"name": "red.png", "mimeType": "image/png", "buffer": picture.getvalue()})
    await button(page, "Start").click()
    await expect(page.locator(".log .reply")).to_have_text("Red.")
    assert "image/png" in str(shop.model.requests)


async def test_an_image_goes_with_a_later_task_too(shop, free, serve, visit):
    shop.model.will(say("Hi."), say("Red."))
    await free.run("hello", thread="t")
    Image.new("RGB", (8, 8), "red").save(picture := io.BytesIO(), "PNG")
    page = await visit(serve(), "t")
    async with page.expect_file_chooser() as choosing:
        await button(page, "Attach images").click()
    await (await choosing.value).set_files({"name": "red.png", "mimeType": "image/png", "buffer": picture.getvalue()})
    await page.get_by_role("link", name="New task").click()
    await expect(page.locator(".chip")).to_have_count(0)
    await page.go_back()
    await page.get_by_label("Message").fill("Which colour?")
    await button(page, "Send").click()
    await expect(page.locator(".log .reply")).to_have_text(["Hi.", "Red."])
    assert "image/png" in str(shop.model.requests[-1])
    await expect(page.locator(".chip")).to_have_count(0)
    await expect(page.locator(".user .label")).to_have_text("With 1 image")


async def test_a_plan_is_carried_out_in_the_mode_that_is_chosen(shop, serve, visit):
    shop.model.will(say("1. Edit a.conf."), calls(edit("a.conf")), say("Done."))
    server = serve()
    page = await visit(server)
    await page.get_by_label("Mode").select_option("plan")
    await page.get_by_label("Task").fill("go")
    await page.get_by_label("Thread name").fill("t")
    await button(page, "Start").click()
    await button(page, "Yes, and accept edits").click()
    await expect(page.locator(".log .reply").last).to_have_text("Done.")
    assert shop.read("a.conf") == NEW
    await expect(page.get_by_label("Mode")).to_have_value("edits")
    await page.get_by_label("Mode").select_option("ask")

    async def asks():
        return (await server.get("/threads/t"))["mode"] == "ask"

    await until(asks)
    assert "cannot be switched" in (await server.post("/threads/t/configure", 400, mode="all"))["error"]
