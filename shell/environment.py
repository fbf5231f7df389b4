"""The environment that commands get: the owner's, less its secrets, and with nothing that waits for a person."""

import re
from collections.abc import Collection, Mapping

from ..domain.secrets import is_harmless_variable, without_credentials
from ..domain.settings import SECRET_VARIABLES, without_secret_variables

_SHORTEST_SECRET = 8
_NAMES_AN_INDEX = re.compile(r"(?i)^(PIP|UV|NPM_CONFIG|YARN)_\w*(INDEX|INDEX_URL|REGISTRY)$|^GOPROXY$")
_LEAD_OUTSIDE = (
    "SSH_AUTH_SOCK",
    "GPG_AGENT_INFO",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_COUNT",
    "BASH_ENV",
    "TMP",
    "TEMP",
)
"""They name sockets, files and variables that a sandboxed command does not have."""

UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER", "PSQL_PAGER"), "cat"),
    "AWS_PAGER": "",
    # The editor fails, because one that succeeded would accept a text that nobody wrote.
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    "GIT_MERGE_AUTOEDIT": "no",
    **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS"), "false"),
    "SSH_ASKPASS_REQUIRE": "force",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
}


def secrets_to_mask(environment: Mapping[str, str], secrets: Collection[str]) -> list[str]:
    """The secrets to mask in output. Short keys such as "ollama" are placeholders, and would garble ordinary text."""
    candidates = {*secrets, *(environment.get(name, "") for name in SECRET_VARIABLES)}
    return sorted(secret for secret in candidates if len(secret) >= _SHORTEST_SECRET)


def without_secrets(environment: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
    """The environment without the secret variables, and without any variable that holds a copy of a secret."""
    hidden, rest = secrets_to_mask(environment, secrets), without_secret_variables(environment)
    return {name: value for name, value in rest.items() if not any(secret in value for secret in hidden)}


def for_sandbox(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that a sandboxed command gets without a grant."""
    # Without its index's address, a package manager would take a private package's name to the public index.
    indexes = {name: without_credentials(value) for name, value in environment.items() if _NAMES_AN_INDEX.search(name)}
    kept = {name: value for name, value in {**environment, **indexes}.items() if is_harmless_variable(name, value)}
    # Links cannot cross from a cache to the project, which are separate mounts, and uv would warn of that.
    return {name: kept[name] for name in kept if name not in _LEAD_OUTSIDE} | {"TMPDIR": "/tmp", "UV_LINK_MODE": "copy"}
