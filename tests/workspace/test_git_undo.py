"""Git's state goes back with the files, and never over what someone has done since."""

import os
import random
import shutil
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from git_rig import CLASH, DIRTY, FIRST, Repo, sh, words

from interlock.domain import git
from interlock.effects.git import git_objects, git_revert, git_watch
from interlock.effects.snapshots.scanner import collect
from interlock.effects.undo import revert_plan
from interlock.workspace import disk
from interlock.workspace.git import GitFolder
from interlock.workspace.writes import Written


@pytest.fixture
def rig(tmp_path):
    with Repo(tmp_path) as rig:
        yield rig


@pytest.fixture
def dirty(rig):
    sh(rig.root, DIRTY)
    return rig


PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.mark.parametrize(
    "commands",
    [
        ["git add -A; git commit -qm all"],
        ["git reset -q; git stash -qu; git switch -q main; git branch -qD mine", "git stash clear", PRUNE],
        [f"git reset -q --hard main; {PRUNE}"],
        ["git checkout -q --detach; git tag -a v1 -m v1; git notes add -m note; git branch -m mine mine/new"],
        [CLASH, "git merge mine || true"],
        [CLASH, "git rebase main mine || true"],
        ["git checkout -q --orphan empty"],
        ["git update-index --skip-worktree c; git config user.name x; echo 'exit 1' > .git/hooks/pre-push"],
        ["git commit -qm x", "rm -rf .git"],
        ["rm -rf .git; git init -q; git add -A; git commit -qm anew"],
        ["rm -rf .git", "git init -q", "git add -A; git commit -qm anew"],
        ["mv .git old.git"],
    ],
    ids=lambda commands: commands[-1][:30],
)
def test_undo_puts_the_repository_back_and_redo_forward(dirty, commands):
    assert words(dirty.round_trip(*commands))


@pytest.mark.parametrize(
    "damage", ["rm .git/HEAD", "rm -rf .git/objects", "rm -rf .git/objects/??", "echo > .git/index"]
)
def test_a_repository_that_a_command_damaged_is_put_back(dirty, damage):
    before = dirty.git()
    steps = dirty.run(damage)
    assert words(steps) == ["repository .git replaced or damaged"]
    dirty.undo(steps)
    assert dirty.git() == before


@pytest.mark.parametrize("start", ["git merge mine", "git rebase main mine"])
def test_an_operation_that_the_run_ended_is_in_progress_again(dirty, start):
    sh(dirty.root, f"{CLASH}; {start} || true")
    kind, before = start.split()[1], dirty.git()
    steps = dirty.run(f"git {kind} --abort; {PRUNE}")
    assert f"{kind} in progress ended" in words(steps)
    dirty.undo(steps)
    assert dirty.git() == before
    sh(dirty.root, f"git add -A; git {kind} --continue")


def test_changes_are_told_in_gits_words(dirty):
    tip, stash = sh(dirty.root, "git rev-parse mine stash | cut -c1-7").split()
    said = words(dirty.run("git stash drop -q; git checkout -qf main; git branch -qD mine; git tag v1 " + tip))
    assert said == [
        "HEAD moved from mine to main",
        "git's config changed",
        "the index changed",
        f"branch mine deleted, was {tip}",
        f"stash {stash} dropped",
        f"tag v1 created at {tip}",
    ]


def test_looking_packing_and_fetching_are_no_effect_but_a_push_is_named(dirty):
    sh(dirty.base, "git clone -q --bare work far; cd work; git remote add origin ../far")
    before = dirty.snapshots.take()
    sh(dirty.root, "touch c; git status; git log; git diff; git gc -q; git fetch -q")
    found = dirty.snapshots.compare(before, before := dirty.snapshots.take())
    assert (found.changes, found.not_covered) == ([], [])
    sh(dirty.root, "git push -q origin mine:new")
    (push,) = dirty.snapshots.compare(before, dirty.snapshots.take()).changes
    assert git.describe(push).startswith("pushed ") and not push.revertible


@pytest.mark.parametrize("command", ["git remote remove origin", "git remote rename origin up", "git branch -D alias"])
def test_a_remotes_refs_and_a_symbolic_ref_go_back(dirty, command):
    sh(dirty.base, "git clone -q --bare work far; cd work; git remote add origin ../far; git fetch -q origin")
    sh(dirty.root, "git remote set-head origin main; git symbolic-ref refs/heads/alias refs/heads/main")
    before = sh(dirty.root, refs := "git for-each-ref --format='%(refname) %(objectname) %(symref)'")
    dirty.undo(dirty.undo(dirty.undo(dirty.run(command))))
    assert sh(dirty.root, refs) == before


