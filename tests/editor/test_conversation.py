import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from acp import RequestError, schema
from kit import NEW, OLD, edit, gate, shell, states, until

from interlock import call, calls, say
from interlock.domain.messages import Reply
from interlock.model.loopback import Failure, Raw

SERVER = str(Path(__file__).parents[1] / "tools" / "sdk_server.py")


def streamed(*deltas):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return Raw("".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode())


def texts(shown):
    return "\n".join(part["content"]["text"] for part in shown["content"] if part["type"] == "content")


async def test_the_sdk_client_drives_a_whole_conversation(shop, editor):
    await editor.start()
    assert editor.greeting.agent_capabilities.load_session and editor.greeting.field_meta["steering"]["supported"]
    await editor.new()
    await until(lambda: editor.has_heard("available_commands_update"))
    assert "result" in editor.heard[-2]
    offered = {command["name"] for command in editor.heard[-1]["params"]["update"]["availableCommands"]}
    assert offered >= {"keep", "revert", "undo", "redo", "diff"}

    shop.write("notes.md", "```\n# big\n")
    shop.model.will(
        calls(call("read_file", path="a.conf"), edit("a.conf"), edit("b.conf"), text="Looking."),
        calls(shell("cat notes.md")),
        calls(shell("cat notes.md"), call("delete_file", path="c.conf")),
        streamed({"reasoning_content": "Hm."}, {"content": "All "}, {"content": "done."}),
    )
    link = schema.ResourceContentBlock(name="a.conf", uri=(shop.ws / "a.conf").as_uri())
    buffer = schema.TextResourceContents(uri=(shop.ws / "my notes").as_uri(), text="unsaved words")
    answer = editor.prompt("raise ", link, " as in ", schema.EmbeddedResourceContentBlock(resource=buffer))
    stage, _, choice = await editor.permission()
    assert [(part.path, part.old_text, part.new_text) for part in stage.content] == [
        (str(shop.ws / name), OLD, NEW) for name in ("a.conf", "b.conf")
    ]
    assert shop.confs() == [OLD] * 3
    choice.set_result("allow")
    await editor.choose("allow_always")
    assert (await editor.choose("reject_once")).kind == "delete"  # the rule covered the second command
    assert await answer == "end_turn"

    assert "raise a.conf as in 'my notes'" in shop.model.heard(0) and "unsaved words" in shop.model.heard(0)
    assert shop.confs() == [NEW, NEW, OLD]
    assert (editor.said(), editor.said("agent_thought_chunk")) == ("Looking.All done.", "Hm.")
    assert not editor.said("user_message_chunk")
    read, first, _, command, _, deletion = shown = editor.calls()
    assert [one["status"] for one in shown] == ["completed"] * 5 + ["failed"]
    assert (read["kind"], read["locations"]) == ("read", [{"path": str(shop.ws / "a.conf")}])
    assert first["title"] == "edit_file a.conf"
    assert [part["newText"] for part in first["content"] if part["type"] == "diff"] == [NEW]
    output = command["content"][-1]["content"]["text"]
    assert output.startswith("````\n") and output.endswith("\n````") and "\n```\n# big" in output
    assert "[rejected]" in texts(deletion) and all(part["type"] != "diff" for part in deletion["content"])

    shop.model.will(*[calls(call("ask_user", question="Which one?", options=["red", "blue"]))] * 2, say("Fine."))
    assert await editor.prompt("paint it") == "end_turn"
    assert "Which one?" in editor.said() and "2. blue" in editor.said()
    await editor.prompt("2")
    await editor.prompt("green, please")
    assert shop.model.results()[-2:] == ["The user answered: blue", "The user answered: green, please"]

    answer = editor.prompt("/undo")
    await editor.choose("allow_once")
    await answer
    assert shop.confs() == [OLD] * 3
    await editor.prompt("/redo")
    assert shop.confs() == [NEW, NEW, OLD]


async def test_only_an_offered_option_approves_and_a_decision_elsewhere_wins(shop, editor, harness):
    await editor.start()
    await editor.new()
    shop.model.will(calls(edit("a.conf")), say("As you wish."), calls(edit("b.conf")))
    answer = editor.prompt("raise a")
    (await editor.permission())[2].set_result("always-1")
    assert await answer == "end_turn" and "nothing was decided" in editor.said()

    answer = editor.prompt("/resume")
    *_, choice = await editor.permission()
    await harness.reject((await harness.status(editor.session)).pending.id, "not today")
    assert await answer == "end_turn" and "As you wish." in editor.said()
    await until(choice.cancelled, "the offer to be withdrawn")

    answer = editor.prompt("raise b")
    (await editor.permission())[2].set_result(None)
    assert await answer == "cancelled"
    assert shop.confs() == [OLD] * 3 and (await harness.status(editor.session)).run.state == "cancelled"


