"""Groups a reply's calls into the next stage, and decides whether a person must see it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...domain.causes import Cause, CauseCode
from ...domain.errors import AbortedError, CallError, StoreError
from ...domain.masks import MASK
from ...domain.names import quoted
from ...domain.records import MAIN, Call, Check, Run
from ...domain.secrets import holds_secrets, is_judged_by_content
from ...domain.states import Action, ApproveMode, CallState, Confinement, RequestKind
from ...domain.steps import Facts
from ...domain.tasks import in_thread
from ...domain.text import some_of
from ...effects import edits
from ...ledger import calls, changes, drafts, fences, inbox, requests, runs
from ...ledger.changes import Proposal
from ...tools.builtin import BUILTIN, EditFile, JobInput, ReadFile, Shell, Tool, WriteFile
from ...tools.external import External
from ...tools.gate import Allow, Ask, Deny, Policy
from ...tools.policy import asks
from ...tools.prefix_limits import secrets_among
from ...tools.results import bounded
from ...tools.rules import DenyRules, Rules
from ...workspace.disk import observe
from ...workspace.paths import Bounds
from ...workspace.previews import Previewer
from ...workspace.text import text_of
from .. import endings, masking
from ..context import Context
from ..shell import access, jobs
from . import buffers, gating, overwrites

_GROUPED = (Action.READ, Action.WRITE)
_EDITS = {tool.name for tool in BUILTIN if tool.action is Action.WRITE}
_INSISTING = 3
_NEVER_REPLACED = "This file holds the user's secrets, so a draft never replaces or deletes it."


@dataclass
class Stage:
    action: Action = Action.READ
    calls: list[Call] = field(default_factory=list[Call])
    asks: bool = False
    proposals: dict[str, tuple[Proposal, str]] = field(default_factory=dict[str, tuple[Proposal, str]])
    """Each edit's changes, and their diff."""
    closed: dict[str, tuple[CallState, str]] = field(default_factory=dict[str, tuple[CallState, str]])
    """The calls that fail or are skipped, each with its result."""
    notes: dict[str, str] = field(default_factory=dict[str, str])
    """What a person should know about a call before deciding."""
    denied: Cause | None = None
    confinement: Confinement | None = None
    """That of the mode. It is stored with the calls, since the mode may change before they start."""
    checks: Sequence[Check] = ()
    hidden: Sequence[str] = ()
    needs: Sequence[str] = ()
    """What approving its command grants. Only a person can."""
    after_answer: bool = False
    """It is a draft that the model has answered about, so it is shown even if it was just rejected."""


