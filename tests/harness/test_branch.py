"""A draft lands on a new branch, with none of the user's uncommitted work."""

import hashlib
import signal
import sys

import forks
import pytest
from draft_kit import drafted, heard, needs_overlays
from git_rig import FIRST, sh
from kit import LINES, OLD, with_changed

from interlock import UsageError, say

pytestmark = needs_overlays

ME = "git config user.name Ada; git config user.email ada@example.org"
REPOSITORY = f"{FIRST}; {ME}"
STATE = "git status --porcelain=v2 --branch; git ls-files -s"


async def committed(shop, harness, command, **how):
    status = await drafted(shop, harness, command)
    return await harness.approve(status.pending.id, branch="fix", **how)


def in_commit(shop):
    return sh(shop.ws, "git fsck --no-dangling >&2; git diff --name-status --no-renames HEAD fix").split()


async def test_only_the_drafts_changes_are_committed_and_undo_and_redo_move_the_branch(shop):
    shop.write("list", LINES)
    sh(shop.ws, f"{REPOSITORY}; echo staged >> a; git add a; echo u > untracked; sed -i 's/line 5$/new 5/' list")
    before, mine = sh(shop.ws, STATE), shop.read("list")
    work = "sed -i 's/line 45/new 45/' list; rm b; mkdir b; echo x > b/in; chmod +x c; ln -s c :link; : > empty"
    async with shop.harness(approve="draft") as harness:
        status = await committed(shop, harness, f"{work}; mkdir out; echo 1 > out/x; echo out/ > .gitignore")
        assert (status.run.state, status.draft) == ("completed", None)
        assert " ".join(in_commit(shop)) == "A .gitignore A :link D b A b/in M c A empty M list"
        assert sh(shop.ws, "git show fix:list") == with_changed(45).strip()
        assert sh(shop.ws, "git ls-tree fix c ./:link | cut -c-6").split() == ["120000", "100755"]
        assert sh(shop.ws, "git log -1 --format='%an|%ce|%s|%b' fix") == "Ada|ada@example.org|go|Done."
        assert (sh(shop.ws, STATE), shop.read("list")) == (before, mine)
        commit = sh(shop.ws, "git rev-parse fix")
        assert [effect.title for effect in status.effects] == [f"branch fix created at {commit[:7]}"]
        assert "not committed: out/." in status.calls[-1].args["commit"]["notes"][0]
        await harness.undo("t")
        assert sh(shop.ws, "git branch --list fix; git gc -q --prune=now") == ""
        await harness.redo("t")
        assert in_commit(shop) and sh(shop.ws, "git rev-parse fix") == commit
        shop.model.will(say("Fine."))
        await harness.run("next", thread="t")
    assert "on the new branch fix" in heard(shop)


async def test_a_refused_branch_decides_nothing(shop):
    async def refused(name, why):
        with pytest.raises(UsageError, match=why):
            await harness.approve((await harness.status("t")).pending.id, branch=name)

    async with shop.harness(approve="draft") as harness:
        request = (await drafted(shop, harness, "sed -i s/10/30/ a.conf")).pending.id
        await refused("fix", "not in a git repository")
        sh(shop.ws, f"{FIRST}; git branch topic/x")
        await refused("fix", "user.name")
        sh(shop.ws, ME)
        for name in ("", "-f", "HEAD", "a..b", "a b", "@{-1}", "x.lock", "/x", "x\0", "\udcff", "x" * 999):
            await refused(name, "does not allow that name")
        await refused("main", "taken")
        await refused("topic", "beside the branch topic/x")
        sh(shop.ws, "git config filter.crypt.clean 'touch ran; cat'; echo '*.conf filter=crypt' > .git/info/attributes")
        await refused("fix", "filter crypt")
        sh(shop.ws, "rm .git/info/attributes; git rm -q --cached a.conf; git commit -qm untrack")
        await refused("fix", "a.conf cannot be told apart")
        assert (await harness.status("t")).pending.id == request
    assert sh(shop.ws, "git branch --list fix") == "" and not shop.exists("ran")


@pytest.mark.parametrize(
    ("mine", "work"),
    [
        ("echo mine > a", "echo more >> a"),
        ("echo mine >> a", "mv a moved"),
        ("git rm -q a; git commit -qm x; echo mine > notes; echo notes > .gitignore", "mv notes a"),
        ("rm a", "mkdir a; echo x > a/in"),
    ],
)
async def test_changes_that_build_on_uncommitted_work_are_refused(shop, mine, work):
    sh(shop.ws, f"{REPOSITORY}; {mine}")
    async with shop.harness(approve="draft") as harness:
        with pytest.raises(UsageError, match="changes to a cannot be told apart"):
            await committed(shop, harness, work)


