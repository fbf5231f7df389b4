"""The proxy and the forwarded ports. Every server here is the test's own, on loopback, and no name is looked up."""

import asyncio
import base64
import os
import socket
import sys
from contextlib import asynccontextmanager, suppress

import pytest
from draft_kit import SECRET, drafted, heard, output, results, told
from kit import PATIENCE_S, edit, shell, until

from interlock import calls
from interlock.domain.needs import parse
from interlock.shell import network, outbound
from interlock.shell.namespaces import Namespaces


@pytest.fixture(autouse=True)
def no_lookups(shop, monkeypatch):
    monkeypatch.setattr(outbound, "look_up", lambda host: [])
    for name in [name for name in shop.env if name.lower().endswith("_proxy")]:
        del shop.env[name]


@asynccontextmanager
async def serving(handle):
    async def serve(reader, writer):
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1]
    server.close()


class Inside:
    """A sandbox's network, without commands."""

    def __init__(self, spaces):
        self.spaces, self.grants, self.network, self.writers = spaces, [], None, []

    async def open(self, *grants, **environment):
        self.grants, self.network = [*map(parse, grants)], self.network or network.Network(environment)
        variables = await self.network.open(self.spaces, self.grants, lambda: self.grants)
        self.proxy = int(variables["HTTP_PROXY"].rpartition(":")[2])

    async def connect(self, port, address="127.0.0.1"):
        client = self.spaces.new_socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        client.connect((address, port))
        reader, writer = await asyncio.open_connection(sock=client)
        self.writers.append(writer)
        return reader, writer

    async def ask(self, request):
        reader, writer = await self.connect(self.proxy)
        writer.write(request)
        return await asyncio.wait_for(reader.read(), PATIENCE_S)


@pytest.fixture
async def inside(shop):
    (shop.root / "mounts").mkdir()
    made = Inside(Namespaces(shop.root / "mounts"))
    yield made
    for writer in made.writers:
        writer.transport.abort()
    if made.network:
        made.network.close()
    await asyncio.sleep(0.01)
    made.spaces.close()


def test_this_machine_and_link_local_addresses_are_forbidden():
    local = ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::", "169.254.1.1", "fe80::1%lo"]
    assert all(map(outbound.is_forbidden, local))
    assert not any(map(outbound.is_forbidden, ["203.0.113.9", "2001:db8::9"]))


def test_the_users_exceptions_bypass_their_proxy():
    way_out = outbound.Outbound({"HTTPS_PROXY": "127.0.0.1:9", "no_proxy": ".own.invalid"})
    assert way_out.upstream(parse("net:a.own.invalid:443"), "https") is None
    assert way_out.upstream(parse("net:a.invalid:443"), "https").port == 9


