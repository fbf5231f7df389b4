"""Lists the slash commands, and finds the one that was typed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .....domain.errors import UsageError
from .....tools.skills import Skill
from .....workspace.paths import Bounds
from ...console import Entry
from .. import project_commands
from ..conversation import Conversation
from . import controls, effects, reports, setup, threads

_KEYS = {
    "Enter": "send; during a run, steer it",
    "Tab": "complete; during a run, queue for the next run (a word with / still completes)",
    "Esc, Ctrl+C": "cancel the run; again to hurry. Esc first closes an open list",
    "Shift+Tab": "switch the mode: ask, draft, edits, plan",
    "@path": "attach a file, a folder or an image",
    "!command": "run a command yourself; the model does not see it",
    "Ctrl+O": "show the latest command's whole output",
    "Ctrl+B": "move the running command to the background",
    "Alt+Enter": "new line; so does \\ and Enter",
    "Up, Ctrl+R": "recall, search what you entered",
    "Ctrl+D": "leave",
}


@dataclass(frozen=True)
class Command:
    body: Callable[[Conversation, str], Awaitable[None]]
    takes: str
    does: str


async def run_command(chat: Conversation, text: str) -> None:
    name, *rest = text.split(maxsplit=1)
    if (command := COMMANDS.get(name.lower())) is None:
        own = project_commands.find(chat.bounds, COMMANDS)
        if found := own.get(name.lower()) or own.get(name.lower().replace("/prompts:", "/")):  # as in Codex
            await _send_project_command(chat, found, "".join(rest).strip())
            return
        from difflib import get_close_matches

        guess = "".join(f" Did you mean {close}?" for close in get_close_matches(name[:40], [*COMMANDS, *own], 1, 0.7))
        raise UsageError(f"Unknown command {name[:40]}.{guess} See /help. To send it as a message, put a space first.")
    if name.lower() in project_commands.names(chat.bounds):
        chat.transcript.say(("dim", f"{name} is built in. Your file of that name is {project_commands.renamed(name)}."))
    if rest and not command.takes:
        raise UsageError(f"{name} takes nothing after it.")
    await command.body(chat, "".join(rest).strip())


async def _send_project_command(chat: Conversation, found: Skill | UsageError, arguments: str) -> None:
    try:
        if isinstance(found, UsageError):
            raise found
        message, notes = project_commands.message(found, arguments)
    except UsageError:
        chat.console.restore_input(chat.entry)
        raise
    chat.transcript.show_wrapped([("yellow", note)] for note in notes)
    await chat.send(Entry(message), typed=chat.entry)


def described(bounds: Bounds) -> dict[str, str]:
    """What each command does, the workspace's own included."""
    return {name: command.does for name, command in COMMANDS.items()} | project_commands.described(bounds, COMMANDS)


async def _help(chat: Conversation, _: str) -> None:
    commands = {f"{name} {command.takes}".strip(): command.does for name, command in COMMANDS.items()}
    chat.transcript.show_table(_KEYS | commands | project_commands.described(chat.bounds, COMMANDS))


COMMANDS = {
    "/help": Command(_help, "", "show this"),
    "/status": Command(reports.status, "", "show the thread and its latest run"),
    "/diff": Command(effects.diff, "", "show what the latest run changed"),
    "/discard": Command(effects.discard, "", "throw the draft away"),
    "/review": Command(effects.review, "", "decide a stopped run's effects, or its draft"),
    "/undo": Command(effects.undo, "", "revert the latest run's changes"),
    "/redo": Command(effects.redo, "", "take back the latest revert or rewind"),
    "/runs": Command(effects.runs, "", "list the runs, with what each changed"),
    "/rewind": Command(effects.rewind, "[RUN]", "go back to before a run"),
    "/ps": Command(controls.ps, "", "list calls in flight and jobs"),
    "/stop": Command(controls.stop, "[CALL] [REASON]", "stop one call; the run goes on"),
    "/pause": Command(controls.pause, "", "pause after the running call"),
    "/resume": Command(controls.resume, "", "go on, or ask what is pending"),
    "/queue": Command(controls.queue, "[start|edit|drop N]", "list or use waiting messages"),
    "/answer": Command(controls.answer, "[ID] TEXT", "answer an open question"),
    "/allow": Command(setup.allow, "[remove NUMBER]", "list or remove always-allow rules"),
    "/grant": Command(setup.grant, "[remove] [NEED]...", "list or change what is granted"),
    "/check": Command(setup.check, "[COMMAND|none]", "show or set the required check"),
    "/compact": Command(controls.compact, "", "summarise the older conversation"),
    "/model": Command(setup.model, "[NAME]", "show or change the model"),
    "/mode": Command(setup.mode, "[NAME]", "show or switch what runs unasked"),
    "/output": Command(reports.show_output, "[N]", "show a command's whole output"),
    "/cost": Command(reports.cost, "", "show the tokens used, and their cost"),
    "/mcp": Command(setup.mcp, "", "show the MCP servers and their tools"),
    "/init": Command(setup.init, "[WISHES]", "have the model write AGENTS.md"),
    "/export": Command(reports.export_thread, "[FILE]", "save the conversation as Markdown"),
    "/threads": Command(threads.pick, "[WORDS]", "open another thread of this folder"),
    "/clear": Command(threads.clear, "", "start a new thread on a clear screen"),
    "/new": Command(threads.new, "", "start a new thread"),
    "/exit": Command(threads.leave, "", "leave"),
    "/quit": Command(threads.leave, "", "leave"),
}
