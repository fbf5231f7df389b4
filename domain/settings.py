"""Settings, from the environment and the user's `config.toml`."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from .encoding import detect
from .errors import UsageError
from .files import SNAPSHOT_MB
from .masks import MASK
from .options import Options, checked_api, checked_effort, checked_endpoint
from .states import Api, ApproveMode

SECRET_VARIABLES = (
    *("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "INTERLOCK_DATABASE_URL"),
    *("INTERLOCK_EXTRA_HEADERS", "OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"),
)
"""Interlock's own secrets, which no command and no MCP server is given."""
IN_DRAFT_OF = "INTERLOCK_DRAFT"
"""Is set for what `interlock try` starts, to the folder that its draft covers."""
_TRACING_SWITCHES = ("LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING")
"""The first overrides LangSmith's other switches. LangChain fails if the second is set while tracing is off."""
_users_switches: dict[str, str | None] = {}
"""What those were before `set_tracing` changed them. Commands and MCP servers get these values."""
_MAX_FILE_BYTES = 1 << 20
_OWN_BODY_FIELDS = {"model", "messages", "input", "system", "instructions", "tools", "stream"}

# name -> (default, least value). Each is `name` in the file and INTERLOCK_NAME in the environment.
_NUMBERS: dict[str, tuple[float, float]] = {
    "grace_s": (1.0, 0),
    "foreground_s": (120.0, 0),
    "check_timeout_s": (1800.0, 0.05),
    "drain_s": (5.0, 0),
    "stall_s": (120.0, 0.05),
    "database_grace_s": (30.0, 0),
    "keep_days": (30.0, 0),
    "store_mb": (20_000.0, 1),
    "snapshot_mb": (float(SNAPSHOT_MB), 1),
    "max_steps": (200, 1),
    "context_tokens": (128_000, 500),
    "max_output_tokens": (0, 16),  # the default, 0, leaves it to the model
}
_FILE_TYPES: dict[str, type] = {
    "model": str,
    "base_url": str,
    "api": str,
    "effort": str,
    "extra_body": dict,
    "extra_headers": dict,
    "async_questions": bool,
    "debug": bool,
    "approve": str,
    "send_reasoning": bool,
    "sandbox": bool,
    "allow_network": bool,
    "hide": list,
    "mcpServers": dict,
}


@dataclass(frozen=True)
class Settings:
    home: Path
    config_file: Path
    defaults: Options
    """What a new thread starts with, where no flag says otherwise."""
    named_endpoint: str | None
    """The endpoint that the environment or the file names: the one that the key is taken to belong to."""
    grace_s: float
    foreground_s: float
    drain_s: float
    stall_s: float
    database_grace_s: float
    max_steps: int
    context_tokens: int
    send_reasoning: bool
    mcp_servers: Mapping[str, Any] = field(repr=False)
    key: str | None = field(repr=False)
    database_url: str | None = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    api: Api | None = None
    effort: str | None = None
    """This and `api` apply to every thread that no flag chose one for."""
    max_output_tokens: int | None = None
    context_tokens_given: bool = False
    """False if `context_tokens` is only the default, which the model's own size replaces where that is known."""
    async_questions: bool = False
    debug: bool = False
    anthropic_endpoint: str | None = None
    anthropic_key: str | None = field(default=None, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict[str, Any], repr=False)
    extra_headers: Mapping[str, str] = field(default_factory=dict[str, str], repr=False)
    check_timeout_s: float = _NUMBERS["check_timeout_s"][0]
    keep_days: float = _NUMBERS["keep_days"][0]
    store_mb: float = _NUMBERS["store_mb"][0]
    """This and `keep_days` bound what is kept for undo."""
    snapshot_mb: float = _NUMBERS["snapshot_mb"][0]
    hide: tuple[str, ...] = ()
    """Paths, with a shell's wildcards, that are treated as secret files."""

    def hidden_paths(self, workspace: Path) -> list[Path]:
        """The real paths that `hide` names now. Blocks."""
        import glob

        home = glob.escape(self.environment.get("HOME") or os.path.expanduser("~"))
        patterns = (re.sub(r"^~(?=/|$)", lambda _: home, pattern) for pattern in self.hide)
        found = (glob.glob(one, root_dir=workspace, recursive=True, include_hidden=True) for one in patterns)
        return sorted({Path(os.path.realpath(workspace / path)) for paths in found for path in paths})

    @property
    def secrets(self) -> tuple[str, ...]:
        """What is masked wherever it turns up. A short one, such as `ollama`, is also an ordinary word, so is not."""
        headers = self.extra_headers.values()
        tokens = [re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in headers]
        found = [text for text in (self.key, self.anthropic_key, *headers, *tokens) if text and len(text) >= 12]
        if self.database_url:
            from urllib.parse import parse_qs, unquote

            authority, _, query = self.database_url.partition("://")[2].partition("?")
            password = authority.rpartition("@")[0].partition(":")[2]
            passwords = [password, unquote(password), *parse_qs(query).get("password", ())]
            passwords.append(self.environment.get("PGPASSWORD", ""))
            found += [self.database_url] if any(passwords) else []
            found += [password for password in passwords if len(password) >= 12]
        return tuple(dict.fromkeys(found))

    @property
    def command_environment(self) -> dict[str, str]:
        return without_secret_variables(self.environment)

    def masked(self, text: str, mask: str = MASK) -> str:
        """Masks Interlock's own keys only, as in what a person types or approves. The thread's masks know more."""
        for secret in self.secrets:
            text = text.replace(secret, mask)
        return text


