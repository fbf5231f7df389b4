import asyncio

import pytest
from kit import NEW, OLD, edit, effects, gate, is_alive, shell, states, until, wait_until

from interlock import BusyError, Rule, SpentError, call, calls, say
from interlock.model.loopback import Failure, Held


async def busy(shop, owner, *later):
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf; echo $$ > ../pid; {gate()}; echo through")), *later)
    await owner.run("first task", thread="t", follow=False)
    await shop.at_gate()


async def ended(owner):
    await owner.finished("t")
    return await owner.status("t")


async def reaches(harness, condition):
    async def check():
        status = await harness.status("t")
        return status if status.run and condition(status) else None

    return await until(check)


def job_in(result):
    return result.split("job ")[1][:7]


def on_job(tool, argument="job", **more):
    """A step that makes a call about the job that the run's first result named."""
    return lambda body: calls(call(tool, **{argument: job_in(_results(body)[0])}, **more))


def _results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


async def test_messages_keep_their_order_and_arrive_once(shop, free, harness):
    await busy(shop, free, say("One."), say("Two."), say("Three."))
    for text, mode in [
        ("queued-1", "queue"),
        ("steer-1", "steer"),
        ("dropped", "queue"),
        ("queued-2", "queue"),
        ("steer-2", "steer"),
    ]:
        inbox = (await harness.send("t", text, mode=mode)).inbox
    await harness.withdraw("t", inbox[2].id)
    with pytest.raises(BusyError):
        await harness.send("t", "refused", mode="reject")
    shop.open_gate()
    done = await ended(free)
    assert [word for word in shop.model.heard().split() if "-" in word] == [
        "steer-1",
        "steer-2",
        "queued-1",
        "queued-2",
    ]
    assert "queued-1" not in shop.model.heard(1) and "queued-2" not in shop.model.heard(2)
    assert states(done.inbox) == ["delivered", "delivered", "withdrawn", "delivered", "delivered"]


async def test_a_steer_drops_the_request_in_flight(shop, free):
    shop.model.will(Held(calls(shell("touch late"))), say("Steered."))
    await free.run("go", thread="t", follow=False)
    await until(lambda: shop.model.requests)
    await free.send("t", "left a bit")
    assert (await ended(free)).run.answer == "Steered." and "left a bit" in shop.model.heard()


async def test_a_message_without_an_owner_waits_for_the_next_driver(shop, harness):
    shop.model.will(say("One."), say("Two."))
    await harness.run("go", thread="t")
    assert states((await harness.send("t", "and this", mode="queue")).inbox) == ["accepted"] and shop.model.count == 1
    assert (await harness.resume("t")).run.task == "and this"


async def test_a_cancel_leaves_a_queued_message_accepted(shop, free):
    await busy(shop, free)
    await free.send("t", "later", mode="queue")
    await free.cancel("t")
    assert states((await ended(free)).inbox) == ["accepted"] and shop.model.count == 1


@pytest.mark.parametrize(("mode", "left", "remembers"), [("interrupt", NEW, True), ("rollback", OLD, False)])
async def test_a_new_message_can_replace_the_run(shop, free, harness, mode, left, remembers):
    await busy(shop, free, say("New direction."))
    await harness.send("t", "second task", mode=mode)
    done = await ended(free)
    assert (done.run.task, done.run.answer, shop.read("a.conf")) == ("second task", "New direction.", left)
    assert ("first task" in shop.model.heard()) is remembers and not is_alive(int(shop.read("../pid")))


async def test_a_pause_lets_the_call_in_hand_finish(shop, free, harness):
    await busy(shop, free, say("Done."))
    await harness.pause("t")
    shop.open_gate()
    paused = await ended(free)
    assert (paused.run.state, states(paused.calls), shop.model.count) == ("paused", ["done"], 1)
    assert (await harness.resume("t")).run.id == paused.run.id


async def test_one_call_is_interrupted_and_its_neighbour_goes_on(shop, free, harness):
    shop.model.will(calls(shell(gate()), shell("touch neighbour")), say("Changing course."))
    await free.run("go", thread="t", follow=False)
    await shop.at_gate()
    (running,) = await harness.ps()
    await harness.stop(running.id)
    assert states((await ended(free)).calls) == ["interrupted", "done"] and "no reason" in shop.model.results()[0]
    with pytest.raises(SpentError):
        await harness.stop(running.id)


