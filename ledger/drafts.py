"""Which draft a thread has open, and the call by which it is put up for approval. Its files are in the state folder."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..domain.advice import Advice, Do
from ..domain.errors import BusyError, SpentError
from ..domain.events import Notice
from ..domain.messages import ModelCall
from ..domain.records import APPLY_DRAFT, Call
from ..domain.states import Action, EffectState
from . import calls, changes, effects, inbox, messages, runs, seen
from .database import Database
from .store import Tx, random_id

_BY_HAND = "interlock: draft changed by hand"


def of_thread(db: Database, thread: str) -> str | None:
    return db.value("SELECT draft FROM threads WHERE id = ?", thread)


def open_ids(db: Database) -> set[str]:
    return {row["draft"] for row in db.all("SELECT draft FROM threads WHERE draft IS NOT NULL")}


def waiting_paths(db: Database, thread: str) -> dict[str, set[str]]:
    """By thread, the files and folded folders of each draft that waits for approval in this thread's workspace."""
    rows = db.all(
        "SELECT calls.thread, proposal FROM requests JOIN threads ON threads.id = requests.thread"
        " JOIN threads AS own ON own.workspace = threads.workspace AND own.host = threads.host"
        " JOIN calls ON calls.thread = requests.thread AND calls.request = requests.id"
        " WHERE requests.state = 'pending' AND own.id = ? AND tool = ? AND proposal IS NOT NULL ORDER BY calls.thread",
        thread,
        APPLY_DRAFT,
    )
    proposed = {row["thread"]: changes.changes_from(json.loads(row["proposal"])["changes"]) for row in rows}
    return {name: {change.path for change in its if not change.folder_only} for name, its in proposed.items()}


def open_one(tx: Tx) -> str:
    """The thread's draft, which is new if it had none."""
    sql = "UPDATE threads SET draft = COALESCE(draft, ?) WHERE id = ? RETURNING draft"
    return tx.db.value(sql, random_id("d", 12), tx.thread)


def mark_of_try(home: Path, draft: str) -> Path:
    """A file that exists until what a try has changed is recorded, so also after the try was killed."""
    return home / "drafts" / draft / "try-begun"


def close(tx: Tx) -> None:
    tx.db.run("UPDATE threads SET draft = NULL WHERE id = ?", tx.thread)


def discard(tx: Tx) -> str:
    if (draft := of_thread(tx.db, tx.thread)) is None:
        raise SpentError(f"Thread {tx.thread} has no draft.", advice=[Advice(Do.SEE_STATUS, tx.thread)])
    if runs.is_active(tx.db, tx.run) or any(call.drafted for call in calls.in_flight(tx.db, tx.thread)):
        raise BusyError(f"Thread {tx.thread} is still working in its draft.", advice=[Advice(Do.CANCEL, tx.thread)])
    close(tx)
    inbox.notify(tx, "The user discarded the draft. None of the changes that you made in it exist now.", run=None)
    stay = "What had been applied of it stays" if _has_applied(tx, draft) else "The workspace was not changed"
    tx.emit(Notice(text=f"The draft was discarded. {stay}."))
    return draft


def _has_applied(tx: Tx, draft: str) -> bool:
    sql = "SELECT id, arguments FROM calls WHERE thread = ? AND tool = ? AND started_at IS NOT NULL"
    offers = (row["id"] for row in tx.db.all(sql, tx.thread, APPLY_DRAFT) if draft in row["arguments"])
    return any(changes.of_call(tx.db, tx.thread, call) for call in offers)


def _applied_in(db: Database, run: str) -> list[Call]:
    rows = db.all("SELECT id FROM calls WHERE run = ? AND tool = ? AND state = 'done' ORDER BY seq", run, APPLY_DRAFT)
    return [calls.get(db, row["id"]) for row in rows]


def made_before(db: Database, run: str, to: str) -> set[str]:
    """The paths that only a run before `to` changed, in a draft that `run` applied. A rewind to `to` keeps them."""
    offers = [call for call in _applied_in(db, run) if "began_in" in call.args]
    if not offers:
        return set()
    later, found = {one.id for one in runs.since(db, offers[0].thread, to)}, set[str]()
    for call in offers:
        found |= {path for path, maker in call.args["earlier"].items() if maker not in later}
    steps = Counter(step.change.path for step in changes.of_paths(db, run, sorted(found)))
    return {path for path in found if steps[path] == 1}


def taken_from_before(db: Database, hidden: Sequence[str]) -> list[str] | None:
    """If these runs applied a draft that began before them, its paths that have been reverted."""
    offers = [call for run in hidden for call in _applied_in(db, run) if call.args.get("began_in", run) not in hidden]
    reverted = (e for call in offers for e in effects.of_run(db, call.run) if e.state is EffectState.REVERTED)
    return [effect.name for effect in reverted] if offers else None


