"""Calls: reading them, and the writes that need only ownership. Dispatch and results are in `fences.py`."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from ..domain.advice import Advice, Do
from ..domain.causes import Cause
from ..domain.errors import UnknownIdError
from ..domain.events import CallChanged
from ..domain.messages import Image, ModelCall
from ..domain.records import MAIN, Call
from ..domain.states import Action, CallState, Confinement, JobKind
from .database import Database, Row
from .runs import cause_of, overlap
from .store import Tx

VERSIONS = "interlock: versions"
"""Among a call's edited arguments, the key of a person's versions of its files."""
COLUMNS = """id, thread, run, agent, tool, state, answered, in_flight, action, stage, request, cleared, job, cause,
    reason, stop, stop_reason, wants_background, lost, started_at, exit_status, confinement, flaw, note,
    arguments, edited, diff, networked, needs, output_read, message"""
_NOT_DRAFTED = f"COALESCE(confinement, '') <> '{Confinement.DRAFT}'"
_MAX_NESTING = 100


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _flaw(call: ModelCall) -> str | None:
    if call.cut_off:
        return "The reply hit the output limit inside this call, so it was not run. Send it again, in smaller parts."
    try:
        level = [json.loads(call.arguments.strip() or "{}", parse_constant=_finite, parse_float=_finite)]
    except (ValueError, RecursionError) as error:
        return f"The arguments are not valid JSON ({error}), so the call was not run."
    if not isinstance(level[0], dict):
        return "The arguments must be one JSON object."
    for _ in range(_MAX_NESTING):
        if not (level := [item for value in level for item in _inside(value)]):
            return None
    return f"The arguments are nested more than {_MAX_NESTING} deep."


def _inside(value: object) -> list[Any]:
    if isinstance(value, dict):
        return list(cast("dict[str, Any]", value).values())
    return cast("list[Any]", value) if isinstance(value, list) else []


def _split(arguments: str) -> tuple[dict[str, Any], dict[str, dict[str, str]]]:
    args = json.loads(arguments)
    return args, args.pop(VERSIONS, {})


def versions(db: Database, call: str) -> dict[str, str]:
    """By path, the digest of the text that a person has put in the place of what this edit would leave."""
    edited = db.value("SELECT edited FROM calls WHERE id = ?", call) or "{}"
    return {path: one["digest"] for path, one in _split(edited)[1].items()}


def from_row(row: Row) -> Call:
    return Call(
        **{name: row[name] for name in ("id", "tool", "diff", "thread", "run", "agent", "started_at", "exit_status")},
        **{name: row[name] for name in ("note", "stage", "request", "flaw", "output_read")},
        args={} if row["flaw"] else _split(row["edited"] or row["arguments"].strip() or "{}")[0],
        edited=row["edited"] is not None,
        state=CallState(row["state"]),
        cause=cause_of(row["cause"], row["reason"]),
        background=row["job"] is not None,
        in_flight=bool(row["in_flight"]),
        action=row["action"] and Action(row["action"]),
        cleared=bool(row["cleared"]),
        answered=bool(row["answered"]),
        job=row["job"] and JobKind(row["job"]),
        stop=cause_of(row["stop"], row["stop_reason"]),
        wants_background=bool(row["wants_background"]),
        lost=bool(row["lost"]),
        confinement=row["confinement"] and Confinement(row["confinement"]),
        drafted=row["confinement"] == Confinement.DRAFT,
        networked=bool(row["networked"]),
        required=row["message"] == 0 and row["tool"] == "shell",
        needs=tuple(json.loads(row["needs"])) if row["needs"] else (),
    )


def _select(db: Database, where: str, *params: object) -> list[Call]:
    return [from_row(row) for row in db.all(f"SELECT {COLUMNS} FROM calls WHERE {where} ORDER BY seq", *params)]


def find(db: Database, call: str) -> Call | None:
    return next(iter(_select(db, "id = ?", call)), None)


def get(db: Database, call: str) -> Call:
    if found := find(db, call):
        return found
    raise UnknownIdError(f"There is no call {call[:100]!r}.", advice=[Advice(Do.LIST_CALLS)])


def of_run(db: Database, run: str) -> list[Call]:
    return _select(db, "run = ?", run)


def unanswered(db: Database, thread: str, agent: str | None = None) -> list[Call]:
    """The calls that have no result yet, in order. All belong to the thread's latest run."""
    return [call for call in _select(db, "thread = ? AND answered = 0", thread) if agent in (None, call.agent)]


