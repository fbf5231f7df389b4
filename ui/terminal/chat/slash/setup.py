"""The slash commands about the model, the mode, the rules, the grants, the servers and AGENTS.md."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from .....domain.errors import UsageError
from .....domain.states import SWITCHABLE_MODES
from .....domain.text import one_line
from ....present.checks import setting_words
from ....present.modes import MEANINGS
from ....present.words import counted
from ...console import Entry
from ...screen import Line
from ..conversation import Conversation

if TYPE_CHECKING:
    from .....tools.mcp.config import ServerConfig, ServerState


_INIT = (
    "Write an AGENTS.md for this folder, or improve the one that is there. Look at the project first. Say briefly what "
    "it is, how it is laid out, the exact commands to build, test and lint it, and the conventions that a newcomer "
    "would get wrong. Include only what you have confirmed."
)


async def allow(chat: Conversation, text: str) -> None:
    rules = chat.harness.rules(chat.workspace)
    verb, _, which = text.partition(" ")
    if text and (verb != "remove" or not which.strip()):
        raise UsageError("Use /allow, or /allow remove NUMBER. To add a rule, choose [a]lways at an approval.")
    if text:
        numbered = {str(number): rule.text for number, rule in enumerate(rules.list(), 1)}
        rules.remove(numbered.get(which.strip(), which))
    lines: list[Line] = [
        [f"  {number}. {one_line(rule.text)}", ("dim", " ..." * rule.prefix)]
        for number, rule in enumerate(rules.list(), 1)
    ]
    chat.transcript.show_wrapped(lines or [["No command is always allowed in this workspace."]])
    if denied := [rule.text for rule in chat.harness.deny_rules(chat.workspace).list()]:
        chat.transcript.say(("dim", f"Denied, with `interlock deny`: {one_line(', '.join(denied))}"))


async def check(chat: Conversation, text: str) -> None:
    command = "" if text in ("none", "''", '""') else text or None
    kept = await chat.harness.required_check(command, workspace=chat.workspace)
    how = " /check none takes it away." if kept else " Set one, as in: /check make test"
    chat.transcript.show_wrapped([[setting_words(kept), ("dim", how)]])


async def grant(chat: Conversation, text: str) -> None:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError("A quote is not closed. Use /grant NEED, or /grant remove NEED.") from error
    needs = [word for word in words if word not in ("remove", "--remove")]
    if words and not needs:
        raise UsageError("Name what to remove, as in: /grant remove net:example.com")
    await chat.harness.grant(*needs, remove=needs != words, workspace=chat.workspace)
    chat.status = await chat.harness.status(chat.thread)
    grants = chat.status.grants
    scopes = dict.fromkeys(grants.thread, "this thread") | dict.fromkeys(grants.repository, "this repository")
    scopes |= {"the whole network": "--allow-network"} if grants.network else {}
    lines: list[Line] = [[f"  {one_line(need)}", ("dim", f"  {scope}")] for need, scope in scopes.items()]
    chat.transcript.show_wrapped(lines or [["Nothing is granted. For example: /grant net:localhost:5432 file:.env"]])


async def model(chat: Conversation, name: str) -> None:
    if name:
        await chat.harness.configure(chat.thread, model=name)
    chat.transcript.say(f"The model is {'now ' * bool(name)}{one_line(name or chat.status.model or 'not set')}.")


async def mode(chat: Conversation, name: str) -> None:
    if name:
        await chat.switch_mode(name.lower())
        return
    chat.say_mode()
    chat.transcript.show_table({f"/mode {mode}": MEANINGS[mode] for mode in SWITCHABLE_MODES})


async def mcp(chat: Conversation, _: str) -> None:
    servers, problems = await chat.harness.mcp_servers(chat.thread)
    states = await chat.harness.mcp_states(chat.thread)
    for server in servers:
        chat.transcript.show_wrapped(_server_lines(server, states.get(server.name)))
    chat.transcript.show_wrapped([("yellow", one_line(problem))] for problem in problems)
    if not (servers or problems):
        chat.transcript.say("No MCP server is set up. Name one in .mcp.json, or start with --mcp-config FILE.")


def _server_lines(server: "ServerConfig", state: "ServerState | None") -> Iterator[Line]:
    """Leaves out the arguments, and all of an address but its host, since they may hold secrets."""
    where = urlsplit(server.url).hostname if server.url else server.command
    if state is None:
        stands = "dim", "not connected yet; a run starts it"
    elif state.failure:
        stands = "red", f"did not start: {one_line(state.failure)}"
    elif state.connected:
        stands = "green", f"connected, {counted(len(state.tools), 'tool')}"
    else:
        stands = "yellow", "disconnected; its next call starts it again"
    yield ["  ", ("bold", one_line(server.name)), f"  {one_line(where or '')}  ", stands]
    for unasked, label in ((False, "Ask first"), (True, "Run unasked")):
        if state and (names := [name for name, allowed in state.tools.items() if allowed is unasked]):
            yield [("dim", f"    {label}: "), ", ".join(names)]


async def init(chat: Conversation, wishes: str) -> None:
    chat.refuse_if_working("/init")
    await chat.send(Entry(f"{_INIT}\n\n{wishes}".strip()), typed=chat.entry)
