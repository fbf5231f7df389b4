"""How a command ended, and how sure that is."""

import os
from dataclasses import dataclass

from ..domain import platform
from ..domain.platform import Identity
from . import hidden_failures, processes, record
from .record import CallRecord

_MISSED = "One that had shed every mark would have been missed."
_CAVEATS = {
    record.ADOPTED: "The command's guard was killed, so the guard's parent stopped its processes and saw them gone.",
    record.SEARCHED: f"The command's guard was killed, so its processes were looked for by their marks. {_MISSED}",
    record.ELSEWHERE: "The command ran in another container. Its guard is gone; its processes could not be checked.",
    record.UNREAPED: f"This system has no subreaper, so the command's processes were found by their marks. {_MISSED}",
}


@dataclass(frozen=True)
class Exit:
    """The end of the shell itself. `status` and `signal` are both None if its guard was lost."""

    status: int | None
    signal: int | None
    left_children: bool
    hidden: tuple[str, ...] = ()
    """For a traced command, the failures inside it, as `hidden_failures` words them."""

    @property
    def pipe_status(self) -> int | None:
        """That of a command which failed inside a pipe."""
        return next((int(word[1:]) for word in self.hidden if word[0] == hidden_failures.IN_PIPE), None)


@dataclass(frozen=True)
class Survivor:
    pid: int
    command: str


@dataclass(frozen=True)
class Ended:
    """The end of the whole tree. Without `confirmed_at` (epoch seconds), something may still be running."""

    confirmed_at: float | None
    survivors: tuple[Survivor, ...]
    caveat: str | None
    exit: Exit | None
    ran_until: float = 0
    """The latest that it can have run, which may be long before it was seen gone. 0 if it never started."""


def exit_of(state: CallRecord) -> Exit | None:
    if state.wait_status is None:
        return None
    code = os.waitstatus_to_exitcode(state.wait_status)
    status, signal = (code, None) if code >= 0 else (None, -code)
    return Exit(status, signal, state.left_children, state.hidden)


def confirmed(state: CallRecord) -> Ended:
    ran_until = (state.confirmed_at or 0) if state.guard or state.known else 0
    if ran_until and state.boot and state.rebooted:  # a live owner is not sent the boot id
        ran_until = min(ran_until, platform.boot_time())
    return Ended(state.confirmed_at, (), _CAVEATS.get(state.proof), exit_of(state), ran_until)


def unconfirmed(state: CallRecord, left: list[Identity], secrets: list[bytes], caveat: str | None = None) -> Ended:
    survivors: list[Survivor] = []
    for member in filter(None, map(processes.find, dict.fromkeys(left))):
        line = platform.process_strings(member.pid, "cmdline")
        for secret in secrets:
            line = line.replace(secret, b"[secret]")
        command = "".join(c if c.isprintable() else " " for c in line[:200].decode(errors="replace")).strip()
        survivors.append(Survivor(member.pid, command or ascii(member.name)[1:-1]))
    return Ended(None, tuple(survivors), caveat, exit_of(state))