def test_a_pruned_tree_that_the_index_remembers_comes_back_with_it(rig):
    sh(rig.root, f"{FIRST}; git rm -q a; git write-tree")
    rig.round_trip(f"git reset -q; {PRUNE}")


def test_odd_names_go_back(dirty):
    names = r"""'é"x' $'b\xff' x/y"""
    sh(dirty.root, rf"for b in {names}; do git branch $b; done; touch $'n\nl' $'\xfe'; git add -A")
    before = sh(dirty.root, state := "(git for-each-ref; git ls-files -s; git status -s) | cat -v")
    dirty.undo(dirty.run(f"git branch -qD {names}; git branch x; git reset -q --hard; {PRUNE}"))
    assert sh(dirty.root, state) == before


@pytest.mark.parametrize("setting", ["git update-index --split-index", "git sparse-checkout set --sparse-index d"])
def test_a_split_or_sparse_index_goes_back_and_keeps_what_was_staged_since(rig, setting):
    sh(rig.root, f"mkdir d e; echo 1 > d/f; echo 2 > e/f; {FIRST}; {setting}; echo x >> d/f")
    before, steps = rig.git(), rig.run("git commit -qam x; git sparse-checkout set e")
    sh(rig.root, "echo z > z; git add z; git write-tree")
    after = rig.git()
    applied = rig.undo(rig.undo(steps))
    assert rig.git() == after
    rig.undo(applied)
    sh(rig.root, "git rm -qf z; git write-tree")
    assert rig.git() == before


def test_the_index_stays_once_what_the_run_staged_is_committed(dirty):
    steps = dirty.run("git add b")
    sh(dirty.root, "git commit -qm other a")
    dirty.undo(dirty.undo(steps))
    sh(dirty.root, "git commit -qm mine b")
    dirty.undo(steps, conflicts=[".git//index"])
    assert sh(dirty.root, "git diff --cached --name-only") == ""


def test_staging_after_a_commands_end_is_told_from_a_refresh_of_the_index(dirty):
    steps = dirty.run("git add b; git tag v1")
    ended = time.time_ns()
    sh(dirty.root, "sleep 0.05; touch c; git status")
    assert git_watch.changed_after(dirty.root, steps, ended) == set()
    sh(dirty.root, "git add untracked")
    assert git_watch.changed_after(dirty.root, steps, ended) == {".git//index"}


def test_a_removed_worktree_is_named_and_its_branch_comes_back(dirty):
    sh(dirty.root, "git worktree add -q ../side main")
    before, tip = dirty.snapshots.take(), sh(dirty.root, "git rev-parse main")
    sh(dirty.root, "git worktree remove -f ../side; git branch -qD main")
    found = dirty.snapshots.compare(before, dirty.snapshots.take())
    assert found.not_covered == ["../side/"]
    dirty.undo(found.changes)
    assert sh(dirty.root, "git rev-parse main") == tip


@pytest.mark.system
@pytest.mark.parametrize("last", ["true", "rm -rf .git"])
def test_a_revert_that_is_cut_short_at_any_write_is_finished(dirty, monkeypatch, last):
    class Crash(BaseException):
        pass

    def counted(write, counts):
        def then_crash(*args, **more):
            result = write(*args, **more)
            if counts(*args) and next(written) == at:
                raise Crash
            return result

        return then_crash

    before = dirty.git()
    sh(dirty.root, "rm .git/hooks/*")
    monkeypatch.setattr(
        disk, "apply", counted(disk.apply, lambda _, change, *__: change.path in ("a", "HEAD", "index"))
    )
    monkeypatch.setattr(GitFolder, "run", counted(GitFolder.run, lambda _, *words: "-m" in words or "-d" in words))
    for crash_at in count():
        at, written = None, count()
        steps = dirty.run("git reset -q; git stash clear; git stash -qu; git switch -q main; git branch -qD mine", last)
        changes, at, written = revert_plan.plan(dirty.root, dirty.blobs, steps).changes, crash_at, count()
        try:
            revert_plan.write(dirty.root, dirty.blobs, changes, Written(), after_crash=False)
        except Crash:
            revert_plan.write(dirty.root, dirty.blobs, changes, done := Written(), after_crash=True)
            assert (done.failed, dirty.git()) == ({}, before), crash_at
        else:
            break
    assert crash_at > 3


