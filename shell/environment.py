"""The environment that commands get: the owner's, less its secrets, and with nothing that waits for a person."""

from collections.abc import Collection, Mapping

_SHORTEST_SECRET = 8
_NEVER_GIVEN = ("OPENAI_API_KEY", "INTERLOCK_DATABASE_URL")

UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER", "PSQL_PAGER"), "cat"),
    "AWS_PAGER": "",
    # An editor that fails is honest; one that succeeds would accept a text that nobody wrote.
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    "GIT_MERGE_AUTOEDIT": "no",
    **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS"), "false"),
    "SSH_ASKPASS_REQUIRE": "force",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
}


def worth_hiding(environment: Mapping[str, str], secrets: Collection[str]) -> list[str]:
    """Short keys are placeholders such as "ollama", and hiding those would garble ordinary text."""
    candidates = {*secrets, environment.get("OPENAI_API_KEY", "")}
    return sorted(secret for secret in candidates if len(secret) >= _SHORTEST_SECRET)


def without_secrets(environment: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
    hidden = worth_hiding(environment, secrets)
    return {
        name: value
        for name, value in environment.items()
        if name not in _NEVER_GIVEN
        and not (name == "PGPASSWORD" and value in secrets)
        and not any(secret in value for secret in hidden)
    }
