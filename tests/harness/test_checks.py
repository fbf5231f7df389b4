"""What a draft's checks say is so, and the required one runs on the bytes that would land."""

import os
import signal

import pytest
from draft_kit import DRAFT, drafted, files, heard, needs_overlays, output, results, write
from git_rig import FIRST, sh
from kit import NEW, OLD, edit, shell, wait_until

from interlock import UsageError, call, calls, load_settings, say
from interlock.domain.checks import evidence_of
from interlock.tools.gate import Ask
from interlock.tools.required_check import RequiredCheck
from interlock.tools.rules import Rule

pytestmark = needs_overlays

BOTH = "grep -q 30 a.conf && grep -q 30 b.conf || { echo short-$((6*7)); exit 1; }"


def required(status):
    return [(one.exit_status, one.current) for one in status.pending.checks if one.required]


def current(status):
    return [one.current for one in status.pending.checks]


def hunks_of(status, *paths):
    return [hunk.id for hunk in status.pending.calls[0].hunks if hunk.path in paths]


async def test_a_failure_inside_a_command_is_seen_and_the_command_means_what_it_did(shop, drafting):
    expected = {
        "sh -c 'exit 3' 2>&1 | tail -n 5 && echo went on": (3, "failed_in_pipe", "went on"),
        "t() { (cd /; false | cat); }; t": (1, "failed_in_pipe", ""),
        "t() { false | cat; }; t": (1, "failed_in_pipe", ""),
        "for n in 1; do false | cat; done": (1, "failed_in_pipe", ""),
        "trap 'echo bye' EXIT; false | cat": (1, "failed_in_pipe", "bye"),
        "false; echo $_ $? ${BASH_ENV-unset}": (1, "failed_in_part", "false 1 unset"),
        "false || true": (1, "failed_in_part", ""),
        "if ! sh -c 'exit 4'; then echo no; fi": (4, "failed_in_part", "no"),
        "yes | head -n 1": (0, "cut_off", "y"),
        "sh -c 'false | cat'": (None, "unseen", ""),
        "[ -f nothing ] || echo a | cat; if ! grep -q z a.conf; then echo b; fi": (0, "exited", "a\nb"),
    }
    status = await drafted(shop, drafting, edit("a.conf"), *expected)
    told = (await results(drafting, status))[1:-1]
    checks = zip(status.pending.checks, told, strict=True)
    assert {one.command: (one.exit_status, one.ending, output(result)) for one, result in checks} == expected
    assert told[0].startswith("Exit status 0, but a command inside a pipe ended with status 3.")
    assert told[8].startswith("Exit status 0.\n")


async def test_a_search_that_finds_nothing_fails_no_draft_and_superseded_commands_are_folded(shop, drafting):
    await drafting.required_check("true")
    steps = ("touch new", "grep -rn gone .", "grep -q gone a.conf || echo absent", "! grep -q gone a.conf")
    shown = evidence_of((await drafted(shop, drafting, "touch first", *steps)).pending.checks)
    assert shown.headline == "Required check passed: true"
    assert [(row.command, row.outcome) for row in shown.rows] == [
        (steps[1], "failed"),
        ("true", "passed"),
        (steps[3], "passed"),
    ]
    assert shown.folded_line == "1 command only looked around. 2 commands did not run on these files."


async def test_a_cache_outdates_no_check_and_a_build_only_the_earlier_ones(shop, drafting):
    sh(shop.ws, "printf 'node_modules\\ndist\\n' > .gitignore; mkdir node_modules; echo 1 > node_modules/x.js")
    cache = "mkdir -p node_modules/.vite && date +%N > node_modules/.vite/results.json"
    status = await drafted(shop, drafting, edit("a.conf"), "true", "mkdir dist; date > dist/out", cache, cache)
    assert current(status) == [False, True, True, True]
    status = await drafted(shop, drafting, "true", "echo 2 > node_modules/x.js", thread="installs")
    assert current(status) == [False, False]


