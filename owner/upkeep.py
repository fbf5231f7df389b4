"""Frees what the store no longer needs. Nothing here touches a workspace."""

import fcntl
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ..domain.errors import AbortedError, StoreError
from ..domain.plain import stamp
from ..domain.settings import Settings
from ..ledger import calls, claims, drafts, lifecycle, locks, retention, threads
from ..ledger.locks import ThreadLock
from ..ledger.sqlite import CHECKPOINTS, Sqlite
from ..ledger.store import Ledger
from .slow_imports import Driver, preload

log = logging.getLogger(__name__)

DAY_S = 86400
_FRESH_S = 3600.0
"""A file this new may belong to slow work that has not reached the ledger yet."""
_JUST_MADE_S = 120.0
"""The same with no slow work under way. It is longer than a snapshot in use goes without being marked so."""
_EVERY_S = 3600.0
_LAST_MOMENT_S = 0.05
"""How long a harness that closes waits for a collection."""
_PUBLISH_S = 1.0
"""How long it waits for its database to say what it needs. Without that, other ledgers only keep more."""
_STAMP = "collected"
_UNDO_FOLDERS = ("blobs", "snapshots", "objects", "calls")


@dataclass(frozen=True)
class Collected:
    freed_bytes: int
    expired_runs: int
    """How many runs can no longer be undone."""


def forget_thread(ledger: Ledger, driver: Driver, name: str, lock: ThreadLock | None) -> None:
    from ..effects.draft.drafts import remove_draft
    from ..shell.sandbox import folder_of

    try:
        driver.delete_checkpoints(ledger, [name])  # first, since only the ledger knows the thread's sub-agents
        with ledger.write(name) as tx:
            lifecycle.refuse_if_busy(tx.db, name, tx.run)
            own, draft = calls.ids_of(tx.db, name), drafts.of_thread(tx.db, name)
            threads.forget(tx)
        _remove_outputs(ledger.home, lambda call, _: call in own)
        if draft:
            remove_draft(ledger.home, draft)
        _remove_sandbox(folder_of(ledger.home, name), time.time())
        locks.remove_files(ledger.home, name)
    finally:
        if lock:
            lock.release()


def collect(ledger: Ledger, settings: Settings, driver: Driver, older_than_s: float) -> Collected:
    """What `gc` does. Unlike the collection that runs unasked, it also drops stat caches and compacts the ledger."""

    home, before, busy = ledger.home, size_of(ledger.home), threads.any_owned(ledger)
    busy = busy or _others_may_work(ledger)
    collection = _Collection(ledger, _fresh_s(ledger) if busy else 0.1)
    collection.run(older_than_s, settings.store_mb * 1e6, caches_s=0)
    driver.delete_checkpoints(ledger, retention.idle_threads(ledger))
    if not busy and not ledger.db.shared:
        with closing(Sqlite(home / CHECKPOINTS)) as checkpoints:
            checkpoints.reclaim()
        ledger.db.reclaim()
    return Collected(max(before - size_of(home), 0), len(collection.expired))


def _fresh_s(ledger: Ledger) -> float:
    return _FRESH_S if retention.has_slow_work(ledger) or _others_may_work(ledger) else _JUST_MADE_S


def _others_may_work(ledger: Ledger) -> bool:
    return claims.has_others(ledger) and locks.any_locked(ledger.home)


class _Collection:
    def __init__(self, ledger: Ledger, fresh_s: float, check: Callable[[], None] = lambda: None) -> None:
        """`check` is called between short steps, and may raise to end it. What was freed by then stays freed."""
        self._ledger, self._check = ledger, check
        self.fresh_since = time.time() - fresh_s
        self.expired: list[str] = []
        """The thread of each run that it has expired."""
        self._unknown_since = math.inf
        """From when on a database that uses this state folder has not said what it needs."""

    def run(self, keep_s: float, limit: float, *, caches_s: float) -> None:
        """Frees what is older than `keep_s`. Over the `limit`, it frees unused stat caches, then the oldest runs."""
        ledger, old = self._ledger, stamp(max(time.time() - keep_s, 0))
        spared = retention.latest_with_changes(ledger)
        self.expired += retention.expire(ledger, [r for r in retention.expirable(ledger, old) if r not in spared], old)
        self._free(caches_s)
        if undo_size(ledger.home) > limit and caches_s > DAY_S:
            self._free(caches_s := DAY_S)
        settled = stamp(max(min(self.fresh_since, self._unknown_since), 0))  # expiring a later run would free nothing
        oldest_last = [run for run in reversed(retention.expirable(ledger, settled)) if run not in spared]
        at_least = 1
        while oldest_last and (excess := undo_size(ledger.home) - limit) > 0:
            chosen: list[str] = []
            while oldest_last and (excess > 0 or len(chosen) < at_least):
                self._check()
                chosen.append(oldest_last.pop())
                excess -= retention.saved_bytes(ledger, chosen[-1]) + self._output_bytes(chosen[-1])
            self.expired += retention.expire(ledger, chosen, settled)
            self._free(caches_s)
            at_least *= 2  # the estimate may be far too high, and each round reads the whole store
        for folder in ledger.home.glob("sandboxes/*"):
            _remove_sandbox(folder, min(time.time() - min(keep_s, DAY_S), self.fresh_since))
        (ledger.home / _STAMP).touch()

    def _output_bytes(self, run: str) -> int:
        files = (self._ledger.home / "calls" / f"{call.id}.output" for call in calls.of_run(self._ledger.db, run))
        return _sum_of_sizes(map(str, files))

    def _free(self, caches_s: float) -> None:
        from ..effects.draft.drafts import stored_states
        from ..effects.snapshots import retention as snapshots
        from ..workspace.blobs import Blobs

        self._check()
        claims.publish(self._ledger, anew=True)
        of_others, self._unknown_since = claims.of_others(self._ledger)
        home, fresh_since = self._ledger.home, min(self.fresh_since, self._unknown_since)
        needed = retention.needed(self._ledger, stored_states(home)) | of_others
        caches = snapshots.latest_snapshots(home / "snapshots", time.time() - caches_s)
        with closing(Blobs(home / "blobs", before_use=self._check)) as blobs:
            snapshots.collect(
                home / "snapshots",
                blobs,
                snapshots=needed.snapshots | caches,
                digests=needed.digests,
                repositories=needed.repositories,
                min_age_s=time.time() - fresh_since,
            )
        _remove_outputs(home, lambda call, changed: call not in needed.calls and changed < fresh_since)
        _remove_closed_drafts(home, needed.drafts, fresh_since)