async def test_commands_reach_granted_hosts_through_the_users_proxy_and_never_see_its_password(shop):
    heads = []

    async def upstream(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        if heads[-1].startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody")

    get = "curl -s http://a.invalid/x; curl -sp http://a.invalid/y"
    refused = "curl -s http://b.invalid/ https://c.invalid/ http://a.invalid:81/; env"
    async with serving(upstream) as port:
        shop.env["HTTP_PROXY"] = shop.env["HTTPS_PROXY"] = f"http://me:{SECRET}@127.0.0.1:{port}"
        async with shop.harness(approve="draft") as harness:
            asked = await drafted(shop, harness, shell(get, needs=["net:a.invalid"]), refused)
            assert not heads
            done = await harness.approve(asked.pending.id)
            got, said = await results(harness, done)
    assert output(got) == "bodybody"
    assert [head.split()[1] for head in heads] == [b"http://a.invalid/x", b"a.invalid:80"]
    assert all(base64.b64encode(f"me:{SECRET}".encode()) in head for head in heads)
    assert "refused net:b.invalid, net:c.invalid, net:a.invalid:81." in said
    assert "me:" not in output(said)
    assert SECRET not in heard(shop)
    assert done.calls[0].networked


@pytest.mark.parametrize(
    "body", [b"Content-Length: 2\r\n\r\nhi", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"]
)
async def test_a_second_request_on_a_connection_is_not_passed_on(inside, body):
    received = asyncio.Future()

    async def upstream(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\n")
        writer.write_eof()
        received.set_result(await reader.read())

    async with serving(upstream) as port:
        await inside.open("net:a.invalid", http_proxy=f"127.0.0.1:{port}")
        first = b"POST http://a.invalid/ HTTP/1.1\r\nHost: b.invalid\r\n" + body
        reply = await inside.ask(first + b"GET http://b.invalid/ HTTP/1.1\r\n\r\n")
        assert b"hi" in await received
    assert b"b.invalid" not in received.result()
    assert reply == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"


async def test_a_host_that_stalls_or_does_not_resolve_is_named(inside, monkeypatch):
    monkeypatch.setattr(network, "CONNECT_S", 0.5)
    async with serving(lambda reader, writer: reader.read()) as port:
        await inside.open("net:a.invalid", "net:b.invalid", https_proxy=f"127.0.0.1:{port}", no_proxy="b.invalid")
        for host in (b"a", b"b"):
            assert (await inside.ask(b"CONNECT %s.invalid:443 HTTP/1.1\r\n\r\n" % host)).startswith(b"HTTP/1.1 502")
    assert inside.network.take_notes() == (
        "net:a.invalid:443 is granted, but it did not answer within 0.5 s. "
        "net:b.invalid:443 is granted, but its name does not resolve."
    )
    assert (await inside.ask(b"nonsense\r\n\r\n")).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
async def test_a_port_carries_any_protocol_and_a_half_close(inside, address):
    async def reverse(reader, writer):
        writer.write((await reader.read())[::-1])

    async with serving(reverse) as port:
        await inside.open(f"net:localhost:{port}")
        reader, writer = await inside.connect(port, address)
        writer.write(b"\0abc")
        writer.write_eof()
        assert await reader.read() == b"cba\0"


async def test_a_slow_reader_holds_the_sender_back_and_a_removed_grant_closes_the_connection(inside):
    held_back = asyncio.Future()

    async def flood(reader, writer):
        with suppress(TimeoutError):
            for _ in range(200):
                writer.write(bytes(1 << 20))
                await asyncio.wait_for(writer.drain(), 0.3)
            held_back.set_result(False)
            return
        held_back.set_result(True)
        await reader.read()

    async with serving(flood) as port:
        await inside.open(f"net:localhost:{port}")
        reader, _ = await inside.connect(port)
        assert await held_back
        inside.grants = []
        await until(lambda: not inside.network.ports)
        with pytest.raises(ConnectionResetError):
            await reader.read()


async def test_a_port_that_the_sandbox_already_has_stays_its_own_until_it_is_free(inside):
    with inside.spaces.new_socket(socket.AF_INET) as own:
        own.bind(("127.0.0.1", 0))
        own.listen()
        await inside.open(grant := f"net:localhost:{(port := own.getsockname()[1])}")
        assert "already has port" in inside.network.take_notes()
    await inside.open(grant)
    assert inside.network.ports == [port]


async def test_the_model_is_told_why_a_port_fails(shop):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        get = f"curl -s http://127.0.0.1:{port}/"
        (ungranted,) = await told(shop, get)
        async with shop.harness() as harness:
            await harness.grant(f"net:localhost:{port}")
        shop.env["PATH"] += f":{os.path.dirname(os.path.realpath(sys.executable))}"
        serve = f"{os.path.realpath(sys.executable)} -IS -c 'import socket; socket.create_server((\"\", {port}))'"
        empty, taken = await told(shop, get, serve)
    assert f"name net:localhost:{port} in `needs`" in ungranted
    assert "nothing listens" in empty
    assert "Give your server another" in taken


async def test_stop_closes_a_download_and_leaves_the_draft(shop):
    begun, closed = asyncio.Event(), asyncio.Event()

    async def stall(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf")
        begun.set()
        with suppress(OSError):
            await reader.read()
        closed.set()

    async with serving(stall) as port, shop.harness(approve="draft") as harness:
        await harness.grant(f"net:localhost:{port}")
        shop.model.will(calls(edit("a.conf"), shell(f"curl -s --noproxy '' http://localhost:{port}/")))
        await harness.hold("t")
        await harness.run("go", thread="t")
        await until(begun.is_set)
        stopped = await harness.cancel("t")
        await until(closed.is_set)
        assert "could use the network" in stopped.receipt.notes[-1]
        assert "a.conf" in (await harness.diff("t")).draft.diff
