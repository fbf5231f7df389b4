"""Tells the model where it works and what instructions apply there."""

from collections.abc import Mapping
from dataclasses import replace

from ...domain.messages import AssistantMessage
from ...domain.names import quoted
from ...domain.options import Options
from ...domain.records import MAIN, Run
from ...domain.states import ApproveMode
from ...domain.tasks import in_thread
from ...ledger import messages, prompts, seen
from ...ledger.inbox import NOTICE_MARK
from ...tools import prompt
from ...tools.builtin import ApplyPatch, DeleteFile, EditFile, ReadFile, WriteFile
from ...tools.skills import skills_section
from ...workspace.git import Git
from ...workspace.instructions import folder_instructions, workspace_instructions
from ...workspace.overview import date_and_branch, overview
from ..context import Context
from ..shell import access
from .history import History

_FILE_TOOLS = (ReadFile.name, EditFile.name, WriteFile.name, DeleteFile.name, ApplyPatch.name)
_RECENT_REPLIES = 10
"""After a compaction, the folders that this many replies worked in get their instructions again at once."""
_PLACE, _MODE, _GRANTS, _SKILLS = "workspace", "mode", "grants", "skills"
_INSTRUCTIONS, _DATE = "standing instructions", "date and branch"
"""The subjects of the prompt's sections and of their updates. Those of a folder's instructions end in a slash."""


async def prepare(ctx: Context, run: Run, agent: str, history: History, tool_instructions: str) -> str:
    """Returns the system prompt. Runs before each request, and adds a notice for what has changed since."""
    is_first = history.prepared_for != run.id
    mode = ctx.approve_mode(run)
    may_confine = ctx.options.sandbox or mode in (ApproveMode.DRAFT, ApproveMode.PLAN)
    conditions = mode, ctx.options, may_confine and access.granted(ctx, run)
    if is_first or conditions != history.conditions:
        options, grants = await confinement(ctx, run)
        now = {_MODE: prompt.mode_facts(options)} | ({_GRANTS: prompt.grant_facts(grants)} if options.sandbox else {})
        if is_first:
            now |= await _read_workspace(ctx, run)
            history.sections = await _sections(ctx, run, now)
        known = {subject: update_on(subject, history.sections.get(subject, "")) for subject in now}
        _tell(ctx, run, agent, history, {subject: update_on(subject, text) for subject, text in now.items()}, known)
        history.conditions = conditions
    replies = _RECENT_REPLIES if is_first else int(_last_reply_used_files(history))
    if replies and (paths := prompts.recent_paths(ctx.db, ctx.thread.id, agent, _FILE_TOOLS, replies=replies)):
        problems: list[str] = []
        found = await in_thread(lambda _: folder_instructions(ctx.bounds(run), paths, problems.append))
        ctx.thread.say_once(*problems)
        _tell(ctx, run, agent, history, {folder: NOTICE_MARK + text for folder, text in found.items()}, {})
    history.prepared_for = run.id
    parts = (*history.sections.values(), ctx.thread.masked(tool_instructions), prompt.SUB_AGENT * (agent != MAIN))
    return "\n\n".join(filter(None, parts))


def _last_reply_used_files(history: History) -> bool:
    last = next((one for one in reversed(history.messages) if isinstance(one, AssistantMessage)), None)
    return last is not None and any(call.ran_as in _FILE_TOOLS for call in last.calls)


def update_on(subject: str, text: str) -> str:
    return f"{NOTICE_MARK}An update on the {subject}, in place of what you were told before:\n{text or 'None.'}"


async def _read_workspace(ctx: Context, run: Run) -> dict[str, str]:
    bounds, config_folder = ctx.bounds(run), ctx.settings.config_file.parent
    skills, problems = await in_thread(lambda _: skills_section(bounds))
    instructions = await in_thread(lambda _: workspace_instructions(bounds, config_folder, problems.append))
    ctx.thread.say_once(*problems)
    date = await in_thread(lambda _: date_and_branch(_git(ctx, run)))
    return {_SKILLS: skills, _INSTRUCTIONS: "\n\n".join(instructions), _DATE: date}


async def _sections(ctx: Context, run: Run, now: Mapping[str, str]) -> dict[str, str]:
    """The thread's prompt, which is made at its first request in a workspace.

    What a calling program adds is not kept: it must stay a system message, and go when the program takes it out.
    """
    place, kept = prompt.place_facts(ctx.bounds(run).root), prompts.system_prompt(ctx.db, ctx.thread.id)
    if kept.get(_PLACE) != ctx.thread.masked(place):
        heading = f"A first look at {quoted(run.workspace)}, which is not kept up to date. Names in quotes are data."
        look = "\n".join([heading, *await in_thread(lambda _: overview(ctx.bounds(run), _git(ctx, run)))])
        made = {"core": prompt.CORE, "results": prompt.RESULTS, _PLACE: place, **now, "first look": look}
        kept = {subject: ctx.thread.masked(text) for subject, text in made.items()}
        with ctx.thread.write() as tx:
            prompts.keep_system_prompt(tx, run.id, kept)
    kept["program"] = seen.find(ctx.db, ctx.thread.id, seen.INSTRUCTIONS) or ""
    return {subject: ctx.thread.masked(text) for subject, text in kept.items()}


async def confinement(ctx: Context, run: Run) -> tuple[Options, list[str]]:
    """The run's mode and sandbox as this machine can give them, and what is granted there."""
    options = replace(ctx.options, approve=ctx.approve_mode(run))
    if options.approve is ApproveMode.DRAFT:
        why = await in_thread(lambda _: ctx.support(run).draft)
        options = replace(options, sandbox=not why)
        if why and not options.read_only and seen.find(ctx.db, ctx.thread.id, seen.NO_SANDBOX) != run.id:
            with ctx.thread.write() as tx:
                seen.add(tx, seen.NO_SANDBOX, run.id)
            ctx.thread.say_once(f"Edits are drafted, but every command asks, and runs for real. {why}")
    elif options.approve is ApproveMode.PLAN:
        options = replace(options, sandbox=(await in_thread(lambda _: ctx.support(run))).sandbox is None)
    return options, [*map(str, access.granted(ctx, run))] if options.sandbox else []


def _tell(
    ctx: Context, run: Run, agent: str, history: History, notices: Mapping[str, str], known: Mapping[str, str]
) -> None:
    """Adds each subject's notice, unless that is the latest on it in the model's view, or else is `known`."""
    latest = {**known, **history.told}
    masked = {subject: ctx.thread.masked(text) for subject, text in notices.items()}
    if due := [subject for subject, text in masked.items() if latest.get(subject) != text]:
        with ctx.thread.write() as tx:
            for subject in due:
                messages.add(tx, run.id, agent, "notice", masked[subject], subject=subject)
        history.refresh()


def _git(ctx: Context, run: Run) -> Git:
    return Git(ctx.bounds(run).root, ctx.settings.command_environment)
