"""Asks the editor for one approval, and records what the person chose."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from acp import Client, RequestError, schema
from pydantic import ValidationError

from ...domain import markdown
from ...domain.errors import SpentError
from ...domain.records import Request
from ...domain.states import CallState, RequestState
from ...domain.text import one_line
from ...harness import internals
from ...harness.api import Harness
from ...tools.rules import Rule, suggestions
from ..present.diffs import totals
from ..present.grants import always_label, why_first
from ..present.words import MAX_LISTED
from . import calls


class Answer(Enum):
    DECIDED = auto()
    """The request was decided, here or elsewhere."""
    CANCELLED = auto()
    UNUSABLE = auto()
    """The editor answered with an error, or with an option that was not offered."""


async def ask(client: Client, harness: Harness, request: Request) -> Answer:
    """Only an option that was offered for this very request approves it."""
    first = request.calls[0]
    command = first.args["command"] if first.tool == "shell" and not (first.escalates or first.needs) else None
    offers = await asyncio.to_thread(suggestions, command, internals.workspace(harness)) if command else []
    offers += [(always_label(request), ())] if request.needs else []
    always = {f"always-{number}": offer for number, offer in enumerate(offers, 1)}
    allow = "Apply the draft" if request.is_draft else f"Allow all {len(request.calls)}" if request.calls[1:] else None
    check = request.suggested_check or ""
    options = [
        option("allow", allow or "Allow once", "allow_once"),
        *(option(key, f"Always allow: {one_line(label)}", "allow_always") for key, (label, _) in always.items()),
        *[option("keep-check", f"Apply, and require this check from now on: {one_line(check)}", "allow_always")]
        * bool(check),
        option("reject", "Reject", "reject_once"),
    ]
    chosen = await pick(client, request.thread, await _stage(harness, request), options)
    if isinstance(chosen, Answer):
        return chosen
    with suppress(SpentError):
        if chosen == "keep-check":
            await harness.required_check(check, workspace=str(internals.workspace(harness)))
        if chosen == "reject":
            await harness.reject(request.id, follow=False)
        else:
            await _approve(harness, request, always[chosen][1] if chosen in always else (), always=chosen in always)
    return Answer.DECIDED


async def pick(
    client: Client, thread: str, shown: schema.ToolCallUpdate, options: list[schema.PermissionOption]
) -> str | Answer:
    """The id of the option that the person chose, or why there is none."""
    try:
        outcome = (await client.request_permission(session_id=thread, tool_call=shown, options=options)).outcome
    except (RequestError, ValidationError):
        return Answer.UNUSABLE
    if isinstance(outcome, schema.DeniedOutcome):
        return Answer.CANCELLED
    return outcome.option_id if any(outcome.option_id == one.option_id for one in options) else Answer.UNUSABLE


def option(key: str, name: str, kind: Any) -> schema.PermissionOption:
    return schema.PermissionOption(option_id=key, name=name, kind=kind)


async def _stage(harness: Harness, request: Request) -> schema.ToolCallUpdate:
    """The protocol asks about one call, so the stage's first call carries them all."""
    workspace = internals.workspace(harness)
    headings = [calls.heading(call, workspace, CallState.PROPOSED) for call in request.calls]
    fields: dict[str, Any] = headings[0] | {
        "content": [part for call in request.calls for part in await calls.proposal(harness, call)],
        "locations": [location for heading in headings for location in heading["locations"]],
    }
    if request.is_draft:
        fields["content"].insert(
            0, calls.text_content(f"{markdown.draft_summary(request)}\n\n{markdown.escaped(totals(request))}")
        )
        if why := why_first(request):
            fields["content"].append(calls.text_content(markdown.escaped(why)))
        paths = dict.fromkeys(hunk.path for call in request.calls for hunk in call.hunks)
        fields["locations"] = [schema.ToolCallLocation(path=str(workspace / p)) for p in paths][:MAX_LISTED]
    if request.calls[1:]:
        titles = one_line(", ".join(call.title for call in request.calls), 200)
        fields["title"] = markdown.label(f"{len(request.calls)} calls: {titles}")
    return schema.ToolCallUpdate(**fields)


async def _approve(harness: Harness, request: Request, rules: Sequence[Rule], *, always: bool) -> None:
    """The rules come first, so that they already cover the next command. A spent request adds none."""
    if (await harness.request(request.id)).state is RequestState.PENDING:
        for rule in rules:
            harness.rules().add(rule)
    await harness.approve(request.id, always=always, follow=False)