def add_offer(tx: Tx, run: str, agent: str) -> None:
    """The call belongs to no message, so the model does not see it. It hears of the outcome by a notice."""
    calls.insert(tx, run, agent, 0, ModelCall(APPLY_DRAFT, "{}", ""))


def describe_offer(tx: Tx, call: str, args: Mapping[str, object]) -> None:
    tx.db.run("UPDATE calls SET arguments = ? WHERE id = ?", json.dumps(args), call)


def propose_commit(tx: Tx, offer: Call, landing: Mapping[str, Any]) -> None:
    """Has `write` make the branch of `landing`, by its `change`, in place of the offer's files."""
    commit, args = dict(landing), dict(offer.args)
    made = changes.changes_from([commit.pop("change")])
    args.pop("to_commit", None)
    said = (
        f"Committed as {commit['id'][:7]} on the new branch {commit['branch']}. "
        "The workspace's files do not have these changes."
    )
    changes.propose(tx, offer.id, changes.Proposal(made, "\n".join([said, *commit["notes"]])), offer.diff or "")
    describe_offer(tx, offer.id, {**args, "commit": commit})


def add_check(tx: Tx, offer: Call, command: str, timeout: float) -> Call:
    """The required check. Like the offer, it belongs to no message."""
    made = ModelCall("shell", json.dumps({"command": command, "timeout": timeout}), "")
    return calls.get(tx.db, calls.insert(tx, offer.run, offer.agent, 0, made))


def checks_for(db: Database, offer: Call) -> list[Call]:
    """The required checks that were started for an offer that is still open."""
    sql = "SELECT id FROM calls WHERE run = ? AND message = 0 AND tool = 'shell'"
    rows = db.all(f"{sql} AND seq > (SELECT seq FROM calls WHERE id = ?) ORDER BY seq", offer.run, offer.id)
    return [calls.get(db, row["id"]) for row in rows]


def answer_for(db: Database, offer: Call) -> str | None:
    """The answer that the model gave in the offer's run. None if it has given none, as in a review of a draft."""
    answered = "before" not in offer.args and messages.any_in_run(db, offer.thread, offer.run)
    return messages.last_answer(db, offer.thread, offer.agent) if answered else None


def latest_commands(db: Database, thread: str) -> list[str]:
    sql = "SELECT arguments FROM calls WHERE thread = ? AND tool = 'shell' AND confinement = 'draft'"
    rows = db.all(f"{sql} AND started_at IS NOT NULL ORDER BY seq DESC LIMIT 100", thread)
    return [json.loads(row["arguments"]).get("command", "") for row in rows]


def handed_back(db: Database, run: str) -> int:
    """How many of the run's offers a failed check has closed."""
    sql = "SELECT COUNT(*) FROM calls WHERE run = ? AND tool = ? AND state = 'failed' AND started_at IS NULL"
    return db.value(sql, run, APPLY_DRAFT)


def set_staged(tx: Tx, offer: str, *, staged: bool) -> None:
    """Holds an approved offer back from `write` while its check runs, or lets it go on. It keeps its request."""
    action, stage = (Action.WRITE, offer) if staged else (None, None)
    tx.db.run("UPDATE calls SET action = ?, stage = ? WHERE id = ?", action, stage, offer)


def offer_again(tx: Tx, offer: Call, *, approved: str) -> None:
    """For a draft that a person has edited and approved. `approved` is the fingerprint of what may land unasked."""
    describe_offer(tx, offer.id, {**offer.args, "approved": approved})
    tx.db.run("UPDATE calls SET action = NULL, stage = NULL, request = NULL, cleared = 0 WHERE id = ?", offer.id)


def note_change_by_hand(tx: Tx) -> None:
    seen.add(tx, _BY_HAND, _latest_reply(tx.db, tx.run or ""))


def was_changed_by_hand(db: Database, offer: Call) -> bool:
    """Whether the user has changed the draft since the model's latest reply."""
    return seen.find(db, offer.thread, _BY_HAND) == _latest_reply(db, offer.run)


def _latest_reply(db: Database, run: str) -> str:
    return f"{run}.{runs.get(db, run).usage.requests}"


def applied_since(db: Database, call: Call) -> bool:
    """Whether the draft was applied after the model made this call."""
    later = "run = ? AND seq > (SELECT seq FROM calls WHERE id = ?)"
    sql = f"SELECT 1 FROM calls WHERE {later} AND tool = ? AND state = 'done'"
    return db.one(sql, call.run, call.id, APPLY_DRAFT) is not None
