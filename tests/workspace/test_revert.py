import os
import shutil
import socket
import tempfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workspace_rig import Rig, in_child

from interlock.workspace.blobs import digest_of


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def append(path, other, data):
    with path.open("ab") as file:
        file.write(data)


def clear(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


OPERATIONS = {
    "write": lambda path, other, data: path.write_bytes(data),
    "append": append,
    "delete": lambda path, other, data: clear(path),
    "rename": lambda path, other, data: other.rename(path),
    "chmod": lambda path, other, data: path.chmod(0o700 + len(data)),
    "symlink": lambda path, other, data: (clear(path), path.symlink_to(other)),
    "link": lambda path, other, data: (other.is_file() and clear(path), os.link(other, path)),
    "folder": lambda path, other, data: (clear(path), path.mkdir(parents=True)),
    "file": lambda path, other, data: (clear(path), path.write_bytes(data)),
    "pipe": lambda path, other, data: (clear(path), os.mkfifo(path)),
}
PATHS = st.sampled_from(["a", "b", "c", "d", "d/x", "d/y", "d.x", "d/x/z", "a/x"])
DATA = st.sampled_from([b"", b"1\n", b"2\n", b"1\n2\n3\n", b"\0\xff"])
CALL = st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), PATHS, PATHS, DATA), min_size=1, max_size=6)


def perform(root, call):
    for name, path, other, data in call:
        if name in ("write", "append") and (root / path).is_fifo():
            continue  # it would wait for a reader
        with suppress(OSError):
            OPERATIONS[name](root / path, root / other, data)


@pytest.mark.system
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(CALL, st.lists(CALL, min_size=1, max_size=4))
def test_any_sequence_of_file_operations_reverts_and_redoes_exactly(setup, calls):
    with tempfile.TemporaryDirectory() as base, Rig(base) as rig:
        rig.sh("mkdir d; echo a > a; echo b > b; ln b d/y")
        perform(rig.root, setup)
        start = rig.picture()
        steps = [step for call in calls for step in rig.call(lambda call=call: perform(rig.root, call)).changes]
        end = rig.picture()
        for expected in (start, end, start):
            plan = rig.revert(steps)
            assert (rig.picture(), plan.conflicts, plan.merged) == (expected, {}, set())
            steps = plan.changes


def test_hand_edits_between_and_after_calls_stay_and_redo_is_exact(rig):
    rig.sh("seq 9 > f")
    steps = rig.call("sed -i s/1/one/ f; chmod 755 f").changes
    rig.sh("sed -i s/3/mine/ f")
    steps += rig.call("sed -i s/5/five/ f").changes
    rig.sh("sed -i s/9/later/ f")
    end = rig.picture()
    plan = rig.revert(steps)
    assert rig.picture() == {"f": (0o100644, b"1\n2\nmine\n4\n5\n6\n7\n8\nlater\n")} and plan.merged == {"f"}
    rig.revert(plan.changes)
    assert rig.picture() == end


def test_a_mode_that_the_user_set_since_stays(rig):
    rig.sh("echo old > f")
    steps = rig.call("echo new > f; chmod 755 f").changes
    rig.sh("chmod 600 f")
    rig.revert(steps)
    assert rig.picture() == {"f": (0o100600, b"old\n")}


@pytest.mark.parametrize(
    ("command", "since", "path"),
    [
        ("echo new > f", "echo mine > f", "f"),
        ("echo new > n", "echo mine >> n", "n"),
        ("echo new > f", "rm f", "f"),
        ("rm f", "echo mine > f", "f"),
        ("rm d/g", "rmdir d; mkdir e; ln -s e d", "d/g"),
        ("rm -r d", "touch d", "d/g"),
        ("rm f; mkdir f", "touch f/mine", "f"),
        ("truncate -s 33M n", "echo mine >> n", "n"),
        ("truncate -s 33M f", "echo mine >> f", "f"),
    ],
)
def test_what_cannot_be_taken_back_safely_is_left_alone_as_a_conflict(rig, command, since, path):
    rig.sh("echo old > f; mkdir d; echo old > d/g")
    steps = rig.call(command).changes
    rig.sh(since)
    plan = rig.revert(steps)
    assert (plan.changes, list(plan.conflicts)) == ([], [path])


