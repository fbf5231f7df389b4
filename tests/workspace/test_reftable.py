"""A reftable, the default from git 3 on, holds the refs and logs that are otherwise files of their own."""

import time

import pytest
from git_rig import CLASH, DIRTY, Repo, sh, use_reftable, words

from interlock.effects.git import git_revert, git_watch


@pytest.fixture
def dirty(tmp_path, monkeypatch):
    use_reftable(monkeypatch)
    with Repo(tmp_path) as rig:
        sh(rig.root, DIRTY)
        yield rig


@pytest.mark.parametrize("start", ["cherry-pick mine", "revert --no-edit mine", "rebase main mine"])
def test_an_operation_is_ended_by_undo_and_in_progress_again_after_redo(dirty, start):
    sh(dirty.root, CLASH)
    before, steps = dirty.git(), dirty.run(f"! git {start}")
    assert f"{start.split()[0]} in progress" in words(steps)
    after, applied = dirty.git(), dirty.undo(steps)
    assert dirty.git() == before
    assert sh(dirty.root, "git for-each-ref --include-root-refs '[CR]*_HEAD'") == ""
    dirty.undo(applied)
    assert dirty.git() == after


def test_a_fetch_is_no_effect_and_a_push_is_named(dirty):
    sh(dirty.base, "git clone -q --bare work far; cd work; git remote add origin ../far; git push -q origin mine:old")
    sh(dirty.base, "git -C far branch -f old main")
    before = dirty.snapshots.take()
    sh(dirty.root, "git fetch -q")
    assert dirty.snapshots.compare(before, before := dirty.snapshots.take()).changes == []
    sh(dirty.root, "git push -q origin mine:new")
    tip = sh(dirty.root, "git rev-parse mine")[:7]
    assert words(dirty.snapshots.compare(before, dirty.snapshots.take()).changes) == [f"pushed {tip} to origin/new"]


def test_a_change_of_the_refs_format_goes_back_whole(dirty):
    dirty.round_trip("git refs migrate --ref-format=files")


def test_the_tables_lock_is_an_obstacle(dirty):
    steps = dirty.run("git tag v1")
    (dirty.root / ".git/reftable/tables.list.lock").touch()
    assert "tables.list.lock exists" in git_revert.obstacle(dirty.root, steps)


def test_a_ref_that_moved_after_a_commands_end_is_seen_as_late(dirty):
    ended = time.time_ns()
    steps = dirty.run("git symbolic-ref HEAD refs/heads/main")
    assert git_watch.changed_after(dirty.root, steps, ended) == {".git//HEAD"}
