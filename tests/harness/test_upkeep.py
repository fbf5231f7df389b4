"""The state folder: what is freed unasked, what never is, and the host's id."""

import asyncio
import os
import time

import pytest
from kit import NEW, OLD, edit, gate, shell, until

from interlock import ScriptedModel, calls, say
from interlock.domain.errors import AbortedError
from interlock.domain.plain import stamp
from interlock.effects.snapshots import retention
from interlock.model.loopback import Held
from interlock.owner import upkeep
from interlock.workspace.blobs import Blobs

MB = 1_000_000


@pytest.fixture(autouse=True)
def nothing_is_fresh(monkeypatch):
    monkeypatch.setattr(upkeep, "_JUST_MADE_S", 0)


async def removed_noise(shop, harness, thread="t"):
    (shop.ws / "noise").write_bytes(os.urandom(2 * MB))
    shop.model.will(calls(shell("rm noise")), say("Gone."))
    return (await harness.run("remove it", thread=thread)).run.id


def age(harness, run, days):
    harness._db.run("UPDATE runs SET ended_at = ? WHERE id = ?", stamp(time.time() - days * 86400), run)


async def a_run_that_lasts_until_collected(shop):
    (shop.home / "collected").unlink(missing_ok=True)
    shop.model.will(held := Held(say("Done.")))
    async with shop.harness() as harness:
        running = asyncio.create_task(harness.run("talk", thread="other"))
        await until((shop.home / "collected").exists, "the collection")
        held.release.set()
        await running


async def expired(harness):
    return [one.expired for one in await harness.runs("t")]


async def test_a_run_frees_what_is_past_its_retention_but_not_what_is_pending_or_was_just_undone(shop, free):
    old, undone = await removed_noise(shop, free), await removed_noise(shop, free)
    shop.model.will(calls(shell(f"rm a.conf; {gate()}")))
    running = asyncio.create_task(free.run("stopped", thread="waits"))
    await shop.at_gate()
    waits = (await free.cancel("waits")).run.id
    await running
    await free.undo("t")
    for run in (old, undone, waits):
        age(free, run, 31)
    before = upkeep.undo_size(shop.home)
    await a_run_that_lasts_until_collected(shop)
    assert await expired(free) == [True, False]
    assert upkeep.undo_size(shop.home) < before - 1.5 * MB
    await free.redo("t")
    await free.review("waits", revert_all=True)
    assert shop.read("a.conf") == OLD and not shop.exists("noise")


@pytest.mark.parametrize(("limit", "lost"), [(5, [True, True, False, False]), (1, [True, True, True, False])])
async def test_over_the_size_the_oldest_runs_go_and_the_latest_can_still_be_undone(shop, free, limit, lost):
    for _ in range(4):
        await removed_noise(shop, free)
    shop.env["INTERLOCK_STORE_MB"] = str(limit)
    await a_run_that_lasts_until_collected(shop)
    assert await expired(free) == lost
    async with shop.harness(model=ScriptedModel()) as harness:
        (size,) = [check for check in await harness.doctor() if check.name == "size"]
    assert size.state == ("ok" if limit == 5 else "warning") and f"within {limit} MB" in size.detail
    await free.undo("t")
    assert (shop.ws / "noise").stat().st_size == 2 * MB


async def test_a_collection_that_runs_unasked_keeps_the_workspaces_latest_snapshot(shop, free):
    age(free, await removed_noise(shop, free), 31)
    latest = retention.latest_snapshots(shop.home / "snapshots", 0)
    await a_run_that_lasts_until_collected(shop)
    assert latest and retention.latest_snapshots(shop.home / "snapshots", 0) == latest


async def test_a_collection_gives_way_to_a_command_and_goes_on_later(shop, free, monkeypatch):
    age(free, await removed_noise(shop, free), 31)
    sweep, gave_way = Blobs.sweep, []

    def endless(blobs, *args):
        monkeypatch.setattr(Blobs, "sweep", sweep)
        (shop.root / "sweeping").touch()
        try:
            while True:
                blobs.note("anything")
                time.sleep(0.001)
        except AbortedError:
            gave_way.append(True)
            raise

    monkeypatch.setattr(Blobs, "sweep", endless)
    shop.model.will(held := Held(calls(shell("touch made"))), say("Done."))
    await free.hold("t")
    await until((shop.root / "sweeping").exists)
    await free.run("go", thread="t")
    held.release.set()
    await until(lambda: shop.exists("made") and (shop.home / "collected").exists())
    assert gave_way


def test_a_hard_link_counts_only_once_it_is_the_last(tmp_path):
    (tmp_path / "object").write_bytes(bytes(1000))
    (tmp_path / "state/objects").mkdir(parents=True)
    os.link(tmp_path / "object", tmp_path / "state/objects/kept")
    assert upkeep.undo_size(tmp_path / "state") == 0
    (tmp_path / "object").unlink()
    assert upkeep.undo_size(tmp_path / "state") == 1000


@pytest.mark.parametrize("left", [None, b"", b"\0\xff"], ids=["deleted", "emptied", "damaged"])
async def test_a_lost_host_id_is_found_again(shop, free, left):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await free.run("go", thread="t")
    path = shop.home / "host-id"
    was = path.read_text()
    path.unlink() if left is None else path.write_bytes(left)
    assert shop.read("a.conf") == NEW
    async with shop.harness() as harness:
        await harness.undo("t")
    assert shop.read("a.conf") == OLD and path.read_text() == was


async def test_a_store_whose_host_id_was_replaced_still_reaches_its_threads(shop, free, database_url):
    if database_url:
        pytest.skip("in a shared database, another id is another host")
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await free.run("go", thread="t")
    (shop.home / "host-id").write_text("hnew\n")
    async with shop.harness() as harness:
        await harness.undo("t")
    assert shop.read("a.conf") == OLD


async def test_age_spares_each_workspaces_latest_changes(shop, free):
    for _ in range(2):
        age(free, await removed_noise(shop, free), 31)
    await free.gc()
    assert await expired(free) == [True, False]
    await free.undo("t")
    assert shop.exists("noise")
