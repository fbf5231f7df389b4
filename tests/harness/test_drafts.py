"""A whole task in a private draft, and one approval for it."""

import asyncio
import os
import random
import shutil
import signal

import pytest
from draft_kit import DRAFT, LINES, drafted, files, heard, needs_overlays, picture, results, write
from git_rig import FIRST, sh
from kit import NEW, OLD, edit, shell, states, until, wait_until

from interlock import BusyError, SpentError, call, calls, say
from interlock.effects.draft import upper_folder

pytestmark = needs_overlays


async def test_file_tools_and_commands_share_one_view_and_one_approval_applies_it(shop, drafting):
    sh(shop.ws, "mkdir old; echo 1 > old/f; ln -s old/f link")
    before = picture(shop.ws)
    status = await drafted(
        shop,
        drafting,
        edit("a.conf"),
        "grep -q 30 a.conf && mv old new && ln -sfn new/f link && rm c.conf",
        write("old/again"),
        call("delete_file", path="b.conf"),
        call("list_files"),
        call("read_file", path="link"),
        call("read_file", path="b.conf"),
        call("search", pattern="timeout"),
        "ls old",
    )
    listed, linked, missing, found, seen = (await results(drafting, status))[4:9]
    assert listed.split("\n") == ["a.conf", "link -> new/f", "new/f", "old/again"]
    assert "1" in linked and "does not exist" in missing and found.startswith("a.conf:1") and "b.conf" not in found
    assert seen.endswith("\nagain\n") and picture(shop.ws) == before and not status.effects
    done = await drafting.approve(status.pending.id)
    assert (done.run.state, done.run.answer, done.draft) == ("completed", "Done.", None)
    assert sorted(picture(shop.ws)) == ["a.conf", "link", "new", "new/f", "old", "old/again"]
    assert not os.listdir(shop.home / "drafts")
    await drafting.undo()
    assert picture(shop.ws) == before


async def test_a_check_is_current_only_if_it_and_all_after_it_changed_nothing(shop, drafting):
    shop.write("a.conf", OLD + LINES)
    steps = (
        "false",
        edit("a.conf", "=10", "=30"),
        "echo early",
        "touch new",
        "mkdir __pycache__; touch __pycache__/x",
        "exit 3",
    )
    status = await drafted(shop, drafting, *steps)
    assert [(c.exit_status, c.current) for c in status.pending.checks] == [
        *((1, False), (0, False), (0, False)),
        *((0, True), (3, True)),
    ]
    assert files(status) == ["a.conf", "new"]
    assert "exit status 3, on exactly these files" in shop.text("status", "t")
    shop.write("a.conf", OLD + LINES + "mine\n")
    assert not any(check.current for check in (await drafting.status("t")).pending.checks)
    merged = await drafting.resume("t")
    assert merged.pending.id != status.pending.id and not any(check.current for check in merged.pending.checks)


async def test_a_draft_that_changed_nothing_asks_nobody(shop, drafting):
    done = await drafted(shop, drafting, edit("a.conf"), "sed -i s/30/10/ a.conf; touch b.conf")
    assert (done.run.state, done.draft) == ("completed", None)


async def test_an_edit_that_does_not_merge_goes_back_to_the_model_with_the_users_version(shop, drafting):
    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    shop.write("a.conf", "timeout=45\n")
    shop.model.will(calls(edit("a.conf", "45", "31")), say("Again."))
    second = await drafting.approve(status.pending.id)
    assert shop.confs() == ["timeout=45\n", OLD, OLD] and "does not merge" in heard(shop)
    await drafting.approve(second.pending.id)
    assert shop.confs() == ["timeout=31\n", NEW, OLD]


async def test_a_file_that_the_user_adds_to_a_deleted_folder_stays(shop, drafting):
    sh(shop.ws, "mkdir d; touch d/old")
    status = await drafted(shop, drafting, "rm -r d")
    shop.write("d/mine", "mine\n")
    shop.model.will(calls(shell("touch more")), say("More."))
    second = await drafting.reject(status.pending.id, "look again")
    await drafting.approve(second.pending.id)
    assert os.listdir(shop.ws / "d") == ["mine"]


