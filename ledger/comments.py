"""The comments on an approval, and what it proposed, which the next approval is compared with."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ..domain.comments import Comment
from ..domain.files import Change
from ..domain.plain import plain
from ..domain.records import Call, Request, Revision
from ..domain.states import RequestState
from . import calls, changes
from .database import Database
from .store import Tx


class Reviewed(NamedTuple):
    """An earlier approval of changes to files."""

    request: str
    run: str
    draft: str
    decided: bool
    """If not, it was withdrawn, and its comments were never sent."""
    changes: tuple[Change, ...]
    comments: tuple[Comment, ...]


def comments_from(stored: str | None) -> tuple[Comment, ...]:
    return tuple(Comment(**values) for values in json.loads(stored or "[]"))


def revision_from(stored: str | None) -> Revision | None:
    if stored is None:
        return None
    values = json.loads(stored)
    return Revision(values["request"], values["diff"], tuple(Comment(**one) for one in values["comments"]))


def draft_of(call: Call) -> str:
    """The id of the draft that this call puts up for approval."""
    return str(call.args.get("draft", "")).partition(".")[0]


def change(tx: Tx, request: Request, *, add: Sequence[Comment] = (), remove: Sequence[Comment] = ()) -> None:
    """Changes the comments that wait for the decision on a pending request."""
    if add or remove:
        saved = comments_from(tx.db.value("SELECT comments FROM requests WHERE id = ?", request.id))
        kept = [one for one in dict.fromkeys((*saved, *add)) if one not in remove]
        tx.db.run("UPDATE requests SET comments = ? WHERE id = ?", json.dumps(plain(kept)), request.id)
        keep_proposal(tx, request)


def keep_proposal(tx: Tx, request: Request, *, settled: bool = False) -> None:
    """Saves what a request proposes, which its calls forget when they end. If it is `settled`, nothing will follow."""
    if any(call.diff for call in request.calls):
        proposals = () if settled else (changes.proposal(tx.db, call.id) for call in request.calls)
        made = [one for proposal in proposals if proposal for one in proposal.changes]
        tx.db.run("UPDATE requests SET reviewed = ? WHERE id = ?", json.dumps(plain(made)), request.id)


def set_revision(tx: Tx, request: str, revision: Revision) -> None:
    tx.db.run("UPDATE requests SET since = ? WHERE id = ?", json.dumps(plain(revision)), request)


def earlier(db: Database, thread: str, agent: str) -> list[Reviewed]:
    """The last approval that was decided, and the last one after it that was withdrawn with comments on it."""
    found, after = list[Reviewed](), 0
    for state in ("IN ('approved', 'rejected')", "= 'withdrawn'"):
        mine = "thread = ? AND agent = ? AND seq > ? AND reviewed IS NOT NULL"
        sql = f"SELECT * FROM requests WHERE {mine} AND state {state} ORDER BY seq DESC LIMIT 1"
        if row := db.one(sql, thread, agent, after):
            after = row["seq"]
            if row["state"] == RequestState.REJECTED and not comments_from(row["comments"]):
                # A choice that failed its check was shown again. The review was of the whole that it came from.
                sql = "SELECT * FROM requests WHERE thread = ? AND calls = ? AND left_out IS NOT NULL ORDER BY seq"
                row = db.one(f"{sql} LIMIT 1", thread, row["calls"]) or row
            made = changes.changes_from(json.loads(row["reviewed"]))
            draft = draft_of(calls.get(db, json.loads(row["calls"])[0]))
            decided, said = row["state"] != RequestState.WITHDRAWN, comments_from(row["comments"])
            if made and (decided or said):
                found.append(Reviewed(row["id"], row["run"], draft, decided, made, said))
    return found
