"""A patch is an ordinary edit."""

import pytest
from draft_kit import drafted, needs_overlays, picture
from kit import LINES, NEW, OLD, edit, shell, states, with_changed

from interlock import call, calls, say
from interlock.tools.rules import DenyRules, Rule

SECRET = "made-up-8f3Kq0Zx71LmPw42"


def text(*sections):
    return "\n".join(["*** Begin Patch", *sections, "*** End Patch", ""])


def patch(*sections):
    return call("apply_patch", input=text(*sections))


def update(path, move=None):
    return f"*** Update File: {path}\n{f'*** Move to: {move}' if move else '@@'}\n-timeout=10\n+timeout=30"


MIXED = update("a.conf"), update("b.conf", "new/b.conf"), "*** Delete File: c.conf", "*** Add File: d\n+one\n+"


def is_mixed(shop):
    assert [shop.read(name) for name in ("a.conf", "new/b.conf", "d")] == [NEW, NEW, "one\n\n"]
    return not (shop.exists("b.conf") or shop.exists("c.conf"))


async def run(shop, harness, *made):
    shop.model.will(*map(calls, made), say("Done."))
    return await harness.run("go", thread="t")


@pytest.mark.parametrize(("model", "offered"), [("gpt-6.2-sol", True), ("openai/gpt-oss-20b", True), ("qwen", False)])
async def test_it_is_offered_to_gpt_models_unless_the_run_is_read_only(shop, model, offered):
    shop.env["INTERLOCK_MODEL"] = model
    for read_only in (False, True):
        async with shop.harness(read_only=read_only) as harness:
            await run(shop, harness)
    assert ["apply_patch" in str(request["tools"]) for request in shop.model.requests] == [offered, False]


async def test_one_approval_covers_all_files_which_keep_their_form_and_undo_takes_them_back(shop):
    (shop.ws / "e").write_bytes("café\r\ntimeout=10\r\n".encode("utf-16"))
    (shop.ws / "e").chmod(0o751)
    before = picture(shop.ws)
    async with shop.harness() as harness:
        pending = (await run(shop, harness, shell(f"apply_patch <<'EOF'\n{text(*MIXED, update('e', 'f'))}EOF"))).pending
        assert pending.calls[0].title == "apply_patch a.conf, b.conf, new/b.conf, c.conf, d, e, f"
        assert picture(shop.ws) == before
        await harness.approve(pending.id)
        assert is_mixed(shop)
        assert (shop.ws / "f").read_bytes() == "café\r\ntimeout=30\r\n".encode("utf-16")
        assert (shop.ws / "f").stat().st_mode & 0o777 == 0o751
        await harness.undo("t")
    assert picture(shop.ws) == before


async def test_its_hunks_can_be_approved_alone_also_in_a_file_that_it_names_twice(shop):
    shop.write("list", LINES)
    twice = [f"*** Update File: list\n@@\n-line {n}\n+new {n}" for n in (45, 5)]
    async with shop.harness() as harness:
        pending = (await run(shop, harness, patch(twice[0], update("a.conf"), twice[1]))).pending
        hunks = pending.calls[0].hunks
        assert [hunk.path for hunk in hunks] == ["list", "list", "a.conf"]
        await harness.approve(pending.id, only=[hunks[1].id])
    assert (shop.read("list"), shop.read("a.conf")) == (with_changed(45), OLD)


async def test_a_move_is_approved_as_one(shop):
    async with shop.harness() as harness:
        pending = (await run(shop, harness, patch(update("a.conf"), "*** Update File: b.conf\n*** Move to: z"))).pending
        _, move = pending.calls[0].hunks
        await harness.approve(pending.id, only=[move.id])
    assert (shop.read("a.conf"), shop.read("z"), shop.exists("b.conf")) == (OLD, OLD, False)


async def test_a_file_that_is_deleted_and_added_again_keeps_its_form(shop, free):
    (shop.ws / "a.conf").write_bytes(b"a\r\n")
    await run(shop, free, patch("*** Delete File: a.conf", "*** Add File: a.conf\n+b"))
    assert (shop.ws / "a.conf").read_bytes() == b"b\r\n"