def test_a_lost_copy_is_a_conflict_and_other_paths_still_revert(rig):
    rig.sh("echo lost > a; echo kept > b")
    steps = rig.call("echo new | tee a > b").changes
    rig.blobs.sweep({steps[1].before.digest}, float("inf"))
    assert "missing" in rig.revert(steps).conflicts["a"]
    assert (rig.read("a"), rig.read("b")) == (b"new\n", b"kept\n")


def test_a_created_folder_stays_silently_while_it_holds_the_users_file(rig):
    steps = rig.call("mkdir -p d/e d/empty; touch d/e/made").changes
    rig.sh("touch d/e/mine")
    assert rig.revert(steps).conflicts == {} and set(rig.picture()) == {"d", "d/e", "d/e/mine"}


def test_one_file_of_a_deleted_folder_comes_back_alone_and_goes_again(rig):
    rig.sh("mkdir -p d/e; touch d/e/a d/e/b")
    plan = rig.revert([step for step in rig.call("rm -r d").changes if step.path == "d/e/a"])
    assert set(rig.picture()) == {"d", "d/e", "d/e/a"}
    rig.revert(plan.changes)
    assert rig.picture() == {}


@pytest.mark.system
def test_a_file_that_was_too_large_only_between_two_calls_reverts(rig):
    rig.sh("echo old > f")
    rig.revert(rig.call("truncate -s 1G f").changes + rig.call("echo new > f").changes)
    assert rig.read("f") == b"old\n"


@pytest.mark.parametrize(
    "command", ["ln a c; echo x >> a", "ln -f a b", "ln -f a b; echo x >> b", "echo x >> a; rm -r d; ln a d"]
)
def test_restoring_one_name_of_a_hard_link_leaves_the_other_right(rig, command):
    rig.sh("echo a > a; echo b > b; mkdir d; touch d/f")
    start = rig.picture()
    rig.revert(rig.call(command).changes)
    assert rig.picture() == start


def test_reverting_only_one_name_keeps_the_others_effect(rig):
    rig.sh("echo old > a; ln a b")
    rig.revert(rig.call("echo new > a").changes[:1])
    assert (rig.read("a"), rig.read("b")) == (b"old\n", b"new\n")


@pytest.mark.parametrize("actions", [["a"], ["a", "b"], ["echo x >> a"], ["a", "echo x >> b"], ["b", "ln -f a c"]])
def test_hard_links_are_still_one_file_after_a_revert_and_a_redo(rig, actions):
    rig.sh("echo old > a; ln a b; echo other > c")
    start, steps = rig.picture(), []
    for action in actions:
        steps += rig.call(action).changes if " " in action else [rig.write(action, action.encode())]
    for expected in (start, rig.picture()):
        steps = rig.revert(steps).changes
        assert rig.picture() == expected and (rig.root / "a").samefile(rig.root / "b")


def test_read_only_folders_revert_and_redo_for_an_ordinary_user(tmp_path):
    code = """
        def fill(*names):
            for name in names:
                (rig.root / name / "inner").mkdir(parents=True, exist_ok=True)
                (rig.root / name / "inner/f").write_text(str(names))
                for path in ("inner/f", "inner", "."):
                    (rig.root / name / path).chmod(0o555)

        def command():
            for path in rig.root.rglob("*"):
                path.chmod(0o755)
            (rig.root / "old").rename(rig.root / "moved")
            fill("kept", "new")

        fill("old", "kept")
        start = rig.picture()
        steps = rig.call(command).changes
        for expected in (start, rig.picture(), start):
            steps = rig.revert(steps).changes
            assert rig.picture() == expected
    """
    assert in_child(tmp_path, code, unprivileged=True) == 0


def test_a_socket_that_a_command_made_is_removed_and_a_later_one_of_that_name_stays(rig, monkeypatch):
    def serve(*names):
        for name in names:
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(name)

    monkeypatch.chdir(rig.root)
    steps = rig.call(lambda: serve("left", "taken")).changes
    serve("mine")
    os.rename("mine", "taken")
    plan = rig.revert(steps)
    assert all(step.revertible for step in steps)
    assert (list(rig.picture()), list(plan.conflicts)) == (["taken"], ["taken"])
    assert "only its server" in rig.revert(plan.changes).conflicts["left"]


