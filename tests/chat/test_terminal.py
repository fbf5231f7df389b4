"""Each test is one whole conversation, since each process has to load the graph."""

import signal
import termios

from kit import NEW, OLD, edit, gate, job_that_writes, shell, wait_until

from interlock import call, calls, say
from interlock.model.loopback import Failure, Held


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def latest(shop):
    return shop.cli("threads")[0]


def test_only_a_choice_typed_at_the_approval_approves_and_the_draft_is_kept(shop, terminal):
    first = Held(calls(edit("a.conf")))
    shop.model.will(first, calls(edit("b.conf")), say("Both set."))
    chat = terminal("set them")
    shop.model.wait_for_requests(1)
    chat.press("y")
    chat.asks("> y")
    first.release.set()
    chat.asks("Approve?")
    chat.sees("Your draft is kept: y")
    chat.press("\r")
    chat.enter(pasted("y"), "That was pasted")
    chat.enter(pasted("y\n"), "That was pasted")
    chat.enter("y\ry", "The approval still waits")
    chat.press("y\t")
    chat.sees("it will start the next run")
    chat.enter("/queue all", "withdrawn")
    assert shop.confs() == [OLD] * 3 and latest(shop)["pending"]

    chat.enter("y", "Approval needed")
    chat.asks("Approve?")
    assert shop.confs() == [NEW, OLD, OLD]
    shop.cli("approve", latest(shop)["pending"]["id"])
    chat.sees("Run completed")
    chat.asks("> y")
    assert shop.confs() == [NEW, NEW, OLD] and shop.model.count == 3
    chat.press("\x03")
    chat.sees("again to leave")
    chat.press("\x03")
    chat.ends()
    assert chat.text.endswith(f"interlock chat -c {latest(shop)['thread']}")


def test_an_approval_can_be_refused_edited_split_put_off_and_made_a_rule(shop, terminal):
    shop.model.will(
        calls(edit("a.conf")),
        calls(edit("a.conf", new="40")),
        calls(edit("b.conf"), edit("c.conf")),
        calls(shell("touch one")),
        calls(shell("touch one")),
        say("Finished."),
    )
    chat = terminal("go", EDITOR="sed -i s/40/45/")
    chat.asks("Approve?")
    chat.enter("n too low", "+timeout=40")
    assert "too low" in shop.model.results()[0]
    chat.asks("Approve?")
    chat.enter("e", "Approval needed")
    chat.asks("Approve?")
    chat.enter("l", "Left pending")
    chat.press("/resume\r")
    chat.asks("Approve?")
    chat.enter("s", "Approve which?")
    chat.enter("7", "Nothing was decided")
    chat.enter("2", "$ touch one")
    chat.asks("Approve?")
    chat.enter("a", "Always allow which?")
    chat.enter("1", "Run completed")
    assert shop.confs() == ["timeout=45\n", OLD, NEW] and shop.exists("one")
    chat.enter("/allow", "1. touch one")
    chat.enter("/allow remove 1", "No command is always allowed")
    chat.enter("/grant net:a.invalid", "open: net:a.invalid")
    chat.enter("/grant remove net:a.invalid", "Nothing is granted")
    chat.enter("/diff", "+timeout=45")
    chat.enter("/undo", "Take this back: /redo")
    assert shop.confs() == [OLD] * 3
    chat.enter("/redo", "Restored: ")
    assert shop.read("c.conf") == NEW
    chat.press("\x04")
    chat.ends()