def without_secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """`PGPASSWORD` is Interlock's only while it uses a shared database. Otherwise it is the project's."""
    shared = environment.get("INTERLOCK_DATABASE_URL", "").strip()
    hidden = (*SECRET_VARIABLES, "PGPASSWORD") if shared else SECRET_VARIABLES
    return {name: value for name, value in environment.items() if name not in hidden}


def set_tracing() -> None:
    """Lets only `INTERLOCK_TRACE` turn LangSmith on for this process. Its own switches are for the user's programs."""
    for name in _TRACING_SWITCHES:
        _users_switches.setdefault(name, os.environ.pop(name, None))
    is_on = os.environ.get("INTERLOCK_TRACE", "").strip().lower() in ("1", "true", "yes", "on")
    os.environ[_TRACING_SWITCHES[0]] = "true" if is_on else "false"


def load_settings(
    environment: Mapping[str, str] | None = None, *, home: str | Path | None = None, read_file: bool = True
) -> Settings:
    found = {**os.environ, **_users_switches} if environment is None else environment
    env = {name: value for name, value in found.items() if value is not None}

    def given(name: str) -> str | None:
        return env.get(name, "").strip() or None

    state = Path(home or given("INTERLOCK_HOME") or _platform_folder("user_state_dir")).expanduser().resolve()
    path = _config_file(given("INTERLOCK_CONFIG"), state)
    file = _read(path, required=given("INTERLOCK_CONFIG") is not None) if read_file else {}
    numbers: dict[str, Any] = {name: _number(name, given(f"INTERLOCK_{name.upper()}"), file, path) for name in _NUMBERS}
    endpoint = given("OPENAI_BASE_URL") or file.get("base_url") or None
    if file.get("approve", "ask") not in ("ask", "draft", "edits"):
        raise UsageError(f'In {path}, approve must be "ask", "draft" or "edits". Give --approve all to a run.')

    def setting(name: str) -> tuple[Any, str]:
        """Its value, and where that was set."""
        variable = f"INTERLOCK_{name.upper()}"
        return (given(variable), variable) if given(variable) else (file.get(name), f"{name} in {path}")

    (api, api_source), (effort, effort_source) = setting("api"), setting("effort")
    numbers["max_output_tokens"] = numbers["max_output_tokens"] or None
    reasoning = given("INTERLOCK_SEND_REASONING")
    return Settings(
        home=state,
        config_file=path,
        defaults=Options(
            model=given("INTERLOCK_MODEL") or given("MODEL") or file.get("model") or None,
            base_url=endpoint,
            approve=ApproveMode(file["approve"]) if "approve" in file else None,
            sandbox=file.get("sandbox"),
            allow_network=file.get("allow_network"),
        ),
        named_endpoint=endpoint and endpoint.rstrip("/"),
        send_reasoning=reasoning.lower() not in ("0", "false", "no") if reasoning else file.get("send_reasoning", True),
        mcp_servers=file.get("mcpServers", {}),
        key=given("OPENAI_API_KEY"),
        database_url=given("INTERLOCK_DATABASE_URL"),
        environment=env,
        api=checked_api(api, api_source) if api else None,
        effort=checked_effort(effort, effort_source) if effort else None,
        context_tokens_given=setting("context_tokens")[0] is not None,
        async_questions=_switch(*setting("async_questions")),
        debug=_switch(*setting("debug")),
        anthropic_endpoint=(given("ANTHROPIC_BASE_URL") or "").rstrip("/") or None,
        anthropic_key=given("ANTHROPIC_API_KEY"),
        hide=_hide(*setting("hide")),
        extra_body=_extra_body(*setting("extra_body")),
        extra_headers=_extra_headers(*setting("extra_headers")),
        **numbers,
    )


