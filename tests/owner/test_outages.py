"""The database goes away at the worst moment for the owner."""

import gc
import shutil

import pytest
from kit import shell

from interlock import calls, say
from interlock.ledger import facts
from interlock.nodes.shell import jobs
from interlock.owner.owner import Owner


@pytest.fixture
def outage_at(shop, postgres, postgres_url, monkeypatch):
    """The database is down for the first call of a function."""
    shop.env["INTERLOCK_DATABASE_URL"] = postgres_url

    def outage_at(holder, name):
        function = getattr(holder, name)

        def during_an_outage(*args):
            monkeypatch.setattr(holder, name, function)
            postgres.stop()
            try:
                return function(*args)
            finally:
                postgres.start()

        monkeypatch.setattr(holder, name, during_an_outage)

    return outage_at


async def test_an_outage_just_as_the_graph_has_raised_does_not_drop_its_error(shop, outage_at, caplog, monkeypatch):
    collect = Owner._collect_main

    def collect_in_an_outage(owner):
        if owner._main and owner._main.done():
            monkeypatch.setattr(Owner, "_collect_main", collect)
            outage_at(facts, "find")
            owner.thread.refresh()
        collect(owner)

    monkeypatch.setattr(Owner, "_collect_main", collect_in_an_outage)
    async with shop.harness() as harness:
        await harness.run("go", thread="t", follow=False)
        shutil.rmtree(shop.ws)
        await harness.finished("t")
        assert "is gone" in (await harness.status("t")).run.cause.reason
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_an_outage_just_as_the_owner_leaves_does_not_spare_its_jobs(shop, outage_at):
    outage_at(jobs, "ask_to_stop")
    shop.model.will(calls(shell("sleep 30", background=True)), say("Done."))
    async with shop.harness(approve="all") as harness:
        status = await harness.run("go", thread="t")
    assert [(job.state, job.cause and job.cause.code) for job in status.calls] == [("cancelled", "shutdown")]
