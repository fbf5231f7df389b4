"""`interlock cancel`, without Typer. Its parser takes longer to load than the whole Stop takes to finish."""

from collections.abc import Sequence
from typing import Any

from ...domain.records import Status
from ...owner.inputs import LAST
from . import views
from .invocation import Invocation, execute

_SWITCHES = {"--json": "as_json", "--abandon": "abandon"}
_VALUES = {"--reason": "reason", "-C": "workspace"}


def stop_code(status: Status) -> int:
    return 5 if status.run and not status.run.state.over else 0


async def cancel(invocation: Invocation, thread: str = LAST, reason: str | None = None, abandon: bool = False) -> int:
    async with invocation.harness(urgent=True) as harness:
        status = await harness.cancel(await harness.full_name(thread), reason=reason, abandon=abandon)
    invocation.report(status, [*views.outcome_lines(status), *views.next_steps(status)])
    return stop_code(status)


def try_cancel(args: Sequence[str]) -> int | None:
    """Runs `cancel` if its arguments are simple. Returns None for any others, which Typer then parses."""
    given: dict[str, Any] = {}
    words = iter(args)
    for word in words:
        if word in _SWITCHES:
            given[_SWITCHES[word]] = True
        elif word in _VALUES and (value := next(words, None)) is not None:
            given[_VALUES[word]] = value
        elif word.startswith("-") or "thread" in given:
            return None
        else:
            given["thread"] = word
    invocation = Invocation(given.pop("as_json", False), {"workspace": given.pop("workspace", None)})
    return execute(invocation, cancel(invocation, **given))
