"""`doctor`, `gc`, `allow`, `deny`, `grant` and `trust`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ....domain.encoding import decode
from ....domain.errors import UsageError
from ....domain.plain import plain
from ....domain.text import one_line, visible
from ....harness import internals
from ...present.words import counted
from .. import views
from ..invocation import Invocation
from ..screen import Line

if TYPE_CHECKING:
    from ....tools.rules import DenyRules, Rules


async def doctor(invocation: Invocation) -> int:
    """Check that a task can run: the settings, the store, the endpoint and the model."""
    async with invocation.harness() as harness:
        checks = await harness.doctor()
    faults = [check for check in checks if check.state in ("misconfigured", "failed")]
    document = {"ok": not faults, "checks": plain(checks)} | ({"error": faults[0].detail} if faults else {})
    invocation.report(document, ([f"{c.name:<10}", views.state(c.state, 14), c.detail] for c in checks))
    if faults and invocation.as_json:
        invocation.err.say(("red", faults[0].detail))
    return 0 if not faults else 2 if any(check.state == "misconfigured" for check in faults) else 1


async def gc(
    invocation: Invocation,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Older runs lose their undo. Default: keep_days, or 30.")
    ] = None,
) -> int:
    """Free old snapshots and checkpoints, of every workspace. What a pending request needs always stays."""
    async with invocation.harness() as harness:
        done = await harness.gc(older_than_days=older_than)
    expired = f" {counted(done.expired_runs, 'run')} can no longer be undone." if done.expired_runs else ""
    invocation.report(plain(done), [[f"Freed {done.freed_bytes / 1e6:,.1f} MB.{expired}"]])
    return 0


async def allow(
    invocation: Invocation,
    command: Annotated[
        str | None, typer.Argument(metavar="[COMMAND]", help="In quotes. With none, lists the rules.")
    ] = None,
    prefix: Annotated[bool, typer.Option("--prefix", help="Also with further arguments that look harmless.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Ask about this command again.")] = False,
) -> int:
    """List, add or remove the commands that always run unasked in this workspace."""
    if command is None and (prefix or remove):
        raise UsageError('Name the command, as in: interlock allow "git status" --prefix')
    async with invocation.harness() as harness:
        return _change_rules(invocation, harness.rules(), command, "always allowed", prefix=prefix, remove=remove)


async def deny(
    invocation: Invocation,
    command: Annotated[
        str | None, typer.Argument(metavar="[COMMAND]", help="In quotes. With none, lists the rules.")
    ] = None,
    prefix: Annotated[bool, typer.Option("--prefix/--exact", help="Also with any further arguments.")] = True,
    remove: Annotated[bool, typer.Option("--remove", help="Take the rule away.")] = False,
) -> int:
    """List, add or remove the commands that never run in this repository, in any mode."""
    if command is None and (remove or not prefix):
        raise UsageError('Name the command, as in: interlock deny "git push"')
    async with invocation.harness() as harness:
        return _change_rules(invocation, harness.deny_rules(), command, "denied", prefix=prefix, remove=remove)


def _change_rules(
    invocation: Invocation, rules: "Rules | DenyRules", command: str | None, kind: str, *, prefix: bool, remove: bool
) -> int:
    from ....tools.rules import Rule

    if command is not None:
        rules.remove(command) if remove else rules.add(Rule(command, prefix))
    listed = rules.list()
    lines: list[Line] = [[("dim", "prefix  " if rule.prefix else "exact   "), one_line(rule.text)] for rule in listed]
    invocation.report(plain(listed), lines or [[f"No command is {kind} in this workspace."]])
    return 0


async def grant(
    invocation: Invocation,
    needs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NEED]...", help="net:HOST, net:HOST:PORT, file:PATH or env:NAME. With none, lists."),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take them away, from its threads too.")] = False,
) -> int:
    """List, add or remove what sandboxed commands may reach in this repository."""
    if remove and not needs:
        raise UsageError("Name what to remove, as in: interlock grant net:example.com --remove")
    async with invocation.harness() as harness:
        listed = await harness.grant(*needs or (), remove=remove)
    invocation.report(listed, [[one_line(need)] for need in listed] or [["Nothing is granted for this repository."]])
    return 0


async def trust(
    invocation: Invocation,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Withdraw the trust.")] = False,
) -> int:
    """Let this workspace's .mcp.json, exactly as it is now, start its servers."""
    from ....tools import trust as store
    from ....tools.mcp.config import workspace_servers

    async with invocation.harness() as harness:
        home, workspace = internals.home(harness), internals.workspace(harness)
        environment = internals.settings(harness).command_environment
    if revoke:
        store.revoke(home, workspace)
        invocation.report({"trusted": False}, [["This workspace's .mcp.json starts nothing."]])
        return 0
    if (content := store.read_workspace_file(workspace)) is None:
        raise UsageError(f"{workspace} has no .mcp.json that could be trusted.")
    _, problems = workspace_servers(content, workspace, environment)
    if not yes and not invocation.interactive:
        raise UsageError("Read .mcp.json first: it starts programs. Then run: interlock trust --yes")
    if not invocation.as_json:
        invocation.out.say(visible("\n".join([decode(content).replace("\r\n", "\n"), *problems])))
    if not (trusted := yes):
        from ..line_editor import read_line

        trusted = await read_line(invocation.out, "Let this start programs? [y]es, [n]o: ") in ("y", "yes")
    if trusted:
        store.trust(home, workspace, content)
    invocation.report(
        {"trusted": trusted}, [["Trusted, until its content changes." if trusted else "Nothing was trusted."]]
    )
    return 0
