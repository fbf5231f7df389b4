import base64
import io
import json
import runpy
import sys
import threading
from pathlib import Path

import httpx2
import pytest
from kit import NEW, OLD, PATIENCE_S, edit, effects, is_alive, states, until
from PIL import Image

from interlock import Operation, UsageError, call, calls, say, tool

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
TOOLS = EXAMPLES / "config_tools.py"
ConfigService = runpy.run_path(str(EXAMPLES / "config_service.py"))["ConfigService"]


class Hold:
    """Stops the service at one point for one setting, until the test lets it go."""

    def __init__(self, name):
        self.name, self.reached, self.released = name, threading.Event(), threading.Event()

    def __call__(self, name):
        if name == self.name:
            self.reached.set()
            self.released.wait(PATIENCE_S)


@pytest.fixture
def service(shop, monkeypatch):
    with ConfigService() as service:
        shop.env["CONFIG_SERVICE"] = service.url
        monkeypatch.setenv("CONFIG_SERVICE", service.url)
        yield service


@pytest.fixture
def hold():
    hold = Hold("b")
    yield hold
    hold.released.set()


@pytest.fixture
async def tooled(shop, service):
    async with shop.harness(approve="all", tool_files=[TOOLS]) as harness:
        yield harness


def set_all():
    return calls(*(call("set_timeout", name=name, seconds=30) for name in "abc"))


def remote_states(status):
    return [effect.state for effect in status.effects if effect.path is None]


async def test_a_tool_asks_unless_it_only_reads_and_nothing_is_sent_before(shop, service):
    shop.model.will(calls(call("get_timeouts"), call("set_timeout", name="a", seconds=30)))
    async with shop.harness(tool_files=[TOOLS]) as harness:
        assert states((await harness.run("go")).calls) == ["done", "proposed"]
        stopped = await harness.cancel()
    assert states(stopped.calls) == ["done", "skipped"] and not stopped.effects and not service.received


@pytest.mark.parametrize("crash", [False, True], ids=["cancel", "crash"])
@pytest.mark.parametrize(("point", "b"), [("before_applying", 10), ("before_replying", 30)])
async def test_an_operation_is_applied_at_most_once_and_what_became_of_it_is_looked_up(
    shop, service, harness, hold, crash, point, b
):
    setattr(service, point, hold)
    shop.model.will(set_all(), say("I see."))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all", "--tools", str(TOOLS))
    await until(hold.reached.is_set)
    if crash:
        owner.kill()
        owner.wait()
    stopped = await (harness.resume("t") if crash else harness.cancel("t"))
    hold.released.set()
    assert (stopped.run.state, states(stopped.calls)) == ("cancelled", ["done", "cancelled", "skipped"])
    assert remote_states(stopped) == ["undecided"] * (2 if b == 30 else 1)
    assert service.values() == {"a": 30, "b": b, "c": 10} and len(service.received) == 2

    assert set(remote_states(await harness.review("t", revert_all=True))) == {"compensated"}
    assert service.values() == dict.fromkeys("abc", 10) and len(set(service.received)) == len(service.received)
    await harness.run("and?", thread="t")
    assert ("WAS applied" if b == 30 else "Nothing was changed") in shop.model.results()[1]


async def test_a_compensation_does_not_overwrite_a_later_change(shop, service, tooled):
    shop.model.will(set_all(), say("Done."))
    a, b, _ = (await tooled.run("go")).effects
    service.write("someone-else", "a", 45)
    reviewed = await tooled.review(revert=[a.id, b.id])
    assert (
        remote_states(reviewed) == ["conflict", "compensated", "kept"]
        and "changed since" in reviewed.revert.conflicts[a.id]
    )
    assert service.values() == {"a": 45, "b": 10, "c": 30}


