"""Undoing many files and approving a draft of them, against git, and what it costs a step to watch a repository."""

import os
import statistics
import subprocess
from collections.abc import Callable
from itertools import cycle

from figures import Figure
from rig import Rig, medians, rig, support, timed, wait_for
from snapshots import make_tree
from steps import steps_ms

from interlock import call, calls, say

FEW, MANY = 10_000, 50_000
CHANGE_ALL = "find . -name '*.py' -print0 | xargs -0 sed -i '1i # changed'"
_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_COMMIT = "git init -q; git add -A; git -c user.name=b -c user.email=b -c gc.auto=0 commit -qm first"


def _sh(place: Rig, command: str) -> str:
    return subprocess.check_output(["sh", "-ec", command], cwd=place.ws, env=place.env | _GIT, text=True)


def _finish(place: Rig, *args: str) -> None:
    with place.spawn(*args) as process:
        if process.wait():
            raise RuntimeError(f"{args[0]} ended with {process.returncode}")


def _restoring(place: Rig, change: Callable[[], object], restore: Callable[[], object]) -> float:
    change()
    os.sync()
    took = timed(restore)
    if left := _sh(place, "git status --porcelain"):
        raise RuntimeError(f"Not everything was restored: {left[:200]}")
    return took


def _undo_ms(count: int, rounds: int) -> list[float]:
    """An undo, one that finishes an undo which was killed when it began to write, and at FEW files git's reset."""
    with rig() as place:
        first = make_tree(place.ws, count)[0]
        _sh(place, _COMMIT)

        def run() -> None:
            place.model.will(calls(call("shell", command=CHANGE_ALL)), say("Done."))
            place.cli("run", "go", "--thread", "t", "--approve", "all")

        def run_and_crash() -> None:
            run()
            changed = first.stat().st_ino
            with place.spawn("undo", "t") as undoing:
                wait_for(lambda: first.stat().st_ino != changed)
                undoing.kill()

        def undo() -> None:
            _finish(place, "undo", "t")

        measures = [
            lambda: _restoring(place, run, undo),
            lambda: _restoring(place, run_and_crash, undo),
            lambda: _restoring(place, lambda: _sh(place, CHANGE_ALL), lambda: _sh(place, "git reset -q --hard; sync")),
        ]
        return medians(measures if count == FEW else measures[:2], rounds, warm_up=False)


def _approval_ms(count: int, rounds: int) -> float:
    with rig() as place:
        make_tree(place.ws, count)

        def approve() -> float:
            place.model.will(calls(call("shell", command=CHANGE_ALL)), say("Done."))
            with place.spawn("run", "go", "--thread", "t", "--approve", "draft"):
                pass
            request = place.cli("status", "t")["pending"]["id"]
            os.sync()
            return timed(lambda: _finish(place, "approve", request))

        return medians([approve], rounds, warm_up=False)[0]


def _approvals(reset_ms: float) -> list[Figure]:
    if fault := support().draft:
        print(f"The figures for approving a draft are left out. {fault}")
        return []
    few, many, times = _approval_ms(FEW, 3), _approval_ms(MANY, 1), MANY // FEW
    return [
        Figure(f"approving a draft of {FEW:,} files, against git reset --hard and a sync", few, reset_ms, "ms", 3),
        Figure(f"approving a draft of {MANY:,} files, against {times} of {FEW:,}", many, times * few, "ms", 1.3),
    ]


def _watching() -> Figure:
    samples: dict[bool, list[float]] = {True: [], False: []}
    with rig() as watched, rig() as plain:
        for place in (watched, plain):
            make_tree(place.ws, 200)
        _sh(watched, f"{_COMMIT}; for n in $(seq 10); do git branch b$n; git tag v$n; done")
        for _, place in zip(range(48), cycle((watched, plain))):
            samples[place is watched] += steps_ms(place, 40, "true")
    ours, baseline = (statistics.median(samples[side]) for side in (True, False))
    return Figure("a step in an unchanged repository, against one without .git", ours, baseline, "ms", 1.15)


def measure() -> list[Figure]:
    (undo, finished, reset), (large, large_finished) = _undo_ms(FEW, 3), _undo_ms(MANY, 1)
    times = MANY // FEW
    return [
        Figure(f"undo of {FEW:,} files, against git reset --hard and a sync", undo, reset, "ms", 2.5),
        Figure(f"undo of {MANY:,} files, against {times} of {FEW:,}", large, times * undo, "ms", 1.3),
        Figure("the same, finished after a crash", large_finished, times * finished, "ms", 1.3),
        *_approvals(reset),
        _watching(),
    ]
