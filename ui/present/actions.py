"""What a person can do with a thread now."""

from collections.abc import Sequence
from typing import Literal

from ...domain.causes import CauseCode
from ...domain.plain import seconds_of
from ...domain.records import InboxMessage, Question, Request, Status
from ...domain.states import EffectState, MessageState, RequestKind, RequestState, RunState

UserAction = Literal[
    "approve", "preview", "reject", "answer", "diff", "keep", "revert", "undo", "redo", "rewind", "discard",
    "review_draft", "resume", "follow", "pause", "cancel", "retry_stop", "abandon", "give_up",
]  # fmt: skip

_DECISIONS: dict[RequestKind, list[UserAction]] = {
    RequestKind.APPROVAL: ["approve", "reject"],
    RequestKind.QUESTION: ["answer"],
    RequestKind.REVIEW: ["diff", "keep", "revert"],
}
_SILENT_OWNER_S = 10


def next_actions(status: Status) -> list[UserAction]:
    """The usual way to go on from here, which a text front end suggests."""
    rewound = status.run and status.run.rewound
    match status.run and status.run.state:
        case _ if status.pending and status.pending.stale:
            return ["preview", "reject"]
        case _ if status.pending:
            return _DECISIONS[status.pending.kind]
        case RunState.FAILED if is_blocked(status):
            return ["review_draft"] if status.left_draft else _undo(status)
        case RunState.ORPHANED | RunState.FAILED | RunState.CANCELLED if status.left_draft:
            return ["review_draft", "resume"]
        case RunState.PAUSED | RunState.ORPHANED | RunState.FAILED | RunState.CANCELLED if not rewound:
            return ["resume"]
        case RunState.STOPPING:
            return ["retry_stop"]
        case RunState.RUNNING:
            return ["follow"]
        case _:
            return _undo(status)


def is_blocked(status: Status) -> bool:
    """Whether the provider's safety checks ended the run, which must then not simply be resumed."""
    return bool(status.run and status.run.cause and status.run.cause.code is CauseCode.SAFETY_STOP)


def _undo(status: Status) -> list[UserAction]:
    return ["undo"] if any((e.path or e.title) and e.state is EffectState.KEPT for e in status.effects) else []


def open_actions(status: Status, now: float) -> list[UserAction]:
    """All that the thread's state allows. `undo` and `redo` reach earlier runs too, and may find nothing there."""
    if (run := status.run) is None:
        return []
    pending, over, receipt = status.pending, run.state.over, status.receipt
    needs_owner = not status.owned and (run.state is RunState.RUNNING or (over and bool(undelivered(status))))
    silent = (
        receipt and not receipt.stop_requested_at and now - seconds_of(receipt.dispatch_closed_at) > _SILENT_OWNER_S
    )
    stuck = receipt and not over and (receipt.survivors or not status.owned or silent)
    reverting = status.node == "revert"
    in_flight = any(call.in_flight for call in status.calls)
    allowed: list[tuple[list[UserAction], object]] = [
        (_DECISIONS[pending.kind] if pending else [], pending),
        (["preview"], pending and pending.stale),
        (["resume"], reverting and not status.owned),
        (["give_up"], reverting),
        (["resume"], "resume" in next_actions(status) or (needs_owner and not pending)),
        (["pause"], run.state is RunState.RUNNING),
        (["cancel"], not over or in_flight),
        (["retry_stop", "abandon"], stuck),
        (["review_draft"], status.left_draft and not pending),
        (["discard"], status.draft and run.state not in (RunState.RUNNING, RunState.STOPPING)),
        (["undo", "redo"], over and not (reverting or (pending and pending.kind is RequestKind.REVIEW))),
        (["rewind"], over and not (reverting or in_flight or status.draft)),
    ]
    return list(dict.fromkeys(action for actions, condition in allowed if condition for action in actions))


def undelivered(status: Status) -> list[InboxMessage]:
    return [message for message in status.inbox if message.state is MessageState.ACCEPTED]


def open_questions(status: Status, *, blocking: bool = True) -> list[Question]:
    """Without `blocking`, leaves out the question that the run is waiting for."""
    left_out = None if blocking else status.pending and status.pending.id
    return [one for one in status.questions if one.state is RequestState.PENDING and one.id != left_out]


def answer_in(text: str, options: Sequence[str]) -> str:
    """The answer that a typed line gives. A number stands for its option, unless it is an option itself."""
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    return text if text.strip() in options else numbered.get(text.strip(), text)


def offers_branch(request: Request) -> bool:
    """A draft in a repository can go on a branch, unless a command waits to run on it in the workspace."""
    return request.is_draft and "branch" in request.calls[0].args and "before" not in request.calls[0].args
