"""Turns a server's `input_required` into questions for the person, one for each field of its forms.

What the server asked is saved with the operation, since the answer may come to another process.
"""

import json
from collections.abc import Iterator
from typing import Annotated, Any, cast

from mcp import types
from pydantic import Field, TypeAdapter, ValidationError

from ...domain.errors import CallError
from ..external import ToolQuestion
from ..results import bounded

DECLINE, SKIP = "decline", "skip"
MAX_QUESTIONS = 50
_KINDS: dict[str, tuple[type, str]] = {
    "boolean": (bool, "yes or no"),
    "integer": (int, "a whole number"),
    "number": (float, "a number"),
}
_LIMITS = {"minimum": "ge", "maximum": "le", "minLength": "min_length", "maxLength": "max_length"}

Form = dict[str, Any]
"""The parameters of an `elicitation/create`, as JSON."""


class _DeclinedError(Exception):
    pass


def forms(result: types.InputRequiredResult) -> dict[str, Form]:
    found: dict[str, Form] = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request, types.ElicitRequest):
            raise CallError(f"the server asked for {request.method}, which Interlock does not offer")
        found[key] = request.params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
    if sum(len(_fields(form)) or 1 for form in found.values()) > MAX_QUESTIONS:
        raise CallError(f"the server asked more than {MAX_QUESTIONS} questions at once")
    return found


def response(server: str, form: Form, answers: Iterator[Any]) -> dict[str, Any]:
    """An `ElicitResult` as JSON, from as many answers as the form needs. Raises `ToolQuestion` when they run out."""
    heading = f"The MCP server {server} asks: {bounded(form['message'], 4000)}"
    try:
        if fields := _fields(form):
            return {"action": "accept", "content": _filled(heading, form, fields, answers)}
        if "url" in form:
            heading += f"\nOpen this address yourself, if you trust it: {bounded(form['url'], 4000)}"
        if _ask(heading, {"type": "boolean"}, answers, optional=False):
            return {"action": "accept"} if "url" in form else {"action": "accept", "content": {}}
    except _DeclinedError:
        pass
    return {"action": "decline"}


def _fields(form: Form) -> dict[str, dict[str, Any]]:
    return form.get("requestedSchema", {}).get("properties") or {}


def _filled(heading: str, form: Form, fields: dict[str, dict[str, Any]], answers: Iterator[Any]) -> dict[str, Any]:
    required, content = form["requestedSchema"].get("required") or (), dict[str, Any]()
    whole: dict[str, Any] = {}  # a program may answer the first question with the whole form

    def given(name: str) -> Iterator[Any]:
        if name in whole or (whole and name not in required):
            yield whole.get(name, SKIP)
        for answer in answers:
            if isinstance(answer, dict) and fields.keys() & answer:
                whole.update(cast("dict[str, Any]", answer))
                yield whole.get(name, SKIP if name not in required else None)
            else:
                yield answer

    for name, field in fields.items():
        label = ": ".join(filter(None, [field.get("title") or name, field.get("description")]))
        value = _ask(f"{heading}\n{bounded(label, 1000)}", field, given(name), optional=name not in required)
        if value is not None:
            content[name] = value
    return content


def _ask(question: str, field: dict[str, Any], answers: Iterator[Any], *, optional: bool) -> Any:
    """The first answer that fits the field, or None if it was skipped."""
    fault = ""
    for answer in answers:
        word = answer.strip().lower() if isinstance(answer, str) else None
        if (word == DECLINE and not _chosen(field, word)) or _is_rejection(answer):
            raise _DeclinedError
        if optional and word == SKIP and not _chosen(field, word):
            return field.get("default")
        try:
            return _value(field, answer)
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            fault = f"That answer does not fit. {why}.\n"
    choices = ", ".join(_choices(field).values())
    wanted = f"{'any' if 'items' in field else 'one'} of {bounded(choices, 2000)}" if choices else "text"
    wanted = _KINDS[field["type"]][1] if field.get("type") in _KINDS else wanted
    how = f"Answer with {wanted}" + f', or "{SKIP}"' * optional + f', or "{DECLINE}".'
    raise ToolQuestion(json.dumps(f"{fault}{question}\n{how}"), "null", restarts=False)


def _is_rejection(answer: object) -> bool:
    """How a LangGraph client declines a question."""
    match answer:
        case {"decisions": [{"type": "reject"}]}:
            return True
        case _:
            return False


def _choices(field: dict[str, Any]) -> dict[str, str]:
    """Each allowed value's title."""
    field = field.get("items", field)
    titled = {one["const"]: one.get("title", one["const"]) for one in field.get("oneOf") or field.get("anyOf") or ()}
    return titled or dict(zip(field.get("enum", ()), field.get("enumNames") or field.get("enum", ()), strict=False))


def _chosen(field: dict[str, Any], word: str) -> str | None:
    choices, wanted = _choices(field), word.strip().lower()
    alike = (value for value, title in choices.items() if wanted in (value.lower(), title.lower()))
    return word if word in choices else next(alike, None)


def _value(field: dict[str, Any], answer: Any) -> Any:
    if answer is None:
        raise ValueError("This is needed")
    text = answer if isinstance(answer, str) else json.dumps(answer)
    if field.get("type") == "array":
        words = cast("list[object]", answer) if isinstance(answer, list) else text.split(",")
        return [_value(field["items"], str(word)) for word in words]
    if _choices(field):
        if (chosen := _chosen(field, text)) is None:
            raise ValueError("It is not among the choices")
        return chosen
    kind = _KINDS[field["type"]][0] if field.get("type") in _KINDS else str
    limits = {name: field[key] for key, name in _LIMITS.items() if key in field}
    limits |= {"allow_inf_nan": False} if kind is float else {}
    adapter = TypeAdapter[Any](Annotated[kind, Field(**limits)])  # pyright: ignore[reportArgumentType, reportInvalidTypeForm]
    return adapter.validate_python(text if kind is str else text.strip())
