"""How soon the chat takes keys, and what it costs while nobody uses it."""

import os
import pty
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from select import select
from statistics import median

import psutil
from figures import Figure

from interlock import ScriptedEndpoint, say

ROUNDS, IDLE_S = 5, 10


@contextmanager
def _chat(root: Path, url: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    env = {"PATH": os.environ["PATH"], "HOME": str(root), "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    env |= {"INTERLOCK_HOME": str(root / "state"), "INTERLOCK_MODEL": "scripted", "OPENAI_BASE_URL": url}
    keyboard, tty = pty.openpty()
    command = [sys.executable, "-m", "interlock.cli", "chat"]
    child = subprocess.Popen(command, cwd=root / "work", env=env, stdin=tty, stdout=tty, stderr=tty)
    try:
        yield child, keyboard
    finally:
        child.terminate()
        child.wait()
        os.close(keyboard)
        os.close(tty)


def _read_until(keyboard: int, words: bytes) -> None:
    seen = b""
    while words not in seen:
        if not select([keyboard], [], [], 60)[0]:
            raise TimeoutError(f"The chat never showed {words!r}: {seen[-500:]!r}")
        seen += os.read(keyboard, 65536)


def _prompt_s(root: Path, url: str) -> float:
    """Until the status line is drawn, which comes after the input line is live."""
    began = time.perf_counter()
    with _chat(root, url) as (_, keyboard):
        _read_until(keyboard, b"idle")
        return time.perf_counter() - began


def _import_s() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import langgraph.graph, openai"], check=True)
    return time.perf_counter() - began


def _idle(root: Path, url: str) -> tuple[float, float]:
    """Megabytes and percent of a core, after a run, so that everything is loaded."""
    with _chat(root, url) as (child, keyboard):
        _read_until(keyboard, b"idle")
        os.write(keyboard, b"hello\r")
        _read_until(keyboard, b"completed")
        time.sleep(1)
        process = psutil.Process(child.pid)
        percent = process.cpu_percent(IDLE_S)
        return sum(one.memory_info().rss for one in (process, *process.children(recursive=True))) / 1e6, percent


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder, ScriptedEndpoint(default=say("**Hello.**")) as model:
        root = Path(folder)
        (root / "work").mkdir()
        megabytes, percent = _idle(root, model.url)
        ours, imports = zip(*((_prompt_s(root, model.url), _import_s()) for _ in range(ROUNDS)), strict=True)
    return [
        Figure("chat: prompt ready, against importing LangGraph and openai", median(ours), median(imports), "s", 1 / 3),
        Figure("chat: idle memory, against its limit", megabytes, 150, "MB", 1),
        Figure("chat: idle CPU, against its limit", percent, 1, "% of a core", 1),
    ]
