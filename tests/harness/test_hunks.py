"""Approval by hunk, stale requests and deny rules, through the whole product."""

import os

import pytest
from draft_kit import needs_overlays
from kit import KEY, LINES, NEW, OLD, edit, effects, shell, states, three_hunks, with_changed

from interlock import Allow, Rule, UsageError, call, calls, say


def hunks(status):
    return [hunk for one in status.pending.calls for hunk in one.hunks]


def of(status, *paths):
    return [hunk.id for hunk in hunks(status) if hunk.path in paths]


async def test_the_model_learns_what_was_left_out_and_undo_takes_back_the_rest(shop, harness):
    shop.model.will(three_hunks(shop), say("Done."))
    waiting = await harness.run("go")
    first, _, third = hunks(waiting)
    done = await harness.approve(waiting.pending.id, only=[first.id, third.id], reason="not the middle")
    assert shop.read("list") == with_changed(5, 45)
    (told,) = shop.model.results()
    assert "2 of 3 hunks" in told and "not the middle" in told and "-line 25\n+new 25" in told
    assert "new 5" not in told
    assert "new 25" not in done.calls[0].diff
    await harness.undo()
    assert shop.read("list") == LINES


async def test_a_secret_keeps_its_bytes_and_its_file_is_not_quoted_to_the_model(shop, harness):
    shop.write(".env", f"KEY={KEY}\nA=old\n{LINES}TOKEN=hunter2\nB=old\n")
    shop.model.will(calls(call("edit_file", path=".env", old="old", new="new", all=True)), say("Done."))
    waiting = await harness.run("go")
    assert KEY not in str(waiting.to_json())
    await harness.approve(waiting.pending.id, only=[hunks(waiting)[0].id])
    assert shop.read(".env") == f"KEY={KEY}\nA=new\n{LINES}TOKEN=hunter2\nB=old\n"
    assert ".env @@ -61," in shop.model.results()[0] and "hunter2" not in shop.model.heard()


async def test_unknown_and_dependent_hunks_decide_nothing(shop, harness):
    stage = [edit("a.conf"), edit("a.conf", "30", "60"), call("delete_file", path="b.conf")]
    shop.model.will(calls(*stage, call("write_file", path="b.conf/x", content="x")), say("Done."))
    waiting = await harness.run("go")
    request, ids = waiting.pending.id, [hunk.id for hunk in hunks(waiting)]
    for only, why in [
        ([f"{request}.5"], f"has no '{request}.5'"),
        ([ids[1]], f"builds on hunk {ids[0]}"),
        ([ids[3]], f"builds on hunk {ids[2]}"),
    ]:
        with pytest.raises(UsageError, match=why):
            await harness.approve(request, only=only)
    with pytest.raises(UsageError, match="not both"):
        await harness.approve(request, only=ids[:1], edits={"a.conf": "x"})
    done = await harness.approve(request, only=[ids[0], waiting.pending.calls[2].id, ids[3]])
    assert states(done.calls) == ["done", "rejected", "done", "done"]
    assert (shop.read("a.conf"), shop.read("b.conf/x")) == (NEW, "x")


async def test_a_folder_is_made_for_the_file_that_was_chosen_and_goes_with_undo(shop, harness):
    files = ("new/a", "new/b", "other/c")
    shop.model.will(calls(*(call("write_file", path=path, content="x") for path in files)), say("Done."))
    waiting = await harness.run("go")
    assert effects(await harness.approve(waiting.pending.id, only=of(waiting, "new/b"))) == {"new/b": "kept"}
    assert not shop.exists("other")
    await harness.undo()
    assert not shop.exists("new")


async def test_a_hunk_of_a_second_hard_link_leaves_out_the_edit_of_the_first(shop, harness):
    shop.write("list", LINES)
    os.link(shop.ws / "list", shop.ws / "twin")
    shop.model.will(calls(edit("list", "line 5\n", "new 5\n"), edit("twin", "line 45", "new 45")), say("Done."))
    waiting = await harness.run("go")
    await harness.approve(waiting.pending.id, only=of(waiting, "twin"))
    assert shop.read("list") == with_changed(45)


