import asyncio
import os
import shutil
import time

import pytest
from kit import NEW, OLD, edit, effects, gate, is_alive, shell, states, until, wait_until

from interlock import BusyError, SpentError, UnknownIdError, UsageError, call, calls, say

MIDDLE = "".join(f"k{n}=v\n" for n in range(8))


async def stopped_after(shop, harness, command):
    shop.model.will(calls(shell(f"{command}; {gate()}")))
    await harness.run("go", thread="t", follow=False)
    await shop.at_gate()
    stopped = await harness.cancel("t")
    await harness.finished("t")
    return stopped


async def test_every_kind_of_change_is_listed_reverted_and_redone(shop, free):
    shop.write(".gitignore", ".env\n")
    shop.write(".env", "A=1\n")
    command = "echo gone > .env; rm a.conf; mkdir a.conf; touch a.conf/x; chmod 755 b.conf; ln -sf b.conf c.conf"
    stopped = await stopped_after(shop, free, command)
    assert {effect.path: effect.change for effect in stopped.effects} == {
        ".env": "modified",
        "a.conf": "deleted",
        "a.conf/x": "created",
        "b.conf": "modified",
        "c.conf": "modified",
    }
    assert "-A=1\n+gone" in (await free.review()).effects[0].diff
    assert set(effects(await free.review(revert_all=True)).values()) == {"reverted"}
    assert shop.confs() == [OLD] * 3 and shop.read(".env") == "A=1\n" and not os.access(shop.ws / "b.conf", os.X_OK)
    assert set(effects(await free.redo()).values()) == {"kept"}
    assert shop.exists("a.conf/x") and (shop.ws / "c.conf").is_symlink()


async def test_a_revert_keeps_later_edits_and_a_conflict_can_be_tried_again(shop, free):
    shop.write("a.conf", OLD + MIDDLE)
    await stopped_after(shop, free, "sed -i s/10/30/ a.conf b.conf")
    shop.write("a.conf", NEW + MIDDLE + "mine\n")
    shop.write("b.conf", "timeout=45\n")
    assert effects(await free.review(revert_all=True)) == {"a.conf": "reverted", "b.conf": "conflict"}
    assert shop.confs() == [OLD + MIDDLE + "mine\n", "timeout=45\n", OLD]
    shop.write("b.conf", NEW)
    assert effects(await free.review(revert_all=True))["b.conf"] == "reverted" and shop.read("b.conf") == OLD


async def test_a_hand_edit_between_two_calls_is_not_reverted_as_the_runs(shop, harness):
    shop.write("a.conf", OLD + MIDDLE + "x=1\n" + MIDDLE.upper() + "end=1\n")
    shop.model.will(calls(edit("a.conf")), calls(shell("sed -i s/end=1/end=2/ a.conf")), say("Done."))
    second = await harness.approve((await harness.run("go")).pending.id)
    shop.write("a.conf", shop.read("a.conf").replace("x=1", "x=mine"))
    await harness.approve(second.pending.id)
    assert "mine" not in "".join(
        line for line in (await harness.diff()).effects[0].diff.split("\n") if line[:1] in "+-"
    )
    await harness.undo()
    assert shop.read("a.conf") == OLD + MIDDLE + "x=mine\n" + MIDDLE.upper() + "end=1\n"


async def test_a_path_that_is_no_effect_decides_nothing(shop, free):
    await stopped_after(shop, free, "sed -i s/10/30/ a.conf")
    with pytest.raises(UsageError, match=r"c\.conf"):
        await free.review(revert=["a.conf", "c.conf"])
    assert (await free.status()).pending.kind == "review" and shop.read("a.conf") == NEW


async def test_a_new_run_keeps_undecided_effects_and_undo_walks_back_through_the_runs(shop, free):
    await stopped_after(shop, free, "sed -i s/10/30/ a.conf")
    shop.model.will(calls(edit("b.conf")), say("Done."), say("I see."))
    await free.run("next", thread="t")
    assert effects(await free.undo()) == {"b.conf": "reverted"} and shop.confs() == [NEW, OLD, OLD]
    assert effects(await free.undo()) == {"a.conf": "reverted"} and shop.confs() == [OLD] * 3
    with pytest.raises(SpentError):
        await free.undo()
    assert effects(await free.redo()) == {"a.conf": "kept"}
    await free.run("and now?", thread="t")
    assert "Reverted: b.conf" in shop.model.heard() and "took back a revert" in shop.model.heard()


async def test_a_file_that_came_and_went_is_no_effect(shop, free):
    shop.model.will(calls(shell("mkdir empty; touch tmp"), shell("rm -r tmp empty")), say("Done."))
    assert (await free.run("go")).effects == ()


async def test_what_is_too_large_to_save_is_named_and_never_said_to_be_reverted(shop, one_mb, free):
    with (shop.ws / "big").open("wb") as file:
        file.truncate(2 << 20)
    (effect,) = (await stopped_after(shop, free, "echo more >> big")).effects
    assert (effect.path, effect.revertible) == ("big", False)
    assert effects(await free.review(revert_all=True)) == {"big": "conflict"} and shop.exists("big")


