"""One agent's conversation, read from the ledger once and then only added to, so that a step's cost stays flat."""

from ..domain.messages import AssistantMessage, Message, UserMessage
from ..ledger import messages
from ..ledger.database import Database


def tokens_of_text(text: str) -> int:
    """A deliberately high guess: a token for each 3.5 bytes."""
    return int((len(text) if text.isascii() else len(text.encode(errors="replace"))) / 3.5)


def tokens_of(message: Message) -> int:
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    return 4 + tokens_of_text(message.text) + sum(12 + tokens_of_text(c.call.arguments + c.result) for c in calls)


class History:
    def __init__(self, db: Database, thread: str, agent: str) -> None:
        self._db, self._thread, self._agent = db, thread, agent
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
            self._add(number, message)

    def _add(self, number: int, message: Message) -> None:
        self.messages.append(message)
        self.numbers.append(number)
        self.tokens += tokens_of(message)
