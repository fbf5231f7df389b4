"""What the reader of an error, a notice or a note can do next, as data.

The command line's wording is here because it is also that of `str(error)` and of the JSON. `ui/present/advice.py` has
the wording of the other front ends.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self


class Do(StrEnum):
    """An action that can be advised. Notices store these names."""

    SEE_STATUS = auto()
    SEE_RUNS = auto()
    SEE_LOG = auto()
    SEE_DIFF = auto()
    UNFOLD = auto()
    FOLLOW = auto()
    LIST_THREADS = auto()
    LIST_PENDING = auto()
    LIST_CALLS = auto()
    START = auto()
    DETACH = auto()
    RESUME = auto()
    SEND = auto()
    CANCEL = auto()
    RETRY_STOP = auto()
    ABANDON = auto()
    STOP_JOB = auto()
    APPROVE = auto()
    REJECT = auto()
    ANSWER = auto()
    REVIEW = auto()
    FINISH_REVERT = auto()
    RETRY_REVERT = auto()
    UNDO = auto()
    DISCARD = auto()
    REWIND_FILES = auto()
    REWIND_CONVERSATION = auto()
    NAME_WORKSPACE = auto()
    NAME_FORK = auto()
    START_WORKER = auto()
    FREE_SPACE = auto()
    TRUST = auto()
    SET_MODEL = auto()
    SET_EFFORT = auto()
    SET_API = auto()
    SET_ENDPOINT = auto()
    CHECK_SETUP = auto()
    DEMO = auto()


_WORDS: dict[Do, tuple[str, str]] = {
    Do.SEE_STATUS: ("See", "interlock status {}"),
    Do.SEE_RUNS: ("To list its runs", "interlock runs {}"),
    Do.SEE_LOG: ("See", "interlock log {}"),
    Do.SEE_DIFF: ("To see the changes", "interlock diff {}"),
    Do.UNFOLD: ("See what is folded", "interlock diff {} --unfold"),
    Do.FOLLOW: ("To watch", "interlock log {} --follow"),
    Do.LIST_THREADS: ("To list the threads", "interlock threads --all"),
    Do.LIST_PENDING: ("To see what is pending", "interlock threads"),
    Do.LIST_CALLS: ("To list the calls in flight", "interlock ps"),
    Do.START: ("To start a thread", "interlock run TASK"),
    Do.DETACH: ("To give it to one run", "interlock run TASK --detach --approve all"),
    Do.RESUME: ("To go on", "interlock resume {}"),
    Do.SEND: ("To give it a message", "interlock send {} TEXT"),
    Do.CANCEL: ("To stop it", "interlock cancel {}"),
    Do.RETRY_STOP: ("To try again", "interlock cancel {}"),
    Do.ABANDON: ("To give up", "interlock cancel {} --abandon"),
    Do.STOP_JOB: ("Let it end, or stop it", "interlock stop {}"),
    Do.APPROVE: ("To approve it", "interlock approve {}"),
    Do.REJECT: ("To reject it", "interlock reject {}"),
    Do.ANSWER: ("To answer it", "interlock answer {} TEXT"),
    Do.REVIEW: ("To review it", "interlock review {}"),
    Do.FINISH_REVERT: ("To finish it", "interlock review {}"),
    Do.RETRY_REVERT: ("To try again, between runs", "interlock review {} --revert PATH"),
    Do.UNDO: ("To take back its last run", "interlock undo {}"),
    Do.DISCARD: ("To throw the draft away", "interlock discard {}"),
    Do.REWIND_FILES: ("To take back only its files", "add --files-only"),
    Do.REWIND_CONVERSATION: ("To take back only the conversation", "add --conversation-only"),
    Do.NAME_WORKSPACE: ("If the folder has another name now", "add -C {}"),
    Do.NAME_FORK: ("To give the fork another name", "add --thread NAME"),
    Do.START_WORKER: ("To start a worker there", "interlock worker"),
    Do.FREE_SPACE: ("To free some space", "interlock gc"),
    Do.TRUST: ("To trust it", "interlock trust"),
    Do.SET_MODEL: ("To choose another model", "add --model {}"),
    Do.SET_EFFORT: ("To choose another effort", "add --effort {}"),
    Do.SET_API: ("To name the protocol", "add --api {}"),
    Do.SET_ENDPOINT: ("To name another endpoint", "add --base-url URL"),
    Do.CHECK_SETUP: ("To check the setup", "interlock doctor"),
    Do.DEMO: ("To see Interlock work without a model", "interlock demo"),
}
"""What each action is for, and what to type for it."""


@dataclass(frozen=True)
class Advice:
    """One next step."""

    action: Do
    target: str = ""
    """The thread, request, job or path that it is for."""

    @property
    def command_line(self) -> str:
        return _WORDS[self.action][1].format(shlex.quote(self.target))


def worded(advice: Sequence[Advice], how: Callable[[Advice], str] = lambda one: one.command_line) -> str:
    """A single step ends with its command, so that it can be copied. Several are sentences, with quoted commands."""
    form = "{}: {}" if len(advice) == 1 else "{}: `{}`."
    steps = (form.format(_WORDS[one.action][0], how(one)) for one in advice)
    return " ".join(step.replace(": `add ", ": add `", 1) for step in steps)


class Advised(str):
    """A text that ends with its advice for the command line, and keeps both parts for other front ends."""

    cause: str
    advice: tuple[Advice, ...]

    def __new__(cls, cause: str, *advice: Advice) -> Self:
        self = super().__new__(cls, f"{cause} {worded(advice)}" if advice else cause)
        self.cause, self.advice = cause, advice
        return self
