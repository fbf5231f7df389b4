"""What a strict provider refuses in a request. It shares no code with `history`, whose work it checks."""

import json
import re
from typing import Any

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def fault_in(body: Any) -> str | None:
    """The first thing wrong with a Chat Completions request, or None."""
    try:
        _check_request(body)
    except _Fault as fault:
        return str(fault)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        return f"the request is malformed ({type(error).__name__}: {error})"
    return None


class _Fault(Exception):
    pass


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _Fault(fault)


def _check_request(body: Any) -> None:
    _require(body["model"], "no model is named")
    _require(body.get("tools", True), "`tools` is empty")
    _require(body["messages"], "there are no messages")
    used: set[str] = set()
    unanswered: list[str] = []
    previous = ""
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        _check_text(content or "")
        _require(role == "tool" or not unanswered, "a call has no result")
        if role == "tool":
            _require(message["tool_call_id"] in unanswered, "a result answers no open call")
            _require(isinstance(content, str), "a result is not text")
            unanswered.remove(message["tool_call_id"])
        elif role == "assistant":
            _require(message.get("tool_calls", True), "`tool_calls` is empty")
            unanswered = [_check_call(call, used) for call in message.get("tool_calls", ())]
            _require(unanswered or (content or "").strip(), "an assistant message is empty")
        elif role == "user":
            _require(previous != "user", "two user messages are neighbours")
            _require(content.strip(), "a user message is empty")
        else:
            _require(role == "system" and not previous, f"a message with role {role!r} is out of place")
        previous = role
    _require(not unanswered, "a call has no result")
    _require(previous in ("user", "tool"), "the last message is neither the user's nor a result")


def _check_call(call: Any, used: set[str]) -> str:
    _require(call["id"], "a call has no id")
    _require(call["id"] not in used, "a call id is used twice")
    used.add(call["id"])
    _require(_NAME.fullmatch(call["function"]["name"]), "a tool name is not acceptable")
    arguments = call["function"]["arguments"]
    _check_text(call["id"] + arguments)
    _require(isinstance(json.loads(arguments), dict), "a call's arguments are not a JSON object")
    return call["id"]


def _check_text(text: str) -> None:
    _require("\0" not in text, "a text holds a NUL")
    if not text.isascii():
        text.encode()  # raises on a lone surrogate