@pytest.mark.parametrize("change", ["git commit -q --allow-empty -m new", "echo mine >> b.conf", "rm b.conf"])
async def test_a_check_is_outdated_by_what_the_user_does_below_the_draft(shop, drafting, change):
    sh(shop.ws, FIRST)
    status = await drafted(shop, drafting, edit("a.conf"), "true")
    assert current(status) == [True]
    sh(shop.ws, change)
    assert current(await drafting.status("t")) == [False]
    shop.model.will(say("Still done."))
    assert current(await drafting.reject(status.pending.id, "again")) == [False]


async def test_a_check_that_saw_files_which_will_not_land_is_not_current(shop):
    sh(shop.ws, f"mkdir app; echo 1 > app/f; {FIRST}")
    async with shop.harness(workspace=shop.ws / "app", approve="draft", check="cat ../lib") as harness:
        status = await drafted(shop, harness, write("g"), "true", "echo 1 > ../lib")
    assert current(status) == [True, False, False]
    assert status.pending.checks[-1].verdict == "exit status 0, but it ran with files that will not land (../lib)"


async def test_a_check_that_read_the_models_private_file_or_had_its_packages_is_not_current(shop, drafting):
    shop.write("check", "cat ~/.toolrc\n")
    logged = "true > /tmp/log; cat /tmp/log"
    install = "mkdir -p ~/.local/lib/python3/site-packages/left-1.dist-info"
    steps = (edit("a.conf"), "echo 1 > ~/.toolrc", "sh check", "sh check", logged, logged, install, "true")
    status = await drafted(shop, drafting, *steps)
    assert [one.detail for one in status.pending.checks] == ["", *["~/.toolrc"] * 2, "", "", "", "the package left-1"]
    assert current(status) == [True, False, False, True, True, True, False]


@pytest.mark.both_stores
async def test_a_failure_goes_back_three_times_and_then_leads_the_approval(shop, drafting):
    await drafting.required_check(f"({BOTH}) | tail")
    shop.model.will(calls(shell("ls")), calls(edit("a.conf")), *(say(f"Try {n}.") for n in range(4)))
    status = await drafting.run("go", thread="t")
    assert heard(shop).count("short-42") == 3 and status.pending.answer == "Try 3."
    assert required(status) == [(1, False)] * 3 + [(1, True)]
    shown = evidence_of(status.pending.checks)
    assert (shown.outcome, len(shown.rows), [row.command for row in shown.folded]) == ("failed", 1, ["ls"])
    assert "short-42" in await drafting.result(shown.rows[0].call)
    assert (await drafting.approve(status.pending.id)).run.answer == "Try 3."


async def test_the_check_runs_again_after_a_merge_and_after_other_files_have_changed(shop, drafting):
    shop.write("a.conf", OLD + "\n" * 9)
    await drafting.required_check("cat a.conf b.conf")
    await drafted(shop, drafting, edit("a.conf"))
    for name in ("a.conf", "b.conf"):
        sh(shop.ws, f"echo mine-in-{name} >> {name}")
        assert evidence_of((await drafting.status("t")).pending.checks).outcome == "not_run"
        status = await drafting.resume("t")
        assert required(status)[-1] == (0, True)
        assert f"mine-in-{name}" in await drafting.result(status.pending.checks[-1].call)


@pytest.mark.both_stores
async def test_a_choice_that_fails_the_check_is_shown_again_and_can_land_anyway(shop, drafting):
    await drafting.required_check(BOTH)
    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    again = await drafting.approve(status.pending.id, only=hunks_of(status, "a.conf"))
    assert (shop.read("a.conf"), files(again), required(again)) == (OLD, ["a.conf"], [(0, False), (1, True)])
    assert "b.conf" in (await drafting.diff("t")).draft.diff
    done = await drafting.approve(again.pending.id)
    assert (done.run.state, shop.read("a.conf"), shop.read("b.conf")) == ("completed", NEW, OLD)