async def test_a_stop_and_a_revert_survive_a_command_that_deletes_the_workspace(shop, free):
    shop.model.will(calls(shell(f'here=$PWD; cd ../user; rm -r "$here"; {gate()}')))
    await free.run("go", thread="t", follow=False)
    await shop.at_gate()
    assert len((await free.cancel("t")).effects) == 3
    with pytest.raises(UsageError, match="gone"):
        await free.review("t", revert_all=True)
    shop.ws.mkdir()
    await free.review("t", revert_all=True)
    assert shop.confs() == [OLD] * 3


async def test_a_change_during_a_job_is_reverted_only_when_named_and_not_while_it_runs(shop, free):
    shop.model.will(calls(edit("a.conf"), shell(gate(), background=True)), say("Started."))
    await free.hold("t")
    await free.run("go", thread="t")
    await shop.at_gate()
    await until(lambda: shop.model.count == 2)
    shop.write("c.conf", "mine\n")
    await until(lambda: _is_over(free))
    with pytest.raises(BusyError, match="A job is running"):
        await free.undo("t")
    await free.release("t")
    assert effects(await free.undo("t")) == {"a.conf": "reverted", "c.conf": "kept"} and shop.read("c.conf") == "mine\n"
    assert effects(await free.review("t", revert=["c.conf"]))["c.conf"] == "reverted"


async def _is_over(harness):
    return (await harness.status("t")).run.state.over


async def test_delete_stops_the_run_forgets_the_thread_and_touches_no_file(shop, free, harness):
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf; echo $$ > ../pid; {gate()}")), say("Fresh."))
    await free.hold("t")
    await free.run("secret task", thread="t")
    await shop.at_gate()
    assert (await harness.delete("t")).run.cause.code == "thread_deleted"
    assert not is_alive(int(shop.read("../pid"))) and shop.read("a.conf") == NEW
    with pytest.raises(UnknownIdError):
        await harness.status("t")
    await harness.run("new task", thread="t")
    assert "secret task" not in shop.model.heard()


async def test_gc_frees_old_runs_and_never_what_is_pending(shop, free, harness):
    noise = os.urandom(2 << 20)
    (shop.ws / "noise").write_bytes(noise)
    shop.model.will(calls(shell("rm noise")), say("Gone."), calls(edit("c.conf")))
    await free.run("old", thread="old")
    approval = (await harness.run("waits", thread="waits")).pending.id
    await stopped_after(shop, free, "rm a.conf")
    stored = time.time()
    await until(lambda: time.time() > stored + 0.2)  # what was stored a moment ago is always spared
    collected = await harness.gc(older_than_days=0)
    assert collected.expired_runs == 1 and collected.freed_bytes > len(noise) / 2
    with pytest.raises(UsageError, match="gc"):
        await harness.undo("old")
    await harness.review("t", revert_all=True)
    shop.model.will(say("Done."))
    await harness.approve(approval)
    assert shop.confs() == [OLD, OLD, NEW]


async def test_a_damaged_snapshot_is_never_restored_from(shop, free, harness):
    await stopped_after(shop, free, "sed -i s/10/30/ a.conf")
    shutil.rmtree(shop.home / "blobs")
    assert effects(await harness.review("t", revert_all=True)) == {"a.conf": "conflict"} and shop.read("a.conf") == NEW


async def test_repeating_an_undo_that_met_a_conflict_does_not_revert_an_older_run(shop, free):
    shop.model.will(calls(edit("a.conf")), say("One."), calls(edit("b.conf")), say("Two."))
    for _ in range(2):
        await free.run("go", thread="t")
    shop.write("b.conf", "timeout=45\n")
    assert [effects(await free.undo()) for _ in range(2)] == [{"b.conf": "conflict"}] * 2
    assert effects(await free.undo()) == {"a.conf": "reverted"}


async def test_a_revert_that_still_waits_for_the_workspace_can_be_given_up(shop, free):
    await stopped_after(shop, free, "sed -i s/10/30/ a.conf")
    shop.model.will(calls(shell(gate("busy"))))
    await free.run("hold the workspace", thread="other", follow=False)
    await shop.at_gate("busy")
    async with shop.harness(on_event=lambda event: event.type == "notice" and reverting.cancel()) as harness:
        reverting = asyncio.create_task(harness.review("t", revert_all=True))
        with pytest.raises(asyncio.CancelledError):
            await reverting
    await free.cancel("other")
    assert (await free.review("t")).pending.kind == "review" and shop.read("a.conf") == NEW


@pytest.fixture
def one_mb(shop):
    shop.env["INTERLOCK_SNAPSHOT_MB"] = "1"


