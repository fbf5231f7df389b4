import json
import os

import pytest

from interlock.domain.errors import UsageError
from interlock.tools.mcp.config import ServerConfig, parse_servers, read_config, workspace_config
from interlock.tools.trust import read_workspace_file, revoke, trust

ENVIRONMENT = {"TOKEN": "t0ken", "OPENAI_API_KEY": "sk-secret", "INTERLOCK_DATABASE_URL": "sk-database"}
DOCUMENT = json.dumps({"mcpServers": {"a": {"command": "x", "allow": True}}})


def test_the_usual_keys_are_read_and_variables_are_expanded():
    servers = {
        "a": {"command": "x", "args": ["${GONE:-d}", 80], "env": {"T": "${TOKEN}"}, "allow": ["t"], "timeout": 5},
        "b": {"type": "http", "url": "http://localhost/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}},
        "c": {"command": "${GONE}", "disabled": True},
    }
    assert parse_servers(servers, "f", ENVIRONMENT) == (
        [
            ServerConfig("a", "x", ("d", "80"), {"T": "t0ken"}, allow=frozenset("t"), timeout=5),
            ServerConfig("b", url="http://localhost/mcp", headers={"Authorization": "Bearer t0ken"}),
        ],
        [],
    )


@pytest.mark.parametrize(
    "entry",
    [
        *(None, "x", {}, {"command": ""}, {"command": []}, {"url": "ftp://a"}, {"url": "http://["}),
        *({"url": "http://localhost", **more} for more in ({"type": "sse"}, {"headers": {"A": "sk-a\nb"}})),
        *({"command": "x", key: value} for key, value in [("url", "http://localhost"), ("type", []), ("args", "a")]),
        *({"command": "x", key: value} for key, value in [("env", []), ("env", {"A=": ""}), ("allow", "no")]),
        *({"command": "x", key: value} for key, value in [("timeout", 0), ("timeout", "5"), ("disabled", "no")]),
        *({"command": "x", key: value} for key, value in [("enabled", "no"), ("envFile", "a"), ("cwd", "${input:a}")]),
        *({"url": "http://localhost", "bearer_token_env_var": name} for name in ("sk-a", "OPENAI_API_KEY", "GONE")),
        *({"command": "x", key: value} for key, value in [("disabledTools", True), ("enabled_tools", [1])]),
        *({"command": "x", "args": [a]} for a in ("${GONE}", "${OPENAI_API_KEY}", "${INTERLOCK_DATABASE_URL:-}", {})),
    ],
)
def test_a_bad_entry_costs_only_its_own_server(entry):
    (config,), (problem,) = parse_servers({"bad": entry, "good": {"command": "x"}}, "my.json", ENVIRONMENT)
    assert config.name == "good" and "'bad' in my.json" in problem and "sk-" not in problem


LOCAL = ServerConfig("a", "x", ("-y",), {"TOKEN": "t0ken"})
REMOTE = ServerConfig("b", url="http://localhost/mcp", headers={"Authorization": "Bearer t0ken"})
LISTS = {
    "comments.json": """{"mcpServers": { // ours
        "a": {"command": "x", "args": ["-y",], "env": {"TOKEN": "${TOKEN}"}}, /* "old": {}, */
        "b": {"serverUrl": "http://localhost/mcp", "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
        "c": {"command": "x", "enabled": false},}}""",
    "opencode.json": """{"$schema": "x", "mcp": {"c": {"enabled": false},
        "a": {"type": "local", "command": ["x", "-y"], "environment": {"TOKEN": "{env:TOKEN}"}, "timeout": 5000},
        "b": {"type": "remote", "url": "http://localhost/mcp", "headers": {"Authorization": "Bearer {env:TOKEN}"}}}}""",
    "codex.toml": """[mcp_servers]
        a = {command = "x", args = ["-y"], env_vars = ["TOKEN", "GONE"]}
        b = {url = "http://localhost/mcp", bearer_token_env_var = "TOKEN", env_http_headers = {X = "GONE"}}
        c = {command = "x", enabled = false}""",
}


@pytest.mark.parametrize("name", LISTS)
def test_other_agents_lists_give_the_same_servers(tmp_path, name):
    (tmp_path / name).write_text(LISTS[name])
    assert read_config(tmp_path / name, ENVIRONMENT) == ([LOCAL, REMOTE], [])


def test_a_list_that_another_agent_would_start_is_named(tmp_path):
    (tmp_path / "opencode.json").write_text(LISTS["opencode.json"])
    configs, (problem,) = workspace_config(tmp_path / "home", tmp_path, {})
    assert configs == [] and "opencode.json" in problem and "--mcp-config" in problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_the_user_names_can_grant(tmp_path, encoding):
    (path := tmp_path / "m.json").write_text(DOCUMENT, encoding=encoding)
    assert read_config(path, {})[0][0].allows("any")


@pytest.mark.parametrize("content", [None, b"", b"\xff{", b"[]", b'{"mcpServers": []}', b"[" * 9999], ids=range(6))
def test_a_file_that_is_no_config_is_refused_by_name(tmp_path, content):
    if content is not None:
        (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(UsageError, match=r"m\.json"):
        read_config(tmp_path / "m.json", {})


def test_a_workspaces_file_starts_only_the_content_that_was_trusted_there(tmp_path):
    home, workspace, other = tmp_path / "home", tmp_path / "a", tmp_path / "b"
    assert workspace_config(home, workspace, {}) == ([], [])
    for folder in (workspace, other):
        folder.mkdir()
        (folder / ".mcp.json").write_text(DOCUMENT)

    def is_refused(folder):
        configs, problems = workspace_config(home, folder, {})
        return configs == [] and "interlock trust" in problems[0]

    assert is_refused(workspace)
    trust(home, workspace, read_workspace_file(workspace))
    assert workspace_config(home, workspace, {})[0] == [ServerConfig("a", "x")]
    assert is_refused(other)
    (workspace / ".mcp.json").write_text(DOCUMENT + " ")
    assert is_refused(workspace)
    (workspace / ".mcp.json").write_text(DOCUMENT)
    revoke(home, workspace)
    assert is_refused(workspace)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("..")])
def test_a_workspaces_file_that_cannot_be_read_is_only_a_problem(tmp_path, make):
    make(tmp_path / ".mcp.json")
    configs, (problem,) = workspace_config(tmp_path / "home", tmp_path, {})
    assert configs == [] and ".mcp.json" in problem


@pytest.mark.parametrize("name", ["user/.claude/settings.json", ".claude/settings.json", ".claude/settings.local.json"])
def test_a_server_that_claude_codes_settings_turn_off_does_not_start(tmp_path, name):
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}}}')
    trust(tmp_path / "home", tmp_path, read_workspace_file(tmp_path))
    (settings := tmp_path / name).parent.mkdir(parents=True)
    settings.write_text('{"disabledMcpjsonServers": ["a"]}')
    configs, (problem,) = workspace_config(tmp_path / "home", tmp_path, {"HOME": str(tmp_path / "user")})
    assert configs == [ServerConfig("b", "y")] and f"{settings} turns it off" in problem
