"""Starts `interlock` commands as real processes, by forking a parent that has everything imported and no threads."""

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import forks
import program
import psutil
from plan import Death
from plants import PLANTS
from probes import Probes
from scene import Scene

from interlock import cli

_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_LIFE_S = 150


@dataclass(frozen=True)
class Order:
    args: list[str]
    scene: Scene
    output: Path
    environment: dict[str, str]
    held_at: frozenset[tuple[str, int]]
    dies_at: Death | None
    plant: str | None
    program: str | None
    """The approval mode of the program in `program.py`, if that is to run in place of the command line."""


def preload(*, postgres: bool) -> None:
    if postgres:
        for module in ("graph.postgres", "ledger.postgres"):
            import_module(f"interlock.{module}")
    cli.build("run")
    forks.preload("harness", "ledger", "ui.terminal")


class Nursery:
    """Make it before any thread. It adopts orphans, so it has no child left only when all that it started is gone."""

    def __init__(self) -> None:
        self._line, theirs = Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            self._line.close()
            _exit_with(lambda: _serve(theirs))
        theirs.close()

    def start(self, order: Order) -> int:
        return self._ask("start", order)

    def signal(self, pid: int, number: int) -> bool:
        """False if the process had ended."""
        return self._ask("signal", (pid, number))

    def look(self) -> tuple[dict[int, int], bool]:
        """The exit codes since the last look, and whether every process is gone."""
        return self._ask("look", None)

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self._pid).children(recursive=True)

    def clear(self) -> None:
        """Kills whatever a trial that went wrong has left."""
        while not self.look()[1]:
            for process in self.descendants():
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def close(self) -> None:
        self._line.close()
        os.waitpid(self._pid, 0)

    def _ask(self, verb: str, argument: object) -> Any:
        self._line.send((verb, argument))
        return self._line.recv()


def _exit_with(work: Callable[[], object]) -> None:
    code = 0
    try:
        work()
    except SystemExit as leaving:
        code = int(leaving.code or 0)
    except KeyboardInterrupt:
        code = 130
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        with suppress(BaseException):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


def _serve(line: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its line does
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("This system has no subreaper.")
    unreaped: set[int] = set()
    with suppress(EOFError, ConnectionError):
        while True:
            verb, argument = line.recv()
            if verb == "start":
                if (pid := os.fork()) == 0:
                    line.close()
                    _exit_with(lambda order=argument: _become(order))
                unreaped.add(pid)
                line.send(pid)
            elif verb == "signal":
                pid, number = argument
                lives = pid in unreaped and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if lives:
                    os.kill(pid, number)
                line.send(lives)
            else:
                line.send(_reap(unreaped))
    for pid in unreaped:
        os.kill(pid, signal.SIGKILL)


def _reap(unreaped: set[int]) -> tuple[dict[int, int], bool]:
    codes: dict[int, int] = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] in unreaped:
                unreaped.remove(ended[0])
                codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, True
    return codes, False


def _become(order: Order) -> None:
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.alarm(_LONGEST_LIFE_S)
    scene = order.scene
    for number, path in enumerate((os.devnull, f"{order.output}.out", f"{order.output}.err")):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(scene.workspace)
    os.environ.clear()
    os.environ.update(order.environment)
    Probes(scene, order.held_at, order.dies_at).attach()
    if order.plant:
        PLANTS[order.plant].plant()
    sys.argv = ["interlock", *order.args]
    program.main(order.args, order.program) if order.program else cli.main()