async def test_a_compensation_with_no_reply_is_neither_called_done_nor_sent_again(shop):
    sent = []

    @tool
    def deploy() -> str:
        return "deployed"

    @deploy.on_compensate
    def roll_back(operation):
        sent.append(operation.id)
        raise TimeoutError("no reply")

    shop.model.will(calls(call("deploy")), say("Done."))
    async with shop.harness(approve="all", tools=[deploy]) as harness:
        (effect,) = (await harness.run("go")).effects
        for _ in range(2):
            reviewed = await harness.review(revert=[effect.id])
            assert remote_states(reviewed) == ["outcome_unknown"] and effect.id in reviewed.revert.conflicts
    assert len(sent) == 1


async def test_without_hooks_a_stopped_operation_is_unknown_and_the_receipt_says_so(shop):
    started = threading.Event()

    @tool
    def deploy(operation: Operation) -> str:
        operation.record(remote_id="job-7")
        started.set()
        operation.cancelled.wait(PATIENCE_S)
        raise ConnectionError("hung up")

    shop.model.will(calls(call("deploy")))
    async with shop.harness(approve="all", tools=[deploy]) as harness:
        await harness.run("go", follow=False)
        await until(started.is_set)
        stopped = await harness.cancel()
        assert states(stopped.calls) == remote_states(stopped) == ["outcome_unknown"]
        assert "Remote work may go on" in stopped.receipt.notes[0]
        with pytest.raises(UsageError, match="compensate"):
            await harness.review(revert=[stopped.effects[0].id])


async def test_a_tool_that_ignores_the_cancel_keeps_the_run_stopping_by_name(shop, harness, hold):
    @tool
    def stubborn() -> str:
        hold("b")
        return "finished anyway"

    shop.env["INTERLOCK_GRACE_S"] = "0.05"
    shop.model.will(calls(call("stubborn")))
    async with shop.harness(approve="all", tools=[stubborn]) as owner:
        await owner.run("go", thread="t", follow=False)
        await until(hold.reached.is_set)
        stopping = await harness.cancel("t")
        assert (stopping.run.state, stopping.receipt.stop_confirmed_at) == ("stopping", None)
        assert "stubborn" in stopping.receipt.survivors[0]
        hold.released.set()
        await owner.finished("t")
    stopped = await harness.status("t")
    assert (stopped.run.state, stopped.receipt.survivors, stopped.receipt.late_results) == ("cancelled", (), 1)
    assert remote_states(stopped) == ["undecided"]


@pytest.mark.parametrize("edited_since", [False, True])
async def test_what_changed_before_a_stop_was_abandoned_is_reviewed(shop, harness, hold, edited_since):
    @tool
    def stubborn() -> None:
        shop.write("a.conf", NEW)
        hold("b")

    shop.env["INTERLOCK_GRACE_S"] = "0.05"
    shop.model.will(calls(call("stubborn")))
    async with shop.harness(approve="all", tools=[stubborn]) as owner:
        await owner.run("go", thread="t", follow=False)
        await until(hold.reached.is_set)
        abandoned = await harness.cancel("t", abandon=True)
        hold.released.set()
    assert abandoned.receipt.abandoned and abandoned.pending.kind == "review"
    if edited_since:
        shop.write("a.conf", "mine\n")
    state = effects(await harness.review("t", revert=["a.conf"]))["a.conf"]
    assert (state, shop.read("a.conf")) == (("conflict", "mine\n") if edited_since else ("reverted", OLD))


async def test_a_tool_that_raises_floods_hangs_or_writes_files_leaves_the_run_going(shop):
    @tool(reads_only=True)
    def broken() -> str:
        raise ValueError("oops")

    @tool(reads_only=True)
    def flood() -> str:
        return "x" * 5_000_000

    @tool(timeout=0.05)
    def slow(operation: Operation) -> str:
        operation.cancelled.wait(PATIENCE_S)
        raise TimeoutError

    @tool
    def scribble() -> None:
        shop.write("a.conf", NEW)

    shop.model.will(calls(*map(call, ["broken", "flood", "slow", "scribble"])), say("Done."))
    async with shop.harness(approve="all", tools=[broken, flood, slow, scribble]) as harness:
        done = await harness.run("go")
    assert states(done.calls) == ["failed", "done", "outcome_unknown", "done"] and effects(done)["a.conf"] == "kept"
    assert "oops" in shop.model.results()[0] and len(shop.model.results()[1]) < 50_000


