import pytest
from kit import NEW, OLD, edit, three_hunks, with_changed

from interlock import call, calls, say

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect


async def test_hunks_are_ticked_and_the_choice_outlasts_a_reload(shop, serve, visit):
    shop.model.will(three_hunks(shop), say("Done."))
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await expect(page.locator(".totals")).to_have_text("1 file, +3 -3: list")
    await page.get_by_role("checkbox", name="list, line 23").uncheck()
    await page.get_by_label("Reason").fill("not the middle")
    await page.reload()
    await expect(page.locator(".left-out .code.added")).to_have_text("new 25")
    await page.get_by_role("button", name="Approve 2 of 3").click()
    await server.reaches("completed")
    assert shop.read("list") == with_changed(5, 45)
    assert "not the middle" in shop.model.results()[0]


async def test_a_patch_is_shown_as_its_files(shop, serve, visit):
    updates = "".join(f"*** Update File: {name}.conf\n-{OLD}+{NEW}" for name in "ab")
    shop.model.will(calls(call("apply_patch", input=f"*** Begin Patch\n{updates}*** End Patch")), say("Done."))
    server = serve()
    await server.request()
    page = await visit(server, "t")
    await page.get_by_role("checkbox", name="b.conf").first.uncheck()
    await expect(page.locator(".approval")).not_to_contain_text("Begin Patch")
    await page.get_by_role("button", name="Approve 1 of 2").click()
    await server.reaches("completed")
    assert shop.confs() == [NEW, OLD, OLD]


async def test_an_open_card_says_that_it_went_stale_and_is_previewed_again(shop, serve, visit):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    server = serve()
    await server.request()
    page = await visit(server, "t")
    approve = page.get_by_role("button", name="Approve", exact=True)
    await expect(approve).to_be_visible()
    shop.write("a.conf", "mine\n" + OLD)
    await expect(page.locator(".approval .notice")).to_contain_text("Stale: a.conf changed")
    await expect(approve).to_have_count(0)
    await page.get_by_role("button", name="Preview again").click()
    await approve.click()
    await server.reaches("completed")
    assert shop.read("a.conf") == "mine\n" + NEW
