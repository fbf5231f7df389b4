"""A draft under stops, bad input, and a user who keeps working."""

import errno
import os
import signal
import subprocess
from pathlib import Path

import pytest
from draft_kit import DRAFT, LINES, by_hand, drafted, files, heard, needs_overlays, picture, results, write
from git_rig import FIRST, sh
from graph_kit import T, answer, decide, make, shown, task
from kit import NEW, OLD, edit, shell, small_disk, states, wait_until

from interlock import call, calls, say
from interlock.workspace import layers

pytestmark = needs_overlays

JOB = shell("sleep 60", background=True)


def named(marker):
    """The living processes that have this among their arguments."""
    found = subprocess.run(["grep", "-lszxF", marker, *map(str, Path("/proc").glob("[0-9]*/cmdline"))], stdout=-1)
    return found.stdout.split()


LOOP = "sh -c 'for n in $(seq 1200); do echo tick >> ticks; sleep 0.05; done' \"$PWD:drill\""
DRILLS = {
    "S1": f"sed -i s/10/30/ a.conf b.conf; {LOOP}; sed -i s/10/30/ c.conf",
    "S2": f"trap '' TERM INT HUP; {LOOP}",
    "S3": f"setsid {LOOP} & sleep 60",
    "S4": f"(env -i setsid {LOOP} &); sleep 60",
    "S5": f"setsid {LOOP} & sleep 60",
}


@pytest.mark.parametrize("drill", DRILLS)
def test_a_stop_leaves_no_process_an_untouched_workspace_and_the_draft(shop, drill):
    before, marker = picture(shop.ws), f"{shop.ws}:drill"
    shop.model.will(calls(shell(DRILLS[drill])))
    owner = shop.spawn("run", "go", "--thread", "t", *DRAFT)
    wait_until(lambda: list(shop.home.glob("drafts/*/upper/ticks")))
    assert named(marker)
    if drill == "S5":
        owner.send_signal(signal.SIGKILL)
        wait_until(lambda: not named(marker), "the loop to end with its owner")
    stopped = shop.cli("cancel", "t")
    assert (stopped["run"]["state"], stopped["pending"], named(marker)) == ("cancelled", None, [])
    assert picture(shop.ws) == before and "+tick" in (diff := shop.text("diff", "t")) and "c.conf\n" not in diff


async def test_a_check_is_not_current_after_a_file_is_deleted(shop, drafting):
    status = await drafted(shop, drafting, "cat a.conf", call("delete_file", path="a.conf"))
    assert [check.current for check in status.pending.checks] == [False]


async def test_beside_a_job_commands_see_what_the_user_has_saved_since(shop, drafting):
    saves = "echo mine > ../new; mv ../new a.conf; echo mine > later; rm b.conf"
    shop.model.will(calls(JOB), calls(shell("cat a.conf b.conf later")), by_hand(shop, saves, "echo more >> a.conf"))
    status = await drafted(shop, drafting, "cat later && test ! -e b.conf")
    await drafting.approve(status.pending.id)
    assert shop.read("a.conf") == "mine\nmore\n" and status.pending.checks[-2].exit_status == 0


async def test_beside_a_job_what_was_taken_out_is_gone_for_commands_too(shop, drafting):
    refused = "echo bad > a.conf; rm b.conf; mkdir d; mkfifo d/pipe"
    status = await drafted(shop, drafting, JOB, refused, "cat a.conf b.conf; ls; echo more >> a.conf")
    assert (await results(drafting, status))[2].count(OLD) == 2
    await drafting.approve(status.pending.id)
    assert shop.confs() == [OLD + "more\n", OLD, OLD] and not shop.exists("d")


async def test_a_file_that_the_draft_only_touched_follows_the_users_edits(shop, drafting):
    shop.model.will(calls(shell("touch a.conf b.conf")), by_hand(shop, "echo mine > a.conf; rm b.conf", "cat ?.conf"))
    assert (await results(drafting, await drafted(shop, drafting)))[1].endswith("\nmine\ntimeout=10\n")