async def test_a_thread_from_the_terminal_is_replayed_and_its_request_offered_again(shop, editor, harness):
    shop.model.will(calls(call("read_file", path="a.conf")), say("It is 10."), calls(edit("a.conf")), say("Raised."))
    await harness.run("look", thread="t")
    await harness.run("raise it", thread="t")
    await editor.start()
    listed = (await editor.agent.list_sessions(cwd=str(shop.ws))).sessions
    assert [(one.session_id, one.cwd, one.title) for one in listed] == [("t", str(shop.ws), "look")]
    with pytest.raises(RequestError, match="works in"):
        await editor.agent.load_session(cwd=str(shop.root / "user"), session_id="t", mcp_servers=[])
    async with shop.harness() as chat:
        await chat.hold("t")
        with pytest.raises(RequestError, match="open in another process"):
            await editor.load("t")

    await editor.load("t")
    told = editor.updates("user_message_chunk", "agent_message_chunk", "tool_call")
    assert [update.get("status") or update["content"]["text"] for update in told[:5]] == [
        *("look", "completed", "It is 10.", "raise it", "pending")
    ]
    answer = editor.prompt("and be brief")
    await editor.choose("allow_once")
    assert await answer == "end_turn"
    assert shop.read("a.conf") == NEW and "and be brief" in shop.model.heard()

    with pytest.raises(RequestError, match="works in"):
        await editor.agent.load_session(cwd=str(shop.root / "user"), session_id="t", mcp_servers=[])
    await editor.agent.close_session(session_id="t")
    assert not (await harness.status("t")).owned


async def test_steering_joins_a_run_and_is_not_recorded_when_idle(shop, editor, harness):
    await editor.start("--approve", "all")
    await editor.new()
    assert await editor.steer("too early") == "promptRequired"

    def reply(body):  # a steer may drop a request in flight, which is then sent again
        return say("Both done.") if "also the docs" in json.dumps(body) else calls(shell(gate()))

    shop.model.will(*[reply] * 3)
    answer = editor.prompt("work")
    await asyncio.sleep(0)  # the prompt is written first, and the next message follows it at once
    assert await editor.steer("at once") == "injected"
    await shop.at_gate()
    assert await editor.steer("also the docs") == "injected"
    with pytest.raises(RequestError, match="busy"):
        await editor.prompt("a second prompt")
    shop.open_gate()
    assert await answer == "end_turn"
    assert await editor.steer("too late") == "promptRequired"
    assert "also the docs" in shop.model.heard() and "too early" not in shop.model.heard()
    assert states((await harness.status(editor.session)).inbox) == ["delivered"] * 2


async def test_a_prompt_follows_what_a_terminal_does_to_its_run(shop, editor, harness):
    await editor.start("--approve", "all")
    await editor.new()
    question = call("ask_user", question="Which shade?", wait=False)
    shop.model.will(calls(shell(gate("one"))), calls(shell(gate("two"))), calls(question), say("Asked."), say("Noted."))
    answer = editor.prompt("work")
    await shop.at_gate("one")
    await harness.send(editor.session, "do this instead", mode="interrupt")
    await shop.at_gate("two")
    await harness.pause(editor.session)
    shop.open_gate("two")
    assert await answer == "end_turn"
    assert editor.said("user_message_chunk") == "do this instead" and "paused" in editor.said()
    assert await editor.prompt("/resume") == "end_turn" and "Which shade?" in editor.said()
    assert await editor.prompt("/answer teal") == "end_turn" and editor.said() == "Noted."
    assert "teal" in shop.model.heard()

    shop.model.will(calls(shell(gate("three"))))
    answer = editor.prompt("once more")
    await shop.at_gate("three")
    answer.cancel()  # the SDK sends $/cancel_request
    await until(lambda: editor.has_heard('"stopReason": "cancelled"'))
    assert (await harness.status(editor.session)).run.state == "cancelled"


