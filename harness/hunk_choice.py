"""Reads what `approve --only` names, and refuses a choice that cannot stand before anything is decided."""

from collections.abc import Sequence
from functools import partial

from ..domain.errors import CallError, UsageError
from ..domain.records import Request
from ..domain.settings import Settings
from ..domain.text import some_of
from ..ledger import changes, requests
from ..ledger.database import Database


def hunks_left_out(request: Request, only: Sequence[str]) -> list[str] | None:
    """None if `only` names whole calls alone."""
    calls, hunks = [call.id for call in request.calls], [hunk.id for call in request.calls for hunk in call.hunks]
    named = set(only)
    if (unknown := sorted(named - {*calls, *hunks})) or not only:
        fault = f"Request {request.id} has no {some_of([repr(one[:100]) for one in unknown], 5)}. " if only else ""
        spanned = f"; and the hunks {hunks[0]} to {hunks[-1]}" if hunks[1:] else "".join(f"; hunk {h}" for h in hunks)
        raise UsageError(
            f"{fault}--only must name calls or hunks of request {request.id}, which has: {some_of(calls)}{spanned}. "
            "Nothing was decided."
        )
    return None if named <= set(calls) else _unnamed(request, named)


def to_revise(request: Request, only: Sequence[str] | None) -> list[str]:
    """The hunks that `--revise` hands back to the model."""
    if only and (rest := _unnamed(request, set(only))):
        return rest
    raise UsageError(
        "--revise needs --only to name the hunks that land, and leave some out. "
        "To have everything revised, reject the request. Nothing was decided."
    )


def _unnamed(request: Request, named: set[str]) -> list[str]:
    return [hunk.id for call in request.calls if call.id not in named for hunk in call.hunks if hunk.id not in named]


def check(db: Database, settings: Settings, request: Request, left_out: Sequence[str]) -> None:
    from ..effects.hunks import Choice

    proposals = {call.id: proposal for call in request.calls if (proposal := changes.proposal(db, call.id))}
    requests.get_pending(db, request.id, request.kind)  # a decision from elsewhere takes the proposals away
    try:
        Choice(request.calls, proposals, set(left_out), partial(settings.masked, mask="[hidden]"))
    except CallError as error:
        raise UsageError(f"{error} Nothing was decided.") from error
