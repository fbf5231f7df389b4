"""Starts a thread with a copy of another's conversation, as it was just before one of its runs."""

import json
from collections.abc import Mapping

from ..domain.advice import Advice, Do
from ..domain.errors import UsageError
from ..domain.events import Notice
from ..domain.plain import stamp
from ..domain.records import MAIN, Thread
from ..domain.states import CallState, MessageState
from . import inbox, rewinds, runs
from .database import Row, marks
from .store import Ledger, Tx, random_id

_UNUSED: Row = {"requests": 0, "input_tokens": 0, "cached_tokens": 0, "output_tokens": 0, "cost_usd": None}
_SHOWN_EVENTS = "'run_started', 'run_ended', 'replied', 'call_changed', 'message_changed'"


def fork(ledger: Ledger, source: Thread, at: str, name: str) -> None:
    """Runs and calls get new ids. Effects, usage and waiting messages stay with the source."""
    db = ledger.db
    with db.transaction(write=True):
        db.allow_slow_statements()
        db.one(f"SELECT 1 FROM threads WHERE id = ? {db.FOR_UPDATE}", source.id)  # so that it cannot change meanwhile
        later = runs.since(db, source.id, at)
        created = db.run(
            "INSERT INTO threads (id, workspace, host, options, updated_at, last_row)"
            " SELECT ?, workspace, host, options, ?, last_row FROM threads WHERE id = ? ON CONFLICT (id) DO NOTHING",
            name,
            stamp(),
            source.id,
        )
        if not created:
            raise UsageError(f"There is a thread {name} already.", advice=[Advice(Do.NAME_FORK)])
        with ledger.write(name) as tx:
            _Copy(tx, source.id, at).all()
            if staying := rewinds.still_in_place(db, [run.id for run in later]):
                told = (
                    "This conversation was forked from another, which went on from here. Its later changes are in place"
                )
                inbox.notify(tx, f"{told}: {staying}.", run=None)
            tx.emit(Notice(text=f"Forked from thread {source.id}, just before its run {at}."))


class _Copy:
    """Rows keep their numbers, which order them and link calls and summaries to messages."""

    def __init__(self, tx: Tx, source: str, at: str) -> None:
        self._tx, self._source, self._at = tx, source, at
        self._before: int = tx.db.value("SELECT seq FROM runs WHERE id = ?", at)
        self._ids: dict[str | None, str] = {}
        """The new id of each run and call."""

    def all(self) -> None:
        tx, ids = self._tx, self._ids
        messages = self._messages()
        told = {row["run"] for row in messages if row["role"] in ("user", "assistant")}
        for row in self._rows("runs", "seq < ? ORDER BY seq", self._before):
            if row["id"] in told:
                tx.run = self._add_with_id("r", "runs", row | _UNUSED | {"rewound": None, "abandoned": 0, "expired": 0})
        replies = {row["seq"] for row in messages}
        for row in self._rows("calls", "agent = ? AND message < ?", MAIN, self._before):
            if row["message"] in replies:
                state = CallState.OUTCOME_UNKNOWN if row["in_flight"] else row["state"]  # a job stays with the source
                cleared = dict.fromkeys(("snapshot", "proposal", "request", "stage")) | {"in_flight": 0}
                self._add_with_id("c", "calls", row | cleared | {"state": state})
        for row in messages:
            if row["run"] is None or row["run"] in ids:
                self._add("messages", row | {"hidden": 0, "rewound": None, "answers": ids.get(row["answers"])})
        for row in self._rows("requests", "agent = ? AND answer IS NOT NULL", MAIN):
            if row["run"] in ids:
                asked = json.dumps([ids[call] for call in json.loads(row["calls"]) if call in ids])
                self._add_with_id("q", "requests", row | {"calls": asked, "shown": None})
        for row in self._rows("inbox", "agent = ? AND state = 'accepted' AND mode IS NULL", MAIN):
            if row["run"] in ids:
                self._add("inbox", row | {"wakes": 0, "about": ids.get(row["about"])})
        for row in self._rows("seen", "became LIKE ?", "r%"):
            if row["became"] in ids:
                tx.db.insert("seen", thread=tx.thread, name=row["name"], became=ids[row["became"]])
        for row in tx.db.all("SELECT * FROM prompts WHERE thread = ?", self._source):  # the same prefix, for the cache
            tx.db.insert("prompts", **row | {"thread": tx.thread})
        self._events()

    def _messages(self) -> list[Row]:
        """Those that a later rewind hid count too, and so do later notices about earlier runs."""
        previous = rewinds.start_of_previous(self._tx.db, self._source, self._at)
        return self._rows(
            "messages",
            "agent = ? AND (hidden = 0 OR rewound > ?) AND (seq < ? OR (role = 'notice' AND run IS NOT NULL))"
            " AND NOT (run IS NULL AND role = 'user' AND seq > ?)",
            MAIN,
            self._before,
            self._before,
            previous,
        )

    def _events(self) -> None:
        """Front ends show a thread's past from its events."""
        tx, ids = self._tx, self._ids
        for row in self._rows("events", f"type IN ({_SHOWN_EVENTS}) ORDER BY seq"):
            data = json.loads(row["data"])
            undelivered = row["type"] == "message_changed" and data["state"] != MessageState.DELIVERED
            if row["run"] in ids and data.get("agent", MAIN) == MAIN and not undelivered:
                tx.last_event += 1
                self._add("events", row | {"seq": tx.last_event, "data": json.dumps(_renamed(data, ids))})

    def _rows(self, table: str, where: str, *params: object) -> list[Row]:
        return self._tx.db.all(f"SELECT * FROM {table} WHERE thread = ? AND {where}", self._source, *params)

    def _add(self, table: str, row: Row) -> bool:
        row = row | {"thread": self._tx.thread} | ({"run": self._ids.get(row["run"])} if "run" in row else {})
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks(len(row))}) ON CONFLICT DO NOTHING"
        return bool(self._tx.db.run(sql, *row.values()))

    def _add_with_id(self, prefix: str, table: str, row: Row) -> str:
        while not self._add(table, row | {"id": (new := random_id(prefix))}):
            pass
        self._ids[row["id"]] = new
        return new


def _renamed(event: Row, ids: Mapping[str | None, str]) -> Row:
    if "calls" in event:
        return event | {"calls": [ids[call] for call in event["calls"] if call in ids]}
    if "call" in event:
        return event | {"call": ids.get(event["call"], event["call"])}
    return event | {"effects": 0} if "effects" in event else event