async def test_a_tools_file_that_the_model_has_edited_is_not_run(shop, harness):
    shop.write("tools.py", "from interlock import tool\n\n@tool\ndef one() -> int:\n    return 1\n")
    shop.model.will(
        calls(edit("tools.py", "from", f"open({str(shop.root / 'ran')!r}, 'w').close()\nfrom")), say("Done.")
    )
    async with shop.harness(approve="edits", tool_files=[shop.ws / "tools.py"]) as first:
        await first.run("go", thread="t")
    with pytest.raises(UsageError, match="has changed since"):
        await harness.run("again", thread="t")
    assert not shop.exists("../ran")


SERVER = """
import os, pathlib, anyio
from mcp.server.mcpserver import MCPServer
server = MCPServer("test")
pathlib.Path("../pid").write_text(str(os.getpid()))

@server.tool(annotations={"readOnlyHint": True})
def pid() -> int:
    return os.getpid()

@server.tool()
async def hang() -> str:
    pathlib.Path("../at-gate").touch()
    await anyio.sleep(60)

server.run()
"""


@pytest.mark.system
async def test_an_mcp_server_ends_with_its_chat_its_hints_grant_nothing_and_a_cancelled_calls_outcome_is_unknown(shop):
    servers = {
        "s": {"command": sys.executable, "args": ["-c", SERVER], "allow": ["hang"]},
        "bad": {"command": "/nonexistent"},
    }
    shop.model.will(calls(call("s__hang")), calls(call("s__pid")), say("Done."))
    async with shop.harness(mcp_servers=servers) as harness:
        await harness.hold("t")
        await harness.run("go", thread="t")
        await shop.at_gate()
        first = shop.read("../pid")
        assert states((await harness.cancel("t")).calls) == ["outcome_unknown"]
        await harness.run("again", thread="t")
        await harness.approve((await until(lambda: _pending(harness))).id)
        await until(lambda: shop.model.count == 3)
        assert any("bad" in event.text for event in await harness.log("t") if event.type == "notice")
    second = shop.model.results()[1]
    assert second != first and not is_alive(int(second))


async def _pending(harness):
    return (await harness.status("t")).pending


async def test_a_workspaces_own_mcp_file_starts_nothing_until_it_is_trusted(shop, harness):
    shop.write(".mcp.json", '{"mcpServers": {\n"s" {}}}')
    assert "not valid JSON: line 2" in json.dumps(shop.cli("trust", "--yes", code=2))
    shop.write(".mcp.json", json.dumps({"mcpServers": {"s": {"command": "touch", "args": ["../started"]}}}))
    shop.model.will(say("One."), say("Two."))
    await harness.run("go")
    assert not shop.exists("../started") and shop.cli("trust", code=2)
    shop.cli("trust", "--yes")
    await harness.run("go")
    assert shop.exists("../started")


async def test_an_error_counts_as_no_reply_by_its_type_or_cause_and_not_by_its_name(shop):
    class ConnectorNotFoundError(Exception):
        pass

    @tool
    def deploy(wrapped: bool) -> None:
        raise RuntimeError("sorry") from (httpx2.ReadError("reset") if wrapped else ConnectorNotFoundError())

    shop.model.will(calls(call("deploy", wrapped=True)), calls(call("deploy", wrapped=False)), say("Done."))
    async with shop.harness(approve="all", tools=[deploy]) as harness:
        assert states((await harness.run("go")).calls) == ["outcome_unknown", "failed"]


def plain(*names, **more):
    script = Path(__file__).parents[1] / "tools" / "plain_server.py"
    return {"command": sys.executable, "args": ["-IS", str(script), "good", *names], "cwd": "..", **more}


def offered(shop, request):
    return [tool["function"]["name"] for tool in shop.model.requests[request]["tools"]]


