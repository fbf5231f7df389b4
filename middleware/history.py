"""Makes the agent's messages valid and true for one request. Its state is not changed."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage, merge_message_runs

from ..graph.session import OWN_ID
from ..tools.builtin import BUILTIN

OWN_TOOLS = frozenset(tool.name for tool in BUILTIN)


def is_own(message: BaseMessage) -> bool:
    return (message.id or "").startswith(OWN_ID)


def key_of(reply: BaseMessage, call_id: str | None) -> str:
    """A tool call's name in the ledger. Providers reuse their ids."""
    return f"{reply.id}/{call_id}"


def unanswered(messages: Sequence[AnyMessage]) -> list[str]:
    """The calls without a result, if their reply is the latest message but for results."""
    results: set[str | None] = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            made = message.tool_calls if isinstance(message, AIMessage) else ()
            return [key_of(message, call["id"]) for call in made if call["id"] not in results]
        results.add(message.tool_call_id)
    return []


def gaps(messages: Sequence[AnyMessage]) -> list[str]:
    """The calls without a result, and Interlock's own that deepagents answered when the user's next message came."""
    found: list[str] = []
    results: dict[str | None, ToolMessage] = {}
    user_follows = False
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = message
            continue
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            result = results.get(call["id"])
            if result is None or (user_follows and call["name"] in OWN_TOOLS and not is_own(result)):
                found.append(key_of(message, call["id"]))
        results, user_follows = {}, isinstance(message, HumanMessage) and not is_own(message)
    return found


def completed(messages: Sequence[AnyMessage], results: Mapping[str, str | None]) -> list[Any]:
    """Fills the gaps with what the ledger knows, and sends neighbouring user messages as one."""
    filled = _filled(messages, results) if results else messages
    runs = [list(run) for _, run in groupby(filled, lambda one: isinstance(one, HumanMessage) or id(one))]
    return [merge_message_runs(run, chunk_separator="\n\n")[0] if len(run) > 1 else run[0] for run in runs]


def without_secrets(message: AnyMessage, masked: Callable[[str], str]) -> AnyMessage:
    """Masks the result of any of the agent's tools, and Interlock's notices."""
    if not (isinstance(message, ToolMessage) or (isinstance(message, HumanMessage) and is_own(message))):
        return message

    def part(one: Any) -> Any:
        if isinstance(one, str):
            return masked(one)
        return {**one, "text": masked(one["text"])} if isinstance(one.get("text"), str) else one

    content = part(message.content) if isinstance(message.content, str) else list(map(part, message.content))
    return message if content == message.content else message.model_copy(update={"content": content})


def _filled(messages: Sequence[AnyMessage], results: Mapping[str, str | None]) -> list[AnyMessage]:
    made: list[AnyMessage] = []
    places: dict[str | None, int] = {}
    reply = AIMessage("")
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in places:
            if results[key_of(reply, message.tool_call_id)] is None:
                made[places[message.tool_call_id]] = message
            continue
        made.append(message)
        if isinstance(message, AIMessage):
            reply, places = message, {}
            for call in (call for call in reply.tool_calls if key_of(reply, call["id"]) in results):
                text = results[key_of(reply, call["id"])] or "[outcome_unknown] The run ended before it had a result."
                places[call["id"]] = len(made)
                made.append(ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error"))
    return made
