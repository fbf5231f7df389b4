"""Requests, receipts, effects and statuses as styled lines."""

import json
import shlex
import time
from collections.abc import Iterator, Sequence

from ...domain.checks import Check, Evidence, evidence_of
from ...domain.diffs import parts_in
from ...domain.plain import plain, seconds_of
from ...domain.records import Call, Effect, ProposedHunk, Request, Run, Status
from ...domain.states import Action, ApproveMode, EffectChange, RequestKind, RunState
from ...domain.text import one_line, visible
from ..present.actions import next_actions, offers_branch, open_questions, undelivered
from ..present.advice import for_chat
from ..present.checks import ANSWER_HEADING, MARKS, offer_words
from ..present.diffs import Diff, FileDiff, judged, parse_diff, stale_words, summary_words, totals
from ..present.effects import (
    Sentence,
    conflict_words,
    folded_words,
    is_folded,
    not_restored,
    origins,
    remark,
    state_word,
)
from ..present.grants import why_first
from ..present.modes import CARRY_OUT, offers_plan
from ..present.receipt import layers
from ..present.words import MAX_LISTED, dollars, usage_words
from .commented_diff import review_lines
from .screen import Line, Span

LONG_DIFF = 100
"""A diff of more lines gets a list of its files, and a pager."""
_STYLES = {
    **dict.fromkeys(("done", "completed", "kept", "approved", "answered", "delivered", "ok"), "green"),
    **dict.fromkeys(("failed", "conflict", "outcome_unknown", "orphaned", "stopping", "misconfigured"), "red"),
    **dict.fromkeys(("running", "reverted", "restored", "removed", "compensated"), "cyan"),
    **dict.fromkeys(("skipped", "withdrawn", "unavailable"), "dim"),
}
_SIGN_STYLES = {"+": "green", "-": "red"}
_NEXT_COMMANDS = {
    "approve": [("Approve", "approve {request}")],
    "preview": [("Preview again", "resume {thread}")],
    "reject": [("Reject", 'reject {request} --reason "…"'), ("Later", "resume {thread}")],
    "answer": [("Answer", 'answer {request} "WORDS"'), ("Later", "resume {thread}")],
    "diff": [("Look", "review {thread}")],
    "keep": [("Keep", "review {thread} --keep-all")],
    "revert": [("Revert", "review {thread} --revert-all")],
    "review_draft": [("Approve the draft as it stands", "review {thread}")],
    "resume": [("Continue", "resume {thread}")],
    "retry_stop": [("Try again", "cancel {thread}")],
    "follow": [("Follow", "log {thread} --follow")],
    "undo": [("Undo", "undo {thread}")],
}
_OUTCOME_STYLES = {"passed": "green", "failed": "red", "not_run": "yellow"}
_SHORT_DIFF = 12


def state(value: str, width: int = 0) -> Span:
    return _STYLES.get(value, "yellow"), value.ljust(width)


def command(*words: str) -> str:
    return shlex.join(["interlock", *words])


