"""Chooses what a summary replaces, and asks the model to write it."""

from collections.abc import Sequence
from dataclasses import replace

from ...domain.errors import ContextOverflowError, OutputLimitError
from ...domain.messages import AssistantMessage, Listener, Message, Model, Prompt, UserMessage
from ...ledger.inbox import NOTICE_MARK
from .history import History, clipped, tokens_of, tokens_of_text

_FULL = 0.8
_KEPT = 0.2
"""The share of the context for each of: the latest messages, the summary, and the user's own words."""
_SHORTEST_QUOTE = 60
_WHAT_TO_KEEP = """\
Keep: every request and correction of the user's; what they rejected, stopped or reverted, and why; the files that \
were changed, and how; findings, exact names and errors that still matter; the ids of jobs and questions that are \
open; and what remains to be done. Say that something happened only if a result confirms it. Reply with the summary \
and nothing else."""
_SYSTEM = (
    "You summarise the conversation between a user and an agent that works on their files. The agent will carry on "
    f"from your summary alone. {_WHAT_TO_KEEP}"
)
_REQUEST = UserMessage(
    f"{NOTICE_MARK}Summarise this conversation now, and call no tool. You will carry on from your summary alone. "
    f"{_WHAT_TO_KEEP}",
    is_notice=True,
)


def usable_tokens(history: History, *, refused: bool) -> int:
    """Once the provider has refused the history as too long, its real limit is below that history's size."""
    return min(history.context_tokens, max(history.tokens // 2, 2000)) if refused else history.context_tokens


def cut(history: History, *, refused: bool = False) -> int:
    """How many messages, from the first, to replace. A message holds its calls' results, so none is parted.

    What the model has not read yet stays, unless the provider has refused the request and nothing else can go.
    """
    messages, share = history.messages, usable_tokens(history, refused=refused) * _KEPT
    room, count = min(share, history.tokens / 3), len(messages)
    while count and (room := room - tokens_of(messages[count - 1])) >= 0:
        count -= 1
    replies = [index for index, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    if not replies:
        return int(refused and history.has_summary)
    last = messages[replies[-1]]
    unread = replies[-1] if isinstance(last, AssistantMessage) and last.calls else replies[-1] + 1
    count = min(count, unread)
    # The messages before the first reply are quoted in the summary, so replacing only them helps if they are too long.
    if count > replies[0] or sum(map(tokens_of, messages[history.has_summary : count])) > share:
        return count
    return replies[-1] + 1 if refused else 0


def is_full(history: History) -> bool:
    """True if the context is nearly full, and a summary would free a useful part of it."""
    if history.tokens + history.overhead < history.context_tokens * _FULL:
        return False
    return sum(map(tokens_of, history.messages[: cut(history)])) > history.context_tokens * _KEPT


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


async def summarise_from_cache(model: Model, listener: Listener, prompt: Prompt) -> str | None:
    """Adds the request to the agent's own prompt, which the provider has cached. None if no whole summary comes.

    The model may still call a tool, since `tool_choice` would void the cache. No such call is recorded or run.
    """
    try:
        reply = await model.reply(replace(prompt, messages=[*prompt.messages, _REQUEST], may_wait=False), listener)
    except (ContextOverflowError, OutputLimitError):
        return None
    listener.spent(reply.usage)
    return None if reply.cut_off or reply.calls else reply.text.strip()


async def summarise(model: Model, listener: Listener, messages: Sequence[Message], limit: int) -> str | None:
    """Sends a shortened transcript. None if the model gave no whole summary, even when asked for a short one."""
    tokens = min(limit * 6 // 10, sum(map(tokens_of, messages)) + 100)
    requests = ["Summarise this conversation.", "Summarise this conversation in at most 150 words."]
    while requests:
        try:
            request = f"{requests[0]}\n\n{_transcript(messages, tokens)}"
            reply = await model.reply(Prompt(_SYSTEM, [UserMessage(request)]), listener)
        except ContextOverflowError:
            if (tokens := tokens // 3) < 200:
                raise
            continue
        listener.spent(reply.usage)
        if not reply.cut_off:
            return reply.text.strip() or None
        del requests[0]
    return None


def as_message(summary: str | None, replaced: Sequence[Message], user_statements: Sequence[str], limit: int) -> str:
    """The user's words are quoted from the ledger, so that they outlive a poor summary."""
    room = int(limit * _KEPT)
    body = clipped(summary, room) if summary else _transcript(replaced, room)
    text = (
        f"{NOTICE_MARK}The earlier conversation was replaced by this {'summary' if summary else 'extract'}:\n\n{body}"
    )
    quotes = "".join(f"\n- {quote}" for quote in _fitted_quotes(user_statements, room))
    return f"{text}\n\nWhat you were told in it, word for word, oldest first:{quotes}" if quotes else text


def _fitted_quotes(quotes: Sequence[str], room: int) -> list[str]:
    """Shortens the longest first. If there are too many even so, keeps the first and the latest."""
    sizes = [min(tokens_of_text(quote) + 1, _SHORTEST_QUOTE) for quote in quotes]
    start, excess = 1, sum(sizes) - room
    while excess > 0 and start < len(quotes) - 1:
        excess -= sizes[start]
        start += 1
    kept = [*quotes[:1], *([f"[… {start - 1} left out …]"] if start > 1 else []), *quotes[start:]]
    longest = room
    for left, size in zip(range(len(kept), 0, -1), sorted(map(tokens_of_text, kept)), strict=True):
        longest = room // left
        if size > longest:
            break
        room -= size
    return [clipped(quote, max(longest, _SHORTEST_QUOTE)) for quote in kept]
