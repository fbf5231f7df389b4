import asyncio
import os
import shutil

import pytest
from kit import KEY, NEW, OLD, edit, effects, shell, states

from interlock import BusyError, ScriptedModel, SpentError, UnknownIdError, UsageError, call, calls, say
from interlock.domain.messages import ModelCall, Reply
from interlock.model.loopback import Failure


async def test_nothing_is_written_until_another_harness_approves(shop, harness):
    shop.model.will(calls(call("read_file", path="a.conf")), calls(edit("a.conf"), edit("b.conf")), say("Set."))
    waiting = await harness.run("set it", thread="t")
    assert (waiting.run.state, waiting.owned, waiting.node) == ("waiting", False, "approve")
    assert "-timeout=10\n+timeout=30" in waiting.pending.calls[1].diff and shop.confs() == [OLD] * 3

    async with shop.harness() as later:
        assert (await later.resume("t")).pending.id == waiting.pending.id
        done = await later.approve(waiting.pending.id)
        with pytest.raises(SpentError):
            await later.approve(waiting.pending.id)
    assert (done.run.state, done.run.answer, done.run.usage.requests) == ("completed", "Set.", 3)
    assert shop.confs() == [NEW, NEW, OLD] and effects(done) == {"a.conf": "kept", "b.conf": "kept"}


async def test_a_rejection_reaches_the_model_and_skips_the_rest_of_its_reply(shop, harness):
    shop.model.will(calls(edit("a.conf"), shell("touch never")), calls(edit("c.conf")), say("Done."))
    second = await harness.reject((await harness.run("set it")).pending.id, "c, not a")
    assert states(second.calls) == ["rejected", "skipped", "proposed"]
    assert shop.model.results()[0].startswith("[rejected]") and "c, not a" in shop.model.results()[0]
    await harness.approve(second.pending.id)
    assert shop.confs() == [OLD, OLD, NEW] and not shop.exists("never")


async def test_a_proposal_that_was_just_rejected_is_not_asked_again(shop, harness):
    shop.model.will(calls(edit("a.conf")), calls(call("read_file", path="a.conf")), *[calls(edit("a.conf"))] * 2)
    failed = await harness.reject((await harness.run("set it")).pending.id)
    assert (failed.run.state, failed.run.cause.code) == ("failed", "repeated_rejection")
    assert states(failed.calls) == ["rejected", "done", "rejected", "rejected"]


async def test_each_edit_is_previewed_on_those_before_it(shop, harness):
    stage = calls(call("write_file", path="new/x.txt", content="one\n"), edit("new/x.txt", "one", "two"))
    shop.model.will(stage, say("Done."))
    pending = (await harness.run("go")).pending
    assert "-one\n+two" in pending.calls[1].diff
    assert effects(await harness.approve(pending.id)) == {"new/x.txt": "kept"}
    assert shop.read("new/x.txt") == "two\n"
    await harness.undo()
    assert not shop.exists("new")


async def test_approving_only_a_later_edit_of_a_file_leaves_the_earlier_one_out(shop, harness):
    shop.write("a.conf", "one\ntwo\nthree\n")
    shop.model.will(calls(edit("a.conf", "one", "ONE"), edit("a.conf", "three", "THREE")), say("Done."))
    pending = (await harness.run("go")).pending
    assert states((await harness.approve(pending.id, only=[pending.calls[1].id])).calls) == ["rejected", "done"]
    assert shop.read("a.conf") == "one\ntwo\nTHREE\n"


async def test_an_edit_that_builds_on_a_rejected_one_is_not_applied(shop, harness):
    shop.model.will(calls(edit("a.conf"), edit("a.conf", "30", "60")), say("Done."))
    pending = (await harness.run("go")).pending
    assert states((await harness.approve(pending.id, only=[pending.calls[1].id])).calls) == ["rejected", "stale"]
    assert shop.read("a.conf") == OLD