def when(stamp: str) -> str:
    """The date and the time, in the local zone."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds_of(stamp)))


def diff_lines(diff: str) -> Iterator[Line]:
    return parsed_lines(parse_diff(diff))


def parsed_lines(diff: Diff, *, with_ids: bool = False) -> Iterator[Line]:
    def named(hunk: str | None) -> list[Span]:
        return [("dim", f"  {hunk}")] if hunk and with_ids else []

    for file in diff.files:
        header = file.header[:-2] if file.path.endswith("/") else file.header
        # A change of mode is the hunk, if the file's lines are hunks of their own.
        labelled = len(header) - (3 if any(hunk.id for hunk in file.hunks) else 1)
        for index, line in enumerate(header):
            yield [("bold", visible(line)), *named(file.id if index == labelled else None)]
        for hunk in file.hunks:
            yield [("cyan", hunk.header), *named(hunk.id)]
            for line in map(visible, hunk.lines):
                yield [(style, line) if (style := _SIGN_STYLES.get(line[0])) else line]


def file_list(*diffs: Diff) -> list[Line]:
    """Each file with its counts. Empty unless the diffs are long."""
    files = [file for diff in diffs for file in diff.files if file.path]
    if sum(len(file.header) + sum(len(hunk.lines) + 1 for hunk in file.hunks) for file in files) <= LONG_DIFF:
        return []

    def row(file: FileDiff) -> Line:
        signs, remark = [line[0] for hunk in file.hunks for line in hunk.lines], "".join(file.header[:-2][:1])
        added, removed = (f"{sign}{signs.count(sign):,}" if sign in signs else "" for sign in "+-")
        name = remark if file.path.endswith(("/", '/"')) else file.title
        aside = "" if file.hunks or file.old_path or name == remark else f"  {one_line(remark, 80)}"
        return [("green", added.rjust(7)), ("red", removed.rjust(7)), f"  {one_line(name, 200)}", ("dim", aside)]

    more: list[Line] = [[("dim", f"  … and {len(files) - MAX_LISTED:,} more")]] if files[MAX_LISTED:] else []
    return [*map(row, files[:MAX_LISTED]), *more]


def request_files(request: Request) -> list[Line]:
    return file_list(*(judged(call) for call in request.calls if call.diff))


def place_of(hunk: ProposedHunk) -> str:
    """`:LINE` of its first change. Empty if it is about the whole file."""
    part = next(parts_in(parse_diff(hunk.diff).files[0]))
    return f":{part.blocks[0].start + 1}" if part.blocks else ""


def _quoted(text: str, first: str, rest: str, style: str) -> Iterator[Line]:
    for index, line in enumerate(visible(text).split("\n")):
        yield [("dim", rest if index else first), (style, line)]


def call_lines(call: Call, *, with_ids: bool = False, named: bool = True) -> Iterator[Line]:
    """All that approving this call would do."""
    by = " (from a sub-agent)" if call.agent else ""
    yield [("bold", call.tool if call.tool == "shell" else one_line(call.title)), ("dim", f"  {call.id}" * named + by)]
    if call.tool == "shell":
        yield from _quoted(call.args["command"], "$ ", "> ", "bold yellow")
        worded = ("command", "needs") if call.needs else ("command",)
        if extras := ", ".join(f"{name}: {value}" for name, value in call.args.items() if name not in worded and value):
            yield [("dim", one_line(extras))]
    elif call.action is Action.READ:
        yield from _quoted(call.args.get("path") or ".", "", "", "yellow")
    elif call.diff is None:
        yield from _quoted(json.dumps(call.args, indent=2, ensure_ascii=False), "", "", "yellow")
    if call.note:
        yield from _quoted(call.note, "| ", "| ", "none")
    if call.diff:
        yield from parsed_lines(judged(call), with_ids=with_ids)


def request_lines(request: Request, *, ids: bool = True) -> Iterator[Line]:
    """A prompt that asks in place needs no `ids`."""
    if request.kind is RequestKind.QUESTION:
        yield [("bold yellow", "Question"), ("dim", f"  {request.id}" * ids)]
        yield from ([line] for line in visible(request.text or "").split("\n"))
        yield from ([f"  {number}. {one_line(option)}"] for number, option in enumerate(request.options, 1))
    elif request.kind is RequestKind.APPROVAL:
        for part in (approval_lead, proposed_lines, approval_summary):
            yield from part(request, ids=ids)


def approval_lead(request: Request, *, ids: bool) -> Iterator[Line]:
    yield [("bold yellow", "Approval needed"), ("dim", f"  {f'{request.id}. ' * ids}None of this has happened yet.")]
    if not request.is_draft:
        return
    yield from check_lines(request.checks, ids=ids)
    if request.checks:
        yield [("dim", "  To read one's output: interlock output CALL" if ids else "  Type o to read one's output.")]
    if request.answer:
        yield from ([], [("dim", f"{ANSWER_HEADING}:")], *_quoted(request.answer.strip(), "  ", "  ", "none"))


def proposed_lines(request: Request, *, ids: bool) -> Iterator[Line]:
    """Commands and diffs, whose spaces matter, so they are not wrapped at words."""
    several = sum(len(call.hunks) for call in request.calls) > 1
    for call in request.calls:
        yield []
        yield from call_lines(call, with_ids=several and ids, named=ids)


def approval_summary(request: Request, *, ids: bool) -> Iterator[Line]:
    if summed := totals(request):
        listed = request_files(request)
        yield from ([], *listed, [("bold", one_line(summed.partition(": ")[0] if listed else summed))])
    if request.is_draft and (request.calls[0].diff or "").count("\n") > _SHORT_DIFF:
        yield _check_headline(evidence_of(request.checks))  # the first one has scrolled away
    if offer := offer_words(request):
        how = f" Give --check {shlex.quote(request.suggested_check or '')} with your decision." * ids
        yield [("cyan", offer), ("dim", one_line(how) and f" {one_line(how)}")]
    since_last = one_line(command("diff", request.thread, "--since-last"))
    yield from review_lines(request, f"To see only that: {since_last}" if ids else "Type w to see only that.")
    if why := why_first(request):
        yield [("yellow", one_line(why))]
    yield from stale_lines(request)


def stale_lines(request: Request) -> list[Line]:
    return [[("bold red", one_line(stale_words(request)))]] if request.stale else []


def check_lines(checks: Sequence[Check], *, ids: bool = True) -> Iterator[Line]:
    evidence = evidence_of(checks)
    yield _check_headline(evidence)
    for row in evidence.rows:
        style = _OUTCOME_STYLES[row.outcome]
        yield [
            "  ",
            (style, MARKS[row.outcome]),
            f" {one_line(row.command, 100)}",
            ("dim", f"  {row.call}" * (ids and bool(row.call))),
        ]
        yield ["    ", (style, one_line(row.verdict))]
    if evidence.folded_line:
        yield [("dim", f"  {evidence.folded_line}")]


def _check_headline(evidence: Evidence) -> Line:
    return [(f"bold {_OUTCOME_STYLES[evidence.outcome]}", one_line(evidence.headline))]


def draft_lines(status: Status, *, in_chat: bool = False) -> Iterator[Line]:
    """The draft as it stands, unless the pending request shows it."""
    if (draft := status.draft) is None or (status.pending and status.pending.is_draft):
        return
    if draft.diff is None:
        slash = "/" * in_chat
        ways = "review puts it up for approval as it stands" if status.left_draft else "diff shows it"
        yield [("yellow", "A draft is open, and not applied. "), ("dim", f"{slash}{ways}, and {slash}discard ends it.")]
    elif draft.diff:
        yield [("bold", "The draft so far."), ("dim", " None of this is in the workspace yet.")]
        yield from diff_lines(draft.diff)
        yield from check_lines(draft.checks)


def effect_lines(effects: Sequence[Effect]) -> Iterator[Line]:
    caches = [effect for effect in effects if is_folded(effect)]
    files, others = ([e for e in effects if bool(e.path) is is_file and not is_folded(e)] for is_file in (True, False))
    for effect in (*files[:MAX_LISTED], *others[:MAX_LISTED]):
        what = one_line(effect.name) if effect.path else f"{effect.id}  {one_line(effect.name, 200)}"
        aside = f"  ({one_line(text)})" if (text := remark(effect)) else ""
        yield ["  ", state(state_word(effect), 10), f" {effect.change:<9}{what}", ("dim", aside)]
    if more := len(files[MAX_LISTED:]) + len(others[MAX_LISTED:]):
        yield [("dim", f"  … and {more:,} more; --json lists them all")]
    if caches:
        yield [("dim", f"  {folded_words(caches)}")]


def sentence_lines(sentences: Sequence[Sentence]) -> Iterator[Line]:
    styles = {"done": "cyan", "left": "yellow", "conflict": "red"}
    return ([(styles[one.tone], one_line(one.text))] for one in sentences[:MAX_LISTED])


def not_covered_lines(run: Run | None) -> list[Line]:
    return (
        [[("yellow", f"  Not covered: {one_line(', '.join(run.not_covered), 600)}")]] if run and run.not_covered else []
    )


def effect_diffs(status: Status) -> Iterator[Line]:
    origin_of = origins(status)
    for effect in status.effects:
        if effect.diff and not is_folded(effect):
            if how := origin_of.get(effect.id):
                yield [("dim", f"{one_line(effect.name)} {how}:")]
            yield from diff_lines(effect.diff)
            yield []


def _receipt_lines(status: Status) -> Iterator[Line]:
    for number, layer in enumerate(layers(status), 1):
        style = "green" if layer.state == "confirmed" else "red"
        yield [f"  {number} {layer.name + ':':<14}", (style, layer.text) if number <= 2 else layer.text]
    if receipt := status.receipt:
        yield from ([("red", f"  Still running: {one_line(survivor)}")] for survivor in receipt.survivors)
        yield from ([("dim", f"  {one_line(note)}")] for note in receipt.notes)


def _run_line(run: Run) -> Line:
    why = f": {run.cause.short}" if run.cause else ""
    if run.cause and run.cause.reason and run.state is not RunState.FAILED:
        why += f" ({one_line(run.cause.reason, 300)})"
    return ["Run ", state(run.state), why, ("dim", f"  [{usage_words(plain(run.usage))}]")]


def outcome_lines(status: Status, *, in_chat: bool = False) -> Iterator[Line]:
    """The run's state, its receipt and its effects."""
    if status.run:
        yield _run_line(status.run)
        yield from _receipt_lines(status)
        yield from effect_lines(status.effects)
        yield from not_covered_lines(status.run)
        yield from draft_lines(status, in_chat=in_chat) if status.left_draft else ()
    if status.note:
        yield [("yellow", one_line(for_chat(status.note, status.thread) if in_chat else status.note))]


