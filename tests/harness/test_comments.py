"""A person says exactly what to change: comments on lines, a revision of some hunks, and what changed since."""

import pytest
from draft_kit import LINES, SECRET, drafted, files, heard, needs_overlays, write
from kit import NEW, OLD, edit, shell

from interlock import Comment, UsageError, call, calls, say


def ids(status):
    return [hunk.id for one in status.pending.calls for hunk in one.hunks]


def places(comments):
    return [(one.place, one.outdated) for one in comments]


async def proposed(shop, harness, *edits):
    shop.model.will(calls(*edits))
    return (await harness.run("go", thread="t")).pending


async def test_comments_reach_the_model_with_their_lines_however_the_path_is_typed(shop, monkeypatch):
    (shop.ws / "sub").mkdir()
    shop.write("sub/list", LINES)
    async with shop.harness() as harness:
        pending = await proposed(
            shop,
            harness,
            edit("sub/list", "line 35\n", "item\n"),
            write("odd: name:7", "one\ntwo\n"),
            call("delete_file", path="a.conf"),
        )
        monkeypatch.chdir(shop.ws / "sub")
        shop.model.will(say("I see."))
        typed = [
            "./list:36: see list:2: too",
            "sub/list:1-2: far from the change",
            "b/sub/list:-36: keep this",
            "../odd: name:7:2: colons",
            f"{shop.ws}/a.conf:1: still needed",
            "a.conf: why?",
        ]
        done = await harness.reject(pending.id, comments=typed)
    assert done.run.answer == "I see."
    for told in (
        r"sub/list:36\n   36 | item\nComment: see list:2: too",
        r"sub/list:1-2\n    1 | line 0\n    2 | line 1\nComment: far",
        r"before your change)\n   36 | line 35\nComment: keep this",
        r"odd: name:7:2\n    2 | two\nComment: colons",
        r"    1 | timeout=10\nComment: still needed",
        r"a.conf\nComment: why?",
    ):
        assert told in heard(shop)


async def test_a_comment_on_what_is_not_there_decides_nothing_and_keeps_the_saved_ones(shop):
    async with shop.harness() as harness:
        pending = await proposed(shop, harness, edit("a.conf"), write("new"))
        await harness.comment(pending.id, "a.conf:1: saved", "new: dropped")
        await harness.comment(pending.id, Comment("new", "dropped"), remove=True)
        for typed, why in {
            "a.conf:2: x": "has 1 line",
            "a.conf:0: x": "no a.conf:0",
            "a.conf:2-1: x": "ends before",
            "a.conf:1:  ": "is empty",
            "new:-1: x": "has no lines",
            "b.conf:1: x": "does not change b.conf. It changes a.conf, new",
            "../../etc/passwd:1: x": "does not change",
            "a.conf:1 no colon": "names no place",
        }.items():
            with pytest.raises(UsageError, match=why):
                await harness.reject(pending.id, comments=["new:1: fine", typed])
        with pytest.raises(UsageError, match="needs --only"):
            await harness.approve(pending.id, revise=True)
        assert [one.text for one in (await harness.status("t")).pending.comments] == ["saved"]
        stopped = await harness.reject(pending.id, cancel=True)
        assert stopped.run.state == "cancelled"
    assert len(shop.model.requests) == 1


async def test_a_secret_is_never_quoted(shop):
    shop.write(".env", f"TOKEN={SECRET}\nPIN=1\n")
    shop.write("notes", f"{SECRET}\n{LINES}")
    shop.write(".npmrc", "_authToken=abcd\nsave=1\n")
    async with shop.harness() as harness:
        edits = edit(".env", "PIN=1", "PIN=2"), edit("notes", "line 35", "x"), edit(".npmrc", "save=1", "save=0")
        pending = await proposed(shop, harness, *edits)
        shop.model.will(say("OK"))
        await harness.reject(pending.id, comments=[".env:1: rotate", "notes:1-2: remove", ".npmrc:1: move"])
    assert r".env:1\nComment: rotate" in heard(shop)
    assert r".npmrc:1\nComment: move" in heard(shop)
    assert "2 | line 0" in heard(shop)
    assert SECRET not in heard(shop)


async def test_saved_comments_follow_their_lines_into_the_next_preview_of_a_stale_request(shop):
    shop.write("list", LINES)
    async with shop.harness() as harness:
        pending = await proposed(shop, harness, edit("list", "line 35\n", "item\n"), edit("list", "line 2\n", ""))
        first = Comment("list", "rename", 36, call=pending.calls[0].id)
        assert places((await harness.comment(pending.id, first)).comments) == [("list:35", False)]
        shop.write("list", "mine\nmine too\n" + LINES)
        again = (await harness.resume("t")).pending
        assert places(again.comments) == [("list:37", False)]
        assert again.since is None
        shop.model.will(say("OK"))
        await harness.approve(again.id)
    assert "Comment: rename" in heard(shop)


