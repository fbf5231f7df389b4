import subprocess
import sys

import pytest

from interlock.workspace.lock import WorkspaceLock


@pytest.mark.parametrize(
    ("other", "free"), [("a/b", False), ("a/b/c", False), ("a", False), ("link", False), ("a/bb", True), ("z", True)]
)
def test_the_lock_excludes_the_same_nested_and_enclosing_workspaces_only(tmp_path, other, free):
    (tmp_path / "link").symlink_to("a/b")
    first, second = (WorkspaceLock(tmp_path / "locks", tmp_path / path) for path in ("a/b", other))
    assert first.try_acquire()
    assert second.try_acquire() is free
    second.release()
    first.release()
    assert second.try_acquire()
    second.release()


def test_the_lock_dies_with_its_process(tmp_path):
    code = (
        "from pathlib import Path; from interlock.workspace.lock import WorkspaceLock;"
        "lock = WorkspaceLock(Path('locks'), Path('w')); print(lock.try_acquire(), flush=True); input()"
    )
    lock = WorkspaceLock(tmp_path / "locks", tmp_path / "w")
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert not lock.try_acquire()
        holder.kill()
    assert lock.try_acquire()
    lock.release()