def still_open(db: Database, thread: str) -> list[Call]:
    """The calls that have no result yet or are in flight, in order."""
    select = f"SELECT seq, {COLUMNS} FROM calls WHERE thread = ?"
    sql = f"{select} AND answered = 0 UNION ALL {select} AND in_flight = 1 AND answered = 1 ORDER BY seq"
    return [from_row(row) for row in db.all(sql, thread, thread)]


def failed_in_same_reply(db: Database, call: Call) -> list[Call]:
    """The calls of the same reply that went wrong."""
    where = "thread = ? AND message = (SELECT message FROM calls WHERE id = ?)"
    return _select(db, f"{where} AND state IN ('failed', 'stale', 'outcome_unknown')", call.thread, call.id)


def in_flight(db: Database, thread: str | None = None) -> list[Call]:
    """Calls that were dispatched and have not been seen to end, jobs included."""
    return _select(db, "in_flight = 1") if thread is None else _select(db, "thread = ? AND in_flight = 1", thread)


def lineage(db: Database, agent: str) -> list[Call]:
    """The calls that started this sub-agent and those above it, innermost first."""
    chain: list[Call] = []
    while agent != MAIN:
        chain.append(get(db, agent))
        agent = chain[-1].agent
    return chain


def in_workspace(db: Database, host: str, workspace: str) -> list[Call]:
    """The calls in flight, of any thread, in, above or below this workspace. Drafted ones do not count."""
    rows = db.all(
        "SELECT calls.id, runs.workspace FROM calls JOIN runs ON runs.id = calls.run"
        f" JOIN threads ON threads.id = calls.thread WHERE in_flight = 1 AND {_NOT_DRAFTED} AND host = ?",
        host,
    )
    return [call for row in rows if overlap(row["workspace"], workspace) and (call := find(db, row["id"]))]


def has_job_elsewhere(db: Database, thread: str, host: str, workspace: str) -> bool:
    """Whether another thread has a job in, above or below this workspace."""
    rows = db.all(
        "SELECT runs.workspace FROM calls JOIN runs ON runs.id = calls.run JOIN threads ON threads.id = calls.thread"
        f" WHERE in_flight = 1 AND job IS NOT NULL AND {_NOT_DRAFTED} AND calls.thread <> ? AND host = ?"
        " AND owner IS NOT NULL",
        thread,
        host,
    )
    return any(overlap(row["workspace"], workspace) for row in rows)


def result(db: Database, call: str) -> str | None:
    """What the model was told last about the call: how its job ended, or else its result."""
    return db.value("SELECT COALESCE(ending, result) FROM calls WHERE id = ?", call)


def any_result_holds(db: Database, thread: str, text: str) -> bool:
    """`text` has no `%` or `_` in it."""
    return bool(db.value("SELECT 1 FROM calls WHERE thread = ? AND result LIKE ? LIMIT 1", thread, f"%{text}%"))


def late_result(db: Database, call: str) -> str | None:
    return db.value("SELECT late FROM calls WHERE id = ?", call)


def set_output_read(tx: Tx, call: str, position: int) -> None:
    tx.db.run("UPDATE calls SET output_read = ? WHERE id = ?", position, call)


