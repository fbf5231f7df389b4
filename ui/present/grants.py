"""What is open to a thread's confined commands, and why a draft is asked about early."""

from ...domain.records import Grants, Request
from ...domain.text import one_line


def open_to(grants: Grants) -> list[str]:
    return [*["the whole network"] * grants.network, *dict.fromkeys([*grants.repository, *grants.thread])]


def in_short(grants: Grants, width: int = 32) -> str:
    """Empty if nothing is open."""
    if not (names := open_to(grants)):
        return ""
    if len(listed := one_line(", ".join(names))) <= width:
        return f"open: {listed}"
    count = len(names) - grants.network
    return f"open: {'network, ' * grants.network}{count} grant{'s' * (count != 1)}"


def always_label(request: Request) -> str:
    return f"{', '.join(request.needs)} for this repository"


def why_first(request: Request) -> str:
    """For a draft that a command with `escalate` waits for. Else empty."""
    waiting = request.calls[0].args.get("before") if request.is_draft else None
    return f"The draft comes first, because this has to run on your real files: {waiting}" if waiting else ""
