"""What undo says and does about git, folders, and what could not be saved."""

import signal
import time

import pytest
from git_rig import DIRTY, FIRST, GIT_ENV, git_state, sh
from kit import NEW, OLD, effects, gate, shell, wait_until

from interlock import calls, say
from interlock.effects import progress
from interlock.effects.snapshots import attribution, recorder, survey

ENV = "export " + " ".join(f"{name}={value}" for name, value in GIT_ENV.items())
FILL = "seq 41 | xargs touch"
TAG = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >"


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(survey, "MAX_HEAVY_ENTRIES", 40)


async def ran(shop, harness, *commands):
    shop.model.will(calls(*(shell(f"{ENV}; {command}") for command in commands)), say("Done."))
    return await harness.run("go", thread="t")


def listed(status):
    return {effect.name: effect.change for effect in status.effects}


def file_clock_passes(shop, moment):
    """Returns once a file that is changed gets a later time than this."""
    probe = shop.root / "clock"
    wait_until(lambda: probe.touch() or probe.stat().st_ctime > moment, "the file system's clock")


@pytest.fixture
def data(shop):
    sh(shop.ws, f"echo data/ > .gitignore; mkdir -p data/deep; {TAG} data/CACHEDIR.TAG; cd data/deep; {FILL}")
    file_clock_passes(shop, time.time() + attribution._SLACK_S)  # a file as new as a command counts as changed by it


async def test_git_effects_are_listed_told_to_the_model_and_reverted_by_id(shop, free):
    sh(shop.ws, DIRTY)
    before = git_state(shop.ws)
    done = await ran(shop, free, "git switch -qc other; git add b")
    assert [(e.path, e.change) for e in done.effects] == [(None, "git")] * 3
    assert "In git: HEAD moved from mine to other" in await free.result(done.calls[0].id)
    index = next(effect for effect in (await free.diff()).effects if "index" in effect.name)
    assert index.diff == "b changed in the index\n"
    assert (await free.review(revert=[index.id])).revert.changed == (index.id,)
    assert sh(shop.ws, "git branch --show-current; git diff --cached --name-only").split() == ["other", "a"]
    assert "HEAD moved from mine to other" in shop.text("undo", "t")
    assert git_state(shop.ws) == before
    shop.model.will(say("OK"))
    await free.run("next", thread="t")
    assert "Reverted: in git, HEAD moved from mine to other" in str(shop.model.requests[-1])


async def test_undo_of_a_run_that_only_committed_leaves_the_run_before(shop, free):
    sh(shop.ws, DIRTY)
    await ran(shop, free, "mv a.conf renamed")
    before = git_state(shop.ws)
    await ran(shop, free, "git commit -qam all")
    await free.undo()
    assert git_state(shop.ws) == before and shop.exists("renamed")


async def test_a_rewind_over_a_hand_commit_does_what_its_preview_says(shop, free):
    sh(shop.ws, DIRTY)
    first = await ran(shop, free, "git commit -qam one; git switch -qc other")
    await ran(shop, free, "git switch -q mine; git commit -qm two --allow-empty")
    hand = sh(shop.ws, "git commit -qm hand --allow-empty; git rev-parse HEAD")
    await ran(shop, free, "echo 3 >> b; git commit -qam three")
    expected = (await free.rewind(to=first.run.id, dry_run=True)).rewind
    done = (await free.rewind(to=first.run.id)).rewind
    assert (done.git, done.conflicts) == (expected.git, expected.conflicts)
    assert done.conflicts and sh(shop.ws, "git rev-parse HEAD") == hand


async def test_a_push_is_named_as_beyond_undo(shop, free):
    sh(shop.ws, f"{DIRTY} git init -q --bare ../far; git remote add origin ../far")
    await ran(shop, free, "git commit -qm x; git push -q origin mine")
    pushed = sh(shop.ws, "git rev-parse origin/mine")
    last = shop.text("undo", "t", code=5).strip().split("\n")[-1]
    assert f"Not restored: pushed {pushed[:7]} to origin/mine (a push is beyond undo" in last
    assert sh(shop.ws, "git rev-parse origin/mine") == pushed != sh(shop.ws, "git rev-parse mine")