def _switch(value: str | bool | None, source: str) -> bool:
    word = str(value or False).lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise UsageError(f"{source} is {value!r}. Set it to 1 or 0.")
    return word in ("1", "true", "yes", "on")


def _hide(value: str | list[object] | None, source: str) -> tuple[str, ...]:
    paths = value.split(os.pathsep) if isinstance(value, str) else value or []
    if not all(isinstance(path, str) and "\0" not in path for path in paths):
        raise UsageError(f'{source} must be a list of paths, each in quotes. Example: ["~/notes", "data/*.csv"]')
    return tuple(filter(None, (str(path).strip() for path in paths)))


def _table(value: str | dict[str, Any] | None, source: str) -> dict[str, Any]:
    """A table from the file, or JSON from the environment. An error never quotes it, since it may hold secrets."""
    try:
        table: object = json.loads(value) if isinstance(value, str) else value or {}
        json.dumps(table, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError, RecursionError):
        table = None
    if isinstance(table, dict):
        return cast(dict[str, Any], table)
    if isinstance(value, str):
        raise UsageError(f'{source} is not a JSON object. Write it as {{"name": "value"}}.')
    raise UsageError(f"{source} holds a date, inf or nan, which JSON cannot carry. Put that value in quotes.")


def _extra_body(value: str | dict[str, Any] | None, source: str) -> dict[str, Any]:
    body = _table(value, source)
    if own := sorted(_OWN_BODY_FIELDS & body.keys()):
        raise UsageError(f"{source} sets {own[0]!r}, which Interlock writes itself. Remove it.")
    return body


def _extra_headers(value: str | dict[str, Any] | None, source: str) -> dict[str, str]:
    headers = _table(value, source)
    for name, text in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise UsageError(f"{source} has a name that no header can have. Use letters, digits and hyphens.")
        if not (isinstance(text, str) and text.isascii() and text.strip().isprintable()):
            raise UsageError(f"{source} gives {name} a value that cannot be sent. Use one line of ASCII, in quotes.")
    return {name: text.strip() for name, text in headers.items()}


def _platform_folder(kind: str) -> str:
    import platformdirs

    return getattr(platformdirs, kind)("interlock")


def _config_file(named: str | None, state: Path) -> Path:
    if named:
        return Path(named).expanduser()
    beside = state / "config.toml"
    return beside if os.path.exists(beside) else Path(_platform_folder("user_config_dir"), "config.toml")


def _read(path: Path, *, required: bool) -> dict[str, Any]:
    if not required and not os.path.exists(path):
        return {}
    import tomllib

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1) or b""
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MB")
        if (encoding := detect(data)) is None or encoding.legacy:  # a wrong guess would change a setting
            raise UsageError(f"The settings file {path} is not UTF-8. Save it as UTF-8.")
        values = tomllib.loads(encoding.decode(data, "strict").replace("\r\n", "\n").replace("\r", "\n"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"The settings file {path} cannot be read: {error}. Correct it, or remove it.") from error
    for name, value in values.items():
        _check(name, value, path)
    return {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}


def _check(name: str, value: object, path: Path) -> None:
    if name in _NUMBERS:
        return
    if name not in _FILE_TYPES:
        known = ", ".join(sorted([*_NUMBERS, *_FILE_TYPES]))
        raise UsageError(f"The settings file {path} has an unknown setting, {name!r}. The settings are: {known}.")
    if not isinstance(value, _FILE_TYPES[name]):
        form = {str: "text in quotes", bool: "true or false", dict: "a table", list: "a list"}[_FILE_TYPES[name]]
        raise UsageError(f"In the settings file {path}, {name} must be {form}.")
    if name == "base_url" and isinstance(value, str) and value.strip():
        checked_endpoint(value, f"base_url in {path}")


def _number(name: str, from_environment: str | None, file: Mapping[str, Any], path: Path) -> float:
    default, least = _NUMBERS[name]
    raw = file.get(name) if from_environment is None else from_environment
    if raw is None:
        return default
    try:
        value = float(str(raw))
        if least <= value < 1e12 and (isinstance(default, float) or value.is_integer()):
            return type(default)(value)
    except ValueError:
        pass
    where = f"{name} in {path}" if from_environment is None else f"INTERLOCK_{name.upper()}"
    kind = "a number" if isinstance(default, float) else "a whole number"
    unset = f"{default:g}" if default else "the model's own"
    raise UsageError(f"{where} is {raw!r}. Set it to {kind} of at least {least:g}, or unset it for {unset}.")