async def test_a_person_can_edit_any_of_its_files(shop):
    async with shop.harness() as harness:
        pending = (await run(shop, harness, patch(*map(update, ("a.conf", "b.conf", "c.conf"))))).pending
        await harness.approve(pending.id, edits={"a.conf": "mine\n", "b.conf": "too\n"})
    assert shop.confs() == ["mine\n", "too\n", NEW]


async def test_a_change_to_one_file_after_the_preview_stops_all_of_it(shop):
    async with shop.harness() as harness:
        pending = (await run(shop, harness, patch(update("a.conf"), update("b.conf")))).pending
        shop.write("a.conf", OLD + "mine\n")
        again = (await harness.resume("t")).pending
        assert again.id != pending.id and "Previewed again, because a.conf" in again.calls[0].note
        shop.write("b.conf", "mine\n")
        assert states((await harness.approve(again.id)).calls) == ["stale"]
    assert shop.confs() == [OLD + "mine\n", "mine\n", OLD]


async def test_a_patch_that_cannot_work_fails_unasked_and_leaves_no_trace_in_its_stage(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    shop.write("notes", f"key {SECRET}\n")
    (shop.ws / "out").symlink_to(shop.root / "user")
    told = {
        update("gone"): "does not exist",
        "*** Add File: ../x\n+x": "outside the workspace",
        "*** Add File: out/x\n+x": "outside the workspace",
        update("b.conf", "../x"): "outside the workspace",
        "*** Add File: .git/config\n+x": ".git",
        update("b.conf", "c.conf"): "cannot move",
        "*** Update File: .env\n*** Move to: plain": "may hold secrets",
        "*** Add File: notes\n+key [secret]": "hidden from you",
        "*** Delete File: b.conf\n*** Add File: b.conf/x\n+x": "two patches",
    }
    shop.model.will(calls(*(patch(update("a.conf"), section) for section in told), edit("a.conf")), say("Done."))
    before = picture(shop.ws)
    async with shop.harness() as harness:
        status = await harness.run("go")
        assert states(status.calls) == ["failed"] * len(told) + ["proposed"]
        for one, words in zip(status.calls, told.values(), strict=False):
            assert words in await harness.result(one.id)
    assert picture(shop.ws) == before


async def test_under_edits_it_asks_only_to_replace_text_that_the_model_has_not_seen(shop):
    rewrite = "*** Add File: {}\n+new".format
    async with shop.harness(approve="edits") as harness:
        here = shell(f"apply_patch <<'EOF'\n{text(*MIXED)}EOF")
        status = await run(shop, harness, here, patch(rewrite("d")))
        assert states(status.calls) == ["done", "done"]
        shop.write("unseen", "mine\n")
        move = patch("*** Update File: unseen\n*** Move to: moved")
        status = await run(shop, harness, move, patch(rewrite("moved"), rewrite("other")))
        assert "This replaces all of moved" in status.pending.calls[0].note


@pytest.mark.parametrize("how", ["plan", "read_only", "denied"])
async def test_a_here_document_writes_nothing_where_a_patch_may_not(shop, how):
    if how == "denied":
        DenyRules(shop.home, shop.ws).add(Rule("apply_patch", prefix=True))
    async with shop.harness(approve="plan" if how == "plan" else "all", read_only=how == "read_only") as harness:
        status = await run(shop, harness, shell(f"apply_patch <<'EOF'\n{text(update('a.conf'))}EOF"))
    assert states(status.calls) == ["rejected" if how == "denied" else "failed"]
    assert shop.read("a.conf") == OLD


@needs_overlays
async def test_in_a_draft_it_runs_unasked_and_spares_secret_files(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    (shop.ws / "b.conf").chmod(0o755)
    async with shop.harness(approve="draft") as harness:
        status = await drafted(shop, harness, patch("*** Delete File: .env", *MIXED), patch(*MIXED), "cat new/b.conf")
        assert states(status.calls)[:3] == ["failed", "done", "done"]
        assert NEW.strip() in shop.model.results()[2]
        assert shop.confs() == [OLD] * 3
        await harness.approve(status.pending.id)
    assert is_mixed(shop)
    assert (shop.ws / "new/b.conf").stat().st_mode & 0o777 == 0o755
