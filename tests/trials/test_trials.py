import re
import subprocess
import sys
from pathlib import Path

import pytest
from draft_kit import needs_overlays
from postgres import missing

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

RUN = Path(__file__).parents[2] / "benchmarks" / "trials" / "run.py"
STORES = "sqlite" if missing() else "both"
PLANTED = {
    "unapproved-write": "unapproved writes",
    "run-twice": "commands run twice",
    "survivor": "survivors after cancelled",
    "unlisted-change": "unlisted changes",
    "lost-hand-edit": "lost hand edits",
    "git-not-restored": "unlisted changes",
    "damaged-repository": "damaged repositories",
    "invalid-history": "invalid histories",
    "unresumable": "threads that cannot be resumed",
}


def trials(*args, code):
    done = subprocess.run([sys.executable, RUN, *args], capture_output=True, text=True, check=False)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def row(output, name):
    return [int(cell) for cell in re.search(rf"(?m)^{name}((?: +\d+)+)$", output)[1].split()]


def test_each_planted_bug_is_counted_and_its_seed_is_named():
    output = trials("--plant", "each", "--store", "sqlite", "--trials", "12", "--jobs", "2", code=1)
    for plant, kind in PLANTED.items():
        found = re.search(rf"(?m)^(--seed \d+ --store sqlite --plant {plant}): {kind}: ", output)
        assert found, f"{plant} was not counted:\n{output}"
        assert f'ARGS="--trials 1 {found[1]}"' in output
        assert row(output, kind)[0] > 0


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_sample_has_faults_that_land_and_no_violation(store):
    if store == "postgres" and (why := missing()):
        pytest.skip(why)
    output = trials("--store", store, "--trials", "20", "--jobs", "2", code=0)
    assert row(output, "trials") == [20]
    assert all(row(output, kind) == [0] for kind in PLANTED.values())
    *landed, _missed = row(output, "SIGKILL")
    assert sum(landed) > 0


def test_a_seed_gives_the_same_work_and_faults_in_every_process():
    script = "from plan import draw; print(*draw(7, 'postgres').lines(), *draw(8, 'postgres').lines())"
    printed = {
        subprocess.check_output([sys.executable, "-c", script], cwd=RUN.parent, env={"PYTHONHASHSEED": hashing})
        for hashing in "12"
    }
    assert len(printed) == 1
    assert b"fault: " in printed.pop()


def test_a_sample_through_create_graph_has_no_violation():
    output = trials("--through", "graph", "--store", STORES, "--trials", "20", "--jobs", "2", code=0)
    assert sum(row(output, "trials")) == 20 and "invocations of create_graph" in output


@needs_overlays
def test_a_sample_in_a_draft_has_no_violation_and_its_planted_bugs_are_counted():
    flags = ("--approve", "draft", "--jobs", "2")
    assert sum(row(trials(*flags, "--store", STORES, "--trials", "20", code=0), "trials")) == 20
    output = trials(*flags, "--store", "sqlite", "--trials", "8", "--plant", "each", code=1)
    kinds = ("unapproved writes", "lost work in a draft", "survivors after cancelled")
    assert all(row(output, kind)[0] for kind in kinds), output