def test_a_branch_that_has_moved_on_stays_with_its_checkout(dirty):
    steps = dirty.run("git switch -qc other; git commit -qm agent; git tag v1")
    sh(dirty.root, "git commit -qm mine --allow-empty")
    head = sh(dirty.root, "git rev-parse HEAD")
    dirty.undo(steps, conflicts=[".git//HEAD", ".git//refs/heads/other"])
    assert sh(dirty.root, "git rev-parse HEAD; git branch --show-current; git tag") == f"{head}\nother"


def test_a_branch_that_the_user_has_checked_out_is_not_deleted(dirty):
    steps = dirty.run("git branch one; git branch two")
    sh(dirty.root, "git switch -q one; git worktree add -q ../elsewhere two")
    dirty.undo(steps, conflicts=[".git//refs/heads/one", ".git//refs/heads/two"])


def test_what_was_staged_and_stashed_since_stays(dirty):
    sh(dirty.root, "git rm -q --cached intended")
    steps = dirty.run("git stash drop -q; git add b")
    sh(dirty.root, "git add untracked; echo later >> c; git stash push -qm later c")
    dirty.undo(steps)
    assert sh(dirty.root, "git diff --cached --name-only").split() == ["a", "untracked"]
    assert sh(dirty.root, "git stash list --format=%gs").split("\n")[0] == "On mine: later"
    assert sh(dirty.root, "git stash list | wc -l") == "2"


def test_a_stash_is_not_dropped_while_its_changes_cannot_be_put_back(dirty):
    steps = dirty.run("git reset -q; git stash push -q b")
    (dirty.root / "b").write_text("mine\n")
    dirty.undo(steps, conflicts=["b", ".git//refs/stash"])
    assert "unstaged" in sh(dirty.root, "git stash show -p")


def test_the_first_commit_and_a_new_repository_are_taken_back(rig):
    steps = rig.run("git init -q")
    rig.round_trip("echo a > a; git add a; git commit -qm first")
    rig.undo(steps, conflicts=[".git//"])
    rig.undo(rig.run("git clone -q . inner/copy", "cd inner/copy; git commit -qm x --allow-empty"))
    assert sorted(os.listdir(rig.root)) == [".git", "a"]


@pytest.mark.parametrize("kept", [True, False])
def test_a_moved_repository_moves_back_whole(rig, monkeypatch, kept):
    if not kept:
        monkeypatch.setattr(git_objects, "keep", lambda *_: None)
    sh(rig.root, f"mkdir api; cd api; {DIRTY}")
    before = rig.git("api")
    rig.undo(rig.run("mv api backend"))
    assert rig.git("api") == before and os.listdir(rig.root) == ["api"]


