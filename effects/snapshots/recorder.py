"""Finds what commands changed, by comparing scans of the workspace.

A thread's scans follow one another. What changed between two is attributed to the command in the foreground. With none,
it is attributed to the newest job and marked doubtful, since the user may have been working too.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...domain.caches import is_cache
from ...domain.errors import AbortedError, StoreError, StoreUnavailableError
from ...domain.events import Notice
from ...domain.files import Change
from ...domain.git import adds_a_stash, moves_head
from ...domain.names import quoted
from ...domain.records import Call
from ...domain.tasks import in_thread
from ...domain.text import some_of
from ...ledger import calls, changes, effects, runs
from ...ledger.changes import FileStep, Watch
from ...ledger.owned import OwnedThread
from ...shell.outcome import Ended
from ...workspace import checkouts
from ...workspace.blobs import Blobs
from ...workspace.diff import render
from .. import progress
from .attribution import Attribution
from .scanner import Snapshots

_SHARED_DIFFS, _SHARED_DIFF_CHARS = 2000, 200_000
_SCAN_LIMIT_S = 600
_WARNING_LIMIT_S = 3.0
_CLOCK_SLACK_S = 0.02
_PROMPT_S = 0.25
"""A scan that starts later than this after a command's end, as when the owner was suspended, goes by files' times."""
_GIT = re.compile(r"\bgit\b")


class Recorder:
    def __init__(self, thread: OwnedThread) -> None:
        self._thread, self._home = thread, thread.settings.home
        self.blobs = Blobs(self._home / "blobs")
        self.scanning = asyncio.Lock()
        """Taken for a scan together with the recording of its result, and for a write."""
        self._incomplete: set[str] = set()
        """The runs in which a scan has failed."""
        self._snapshots: dict[str, Snapshots] = {}
        self._clocks: dict[str, Attribution] = {}

    def close(self) -> None:
        for one in (*self._snapshots.values(), self.blobs):
            one.close()

    def _scanner(self, workspace: str) -> Snapshots:
        if workspace not in self._snapshots:
            home, room = self._home, int(self._thread.settings.snapshot_mb * 1e6)
            self._snapshots[workspace] = Snapshots(
                home / "snapshots", Path(workspace), self.blobs, exclude=[home], max_bytes=room
            )
            self._clocks[workspace] = Attribution(Path(workspace))
        return self._snapshots[workspace]

    async def warm(self, workspace: str) -> None:
        """Takes the first, slow snapshot ahead of time. If it fails, the one before a command will say so."""
        with suppress(StoreError, OSError, AbortedError):
            await in_thread(self._scanner(workspace).take)

    async def unsaved_warning(self, workspace: str) -> str | None:
        """For a command's approval: what undo could not bring back."""
        try:
            async with asyncio.timeout(_WARNING_LIMIT_S):
                names = await in_thread(self._scanner(workspace).left_out)
        except TimeoutError:
            return "It is not known yet whether undo can cover the whole workspace: listing it takes too long."
        except (StoreError, OSError) as error:
            return f"It is not known whether undo can cover the whole workspace: {error}"
        shown = some_of([quoted(name) for name in names], 20)
        return f"Not saved, so undo cannot restore what this command changes there: {shown}." if names else None

    def steps(self, call: str, made: Sequence[Change], doubtful: Callable[[Change], bool]) -> list[FileStep]:
        """Blocks while it renders diffs, which only a shared database needs."""

        def diff(index: int, change: Change) -> str | None:
            if not self._thread.db.shared or change.folder_only or change.in_git or index >= _SHARED_DIFFS:
                return None
            text = self._thread.settings.masked(render(change, self.blobs, guarded=True), "[hidden]")
            return (
                text if len(text) <= _SHARED_DIFF_CHARS else text[:_SHARED_DIFF_CHARS] + "\n(cut: see it on its host)\n"
            )

        return [FileStep(call, change, doubtful(change), diff(index, change)) for index, change in enumerate(made)]

    async def note_checkouts(self, run: str, workspace: str, by_call: Mapping[str, Sequence[Change]]) -> None:
        """Records the branch that these changes belong to, so that a revert on another one can be refused."""
        made = [change for its in by_call.values() for change in its]
        if made and (now := await in_thread(lambda _: checkouts.holding(Path(workspace), (c.path for c in made)))):
            with self._thread.write() as tx:
                runs.add_checkouts(tx, run, now, () if any(map(moves_head, made)) else list(by_call))

    def watches(self) -> list[Watch]:
        return changes.watches(self._thread.db, self._thread.id) if self._thread.facts().in_flight else []

    async def scan(
        self, workspace: str, watches: Sequence[Watch], gone_at: float | None = None, *, command: str = ""
    ) -> str:
        """Records what changed since the last scan, and returns the new snapshot. Take `scanning` first.

        `gone_at` is when the watched commands were last alive: a file that changed later is doubtful. `command` is
        about to start. If it names git, which works on a whole repository, all of that is scanned.
        """
        scanner, db = self._scanner(workspace), self._thread.db
        watched = [watch for watch in watches if watch.workspace == workspace]

        def take(stopped: Callable[[], bool]) -> str:
            outside = _GIT.search(command) or (watched and scanner.load(watched[0].snapshot).outside)
            taken = scanner.take(stopped, outside=bool(outside))
            if command and not watched:
                self._clocks[workspace].note_shapes(scanner.maybe_not_covered(taken))
            return taken

        def so_far() -> str:
            read = scanner.progress
            return f"Scanning the workspace: {read.files:,} files read, {read.bytes / 1e6:,.0f} MB."

        at = time.time()
        with progress.reported(self._thread, so_far):
            now = await in_thread(take)
        if not watched or (all(watch.snapshot == now for watch in watched) and not scanner.load(now).not_covered):
            return now
        source = watched[0]
        # Asked first, since a job that has ended by now has recorded what it changed.
        beside_a_job = calls.has_job_elsewhere(db, self._thread.id, self._thread.ledger.host, workspace)
        explained, unsure = changes.recorded_since(db, source)
        latest = self._thread.facts().run
        named = set((latest if latest.id == source.run else runs.get(db, source.run)).not_covered)

        def compare(_: object) -> tuple[list[FileStep], list[str], list[str]]:
            found, clock = scanner.compare(source.snapshot, now), self._clocks[workspace]
            shrunk = {c.path: f"{c.path}/" for c in found.changes if c.uncovered and c.after and c.after.saved}
            touched = clock.touched({*found.not_covered, *shrunk.values()} - (named - {*shrunk.values()}), source.since)
            spared = clock.only_copies(found, source.since) | found.doubtful | unsure
            if touched or named or any(not (c.revertible or c.in_git) for c in found.changes):
                spared |= {c.path for c in found.changes if adds_a_stash(c)}  # it may hold what was not saved
            if gone_at:
                spared |= clock.made_after(found.changes, gone_at)
            all_doubtful = source.job or beside_a_job or gone_at == 0
            own = (replace(c, before=explained[c.path]) if c.path in explained else c for c in found.changes)
            made = [c for c in own if c.before != c.after and (c.path not in shrunk or shrunk[c.path] in touched)]
            steps = self.steps(source.call, made, lambda c: all_doubtful or c.path in spared)
            return steps, sorted(touched), found.notes

        found, not_covered, notes = await in_thread(compare)
        if source.abandoned:  # a person may have named these files already, without seeing what happened to them since
            listed = {effect.path or effect.git_path for effect in effects.of_run(db, source.run)}
            found = [step for step in found if not (step.doubtful and step.change.path in listed)]
        await self.note_checkouts(source.run, workspace, {source.call: [step.change for step in found]})
        with self._thread.write() as tx:
            effects.record(tx, source.run, found, at)
            runs.add_not_covered(tx, source.run, not_covered)
            runs.add_notes(tx, source.run, notes)
            changes.advance(tx, watched, now, at)
        self._thread.say_once(*notes)
        return now

    async def record(self, *, gone_at: float | None = None) -> None:
        """Brings the effects of every call in flight up to date."""
        async with self.scanning:
            await self.record_locked(self.watches(), gone_at)

    async def record_locked(self, watched: Sequence[Watch], gone_at: float | None = None) -> bool:
        """False if a scan failed, which the runs then say."""
        failures: list[str] = []
        for workspace in dict.fromkeys(watch.workspace for watch in watched):
            try:
                async with asyncio.timeout(_SCAN_LIMIT_S):
                    await self.scan(workspace, watched, gone_at)
            except StoreUnavailableError:
                raise
            except TimeoutError:
                failures.append(f"it did not return in {_SCAN_LIMIT_S} s")
            except (StoreError, OSError) as error:
                failures.append(str(error))
        for why in failures:
            note = f"A snapshot of the workspace failed, so changes may be missing from the list of effects: {why}"
            with self._thread.write() as tx:
                for run in {watch.run for watch in watched}:
                    self._incomplete.add(run)
                    runs.add_not_covered(tx, run, ["./"])
                    runs.add_notes(tx, run, [note])
                tx.emit(Notice(text=note))
        return not failures

    def files_changed(self, call: Call) -> str:
        """What a call changed, in a sentence for the model."""
        made = changes.of_call(self._thread.db, self._thread.id, call.id)
        return describe(made, incomplete=call.run in self._incomplete)