async def test_a_hand_edit_during_a_command_that_changes_the_same_file_is_not_lost(shop, drafting):
    shop.model.will(calls(shell("echo theirs >> a.conf; until grep -q mine b.conf; do sleep .01; done")), say("Done."))
    await drafting.run("go", thread="t", follow=False)
    await until(lambda: list(shop.home.glob("drafts/*/upper/a.conf")))
    shop.write("a.conf", "mine\n")
    shop.write("b.conf", "mine\n")
    await drafting.finished("t")
    done = await drafting.status("t")
    assert done.run.state == "completed" and shop.read("a.conf") == "mine\n"
    assert "Someone changed a.conf" in (await results(drafting, done))[0]


async def test_a_partial_approval_drops_the_rest_and_tells_the_model(shop, drafting):
    shop.write("list", LINES)
    status = await drafted(shop, drafting, "sed -i 's/^line 2$/wanted/; s/^line 35$/unwanted/' list; touch extra")
    wanted = next(hunk.id for hunk in status.pending.calls[0].hunks if "+wanted" in hunk.diff)
    done = await drafting.approve(status.pending.id, only=[wanted], reason="only that")
    assert (done.run.state, done.draft) == ("completed", None) and not shop.exists("extra")
    assert shop.read("list") == LINES.replace("line 2\n", "wanted\n")
    await drafted(shop, drafting)
    assert "+unwanted" in heard(shop)
    assert "only that" in heard(shop)


async def test_a_job_sees_later_edits_and_is_stopped_before_the_approval(shop, drafting):
    job = shell("until grep -q 30 a.conf && [ -e new ]; do sleep .01; done; touch seen; sleep 60", background=True)
    waits = "until [ -e seen ]; do sleep .01; done"
    status = await drafted(shop, drafting, job, "cat a.conf", edit("a.conf"), write("new"), waits)
    assert files(status) == ["a.conf", "new", "seen"] and status.calls[0].cause.code == "draft_offered"


async def test_a_sub_agent_works_in_the_same_draft(shop, drafting):
    shop.model.will(calls(call("sub_agent", task="edit")), calls(edit("a.conf")), say("Edited."))
    status = await drafted(shop, drafting, "cp a.conf copy")
    await drafting.approve(status.pending.id)
    assert shop.read("copy") == NEW


async def test_threads_draft_side_by_side_without_waiting_for_the_workspace(shop, drafting):
    shop.write("list", LINES)
    one = await drafted(shop, drafting, edit("list", "line 2\n", "one\n"), thread="one")
    two = await drafted(shop, drafting, "sed -i 's/^line 35$/two/' list; ! grep one list", thread="two")
    await drafting.approve(one.pending.id)
    await drafting.approve((await drafting.approve(two.pending.id)).pending.id)
    assert shop.read("list") == LINES.replace("line 2\n", "one\n").replace("line 35\n", "two\n")


async def test_an_escalation_puts_the_draft_up_first_and_then_asks_for_the_command(shop, drafting):
    sh(shop.ws, FIRST)
    commit = "git -c user.name=t -c user.email=t commit -qam x"
    first = await drafted(shop, drafting, edit("a.conf"), commit, shell(commit, escalate="it writes to git"))
    assert "is never applied" in (said := (await results(drafting, first))[1]) and "`escalate`" in said
    assert first.pending.is_draft and shop.read("a.conf") == OLD
    second = await drafting.approve(first.pending.id)
    assert [one.tool for one in second.pending.calls] == ["shell"] and shop.read("a.conf") == NEW
    assert (await drafting.approve(second.pending.id)).run.state == "completed"
    assert sh(shop.ws, "git log --format=%s; git status --short").split() == ["x", "first"]


async def test_rejecting_the_draft_skips_the_escalation(shop, drafting):
    shop.model.will(calls(edit("a.conf"), shell("touch ran", escalate="network")), calls(edit("b.conf")), say("OK"))
    status = await drafting.reject((await drafting.run("go")).pending.id, "not yet")
    assert states(status.calls)[:3] == ["done", "skipped", "rejected"] and "not yet" in heard(shop)


async def test_escalate_leaves_the_sandbox_and_asks_even_under_approve_all(shop):
    async with shop.harness(approve="all", sandbox=True) as harness:
        status = await drafted(shop, harness, shell("touch ../outside", escalate="it writes outside"))
        await harness.approve(status.pending.id)
    assert (shop.root / "outside").exists()


