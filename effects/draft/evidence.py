"""Records the commands that ran in a draft, and judges which of them still say something about it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...domain.checks import Check, Doubt, Ending
from ...domain.plain import plain
from ...domain.records import Call
from ...domain.states import CallState
from ...domain.text import one_line
from ...ledger import calls
from ...ledger.database import Database
from ...shell.hidden_failures import CUT_OFF, IN_LIST, IN_PIPE
from ...tools import command_kinds
from ...workspace.blobs import as_store_error
from .draft_state import DraftState
from .underlay import Underlay

MAX_CHECKS = 50
_FILE = "checks.jsonl"


@dataclass(frozen=True)
class Ran:
    """What the ledger does not know about a command in a draft."""

    version: int | None
    """That of the draft that it ran on. None if it changed the draft, or ran on a choice of hunks."""
    started_ns: int = 0
    """By the workspace's clock. 0 in what an older release recorded."""
    checkout: str = ""
    private: str = ""
    """Names the files that it could see, and that will not land."""
    rewrote: str = ""
    """Names the files that a required check changed."""
    hidden: Sequence[str] = ()
    """The failures that its exit status hides, as `shell.hidden_failures` words them."""


def add(folder: Path, call: str, ran: Ran) -> None:
    with as_store_error(folder), (folder / _FILE).open("a") as file:
        file.write("\n" + json.dumps([call, plain(ran)]))


def recorded(folder: Path) -> dict[str, Ran]:
    """By call, in the order in which they ended."""
    found: dict[str, Ran] = {}
    with suppress(FileNotFoundError):
        for line in (folder / _FILE).read_text().splitlines():
            with suppress(ValueError):  # a crash cut it short
                call, ran = json.loads(line)
                found.setdefault(call, Ran(ran) if isinstance(ran, int | None) else Ran(**ran))
    return found


def checks_of(db: Database, folder: Path, state: DraftState, below: Underlay) -> tuple[Check, ...]:
    """The latest ones, in the order in which they ended."""
    ended = list(recorded(folder).items())[-MAX_CHECKS:]
    found = [check_of(db, calls.get(db, call), ran, state.is_as_at(ran.version), below) for call, ran in ended]
    last = next((one for one in reversed(found) if one.required), None)
    return tuple(one.outdated(Doubt.DRAFT_CHANGED) if one.required and one is not last else one for one in found)


def check_of(db: Database, call: Call, ran: Ran, same_files: bool, below: Underlay) -> Check:
    command, (ending, status) = call.args["command"], _ending(call, ran)
    doubt, detail = None, f"its limit is {call.args['timeout']:g} s" if ending is Ending.TIMED_OUT else ""
    if ending is Ending.REFUSED:
        detail = one_line((call.cause and call.cause.text) or calls.result(db, call.id) or "", 300).removesuffix(".")
    elif not same_files:
        doubt, detail = Doubt.DRAFT_CHANGED, ""
    elif below.changed_ns > ran.started_ns or below.checkout != ran.checkout:
        doubt, detail = Doubt.WORKSPACE_CHANGED, ""
    elif ran.rewrote or ran.private:
        doubt, detail = Doubt.CHANGES_FILES if ran.rewrote else Doubt.PRIVATE_FILES, ran.rewrote or ran.private
    return Check(
        command,
        status,
        current=doubt is None and ending is not Ending.REFUSED,
        required=call.required,
        call=call.id,
        ending=ending,
        doubt=doubt,
        detail=detail,
        looks_only=command_kinds.only_looks(command),
    )


def _ending(call: Call, ran: Ran) -> tuple[Ending, int | None]:
    """A required check is the user's own command, so what it lets pass with `||` or `;` has passed."""
    hidden = {word[0]: int(word[1:]) for word in ran.hidden}
    if call.state in (CallState.REJECTED, CallState.FAILED, CallState.SKIPPED):
        return Ending.REFUSED, None
    if call.exit_status is None:
        return Ending.TIMED_OUT if call.state is CallState.TIMED_OUT else Ending.STOPPED, None
    if call.exit_status:
        return Ending.FAILED_IN_PIPE if hidden.get(IN_PIPE) == call.exit_status else Ending.EXITED, call.exit_status
    if not call.required and IN_LIST in hidden:
        return Ending.FAILED_IN_PART, hidden[IN_LIST]
    if not call.required and command_kinds.pipes_in_another_shell(call.args["command"]):
        return Ending.UNSEEN, None
    return Ending.CUT_OFF if CUT_OFF in hidden else Ending.EXITED, 0
