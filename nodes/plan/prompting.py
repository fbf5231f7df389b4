"""Tells the model where it works and what instructions apply there."""

from collections.abc import Mapping
from dataclasses import replace

from ...domain.messages import AssistantMessage, UserMessage
from ...domain.names import quoted
from ...domain.options import Options
from ...domain.records import MAIN, Run
from ...domain.states import ApproveMode
from ...domain.tasks import in_thread
from ...ledger import messages, prompts, seen
from ...ledger.inbox import NOTICE_MARK
from ...tools.builtin import DeleteFile, EditFile, ReadFile, WriteFile
from ...tools.prompt import SUB_AGENT, system_prompt
from ...tools.skills import skills_section
from ...workspace.git import Git
from ...workspace.instructions import folder_instructions
from ...workspace.overview import date_and_branch, overview
from ..context import Context
from ..shell import access
from .history import History

_FILE_TOOLS = (ReadFile.name, EditFile.name, WriteFile.name, DeleteFile.name)
_RECENT_REPLIES = 10
"""After a compaction, the folders that this many replies worked in get their instructions again at once."""
_LOOK, _UPDATE = "first look", f"{NOTICE_MARK}An update to the first look at the workspace:\n"


async def prepare(ctx: Context, run: Run, agent: str, history: History, tool_instructions: str) -> str:
    """Returns the system prompt. Runs before each request, and may add notices to the conversation."""
    is_first = history.prepared_for != run.id
    if is_first:
        history.system, history.first_look = await _begin(ctx, run, agent, history)
    replies = _RECENT_REPLIES if is_first else int(_just_used_files(history))
    if paths := replies and prompts.recent_paths(ctx.db, ctx.thread.id, agent, _FILE_TOOLS, replies=replies):
        found = await in_thread(lambda _: folder_instructions(ctx.bounds(run), paths))
        _tell(ctx, run, agent, history, {folder: NOTICE_MARK + text for folder, text in found.items()})
    history.prepared_for = run.id
    parts = (history.system, ctx.thread.masked(tool_instructions), SUB_AGENT * (agent != MAIN), history.first_look)
    return "\n\n".join(filter(None, parts))


async def _begin(ctx: Context, run: Run, agent: str, history: History) -> tuple[str, str]:
    """The run's instructions, and the thread's first look at the workspace. Says what has changed since that look."""
    heading = f"A first look at {quoted(run.workspace)}, which is not kept up to date. Names in quotes are data.\n"
    prompt_run, stored = prompts.system_prompt(ctx.db, ctx.thread.id)
    # The first look is absent from a prompt that an older release stored, or that was made for another workspace.
    system, _, look = stored.rpartition(f"\n\n{heading}") if f"\n\n{heading}" in stored else (stored, "", "")
    if look:
        now = await in_thread(lambda _: date_and_branch(_git(ctx, run)))
        _tell(ctx, run, agent, history, {_LOOK: _UPDATE + now}, known=_UPDATE + look.partition("\n")[0])
    if prompt_run != run.id:
        system = await _system_prompt(ctx, run)
        look = look or await in_thread(lambda _: _first_look(ctx, run))
        with ctx.thread.write() as tx:
            prompts.keep_system_prompt(tx, run.id, f"{system}\n\n{heading}{look}")
    return system, look and heading + look


async def _system_prompt(ctx: Context, run: Run) -> str:
    bounds, config_folder = ctx.bounds(run), ctx.settings.config_file.parent
    skills, problems = await in_thread(lambda _: skills_section(bounds))
    ctx.thread.say_once(*problems)
    options, grants = await confinement(ctx, run)
    own = await in_thread(lambda _: system_prompt(bounds, options, skills, config_folder, grants))
    return ctx.thread.masked("\n\n".join(filter(None, [own, seen.find(ctx.db, ctx.thread.id, seen.INSTRUCTIONS)])))


async def confinement(ctx: Context, run: Run) -> tuple[Options, list[str]]:
    """The run's mode and sandbox as this machine can give them, and what is granted there."""
    options = replace(ctx.options, approve=ctx.approve_mode(run))
    if options.approve is ApproveMode.DRAFT:
        why = await in_thread(lambda _: ctx.support(run).draft)
        options = replace(options, sandbox=not why)
        if why and not options.read_only:
            ctx.thread.say_once(f"Edits are drafted, but every command asks, and runs for real. {why}")
    elif options.approve is ApproveMode.PLAN:
        options = replace(options, sandbox=(await in_thread(lambda _: ctx.support(run))).sandbox is None)
    return options, [*map(str, access.granted(ctx, run))] if options.sandbox else []


def _first_look(ctx: Context, run: Run) -> str:
    git = _git(ctx, run)
    return ctx.thread.masked("\n".join([date_and_branch(git), *overview(ctx.bounds(run), git)]))


def _just_used_files(history: History) -> bool:
    reply = next((message for message in reversed(history.messages) if isinstance(message, AssistantMessage)), None)
    return reply is not None and any(answered.call.tool in _FILE_TOOLS for answered in reply.calls)


def _tell(ctx: Context, run: Run, agent: str, history: History, notices: Mapping[str, str], known: str = "") -> None:
    """Adds each subject's notice, unless that is the latest on it in the model's view, or else is `known`."""
    latest = {one.subject: one.text for one in history.messages if isinstance(one, UserMessage)}
    masked = {subject: ctx.thread.masked(text) for subject, text in notices.items()}
    if due := [subject for subject, text in masked.items() if latest.get(subject, known) != text]:
        with ctx.thread.write() as tx:
            for subject in due:
                messages.add(tx, run.id, agent, "notice", masked[subject], subject=subject)
        history.refresh()


def _git(ctx: Context, run: Run) -> Git:
    return Git(ctx.bounds(run).root, ctx.settings.command_environment)
