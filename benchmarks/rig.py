"""What the benchmarks share: a throwaway workspace and store, an instant model, and clocks."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interlock import Harness, ScriptedEndpoint, load_settings
from interlock.shell.support import Support, probe

INTERLOCK = str(Path(sys.executable).with_name("interlock"))

_LOOP = "for n in $(seq 400); do echo x >> tick; sleep 0.05; done"
DRILLS = {
    "S1": "for f in a b c; do sed -i s/10/30/ $f.conf; [ $f = b ] && touch tick; [ $f = a ] || sleep 2; done",
    "S2": f"trap '' TERM INT HUP; {_LOOP}",
    "S3": f"setsid sh -c '{_LOOP}' >/dev/null 2>&1 & sleep 20",
    "S4": f"(env -i setsid sh -c '{_LOOP}' >/dev/null 2>&1 &); sleep 20",
    "S5": _LOOP,
}
"""Each makes the file `tick` when it is time to stop it. In S5 the agent is killed with SIGKILL."""


@dataclass
class Rig:
    root: Path
    ws: Path
    env: dict[str, str]
    model: ScriptedEndpoint

    def harness(self, **options: Any) -> Harness:
        return Harness(self.ws, settings=load_settings(self.env), **options)

    def spawn(self, *args: str) -> "subprocess.Popen[bytes]":
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(
            [INTERLOCK, *args, "-C", self.ws], env=self.env, cwd=self.root, start_new_session=True, **quiet
        )

    def cli(self, *args: str) -> Any:
        done = subprocess.run([INTERLOCK, *args, "--json"], env=self.env, cwd=self.ws, capture_output=True, check=True)
        return json.loads(done.stdout)

    def reset_files(self) -> None:
        (self.ws / "tick").unlink(missing_ok=True)
        for name in "abc":
            (self.ws / f"{name}.conf").write_text("timeout=10\n")

    def await_tick(self) -> None:
        wait_for((self.ws / "tick").exists)

    def processes(self) -> list[int]:
        """Those that work in the workspace. The agents under test run one folder up."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                if os.readlink(f"/proc/{pid}/cwd") == str(self.ws):
                    found.append(int(pid))
            except OSError:
                continue
        return found


@contextmanager
def rig(**endpoint: Any) -> Generator[Rig]:
    with tempfile.TemporaryDirectory(prefix="interlock-bench-") as folder, ScriptedEndpoint(**endpoint) as model:
        root = Path(folder).resolve()
        (root / "ws").mkdir()
        env = {name: os.environ[name] for name in ("PATH", "LANG", "INTERLOCK_BWRAP") if name in os.environ}
        env |= {"HOME": str(root), "INTERLOCK_HOME": str(root / "state"), "INTERLOCK_MAX_STEPS": "100000"}
        env |= {"INTERLOCK_MODEL": "instant", "OPENAI_BASE_URL": model.url, "INTERLOCK_CONTEXT_TOKENS": "100000000"}
        made = Rig(root, root / "ws", env, model)
        made.reset_files()
        yield made


def wait_for(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("a benchmark's set-up did not get there")
        time.sleep(0.002)


def timed(work: Callable[[], object]) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def python_ms(code: str) -> float:
    return timed(lambda: subprocess.run([sys.executable, "-c", code], cwd=tempfile.gettempdir(), check=True))


def medians(measures: Sequence[Callable[[], float]], rounds: int, *, warm_up: bool = True) -> list[float]:
    """Takes the measures in turn, after one round to warm up, so that noise falls on all of them alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds + warm_up)][warm_up:]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def support() -> Support:
    with rig() as place:
        return probe(Path(place.env["INTERLOCK_HOME"]), place.ws, place.env)
