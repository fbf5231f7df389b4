from draft_kit import needs_overlays
from kit import NEW, OLD, edit, shell

from interlock import calls, say
from interlock.model.loopback import Held

SHIFT_TAB = "\x1b[Z"


def test_shift_tab_leaves_all_for_plan_whose_answer_can_be_carried_out(shop, terminal):
    shop.model.will(calls(edit("a.conf")), say("1. Set it."), calls(edit("a.conf")), calls(edit("b.conf")), say("Set."))
    chat = terminal("--approve", "all")
    chat.sees("ALL: nothing asks · idle")
    for mode in ("ask", "draft", "edits", "plan"):
        chat.press(SHIFT_TAB)
        chat.sees(f"{mode} mode · idle")
    chat.press("set the timeout\r")
    chat.asks("Carry out the plan?")
    assert shop.read("a.conf") == OLD
    assert "plan mode" in shop.model.requests[0]["messages"][0]["content"]

    chat.press("y\r")
    chat.asks("Approve?")
    chat.enter("t", "Run completed")
    assert shop.confs() == [NEW, NEW, OLD]
    chat.sees("edits mode · idle")
    chat.enter("/mode all", "--approve all")
    chat.enter("/mode fast", "The modes are")
    chat.enter("/mode plan", "read-only")
    chat.asks(">")  # the answer that stands is no plan
    chat.enter("/clear", "Interlock")
    chat.sees("plan mode · idle")


def test_esc_cancels_the_run_of_a_message_that_still_waits_for_a_switch(shop, terminal):
    shop.model.will(Held(say("Too late.")))
    chat = terminal("--approve", "edits")
    chat.sees("edits mode · idle")
    chat.press(SHIFT_TAB + "go\r")
    chat.sees("plan mode")
    chat.press("\x1b")
    chat.sees("Run cancelled")
    assert shop.cli("status")["mode"] == "plan"


async def test_all_does_not_come_back_with_another_thread(shop, terminal):
    shop.model.will(say("Hello."), calls(edit("a.conf")))
    async with shop.harness() as harness:
        await harness.run("say hello")
    chat = terminal("--approve", "all")
    chat.sees("ALL: nothing asks · idle")
    chat.enter("/mode ask", "ask mode · idle")
    chat.enter("/threads hello", "Open which thread?")
    chat.enter("1", "Hello.")
    chat.press("set it\r")
    chat.asks("Approve?")
    assert shop.read("a.conf") == OLD


def test_a_mode_that_this_machine_cannot_give_says_so_and_a_draft_is_not_lost(shop, terminal):
    shop.model.will(calls(edit("a.conf")), say("Set."))
    chat = terminal(INTERLOCK_BWRAP="/nowhere")
    chat.sees("ask mode")
    chat.press("set it")
    chat.asks("> set it")
    chat.press(SHIFT_TAB)
    chat.sees("every command asks")
    chat.asks("> set it")
    chat.press("\r")
    chat.asks("Approve?")
    chat.enter("/mode edits", "has a draft that is not applied")
    chat.sees("draft mode · waiting")
    assert shop.read("a.conf") == OLD


def test_a_switch_in_mid_run_is_told_to_the_model_and_outlasts_the_flag(shop, terminal):
    shop.model.will(calls(shell("true")), calls(edit("a.conf")), say("A plan."))
    chat = terminal("go", "--approve", "edits")
    chat.asks("Approve?")
    chat.enter("/mode plan", "read-only")
    chat.enter("y", "Run completed")
    assert shop.read("a.conf") == OLD
    assert "You are in plan mode" in shop.model.heard()


@needs_overlays
def test_a_plan_is_carried_out_in_the_default_draft_which_is_approved_after_a_stop(shop, terminal):
    shop.without_settings()
    shop.model.will(say("1. Set it."), calls(edit("a.conf")), Held(say("Too late.")))
    chat = terminal()
    chat.sees("draft mode · idle")
    chat.enter("/mode plan", "read-only")
    chat.press("set the timeout\r")
    chat.asks("Carry out the plan?")
    chat.press("y\r")
    chat.until(lambda: len(shop.model.requests) == 3)
    chat.press("\x1b")
    chat.sees("/review puts it up")
    chat.press("/review\r")
    chat.asks("Approve?")
    chat.enter("y", "Run completed")
    assert shop.read("a.conf") == NEW
    assert len(shop.model.requests) == 3


@needs_overlays
def test_the_models_test_command_is_kept_as_the_check_and_slash_check_changes_it(shop, terminal):
    shop.write("test.sh", "true\n")
    shop.model.will(calls(edit("a.conf"), shell("sh test.sh | tail")), say("Set."), say("Again."))
    chat = terminal("go", "--approve", "draft")
    chat.asks("Approve?")
    chat.enter("k", "The required check is “sh test.sh”")
    chat.enter("/check grep 30 a.conf", "The required check is “grep 30 a.conf”")
    chat.enter("n look again", "Required check passed: grep 30 a.conf")
    chat.asks("Check passed. Approve?")
    chat.enter("/check none", "has no required check")