def next_steps(status: Status, default: ApproveMode = ApproveMode.ASK) -> Iterator[Line]:
    """The exact commands that go on from here. A plan is carried out in the `default` mode."""
    steps = [step for action in next_actions(status) for step in _NEXT_COMMANDS[action]]
    if status.pending and status.pending.stale:
        steps = [step for step in steps if step[0] != "Later"]
    elif status.pending and sum(len(call.hunks) for call in status.pending.calls) > 1:
        steps.insert(1, ("In part", 'approve {request} --only {request}.1 --reason "…"'))
    if status.pending and offers_branch(status.pending):
        steps.insert(1, ("On a branch", "approve {request} --branch NAME"))
    if status.pending and status.pending.options:
        steps.insert(1, ("Pick", "answer {request} --option N"))
    if offers_plan(status):
        steps.append(("Carry out", f'run "{CARRY_OUT}" --thread {{thread}} --approve {default}'))
    if status.run and status.run.state.over and undelivered(status) and not status.owned:
        steps.append(("Start or edit what waits", "chat -c {thread}"))
    width = max((len(label) for label, _ in steps), default=0) + 2
    for label, template in steps:
        words = template.format(thread=shlex.quote(status.thread), request=status.pending and status.pending.id)
        yield [("dim", f"{label}:".ljust(width)), f"interlock {words}"]