async def test_a_conflict_in_a_deleted_folder_keeps_the_other_deletions(shop, drafting):
    sh(shop.ws, "mkdir -p d/e; echo 1 | tee d/one d/e/two d/e/mine")
    status = await drafted(shop, drafting, "rm -r d")
    shop.write("d/e/mine", "mine\n")
    shop.model.will(say("Again."))
    await drafting.approve((await drafting.approve(status.pending.id)).pending.id)
    assert sorted(picture(shop.ws / "d")) == ["e", "e/mine"]


async def test_a_folder_that_the_user_replaces_by_a_link_is_seen_as_that(shop, drafting):
    sh(shop.ws, "mkdir d")
    status = await drafted(shop, drafting, write("d/new"))
    sh(shop.ws, "mv d real; ln -s real d")
    shop.model.will(say("As it is."), calls(write("d/new")), say("Again."))
    await drafting.approve((await drafting.reject(status.pending.id)).pending.id)
    assert shop.read("real/new") == "x\n"


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        (["mkdir .turbo; mv docs/notes.txt .turbo/"], ".turbo/notes.txt"),
        (["mv docs .turbo; echo more >> .turbo/notes.txt"], ".turbo/notes.txt"),
        (["cp docs/notes.txt n.pyc", "rm docs/notes.txt", "echo more >> n.pyc"], "n.pyc"),
        (["mv docs/notes.txt n.pyc", "mkdir -p .turbo/a; mv n.pyc .turbo/a/b"], ".turbo/a/b"),
    ],
)
async def test_a_file_that_is_moved_to_a_caches_name_lands_there(shop, drafting, steps, kept):
    shop.write("docs/notes.txt", "mine\n")
    status = await drafted(shop, drafting, *steps, "mkdir __pycache__; echo else > __pycache__/x")
    await drafting.approve(status.pending.id)
    assert shop.read(kept).startswith("mine\n")
    assert not (shop.exists("docs/notes.txt") or shop.exists("__pycache__"))
    await drafting.undo("t")
    assert (shop.read("docs/notes.txt"), shop.exists(kept)) == ("mine\n", False)


async def test_an_edit_of_a_cache_is_refused_and_not_dropped_in_silence(shop, drafting):
    shop.write(".DS_Store", "x")
    done = await drafted(shop, drafting, call("delete_file", path=".DS_Store"))
    assert states(done.calls) == ["failed"] and "escalate" in heard(shop)


async def test_a_command_that_fills_the_disk_is_taken_out_and_the_rest_stays(shop):
    with small_disk(shop.home):
        async with shop.harness(approve="draft") as harness:
            status = await drafted(shop, harness, edit("a.conf"), "head -c 9M /dev/urandom > big", "touch after")
            assert "taken out of the draft" in heard(shop) and files(status) == ["a.conf", "after"]
            await harness.approve(status.pending.id)
    assert shop.read("a.conf") == NEW


async def test_odd_names_are_applied_and_undone(shop, drafting):
    before = picture(shop.ws)
    names = "$'a\\nb' $'\\xff\\xfe' ' -x' 'é,:\\' '.wh.a.conf' " + "n" * 255
    status = await drafted(shop, drafting, f"for n in {names}; do echo 1 > \"$n\"; done; ln -s $'\\xff' link")
    shop.text("diff", "t"), shop.cli("status", "t")
    await drafting.approve(status.pending.id)
    assert len(os.listdir(shop.ws)) == 10
    await drafting.undo()
    assert picture(shop.ws) == before


async def test_a_path_too_long_to_read_is_taken_out_and_the_rest_stays(shop, drafting):
    deep = f"for n in $(seq 25); do mkdir {'d' * 200}; cd d*; done; touch f"
    status = await drafted(shop, drafting, edit("a.conf"), deep)
    assert files(status) == ["a.conf"] and "taken out of the draft" in heard(shop)


@pytest.mark.parametrize("place", ["sub", "../odd,na:me\\ x"])
async def test_a_subfolder_or_a_linked_worktree_is_drafted_and_its_repository_is_not(shop, place):
    sh(shop.ws, f"mkdir sub; cp a.conf sub; {FIRST}; git worktree add -q --detach '../odd,na:me\\ x'")
    workspace, before = (shop.ws / place).resolve(), picture(shop.ws / ".git")
    async with shop.harness(approve="draft", workspace=workspace) as harness:
        status = await drafted(shop, harness, "sed -i s/10/30/ a.conf; git add -A; git commit -qm x")
        assert files(status) == ["a.conf"] and picture(shop.ws / ".git") == before
        await harness.approve(status.pending.id)
    assert (workspace / "a.conf").read_text() == NEW


