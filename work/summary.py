"""Chooses what a summary replaces, and asks the model to write it."""

from collections.abc import Sequence

from ..domain.errors import ContextOverflowError
from ..domain.messages import AssistantMessage, Listener, Message, Model, Prompt, Reply, UserMessage
from ..ledger.inbox import NOTICE_MARK
from .history import History, clipped, tokens_of

_FULL = 0.8
_KEPT = 0.2
_SYSTEM = """\
You summarise the conversation between a user and an agent that works on their files. The agent will carry on from \
your summary alone. Keep: every request and correction of the user's; what they rejected, stopped or reverted, and \
why; the files that were changed, and how; findings, exact names and errors that still matter; the ids of jobs and \
questions that are open; and what remains to be done. Say that something happened only if a result confirms it. Reply \
with the summary and nothing else."""


def cut(history: History, context_tokens: int, *, desperate: bool = False) -> int:
    """How many messages, from the first, to replace. A message holds its calls' results, so none is parted.

    What the model has not read yet stays, unless the provider has refused the request and nothing else can go.
    """
    messages = history.messages
    room, count = min(context_tokens * _KEPT, history.tokens / 3), len(messages)
    while count and (room := room - tokens_of(messages[count - 1])) >= 0:
        count -= 1
    replies = [index for index, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    if not replies:
        return 0
    last = messages[replies[-1]]
    unread = replies[-1] if isinstance(last, AssistantMessage) and last.calls else replies[-1] + 1
    if desperate and unread <= replies[0]:
        return replies[-1] + 1
    return count if (count := min(count, unread)) > replies[0] else 0


def is_full(history: History, context_tokens: int) -> bool:
    """Also asks that a summary would free enough to be worth its request."""
    if history.tokens + history.overhead < context_tokens * _FULL:
        return False
    return sum(map(tokens_of, history.messages[: cut(history, context_tokens)])) > context_tokens * _KEPT


def _transcript(messages: Sequence[Message], tokens: int) -> str:
    """Results are clipped first, since the words of the user and the agent matter more."""
    calls = sum(len(message.calls) for message in messages if isinstance(message, AssistantMessage))
    each = max(tokens // (2 * calls + 1), 40)
    lines: list[str] = []
    for message in messages:
        if isinstance(message, UserMessage):
            lines.append(f"USER: {message.text}")
            continue
        lines.append(f"AGENT: {message.text}")
        for answered in message.calls:
            lines.append(f"CALL {answered.call.tool} {clipped(answered.call.arguments, each // 2)}")
            lines.append(f"RESULT {clipped(answered.result, each)}")
    return clipped("\n".join(lines), tokens)


async def summarise(model: Model, listener: Listener, messages: Sequence[Message], context_tokens: int) -> Reply:
    tokens = min(context_tokens * 6 // 10, sum(map(tokens_of, messages)) + 100)
    while True:
        try:
            request = f"Summarise this conversation.\n\n{_transcript(messages, tokens)}"
            return await model.reply(Prompt(_SYSTEM, [UserMessage(request)]), listener)
        except ContextOverflowError:
            if (tokens := tokens // 3) < 200:
                raise


def as_message(reply: Reply, replaced: Sequence[Message], task: str | None, context_tokens: int) -> str:
    room = int(context_tokens * _KEPT)
    body = clipped(reply.text.strip(), room) or _transcript(replaced, room // 2)
    text = f"{NOTICE_MARK}The earlier conversation was replaced by this summary:\n\n{body}"
    return f"{text}\n\nThe task in hand, in its own words:\n{clipped(task, room)}" if task else text
