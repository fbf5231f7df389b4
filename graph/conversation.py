"""Turns the `messages` of a caller's graph into runs, and the ends of runs into messages."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, convert_to_messages

from ..domain.errors import CallError, UsageError
from ..domain.messages import Image
from ..domain.records import MAIN, Run
from ..ledger import lifecycle, messages, seen
from ..ledger.owned import OwnedThread
from ..owner.inputs import MAX_IMAGES, checked_text, storable
from ..workspace.blobs import Blobs
from ..workspace.images import checked_image, stored
from .session import EXAMPLE, OWN_ID, closing_words


def checked_input(given: object) -> list[BaseMessage]:
    """Each message gets an id here, so that a replay of the first checkpoint finds the same ids."""
    listed: Any = cast("Mapping[str, Any]", given).get("messages") if isinstance(given, Mapping) else None
    try:
        found = convert_to_messages(cast("list[Any]", listed) if isinstance(listed, list) else [listed])
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise UsageError(f"The input is not a list of messages. {EXAMPLE}") from error
    if not (said := [message for message in found if isinstance(message, HumanMessage)]):
        raise UsageError(f"The input has no message from the user. {EXAMPLE}")
    if not said[-1].text.strip():
        raise UsageError(f"The user's message has no text. {EXAMPLE}")
    return [message if message.id else message.model_copy(update={"id": str(uuid4())}) for message in found]


def split(thread: OwnedThread, listed: Sequence[BaseMessage]) -> tuple[str | None, list[BaseMessage]]:
    """The run of the latest message that started one, and the later messages if the user has said more in them."""
    run, new = None, list[BaseMessage]()
    for message in reversed(listed):
        if isinstance(message, HumanMessage) and (run := seen.find(thread.db, thread.id, message.id or "")):
            break
        if "interlock" not in message.response_metadata:
            new.append(message)
    return run, new[::-1] if any(isinstance(message, HumanMessage) for message in new) else []


def begin_run(thread: OwnedThread, new: Sequence[BaseMessage]) -> None:
    """The user's last message is the task. The others, from the system or other agents, are put before it."""
    task = next(message for message in reversed(new) if isinstance(message, HumanMessage))
    texts = [(one, storable(thread.settings, one.text, "message")) for one in new if one is task or one.text.strip()]
    images = images_of(task)
    with closing(Blobs(thread.settings.home / "blobs")) as blobs:
        stored(blobs, images)
    with thread.write() as tx:
        for message, text in texts:
            if message is not task:
                label = "" if isinstance(message, HumanMessage) else f"(From the {message.type} role:)\n"
                messages.add(tx, None, MAIN, "user", label + text)
        text = next(text for message, text in texts if message is task)
        seen.add(tx, task.id or "", lifecycle.begin_run(tx, text, images=images) or "")


def check(message: BaseMessage) -> None:
    if message.text.strip():
        checked_text(message.text, "message")
    if isinstance(message, HumanMessage):
        images_of(message)


def images_of(message: BaseMessage) -> list[Image]:
    blocks = [cast("dict[str, Any]", block) for block in message.content_blocks if block["type"] != "text"]
    if len(blocks) > MAX_IMAGES or any(block["type"] != "image" or "base64" not in block for block in blocks):
        raise UsageError(f"Beside text, a message can hold only images, as base64, and {MAX_IMAGES} at most.")
    try:
        return [checked_image(b64decode(block["base64"]), "An image of the message") for block in blocks]
    except (CallError, ValueError) as error:
        raise UsageError(str(error)) from error


def answer_of(run: Run, message_id: str | None) -> AnyMessage:
    usage = run.usage
    return AIMessage(
        closing_words(run),
        id=(run.cause is None and message_id) or OWN_ID + run.id,
        response_metadata={"interlock": {"run": run.id, "state": run.state.value}},
        usage_metadata={
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    )
