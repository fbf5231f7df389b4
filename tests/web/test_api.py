import asyncio
import json
import os
import re
import signal
from pathlib import Path

import jsonschema
import pytest
from kit import NEW, OLD, edit, gate, is_alive, shell, states, until

from interlock import call, calls, say

MANUAL = Path(__file__).parents[2] / "docs" / "web.md"
WORKING = f"echo $$ > ../pid; sed -i s/10/30/ a.conf b.conf; {gate()}"


def effects(status):
    return {effect["path"]: effect["state"] for effect in status["effects"]}


def routes_in_manual():
    """In a row's first cell, a bare `/verb` after another route replaces that route's last part."""
    manual, found = MANUAL.read_text(), set()
    for method, table in re.findall(r"(?ms)^\| `(GET|POST)` \|(.*?)\n\n", manual):
        for cell in re.findall(r"(?m)^\| (`/.*?) \|", table):
            first, *others = re.findall(r"`(/[^`?]*)", cell)
            paths = [first, *(one if "/" in one[1:] else first.rpartition("/")[0] + one for one in others)]
            found |= {(method.lower(), f"/api{path}") for path in paths}
    return found


async def test_a_request_is_decided_once_however_many_decide_at_once(shop, serve):
    shop.model.will(calls(shell("echo once >> count")), say("Done."))
    request = shop.cli("run", "count", "--thread", "t", code=3)["pending"]["id"]
    server = serve()
    replies = await asyncio.gather(*(server.http.post(f"/requests/{request}/approve") for _ in range(6)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    status = await server.reaches("completed")
    assert shop.read("count") == "once\n"
    assert status["run"] == shop.cli("status", "t")["run"]
    refused = await server.http.post(f"/requests/{request}/reject")
    assert refused.status_code == 409
    advice = "See: interlock status t"
    assert refused.json() == {"error": f"Request {request} was already approved. {advice}", "advice": advice}


async def test_every_route_does_what_its_command_does_and_answers_as_openapi_says(shop, serve):
    server, seen = serve(), set()
    document = await server.get("/openapi.json")

    async def use(method, route, *ids, code=200, **body):
        path = route.replace("{id}", "{}").replace("{message}", "{}").format(*ids)
        response = await server.http.request(method, path, json=body or None)
        assert response.status_code == code, response.text
        reply = response.json()
        described = document["paths"][f"/api{route}"][method]["responses"][str(code)]["content"]["application/json"]
        jsonschema.validate(reply, described["schema"] | {"components": document["components"]})
        seen.add(f"/api{route}")
        return reply

    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False  # so that a field that is not described fails too
    shop.model.will(calls(call("ask_user", question="Which?")), calls(edit("a.conf")))
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), calls(shell(gate("one"))), calls(shell(gate("two"))))
    assert (await use("post", "/runs", task="go", thread="t"))["thread"] == "t"
    await use("post", "/runs", code=409, task="again", thread="t")
    await use("post", "/requests/{id}/answer", (await server.reaches("waiting"))["pending"]["id"], text="the first")
    await use("post", "/requests/{id}/reject", (await server.reaches("waiting"))["pending"]["id"], reason="both")
    pending = await use("get", "/requests/{id}", (await server.reaches("waiting"))["pending"]["id"])
    assert "the first" in shop.model.heard() and "both" in shop.model.heard()
    await use("post", "/requests/{id}/approve", pending["id"], only=[pending["calls"][1]["id"]])
    await use("post", "/requests/{id}/approve", (await server.reaches("waiting"))["pending"]["id"])
    assert shop.confs() == [OLD, NEW, OLD]

    await shop.at_gate("one")
    [flying] = await use("get", "/in-flight")
    queued = await use("post", "/threads/{id}/send", "t", text="later", mode="queue")
    edited = await use("post", "/threads/{id}/messages/{message}/edit", "t", queued["inbox"][0]["id"], text="then")
    assert edited["inbox"][0]["text"] == "then"
    withdrawn = await use("post", "/threads/{id}/messages/{message}/withdraw", "t", queued["inbox"][0]["id"])
    assert states(withdrawn["inbox"]) == ["withdrawn"]
    await use("post", "/threads/{id}/pause", "t")
    await use("post", "/calls/{id}/stop", flying["id"], reason="too slow")
    await use("post", "/calls/{id}/stop", flying["id"], code=409)
    assert "too slow" in (await use("get", "/calls/{id}", flying["id"]))["result"]
    await server.reaches("paused")
    await use("post", "/threads/{id}/resume", "t")
    pending = (await server.reaches("waiting"))["pending"]
    shop.model.will(calls(shell("true")))
    await use("post", "/requests/{id}/comments", pending["id"], code=400, add=[{"path": "nowhere", "text": "why?"}])
    assert await use("post", "/requests/{id}/comments", pending["id"]) == []
    await use("post", "/requests/{id}/approve", pending["id"])
    await shop.at_gate("two")
    assert (await use("post", "/calls/{id}/background", pending["calls"][0]["id"]))["calls"][5]["background"]
    await server.reaches("waiting")

    stopped = await use("post", "/threads/{id}/cancel", "t", reason="enough")
    assert stopped["run"]["state"] == "cancelled" and stopped["receipt"]["stop_confirmed_at"]
    assert await server.get("/in-flight") == []
    assert "+timeout=30" in (await use("get", "/threads/{id}/diff", "t"))["effects"][0]["diff"]
    [summary] = (await use("get", "/overview"))["threads"]
    assert summary["waits_for"] == "review"
    assert effects(await use("post", "/threads/{id}/review", "t", keep_all=True)) == {"b.conf": "kept"}
    await use("post", "/threads/{id}/review", "t", code=409, revert=["b.conf"], request=stopped["pending"]["id"])
    [run] = await use("get", "/threads/{id}/runs", "t")
    assert [run] == shop.cli("runs", "t")
    for verb, body in (("undo", {}), ("cancel", {}), ("send", {"text": "no"}), ("rewind", {"to": run["id"]})):
        await use("post", f"/threads/{{id}}/{verb}", "t", code=409, run="another", **body)
    await use("post", "/threads/{id}/rewind", "t", code=404, to="another")
    assert (await use("post", "/threads/{id}/rewind", "t", to=run["id"]))["rewind"]["restored"] == ["b.conf"]
    await use("post", "/threads/{id}/redo", "t", code=409, run="another")
    await use("post", "/threads/{id}/redo", "t", run=run["id"])
    assert (await use("post", "/threads/{id}/fork", "t", at=run["id"], thread="u"))["thread"] == "u"
    await use("post", "/threads/{id}/undo", "t", run=run["id"])
    assert shop.confs() == [OLD, OLD, OLD]
    await use("post", "/threads/{id}/redo", "t")
    assert shop.confs() == [OLD, NEW, OLD]
    assert await use("get", "/threads") == [await use("get", "/threads/{id}", "t")]
    logged = await use("get", "/threads/{id}/log", "t")
    assert [{key: event[key] for key in event.keys() - {"sentences"}} for event in logged] == shop.cli("log", "t")
    assert {"source": "stage", "target": "approve"} in (await use("get", "/graph"))["edges"]
    await use("get", "/threads/{id}/events", "nobody", code=404)
    assert (await use("get", "/threads/{id}/takebacks", "t"))["undo"]["run"] == run["id"]
    assert (await use("post", "/threads/{id}/configure", "t", mode="edits"))["mode"] == "edits"
    assert "no draft" in (await use("post", "/threads/{id}/discard", "t", code=409))["error"]
    assert "no draft" in (await use("post", "/threads/{id}/review-draft", "t", code=409))["error"]
    assert "damaged" in (await use("post", "/images", code=400))["error"]
    assert await use("post", "/check", command="make test") == await use("get", "/check") == {"command": "make test"}
    await use("get", "/threads/{id}/patch", "nobody", code=404)
    assert seen == set(document["paths"])
    assert {(method, path) for path, methods in document["paths"].items() for method in methods} == routes_in_manual()


