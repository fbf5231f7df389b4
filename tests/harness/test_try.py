"""The user's own commands in a draft."""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from draft_kit import LINES, SECRET, drafted, files, heard, needs_overlays, picture
from git_rig import sh
from kit import NEW, OLD, edit, gate, is_alive, shell, until

from interlock import BusyError, SpentError, call, calls, say
from interlock.harness import internals

pytestmark = needs_overlays
COMMIT = "git -c user.name=u -c user.email=u@example.com commit -q"


@asynccontextmanager
async def opened(shop):
    """Gives a function that runs a command in the draft of `t`, and the notes for the user."""
    async with shop.harness() as harness, internals.draft_shell(harness, "t", shop.ws) as inside:

        def run(command):
            argv = [*inside.prefix, "sh", "-c", command]
            return subprocess.check_output(argv, env=inside.environment, text=True)

        yield run, inside.notes


async def tried(shop, command):
    async with opened(shop) as (run, notes):
        printed = run(command)
    return printed, " ".join(notes)


@pytest.mark.parametrize("owned", [False, True])
async def test_what_the_user_changes_needs_a_new_request_and_the_model_hears_of_it_later(shop, owned):
    async with shop.harness(approve="draft") as harness:
        if owned:
            await harness.hold("t")

        async def pending():
            return (await harness.status("t")).pending

        await drafted(shop, harness, edit("a.conf"))
        first = await until(pending)
        assert await tried(shop, "cat a.conf") == (NEW, "")
        assert (await pending()).id == first.id

        await tried(shop, "sed -i s/30/45/ a.conf; rm b.conf")
        with pytest.raises(SpentError):
            await harness.approve(first.id)
        second = await until(pending)
        assert shop.confs() == [OLD] * 3
        assert len(shop.model.requests) == 2

        shop.model.will(say("Fine."))
        await harness.reject(second.id, "look again")
        third = await until(pending)
        assert "+timeout=45" in heard(shop)
        await harness.approve(third.id)
        await until(lambda: not shop.exists("b.conf") and shop.read("a.conf") == "timeout=45\n")


async def test_git_is_the_users_own_but_the_real_one_does_not_change(shop):
    sh(shop.ws, f"git init -q; git add .; {COMMIT} -m first")
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness, edit("a.conf"), "git config alias.planted status")
    before = picture(shop.ws)
    printed, notes = await tried(shop, f"git config alias.planted; {COMMIT} -am mine; git log --format=%s")
    assert printed == "mine\nfirst\n"
    assert "never applied" in notes
    assert picture(shop.ws) == before


async def test_secrets_are_there_for_the_user_and_do_not_reach_the_model(shop):
    variable = "made-up-90b1c7e2f4a6d835"
    shop.write(".env", f"API_TOKEN={SECRET}\n")
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness, edit("a.conf"))
        shop.env["DEPLOY_TOKEN"] = variable  # which the thread's owner does not have
        _, notes = await tried(shop, "cat .env > copy; echo $DEPLOY_TOKEN >> copy; echo MINE=1 >> .env")
        status = await harness.status("t")
        shop.model.will(calls(call("read_file", path="copy"), shell("cat copy .env")), say("Seen."))
        await harness.reject(status.pending.id)
    assert files(status) == ["a.conf", "copy"]
    assert "API_TOKEN=[secret]" in heard(shop)
    assert [text for text in (SECRET, variable, "MINE=1") if text in heard(shop)] == []
    assert Path(re.search(r"moved to (\S+)\.", notes)[1], ".env").read_text().endswith("MINE=1\n")


async def test_work_that_a_draft_cannot_hold_is_set_aside(shop):
    async with shop.harness(approve="draft") as harness:
        shown = (await drafted(shop, harness, edit("a.conf"))).pending
        _, notes = await tried(shop, "echo mine > notes; ln notes again")
        assert (await harness.status("t")).pending.id == shown.id
    assert Path(re.search(r"They are in (\S+)\.", notes)[1], "notes").read_text() == "mine\n"


