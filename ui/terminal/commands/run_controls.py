"""The commands that drive a run until it ends or needs a person."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from ....domain.encoding import decode
from ....domain.errors import UnknownIdError, UsageError
from ....domain.records import Status
from ....domain.states import RequestKind
from ....domain.text import one_line
from ....harness import internals
from ....harness.api import Harness
from ....owner.inputs import MAX_TEXT
from ...present.actions import next_actions, undelivered
from ...present.modes import mode_sentence
from ..driver import Driver, Start
from ..external_editor import edit_proposal
from ..invocation import Invocation
from .flags import Reason, Request, Wait, thread_argument

Comments = Annotated[
    list[str] | None,
    typer.Option("--comment", metavar="'PATH:LINE: TEXT'", help="On a proposed line, or on FIRST-LAST. Repeats."),
]


def _text(given: str) -> str:
    if given != "-":
        return given
    return decode(sys.stdin.buffer.read(4 * MAX_TEXT + 1)) if sys.stdin else ""


async def _drive(invocation: Invocation, start: Start, *, wait: bool, offers_pending: bool = False) -> int:
    return (await Driver(invocation, wait=wait).run(start, offers_pending=offers_pending))[0]


async def run(
    invocation: Invocation,
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do. `-` reads it from standard input.")],
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="A new or existing thread.")] = None,
    wait: Wait = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Start nothing new after this long.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Hand the run to a worker, and return.")] = False,
    image: Annotated[list[str] | None, typer.Option(metavar="FILE", help="A picture for the model. Repeats.")] = None,
) -> int:
    """Start a run, and drive it until it ends or needs you."""
    text = _text(task)

    async def start(harness: Harness, wait: bool) -> Status:
        await invocation.refuse_other_folder(harness, thread)
        status = await harness.run(
            text, thread=thread, wait=wait, follow=False, timeout=timeout, detach=detach, images=image or ()
        )
        if invocation.interactive and not detach:
            why = await internals.why_not_draft(harness, status)
            invocation.err.say(("dim", one_line(mode_sentence(status.mode, why))))
        invocation.warn_of_other_folder(status)
        _warn_of_kept_model(invocation, harness, status)
        return status

    return await _drive(invocation, start, wait=wait)


def _warn_of_kept_model(invocation: Invocation, harness: Harness, status: Status) -> None:
    default = internals.settings(harness).defaults.model
    if "model" not in invocation.flags and default not in (None, status.model) and status.model:
        words = f"Thread {status.thread} keeps its model, {status.model}. To change that, use --model."
        invocation.err.say(("yellow", one_line(words)))


async def _waiting_threads(invocation: Invocation, given: str | None) -> list[Status]:
    """Those that `given` may stand for, if it is no request's id. Empty if it is one."""
    async with invocation.harness() as harness:
        if given is None:
            listed = list({one.thread: one for one in (*await harness.threads(), *await harness.waiting())}.values())
            nothing = "Nothing in this workspace waits for a decision. To look elsewhere: interlock threads --all"
        elif internals.is_request(harness, given):
            return []
        else:
            try:
                listed = [await harness.status(await harness.full_name(given))]
            except UnknownIdError:
                await harness.request(given)  # raises the error for an unknown request, which is what was asked for
                raise
            nothing = f"Thread {listed[0].thread} waits for no approval or answer, so nothing was decided."
    if found := [one for one in listed if one.pending and one.pending.kind is not RequestKind.REVIEW]:
        return found
    raise UsageError(nothing)


async def _offer_pending(invocation: Invocation, name: str, found: Sequence[Status], *, wait: bool, flags: bool) -> int:
    """With no id, a person is shown what they would decide. A script, or `flags`, could only decide blind."""
    if flags or not invocation.interactive:
        ids = ", ".join(status.pending.id for status in found if status.pending)
        raise UsageError(f"Name the request, as in `interlock {name} REQUEST`. Nothing was decided. Pending: {ids}")
    return await resume(invocation, found[0].thread, wait)