async def test_send_now_moves_the_command_and_its_end_wakes_the_model_once(shop, free, harness):
    await busy(shop, free, say("Meanwhile."), say("It ended."))
    await harness.send("t", "quick question", now=True)
    await until(lambda: shop.model.count == 2)
    assert shop.model.results()[0].startswith("[background]") and is_alive(int(shop.read("../pid")))
    await reaches(harness, lambda status: status.run.usage.requests == 2)
    shop.open_gate()
    done = await ended(free)
    assert (done.run.answer, states(done.calls), shop.model.heard().count("through")) == ("It ended.", ["done"], 1)


async def test_waiting_for_a_job_costs_no_request_and_gives_its_true_status(shop, free):
    shop.model.will(calls(shell(f"{gate()}; echo out; exit 3", background=True)), on_job("wait", "id"), say("Done."))
    await free.run("go", thread="t", follow=False)
    await reaches(free, lambda status: status.node == "tools" and status.calls[-1].tool == "wait")
    shop.open_gate()
    await ended(free)
    assert shop.model.heard().count("Exit status 3") == 1 and "out" in shop.model.results()[1]


async def test_a_job_takes_input_on_a_terminal_and_can_be_stopped(shop, free):
    command = f'test -t 0 && read name && echo "hello $name"; {gate()}'

    def once_it_has_answered(body):
        wait_until((shop.root / "at-gate").exists)
        return on_job("job_stop")(body)

    shop.model.will(
        calls(shell(command, background=True)), on_job("job_input", text="world\n"), once_it_has_answered, say("Done.")
    )
    done = await free.run("go")
    assert states(done.calls) == ["interrupted", "done", "done"] and "hello world" in shop.model.heard()
    assert done.calls[0].cause.code == "stopped_by_model"


async def test_a_leaving_owner_stops_jobs_and_leftovers_and_tells_the_model(shop, free):
    left_behind = "sleep 60 & echo $! > ../child"
    shop.model.will(calls(shell(f"echo $$ > ../pid; {gate()}", background=True), shell(left_behind)))
    shop.model.will(calls(shell("until [ -e ../at-gate ]; do sleep 0.01; done")), say("Started."), say("I see."))
    done = await free.run("go", thread="t")
    assert states(done.calls) == ["cancelled", "done", "done"] and not await free.ps()
    assert not is_alive(int(shop.read("../pid"))) and not is_alive(int(shop.read("../child")))
    await free.run("and?", thread="t")
    assert shop.model.heard().count("has ended") == 2


async def test_a_held_thread_keeps_its_jobs_and_their_end_starts_a_run(shop, free):
    shop.model.will(calls(shell(f"{gate()}; echo built", background=True)), say("Started."), say("It is built."))
    await free.hold("t")
    await free.run("go", thread="t")
    await reaches(free, lambda status: status.run.state == "completed")
    assert len(await free.ps("t")) == 1
    shop.open_gate()
    await reaches(free, lambda status: status.run.answer == "It is built.")
    assert "built" in shop.model.heard()


async def test_a_blocking_question_waits_across_processes_and_is_answered_once(shop, harness):
    shop.model.will(calls(call("ask_user", question="Where?", options=["eu", "us"])), say("Done."))
    pending = (await harness.run("go")).pending
    assert (pending.kind, pending.options) == ("question", ("eu", "us"))
    async with shop.harness() as later:
        assert (await later.answer(pending.id, "mars")).questions[0].answer == "mars"
        with pytest.raises(SpentError):
            await later.answer(pending.id, "venus")
    assert "mars" in shop.model.results()[0]


async def test_an_open_question_can_be_waited_for_or_answered_after_the_run(shop, harness):
    def wait_for_first(body):
        return calls(call("wait", id=_results(body)[0].split("question ")[1][:7]))

    open_questions = calls(*(call("ask_user", question=text, wait=False) for text in ("First?", "Second?")))
    shop.model.will(open_questions, wait_for_first, say("Done."), say("Thanks."))
    waiting = await harness.run("go")
    assert (await harness.answer(waiting.pending.id, "alpha")).run.state == "completed"
    assert (await harness.answer(waiting.questions[1].id, "beta")).run.answer == "Thanks."
    assert shop.model.heard().count("alpha") == 1 and waiting.questions[1].id in shop.model.heard().split("alpha")[1]


