"""The example in `examples/server`, under a real `langgraph dev` on loopback."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from graph_kit import decide, task
from kit import NEW, OFFLINE, OLD, PATIENCE_S, edit, gate, is_alive, shell, until
from langgraph_sdk import get_client

from interlock import call, calls, say

pytestmark = pytest.mark.system

GUARDED = """
import os
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from interlock.middleware import InterlockMiddleware

guard = InterlockMiddleware(os.environ["WORKSPACE"])
agent = create_agent(ChatOpenAI(model="scripted", streaming=True), middleware=[guard])
"""


@pytest.fixture
async def client(shop):
    def is_up():
        assert server.poll() is None, log.read_text()[-3000:]
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    folder = shutil.copytree(Path(__file__).parents[2] / "docs/examples/server", shop.root / "server")
    (folder / "guarded.py").write_text(GUARDED)
    listed = json.loads((folder / "langgraph.json").read_text())
    listed["graphs"]["guarded"] = "./guarded.py:agent"
    (folder / "langgraph.json").write_text(json.dumps(listed))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--port", str(port)]
    with (log := shop.root / "server.log").open("w") as output:
        environment = OFFLINE | shop.env | {"WORKSPACE": str(shop.ws)}
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        await until(is_up, "the server")
        async with get_client(url=f"http://127.0.0.1:{port}", api_key=None, timeout=PATIENCE_S) as opened:
            yield opened
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


async def test_the_server_approves_rejects_cancels_reviews_and_reverts(shop, client):
    async def go(*decisions, **more):
        output = await client.runs.wait(thread, "interlock", **(more or {"command": command(*decisions)}))
        return output["__interrupt__"][0]["value"]["action_requests"] if "__interrupt__" in output else output

    def command(*decisions):
        return {"resume": decide(*decisions).resume}

    shop.model.will(calls(call("write_file", path="bad.py", content="print(missing)\n")))
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")))
    shop.model.will(calls(shell(f"echo $$ > ../pid; sed -i s/10/30/ c.conf; {gate()}")), say("Understood."))
    thread = (await client.threads.create())["thread_id"]
    (assistant,) = await client.assistants.search(graph_id="interlock")
    schemas = await client.assistants.get_schemas(assistant["assistant_id"])
    assert list(schemas["input_schema"]["properties"]) == ["messages"]

    (action,) = await go(input=task())
    assert "+timeout=30" in action["description"] and "F821" in shop.model.results()[0] and not shop.exists("bad.py")
    with pytest.raises(Exception, match="2 decisions for 1"):
        await go("approve", "approve")
    assert (await go("approve"))[0]["args"]["path"] == "b.conf"
    assert (await go({"type": "reject", "message": "not b"}))[0]["name"] == "shell" and "not b" in shop.model.heard()

    card = (await client.threads.get_state(thread))["checkpoint"]
    run = await client.runs.create(thread, "interlock", command=command("approve"), checkpoint=card)
    await shop.at_gate()
    await client.runs.cancel(thread, run["run_id"], wait=True)
    await until(lambda: not is_alive(int(shop.read("../pid"))))
    (waiting,) = (await client.threads.get_history(thread, limit=1))[0]["tasks"]  # what a chat page reads
    assert waiting["interrupts"][0]["value"]["kind"] == "review"
    (listed,) = (await client.threads.get(thread))["interrupts"].values()  # what an inbox reads
    assert listed[0]["value"]["kind"] == "review"
    assert [action["args"]["path"] for action in await go(input=None)] == ["a.conf", "c.conf"]
    assert (await client.threads.get_state(thread))["next"] == ["review"] and shop.confs() == [NEW, OLD, NEW]
    await go("approve", "reject")
    assert shop.confs() == [NEW, OLD, OLD]

    parts = [
        part async for part in client.runs.stream(thread, "interlock", input=task("?"), stream_mode="messages-tuple")
    ]
    assert "".join(part.data[0]["content"] for part in parts if part.event == "messages") == "Understood."
    assert (await asyncio.to_thread(shop.cli, "status", thread))["run"]["answer"] == "Understood."


async def test_the_server_runs_an_agent_under_the_middleware(shop, client):
    shop.model.will(calls(shell(f"echo $$ > ../pid; sed -i s/10/30/ a.conf; {gate()}")))
    thread = (await client.threads.create())["thread_id"]
    assert "__interrupt__" in await client.runs.wait(thread, "guarded", input=task())
    run = await client.runs.create(thread, "guarded", command={"resume": decide("approve").resume})
    await shop.at_gate()
    await client.runs.cancel(thread, run["run_id"], wait=True)
    (waiting,) = (await client.threads.get_history(thread, limit=1))[0]["tasks"]
    assert waiting["interrupts"][0]["value"]["kind"] == "review" and not is_alive(int(shop.read("../pid")))
    await client.runs.wait(thread, "guarded", command={"resume": decide("reject").resume})
    assert shop.read("a.conf") == OLD
