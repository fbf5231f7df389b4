import asyncio
import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from draft_kit import SUPPORT

from interlock.shell.commands import Shell
from interlock.shell.sandbox import Layer, Sandbox, View
from interlock.shell.toolchains import Toolchains

SECRET = "sk-test-0123456789abcdef"

# Every loop is bounded, so that a failing test leaves nothing behind for long.
LOOP = "echo $BASHPID > pid; echo ready; for i in $(seq 600); do echo $i >> ticks; sleep 0.05; done"
DRILLS = {
    "plain": LOOP,
    "ignores_signals": f"trap '' TERM INT HUP; {LOOP}",
    "setsid": f"setsid bash -c '{LOOP}' & sleep 30",
    "double_fork": f"(env -i setsid /bin/bash -c '{LOOP}' &); sleep 30",
    "respawns": "echo ready; hop() { [ $SECONDS -lt 20 ] && hop & }; hop; sleep 30",
    "many": "for i in $(seq 100); do sleep 30 & done; echo ready; wait",
}


class Bench:
    """A shell, a workspace, and an independent way to see what still runs there."""

    secret = SECRET

    def __init__(self, root):
        self.workspace, self.state = root / "workspace", root / "state"
        self.workspace.mkdir()
        self.environment = {**os.environ, "OPENAI_API_KEY": SECRET}
        self.sandbox = None
        self.shown = []
        self.shells, self.owners = [], []
        self._ids = itertools.count()
        self.shell = self.new_shell()

    def new_shell(self, grace_s=20, secrets=(SECRET,), **variables):
        shell = Shell(self.state, grace_s=grace_s, environment={**self.environment, **variables}, secrets=secrets)
        self.shells.append(shell)
        return shell

    async def start(self, command, **options):
        self.call = f"c{next(self._ids)}"
        options = {"cwd": self.workspace, "on_output": self.shown.append, "sandbox": self.sandbox, **options}
        return await self.shell.start(self.call, command, **options)

    async def ready(self, command, **options):
        process = await self.start(command, **options)
        await self.printed("ready")
        return process

    async def run(self, command, **options):
        process = await self.start(command, **options)
        ended = await process.ended
        return ended.exit, self.text

    @property
    def text(self):
        return self.shell.output(self.call).text

    async def printed(self, word):
        await self.until(lambda: word in self.text)

    async def until(self, condition):
        deadline = time.monotonic() + 15
        while not condition():
            assert time.monotonic() < deadline, f"it never happened; the output is {self.text!r}"
            await asyncio.sleep(0.005)

    def running(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.workspace):
                    found.append(process)
        return found

    def guard_and_keeper(self):
        """The ancestors of the workspace's processes that are neither in it nor an owner."""
        member = self.running()[0]
        guard = next(parent for parent in member.parents() if "shell.keeper" in " ".join(parent.cmdline()))
        return guard, guard.parent()

    def owner(self, command, *quirks):
        """Run `command` as the call "theirs" in another process."""
        self.call = "theirs"
        script = Path(__file__).with_name("owner.py")
        quirks = (*quirks, "sandbox") if self.sandbox else quirks
        argv = [sys.executable, script, self.state, self.workspace, command, *quirks]
        env = {**os.environ, "INTERLOCK_FALLBACK": "1"} if "fallback" in quirks else None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        owner = subprocess.Popen(argv, env=env, text=True, start_new_session=True, **pipes)
        self.owners.append(owner)
        return owner

    def kill(self, owner):
        os.killpg(owner.pid, signal.SIGKILL)
        owner.wait()


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    for owner in bench.owners:
        with owner:
            owner.kill()
    for shell in bench.shells:
        await shell.aclose()


@pytest.fixture
def sandboxed(bench):
    if SUPPORT.sandbox:
        pytest.skip(SUPPORT.sandbox)
    with closing(Sandbox(bench.state / "sandboxes/one", bench.state, os.environ, bench.state)) as sandbox:
        view = View(bench.workspace, [Layer(bench.workspace, direct=True)], environment=bench.environment)
        bench.sandbox = sandbox.prepare(view, Toolchains())
        yield bench


@pytest.fixture(params=["bench", "sandboxed"])
def anywhere(request, bench):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=DRILLS)
def drill(request):
    return DRILLS[request.param]