@pytest.mark.both_stores
async def test_a_choice_for_a_branch_is_checked_before_the_branch_is_made(shop, drafting):
    sh(shop.ws, f"{FIRST}; git config user.name t; git config user.email t")
    await drafting.required_check("grep -q 30 a.conf")
    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"), "mv c.conf d.conf")
    again = await drafting.approve(status.pending.id, only=hunks_of(status, "b.conf"), branch="bad")
    assert (required(again)[-1], files(again), sh(shop.ws, "git branch --list bad")) == ((1, True), ["b.conf"], "")
    await drafting.approve(again.pending.id, branch="bad")
    assert sh(shop.ws, "git diff --name-only HEAD bad").split() == ["b.conf"]

    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"), "mv c.conf d.conf", thread="u")
    done = await drafting.approve(status.pending.id, only=hunks_of(status, "a.conf", "d.conf"), branch="good")
    offer, _, check = done.calls[-3:]
    assert (done.run.state, check.exit_status, shop.confs()) == ("completed", 0, [OLD] * 3)
    assert offer.args["commit"]["notes"] == ["1 of 3 hunks were left out, in b.conf."]
    assert sh(shop.ws, "git diff --name-status HEAD good").split() == ["M", "a.conf", "R100", "c.conf", "d.conf"]
    await drafting.undo("u")
    assert sh(shop.ws, "git branch --list good") == ""


async def test_the_rest_is_still_revised_after_a_failed_choice_has_landed(shop, drafting):
    await drafting.required_check(BOTH)
    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    again = await drafting.approve(status.pending.id, only=hunks_of(status, "a.conf"), revise=True)
    shop.model.will(say("Left as it was."))
    revised = await drafting.approve(again.pending.id)
    assert (shop.read("a.conf"), files(revised), required(revised)[-1]) == (NEW, ["b.conf"], (0, True))


@pytest.mark.both_stores
async def test_comments_outlast_a_choice_that_fails_the_check_and_is_rejected(shop, drafting):
    await drafting.required_check(BOTH)
    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    chosen = hunks_of(status, "a.conf")
    again = await drafting.approve(status.pending.id, only=chosen, revise=True, comments=["b.conf:1: too high"])
    shop.model.will(say("Left as it was."))
    since = (await drafting.reject(again.pending.id)).pending.since
    assert (since.diff, [one.place for one in since.comments]) == ("", ["b.conf:1"])
    assert "too high" in heard(shop)


def test_the_check_runs_again_on_what_the_user_made_of_the_draft(shop):
    shop.model.will(calls(edit("a.conf")), say("Set."))
    shop.cli("run", "go", "--thread", "t", *DRAFT, "--check", "grep 30 a.conf", code=3)
    shop.text("try", "t", "--", "sed", "-i", "s/30/45/", "a.conf")
    pending = shop.cli("resume", "t", code=3)["pending"]
    assert ([one["exit_status"] for one in pending["checks"]], pending["answer"]) == ([0, 1], "Set.")


async def test_a_choice_is_checked_without_the_files_that_were_left_out(shop, drafting):
    sh(shop.ws, "mkdir old; echo 1 > old/f; echo 2 > old/g")
    status = await drafted(shop, drafting, edit("a.conf"), "rm -r old c.conf; mkdir new; echo 3 > new/h")
    await drafting.required_check("find . -type f | sort; cat a.conf")
    done = await drafting.approve(status.pending.id, only=hunks_of(status, "a.conf", "old/f"))
    seen = output(await drafting.result(done.calls[-1].id)).split()
    assert seen == ["./a.conf", "./b.conf", "./c.conf", "./old/g", NEW.strip()]
    assert (done.run.state, os.listdir(shop.ws / "old")) == ("completed", ["g"])


@pytest.mark.parametrize(("check", "counts"), [("date +%N >> a.conf", False), ("date > report; sleep 99 &", True)])
async def test_nothing_that_the_check_writes_lands_and_one_that_rewrites_files_proves_nothing(
    shop, drafting, check, counts
):
    await drafting.required_check(check)
    status = await drafted(shop, drafting, edit("a.conf"))
    assert (required(status), files(status)) == ([(0, counts)], ["a.conf"])
    await drafting.approve(status.pending.id)
    assert shop.read("a.conf") == NEW


