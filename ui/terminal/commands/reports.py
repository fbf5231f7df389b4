"""The commands that only read."""

from collections.abc import Iterator
from contextlib import aclosing, suppress
from typing import Annotated

import typer

from ....domain.diffs import parse_diff
from ....domain.errors import UsageError
from ....domain.events import Event
from ....domain.text import one_line
from ....harness import internals
from ....owner.inputs import LAST
from ...present.effects import is_folded
from .. import views
from ..commented_diff import revision_lines
from ..invocation import Invocation
from ..narration import record, whole_output
from ..screen import Line
from .flags import Thread, thread_argument


async def status(invocation: Invocation, thread: Thread = LAST) -> int:
    """Show a thread's latest run, and what it waits for."""
    async with invocation.harness() as harness:
        found = await harness.status(thread)
        default = await invocation.mode_after_plan(harness, found)
    invocation.report(found, views.status_lines(found, default=default))
    return 0


async def threads(
    invocation: Invocation,
    everywhere: Annotated[bool, typer.Option("--all", help="Those of every workspace.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", help="How many.")] = 20,
) -> int:
    """List this workspace's threads, the latest first."""
    async with invocation.harness() as harness:
        found = await harness.threads(everywhere=everywhere, limit=limit)
        shown = {one.thread for one in found}
        older = [] if invocation.as_json else internals.older_waiting(harness, shown)
    width = max((len(one.thread) for one in (*found, *older)), default=0)
    lines = [line for one in found for line in views.thread_lines(one, width, with_workspace=everywhere)]
    if older:
        lines += [[("dim", "Older, and still waiting:")]]
        lines += [line for one in older for line in views.thread_lines(one, width, with_workspace=everywhere)]
    invocation.report(
        [one.to_json() for one in found], lines or [["No threads here. Try --all, or: interlock run TASK"]]
    )
    return 0


def _logged(event: Event) -> Iterator[Line]:
    return ([("dim", f"{event.at[11:19]} "), *line] for line in record(event))


async def log(
    invocation: Invocation,
    thread: Thread = LAST,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on as events come; with --json, one a line.")
    ] = False,
) -> int:
    """Show all that has happened in a thread."""
    async with invocation.harness() as harness:
        if not follow:
            found = await harness.log(thread)
            invocation.report(
                [event.to_json() for event in found], (line for event in found for line in _logged(event))
            )
            return 0
        async with aclosing(harness.events(thread)) as stream:
            async for event in stream:
                invocation.report(event.to_json(), _logged(event))
                if invocation.out.closed:
                    break
    return 0


async def diff(
    invocation: Invocation,
    thread: Thread = LAST,
    unfold: Annotated[bool, typer.Option("--unfold", help="Show the files in a large folded folder too.")] = False,
    patch: Annotated[bool, typer.Option("--patch", help="Print only a patch, for `git apply`.")] = False,
    since_last: Annotated[
        bool, typer.Option("--since-last", help="Only what the proposal has changed since your last review.")
    ] = False,
) -> int:
    """Show what the latest run changed, and what it proposes."""
    if patch and since_last:
        raise UsageError("Give --patch or --since-last, but not both.")
    if since_last:
        return await _print_revision(invocation, thread)
    if patch:
        return await _print_patch(invocation, thread)
    async with invocation.harness() as harness:
        found = await harness.diff(thread, unfold=unfold)
    shown = [effect for effect in found.effects if effect.path and effect.diff and not is_folded(effect)]
    lines = [line for effect in shown for line in views.diff_lines(effect.diff or "")]
    complete = {effect.id for effect in shown if effect.state in ("kept", "undecided")}
    lines += views.effect_lines([effect for effect in found.effects if effect.id not in complete])
    lines += [
        line for effect in found.effects if effect.title and effect.diff for line in views.diff_lines(effect.diff)
    ]
    lines += [*views.not_covered_lines(found.run), *views.draft_lines(found)]
    if found.draft and found.draft.folded:
        lines += [[("bold", "In the folded folders:")], *views.diff_lines(found.draft.folded)]
    if found.pending:
        lines += views.request_lines(found.pending)
    if invocation.interactive and lines[views.LONG_DIFF :]:
        from ..pager import page

        texts = [*(effect.diff for effect in shown), found.draft and found.draft.diff]
        listed = views.file_list(*(parse_diff(text) for text in texts if text))
        with suppress(UsageError):  # it is printed instead
            await page([*listed, [], *lines] if listed else lines)
            return 0
    invocation.report(found, lines or [["The latest run has changed nothing."]])
    return 0


async def _print_revision(invocation: Invocation, thread: str) -> int:
    async with invocation.harness() as harness:
        found = await harness.status(thread)
    if not (found.pending and found.pending.since):
        why = "this is the first approval of these changes" if found.pending else "no approval is pending"
        raise UsageError(f"There is nothing to compare: {why}. Without --since-last, diff shows everything.")
    invocation.report(found, revision_lines(found.pending.since))
    return 0


async def _print_patch(invocation: Invocation, thread: str) -> int:
    async with invocation.harness() as harness:
        patch = await harness.patch(thread)
    text = patch.data.decode(errors="surrogateescape")
    if invocation.as_json or invocation.out.is_terminal:
        invocation.report({"patch": text, "notes": patch.notes}, views.diff_lines(text) if text else ())
    else:
        invocation.out.write_bytes(patch.data)
    if not invocation.as_json:
        invocation.err.show([("yellow", one_line(note))] for note in patch.notes)
        invocation.err.show([] if text else [["No file has changed, so the patch is empty."]])
    return 0


async def ps(
    invocation: Invocation,
    thread: Annotated[str | None, thread_argument("Default: every thread.")] = None,
) -> int:
    """List the calls in flight, and the jobs."""
    async with invocation.harness(urgent=True) as harness:
        found = await harness.ps(thread)
    lines: list[Line] = [[*views.call_line(call), ("dim", f"  in {call.thread}")] for call in found]
    invocation.report([call.to_json() for call in found], lines or [["Nothing is in flight."]])
    return 0


async def output(
    invocation: Invocation,
    call: Annotated[str, typer.Argument(metavar="CALL", help="A call's id, from `interlock status`.")],
) -> int:
    """Show all that a command has printed."""
    async with invocation.harness() as harness:
        text = await whole_output(harness, call)
    invocation.report({"call": call, "output": text}, [[text]])
    return 0
