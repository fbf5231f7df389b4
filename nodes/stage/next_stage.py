"""Groups a reply's calls into the next stage, and decides whether a person must see it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...domain import patches
from ...domain.causes import Cause
from ...domain.checks import Check
from ...domain.comments import Comment
from ...domain.errors import AbortedError, CallError, StoreError
from ...domain.files import Change, Entry
from ...domain.masks import MASK
from ...domain.names import quoted
from ...domain.records import EDIT_TOOLS, Call, Revision, Run
from ...domain.secrets import holds_secrets, is_judged_by_content
from ...domain.states import Action, ApproveMode, CallState, Confinement
from ...domain.steps import Facts
from ...domain.tasks import in_thread
from ...domain.text import some_of
from ...effects import edits
from ...ledger import calls, changes
from ...ledger.changes import Proposal
from ...tools.builtin import ApplyPatch, EditFile, JobInput, Shell, Tool, WriteFile
from ...tools.external import External
from ...tools.policy import asks, refuse_in_plan
from ...tools.prefix_limits import secrets_among
from ...tools.rules import Rules
from ...tools.toolbox import Toolbox
from ...workspace.disk import observe
from ...workspace.paths import Bounds
from ...workspace.previews import Preview, Previewer
from ...workspace.text import text_of
from .. import known_secrets
from ..context import Context
from ..shell import access, jobs
from . import overwrites

_GROUPED = (Action.READ, Action.WRITE)
_CONFINEMENTS = {ApproveMode.DRAFT: Confinement.DRAFT, ApproveMode.PLAN: Confinement.READ_ONLY}
_NEVER_REPLACED = "holds the user's secrets, so a draft never replaces or deletes it."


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
    answer: str | None = None
    needs: Sequence[str] = ()
    """What approving its command grants. Only a person can."""
    since: Revision | None = None
    comments: tuple[Comment, ...] = ()
    """Those that a withdrawn request left unsent."""
    after_answer: bool = False
    """It is a draft that the model has answered about, so it is shown even if it was just rejected."""

    def note(self, call: str, text: str) -> None:
        self.notes[call] = f"{self.notes.get(call, '')}\n{text}".strip()


async def propose(ctx: Context, facts: Facts) -> Stage:
    """Neighbouring reads are one stage, and so are neighbouring edits. A call that cannot work joins none.

    After an edit that went wrong, the later stages of the same reply may change nothing.
    """
    stopped, mode = partial(ctx.thread.stopped, facts.agent), ctx.approve_mode(facts.run)
    toolbox = await ctx.thread.run_cancellable(stopped, ctx.toolbox(facts.run, facts.agent))
    return await ctx.thread.run_cancellable(stopped, in_thread(_Grouping(ctx, facts, mode, toolbox).run))


class _Grouping:
    def __init__(self, ctx: Context, facts: Facts, mode: ApproveMode, toolbox: Toolbox) -> None:
        self._ctx, self._facts, self._mode, self._toolbox = ctx, facts, mode, toolbox
        self._bounds, self._stage = ctx.view(facts.run), Stage()
        self._previewer = Previewer(self._bounds, ctx.recorder.blobs)
        self._edits: list[overwrites.Edit] = []
        failed = filter(_is_edit, calls.failed_in_same_reply(ctx.db, facts.unanswered[0]))
        self._failed_edits = [(call, call.state, calls.result(ctx.db, call.id)) for call in failed]
        self._edits_go_on = not self._failed_edits

    def run(self, unwanted: Callable[[], bool]) -> Stage:
        """Blocks."""
        stage = self._stage
        for call in self._facts.unanswered:
            if unwanted():
                raise AbortedError
            if _is_edit(call) and stage.calls and stage.action is not Action.WRITE:
                break  # even one that cannot work belongs to the stage of its neighbouring edits
            try:
                if not self._add(call, self._toolbox.parse(call)):
                    break
            except (CallError, StoreError, OSError) as error:
                stale = CallState.STALE, f"A file changed after the preview. {error}"
                stage.closed[call.id] = stale if _went_stale(call) else (CallState.FAILED, str(error))
                if _is_edit(call):
                    self._failed_edits.append((call, *stage.closed[call.id]))
            if stage.calls and stage.action not in _GROUPED:
                break
        if stage.asks and stage.proposals:
            self._warn_of_edits()
        return stage

    def _add(self, call: Call, tool: Tool | External) -> bool:
        """False if the stage ends here."""
        stage, action = self._stage, tool.action if isinstance(tool, Tool) else Action.REMOTE
        if stage.calls and (action is not stage.action or action not in _GROUPED):
            return False
        if self._mode is ApproveMode.PLAN:
            refuse_in_plan(tool, lambda: self._ctx.support(self._facts.run).sandbox is None)
        if self._failed_edits and _changes_something(tool) and not (self._edits_go_on and action is Action.WRITE):
            edit, state, _ = self._failed_edits[0]
            why = f"An earlier edit of this reply ({edit.title}) ended as {state}, and this call may depend on it."
            stage.closed[call.id] = CallState.SKIPPED, f"Never started. {why} Put that right, then send this again."
            self._edits_go_on = False
            return True
        if isinstance(tool, Shell | JobInput | ApplyPatch) and (
            denied := access.denial(self._ctx, self._facts.run, tool)
        ):
            if not stage.calls:  # or else it is a stage of its own, after the edits before it
                stage.calls, stage.denied = [call], denied
            return False
        asking = asks(tool, self._mode, self._bounds, Rules(self._ctx.settings.home, self._bounds.root).allows)
        if isinstance(tool, Shell):
            return self._add_command(call, tool, asking=asking)
        if action is Action.READ:
            if stage.calls and asking != stage.asks:
                return False
            if asking:
                stage.note(call.id, _why_a_read_asks(call, self._bounds))
        elif isinstance(tool, JobInput):
            asking = not jobs.find(self._ctx.thread, tool.job).drafted and asking
        elif isinstance(tool, Tool) and action is Action.WRITE:
            asking = self._preview(call, tool, asking=asking)
        if call.cleared:  # it was approved, and is staged again because a person edited it or its neighbour
            asking = not _is_as_approved(self._ctx, call, stage)
        stage.action, stage.asks = action, stage.asks or asking
        stage.calls.append(call)
        return True

    def _add_command(self, call: Call, tool: Shell, *, asking: bool) -> bool:
        ctx, run, stage, sandbox = self._ctx, self._facts.run, self._stage, self._facts.thread.options.sandbox
        confinement = _CONFINEMENTS.get(self._mode)
        if tool.escalate or (confinement is Confinement.DRAFT and ctx.support(run).draft):
            if stage.closed:
                return False  # those are saved first, so that a draft's approval finds this call in front
            if confinement or sandbox:
                stage.note(call.id, "Approving runs this for real: on your own files, and outside any sandbox.")
            confinement, sandbox, asking = None, False, True
        asking = asking and confinement is not Confinement.DRAFT
        if asking and (warning := _secrets_warning(tool, self._bounds)):
            stage.note(call.id, warning)
        confined = confinement or (Confinement.SANDBOX if sandbox else None)
        if tool.needs and confined and (wanted := access.missing(ctx, run, tool.needs, confined)):
            stage.needs = [*map(str, wanted)]
            stage.note(call.id, access.note(wanted, confined))
        stage.action, stage.calls, stage.confinement = Action.SHELL, [call], confinement
        stage.asks = (asking and not call.cleared) or bool(stage.needs)
        return True

    def _preview(self, call: Call, tool: Tool, *, asking: bool) -> bool:
        """Adds an edit's proposal. Returns whether it asks."""
        ctx, run, stage, drafted = self._ctx, self._facts.run, self._stage, self._mode is ApproveMode.DRAFT
        for texts in _texts_written(tool):
            _keep_secrets(ctx, run, self._bounds, *texts)
        preview = edits.preview(self._previewer, tool)
        for path, digest in calls.versions(ctx.db, call.id).items() if call.edited else ():
            preview = self._previewer.amended(
                preview, path, ctx.recorder.blobs.get(digest).decode(errors="surrogateescape")
            )
        warnings = [self._why_it_asks(call, one, is_whole=one.path in preview.replaces) for one in preview.files]
        stage.proposals[call.id] = Proposal(preview.changes, preview.summary), preview.diff
        stage.confinement = Confinement.DRAFT if drafted else None
        self._edits += [(one.path in preview.replaces, one) for one in preview.files]
        for warning in filter(None, warnings):
            stage.note(call.id, warning)
        if _went_stale(call):
            stage.note(call.id, _previewed_again(ctx, call, preview))
        return any(warnings) or _went_stale(call) or (asking and not drafted)

    def _why_it_asks(self, call: Call, change: Change, *, is_whole: bool) -> str | None:
        """For one file of an edit, in a mode where edits run unasked."""
        if self._mode is ApproveMode.DRAFT and _is_hidden(self._ctx, self._facts.run, self._bounds, change.path):
            name = quoted(change.path)
            if is_whole:
                raise CallError(f"{name} {_NEVER_REPLACED} Use edit_file, or a command with `escalate`.")
            return f"{name} may hold secrets. Once it is edited, the draft's commands can read it."
        if is_whole and self._mode is ApproveMode.EDITS:
            return overwrites.warning(self._ctx, self._bounds, call, change, self._edits)
        return None

    def _warn_of_edits(self) -> None:
        stage = self._stage
        made = {call: proposal.changes for call, (proposal, _) in stage.proposals.items()}
        for call, warning in edits.syntax_warnings(made, self._ctx.recorder.blobs).items():
            stage.note(call, warning)
        for call, state, why in self._failed_edits:
            told = f"A neighbouring edit, {call.title}, ended as {state} and is not part of this: {why}"
            stage.note(stage.calls[0].id, told.partition("\n")[0][:600])


