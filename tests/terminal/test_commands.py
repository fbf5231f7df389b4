"""The command line as a script sees it."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from draft_kit import SUPPORT
from kit import INTERLOCK, NEW, OLD, edit, gate, is_alive, shell, states, wait_until

from interlock import ScriptedModel, call, calls, say
from interlock.domain.messages import Reply, Usage
from interlock.ledger.store import Ledger
from interlock.model.loopback import Failure, Raw

ROOT = Path(__file__).parents[2]


def at_gate(shop, *flags):
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf; echo $$ > ../pid; {gate()}")))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all", *flags)
    wait_until((shop.root / "at-gate").exists)
    return owner


def test_the_main_job_across_processes(shop):
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf"), edit("c.conf")), say("The answer."))
    shown = shop.finish(shop.spawn("run", "-", stdin=subprocess.PIPE), 3, send=b"set it\n")
    (status,) = shop.cli("threads")
    assert "+timeout=30" in shown and f"interlock approve {status['pending']['id']}" in shown
    assert status["pending"]["id"] in shop.cli("approve", code=2)["error"]

    pending = shop.cli("reject", status["pending"]["id"], "--reason", "not a", code=3)["pending"]
    assert shop.cli("resume", code=3)["pending"] == pending
    shop.env["EDITOR"] = "sed -i s/30/45/"
    approver = shop.spawn("approve", pending["id"], "--edit", cwd=shop.root)
    assert approver.communicate()[0] == b"The answer.\n" and shop.confs() == [OLD, "timeout=45\n", "timeout=45\n"]
    assert "+timeout=45" in shop.text("diff") and "not a" in shop.text("log") and "completed" in shop.text("status")
    assert shop.cli("log")[-1]["type"] == "run_ended"


def test_run_a_prints_four_lines_and_a_conflict_exits_5(shop):
    owner = at_gate(shop)
    receipt = shop.text("cancel", "--reason", "wrong folder")
    assert "cancelled" in shop.finish(owner, 4)
    assert [line.split(":")[0].strip() for line in receipt.split("\n")[1:5]] == [
        *("1 New work", "2 In flight", "3 Late results", "4 Effects")
    ]
    assert "changed while the command ran" in shop.text("review")
    shop.write("a.conf", "timeout=45\n")
    assert states(shop.cli("review", "--revert-all", code=5)["effects"]) == ["conflict"]


@pytest.mark.parametrize(("sent", "cause"), [(signal.SIGINT, "cancelled_by_user"), (signal.SIGHUP, "shutdown")])
def test_a_signal_is_a_confirmed_stop(shop, sent, cause):
    owner = at_gate(shop, "--json")
    os.killpg(owner.pid, sent)
    assert shop.finish(owner, 4)["run"]["cause"]["code"] == cause and not is_alive(int(shop.read("../pid")))


def test_a_signal_while_the_run_waits_only_releases_it(shop):
    shop.model.will(calls(edit("a.conf")))
    owner = shop.spawn("run", "go", "--wait", "--json")
    assert b"Waiting for a decision" in owner.stderr.readline()
    owner.terminate()
    assert shop.finish(owner, 3)["pending"]["kind"] == "approval"


@pytest.mark.system
def test_a_stop_that_its_frozen_owner_cannot_confirm_exits_5(shop):
    owner = at_gate(shop)
    with closing(Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))) as ledger, ledger.write("t"):
        owner.send_signal(signal.SIGSTOP)  # while it is in no transaction of its own
        os.waitid(os.P_PID, owner.pid, os.WSTOPPED)
    try:
        status = shop.cli("cancel", code=5)
    finally:
        owner.send_signal(signal.SIGCONT)
    assert (status["run"]["state"], status["receipt"]["stop_confirmed_at"]) == ("stopping", None)
    assert "cancelled" in shop.finish(owner, 4)


def test_a_closed_pipe_does_not_break_a_run(shop):
    shop.model.will(calls(edit("a.conf"), shell("seq 100000")), say("Done."))
    owner = shop.spawn("run", "go", "--approve", "all")
    owner.stdout.close()
    owner.stderr.close()
    assert owner.wait(60) == 0 and shop.read("a.conf") == NEW


def test_log_follow_streams_one_event_a_line(shop):
    owner = at_gate(shop)
    follower = shop.spawn("log", "--follow", "--json")
    shop.model.will(say("Done."))
    assert json.loads(follower.stdout.readline())["type"] == "run_started"
    shop.open_gate()
    assert "run_ended" in (json.loads(line)["type"] for line in follower.stdout) and owner.wait(60) == 0


def test_a_proposal_is_only_ever_text(shop):
    nasty = "a\x1b[2K\r[red]b[/red]\u202ec\x9bd\x07"
    shop.model.will(calls(call("write_file", path=f"x{nasty[:5]}", content=nasty), text=nasty), calls(shell(nasty)))
    shown = shop.text("run", "go", code=3)
    shown += shop.text("reject", shop.cli("status")["pending"]["id"], code=3) + shop.text("log") + shop.text("status")
    assert "[red]b[/red]\\u202ec" in shown and not set(shown) & set("\x1b\r\u202e\x9b\x07")


@pytest.mark.parametrize(
    ("step", "words"),
    [(Failure(401, "bad key"), "OPENAI_API_KEY"), (Raw(b"<html><h1>Not here</h1></html>", 404, "text/html"), "404")],
    ids=["key", "html"],
)
def test_an_endpoints_refusal_is_one_message_and_the_thread_goes_on(shop, step, words):
    shop.model.will(step)
    shown = shop.text("run", "go", code=1)
    assert shown.count(words) == 1 and "<html" not in shown and "interlock resume" in shown


@pytest.mark.parametrize(
    ("args", "env", "words"),
    [
        (["run", "go"], {"INTERLOCK_MODEL": ""}, "No model is set"),
        (["doctor"], {"INTERLOCK_MODEL": ""}, "No model is set"),
        (["run", "go"], {"OPENAI_BASE_URL": "localhost:1"}, "not an http"),
        (["run", "go"], {"INTERLOCK_GRACE_S": "soon"}, "INTERLOCK_GRACE_S"),
        (["run", ""], {}, "empty"),
        (["run", "go", "-C", "nowhere"], {}, "nowhere"),
        (["run", "go", "--approve", "some"], {}, "--approve"),
        (["run", "go", "--tools", "a.conf"], {}, "a.conf"),
        (["run", "go", "--mcp-config", "a.conf"], {}, "a.conf"),
        (["status"], {}, "no thread"),
        (["approve", "q\udce9"], {}, "no request"),
        (["frobnicate"], {}, "--help"),
    ],
)
def test_wrong_usage_exits_2_with_the_cause(shop, args, env, words):
    assert words in shop.cli(*args, code=2, env=shop.env | env)["error"]
    assert not shop.model.requests


def test_a_broken_settings_file_is_named_but_does_not_block_a_stop(shop):
    owner = at_gate(shop)
    (shop.root / "config.toml").write_text("model = \n")
    shop.env["INTERLOCK_CONFIG"] = str(shop.root / "config.toml")
    assert "config.toml" in shop.cli("status", code=2)["error"]
    assert shop.cli("cancel", "--reason=typo")["run"]["cause"]["reason"] == "typo" and owner.wait(60) == 4


def test_a_newer_store_is_left_alone(shop):
    shop.env.pop("INTERLOCK_DATABASE_URL", None)
    shop.cli("threads")
    with closing(sqlite3.connect(shop.home / "ledger.db")) as db, db:
        db.execute("INSERT INTO ledger_migrations VALUES ('999_future', '')")
    assert "newer version" in shop.cli("run", "go", code=2)["error"]


async def test_the_cost_of_a_run_and_of_its_thread_is_shown_only_if_it_is_known(shop):
    priced = [Reply("Done.", usage=Usage(1, 100, 0, 10, cost)) for cost in (1.5, 0.0421, None)]
    async with shop.harness(model=ScriptedModel(*priced)) as harness:
        for _ in range(2):
            await harness.run("go", thread="t")
        shown = shop.text("status")
        assert "10 out, $0.042]" in shown and "Cost of the thread: $1.54" in shown
        assert "10 out, $1.50]" in shop.text("log")
        await harness.run("go", thread="t")
    assert "$" not in shop.text("status")


def test_rules_are_added_listed_and_removed(shop):
    assert shop.cli("allow", "git status", "--prefix") == [{"text": "git status", "prefix": True}] == shop.cli("allow")
    assert shop.cli("allow", "git status", "--remove") == []


def test_quick_commands_load_nothing_heavy(shop):
    owner = at_gate(shop)
    for command in ("--help", "status", "cancel"):
        traced = [sys.executable, "-X", "importtime", *INTERLOCK[1:], command]
        log = subprocess.run(traced, env=shop.env, cwd=shop.ws, capture_output=True, text=True, check=True).stderr
        loaded = {line.rpartition("|")[2].strip() for line in log.split("\n")}
        assert "asyncio" in loaded and not loaded & {"langgraph.graph", "openai", "rich", "fastapi", "mcp", "acp"}
    assert not loaded & {"typer", "pydantic"}
    assert owner.wait(60) == 4


@pytest.mark.system
@pytest.mark.parametrize("sandbox", [{}, {"INTERLOCK_BWRAP": "/nowhere"}], ids=["as it is", "no sandbox"])
def test_the_demo_plays_by_itself_from_a_clone_with_no_settings(shop, sandbox):
    environment = {"PATH": shop.env["PATH"], "HOME": shop.env["HOME"]}
    environment |= {name: value for name, value in shop.env.items() if name == "INTERLOCK_BWRAP"} | sandbox
    played = subprocess.run(
        [sys.executable, "cli.py", "demo"],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        check=True,
    ).stdout
    draft = played.partition("Part 2")[0]
    before, after = draft.split("Approving it.")
    assert draft.count("Approval needed") == 1 and "prod/app.conf 10, prod/db.conf 10" in before
    assert "prod/app.conf 30, prod/db.conf 30" in after
    if sandbox or SUPPORT.draft:
        assert "leaves out its checks" in before
    else:
        assert "exit status 1" in before and "exit status 0, on exactly these files" in before
    assert "scripted" in played and "staging/app.conf 30, prod/app.conf 10" in played
    assert "prod/db.conf 30, prod/queue.conf 10" in played and "Reverted: prod/app.conf, prod/db.conf" in played
    assert not list((shop.root / "user").iterdir())


def test_a_reader_that_has_stalled_does_not_hold_up_a_stop(shop):
    shop.model.will(calls(shell(f"echo $$ > ../pid; {gate()}"), text="more than a pipe holds " * 20_000))
    owner = shop.spawn("run", "go", "--approve", "all")
    wait_until((shop.root / "at-gate").exists)
    assert shop.cli("cancel")["run"]["state"] == "cancelled" and "confirmed gone" in shop.finish(owner, 4)


def test_signals_that_keep_coming_do_not_change_the_exit_code(shop):
    owner = at_gate(shop, "--json")
    wait_until(lambda: owner.send_signal(signal.SIGINT) or owner.poll() is not None)
    assert shop.finish(owner, 4)["run"]["state"] == "cancelled"


def test_what_a_users_tool_prints_stays_out_of_the_json(shop):
    source = "import os\nfrom interlock import tool\n@tool\ndef noisy() -> None:\n    print('a'); os.system('echo b')\n"
    shop.write("../tools.py", source)
    shop.model.will(calls(call("noisy")), say("Done."))
    assert states(shop.cli("run", "go", "--approve", "all", "--tools", "../tools.py")["calls"]) == ["done"]


def test_a_run_says_what_its_thread_keeps_against_the_folder_and_the_settings(shop):
    shop.model.will(say("One."), say("Two."), say("Three."))
    (elsewhere := shop.root / "elsewhere").mkdir()
    assert "Thread t works" not in shop.text("run", "go", "--thread", "t", "-C", str(elsewhere))
    shop.env["INTERLOCK_MODEL"] = "newer"
    said = shop.text("run", "go", "--thread", "t")
    assert f"works in {elsewhere}, not in this folder" in said and "keeps its model, scripted" in said
    said = shop.text("run", "go", "--thread", "t", "-C", ".", "--model", "newer")
    assert "not in this folder" not in said and "keeps its model" not in said
