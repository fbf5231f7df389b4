"""Modes, the model, drafts and plans in an editor."""

import pytest
from acp import RequestError
from draft_kit import needs_overlays
from kit import NEW, OLD, edit, shell, until

from interlock import call, calls, say
from interlock.model.loopback import Failure


def words(shown):
    return "\n".join(part.content.text for part in shown.content if part.type == "content")


async def test_the_mode_and_the_model_are_options_that_the_thread_keeps(shop, editor, harness):
    shop.model.models = ["scripted", "other"]
    await editor.start("--approve", "all")
    await editor.new()
    mode, model = editor.opened.config_options
    assert (mode.category, mode.current_value, model.current_value) == ("mode", "all", "scripted")
    assert [one.id for one in editor.opened.modes.available_modes] == ["ask", "draft", "edits", "plan", "all"]
    await until(lambda: editor.has_heard('"value": "other"'))

    await editor.set("model", "other")
    assert await editor.set("mode", "edits") == {"mode": "edits", "model": "other"}
    for option, value in (("mode", "all"), ("mode", "fast"), ("model", " "), ("colour", "red")):
        with pytest.raises(RequestError) as refusal:
            await editor.set(option, value)
        assert refusal.value.code == -32602
    shop.model.will(calls(edit("a.conf")), say("Done."), say("Still here."))
    await editor.prompt("raise a")
    assert shop.read("a.conf") == NEW and shop.model.requests[0]["model"] == "other"

    await editor.agent.set_session_mode(session_id=editor.session, mode_id="draft")
    assert (await harness.status(editor.session)).mode == "draft"
    await harness.configure(editor.session, mode="ask")
    await editor.prompt("and now?")
    assert [one["currentModeId"] for one in editor.updates("current_mode_update")] == ["ask"]
    await editor.load(editor.session)
    assert [one.current_value for one in editor.opened.config_options] == ["ask", "other"]


@needs_overlays
async def test_a_draft_is_one_request_with_its_diffs_totals_and_checks(shop, editor):
    editor.buffers = {"a.conf": OLD + "unsaved\n"}
    await editor.start("--approve", "draft")
    await editor.new()
    steps = edit("a.conf"), shell("echo `echo new` > d.conf"), shell("grep -q 30 a.conf")
    shop.model.will(*map(calls, steps), say("Done."), calls(shell("chmod +x a.conf")), say("Better."))
    answer = editor.prompt("raise a")
    shown, _, choice = await editor.permission()
    diffs = [(part.path, part.old_text, part.new_text) for part in shown.content if part.type == "diff"]
    assert diffs == [(str(shop.ws / "a.conf"), OLD, NEW), (str(shop.ws / "d.conf"), None, "new\n")]
    assert "2 files, +2 -1" in words(shown) and "`grep -q 30 a.conf`: exit status 0, on exactly" in words(shown)
    assert "a.conf has unsaved changes" in words(shown)
    *drafted, applying = editor.calls()
    assert applying["toolCallId"] == shown.tool_call_id and shop.confs() == [OLD] * 3
    assert drafted[1]["title"] == "In the draft: shell echo `echo new` > d.conf"
    assert not [part for one in drafted for part in one["content"] if part["type"] == "diff"]
    with pytest.raises(RequestError, match="/discard"):
        await editor.set("mode", "edits")

    choice.set_result("reject")
    assert "mode changed" in words(await editor.choose("allow_once"))
    assert await answer == "end_turn" and shop.read("a.conf") == NEW
    await editor.load(editor.session)
    applied = editor.calls()[-1]
    assert applied["status"] == "completed" and applied["content"][0]["newText"] == NEW


@needs_overlays
async def test_an_escalation_shows_its_reason_and_a_stop_leaves_the_draft(shop, editor):
    await editor.start("--approve", "draft")
    await editor.new()
    shop.model.will(calls(shell("true", escalate="it needs the registry")), calls(edit("a.conf")), say("Done."))
    answer = editor.prompt("go")
    shown, options, choice = await editor.permission()
    assert "it needs the registry" in words(shown) and [one.option_id for one in options] == ["allow", "reject"]
    choice.set_result("allow")
    (await editor.permission())[2].set_result(None)
    assert await answer == "cancelled" and "/discard" in editor.said()
    await editor.prompt("/diff")
    assert "+timeout=30" in editor.said()
    await editor.prompt("/discard")
    assert (await editor.set("mode", "ask"))["mode"] == "ask" and shop.confs() == [OLD] * 3


@needs_overlays
async def test_always_grants_a_commands_needs_and_adds_no_rule(shop, editor):
    await editor.start("--approve", "draft")
    await editor.new()
    shop.model.will(calls(shell("true", needs=["net:a.invalid"])), say("Done."))
    answer = editor.prompt("go")
    shown, _, choice = await editor.permission()
    assert "net:a.invalid" in words(shown)
    choice.set_result("always-1")
    await answer
    assert shop.cli("grant") == ["net:a.invalid"]
    assert shop.cli("allow") == []


async def test_a_plan_ends_with_an_offer_to_carry_it_out(shop, editor):
    await editor.start("--approve", "plan")
    await editor.new()
    shop.model.will(*[say("1. Raise a.")] * 3, calls(call("write_file", path="d.conf", content=NEW)), say("Done."))
    answer = editor.prompt("plan it")
    assert (await editor.choose("reject_once")).kind == "switch_mode" and await answer == "end_turn"
    answer = editor.prompt("again")
    await editor.permission()
    await editor.agent.cancel(session_id=editor.session)
    assert await answer == "cancelled"
    answer = editor.prompt("once more")
    (await editor.permission())[2].set_result("edits")
    assert await answer == "end_turn" and shop.read("d.conf") == NEW
    assert [one["currentModeId"] for one in editor.updates("current_mode_update")] == ["edits"]


@needs_overlays
async def test_a_session_starts_in_a_draft_which_can_be_approved_after_a_failure(shop, editor):
    shop.without_settings()
    await editor.start()
    await editor.new()
    assert editor.opened.modes.current_mode_id == "draft"
    shop.model.will(calls(edit("a.conf")), Failure(400, "no more"))
    with pytest.raises(RequestError):
        await editor.prompt("go")
    await until(lambda: "/review" in editor.said())
    answer = editor.prompt("/review")
    await editor.choose("allow_once")
    assert await answer == "end_turn"
    assert shop.read("a.conf") == NEW
