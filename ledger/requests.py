"""Requests: what waits for a person, and what they decided."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.checks import Check
from ..domain.comments import for_model
from ..domain.diffs import parts_of
from ..domain.errors import SpentError, UnknownIdError, UsageError
from ..domain.events import Notice, RequestChanged
from ..domain.messages import ASYNC_QUESTION
from ..domain.plain import plain
from ..domain.records import APPLY_DRAFT, EDIT_TOOLS, MAIN, Call, ProposedHunk, Question, Request
from ..domain.states import CallState, RequestKind, RequestState
from ..domain.text import some_of
from . import calls, comments, inbox, runs, threads
from .database import Database, Row
from .store import Tx

_DECIDED_BY = {
    RequestKind.APPROVAL: (Do.APPROVE, Do.REJECT),
    RequestKind.QUESTION: (Do.ANSWER,),
    RequestKind.REVIEW: (Do.REVIEW,),
}


def _request(db: Database, row: Row) -> Request:
    found = Request(
        **{name: row[name] for name in ("id", "thread", "run", "text", "answer", "reason")},
        left_out=tuple(json.loads(row["left_out"] or "[]")),
        revise=bool(row["revise"]),
        comments=comments.comments_from(row["comments"]),
        since=comments.revision_from(row["since"]),
        narrowed=bool(row["narrowed"]),
        kind=RequestKind(row["kind"]),
        calls=tuple(calls.get(db, call) for call in json.loads(row["calls"])),
        state=RequestState(row["state"]),
        options=tuple(json.loads(row["options"])),
        checks=tuple(Check(**values) for values in json.loads(row["checks"] or "[]")),
        hidden=tuple(json.loads(row["hidden"] or "[]")),
    )
    return with_hunks(found) if found.state is RequestState.PENDING else found


def with_hunks(request: Request) -> Request:
    numbers = count(1)

    def hunks(diff: str) -> tuple[ProposedHunk, ...]:
        return tuple(ProposedHunk(f"{request.id}.{next(numbers)}", part.path, part.diff) for part in parts_of(diff))

    return replace(request, calls=tuple(replace(c, hunks=hunks(c.diff)) if c.diff else c for c in request.calls))


def find(db: Database, request: str) -> Request | None:
    row = db.one("SELECT * FROM requests WHERE id = ?", request)
    return _request(db, row) if row else None


def exists(db: Database, request: str) -> bool:
    return db.one("SELECT 1 FROM requests WHERE id = ?", request) is not None


def get(db: Database, request: str) -> Request:
    if found := find(db, request):
        return found
    raise UnknownIdError(f"There is no request {request[:100]!r}.", advice=[Advice(Do.LIST_PENDING)])


def asked_by(db: Database, thread: str, call: str) -> Request | None:
    row = db.one(
        "SELECT * FROM requests WHERE thread = ? AND kind = 'question' AND calls = ?", thread, json.dumps([call])
    )
    return _request(db, row) if row else None


def get_pending(db: Database, request: str, kind: RequestKind) -> Request:
    """The request, if it is of this kind and can still be decided."""
    found = get(db, request)
    if found.kind is not kind:
        target = found.thread if found.kind is RequestKind.REVIEW else found.id
        raise UsageError(
            f"Request {request} is of the kind {found.kind}.",
            advice=[Advice(action, target) for action in _DECIDED_BY[found.kind]],
        )
    if found.state is not RequestState.PENDING:
        raise SpentError(f"Request {request} was already {found.state}.", advice=[Advice(Do.SEE_STATUS, found.thread)])
    return found


def _pending(db: Database, thread: str) -> list[Row]:
    return db.all("SELECT * FROM requests WHERE thread = ? AND state = 'pending' ORDER BY seq", thread)


def pending(db: Database, thread: str) -> Request | None:
    """The oldest request that an agent waits for."""
    return next((_request(db, row) for row in _pending(db, thread) if row["blocking"]), None)


def blocked_agents(db: Database, thread: str) -> set[str]:
    return {row["agent"] for row in _pending(db, thread) if row["blocking"]}


def is_pending(db: Database, request: str) -> bool:
    return db.value("SELECT state FROM requests WHERE id = ?", request) == RequestState.PENDING


class Shown(NamedTuple):
    """The interrupt by which a caller's graph last showed a request."""

    interrupt: str
    task: str
    earlier_resumes: int
    """How many resume values that task had been given by then. None of them is about this request."""