def _why_a_read_asks(call: Call, bounds: Bounds) -> str:
    inside = (bounds.root / (call.args.get("path") or ".")).resolve().is_relative_to(bounds.root)
    why = "This file may hold secrets" if inside else "This is outside the workspace"
    return f"{why}. What is read would be sent to the model."


def _secrets_warning(tool: Shell, bounds: Bounds) -> str | None:
    named = secrets_among(re.split(r"[\s;&|<>()'\"`]+", tool.command), bounds)
    return f"{some_of(named, 5)} may hold secrets. What the command prints is sent to the model." if named else None


def _is_hidden(ctx: Context, run: Run, bounds: Bounds, path: str) -> bool:
    """Whether the draft's commands cannot see this file of the user's."""
    if not (ctx.settings.hide or holds_secrets(path) or is_judged_by_content(path)) or bounds.side(path) != bounds.root:
        return False
    return not {*ctx.sandbox(run).secret_files()}.isdisjoint([bounds.root / path, *(bounds.root / path).parents])


def _went_stale(call: Call) -> bool:
    """It was put to a person, and its request was withdrawn so that it is previewed again."""
    return call.request is not None and not call.cleared


def _previewed_again(ctx: Context, call: Call, new: Preview) -> str:
    old = changes.proposal(ctx.db, call.id)
    seen = {one.path: one.before for one in old.changes} if old else {}
    if not (changed := [one.path for one in new.files if seen.get(one.path, one.before) != one.before]):
        return ""
    loses = "" if new.replaces.isdisjoint(changed) else " This replaces all of it, that change included."
    return f"Previewed again, because {some_of([*map(quoted, changed)], 5)} changed after the first preview.{loses}"


