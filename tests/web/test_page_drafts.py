import pytest
from draft_kit import needs_overlays
from kit import NEW, OLD, edit, shell

from interlock import calls, say
from interlock.model.loopback import Failure

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect
pytestmark = needs_overlays


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_a_draft_is_approved_in_part_below_its_checks(shop, serve, visit):
    shop.model.will(calls(edit("a.conf"), edit("b.conf"), shell("grep -q 30 a.conf")), say("Raised."))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".approval h2")).to_have_text("Apply this draft to your files?")
    await expect(page.locator(".approval .checks")).to_contain_text("exit status 0, on exactly these files")
    await expect(page.get_by_text("in the draft", exact=True)).to_have_count(3)
    await page.get_by_role("checkbox", name="b.conf").uncheck()
    await expect(page.locator(".card-foot .notice")).to_contain_text("did not run on a choice")
    assert shop.confs() == [OLD] * 3
    await button(page, "Approve 1 of 2").click()
    await server.reaches("completed")
    assert shop.confs() == [NEW, OLD, OLD]


async def test_a_folded_folder_counts_in_the_totals_and_can_be_opened(shop, serve, visit):
    shop.model.will(calls(shell("mkdir node_modules; echo inside > node_modules/a.js")), say("Installed."))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".totals")).to_contain_text("1 file (1 folded)")
    await button(page, "Open the folded files").click()
    await page.locator(".approval .file-head", has_text="node_modules/a.js").click()
    await expect(page.locator(".approval")).to_contain_text("inside")


async def test_a_need_is_granted_for_the_repository_and_shown_as_open(shop, serve, visit):
    shop.model.will(calls(edit("a.conf"), shell("true", needs=["net:a.invalid"]), shell("ls", escalate="why")))
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".approval .note")).to_contain_text("net:a.invalid")
    await button(page, "Always in this repository").click()
    await expect(page.locator(".grants")).to_contain_text("net:a.invalid")
    await expect(page.locator(".card-foot")).to_contain_text("The draft comes first")
    assert shop.cli("grant") == ["net:a.invalid"]


async def test_a_draft_is_seen_as_it_grows_an_escalation_gives_its_reason_and_it_is_discarded(shop, serve, visit):
    shop.model.will(
        calls(shell("true", escalate="it needs the network"), edit("a.conf"), edit("b.conf"), shell("sleep 600"))
    )
    server = serve("--approve", "draft")
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".escalation")).to_contain_text("it needs the network")
    await button(page, "Approve").click()
    await expect(page.locator(".draft summary code")).to_have_text(["a.conf", "b.conf"])
    await expect(button(page, "Discard…")).to_have_count(0)
    await button(page, "Stop").click()
    await server.reaches("cancelled")
    await page.get_by_label("Mode").select_option("ask")
    await expect(page.get_by_role("alert")).to_contain_text("has a draft that is not applied")
    assert "interlock " not in await page.get_by_role("alert").inner_text()
    await expect(page.get_by_label("Mode")).to_have_value("draft")
    await button(page, "Discard…").click()
    await button(page, "Discard").click()
    await expect(page.locator(".card.draft")).to_have_count(0)
    assert (await server.get("/threads/t"))["draft"] is None and shop.confs() == [OLD] * 3


async def test_the_page_starts_in_a_draft_which_can_be_approved_after_a_failure(shop, serve, visit):
    shop.without_settings()
    shop.model.will(calls(edit("a.conf")), Failure(400, "no more"))
    server = serve()
    page = await visit(server)
    await expect(page.get_by_label("Mode")).to_have_value("draft")
    await page.get_by_label("Task", exact=True).fill("go")
    await page.get_by_label("Thread name").fill("t")
    await button(page, "Start").click()
    await button(page, "Review as it stands").click()
    await button(page, "Approve").click()
    await server.reaches("completed")
    assert shop.read("a.conf") == NEW
    shop.model.will(say("Hello."))
    assert (await server.post("/runs", task="from a program"))["mode"] == "ask"
