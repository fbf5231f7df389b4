"""A draft's checks, and how every approval words and orders them. Interrupts use this too, so it is not in `ui`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from .text import one_line


class Ending(StrEnum):
    EXITED = "exited"
    FAILED_IN_PIPE = "failed_in_pipe"
    FAILED_IN_PART = "failed_in_part"
    """A command failed and the shell went on, as in `make test; echo done` or `make test || true`."""
    CUT_OFF = "cut_off"
    """A command's reader left first, as `head` does. That is no failure, but the command may not have finished."""
    UNSEEN = "unseen"
    """It ended with status 0, but ran a pipe in another shell, whose parts cannot be seen."""
    TIMED_OUT = "timed_out"
    STOPPED = "stopped"
    REFUSED = "refused"
    """It never started: a rule, the policy or a person refused it, or the sandbox failed."""


class Doubt(StrEnum):
    """Why a check is not current."""

    DRAFT_CHANGED = "draft_changed"
    WORKSPACE_CHANGED = "workspace_changed"
    CHANGES_FILES = "changes_files"
    PRIVATE_FILES = "private_files"


_ENDINGS = {
    Ending.EXITED: "exit status {}",
    Ending.FAILED_IN_PIPE: "exit status {} inside a pipe",
    Ending.FAILED_IN_PART: "exit status {} in one of its parts",
    Ending.CUT_OFF: "exit status {}, cut off by its reader",
    Ending.UNSEEN: "exit status unknown (a pipe in another shell)",
    Ending.TIMED_OUT: "timed out",
    Ending.STOPPED: "stopped",
    Ending.REFUSED: "never started",
}
_DOUBTS = {
    Doubt.DRAFT_CHANGED: "files changed with it or since",
    Doubt.WORKSPACE_CHANGED: "your files, branch or commit have changed since",
    Doubt.CHANGES_FILES: "it rewrites files, and that was taken out of the draft",
    Doubt.PRIVATE_FILES: "it ran with files that will not land",
}


@dataclass(frozen=True)
class Check:
    """A command that ran in a draft."""

    command: str
    exit_status: int | None
    """Never 0 if a failure inside it was seen. None if it is not known."""
    current: bool
    """It ran on the files that approving would give, on the same commit."""
    required: bool = False
    """It is the project's own, which Interlock ran."""
    call: str | None = None
    """The call whose output it is."""
    ending: Ending = Ending.EXITED
    doubt: Doubt | None = None
    detail: str = ""
    """The files that `doubt` is about, the time limit, or why it never started."""
    looks_only: bool = False
    """It only looked around, as `ls` and `git status` do."""

    def outdated(self, doubt: Doubt) -> "Check":
        return replace(self, current=False, doubt=doubt, detail="") if self.current else self

    @property
    def passed(self) -> bool:
        return self.current and self.exit_status == 0 and (self.required or self.ending != Ending.CUT_OFF)

    @property
    def failed(self) -> bool:
        return bool(self.exit_status) or self.ending == Ending.TIMED_OUT

    @property
    def verdict(self) -> str:
        unfinished = self.exit_status is None and self.ending == Ending.EXITED  # as an older release stored a stop
        ending = _ENDINGS[Ending.STOPPED if unfinished else self.ending].format(self.exit_status)
        detail = f" ({self.detail})" if self.detail else ""
        if self.ending == Ending.REFUSED:
            return ending + detail
        if self.current:
            return f"{ending}{detail}, on exactly these files"
        return f"{ending}, but {_DOUBTS[self.doubt or Doubt.DRAFT_CHANGED]}{detail}"


Outcome = Literal["passed", "failed", "not_run"]


@dataclass(frozen=True)
class Row:
    command: str
    verdict: str
    outcome: Outcome
    """`not_run` if it says nothing about these files."""
    required: bool
    call: str | None


@dataclass(frozen=True)
class Evidence:
    """What an approval shows of the checks, in this order."""

    outcome: Outcome
    headline: str
    rows: tuple[Row, ...]
    """Failures come first, and the latest first among equals."""
    folded: tuple[Row, ...]
    """The commands that only looked around, and those without a failure that a current required check supersedes."""
    folded_line: str


def evidence_of(checks: Sequence[Check]) -> Evidence:
    """Of the required check only the latest run is shown, and of a command's runs that ended alike only one."""
    required = next((one for one in reversed(checks) if one.required), None)
    latest = {one.command: one for one in checks}
    alike: dict[tuple[str, str], Check] = {}
    for one in reversed(checks):
        if not one.required:
            alike.setdefault((one.command, one.verdict), one)
    looks = [
        one for one in alike.values() if one.looks_only and (not one.failed or one.ending == Ending.FAILED_IN_PART)
    ]
    others = [one for one in alike.values() if one not in looks]
    superseded = bool(required and required.current)
    earlier = [one for one in others if superseded and not (one.current or one.failed)]
    others = [*filter(None, [required]), *(one for one in others if one not in earlier)]

    def rank(check: Check) -> tuple[bool, bool]:
        """A failure that was followed by a change and another run, or by the required check, is history."""
        stands = check.current or check.required or (latest[check.command] is check and not superseded)
        return not (check.failed and stands), not (check.current or check.required)

    others.sort(key=rank)
    outcome, headline = _headline(required, others)
    groups = {"only looked around": looks, "did not run on these files": earlier}
    said = (f"{len(its)} command{'s' * (len(its) != 1)} {what}." for what, its in groups.items() if its)
    return Evidence(outcome, headline, tuple(map(_row, others)), tuple(map(_row, looks + earlier)), " ".join(said))


def _outcome(check: Check) -> Outcome:
    return "failed" if check.failed else "passed" if check.passed else "not_run"


def _row(check: Check) -> Row:
    return Row(check.command, check.verdict, _outcome(check), check.required, check.call)


def _headline(required: Check | None, shown: Sequence[Check]) -> tuple[Outcome, str]:
    failed = sum(one.failed and one.current and not (one.required or one.looks_only) for one in shown)
    failures = f"{failed} of the model's commands failed on these files."
    if required is None:
        if failed:
            return "failed", f"Failed: {failures} No required check ran."
        return "not_run", "Not run: no required check ran" + ("." if shown else ", and nothing was tested.")
    outcome = _outcome(required)
    word = {"passed": "passed", "failed": "failed", "not_run": "not run on these files"}[outcome]
    but = f". But {failures}" if failed and outcome == "passed" else ""
    return outcome, f"Required check {word}: {one_line(required.command, 80)}{but}"
