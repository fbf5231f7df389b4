"""An install stays in the draft, is one line of its diff, and lands with it."""

import os
import time
from contextlib import closing

import pytest
from draft_kit import drafted, files, heard, needs_overlays, picture, results
from git_rig import FIRST, sh
from kit import NEW, edit, effects, shell, small_disk, until, wait_until

from interlock import calls
from interlock.effects.draft import draft_state, upper_folder
from interlock.effects.draft.drafts import stored_states
from interlock.ledger import retention
from interlock.ledger.store import Ledger
from interlock.workspace.blobs import Blobs

pytestmark = needs_overlays

INSTALL = (
    "mkdir -p node_modules/big node_modules/.bin; cd node_modules/big; seq 30 | split -l1; ln xaa twin;"
    " ln -s ../big/xaa ../.bin/x"
)


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(draft_state, "MIN_PACKED", 20)


async def test_an_install_is_one_line_lands_whole_and_is_undone_and_redone(shop, drafting):
    before = picture(shop.ws)
    status = await drafted(shop, drafting, edit("a.conf"), f"{INSTALL}; truncate -s 33M large; echo 1 > only.pyc")
    assert files(status) == ["a.conf", "node_modules/"]
    assert status.pending.calls[0].args["summary"].startswith("35 files")
    assert "\nFiles changed while it ran: node_modules/ (created).\n" in (await results(drafting, status))[1]
    done = await drafting.approve(status.pending.id)
    assert effects(done) == {"a.conf": "kept", "node_modules/": "kept"}
    big, landed = shop.ws / "node_modules/big", picture(shop.ws)
    assert len(os.listdir(big)) == 33
    assert (big / "twin").samefile(big / "xaa")
    assert shop.read("node_modules/.bin/x") == "1\n"
    await drafting.undo()
    assert picture(shop.ws) == before
    await drafting.redo()
    assert picture(shop.ws) == landed


async def test_an_update_leaves_the_other_names_of_a_hard_link_and_is_undone(shop, drafting):
    sh(shop.ws, f"{INSTALL}; ln xab {shop.root}/store")
    before = picture(shop.ws)
    status = await drafted(shop, drafting, "cd node_modules/big; rm xac; sed -i s/^/new/ x*; echo 1 > added")
    assert files(status) == ["node_modules/"]
    assert "1 added, 29 changed, 1 deleted" in status.pending.calls[0].diff
    await drafting.approve(status.pending.id)
    assert shop.read("node_modules/big/xab") == "new2\n"
    assert (shop.root / "store").read_text() == "2\n"
    await drafting.undo()
    assert picture(shop.ws) == before


async def test_a_folder_that_is_ignored_above_the_workspace_is_one_line(shop):
    sh(shop.ws, f"mkdir app; touch app/f; echo deps/ > .gitignore; {FIRST}")
    async with shop.harness(approve="draft", workspace=shop.ws / "app") as harness:
        assert files(await drafted(shop, harness, "mkdir deps; touch deps/{a,b}")) == ["deps/"]


async def test_later_steps_leave_an_unchanged_install_unread_and_see_a_write_inside_it(shop, drafting, monkeypatch):
    opened, original = [], draft_state.DraftState.opened

    def counted(state, blobs, tops=None):
        opened.append(bool(state.packs.keys() & (state.packs if tops is None else tops)))
        return original(state, blobs, tops)

    def then(step, unread):
        def reply(_):
            seen.append(any(opened) != unread)
            opened.clear()
            return calls(step)

        return reply

    seen = []
    monkeypatch.setattr(draft_state.DraftState, "opened", counted)
    shop.model.will(
        calls(shell(f"{INSTALL}; sleep 0.1")),
        then(edit("a.conf"), True),
        then(shell("mkdir node_modules/big/__pycache__"), True),
        then(shell("echo more >> node_modules/big/xab"), True),
        then(shell("true"), False),
    )
    status = await drafted(shop, drafting)
    assert seen == [True] * 4
    assert [check.current for check in status.pending.checks] == [False, False, False, True]
    await drafting.approve(status.pending.id)
    assert shop.read("node_modules/big/xab") == "2\nmore\n"


async def test_a_command_that_is_taken_out_leaves_an_earlier_install_as_it_was(shop, drafting):
    status = await drafted(shop, drafting, INSTALL, "cd node_modules/big; rm xab; echo bad > xac; mkfifo pipe")
    await drafting.approve(status.pending.id)
    assert shop.read("node_modules/big/xab") + shop.read("node_modules/big/xac") == "2\n3\n"


async def test_a_full_disk_in_mid_install_leaves_the_rest_of_the_draft(shop):
    with small_disk(shop.home):
        async with shop.harness(approve="draft") as harness:
            status = await drafted(shop, harness, edit("a.conf"), f"{INSTALL}; head -c 9M /dev/urandom > large")
            assert "is full" in heard(shop)
            assert files(status) == ["a.conf"]
            await harness.approve(status.pending.id)
    assert shop.read("a.conf") == NEW


async def test_a_stop_gets_in_while_an_install_is_saved_and_the_next_run_has_it(shop, drafting, monkeypatch):
    keep, began = upper_folder.Reading._keep, []

    def endless(reading, data):
        began.append(True)
        wait_until(lambda: keep(reading, data) is None)

    monkeypatch.setattr(upper_folder.Reading, "_keep", endless)
    shop.model.will(calls(shell(INSTALL)))
    await drafting.run("go", thread="t", follow=False)
    await until(lambda: began)
    assert (await drafting.cancel("t")).run.state == "cancelled"
    monkeypatch.setattr(upper_folder.Reading, "_keep", keep)
    assert files(await drafted(shop, drafting)) == ["node_modules/"]


async def test_undo_takes_the_caches_of_an_install_too(shop, drafting):
    await drafting.approve((await drafted(shop, drafting, INSTALL)).pending.id)
    shop.write("node_modules/big/__pycache__/x.pyc", "x")
    await drafting.undo()
    assert not shop.exists("node_modules")


async def test_undo_leaves_an_install_whole_if_a_file_in_it_has_changed_since(shop, drafting):
    await drafting.approve((await drafted(shop, drafting, edit("a.conf"), INSTALL)).pending.id)
    shop.write("node_modules/big/xab", "mine\n")
    undone = await drafting.undo()
    assert effects(undone) == {"a.conf": "reverted", "node_modules/": "conflict"}
    assert len(os.listdir(shop.ws / "node_modules/big")) == 31


async def test_a_collection_keeps_an_install_for_its_draft_and_for_its_undo(shop, drafting):
    sh(shop.ws, INSTALL)
    before = picture(shop.ws)
    status = await drafted(shop, drafting, "sed -i s/^/new/ node_modules/big/x*")
    collect_now(shop)
    await drafting.approve(status.pending.id)
    collect_now(shop)
    await drafting.undo()
    assert picture(shop.ws) == before


def collect_now(shop):
    with closing(Ledger(shop.home, shop.env.get("INTERLOCK_DATABASE_URL"))) as ledger:
        needed = retention.needed(ledger, stored_states(shop.home))
    with closing(Blobs(shop.home / "blobs")) as blobs:
        blobs.sweep(needed.digests, time.time() + 1)


async def test_an_install_can_be_left_out_of_the_approval(shop, drafting):
    status = await drafted(shop, drafting, edit("a.conf"), INSTALL)
    await drafting.approve(status.pending.id, only=[status.pending.calls[0].hunks[0].id])
    assert shop.read("a.conf") == NEW
    assert not shop.exists("node_modules")
