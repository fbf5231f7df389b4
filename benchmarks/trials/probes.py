"""What a forked process gets beside the product. The probes only watch and wait: they change no decision."""

import os
import signal
import time
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from plan import Death, mark
from scene import Scene

from interlock.domain.events import Event, RunEnded, StopChanged
from interlock.ledger.database import Database
from interlock.ledger.store import Tx
from interlock.workspace import disk
from interlock.workspace.git import GitFolder

_LONGEST_HOLD_S = 3.0
_GIT_WRITES = ("update-ref", "update-index", "reflog")


class Probes:
    def __init__(self, scene: Scene, held_at: frozenset[tuple[str, int]], dies_at: Death | None) -> None:
        self._scene, self._held_at, self._dies_at = scene, held_at, dies_at
        self._taken: Counter[str] = Counter()
        self._stopping = False

    def attach(self) -> None:
        transaction, apply, emit = Database.transaction, disk.apply, Tx.emit
        commit, git, link = disk.Prepared.commit, GitFolder.run, os.link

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

        def counted_commit(*args: Any, **more: Any) -> None:
            commit(*args, **more)
            self._step("after a write among many", "write")

        def counted_git(folder: GitFolder, *words: str, **more: Any) -> str:
            said = git(folder, *words, **more)
            if words[0] in _GIT_WRITES or "-m" in words:
                self._step("after a write to git", "git write")
            return said

        def counted_link(source: Any, target: Any, **more: Any) -> None:
            link(source, target, **more)
            if os.path.basename(target) == "index.lock":
                self._step("in a write of git's index", "git write")

        def watched(tx: Tx, event: Event) -> None:
            self._hear(event)
            emit(tx, event)

        Database.transaction, disk.apply, Tx.emit = counted, counted_apply, watched
        disk.Prepared.commit, GitFolder.run, os.link = counted_commit, counted_git, counted_link

    def _hear(self, event: Event) -> None:
        """Looks for survivors at the instant of the claim. From outside, the owner's exit would soon hide them."""
        if isinstance(event, RunEnded | StopChanged):
            self._stopping = isinstance(event, StopChanged)
        if isinstance(event, RunEnded) and event.state == "cancelled":
            self._scene.note(cancelled=event.run, alive=self._scene.alive(), starts=self._scene.starts())

    def _step(self, where: str, *also: str) -> None:
        self._taken.update(("step", *also))
        if self._dies_at and "write" in also and self._dies_at[0].startswith("save "):
            self._save_by_hand(*self._dies_at)
        if self._dies_at and self._taken[self._dies_at[0]] == self._dies_at[1]:
            self._scene.note(died=os.getpid(), where=where)
            os.kill(os.getpid(), signal.SIGKILL)
        for moment in ("step", *["write"] * ("write" in also), *["stop"] * self._stopping):
            if (place := (moment, self._scene.take_step(moment))) in self._held_at:
                self._scene.note(held=place, pid=os.getpid(), where=where)
                deadline = time.monotonic() + _LONGEST_HOLD_S
                while not self._scene.gate(*place).exists() and time.monotonic() < deadline:
                    time.sleep(0.002)

    def _save_by_hand(self, order: str, after_writes: int) -> None:
        """In place of a death, `save TAG PATH` stands for a user who saves a file between two writes."""
        if self._taken["write"] == after_writes:
            _, tag, path = order.split()
            with (self._scene.workspace / path).open("a") as file:
                file.write(f"{mark(tag)}\n")
            self._scene.note(saved=tag, path=path)
