"""What a draft costs in a large workspace, and what many cost a list of threads."""

import asyncio
import statistics
import subprocess
import time

from figures import Figure
from rig import Rig, medians, rig, support, timed
from snapshots import make_tree
from steps import steps_ms

from interlock import call, calls, say

SMALL, LARGE = 100, 100_000
WAITING = 50
COMMAND = "echo x >> a.conf"


def _start_ms(place: Rig) -> float:
    """From the start of `interlock run` until it has run one command in a new draft, and exits."""
    place.model.will(calls(call("shell", command="true")), say("Done."))
    return timed(lambda: place.cli("run", "go", "--approve", "draft"))


async def _leave_drafts(place: Rig, count: int) -> None:
    """In a repository. Each draft changes a file that all the others change, adds two, and passes its check."""
    commit = "git init -q; git add -A; git -c user.name=b -c user.email=b commit -qm first"
    await asyncio.to_thread(subprocess.run, ["sh", "-ec", commit], cwd=place.ws, env=place.env, check=True)
    async with place.harness(approve="draft", check="true") as harness:
        for number in range(count):
            work = f"{COMMAND}; seq 40 > new-{number}; seq 40 > test-{number}"
            place.model.will(calls(call("shell", command=work)), say("Done."))
            assert (await harness.run("go")).pending


def threads_figure() -> Figure:
    with rig() as one, rig() as many:
        asyncio.run(_leave_drafts(one, 1))
        asyncio.run(_leave_drafts(many, WAITING))
        times = medians([lambda place=place: timed(place.spawn("threads").wait) for place in (many, one)], 9)
    return Figure(f"`threads` with {WAITING} waiting drafts, against one", *times, "ms", 1.5)


def measure() -> list[Figure]:
    if fault := support().draft:
        print(f"The figures for drafts are left out. {fault}")
        return []
    with rig() as small, rig() as large:
        make_tree(small.ws, SMALL)
        make_tree(large.ws, LARGE)
        starts = medians([lambda: _start_ms(large), lambda: _start_ms(small)], 5)
        ordinary, drafted = [], []
        for _ in range(2):
            ordinary += steps_ms(large, 8, COMMAND)[1:]
            time.sleep(1)  # unmounting a draft syncs the file system, and should not pay for the snapshots' writes
            drafted += steps_ms(large, 8, COMMAND, approve="draft")[1:]
    steps = [statistics.median(its) for its in (drafted, ordinary)]
    return [
        Figure(f"a draft's start at {LARGE:,} files, against {SMALL}", *starts, "ms", 1.5),
        Figure(f"a command in a draft at {LARGE:,} files, against an ordinary one", *steps, "ms", 0.25),
        threads_figure(),
    ]
