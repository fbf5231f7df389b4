"""Finds why a whole file should not be written unasked: it would replace unseen text, or drop most of a long file.

What an agent has seen is worked out from its conversation as the ledger holds it, so any process gets the same answer.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...domain import patches
from ...domain.errors import CallError, StoreError
from ...domain.files import Change, Entry
from ...domain.messages import AssistantMessage
from ...domain.names import quoted
from ...domain.records import Call
from ...ledger import calls, changes, messages
from ...tools.builtin import ApplyPatch, EditFile, ReadFile, Shell, WriteFile
from ...workspace.align import changed_blocks
from ...workspace.paths import Bounds
from ...workspace.reading import MAX_LINE_CHARACTERS
from ...workspace.text import text_of
from ..context import Context
from ..plan.history import clipped, tokens_of

_LONG_LINES, _LONG_BYTES = 50, 5000
_ROW = re.compile(r"^(\d{1,9})\t(.*)", re.MULTILINE)
_CHANGED = "has changed since the model last read or wrote it"
_MAY_NAME_A_FILE = (ReadFile.name, EditFile.name, WriteFile.name, ApplyPatch.name, Shell.name)
"""By the names that the model wrote, so a command may be a patch."""

Edit = tuple[bool, Change]
"""Whether the model wrote the whole file, and the change."""


def warning(ctx: Context, bounds: Bounds, call: Call, change: Change, staged: Sequence[Edit]) -> str | None:
    """`staged` are the edits before this one in its stage, which the ledger does not hold yet."""
    if change.before is None or change.after is None or not change.before.size:
        return None
    name, earlier = quoted(change.path), [edit for edit in reversed(staged) if edit[1].path == change.path]
    try:
        lines = len(_lines(ctx, change.before))
        why = _unseen(ctx, change.before, [*earlier, *_reads_and_edits(ctx, bounds, call, change.path)])
    except (CallError, StoreError):
        lines, why = 0, "cannot be compared with what the model has read"
    reasons = [f"This replaces all of {name}, which {why}."] if why else []
    old, new = change.before.size, change.after.size
    if (lines >= _LONG_LINES or old >= _LONG_BYTES) and new * 2 < old:
        reasons.append(f"This drops most of {name}: {old:,} bytes become {new:,}.")
    return " ".join(reasons) or None


def _lines(ctx: Context, entry: Entry | None) -> list[str]:
    text = ctx.thread.masked(text_of(entry, ctx.recorder.blobs))
    return text.removesuffix("\n").split("\n") if text else []


def _reads_and_edits(ctx: Context, bounds: Bounds, call: Call, path: str) -> Iterator[str | Edit]:
    """The results of reads of this file, and its edits, that the agent can still see. The latest comes first."""
    covered, _ = messages.summary(ctx.db, ctx.thread.id, call.agent) or (0, "")
    replies = [
        one
        for _, one in messages.after(ctx.db, ctx.thread.id, call.agent, covered)
        if isinstance(one, AssistantMessage)
    ]
    # The model was sent a reply's results cut to half its context, as `History` does it.
    room = (ctx.histories.get(call.agent) or ctx.settings).context_tokens // 2
    for reply in reversed(replies):
        same_reply = any(one.id == call.id for one in reply.calls)  # written before any of its results was known
        for one in reversed(reply.calls):
            if one.call.tool not in _MAY_NAME_A_FILE:
                continue
            if not _is_among(bounds, path, (earlier := calls.get(ctx.db, one.id)).paths):
                continue
            if earlier.tool != ReadFile.name:
                made = changes.of_call(ctx.db, ctx.thread.id, one.id)
                written = (step.change for step in made if step.change.path == path)
                yield from ((_is_among(bounds, path, _written_whole(earlier)), change) for change in written)
            elif not same_reply:
                fits = tokens_of(reply) <= room
                yield one.result if fits else clipped(one.result, max(room // len(reply.calls), 100))


def _is_among(bounds: Bounds, path: str, given: Sequence[str]) -> bool:
    for one in given:
        with suppress(CallError, OSError):
            if bounds.resolve(one) == path:
                return True
    return False


def _written_whole(call: Call) -> Sequence[str]:
    """Takes an edit that was carried out."""
    if call.tool == ApplyPatch.name:
        return [section.path for section in patches.parse(call.args["input"]) if section.verb is patches.Verb.ADD]
    return call.paths if call.tool == WriteFile.name else ()


def _unseen(ctx: Context, entry: Entry, latest_first: Sequence[str | Edit]) -> str | None:
    """Goes back through the file's versions until each line is one that the model read or wrote."""
    lines, was_read = _lines(ctx, entry), False
    seen = [False] * len(lines)
    for step in latest_first:
        if all(seen):
            break
        if isinstance(step, str):
            for digits, shown in _ROW.findall(step):
                index, was_read = int(digits) - 1, True
                if not 0 <= index < len(lines):
                    return _CHANGED
                seen[index] |= shown == lines[index]
                width = min(MAX_LINE_CHARACTERS, len(shown))
                if not seen[index] and shown[:width] != lines[index][:width]:
                    return _CHANGED
            continue
        is_whole, change = step
        if change.after is None or change.after.digest != entry.digest:
            return _CHANGED
        if is_whole:
            return None
        if change.before is None:  # it was moved here
            break
        older = _lines(ctx, change.before)
        for start, end, new_start, new_end in reversed(changed_blocks(older, lines)):
            seen[new_start:new_end] = [all(seen[new_start:new_end])] * (end - start)
        entry, lines = change.before, older
    if all(seen):
        return None
    if was_read:
        return (
            f"has {seen.count(False):,} of {len(seen):,} lines unseen: the model read part of it, or it changed since"
        )
    return "the model has not read, or read in a part of the conversation that it no longer sees"
