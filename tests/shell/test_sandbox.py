import os
import socket
import subprocess
from dataclasses import replace

import pytest

from interlock.domain.errors import CallError
from interlock.shell.overlay import Mount, obstacle
from interlock.shell.sandbox import Sandbox, bubblewrap, credential_paths, probe


@pytest.fixture
def mounted(sandboxed):
    if reason := probe().overlay:
        pytest.skip(reason)
    (upper := sandboxed.state / "draft/upper").mkdir(parents=True)
    mount = Mount(bubblewrap(os.environ), sandboxed.workspace, upper)
    sandboxed.sandbox = replace(sandboxed.sandbox, mount=mount)
    yield sandboxed
    mount.close()


def prepare(bench, script):
    subprocess.run(["bash", "-ec", script], cwd=bench.workspace, check=True)


def tree(root):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {str(path.relative_to(root)): (path.lstat().st_mode, content(path)) for path in root.rglob("*")}


async def test_only_the_workspace_and_a_private_tmp_are_writable(sandboxed):
    outside = sandboxed.workspace.parent / "outside"
    _, text = await sandboxed.run(
        f"touch inside {outside}; mktemp; for p in / /usr /etc /run ~; do [ -w $p ] && echo writable $p; done;"
        "grep CapEff /proc/self/status; echo pid $$; ls -A /run"
    )
    *_, temporary, capabilities, pid = text.splitlines()
    assert (sandboxed.workspace / "inside").exists() and not outside.exists()
    assert temporary.startswith("/tmp/") and not os.path.exists(temporary)
    assert (capabilities.split()[1], pid) == ("0" * 16, "pid 2")


async def test_git_hooks_and_config_cannot_be_changed_or_moved_aside(sandboxed):
    prepare(sandboxed, "mkdir -p .git/hooks; echo original > .git/config")
    await sandboxed.run(
        "echo x >> .git/config; touch .git/hooks/pre-commit .git/index; rm .git/config; mv .git/hooks .git/h; mv .git g"
    )
    assert set(tree(sandboxed.workspace)) == {".git", ".git/hooks", ".git/config", ".git/index"}
    assert (sandboxed.workspace / ".git/config").read_text() == "original\n"


async def test_hidden_paths_are_masked_inside_the_workspace_too(sandboxed):
    prepare(sandboxed, "mkdir -p a/keys; echo private | tee .env a/keys/id; ln -s .env link")
    before = tree(sandboxed.workspace)
    hidden = tuple(sandboxed.workspace / name for name in ("link", "a/keys", "a/keys/id", "absent"))
    sandboxed.sandbox = Sandbox(sandboxed.workspace, hidden)
    _, text = await sandboxed.run("cat .env link a/keys/id; echo x > .env; touch a/keys/new; mv a b; rm .env")
    assert "private" not in text
    assert tree(sandboxed.workspace) == before


async def test_a_workspace_inside_a_hidden_folder_still_shows(sandboxed):
    sandboxed.sandbox = Sandbox(sandboxed.workspace, (sandboxed.workspace.parent,))
    assert (await sandboxed.run("touch made; ls .. ."))[1].split() == [".:", "made", "..:", "workspace"]


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_off_unless_allowed(sandboxed, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        sandboxed.sandbox = replace(sandboxed.sandbox, network=network)
        exit, _ = await sandboxed.run(f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert (exit.status == 0) is network


@pytest.mark.parametrize("program", ["false", "true", "/no/bwrap"])
async def test_without_a_working_bubblewrap_nothing_runs(bench, program, monkeypatch):
    monkeypatch.setenv("INTERLOCK_BWRAP", program)
    bench.shell = bench.new_shell(INTERLOCK_BWRAP=program)
    with pytest.raises(CallError, match="bubblewrap"):
        await bench.start("touch ran", sandbox=Sandbox(bench.workspace, ()))
    assert not (bench.workspace / "ran").exists()
    assert "bubblewrap" in probe().sandbox and probe().overlay


def test_credential_paths_are_those_that_exist(tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".netrc").touch()
    assert set(credential_paths(tmp_path)) == {tmp_path / ".ssh", tmp_path / ".netrc"}


async def test_commands_on_one_mount_see_each_others_writes_and_the_workspace_gets_none(mounted):
    job = await mounted.ready("test ! -e go && echo ready; until [ -e go ]; do sleep .01; done; echo seen > answer")
    await mounted.run("touch go")
    await job.ended
    assert (await mounted.run("cat answer"))[1] == "seen\n"
    assert (mounted.sandbox.mount.root / "answer").exists() and tree(mounted.workspace) == {}


async def test_a_command_on_a_mount_can_be_stopped(mounted):
    process = await mounted.ready("touch half; (setsid sleep 30 &); echo ready; sleep 30")
    process.stop()
    assert (await process.ended).confirmed_at
    assert (mounted.running(), tree(mounted.workspace)) == ([], {})


def test_an_overlay_inside_the_workspace_is_refused(tmp_path):
    assert "INTERLOCK_HOME" in obstacle(tmp_path / "state", tmp_path)
