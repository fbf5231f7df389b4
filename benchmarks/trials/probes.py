"""What a forked process gets beside the product. The probes only watch and wait: they change no decision."""

import os
import signal
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from scene import Scene

from interlock.domain.events import Event, RunEnded, StopChanged
from interlock.ledger.database import Database
from interlock.ledger.store import Tx
from interlock.workspace import disk

_LONGEST_HOLD_S = 3.0


class Probes:
    def __init__(self, scene: Scene, held_at: frozenset[tuple[str, int]], dies_at: int | None) -> None:
        self._scene, self._held_at, self._dies_at = scene, held_at, dies_at
        self._taken = 0
        self._stopping = False

    def attach(self) -> None:
        transaction, apply, emit = Database.transaction, disk.apply, Tx.emit

        # Before a commit, what it would record has happened. After it, what it announces has not.
        @contextmanager
        def counted(db: Database, *, write: bool) -> Generator[None]:
            with transaction(db, write=write):
                yield
                if write:
                    self._step("before a commit")
            if write:
                self._step("after a commit")

        def counted_apply(*args: Any, **more: Any) -> None:
            apply(*args, **more)
            self._step("after a file's write", "write")

        def watched(tx: Tx, event: Event) -> None:
            self._hear(event)
            emit(tx, event)

        Database.transaction, disk.apply, Tx.emit = counted, counted_apply, watched

    def _hear(self, event: Event) -> None:
        """Looks for survivors at the instant of the claim. From outside, the owner's exit would soon hide them."""
        if isinstance(event, RunEnded | StopChanged):
            self._stopping = isinstance(event, StopChanged)
        if isinstance(event, RunEnded) and event.state == "cancelled":
            self._scene.note(cancelled=event.run, alive=self._scene.alive(), starts=self._scene.starts())

    def _step(self, where: str, *also: str) -> None:
        self._taken += 1
        if self._taken == self._dies_at:
            self._scene.note(died=os.getpid(), where=where)
            os.kill(os.getpid(), signal.SIGKILL)
        for moment in ("step", *also, *["stop"] * self._stopping):
            if (place := (moment, self._scene.take_step(moment))) in self._held_at:
                self._scene.note(held=place, pid=os.getpid(), where=where)
                deadline = time.monotonic() + _LONGEST_HOLD_S
                while not self._scene.gate(*place).exists() and time.monotonic() < deadline:
                    time.sleep(0.002)
