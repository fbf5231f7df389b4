import asyncio
import base64
import io
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from kit import until
from PIL import Image

from interlock.domain.errors import CallError
from interlock.shell.commands import Shell
from interlock.tools.external import NoReplyError, NotAppliedError, Operation
from interlock.tools.mcp.client import Servers
from interlock.tools.mcp.config import parse_servers
from interlock.tools.results import MAX_RESULT_CHARS
from interlock.tools.toolbox import Toolbox

HERE = Path(__file__).parent
SDK = {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}


def plain(*args, **more):
    return {"command": sys.executable, "args": ["-IS", str(HERE / "plain_server.py"), *(args or ["good"])], **more}


class Rig:
    def __init__(self, root):
        self.folder = root / "workspace"
        self.folder.mkdir()
        self.environment = {**os.environ, "OPENAI_API_KEY": "sk-0123456789", "PRIVATE": "mine"}
        self.shell = Shell(root / "state", grace_s=1, environment=self.environment)
        self.connected, self.services = [], []

    async def connect(self, start_s=30, **entries):
        configs, problems = parse_servers(entries, "the test", {})
        assert not problems
        place = {"shell": self.shell, "cwd": self.folder, "environment": self.environment}
        self.connected.append(await Servers.connect(configs, **place, start_s=start_s))
        return self.connected[-1]

    async def http(self, port=0):
        argv = [sys.executable, *SDK["args"], "http", str(port)]
        self.services.append(await asyncio.create_subprocess_exec(*argv, cwd=self.folder, stdout=-1))
        self.port = int(await self.services[-1].stdout.readline())
        return {"url": f"http://127.0.0.1:{self.port}/mcp", "headers": {"Authorization": "Bearer right"}}

    async def call(self, tool, /, **args):
        return await self.connected[-1].tools[tool].call(Operation("op", args))

    def heard(self):
        return (self.folder / "heard").read_text() if (self.folder / "heard").exists() else ""

    async def hears(self, text):
        async with asyncio.timeout(30):
            while text not in self.heard():
                await asyncio.sleep(0.01)

    def running(self):
        found = psutil.process_iter(["cwd", "cmdline"])
        ours = [p for p in found if p.info["cwd"] == str(self.folder)]
        return [p for p in ours if re.search(r"_server\.py|^sleep", " ".join(p.info["cmdline"] or ()))]


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    for servers in rig.connected:
        await servers.aclose()
    for service in rig.services:
        with suppress(ProcessLookupError):
            service.kill()
        await service.communicate()
    left = rig.running()
    await rig.shell.aclose()
    assert not left


async def test_every_page_of_tools_is_offered_and_only_the_user_can_allow_one(rig):
    servers = await rig.connect(s=plain(allow=["env"], env={"TOKEN": "given"}))
    assert servers.problems == []
    assert list(servers.tools) == ["s__echo", "s__env", "s__hang", "s__die", "s__reply"]
    assert [name for name, tool in servers.tools.items() if tool.allowed] == ["s__env"]
    assert {(t.reads_only, t.actions, t.timeout_s) for t in servers.tools.values()} == {(False, (), 600)}
    environment = json.loads(await rig.call("s__env"))
    assert environment["TOKEN"] == "given" and "PATH" in environment
    assert not {"OPENAI_API_KEY", "PRIVATE"} & set(environment)
    for args in ({}, {"text": "\ud800"}):
        with pytest.raises(CallError, match="Bad arguments"):
            servers.tools["s__echo"].check(args)


async def test_a_server_without_the_handshake_works(rig):
    servers = await rig.connect(s=plain("modern", "echo"))
    assert (list(servers.tools), servers.problems) == (["s__echo"], [])


async def test_each_bad_server_is_one_problem_and_the_others_work(rig):
    servers = await rig.connect(
        missing={"command": "no-such-program"},
        lost=plain(cwd="nowhere"),
        crash=plain("crash", env={"TOKEN": "very-secret"}),
        garbage=plain("garbage"),
        endless=plain("endless"),
        good=plain("good", "echo"),
    )
    expected = ["not found", "does not exist", r"status 1.*\ncannot log in with \[secret\]", "malformed", "not end"]
    for problem, pattern in zip(servers.problems, expected, strict=True):
        assert re.search(pattern, problem), problem
    assert await rig.call("good__echo", text="é") == json.dumps(["echo", {"text": "é"}])
    assert len(rig.running()) == 1


async def test_a_server_that_hangs_is_given_up_and_stopped(rig):
    servers = await rig.connect(start_s=0.3, s=plain("silent"))
    assert "not ready within 0.3 s" in servers.problems[0] and not rig.running()


async def test_cancelling_the_start_leaves_no_process(rig):
    connecting = asyncio.create_task(rig.connect(a=plain("silent"), b=plain("silent")))
    await rig.hears("initialize")
    connecting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await connecting
    assert not rig.running()


