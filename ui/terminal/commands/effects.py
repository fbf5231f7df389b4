"""The commands that keep and take back what a run changed."""

from collections.abc import Sequence
from typing import Annotated

import typer

from ....domain.errors import UsageError
from ....domain.records import Status
from ....domain.states import RequestKind
from ....domain.text import one_line
from ....harness.api import Harness
from ....owner.inputs import LAST
from .. import views
from ..decisions import Decisions
from ..dialog import Dialog
from ..going_back import GoingBack, not_all_restored, rewind_lines, run_lines
from ..invocation import Invocation
from ..narration import Narrator
from ..screen import Line
from .flags import Thread
from .run_controls import resume


def _exit_code(outcomes: Sequence[Status]) -> int:
    return 5 if any(one.node == "revert" for one in outcomes) or not_all_restored(outcomes) else 0


async def _converse(invocation: Invocation, harness: Harness, dialog: Dialog) -> int:
    decisions = Decisions(harness, invocation.out)
    decisions.show(dialog)
    await decisions.ask_in_place(invocation.out)
    return _exit_code(decisions.outcomes)


async def _reverted(invocation: Invocation, harness: Harness, status: Status) -> int:
    dialog = GoingBack(harness, status.thread).outcome(status)
    if invocation.interactive:
        return await _converse(invocation, harness, dialog)
    invocation.report(status, dialog.lines)
    return _exit_code([status])


def _notices(invocation: Invocation) -> Narrator:
    return Narrator(invocation.err, quiet=True, streams_answer=False)


async def review(
    invocation: Invocation,
    thread: Thread = LAST,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Keep every effect.")] = False,
    revert_all: Annotated[bool, typer.Option("--revert-all", help="Revert every effect.")] = False,
    revert: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Revert this file or folder; others are kept. Repeats.")
    ] = None,
) -> int:
    """Decide what a stopped or failed run left: its effects, or its draft as it stands."""
    async with invocation.harness(_notices(invocation)) as harness:
        status = await harness.review(thread, keep_all=keep_all, revert_all=revert_all, revert=revert or ())
        if keep_all or revert_all or revert:
            return await _reverted(invocation, harness, status)
        pending = status.pending
        if invocation.interactive and pending and pending.kind is RequestKind.REVIEW:
            invocation.out.show(views.outcome_lines(status))
            decisions = Decisions(harness, invocation.out)
            await decisions.follow(status)
            await decisions.ask_in_place(invocation.out)
            if decisions.put_off:
                invocation.out.show(views.next_steps(status))
            return _exit_code(decisions.outcomes)
        draft = pending if pending and pending.is_draft else None
        if not (draft and invocation.interactive):
            shown = [*views.effect_diffs(status), *(views.request_lines(draft) if draft else ())]
            failure = status.run.cause if status.driven and status.run else None
            why: list[Line] = [[("red", one_line(failure.for_model()))]] if failure else []
            invocation.report(status, [*shown, *views.outcome_lines(status), *why, *views.next_steps(status)])
            return 1 if failure else 0
    return await resume(invocation, status.thread, False)


async def undo(invocation: Invocation, thread: Thread = LAST) -> int:
    """Revert the latest run that has kept effects. If that is an earlier run, a terminal is asked first."""
    async with invocation.harness(_notices(invocation)) as harness:
        if invocation.interactive:
            return await _converse(invocation, harness, await GoingBack(harness, thread).undo())
        return await _reverted(invocation, harness, await harness.undo(thread))


async def redo(invocation: Invocation, thread: Thread = LAST) -> int:
    """Take back the latest revert or rewind."""
    async with invocation.harness(_notices(invocation)) as harness:
        return await _reverted(invocation, harness, await harness.redo(thread))


async def runs(invocation: Invocation, thread: Thread = LAST) -> int:
    """List a thread's runs, oldest first, each with what it changed."""
    async with invocation.harness() as harness:
        found = await harness.runs(thread)
    invocation.report([one.to_json() for one in found], list(run_lines(found)) or [["This thread has no run yet."]])
    return 0


async def rewind(
    invocation: Invocation,
    thread: Thread = LAST,
    to: Annotated[
        str | None, typer.Option(metavar="RUN", help="A run's id, from `interlock runs`. A terminal can pick one.")
    ] = None,
    files_only: Annotated[bool, typer.Option("--files-only", help="Leave the conversation as it is.")] = False,
    conversation_only: Annotated[
        bool, typer.Option("--conversation-only", help="Leave the files as they are.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
) -> int:
    """Go back to just before a run: revert it and all later ones, and hide them from the model."""
    scope = {"files_only": files_only, "conversation_only": conversation_only}
    async with invocation.harness(_notices(invocation)) as harness:
        if to is None and invocation.interactive and not dry_run:
            return await _converse(invocation, harness, await GoingBack(harness, thread).pick_run(**scope))
        if to is None:
            raise UsageError(f"Name the run with --to RUN. To list them: {views.command('runs', thread)}")
        status = await harness.rewind(
            thread, to=to, files_only=files_only, conversation_only=conversation_only, dry_run=dry_run
        )
        if not dry_run:
            return await _reverted(invocation, harness, status)
    invocation.report(status, rewind_lines(status))
    return 0


async def fork(
    invocation: Invocation,
    at: Annotated[str, typer.Option(metavar="RUN", help="A run's id, from `interlock runs`.")],
    thread: Thread = LAST,
    name: Annotated[str | None, typer.Option("--thread", metavar="NAME", help="The new thread's name.")] = None,
) -> int:
    """Start a thread with the conversation as it was just before a run. No file is touched."""
    async with invocation.harness() as harness:
        status = await harness.fork(thread, at=at, name=name)
    said: Line = ["Started thread ", ("bold", one_line(status.thread)), f" from before run {at}. No file was touched."]
    invocation.report(status, [said, [("dim", "Continue: "), views.command("chat", "-c", status.thread)]])
    return 0


async def discard(invocation: Invocation, thread: Thread = LAST) -> int:
    """Throw the thread's draft away. The workspace does not change."""
    async with invocation.harness() as harness:
        invocation.report(await harness.discard(thread), [["The draft was discarded. The workspace was not changed."]])
    return 0
