"""Several ledgers in one state folder: a collection frees nothing that another needs."""

import os
import shutil
import time

import pytest
from kit import shell, until

from interlock import Harness, calls, load_settings, say
from interlock.ledger import drafts
from interlock.owner import controls, upkeep

MB = 1_000_000


@pytest.fixture
def database_url():
    return None


def opened(shop, url):
    settings = load_settings(shop.env | ({"INTERLOCK_DATABASE_URL": url} if url else {}))
    return Harness(shop.ws, settings=settings, approve="all")


async def remove_noise(shop, harness):
    (shop.ws / "noise").write_bytes(os.urandom(MB))
    shop.model.will(calls(shell("seq 20000; rm noise")), say("Gone."))
    return await harness.run("remove it", thread="t")


async def make_old(shop):
    stored = time.time()
    await until(lambda: time.time() > stored + 0.2)  # what was stored a moment ago is always spared
    for path in (*shop.home.glob("calls/*"), *shop.home.glob("drafts/*"), *shop.home.glob("snapshots/ids/*")):
        os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize("owner", ["sqlite", "database", "database that was killed"])
async def test_a_collection_spares_the_other_ledgers_files(shop, postgres_url, monkeypatch, owner):
    first, second = (None, postgres_url) if owner == "sqlite" else (postgres_url, None)
    if owner == "database that was killed":
        monkeypatch.setattr(controls, "publish_needs", lambda *_: None)
    async with opened(shop, first) as harness:
        (call,) = (await remove_noise(shop, harness)).calls
        with harness._controls.ledger.write("t") as tx:
            draft = shop.home / "drafts" / drafts.open_one(tx)
        draft.mkdir(parents=True)
    await make_old(shop)
    async with opened(shop, second) as harness:
        await harness.gc(older_than_days=0)
    assert draft.exists()
    assert (shop.home / "calls" / f"{call.id}.output").exists()
    shutil.rmtree(draft)
    async with opened(shop, first) as harness:
        await harness.undo("t")
    assert (shop.ws / "noise").stat().st_size == MB


async def test_what_no_ledger_needs_is_still_freed(shop, postgres_url):
    for url in (postgres_url, None):
        async with opened(shop, url) as harness:
            await remove_noise(shop, harness)
    await make_old(shop)
    for url, left in ((None, 1), (postgres_url, 0)):
        async with opened(shop, url) as harness:
            await harness.delete("t")
            await harness.gc()
        assert upkeep.undo_size(shop.home) // MB == left
