"""What a command may do: the deny rules, and the grants of its thread and its repository."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...domain import needs
from ...domain.causes import Cause, CauseCode
from ...domain.errors import CallError, UsageError
from ...domain.needs import Kind, Need
from ...domain.records import Call, Run
from ...domain.states import Confinement
from ...ledger import threads
from ...tools.builtin import ApplyPatch, JobInput, Shell
from ...tools.grants import RepositoryGrants
from ...tools.rules import DenyRules
from ..context import Context


def granted(ctx: Context, run: Run) -> list[Need]:
    repository = RepositoryGrants(ctx.settings, Path(run.workspace))
    return [*map(needs.parse, dict.fromkeys([*repository.in_force(), *threads.grants(ctx.db, ctx.thread.id)]))]


def has_whole_network(ctx: Context, confinement: Confinement) -> bool:
    return bool(ctx.options.allow_network) and confinement is not Confinement.READ_ONLY


def missing(ctx: Context, run: Run, texts: Sequence[str], confinement: Confinement) -> list[Need]:
    """The needs that a person has yet to grant. Raises `CallError` if one cannot be granted."""
    try:
        wanted = dict.fromkeys(needs.grantable(text, Path(run.workspace), ctx.settings) for text in texts)
    except UsageError as error:
        raise CallError(f"{error} The command was not run, and nothing was granted.") from error
    held, online = granted(ctx, run), has_whole_network(ctx, confinement)
    return [need for need in wanted if not (need.is_met_by(held) or (online and need.kind is Kind.NET))]


def note(wanted: Sequence[Need], confinement: Confinement) -> str:
    where = "the draft" if confinement is Confinement.DRAFT else "the sandbox"
    heading = f"It stays in {where}, but needs more. Approving grants this to the thread, for later commands too:"
    lines = [f"  {need}  ({need.meaning()})" for need in wanted]
    return "\n".join([heading, *lines, "Approving with `always` grants that for the whole repository."])


def readable(ctx: Context, run: Run, call: Call, held: Sequence[Need]) -> list[Path]:
    """The granted paths that are still real ones, and the symlinks by which this call names them.

    A path that has become a symlink leads to something that nobody was shown, so it gives nothing.
    """
    workspace = Path(run.workspace)
    files = [one for one in held if one.kind is Kind.FILE and needs.resolved(one, workspace, ctx.settings) == one]
    paths = [Path(one.name) for one in files]
    for text in (call.args.get("needs") or ()) if files else ():
        with suppress(UsageError):  # it was staged as unconfined, so its needs were not checked
            if needs.resolved(need := needs.parse(text), workspace, ctx.settings).is_met_by(files):
                paths.append(needs.written_path(need, workspace, ctx.settings))
    return paths


def denial(ctx: Context, run: Run, tool: Shell | JobInput | ApplyPatch) -> Cause | None:
    """Input for a job counts too, since the job may be a shell. A patch counts as the command `apply_patch`."""
    rules = DenyRules(ctx.settings.home, ctx.bounds(run).root)
    why = rules.refusal(
        tool.command if isinstance(tool, Shell) else tool.text if isinstance(tool, JobInput) else tool.name
    )
    return Cause.of(CauseCode.DENIED_BY_RULE, why) if why else None
