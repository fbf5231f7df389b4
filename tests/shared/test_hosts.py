"""A person on one host, and the workspace on another."""

import asyncio
import json
import shutil
import signal
from contextlib import closing

import pytest
from kit import NEW, OLD, TICKING, edit, effects, gate, is_alive, shell, states, three_hunks, until, with_changed

from interlock import BusyError, Harness, UnknownIdError, call, calls, load_settings, say
from interlock.domain.errors import StoreUnavailableError
from interlock.ledger import threads
from interlock.ledger.store import Ledger

LONG = f"echo $$ > ../pid; echo half > made.txt; touch ../at-gate; {TICKING}"


def command_is_alive(shop):
    return is_alive(int((shop.root / "pid").read_text()))


async def pending(laptop, thread):
    async def look():
        return (await laptop.harness.status(thread)).pending

    return await until(look, "a request")


async def reaches(laptop, thread, state):
    async def look():
        status = await laptop.harness.status(thread)
        return status.run.state == state and not status.owned and status

    return await until(look, f"the run to be {state}")


async def test_a_second_state_folder_with_no_key_approves_cancels_and_reviews(shop, laptop, start_worker):
    shop.model.will(calls(edit("a.conf")), calls(shell(LONG)))
    worker = start_worker()
    shop.cli("run", "go", "--thread", "t", "--detach")
    follower = laptop.spawn("log", "t", "--follow", "--json")

    request = await pending(laptop, "t")
    [listed] = laptop.cli("threads", "--all")
    assert "+timeout=30" in listed["pending"]["calls"][0]["diff"]
    laptop.cli("approve", request.id)
    await laptop.harness.approve((await pending(laptop, "t")).id)
    await shop.at_gate()
    cancelled = laptop.cli("cancel", "t")

    assert cancelled["run"]["state"] == "cancelled" and cancelled["receipt"]["stop_confirmed_at"]
    assert not command_is_alive(shop)
    diffs = {effect["path"]: effect["diff"] for effect in laptop.cli("diff", "t")["effects"]}
    assert "+half" in diffs["made.txt"] and "+timeout=30" in diffs["a.conf"]
    laptop.cli("review", "t", "--revert", "made.txt")
    assert shop.read("a.conf") == NEW and not shop.exists("made.txt")
    laptop.cli("undo", "t")
    assert shop.read("a.conf") == OLD
    laptop.cli("delete", "t")
    assert laptop.cli("threads", "--all") == []
    followed = [json.loads(line)["seq"] for line in follower.communicate(timeout=60)[0].splitlines()]
    assert followed == list(range(1, len(followed) + 1)) and len(followed) > 10
    worker.terminate()
    assert "is cancelled" in shop.finish(worker)


async def test_another_host_rejects_answers_steers_pauses_resumes_and_stops(shop, laptop, harness, working):
    shop.model.will(
        calls(edit("a.conf")),
        calls(call("ask_user", question="Which?")),
        calls(shell(gate())),
        calls(shell(gate("second"))),
        say("done"),
    )
    far = laptop.harness
    async with working():
        await harness.run("go", thread="t", detach=True)
        await far.reject((await pending(laptop, "t")).id, "not that one")
        await far.answer((await pending(laptop, "t")).id, "the blue one")
        await far.approve((await pending(laptop, "t")).id)
        await shop.at_gate()
        await far.send("t", "and be brief")
        await far.pause("t")
        shop.open_gate()
        await reaches(laptop, "t", "paused")
        await far.resume("t")
        await far.approve((await pending(laptop, "t")).id)
        await shop.at_gate("second")
        await far.stop((await far.ps("t"))[0].id)
        done = await reaches(laptop, "t", "completed")

    assert states(done.calls) == ["rejected", "done", "done", "interrupted"]
    assert all(words in shop.model.heard() for words in ("not that one", "the blue one", "and be brief"))