LOCKING = """
    os.chdir(rig.root)
    os.makedirs("d/e")
    for name in ("f", "d/e/g", "linked"):
        Path(name).write_text("old")
    os.link("linked", "twin")

    def write(name, text):
        Path(name).write_text(text)

    def everything(folder="."):
        found = {}
        for name in os.listdir(folder):
            path = Path(folder, name)
            mode = path.lstat().st_mode
            path.chmod(0o700)
            found[name] = mode, everything(path) if path.is_dir() else path.read_text()
            path.chmod(mode)
        return found
"""


@pytest.mark.parametrize(
    ("calls", "left"),
    [
        (["os.chmod('f', 0)"], "{'f': (0o100000, 'old')}"),
        (["write('f', 'new'), os.chmod('f', 0o200)"], "{'f': (0o100200, 'new')}"),
        (["write('n', 'new'), os.chmod('n', 0)"], "{'n': (0o100000, 'new')}"),
        (["write('twin', 'new'), os.chmod('twin', 0)"], "dict.fromkeys(['twin', 'linked'], (0o100000, 'new'))"),
        (["os.chmod('d', 0)"], "{'d': (0o40000, start['d'][1])}"),
        (
            ["write('d/e/g', 'new'), os.chmod('d/e/g', 0)", "os.chmod('d/e', 0o100)", "os.chmod('d', 0o644)"],
            "{'d': (0o40644, {'e': (0o40100, {'g': (0o100000, 'new')})})}",
        ),
        (
            ["os.mkdir('n'), write('n/f', 'new'), os.chmod('n/f', 0o600)", "os.chmod('n', 0)"],
            "{'n': (0o40000, {'f': (0o100600, 'new')})}",
        ),
    ],
)
def test_what_a_command_made_unreadable_reverts_and_redoes_for_an_ordinary_user(tmp_path, calls, left):
    code = f"""{LOCKING}
    start = everything()
    steps = [step for call in {calls} for step in rig.call(lambda: eval(call)).changes]
    assert all(step.revertible for step in steps)
    file_plan.plan(rig.root, rig.blobs, steps)  # a first try that came to nothing
    for expected in (start, start | {left}, start):
        plan = rig.revert(steps)
        assert (everything(), plan.conflicts) == (expected, {{}})
        steps = plan.changes
    """
    assert in_child(tmp_path, code, unprivileged=True) == 0


def test_what_the_user_locked_or_wrote_since_is_a_conflict(tmp_path):
    code = f"""{LOCKING}
    steps = rig.call(lambda: (write("d/e/g", "new"), write("n", "new"), os.chmod("f", 0o200))).changes
    write("f", "mine")
    os.chmod("n", 0)
    os.chmod("d", 0)
    plan = rig.revert(steps)
    assert (plan.changes, sorted(plan.conflicts)) == ([], ["d/e/g", "f", "n"])
    """
    assert in_child(tmp_path, code, unprivileged=True) == 0


def test_a_folder_that_is_read_only_again_afterwards_is_still_passed_through(tmp_path):
    code = f"""{LOCKING}
    os.chmod("d", 0o555)
    start = everything()
    rig.revert(rig.call(lambda: write("d/e/g", "new")).changes + rig.call(lambda: os.chmod("d", 0)).changes)
    assert everything() == start
    """
    assert in_child(tmp_path, code, unprivileged=True) == 0


def test_a_repository_in_a_folder_that_was_locked_is_not_called_deleted(tmp_path):
    code = """
    (rig.root / "inner/.git/objects").mkdir(parents=True)
    (rig.root / "inner/.git/HEAD").write_text("ref: refs/heads/main")
    changes = rig.call(lambda: (rig.root / "inner").chmod(0)).changes
    assert [change.path for change in changes] == ["inner"]
    """
    assert in_child(tmp_path, code, unprivileged=True) == 0


def test_among_many_files_a_damaged_copy_is_neither_restored_nor_relied_on_for_redo(rig):
    rig.sh("for n in $(seq 40); do echo old $n > $n; done")
    steps = rig.call("for n in $(seq 40); do echo new $n > $n; done").changes
    rig.blobs.put_many([(digest_of(text), b"damage") for text in (b"old 1\n", b"new 2\n")])
    undone = rig.revert(steps)
    assert (list(undone.conflicts), rig.read("1"), rig.read("2")) == (["1"], b"new 1\n", b"old 2\n")
    assert not rig.revert(undone.changes).conflicts and rig.read("2") == b"new 2\n"
