"""The flags that commands share, and how an async function becomes a Typer command."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....domain.states import Api, ApproveMode

if TYPE_CHECKING:
    from ..invocation import Invocation

_WHOLE_NAMES = ("run", "chat", "delete")
"""Their `thread` is never completed: `--thread` may name a new one, and a deletion cannot be taken back."""

Body = Callable[..., Coroutine[Any, Any, int]]


def thread_names(incomplete: str) -> list[str]:
    """For a shell's completion."""
    import asyncio

    from ....harness.api import Harness

    async def names() -> list[str]:
        async with Harness() as harness:
            return await harness.names(incomplete)

    return asyncio.run(names())


def thread_argument(help: str, metavar: str = "[THREAD]") -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=thread_names)


Thread = Annotated[str, thread_argument("A thread's name, or the start of one. `last` is this workspace's latest.")]
Request = Annotated[
    str | None, typer.Argument(metavar="[REQUEST]", help="A request's id. On a terminal, a thread or nothing: it asks.")
]
Call = Annotated[str, typer.Argument(metavar="CALL", help="A call's id, from `interlock ps`.")]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why. The model is told.")]
Wait = Annotated[bool, typer.Option("--wait", help="Stay the owner while another process decides.")]


def _flag(kind: Any, *names: str, help: str, metavar: str | None = None) -> Any:
    return Annotated[kind, typer.Option(*names, help=help, metavar=metavar, show_default=False)]


_COMMON_FLAGS = {
    "workspace": _flag(
        str | None, "-C", metavar="DIR", help="The workspace. Default: the current folder, or the thread's own."
    ),
    "as_json": _flag(bool | None, "--json", help="Print one JSON document."),
}
_RUN_FLAGS = {
    "model": _flag(str | None, "--model", metavar="NAME", help="The model."),
    "base_url": _flag(str | None, "--base-url", metavar="URL", help="The endpoint. Default: the model's provider."),
    "api": _flag(Api | None, "--api", help="The protocol. Default: the provider's own, or else chat."),
    "effort": _flag(str | None, "--effort", metavar="LEVEL", help="How hard the model reasons: low, high, default..."),
    "approve": _flag(
        ApproveMode | None,
        "--approve",
        help="What runs unasked: reads (ask), everything in a private draft that you approve once, edits, or all. "
        "In plan, nothing can change.",
    ),
    "read_only": _flag(
        bool | None, "--read-only/--no-read-only", help="Offer the model no tool that changes anything."
    ),
    "sandbox": _flag(bool | None, "--sandbox/--no-sandbox", help="Confine commands with bubblewrap."),
    "allow_network": _flag(
        bool | None, "--allow-network/--no-allow-network", help="Give sandboxed commands the network."
    ),
    "check": _flag(
        str | None,
        "--check",
        metavar="COMMAND",
        help="The project's check, which runs in a draft before you are asked. The repository keeps it. '' for none.",
    ),
    "tool_files": _flag(
        list[str] | None, "--tools", metavar="FILE", help="A Python file with your own tools. Repeats."
    ),
    "mcp_files": _flag(list[str] | None, "--mcp-config", metavar="FILE", help="A JSON file with mcpServers. Repeats."),
}


def as_command(body: Body, *, drives: bool, move_threads: bool) -> Callable[..., None]:
    """The body's first parameter gets the `Invocation`; its others, and the shared flags, become the command's.

    With `move_threads`, `-C` overrides the workspace of the command's thread. A server's `-C` moves no thread.
    """
    shared = _COMMON_FLAGS | (_RUN_FLAGS if drives else {})
    own = list(inspect.signature(body).parameters.values())[1:]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in shared.items()
    ]

    async def with_full_name(invocation: "Invocation", given: dict[str, Any]) -> int:
        if given.get("thread") and body.__name__ not in _WHOLE_NAMES:
            given["thread"] = await invocation.full_name(given["thread"])
        return await body(invocation, **given)

    def command(**given: Any) -> None:
        from ..invocation import Invocation, execute

        flags = {name: given.pop(name) for name in shared}
        flags = {name: value for name, value in flags.items() if value not in (None, [])} | {
            "move_threads": move_threads
        }
        invocation = Invocation(bool(flags.pop("as_json", False)), flags)
        with invocation.reserving_stdout() if invocation.as_json and move_threads else nullcontext():
            raise typer.Exit(execute(invocation, with_full_name(invocation, given)))

    command.__doc__ = body.__doc__
    command.__dict__["__signature__"] = inspect.Signature([*own, *added])
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
    return command