def shown_in(db: Database, request: str) -> Shown | None:
    stored = db.value("SELECT shown FROM requests WHERE id = ?", request)
    return stored and Shown(*json.loads(stored))


def last_showing_task(db: Database, thread: str) -> str | None:
    sql = "SELECT shown FROM requests WHERE thread = ? AND shown IS NOT NULL ORDER BY seq DESC LIMIT 1"
    return Shown(*json.loads(stored)).task if (stored := db.value(sql, thread)) else None


def set_shown(tx: Tx, request: str, shown: Shown) -> None:
    tx.db.run("UPDATE requests SET shown = ? WHERE id = ?", json.dumps(shown), request)


def questions(db: Database, thread: str) -> list[Question]:
    rows = db.all("SELECT * FROM requests WHERE thread = ? AND kind = 'question' ORDER BY seq", thread)
    return [
        Question(row["id"], row["text"], tuple(json.loads(row["options"])), row["answer"], RequestState(row["state"]))
        for row in rows
    ]


def add(
    tx: Tx,
    run: str,
    kind: RequestKind,
    *,
    agent: str = MAIN,
    about: Sequence[str] = (),
    text: str | None = None,
    options: Sequence[str] = (),
    blocking: bool = True,
    checks: Sequence[Check] = (),
    hidden: Sequence[str] = (),
    answer: str | None = None,
) -> str:
    request = tx.insert_with_id(
        "q",
        "requests",
        run=run,
        agent=agent,
        kind=kind,
        state=RequestState.PENDING,
        blocking=blocking,
        calls=json.dumps(list(about)),
        text=text,
        answer=answer,
        options=json.dumps(list(options)),
        checks=json.dumps(plain(checks)) if checks else None,
        hidden=json.dumps(hidden) if hidden else None,
    )
    tx.emit(RequestChanged(run=run, request=request, kind=kind, state=RequestState.PENDING, detail=text or ""))
    return request


def settle(tx: Tx, request: str, state: RequestState, *, answer: str | None = None, detail: str = "") -> Row:
    """Records a decision. If two people decide at once, the second gets `SpentError`."""
    row = tx.db.one(
        "UPDATE requests SET state = ?, answer = ? WHERE id = ? AND state = 'pending' RETURNING *",
        state,
        answer,
        request,
    )
    if row is None:
        raise SpentError(
            f"Request {request} was already {get(tx.db, request).state}.", advice=[Advice(Do.SEE_STATUS, tx.thread)]
        )
    tx.emit(RequestChanged(run=row["run"], request=request, kind=row["kind"], state=state, detail=answer or detail))
    return row


def make_blocking(tx: Tx, request: str, agent: str) -> None:
    """An agent has begun to wait for the answer to a question that it had left open."""
    sql = (
        "UPDATE requests SET blocking = 1, agent = ?, run = ? WHERE id = ? AND state = 'pending' AND blocking = 0"
        " RETURNING text"
    )
    if row := tx.db.one(sql, agent, tx.run, request):
        tx.emit(
            RequestChanged(request=request, kind=RequestKind.QUESTION, state=RequestState.PENDING, detail=row["text"])
        )


def withdraw(tx: Tx, run: str, agents: Sequence[str] | None = None) -> None:
    for row in _pending(tx.db, tx.thread):
        if row["run"] == run and (agents is None or row["agent"] in agents):
            settle(tx, row["id"], RequestState.WITHDRAWN)
            if row["kind"] == RequestKind.QUESTION and (open_call := _open_call(_request(tx.db, row))):
                told = f"Question {row['id']} was withdrawn unanswered."
                inbox.notify(tx, told, run=run, agent=recipient(tx.db, row["agent"]), about=open_call)


