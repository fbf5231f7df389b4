"""States and modes. Their values are part of the JSON and of the store."""

from enum import StrEnum


class RunState(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    STOPPING = "stopping"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    FAILED = "failed"
    ORPHANED = "orphaned"

    @property
    def over(self) -> bool:
        return self in (RunState.CANCELLED, RunState.COMPLETED, RunState.FAILED)


class Pause(StrEnum):
    """Why a run that has not been cancelled may start nothing new. Its calls in flight go on."""

    PAUSING = "pausing"
    PAUSED = "paused"
    DRAINING = "draining"
    """Its time is up."""


class CallState(StrEnum):
    PROPOSED = "proposed"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    REJECTED = "rejected"
    SKIPPED = "skipped"
    STALE = "stale"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    OUTCOME_UNKNOWN = "outcome_unknown"


class Action(StrEnum):
    """The node that carries out a call."""

    READ = "read"
    WRITE = "write"
    SHELL = "shell"
    JOB = "job"
    ASK = "ask"
    WAIT = "wait"
    DELEGATE = "delegate"
    REMOTE = "remote"


class Confinement(StrEnum):
    """Where a call's writes go. A call without one works on the user's own files, with the user's rights."""

    DRAFT = "draft"
    """Into the thread's draft. Edits can have this one too."""
    SANDBOX = "sandbox"
    """Into the workspace, and nowhere else."""
    READ_ONLY = "read-only"
    """Nowhere but into private folders, as in plan mode."""


class JobKind(StrEnum):
    """How a call became a job."""

    ASKED = "asked"
    MOVED = "moved"
    LEFT_BEHIND = "left_behind"


class RequestKind(StrEnum):
    APPROVAL = "approval"
    QUESTION = "question"
    REVIEW = "review"


class RequestState(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    ANSWERED = "answered"
    REVIEWED = "reviewed"
    WITHDRAWN = "withdrawn"


class EffectChange(StrEnum):
    CREATED = "created"
    MODIFIED = "modified"
    DELETED = "deleted"
    REMOTE = "remote"
    GIT = "git"


class EffectState(StrEnum):
    UNDECIDED = "undecided"
    KEPT = "kept"
    REVERTED = "reverted"
    CONFLICT = "conflict"
    OUTCOME_UNKNOWN = "outcome_unknown"
    COMPENSATED = "compensated"


IN_PLACE = (EffectState.UNDECIDED, EffectState.KEPT, EffectState.CONFLICT, EffectState.OUTCOME_UNKNOWN)
"""The states of an effect that has not been taken back."""


class Aftermath(StrEnum):
    """What becomes of a cancelled run's effects."""

    REVIEW = "review"
    KEEP = "keep"
    ROLL_BACK = "roll_back"


class SendMode(StrEnum):
    STEER = "steer"
    QUEUE = "queue"
    INTERRUPT = "interrupt"
    ROLLBACK = "rollback"
    REJECT = "reject"


class MessageState(StrEnum):
    ACCEPTED = "accepted"
    DELIVERED = "delivered"
    WITHDRAWN = "withdrawn"


class ApproveMode(StrEnum):
    ASK = "ask"
    DRAFT = "draft"
    EDITS = "edits"
    ALL = "all"
    PLAN = "plan"
    """Nothing can change: the model reads, and its commands run in a read-only sandbox."""


SWITCHABLE_MODES = (ApproveMode.ASK, ApproveMode.DRAFT, ApproveMode.EDITS, ApproveMode.PLAN)
"""What a thread can be switched to. `all` is given only by a flag, and is never kept."""


class Api(StrEnum):
    """The protocol that an endpoint speaks."""

    CHAT = "chat"
    RESPONSES = "responses"
    MESSAGES = "messages"


class OwnerMode(StrEnum):
    """What an owner may do, and how long it keeps its thread."""

    CLEANUP_ONLY = "cleanup_only"
    """Finishes stops and reverts. It never asks the model, so it needs no model settings."""
    UNTIL_BLOCKED = "until_blocked"
    """Drives until the run ends or waits for a person."""
    UNTIL_DONE = "until_done"
    """Drives until the run ends."""
    UNTIL_CLOSED = "until_closed"
    """Stays between runs, as a chat does, so jobs can outlive a run."""
    HOSTED = "hosted"
    """Runs the nodes that a graph in the caller's program asks for, until that graph's invocation ends."""


class Outcome(StrEnum):
    """What became of a remote operation. One that is still under way is `UNKNOWN`."""

    UNKNOWN = "unknown"
    APPLIED = "applied"
    NOT_APPLIED = "not_applied"