@needs_overlays
async def test_a_draft_is_approved_by_hunk_whatever_it_changed(shop):
    for name in ("gone/a", "gone/b", "half/a", "half/b", "flat/a"):
        shop.write(name, "x\n")
    shop.write("list", LINES)
    command = (
        "sed -i '6s/line/new/;46s/line/new/' list; chmod 755 list; printf '\\0' > blob; rm -r gone half flat a.conf;"
        " touch flat; mkdir a.conf empty; touch a.conf/x; echo ran"
    )
    shop.model.will(calls(shell(command)), say("Done."))
    async with shop.harness(approve="draft") as harness:
        waiting = await harness.run("go")
        for needs_another in ("flat", "a.conf/x"):
            with pytest.raises(UsageError, match="builds on"):
                await harness.approve(waiting.pending.id, only=of(waiting, needs_another))
        _mode, _first, last = of(waiting, "list")
        chosen = [last, *of(waiting, "blob", "gone/a", "gone/b", "half/a", "a.conf", "a.conf/x")]
        assert states((await harness.approve(waiting.pending.id, only=chosen)).calls) == ["done", "done"]
        shop.model.will(say("Seen."))
        await harness.run("and now?", thread=waiting.thread)
    assert shop.read("list") == with_changed(45) and not os.access(shop.ws / "list", os.X_OK)
    there = {str(path.relative_to(shop.ws)) for path in shop.ws.rglob("*")}
    assert there == {"a.conf", "a.conf/x", "b.conf", "c.conf", "list", "blob", "half", "half/b", "flat", "flat/a"}
    assert "mode changed" in shop.model.heard()


async def test_a_reason_with_a_whole_approval_reaches_the_model_too(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await harness.approve((await harness.run("go")).pending.id, reason="but run the tests")
    assert "but run the tests" in shop.model.heard()


async def test_a_stale_request_asks_again_in_any_mode_and_says_which_edit_no_longer_applies(shop, harness):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Done."))
    first = (await harness.run("go")).pending
    assert first.stale is False
    shop.write("a.conf", "mine\n" + OLD)
    shop.write("b.conf", "mine\n")
    assert (await harness.status()).pending.stale_paths == ("a.conf", "b.conf")
    async with shop.harness(approve="edits") as freer:
        again = await freer.resume()
    assert states(again.calls) == ["proposed", "stale"]
    assert again.pending.id != first.id and not again.pending.stale
    assert "neighbouring edit, edit_file b.conf" in again.pending.calls[0].note
    await harness.approve(again.pending.id)
    assert shop.confs() == ["mine\n" + NEW, "mine\n", OLD]


async def test_a_file_that_is_put_back_is_no_longer_stale(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    request = (await harness.run("go")).pending.id
    for text, stale in [("timeout=11\n", True), (OLD, False)]:
        shop.write("a.conf", text)
        assert (await harness.request(request)).stale is stale


async def test_resume_has_a_waiting_owner_preview_again(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    first = (await harness.run("go", thread="t")).pending
    await harness.resume("t", wait=True, follow=False)
    shop.write("a.conf", "mine\n" + OLD)
    async with shop.harness() as other:
        again = (await other.resume("t")).pending
        assert again.id != first.id
        await other.approve(again.id)
    await harness.finished("t")
    assert shop.read("a.conf") == "mine\n" + NEW


async def test_a_command_that_names_a_secret_says_where_its_output_goes(shop, harness):
    shop.write(".env", "A=1\n")
    harness.rules().add(Rule("cat", prefix=True))
    shop.model.will(calls(shell("cat .env")))
    assert "sent to the model" in (await harness.run("go")).pending.calls[0].note


@pytest.mark.parametrize(
    "options",
    [{}, {"approve": "all"}, {"policy": lambda _: Allow()}, pytest.param({"approve": "draft"}, marks=needs_overlays)],
    ids=["ask", "all", "policy", "draft"],
)
async def test_a_deny_rule_outranks_every_mode(shop, options):
    shop.model.will(calls(shell("touch x"), edit("a.conf")), say("I may not."))
    async with shop.harness(**options) as harness:
        harness.rules().add(Rule("touch x", prefix=False))
        harness.deny_rules().add(Rule("touch", prefix=True))
        done = await harness.run("go")
    assert states(done.calls) == ["rejected", "skipped"] and done.calls[0].cause.code == "denied_by_rule"
    assert "touch ..." in shop.model.results()[0] and not shop.exists("x")


async def test_a_deny_rule_holds_for_a_command_that_was_already_waiting(shop, harness):
    shop.model.will(calls(shell("touch x")), say("I may not."))
    request = (await harness.run("go")).pending.id
    assert shop.cli("deny", "touch") == [{"text": "touch", "prefix": True}]
    assert states((await harness.approve(request)).calls) == ["rejected"] and not shop.exists("x")
