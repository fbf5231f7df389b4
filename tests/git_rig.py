"""Real repositories, and what git says of them."""

import os
import subprocess

import pytest
from workspace_rig import Rig

from interlock.domain import git
from interlock.effects.undo import revert_plan
from interlock.workspace.writes import Written

GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_EDITOR": "true",
    **{f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
    "GIT_CONFIG_COUNT": "3",
    "GIT_CONFIG_KEY_0": "init.defaultBranch",
    "GIT_CONFIG_VALUE_0": "main",
    "GIT_CONFIG_KEY_1": "protocol.file.allow",
    "GIT_CONFIG_VALUE_1": "always",
    "GIT_CONFIG_KEY_2": "maintenance.auto",
    "GIT_CONFIG_VALUE_2": "false",
}
FIRST = "git init -q; for f in a b c; do echo $f > $f; done; git add -A; git commit -qm first"
DIRTY = f"""{FIRST}
git switch -qc mine; git branch -qu main; echo own > own; git add own; git commit -qm own; echo s >> c; git stash -q
echo staged >> a; git add a; echo unstaged >> b; echo u > untracked; echo n > intended; git add -N intended
"""
CLASH = "git add -A; git commit -qm x; git switch -q main; echo other >> a; git commit -qam y"
_QUESTIONS = (
    "status --porcelain=v2 --branch",
    "status | grep -Eo 'rebase in progress|still merging|unmerged|cherry-picking|reverting|bisecting' || true",
    "for-each-ref refs/heads refs/tags refs/stash refs/notes",
    "stash list --date=raw",
    "ls-files -s -v",
    "diff",
    "diff --cached",
)


def sh(folder, command, check=True):
    done = subprocess.run(
        ["bash", "-ec", command], cwd=folder, env=os.environ | GIT_ENV, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stderr
    return done.stdout.strip()


def git_state(folder):
    """Fails unless `git fsck` is clean."""
    return sh(folder, "git fsck --no-dangling >&2; " + "; ".join(f"git {question}" for question in _QUESTIONS))


class Repo(Rig):
    def run(self, *commands, check=True):
        steps = []
        for command in commands:
            before = self.snapshots.take(outside=True)
            sh(self.root, command, check)
            steps += self.snapshots.compare(before, self.snapshots.take(outside=True)).changes
        return [step for step in steps if not git.is_push(step)]

    def undo(self, steps, conflicts=()):
        plan, done = revert_plan.plan(self.root, self.blobs, steps), Written()
        revert_plan.write(self.root, self.blobs, plan.changes, done, after_crash=False)
        assert sorted(plan.conflicts | done.failed) == sorted(conflicts), plan.conflicts | done.failed
        return done.applied

    def git(self, *folders):
        return [git_state(self.root / folder) for folder in folders or "."]

    def round_trip(self, *commands, look_at=(), check=True):
        before = self.git(*look_at)
        steps = self.run(*commands, check=check)
        after = self.git() if (self.root / ".git/HEAD").exists() else None
        applied = self.undo(steps)
        assert self.git(*look_at) == before, commands
        self.undo(applied)
        assert after is None or self.git() == after, commands
        return steps


def words(steps):
    return [git.describe(step) for step in steps if step.in_git]


def use_reftable(monkeypatch):
    """New repositories keep their refs in a reftable. INTERLOCK_TEST_GIT names the folder of a git that can."""
    if folder := os.environ.get("INTERLOCK_TEST_GIT"):
        monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
    version = sh(".", "git --version").split()[2]
    if [int(part) for part in version.split(".")[:2]] < [2, 46]:
        pytest.skip(f"these tests need git 2.46, not {version}; set INTERLOCK_TEST_GIT to the folder of a newer one")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
