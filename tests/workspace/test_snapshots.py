import itertools
import os
import shutil
import subprocess
import threading
import time
import tracemalloc

import pytest
from workspace_rig import Rig, in_child, small_disk

from interlock.domain.errors import AbortedError, StoreError
from interlock.domain.files import Change, Entry
from interlock.effects.snapshots import capture, survey, trees
from interlock.effects.snapshots import scanner as snapshots
from interlock.effects.snapshots.attribution import Attribution
from interlock.effects.snapshots.scanner import collect


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def paths(comparison):
    return [change.path for change in comparison.changes]


def stored(rig):
    rig.blobs.close()
    return (rig.state / "blobs/blobs.db").stat().st_size


def gc(rig, snapshots=(), digests=(), min_age_s=0):
    return collect(rig.state / "snapshots", rig.blobs, snapshots=snapshots, digests=digests, min_age_s=min_age_s)


def test_ignored_files_nested_repositories_modes_links_and_odd_names_are_covered(rig):
    rig.sh(r"printf '.env\nout/\n!\n[z-a]\n' > .gitignore; mkdir -p out lib/.git; touch .env out/o lib/f run same")
    found = rig.call(r"echo 1 | tee .env out/o lib/f $'\xff\n' > /dev/null; chmod +x run; ln -s x l; mkfifo p; >same")
    assert paths(found) == [".env", "l", "lib/f", "out/o", "p", "run", "\udcff\n"]
    assert found.not_covered == []


def test_a_rewrite_of_the_same_size_and_mtime_is_seen(rig):
    path = rig.root / "f"

    def rewrite(number):
        path.write_text(f"{number:03}")
        os.utime(path, ns=(1, 1))

    for number in range(100):
        assert paths(rig.call(lambda number=number: rewrite(number))) == ["f"]


def test_a_scan_that_finds_nothing_writes_nothing(rig):
    rig.sh("mkdir d; echo 1 > d/f")
    first = rig.snapshots.take()
    state = {path: path.stat().st_mtime_ns for path in rig.state.rglob("*")}
    assert rig.snapshots.take() == first
    assert {path: path.stat().st_mtime_ns for path in rig.state.rglob("*")} == state


def test_one_change_in_a_large_folder_stores_little(rig):
    rig.sh("seq 8000 | xargs touch")
    rig.snapshots.take()
    size = stored(rig)
    assert paths(rig.call("echo x > 77; rm 4000; touch new")) == ["4000", "77", "new"]
    assert stored(rig) - size < size / 3


def test_another_process_reuses_the_stat_cache_and_compares_with_a_dead_owners_snapshot(rig):
    rig.sh("echo 1 > settled; echo 1 > f")
    time.sleep(0.05)
    before = rig.snapshots.take()
    rig.sh("echo 2 > f")
    code = f"""
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(args[0]))
        assert [change.path for change in rig.snapshots.compare({before!r}, rig.snapshots.take()).changes] == ["f"]
        assert "f" in opened and "settled" not in opened
    """
    assert in_child(rig.base, code) == 0


def test_a_repository_that_git_cannot_read_is_named_only_when_it_changed(rig):
    rig.sh("mkdir -p .git/refs/heads; echo a > .git/HEAD")
    assert rig.call("touch f").not_covered == []
    found = rig.call("echo 1 > .git/refs/heads/main")
    assert (found.changes, found.not_covered) == ([], [".git/"])
    assert "not a git repository" in found.notes[0]


def test_of_a_heavy_folder_only_the_files_that_were_saved_before_are_listed(rig, monkeypatch):
    monkeypatch.setattr(survey, "MAX_HEAVY_ENTRIES", 9)
    name = "node_modules"
    rig.sh(f"mkdir {name}; touch {name}/mine")
    fill = f"mkdir -p {name}/big; cd {name}/big; seq {survey.MAX_HEAVY_ENTRIES} | xargs touch"
    for command, files in (
        (fill, []),
        (f"echo x | tee {name}/mine {name}/unseen", ["mine"]),
        (f"rm -r {name}/big", []),
        (fill, []),
        (f"rm -r {name}", ["mine", "unseen"]),
        (fill, []),
    ):
        found = rig.call(command)
        assert [c.path for c in found.changes if not c.only_coverage] == [f"{name}/{file}" for file in files]
        assert found.not_covered == [f"{name}/"]


