"""A command's output for the model: cleaned first, then cut to size, and readable again by line number."""

from ...domain.errors import CallError
from ...domain.records import Call
from ...ledger import calls
from ...shell.output import Output
from ...shell.spool import HEAD_BYTES, RING_BYTES
from ..context import Context

LIMIT = 30_000
"""Characters of output in one result."""
SHORT = LIMIT // 2
"""An output that was cut is longer than this. The file of one that is not may be deleted, since its result holds it."""
NOTHING = "No output."
_LABEL = "Output:\n"
_BLOCK = 1 << 16


def excerpt(ctx: Context, call: str, *, start: int = 0) -> Output:
    """The head and tail of what was printed from byte `start` on, under a label, as part of a result."""
    kept = _kept(ctx, call, start)
    text = kept.text.rstrip()
    if len(text) > LIMIT:
        lines_before = _kept(ctx, call).text.count("\n") - kept.text.count("\n") if start else 0
        text = _cut(text, call, max(lines_before, 0) + 1)
    live = ctx.in_flight.commands.get(call)
    text = ctx.thread.masks.masked(text, cut_before=start > 0, cut_after=bool(live and not live.process.exited.done()))
    return Output(_LABEL + text + "\n" * kept.text.endswith("\n") if text else NOTHING, kept.end)


def page(ctx: Context, call: Call, offset: int | None, limit: int | None) -> str:
    """Lines of a command's output, from line `offset` on. Blocks while it reads."""
    text = (_kept(ctx, call.id).text or _from_result(ctx, call)).rstrip()
    state = " It is still running." if call.in_flight else ""
    if not text:
        return f"There is no output of {call.id}.{state}"
    first, total = offset or 1, text.count("\n") + 1
    if first > total:
        raise CallError(f"The output of {call.id} ends at line {total}, so offset={first} is past its end.{state}")
    at = _line_start(text, first)
    lines = text[at : at + LIMIT + 1].split("\n")
    lines = (lines if at + LIMIT >= len(text) else lines[:-1])[:limit]
    if not lines:
        line = text[at:].partition("\n")[0]
        lines = [f"{line[: LIMIT // 2]}[... {len(line) - LIMIT:,} characters left out ...]{line[-LIMIT // 2 :]}"]
    last = first + len(lines) - 1
    lines[-1] = ctx.thread.masks.masked(lines[-1], cut_after=call.in_flight and last == total)
    more = f" Read on with offset={last + 1}." if last < total else ""
    return "\n".join([f"Lines {first}-{last} of {total} of the output of {call.id}.{state}{more}", *lines])


def _kept(ctx: Context, call: str, start: int = 0) -> Output:
    """All that the output file holds. Masked again, since cleaning can join the parts of a secret."""
    kept = ctx.in_flight.shell.output(call, start=start, limit=2 * (HEAD_BYTES + RING_BYTES))
    return Output(ctx.settings.masked(kept.text), kept.end)


def _cut(text: str, call: str, first_line: int) -> str:
    """Cuts between lines, unless that would lose much more than it has to."""
    half = LIMIT // 2
    head_end = found if (found := text.rfind("\n", half // 2, half)) >= 0 else half
    tail_start = found if (found := text.find("\n", -half, -half // 2)) >= 0 else len(text) - half
    first, last = (first_line + text.count("\n", 0, at) for at in (head_end + 1, tail_start))
    how = f'To read them, call job_output with job="{call}" and offset={first}'
    note = f"[... lines {first}-{last} left out. {how} ...]"
    return "\n".join([text[:head_end], note, text[tail_start:].removeprefix("\n")])


def _from_result(ctx: Context, call: Call) -> str:
    """For an output whose file is gone. A short one's is deleted at once, and `gc` deletes the others in time."""
    text = (calls.result(ctx.db, call.id) or "").partition(f"\n{_LABEL}")[2]
    text = text.removesuffix(ctx.recorder.files_changed(call)).rstrip()
    if text and (call.job or len(text) > SHORT):
        raise CallError(f"The output of {call.id} is no longer kept. Run the command again if you need it.")
    return text


def _line_start(text: str, number: int) -> int:
    at, left = 0, number - 1
    while (ends := text.count("\n", at, at + _BLOCK)) < left:
        at, left = at + _BLOCK, left - ends
    for _ in range(left):
        at = text.index("\n", at) + 1
    return at
