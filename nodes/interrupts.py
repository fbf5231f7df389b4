"""A request as a LangGraph interrupt in LangChain's batched shape, and the decisions of a resume as ledger rows."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel
from pydantic_core import to_json

from ..domain.errors import CallError
from ..domain.markdown import code, draft_summary, escaped, fenced
from ..domain.records import APPLY_DRAFT, Call, Effect, Request
from ..domain.states import IN_PLACE, RequestKind
from ..effects.diffs import with_diffs
from ..effects.undo import orders
from ..ledger import effects, requests, tool_questions
from ..ledger.owned import OwnedThread
from ..ledger.store import Tx
from ..tools.schema import validated
from ..tools.toolbox import BY_NAME


class EditedAction(BaseModel):
    name: str
    args: dict[str, Any]


class Decision(BaseModel):
    type: Literal["approve", "edit", "reject", "respond"]
    message: str | None = None
    edited_action: EditedAction | None = None


class Decisions(BaseModel):
    decisions: list[Decision]


_ALLOWED = {
    RequestKind.APPROVAL: ["approve", "edit", "reject"],
    RequestKind.QUESTION: ["respond", "edit", "reject"],
    RequestKind.REVIEW: ["approve", "reject"],
}
_TEXT_LIMIT = 2_000_000
_ID = "interlock_request"
_HOW_TO_NAME = (
    "To accept this, submit it with its arguments. To reject it, put {} in the reason. "
    "That tells your decision from one that another tab sends for an earlier request."
)


def value_of(thread: OwnedThread, request: Request) -> Any:
    """The interrupt's value. A tool's own is passed on as it is."""
    if tool_questions.is_one(request):
        return tool_questions.interrupt_of(thread.db, request)[0]
    actions: list[dict[str, Any]]
    if request.kind is RequestKind.REVIEW:
        listed = [one for one in effects.of_run(thread.db, request.run) if one.state in IN_PLACE]
        shown = with_diffs(thread.ledger, thread.settings, request.run, listed) if thread.hosted else listed
        actions = [_effect_action(effect) for effect in shown]
    elif request.kind is RequestKind.QUESTION:
        args = {"question": request.text, "options": list(request.options), "answer": ""}
        actions = [{"name": "ask_user", "args": args, "description": escaped(request.text or "")}]
    else:
        evidence = f"{draft_summary(request)}\n\n" if request.is_draft else ""
        actions = [{"name": c.tool, "args": c.args, "description": evidence + _described(c)} for c in request.calls]
    return {
        "action_requests": actions,
        "review_configs": [
            {"action_name": a["name"], "allowed_decisions": _allowed(request.kind, a["name"])} for a in actions
        ],
        "request": request.id,
        "kind": request.kind.value,
        "calls": [call.id for call in request.calls],
    }


def with_id(request: Request, value: Any) -> Any:
    """The interrupt's value for a client that sends no interrupt id. An `edit` sends the arguments back, and the id."""
    note, actions = _HOW_TO_NAME.format(code(request.id)), value["action_requests"]
    return value | {
        "action_requests": [
            one | {"args": {**one["args"], _ID: request.id}, "description": f"{note}\n\n{one['description']}"}
            for one in actions
        ],
        "review_configs": [{"action_name": one["name"], "allowed_decisions": ["edit", "reject"]} for one in actions],
    }


def _allowed(kind: RequestKind, name: str) -> list[str]:
    return ["approve", "reject"] if name == APPLY_DRAFT else _ALLOWED[kind]


def _described(call: Call) -> str:
    command = call.args.get("command") if call.tool == "shell" else None
    parts = [fenced(command, "bash") if command else code(call.title)]
    if not (command or call.diff):
        parts.append(fenced(json.dumps(call.args, indent=2, ensure_ascii=False), "json"))
    return "\n\n".join(filter(None, [*parts, call.note and fenced(call.note), call.diff and fenced(call.diff, "diff")]))


def _effect_action(effect: Effect) -> dict[str, Any]:
    choice = "Approve keeps it, and reject reverts it." if effect.revertible else "It cannot be reverted."
    doubt = " It may be your own work." if effect.only_when_named else ""
    text = f"{code(effect.name)}: {effect.change}. {choice}{doubt}"
    return {
        "name": "keep_change",
        "args": {"path": effect.path, "id": effect.id, "change": effect.change.value},
        "description": f"{text}\n\n{fenced(effect.diff, 'diff')}" if effect.diff else text,
    }


