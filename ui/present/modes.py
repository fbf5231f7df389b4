"""The modes in words, and the offer that ends a plan."""

from ...domain.records import Status
from ...domain.states import ApproveMode, RunState

MEANINGS = {
    ApproveMode.ASK: "every edit and command asks first",
    ApproveMode.DRAFT: "the task runs in a private draft, which you approve once",
    ApproveMode.EDITS: "edits happen unasked, and commands ask",
    ApproveMode.PLAN: "read-only: the model looks, and answers with a plan",
    ApproveMode.ALL: "edits and commands happen unasked",
}
CARRY_OUT = "Carry out the plan."
"""The task to start, after a switch to another mode, when a person accepts a plan."""


def offers_plan(status: Status) -> bool:
    """True if the latest run ended, in plan mode, with an answer."""
    if (run := status.run) is None or (status.switched_at or "") > (run.ended_at or ""):
        return False
    done = run.state is RunState.COMPLETED and bool(run.answer) and not run.rewound
    return done and status.mode is ApproveMode.PLAN and not status.due


def mode_sentence(mode: ApproveMode, why: str) -> str:
    """What a first screen says of the mode."""
    return f"{mode.capitalize()} mode: {MEANINGS[mode]}. {why}".strip()


def plan_modes(default: ApproveMode) -> list[ApproveMode]:
    """The modes in which a plan can be carried out, the default first."""
    return list(dict.fromkeys([default, ApproveMode.DRAFT, ApproveMode.ASK, ApproveMode.EDITS]))
