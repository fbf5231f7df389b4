"""What a draft costs in a large workspace."""

import statistics
import time

from figures import Figure
from rig import Rig, medians, rig, support, timed
from snapshots import make_tree
from steps import steps_ms

from interlock import call, calls, say

SMALL, LARGE = 100, 100_000
COMMAND = "echo x >> a.conf"


def _start_ms(place: Rig) -> float:
    """From the start of `interlock run` until it has run one command in a new draft, and exits."""
    place.model.will(calls(call("shell", command="true")), say("Done."))
    return timed(lambda: place.cli("run", "go", "--approve", "draft"))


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
    ]