async def test_a_held_index_lock_leaves_files_and_git_alone_until_it_is_gone(shop, free):
    sh(shop.ws, DIRTY)
    before = git_state(shop.ws)
    await ran(shop, free, "sed -i s/10/30/ a.conf; git commit -qam x")
    shop.write(".git/index.lock", "")
    for _ in range(3):
        assert ".git/index.lock exists" in shop.text("undo", "t", code=5)
    assert shop.read("a.conf") == NEW and shop.exists(".git/index.lock")
    (shop.ws / ".git/index.lock").unlink()
    await free.undo()
    assert git_state(shop.ws) == before


async def test_git_is_put_back_after_the_store_was_collected(shop, free):
    sh(shop.ws, DIRTY)
    before = git_state(shop.ws)
    await ran(shop, free, "git commit -qam x", "rm -rf .git")
    await ran(shop, free, "true")
    await free.gc()
    await free.undo()
    assert git_state(shop.ws) == before


@pytest.mark.parametrize("command", ["rm -r data", "mv data elsewhere/", "rm -r data/*"])
async def test_a_lost_folder_is_an_effect_that_cannot_be_reverted(shop, free, data, command):
    sh(shop.ws, "mkdir elsewhere")
    done = await ran(shop, free, f"{command}; sed -i s/10/30/ a.conf")
    assert [(e.name, e.revertible) for e in done.effects] == [("a.conf", True), ("data/", False)]
    assert "it was not saved, so this cannot be undone" in await free.result(done.calls[0].id)
    assert "data/" in shop.text("diff", "t")
    assert "Not restored: data (the folder was not saved" in shop.text("undo", "t", code=5)
    assert shop.read("a.conf") == OLD


async def test_a_stash_that_may_hold_a_folder_that_is_not_covered_is_dropped_only_when_named(shop, free, data):
    sh(shop.ws, FIRST)
    await ran(shop, free, "git stash -qa")
    (stash,) = (effect for effect in (await free.undo()).effects if "stash" in effect.name)
    assert stash.only_when_named and stash.state == "kept" and sh(shop.ws, "git stash list")
    await free.review(revert=[stash.id])
    assert not sh(shop.ws, "git stash list")


async def test_a_folder_that_is_not_covered_is_named_only_if_it_was_changed(shop, free, data):
    assert (await ran(shop, free, "ls -R data > /dev/null; touch new")).run.not_covered == ()
    changed = await ran(shop, free, "echo x >> data/deep/7")
    assert changed.run.not_covered == ("data/",) and not changed.effects


async def test_a_large_folder_that_the_run_made_and_deleted_is_no_effect(shop, free):
    assert not (await ran(shop, free, f"mkdir .venv; cd .venv; {FILL}", "rm -r .venv")).effects


async def test_saved_files_stay_revertible_in_later_calls_after_their_folder_outgrew_its_budget(shop, free):
    sh(shop.ws, "mkdir .venv; echo 1 > .venv/one; echo 2 > .venv/two")
    done = await ran(shop, free, f"cd .venv; rm one; {FILL}", "echo bad > .venv/two")
    assert listed(done) == {".venv/one": "deleted", ".venv/two": "modified"}
    assert "Not restored: .venv/ (not covered" in shop.text("undo", "t", code=5)
    assert (shop.read(".venv/one"), shop.read(".venv/two")) == ("1\n", "2\n")


