"""Reads the usual `{"mcpServers": ...}`, and other agents' forms of it. A bad entry leaves out only that server."""

import json
import math
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, cast

from ...domain.advice import Advice, Advised, Do
from ...domain.encoding import decode
from ...domain.errors import UsageError
from ...domain.options import is_web_address
from ...domain.settings import SECRET_VARIABLES
from ...workspace.git import repository_root
from ..trust import WORKSPACE_FILE, is_trusted, read_config_file, read_workspace_file

DEFAULT_TIMEOUT_S = 600.0

_VARIABLE = re.compile(r"(?:\$\{(?:env:)?|\{env:)([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\}")
_OTHER_PLACEHOLDER = re.compile(r"\$\{input:|\{file:")
_OTHER_FILES = (WORKSPACE_FILE, "opencode.json", "opencode.jsonc", ".codex/config.toml")
# As the various clients spell them.
_LIST_KEYS = ("mcpServers", "mcp_servers", "servers", "mcp")
_STDIO_TYPES = ("stdio", "local")
_HTTP_TYPES = ("http", "remote", "streamable-http", "streamable_http", "streamableHttp")
_SPELLINGS = {
    "environment": "env",
    "serverUrl": "url",
    "httpUrl": "url",
    "http_headers": "headers",
    "tool_timeout_sec": "timeout",
    "transport": "type",
}
_UNSUPPORTED_KEYS = {"envFile": "env", "headersHelper": "headers"}
"""Each with the key to use in its place."""
_ENABLED_KEYS = ("enabledTools", "enabled_tools", "includeTools", "include_tools", "allowedTools")
_DISABLED_KEYS = ("disabledTools", "disabled_tools", "excludeTools", "exclude_tools")


@dataclass(frozen=True)
class ServerConfig:
    """A stdio server has a `command`; one over streamable HTTP has a `url`."""

    name: str
    command: str | None = None
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict[str, str], repr=False)
    cwd: str | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict[str, str], repr=False)
    allow: frozenset[str] = frozenset()
    """The tools that run unasked, by the server's own names for them. "*" is all."""
    timeout: float = DEFAULT_TIMEOUT_S
    enabled_tools: frozenset[str] | None = None
    """Names or patterns such as `get_*`. If given, only these tools are offered."""
    disabled_tools: frozenset[str] = frozenset()

    def offers(self, tool: str) -> bool:
        enabled = self.enabled_tools is None or any(matches(tool, pattern) for pattern in self.enabled_tools)
        return enabled and not any(matches(tool, pattern) for pattern in self.disabled_tools)

    def allows(self, tool: str) -> bool:
        return "*" in self.allow or tool in self.allow


@dataclass(frozen=True)
class ServerState:
    """How a server that a run has started stands now."""

    connected: bool
    tools: Mapping[str, bool]
    """Whether each tool runs unasked, by its name for the model."""
    failure: str | None
    """Why it did not start. Any other server that is not connected is started again by its next call."""


def matches(tool: str, pattern: str) -> bool:
    return tool == pattern or fnmatchcase(tool, pattern)


Parsed = tuple[list[ServerConfig], list[str]]
"""The servers that can be started, and one problem for each that cannot."""


class _EntryError(Exception):
    """The text completes "The MCP server ... was left out: ". It quotes no value, since any may be a secret."""


def parse_servers(servers: Mapping[str, Any], source: str, environment: Mapping[str, str]) -> Parsed:
    configs: list[ServerConfig] = []
    problems: list[str] = []
    for name, entry in servers.items():
        try:
            if config := _server(name, entry, environment):
                configs.append(config)
        except _EntryError as error:
            problems.append(f"The MCP server {name!r:.80} in {source} was left out: {error}.")
    return configs, problems


def read_config(path: Path, environment: Mapping[str, str]) -> Parsed:
    return parse_servers(_servers(read_config_file(path), path), str(path), environment)


def workspace_config(
    home: Path, workspace: Path, environment: Mapping[str, str], named: Collection[str] = ()
) -> Parsed:
    """The workspace's own servers. Never raises, so that a file in the workspace cannot block work there.

    `named` are the files that the user has passed.
    """
    path = workspace / WORKSPACE_FILE
    try:
        if (content := read_workspace_file(workspace)) is None:
            return [], [] if named else _lists_not_read(workspace)
        if not is_trusted(home, workspace, content):
            return [], [
                Advised(f"{path} is new or changed, so it starts no server. Look at it first.", Advice(Do.TRUST))
            ]
        configs, problems = workspace_servers(content, workspace, environment)
        off = _turned_off(workspace, environment)
        problems += [
            f"The MCP server {config.name!r:.80} in {path} was left out: {off[config.name]} turns it off."
            for config in configs
            if config.name in off
        ]
        return _without_grants(([config for config in configs if config.name not in off], problems), path)
    except UsageError as error:
        return [], [str(error)]


