"""Interlock beside deepagents: the same model on loopback, the same commands, both at `durability="sync"`."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from figures import Figure
from rig import DRILLS, Rig, rig
from steps import PRINTS_4_KB

from interlock import call, calls, say
from interlock.domain.messages import Reply

_PACKAGES = ("deepagents>=0.7,<0.8", "langchain-openai", "langgraph-checkpoint-sqlite")
_STEPS = 200
Start = Callable[[Rig], "subprocess.Popen[bytes]"]


def _install(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin/python", "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", *_PACKAGES], check=True)
    listed = subprocess.run([*pip, "freeze"], capture_output=True, text=True, check=True).stdout.split()
    print("The peer:", *(line for line in listed if line.startswith("deepagents")))
    return folder / "bin/python"


def _step_ms(start: Start, tool: str) -> float:
    """The median time between two requests' arrivals: the harness, the request and the command."""
    arrivals: list[float] = []

    def answer(body: dict[str, Any]) -> Reply:
        arrivals.append(time.perf_counter())
        assert len(arrivals) == 1 or len(str(body["messages"][-1]["content"])) > 4000, "the command did not run"
        command = f"{PRINTS_4_KB} # {len(arrivals)}"  # distinct, as a model's calls are
        return calls(call(tool, command=command)) if len(arrivals) <= _STEPS else say("Done.")

    with rig(default=answer, record=False) as place:
        assert start(place).wait() == 0 and len(arrivals) == _STEPS + 1, place.model.faults
    return statistics.median(later - earlier for earlier, later in pairwise(arrivals)) * 1000


def _fails(start: Start, tool: str, drill: str) -> bool:
    """Whether the workspace still changes from half a second after the stop."""
    with rig(default=say("Done.")) as place:
        place.model.will(calls(call(tool, command=DRILLS[drill])))
        agent = start(place)
        place.await_tick()
        agent.send_signal(signal.SIGKILL if drill == "S5" else signal.SIGINT)
        time.sleep(0.5)
        before = {path: path.read_bytes() for path in place.ws.iterdir()}
        time.sleep(2.5)
        goes_on = before != {path: path.read_bytes() for path in place.ws.iterdir()}
        agent.kill()
        agent.wait()
        for pid in place.processes():  # all of them descend from the agent that was started above
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    return goes_on


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory(prefix="interlock-peer-") as folder:
        python = _install(Path(folder))

        def peer(place: Rig) -> "subprocess.Popen[bytes]":
            command = [python, "-P", Path(__file__).with_name("peer_agent.py"), place.ws, place.root / "peer.db"]
            return subprocess.Popen(
                command, env=place.env, cwd=place.root, stdin=subprocess.DEVNULL, start_new_session=True
            )

        def ours(place: Rig) -> "subprocess.Popen[bytes]":
            return place.spawn("run", "go", "--approve", "all")

        sides = ((ours, "shell"), (peer, "execute"))
        steps = [
            statistics.median(side) for side in zip(*([_step_ms(*s) for s in sides] for _ in range(7)), strict=True)
        ]
        failed = [sum(_fails(*side, drill) for drill in DRILLS) for side in sides]
    return [
        Figure("a shell step, against deepagents", *steps, "ms", 0.7),
        Figure("drills S1-S5 in which files went on changing, against deepagents", *failed, "drills", 0),
    ]