async def test_a_rollback_sets_the_users_own_changes_aside(shop, drafting):
    await drafted(shop, drafting, edit("a.conf"), edit("c.conf"))
    await tried(shop, "echo mine >> a.conf")
    shop.model.will(calls(edit("b.conf")), say("Done."))
    await drafting.send("t", "only b", mode="rollback")
    assert files(await drafting.resume("t")) == ["b.conf"]
    (kept,) = (shop.home / "set-aside").glob("*/*")
    assert kept.read_text() == NEW + "mine\n"
    assert str(kept.parent) in str(await drafting.log("t"))


async def test_nothing_else_gets_the_draft_during_a_try_and_nothing_outlives_it(shop):
    async with shop.harness(approve="draft") as harness:
        request = (await drafted(shop, harness, edit("a.conf"))).pending.id
        async with opened(shop) as (run, notes):
            left = int(run("echo mine > notes; trap '' HUP TERM; setsid sleep 60 > /dev/null & echo $!"))
            for refused in (
                harness.approve(request),
                harness.reject(request),
                harness.discard("t"),
                harness.delete("t"),
                tried(shop, "true"),
            ):
                with pytest.raises(BusyError, match="trying the draft"):
                    await refused
            await harness.gc()
        assert not is_alive(left)
        assert "sleep" in notes[0]
        assert files(await harness.status("t")) == ["a.conf", "notes"]


async def test_a_run_that_a_message_starts_waits_for_the_try(shop):
    said = []
    async with shop.harness(approve="draft", on_event=said.append) as harness:
        await drafted(shop, harness, edit("a.conf"))
        await harness.cancel("t")
        await harness.hold("t")
        shop.model.will(say("Seen."))
        async with opened(shop) as (run, _):
            await harness.send("t", "go on")
            await until(lambda: "Waiting until you leave" in str(said))
            run("echo mine > notes")
        await until(lambda: "+mine" in heard(shop))


async def test_a_try_is_refused_with_no_draft_and_while_the_agent_works(shop):
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness)
        with pytest.raises(SpentError, match="no draft"):
            await tried(shop, "true")
        working = asyncio.create_task(drafted(shop, harness, "sleep 60"))
        await until(lambda: harness.ps("t"))
        with pytest.raises(BusyError, match="still working"):
            await tried(shop, "true")
        await harness.cancel("t")
        await working


async def test_a_killed_try_leaves_no_process_and_loses_no_change(shop):
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness, edit("a.conf"))
        child = shop.spawn("try", "--", "sh", "-c", f"echo mine > notes; echo $$ > ../pid; {gate()}")
        await shop.at_gate()
        os.kill(child.pid, signal.SIGKILL)

        async def is_stale():
            return (await harness.status("t")).pending.stale

        await until(is_stale)
        assert not is_alive(int((shop.root / "pid").read_text()))
        assert files(await harness.resume("t")) == ["a.conf", "notes"]
    assert "mine" in shop.text("try", "t", "--", "sh", "-c", "cat notes; exit 7", code=7)


@pytest.mark.parametrize(
    ("text", "by_hand", "lands"),
    [("timeout=45\n", "true", True), ("broken\n", "true", False), ("timeout=45\n", "echo mine >> list", False)],
    ids=["as shown", "the check fails", "merged since"],
)
async def test_a_draft_approved_with_edits_lands_unless_there_is_more_to_see(shop, text, by_hand, lands):
    shop.write("list", LINES)
    async with shop.harness(approve="draft", check="grep -q timeout a.conf") as harness:
        request = (await drafted(shop, harness, edit("a.conf"), edit("list", "line 0", "first"))).pending.id
        sh(shop.ws, by_hand)
        status = await harness.approve(request, edits={"a.conf": text})
        assert shop.read("a.conf") == (text if lands else OLD)
        if not lands:
            status = await harness.approve(status.pending.id)
    assert status.run.state == "completed"
    assert shop.read("a.conf") == text
    assert len(shop.model.requests) == 3
