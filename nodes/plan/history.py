"""One agent's conversation, read from the ledger once and then only added to, so that a step's cost stays flat."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from ...domain.errors import StoreError
from ...domain.messages import AnsweredCall, AssistantMessage, Image, Message, UserMessage
from ...ledger import messages
from ...ledger.database import Database
from ...workspace.blobs import Blobs

_IMAGE_TOKENS = 1600
_LONGEST_CYCLE = 4
_QUESTION = "ask_user"


def tokens_of_text(text: str) -> int:
    """A deliberately high guess: a token for each 3.5 bytes."""
    return int((len(text) if text.isascii() else len(text.encode(errors="replace"))) / 3.5)


def tokens_of(message: Message) -> int:
    if isinstance(message, UserMessage):
        return 4 + tokens_of_text(message.text) + _IMAGE_TOKENS * len(message.images)
    calls = (12 + tokens_of_text(c.call.arguments + c.result) + _IMAGE_TOKENS * len(c.images) for c in message.calls)
    return 4 + tokens_of_text(message.text) + sum(calls)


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


def _by_subject(said: list[Message]) -> dict[str, str]:
    return {one.subject: one.text for one in said if isinstance(one, UserMessage) and one.subject}


class History:
    def __init__(
        self, db: Database, blobs: Blobs, thread: str, agent: str, context_tokens: int, masked: Callable[[str], str]
    ) -> None:
        self._masked = masked
        self._db, self._blobs, self._thread, self._agent = db, blobs, thread, agent
        self.context_tokens = context_tokens
        self.messages: list[Message] = []
        self.numbers: list[int] = []
        """Each message's number in the ledger."""
        self.tokens = 0
        """The guess for the messages alone."""
        self.overhead = 0
        """What the provider last counted beyond that guess: the system prompt, the tools and the guess's error."""
        self.has_summary = False
        self.overflows = 0
        """How often in a row the provider has refused it as too long."""
        self.prepared_for: str | None = None
        """The run for which `sections` were last compared with the workspace."""
        self.sections: Mapping[str, str] = {}
        """The thread's system prompt, by subject."""
        self.conditions: object = None
        """The mode, options and grants when the model was last brought up to date."""
        self.told: dict[str, str] = {}
        """The latest notice on each subject among `messages`."""
        self.repeats = 0
        """How many replies in a row, up to the latest, made the calls and got the results of one just before."""
        self.calls_as_text = 0
        """How many replies in a row, since the user last spoke, had a call written as text."""
        self._recent: deque[int] = deque(maxlen=_LONGEST_CYCLE)
        if summary := messages.summary(db, thread, agent):
            self.replace_start(0, *summary)

    def refresh(self) -> None:
        for number, message in messages.after(self._db, self._thread, self._agent, (self.numbers or [0])[-1]):
            self._count_repeats(message)
            self.messages.append(_fitted(self._with_images(self._without_secrets(message)), self.context_tokens // 2))
            self.numbers.append(number)
            self.tokens += tokens_of(self.messages[-1])
            self.told |= _by_subject(self.messages[-1:])

    def replace_start(self, count: int, covers: int, summary: str) -> None:
        self.messages = [UserMessage(summary, is_notice=True), *self.messages[count:]]
        self.numbers = [covers, *self.numbers[count:]]
        self.tokens, self.has_summary = sum(map(tokens_of, self.messages)), True
        self.told = _by_subject(self.messages)
        self.prepared_for = None  # so that instructions which the summary replaced are given again

    def _count_repeats(self, message: Message) -> None:
        if isinstance(message, AssistantMessage) and message.calls:
            # A result may name its own call, which does not make it new.
            step = hash(
                tuple((c.call.tool, c.call.arguments, c.result.replace(c.id, ""), c.images) for c in message.calls)
            )
            self.repeats = self.repeats + 1 if step in self._recent else 0
            self._recent.append(step)
        elif isinstance(message, AssistantMessage) or not message.is_notice:
            self.repeats = 0
            self._recent.clear()
        if isinstance(message, UserMessage) and not message.is_notice:
            self.calls_as_text = 0

    def _without_secrets(self, message: Message) -> Message:
        """Done once, as a message is read, so that each request starts with the one before. Typed words stay."""
        if isinstance(message, AssistantMessage):
            calls = (
                one if one.call.tool == _QUESTION else replace(one, result=self._masked(one.result))
                for one in message.calls
            )
            return replace(message, calls=tuple(calls))
        if message.is_notice and not message.answers:
            return replace(message, text=self._masked(message.text))
        return replace(message, text=self.with_attachments_masked(message))

    def with_attachments_masked(self, message: UserMessage) -> str:
        said, typed = message.text, message.attached_at
        return said if typed is None else said[:typed] + self._masked(said[typed:])

    def _with_images(self, message: Message) -> Message:
        if isinstance(message, UserMessage):
            images, lost = self._load(message.images)
            return replace(message, text=message.text + lost, images=images)
        calls: list[AnsweredCall] = []
        for answered in message.calls:
            images, lost = self._load(answered.images)
            calls.append(replace(answered, result=answered.result + lost, images=images))
        return replace(message, calls=tuple(calls))

    def _load(self, images: tuple[Image, ...]) -> tuple[tuple[Image, ...], str]:
        """The images with their bytes, or else a line that says that they are gone."""
        try:
            return tuple(replace(image, data=self._blobs.get(image.digest)) for image in images), ""
        except StoreError:
            return (), "\n[An image was here. Its saved copy cannot be read.]"
