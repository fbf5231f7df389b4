"""The one table of reasons why a run or a call did not simply finish."""

from dataclasses import dataclass
from enum import StrEnum


class CauseCode(StrEnum):
    CANCELLED_BY_USER = "cancelled_by_user"
    INTERRUPTED_BY_USER = "interrupted_by_user"
    STOPPED_BY_MODEL = "stopped_by_model"
    TIMEOUT = "timeout"
    THREAD_DELETED = "thread_deleted"
    REJECTED_BY_USER = "rejected_by_user"
    DENIED_BY_POLICY = "denied_by_policy"
    DENIED_BY_RULE = "denied_by_rule"
    SUPERSEDED = "superseded"
    PAUSED_BY_USER = "paused_by_user"
    SHUTDOWN = "shutdown"
    WORKER_LOST = "worker_lost"
    RUN_TIMEOUT = "run_timeout"
    DRAIN_TIMEOUT = "drain_timeout"
    STEP_LIMIT = "step_limit"
    REPEATED_REJECTION = "repeated_rejection"
    REPEATED_CALL = "repeated_call"
    CALL_AS_TEXT = "call_as_text"
    MODEL_ERROR = "model_error"
    SAFETY_STOP = "safety_stop"
    OUTPUT_LIMIT = "output_limit"
    DRAFT_OFFERED = "draft_offered"
    DRAFT_ERROR = "draft_error"
    DRAFT_NOT_APPLIED = "draft_not_applied"
    HARNESS_ERROR = "harness_error"
    NO_CAUSE = "no_cause"


_TEXTS: dict[CauseCode, tuple[str, str]] = {
    CauseCode.CANCELLED_BY_USER: ("Stopped by you", "The user cancelled the run."),
    CauseCode.INTERRUPTED_BY_USER: ("Interrupted by you", "The user interrupted this one call; the run goes on."),
    CauseCode.STOPPED_BY_MODEL: ("Stopped by the model", "The model stopped this job."),
    CauseCode.TIMEOUT: ("Out of time", "The time that was allowed ran out."),
    CauseCode.THREAD_DELETED: ("Thread deleted", "The user deleted the thread."),
    CauseCode.REJECTED_BY_USER: ("Rejected by you", "The user rejected the proposal."),
    CauseCode.DENIED_BY_POLICY: ("Denied by your policy", "The user's policy denied the proposal."),
    CauseCode.DENIED_BY_RULE: (
        "Denied by your rule",
        "The user has a rule against this command. Do not try to get the same done another way.",
    ),
    CauseCode.SUPERSEDED: ("Replaced by a new message", "The user replaced the run with a new message."),
    CauseCode.PAUSED_BY_USER: ("Paused by you", "The user paused the run."),
    CauseCode.SHUTDOWN: (
        "Interlock exited",
        "The Interlock process that drove the thread was leaving, so its work was told to stop.",
    ),
    CauseCode.WORKER_LOST: (
        "Interlock died in mid-call",
        "The Interlock process died while a call was in flight, so how far that call got is unknown.",
    ),
    CauseCode.RUN_TIMEOUT: ("Timed out and hung", "The run's time ran out, and something did not return."),
    CauseCode.DRAIN_TIMEOUT: (
        "Timed out in mid-call",
        "The run's time ran out, and the running call did not finish in the extra time that it was given.",
    ),
    CauseCode.STEP_LIMIT: ("Step limit reached", "The run used all the model requests that it was allowed."),
    CauseCode.REPEATED_REJECTION: ("The model insisted", "The model made the same rejected proposal three times."),
    CauseCode.REPEATED_CALL: (
        "The model repeated itself",
        "The model kept sending the same calls for the same results.",
    ),
    CauseCode.CALL_AS_TEXT: (
        "The model made no real call",
        "The model kept writing its calls as text, so none was run.",
    ),
    CauseCode.MODEL_ERROR: ("Model request failed", "The model's endpoint gave no usable reply."),
    CauseCode.SAFETY_STOP: ("Blocked by the provider", "The provider's safety checks blocked the work."),
    CauseCode.OUTPUT_LIMIT: ("Output limit reached", "The model reached its output limit before it said anything."),
    CauseCode.DRAFT_OFFERED: ("Stopped for the approval", "A job is stopped when its draft is put up for approval."),
    CauseCode.DRAFT_ERROR: ("The draft could not be read", "The draft could not be put up for approval. It is kept."),
    CauseCode.DRAFT_NOT_APPLIED: ("The draft was not applied", "The draft could not be applied as it stood."),
    CauseCode.HARNESS_ERROR: ("Interlock failed", "Interlock met an error that it could not work around."),
    CauseCode.NO_CAUSE: ("Stopped", "No cause was recorded."),
}


@dataclass(frozen=True)
class Cause:
    code: CauseCode
    short: str
    text: str
    reason: str | None
    """The person's own words, or the detail of an error."""

    @staticmethod
    def of(code: CauseCode, reason: str | None = None) -> "Cause":
        return Cause(code, *_TEXTS[code], reason or None)

    def for_model(self) -> str:
        return f"{self.text} Reason: {self.reason}" if self.reason else self.text
