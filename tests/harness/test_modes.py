from draft_kit import needs_sandbox
from kit import NEW, OLD, edit, shell

from interlock import call, calls, say


@needs_sandbox
def test_a_plan_runs_commands_unasked_but_changes_nothing_and_reads_no_secret(shop):
    (shop.ws / ".env").write_text("TOKEN=hunter2\n")
    shop.model.will(
        calls(shell("cat a.conf .env; echo x > a.conf; touch new")),
        calls(call("shell", command="touch new", escalate="to write")),
        calls(edit("a.conf")),
        say("The plan."),
    )
    status = shop.cli("run", "set the\ntimeout", "--approve", "plan", "--thread", "t")
    assert [one["state"] for one in status["calls"]] == ["done", "failed", "failed"]
    assert "timeout=10" in shop.model.results(1)[0] and "Read-only file system" in shop.model.results(1)[0]
    assert "hunter2" not in shop.model.results(1)[0]
    assert shop.read("a.conf") == OLD and not shop.exists("new")
    assert (status["mode"], status["title"]) == ("plan", "set the timeout")

    shop.model.will(calls(edit("a.conf")), say("Done."))
    status = shop.cli("run", "carry it out", "--approve", "edits", "--thread", "t")
    assert shop.read("a.conf") == NEW
    assert (status["mode"], status["title"]) == ("edits", "set the timeout")


def test_a_plan_without_a_sandbox_runs_no_command(shop):
    shop.env["INTERLOCK_BWRAP"] = "/nowhere"
    shop.model.will(calls(shell("touch new")), say("The plan."))
    assert shop.cli("run", "go", "--approve", "plan")["calls"][0]["state"] == "failed"
    assert not shop.exists("new")