async def test_a_folder_is_listed_only_when_nothing_inside_accounts_for_it(shop, free):
    sh(shop.ws, "mkdir -m 700 keys old; touch keys/k; chmod 755 .")
    commands = (
        "mkdir -p new/empty full gone; rmdir old; chmod 777 keys; chmod 750 .",
        "touch full/f gone/f",
        "rm gone/f",
    )
    assert listed(await ran(shop, free, *commands)) == {
        "./": "modified",
        "full/f": "created",
        "gone/": "created",
        "keys/": "modified",
        "new/empty/": "created",
        "old/": "deleted",
    }
    assert "700 to 777" in shop.text("diff", "t")
    shop.write("gone/mine", "")
    undone = await free.undo()
    assert undone.revert.left == {"gone": "it holds other files"} and effects(undone)["gone"] == "kept"
    assert sh(shop.ws, "stat -c '%n %a' . keys old; ls -d */").split() == [
        ".",
        "755",
        "keys",
        "700",
        "old",
        "700",
        "gone/",
        "keys/",
        "old/",
    ]
    await free.redo()
    assert sh(shop.ws, "stat -c %a . keys; ls -d new/*/").split() == ["750", "777", "new/empty/"]


async def test_a_revert_names_its_files_and_folds_tool_caches(shop, free):
    await ran(shop, free, "sed -i s/10/30/ a.conf; touch new; mkdir __pycache__; touch __pycache__/{1..30}.pyc")
    lines = [" ".join(line.split()) for line in shop.text("undo", "t").split("\n")]
    assert lines[1:4] == ["restored modified a.conf", "removed created new", "30 files in tool caches: removed"]
    assert "Restored: a.conf.\n" in (log := shop.text("log", "t")) and "Removed: new.\n" in log


@pytest.mark.parametrize("ahead_s", [2, -2])
async def test_a_file_system_with_another_clock_changes_nothing(shop, free, data, monkeypatch, ahead_s):
    sh(shop.ws, "echo precious > ../outside")
    file_clock_passes(shop, time.time() + 2 * attribution._SLACK_S)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + ahead_s)
    done = await ran(shop, free, "echo x > made; mv ../outside moved")
    assert {e.path: e.only_when_named for e in done.effects} == {"made": False, "moved": True}
    assert done.run.not_covered == ()


def test_hand_edits_while_the_owner_is_suspended_are_not_the_commands(shop):
    shop.model.will(calls(shell(f"{gate()}; echo theirs > theirs")), say("Done."))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all", "--json")
    wait_until(lambda: (shop.root / "at-gate").exists())
    owner.send_signal(signal.SIGSTOP)
    shop.open_gate()
    wait_until(lambda: shop.exists("theirs"))
    (record,) = (shop.home / "calls").glob("*.record")
    wait_until(lambda: "confirmed" in record.read_text())
    # A change sooner after the command's end counts as the command's.
    file_clock_passes(shop, record.stat().st_mtime + recorder._CLOCK_SLACK_S + recorder._PROMPT_S)
    shop.write("b.conf", "mine\n")
    owner.send_signal(signal.SIGCONT)
    shop.finish(owner)
    shop.cli("undo", "t", code=5)
    assert shop.read("b.conf") == "mine\n" and not shop.exists("theirs")


async def test_what_another_threads_job_wrote_is_its_effect_and_not_reverted_with_this_one(shop, free):
    job = shell(f"{gate('go')}; echo result > report; {gate('end')}", background=True)
    shop.model.will(calls(job), say("Started."))
    await free.hold("other")
    await free.run("serve", thread="other")
    await shop.at_gate("go")
    async for event in free.events("other"):
        if event.type == "run_ended":
            break
    shop.model.will(calls(shell("touch ../go; until [ -e report ]; do sleep .01; done")), say("Done."))
    await free.run("go", thread="t")
    await free.release("other")
    await free.undo("t")
    assert shop.exists("report") and list(effects(await free.status("other"))) == ["report"]


async def test_a_long_scan_and_revert_show_progress(shop, free, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_S", 0)
    await ran(shop, free, "seq 500 | xargs touch")
    await free.undo()
    said = " ".join(event.text for event in await free.log() if event.type == "notice")
    assert "Scanning the workspace" in said and "Reverting: " in said
