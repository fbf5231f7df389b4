"""Runs the project's required check before a draft is shown, and again before a choice of its hunks is written.

The check is a shell call that stands in front of the offer. Once it has ended, the offer is staged again.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...domain.checks import Check, Doubt
from ...domain.errors import UsageError
from ...domain.records import APPLY_DRAFT, Call, Request, Run
from ...domain.states import Action, Confinement
from ...domain.tasks import start_thread
from ...effects.draft import evidence
from ...effects.draft.drafts import Draft
from ...effects.draft.underlay import Underlay, underlay_of
from ...ledger import calls, changes, drafts, requests
from ...tools import command_kinds
from ...tools.builtin import Shell
from ...tools.required_check import RequiredCheck
from ..context import Context
from ..shell import access
from ..stage.next_stage import Stage

MAX_HAND_BACKS = 3
_MAX_TRIES = 2
"""For one offer. The check starts again if files have changed while it ran."""


def _command_of(ctx: Context, run: Run, offer: Call) -> str | None:
    """If the setting is damaged, a check that has run for this offer still holds."""
    try:
        return RequiredCheck(ctx.settings, run.workspace).read()
    except UsageError as error:
        ctx.thread.say(str(error))
        return next((call.args["command"] for call in reversed(drafts.checks_for(ctx.db, offer))), None)


def stage_of(ctx: Context, run: Run, call: Call) -> Stage:
    """The user chose this command, so nobody is asked. Deny rules and the policy hold for it as for any other."""
    denied = access.denial(ctx, run, Shell(**call.args))
    return Stage(Action.SHELL, [call], confinement=Confinement.DRAFT, denied=denied)


def _start(ctx: Context, run: Run, offer: Call, command: str, args: dict[str, object]) -> Stage:
    with ctx.thread.write() as tx:
        if not ctx.thread.fresh_facts(offer.agent).call(offer.id):  # a stop has closed it
            return Stage()
        drafts.describe_offer(tx, offer.id, {**offer.args, **args})
        call = drafts.add_check(tx, offer, command, ctx.settings.check_timeout_s)
    return stage_of(ctx, run, call)


def _latest(ctx: Context, draft: Draft, offer: Call, below: Underlay) -> Check | None:
    if not (started := drafts.checks_for(ctx.db, offer)):
        return None
    if (ran := evidence.recorded(draft.folder).get((call := started[-1]).id)) is None:
        evidence.add(draft.folder, call.id, ran := evidence.Ran(None))  # it never started
    return evidence.check_of(ctx.db, call, ran, offer.cleared or draft.state.is_as_at(ran.version), below)


def start_if_due(
    ctx: Context, run: Run, offer: Call, draft: Draft, below: Underlay, merged: Sequence[str]
) -> Stage | None:
    """None if the draft can be judged now. The offer keeps `merged` until it is shown."""
    latest, command = _latest(ctx, draft, offer, below), _command_of(ctx, run, offer)
    outdated = latest and latest.doubt in (Doubt.DRAFT_CHANGED, Doubt.WORKSPACE_CHANGED)
    again = outdated and len(drafts.checks_for(ctx.db, offer)) < _MAX_TRIES
    if command and (latest is None or again or latest.command != command):
        return _start(ctx, run, offer, command, {"merged": list(merged)})
    return None


def failure_for_model(ctx: Context, offer: Call, checks: Sequence[Check]) -> str | None:
    """What the model is told if this offer's check has failed, unless it is now the person's turn."""
    latest = [call.id for call in drafts.checks_for(ctx.db, offer)[-1:]]
    check = next((one for one in checks if one.call in latest and one.failed), None)
    if not (check and check.call) or (count := drafts.handed_back(ctx.db, offer.run)) >= MAX_HAND_BACKS:
        return None
    return (
        f"The project's required check failed on your draft, so the user has not been asked yet. Fix the cause without "
        f"weakening the check, and answer again; it then runs again. If you cannot, say why. (Failure {count + 1}; "
        f"after {MAX_HAND_BACKS}, the user sees the draft as it is.)\n"
        f"$ {check.command}\n{calls.result(ctx.db, check.call)}"
    )


def suggestion(ctx: Context, run: Run, checks: Sequence[Check]) -> str | None:
    """A test command that the model has passed, the first time that a repository without a check sees one."""
    passed = (one.command for one in reversed(checks) if one.exit_status == 0)
    command = next(filter(None, map(command_kinds.test_command, passed)), None)
    return command if command and RequiredCheck(ctx.settings, run.workspace).take_offer() else None


def holds_back(ctx: Context, run: Run, call: Call, request: Request) -> bool:
    """True if this choice of a draft's hunks has to be checked first. It then goes back to `stage`."""
    if call.tool != APPLY_DRAFT or call.args.get("checked") == request.id or not _command_of(ctx, run, call):
        return False
    with ctx.thread.write() as tx:
        drafts.set_staged(tx, call.id, staged=False)
    return True


def commit_choice(ctx: Context, request: Request, call: str) -> Sequence[Call]:
    """The stage that puts a choice on its branch, once no check holds it back. Empty if a stop has closed it."""
    with ctx.thread.write() as tx:
        if not changes.proposal(tx.db, call):
            return []
        offer = calls.get(tx.db, call)
        landing, ran = offer.args["to_commit"], drafts.checks_for(tx.db, offer)[-1:]
        passed = offer.args.get("checked") == request.id and any(one.exit_status == 0 for one in ran)
        unchecked = ["No check has run on this choice of hunks."] if request.checks and not passed else []
        drafts.propose_commit(tx, offer, {**landing, "notes": [*landing["notes"], *unchecked]})
    return [calls.get(ctx.db, call)]


async def stage_choice(ctx: Context, run: Run, offer: Call, draft: Draft) -> Stage:
    """Starts the check of a choice. After it, lets the choice be written, or shows it again unless it passed."""
    assert offer.request
    below, command = await start_thread(partial(underlay_of, ctx.bounds(run))), _command_of(ctx, run, offer)
    if command and offer.args.get("checked") != offer.request:
        return _start(ctx, run, offer, command, {"checked": offer.request})
    check, proposal = _latest(ctx, draft, offer, below), changes.proposal(ctx.db, offer.id)
    if not (command and check and proposal) or check.passed:
        with ctx.thread.write() as tx:
            drafts.set_staged(tx, offer.id, staged=True)
        return Stage()
    shown, args = requests.get(ctx.db, offer.request), {**offer.args, "workspace": below.stamp}
    args.pop("suggested_check", None)
    note = "Nothing was written: the required check did not pass on your choice of hunks. Approve to apply it anyway."
    if landing := offer.args.get("to_commit"):
        del args["to_commit"]
        note = (
            f"Branch {landing['branch']} was not made: the required check did not pass on your choice of hunks. "
            "Name the branch again to commit it anyway. A plain approval writes it to your files."
        )
    with ctx.thread.write() as tx:
        drafts.describe_offer(tx, offer.id, args)
    return Stage(
        Action.WRITE,
        [replace(offer, args=args, cleared=False)],
        asks=True,
        notes={offer.id: note},
        checks=(*(one.outdated(Doubt.DRAFT_CHANGED) for one in shown.checks), check),
        hidden=shown.hidden,
        answer=drafts.answer_for(ctx.db, offer),
        after_answer=True,
    )