@pytest.mark.parametrize(
    ("folder", "setup", "saved"),
    [
        ("results", "echo results/ > .gitignore", True),
        ("venv", ":", True),
        ("target", "touch target/CACHEDIR.TAG", True),
        ("target", "echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG", False),
        ("env", "touch env/pyvenv.cfg", False),
        ("env", "touch env/pyvenv.cfg env/main.py", True),
        ("node_modules", "git init -q; touch f; git add f", False),
        ("node_modules", "git init -q; git add node_modules/lib/2", True),
    ],
)
def test_only_what_a_tool_can_make_again_goes_unsaved(rig, monkeypatch, folder, setup, saved):
    monkeypatch.setattr(survey, "MAX_HEAVY_ENTRIES", 3)
    rig.sh(f"mkdir -p {folder}/lib; touch {folder}/lib/{{1..5}}; {setup}")
    assert rig.snapshots.left_out(lambda: False) == ([] if saved else [f"{folder}/"])
    assert paths(rig.call(f"rm {folder}/lib/1")) == ([f"{folder}/lib/1"] if saved else [])


def test_source_files_get_room_before_data_and_small_data_before_large(tmp_path):
    with Rig(tmp_path, max_bytes=5 << 20) as rig:
        rig.sh(
            "echo data/ > .gitignore; mkdir -p data src/deep; truncate -s 2M data/b src/deep/a; truncate -s 3M data/a"
        )
        assert rig.snapshots.left_out(lambda: False) == ["data/a"]
        found = rig.call("truncate -s 2M src/new")
        assert found.changes[0].after.saved
        found = rig.call("rm data/* src/deep/a")
    assert {c.path: c.before.saved for c in found.changes} == {"data/a": False, "data/b": True, "src/deep/a": True}


def test_data_that_would_fill_the_disk_is_left_out(tmp_path):
    with small_disk(tmp_path / "small", "4m") as state, Rig(tmp_path, state=state) as rig:
        rig.sh("echo data/ > .gitignore; mkdir data; head -c 3M /dev/urandom > data/big; echo 1 > data/small")
        assert rig.snapshots.left_out(lambda: False) == ["data/big"]
        assert [change.before.saved for change in rig.call("rm data/*").changes] == [False, True]


def test_a_small_change_to_a_large_file_stores_little(rig):
    rig.sh("head -c 8M /dev/urandom > db")
    rig.snapshots.take()
    size = stored(rig)
    (change,) = rig.call("printf xyz | dd of=db seek=3000000 bs=1 conv=notrunc status=none").changes
    assert stored(rig) - size < size / 2
    assert rig.blobs.get(change.after.digest) == rig.read("db")


def test_a_large_file_is_not_held_in_memory_and_a_scan_can_stop_in_the_middle_of_it(rig):
    rig.sh("truncate -s 40M db")
    tracemalloc.start()
    try:
        with pytest.raises(AbortedError):
            rig.snapshots.take(lambda: rig.snapshots.progress.bytes > 20 << 20)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert rig.snapshots.progress.bytes < 22 << 20


def test_another_process_goes_on_where_a_scan_of_data_was_stopped(rig, monkeypatch):
    monkeypatch.setattr(capture, "ROUND_S", 0)
    rig.sh("mkdir .cache; for n in {1..6}; do echo $n > .cache/$n; done")
    time.sleep(0.05)
    with pytest.raises(AbortedError):
        rig.snapshots.take(lambda: rig.snapshots.progress.files == 5)
    with Rig(rig.base) as other:
        before = other.snapshots.take()
        assert other.snapshots.progress.files == 2
        other.sh("rm .cache/*")
        assert all(change.revertible for change in other.snapshots.compare(before, other.snapshots.take()).changes)