async def approve(
    invocation: Invocation,
    request: Request = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CALL|HUNK", help="Only this; the rest is left out. Repeats.")
    ] = None,
    reason: Reason = None,
    comment: Comments = None,
    revise: Annotated[bool, typer.Option("--revise", help="Have the model revise what --only leaves out.")] = False,
    edit: Annotated[bool, typer.Option("--edit", help="First change the proposed files in $EDITOR.")] = False,
    always: Annotated[bool, typer.Option("--always", help="Also grant its needs for the repository.")] = False,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Commit the draft on this new branch, and write no file.")
    ] = None,
    wait: Wait = False,
) -> int:
    """Approve exactly what a request showed."""
    if (found := await _waiting_threads(invocation, request)) or request is None:
        flags = bool(only or reason or comment or revise or edit or always or branch is not None)
        return await _offer_pending(invocation, "approve", found, wait=wait, flags=flags)

    async def start(harness: Harness, wait: bool) -> Status:
        edits = await edit_proposal(harness, request, to_stderr=invocation.as_json) if edit else None
        return await harness.approve(
            request,
            only=only or None,
            reason=reason,
            edits=edits,
            always=always,
            branch=branch,
            comments=comment or (),
            revise=revise,
            wait=wait,
            follow=False,
        )

    return await _drive(invocation, start, wait=wait)


async def reject(
    invocation: Invocation,
    request: Request = None,
    reason: Reason = None,
    comment: Comments = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel the run, instead of asking for another plan.")
    ] = False,
    wait: Wait = False,
) -> int:
    """Reject a request. The model gets the reason, and plans again."""
    if (found := await _waiting_threads(invocation, request)) or request is None:
        return await _offer_pending(invocation, "reject", found, wait=wait, flags=bool(reason or comment or cancel))
    start = partial(
        Harness.reject, request=request, reason=reason, comments=comment or (), cancel=cancel, follow=cancel
    )
    return await _drive(invocation, start, wait=wait)


async def answer(
    invocation: Invocation,
    request: Request = None,
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="Your answer, in words: a number picks no option.")
    ] = None,
    option: Annotated[int | None, typer.Option(metavar="N", help="Pick this option, counted from 1.")] = None,
    wait: Wait = False,
) -> int:
    """Answer the agent's question."""
    if (found := await _waiting_threads(invocation, request)) or request is None:
        return await _offer_pending(invocation, "answer", found, wait=wait, flags=(text, option) != (None, None))
    if text is not None and option is not None:
        raise UsageError("Give your own words or --option, but not both. Nothing was answered.")
    if text is None and option is None:
        raise UsageError(f'Give your answer too: interlock answer {request} "…", or pick with --option N')
    words = _text(text or "")

    async def start(harness: Harness, wait: bool) -> Status:
        said = words if option is None else _option((await harness.request(request)).options, option)
        return await harness.answer(request, said, wait=wait, follow=False)

    return await _drive(invocation, start, wait=wait)


def _option(options: Sequence[str], number: int) -> str:
    if not options:
        raise UsageError("That request has no options. If it is a question, answer in your own words.")
    if not 1 <= number <= len(options):
        raise UsageError(f"There is no option {number}. Give a number from 1 to {len(options)}, or your own words.")
    return options[number - 1]


async def _thread_to_resume(harness: Harness) -> str:
    latest = await harness.status()
    if latest.pending or undelivered(latest) or "resume" in next_actions(latest):
        return latest.thread
    return next(iter(await harness.waiting()), latest).thread


async def resume(
    invocation: Invocation,
    thread: Annotated[
        str | None, thread_argument("A thread's name, or the start of one. Default: the latest with work to resume.")
    ] = None,
    wait: Wait = False,
) -> int:
    """Offer the pending request again, or continue a paused, orphaned, failed or cancelled run."""

    async def start(harness: Harness, wait: bool) -> Status:
        name = await _thread_to_resume(harness) if thread is None else thread
        if thread is None and name != (await harness.status()).thread and not invocation.as_json:
            title = one_line((await harness.status(name)).title or "", 80)
            invocation.err.say(("dim", f"Resuming an earlier thread that waits, {one_line(name)}: {title}"))
        return await harness.resume(name, wait=wait, follow=False)

    return await _drive(invocation, start, wait=wait, offers_pending=True)