async def propose(ctx: Context, facts: Facts) -> Stage:
    """Neighbouring reads are one stage, and so are neighbouring edits. A call that cannot work joins none.

    After an edit that went wrong, the later stages of the same reply may change nothing.
    """
    run, waiting = facts.run, facts.unanswered
    stopped = partial(ctx.thread.stopped, facts.agent)
    bounds, mode = ctx.view(run), ctx.approve_mode(run)
    toolbox = await ctx.thread.run_cancellable(stopped, ctx.toolbox(run, facts.agent, mode))
    rules, previewer, stage = Rules(ctx.settings.home, bounds.root), Previewer(bounds, ctx.recorder.blobs), Stage()
    failed_edits = [(call, call.state) for call in calls.failed_in_same_reply(ctx.db, waiting[0]) if _is_edit(call)]
    earlier_results = {call.id: calls.result(ctx.db, call.id) for call, _ in failed_edits}
    edits_go_on = not failed_edits
    staged_edits: list[overwrites.Edit] = []

    def add(call: Call, tool: Tool | External) -> bool:
        nonlocal edits_go_on
        action = tool.action if isinstance(tool, Tool) else Action.REMOTE
        if stage.calls and (action is not stage.action or action not in _GROUPED):
            return False
        if failed_edits and _changes_something(tool) and not (edits_go_on and action is Action.WRITE):
            edit, state = failed_edits[0]
            why = f"An earlier edit of this reply ({edit.title}) ended as {state}, and this call may depend on it."
            stage.closed[call.id] = CallState.SKIPPED, f"Never started. {why} Put that right, then send this again."
            edits_go_on = False
            return True
        if isinstance(tool, Shell | JobInput) and not stage.calls and (denied := denial(ctx, run, tool)):
            stage.calls, stage.denied = [call], denied
            return False
        asking = asks(tool, mode, bounds, rules.allows)
        in_draft = mode is ApproveMode.DRAFT and isinstance(tool, Tool)
        escalates = isinstance(tool, Shell) and bool(tool.escalate or (in_draft and ctx.support(run).draft))
        drafted = in_draft and action in (Action.WRITE, Action.SHELL) and not escalates
        asking = escalates or (asking and not drafted)
        if stage.calls and action is Action.READ and asking != stage.asks:
            return False
        if action is Action.READ and asking:
            inside = (bounds.root / (call.args.get("path") or ".")).resolve().is_relative_to(bounds.root)
            why = "This file may hold secrets" if inside else "This is outside the workspace"
            stage.notes[call.id] = f"{why}. What is read would be sent to the model."
        elif isinstance(tool, JobInput):
            asking = not jobs.find(ctx.thread, tool.job).drafted and asking
        elif escalates and stage.closed:
            return False  # those are saved first, so that a draft's approval finds this call in front
        elif escalates and (in_draft or facts.thread.options.sandbox):
            stage.notes[call.id] = "Approving runs this for real: on your own files, and outside any sandbox."
        elif isinstance(tool, Tool) and action is Action.WRITE:
            _keep_secrets(ctx, run, bounds, tool)
            preview = edits.preview(previewer, tool)
            stage.proposals[call.id] = Proposal(preview.changes, preview.summary), preview.diff
            guarded = isinstance(tool, WriteFile) and mode is ApproveMode.EDITS
            if guarded and (why := overwrites.warning(ctx, bounds, call, preview.changes[-1], staged_edits)):
                stage.notes[call.id], asking = why, True
            if drafted and _is_hidden(ctx, run, bounds, preview.changes[-1].path):
                if not isinstance(tool, EditFile):
                    del stage.proposals[call.id]
                    raise CallError(f"{_NEVER_REPLACED} Use edit_file, or a command with `escalate`.")
                stage.notes[call.id] = (
                    "This file may hold secrets. Once it is edited, the draft's commands can read it."
                )
                asking = True
            staged_edits.append((call.tool, preview.changes[-1]))
        if isinstance(tool, Shell) and asking and (warning := _secrets_warning(tool, bounds)):
            _add_note(stage, call.id, warning)
        if _went_stale(call) and call.id in stage.proposals:
            asking = True
            _add_note(stage, call.id, _previewed_again(ctx, call, stage))
        if call.cleared:  # it was approved, and is staged again because a person edited it or its neighbour
            asking = not _is_as_approved(ctx, call, stage)
        plans = isinstance(tool, Shell) and mode is ApproveMode.PLAN
        confinement = Confinement.DRAFT if drafted else Confinement.READ_ONLY if plans else None
        confined = confinement or (Confinement.SANDBOX if facts.thread.options.sandbox and not escalates else None)
        if (
            isinstance(tool, Shell)
            and tool.needs
            and confined
            and (wanted := access.missing(ctx, run, tool.needs, confined))
        ):
            stage.needs, asking = [*map(str, wanted)], True
            _add_note(stage, call.id, access.note(wanted, confined))
        stage.action, stage.asks, stage.confinement = action, stage.asks or asking, confinement
        stage.calls.append(call)
        return True

    def group(unwanted: Callable[[], bool]) -> Stage:
        for call in waiting:
            if unwanted():
                raise AbortedError
            if _is_edit(call) and stage.calls and stage.action is not Action.WRITE:
                break  # even one that cannot work belongs to the stage of its neighbouring edits
            try:
                if not add(call, toolbox.parse(call)):
                    break
            except (CallError, StoreError, OSError) as error:
                stage.closed[call.id] = CallState.FAILED, str(error)
                if _went_stale(call):
                    stage.closed[call.id] = CallState.STALE, f"A file changed after the preview. {error}"
                if _is_edit(call):
                    failed_edits.append((call, stage.closed[call.id][0]))
            if stage.calls and stage.action not in _GROUPED:
                break
        if stage.asks:
            made = {call: proposal.changes for call, (proposal, _) in stage.proposals.items()}
            for call, warning in edits.syntax_warnings(made, ctx.recorder.blobs).items():
                _add_note(stage, call, warning)
            for call, state in failed_edits if stage.proposals else ():
                why = stage.closed[call.id][1] if call.id in stage.closed else earlier_results[call.id]
                told = f"A neighbouring edit, {call.title}, ended as {state} and is not part of this: {why}"
                _add_note(stage, stage.calls[0].id, told.partition("\n")[0][:600])
        return stage

    return await ctx.thread.run_cancellable(stopped, in_thread(group))