async def test_a_revert_spares_the_only_copy_of_what_came_from_a_place_that_is_not_covered(shop, one_mb, free):
    shop.write("../thesis", "years of work\n")
    with (shop.ws / "big.log").open("wb") as file:
        file.truncate(2 << 20)
    made = time.time()
    await until(lambda: time.time() > made + 0.1)  # birth times are only as fine as the kernel's tick
    await stopped_after(shop, free, "mv ../thesis .; gzip -1 big.log; cp -p b.conf copy; mv a.conf z; echo more >> z")
    reviewed = effects(await free.review(revert_all=True))
    assert [path for path, state in reviewed.items() if state == "kept"] == ["big.log.gz", "thesis"]
    assert shop.confs() == [OLD] * 3 and shop.exists("thesis") and not shop.exists("copy") and not shop.exists("z")


async def test_a_revert_spares_an_unsaved_file_that_was_renamed_and_can_now_be_saved(shop, one_mb, free):
    with (shop.ws / "big").open("wb") as file:
        file.truncate(2 << 20)
    made = time.time()
    await until(lambda: time.time() > made + 0.1)
    await stopped_after(shop, free, "mv big rest; truncate -s 1K rest")
    assert effects(await free.review(revert_all=True)) == {"big": "conflict", "rest": "kept"} and shop.exists("rest")


async def test_a_pipe_that_a_command_made_is_reverted_and_redone(shop, free):
    (effect,) = (await stopped_after(shop, free, "mkfifo pipe")).effects
    assert effect.revertible and "new named pipe" in (await free.diff()).effects[0].diff
    assert effects(await free.review(revert_all=True)) == {"pipe": "reverted"} and not shop.exists("pipe")
    assert effects(await free.redo()) == {"pipe": "kept"} and (shop.ws / "pipe").is_fifo()


async def test_a_redo_that_met_a_conflict_can_be_finished(shop, free):
    await stopped_after(shop, free, "sed -i s/10/30/ a.conf b.conf")
    await free.undo()
    shop.write("b.conf", "mine\n")
    assert effects(await free.redo()) == {"a.conf": "kept", "b.conf": "conflict"}
    shop.write("b.conf", OLD)
    assert set(effects(await free.redo()).values()) == {"kept"} and shop.confs() == [NEW, NEW, OLD]


@pytest.mark.parametrize("names", [("f", "f", "f"), ("f", "link", "f"), ("link", "f", "link")])
async def test_edits_of_one_stage_through_hard_links_are_undone_and_redone_with_the_link(shop, free, names):
    shop.write("f", "x=1\ny=1\nz=1\n")
    os.link(shop.ws / "f", shop.ws / "link")
    stage = [edit(name, f"{key}=1", f"{key}=2") for name, key in zip(names, "xyz", strict=True)]
    shop.model.will(calls(*stage), say("Done."))
    await free.run("go", thread="t")
    for step, digit in ((free.undo, 1), (free.redo, 2), (free.undo, 1)):
        assert not (await step("t")).revert.conflicts
        assert shop.read("f") == f"x={digit}\ny={digit}\nz={digit}\n" and (shop.ws / "f").samefile(shop.ws / "link")


async def test_what_an_undo_passed_over_can_be_named_after_later_runs(shop, free):
    def once_it_has_written(_):
        shop.open_gate()
        wait_until(lambda: shop.read("a.conf") == NEW)
        return say("Done.")

    job = shell(f"{gate()}; sed -i s/10/30/ a.conf; sleep 30", background=True)
    shop.model.will(calls(job), once_it_has_written, say("You are welcome."))
    await free.run("go", thread="t")
    await free.run("thanks", thread="t")
    with pytest.raises(UsageError, match="not one of"):
        await free.review("t", revert=["a.conf"])  # nothing has shown it as left over yet
    assert effects(await free.undo("t")) == {"a.conf": "kept"}
    assert effects(await free.review("t", revert=["a.conf"])) == {"a.conf": "reverted"} and shop.read("a.conf") == OLD


def test_a_rollback_names_what_it_could_not_take_back_and_that_can_be_tried_later(shop):
    shop.model.will(calls(edit("a.conf")), calls(shell("true")), say("Second."))
    shop.cli("run", "go", "--thread", "t", "--approve", "edits", code=3)
    shop.write("a.conf", "mine\n")
    assert "a.conf" in shop.text("send", "t", "second", "--mode", "rollback", code=5)
    assert shop.cli("resume", "t")["run"]["answer"] == "Second."
    assert "Not restored: a.conf" in shop.text("log", "t")
    shop.write("a.conf", NEW)
    assert states(shop.cli("review", "t", "--revert", "a.conf")["effects"]) == ["reverted"]
    assert shop.read("a.conf") == OLD


async def test_a_late_answer_does_not_close_a_pending_review(shop, free):
    shop.model.will(calls(call("ask_user", question="Colour?", wait=False)), say("Asked."))
    question = (await free.run("ask", thread="t")).questions[0].id
    review = (await stopped_after(shop, free, "rm a.conf")).pending
    assert (await free.answer(question, "teal")).pending == review
    shop.model.will(say("Done."))
    await free.run("go on", thread="t")
    assert "teal" in shop.model.heard()
