"""This needs PostgreSQL, the one store that can go away and come back."""

import pytest
from kit import NEW, OLD, edit

from interlock import calls, say

expect = pytest.importorskip("playwright.async_api", reason="Playwright is not installed").expect


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


async def test_a_store_out_of_reach_is_503_and_the_page_says_so_until_it_is_back(shop, postgres, harness, serve, visit):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    request = (await harness.run("go", thread="t")).pending.id
    server = serve()
    page = await visit(server, "t")
    approve = page.get_by_role("button", name="Approve", exact=True)
    await expect(approve).to_be_enabled()

    postgres.stop()
    refusals = [await server.get(path, 503) for path in ("/threads", "/threads/t/events", "/in-flight")]
    refusals += [await server.post(path, 503) for path in (f"/requests/{request}/approve", "/threads/t/cancel")]
    assert all("cannot be reached" in one["error"] and postgres.password not in one["error"] for one in refusals)
    await expect(page.locator(".banner")).to_contain_text("cannot be reached")
    await approve.click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")

    postgres.start()
    await expect(page.locator(".banner")).to_be_empty()
    assert "cannot be reached" not in await page.locator("main").inner_text() and shop.read("a.conf") == OLD
    await approve.click()
    await expect(page.locator(".log .reply")).to_have_text("Done.")
    assert shop.read("a.conf") == NEW