@pytest.mark.parametrize("meddle", ["append", "delete", "chmod", "symlink"])
async def test_any_change_since_the_preview_makes_the_whole_stage_stale(shop, harness, meddle):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("I will look again."))
    pending, target = (await harness.run("go")).pending, shop.ws / "b.conf"
    {
        "append": lambda: target.write_text(OLD + "mine\n"),
        "delete": target.unlink,
        "chmod": lambda: target.chmod(0o444),
        "symlink": lambda: (target.unlink(), target.symlink_to("c.conf")),
    }[meddle]()
    done = await harness.approve(pending.id)
    assert states(done.calls) == ["stale", "stale"] and not done.effects
    assert shop.read("a.conf") == shop.read("c.conf") == OLD


async def test_two_names_of_one_file_are_edited_together(shop, harness):
    shop.write("a.conf", "one\ntwo\n")
    os.link(shop.ws / "a.conf", shop.ws / "twin")
    shop.model.will(calls(edit("a.conf", "one", "1"), edit("twin", "two", "2")), say("Done."))
    assert states((await harness.approve((await harness.run("go")).pending.id)).calls) == ["done", "done"]
    assert shop.read("a.conf") == "1\n2\n" and (shop.ws / "twin").samefile(shop.ws / "a.conf")


async def test_the_persons_version_is_written_and_the_model_is_told(shop, harness):
    (shop.ws / "a.conf").write_bytes(b"# caf\xe9\r\ntimeout=10\r\n")
    shop.model.will(calls(edit("a.conf")), say("Noted."))
    request = (await harness.run("go")).pending.id
    proposed = await harness.proposed_files(request)
    await harness.approve(request, edits={"a.conf": proposed["a.conf"].replace("30", "45")})
    assert (shop.ws / "a.conf").read_bytes() == b"# caf\xe9\r\ntimeout=45\r\n"
    assert "-timeout=30\n+timeout=45" in shop.model.results()[0]


async def test_a_person_may_edit_a_proposal_back_to_the_original(shop, harness):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Noted."))
    done = await harness.approve((await harness.run("go")).pending.id, edits={"a.conf": OLD})
    assert shop.confs() == [OLD, NEW, OLD] and effects(done) == {"b.conf": "kept"}


