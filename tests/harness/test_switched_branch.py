"""A revert acts only on the branch that holds the run's changes, and names only the files that it wrote."""

import pytest
from draft_kit import drafted, needs_overlays
from git_rig import FIRST, GIT_ENV, sh
from kit import NEW, OLD, edit, effects, shell

from interlock import calls, say
from interlock.ui.present.effects import revert_sentences, state_word

ENV = "export " + " ".join(f"{name}={value}" for name, value in GIT_ENV.items())
FEATURE = f"{FIRST}; git switch -qc feature; echo f > only; git add -A; git commit -qm feature"
WORK = "sed -i s/10/30/ a.conf; rm only"
LEAVE = "git commit -qam work; git switch -q main"


async def ran(shop, harness, *steps):
    shop.model.will(calls(*(shell(f"{ENV}; {one}") if isinstance(one, str) else one for one in steps)), say("Done."))
    return await harness.run("go", thread="t")


@pytest.mark.both_stores
async def test_on_another_branch_nothing_is_reverted_until_the_user_goes_back(shop, free):
    sh(shop.ws, FEATURE)
    run = (await ran(shop, free, WORK)).run.id
    sh(shop.ws, LEAVE)
    preview = (await free.rewind(to=run, dry_run=True)).rewind
    assert set(preview.conflicts) == {"a.conf", "only"}
    assert (await free.rewind(to=run)).rewind.conflicts == preview.conflicts
    assert effects(await free.review(revert=["only"]))["only"] == "conflict"
    for _ in range(3):
        refused = (await free.undo()).revert
        assert refused.changed == ()
    assert "on branch feature, and branch main is checked out" in refused.conflicts["a.conf"]
    assert sh(shop.ws, "git status -s") == ""
    sh(shop.ws, "git switch -q feature")
    assert (await free.undo()).revert.changed == ("a.conf", "only")


@pytest.mark.parametrize(
    ("start", "then", "refused"),
    [
        ("true", "git commit -qam work", False),
        ("true", "git switch -qc new; git commit -qam work", False),
        ("true", "git commit -qam work; git switch -q main; git merge -q feature; git branch -d feature", False),
        ("true", "git commit -qam work; git switch -qc new main", True),
        ("true", "git stash -q; git switch -qc new", True),
        ("git switch -q --detach", "git commit -qam work", False),
        ("git switch -q --detach", "git commit -qam work; git switch -q --detach main", True),
    ],
)
async def test_a_revert_is_refused_only_where_the_work_stayed_behind(shop, free, start, then, refused):
    sh(shop.ws, f"{FEATURE}; {start}")
    await ran(shop, free, WORK)
    sh(shop.ws, then)
    assert (await free.undo()).revert.changed == (() if refused else ("a.conf", "only"))
    assert effects(await free.status("t"))["a.conf"] == ("conflict" if refused else "reverted")


async def test_the_redo_of_an_edit_in_a_linked_worktree_waits_for_its_branch(shop, free):
    sh(shop.root, f"mv '{shop.ws}' main; cd main; {FIRST}; git branch other; git worktree add -q '{shop.ws}' -b side")
    await ran(shop, free, edit("a.conf"))
    sh(shop.ws, "git switch -q other")
    assert (await free.undo()).revert.blocked
    sh(shop.ws, "git switch -q side")
    await free.undo()
    sh(shop.ws, "git switch -q other")
    assert (await free.redo()).revert.blocked
    sh(shop.ws, "git switch -q side")
    await free.redo()
    assert shop.read("a.conf") == NEW


async def test_a_repository_inside_the_workspace_has_its_own_branch(shop, free):
    sh(shop.ws, f"mkdir api; cd api; {FEATURE}")
    await ran(shop, free, "rm api/only")
    sh(shop.ws / "api", LEAVE)
    assert "is checked out in api" in (await free.undo()).revert.conflicts["api/only"]


async def test_a_rewind_follows_the_switches_that_the_runs_made(shop, free):
    sh(shop.ws, FEATURE)
    run = (await ran(shop, free, WORK)).run.id
    await ran(shop, free, LEAVE)
    assert (await free.rewind(to=run, dry_run=True)).rewind.conflicts == {}
    assert (await free.rewind(to=run)).rewind.conflicts == {}
    assert sh(shop.ws, "git status -sb") == "## feature"
    assert (await free.redo()).rewind.conflicts == {}


async def test_a_rollback_on_another_branch_plants_nothing(shop, harness):
    sh(shop.ws, FEATURE)
    shop.model.will(calls(shell("rm only")), calls(edit("a.conf")), say("Done."))
    await harness.approve((await harness.run("go", thread="t")).pending.id)
    sh(shop.ws, LEAVE)
    await harness.send("t", "another way", mode="rollback")
    await harness.resume("t")
    assert effects((await harness.runs("t"))[0]) == {"only": "conflict"}
    assert not shop.exists("only")


async def test_after_a_switch_in_the_middle_of_a_run_each_file_goes_back_on_its_own_branch(shop, harness):
    sh(shop.ws, FEATURE)
    shop.model.will(calls(shell("rm only")), calls(edit("a.conf")), say("Done."))
    waiting = await harness.approve((await harness.run("go", thread="t")).pending.id)
    sh(shop.ws, LEAVE)
    await harness.approve(waiting.pending.id)
    assert (await harness.undo()).revert.blocked
    assert (await harness.review(revert=["a.conf"])).revert.changed == ("a.conf",)
    sh(shop.ws, "git switch -q feature")
    assert (await harness.undo()).revert.changed == ("only",)


@needs_overlays
async def test_an_applied_draft_belongs_to_its_branch(shop, drafting):
    sh(shop.ws, FEATURE)
    await drafting.approve((await drafted(shop, drafting, WORK)).pending.id)
    sh(shop.ws, LEAVE)
    assert (await drafting.undo()).revert.blocked


async def test_a_run_that_was_stored_without_its_branch_gets_it_from_the_reflog(shop, free):
    sh(shop.ws, f"export GIT_COMMITTER_DATE='2020-01-01 12:00'; {FEATURE}")
    await ran(shop, free, WORK)
    with free._controls.ledger.write("t") as tx:
        tx.db.run("UPDATE runs SET checkouts = NULL")
    sh(shop.ws, LEAVE)
    assert (await free.undo()).revert.blocked
    sh(shop.ws, "git switch -q feature")
    assert (await free.undo()).revert.changed == ("a.conf", "only")


async def test_a_file_that_was_already_put_back_is_not_called_restored(shop, free):
    await ran(shop, free, edit("a.conf"), edit("b.conf"))
    shop.write("a.conf", OLD)
    done = await free.undo()
    assert [state_word(effect) for effect in done.effects] == ["untouched", "restored"]
    assert [one.text for one in revert_sentences(done.revert)] == ["Restored: b.conf.", "Needed no change: a.conf."]


async def test_a_redo_can_be_repeated_until_its_conflict_is_settled(shop, free):
    await ran(shop, free, edit("a.conf"), edit("b.conf"))
    await free.undo()
    shop.write("a.conf", "timeout=5\n")
    assert [list((await free.redo()).revert.conflicts) for _ in range(3)] == [["a.conf"]] * 3
    shop.write("a.conf", OLD)
    assert (await free.redo()).revert.changed == ("a.conf",)
    assert shop.confs()[:2] == [NEW, NEW]