def _is_as_approved(ctx: Context, call: Call, stage: Stage) -> bool:
    """False if its file has changed since the person saw it, or if an edited neighbour has changed what it does."""
    if (old := changes.proposal(ctx.db, call.id)) is None or call.id not in stage.proposals:
        return True
    if call.edited:
        shown = _first_found(filter(None, (changes.proposal(ctx.db, one) for one in stage.proposals)))
        now = _first_found(proposal for proposal, _ in stage.proposals.values())
        return all(now.get(one.path, shown[one.path]) == shown[one.path] for one in old.changes if not one.folder_only)
    diff = stage.proposals[call.id][1]
    return edits.changed_lines(ctx.settings.masked(diff, "[hidden]")) == edits.changed_lines(call.diff or "")


def _first_found(proposals: Iterable[Proposal]) -> dict[str, Entry | None]:
    """What each path holds before the first of these edits."""
    return {one.path: one.before for one in reversed([one for proposal in proposals for one in proposal.changes])}


def _is_edit(call: Call) -> bool:
    return call.tool in EDIT_TOOLS or call.action is Action.WRITE


def _changes_something(tool: Tool | External) -> bool:
    if isinstance(tool, Tool):
        return isinstance(tool, JobInput) or tool.action in (Action.WRITE, Action.SHELL, Action.DELEGATE)
    return not tool.reads_only


def _texts_written(tool: Tool) -> Iterator[tuple[str, str | None, str]]:
    """Each path, with the text that an edit replaces there (None for all of it) and the text that it writes."""
    if isinstance(tool, EditFile):
        yield tool.path, tool.old, tool.new
    elif isinstance(tool, WriteFile):
        yield tool.path, None, tool.content
    elif isinstance(tool, ApplyPatch) and MASK in tool.input:
        for section in patches.parse(tool.input):
            if section.verb is patches.Verb.ADD:
                yield section.path, None, section.content
            yield from ((section.path, "\n".join(one.old), "\n".join(one.new)) for one in section.passages)


def _keep_secrets(ctx: Context, run: Run, bounds: Bounds, path: str, old: str | None, new: str) -> None:
    """Refuses an edit that would write the mask that the model read in place of a secret, over that or in a copy."""
    if MASK not in new and MASK not in (old or ""):
        return
    ctx.secrets.look(ctx, run, bounds.layer, lambda: False)
    real = bounds.resolve(path, write=True)
    text = text_of(observe(bounds.side(real), real, ctx.recorder.blobs), ctx.recorder.blobs)
    replaced = text if old is None else old
    adds_mask = new.count(MASK) > replaced.count(MASK) or replaced.count(MASK) > text.count(MASK)
    if adds_mask and ctx.thread.masked(text) != text:
        raise CallError(f"{MASK} stands for a value that is hidden from you. Use edit_file, and leave that line alone.")
    if MASK in new and MASK not in text and known_secrets.may_copy_a_mask(ctx, run):
        raise CallError(
            f"{MASK} stands for a value that is hidden from you, so this would not write that value. Leave it for "
            "the user to fill in. If you mean that very text, write it with a command."
        )
