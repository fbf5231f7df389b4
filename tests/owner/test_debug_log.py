import sys

import forks
from kit import KEY, edit

from interlock import calls, say

FAULTY = f"""
import asyncio
from interlock import Harness, ScriptedModel

async def main():
    async with Harness(model=ScriptedModel(RuntimeError("refused {KEY}"))) as harness:
        await harness.run("go")

asyncio.run(main())
"""


def test_the_log_follows_a_run_without_its_text(shop):
    shop.model.will(calls(edit("a.conf")), say("A private answer."))
    request = shop.cli("run", "a private task", "--thread", "t", code=3)["pending"]["id"]
    assert not (shop.home / "debug.log").exists()
    shop.cli("approve", request, env=shop.env | {"INTERLOCK_DEBUG": "1"})
    log = (shop.home / "debug.log").read_text()
    steps = ["request_changed approved", "owned as", "node write", "call_changed done", "run_ended", "released"]
    assert [log.index(step) for step in steps] == sorted(log.index(step) for step in steps)
    assert "private" not in log


def test_a_traceback_in_the_log_holds_no_key(shop):
    forks.run([sys.executable, "-c", FAULTY], cwd=shop.ws, env=shop.env | {"INTERLOCK_DEBUG": "1"}).check_returncode()
    log = (shop.home / "debug.log").read_text()
    assert "RuntimeError: refused [secret]" in log
    assert KEY not in log
