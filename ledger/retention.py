"""Which of this host's runs may lose their snapshots, and what a collection must leave alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields

from ..domain.errors import UnknownIdError
from . import drafts
from .store import Ledger

_DIGEST = re.compile(r'"digest": "([^"]+)"')
_ORIGIN = re.compile(r'"origin": "([^"]+)"')
_HERE = "thread IN (SELECT id FROM threads WHERE host = ?)"
_NEEDED_RUN = (
    "id IN (SELECT run FROM requests WHERE state = 'pending' AND kind = 'review')"
    " OR id IN (SELECT run FROM reverts WHERE state = 'open') OR id IN (SELECT run FROM calls WHERE in_flight = 1)"
)
_LAST_USED = "COALESCE(reverted_at, ended_at)"
"""A revert saves what it replaces, so a run's age counts from its latest one."""
_EXPIRABLE = f"expired = 0 AND {_LAST_USED} < ? AND {_HERE} AND NOT ({_NEEDED_RUN})"
_SIZE = re.compile(r'"size": (\d+)')


@dataclass(frozen=True)
class Needed:
    snapshots: set[str] = field(default_factory=set[str])
    digests: set[str] = field(default_factory=set[str])
    calls: set[str] = field(default_factory=set[str])
    """The calls whose output files stay."""
    repositories: set[str] = field(default_factory=set[str])
    drafts: set[str] = field(default_factory=set[str])

    def __or__(self, other: "Needed") -> "Needed":
        return Needed(*(getattr(self, one.name) | getattr(other, one.name) for one in fields(self)))


def expirable(ledger: Ledger, used_before: str) -> list[str]:
    """The runs that were last used before then, the oldest first. One that waits for a review is not among them."""
    sql = f"SELECT id FROM runs WHERE {_EXPIRABLE} ORDER BY {_LAST_USED}"
    return [row["id"] for row in ledger.db.all(sql, used_before, ledger.host)]


def expire(ledger: Ledger, run_ids: Sequence[str], used_before: str) -> list[str]:
    """Marks runs as not revertible, before their snapshots go. Returns the thread of each that was still expirable."""
    db, expired = ledger.db, list[str]()
    by_thread: defaultdict[str, list[str]] = defaultdict(list)
    for run in run_ids:
        by_thread[db.value("SELECT thread FROM runs WHERE id = ?", run) or ""].append(run)
    for thread, its_runs in by_thread.items():
        with suppress(UnknownIdError), ledger.write(thread):  # so that no revert is ordered meanwhile
            for run in its_runs:
                if db.run(f"UPDATE runs SET expired = 1 WHERE id = ? AND {_EXPIRABLE}", run, used_before, ledger.host):
                    db.run("UPDATE effects SET revertible = 0 WHERE run = ?", run)
                    expired.append(thread)
    return expired


def latest_with_changes(ledger: Ledger) -> set[str]:
    """In each workspace, the run whose changes were made or reverted last."""
    rows = ledger.db.all(
        f"SELECT id, workspace FROM runs WHERE expired = 0 AND ended_at IS NOT NULL AND {_HERE}"
        f" AND EXISTS (SELECT 1 FROM changes WHERE run = runs.id) ORDER BY {_LAST_USED}",
        ledger.host,
    )
    return set({row["workspace"]: row["id"] for row in rows}.values())


def saved_bytes(ledger: Ledger, run: str) -> int:
    """The size of the files that a run changed. Expiring it frees less if they are compressed, or needed elsewhere."""
    rows = ledger.db.all("SELECT before_entry, after_entry FROM changes WHERE run = ?", run)
    return sum(int(size) for row in rows for text in row.values() for size in _SIZE.findall(text or ""))


def has_slow_work(ledger: Ledger) -> bool:
    """Whether a revert, a command or a stop is under way, any of which may save files long before it records them."""
    sql = (
        f"SELECT 1 FROM reverts WHERE state = 'open' AND {_HERE} UNION ALL SELECT 1 FROM calls WHERE in_flight = 1"
        f" AND {_HERE} UNION ALL SELECT 1 FROM runs WHERE state = 'stopping' AND {_HERE} LIMIT 1"
    )
    return ledger.db.one(sql, *[ledger.host] * 3) is not None


def needed(ledger: Ledger, others: Iterable[str] = (), *, updated_since: str = "") -> Needed:
    """`others` are documents outside the ledger that name blobs too. `updated_since` leaves out older threads."""
    here, given = "thread IN (SELECT id FROM threads WHERE host = ? AND updated_at >= ?)", (ledger.host, updated_since)
    db, kept = ledger.db, f"run IN (SELECT id FROM runs WHERE expired = 0) AND {here}"
    with db.transaction(write=False):
        open_drafts = drafts.open_ids(db)
        calls = db.all(f"SELECT id, snapshot, proposal, edited FROM calls WHERE {kept}", *given)
        documents = [*others, *(row[name] for row in calls for name in ("proposal", "edited"))]
        documents += [row["reviewed"] for row in db.all(f"SELECT reviewed FROM requests WHERE {kept}", *given)]
        documents += [row["steps"] for row in db.all(f"SELECT steps FROM reverts WHERE {kept}", *given)]
        for row in db.all(f"SELECT before_entry, after_entry FROM changes WHERE {kept}", *given):
            documents += row.values()
        for table in ("messages", "calls"):  # a conversation needs its images for as long as the thread exists
            rows = db.all(f"SELECT images FROM {table} WHERE images IS NOT NULL AND {here}", *given)
            documents += [row["images"] for row in rows]
    digests = {digest for text in documents if text for digest in _DIGEST.findall(text)}
    repositories = {digest for text in documents if text for digest in _ORIGIN.findall(text)}
    return Needed(
        {row["snapshot"] for row in calls if row["snapshot"]},
        digests,
        {row["id"] for row in calls},
        repositories,
        open_drafts,
    )


def idle_threads(ledger: Ledger) -> list[str]:
    """This host's threads that will not go on from a checkpoint."""
    rows = ledger.db.all(
        "SELECT id FROM threads WHERE host = ?"
        " AND id NOT IN (SELECT thread FROM runs WHERE state IN ('running', 'stopping'))"
        " AND id NOT IN (SELECT thread FROM requests WHERE state = 'pending' AND blocking = 1)",
        ledger.host,
    )
    return [row["id"] for row in rows]