def shown_schema(thread: OwnedThread, request: Request) -> Any:
    if tool_questions.is_one(request):
        return tool_questions.interrupt_of(thread.db, request)[1]
    return Decisions.model_json_schema()


def schema_for(request: Request, value: Any, *, needs_id: bool) -> Any:
    """Refuses a resume that does not fit this request, which LangGraph then does not record.

    One that may be meant for another request becomes None.
    """
    if tool_questions.is_one(request):
        return None
    actions = value["action_requests"]

    def check(given: Decisions) -> Decisions | None:
        given = given.model_copy(deep=True)
        edits = [one for one in given.decisions if one.edited_action and _ID in one.edited_action.args]
        if (needs_id or edits) and request.id not in given.model_dump_json():
            return None
        for one in edits:
            assert one.edited_action
            del one.edited_action.args[_ID]
            if one.type == "edit" and "edit" not in _allowed(request.kind, one.edited_action.name):
                one.type = "approve"
        if len(given.decisions) != len(actions):
            raise ValueError(f"it has {len(given.decisions)} decisions for {len(actions)} actions")
        for decision, action in zip(given.decisions, actions, strict=True):
            _check(request.kind, decision, action["name"])
        return given

    return Annotated[Decisions, AfterValidator(check)]


def _check(kind: RequestKind, decision: Decision, name: str) -> None:
    if decision.type not in (allowed := _allowed(kind, name)):
        raise ValueError(f"{name} takes {', '.join(allowed)}, and not {decision.type}")
    if len(decision.model_dump_json()) > _TEXT_LIMIT:
        raise ValueError(f"a decision is longer than {_TEXT_LIMIT:,} characters")
    if decision.type == "edit" and (decision.edited_action is None or decision.edited_action.name != name):
        raise ValueError(f"an edit needs an edited_action with the name {name} and its args")
    if kind is RequestKind.QUESTION and decision.type != "reject" and not _answer(decision).strip():
        raise ValueError("the answer is empty")
    if kind is RequestKind.APPROVAL and decision.type == "edit" and decision.edited_action and name in BY_NAME:
        try:
            validated(BY_NAME[name], name, decision.edited_action.args)
        except CallError as error:
            raise ValueError(str(error)) from error


def _answer(decision: Decision) -> str:
    """A client that has no `respond` can edit the `answer` argument."""
    edited = decision.edited_action if decision.type == "edit" else None
    return str(edited.args.get("answer") or "") if edited else decision.message or ""


def record(thread: OwnedThread, request: Request, value: Any, given: Any) -> None:
    """Does nothing if the request has been decided elsewhere."""
    with thread.write() as tx:
        if not requests.is_pending(tx.db, request.id):
            return
        if tool_questions.is_one(request):
            tool_questions.resume(tx, request, thread.settings.masked(to_json(given, fallback=str).decode()))
        elif request.kind is RequestKind.APPROVAL:
            _record_approval(thread, tx, request, given.decisions)
        elif request.kind is RequestKind.QUESTION:
            declined = "(The user declined to answer.) " if given.decisions[0].type == "reject" else ""
            requests.answer(tx, request, thread.settings.masked(declined + _answer(given.decisions[0])).strip())
        else:
            decided = zip(value["action_requests"], given.decisions, strict=True)
            rejected = {a["args"]["id"] for a, d in decided if d.type == "reject"}
            named = [e.id for e in effects.of_run(tx.db, request.run) if e.id in rejected and (e.path or e.revertible)]
            orders.review(thread.ledger, tx, keep_all=not named, revert=named)


def _record_approval(thread: OwnedThread, tx: Tx, request: Request, decisions: Sequence[Decision]) -> None:
    decided = list(zip(request.calls, decisions, strict=True))
    reasons = dict.fromkeys(one.message for one in decisions if one.type == "reject" and one.message)
    reason = thread.settings.masked("\n".join(reasons)) or None
    if not (chosen := [call.id for call, one in decided if one.type != "reject"]):
        requests.reject(tx, request, reason)
        return
    edited = {
        call.id: json.loads(thread.settings.masked(json.dumps(one.edited_action.args)))
        for call, one in decided
        if one.type == "edit" and one.edited_action and one.edited_action.args != call.args
    }
    requests.approve(tx, request, chosen, reason, edited)