async def test_of_two_approvers_exactly_one_wins(shop, harness):
    shop.model.will(calls(edit("a.conf", "timeout", "x\ntimeout")), say("Done."))
    request = (await harness.run("go")).pending.id
    async with shop.harness() as other:
        outcomes = await asyncio.gather(harness.approve(request), other.approve(request), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["SpentError", "Status"]
    assert shop.read("a.conf") == "x\n" + OLD and (await harness.status()).run.state == "completed"


async def test_a_waiting_owner_acts_on_a_decision_from_elsewhere(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await harness.run("go", thread="t", wait=True, follow=False)
    async for event in harness.events("t"):
        if event.type == "request_changed":
            break
    async with shop.harness() as other:
        assert not (await other.approve(event.request)).driven
    await harness.finished("t")
    assert shop.read("a.conf") == NEW


async def test_calls_that_cannot_work_fail_without_asking(shop, harness):
    (shop.root / "outside").write_text("private")
    (shop.ws / "link").symlink_to(shop.root / "outside")
    broken = [
        call("write_file", path="../outside", content="x"),
        call("read_file", path="link"),
        call("write_file", path=".git/config", content="x"),
        call("shell", command="touch x", user="nobody"),
        call("edit_file", path="a.conf", old=1, new=None),
        call("nonsense"),
        ModelCall("write_file", '{"path": "a.conf", "content": NaN}'),
        ModelCall("read_file", "[" * 5000 + "]" * 5000),
        ModelCall("write_file", '{"path": "a.conf", "content": "half"}', cut_off=True),
    ]
    shop.model.will(Reply(calls=tuple(broken), cut_off=True), say("I give up."))
    done = await harness.run("go")
    assert states(done.calls) == ["failed"] * len(broken) and "private" not in shop.model.heard()
    assert all(result.startswith("[failed]") for result in shop.model.results()) and shop.confs() == [OLD] * 3


async def test_reading_secrets_asks_and_the_key_is_never_stored(shop, harness):
    shop.write(".env", f"TOKEN=hunter2\nOPENAI_API_KEY={KEY}\n")
    shop.model.will(calls(call("search", pattern="TOKEN"), call("read_file", path=".env")), say("Seen."))
    waiting = await harness.run("go")
    assert [one.tool for one in waiting.pending.calls] == ["read_file"]
    await harness.approve(waiting.pending.id)
    assert "hunter2" not in shop.model.heard()
    assert "TOKEN=[secret]" in shop.model.results()[1]
    assert not [path for path in shop.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


async def test_read_only_offers_and_runs_nothing_that_changes(shop):
    shop.model.will(calls(edit("a.conf"), shell("touch x")), say("I cannot."))
    async with shop.harness(read_only=True, approve="all") as harness:
        assert states((await harness.run("go")).calls) == ["failed", "failed"]
    offered = {tool["function"]["name"] for tool in shop.model.requests[0]["tools"]}
    assert offered == {"read_file", "list_files", "search", "ask_user", "wait", "sub_agent"}


async def test_approve_all_ends_with_its_run_but_edits_is_kept(shop, harness):
    shop.model.will(say("One."), say("Two."), calls(edit("a.conf"), shell("touch x")))
    for mode in ("edits", "all"):
        async with shop.harness(approve=mode) as flagged:
            await flagged.run("go", thread="t")
    waiting = await harness.run("go", thread="t")
    assert shop.read("a.conf") == NEW and waiting.pending.calls[0].tool == "shell"


async def test_each_request_starts_with_the_one_before_it(shop, harness):
    shop.write("AGENTS.md", "Prefer tabs.\n")
    shop.model.will(calls(edit("AGENTS.md", "tabs", "spaces")), calls(call("list_files")), say("Done."))
    pending = (await harness.run("go")).pending
    async with shop.harness() as later:
        await later.approve(pending.id)
    first, second, third = (request["messages"] for request in shop.model.requests)
    assert second[: len(first)] == first and third[: len(second)] == second and "Prefer tabs." in first[0]["content"]


async def test_a_failed_run_is_resumed_as_a_new_one(shop, free):
    shop.model.will(calls(edit("a.conf")), Failure(401, "bad key"), say("Done."))
    failed = await free.run("the task")
    assert (failed.run.state, failed.run.cause.code, effects(failed)) == ("failed", "model_error", {"a.conf": "kept"})
    done = await free.resume()
    assert (done.run.answer, done.run.task) == ("Done.", "the task") and done.run.id != failed.run.id


async def test_the_step_limit_fails_the_run(shop):
    shop.env["INTERLOCK_MAX_STEPS"] = "2"
    shop.model.will(*[calls(call("list_files"))] * 2)
    async with shop.harness() as harness:
        assert (await harness.run("go")).run.cause.code == "step_limit"


async def test_the_key_is_not_sent_to_a_kept_endpoint_once_another_is_named(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    pending = (await harness.run("go")).pending
    shop.env |= {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "INTERLOCK_MODEL": "other"}
    async with shop.harness() as later:
        await later.approve(pending.id)
    assert KEY in shop.model.headers[0]["authorization"] and KEY not in str(shop.model.headers[1])
    assert shop.model.requests[1]["model"] == "scripted"


async def test_bad_input_changes_nothing(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    waiting = await harness.run("go", thread="t")
    for attempt, error in [
        (harness.run(" \n"), UsageError),
        (harness.run("x" * 2_000_001), UsageError),
        (harness.run("go", thread="../x"), UsageError),
        (harness.run("again", thread="t"), BusyError),
        (harness.approve("qnothing"), UnknownIdError),
        (harness.approve(waiting.pending.id, only=["cnothing"]), UsageError),
        (harness.answer(waiting.pending.id, "yes"), UsageError),
        (harness.status("nothing"), UnknownIdError),
        (harness.undo("t"), UsageError),
    ]:
        with pytest.raises(error):
            await attempt
    assert [one.thread for one in await harness.threads()] == ["t"]
    assert (await harness.approve(waiting.pending.id)).run.state == "completed"


async def test_a_thread_outlives_its_deleted_workspace(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    pending = (await harness.run("go", thread="t")).pending
    moved = shutil.move(shop.ws, shop.root / "moved")
    with pytest.raises(UsageError, match="gone"):
        await harness.approve(pending.id)
    async with shop.harness(workspace=moved, move_threads=True) as there:
        assert (await there.approve(pending.id)).workspace == str(moved)
    assert (shop.root / "moved/a.conf").read_text() == NEW


async def test_an_approval_applies_where_it_was_shown(shop, harness):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    pending = (await harness.run("go")).pending
    twin = shutil.copytree(shop.ws, shop.root / "twin")
    async with shop.harness(workspace=twin, move_threads=True) as there:
        await there.approve(pending.id)
    assert shop.read("a.conf") == NEW and (twin / "a.conf").read_text() == OLD


async def test_a_model_from_python_needs_no_settings(shop):
    for name in ("INTERLOCK_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        del shop.env[name]
    async with shop.harness() as unset:
        with pytest.raises(UsageError, match="No model is set"):
            await unset.run("go")
        assert await unset.threads() == []
    async with shop.harness(model=ScriptedModel(say("Hello."))) as harness:
        assert (await harness.run("hi \ud800\0")).run.answer == "Hello."


async def test_events_are_numbered_without_gaps_and_can_be_picked_up_anywhere(shop, free):
    shop.model.will(calls(edit("a.conf"), shell("echo hi")), say("Done."))
    await free.run("go", thread="t")
    logged = await free.log("t")
    assert [event.seq for event in logged] == list(range(1, len(logged) + 1))
    assert (logged[0].type, logged[-1].type) == ("run_started", "run_ended")
    stream = free.events("t", after=3)
    assert [await anext(stream) for _ in logged[3:]] == logged[3:]
    await stream.aclose()


async def test_the_mask_over_the_key_is_never_written_in_its_place(shop, free):
    shop.write("settings.py", f"KEY = '{KEY}'\nDEBUG = 0\n")
    rewrite = call("write_file", path="settings.py", content="KEY = '[secret]'\nDEBUG = 1\n")
    shop.model.will(calls(rewrite, call("write_file", path="new", content="[secret]")), say("Done."))
    assert states((await free.run("go")).calls) == ["failed", "done"] and KEY in shop.read("settings.py")


async def test_no_schema_has_a_bound_that_llama_cpp_cannot_make_a_grammar_from(shop, harness):
    shop.model.will(say("Hi."))
    await harness.run("go")
    assert "question" in (schemas := str(shop.model.requests[0]["tools"])) and "maxLength" not in schemas


async def test_a_pasted_key_is_not_stored(shop, harness):
    shop.model.will(calls(edit("a.conf")), calls(edit("b.conf")))
    request = (await harness.run(f"use {KEY}", thread="t")).pending.id
    await harness.reject(request, f"not {KEY}")
    await harness.send("t", f"this {KEY}")
    await harness.cancel("t", reason=KEY)
    assert KEY not in str([await harness.status("t"), await harness.log("t")]) and "not [secret]" in shop.model.heard()
    assert not [path for path in shop.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


async def test_a_rejected_proposal_is_not_new_for_spelling_out_a_default(shop, harness):
    again = call("edit_file", path="a.conf", old="10", new="30", all=False)
    shop.model.will(calls(call("edit_file", path="a.conf", old="10", new="30")), calls(again), say("Then not."))
    status = await harness.reject((await harness.run("go")).pending.id)
    assert states(status.calls) == ["rejected", "rejected"] and status.run.answer == "Then not."


async def test_a_persons_version_does_not_replace_a_change_that_they_have_not_seen(shop, harness):
    shop.model.will(calls(edit("a.conf"), edit("a.conf", "timeout", "limit")))
    request = (await harness.run("go")).pending.id
    shop.write("a.conf", f"{OLD}mine\n")
    again = await harness.approve(request, edits={"a.conf": "limit=45\n"})
    assert "-mine" in again.pending.calls[1].diff
    assert shop.read("a.conf") == f"{OLD}mine\n"
