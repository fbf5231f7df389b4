"""Runs the Python in the README and the manual as it is printed."""

import inspect
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import forks
import pytest
from draft_kit import needs_overlays
from git_rig import FIRST, sh
from kit import INTERLOCK, NEW, OLD, edit

from interlock import Harness, call, calls, say

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


@pytest.fixture
def run(shop):
    def run(code, typed=""):
        command = [sys.executable, "-c", code]
        done = forks.run(command, cwd=shop.root, env=shop.env, input=typed, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    (shop.root / "shop").symlink_to(shop.ws)
    return run


def test_the_readme_rejects_resumes_and_approves(shop, run):
    shop.model.will(calls(edit("a.conf")), calls(edit("c.conf")), say("Done."))
    (code,) = blocks("README.md")
    printed = run(code)
    assert "c.conf" in printed and "+timeout=30" in printed and shop.confs() == [OLD, OLD, NEW]


@pytest.mark.parametrize("page", ["docs/langgraph.md", "docs/scripting.md"])
def test_the_approval_loops_ask_and_then_write(shop, run, page):
    shop.model.will(calls(edit("a.conf")), say("All set."))
    printed = run(blocks(page)[0], "y\n")
    assert "+timeout=30" in printed and printed.endswith("All set.\n") and shop.read("a.conf") == NEW


def test_the_policy_example_denies_python_that_does_not_parse(shop, run):
    shop.model.will(calls(call("write_file", path="x.py", content="def (")), say("Done."))
    use = "from langgraph.checkpoint.memory import InMemorySaver as Saver; graph.checkpointer = Saver()\n"
    run(blocks("docs/langgraph.md")[1] + use + "graph.invoke({'messages': 'go'}, {'configurable': {'thread_id': 't'}})")
    assert "Fix this first" in shop.model.results()[0] and not shop.exists("x.py")


def test_the_middleware_example_edits_and_reverts(shop, run):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    _, _, code = blocks("docs/langgraph.md")
    assert "+timeout=30" in run(code) and shop.read("a.conf") == OLD


def test_the_tool_example_loads_and_answers(shop):
    (tools := shop.root / "tools.py").write_text(blocks("docs/tools.md")[0])
    shop.model.will(calls(call("open_tickets", team="web", limit=1)), say("Done."))
    shop.cli("run", "go", "--tools", str(tools))
    assert "web-0" in shop.model.results()[0]


async def test_the_scripted_model_example_reads_and_answers(shop):
    exec(blocks("docs/scripting.md")[1], names := {})
    async with shop.harness(model=names["model"]) as harness:
        status = await harness.run("what is the timeout?")
    assert status.run.answer == "The timeout is 10."


def test_the_scripted_endpoint_example_fails_once_and_answers(shop):
    code = blocks("docs/scripting.md")[2].replace("...", "status = run_against(server.url)")
    names = {"run_against": lambda url: shop.cli("run", "go", env=shop.env | {"OPENAI_BASE_URL": url})}
    exec(code, names)
    assert names["status"]["run"]["answer"] == "Done."


def test_no_python_example_lacks_a_test_in_this_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    counted = {page.stem: len(found) for page in pages if (found := blocks(page))}
    assert counted == {"README": 1, "tools": 1, "langgraph": 3, "scripting": 3}


def names_in_the_python_page(pattern):
    passages = re.findall(pattern, (ROOT / "docs/scripting.md").read_text())
    return set(re.findall(r"`([a-z_]+)`", " ".join(passages)))


async def test_the_public_members_of_harness_are_those_that_the_manual_lists(harness):
    listed = names_in_the_python_page(r"(?m)^\| (`.*?) \|")
    assert {name for name in dir(harness) if not name.startswith("_")} == listed


def test_the_arguments_of_harness_are_those_that_the_manual_lists():
    listed = names_in_the_python_page(r"(?s)Its arguments are(.*?) may also be")
    assert set(inspect.signature(Harness).parameters) == {"workspace", *listed}


async def test_a_program_finds_a_waiting_thread_and_reads_what_it_proposes(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    await harness.run("go", thread="timeout")
    (status,) = await harness.waiting()
    (change,) = await harness.file_changes(status.pending.calls[0].id)
    assert await harness.full_name("time") == status.thread
    assert (change.path, change.before, change.after) == (str(shop.ws / "a.conf"), OLD, NEW)


async def test_a_program_lists_a_threads_mcp_servers_without_starting_them(shop):
    async with shop.harness(mcp_servers={"notes": {"command": "false"}}) as harness:
        thread = (await harness.hold()).thread
        servers, left_out = await harness.mcp_servers(thread)
        assert ([server.name for server in servers], left_out) == (["notes"], [])
        assert await harness.mcp_states(thread) == {}


def test_the_planner_person_and_writer_example_takes_a_correction_and_writes_once_approved(shop, run):
    shop.model.will(say("Change a and b."), say("Change only b."), calls(edit("b.conf")), say("b is done."))
    example = str(ROOT / "docs/examples/plan_and_write.py")
    printed = run(f"import runpy; runpy.run_path({example!r})['main']('shop', 'set it to 30')", "not a\nyes\nyes\n")
    assert "+timeout=30" in printed
    assert printed.endswith("b is done.\n")
    assert "Change only b." in str(shop.model.requests[2]["messages"])
    assert shop.confs() == [OLD, NEW, OLD]


@needs_overlays
@pytest.mark.parametrize(("check", "pushed"), [("grep -q 30 a.conf", "agent/1"), ("false", "")])
def test_the_ci_job_pushes_a_branch_only_if_the_check_passed(shop, check, pushed):
    steps = re.findall(r"(?m)^ +run: \|\n((?: {10}.*\n)+)", (ROOT / "docs/examples/branch-job.yml").read_text())
    sh(shop.ws, f"{FIRST}; git init -q --bare ../origin; git remote add origin ../origin")
    shop.model.will(calls(edit("a.conf")), *[say("Done.")] * 5)
    job = {"TASK": "Raise the timeout", "BRANCH": "agent/1", "CHECK": check, "RUNNER_TEMP": str(shop.root)}
    script = f'interlock() {{ {shlex.join(INTERLOCK)} "$@"; }}\n' + "".join(map(textwrap.dedent, steps))
    done = subprocess.run(["bash", "-ec", script], cwd=shop.ws, env=shop.env | job, capture_output=True, text=True)
    assert (done.returncode == 0) == bool(pushed), done.stderr
    assert sh(shop.root / "origin", "git branch --format='%(refname:short)'") == pushed
    assert shop.read("a.conf") == OLD
