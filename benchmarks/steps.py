"""What one step costs the harness: in a long thread, on disk, and in the sandbox."""

import asyncio
import statistics
import subprocess
import time
from itertools import pairwise
from typing import Any

from figures import Figure
from rig import Rig, rig, size_of, support, timed

from interlock import call, calls, say
from interlock.domain.messages import Listener, Prompt, Reply

PRINTS_4_KB = "head -c 3072 /dev/urandom | base64 -w 0"


class InstantModel:
    """Notes when it is asked. It sends nothing, so the time between two requests is the harness's own."""

    def __init__(self, steps: int, command: str) -> None:
        self.asked_at: list[float] = []
        self._steps, self._command = steps, command

    async def reply(self, prompt: Prompt, listener: Listener) -> Reply:
        listener.admit()
        self.asked_at.append(time.perf_counter())
        command = f"{self._command} # {len(self.asked_at)}"  # the same call with the same result would end the run
        return calls(call("shell", command=command)) if len(self.asked_at) <= self._steps else say("Done.")

    async def aclose(self) -> None:
        pass


def steps_ms(place: Rig, steps: int, command: str, thread: str | None = None, **options: Any) -> list[float]:
    model = InstantModel(steps, command)

    async def drive() -> None:
        async with place.harness(model=model, **{"approve": "all"} | options) as harness:
            status = await harness.run("go", thread=thread)
            if status.pending:
                status = await harness.approve(status.pending.id)
            assert status.run and status.run.state == "completed" and {c.state for c in status.calls} == {"done"}

    asyncio.run(drive())
    return [(later - earlier) * 1000 for earlier, later in pairwise(model.asked_at)]


def _long_thread() -> list[Figure]:
    with rig() as short, rig() as long:
        steps_ms(short, 200, PRINTS_4_KB, "t")
        stored = size_of(short.root / "state") / 1e6
        steps_ms(long, 2000, PRINTS_4_KB, "t")
        early, late = [], []
        for _ in range(3):
            early += steps_ms(short, 20, PRINTS_4_KB, "t")
            late += steps_ms(long, 20, PRINTS_4_KB, "t")
    return [
        Figure("stored after 200 steps of 4 KB, against 4.4 MB", stored, 4.4, "MB", 1),
        Figure(
            "a step at 2,000 steps, against one at 200", statistics.median(late), statistics.median(early), "ms", 1.2
        ),
    ]


def _confined() -> list[Figure]:
    if fault := support().sandbox:
        print(f"The sandbox's figure is left out. {fault}")
        return []
    samples: dict[str, list[float]] = {"plain": [], "sandbox": [], "bwrap": []}
    with rig() as place:
        bare = [place.env.get("INTERLOCK_BWRAP", "bwrap"), "--ro-bind", "/", "/", "--unshare-all", "true"]
        for _ in range(7):
            samples["plain"] += steps_ms(place, 20, "echo x >> a.conf")
            samples["sandbox"] += steps_ms(place, 20, "echo x >> a.conf", sandbox=True)
            samples["bwrap"] += [timed(lambda: subprocess.run(bare, check=True)) for _ in range(20)]
    plain, confined, bwrap = (statistics.median(samples[mode]) for mode in ("plain", "sandbox", "bwrap"))
    return [Figure("a step with --sandbox, against a plain one plus a bare bwrap", confined, plain + bwrap, "ms", 2)]


def measure() -> list[Figure]:
    return [*_long_thread(), *_confined()]