class Upkeep:
    """Collects unasked, in a thread, while this process has a run or a chat open. It gives way to every scan."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    def start_if_due(self, ledger: Ledger, settings: Settings) -> None:
        if not (self._thread and self._thread.is_alive()) and _is_due(ledger, settings):
            self._closing = threading.Event()
            self._thread = threading.Thread(
                target=_collect_unasked, args=(settings, self._driver, self._closing), daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        """A collection that is cut short, even by the process's exit, leaves the store whole, and is due again."""
        if self._thread:
            self._thread.join(_LAST_MOMENT_S)
        self._closing.set()


def publish_needs(ledger: Ledger, settings: Settings) -> None:
    """For a harness that closes. It uses a connection of its own, so that a lost database cannot delay the exit."""

    def publish() -> None:
        try:
            with closing(Ledger(settings.home, settings.database_url)) as own:
                claims.publish(own, anew=False)
        except Exception:
            log.debug("the database's needs were not listed", exc_info=True)

    if ledger.used_marker and claims.is_out_of_date(ledger.used_marker):
        thread = threading.Thread(target=publish, daemon=True)
        thread.start()
        thread.join(_PUBLISH_S)


def _is_due(ledger: Ledger, settings: Settings) -> bool:
    """Every run asks, so after a store's first collection this only looks at two files."""
    home, keep_s = ledger.home, settings.keep_days * DAY_S
    try:
        since_s = time.time() - (home / _STAMP).stat().st_mtime
    except OSError:
        since_s = None
    if _sum_of_sizes([str(home / "blobs" / "blobs.db")]) > settings.store_mb * 1e6:
        return since_s is None or not 0 <= since_s < _JUST_MADE_S
    if since_s is not None:
        return not 0 <= since_s < min(_EVERY_S, keep_s)
    with suppress(StoreError):  # the run meets that too, and reports it
        return bool(retention.expirable(ledger, stamp(time.time() - min(_EVERY_S, keep_s))))
    return False


def _collect_unasked(settings: Settings, driver: Driver, closing_down: threading.Event) -> None:
    from ..effects.snapshots.retention import last_wait

    folder, keep_s, expired = settings.home / "snapshots", settings.keep_days * DAY_S, list[str]()

    def give_way() -> None:
        if closing_down.is_set() or last_wait(folder) != waited:
            raise AbortedError

    try:
        preload(driver)  # waits for the run's own imports, which would otherwise share the interpreter with this

        pause_s = 0.02
        with closing(Ledger(settings.home, settings.database_url)) as ledger:
            while not closing_down.is_set():
                waited, collection = last_wait(folder), _Collection(ledger, _fresh_s(ledger), give_way)
                try:
                    collection.run(keep_s, settings.store_mb * 1e6, caches_s=max(keep_s, DAY_S))
                    break
                except AbortedError:
                    closing_down.wait(pause_s := min(pause_s * 2, 5))
                finally:
                    expired += collection.expired
            if expired and not closing_down.is_set():
                driver.delete_checkpoints(ledger, set(retention.idle_threads(ledger)) & set(expired))
    except Exception:  # nobody waits for it, and `gc` meets the same error and reports it
        log.debug("the collection failed", exc_info=True)


def _remove_outputs(home: Path, unwanted: Callable[[str, float], bool]) -> None:
    """A call's files are named after it."""
    with suppress(FileNotFoundError), os.scandir(home / "calls") as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if unwanted(entry.name.partition(".")[0], entry.stat().st_mtime):
                    os.unlink(entry.path)


def undo_size(home: Path) -> int:
    """The bytes of all that `store_mb` limits."""
    return sum(size_of(home / name) for name in _UNDO_FOLDERS)


def size_of(folder: Path) -> int:
    return _sum_of_sizes(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _sum_of_sizes(paths: Iterable[str]) -> int:
    """A hard link to one of git's objects takes no space while the repository has that object too."""
    total = 0
    for path in paths:
        with suppress(OSError):
            found = os.lstat(path)
            total += found.st_size if found.st_nlink == 1 else 0
    return total


def _remove_closed_drafts(home: Path, in_use: set[str], before: float) -> None:
    """Those that a crash left behind, or that were discarded from another host."""
    from ..workspace.layers import remove_tree

    for folder in home.glob("drafts/*"):
        with suppress(OSError):
            if folder.name not in in_use and folder.stat().st_mtime < before:
                remove_tree(folder)


def _remove_sandbox(folder: Path, before: float) -> None:
    """A thread's private `/tmp`, home folder and caches, unless an owner has them open or opened them since."""
    from ..workspace.layers import remove_tree

    with suppress(OSError), ExitStack() as held:
        held.callback(os.close, opened := os.open(folder, os.O_RDONLY))
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if folder.stat().st_mtime < before:
            remove_tree(folder)