async def test_a_message_from_another_host_replaces_a_waiting_run(shop, laptop, harness, working):
    shop.model.will(calls(edit("a.conf")), say("the other thing"))
    await harness.run("go", thread="t")
    async with working():
        await laptop.harness.send("t", "do the other thing", mode="interrupt")
        assert (await reaches(laptop, "t", "completed")).run.answer == "the other thing"
    assert shop.read("a.conf") == OLD


async def test_with_no_worker_a_cancel_stays_stopping_until_one_comes(shop, laptop, harness, working):
    shop.model.will(calls(edit("a.conf")))
    await harness.run("go", thread="t")

    stopping = laptop.cli("cancel", "t", code=5)

    assert stopping["run"]["state"] == "stopping" and "cannot be reached" in stopping["note"]
    assert not stopping["receipt"]["stop_confirmed_at"]
    assert (await laptop.harness.delete("t")).run.state == "stopping"
    async with working():
        assert (await reaches(laptop, "t", "cancelled")).receipt.stop_confirmed_at


async def test_a_frozen_owner_is_abandoned_and_then_commits_nothing_and_stops_its_command(shop, laptop, working):
    shop.model.will(calls(shell(LONG), edit("a.conf")))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all", "--json")
    await shop.at_gate()
    with closing(Ledger(shop.home, shop.env["INTERLOCK_DATABASE_URL"])) as ledger, ledger.write("t"):
        owner.send_signal(signal.SIGSTOP)  # while it is in no transaction of its own

    stopping = await laptop.harness.cancel("t")
    assert stopping.run.state == "stopping" and "--abandon" in stopping.note
    abandoned = laptop.cli("cancel", "t", "--abandon")

    assert abandoned["run"]["state"] == "cancelled" and states(abandoned["calls"]) == ["outcome_unknown", "skipped"]
    receipt = abandoned["receipt"]
    assert not receipt["stop_confirmed_at"] and "never confirmed" in receipt["notes"][0]
    assert command_is_alive(shop)
    owner.send_signal(signal.SIGCONT)
    assert "taken from this process" in shop.finish(owner, code=1)["error"]
    assert not command_is_alive(shop) and shop.read("a.conf") == OLD
    assert (await laptop.harness.status("t")).last_event == abandoned["last_event"]

    assert not abandoned["effects"] and "More may have changed" in abandoned["note"]
    shop.write("b.conf", NEW)
    async with working():
        review = await pending(laptop, "t")
        found = await laptop.harness.status("t")
        assert review.kind == "review" and effects(found).items() >= {
            ("b.conf", "undecided"),
            ("made.txt", "undecided"),
        }
        assert not found.note and not found.receipt.stop_confirmed_at
        await laptop.harness.review("t", revert_all=True)
    assert not shop.exists("made.txt") and shop.read("b.conf") == NEW


async def abandon_a_command(shop, laptop):
    shop.model.will(calls(shell(LONG)), say("Next."))
    owner = shop.spawn("run", "go", "--thread", "t", "--approve", "all", "--json")
    await shop.at_gate()
    owner.kill()
    owner.wait()
    with (ledger := Ledger(shop.home, shop.env["INTERLOCK_DATABASE_URL"])).write("t") as tx:
        tx.db.run("UPDATE threads SET owner_seen = 0")  # rather than wait out its silence
    ledger.close()
    assert not (await laptop.harness.cancel("t", abandon=True)).effects


async def test_a_late_look_at_an_abandoned_run_that_fails_is_not_said_to_have_listed_it(shop, laptop, harness):
    await abandon_a_command(shop, laptop)
    shutil.rmtree(shop.home / "blobs")

    receipt = (await harness.review("t")).receipt
    assert receipt.not_covered == ("./",) and "changes may be missing" in receipt.notes[-1]


@pytest.mark.parametrize("moved_on", [False, True])
async def test_what_an_abandoned_command_changed_can_be_taken_back_on_its_host(shop, laptop, harness, moved_on):
    await abandon_a_command(shop, laptop)
    await harness.gc()

    if moved_on:
        assert (await harness.run("something else", thread="t")).run.answer == "Next."
        assert "made.txt (created)" in shop.model.heard()
    else:
        assert (await harness.review("t")).pending.kind == "review"
    assert effects(await harness.undo("t"))["made.txt"] == "reverted" and not shop.exists("made.txt")


