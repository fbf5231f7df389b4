"""Turns the `messages` of a caller's graph into runs, and the ends of runs into messages."""

import json
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from itertools import accumulate
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage, convert_to_messages

from ..domain.errors import CallError, UsageError
from ..domain.messages import Image
from ..domain.records import MAIN, Run
from ..domain.states import RunState, SendMode
from ..ledger import calls, effects, inbox, lifecycle, messages, requests, runs, seen
from ..ledger.owned import OwnedThread
from ..ledger.store import Tx
from ..owner.inputs import MAX_IMAGES, checked_text, storable
from ..workspace.blobs import Blobs
from ..workspace.images import checked_image, stored
from .session import EXAMPLE, OWN_ID, closing_words

_LISTED = 100
"""How many of its last calls, and of its effects, an answer lists."""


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


class Conversation:
    """The state's messages, and how they match the thread's runs.

    The ledger knows a turn by a digest of it and of all the turns before it. So an edit or a removal anywhere makes the
    later turns unknown, and the model then gets those from the state, as text.
    """

    def __init__(self, thread: OwnedThread, listed: Sequence[BaseMessage]) -> None:
        self._thread, self._listed = thread, listed
        self._turns = [one for one in listed if not isinstance(one, SystemMessage)]
        self._digests = list(accumulate(self._turns, digest, initial=""))[1:]

    def latest(self, *, new_id: str | None, nested: bool, idle: bool) -> tuple[str | None, bool]:
        """The run that answers the last turns, if its end is not among them; and whether they wait for a run.

        The message `new_id` counts as new even if a run has answered it. An `idle` subgraph also answers other agents.
        """
        for at, turn in reversed([*enumerate(self._turns)]):
            if turn.id != new_id and (run := self._find(self._task_key(at))):
                return run, False
            if answer := turn.response_metadata.get("interlock"):
                answered = runs.find(self._thread.db, answer.get("run"))
                if not nested or (answered and answered.thread == self._thread.id):
                    break
            if isinstance(turn, HumanMessage):
                run = None if turn.id == new_id else self._find(turn.id or "")  # as an older release recorded it
                return run, run is None
            if nested and idle:
                return None, True
        return None, False

    def ends_with_answer_of(self, run: Run | None) -> bool:
        said: Any = self._turns[-1].response_metadata.get("interlock", {}) if self._turns else {}
        return run is not None and run.state is RunState.COMPLETED and said.get("run") == run.id

    def begin_run(self, system_prompt: str | None) -> None:
        """The last turn is the task. The model's view of what came before is first made to match the state."""
        thread, (kept, start) = self._thread, self._heard_part()
        instructions = [system_prompt, *(one.text for one in self._listed if isinstance(one, SystemMessage))]
        turns = self._not_rewound(start)
        *earlier, (_, task, images) = [self._stored(one, is_task=one is turns[-1]) for one in turns]
        with thread.write() as tx:
            lifecycle.keep_all(tx)
            for dropped in messages.hide_after(tx, kept):
                requests.withdraw(tx, dropped)
                inbox.drop_notices(tx, run=dropped)
            for role, text, attached in earlier:
                if text or attached:
                    messages.add(tx, None, MAIN, role, text, images=attached)
            seen.add(tx, seen.INSTRUCTIONS, thread.settings.masked("\n\n".join(filter(None, instructions))))
            self._record_task(tx, lifecycle.begin_run(tx, task, images=images) or "")

    def steer(self) -> None:
        """Gives the user's last messages to the run that is going on."""
        start = max((at + 1 for at in range(len(self._turns)) if self._find(f"task {self._digests[at]}")), default=-1)
        with self._thread.write() as tx:
            for one in self._turns[start:]:
                if isinstance(one, HumanMessage) and one.text.strip():
                    inbox.accept(tx, storable(self._thread.settings, one.text, "message"), SendMode.STEER)
            self._record_task(tx, tx.run or "")

    def answer(self, run: Run) -> AnyMessage:
        """The message that reports the run's end, with what ran and what changed."""
        db, name = self._thread.db, self._thread.id
        answer = answer_of(run, messages.last_reply_id(db, name, run.id))
        made, changed = calls.of_run(db, run.id), effects.of_run(db, run.id)
        answer.response_metadata["interlock"] |= {
            "thread": name,
            "calls": [{"tool": one.tool, "title": one.title, "state": one.state.value} for one in made[-_LISTED:]],
            "effects": [
                {"name": one.name, "change": one.change.value, "state": one.state.value} for one in changed[:_LISTED]
            ],
            "call_count": len(made),
            "effect_count": len(changed),
        }
        last = self._digests[-1] if self._digests else ""
        if self._find(f"task {last}") or self._find(f"answer {last}"):  # otherwise the model has not heard it all
            with self._thread.write() as tx:
                seen.add(tx, f"answer {digest(last, answer)}", run.id)
        return answer

    def _heard_part(self) -> tuple[str | None, int]:
        """The last run up to which the ledger's conversation is the state's, and how many turns that covers."""
        db = self._thread.db
        for at in reversed(range(len(self._turns) - 1)):
            answered = self._find(f"answer {self._digests[at]}")
            run = answered or self._find(f"task {self._digests[at]}")
            whole = answered or runs.state(db, run) is not RunState.COMPLETED
            if run and whole and messages.is_heard(db, self._thread.id, run):
                return self._last_follower(run), at + 1
        return None, 0

    def _last_follower(self, run: str) -> str:
        """A message given to `send` may start the next run. If no state has held that run, nobody took it out."""
        db, name = self._thread.db, self._thread.id
        for later in runs.since(db, name, run)[1:]:
            if seen.any_became(db, name, later.id, kinds=("task ", "answer ")):
                break
            run = later.id if inbox.was_delivered(db, name, later.task) else run
        return run

    def _not_rewound(self, start: int) -> list[BaseMessage]:
        """The turns from `start` on, less those of runs that a person has rewound, which the state still holds."""
        turns, run = [self._turns[-1]], None
        for at in reversed(range(start, len(self._turns) - 1)):
            named = self._find(f"answer {self._digests[at]}") or self._find(f"task {self._digests[at]}")
            run = runs.find(self._thread.db, named) if named else run
            turns += [self._turns[at]] * (run is None or not run.rewound)
        return turns[::-1]

    def _stored(self, turn: BaseMessage, *, is_task: bool) -> tuple[messages.Role, str, list[Image]]:
        settings = self._thread.settings
        try:
            check(turn)
        except UsageError as error:
            if is_task:
                raise
            # A parent graph keeps a message that was refused, and it must not keep later ones from being answered.
            return "user", f"(A message was left out. {error})", []
        text = storable(settings, turn.text, "message") if turn.text.strip() else ""
        if isinstance(turn, HumanMessage):
            with closing(Blobs(settings.home / "blobs")) as blobs:
                stored(blobs, images := images_of(turn))
            return "user", text, images
        if isinstance(turn, AIMessage) and not is_task:
            return "assistant", text, []
        source = "another agent" if isinstance(turn, AIMessage) else f"the {turn.type} role"
        return "user", f"(From {source}:)\n{text}" if text or is_task else "", []

    def _record_task(self, tx: Tx, run: str) -> None:
        seen.add(tx, self._task_key(-1), run)
        seen.add(tx, f"task {self._digests[-1]}", run)

    def _task_key(self, at: int) -> str:
        """With the id, since the same words said again are a new task."""
        return f"task {self._digests[at]} {self._turns[at].id}"

    def _find(self, key: str) -> str | None:
        return seen.find(self._thread.db, self._thread.id, key)


def digest(before: str, turn: BaseMessage) -> str:
    content = turn.content if isinstance(turn, HumanMessage) else turn.text
    return sha256(json.dumps([before, turn.type, content], sort_keys=True, default=str).encode()).hexdigest()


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
