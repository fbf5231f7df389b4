"""A real workspace with its stores, for the tests of writes, snapshots and reverts."""

import os
import stat
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from interlock.domain.files import Change, Entry
from interlock.effects.snapshots.scanner import Snapshots
from interlock.effects.undo import file_plan
from interlock.workspace import disk
from interlock.workspace.blobs import Blobs

PRELUDE = """
import errno, os, resource, signal, sys
from pathlib import Path
import pytest
from interlock.domain.errors import StoreError
from interlock.domain.files import Change, Entry
from interlock.effects.undo import file_plan
from interlock.workspace import disk
from workspace_rig import Rig
"""
DROP_ROOT = """
if os.geteuid() == 0:
    os.chown(".", 65534, 65534)
    os.chroot(".")
    os.setgid(65534)
    os.setuid(65534)
"""


class Rig:
    def __init__(self, base, root=None, state=None, **limits):
        self.base = Path(base)
        self.root = root or self.base / "work"
        self.state = state or self.base / "state"
        self.root.mkdir(exist_ok=True)
        self.blobs = Blobs(self.state / "blobs")
        self.snapshots = Snapshots(self.state / "snapshots", self.root, self.blobs, exclude=[self.state], **limits)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.snapshots.close()
        self.blobs.close()

    def sh(self, command):
        subprocess.run(["bash", "-ec", command], cwd=self.root, check=True, timeout=60)

    def call(self, action):
        """What a command, or a function, changed."""
        before = self.snapshots.take()
        self.sh(action) if isinstance(action, str) else action()
        return self.snapshots.compare(before, self.snapshots.take())

    def file(self, data, mode=0o644):
        return Entry("file", mode, len(data), self.blobs.put(data))

    def write(self, path, data):
        change = Change(path, disk.observe(self.root, path, self.blobs), self.file(data))
        disk.apply(self.root, change, self.blobs)
        return change

    def revert(self, steps):
        untouched = self.picture()
        plan = file_plan.plan(self.root, self.blobs, steps)
        assert self.picture() == untouched
        for change in plan.changes:
            assert disk.matches(self.root, change.path, change.before), change
            disk.apply(self.root, change, self.blobs)
        return plan

    def read(self, path):
        return (self.root / path).read_bytes()

    def picture(self):
        """The workspace as plain library calls see it."""
        found = {}
        for folder, folders, files in os.walk(self.root):
            for path in (Path(folder, name) for name in folders + files):
                if not os.path.lexists(path):
                    continue  # its folder can be listed, but not entered
                mode = path.lstat().st_mode
                readable = stat.S_ISREG(mode) and os.access(path, os.R_OK)
                content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if readable else None
                found[str(path.relative_to(self.root))] = (mode, content)
        return found


def in_child(base, code, *, unprivileged=False):
    """Run `code` in a new process that has a `rig` on `base`, and return its exit status."""
    script = f"{PRELUDE}{DROP_ROOT if unprivileged else ''}\nwith Rig(Path.cwd()) as rig:\n"
    script += textwrap.indent(textwrap.dedent(code), "    ")
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, "-c", script], cwd=base, env=env, capture_output=True, timeout=60)
    assert not done.stderr, done.stderr.decode()
    return done.returncode


@contextmanager
def small_disk(folder, size="1m"):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk is not permitted here")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "-l", folder], check=True)
