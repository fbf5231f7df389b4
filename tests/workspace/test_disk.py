import errno
import itertools
import os
import threading

import pytest
from workspace_rig import Rig, in_child, small_disk

from interlock.domain import platform
from interlock.domain.files import Change, Entry
from interlock.effects.undo import file_plan
from interlock.workspace import disk, writes


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def test_any_kind_can_take_the_place_of_any_other(rig):
    kinds = [None, rig.file(b"x", 0o4751), Entry("symlink", target="../gone"), Entry("folder", 0o770)]
    for pair in itertools.product(kinds, kinds):
        for entry in pair:
            disk.apply(rig.root, Change("new/p", None, entry), rig.blobs)
            assert disk.observe(rig.root, "new/p", rig.blobs) == entry
            assert [disk.matches(rig.root, "new/p", kind) for kind in kinds] == [kind == entry for kind in kinds]
            assert set(rig.picture()) <= {"new", "new/p"}


def test_a_folder_with_files_never_gives_way(rig):
    rig.sh("mkdir d; touch d/mine")
    for after in (None, rig.file(b"x"), Entry("symlink", target="x")):
        with pytest.raises(OSError, match="'d'") as caught:
            disk.apply(rig.root, Change("d", None, after), rig.blobs)
        assert caught.value.errno == errno.ENOTEMPTY
        assert set(rig.picture()) == {"d", "d/mine"}


def test_nothing_is_read_or_written_through_a_symlink_or_dots(rig):
    rig.sh("mkdir ../outside; echo secret > ../outside/f; ln -s ../outside link")
    assert disk.observe(rig.root, "link/f", rig.blobs) is None
    disk.apply(rig.root, Change("link/f", None, None), rig.blobs)
    for path in ("link/f", "../outside/f"):
        with pytest.raises(OSError, match=path):
            disk.apply(rig.root, Change(path, None, rig.file(b"x")), rig.blobs)
    assert rig.read("link/f") == b"secret\n"


def test_a_huge_file_and_a_pipe_are_seen_but_not_saved(rig):
    rig.sh("truncate -s 10G huge; mkfifo pipe")
    huge = disk.observe(rig.root, "huge", rig.blobs)
    assert not huge.saved and disk.matches(rig.root, "huge", huge)
    rig.sh("touch -d 2001-01-01 huge")
    assert not disk.matches(rig.root, "huge", huge)
    assert disk.observe(rig.root, "pipe", rig.blobs).kind == "special"


def test_a_write_keeps_the_owner_and_the_extended_attributes(rig):
    path = rig.root / "f"
    path.write_text("old")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    os.setxattr(path, "user.colour", b"red")
    rig.write("f", b"new")
    assert (path.stat().st_uid, path.stat().st_gid, os.getxattr(path, "user.colour")) == (*owner, b"red")


@pytest.mark.parametrize("data", [b"", b"s", b"much longer than it was"])
def test_hard_links_stay_one_file(rig, data):
    rig.sh("echo old > a; ln a b")
    rig.write("a", data)
    assert rig.read("b") == data and (rig.root / "a").samefile(rig.root / "b")


@pytest.mark.parametrize("setup", ["echo old > a", "echo old > a; ln a b"])
def test_a_full_disk_leaves_the_old_file_whole(tmp_path, setup):
    with small_disk(tmp_path / "small") as root, Rig(tmp_path, root=root) as rig:
        rig.sh(setup)
        before = rig.picture()
        with pytest.raises(OSError, match="No space"):
            rig.write("a", b"x" * (2 << 20))
        assert rig.picture() == before


OLD, NEW = b"o" * 2_000_000, b"n" * 3_000_000


def crash_while_writing(rig, old):
    """The kernel kills the writer as its write passes the first megabyte."""
    (rig.root / "a").write_bytes(old)
    change = Change("a", disk.observe(rig.root, "a", rig.blobs), rig.file(NEW))
    code = f"""
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        disk.apply(rig.root, {change!r}, rig.blobs)
    """
    assert in_child(rig.base, code) < 0
    return change


def test_a_crash_while_replacing_leaves_the_old_file_and_no_litter(rig):
    assert not disk.repair_all(rig.root, [crash_while_writing(rig, OLD)], rig.blobs)
    assert os.listdir(rig.root) == ["a"] and rig.read("a") == OLD


def test_repair_removes_the_temporary_file_of_a_crash_just_before_the_rename(rig):
    change = Change("a", None, rig.file(b"new"))
    code = f"""
        disk.platform.rename_safely = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        disk.apply(rig.root, {change!r}, rig.blobs)
    """
    assert in_child(rig.base, code) == -9 and len(rig.picture()) == 1
    assert not disk.repair_all(rig.root, [change], rig.blobs)
    assert rig.picture() == {}


@pytest.mark.parametrize("user_wrote", [False, True])
def test_repair_mends_a_torn_hard_link_unless_the_user_wrote_since(rig, user_wrote):
    rig.sh("touch a; ln a b")
    change = crash_while_writing(rig, OLD * 2)
    assert set(rig.read("b")) == set(b"no")
    if user_wrote:
        rig.sh("printf mine | dd of=a conv=notrunc status=none")
    found = rig.read("b")
    assert not disk.repair_all(rig.root, [change], rig.blobs)
    assert rig.read("b") == (found if user_wrote else OLD * 2)


def test_a_write_in_place_that_fails_midway_puts_the_old_bytes_back(rig):
    rig.sh("touch a; ln a b")
    (rig.root / "a").write_bytes(OLD * 2)
    code = f"""
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        with pytest.raises(OSError, match="too large"):
            disk.apply(rig.root, {Change("a", None, rig.file(NEW))!r}, rig.blobs)
    """
    assert in_child(rig.base, code) == 0 and rig.read("b") == OLD * 2


def test_of_many_files_one_that_is_edited_before_its_rename_stays(rig, monkeypatch):
    rig.sh("for d in a b c; do mkdir $d; for n in $(seq 15); do echo old > $d/$n; done; done")
    steps = rig.call("for f in */*; do echo new > $f; done").changes
    changes, done = file_plan.plan(rig.root, rig.blobs, steps).changes, writes.Written()
    monkeypatch.setattr(platform, "sync_file_system", lambda _: (rig.root / "b/7").write_text("mine\n"))
    writes.apply_all(rig.root, rig.blobs, changes, done, after_crash=False)
    assert (list(done.failed), len(done.applied)) == (["b/7"], 44)
    assert sorted(path.read_text() for path in rig.root.glob("*/*")) == ["mine\n", *["old\n"] * 44]


def test_a_second_change_of_a_file_waits_for_the_batch_that_is_being_put_in_place(rig, monkeypatch):
    made = [Change(f"f{n}", None, rig.file(b"%d" % n)) for n in range(40)]
    changes, done = [*made[:11], Change("f0", made[0].after, None), *made[11:]], writes.Written()
    overtaken, apply = threading.Event(), disk.apply
    monkeypatch.setattr(writes, "_BATCH_FILES", 10)
    monkeypatch.setattr(platform, "sync_file_system", lambda _: overtaken.wait(0.2))
    monkeypatch.setattr(disk, "apply", lambda *args, **more: (apply(*args, **more), overtaken.set()))
    writes.apply_all(rig.root, rig.blobs, changes, done)
    assert (done.failed, done.applied) == ({}, changes)
    assert {path.name: path.read_text() for path in rig.root.iterdir()} == {f"f{n}": str(n) for n in range(1, 40)}
