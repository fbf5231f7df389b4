"""A person's new thread starts in a draft where commands can run in one, and a program's asks."""

import pytest
from draft_kit import needs_overlays

from interlock import say
from interlock.harness import internals

pytestmark = needs_overlays


async def first_screen(shop, thread=None, **flags):
    async with internals.for_person(shop.harness(**flags)) as harness:
        status = await harness.hold(thread)
        return status.mode, await internals.why_not_draft(harness, status)


@pytest.mark.parametrize(
    ("flags", "mode", "why"),
    [
        ({}, "draft", ""),
        ({"sandbox": True}, "draft", ""),
        ({"read_only": True}, "ask", "--read-only leaves nothing to draft."),
        ({"approve": "edits"}, "edits", "--approve chose it."),
    ],
)
async def test_a_person_gets_a_draft_unless_a_flag_says_otherwise(shop, flags, mode, why):
    shop.without_settings()
    assert await first_screen(shop, **flags) == (mode, why)


async def test_the_settings_restore_ask(shop):
    assert await first_screen(shop) == ("ask", f"It is set in {shop.env['INTERLOCK_CONFIG']}.")


async def test_without_a_sandbox_a_person_is_asked_and_told_why(shop):
    shop.without_settings()
    shop.env["INTERLOCK_BWRAP"] = str(shop.root / "missing")
    mode, why = await first_screen(shop)
    assert mode == "ask"
    assert "bubblewrap" in why


async def test_a_programs_thread_asks_also_when_a_person_continues_it(shop):
    shop.without_settings()
    shop.model.will(say("Hello."))
    async with shop.harness() as harness:
        assert (await harness.run("go", thread="t")).mode == "ask"
    assert await first_screen(shop, "t") == ("ask", "The thread keeps the mode that it had.")


async def test_a_persons_thread_goes_back_to_a_draft_after_approve_all(shop):
    shop.without_settings()
    assert (await first_screen(shop, "t", approve="all"))[0] == "all"
    assert (await first_screen(shop, "t"))[0] == "draft"