async def test_the_manual_lists_every_parameter_and_every_field_of_the_bodies_replies_and_events(serve):
    document = await serve().get("/openapi.json")
    lines = re.split(r"\n(?=[|\n])", MANUAL.read_text())
    rows = [set(re.findall(r"`(\w+)\??`", line)) for line in lines]
    of_every_event = {"type", "seq", "at", "thread", "run"}
    for name, schema in document["components"]["schemas"].items():
        fields = set(schema.get("properties", ()))
        if of_every_event <= fields:
            fields = fields - of_every_event | {schema["properties"]["type"]["const"]}
        assert any(fields <= row for row in rows), f"No row or paragraph has all of {name}: {sorted(fields)}"
    for path, methods in document["paths"].items():
        queries = re.findall(rf"`{re.escape(path.removeprefix('/api'))}\?(.*?)`", MANUAL.read_text())
        names = {one["name"] for way in methods.values() for one in way.get("parameters", ()) if one["in"] == "query"}
        assert names == set(re.findall(r"(\w+)=", " ".join(queries))), path


async def test_no_route_answers_without_the_token_or_for_another_site(shop, serve):
    server = serve()
    paths = (await server.get("/openapi.json"))["paths"] | {"/api/openapi.json": ["get"]}
    wrong = [
        (401, {"authorization": ""}),
        (401, {"authorization": f"Bearer {server.token[:-1]}"}),
        (401, {"authorization": f"Basic {server.token}"}),
        (401, {"authorization": b"Bearer \xff"}),
        (403, {"host": f"localhost.example.invalid:{server.port}"}),
        (403, {"origin": "http://example.invalid"}),
        (403, {"origin": "http://127.0.0.1:1"}),
        (403, {"origin": "null"}),
    ]
    for path, method in ((path, method) for path, methods in paths.items() for method in methods):
        for code, headers in wrong:
            reply = await server.http.request(method, server.url + path, headers=headers, json={"task": "go"})
            assert (reply.status_code, list(reply.json())) == (code, ["error"]), (path, headers)
    assert await server.get("/threads", headers={"origin": server.url}) == []
    page = await server.http.get(server.url, headers={"authorization": ""})
    assert page.status_code == 200 and server.token not in page.text
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_bad_input_gets_a_clear_refusal_and_changes_nothing(shop, serve):
    shop.model.will(calls(edit("a.conf")))
    server = serve()
    request = (await server.request())["id"]
    approve = f"/requests/{request}/approve"

    async def chunks():
        for _ in range(100):
            yield b" " * 100_000

    refused = [
        *((422, approve, body) for body in (b"{", b"[]", b'{"onyl": ["c"]}', b'{"only": "c"}')),
        *((400, approve, body) for body in (b'{"only": []}', b'{"only": ["c"]}', b"[" * 100_000, b'{"\xff": 1}')),
        (422, approve, b'{"\\ud800": 1}'),
        (422, "/runs", b""),
        (422, "/runs", b'{"task": 5}'),
        (400, "/runs", b'{"task": " "}'),
        (400, "/runs", b'{"task": "go", "thread": "../\\ud800"}'),
        (422, "/threads/t/send", b'{"text": "hi", "mode": "shout"}'),
        (409, "/threads/t/send", b'{"text": "hi", "mode": "reject"}'),
        (422, "/threads/t/cancel", b'{"abandon": "no"}'),
        (422, "/threads/t/review", b""),
        (400, "/threads/t/review", b"{}"),
        (400, "/threads/t/review", b'{"keep_all": true, "revert_all": true}'),
        (400, f"/requests/{request}/answer", b'{"text": "yes"}'),
        (413, approve, b" " * 10_000_000),
        (413, approve, chunks()),
        (400, "/images", b" " * 10_000_000),
        (413, "/images", b" " * 20_000_001),
        *((404, path, b"") for path in ("/requests/q/approve", "/calls/%00%ff/stop", "/threads/x/cancel", "/x")),
        (405, "/threads", b""),
    ]
    for code, path, body in refused:
        reply = await server.http.post(path, content=body, headers={"connection": "close"})
        assert (reply.status_code, reply.json().keys() - {"advice"}) == (code, {"error"}), (path, reply.text)
    await server.get("/threads?limit=0", 422)
    await server.get("/threads/t/events", 422, headers={"last-event-id": "soon"})
    [status] = await server.get("/threads")
    assert status["pending"]["id"] == request and status["inbox"] == [] and shop.read("a.conf") == OLD


