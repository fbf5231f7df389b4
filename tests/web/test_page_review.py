import subprocess

import pytest
from draft_kit import needs_overlays
from kit import NEW, OLD, edit, shell, three_hunks

from interlock import calls, say

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect
ROWS = "".join(f"row {n}\n" for n in range(1, 41))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def number_of(page, text):
    return page.locator(".approval .line", has=page.get_by_text(text, exact=True)).locator(".number").last


def git(shop, *args):
    return subprocess.run(["git", *args], cwd=shop.ws, check=True, capture_output=True, text=True).stdout


async def saved(server):
    comments = (await server.get("/threads/t"))["pending"]["comments"]
    return sorted((one["path"], one["first"], one["last"], one["removed"], one["text"]) for one in comments)


async def test_comments_are_made_by_click_and_key_outlast_a_reload_and_a_new_preview_and_go_together(
    shop, serve, visit
):
    shop.write("rows", ROWS)
    shop.model.will(calls(edit("rows", "row 20\n", "twenty\nmore\n"), edit("a.conf")), say("I see."))
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await number_of(page, "twenty").click()
    await number_of(page, "more").click(modifiers=["Shift"])
    await page.get_by_label("Comment on rows, lines 20–21").fill("<b>one line</b>")
    await number_of(page, "row 22").click()
    await page.keyboard.type("not this")
    await page.keyboard.press("Escape")
    for key in ("ArrowUp", "Shift+ArrowUp", "Shift+ArrowUp", "c"):
        await page.keyboard.press(key)
    await expect(page.get_by_label("Comment on rows, lines 20–22")).to_be_focused()
    await page.keyboard.press("Escape")
    await page.get_by_label("Side by side").check()
    await expect(page.locator(".line.split + .comment")).to_have_count(2)
    await page.locator(".approval summary").first.focus()
    for key in ("]", "c"):
        await page.keyboard.press(key)
    await page.get_by_label("Comment on a.conf, line 1").fill("half typed")
    await page.reload()
    await expect(page.get_by_label("Comment on a.conf, line 1")).to_have_value("half typed")
    await page.locator(".comment", has=page.get_by_label("line 23")).get_by_role("button", name="Remove").click()
    await page.locator(".line", has_text="row 20").locator(".number").first.click()
    await page.get_by_label("Comment on rows, removed line 20").fill("why did it go?")
    await page.get_by_label("lines 20–21").fill("<b>one line</b>, please")
    await expect(button(page, "Reject with 3 comments")).to_have_class("primary")

    shop.write("rows", "mine\n" + ROWS)
    await button(page, "Preview again").click()
    await expect(page.get_by_label("Comment on rows, lines 21–22")).to_have_value("<b>one line</b>, please")
    assert await saved(server) == [
        ("a.conf", 1, 1, False, "half typed"),
        ("rows", 21, 21, True, "why did it go?"),
        ("rows", 21, 22, False, "<b>one line</b>, please"),
    ]
    await page.route("**/reject", lambda route: route.abort(), times=1)
    await button(page, "Reject with 3 comments").click()
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await button(page, "Reject with 3 comments").click()
    await server.reaches("completed")
    heard = str(shop.model.requests[-1])
    assert "rows:21-22" in heard and "| twenty" in heard
    assert "one line</b>, please" in heard and "half typed" in heard
    assert "not this" not in heard
    await expect(page.get_by_label("Message")).to_have_value("")


async def test_a_range_is_picked_by_touch_and_what_the_server_never_got_is_handed_back(shop, serve, browser):
    shop.model.will(three_hunks(shop), say("Done."))
    server = serve()
    request = await server.request()
    phone = await browser.browser.new_context(viewport={"width": 390, "height": 740}, has_touch=True, is_mobile=True)
    page = await phone.new_page()
    await page.goto(f"{server.link}&thread=t")
    await number_of(page, "new 5").tap()
    await page.locator(".approval .comment + .line .number").last.tap()
    await page.get_by_label("Comment on list, lines 6–7").fill("too late")
    await server.post(f"/requests/{request['id']}/approve")
    await expect(page.get_by_label("Message")).to_have_value("list, lines 6–7: too late")
    await phone.close()


