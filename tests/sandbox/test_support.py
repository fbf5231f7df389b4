"""Where the sandbox starts, and what is said where it does not."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from draft_kit import SECRET, output, told
from kit import small_disk

from interlock import say
from interlock.shell.sandbox import bubblewrap
from interlock.shell.support import probe, remedy


async def doctor(shop):
    shop.model.will(say("OK"))
    async with shop.harness() as harness:
        return {check.name: check for check in await harness.doctor()}


@contextmanager
def on_overlay(folder):
    for name in ("lower", "upper", "work", folder.name):
        (folder.parent / name).mkdir()
    options = ",".join(f"{name}dir={folder.parent / name}" for name in ("lower", "upper", "work"))
    if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", folder], capture_output=True).returncode:
        pytest.skip("mounting an overlay is not permitted here")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("program", ["false", "true", "/no/bwrap"])
def test_without_a_working_bubblewrap_nothing_is_supported(shop, program):
    support = probe(shop.home, shop.ws, shop.env | {"INTERLOCK_BWRAP": program})
    assert "bubblewrap" in support.sandbox
    assert support.draft == support.sandbox


async def test_a_state_folder_on_an_overlay_holds_no_draft_and_the_other_modes_still_hide_secrets(shop):
    shop.write(".env", SECRET)
    with on_overlay(shop.home):
        checks = await doctor(shop)
        (result,) = await told(shop, "cat a.conf; rev .env 2>/dev/null", mode="sandbox")
    assert (checks["sandbox"].state, checks["draft"].state) == ("ok", "unavailable")
    assert "INTERLOCK_HOME" in checks["draft"].detail
    assert output(result) == "timeout=10"


async def test_a_mount_inside_the_workspace_is_named_and_plan_mode_shows_it(shop):
    with small_disk(shop.ws / "my data"):
        shop.write("my data/rows", "there\n")
        shop.write("my data/.env", SECRET)
        checks = await doctor(shop)
        (result,) = await told(shop, "cd my*; cat rows; rev .env 2>/dev/null", mode="plan")
    assert f"{shop.ws}/my data is a mount" in checks["draft"].detail
    assert output(result) == "there"


@pytest.mark.parametrize("mode", ["plan", "sandbox"])
async def test_a_state_folder_inside_the_workspace_is_hidden(shop, mode):
    shop.env["INTERLOCK_HOME"] = str(shop.ws / "var/state")
    assert "INTERLOCK_HOME" in (await doctor(shop))["draft"].detail
    (result,) = await told(shop, "mv var moved 2>/dev/null; cat a.conf; find . -name ledger.db", mode=mode)
    assert output(result) == "timeout=10"


def test_the_step_for_a_system_that_restricts_user_namespaces_survives_a_restart(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "kernel.apparmor_restrict_unprivileged_userns=0 | sudo tee /etc/sysctl.d/" in remedy(tmp_path)


@pytest.mark.system
@pytest.mark.timeout(600)
def test_the_sandbox_passes_its_tests_for_a_user_who_is_not_root(shop):
    if os.geteuid():
        pytest.skip("the other tests already run as such a user")
    tests = Path(__file__).parents[1]
    as_user = [bubblewrap(os.environ), "--unshare-user", "--uid", "1000", "--gid", "1000", "--dev-bind", "/", "/"]
    chosen = [tests / "sandbox", tests / "harness/test_draft_hazards.py", "-m", "not system", "-p", "no:cacheprovider"]
    argv = [*as_user, sys.executable, "-m", "pytest", "-q", *chosen, f"--basetemp={shop.root}/inner"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    assert int(done.stdout.rpartition(" passed")[0].split()[-1]) > 80


async def test_a_sandbox_leaves_no_folder_that_a_plain_delete_would_fail_on(shop):
    shop.write("../user/.npm/package", "warm\n")
    await told(shop, "touch ~/.npm/new made")
    assert [path for path in shop.home.rglob("*") if path.is_dir() and not path.stat().st_mode & 0o700] == []