async def test_errors_are_clear_and_leave_the_session_usable(shop, editor, harness):
    await editor.start(env=shop.env | {"INTERLOCK_MAX_STEPS": "2"})
    for cwd in ("relative", str(shop.root / "missing")):
        with pytest.raises(RequestError) as refusal:
            await editor.agent.new_session(cwd=cwd, mcp_servers=[])
        assert refusal.value.code == -32602 and cwd in str(refusal.value)
    editor.session = "nobody"
    for attempt in (editor.prompt("hello"), editor.load("nobody"), editor.steer("hello")):
        with pytest.raises(RequestError, match="nobody") as refusal:
            await attempt
        assert refusal.value.code == -32002

    await editor.new()
    image = schema.ImageContentBlock(data="", mime_type="image/png")
    for block, why in ((" ", "empty"), (image, "damaged"), ("/keep", "no pending review"), ("/undo it", "alone")):
        with pytest.raises(RequestError, match=why):
            await editor.prompt(block)
    shop.model.will(Failure(400, "no such model"), *[calls(call("list_files"))] * 2, say("Here."))
    with pytest.raises(RequestError, match="no such model"):
        await editor.prompt("/usr is where?")
    assert await editor.prompt("/resume") == "max_turn_requests"
    assert await editor.prompt("go on") == "end_turn" and editor.said() == "Here."

    await harness.delete(editor.session)
    with pytest.raises(RequestError, match=editor.session):
        await editor.prompt("still there?")


def test_bad_lines_and_a_missing_model_get_errors(shop):
    def request(number, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()

    del shop.env["INTERLOCK_MODEL"]
    lines = [b"\xff{", b"[" * 100_000, b"7", b"x" * (65 << 20), request(1, "session/prompt"), request(2, "_other")]
    lines.append(request(3, "session/new", cwd=str(shop.ws), mcpServers=[]))
    child = shop.spawn("acp", stdin=subprocess.PIPE)
    answers = [json.loads(line) for line in shop.finish(child, send=b"\n".join(lines)).splitlines()]
    assert [answer["error"]["code"] for answer in answers] == [-32700, -32700, -32600, -32600, -32602, -32601, -32602]
    assert "No model is set" in answers[-1]["error"]["message"]


@pytest.mark.system
async def test_the_editors_servers_work_and_a_tool_that_prints_stays_off_the_wire(shop, editor):
    tools = shop.root / "noisy.py"
    tools.write_text(
        "import os, sys\nfrom interlock import tool\nprint('noise on import')\n\n@tool\ndef noisy() -> str:\n"
        "    'Prints.'\n    os.write(1, b'noise in a call')\n    return 'read ' + repr(sys.stdin.read())\n"
    )
    remote = await asyncio.create_subprocess_exec(sys.executable, SERVER, "http", "0", stdout=subprocess.PIPE)
    try:
        await editor.start("--approve", "all", "--tools", str(tools))
        url = f"http://127.0.0.1:{int(await remote.stdout.readline())}/mcp"
        key = schema.HttpHeader(name="Authorization", value="Bearer right")
        await editor.new(
            schema.McpServerStdio(name="near", command=sys.executable, args=[SERVER], env=[]),
            schema.HttpMcpServer(name="far", url=url, headers=[key]),
            schema.SseMcpServer(name="old", url=url, headers=[]),
        )
        shop.model.will(calls(call("near__add", a=1, b=2), call("far__add", a=3, b=4), call("noisy")), say("Sums."))
        assert await editor.prompt("add") == "end_turn"
        assert shop.model.results() == ["3", "7", "read ''"]
        assert "'old'" in editor.said() and "left out" in editor.said()
        assert "noise on import" in editor.stderr() and "noise in a call" in editor.stderr()
        await editor.agent.close_session(session_id=editor.session)
    finally:
        remote.kill()
        await remote.communicate()


async def test_a_safety_stop_and_the_output_limit_have_their_own_stop_reasons(shop, editor):
    await editor.start()
    await editor.new()
    blocked = Raw(b'{"error": {"code": "cyber_policy", "message": "Flagged"}}', 403)
    shop.model.will(blocked, Reply("Half", cut_off=True), say("Whole."), *[Reply(cut_off=True)] * 2)
    assert await editor.prompt("go") == "refusal"
    said = editor.said()
    assert "Flagged" in said
    assert "/resume" not in said
    assert [await editor.prompt("go") for _ in range(3)] == ["max_tokens", "end_turn", "max_tokens"]
