import io
import subprocess
from dataclasses import replace

from kit import NEW, edit

from interlock import call, calls, say
from interlock.domain.plain import seconds_of, stamp
from interlock.ui.terminal.attention import LONG_RUN_S, Attention
from interlock.ui.terminal.screen import Screen


async def two_threads(shop):
    """`old-fix` waits for an approval, behind `old-news`, which is complete."""
    shop.model.will(calls(edit("a.conf")), say("Hello."))
    async with shop.harness() as harness:
        waiting = await harness.run("set the timeout", thread="old-fix")
        await harness.run("say hello", thread="old-news")
    return waiting.pending.id


async def test_a_new_chat_names_what_waits_and_its_picker_opens_it(shop, terminal):
    request = await two_threads(shop)
    shop.model.will(say("Set."))
    chat = terminal(command=())
    chat.sees("Waiting for you in this folder")
    chat.sees("approval set the timeout")
    chat.enter("/threads", "Open which thread?")
    assert b"\a" not in chat.raw
    chat.press("1\r")
    chat.asks("Approve?")
    assert chat.raw.count(b"\a") == 1
    assert chat.title == "approval needed · set the timeout · Interlock"
    chat.enter("y", "Run completed")
    assert shop.read("a.conf") == NEW
    assert request not in chat.text
    chat.enter("/undo", "/redo")
    chat.press("\x04")
    chat.ends()
    assert chat.raw.count(b"\x1b[22;2t") == chat.raw.count(b"\x1b[23;2t") == 1

    chat = terminal("-c", command=())
    chat.sees("Undone since: a.conf")
    chat = terminal("--pick", command=())
    chat.asks("Open which thread?")
    chat.press("\x1b")
    chat.asks(">")


async def test_resume_and_a_unique_prefix_find_a_thread_but_delete_takes_no_prefix(shop):
    request = await two_threads(shop)
    assert shop.cli("resume", code=3)["pending"]["id"] == request
    assert shop.cli("status", "old-f")["thread"] == "old-fix"
    assert "old-news, old-fix" in shop.cli("cancel", "old", code=2)["error"]
    assert "no thread" in shop.cli("delete", "old-f", code=2)["error"]
    assert "no thread" in shop.cli("chat", "--thread", "old-f", code=2)["error"]
    assert "set the timeout" in shop.text("threads", "--limit", "1").partition("still waiting")[2]
    asking = {"_INTERLOCK_COMPLETE": "complete_bash", "COMP_WORDS": "interlock status old-n", "COMP_CWORD": "2"}
    assert shop.finish(shop.spawn(env=shop.env | asking)).split() == ["old-news"]
    asking["COMP_WORDS"] = "interlock -c old-n"
    assert shop.finish(shop.spawn(env=shop.env | asking)).split() == ["old-news"]
    asking = {"_INTERLOCK_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": "interlock -c old-n"}
    assert "old-news" in shop.finish(shop.spawn(env=shop.env | asking))


def test_a_task_with_a_space_opens_the_chat_and_a_mistyped_command_does_not(shop):
    shop.model.will(say("First."), say("Second."))
    assert "interlock chat TASK" in shop.text("stauts", code=2)
    first = shop.cli("fix the bug")
    second = shop.finish(shop.spawn("-c", "--json", stdin=subprocess.PIPE), send=b"and the docs\n")
    assert (second["thread"], second["title"]) == (first["thread"], "fix the bug")
    assert second["run"]["task"] == "and the docs"


async def test_a_task_under_a_name_from_another_folder_is_refused_on_a_terminal(shop, terminal):
    await two_threads(shop)
    for command in ("run", "chat"):
        screen = terminal("go on", "--thread", "old-news", command=(command,), cwd=shop.root / "user")
        screen.ends(2)
        screen.sees("not in this folder, so nothing was started")
    assert shop.model.count == 2


def test_an_option_is_picked_by_its_number(shop):
    shop.model.will(calls(call("ask_user", question="Which?", options=["red", "blue"])), say("Blue it is."))
    question = shop.cli("run", "paint it", code=3)["pending"]["id"]
    assert "from 1 to 2" in shop.cli("answer", question, "--option", "0", code=2)["error"]
    assert "not both" in shop.cli("answer", question, "red", "--option", "1", code=2)["error"]
    assert shop.cli("answer", question, "--option", "2")["questions"][0]["answer"] == "blue"


async def test_only_the_end_of_a_long_run_rings(shop):
    class Tty(io.StringIO):
        def isatty(self):
            return True

    shop.model.will(say("Done."))
    async with shop.harness() as harness:
        done = await harness.run("go")
    for took_s, rings in ((1, 0), (LONG_RUN_S + 1, 1)):
        screen = Screen(tty := Tty())
        screen.takes_escapes = True
        attention = Attention(screen)
        ended = replace(done, run=replace(done.run, ended_at=stamp(seconds_of(done.run.started_at) + took_s)))
        running = replace(done, run=replace(done.run, state=type(done.run.state).RUNNING, ended_at=None))
        for status in (running, ended, ended):
            attention.follow(status)
        assert tty.getvalue().count("\a") == rings