def denial(ctx: Context, run: Run, tool: Shell | JobInput) -> Cause | None:
    """Input for a job counts too, since the job may be a shell."""
    rules = DenyRules(ctx.settings.home, ctx.bounds(run).root)
    why = rules.refusal(tool.command if isinstance(tool, Shell) else tool.text)
    return Cause.of(CauseCode.DENIED_BY_RULE, why) if why else None


def _secrets_warning(tool: Shell, bounds: Bounds) -> str | None:
    named = secrets_among(re.split(r"[\s;&|<>()'\"`]+", tool.command), bounds)
    return f"{some_of(named, 5)} may hold secrets. What the command prints is sent to the model." if named else None


def _is_hidden(ctx: Context, run: Run, bounds: Bounds, path: str) -> bool:
    """Whether the draft's commands cannot see this file of the user's."""
    if not (ctx.settings.hide or holds_secrets(path) or is_judged_by_content(path)) or bounds.side(path) != bounds.root:
        return False
    return not {*ctx.sandbox(run).secret_files()}.isdisjoint([bounds.root / path, *(bounds.root / path).parents])


def _add_note(stage: Stage, call: str, note: str) -> None:
    stage.notes[call] = f"{stage.notes.get(call, '')}\n{note}".strip()


def _went_stale(call: Call) -> bool:
    """It was put to a person, and its request was withdrawn so that it is previewed again."""
    return call.request is not None and not call.cleared


def _previewed_again(ctx: Context, call: Call, stage: Stage) -> str:
    old, new = changes.proposal(ctx.db, call.id), stage.proposals[call.id][0].changes[-1]
    if old is None or old.changes[-1].before == new.before:
        return ""
    loses = "" if call.tool == EditFile.name else " This replaces all of it, that change included."
    return f"Previewed again, because {quoted(new.path)} changed after the first preview.{loses}"


def _is_as_approved(ctx: Context, call: Call, stage: Stage) -> bool:
    """False if its file has changed since the person saw it, or if an edited neighbour has changed what it does."""
    if (old := changes.proposal(ctx.db, call.id)) is None or call.id not in stage.proposals:
        return True
    (new, diff), path = stage.proposals[call.id], old.changes[-1].path
    if call.edited:
        first = [one for one, (its, _) in stage.proposals.items() if its.changes[-1].path == path][:1] == [call.id]
        return not first or new.changes[-1].before == old.changes[-1].before
    return edits.changed_lines(ctx.settings.masked(diff, "[hidden]")) == edits.changed_lines(call.diff or "")


def _is_edit(call: Call) -> bool:
    return call.tool in _EDITS or call.action is Action.WRITE


def _changes_something(tool: Tool | External) -> bool:
    if isinstance(tool, Tool):
        return isinstance(tool, JobInput) or tool.action in (Action.WRITE, Action.SHELL, Action.DELEGATE)
    return not tool.reads_only


def _keep_secrets(ctx: Context, run: Run, bounds: Bounds, tool: Tool) -> None:
    """Refuses an edit that would write the mask that the model read in place of a secret, over that or in a copy."""
    if not isinstance(tool, WriteFile | EditFile):
        return
    old, new = (tool.old, tool.new) if isinstance(tool, EditFile) else (None, tool.content)
    if MASK not in new and MASK not in (old or ""):
        return
    ctx.secrets.look(ctx, run, bounds.layer, lambda: False)
    real = bounds.resolve(tool.path, write=True)
    text = text_of(observe(bounds.side(real), real, ctx.recorder.blobs), ctx.recorder.blobs)
    replaced = text if old is None else old
    adds_mask = new.count(MASK) > replaced.count(MASK) or replaced.count(MASK) > text.count(MASK)
    if adds_mask and ctx.thread.masked(text) != text:
        raise CallError(f"{MASK} stands for a value that is hidden from you. Use edit_file, and leave that line alone.")
    if MASK in new and MASK not in text and masking.may_copy_a_mask(ctx, run):
        raise CallError(
            f"{MASK} stands for a value that is hidden from you, so this would not write that value. Leave it for "
            "the user to fill in. If you mean that very text, write it with a command."
        )


