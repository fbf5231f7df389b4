"""What a guard knows about its call, kept where a successor can read it.

The record is also the call's lock. The owner locks it and hands the open file over together with the
command, so there is no moment at which the command could still start while the lock is free.
"""

import os
from contextlib import suppress

from ..domain import platform
from ..domain.platform import Identity

# Each fact is one line in a slot of its own. The slots are written out beforehand, so that a disk
# that fills up later cannot keep a confirmation from being recorded.
_SLOTS = {
    "started": (0, 256),
    "shell": (256, 256),
    "exited": (512, 128),
    "confirmed": (640, 128),
    "stuck": (768, 3328),
}
BLANK = b"\n" * 4096

PROVEN = "proven"
"""The guard had no child left."""
ADOPTED = "adopted"
"""The guard was killed; the keeper inherited its processes, and had none of them left."""
SEARCHED = "searched"
"""The guard was killed, and a search found nothing left."""
ELSEWHERE = "elsewhere"
"""The guard is gone, and it ran in a pid namespace that cannot be searched from here."""
UNREAPED = "unreaped"
"""The system has no subreapers, and a search found nothing left."""


class CallRecord:
    """The lines of a record, parsed. The guard sends the same lines to its owner."""

    def __init__(self) -> None:
        self.guard: Identity | None = None
        self.boot = self.mark = ""
        self.pipe = self.forks = 0
        self.known: list[Identity] = []
        self.wait_status: int | None = None
        self.left_children = False
        self.hidden: tuple[str, ...] = ()
        self.confirmed_at: float | None = None
        self.proof = ""

    @property
    def rebooted(self) -> bool:
        """Whether the system has restarted since the guard started."""
        return self.boot.partition("/")[0] != platform.boot_id().partition("/")[0]

    @property
    def pids_are_local(self) -> bool:
        """Whether the recorded pids belong to this boot and this pid namespace."""
        return self.boot == platform.boot_id()

    def parse_line(self, line: str) -> None:
        match line.split():
            case ["started", guard, boot, mark, pipe, forks]:
                self.boot, self.mark = boot, mark
                self.guard, self.pipe, self.forks = _identity(guard), int(pipe), int(forks)
            case ["shell" | "stuck", *identities]:
                self.known += map(_identity, identities)
            case ["exited", status, left, *hidden]:
                self.wait_status, self.left_children, self.hidden = int(status), left == "1", tuple(hidden)
            case ["confirmed", at, proof]:
                self.confirmed_at, self.proof = float(at), proof
            case _:
                pass


def load(descriptor: int) -> CallRecord:
    state = CallRecord()
    for line in os.pread(descriptor, len(BLANK), 0).decode(errors="replace").splitlines():
        if line:
            with suppress(ValueError):
                state.parse_line(line)
    return state


def save(descriptor: int, line: str) -> bool:
    offset, size = _SLOTS[line.partition(" ")[0]]
    try:
        return os.pwrite(descriptor, line.encode().ljust(size, b"\n"), offset) == size
    except OSError:
        return False


def format_identities(identities: list[Identity]) -> str:
    """The identities as one line, cut to as many as always fit a slot."""
    return " ".join(f"{pid}:{started}" for pid, started in identities[:100])


def _identity(word: str) -> Identity:
    pid, _, started = word.partition(":")
    return int(pid), int(started)