def test_without_a_sandbox_edits_are_drafted_and_every_command_asks(shop):
    shop.env["INTERLOCK_BWRAP"] = "/nonexistent"
    shop.model.will(calls(edit("a.conf"), call("delete_file", path="c.conf")), calls(shell("ls > seen")), say("Done."))
    said = shop.text("run", "go", "--thread", "t", *DRAFT, code=3)
    assert shop.confs() == [OLD] * 3 and "draft of 2 files (+1 -2)" in said
    second = shop.cli("approve", shop.cli("status", "t")["pending"]["id"], code=3)
    shop.cli("approve", second["pending"]["id"])
    assert shop.read("seen").split() == ["a.conf", "b.conf", "seen"]
    assert shop.text("log", "t").count("every command asks") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_draft_outlives_its_owner_and_the_workspace_never_changes(shop, number):
    before = picture(shop.ws)
    shop.model.will(calls(edit("a.conf")), calls(shell("echo half > half; (setsid sleep 60 &); sleep 60")))
    owner = shop.spawn("run", "go", "--thread", "t", *DRAFT)
    wait_until(lambda: list(shop.home.glob("drafts/*/upper/half")))
    assert "+half" in shop.text("diff", "t")
    owner.send_signal(number)
    owner.communicate()
    stopped = shop.cli("cancel", "t")
    assert (stopped["run"]["state"], stopped["pending"], picture(shop.ws)) == ("cancelled", None, before)
    shop.cli("gc", "--older-than", "0")
    shop.model.will(say("Done."))
    shop.cli("approve", shop.cli("resume", "t", code=3)["pending"]["id"])
    assert (shop.read("a.conf"), shop.read("half")) == (NEW, "half\n")


def test_a_kill_in_mid_apply_is_finished_by_resume(shop):
    shop.model.will(calls(shell("mkdir o; cd o; seq 1000 | split -l1 -a4")), say("Done."))
    owner = shop.spawn("approve", shop.cli("run", "go", "--thread", "t", *DRAFT, code=3)["pending"]["id"])
    wait_until(lambda: shop.exists("o/xaaaa"))
    owner.kill()
    owner.communicate()
    assert shop.cli("resume", "t")["run"]["state"] == "completed" and len(os.listdir(shop.ws / "o")) == 1000


async def test_discard_ends_the_draft_and_a_change_of_mode_is_refused_until_then(shop, drafting):
    await drafted(shop, drafting, edit("a.conf"))
    await drafting.cancel("t")
    async with shop.harness(approve="all") as other:
        with pytest.raises(BusyError, match="interlock discard t"):
            await other.run("next", thread="t")
        assert (await other.discard("t")).draft is None and not os.listdir(shop.home / "drafts")
        with pytest.raises(SpentError):
            await other.discard("t")
        await drafted(shop, other, "cp a.conf copy")
    assert shop.read("copy") == OLD and "discarded the draft" in heard(shop)


async def test_discard_at_the_approval_cancels_the_run(shop, drafting):
    await drafted(shop, drafting, edit("a.conf"))
    done = await drafting.discard("t")
    assert (done.run.state, done.pending, done.draft, shop.read("a.conf")) == ("cancelled", None, None, OLD)


async def test_a_rollback_takes_only_its_own_run_out_of_the_draft(shop, drafting):
    await drafted(shop, drafting, edit("a.conf"))
    await drafting.cancel("t")
    await drafted(shop, drafting, "echo more >> a.conf; rm b.conf; mkdir d; touch d/f")
    shop.model.will(say("Fine."))
    await drafting.send("t", "no, leave it", mode="rollback")
    await drafting.approve((await drafting.resume("t")).pending.id)
    assert shop.confs() == [NEW, OLD, OLD] and not shop.exists("d")


async def test_a_draft_follows_a_workspace_that_was_moved(shop, drafting):
    status = await drafted(shop, drafting, edit("a.conf"), "touch new")
    shop.ws = shop.ws.rename(shop.root / "moved")
    await asyncio.to_thread(shop.cli, "approve", status.pending.id, "-C", str(shop.ws))
    assert shop.read("a.conf") == NEW and shop.exists("new")


