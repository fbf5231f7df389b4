import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from kit import KEY, is_alive, shell, wait_until
from PIL import Image

from interlock import call, calls, say
from interlock.ui.terminal.chat import project_commands
from interlock.ui.terminal.chat.mentions import attachments
from interlock.workspace.paths import Bounds


def piped(shop, text, *args):
    return shop.finish(shop.spawn("chat", *args, stdin=subprocess.PIPE), send=text.encode())


def test_a_command_of_your_own_needs_no_model_and_one_that_hangs_is_stopped(shop, terminal):
    chat = terminal()
    chat.sees("idle")
    chat.enter("!seq 100; echo key=$OPENAI_API_KEY.; exit 3", "Exit status 3")
    assert "key=." in chat.text
    assert "\n50\n" not in chat.text
    chat.press("\x0f")
    chat.until(lambda: "\n50\n" in chat.text)
    chat.press("!echo $$ > pid.new; mv pid.new pid; sleep 100\r")
    wait_until(lambda: shop.exists("pid"))
    chat.press("\x1b[Zhalf typed")  # Shift+Tab waits for the command, and Esc must not wait behind it
    chat.asks("> half typed")
    chat.press("\x1b")
    chat.sees("Stopped.")
    chat.asks("> half typed")
    assert not is_alive(int(shop.read("pid")))
    shop.env["INTERLOCK_FOREGROUND_S"] = "0.2"
    assert "Stopped after 0.2 s" in piped(shop, "!sleep 100\n")
    assert shop.model.count == 0


def test_a_path_is_completed_and_attached_and_a_bad_one_keeps_the_message(shop, terminal):
    shop.write("docs/user guide.md", "the guide's text")
    Image.new("RGB", (4, 4)).save(shop.ws / "shot.png")
    shop.model.will(say("Seen."))
    chat = terminal()
    chat.sees("idle")
    chat.enter("see @gone.txt", "there is no @gone.txt")
    chat.asks("> see @gone.txt")
    chat.press("\x15@sho\t")  # before the list of paths has appeared
    chat.asks("> @shot.png")
    chat.press("\x15ask @alice about @shot.png, and @dusgd")
    chat.sees("docs/user guide.md")
    chat.press("\t")
    chat.asks('> ask @alice about @shot.png, and @"docs/user guide.md"')
    chat.enter("", "Run completed")
    sent = json.dumps(shop.model.requests[0]["messages"][-1])
    assert "the guide's text" in sent
    assert "data:image/png" in sent
    assert "the guide's text" not in shop.cli("status")["run"]["task"]


def test_an_image_goes_with_a_follow_up_and_is_refused_as_an_answer_a_reason_or_a_steer(shop, terminal):
    Image.new("RGB", (4, 4)).save(shop.ws / "shot.png")
    shop.model.will(say("Hello."), calls(call("ask_user", question="Which?")), calls(shell("true")), say("Done."))
    chat = terminal("say hello")
    chat.sees("Run completed")
    chat.enter("now see @shot.png", "Attached: shot.png")
    chat.asks("Answer:")
    assert "data:image/png" in json.dumps(shop.model.requests[1]["messages"][-1])
    for text in ("as in @shot.png", "/answer @shot.png."):
        chat.enter(f"\x15{text}", "Not sent, since an image")
        chat.asks(f"Answer: {text}")
    chat.press("\x15red\r")
    chat.asks("Approve?")
    for text in ("n see @shot.png", "also @shot.png"):
        chat.enter(f"\x15{text}", "Not sent, since an image")
        chat.asks(f"Approve? {text}")
    status = shop.cli("status")
    assert (status["pending"]["kind"], status["inbox"], status["questions"][0]["answer"]) == ("approval", [], "red")


@pytest.mark.parametrize(
    ("name", "data", "why"),
    [(".env", b"A=1", "secrets"), ("big.txt", b"x" * 200_001, "200 KB"), ("a.bin", b"\0\1\2", "neither text")],
    ids=["secret", "huge", "binary"],
)
def test_a_file_that_should_not_be_sent_is_not_attached(shop, name, data, why):
    (shop.ws / name).write_bytes(data)
    (shop.ws / "link").symlink_to(name)
    for path in (name, "link"):
        attached = attachments(Bounds(shop.ws, shop.home), f"read @{path}", strict=True)
        assert why in attached.problems[0]
        assert not attached.text


