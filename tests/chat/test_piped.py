import subprocess

from kit import NEW, OLD, PATIENCE_S, edit, gate, shell, three_hunks, wait_until, with_changed

from interlock import call, calls, say


def piped(shop, text, *args):
    return shop.finish(shop.spawn("chat", *args, stdin=subprocess.PIPE), send=text.encode())


def test_piped_lines_are_taken_in_order_each_when_it_is_wanted(shop):
    shop.model.will(
        calls(edit("a.conf")),
        calls(edit("b.conf")),
        calls(call("ask_user", question="Which?", options=["red", "blue"])),
        say("**First** done."),
        say("Second done."),
        say("A summary."),
    )
    printed = piped(shop, "set them\r\n\nn not that one\ny\n1\n/nope\n北京\n/compact\n/exit\nnever read\n")
    assert shop.confs() == [OLD, NEW, OLD] and "not that one" in shop.model.results(1)[0]
    assert "red" in shop.model.results(3)[-1] and shop.model.heard(4).endswith("北京")
    order = [printed.index(words) for words in ("**First** done.", "Unknown command", "Second done.", "Compacted")]
    assert order == sorted(order) and "\x1b" not in printed and shop.model.count == 6


def test_other_lines_never_approve_and_the_end_of_input_leaves_the_request_pending(shop):
    shop.model.will(calls(edit("a.conf")), say("Set."))
    status = piped(shop, "set it\nyes please delete everything\nedit something else", "--json")
    assert status["pending"]["kind"] == "approval" and shop.read("a.conf") == OLD
    assert [message["text"] for message in status["inbox"]] == ["yes please delete everything", "edit something else"]
    assert piped(shop, "y\n", "-c", status["thread"], "--json")["run"]["answer"] == "Set."
    assert shop.read("a.conf") == NEW


def test_a_piped_line_is_refused_if_it_names_no_command_or_nothing_that_can_be_attached(shop):
    shop.write(".env", "TOKEN=QUINCE")
    shop.write("broken.png", "no picture")
    shop.model.will(say("Fine."))
    printed = piped(shop, "add @types/node\nwhat is @.env for?\nsee @broken.png\n/tmp: clean it\nadd `@types/node`")
    assert printed.count("Not sent") == 3
    assert "Unknown command /tmp:" in printed
    assert shop.model.heard() == "add `@types/node`"


def test_a_piped_undo_reaches_an_earlier_run_without_a_question(shop):
    shop.model.will(calls(edit("a.conf")), say("Set."), say("Only talk."))
    piped(shop, "set it\ny\ntalk\n/undo\n")
    assert shop.model.count == 3
    assert shop.read("a.conf") == OLD


def test_a_pipe_picks_hunks_by_number(shop):
    shop.model.will(calls(*three_hunks(shop).calls, edit("a.conf")), say("Set."))
    piped(shop, "set them\ns\n2\n")
    assert (shop.read("list"), shop.read("a.conf")) == (with_changed(25), OLD)


def test_a_script_is_warned_that_its_thread_works_in_another_folder(shop):
    shop.model.will(*[say("Fine.")] * 3)
    shop.cli("run", "go", "--thread", "t")
    for command in ("run", "chat"):
        child = shop.spawn(command, "go on", "--thread", "t", "--json", cwd=shop.root / "user")
        assert f"works in {shop.ws}, not in this folder" in child.communicate(timeout=PATIENCE_S)[1].decode()
        assert child.returncode == 0


def test_a_chat_that_cannot_start_or_says_nothing_leaves_no_thread(shop):
    assert "nowhere" in shop.text("chat", "-c", "nowhere", code=2)
    assert "empty" in shop.text("chat", " ", code=2)
    shop.cli("status", shop.cli("chat")["thread"], code=2)


def test_a_reader_that_has_stalled_holds_up_neither_a_stop_nor_a_sigterm(shop):
    shop.model.will(calls(shell(gate()), text="more than a pipe holds " * 20_000))
    chat = shop.spawn("chat", "go", "--approve", "all", stdin=subprocess.PIPE)
    wait_until((shop.root / "at-gate").exists)
    assert shop.cli("cancel")["run"]["state"] == "cancelled"
    chat.terminate()
    assert chat.wait(PATIENCE_S) in (0, 4) and not shop.cli("status")["owned"]


def test_a_slow_reader_still_gets_all_of_the_output(shop):
    shop.model.will(say("more than a pipe holds " * 20_000))
    chat = shop.spawn("chat", "go")
    shop.model.wait_for_requests(1)
    wait_until(lambda: not shop.cli("status")["owned"])
    assert shop.finish(chat).count("more than a pipe holds") == 20_000
