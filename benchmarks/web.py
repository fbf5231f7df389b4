"""Stop over HTTP with many event streams open, and how long a large diff holds up the page."""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import httpx2
from figures import Figure

from interlock import ScriptedEndpoint, call, calls

STREAMS = 50
STOPS = 15
LONG, SHORT = 5000, 50
COMMENTS = 100
OPENINGS = 5

_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
_WATCH_STALLS = """
    window.longest = 0;
    let last = performance.now();
    setInterval(() => { const now = performance.now(); longest = Math.max(longest, now - last); last = now; }, 1);
"""


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch, ScriptedEndpoint(record=False) as model:
        workspace = Path(scratch, "workspace")
        workspace.mkdir()
        with _serving(workspace, model) as address:
            return asyncio.run(_measure(address, model, workspace))


@contextmanager
def _serving(workspace: Path, model: ScriptedEndpoint) -> Iterator[dict[str, str]]:
    environment = {
        "PATH": os.environ["PATH"],
        "INTERLOCK_HOME": str(workspace.with_name("state")),
        "INTERLOCK_CONFIG": os.devnull,
        "INTERLOCK_MODEL": "scripted",
        "OPENAI_BASE_URL": model.url,
    }
    command = [sys.executable, "-m", "interlock.cli", "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=workspace, env=environment, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())
        finally:
            server.terminate()


async def _measure(address: dict[str, str], model: ScriptedEndpoint, workspace: Path) -> list[Figure]:
    headers = {"authorization": f"Bearer {address['token']}"}
    async with httpx2.AsyncClient(
        base_url=f"{address['url']}/api", headers=headers, timeout=60, trust_env=False
    ) as api:
        times: dict[int, list[float]] = {0: [], STREAMS: []}
        for turn in range(STOPS):
            for streams, samples in times.items():
                samples.append(await _stop_ms(api, model, workspace, f"stop-{turn}-{streams}", streams))
        ours, baseline = statistics.median(times[STREAMS]), statistics.median(times[0])
        stop = Figure(f"Stop over HTTP with {STREAMS} event streams, against none", ours, baseline, "ms", 2)
        return [stop, *await _opening(api, model, address["link"])]


async def _request(api: httpx2.AsyncClient, thread: str) -> str:
    (await api.post("/runs", json={"task": "go", "thread": thread})).raise_for_status()
    async with asyncio.timeout(60):
        while not (pending := (await api.get(f"/threads/{thread}")).json()["pending"]):
            await asyncio.sleep(0.02)
    return pending["id"]


async def _stop_ms(
    api: httpx2.AsyncClient, model: ScriptedEndpoint, workspace: Path, thread: str, streams: int
) -> float:
    """Every stream follows the thread that is stopped, and must hear its end."""
    model.will(calls(call("shell", command=f"touch {thread}; sleep 30")))
    request = await _request(api, thread)
    async with AsyncExitStack() as stack, asyncio.timeout(60):
        readers = [await _stream(api, thread, stack) for _ in range(streams)]
        ends = asyncio.gather(*(_hear_end(reader) for reader in readers))
        await api.post(f"/requests/{request}/approve")
        while not (workspace / thread).exists():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        began = time.perf_counter()
        reply = await api.post(f"/threads/{thread}/cancel")
        took = time.perf_counter() - began
        assert reply.json()["receipt"]["stop_confirmed_at"]
        await ends
    return took * 1000


async def _stream(api: httpx2.AsyncClient, thread: str, stack: AsyncExitStack) -> asyncio.StreamReader:
    """A bare socket, so that the figure is the server's and not an HTTP client's."""
    reader, writer = await asyncio.open_connection(api.base_url.host, api.base_url.port)
    stack.callback(writer.close)
    head = f"Host: localhost\r\nAuthorization: {api.headers['authorization']}"
    writer.write(f"GET /api/threads/{thread}/events HTTP/1.1\r\n{head}\r\n\r\n".encode())
    await reader.readuntil(b"run_started")
    return reader


async def _hear_end(reader: asyncio.StreamReader) -> None:
    await reader.readuntil(b"run_ended")


async def _opening(api: httpx2.AsyncClient, model: ScriptedEndpoint, link: str) -> list[Figure]:
    """The time until every line of a diff is there, and the longest that the page could not answer meanwhile."""
    if not (program := shutil.which(os.environ.get("INTERLOCK_CHROMIUM", "chromium"))):
        print("The page is not measured: no chromium is on PATH.", file=sys.stderr)
        return []
    from playwright.async_api import async_playwright

    short, long, commented = cases = (SHORT, 0), (LONG, 0), (LONG, COMMENTS)
    stalls, loads = ({case: list[float]() for case in cases} for _ in range(2))
    for lines, comments in cases:
        content = "".join(f'value_{n} = compute({n}, "text") if ready else None  # note\n' for n in range(lines))
        model.will(calls(call("write_file", path="long.py", content=content)))
        request = await _request(api, f"diff-{lines}-{comments}")
        add = [{"path": "long.py", "first": 1 + n * lines // comments, "text": f"Why {n}?"} for n in range(comments)]
        (await api.post(f"/requests/{request}/comments", json={"add": add})).raise_for_status()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS)
        for _ in range(OPENINGS):
            for lines, comments in cases:
                page = await browser.new_page()
                await page.add_init_script(_WATCH_STALLS)
                await page.goto(f"{link}&thread=diff-{lines}-{comments}")
                async with asyncio.timeout(60):
                    while await page.evaluate("document.getElementsByClassName('added').length") < lines:
                        await asyncio.sleep(0.1)
                loads[lines, comments].append(await page.evaluate("performance.now()"))
                await asyncio.sleep(0.2)
                stalls[lines, comments].append(await page.evaluate("longest"))
                assert await page.locator(".line + .comment").count() == comments
                await page.close()
        await browser.close()
    stall, load = ({case: statistics.median(samples) for case, samples in its.items()} for its in (stalls, loads))
    diff, against = f"a {LONG:,}-line diff", f"with {COMMENTS} comments, against none"
    return [
        Figure(f"The page's longest stall on {diff}, against {SHORT} lines", stall[long], stall[short], "ms", 3),
        Figure(f"The page's longest stall on {diff} {against}", stall[commented], stall[long], "ms", 1.5),
        Figure(f"Drawing all of {diff} {against}", load[commented], load[long], "ms", 1.25),
    ]