async def test_a_host_frozen_inside_a_transaction_cannot_block_a_cancel(shop, laptop, harness, database_url):
    shop.model.will(calls(edit("a.conf")))
    await harness.run("go", thread="t")
    frozen = Ledger(shop.home, database_url)
    frozen.db.one("SELECT set_config('idle_in_transaction_session_timeout', '2500', false)")  # shorter, for the test
    transaction = frozen.write("t")
    threads.set_compact(transaction.__enter__(), True)

    assert (await laptop.harness.cancel("t")).run.state == "stopping"

    with pytest.raises(StoreUnavailableError):
        transaction.__exit__(None, None, None)
    assert frozen.db.value("SELECT current_setting('idle_in_transaction_session_timeout')") != "0"
    assert not threads.get(frozen.db, "t").compact
    frozen.close()


async def test_a_control_from_another_host_is_announced_also_after_a_restart(shop, laptop, harness, postgres):
    shop.model.will(calls(edit("a.conf")))
    await harness.run("go", thread="t")
    ledger, heard = Ledger(shop.home, shop.env["INTERLOCK_DATABASE_URL"]), []
    ledger.db.listen(ledger.host, heard.append)

    async def is_heard():
        await laptop.harness.send("t", "hello", mode="queue")
        await asyncio.sleep(0.05)
        return heard == ["t"] * len(heard) and heard

    await until(is_heard)
    postgres.restart()
    heard.clear()
    await until(is_heard)
    ledger.close()


async def test_last_means_this_hosts_folder_before_the_same_path_elsewhere(shop, laptop, harness):
    shop.model.will(say("here"))
    await harness.run("go", thread="ours")
    with pytest.raises(UnknownIdError, match="threads --all"):
        await laptop.harness.status()
    async with Harness(shop.ws, settings=load_settings(laptop.env)) as same_path:
        assert (await same_path.status()).thread == "ours"
        await same_path.run("go", thread="theirs", detach=True)
        assert [one.thread for one in await same_path.threads()] == ["theirs"]
        with pytest.raises(BusyError):
            await harness.run("go", thread="theirs")
    assert (await harness.status()).thread == "ours"


async def test_gc_leaves_the_checkpoints_of_other_hosts_and_programs(shop, harness, postgres, database_url):
    shop.model.will(say("done"))
    await harness.run("go", thread="t")
    with postgres.connect(database_url) as connection:
        connection.execute("INSERT INTO checkpoints (thread_id, checkpoint_id, checkpoint) VALUES ('other', '1', '{}')")
        await harness.gc()
        assert connection.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall() == [("other",)]


async def test_a_path_too_long_for_an_index_is_listed_and_undone(shop, free):
    name = "$(for n in $(seq 14); do printf %s/ $(head -c 110 /dev/urandom | od -An -tx1 | tr -d ' \\n'); done)"
    shop.model.will(calls(shell(f"d={name}; mkdir -p $d; echo deep > $d/f")), say("done"))
    [path] = effects(await free.run("go"))
    assert len(path) > 3000 and shop.exists(path)
    assert effects(await free.undo()) == {path: "reverted"} and not shop.exists(path)


async def test_hunks_are_chosen_on_a_host_that_has_none_of_the_content(shop, laptop, working):
    shop.model.will(three_hunks(shop), say("Done."))
    async with shop.harness() as harness:
        await harness.run("go", thread="t")
    request = await pending(laptop, "t")
    assert request.stale is None
    assert (await laptop.harness.comment(request.id, "list:46: why?")).comments[0].quote == "   46 | new 45\n"
    await laptop.harness.approve(request.id, only=[request.calls[0].hunks[1].id], reason="one is enough")
    async with working():
        await reaches(laptop, "t", "completed")
    assert shop.read("list") == with_changed(25)
    assert "one is enough" in shop.model.results()[0]