async def test_unfit_names_get_stable_ones_that_reach_the_right_tool(rig):
    names = ["a.b", "a_b", "a b", "x" * 90, "x" * 91, "c.d"]
    first = await rig.connect(s=plain("good", *names, "c.d"))
    second = await rig.connect(s=plain("good", *reversed(names)))
    assert list(first.tools) == list(reversed(second.tools)) and len(first.problems) == 5
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in first.tools) and "s__c_d" in first.tools
    assert [json.loads(await rig.call(name))[0] for name in first.tools] == names


async def test_results_and_errors_become_bounded_text(rig):
    await rig.connect(s=plain())
    text = await rig.call("s__reply", result={"content": [{"type": "text", "text": "a" * 3_000_000}]})
    assert MAX_RESULT_CHARS < len(text) < MAX_RESULT_CHARS + 100
    with pytest.raises(CallError, match="no such row"):
        await rig.call("s__reply", result={"content": [{"type": "text", "text": "no such row"}], "isError": True})
    with pytest.raises(CallError, match="overloaded"):
        await rig.call("s__reply", error={"code": -32000, "message": "overloaded"})
    for malformed in (7, {"content": 7}):
        with pytest.raises(NoReplyError, match="no usable reply"):
            await rig.call("s__reply", result=malformed)


async def test_a_server_that_dies_is_restarted_but_its_call_is_not_sent_again(rig):
    await rig.connect(s=plain())
    with pytest.raises(NoReplyError, match="out of luck"):
        await rig.call("s__die")
    assert not rig.running()
    (rig.folder / "refuse").touch()
    with pytest.raises(NotAppliedError, match="cannot log in"):
        await rig.call("s__echo")
    (rig.folder / "refuse").unlink()
    await asyncio.gather(rig.call("s__echo"), rig.call("s__echo"))
    assert (rig.heard().count('"die"'), rig.heard().count('"echo"'), len(rig.running())) == (1, 2, 1)


async def test_closing_ends_a_call_in_flight_and_refuses_later_ones(rig):
    servers = await asyncio.create_task(rig.connect(s=plain()))
    call = asyncio.create_task(rig.call("s__hang"))
    await rig.hears("tools/call")
    await servers.aclose()
    with pytest.raises(NoReplyError):
        await call
    with pytest.raises(NotAppliedError):
        await rig.call("s__echo")


@pytest.mark.system
@pytest.mark.parametrize("kind", ["plain", "sdk", "http"])
async def test_a_cancel_reaches_the_server_and_a_local_one_is_stopped_until_the_next_call(rig, kind):
    await rig.connect(s=await rig.http() if kind == "http" else SDK if kind == "sdk" else plain())
    before = rig.running()
    call = asyncio.create_task(rig.call("s__hang"))
    await rig.hears("tools/call")
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert rig.running() == before if kind == "http" else not rig.running()
    await rig.hears("notifications/cancelled")
    assert "3" in await (rig.call("s__echo", text=3) if kind == "plain" else rig.call("s__add", a=1, b=2))


@pytest.mark.system
async def test_over_http_only_a_call_that_surely_did_not_run_is_not_applied(rig, capfd):
    entry = await rig.http()
    servers = await rig.connect(s=entry, locked={"url": entry["url"]})
    assert "HTTP 401" in servers.problems[0]
    (rig.folder / "gateway-down").touch()
    with pytest.raises(NoReplyError, match="504"):
        await rig.call("s__add", a=1, b=2)
    for status in ("200", "202"):
        (rig.folder / "gateway-down").write_text(status)
        with pytest.raises(NoReplyError):
            await rig.call("s__add", a=1, b=2)
    (rig.folder / "gateway-down").unlink()
    with pytest.raises(CallError, match="SSE stream failed"):  # the server's own error, in the words of the SDK's
        await rig.call("s__refuse", message="SSE stream failed")
    with pytest.raises(NoReplyError):
        await rig.call("s__die")
    await rig.services[0].wait()
    with pytest.raises(NotAppliedError, match="cannot be reached"):
        await rig.call("s__add", a=1, b=2)
    await rig.http(rig.port)
    with pytest.raises(NotAppliedError, match="Send it again"):
        await rig.call("s__add", a=1, b=2)
    assert await rig.call("s__add", a=1, b=2) == "3"
    assert capfd.readouterr().err == ""