def test_objects_are_copied_where_they_cannot_be_linked(tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system")
    with TemporaryDirectory(dir="/dev/shm") as state, Repo(tmp_path, state=Path(state)) as rig:
        sh(rig.root, DIRTY)
        rig.round_trip("rm -rf .git")


def test_in_a_subfolder_the_rest_of_the_working_tree_goes_back_too(tmp_path):
    sh(tmp_path, f"mkdir -p top/sub; cd top; echo s > sub/s; {DIRTY} git rm -q --cached intended")
    with Repo(tmp_path, root=tmp_path / "top/sub") as rig:
        steps = rig.round_trip("echo x >> s; git stash -qu; git switch -q main; git branch -qD mine", look_at=[".."])
        assert "../untracked" in [step.path for step in steps]


def test_a_linked_worktree_leaves_the_main_checkout_to_its_user(tmp_path):
    sh(tmp_path, f"mkdir main; cd main; {FIRST}; git worktree add -q ../work -b side; echo x >> ../work/a")
    with Repo(tmp_path) as rig:
        steps = rig.run(f"git commit -qam x; git switch -qc new; {PRUNE}; cd ../main; git commit -qm u --allow-empty")
        theirs = sh(tmp_path / "main", "git rev-parse HEAD")
        rig.undo(steps)
        assert sh(rig.root, "git status -sb; git branch --list new") == "## side\n M a"
        assert sh(tmp_path / "main", "git rev-parse HEAD") == theirs


def test_submodules_and_inner_worktrees_go_back(rig):
    sh(rig.base, f"mkdir lib; cd lib; {FIRST}; cd ../work; {FIRST}; git submodule -q add ../lib; git commit -qm lib")
    both = (".", "lib")
    assert any(
        "in submodule lib" in one
        for one in words(rig.round_trip("cd lib; git rm -q a; git commit -qm x", look_at=both))
    )
    rig.round_trip("git worktree add -q trees/one -b one", look_at=both)
    rig.round_trip("rm -rf .git lib", look_at=(*both, "trees/one"))


def test_a_shallow_clone_goes_back(dirty, tmp_path):
    sh(tmp_path, f"git clone -q --depth 1 file://{dirty.root} shallow")
    with Repo(tmp_path, root=tmp_path / "shallow") as rig:
        rig.round_trip(f"git checkout -q --orphan x; git branch -qD mine; git rm -qrf .; {PRUNE}")


def test_no_program_that_the_repository_names_is_started(dirty):
    mark = f"touch {dirty.base}/ran"
    steps = dirty.run("git reset -q; git stash -q; git switch -q main; git branch -qD mine")
    hooks = "for h in reference-transaction post-index-change post-checkout"
    sh(dirty.root, f"{hooks}; do printf '#!/bin/sh\\n{mark}' > .git/hooks/$h; chmod +x .git/hooks/$h; done")
    sh(dirty.root, f"echo '* filter=f' > .git/info/attributes; echo >> .git/config '[filter \"f\"]\nclean={mark}'")
    sh(dirty.root, f"echo >> .git/config '[core]\nfsmonitor={mark}'")
    revert_plan.write(
        dirty.root, dirty.blobs, revert_plan.plan(dirty.root, dirty.blobs, steps).changes, Written(), after_crash=False
    )
    assert sh(dirty.root, "git symbolic-ref HEAD") == "refs/heads/mine"
    assert not (dirty.base / "ran").exists()


def test_a_lock_or_a_missing_git_is_an_obstacle_and_a_deleted_repository_needs_no_git(dirty, monkeypatch):
    before, steps = dirty.git(), dirty.run("git tag v1")
    for lock in (".git/index.lock", ".git/refs/tags/v1.lock"):
        (dirty.root / lock).parent.mkdir(exist_ok=True)
        (dirty.root / lock).touch()
        assert f"{lock} exists" in git_revert.obstacle(dirty.root, steps)
        (dirty.root / lock).unlink()
    dirty.undo(steps)
    with monkeypatch.context() as without:
        without.setenv("PATH", "/nowhere")
        assert "git is not on the PATH" in git_revert.obstacle(dirty.root, steps)
        dirty.snapshots.take()
        dirty.undo(dirty.call(lambda: shutil.rmtree(dirty.root / ".git")).changes)
    assert dirty.git() == before


def test_gc_keeps_what_a_recorded_change_needs_and_frees_the_rest(dirty):
    before, steps = dirty.git(), dirty.run("rm -rf .git")
    dirty.snapshots.close()
    entries = [entry for step in steps for entry in (step.before, step.after) if entry]
    folder, needed = dirty.state / "snapshots", [entry.origin for entry in entries]
    collect(folder, dirty.blobs, snapshots=(), digests=(), repositories=needed, min_age_s=-1)
    dirty.undo(steps)
    assert dirty.git() == before
    collect(folder, dirty.blobs, snapshots=(), digests=(), min_age_s=-1)
    assert os.listdir(dirty.state / "objects") == []


MOVES = (
    "echo {n} >> {f}", "rm {f}", "chmod +x {f}", "ln -sf a l{b}", "git add {f}", "git add -A", "git add -N {f}",
    "git rm -qf {f}", "git mv {f} m{n}", "git commit -qm {n}", "git commit -qam {n}", "git commit -q --amend -m {n}",
    "git stash -q", "git stash -qu", "git stash pop", "git stash drop", "git stash clear", "git switch -c {b}",
    "git switch {b}", "git checkout -f {b}", "git checkout --detach HEAD~", "git branch -D {b}", "git branch -M {b}",
    "git tag -f t{b}", "git tag -d t{b}",
    "git reset --hard HEAD~", "git reset --soft HEAD~", "git reset",
    "git clean -fd", "git merge {b}", "git merge --abort", "git rebase {b}", "git rebase --abort",
    "git cherry-pick {b}", "git revert HEAD", "git restore {f}", "git pack-refs --all",
    "git status", "git bisect start", PRUNE,
)  # fmt: skip


@pytest.mark.system
@pytest.mark.parametrize("seed", range(int(os.environ.get("INTERLOCK_TEST_SEEDS", 12))))
def test_random_git_commands_are_undone_and_redone(dirty, seed):
    rng = random.Random(seed)

    def command():
        moves = rng.choices(MOVES, k=rng.randint(1, 5))
        values = {"f": ["a", "b", "c", "own", "untracked"], "b": ["main", "mine", "x"], "n": range(1000)}
        return "; ".join(f"({m.format(**{k: rng.choice(v) for k, v in values.items()})}) || true" for m in moves)

    sh(dirty.root, command())
    dirty.round_trip(*(command() for _ in range(rng.randint(1, 4))))
