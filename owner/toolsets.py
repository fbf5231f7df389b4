"""Loads the tools that Interlock did not write: the user's functions, and MCP servers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..domain.errors import UsageError
from ..domain.options import Options, digest_of_file
from ..domain.settings import Settings
from ..tools.external import External
from ..tools.functions import load_tools
from ..tools.mcp.config import ServerConfig, parse_servers, read_config, workspace_config
from ..tools.toolbox import BY_NAME, MAX_TOOLS

_LOADED: dict[tuple[str, int], list[External]] = {}


def _file_tools(path: str) -> list[External]:
    """A file is imported once for each version of it, since importing runs its code."""
    key = (path, os.stat(path).st_mtime_ns if os.path.exists(path) else 0)
    if key not in _LOADED:
        _LOADED[key] = list(load_tools(Path(path)))
    return _LOADED[key]


def _refuse_if_edited(paths: Iterable[str] | None, digests: Iterable[str] | None, workspace: str, flag: str) -> None:
    """Refuses a changed file in the workspace, since permission to edit it would otherwise run any code."""
    for path, digest in zip(paths or (), digests or (), strict=False):
        if Path(path).is_relative_to(workspace) and digest_of_file(path) not in (digest, ""):
            raise UsageError(f"{path} has changed since you named it. Read it, then name it again with {flag}.")


def function_tools(passed_in: Sequence[External], options: Options, workspace: str) -> dict[str, External]:
    _refuse_if_edited(options.tool_files, options.tool_digests, workspace, "--tools")
    found: dict[str, External] = {}
    for tool in [*passed_in, *(tool for path in options.tool_files or () for tool in _file_tools(path))]:
        name = tool.spec.name
        if found.setdefault(name, tool) is not tool or name in BY_NAME:
            raise UsageError(f"Two tools are named {name}. Rename yours, with @tool(name=...).")
    return found


def server_configs(
    settings: Settings, passed_in: Mapping[str, Any], options: Options, workspace: str
) -> tuple[list[ServerConfig], list[str]]:
    """Where two servers share a name, the one that the user named most directly wins."""
    _refuse_if_edited(options.mcp_files, options.mcp_digests, workspace, "--mcp-config")
    environment = settings.command_environment
    sources: Iterable[tuple[list[ServerConfig], list[str]]] = [
        workspace_config(settings.home, Path(workspace), environment, options.mcp_files or ()),
        parse_servers(settings.mcp_servers, str(settings.config_file), environment),
        parse_servers(passed_in, "the servers that were passed in", environment),
        *(read_config(Path(path), environment) for path in options.mcp_files or ()),
    ]
    configs = {config.name: config for found, _ in sources for config in found}
    return list(configs.values()), [problem for _, problems in sources for problem in problems]


def offered(
    functions: Mapping[str, External], servers: Sequence[Mapping[str, External]]
) -> tuple[dict[str, External], list[str]]:
    """As many as fit in a request, and notices about the rest. Servers take turns, so that none crowds out another."""
    tools = {name: tool for server in servers for name, tool in server.items()}
    problems = [f"The MCP tool {name} is hidden by your own tool of that name." for name in functions if name in tools]
    tools |= functions
    turns = [name for turn in zip_longest(*sorted(map(sorted, servers))) for name in turn if name]
    names = list(dict.fromkeys([*sorted(functions, key=lambda name: (not functions[name].reads_only, name)), *turns]))
    room = MAX_TOOLS - len(BY_NAME)
    if left := sorted(names[room:]):
        which = ", ".join(left[:40]) + (f" and {len(left) - 40} more" if len(left) > 40 else "")
        problems.append(
            f"A request takes at most {MAX_TOOLS} tools, the built-in ones included, so these were left out: {which}. "
            'To choose, give a server "enabledTools" or "disabledTools" in its configuration, or load fewer tools.'
        )
    return {name: tools[name] for name in names[:room]}, problems
