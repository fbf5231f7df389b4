"""What the front ends say about a draft's checks. Their order and verdicts come from `domain.checks.evidence_of`."""

from ...domain.checks import evidence_of
from ...domain.records import Request
from ...domain.text import one_line

MARKS = {"passed": "✓", "failed": "✗", "not_run": "?"}
ANSWER_HEADING = "The model's answer"


def prompt_lead(request: Request) -> str:
    """The verdict for a prompt, where it cannot scroll away."""
    if request.stale:
        return "Stale. "
    outcome = evidence_of(request.checks).outcome
    if any(check.required for check in request.checks):
        return f"Check {outcome.replace('_', ' ')}. "
    return "A command failed. " if outcome == "failed" else ""


def choice_words(request: Request) -> str:
    """What to say once some of the request's hunks are left out."""
    if any(check.required for check in request.checks):
        return "Your choice lands only if the required check passes on it."
    return "The checks ran with every hunk in place, so they did not run on a choice of some." * bool(request.checks)


def offer_words(request: Request) -> str:
    """Empty unless this approval offers to keep the model's test command."""
    if not (command := request.suggested_check):
        return ""
    return f"Keep “{one_line(command)}” as this repository's required check? It would run before every draft is shown."


def setting_words(command: str | None) -> str:
    if command:
        return f"The required check is “{one_line(command)}”. It runs in each draft before you are asked."
    return "This repository has no required check."