def revert_lines(status: Status, *, in_chat: bool = False) -> Iterator[Line]:
    if status.run:
        yield [("dim", f"The effects of: {one_line(status.run.task, 100)}")]
    yield from effect_lines(status.effects)
    if revert := status.revert:
        remote = {effect.id for effect in status.effects if effect.change is EffectChange.REMOTE}
        if not revert.redo and set(revert.changed) - remote:
            yield [("dim", "Take this back: "), "/redo" if in_chat else command("redo", status.thread)]
        yield from sentence_lines(not_restored(revert))
        if revert.conflicts:
            yield [("red", conflict_words(revert))]
        if set(revert.conflicts) - remote and not revert.blocked:
            again = "`redo` can be repeated until it works." if revert.redo else None
            yield [("dim", again or "`undo` tries a conflict twice in all, and then moves on.")]
        left = revert.left.keys() - revert.harmless
        if any(effect.key in left and effect.revertible for effect in status.effects):
            yield [("dim", "To name one: "), command("review", status.thread, "--revert", "PATH")]
    if status.note:
        yield [("yellow", one_line(for_chat(status.note, status.thread) if in_chat else status.note))]


def call_line(call: Call) -> Line:
    job = "  (job)" if call.background and call.in_flight else ""
    return ["  ", ("dim", call.id), " ", state(call.state, 9), f" {one_line(call.title)}", ("dim", job)]