async def test_a_sub_agent_has_its_own_history_and_asks_the_same_person(shop, harness):
    shop.model.will(calls(call("sub_agent", task="fix a")), calls(edit("a.conf")), say("Fixed a."), say("All done."))
    waiting = await harness.run("the big task", thread="t")
    assert waiting.run.state == "waiting" and "the big task" not in shop.model.heard()
    async with shop.harness() as later:
        done = await later.approve(waiting.pending.id)
    assert (done.run.answer, effects(done)) == ("All done.", {"a.conf": "kept"})
    assert shop.model.results() == ["Fixed a.\nChanged by the sub-agent: a.conf."]


async def test_sub_agents_go_only_so_deep(shop, free):
    shop.model.will(*[calls(call("sub_agent", task="deeper"))] * 3, *[say("Up.")] * 3)
    assert states((await free.run("go")).calls) == ["done", "done", "failed"]


@pytest.mark.parametrize("whole_run", [True, False], ids=["cancel", "stop"])
async def test_a_stop_reaches_all_the_way_down(shop, free, whole_run):
    shop.model.will(
        *[calls(call("sub_agent", task="deeper"))] * 2, calls(shell(f"touch made; echo $$ > ../pid; {gate()}"))
    )
    shop.model.will(*[] if whole_run else [say("Fine.")])
    await free.run("go", thread="t", follow=False)
    await shop.at_gate()
    await (free.cancel("t") if whole_run else free.stop((await free.ps())[0].id, reason="enough"))
    assert not is_alive(int(shop.read("../pid")))
    done = await ended(free)
    assert states(done.calls) == ["cancelled" if whole_run else "interrupted"] * 3 and "made" in effects(done)


async def test_a_sub_agent_in_the_background_can_wait_for_a_person_across_processes(shop, harness):
    def step(body):
        results = _results(body)
        if body["messages"][1]["content"] == "fix a":
            return say("Fixed a.") if results else calls(edit("a.conf"))
        if not results:
            return calls(call("sub_agent", task="fix a", background=True))
        return say(results[-1]) if results[1:] else on_job("wait", "id")(body)

    shop.model.will(*[step] * 5)
    waiting = await harness.run("go", thread="t")
    async with shop.harness() as later:
        done = await later.approve(waiting.pending.id)
    assert "Fixed a." in done.run.answer and shop.read("a.conf") == NEW


async def test_an_allowed_prefix_runs_unasked_but_not_with_a_tail(shop, harness):
    harness.rules().add(Rule("echo", prefix=True))
    shop.model.will(calls(shell("echo one | echo two"), shell("echo three; touch x")))
    assert states((await harness.run("go")).calls) == ["done", "proposed"]


async def test_a_full_context_is_compacted_and_the_ledger_keeps_everything(shop):
    shop.env["INTERLOCK_CONTEXT_TOKENS"] = "8000"
    shop.write("long.txt", "".join(f"line {n} of a long file\n" for n in range(250)))

    def step(body):
        if "tools" not in body:
            return say("THE SUMMARY")
        return calls(call("read_file", path="long.txt")) if "THE SUMMARY" not in str(body) else say("Done.")

    shop.model.will(*[step] * 12)
    async with shop.harness() as harness:
        done = await harness.run("the task")
        assert done.run.answer == "Done." and "line 249" in await harness.result(done.calls[0].id)
    assert "the task" in shop.model.heard() and len(shop.model.results()) < len(done.calls)


async def test_an_overflow_is_compacted_and_tried_again(shop, harness):
    overflow = Failure(400, "This model's maximum context length is 4096 tokens.")
    shop.model.will(calls(call("list_files")), overflow, say("THE SUMMARY"), say("Done."))
    assert (await harness.run("go")).run.answer == "Done." and "THE SUMMARY" in shop.model.heard()


