"""Every store that a release has written must open, whole, and go on."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from kit import NEW, OLD, effects

from interlock import Harness, ScriptedModel, load_settings, say


@pytest.mark.parametrize("archive", ["001.tar.gz"])
async def test_a_released_store_opens_and_goes_on(archive, tmp_path):
    with tarfile.open(Path(__file__).with_name(archive)) as packed:
        packed.extractall(tmp_path, **({"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}))
    shop = tmp_path.resolve() / "shop"
    with closing(sqlite3.connect(tmp_path / "state/ledger.db")) as db, db:
        for table in ("threads", "runs", "changes"):
            db.execute(f"UPDATE {table} SET workspace = ?", (str(shop),))

    model = ScriptedModel(say("Set d."), say("I remember."))
    async with Harness(
        shop, model=model, settings=load_settings({}, home=tmp_path / "state", read_file=False)
    ) as harness:
        found = {status.thread: status for status in await harness.threads()}
        assert {name: (status.run.state, status.pending and status.pending.kind) for name, status in found.items()} == {
            "finished": ("completed", None),
            "review": ("cancelled", "review"),
            "approval": ("waiting", "approval"),
        }
        assert (await harness.log("finished"))[-1].type == "run_ended"

        assert (await harness.approve(found["approval"].pending.id)).run.answer == "Set d."
        assert (shop / "d.conf").read_text() == NEW and model.prompts[0].messages[-1].text == "and say so"

        assert set(effects(await harness.review("review", revert_all=True)).values()) == {"reverted"}
        await harness.undo("finished")
        assert [(shop / f"{name}.conf").read_text() for name in "abc"] == [OLD] * 3

        await harness.run("what did you do?", thread="finished")
        assert [message.text for message in model.prompts[1].messages[:3]] == ["set a", "", "Set a."]