def insert(tx: Tx, run: str, agent: str, message: int, call: ModelCall) -> str:
    as_written = {"as_written": [call.as_written.tool, call.as_written.arguments]} if call.as_written else {}
    return tx.insert_with_id(
        "c",
        "calls",
        run=run,
        agent=agent,
        message=message,
        tool=call.tool,
        state=CallState.PROPOSED,
        flaw=_flaw(call.as_written or call) or call.flaw,
        arguments=call.arguments,
        provider=json.dumps({"id": call.provider_id, "extras": call.extras} | as_written),
    )


def stage(
    tx: Tx,
    calls: Sequence[str],
    action: Action,
    *,
    request: str | None,
    confinement: Confinement | None = None,
    needs: Sequence[str] = (),
) -> None:
    """Without a request, the policy has cleared these calls. `needs` are what approving the request grants."""
    stored = json.dumps(needs) if needs else None
    tx.db.run_many(
        "UPDATE calls SET action = ?, stage = ?, request = ?, cleared = ?, confinement = ?, needs = ?"
        " WHERE id = ? AND state = 'proposed'",
        [(action, calls[0], request, request is None, confinement, stored, call) for call in calls],
    )


def stage_again(tx: Tx, approved: Sequence[str], edited: Mapping[str, Mapping[str, Any]]) -> None:
    """For approved calls of which a person has edited some, so that they are previewed with the new arguments."""
    tx.db.run_many(
        "UPDATE calls SET action = NULL, stage = NULL, edited = COALESCE(?, edited),"
        " note = CASE WHEN needs IS NULL THEN note END WHERE id = ?",
        [(json.dumps(edited[call]) if call in edited else None, call) for call in approved],
    )


def with_edit(result: str, edited: str | None) -> str:
    if edited is None or _split(edited)[1]:  # the result itself shows a person's version of a file
        return result
    return f"{result}\nThe user edited this call before it ran. Its arguments were: {edited}"


def first_result(db: Database, call: str) -> tuple[str, list[Image]]:
    """The call's one result for the model, and its images without their bytes."""
    row = db.all("SELECT result, edited, images FROM calls WHERE id = ?", call)[0]
    return with_edit(row["result"], row["edited"]), [Image(**one) for one in json.loads(row["images"] or "[]")]


def provider_id(db: Database, call: str) -> str:
    return json.loads(db.value("SELECT provider FROM calls WHERE id = ?", call))["id"] or call


def clear(tx: Tx, calls: Sequence[str]) -> None:
    tx.db.run_many("UPDATE calls SET cleared = 1 WHERE id = ?", [(call,) for call in calls])


def set_confinement(tx: Tx, call: str, confinement: Confinement, *, networked: bool) -> None:
    tx.db.run("UPDATE calls SET confinement = ?, networked = ? WHERE id = ?", confinement, networked, call)


def set_images(tx: Tx, call: str, images: Sequence[Image]) -> None:
    tx.db.run("UPDATE calls SET images = ? WHERE id = ?", stored_images(images), call)


def stored_images(images: Sequence[Image]) -> str | None:
    return json.dumps([{"media_type": one.media_type, "digest": one.digest} for one in images]) if images else None


def set_note(tx: Tx, call: str, note: str) -> None:
    tx.db.run("UPDATE calls SET note = ? WHERE id = ?", note, call)


def result_text(state: CallState, text: str) -> str:
    """A result as the model gets it: prefixed with its state, unless that is `done`."""
    if state is CallState.DONE:
        return text
    return f"[{'background' if state is CallState.RUNNING else state}] {text}"


def close(
    tx: Tx, call: str, state: CallState, text: str, *, cause: Cause | None = None, exit_status: int | None = None
) -> None:
    """Gives a call its one result outside the fence: it was never dispatched, or its run is being stopped."""
    sql = (
        "UPDATE calls SET state = ?, answered = 1, in_flight = 0, result = ?, cause = ?, reason = ?, exit_status = ?,"
        " snapshot = NULL, proposal = NULL WHERE id = ? AND answered = 0"
    )
    change(
        tx, text, sql, state, result_text(state, text), cause and cause.code, cause and cause.reason, exit_status, call
    )


