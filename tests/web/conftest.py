import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from kit import PATIENCE_S, until

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


class Server:
    """A real `interlock serve` process, and a client that is signed in."""

    def __init__(self, shop, *flags, port=0, **options):
        self.child = shop.spawn("serve", "--port", str(port), "--json", *flags, **options)
        first = json.loads(self.child.stdout.readline())
        assert "error" not in first, first["error"]
        self.url, self.token, self.link = first["url"], first["token"], first["link"]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx2.AsyncClient(
            base_url=f"{self.url}/api",
            headers={"authorization": f"Bearer {self.token}"},
            timeout=PATIENCE_S,
            trust_env=False,
            verify=False,  # there is no TLS here, and loading certificates is slow
        )

    async def get(self, path, code=200, **options):
        return self._json(await self.http.get(path, **options), code)

    async def post(self, path, code=200, **body):
        return self._json(await self.http.post(path, content=json.dumps(body) if body else None), code)

    @staticmethod
    def _json(response, code):
        assert response.status_code == code, response.text
        assert code == 200 or set(response.json()) - {"advice"} == {"error"}
        return response.json()

    async def reaches(self, state, thread="t"):
        async def reached():
            status = await self.get(f"/threads/{thread}")
            return status["run"]["state"] == state and status

        return await until(reached, f"the run to be {state}")

    async def request(self, thread="t"):
        """Starts a run, and returns the request that it comes to wait for."""
        await self.post("/runs", task="Raise the timeout", thread=thread)
        return (await self.reaches("waiting", thread))["pending"]


@pytest.fixture
async def serve(shop):
    servers = []

    def start(*flags, **options):
        servers.append(Server(shop, *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        await server.http.aclose()
        server.child.terminate()
        assert server.child.wait(PATIENCE_S) in (0, -9)
        said = server.child.stderr.read().decode()
        assert not said, said


@pytest.fixture(scope="session")
def chromium():
    """The address of this worker's one Chromium. Playwright keeps it in a thread, as each test has its own loop."""
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    names = (os.environ.get("INTERLOCK_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("No chromium is on PATH, and INTERLOCK_CHROMIUM names none")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [*CHROMIUM_FLAGS, f"--remote-debugging-port={port}"]
    with ThreadPoolExecutor(1) as thread:
        playwright = thread.submit(api.sync_playwright().start).result()
        try:
            thread.submit(playwright.chromium.launch, executable_path=program, args=flags).result()
            yield f"http://127.0.0.1:{port}"
        finally:
            thread.submit(playwright.stop).result()


@pytest.fixture
async def browser(chromium):
    """A new profile in it, which shares no cookies or storage with another test."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=PATIENCE_S * 500)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)
        profile = await browser.new_context(viewport={"width": 1360, "height": 860})
        yield profile
        await profile.close()


@pytest.fixture
async def visit(browser):
    """Opens a signed-in tab. A script error, or a breach of the content security policy, fails the test."""
    faults = []

    async def tab(server, thread=None):
        page = await browser.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        await page.goto(server.link + (f"&thread={thread}" if thread else ""))
        return page

    yield tab
    assert not faults