async def test_a_file_name_that_is_not_utf_8_can_be_listed_and_reverted(shop, serve):
    shop.model.will(calls(shell(f"echo x > $'odd\\xff'; {gate()}")))
    server, name = serve("--approve", "all"), os.fsdecode(b"odd\xff")
    await server.post("/runs", task="half a pair: \ud800", thread="é t?")
    await shop.at_gate()
    assert effects(await server.post("/threads/é t%3F/cancel")) == {name: "undecided"}
    assert effects(await server.post("/threads/é t%3F/review", revert=[name])) == {name: "reverted"}
    assert not shop.exists(name)


async def test_a_client_that_hangs_up_does_not_cut_its_stop_short(shop, serve):
    shop.model.will(calls(shell(f"trap '{gate('term')}; exit' TERM; {WORKING}")))
    shop.env["INTERLOCK_GRACE_S"] = "60"
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    await shop.at_gate()
    stopping = asyncio.create_task(server.post("/threads/t/cancel", reason="mine"))
    await shop.at_gate("term")
    stopping.cancel()
    assert (await server.get("/threads/t"))["run"]["state"] == "stopping"
    shop.open_gate("term")
    status = await server.reaches("cancelled")
    assert status["run"]["cause"]["reason"] == "mine" and status["pending"]["kind"] == "review"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