async def test_a_partial_approval_beside_a_job_drops_the_rest(shop, drafting):
    first = await drafted(shop, drafting, JOB, edit("a.conf"), edit("b.conf"), shell("true", escalate="network"))
    second = await drafting.approve(first.pending.id, only=[first.pending.calls[0].hunks[0].id])
    done = await drafting.approve(second.pending.id)
    assert (done.run.state, shop.confs()) == ("completed", [NEW, OLD, OLD])


async def test_a_file_of_another_owner_gets_a_clear_message_or_keeps_its_owner(shop, drafting):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    sh(shop.ws, "chown 1234:1234 a.conf b.conf")
    status = await drafted(shop, drafting, edit("a.conf"), "echo more >> b.conf")
    assert "escalate" in (await results(drafting, status))[1]
    await drafting.approve(status.pending.id)
    assert shop.confs() == [NEW, OLD, OLD] and (shop.ws / "a.conf").stat().st_uid == 1234


async def test_read_only_folders_are_edited_merged_and_applied(shop, drafting):
    shop.write("d/list", LINES)
    sh(shop.ws, "echo 1 > d/f; chmod 555 d")
    locks = "mkdir -p new/in; echo 1 > new/in/f; chmod 0 new/in/f; chmod 555 new/in new; echo 2 > d/f"
    status = await drafted(shop, drafting, "sed 's/^line 2$/ours/' d/list > /tmp/x; cat /tmp/x > d/list", locks)
    sh(shop.ws, "echo mine >> d/list; echo mine > d/f")
    shop.model.will(say("Again."))
    done = await drafting.approve((await drafting.approve(status.pending.id)).pending.id)
    assert shop.read("d/list") == LINES.replace("line 2\n", "ours\n") + "mine\n" and done.run.state == "completed"
    assert [(shop.ws / path).stat().st_mode & 0o777 for path in ("d", "new/in", "new/in/f")] == [0o555, 0o555, 0]


async def test_a_folder_that_cannot_be_read_does_not_block_the_draft(shop, drafting):
    sh(shop.ws, "mkdir d; touch d/f; chmod 0 d")
    status = await drafted(shop, drafting, edit("a.conf"), "chmod 755 d; echo 1 > d/f")
    await drafting.approve(status.pending.id)
    assert shop.read("a.conf") == NEW


async def test_a_rejected_draft_is_shown_again_after_each_answer(shop, drafting):
    status = await drafted(shop, drafting, edit("a.conf"))
    for _ in range(4):
        shop.model.will(say("Because it was too short."))
        status = await drafting.reject(status.pending.id, "why?")
    assert (await drafting.approve(status.pending.id)).run.state == "completed" and shop.read("a.conf") == NEW


async def test_a_failure_while_a_command_is_taken_out_loses_no_earlier_work(shop, drafting, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(layers, "put", fail_once)
    status = await drafted(shop, drafting, "sed -i s/10/30/ a.conf", "echo bad > a.conf; mkfifo pipe")
    await drafting.approve(status.pending.id)
    assert shop.read("a.conf") == NEW and not shop.exists("pipe")


def test_create_graph_interrupts_once_for_the_whole_draft(shop):
    shop.model.will(
        calls(edit("a.conf")), calls(shell("cp a.conf copy")), say("Done."), calls(edit("b.conf")), say("Both.")
    )
    graph = make("create_graph", shop.ws, shop.env, approve="draft")
    (action,) = shown(graph.invoke(task(), T))["action_requests"]
    assert "+timeout=30" in action["description"] and "copy" in action["description"]
    shown(graph.invoke(decide({"type": "reject", "message": "b too"}), T))
    assert shop.confs() == [OLD] * 3 and "b too" in heard(shop)
    assert answer(graph.invoke(decide("approve"), T)) == "Both."
    assert shop.confs() == [NEW, NEW, OLD] and shop.read("copy") == NEW
