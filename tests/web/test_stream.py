import json
import socket
from contextlib import aclosing

from kit import edit, gate, shell, until

from interlock import calls, say
from interlock.ui.web.partials import Partials
from interlock.ui.web.service import Service
from interlock.ui.web.stream import event_stream


async def read(server, last_type, **headers):
    """The (id, event) pairs up to the first of that type."""
    heard, number, event = [], None, None
    async with server.http.stream("GET", "/threads/t/events", headers=headers) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        async for line in stream.aiter_lines():
            if line.startswith("id: "):
                number = int(line[4:])
            elif line.startswith("data: "):
                event = json.loads(line[6:])
            elif not line and event:
                heard.append((number, event))
                if event["type"] == last_type:
                    return heard
                number = event = None
    raise AssertionError(f"the stream ended before {last_type}")


async def test_last_event_id_continues_with_no_gap_or_repeat_and_deltas_have_no_id(shop, serve):
    shop.model.will(calls(shell(f"echo so far; {gate()}")), say("Done."))
    server = serve("--approve", "all")
    await server.post("/runs", task="go", thread="t")
    first = await read(server, "output_delta")
    assert first[-1][0] is None and first[-1][1]["text"] == "so far\n"
    last = max(number for number, _ in first if number)
    assert await read(server, "output_delta", **{"last-event-id": str(last)}) == first[-1:]

    shop.open_gate()
    rest = await read(server, "run_ended", **{"last-event-id": str(last)})
    durable = [(number, event) for number, event in first + rest if number]
    assert durable == list(enumerate(await server.get("/threads/t/log"), 1))


async def test_a_client_that_never_reads_holds_up_nothing_and_loses_no_event(shop, serve):
    shop.model.will(calls(edit("a.conf")))
    server = serve()
    await server.request()
    head = f"GET /api/threads/t/events HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n\r\n"
    with socket.socket() as never, socket.socket() as late:
        for client in (never, late):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            client.connect(("127.0.0.1", server.port))
            client.sendall(head.encode())
        for _ in range(8):  # more than the sockets' buffers hold
            await server.post("/threads/t/send", text="x" * 1_000_000, mode="queue")
        last = (await server.post("/threads/t/cancel"))["last_event"]
        numbers = []
        with late.makefile("rb") as lines:
            while last not in numbers:
                line = lines.readline()
                assert line
                numbers += [int(line[4:])] if line.startswith(b"id: ") else []
        assert numbers == list(range(1, last + 1))
        server.child.terminate()
        await until(lambda: server.child.poll() is not None, "the server to exit")


async def test_a_stream_follows_another_process_and_ends_with_its_thread(shop, serve):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    server = serve()
    async with shop.harness() as other:
        request = (await other.run("go", thread="t")).pending.id
        async with server.http.stream("GET", "/threads/t/events") as stream:
            lines = stream.aiter_lines()
            await other.approve(request)
            while '"run_ended"' not in await anext(lines):
                pass
            await other.delete("t")
            assert not any([line.startswith("data: ") async for line in lines])
    await server.get("/threads/t/events", 404)


async def test_a_silent_stream_sends_heartbeats_and_goes_on_after_them(shop, harness, monkeypatch):
    monkeypatch.setattr("interlock.ui.web.stream.HEARTBEAT_S", 0.01)
    shop.model.will(calls(edit("a.conf")))
    last = (await harness.run("go", thread="t")).last_event
    async with aclosing(event_stream(Service(harness, Partials(), print), "t", last)) as stream:
        assert [await anext(stream) for _ in range(3)] == [b": open\n\n", b": heartbeat\n\n", b": heartbeat\n\n"]
        await harness.send("t", "later", mode="queue")
        while (frame := await anext(stream)).startswith(b":"):
            pass
        assert b"\nid: %d\n" % (last + 1) in frame