@needs_overlays
async def test_some_hunks_are_kept_and_the_revision_shows_what_changed_beside_the_comment(shop, serve, visit):
    shop.write("rows", ROWS)
    shop.model.will(calls(edit("a.conf"), edit("b.conf"), shell("mv rows table")), say("Raised **both**."))
    shop.model.will(calls(edit("b.conf", "30", "20")), say("Lowered."))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".approval .answer strong")).to_have_text("both")
    await expect(page.locator(".approval .file-head code")).to_have_text(["a.conf", "b.conf", "rows → table"])
    await number_of(page, "timeout=30").click()
    await page.get_by_label("Comment on b.conf, line 1").fill("too high")
    await page.get_by_role("checkbox", name="b.conf").uncheck()
    await page.get_by_role("checkbox", name="table").uncheck()
    await button(page, "Keep 1, revise the rest").click()
    await expect(page.locator(".approval .answer")).to_have_text("Lowered.")
    assert shop.confs() == [NEW, OLD, OLD]
    await page.get_by_label("Since last review").check()
    await expect(page.locator(".approval .code")).to_have_text(["timeout=30", "timeout=20"])
    await expect(page.locator(".line + .comment.earlier")).to_contain_text("too high")
    await button(page, "Approve all").click()
    await server.reaches("completed")
    assert shop.confs() == [NEW, "timeout=20\n", OLD] and shop.exists("table")
    await expect(page.locator(".log .call summary", has_text="+1 -1").first).to_contain_text("of 1 ")


@needs_overlays
async def test_waiting_drafts_are_summed_up_and_one_lands_as_a_patch_and_on_a_branch(shop, serve, visit):
    git(shop, "init", "-qb", "main")
    git(shop, "config", "user.name", "Ann")
    git(shop, "config", "user.email", "ann@example.invalid")
    git(shop, "add", ".")
    git(shop, "commit", "-qm", "Begin")
    server = serve("--approve", "draft")
    for thread in ("u", "t"):
        shop.model.will(calls(edit("a.conf")), say("Raised."))
        await server.request(thread)
    page = await visit(server, "t")
    await expect(page.locator("[aria-current] .draft-summary")).to_contain_text("1 file, +1 -1")
    await expect(page.locator("[aria-current] .draft-summary")).to_contain_text("shares a.conf with u")
    await page.get_by_text("More", exact=True).click()
    async with page.expect_download() as downloading:
        await button(page, "Download the patch").click()
    git(shop, "apply", "--check", str(await (await downloading.value).path()))
    await page.get_by_text("More", exact=True).click()
    await button(page, "Approve onto a new branch…").click()
    await page.get_by_label("Branch name").fill("main")
    await button(page, "Commit").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("main")
    await page.get_by_label("Branch name").fill("timeout")
    await button(page, "Commit").click()
    await expect(page.locator(".log")).to_contain_text("on the new branch timeout")
    assert git(shop, "show", "timeout:a.conf") == NEW and shop.read("a.conf") == OLD


@needs_overlays
async def test_a_failure_leads_the_approval_and_stays_in_view_and_the_check_is_set_on_the_page(shop, serve, visit):
    failing = "sh -c 'echo 3 failed; exit 1'"
    shop.model.will(calls(shell("seq 300 > long"), shell(failing), shell("ls"), shell("pwd")), say("All pass."))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".checks .headline")).to_contain_text("Failed")
    await expect(page.locator(".checks .looks")).to_have_text("2 commands only looked around.")
    await expect(page.locator(".log .call[data-state=failed]")).to_contain_text(failing)
    await page.locator(".checks summary").first.click()
    await expect(page.locator(".checks .output")).to_contain_text("3 failed")
    await page.locator(".approval .line").nth(150).scroll_into_view_if_needed()
    await expect(page.locator(".card-foot .headline", has_text=failing)).to_be_in_viewport()

    await button(page, "Required check…").click()
    await page.get_by_label("Command", exact=True).fill("grep -q 300 long")
    await button(page, "Save").click()
    await expect(page.locator(".checks .headline")).to_contain_text("Required check passed: grep")
    shop.write("c.conf", "mine\n")
    await expect(page.locator(".checks .headline")).to_contain_text("not run on these files")
    await button(page, "Check again").click()
    await expect(page.locator(".checks .headline")).to_contain_text("Required check passed: grep")


@needs_overlays
async def test_the_models_test_command_is_kept_when_that_is_offered(shop, serve, visit):
    shop.write("Makefile", "test:\n\tgrep -q 30 a.conf\n")
    shop.model.will(calls(edit("a.conf"), shell("make test")), say("Raised."))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await button(page, "Keep it").click()
    await expect(page.locator(".checks .headline")).to_have_text("Required check passed: make test")
    await expect(button(page, "Keep it")).to_have_count(0)
    assert await server.get("/check") == {"command": "make test"}


@needs_overlays
async def test_the_history_says_what_happened_after_a_conflict_on_the_same_line(shop, serve, visit):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Raised."), say("Yours stays."))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".approval")).to_be_visible()
    shop.write("a.conf", "timeout=99\n")
    await button(page, "Preview again").click()
    await expect(page.locator(".approval .answer")).to_have_text("Yours stays.")
    await expect(page.locator(".log .notice", has_text="a.conf").last).to_be_in_viewport()
