"""Every store that a release has written must open, whole, and go on."""

import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from draft_kit import needs_overlays
from git_rig import sh
from kit import NEW, OLD, effects, shell
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from interlock import Harness, ScriptedModel, calls, create_graph, load_settings, say

SECRET_FILE = "TOKEN=made-up-0123456789\n"


def unpacked(archive, folder):
    with tarfile.open(Path(__file__).with_name(archive)) as packed:
        packed.extractall(folder, **({"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}))
    shop = folder.resolve() / "shop"
    with closing(sqlite3.connect(folder / "state/ledger.db")) as db, db:
        for table in ("threads", "runs", "changes"):
            db.execute(f"UPDATE {table} SET workspace = ?", (str(shop),))
    return shop


@pytest.mark.parametrize("archive", ["001.tar.gz", "001-long.tar.gz"])
async def test_a_released_store_opens_and_goes_on(archive, tmp_path):
    shop = unpacked(archive, tmp_path)
    model = ScriptedModel(say("Set d."), say("I remember."))
    async with Harness(
        shop, model=model, settings=load_settings({}, home=tmp_path / "state", read_file=False)
    ) as harness:
        found = {name: await harness.status(name) for name in ("finished", "review", "approval")}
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


@pytest.mark.parametrize("archive", ["001-long.tar.gz"])
async def test_a_released_summary_question_pause_and_undo_go_on(archive, tmp_path):
    shop, model = unpacked(archive, tmp_path), ScriptedModel(*map(say, ["Seen.", "Thanks.", "Resting.", "Listed."]))
    settings = load_settings({}, home=tmp_path / "state", read_file=False)
    async with Harness(shop, model=model, settings=settings) as harness:
        await harness.run("and now?", thread="compacted")
        summary, _, looked, *_ = model.prompts[0].messages
        assert "THE SUMMARY" in summary.text
        assert looked.extras == {"reasoning_content": "Look first."}

        answered = await harness.answer((await harness.status("question")).pending.id, "b")
        assert (answered.run.task, answered.run.answer) == ("then rest", "Resting.")

        assert (await harness.status("paused")).run.state == "paused"
        assert (await harness.resume("paused")).run.answer == "Listed."

        assert effects(await harness.redo("undone")) == {"e.conf": "kept"}
        assert (shop / "e.conf").read_text() == NEW


@pytest.fixture
def drafts_store(tmp_path):
    """The workspace of the store with format 008, and a function that opens the store with these replies."""
    shop = unpacked("008.tar.gz", tmp_path)
    settings = load_settings({"PATH": os.environ["PATH"]}, home=tmp_path / "state", read_file=False)
    return shop, lambda *replies: Harness(shop, model=ScriptedModel(*replies), settings=settings)


async def test_a_released_draft_is_approved_as_it_was_shown(drafts_store):
    shop, opened = drafts_store
    async with opened() as harness:
        pending = (await harness.status("draft")).pending
        assert [check.command for check in pending.checks if check.current] == ["grep 30 c.conf"]
        assert (await harness.approve(pending.id)).run.answer == "Set c."
    assert (shop / "c.conf").read_text() == NEW
    assert not (shop / "d.conf").exists()
    assert (shop / ".env.local").read_text() == SECRET_FILE


@needs_overlays
async def test_a_released_draft_goes_on_after_a_rejection(drafts_store):
    shop, opened = drafts_store
    async with opened(calls(shell("cp c.conf copy")), say("Copied.")) as harness:
        again = await harness.reject((await harness.status("draft")).pending.id, "copy it too")
        await harness.approve(again.pending.id)
    assert (shop / "copy").read_text() == NEW
    assert not (shop / "d.conf").exists()
    assert [path.read_text() for path in shop.glob(".env*")] == [SECRET_FILE]


@needs_overlays
async def test_a_released_rehearsal_is_applied_and_its_thread_stays_confined(drafts_store):
    shop, opened = drafts_store
    async with opened(calls(shell("touch inside ../outside")), say("Done.")) as harness:
        second = await harness.approve((await harness.status("rehearsal")).pending.id)
        assert (shop / "e.conf").read_text() == NEW
        await harness.approve(second.pending.id)
    assert (shop / "inside").exists()
    assert not (shop.parent / "outside").exists()


@needs_overlays
async def test_a_released_rehearsal_that_went_stale_is_asked_as_a_command(drafts_store):
    shop, opened = drafts_store
    (shop / "e.conf").write_text("retries=10\n")
    async with opened(say("Done.")) as harness:
        pending = (await harness.resume("rehearsal")).pending
        assert pending.calls[0].diff is None
        await harness.approve(pending.id)
    assert (shop / "e.conf").read_text() == "retries=30\n"


async def test_released_hunks_a_rewind_and_git_effects_are_taken_back(drafts_store):
    shop, opened = drafts_store
    async with opened() as harness:
        assert "wanted" in (shop / "list").read_text()
        await harness.undo("hunks")
        assert "wanted" not in (shop / "list").read_text()

        assert [summary.run.rewound for summary in await harness.runs("rewound")] == [False, True]
        await harness.redo("rewound")
        assert (shop / "b.conf").read_text() == NEW

        await harness.undo("git")
    assert sh(shop, "git branch --format='%(refname:short)'; git log --format=%s").split() == ["main", "first"]
    assert (shop / "a.conf").read_text() == OLD


def test_a_released_callers_checkpoint_resumes_at_its_approval(tmp_path):
    shop = unpacked("008.tar.gz", tmp_path)
    settings = load_settings({}, home=tmp_path / "state", read_file=False)
    with SqliteSaver.from_conn_string(str(tmp_path / "caller.db")) as saver:
        graph = create_graph(shop, model=ScriptedModel(say("Set f.")), checkpointer=saver, settings=settings)
        thread = {"configurable": {"thread_id": "caller"}}
        assert graph.get_state(thread).next == ("approve",)
        done = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert done["messages"][-1].content == "Set f."
    assert (shop / "f.conf").read_text() == NEW