def test_past_the_total_budgets_folders_are_named_and_files_are_stamped(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_ENTRIES", 160)
    with Rig(tmp_path, max_bytes=10) as rig:
        rig.sh("mkdir -p many/{1..150} one; touch many/{1..150}/{1..9}; echo 12345678 | tee a > one/b")
        found = rig.call("rm a; echo more >> many/1/1")
        assert (paths(found), found.not_covered) == (["a"], ["many/"])
        (change,) = rig.call("seq 100 > late").changes
    assert change.after.stamp and not change.after.saved


def test_a_home_folder_gets_a_smaller_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_ENTRIES", 80)
    monkeypatch.setenv("HOME", str(tmp_path / "work"))
    with Rig(tmp_path) as rig:
        found = rig.call("mkdir photos; touch notes photos/{1..20}")
    assert (paths(found), found.not_covered) == (["notes", "photos"], ["photos/"])


def test_new_and_removed_names_are_seen_in_a_folder_that_had_settled(rig):
    rig.sh("mkdir -p d/e; touch d/e/old d/kept")
    time.sleep(0.05)
    assert paths(rig.call("echo x > d/kept; touch -r d/e t; mv d/e/old d/e/new; touch -r t d/e; rm t")) == [
        "d/e/new",
        "d/e/old",
        "d/kept",
    ]


@pytest.mark.parametrize("name", ["1", "200", "300"])
def test_a_change_is_seen_in_a_folder_that_several_scans_found_unchanged(rig, name):
    rig.sh("mkdir d; cd d; seq 300 | xargs touch")
    time.sleep(0.05)
    for command in (
        f"echo 1 > d/{name}",
        f"chmod +x d/{name}",
        f"touch -r d/{name} t; echo 2 > d/{name}; touch -r t d/{name}; rm t",
    ):
        for _ in range(3):
            rig.snapshots.take()
        assert paths(rig.call(command)) == [f"d/{name}"]


def test_a_change_to_a_huge_file_is_seen(rig):
    rig.sh("truncate -s 10G huge")
    assert paths(rig.call(":")) == []
    (change,) = rig.call("printf x | dd of=huge conv=notrunc status=none").changes
    assert not change.before.saved and change.before != change.after


def test_the_state_folder_and_other_mounts_are_not_scanned(tmp_path):
    with Rig(tmp_path, state=tmp_path / "work/state") as rig, small_disk(rig.root / "mount"):
        found = rig.call("touch state/x mount/x")
        assert (found.changes, found.not_covered) == ([], ["mount/"])


def test_a_tree_deeper_than_any_limit_of_python_or_the_system_is_covered(rig):
    def dig():
        fd = os.open(rig.root, os.O_RDONLY)
        for _ in range(1200):
            os.mkdir("deep", dir_fd=fd)
            outer, fd = fd, os.open("deep", os.O_RDONLY, dir_fd=fd)
            os.close(outer)
        os.close(os.open("f", os.O_CREAT, dir_fd=fd))
        os.close(fd)

    try:
        assert paths(rig.call(dig))[-1] == "deep/" * 1200 + "f"
    finally:
        rig.sh("rm -rf deep")


def test_a_deleted_workspace_has_lost_every_file(rig):
    rig.sh("touch f")
    assert paths(rig.call(lambda: shutil.rmtree(rig.root))) == ["f"]


def test_unreadable_files_are_stamped_and_unreadable_folders_are_named(tmp_path):
    code = """
        (rig.root / "d").mkdir()
        for name in ("d/f", "secret"):
            (rig.root / name).write_text("x")
        found = rig.call(lambda: [os.chmod(rig.root / name, 0) for name in ("d", "secret")])
        assert [(c.path, c.after.saved) for c in found.changes] == [("d", True), ("secret", False)]
        assert found.not_covered == ["d/"]
        found = rig.call(lambda: os.chmod(rig.root / "d", 0o700))
        assert [c.path for c in found.changes] == ["d"] and found.not_covered == ["d/"]
    """
    assert in_child(tmp_path, code, unprivileged=True) == 0


@pytest.mark.parametrize("meddling", ["rm -r d", "rm d/f; mkfifo d/f", "echo longer >> d/f", "rm d/l; mkdir d/l"])
def test_a_change_at_any_moment_of_a_scan_is_right_by_the_next(tmp_path, meddling):
    for moment in range(12):
        (tmp_path / str(moment)).mkdir()
        with Rig(tmp_path / str(moment)) as rig, Rig(rig.base, state=rig.base / "fresh") as fresh:
            rig.sh("mkdir d; echo 1 > d/f; ln -s f d/l")
            ticks = itertools.count()
            rig.snapshots.take(lambda rig=rig, ticks=ticks, at=moment: next(ticks) == at and rig.sh(meddling))
            assert rig.snapshots.take() == fresh.snapshots.take()


def test_a_stopped_scan_gives_up_and_spoils_nothing(rig):
    rig.sh("echo 1 > a; echo 2 > b")
    before = rig.snapshots.take()
    rig.sh("echo 3 | tee a > b")
    ticks = itertools.count()
    with pytest.raises(AbortedError):
        rig.snapshots.take(lambda: next(ticks) >= 4)
    changes = rig.snapshots.compare(before, rig.snapshots.take()).changes
    assert [rig.blobs.get(change.after.digest) for change in changes] == [b"3\n", b"3\n"]


def test_a_snapshot_that_fills_the_disk_fails_and_the_next_one_is_whole(tmp_path):
    with small_disk(tmp_path / "small", "2m") as state, Rig(tmp_path, state=state) as rig:
        before = rig.snapshots.take()
        rig.sh("head -c 3M /dev/urandom > big; echo 1 > small")
        with pytest.raises(StoreError, match="free space"):
            rig.snapshots.take()
        subprocess.run(["mount", "-o", "remount,size=20m", state], check=True)
        changes = rig.snapshots.compare(before, rig.snapshots.take()).changes
        assert [rig.blobs.get(change.after.digest) for change in changes] == [rig.read("big"), b"1\n"]


def test_made_after_goes_by_the_ctime(rig):
    rig.sh("touch -d 2001-01-01 f")
    ctime = (rig.root / "f").stat().st_ctime_ns
    made = [Change(path, None, Entry("file")) for path in ("f", "gone")]
    assert Attribution(rig.root).made_after(made, ctime / 1e9 - 0.001) == {"f"}
    assert not Attribution(rig.root).made_after(made, ctime / 1e9 + 0.001)


def test_gc_gives_back_the_space_and_keeps_what_is_named_or_young(rig):
    rig.sh("mkdir d; echo kept > d/f")
    kept, digest = rig.snapshots.take(), rig.blobs.put(b"named")
    rig.sh("head -c 3M /dev/urandom > d/f")
    dropped = rig.snapshots.take()
    rig.snapshots.close()
    assert gc(rig, min_age_s=3600) < 100_000 and paths(rig.snapshots.compare(kept, dropped)) == ["d/f"]
    assert gc(rig, [kept], [digest]) > 3_000_000 and stored(rig) < 100_000
    with pytest.raises(StoreError, match="missing"):
        rig.snapshots.compare(kept, dropped)
    (change,) = rig.snapshots.compare(kept, rig.snapshots.take()).changes
    contents = [rig.blobs.get(name) for name in (digest, change.before.digest, change.after.digest)]
    assert contents == [b"named", b"kept\n", rig.read("d/f")]


def test_gc_beside_a_live_owner_never_takes_what_its_snapshots_need(rig):
    rig.sh("echo old > still")
    done = threading.Event()

    def collect_all_the_time():
        with Rig(rig.base) as other:
            while not done.wait(0.001):
                gc(other)

    collector = threading.Thread(target=collect_all_the_time)
    collector.start()
    try:
        for number in range(25):
            (change,) = rig.call(f"echo {number % 2} > f").changes
            assert rig.blobs.get(change.after.digest) == rig.read("f")
        (change,) = rig.call("rm still").changes
        assert rig.blobs.get(change.before.digest) == b"old\n"
    finally:
        done.set()
        collector.join()


def test_a_snapshot_from_a_newer_version_is_refused(rig):
    newer = rig.blobs.put(b'{"version": %d}' % (trees.FORMAT + 1))
    with pytest.raises(StoreError, match="Upgrade"):
        rig.snapshots.compare(newer, newer)
