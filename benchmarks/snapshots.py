"""Snapshots against a shadow git repository, on the same generated source trees."""

import os
import random
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from figures import Figure

from interlock.domain.errors import AbortedError
from interlock.effects.snapshots.scanner import Snapshots
from interlock.workspace.blobs import Blobs

SIZES = (10_000, 100_000)
FILES_PER_FOLDER = 20
ROUNDS = 11
MB = 1_000_000
LARGE_MB, SMALL_FILES = (50, 150, 150, 150, 200, 250), 500
"""With small files of 100 KB, that is 1 GB of ignored data."""


def measure() -> list[Figure]:
    figures: list[Figure] = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            figures += _measure(Path(scratch), count)
    with tempfile.TemporaryDirectory() as scratch:
        return figures + _with_ignored_data(Path(scratch))


def _with_ignored_data(scratch: Path) -> list[Figure]:
    """Two equal source trees, of which one also has the data."""
    files = {name: make_tree(scratch / name, SIZES[0]) for name in ("plain", "with data")}
    data = scratch / "with data" / "data"
    data.mkdir()
    (data.parent / ".gitignore").write_text("data/\n")
    for number in range(SMALL_FILES):
        (data / f"result{number}").write_bytes(os.urandom(100_000))
    for number, size in enumerate(LARGE_MB):
        with (data / f"table{number}").open("wb") as file:
            file.writelines(os.urandom(MB) for _ in range(size))
    total = sum(path.stat().st_size for path in data.iterdir())
    with closing(Blobs(scratch / "blobs")) as blobs:
        plain, stopped, resumed = (
            Snapshots(scratch / "snapshots", scratch / name, blobs) for name in ("plain", "with data", "with data")
        )
        asked: list[float] = []

        def near_the_end() -> bool:
            if stopped.progress.bytes > 0.9 * total:
                asked.append(time.perf_counter())
            return bool(asked)

        began = time.perf_counter()
        with suppress(AbortedError):
            stopped.take(near_the_end)
        stop_ms, first_ms = ((time.perf_counter() - moment) * 1000 for moment in (asked[0], began))
        latest = {"plain": plain.take(), "with data": resumed.take()}
        read_again = resumed.progress.bytes

        def later(name: str, snapshots: Snapshots, number: int) -> float:
            _change(files[name], number)
            start, before = time.perf_counter(), latest[name]
            latest[name] = snapshots.take()
            if len(snapshots.compare(before, latest[name]).changes) != 3:
                raise RuntimeError("The scan did not find the three changes.")
            return (time.perf_counter() - start) * 1000

        os.sync()
        rounds = [(later("with data", resumed, number), later("plain", plain, number)) for number in range(ROUNDS)]
        with_data, without = (statistics.median(side) for side in zip(*rounds, strict=True))
        peaks = [_peak_mb(resumed, data / f"table{number}") for number in (len(LARGE_MB) - 1, 0)]
        for one in (plain, stopped, resumed):
            one.close()
    return [
        Figure("stopping the first snapshot of 1 GB of ignored data, against its time", stop_ms, first_ms, "ms", 0.05),
        Figure("read after a stop at nine tenths, against all of the data", read_again / MB, total / MB, "MB", 0.75),
        Figure("finding what a command changed, with that data and without", with_data, without, "ms", 1.25),
        Figure(f"memory to save a file of {LARGE_MB[-1]} MB, and one of {LARGE_MB[0]}", peaks[0], peaks[1], "MB", 1.25),
    ]


def _peak_mb(snapshots: Snapshots, changed: Path) -> float:
    with changed.open("r+b") as file:
        file.writelines(os.urandom(MB) for _ in range(LARGE_MB[0]))
    tracemalloc.start()
    try:
        snapshots.take()
        return tracemalloc.get_traced_memory()[1] / MB
    finally:
        tracemalloc.stop()


def _change(files: list[Path], number: int) -> None:
    for path in random.Random(number).sample(files, 3):
        with path.open("a") as file:
            file.write(f"changed = {number}\n")


def _measure(scratch: Path, count: int) -> list[Figure]:
    root = scratch / "workspace"
    files = make_tree(root, count)
    git = _shadow(scratch / "shadow", root)
    blobs = Blobs(scratch / "blobs")
    snapshots = Snapshots(scratch / "snapshots", root, blobs, exclude=[])
    ours, theirs = [], []

    def our_first() -> None:
        ours.append(snapshots.take())

    def their_first() -> None:
        git("add", "-A")
        theirs.append(git("write-tree").strip())

    def our_changes() -> list[str]:
        our_first()
        return [change.path for change in snapshots.compare(*ours[-2:]).changes]

    def their_changes() -> list[str]:
        git("add", "-A")
        return git("diff", "--cached", "--name-only", theirs[-1]).split()

    first = []
    for side in (our_first, their_first):
        os.sync()
        first.append(_timed(side)[0])
    os.sync()
    rounds = []
    for number in range(ROUNDS):
        _change(files, number)
        (our_ms, found), (their_ms, expected) = _timed(our_changes), _timed(their_changes)
        if found != expected or len(found) != 3:
            raise RuntimeError(f"The two sides found different changes: {found} and {expected}")
        theirs.append(git("write-tree").strip())
        rounds.append((our_ms, their_ms))
    snapshots.close()
    blobs.close()
    later = [statistics.median(side) for side in zip(*rounds, strict=True)]
    return [
        Figure(f"first snapshot, {count:,} files", first[0], first[1], "ms", 1.0),
        Figure(f"finding what a command changed, {count:,} files", later[0], later[1], "ms", 1.5),
    ]


def make_tree(root: Path, count: int) -> list[Path]:
    """Distinct text files of about 3 KB on average, three folders deep."""
    rng = random.Random(count)
    words = [f"{rng.getrandbits(24):x}" for _ in range(300)]
    lines = [f"    {rng.choice(words)} = {rng.choice(words)}({rng.choice(words)}, self.value)\n" for _ in range(5000)]
    files = []
    for number in range(count):
        folder = number // FILES_PER_FOLDER
        path = root / f"package{folder // 100}" / f"part{folder // 10 % 10}" / f"unit{folder % 10}" / f"f{number}.py"
        if number % FILES_PER_FOLDER == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"# {number}\n" + "".join(rng.choices(lines, k=int(rng.expovariate(1 / 70)))))
        files.append(path)
    # Both sides read again what is as new as their last scan, git to the second.
    time.sleep(1.1)
    return files


def _shadow(folder: Path, root: Path) -> Callable[..., str]:
    settings = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    env = {"PATH": os.environ["PATH"], "GIT_DIR": str(folder), "GIT_WORK_TREE": str(root), **settings}

    def git(*args: str) -> str:
        return subprocess.run(["git", *args], cwd=root, env=env, check=True, capture_output=True, text=True).stdout

    git("init", "-q")
    return git


def _timed(work: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    return (time.perf_counter() - start) * 1000, result