async def test_an_ignored_folder_is_one_line_unless_only_the_draft_ignores_it(shop, drafting):
    shop.write(".gitignore", "dist/\nhuge/\n")
    command = "echo src/ >> .gitignore; mkdir dist src huge; seq 30 | split -l1 - dist/; echo x > src/f"
    status = await drafted(shop, drafting, f"{command}; cd huge; seq 20 | xargs touch", "test -e huge/7")
    assert files(status) == [".gitignore", "dist/", "huge/", "src/f"]
    assert status.pending.checks[-1].exit_status == 0
    await drafting.approve(status.pending.id)
    assert len(os.listdir(shop.ws / "dist")) == 30


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("seq 60 | xargs touch", "more than 50 paths"),
        ("truncate -s 9G big", "over 8 GiB"),
        ("git init -q sub", "cannot change a repository"),
        ("ln a.conf twin", "hard link"),
        ("chmod 700 .", "mode of the workspace"),
        ("rm -r cfg; touch cfg", "holds a hidden secret file"),
    ],
)
async def test_what_cannot_be_applied_exactly_is_taken_out_and_the_rest_stays(
    shop, drafting, monkeypatch, command, why
):
    monkeypatch.setattr(upper_folder, "MAX_PATHS", 50)
    sh(shop.ws, "chmod 755 .; mkdir cfg d; echo S=secret > cfg/.env; touch d/f")
    earlier = "sed -i s/10/30/ a.conf; rm -r d b.conf; mkdir d"
    status = await drafted(
        shop, drafting, earlier, f"echo x | tee -a a.conf b.conf; rm -r d c.conf; {command}", "ls . d"
    )
    said, listed = (await results(drafting, status))[1:3]
    assert "taken out of the draft" in said and why in said
    assert listed.endswith(".:\na.conf\nc.conf\ncfg\nd\n\nd:\n") and files(status) == ["a.conf", "b.conf", "d/f"]
    await drafting.approve(status.pending.id)
    assert shop.read("a.conf") == NEW


async def test_a_draft_changes_a_large_file_and_undo_takes_that_back(shop, drafting):
    sh(shop.ws, "truncate -s 33M shop.db")
    await drafting.approve((await drafted(shop, drafting, "echo more >> shop.db")).pending.id)
    assert (shop.ws / "shop.db").read_bytes() == bytes(33 << 20) + b"more\n"
    await drafting.undo()
    assert (shop.ws / "shop.db").read_bytes() == bytes(33 << 20)


async def test_editing_a_secret_file_asks(shop, drafting):
    shop.write(".env", "S=hunter2\n")
    status = await drafted(shop, drafting, edit(".env", "S=", "T="))
    assert "commands can read it" in status.pending.calls[0].note
    await drafting.approve((await drafting.approve(status.pending.id)).pending.id)
    assert shop.read(".env") == "T=hunter2\n"


PATHS = ["a.conf", "f", "d", "d/f", "d/e", "d/e/g", "n", "n/f"]
COMMANDS = [
    "echo {n} >> {p}", "rm -rf {p}", "mkdir -p {p}", "mv -T {p} {q}", "[[ {q} = {p}/* ]] || cp -rT {p} {q}",
    "chmod 750 {p}", "ln -sfT {n} {p}", "sed -i s/1/2/ {p}", ": > {p}",
]  # fmt: skip
"""No folder is copied into itself, since how far that gets depends on the order of its inodes."""


@pytest.mark.system
@pytest.mark.parametrize("seed", range(int(os.environ.get("INTERLOCK_TEST_SEEDS", 10))))
async def test_drafting_and_approving_gives_the_same_tree_as_running_directly(shop, seed):
    rng = random.Random(seed)
    sh(shop.ws, "mkdir -p d/e; echo 1 | tee f d/f d/e/g")
    direct = shop.root / "direct"
    shutil.copytree(shop.ws, direct)
    before = picture(shop.ws)

    def step():
        p, q, n = rng.choice(PATHS), rng.choice(PATHS), rng.randrange(100)
        if rng.random() < 0.6:
            return "; ".join(rng.choice(COMMANDS).format(p=rng.choice(PATHS), q=q, n=n) for _ in range(3)) + f" # {n}"
        return rng.choice([write(p, f"{n}\n"), call("delete_file", path=p), edit(p, "1", f"1{n}")])

    steps = [step() for _ in range(10)]
    async with shop.harness(approve="draft") as harness:
        status = await drafted(shop, harness, *steps)
        assert picture(shop.ws) == before
        if status.pending:
            assert (await harness.approve(status.pending.id)).run.state == "completed"
    ours, shop.ws = shop.ws, direct
    async with shop.harness(approve="all") as harness:
        await drafted(shop, harness, *steps, thread="direct")
    assert picture(ours) == picture(direct), steps