def message_lines(status: Status) -> list[Line]:
    """The messages that the model has not been given yet."""
    return [
        [("dim", f"Message {message.id} ({message.mode}), not yet delivered: "), one_line(message.text, 200)]
        for message in undelivered(status)
    ]


def status_lines(
    status: Status, *, jobs: Sequence[Call] = (), in_chat: bool = False, default: ApproveMode = ApproveMode.ASK
) -> Iterator[Line]:
    """`jobs` may be those of earlier runs. The chat already shows the answer and the pending request."""
    yield [("bold", f"Thread {one_line(status.thread)}"), ("dim", f"  in {one_line(status.workspace)}")]
    if run := status.run:
        yield [f"Task: {one_line(run.task, 300)}"]
        if status.calls[:-20]:
            yield [("dim", f"  … {len(status.calls) - 20:,} earlier calls")]
        yield from map(call_line, {call.id: call for call in (*status.calls[-20:], *jobs)}.values())
        if run.answer and not in_chat:
            yield [f"Answer: {run.answer}"]
    yield from outcome_lines(status, in_chat=in_chat)
    if status.cost_usd is not None:
        yield [("dim", f"Cost of the thread: {dollars(status.cost_usd)}")]
    if run and run.state is RunState.FAILED and run.cause and run.cause.reason:
        yield [("red", run.cause.reason)]
    yield from message_lines(status)
    for question in open_questions(status, blocking=in_chat):
        how = f"/answer {question.id} TEXT" if in_chat else f'interlock answer {question.id} "…"'
        yield [("yellow", "Open question: "), one_line(question.text, 300), ("dim", f"  {how}")]
    if not in_chat:
        yield from request_lines(status.pending) if status.pending else ()
        yield from next_steps(status, default)


def numbered_messages(status: Status) -> list[Line]:
    """The same for the chat, whose /queue takes these numbers."""
    return [
        [f"  {number}. {one_line(message.text, 200)}", ("dim", f"  ({message.mode})")]
        for number, message in enumerate(undelivered(status), 1)
    ]


def thread_lines(status: Status, width: int, *, with_workspace: bool) -> Iterator[Line]:
    yield [
        ("bold", one_line(status.thread).ljust(width + 2)),
        state(status.run.state if status.run else "new", 9),
        ("dim", f"  {when(status.updated_at)}  "),
        one_line(status.title or "", 60),
        ("yellow", f"  (waits for {status.pending.kind} {status.pending.id})" if status.pending else ""),
        ("dim", f"  {one_line(status.host)}:{one_line(status.workspace)}" if with_workspace else ""),
    ]
    if summary := status.draft and status.draft.summary:
        styles = ("none", {"passed": "green", "failed": "red"}.get(summary.check, "dim"), "red", "yellow")
        parts = zip(styles, summary_words(summary), strict=True)
        yield [" " * width, *((style, f"  {one_line(words)}") for style, words in parts if words)]