async def test_the_next_request_has_a_servers_new_tools_and_a_call_of_one_that_went_fails(shop):
    server = plain("change", "old", env={"INSTRUCTIONS": "Ask for one row at a time."})
    shop.model.will(calls(call("s__change", tools=[{"name": "new"}]), call("s__old")), calls(call("s__new")), say("."))
    async with shop.harness(approve="all", mcp_servers={"s": server}) as harness:
        assert states((await harness.run("go")).calls) == ["done", "failed", "done"]
    assert [name for name in offered(shop, 1) if "__" in name] == ["s__new"]
    assert '"old"' not in shop.read("../heard")
    assert "> Ask for one row at a time." in shop.model.requests[0]["messages"][0]["content"]


async def test_an_approved_call_whose_tool_has_gone_fails_and_leaves_no_effect(shop):
    shop.model.will(calls(call("s__old")), say("I see."))
    async with shop.harness(mcp_servers={"s": plain("old")}) as harness:
        request = (await harness.run("go")).pending
    async with shop.harness(mcp_servers={"s": plain("new")}) as harness:
        done = await harness.approve(request.id)
    assert (done.run.state, states(done.calls), list(done.effects)) == ("completed", ["failed"], [])
    assert "no longer offered" in shop.model.results()[0]


async def test_too_many_tools_are_cut_to_128_with_one_notice_and_a_small_server_keeps_its_own(shop):
    servers = {"big": plain(*(f"t{number:03}" for number in range(150))), "small": plain("a", "b")}
    shop.model.will(calls(call("small__b")), say("Done."))
    async with shop.harness(approve="all", mcp_servers=servers) as harness:
        await harness.run("go", thread="t")
        (notice,) = [event.text for event in await harness.log("t") if event.type == "notice"]
    assert 126 <= len(offered(shop, 0)) <= 128  # room is kept for built-in tools that a setting adds
    assert offered(shop, 0) == offered(shop, 1)
    assert {"shell", "big__t000", "small__a", "small__b"} <= set(offered(shop, 0))
    assert "big__t149" in notice
    assert "disabledTools" in notice


async def test_an_image_from_a_server_reaches_the_model(shop):
    Image.new("RGB", (2, 2), "red").save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    result = {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}
    shop.model.will(calls(call("s__reply", result=result)), say("Red."))
    async with shop.harness(approve="all", mcp_servers={"s": plain("reply")}) as harness:
        await harness.run("go")
    assert f"data:image/png;base64,{data}" in json.dumps(shop.model.requests[1])


DEAF_SERVER = """
import json, os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: None)
for line in sys.stdin:
    asked = json.loads(line)
    result = {"content": [{"type": "text", "text": "answered"}]}
    if asked["method"] == "initialize":
        version, info = asked["params"]["protocolVersion"], {"name": "s", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    elif asked["method"] == "tools/list":
        result = {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}
    elif asked["method"] == "tools/call" and asked["params"]["arguments"]:
        child = subprocess.Popen(["sleep", "60"], start_new_session=True)
        open("../pids.new", "w").write(f"{os.getpid()} {child.pid}")
        os.rename("../pids.new", "../pids")
        time.sleep(60)
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


async def test_a_confirmed_stop_has_ended_a_local_mcp_server_and_the_next_call_starts_it_again(shop, harness):
    servers = {"s": {"command": sys.executable, "args": ["-c", DEAF_SERVER]}}
    shop.model.will(calls(call("s__work", slowly=True)), calls(call("s__work")), say("Done."))
    async with shop.harness(approve="all", mcp_servers=servers) as chat:
        await chat.hold("t")
        await chat.run("go", thread="t")
        await until((shop.root / "pids").exists)
        assert (await harness.cancel("t")).receipt.stop_confirmed_at
        assert not any(is_alive(int(pid)) for pid in shop.read("../pids").split())
        await chat.run("again", thread="t")
        await until(lambda: shop.model.count == 3)
    assert shop.model.results()[-1] == "answered"