def _open_call(question: Request) -> str | None:
    """An async question's call, which needs a result however the question ends."""
    return next((call.id for call in question.calls if call.tool == ASYNC_QUESTION), None)


def fingerprint(proposal: Sequence[Call]) -> str:
    import hashlib

    def given(call: Call) -> dict[str, object]:
        """The arguments without defaults, so that writing one out does not change the fingerprint."""
        return {name: value for name, value in call.args.items() if value is not None and value is not False}

    return hashlib.sha256(json.dumps([(c.tool, given(c)) for c in proposal], sort_keys=True).encode()).hexdigest()


def approve(
    tx: Tx,
    request: Request,
    only: Sequence[str] | None,
    reason: str | None = None,
    edited: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """`edited` has the new arguments of the calls that a person has changed. All are then staged again.

    Otherwise, leaving an edit out is leaving out its hunks.
    """
    chosen = [call for call in request.calls if only is None or call.id in only]
    left_out = [call for call in request.calls if only is not None and call.id not in only]
    if left_out and not edited and all(call.hunks for call in request.calls):
        unwanted = [hunk.id for call in request.calls if call.id not in (only or ()) for hunk in call.hunks]
        approve_hunks(tx, request, unwanted, reason)
        return
    row = settle(tx, request.id, RequestState.APPROVED, detail=", ".join(call.title for call in chosen)[:400])
    commented = _send_comments(tx, row)
    if commented or not (request.is_draft and asked_to_revise(tx.db, request.calls[0])):  # or that review goes on
        comments.keep_proposal(tx, request, settled=not commented)
    calls.clear(tx, [call.id for call in chosen])
    if edited:
        calls.stage_again(tx, [call.id for call in chosen], edited)
    # A command whose needs were edited grants none. Once it is staged again, it asks for those that it then has.
    granting = [
        call for call in chosen if (edited or {}).get(call.id, call.args).get("needs") == call.args.get("needs")
    ]
    threads.add_grants(tx, [need for call in granting for need in call.needs])
    runs.forget_rejection(tx, request.run)
    if left_out:
        runs.count_rejection(tx, request.run, fingerprint(left_out))
    elif reason:
        told = f"The user approved {some_of([call.title for call in chosen], 5)}, and said: {reason}"
        inbox.notify(tx, told, run=request.run, agent=chosen[0].agent, wakes=False)
    for call in left_out:
        text = "The user approved other calls of this proposal, and rejected this one. It was not carried out."
        text += f" Their reason: {reason}" if reason else ""
        calls.close(tx, call.id, CallState.REJECTED, text, cause=Cause.of(CauseCode.REJECTED_BY_USER, reason))


def approve_hunks(
    tx: Tx, request: Request, left_out: Sequence[str], reason: str | None, *, revise: bool = False
) -> None:
    """Only records the choice. `write` narrows the proposals to it, since their content is on the workspace's host."""
    unwanted, total = set(left_out), sum(len(call.hunks) for call in request.calls)
    detail = f"{total - len(unwanted)} of {total} hunks" + ", and the rest is to be revised" * revise
    row = settle(tx, request.id, RequestState.APPROVED, detail=detail)
    sql = "UPDATE requests SET left_out = ?, reason = ?, revise = ? WHERE id = ?"
    tx.db.run(sql, json.dumps(left_out), reason, revise, request.id)
    comments.keep_proposal(tx, request)
    if request.is_draft and (reason or revise):  # the model has answered, so only a notice that wakes makes it go on
        told = f"The user chose {total - len(unwanted)} of the draft's {total} hunks"
        told += ", and wants the rest revised." if revise else "."
        told += f" Their reason: {reason}" if reason else ""
        inbox.notify(tx, told, run=request.run, agent=row["agent"], wakes=revise)
    _send_comments(tx, row)
    calls.clear(tx, [call.id for call in request.calls])
    runs.forget_rejection(tx, request.run)
    if rejected := [call for call in request.calls if all(hunk.id in unwanted for hunk in call.hunks)]:
        runs.count_rejection(tx, request.run, fingerprint(rejected))


def _send_comments(tx: Tx, decided: Row) -> bool:
    """False if the request has none."""
    if said := comments.comments_from(decided["comments"]):
        inbox.notify(tx, for_model(said), run=decided["run"], agent=decided["agent"], wakes=True)
        tx.emit(Notice(run=decided["run"], text=f"Comments sent on {some_of([one.place for one in said], 8)}."))
    return bool(said)


def asked_to_revise(db: Database, call: Call) -> bool:
    """Whether a choice among its hunks wanted the rest revised. A choice that fails its check is asked about again."""
    sql = "SELECT 1 FROM requests WHERE thread = ? AND calls = ? AND revise = 1"
    return db.one(sql, call.thread, json.dumps([call.id])) is not None


def set_narrowed(tx: Tx, request: str) -> None:
    tx.db.run("UPDATE requests SET narrowed = 1 WHERE id = ?", request)


def withdraw_stale(tx: Tx, request: Request) -> None:
    """The model's calls are staged again, and so previewed on the files as they are now. Any other call is closed."""
    why = f"{some_of(request.stale_paths, 5) or 'The workspace'} changed after the preview."
    settle(tx, request.id, RequestState.WITHDRAWN, detail=why[:400])
    for call in request.calls:
        if call.tool in (*EDIT_TOOLS, "shell"):
            tx.db.run("UPDATE calls SET action = NULL, stage = NULL, note = NULL, diff = NULL WHERE id = ?", call.id)
        else:
            calls.close(tx, call.id, CallState.STALE, f"{why} Nothing was written.")


def reject(tx: Tx, request: Request, reason: str | None) -> None:
    row = settle(tx, request.id, RequestState.REJECTED, detail=reason or "")
    comments.keep_proposal(tx, request)
    runs.count_rejection(tx, request.run, fingerprint(request.calls))
    cause = Cause.of(CauseCode.REJECTED_BY_USER, reason)
    unsaid = "Their comments follow." if comments.comments_from(row["comments"]) else "They gave no reason."
    why = f"Their reason: {reason}" if reason else unsaid
    reject_calls(tx, request.calls, f"The user rejected this, and it was not carried out. {why}", cause)
    _send_comments(tx, row)


def reject_calls(tx: Tx, proposal: Sequence[Call], text: str, cause: Cause) -> None:
    for call in proposal:
        calls.close(tx, call.id, CallState.REJECTED, text, cause=cause)
    if proposal[0].required:
        return  # the draft is still offered, with its check as not run
    calls.skip_unstarted(tx, proposal[0].agent, "An earlier call of this reply was rejected.", cause)
    if (offer := proposal[0]).tool == APPLY_DRAFT:
        told = f"Your draft was not applied. It still holds all your changes, so go on from there. {text}"
        inbox.notify(tx, told, run=offer.run, agent=offer.agent, wakes=True)


def answer(tx: Tx, request: Request, text: str, attached: str = "") -> None:
    row = settle(tx, request.id, RequestState.ANSWERED, answer=text)
    calls.clear(tx, [call.id for call in request.calls])  # a tool that has asked starts again
    runs.forget_rejection(tx, request.run)
    open_call = _open_call(request)
    if open_call or not row["blocking"]:
        told = f"The user answered question {request.id} ({request.text}): {text}"
        waits = pending(tx.db, tx.thread)
        wakes = not (waits and waits.kind is RequestKind.REVIEW)  # a new run would keep what is still undecided
        inbox.notify(
            tx, told, run=request.run, agent=recipient(tx.db, row["agent"]), about=open_call or request.id, wakes=wakes
        )
    if attached:  # a notice of its own, since secrets are masked in it and not in typed words
        told = f"The user attached this to their answer to question {request.id}:{attached}"
        inbox.notify(tx, told, run=request.run, agent=recipient(tx.db, row["agent"]))


def recipient(db: Database, agent: str) -> str:
    """The agent that gets a notice meant for this one: itself, or the nearest one above it that has not finished."""
    return next((call.id for call in calls.lineage(db, agent) if call.in_flight), MAIN)