async def test_compacting_and_changing_the_model_between_runs(shop, harness):
    shop.model.will(say("A long first answer. " * 20), say("THE SUMMARY"), say("Second."))
    await harness.run("first", thread="t")
    await harness.compact("t")
    await harness.configure("t", model="bigger")
    await harness.run("second", thread="t")
    assert "THE SUMMARY" in shop.model.heard() and shop.model.requests[-1]["model"] == "bigger"


async def test_skills_are_listed_and_a_broken_one_is_named(shop, harness):
    shop.write(".agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Ships it.\n---\nTHE STEPS\n")
    shop.write(".agents/skills/broken/SKILL.md", "no front matter")
    shop.model.will(say("Hi."))
    await harness.run("go")
    system = shop.model.requests[0]["messages"][0]["content"]
    assert "Ships it." in system and "THE STEPS" not in system
    assert any("broken" in event.text for event in await harness.log() if event.type == "notice")


@pytest.mark.parametrize("other", ["diary.md", "kit/ship/.env"])
async def test_a_users_own_skill_is_read_unasked_and_the_rest_of_their_home_is_not(shop, harness, other):
    for name in ("kit/ship/SKILL.md", "SKILL.md"):
        shop.write(f"../user/{name}", "---\ndescription: Ships it.\n---\nSee steps.md")
    shop.write("../user/kit/ship/steps.md", "THE STEPS")
    shop.write(f"../user/{other}", "PRIVATE")
    shop.write("CLAUDE.md", "@docs/gone.md")
    (skills := (home := shop.root / "user") / ".claude/skills").mkdir(parents=True)
    (skills / "ship").symlink_to(home / "kit/ship")
    (skills / "all").symlink_to(home)
    shop.model.will(*(calls(call("read_file", path=str(home / name))) for name in ("kit/ship/steps.md", other)))
    assert (await harness.run("go")).pending.calls[0].args["path"] == str(home / other)
    assert str(home / "kit/ship/SKILL.md") in shop.model.requests[0]["messages"][0]["content"]
    assert "THE STEPS" in shop.model.heard()
    assert any("@docs/gone.md" in event.text for event in await harness.log() if event.type == "notice")


async def test_a_pause_also_holds_back_an_answer_and_what_is_queued(shop, free):
    answer = Held(say("One."))
    shop.model.will(answer, say("Two."))
    await free.run("go", thread="t", follow=False)
    await until(lambda: shop.model.requests)
    await free.send("t", "next", mode="queue")
    await free.pause("t")
    answer.release.set()
    assert (await ended(free)).run.state == "paused" and shop.model.count == 1
    assert (await free.resume("t")).run.answer == "Two."


@pytest.mark.parametrize("ending", ["kill", "terminate"])
async def test_a_rollback_also_takes_back_a_run_whose_owner_is_gone(shop, harness, ending):
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf; {gate()}")), say("New direction."))
    owner = shop.spawn("run", "first task", "--thread", "t", "--approve", "all")
    await shop.at_gate()
    getattr(owner, ending)()
    owner.wait()
    await harness.send("t", "second task", mode="rollback")
    assert shop.read("a.conf") == OLD and (await harness.resume("t")).run.task == "second task"
    assert "first task" not in shop.model.heard()


async def test_a_result_too_large_for_the_context_is_cut_but_still_read(shop):
    shop.env["INTERLOCK_CONTEXT_TOKENS"] = "3000"
    shop.write("long.txt", "".join(f"line {n} of a long file\n" for n in range(1000)))
    shop.model.will(calls(call("read_file", path="long.txt")), say("Read."))
    async with shop.harness() as harness:
        assert (await harness.run("go")).run.answer == "Read."
    assert "line 1 of" in shop.model.results()[0] and len(shop.model.results()[0]) < 6000


async def test_a_delete_succeeds_when_the_holder_forgets_the_thread_first(shop, harness, monkeypatch):
    await harness.hold("t")
    async with shop.harness() as other:
        monkeypatch.setattr(other._controls, "try_lock", lambda thread: None)
        deleting = asyncio.create_task(other.delete("t"))
        await harness.finished("t")
        await harness.delete("t")
        assert "was deleted" in (await deleting).note
