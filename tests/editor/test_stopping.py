import json
import os
import subprocess

import pytest
from acp import RequestError
from kit import NEW, OLD, edit, effects, gate, is_alive, shell, until, wait_until

from interlock import call, calls, say

SLEEPER = "sleep 60 & echo $! > ../pid.new; mv ../pid.new ../pid; wait"
RUN_A = f"echo partial-$((6*7)); sed -i s/10/30/ a.conf b.conf; touch $'odd\\xff'; {SLEEPER}; sed -i s/10/30/ c.conf"


def sleeper(shop):
    return (shop.root / "pid").exists() and int((shop.root / "pid").read_text())


async def test_run_a_is_cancelled_confirmed_reported_and_then_reviewed(shop, editor, harness):
    await editor.start("--approve", "all")
    await editor.new()
    shop.model.will(calls(shell(RUN_A), shell("touch next-step")))
    answer = editor.prompt("raise the timeouts")
    pid = await until(lambda: sleeper(shop))
    await until(lambda: editor.has_heard("partial-42"), "the output so far")
    await editor.agent.cancel(session_id=editor.session)
    assert await answer == "cancelled"
    assert not is_alive(pid) and shop.confs() == [NEW, NEW, OLD] and not shop.exists("next-step")
    assert [(one["status"], one["rawOutput"]["state"]) for one in editor.calls()] == [
        *(("failed", "cancelled"), ("failed", "skipped"))
    ]
    for words in ("confirmed gone", "`a.conf`: modified, undecided", "`b.conf`", "`odd", "/revert"):
        assert words in editor.said()

    await editor.prompt("/diff")
    assert editor.said().count("+timeout=30") == 2
    await editor.prompt("/revert a.conf")
    assert shop.confs() == [OLD, NEW, OLD] and "`a.conf`: modified, restored" in editor.said()
    assert effects(await harness.status(editor.session))["b.conf"] == "kept" and shop.model.count == 1

    shop.model.will(calls(edit("c.conf"), shell(gate())))
    answer = editor.prompt("now c")
    await shop.at_gate()
    await harness.cancel(editor.session, reason="from the terminal")
    assert await answer == "cancelled" and "from the terminal" in editor.said()
    await editor.prompt("/keep")
    assert effects(await harness.status(editor.session)) == {"c.conf": "kept"}


async def test_a_stop_that_is_not_confirmed_is_not_called_cancelled(shop, editor, harness):
    tools = shop.root / "stubborn.py"
    tools.write_text(
        "import subprocess, time, pathlib\nfrom interlock import tool\n\n@tool\ndef stubborn() -> str:\n"
        "    'Cannot be stopped.'\n    pathlib.Path('at-gate').touch()\n    for _ in range(3000):\n"
        "        if pathlib.Path('gate').exists():\n            break\n        time.sleep(0.02)\n    return 'late'\n"
    )
    await editor.start("--approve", "all", "--tools", str(tools), env=shop.env | {"INTERLOCK_GRACE_S": "0.1"})
    await editor.new()
    shop.model.will(calls(call("stubborn")), say("Back."))
    answer = editor.prompt("go")
    await shop.at_gate()
    await editor.agent.cancel(session_id=editor.session)
    with pytest.raises(RequestError, match=r"not confirmed.*stubborn"):
        await answer
    assert "NOT confirmed" in editor.said() and "cancelled" not in editor.said()
    assert [one["status"] for one in editor.calls()] == ["in_progress"]
    with pytest.raises(RequestError, match="still stopping"):
        await editor.prompt("next")
    shop.open_gate()
    await until(lambda: editor.has_heard("Run cancelled"))
    assert await editor.prompt("next") == "end_turn"


async def test_leaving_stops_jobs_and_keeps_a_waiting_request_pending(shop, editor, harness):
    await editor.start()
    await editor.new()
    shop.model.will(calls(shell(SLEEPER, background=True)), say("Started."), calls(edit("a.conf")))
    answer = editor.prompt("start it")
    await editor.choose("allow_once")
    assert await answer == "end_turn"
    pid = await until(lambda: sleeper(shop))
    answer = editor.prompt("raise a")
    await editor.permission()
    assert is_alive(pid)
    editor.process.terminate()
    assert await answer == "end_turn" and await editor.process.wait() == 0
    status = await harness.status(editor.session)
    assert (status.run.state, status.pending.kind, status.owned) == ("waiting", "approval", False)
    assert not is_alive(pid) and shop.read("a.conf") == OLD


@pytest.mark.parametrize("how", ["end of input", "broken pipe", "SIGTERM"])
async def test_an_editor_that_stops_reading_and_goes_away_in_mid_run_leaves_no_process(shop, harness, how):
    def request(method, **params):
        message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        os.write(child.stdin.fileno(), json.dumps(message).encode() + b"\n")

    shop.model.will(calls(shell(SLEEPER), text="more than a pipe holds " * 5000))
    child = shop.spawn("acp", "--approve", "all", stdin=subprocess.PIPE, cold=how == "SIGTERM")
    request("session/new", cwd=str(shop.ws), mcpServers=[])
    thread = json.loads(child.stdout.readline())["result"]["sessionId"]
    request("session/prompt", sessionId=thread, prompt=[{"type": "text", "text": "work"}])
    pid = wait_until(lambda: sleeper(shop))
    {"end of input": child.stdin.close, "broken pipe": child.stdout.close, "SIGTERM": child.terminate}[how]()
    assert (child.wait(60), child.stderr.read()) == (0, b"")
    status = await harness.status(thread)
    assert (status.run.state, status.run.cause.code) == ("cancelled", "shutdown")
    assert status.receipt.stop_confirmed_at and not is_alive(pid)


def test_it_answers_on_a_terminal_and_ends_with_its_input(shop):
    ours, theirs = os.openpty()
    child = shop.spawn("acp", stdin=theirs)
    os.close(theirs)
    with open(ours, "wb", buffering=0) as terminal:
        terminal.write(b'{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}\n')
        assert json.loads(child.stdout.readline())["result"]["agentInfo"]["name"] == "interlock"
        terminal.write(b"\x04")
        assert child.wait(60) == 0