async def test_a_check_that_hangs_times_out_and_a_review_does_not_ask_the_model(shop):
    shop.env |= {"INTERLOCK_CHECK_TIMEOUT_S": "0.3", "INTERLOCK_FOREGROUND_S": "0"}
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness, edit("a.conf"))
        await harness.cancel("t")
        await harness.required_check("sleep 99")
        asked, status = len(shop.model.requests), await harness.review("t")
    assert (len(shop.model.requests), status.pending.answer) == (asked, None)
    assert evidence_of(status.pending.checks).outcome == "failed"
    assert status.pending.checks[0].verdict.startswith("timed out (its limit is 0.3 s)")


async def test_a_check_that_a_rule_or_a_person_refuses_is_shown_as_not_run(shop):
    def policy(proposed):
        return Ask() if proposed.calls[0].required else None

    async with shop.harness(approve="draft", check="make test", policy=policy) as harness:
        asking = await drafted(shop, harness, edit("a.conf"), thread="asked")
        refused = await harness.reject(asking.pending.id)
        harness.deny_rules().add(Rule("make", prefix=True))
        denied = await drafted(shop, harness, edit("a.conf"))
    for status in (refused, denied):
        assert [one.ending for one in status.pending.checks] == ["refused"]
        assert evidence_of(status.pending.checks).outcome == "not_run"


@pytest.mark.parametrize("obstacle", ["rule", "person", "rewrites", "damaged"])
async def test_a_choice_whose_check_did_not_pass_for_any_reason_is_shown_again(shop, obstacle):
    def policy(proposed):
        return Ask() if obstacle == "person" and proposed.calls[0].required else None

    async def unchecked(status):
        return await harness.reject(status.pending.id) if obstacle == "person" else status

    check = "sed -i s/30/31/ a.conf" if obstacle == "rewrites" else "grep 30 b.conf"
    async with shop.harness(approve="draft", policy=policy) as harness:
        await harness.required_check(check)
        status = await unchecked(await drafted(shop, harness, edit("a.conf"), edit("b.conf")))
        if obstacle == "rule":
            harness.deny_rules().add(Rule("grep", prefix=True))
        if obstacle == "damaged":
            next((shop.home / "checks").glob("*.json")).write_text("{")
        again = await unchecked(await harness.approve(status.pending.id, only=hunks_of(status, "a.conf")))
        assert (shop.confs(), files(again)) == ([OLD] * 3, ["a.conf"])
        assert evidence_of(again.pending.checks).outcome == ("failed" if obstacle == "damaged" else "not_run")
        assert (await harness.approve(again.pending.id)).run.state == "completed"
    assert shop.confs() == [NEW, OLD, OLD]


def test_a_crash_in_the_check_of_a_choice_loses_nothing_of_the_draft(shop):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Set."))
    pending = shop.cli("run", "go", "--thread", "t", *DRAFT, code=3)["pending"]
    check = "echo spoilt > a.conf; echo began-$((6*7)); sleep 99"
    child = shop.spawn("approve", pending["id"], "--only", pending["calls"][0]["hunks"][0]["id"], "--check", check)
    wait_until(lambda: any(b"began-42" in path.read_bytes() for path in (shop.home / "calls").glob("*.output")))
    child.send_signal(signal.SIGKILL)
    child.wait()
    shop.cli("cancel", "t")
    RequiredCheck(load_settings(shop.env), shop.ws).set("")
    shop.text("try", "t", "--", "sh", "-c", "echo mine > z")
    again = shop.cli("review", "t")["pending"]["calls"][0]["diff"]
    assert again.startswith(pending["calls"][0]["diff"]) and again.endswith("+mine\n")


async def test_the_models_test_command_is_offered_once_and_only_a_person_sets_the_check(shop, drafting):
    shop.write("check.sh", "true\n")
    first = await drafted(shop, drafting, edit("a.conf"), "sh check.sh 2>&1 | tail -n 3")
    forged = call("shell", command="true", required=True)
    second = await drafted(shop, drafting, edit("a.conf"), "sh check.sh", forged, thread="other")
    assert (first.pending.suggested_check, second.pending.suggested_check) == ("sh check.sh", None)
    assert (required(second), await drafting.required_check()) == ([], None)
    with pytest.raises(UsageError, match="printable"):
        await drafting.required_check("a\0b")