@needs_overlays
@pytest.mark.both_stores
async def test_the_rest_is_revised_and_the_next_approval_shows_what_changed_since(shop, drafting):
    shop.write("list", LINES)
    first = await drafted(shop, drafting, "sed -i 's/^line 2$/kept/; s/^line 35$/wrong/' list", edit("b.conf"))
    assert first.pending.since is None
    shop.model.will(calls(shell("sed -i 's/wrong/right/; 20i added' list")), say("Revised."))
    said = ["list:36: say right", "list:40: fine", "b.conf:1: why?"]
    second = await drafting.approve(first.pending.id, only=[ids(first)[1]], revise=True, comments=said)
    assert shop.read("list") == LINES.replace("line 2\n", "kept\n")
    assert second.calls[2].title == "draft of 1 file (+1 -1)"
    assert "still in your draft" in heard(shop)
    assert files(second) == ["b.conf", "list", "list"]
    since = second.pending.since
    changed = [line for line in since.diff.splitlines() if line[0] in "+-"]
    assert changed == ["--- a/list", "+++ b/list", "+added", "-wrong", "+right"]
    assert places(since.comments) == [("list:37", True), ("list:41", False), ("b.conf:1", False)]

    shop.model.will(calls(edit("b.conf", "30", "10")), say("Back."))
    third = await drafting.reject(second.pending.id, "leave b")
    assert third.pending.since.diff.endswith("-timeout=30\n+timeout=10\n")
    await drafting.approve(third.pending.id)
    assert "kept" in shop.read("list")
    assert "right" in shop.read("list")
    assert (await drafted(shop, drafting, edit("a.conf"))).pending.since is None


@needs_overlays
async def test_a_revision_goes_on_after_a_choice_that_failed_the_check_is_approved_anyway(shop, drafting):
    await drafting.required_check("! grep -q 10 a.conf b.conf")
    first = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    held = await drafting.approve(first.pending.id, only=ids(first)[:1], revise=True, comments=["b.conf:1: lower"])
    shop.model.will(calls(edit("b.conf", "30", "20")), say("Lower."))
    revised = await drafting.approve(held.pending.id)
    assert revised.pending.since.diff.endswith("-timeout=30\n+timeout=20\n")
    assert places(revised.pending.since.comments) == [("b.conf:1", True)]


@needs_overlays
async def test_comments_outlast_a_cancel_and_reach_the_model_though_the_draft_has_gone_stale(shop, drafting):
    first = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    await drafting.comment(first.pending.id, "b.conf:1: lower")
    await drafting.cancel("t")
    again = await drafting.review("t")
    assert places(again.pending.comments) == [("b.conf:1", False)]
    shop.write("a.conf", NEW + "mine\n")
    shop.model.will(say("I see."), say("Kept yours."))
    await drafting.approve(again.pending.id, only=ids(again)[:1], revise=True)
    assert "Comment: lower" in heard(shop)
    assert "Nothing was applied, since files changed" in heard(shop)
    assert shop.read("b.conf") == OLD


@needs_overlays
async def test_a_question_about_a_hunk_is_answered_when_others_are_accepted(shop, drafting):
    status = await drafted(shop, drafting, edit("a.conf"), edit("b.conf"))
    shop.model.will(say("Because."))
    done = await drafting.approve(status.pending.id, only=ids(status)[:1], comments=["b.conf:1: why b?"])
    assert (done.run.state, done.run.answer, done.draft) == ("completed", "Because.", None)
    assert heard(shop).count("why b?") == 1
    assert shop.confs() == [NEW, OLD, OLD]


@needs_overlays
async def test_a_rename_shows_only_its_changed_lines_and_is_chosen_whole(shop, drafting):
    shop.write("list", LINES)
    shop.write("logo", "\0\1\2")
    status = await drafted(shop, drafting, "sed s/^line.7$/seven/ list > table; rm list; mv logo mark; echo 1 > new")
    assert files(status) == ["mark", "new", "table"]
    assert status.pending.calls[0].title == "draft of 3 files (+2 -1)"
    renamed = status.pending.calls[0].hunks[2].diff
    assert renamed.startswith("renamed from list\n--- a/list\n+++ b/table\n@@ -5,7 +5,7 @@")
    saved = await drafting.comment(status.pending.id, "table:-8: was", "table:8: is")
    assert [one.quote for one in saved.comments] == ["    8 | line 7\n", "    8 | seven\n"]
    shop.model.will(say("OK"))
    await drafting.approve(status.pending.id, only=ids(status)[2:])
    assert [shop.exists(name) for name in ("list", "table", "logo", "mark")] == [False, True, True, False]


@needs_overlays
async def test_a_conflict_on_one_line_keeps_the_files_other_hunks_and_is_told_to_the_person(shop, drafting):
    shop.write("list", LINES)
    status = await drafted(shop, drafting, "sed -i 's/^line 2$/kept/; s/^line 35$/lost/' list")
    shop.write("list", mine := LINES.replace("line 35\n", "mine\n"))
    shop.model.will(say("Left yours."))
    again = await drafting.approve(status.pending.id)
    assert shop.read("list") == mine
    assert "+lost" in heard(shop)
    assert "+kept" not in heard(shop)
    notices = [event.text for event in await drafting.log("t") if event.type == "notice"]
    assert any("you changed list where the draft did" in text for text in notices)
    await drafting.approve(again.pending.id)
    assert shop.read("list") == mine.replace("line 2\n", "kept\n")