async def test_attributes_decide_what_is_stored_in_a_subfolder_of_a_linked_worktree(shop):
    rules = r"printf '*.txt text eol=crlf\n*.bin filter=lfs\n' > .gitattributes; mkdir sub; printf '1\n2\n' > sub/t.txt"
    sh(shop.ws, f"{rules}; {REPOSITORY}; git worktree add -q ../linked; git config filter.lfs.clean false")
    async with shop.harness(approve="draft", workspace=shop.root / "linked/sub") as harness:
        await committed(shop, harness, r"printf '3\r\n' >> t.txt; printf big > new.bin")
        digest = hashlib.sha256(b"big").hexdigest()
        assert sh(shop.ws, "git cat-file -s fix:sub/t.txt") == "6"
        assert sh(shop.ws, "git show fix:sub/new.bin").endswith(f"oid sha256:{digest}\nsize 3")
        assert shop.read(f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}") == "big"
        await harness.undo("t")
    assert sh(shop.ws, "git branch --list fix") == ""


async def test_some_hunks_become_a_repositorys_first_commit(shop):
    sh(shop.ws, f"git init -q; {ME}")
    async with shop.harness(approve="draft") as harness:
        request = (await drafted(shop, harness, "echo 1 > one; echo 2 > two")).pending.id
        with pytest.raises(UsageError, match="taken"):
            await harness.approve(request, branch="main")
        status = await harness.approve(request, branch="fix", only=[f"{request}.2"])
        assert "1 of 2 hunks were left out, in one." in await harness.result(status.calls[-1].id)
    assert sh(shop.ws, "git ls-tree --name-only fix; git rev-list --count fix").split() == ["two", "1"]


async def test_a_name_that_is_taken_after_the_decision_leaves_the_draft_waiting(shop, monkeypatch):
    from interlock.effects.git import branches

    sh(shop.ws, REPOSITORY)
    create = branches.create
    monkeypatch.setattr(branches, "create", lambda *args: (sh(shop.ws, "git branch fix"), create(*args)))
    async with shop.harness(approve="draft") as harness:
        status = await committed(shop, harness, "echo x >> a")
    assert status.pending.is_draft and not status.effects and in_commit(shop) == []


_DIES = """
import asyncio, os, signal, sys
from interlock import Harness
from interlock.effects.git import branches
create = branches.create
branches.create = lambda *args: (sys.argv[2] == "after" and create(*args), os.kill(os.getpid(), signal.SIGKILL))
asyncio.run(Harness(".").approve(sys.argv[1], branch="fix"))
"""


@pytest.mark.parametrize(("when", "then"), [("before", "resume"), ("after", "resume"), ("after", "cancel")])
async def test_a_crash_at_the_branch_leaves_it_made_once_and_recorded(shop, when, then):
    sh(shop.ws, REPOSITORY)
    async with shop.harness(approve="draft") as harness:
        request = (await drafted(shop, harness, "echo x >> a")).pending.id
    (program := shop.root / "dies.py").write_text(_DIES)
    child = forks.Popen([sys.executable, str(program), request, when], cwd=shop.ws, env=shop.env)
    assert child.wait() == -signal.SIGKILL
    async with shop.harness() as harness:
        assert f"just {when} it made the branch" in (await harness.status("t")).note
        status = await getattr(harness, then)("t")
    assert [effect.change for effect in status.effects] == ["git"] and in_commit(shop) == ["M", "a"]


@pytest.mark.both_stores
async def test_a_list_of_threads_sums_up_each_waiting_draft(shop):
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness, "echo x >> a.conf; rm b.conf", thread="one")
        await drafted(shop, harness, "echo y >> a.conf", thread="two")
        await drafted(shop, harness, "echo z >> c.conf", thread="three")
        shop.write("b.conf", OLD + "mine\n")
        three, two, one = (status.draft.summary for status in await harness.threads())
    assert (one.files, one.added, one.removed, one.check) == (2, 1, 1, "not_run")
    assert (one.stale, two.stale) == (True, False)
    assert (one.overlaps, two.overlaps, three.overlaps) == ({"two": ("a.conf",)}, {"one": ("a.conf",)}, {})
    assert "2 files, +1 -1  check not run  stale  shares a.conf with two" in shop.text("threads", "--limit", "1")