def workspace_servers(content: bytes, workspace: Path, environment: Mapping[str, str]) -> Parsed:
    """Raises `UsageError` if the content is no list of servers."""
    path = workspace / WORKSPACE_FILE
    here = dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), str(workspace))
    return parse_servers(_servers(content, path), str(path), {**environment, **here})


def _turned_off(workspace: Path, environment: Mapping[str, str]) -> dict[str, Path]:
    """The workspace's servers that the user has refused in Claude Code, each with the settings file that says so."""
    own = Path(environment.get("CLAUDE_CONFIG_DIR") or Path(environment.get("HOME") or Path.home(), ".claude"))
    off: dict[str, Path] = {}
    for path in (own / "settings.json", workspace / ".claude/settings.json", workspace / ".claude/settings.local.json"):
        with suppress(UsageError, ValueError, RecursionError, LookupError, TypeError):
            off |= dict.fromkeys(json.loads(decode(read_config_file(path)))["disabledMcpjsonServers"], path)
    return off


def _lists_not_read(workspace: Path) -> list[str]:
    """Names the files whose servers another agent would start here."""
    found: list[str] = []
    for folder in dict.fromkeys([workspace, repository_root(workspace) or workspace]):
        for path in (folder / name for name in _OTHER_FILES):
            with suppress(UsageError):
                if re.search(rb'"mcp(Servers)?"\s*:|mcp_servers', read_config_file(path)):
                    found.append(
                        f"The MCP servers in {path} were not started. Read it, then pass it with --mcp-config."
                    )
    return found


def _without_grants(parsed: Parsed, path: Path) -> Parsed:
    configs, problems = parsed
    if any(config.allow for config in configs):
        problems = [*problems, f'"allow" in {path} is ignored, since no file in the workspace can grant a permission.']
    return [replace(config, allow=frozenset()) for config in configs], problems


def _servers(content: bytes, path: Path) -> dict[str, Any]:
    """The entries by name. JSON may have comments and trailing commas."""
    import json5

    language = "TOML" if path.suffix == ".toml" else "JSON"
    try:
        document: Any = (tomllib.loads if language == "TOML" else json5.loads)(decode(content))
    except (ValueError, RecursionError) as error:
        why = str(error).replace("<string>:", "line ")
        raise UsageError(f"The MCP config {path} is not valid {language}: {why}.") from error
    if isinstance(document, dict):
        found = cast("dict[str, Any]", document)
        lists = [found[key] for key in _LIST_KEYS if key in found]
        if lists and all(isinstance(one, dict) for one in lists):
            return {name: entry for one in reversed(lists) for name, entry in one.items()}
        if found and all(isinstance(one, dict) and ("command" in one or "url" in one) for one in found.values()):
            return found  # a plugin's file has the entries alone
    raise UsageError(f'The MCP config {path} must look like {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')


def _server(name: object, entry: object, environment: Mapping[str, str]) -> ServerConfig | None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise _EntryError("its name must be printable text")
    if not isinstance(entry, Mapping):
        raise _EntryError('it must be an object with a "command" or a "url"')
    keys = {_SPELLINGS.get(key, key): one for key, one in cast("Mapping[str, Any]", entry).items() if one is not None}
    for key in ("enabled", "disabled"):
        if not isinstance(keys.get(key, False), bool):
            raise _EntryError(f'"{key}" must be true or false')
    if keys.get("disabled") or not keys.get("enabled", True):
        return None
    for key in _UNSUPPORTED_KEYS.keys() & keys:
        raise _EntryError(f'"{key}" is not supported. Put the values in "{_UNSUPPORTED_KEYS[key]}", as ${{NAME}}')
    if ("command" in keys) == ("url" in keys):
        raise _EntryError('it needs either a "command" or a "url"')
    kinds = _STDIO_TYPES if "command" in keys else _HTTP_TYPES
    if keys.get("type") == "sse":
        raise _EntryError('the old "sse" transport is not supported. Use the server\'s streamable HTTP address')
    if keys.get("type", kinds[0]) not in kinds:
        raise _EntryError('"type" must be "stdio" with a "command", or "http" with a "url"')
    config = ServerConfig(
        name,
        allow=_allow(keys.get("allow", False)),
        timeout=_timeout(keys),
        enabled_tools=_tool_names(keys, _ENABLED_KEYS, name),
        disabled_tools=_tool_names(keys, _DISABLED_KEYS, name) or frozenset(),
    )
    return _stdio(config, keys, environment) if "command" in keys else _http(config, keys, environment)


