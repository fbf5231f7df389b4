from kit import OLD, edit, gate, shell, wait_until

from interlock import calls, say


def test_a_correction_is_offered_as_the_rejection_and_esc_goes_back_one_step(shop, terminal):
    shop.model.will(calls(shell("touch one")), say("Understood."))
    chat = terminal("go")
    chat.asks("Approve?")
    chat.enter("a", "Always allow which?")
    chat.sees("Esc goes back")
    chat.press("\x1b")
    chat.asks("Approve?")
    assert shop.cli("status")["run"]["state"] == "waiting"
    chat.press("call it two instead\r")
    chat.asks("Reject, with that as the reason?")
    chat.enter("y", "Run completed")
    assert not shop.exists("one")
    assert "call it two instead" in shop.model.results()[0]
    assert "call it two instead" not in shop.model.heard().replace(shop.model.results()[0], "")


def test_a_driving_command_offers_a_correction_and_erases_whole_characters(shop, terminal):
    shop.model.will(calls(shell("touch one")), calls(edit("a.conf")), say("Understood."))
    screen = terminal("go", command=("run",), size=(24, 140))
    screen.sees("Approve?")
    assert b"\a" in screen.raw
    screen.enter("a", "Always allow which?")
    screen.press("\x1b")
    screen.sees("Approve?", 2)
    screen.enter("call it two", "as the reason?")
    screen.enter("y", "Approve?")
    assert "call it two" in shop.model.results()[0]
    screen.enter("n", "Why?")
    screen.press("太高了\x7f\x7f低")
    screen.until(lambda: screen.line.endswith(": 太低"))
    screen.press("\r")
    screen.ends()
    assert "太低" in shop.model.results()[-1]
    assert shop.read("a.conf") == OLD


def test_a_commands_prompt_takes_no_pasted_choice_and_ctrl_c_there_stops_the_run(shop, terminal):
    shop.model.will(calls(edit("a.conf")))
    screen = terminal("go", command=("run",))
    screen.sees("Approve?")
    screen.enter("\x1b[200~y\x1b[201~", "That was pasted")
    screen.sees("Approve?", 2)
    screen.press("\x03")
    screen.ends(4)
    assert shop.read("a.conf") == OLD


def test_a_commands_prompt_is_whole_on_a_narrow_dumb_terminal(shop, terminal):
    shop.model.will(calls(edit("a.conf")), say("Understood."))
    screen = terminal("go", command=("run",), size=(24, 40), TERM="dumb")
    screen.sees("Approve? [y]es")
    screen.asks(">")
    screen.enter("n too low", "Run completed")
    screen.ends()
    assert "> n too low" in screen.text
    assert b"\x1b" not in screen.raw


def test_a_late_interruption_keeps_its_reason_and_queued_tasks_outlive_a_stop(shop, terminal):
    shop.model.will(calls(shell(gate("1"))), calls(shell(gate("2"))), say("Tests run."), say("Docs written."))
    chat = terminal("go", "--approve", "all")
    wait_until((shop.root / "at-1").exists)
    chat.press("/stop wrong folder")
    chat.asks("> /stop wrong folder")
    shop.open_gate("1")
    wait_until((shop.root / "at-2").exists)
    chat.enter("", "nothing was stopped")
    chat.asks("> wrong folder")
    assert shop.cli("ps")[0]["state"] == "running"

    chat.press("\x15write the docs\t")
    chat.sees("1 message")
    chat.press("run the tests\t")
    chat.sees("2 messages")
    chat.press("\x1b")
    chat.sees("/queue start")
    chat.enter("/queue start 9", "from 1 to 2")
    chat.press("/queue edit 1\r")
    chat.until(lambda: chat.line.endswith("write the docs"))
    chat.enter(" well", "write the docs well")
    chat.press("/queue start 2\r")
    chat.sees("Tests run.")
    first = shop.cli("status")["inbox"][0]
    assert (first["mode"], first["text"]) == ("queue", "write the docs well")
    assert shop.cli("runs")[1]["task"] == "run the tests"


def test_a_refused_message_comes_back_as_typed_and_can_be_corrected(shop, terminal):
    shop.model.will(say("Seen."))
    chat = terminal()
    chat.sees("idle")
    chat.press("see @gone.txt\x1b\rand this")
    chat.asks("  and this")
    for _ in range(2):  # it has not become a paste, in which a missing path is only a word
        chat.enter("", "there is no @gone.txt")
        chat.asks("  and this")
    chat.press("\x03")
    chat.asks(">")
    chat.press(f"\x1b[200~{'word ' * 300}\x1b[201~@a.con")
    chat.asks("> [paste 1: 1,500 characters]@a.con")
    chat.enter("", "there is no @a.con")
    chat.until(lambda: chat.line.endswith("word @a.con"))
    chat.press("f ")
    chat.until(lambda: chat.line.endswith("word @a.conf"))
    chat.enter("", "Seen.")
    assert f"{'word ' * 300}@a.conf" in shop.model.heard() and OLD in shop.model.heard()


def test_a_huge_paste_comes_back_as_its_label_in_front_of_what_was_typed_since(shop, terminal):
    shop.model.will(say("Seen."))
    chat = terminal()
    chat.sees("idle")
    chat.press(f"!{gate()}\r")
    wait_until((shop.root / "at-gate").exists)
    chat.press(f"\x1b[200~{'x' * 30_000}\x1b[201~ @gone.txt")
    chat.asks("> [paste 1: 30,000 characters] @gone.txt")
    chat.press("\r")
    chat.asks(">")
    chat.press("next")
    chat.asks("> next")
    shop.open_gate()
    chat.asks("> [paste 1: 30,000 characters] @gone.txt next")
    chat.press("\x17\x17")
    chat.asks("> [paste 1: 30,000 characters]")
    chat.enter("", "Seen.")
    assert "x" * 30_000 in shop.model.heard()


def test_a_steer_begun_in_one_run_comes_back_and_does_not_go_to_the_next(shop, terminal):
    shop.model.will(calls(shell(gate())), say("One."), calls(shell(gate("next"))))
    chat = terminal("go", "--approve", "all")
    wait_until((shop.root / "at-gate").exists)
    chat.press("second\t")
    chat.sees("1 message")
    chat.press("use 60")
    chat.asks("> use 60")
    shop.open_gate()
    wait_until((shop.root / "at-next").exists)
    chat.enter("", "is over")
    chat.asks("> use 60")
    assert [one["text"] for one in shop.cli("status")["inbox"]] == ["second"]


def test_a_queued_message_is_edited_and_started_without_its_attachment_in_the_text(shop, terminal):
    shop.write("notes.md", "```\nquince\n```\nsee @b.conf\n")
    shop.model.will(calls(shell(gate())), say("Read."))
    chat = terminal("go", "--approve", "all")
    wait_until((shop.root / "at-gate").exists)
    for waiting in ("1 message", "2 messages"):
        chat.press("read @notes.md and @a.conf now\t")
        chat.sees(waiting)
    chat.press("\x1b")
    chat.sees("/queue start")
    chat.press("/queue edit 1\r")
    chat.until(lambda: chat.line.endswith("read @notes.md and @a.conf now"))
    chat.press("\r/queue drop 2\r/queue start\r")
    chat.sees("Read.")
    assert shop.cli("status")["run"]["task"] == "read @notes.md and @a.conf now"
    assert shop.model.heard().count("quince") == 1 and "file b.conf" not in shop.model.heard()