async def save(ctx: Context, facts: Facts, stage: Stage) -> None:
    """Records the stage, with a request if it asks. Fails the run if the model insists on a rejected proposal."""
    if ctx.policy and stage.calls and not stage.denied:
        await _apply_policy(ctx, ctx.policy, stage)
    if ctx.buffers and stage.calls and not stage.denied:
        await _check_buffers(ctx, ctx.buffers, facts, stage)
    if stage.asks and stage.action is Action.SHELL and not (stage.confinement or stage.denied):
        looking = ctx.recorder.unsaved_warning(facts.run.workspace)
        if warning := await ctx.thread.run_cancellable(partial(ctx.thread.stopped, facts.agent), looking):
            _add_note(stage, stage.calls[0].id, warning)
    if _record(ctx, facts.run, stage) >= _INSISTING:
        await endings.fail(ctx, facts.run.id, facts.agent, CauseCode.REPEATED_REJECTION)


async def _check_buffers(ctx: Context, editor: buffers.Buffers, facts: Facts, stage: Stage) -> None:
    """A change to a file with unsaved changes asks in any mode. The model is told of those in what it works on."""
    written = [one.path for proposal, _ in stage.proposals.values() for one in proposal.changes if one.before]
    read = [call.args["path"] for call in stage.calls if call.tool == ReadFile.name and not stage.asks]
    looking = editor.unsaved(ctx.bounds(facts.run), [*written, *read])
    unsaved = await ctx.thread.run_cancellable(partial(ctx.thread.stopped, facts.agent), looking)
    for path, diff in unsaved.items():
        if written and stage.confinement is None and not all(call.cleared for call in stage.calls):
            stage.asks = True
            _add_note(stage, stage.calls[0].id, buffers.warning(path))
        if told := editor.notice(facts.run.id, facts.agent, path, diff):
            with ctx.thread.write() as tx:
                inbox.notify(tx, ctx.settings.masked(told), run=facts.run.id, agent=facts.agent)


async def _apply_policy(ctx: Context, policy: Policy, stage: Stage) -> None:
    first = stage.calls[0]
    asking = gating.consult(ctx, policy, stage.calls, stage.proposals, asks=stage.asks)
    match await ctx.thread.run_cancellable(lambda: ctx.thread.stopped(first.agent), asking):
        case Allow():
            stage.asks = bool(stage.needs)
        case Ask(reason=reason) if not all(call.cleared for call in stage.calls):
            stage.asks = True
            if reason:
                _add_note(stage, first.id, reason)
        case Deny(reason=reason):
            stage.denied = Cause.of(CauseCode.DENIED_BY_POLICY, ctx.settings.masked(bounded(str(reason), 20_000)))
        case _:
            pass


def _record(ctx: Context, run: Run, stage: Stage) -> int:
    """Returns how often in a row this proposal has now been rejected."""
    agent = stage.calls[0].agent if stage.calls else MAIN
    with ctx.thread.write() as tx:
        # A request that is opened after a cancel would never be withdrawn. A call that is only staged meets the fence.
        if (stage.asks or stage.closed or stage.denied) and not fences.is_live(
            tx.db, run.id, agent, ctx.thread.generation
        ):
            return 0
        for call, (state, why) in stage.closed.items():
            calls.close(tx, call, state, ctx.settings.masked(why))
        if not stage.calls:
            return 0
        if stage.denied:
            requests.reject_calls(tx, stage.calls, f"It was not carried out. {stage.denied.for_model()}", stage.denied)
            return 0
        for call, (proposal, diff) in stage.proposals.items():
            changes.propose(tx, call, proposal, ctx.settings.masked(diff, "[hidden]"))
        ids, request = [call.id for call in stage.calls], None
        for call, note in stage.notes.items():
            calls.set_note(tx, call, ctx.settings.masked(note))
        if stage.asks:
            fingerprint = requests.fingerprint(stage.calls)
            if not stage.after_answer and runs.just_rejected(tx.db, run.id, fingerprint):
                cause = Cause.of(CauseCode.REJECTED_BY_USER)
                warning = "The user has just rejected this very proposal, so it was not shown again. Do something else"
                requests.reject_calls(
                    tx, stage.calls, f"{warning}, or ask them: sending it once more ends the run.", cause
                )
                return runs.count_rejection(tx, run.id, fingerprint)
            request = requests.add(
                tx, run.id, RequestKind.APPROVAL, agent=agent, about=ids, checks=stage.checks, hidden=stage.hidden
            )
        if stage.confinement is Confinement.DRAFT:
            drafts.open_one(tx)
        calls.stage(tx, ids, stage.action, request=request, confinement=stage.confinement, needs=stage.needs)
    return 0
