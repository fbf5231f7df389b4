"""A call as an editor shows it: its kind, its files, its diffs and its result."""

import json
import os
from collections.abc import Sequence
from typing import Any

from acp import schema

from ...domain import markdown
from ...domain.diffs import parse_diff
from ...domain.records import APPLY_DRAFT, EDIT_TOOLS, Call, FileChange
from ...domain.states import CallState
from ...domain.text import one_line
from ...harness.api import Harness
from ...tools.results import bounded

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent

SHOWN_CHARS = 30_000
"""How much is shown of a result, or of the end of a running command's output."""
_WHOLE_TEXT_CHARS = 2_000_000
"""Past this, a call's changes go as a unified diff, and not as whole files."""
_KINDS = {
    **dict.fromkeys(("read_file", "job_output"), "read"),
    **dict.fromkeys(("list_files", "search"), "search"),
    **dict.fromkeys((*EDIT_TOOLS, APPLY_DRAFT), "edit"),
    **dict.fromkeys(("shell", "job_input", "job_stop"), "execute"),
    "delete_file": "delete",
    "sub_agent": "think",
}
_ONLY_DRAFTED = "Only in the draft. Your file did not change."
_STATUSES = {CallState.PROPOSED: "pending", CallState.RUNNING: "in_progress", CallState.DONE: "completed"}


def text_content(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


def heading(call: Call, workspace: str | os.PathLike[str], state: CallState) -> dict[str, Any]:
    """Every update repeats these fields, because a request for a whole stage borrows its first call."""
    paths = [os.path.normpath(os.path.join(workspace, path)) for path in call.paths if call.tool in _KINDS]
    return {
        "tool_call_id": call.id,
        "title": _title(call),
        "kind": _KINDS.get(call.tool, "other"),
        "status": "failed" if call.exit_status and state is CallState.DONE else _STATUSES.get(state, "failed"),
        "locations": [schema.ToolCallLocation(path=path) for path in paths],
    }


def _title(call: Call) -> str:
    """Zed shows a command's title as plain text, and draws any other as Markdown."""
    if call.tool == APPLY_DRAFT:
        return f"Apply the draft: {call.args.get('summary', '')}".removesuffix(": ")
    title = one_line(call.title) if _KINDS.get(call.tool) == "execute" else markdown.label(call.title)
    return f"In the draft: {title}" if call.drafted else title


def command(call: Call) -> list[Content]:
    """The whole command, since a title holds only its start."""
    text = call.args.get("command")
    return [text_content(markdown.fenced(text, "bash"))] if call.tool == "shell" and isinstance(text, str) else []


async def proposal(harness: Harness, call: Call) -> list[Content]:
    """All that approving this call would do. Nothing here is cut short."""
    shown = command(call)
    worded = ("command", "escalate", *["needs"] * bool(call.needs))
    others = {
        name: value for name, value in call.args.items() if call.tool != "shell" or (name not in worded and value)
    }
    if call.tool == "shell" and (why := call.args.get("escalate")):
        shown.append(text_content(f"The model's reason to run it unconfined: {markdown.escaped(str(why))}"))
    if others and (call.tool == "shell" or not call.diff):
        shown.append(text_content(markdown.fenced(json.dumps(others, indent=2, ensure_ascii=False), "json")))
    if call.note:
        shown.append(text_content(markdown.fenced(call.note)))
    if call.diff:
        shown += _changes(call, await harness.file_changes(call.id))
    return shown


async def outcome(harness: Harness, call: Call) -> dict[str, Any]:
    """Diffs show only what was changed in the workspace: a rejected, stale or drafted edit has none."""
    result = bounded(await harness.result(call.id) or "", SHOWN_CHARS)
    shown = command(call)
    if call.drafted:
        if call.state is CallState.DONE and call.diff:
            shown.append(text_content(f"{_ONLY_DRAFTED}\n\n{markdown.fenced(bounded(call.diff, SHOWN_CHARS), 'diff')}"))
    elif call.state is CallState.DONE and call.tool in (*EDIT_TOOLS, APPLY_DRAFT):
        shown += _changes(call, await harness.file_changes(call.id))
    elif call.tool == "shell" and call.started_at:
        shown += _file_diffs(await harness.file_changes(call.id))
    if result:
        shown.append(text_content(markdown.output(result)))
    return {"content": shown, "raw_output": {"state": call.state.value, "exit_status": call.exit_status}}


def _changes(call: Call, files: Sequence[FileChange]) -> list[Content]:
    """Two texts cannot show a deletion, a mode, a link or a binary file, so the unified diff is added for those."""
    diffs = _file_diffs(files)
    complete = diffs and call.tool != "shell" and all(file.after and file.after != file.before for file in files)
    if complete and call.tool == APPLY_DRAFT:
        parts = parse_diff(call.diff or "").files
        complete = len(parts) == len(files) and all(len(part.header) == 2 for part in parts)
    return diffs if complete or not call.diff else [*diffs, text_content(markdown.fenced(call.diff, "diff"))]


def _file_diffs(files: Sequence[FileChange]) -> list[Content]:
    if sum(len(file.before or "") + len(file.after or "") for file in files) > _WHOLE_TEXT_CHARS:
        return []
    return [
        schema.FileEditToolCallContent(path=file.path, old_text=file.before, new_text=file.after or "")
        for file in files
    ]