def _stdio(config: ServerConfig, keys: Mapping[str, Any], environment: Mapping[str, str]) -> ServerConfig:
    program, *first_args = _listed(keys["command"]) or [None]
    if not isinstance(program, str) or not (command := _text(program, "command", environment)).strip():
        raise _EntryError('"command" must name a program, with its arguments in "args"')
    if not isinstance(keys.get("args", []), list | tuple):
        raise _EntryError('"args" must be a list')
    passed_on = [name for name in _listed(keys.get("env_vars", [])) if isinstance(name, str) and name in environment]
    env = {name: _variable(name, None, environment) for name in passed_on} | _table(keys, "env", environment)
    if not all(name and name.isprintable() and "=" not in name for name in env):
        raise _EntryError('"env" has a name that no variable can have')
    args = tuple(_text(word, "args", environment) for word in (*first_args, *keys.get("args", ())))
    cwd = os.path.expanduser(_text(keys["cwd"], "cwd", environment)) if "cwd" in keys else None
    return replace(config, command=os.path.expanduser(command), args=args, env=env, cwd=cwd)


def _http(config: ServerConfig, keys: Mapping[str, Any], environment: Mapping[str, str]) -> ServerConfig:
    url = _text(keys["url"], "url", environment).strip()
    if not is_web_address(url):
        raise _EntryError('"url" must be an http:// or https:// address')
    headers = {name: value.strip() for name, value in _table(keys, "headers", environment).items()}
    for name, variable in _table(keys, "env_http_headers", environment).items():
        headers |= {name: value} if (value := _variable(variable, "", environment).strip()) else {}
    if variable := keys.get("bearer_token_env_var"):
        if not isinstance(variable, str) or not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
            raise _EntryError('"bearer_token_env_var" must be the name of a variable, in capitals')
        headers["Authorization"] = f"Bearer {_variable(variable, None, environment).strip()}"
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise _EntryError(f"the header {name!r:.80} must be one line of ASCII")
    return replace(config, url=url, headers=headers)


def _allow(value: object) -> frozenset[str]:
    if isinstance(value, bool) or value == "*":
        return frozenset({"*"} if value else ())
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in cast("list[object]", value)):
        return frozenset(cast("list[str]", value))
    raise _EntryError('"allow" must be a list of tool names, or true for all')


def _tool_names(keys: Mapping[str, Any], spellings: tuple[str, ...], server: str) -> frozenset[str] | None:
    """The tool names under a key, or None without that key. Each may have the server's name in front."""
    names: list[Any] = []
    given = [key for key in spellings if key in keys]
    for key in given:
        names += _listed(keys[key])
        if not all(isinstance(name, str) for name in names):
            raise _EntryError(f'"{key}" must be a list of tool names')
    return frozenset(name.strip().removeprefix(f"{server}__") for name in names) if given else None


def _listed(value: Any) -> list[Any]:
    return list(cast("list[Any]", value)) if isinstance(value, list | tuple) else [value]


def _timeout(keys: Mapping[str, Any]) -> float:
    if keys.get("type") in ("local", "remote"):  # OpenCode's is in milliseconds, and is for listing the tools
        return DEFAULT_TIMEOUT_S
    value = keys.get("timeout", DEFAULT_TIMEOUT_S)
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise _EntryError('"timeout" must be a positive number of seconds')
    return float(min(value, 1e9))


def _table(keys: Mapping[str, Any], key: str, environment: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(keys.get(key, {}), Mapping):
        raise _EntryError(f'"{key}" must be an object of names and values')
    return {str(name): _text(value, key, environment) for name, value in keys.get(key, {}).items()}


def _text(value: object, key: str, environment: Mapping[str, str]) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str | Path) or "\0" in str(value):
        raise _EntryError(f'"{key}" must hold text')
    if other := _OTHER_PLACEHOLDER.search(str(value)):
        raise _EntryError(f'{other[0]}...}} in "{key}" is not supported. Use a variable, as ${{NAME}}')
    return _VARIABLE.sub(lambda found: _variable(found[1], found[2], environment), str(value))


def _variable(name: str, default: str | None, environment: Mapping[str, str]) -> str:
    if name in SECRET_VARIABLES:
        raise _EntryError(f"${{{name}}} is Interlock's own secret, which no server gets. Give it one of its own")
    if default is not None:
        return environment.get(name) or default
    if name not in environment:
        raise _EntryError(f"it uses ${{{name}}}, which is not set or holds one of Interlock's own secrets")
    return environment[name]
