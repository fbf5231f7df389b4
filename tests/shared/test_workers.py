"""A worker, on both stores."""

import asyncio
import signal

import pytest
from draft_kit import needs_overlays
from kit import NEW, OLD, TICKING, edit, gate, is_alive, shell, states, until

from interlock import Cause, CauseCode, UsageError, calls, say
from interlock.ledger import stops
from interlock.ledger.store import Ledger


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.system)])
def database_url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


async def reaches(harness, thread, state):
    async def look():
        status = await harness.status(thread)
        return status.run.state == state and not status.owned and status

    return await until(look, f"{thread} to be {state}")


async def test_a_waiting_run_holds_no_slot_and_its_approval_goes_to_the_worker(shop, harness, working):
    shop.model.will(calls(edit("a.conf")), say("second"), say("first"))
    async with working(slots=1):
        await harness.run("go", thread="one", detach=True)
        waiting = await reaches(harness, "one", "waiting")
        await harness.run("go", thread="two", detach=True)
        await reaches(harness, "two", "completed")
        assert not (await harness.approve(waiting.pending.id)).driven
        await reaches(harness, "one", "completed")
    assert shop.read("a.conf") == NEW


async def test_a_worker_with_every_slot_busy_starts_no_run_but_serves_a_stop(shop, free, harness, working):
    shop.model.will(calls(edit("a.conf")), calls(shell(gate())), say("busy"), say("queued"))
    await harness.run("go", thread="waiting")
    async with working(slots=1):
        await free.run("go", thread="busy", detach=True)
        await shop.at_gate()
        await free.run("go", thread="queued", detach=True)
        ledger = Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))
        with ledger.write("waiting") as tx:  # as a cancel from another host does, which cannot wind up itself
            stops.accept_cancel(tx, tx.run, Cause.of(CauseCode.CANCELLED_BY_USER))
            tx.control()
        ledger.close()

        await reaches(harness, "waiting", "cancelled")

        assert shop.model.count == 2 and not (await harness.status("queued")).owned
        shop.open_gate()
        await reaches(harness, "queued", "completed")
    assert shop.read("a.conf") == OLD


async def test_workers_that_share_a_host_run_each_command_once(shop, free, working):
    def reply(body):
        task = body["messages"][1]["content"]
        return say("done") if body["messages"][-1]["role"] == "tool" else calls(shell(f"echo {task} >> ../ran"))

    names = [f"n{number}" for number in range(8)]
    shop.model.will(*[reply] * 16)
    async with working(slots=2), working(slots=2), working(slots=2):
        for name in names:
            await free.run(name, thread=name, detach=True)
        for name in names:
            assert (await reaches(free, name, "completed")).run.generation == 1
    assert sorted((shop.root / "ran").read_text().split()) == names


async def test_sigterm_stops_a_workers_runs_as_shutdown(shop, free, start_worker):
    shop.model.will(calls(shell(f"echo $$ > ../pid; touch ../at-gate; {TICKING}")))
    worker = start_worker()
    await free.run("go", thread="t", detach=True)
    await shop.at_gate()

    worker.send_signal(signal.SIGTERM)

    shop.finish(worker)
    status = await free.status("t")
    assert (status.run.state, status.run.cause.code) == ("cancelled", "shutdown") and status.receipt.stop_confirmed_at
    assert not is_alive(int((shop.root / "pid").read_text()))


async def test_a_worker_takes_over_from_a_killed_one_and_runs_nothing_again(shop, free, start_worker, working):
    shop.model.will(calls(shell(f"echo once >> made.txt; {gate()}")))
    killed = start_worker()
    await free.run("go", thread="t", detach=True)
    await shop.at_gate()
    async with working():
        killed.kill()
        status = await reaches(free, "t", "cancelled")
    assert status.run.cause.code == "worker_lost" and states(status.calls) == ["outcome_unknown"]
    assert shop.read("made.txt") == "once\n" and status.pending.kind == "review"


async def test_an_approval_is_not_left_to_a_worker_that_was_just_killed(shop, harness, start_worker):
    shop.model.will(calls(edit("a.conf")), say("done"))
    worker = start_worker()
    await harness.run("go", thread="t", detach=True)
    waiting = await reaches(harness, "t", "waiting")
    worker.kill()
    worker.wait()
    assert (await harness.approve(waiting.pending.id)).run.state == "completed"


async def test_a_worker_does_not_spin_on_a_thread_that_it_cannot_advance(shop, harness, working):
    await harness.run("go", thread="broken", detach=True)
    ledger = Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))
    ledger.db.run("UPDATE threads SET options = 'not JSON'")
    ledger.close()
    shop.model.will(say("done"))
    async with working() as said:
        await until(lambda: any(text.startswith("broken") for text in said))
        for _ in range(200):
            await asyncio.sleep(0)
        assert sum(text.startswith("broken") for text in said) < 10
        await harness.run("go", thread="sound", detach=True)
        await reaches(harness, "sound", "completed")


async def test_a_worker_takes_no_run_from_a_store_that_was_upgraded_under_it(shop, harness, working):
    ledger = Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))
    await harness.threads()
    async with working() as said:
        ledger.db.insert("ledger_migrations", name="999_from_the_future", applied_at="later")
        await harness.run("go", detach=True)
        await until(lambda: "newer version" in said[-1])
    ledger.close()
    assert not shop.model.count


async def test_a_run_whose_workspace_is_gone_fails_and_says_so(shop, working):
    (shop.root / "gone").mkdir()
    async with shop.harness(workspace=shop.root / "gone") as harness:
        await harness.run("go", thread="t", detach=True)
        (shop.root / "gone").rmdir()
        async with working():
            assert "is gone" in (await reaches(harness, "t", "failed")).run.cause.reason


async def test_a_worker_refuses_no_slots_and_approve_all(harness, free):
    with pytest.raises(UsageError, match="--slots"):
        await harness.work(slots=0)
    with pytest.raises(UsageError, match="--approve all"):
        await free.work()


@needs_overlays
async def test_a_draft_outlives_its_worker_and_another_applies_it(shop, working, start_worker):
    shop.model.will(calls(edit("a.conf")), calls(shell("cp a.conf copy; sleep 60")), say("Done."))
    first = start_worker()
    async with shop.harness(approve="draft") as harness:
        await harness.run("go", thread="t", detach=True)
        await until(lambda: any(path.read_text() for path in shop.home.glob("drafts/*/upper/copy")))
        first.kill()
        first.wait()
        async with working():
            assert (await reaches(harness, "t", "cancelled")).pending is None
            await harness.run("go on", thread="t", detach=True)
            waiting = await reaches(harness, "t", "waiting")
            assert waiting.pending.is_draft and shop.read("a.conf") == OLD and not shop.exists("copy")
            assert not (await harness.approve(waiting.pending.id)).driven
            await reaches(harness, "t", "completed")
    assert shop.read("a.conf") == shop.read("copy") == NEW
