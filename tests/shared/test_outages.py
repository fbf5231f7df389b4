"""The database restarts, goes away, or falls silent."""

import asyncio
import signal

import pytest
from kit import OLD, TICKING, edit, gate, is_alive, shell, states, until

from interlock import call, calls, say
from interlock.domain.errors import StoreUnavailableError
from interlock.ledger.store import Ledger

LONG = f"echo $$ > ../pid; touch ../at-gate; {TICKING}"


def command_is_alive(shop):
    return is_alive(int((shop.root / "pid").read_text()))


class Notices:
    def __init__(self):
        self.texts = []

    def __call__(self, event):
        if event.type == "notice":
            self.texts.append(event.text)

    async def say(self, words):
        await until(lambda: any(words in text for text in self.texts), words)


@pytest.mark.parametrize("ends", ["during", "after"])
async def test_a_command_outlives_an_outage_in_which_nothing_new_starts(shop, postgres, ends):
    shop.model.will(calls(shell(f"echo once >> ran; {gate()}; touch ../left"), shell("touch second")), say("done"))
    notices = Notices()
    async with shop.harness(approve="all", on_event=notices) as harness:
        running = asyncio.create_task(harness.run("go"))
        await shop.at_gate()
        postgres.stop(crash=ends == "after")
        await notices.say("out of reach")
        if ends == "during":
            shop.open_gate()
            await until((shop.root / "left").exists)
        assert not shop.exists("second")
        postgres.start()
        await notices.say("is back")
        shop.open_gate()
        done = await running
    assert done.run.state == "completed" and states(done.calls) == ["done", "done"]
    assert shop.read("ran") == "once\n" and {effect.path for effect in done.effects} == {"ran", "second"}


async def test_a_job_a_sub_agent_and_a_wait_for_the_workspace_survive_an_outage(shop, postgres):
    def wait_for_job(body):
        return calls(call("wait", id=body["messages"][3]["content"].partition("job ")[2].partition(".")[0]))

    shop.model.will(
        calls(shell(f"echo job >> ../ran; {gate('job')}", background=True)),
        calls(call("sub_agent", task="look")),
        calls(shell(f"echo sub >> ../ran; {gate()}")),
        calls(shell("echo waiter >> ../ran")),
    )
    one, two = Notices(), Notices()
    async with shop.harness(approve="all", on_event=one) as first, shop.harness(approve="all", on_event=two) as second:
        running = [asyncio.create_task(first.run("go"))]
        await shop.at_gate()
        running.append(asyncio.create_task(second.run("go")))
        await two.say("Waiting for another command")
        postgres.stop()
        await one.say("out of reach")
        await two.say("out of reach")
        postgres.start()

        def reply(body):
            tools = [message for message in body["messages"] if message["role"] == "tool"]
            if len(tools) == 2:
                shop.open_gate("job")
                return wait_for_job(body)
            return say("done")

        shop.model.will(*[reply] * 6)
        shop.open_gate()
        done = await asyncio.gather(*running)
    assert [status.run.state for status in done] == ["completed", "completed"]
    assert {call.state for status in done for call in status.calls} == {"done"}
    assert sorted((shop.root / "ran").read_text().split()) == ["job", "sub", "waiter"]


async def test_past_its_grace_an_owner_stops_its_command_and_the_run_is_never_repeated(shop, postgres):
    shop.env["INTERLOCK_DATABASE_GRACE_S"] = "0.3"
    shop.model.will(calls(shell(LONG), edit("a.conf")))
    async with shop.harness(approve="all") as harness:
        running = asyncio.create_task(harness.run("go", thread="t"))
        await shop.at_gate()
        postgres.stop()
        with pytest.raises(StoreUnavailableError, match="interlock resume t"):
            await running
        assert not command_is_alive(shop)
        postgres.start()
        status = await harness.resume("t")
    assert status.run.cause.code == "worker_lost" and states(status.calls) == ["outcome_unknown", "skipped"]
    assert shop.read("a.conf") == OLD


async def test_ctrl_c_stops_the_command_while_the_database_is_silent(shop, wire, postgres):
    shop.env["INTERLOCK_DATABASE_GRACE_S"] = "3600"
    shop.model.will(calls(shell(LONG)))
    owner = shop.spawn("run", "go", "--approve", "all")
    await shop.at_gate()
    wire.silent = True

    owner.send_signal(signal.SIGINT)

    said = shop.finish(owner, code=1)
    assert not command_is_alive(shop) and "cannot be reached" in said and postgres.password not in said


@pytest.mark.parametrize("marker", [b"Exit status 0.", b"It runs as job"])
async def test_a_result_whose_commit_was_never_answered_counts_once_and_frees_the_workspace(shop, wire, marker):
    first = shell(f"echo once >> ran; {gate()}", background=True) if b"job" in marker else shell("echo once >> ran")
    shop.model.will(calls(first, shell("until [ -s ran ]; do sleep 0.01; done; touch second")), say("done"))
    wire.lose_reply_after = marker
    async with shop.harness(approve="all") as harness:
        done = await harness.run("go")
    assert wire.lose_reply_after is None
    assert done.run.state == "completed" and shop.read("ran") == "once\n" and shop.exists("second")


def test_a_write_in_doubt_is_reported_and_not_repeated(shop, wire):
    ledger = Ledger(shop.home, shop.env["INTERLOCK_DATABASE_URL"])
    ledger.db.run("CREATE TABLE tally (word TEXT)")
    wire.lose_reply_after = b"doubtful"
    with pytest.raises(StoreUnavailableError, match="may or may not"):
        ledger.db.run("INSERT INTO tally VALUES (?)", "doubtful")
    assert ledger.db.value("SELECT COUNT(*) FROM tally") == 1
    ledger.close()


def test_a_transaction_moves_to_a_new_connection_only_before_it_has_done_anything(shop, postgres, database_url):
    ledger = Ledger(shop.home, database_url)
    db = ledger.db
    db.run("CREATE TABLE tally (word TEXT)")
    postgres.restart()
    db.run("INSERT INTO tally VALUES ('after a restart')")

    def straddle():
        with db.transaction(write=True):
            db.run("INSERT INTO tally VALUES ('first half')")
            postgres.restart()
            db.run("INSERT INTO tally VALUES ('second half')")

    with pytest.raises(StoreUnavailableError):
        straddle()
    assert db.all("SELECT word FROM tally") == [{"word": "after a restart"}]
    ledger.close()


async def test_a_worker_survives_an_outage_on_two_connections(shop, free, working, postgres, database_url):
    shop.model.will(*[say("done")] * 6)

    async def all_done():
        return all(status.run.state == "completed" for status in await free.threads())

    async with working(slots=6) as said:
        postgres.stop()
        await until(lambda: "keeps trying" in said[-1])
        postgres.start()
        for _ in range(6):
            await free.run("go", detach=True)
        await until(all_done)
        with postgres.connect(database_url) as connection:
            sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'interlock'"
            assert connection.execute(sql).fetchone()[0] <= 3  # one is `free`'s
    assert not any(postgres.password in text for text in said)