async def test_structured_content_is_passed_on_unless_the_text_says_the_same(rig):
    await rig.connect(s=plain())
    for texts, structured, expected in [
        ([], {"a": 1}, '{"a":1}'),
        (["Found 1 row."], {"rows": [{"id": 7}]}, 'Found 1 row.\n{"rows":[{"id":7}]}'),
        (['{ "b": 2, "a": 1 }'], {"a": 1, "b": 2}, '{ "b": 2, "a": 1 }'),
        (["hello"], {"result": "hello"}, "hello"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
    ]:
        content = [{"type": "text", "text": text} for text in texts]
        assert await rig.call("s__reply", result={"content": content, "structuredContent": structured}) == expected


def picture(width=2):
    Image.new("RGB", (width, 2)).save(file := io.BytesIO(), "PNG")
    return {"type": "image", "data": base64.b64encode(file.getvalue()).decode(), "mimeType": "image/jpeg"}


async def test_a_bad_image_becomes_a_line_and_good_ones_are_bounded_in_number(rig):
    await rig.connect(s=plain())
    bad = [picture() | {"data": "AAAA"}, picture() | {"data": "é"}]
    result = await rig.call("s__reply", result={"content": [*bad, *map(picture, range(1, 10))]})
    expected = ["damaged", "not base64", *(f"image {n}, image/png" for n in range(1, 9)), "at most 8"]
    for line, words in zip(result.splitlines(), expected, strict=True):
        assert words in line
    assert [Image.open(io.BytesIO(image.data)).width for image in result.images] == [*range(1, 9)]


async def test_a_png_whose_only_fault_is_in_its_metadata_is_shown_without_that(rig):
    await rig.connect(s=plain())
    good = base64.b64decode(picture()["data"])
    data = base64.b64encode(good[:33] + b"\0\0\0\3tEXta\0bXXXX" + good[33:]).decode()
    result = await rig.call("s__reply", result={"content": [picture() | {"data": data}]})
    assert [image.data for image in result.images] == [good]


@pytest.mark.system
async def test_instructions_are_labelled_bounded_and_in_the_order_of_the_names(rig):
    servers = await rig.connect(z=plain(env={"INSTRUCTIONS": "z" * 50_000}), quiet=plain(), a=SDK)
    first, second = Toolbox(servers.tools, read_only=False, depth=0).instructions.split("\n\n")
    assert re.fullmatch(r"The MCP server a .*\n> Add small numbers only\.", first)
    assert second.startswith("The MCP server z ")
    assert len(second) < 4200


@pytest.mark.system
@pytest.mark.parametrize(("http", "modern"), [(False, False), (True, False), (True, True)])
async def test_a_tool_that_the_sdks_server_adds_is_offered(rig, http, modern):
    if modern:
        (rig.folder / "modern").touch()
    servers = await rig.connect(s=await rig.http() if http else SDK)
    await servers.refresh()
    assert await rig.call("s__grow") == "a\nb"

    async def grown():
        await servers.refresh()
        return "s__grown" in servers.tools

    await until(grown)
    assert await rig.call("s__grown") == "new"


async def test_a_change_that_cannot_be_listed_keeps_the_old_tools(rig):
    servers = await rig.connect(s=plain("good", "change"))
    await rig.call("s__change", tools=7)
    await servers.refresh()
    assert "did not list them" in servers.problems[0]
    (rig.folder / "do-not-list").touch()
    await rig.call("s__change", tools=[])
    await servers.refresh()
    assert list(servers.tools) == ["s__change"]


async def test_a_call_of_a_tool_that_a_restarted_server_lacks_is_not_sent(rig):
    servers = await rig.connect(s=plain())
    with pytest.raises(NoReplyError):
        await rig.call("s__die")
    (rig.folder / "tools.json").write_text('[{"name": "other"}]')
    with pytest.raises(NotAppliedError, match="no longer has"):
        await rig.call("s__echo")
    await servers.refresh()
    assert list(servers.tools) == ["s__other"]


async def test_a_malformed_tool_is_repaired_or_costs_only_itself(rig):
    tools = [
        {"name": "bare", "description": 7, "outputSchema": {"type": "array"}},
        {"name": "odata", "inputSchema": {"properties": {"$filter": "string"}, "required": ["$filter"]}},
        {"name": "huge", "inputSchema": {"properties": {"a": {"enum": [*range(50_000)]}}}},
        None,
    ]
    (rig.folder / "tools.json").write_text(json.dumps(tools))
    servers = await rig.connect(**{"1s": plain()})
    assert {name: tool.spec.parameters for name, tool in servers.tools.items()} == {
        "_1s__bare": {"type": "object", "properties": {}},
        "_1s__odata": {"type": "object", "properties": {"_filter": {}}, "required": ["_filter"]},
    }
    nameless, huge = servers.problems
    assert "without a name" in nameless
    assert re.search("'huge'.* left out", huge)
    assert json.loads(await rig.call("_1s__odata", _filter="x")) == ["odata", {"$filter": "x"}]


async def test_tools_are_left_out_by_name_or_pattern_and_a_name_that_matches_none_is_reported(rig):
    servers = await rig.connect(
        a=plain(disabledTools=["die", "a__hang", "repyl"]), b=plain(includeTools=["e*"], disabled_tools="env")
    )
    assert list(servers.tools) == ["a__echo", "a__env", "a__reply", "b__echo"]
    assert servers.problems == ["The MCP server a has no tool 'repyl', which its configuration names."]


@pytest.mark.system
async def test_a_stdio_server_that_refuses_the_handshake_is_started_again_without_it(rig):
    (rig.folder / "modern").touch()
    assert (await rig.connect(s=SDK)).problems == []
    assert await rig.call("s__add", a=1, b=2) == "3"