@pytest.mark.parametrize(
    ("text", "why"),
    [("---\n- a\n---\nGo", "needs lines"), ("---\na: b\nGo", "no closing"), (" ", "no text"), ("\0", "not text")],
)
def test_a_broken_command_file_is_named(shop, text, why):
    shop.write(".claude/commands/x.md", text)
    assert re.search(f"commands/x.md.*{why}", str(project_commands.find(Bounds(shop.ws, shop.home))["/x"]))


def test_the_projects_commands_and_the_reporting_commands(shop):
    shop.write(".agents/commands/fix.md", "---\ndescription: Mend one\nargument-hint: [a] [b]\n---\nFix $1: $ARGUMENTS")
    shop.write(".claude/commands/fix.md", "Never used")
    shop.write(".claude/commands/git/push.md", "Push it")
    shop.write(".claude/skills/cost/SKILL.md", "---\ndescription: Prices it\n---\nGo")
    shop.write("servers.json", json.dumps({"mcpServers": {"files": {"command": "true", "args": ["hush"]}}}))
    shop.model.will(calls(shell("seq 9000")), say("Fixed."), say("Pushed."), say("Written."))
    lines = "/help\n/prompts:fix 7 now\n/output\n/git:push hard\n/init\n/cost\n/mcp\n/export t.md\n/export a.conf\n"
    printed = piped(shop, lines, "--approve", "all")
    assert "Prices it" in printed
    assert "Your file of that name is /my:cost." in printed
    for words in ("Mend one", "\n4500\n", "3 runs, 4 model requests", "No MCP server", "a.conf was not written"):
        assert words in printed
    assert all(words in shop.model.heard() for words in ("Fix 7: 7 now", "Push it\n\nhard", "AGENTS.md"))
    assert shop.read("t.md").startswith("# Fix 7: 7 now")
    assert "Pushed." in shop.read("t.md")
    listed = piped(shop, "/mcp\n", "--mcp-config", "servers.json")
    assert "files  true" in listed
    assert "hush" not in listed
    command = next(event["call"] for event in shop.cli("log") if event.get("tool") == "shell")
    assert "\n4500\n" in shop.text("output", command)


@pytest.mark.system
def test_mcp_shows_how_each_server_stands_and_its_tools(shop):
    script = str(Path(__file__).parents[1] / "tools" / "sdk_server.py")
    servers = {"near": {"command": sys.executable, "args": [script], "allow": ["die"]}, "gone": {"command": "false"}}
    shop.write("servers.json", json.dumps({"mcpServers": servers}))
    shop.model.will(say("Hello."), calls(call("near__die")), say("It died."))
    printed = piped(shop, "/mcp\nhello\n/mcp\nend it\n/mcp\n", "--mcp-config", "servers.json")
    _, before, running, after = printed.split("> /mcp")
    assert before.count("not connected yet") == 2
    for words in ("connected, 5 tools", "near__add", "Run unasked: near__die", "gone  false  did not start"):
        assert words in running
    assert "disconnected" in after


def test_the_first_launch_saves_a_model_and_never_a_key(shop, terminal):
    config = shop.home / "config.toml"
    shop.home.mkdir(mode=0o700)
    config.write_text("[extra_body]\nseed = 1\n")
    del shop.env["INTERLOCK_MODEL"], shop.env["INTERLOCK_CONFIG"]
    shop.model.will(say("Hello."))
    chat = terminal("say hello", command=())
    chat.sees("A number")
    chat.enter("3", "Its address")
    chat.enter(f"{shop.model.url}?api_key=quince", "Its address")
    chat.enter(f"{shop.model.url}/{KEY}", "Its address")
    chat.enter("", "The model")
    chat.enter(KEY, "The model")
    chat.enter("small", "Hello.")
    assert tomllib.loads(config.read_text()) == {
        "model": "small",
        "base_url": shop.model.url,
        "extra_body": {"seed": 1},
    }
    assert shop.model.requests[0]["model"] == "small"
