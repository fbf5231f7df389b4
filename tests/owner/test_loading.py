"""`catch_warnings` in one thread drops the filters that another has added meanwhile. No warning may get out by that."""

import subprocess
import sys
import warnings

import httpx2

from interlock import say
from interlock.ui.web.app import build_app
from interlock.ui.web.partials import Partials
from interlock.ui.web.service import Service

RACE = """
import asyncio, sys, threading, warnings
from interlock import Harness

entered, may_leave = threading.Event(), threading.Event()


def catch_warnings():
    with warnings.catch_warnings():
        entered.set()
        may_leave.wait(60)


class Race:
    '''Has another thread inside `catch_warnings` while `requests` adds its filter, and out before the warning.'''

    other = threading.Thread(target=catch_warnings, daemon=True)

    def find_spec(self, name, *_):
        if name == "requests":
            self.other.start()
            entered.wait(60)
        elif name == "urllib3.contrib.socks":
            may_leave.set()
            self.other.join(60)


async def main():
    async with Harness() as harness:
        print((await harness.run("go")).run.answer, may_leave.is_set())


sys.modules["socks"] = None  # it warns only where PySocks is not installed
sys.meta_path.insert(0, Race())
asyncio.run(main())
"""


def test_loading_langgraph_prints_no_warning_when_another_thread_resets_the_filters(shop):
    shop.model.will(say("Done."))
    done = subprocess.run([sys.executable, "-c", RACE], cwd=shop.ws, env=shop.env, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout == "Done. True\n"


async def test_a_request_to_the_server_relies_on_no_filter_that_another_thread_could_drop(harness, monkeypatch):
    transport = httpx2.ASGITransport(build_app(Service(harness, Partials(), print), "token"))
    async with httpx2.AsyncClient(transport=transport, headers={"authorization": "Bearer token"}) as client:
        with warnings.catch_warnings(record=True, action="always") as caught, monkeypatch.context() as patch:
            patch.setattr(warnings, "simplefilter", lambda *_, **__: None)
            replies = [await client.get(f"http://localhost/api/{path}") for path in ("threads", "openapi.json")]
    assert [reply.status_code for reply in replies] == [200, 200]
    assert caught == []