def test_a_stop_shows_its_receipt_and_review_and_loses_no_text(shop, terminal):
    shop.model.will(
        calls(shell(f"sed -i s/10/30/ a.conf b.conf; echo half-$((6*7)); {gate('1')}")),
        calls(shell(f"sed -i s/10/30/ c.conf; {gate('2')}")),
        say("Carried on."),
    )
    chat = terminal("go", "--approve", "all", size=(0, 0))
    chat.sees("│ half-42")
    chat.press("afterwards\t")
    chat.sees("1 message")
    chat.enter("\x04/ps", "A run is working")
    chat.press("\x1b")
    chat.asks("Review:")
    assert all(words in chat.text for words in ("confirmed gone", "Not delivered:", "+timeout=30"))
    chat.enter("/queue all", "withdrawn")
    chat.enter("c", "Revert which?")
    chat.enter("1", "Restored: a.conf.")
    assert shop.confs() == [OLD, NEW, OLD]

    chat.press("again\r")
    wait_until((shop.root / "at-2").exists)
    chat.press("\x03do it differently\r")
    chat.sees("Run completed")
    assert "do it differently" in shop.model.heard() and "afterwards" not in shop.model.heard()
    assert shop.confs() == [OLD, NEW, NEW]
    chat.press("/quit\r")
    chat.ends()


def test_each_control_has_its_one_meaning_while_the_agent_works(shop, terminal):
    shop.model.will(calls(shell(gate("1"))), calls(shell(gate("2"))), calls(shell(gate("3"))), say("One."), say("Two."))
    chat = terminal("go", "--approve", "all")
    wait_until((shop.root / "at-1").exists)
    chat.enter("steering-note", "it will reach the model in this run")
    chat.press("queued-note\t")
    chat.sees("2 messages")
    chat.enter("/stop c0nope", "no call")
    chat.enter("/stop too slow", "interrupted")
    wait_until((shop.root / "at-2").exists)
    assert "too slow" in shop.model.results()[0] and "steering-note" in shop.model.heard()
    chat.press("\x02")
    chat.sees("1 job")
    wait_until((shop.root / "at-3").exists)
    chat.enter("/pause", "will pause")
    shop.open_gate("3")
    chat.sees("/resume goes on")
    assert "queued-note" not in shop.model.heard()
    chat.press("/resume\r")
    chat.sees("Run completed", 2)
    assert "queued-note" in shop.model.heard()

    question = call("ask_user", question="Which colour?", options=["red", "blue"])
    shop.model.will(calls(question), calls(call("ask_user", question="Any name?", wait=False)), say("Meanwhile."))
    shop.open_gate("2")
    chat.asks("Answer:")
    chat.enter("2", "Run completed")
    assert "blue" in shop.model.results(-2)[-1]
    chat.sees("1 question")
    shop.model.will(say("Named."), Failure(400, "no such model"), say("Back."), say("A summary."))
    chat.enter("/answer Juniper", "Run completed")
    assert "Juniper" in shop.model.heard()
    chat.enter("/answer twice", "No question is open")
    chat.enter("/model other", "now other")
    chat.enter("more", "/resume tries again")
    chat.enter("/resume", "Run completed")
    assert shop.model.requests[-1]["model"] == "other"
    chat.enter("/compact", "Compacted")
    chat.enter("/status", "Model other")
    chat.enter("/new", "Continue: interlock chat -c")
    chat.press("/exit\r")
    chat.ends()
    shop.cli("status", chat.text.rpartition("Interlock")[2].split()[0], code=2)


def test_the_input_line_takes_early_wide_long_and_pasted_text_whole(shop, terminal):
    shop.write("docs/guide.md", "")
    answer = "**北京** [site](http://x.test/a) \x1b]0;owned\x07 &#27;[2J List<int>"
    shop.model.will(say(answer), *(say("Noted.") for _ in range(4)))
    chat = terminal(ahead="首都是哪里\r", cold=True)
    chat.sees("Run completed")
    assert "首都是哪里" in shop.model.heard() and "北京 site (http://x.test/a)" in chat.text
    assert "List<int>" in chat.text and b"\x1b]0" not in chat.raw and b"\x1b[2J" not in chat.raw
    chat.resize(24, 40)
    huge = "\n".join(f"line\t{number} 宽" for number in range(30_000))
    chat.press(pasted(huge))
    chat.asks("> [paste 1: 30,000 lines]")
    chat.enter("", "Run completed")
    assert shop.model.requests[-1]["messages"][-1]["content"] == huge
    chat.enter("/new", "Interlock")
    chat.enter("one\r\ttwo\r/three", "Run completed")
    assert shop.model.heard() == "one\n\ttwo\n/three"
    for keys, line in [("see do", "> see do"), ("\t", "> see docs/"), ("\t", "> see docs/guide.md"), ("\x1b\r", "")]:
        chat.press(keys)
        chat.asks(line)
    chat.enter("please", "Run completed")
    assert shop.model.heard().endswith("see docs/guide.md\nplease")
    chat.enter("/stauts", "Did you mean /status?")
    chat.enter("/he\t", "Ctrl+B")
    chat.enter(pasted("x" * 2_000_001), "longer than")
    chat.asks("> [paste 1: 2,000,001 characters]")
    chat.press("\x15never sent")
    chat.asks("> never sent")
    chat.child.send_signal(signal.SIGTERM)
    chat.ends()

    chat = terminal()
    chat.sees("idle")
    chat.press("\x1b[A")
    chat.asks("> never sent")
    shop.cli("delete", chat.text.split()[1])
    chat.ends()
    assert "deleting this thread" in chat.text