def last_write(ended: Ended) -> float:
    """The latest that a command whose end no owner saw can have changed a file. 0 if it never started."""
    return ended.ran_until and ended.ran_until + _CLOCK_SLACK_S


def unwatched_since(ended: Iterable[Ended]) -> float | None:
    """When the last of these commands ended, if that was long enough ago for a person to have changed files since."""
    moment = max((last_write(one) if one.confirmed_at else time.time() for one in ended), default=0)
    return moment if moment and time.time() - moment > _PROMPT_S else None


def describe(made: Iterable[FileStep], *, incomplete: bool = False) -> str:
    """Tool caches stay among the effects, but the model is not told of them."""
    made = [step for step in made if not is_cache(step.change.path)]
    named = named_files(step for step in made if not step.change.in_git)
    if incomplete:
        named.append("perhaps others, since a snapshot failed")
    in_git = named_files(step for step in made if step.change.in_git)
    parts = {"Files changed while it ran": named, "In git": in_git}
    return " ".join(f"{label}: {some_of(names)}." for label, names in parts.items() if names)


def named_files(made: Iterable[FileStep]) -> list[str]:
    history = effects.by_path(made)

    def name(path: str, net: Sequence[Change]) -> str:
        lost = "; it was not saved, so this cannot be undone" if effects.is_lost(history[path]) else ""
        return effects.title_of(net) or f"{path}{'/' * net[0].folder_only} ({effects.kind_of(net)}{lost})"

    summed = effects.listed({path: effects.net(its) for path, its in history.items()})
    return [name(path, net) for path, net in summed.items()]