async def test_a_signal_stops_working_runs_and_leaves_waiting_ones_pending(shop, serve, number):
    shop.model.will(calls(edit("c.conf")), calls(shell(WORKING)))
    server = serve()
    waiting = await server.request("waits")
    await server.post(f"/requests/{(await server.request())['id']}/approve")
    await shop.at_gate()
    async with server.http.stream("GET", "/threads/t/events") as stream:
        server.child.send_signal(number)
        heard = [json.loads(line[6:]) async for line in stream.aiter_lines() if line.startswith("data: ")]
    assert await until(lambda: server.child.poll() is not None) and server.child.returncode == 0
    assert not is_alive(int((shop.root / "pid").read_text()))
    assert [event["cause"]["code"] for event in heard if event["type"] == "run_ended"] == ["shutdown"]
    async with shop.harness() as harness:
        status = await harness.status("waits")
    assert (status.run.state, status.pending.id, status.owned) == ("waiting", waiting["id"], False)


async def test_a_reviewer_needs_no_model_and_never_moves_another_workspaces_thread(shop, serve):
    shop.model.will(calls(edit("a.conf")), say("Done."), say("Still here."))
    request = shop.cli("run", "go", "--thread", "t", code=3)["pending"]["id"]
    (elsewhere := shop.root / "elsewhere").mkdir()
    (elsewhere / "a.conf").write_text(OLD)
    bare = {name: value for name, value in shop.env.items() if "OPENAI" not in name and "MODEL" not in name}
    server = serve("-C", str(elsewhere), env=bare)
    assert "No model is set" in (await server.post("/runs", 400, task="go"))["error"]
    assert len(await server.get("/threads")) == len(await server.get("/threads?all=true")) == 1
    await server.post(f"/requests/{request}/approve")
    await server.reaches("completed")
    assert (shop.read("a.conf"), (elsewhere / "a.conf").read_text()) == (NEW, OLD)
    assert (await server.post("/runs", task="more", thread="t"))["workspace"] == str(shop.ws)


async def test_a_port_in_use_is_one_clear_message(shop, serve):
    port = serve().port
    said = shop.text("serve", "--port", str(port), code=2)
    assert said.count("\n") == 1 and f"Port {port} is in use" in said


async def test_each_control_of_a_thread_answers_409_for_another_run(shop, free, serve):
    shop.model.will(say("One."), say("Two."))
    first = (await free.run("one", thread="t")).run.id
    await free.run("two", thread="t")
    server = serve()
    bodies = {verb: {} for verb in ("pause", "resume", "cancel", "discard")}
    bodies |= {"send": {"text": "more"}, "configure": {"mode": "edits"}, "review": {"keep_all": True}}
    for verb, body in bodies.items():
        assert f"Run {first} is over" in (await server.post(f"/threads/t/{verb}", 409, run=first, **body))["error"]
    assert "is over" in (await server.post("/runs", 409, task="three", thread="t", run=first))["error"]
