import os
import shutil
import stat
import subprocess
from itertools import count

import pytest
from draft_kit import needs_overlays, needs_sandbox
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import TICKING, effects, shell, until, wait_until

from interlock import calls, say


def writers_of(path):
    """The processes that work in this file's folder. A pid that the sandbox reports means nothing outside it."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.readlink(f"/proc/{pid}/cwd") == str(path.parent):
                found.append(pid)
        except OSError:
            continue
    return found


def test_a_sandbox_that_cannot_start_is_refused(shop):
    shop.env["INTERLOCK_BWRAP"] = "/bin/false"
    assert "bubblewrap" in shop.cli("run", "go", "--sandbox", "--approve", "all", code=2)["error"]
    assert not shop.model.requests


@needs_sandbox
async def test_a_sandboxed_command_reaches_only_the_workspace_and_the_receipt_says_so(shop):
    shop.write("../user/.ssh/id_ed25519", "PRIVATE")
    address = shop.model.url[7:-3].replace(":", "/")
    probes = f"touch inside ../user/outside; cat ~/.ssh/*; ls {shop.home}; echo > /dev/tcp/{address}"
    shop.model.will(calls(shell(f"{probes} && touch connected"), shell(TICKING)))
    async with shop.harness(sandbox=True, approve="all") as harness:
        await harness.run("go", follow=False)
        await until(lambda: shop.exists("ticks"))
        stopped = await harness.cancel()
        output = await harness.result(stopped.calls[0].id)
    assert set(effects(stopped)) == {"inside", "ticks"} and not shop.exists("../user/outside")
    assert "PRIVATE" not in output and "ledger.db" not in output and "is complete" in stopped.receipt.notes[0]


@needs_sandbox
@pytest.mark.parametrize(
    "command",
    ["{}", "trap '' TERM INT HUP; {}", "setsid sh -c '{}' & sleep 60", "(env -i setsid sh -c '{}' &); sleep 60"],
    ids=["S1", "S2", "S3", "S4"],
)
async def test_a_stop_ends_everything_in_the_sandbox(shop, command):
    shop.model.will(calls(shell(command.format(TICKING))))
    async with shop.harness(sandbox=True, approve="all") as harness:
        await harness.run("go", follow=False)
        await until(lambda: shop.exists("ticks"))
        assert writers_of(shop.ws / "ticks")
        assert (await harness.cancel()).run.state == "cancelled" and not writers_of(shop.ws / "ticks")


@needs_sandbox
def test_a_killed_owner_takes_its_sandbox_along(shop):
    shop.model.will(calls(shell(f"setsid sh -c '{TICKING}' & sleep 60")))
    owner = shop.spawn("run", "go", "--sandbox", "--approve", "all", "-C", str(shop.ws), cwd=shop.root)
    wait_until(lambda: shop.exists("ticks"))
    owner.kill()
    wait_until(lambda: not writers_of(shop.ws / "ticks"))
    assert shop.cli("resume", code=4)["calls"][0]["state"] == "outcome_unknown"


def tree(root):
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
        found[str(path.relative_to(root))] = mode, content
    return found


PATHS = st.sampled_from(["a", "b", "d", "d/x", "d/e", "d/e/y", "link", "new", "new/z"])
OPERATIONS = st.tuples(
    st.sampled_from(
        [
            *("echo one > {0}", "echo two >> {0}", "rm -rf {0}", "mv -T {0} {1}", "cp -rT {0} {1}", "mkdir -p {0}"),
            *("chmod 750 {0}", "ln -sfT {1} {0}", "rm -rf {0}; mkdir {0}", "rm -rf {0}; echo file > {0}", ": > {0}"),
        ]
    ),
    PATHS,
    PATHS,
).map(lambda chosen: chosen[0].format(*chosen[1:]))
_EXAMPLES = count()


@pytest.mark.system
@needs_overlays
@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(OPERATIONS, min_size=1, max_size=6))
async def test_a_drafted_command_leaves_the_same_tree_as_running(shop, operations):
    direct, drafted = (shop.root / f"{name}-{next(_EXAMPLES)}" for name in ("direct", "drafted"))
    (direct / "d/e").mkdir(parents=True)
    for name in ("a", "b", "d/x", "d/e/y"):
        (direct / name).write_text(f"{name}\n")
    (direct / "link").symlink_to("a")
    shutil.copytree(direct, drafted, symlinks=True)
    before, command = tree(direct), f"exec 2>/dev/null; {'; '.join(operations)}; true"
    subprocess.run(["bash", "-c", command], cwd=direct, check=True)

    shop.model.will(calls(shell(command)), say("Done."))
    async with shop.harness(workspace=drafted, approve="draft") as harness:
        status = await harness.run("go")
        assert tree(drafted) == before and bool(status.pending) == (tree(direct) != before)
        if status.pending:
            assert status.pending.calls[0].diff, status.pending.calls[0].note
            await harness.approve(status.pending.id)
    assert tree(drafted) == tree(direct)