def skip_unstarted(tx: Tx, agent: str | None, why: str, cause: Cause | None = None) -> None:
    for call in unanswered(tx.db, tx.thread, agent):
        if call.state is CallState.PROPOSED and call.started_at:
            close(tx, call.id, CallState.CANCELLED, f"It ran up to its question, and no further. {why}", cause=cause)
        elif call.state is CallState.PROPOSED:
            close(tx, call.id, CallState.SKIPPED, f"Never started. {why}", cause=cause)


def end_job(
    tx: Tx, call: str, state: CallState, text: str, *, cause: Cause | None = None, exit_status: int | None = None
) -> bool:
    return _report_job(tx, call, "in_flight = 0, snapshot = NULL", state, text, cause, exit_status)


def leave_behind(tx: Tx, call: str, text: str, exit_status: int | None) -> bool:
    """Records that a job's shell has exited. The call stays in flight while its children run."""
    return _report_job(tx, call, f"job = '{JobKind.LEFT_BEHIND}'", CallState.DONE, text, None, exit_status)


def _report_job(
    tx: Tx, call: str, also: str, state: CallState, text: str, cause: Cause | None, exit_status: int | None
) -> bool:
    sql = (
        f"UPDATE calls SET {also}, state = ?, ending = ?, cause = ?, reason = ?,"
        " exit_status = COALESCE(exit_status, ?) WHERE id = ? AND in_flight = 1 AND answered = 1"
    )
    return change(
        tx, text, sql, state, result_text(state, text), cause and cause.code, cause and cause.reason, exit_status, call
    )


def ask_to_stop(tx: Tx, call: str, cause: Cause) -> list[str]:
    """Marks a call, and everything under it if it is a sub-agent. Returns the ids that were marked."""
    marked = [call]
    for parent in marked:
        below = [*unanswered(tx.db, tx.thread, parent), *(c for c in in_flight(tx.db, tx.thread) if c.agent == parent)]
        marked += dict.fromkeys(child.id for child in below)
    tx.db.run_many(
        "UPDATE calls SET stop = ?, stop_reason = ? WHERE id = ? AND stop IS NULL",
        [(cause.code, cause.reason, one) for one in marked],
    )
    return marked


def ask_for_background(tx: Tx, call: str) -> None:
    tx.db.run("UPDATE calls SET wants_background = 1 WHERE id = ?", call)


def mark_lost(tx: Tx, call: str) -> None:
    tx.db.run("UPDATE calls SET lost = 1 WHERE id = ?", call)


def change(tx: Tx, result: str, update: str, *params: object) -> bool:
    """Runs an UPDATE of calls, and emits an event for each that it changed. False if it changed none."""
    rows = tx.db.all(f"{update} RETURNING seq, {COLUMNS}", *params)
    for row in sorted(rows, key=lambda row: row["seq"]):
        _announce(tx, from_row(row), result)
    return bool(rows)


def _announce(tx: Tx, call: Call, text: str) -> None:
    if call.action is Action.READ and call.state is CallState.DONE:
        text = ""  # a file's content is for the model
    detail = text.partition("\n")[0]
    tx.emit(
        CallChanged(
            run=call.run,
            call=call.id,
            agent=call.agent,
            tool=call.tool,
            title=call.title,
            state=call.state,
            background=call.background,
            in_flight=call.in_flight,
            detail=detail if len(detail) <= 400 else detail[:400] + "…",
            exit_status=call.exit_status,
        )
    )


def ids_of(db: Database, thread: str) -> set[str]:
    return {row["id"] for row in db.all("SELECT id FROM calls WHERE thread = ?", thread)}


def sub_agents(db: Database, thread: str) -> list[str]:
    return [row["id"] for row in db.all("SELECT id FROM calls WHERE thread = ? AND action = 'delegate'", thread)]