def test_a_closed_terminal_leaves_the_request_for_a_later_chat_even_a_dumb_one(shop, terminal):
    shop.model.will(say("First answer."), calls(edit("a.conf")), calls(shell(f"trap '' HUP; {gate()}")))
    chat = terminal("first task", NO_COLOR="1")
    chat.sees("Run completed")
    chat.press("second task\r")
    chat.asks("Approve?")
    assert not any(f"{code}m".encode() in chat.raw for code in range(31, 37))
    chat.hang_up()
    assert chat.child.wait(30) == 0 and latest(shop)["run"]["state"] == "waiting"

    chat = terminal("-c", "last", ahead="y\r", TERM="dumb")
    chat.asks("Approve?")
    chat.sees("decided nothing")
    assert all(words in chat.text for words in ("> first task", "First answer.", "+timeout=30"))
    assert shop.read("a.conf") == OLD
    chat.enter("y", "Approval needed")
    chat.asks("Approve?")
    chat.press("y\r")
    wait_until((shop.root / "at-gate").exists)
    chat.child.send_signal(signal.SIGTERM)
    chat.ends(4)
    assert b"\x1b" not in chat.raw and "confirmed gone" in chat.text
    assert latest(shop)["run"]["cause"]["code"] == "shutdown"


def test_a_terminal_that_has_stalled_holds_up_no_stop_and_approves_nothing_unseen(shop, terminal):
    first = Held(calls(edit("a.conf")))
    shop.model.will(first)
    chat = terminal("go")
    shop.model.wait_for_requests(1)
    chat.sees("running")
    chat.flow(termios.TCOOFF)
    first.release.set()
    wait_until(lambda: latest(shop)["pending"])
    chat.press("y\r/model other\r")
    wait_until(lambda: latest(shop)["model"] == "other")
    assert shop.cli("cancel")["run"]["state"] == "cancelled" and shop.read("a.conf") == OLD
    chat.flow(termios.TCOON)
    chat.sees("Run cancelled")
    chat.press("\x04")
    chat.ends()


def test_rewind_picks_and_previews_and_undo_asks_before_an_earlier_run(shop, terminal):
    shop.model.will(*job_that_writes(shop, "touch x", edit("a.conf")))
    chat = terminal("task-a", "--approve", "all")
    chat.sees("Run completed")
    shop.model.will(calls(edit("b.conf")), say("Set b."))
    chat.enter("task-b", "Run completed")
    chat.enter("/rewind", "which run?")
    chat.enter("2", "Rewind?")
    assert "Would restore:" in chat.text and shop.confs() == [NEW, NEW, OLD]
    chat.enter("y", "Take this back: /redo")
    assert shop.confs() == [NEW, OLD, OLD]
    assert chat.text.count("Restored:") == 1

    chat.enter("/undo", "Undo that run?")
    shop.model.will(say("Only talk."))
    chat.enter("yes, but tell me first", "Run completed")
    assert shop.read("a.conf") == NEW and "task-b" not in shop.model.heard()
    chat.enter("/undo", "Undo that run?")
    chat.enter("y", "Revert this one too?")
    chat.press("y\r")
    wait_until(lambda: not shop.exists("x"))
    assert shop.read("a.conf") == OLD
