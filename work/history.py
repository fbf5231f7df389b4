"""One agent's conversation, read from the ledger once and then only added to, so that a step's cost stays flat."""

from dataclasses import replace

from ..domain.messages import AssistantMessage, Message, UserMessage
from ..ledger import messages
from ..ledger.database import Database


def tokens_of_text(text: str) -> int:
    """A deliberately high guess: a token for each 3.5 bytes."""
    return int((len(text) if text.isascii() else len(text.encode(errors="replace"))) / 3.5)


def tokens_of(message: Message) -> int:
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    return 4 + tokens_of_text(message.text) + sum(12 + tokens_of_text(c.call.arguments + c.result) for c in calls)


def clipped(text: str, tokens: int) -> str:
    if (size := tokens_of_text(text)) <= tokens:
        return text
    keep = len(text) * tokens // size
    return f"{text[: keep // 3]}\n[… left out …]\n{text[len(text) - keep * 2 // 3 :]}"


def _fitted(message: Message, tokens: int) -> Message:
    """One reply's results must leave room for the rest, since a summary cannot replace what is still unread."""
    if not isinstance(message, AssistantMessage) or not message.calls or tokens_of(message) <= tokens:
        return message
    each = max(tokens // len(message.calls), 100)
    return replace(message, calls=tuple(replace(one, result=clipped(one.result, each)) for one in message.calls))


class History:
    def __init__(self, db: Database, thread: str, agent: str, context_tokens: int) -> None:
        self._db, self._thread, self._agent, self._room = db, thread, agent, context_tokens // 2
        self.messages: list[Message] = []
        self.numbers: list[int] = []
        """Each message's number in the ledger."""
        self.tokens = 0
        """The guess for the messages alone."""
        self.overhead = 0
        """What the provider last counted beyond that guess: the system prompt, the tools and the guess's error."""
        if summary := messages.summary(db, thread, agent):
            self._add(summary[0], UserMessage(summary[1]))

    def refresh(self) -> None:
        for number, message in messages.after(self._db, self._thread, self._agent, (self.numbers or [0])[-1]):
            self._add(number, _fitted(message, self._room))

    def _add(self, number: int, message: Message) -> None:
        self.messages.append(message)
        self.numbers.append(number)
        self.tokens += tokens_of(message)
