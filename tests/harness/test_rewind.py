"""Going back to before a run, forking from there, and which run an undo reaches."""

import asyncio
import base64
import json
import re
import subprocess
import time

import pytest
from kit import NEW, OLD, edit, effects, gate, job_that_writes, shell, until
from langgraph.checkpoint.memory import InMemorySaver

from interlock import (
    BusyError,
    ScriptedModel,
    SpentError,
    UnknownIdError,
    UsageError,
    call,
    calls,
    create_graph,
    load_settings,
    say,
)
from interlock.domain.messages import Reply
from interlock.workspace.lock import WorkspaceLock

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


async def did(shop, harness, task, *steps):
    shop.model.will(*(calls(shell(step) if isinstance(step, str) else step) for step in steps), say("Done."))
    return (await harness.run(task, thread="t")).run.id


@pytest.fixture
async def runs(shop, free):
    return [await did(shop, free, f"task-{name}", edit(f"{name}.conf")) for name in "abc"]


async def next_prompt(shop, harness, thread="t", task="next"):
    shop.model.will(say("OK."))
    await harness.run(task, thread=thread)
    return shop.model.heard()


def tasks(heard):
    return "".join(dict.fromkeys(re.findall(r"task-(\w)", heard)))


async def test_a_rewind_takes_back_files_and_conversation_and_says_nothing_of_them(shop, free, runs):
    shop.write("mine.txt", "mine\n")
    done = (await free.rewind("t", to=runs[1])).rewind
    assert (done.restored, done.hidden) == (("b.conf", "c.conf"), tuple(runs[1:]))
    assert shop.confs() == [NEW, OLD, OLD] and shop.exists("mine.txt")
    assert [one.run.rewound for one in await free.runs("t")] == [False, True, True]
    heard = await next_prompt(shop, free)
    assert tasks(heard) == "a" and "c.conf" not in heard


async def test_one_redo_takes_back_a_whole_rewind(shop, free, runs):
    await free.rewind("t", to=runs[0])
    done = (await free.redo("t")).rewind
    assert done.redo and done.hidden == tuple(runs) and shop.confs() == [NEW] * 3
    assert tasks(await next_prompt(shop, free)) == "abc"
    with pytest.raises(SpentError):
        await free.redo("t")


async def test_files_only_keeps_the_conversation_and_tells_the_model(shop, free, runs):
    await free.rewind("t", to=runs[1], files_only=True)
    heard = await next_prompt(shop, free)
    assert shop.confs() == [NEW, OLD, OLD] and tasks(heard) == "abc" and "b.conf" in heard.rpartition("Done.")[2]


async def test_conversation_only_keeps_the_files_and_tells_the_model(shop, free, runs):
    await free.rewind("t", to=runs[1], conversation_only=True)
    heard = await next_prompt(shop, free)
    assert shop.confs() == [NEW] * 3 and tasks(heard) == "a" and "still in place: b.conf, c.conf" in heard


async def test_a_dry_run_changes_nothing_and_foretells_the_rewind(shop, free):
    first = await did(shop, free, "1", "sed -i s/10/20/ a.conf; echo x > new; echo x > brief; rm c.conf")
    await did(shop, free, "2", "sed -i s/20/30/ a.conf; sed -i s/10/30/ b.conf; rm brief")
    shop.write("b.conf", "mine\n")
    before = await free.status("t")
    expected = (await free.rewind("t", to=first, dry_run=True)).rewind
    assert await free.status("t") == before and shop.read("a.conf") == NEW
    assert (expected.restored, expected.removed, list(expected.conflicts)) == (
        ("a.conf", "c.conf"),
        ("new",),
        ["b.conf"],
    )
    done = await free.rewind("t", to=first)
    assert done.to_json()["rewind"] | {"dry_run": True} == json.loads(json.dumps(vars(expected)))
    assert list(done.revert.conflicts) == ["b.conf"] and shop.confs() == [OLD, "mine\n", OLD]
    assert "still in place: b.conf." in await next_prompt(shop, free)


async def test_rewinds_are_taken_back_one_at_a_time_and_repeating_one_does_nothing(shop, free, runs):
    await free.rewind("t", to=runs[2])
    await free.rewind("t", to=runs[0])
    assert "Nothing since" in (await free.rewind("t", to=runs[0])).note
    await free.redo("t")
    assert shop.confs() == [NEW, NEW, OLD] and tasks(await next_prompt(shop, free)) == "ab"


async def test_redo_of_a_rewind_leaves_an_earlier_undo_in_force(shop, free, runs):
    await free.undo("t")
    assert (await free.rewind("t", to=runs[1])).rewind.restored == ("b.conf",)
    await free.redo("t")
    assert shop.confs() == [NEW, NEW, OLD] and "c.conf" in (await next_prompt(shop, free)).rpartition("Done.")[2]


async def test_redo_of_a_rewind_leaves_a_rolled_back_run_hidden(shop, free, runs):
    shop.model.will(calls(shell(f"touch x; {gate()}")))
    running = asyncio.create_task(free.run("task-x", thread="t"))
    await shop.at_gate()
    shop.model.will(say("Done."))
    await free.send("t", "task-y", mode="rollback")
    await running
    await free.rewind("t", to=runs[1])
    await free.redo("t")
    assert not shop.exists("x") and tasks(await next_prompt(shop, free)) == "abcy"


async def test_a_rewind_decides_a_pending_review_and_resume_does_not_bring_the_run_back(shop, free, runs):
    shop.model.will(calls(shell(f"touch x; {gate()}")))
    running = asyncio.create_task(free.run("task-x", thread="t"))
    await shop.at_gate()
    stopped = await free.cancel("t")
    await running
    assert (await free.rewind("t", to=stopped.run.id)).pending is None and not shop.exists("x")
    assert "nothing to resume" in (await free.resume("t")).note
    assert "stopped" not in await next_prompt(shop, free)


async def long_talk(shop, harness, name):
    shop.model.will(say("words " * 4000))
    return (await harness.run(f"task-{name}", thread="t")).run.id


async def compacted(shop, harness, summary):
    shop.model.will(say(summary))
    await harness.compact("t")


async def test_a_summary_goes_with_the_runs_that_it_covers(shop, free):
    ids = [await long_talk(shop, free, name) for name in "abc"]
    await compacted(shop, free, "the first summary")
    await free.rewind("t", to=ids[1])
    heard = await next_prompt(shop, free)
    assert tasks(heard) == "a" and "first summary" not in heard
    await free.redo("t")
    assert "first summary" in await next_prompt(shop, free)


async def test_redo_after_new_runs_and_a_summary_brings_the_old_runs_back_in_their_place(shop, free, runs):
    await free.rewind("t", to=runs[1])
    await long_talk(shop, free, "d")
    await long_talk(shop, free, "e")
    await compacted(shop, free, "the later summary")
    assert "later summary" in await next_prompt(shop, free)
    await free.redo("t")
    assert shop.confs() == [NEW] * 3 and tasks(await next_prompt(shop, free)) == "abcde"


async def test_a_chat_forgets_what_another_process_rewinds(shop, free, harness):
    async def chat(task):
        shop.model.will(say("Done."))
        await free.run(task, thread="t")
        await until(lambda: is_over(free))
        return shop.model.heard()

    await free.hold("t")
    for name in "ab":
        await chat(f"task-{name}")
    await harness.rewind("t", to=(await harness.status("t")).run.id)
    assert tasks(await chat("task-c")) == "ac"
    await harness.redo("t")
    assert tasks(await chat("task-d")) == "abcd"


async def is_over(harness):
    return (await harness.status("t")).run.state.over


async def test_a_rewind_withdraws_open_questions_and_keeps_the_users_waiting_messages(shop, free):
    asked = await did(shop, free, "task-a", call("ask_user", question="Which?", wait=False))
    await free.send("t", "for later", mode="queue")
    status = await free.rewind("t", to=asked)
    assert [question.state for question in status.questions] == ["withdrawn"]
    assert [message.state for message in status.inbox] == ["accepted"]


async def test_a_rewind_that_is_given_up_while_it_waits_changes_nothing(shop, free, runs):
    lock = WorkspaceLock(shop.home / "workspace-locks", shop.ws)
    assert lock.try_acquire()
    waiting = asyncio.create_task(free.rewind("t", to=runs[0]))

    async def is_reverting():
        return (await free.status("t")).node == "revert"

    await until(is_reverting)
    waiting.cancel()
    await asyncio.wait([waiting])
    lock.release()
    assert not await is_reverting() and shop.confs() == [NEW] * 3 and tasks(await next_prompt(shop, free)) == "abc"


async def test_bad_input_to_rewind_and_fork_changes_nothing(shop, free, harness, runs):
    shop.model.will(calls(edit("a.conf", "30", "40")))
    other = (await harness.run("other", thread="u")).run.id
    with pytest.raises(UnknownIdError, match="belongs to thread u"):
        await free.rewind("t", to=other)
    with pytest.raises(UnknownIdError, match="interlock runs t"):
        await free.fork("t", at="nothing", name="v")
    with pytest.raises(UsageError, match="already"):
        await free.fork("t", at=runs[1], name="u")
    with pytest.raises(UsageError, match="only one"):
        await free.rewind("t", to=runs[0], files_only=True, conversation_only=True)
    with pytest.raises(BusyError):
        await free.rewind("u", to=other)
    assert shop.confs() == [NEW] * 3 and len(await free.threads()) == 2


async def test_a_run_whose_snapshots_were_freed_can_only_leave_the_conversation(shop, free, runs):
    ended = time.time()
    await until(lambda: time.time() > ended + 0.01)
    await free.gc(older_than_days=0)
    for dry_run in (True, False):
        with pytest.raises(UsageError, match="conversation-only"):
            await free.rewind("t", to=runs[1], dry_run=dry_run)
    assert [(one.expired, one.run.rewound) for one in await free.runs("t")] == [(True, False)] * 2 + [(False, False)]
    await free.rewind("t", to=runs[1], conversation_only=True)
    assert tasks(await next_prompt(shop, free)) == "a"


async def test_a_fork_has_the_earlier_conversation_and_outlives_its_source(shop, free, runs):
    await free.rewind("t", to=runs[0], conversation_only=True)
    forked = await free.fork("t", at=runs[2], name="u")
    assert forked.effects == () and shop.confs() == [NEW] * 3
    assert [one.run.task for one in await free.runs("u")] == ["task-a", "task-b"]
    assert [event.task for event in await free.log("u") if event.type == "run_started"] == ["task-a", "task-b"]
    await free.delete("t")
    heard = await next_prompt(shop, free, "u")
    assert tasks(heard) == "ab" and "in place: c.conf" in heard
    with pytest.raises(SpentError):
        await free.undo("u")


async def test_a_fork_at_the_first_run_is_empty(shop, free, runs):
    forked = await free.fork("t", at=runs[0])
    assert forked.run is None and tasks(await next_prompt(shop, free, forked.thread)) == ""


class Recording(ScriptedModel):
    async def reply(self, prompt, listener):
        self.latest = list(prompt.messages)
        return await super().reply(prompt, listener)


async def test_a_fork_keeps_images_and_what_the_provider_sent(shop):
    (shop.root / "p.png").write_bytes(PNG)
    model = Recording(Reply("Seen.", extras={"signature": "s"}, origin="there"), say("Two."), say("Three."))
    async with shop.harness(model=model) as harness:
        await harness.run("look", thread="t", images=[shop.root / "p.png"])
        await harness.fork("t", at=(await harness.run("more", thread="t")).run.id, name="u")
        await harness.delete("t")
        stored = time.time()
        await until(lambda: time.time() > stored + 0.2)
        await harness.gc(older_than_days=0)
        await harness.run("other", thread="u")
    assert model.latest[0].images[0].data == PNG
    assert (model.latest[1].extras, model.latest[1].origin) == ({"signature": "s"}, "there")


async def test_a_thread_of_create_graph_can_be_rewound_and_forked(shop, harness):
    graph = create_graph(shop.ws, checkpointer=InMemorySaver(), settings=load_settings(shop.env), approve="edits")

    async def ask(thread, *texts, script=()):
        shop.model.will(*script, say("Done."))
        await graph.ainvoke({"messages": [("user", text) for text in texts]}, {"configurable": {"thread_id": thread}})
        return tasks(shop.model.heard())

    await ask("t", "task-a", "task-b")
    await ask("t", "task-c", "task-d", script=[calls(edit("a.conf"))])
    second = (await harness.status("t")).run.id
    await harness.fork("t", at=second, name="u")
    await harness.rewind("t", to=second)
    assert shop.read("a.conf") == OLD
    assert await ask("t", "task-e") == "abe"
    shop.model.will(say("Done."))
    await harness.run("task-f", thread="u")
    assert tasks(shop.model.heard()) == "abf"


async def test_undo_says_which_run_it_reaches_and_refuses_another(shop, free, runs):
    assert await free.undo_reaches_back("t") is None
    latest = await did(shop, free, "only talk")
    assert (await free.undo_reaches_back("t")).run.id == runs[2]
    for act in (free.undo("t", run=latest), free.cancel("t", run=runs[0]), free.send("t", "hi", run=runs[0])):
        with pytest.raises(SpentError, match="so nothing was done"):
            await act
    assert shop.confs() == [NEW] * 3 and (await free.status("t")).inbox == ()
    assert runs[2] in (await free.undo("t", run=runs[2])).note
    with pytest.raises(SpentError, match="so nothing was done"):
        await free.redo("t", run=latest)


async def test_review_reverts_a_folder_and_not_its_namesakes(shop, free):
    await did(shop, free, "1", "mkdir -p out/in; touch out/a out/in/b out.txt")
    with pytest.raises(UsageError, match="not one of"):
        await free.review("t", revert=[""])
    reviewed = effects(await free.review("t", revert=["out/"]))
    assert reviewed == {"out/a": "reverted", "out/in/b": "reverted", "out.txt": "kept"} and not shop.exists("out")
    with pytest.raises(SpentError):
        await free.review("t", revert=["out"])


async def test_what_a_rewind_left_in_several_runs_is_reverted_by_one_review(shop, free):
    ids = []
    for name in "xy":
        shop.model.will(*job_that_writes(shop, f"touch {name}", name=name))
        ids.append((await free.run(name, thread="t")).run.id)
    done = (await free.rewind("t", to=ids[0])).rewind
    assert sorted(done.left) == ["x", "y"] and shop.exists("x")
    assert sorted((await free.review("t", revert=done.only_when_named)).revert.changed) == ["x", "y"]
    await free.redo("t")
    assert shop.exists("x") and shop.exists("y")


async def test_a_renamed_workspace_is_followed_but_an_unrelated_folder_is_not(shop, free, runs):
    shop.ws = shop.ws.rename(shop.root / "renamed")
    with pytest.raises(UsageError, match="-C"):
        await free.undo("t")
    async with shop.harness(workspace=shop.root / "user", move_threads=True) as elsewhere:
        with pytest.raises(UsageError, match="is gone"):
            await elsewhere.undo("t")
    async with shop.harness(move_threads=True) as renamed:
        assert (await renamed.rewind("t", to=runs[1], dry_run=True)).rewind.restored == ("b.conf", "c.conf")
        assert (await renamed.undo("t")).workspace == str(shop.ws)
        await renamed.rewind(to=runs[1])
    assert shop.confs() == [NEW, OLD, OLD]


def git(shop, *args):
    return subprocess.run(["git", *args], cwd=shop.ws, env=shop.env, capture_output=True, text=True, check=True).stdout


def git_state(shop):
    return [git(shop, *asked.split()) for asked in ("status --porcelain=v2 --branch", "for-each-ref", "stash list")]


async def test_a_rewind_takes_git_back_across_runs_and_waits_as_a_whole_while_git_is_locked(shop, free):
    (shop.root / "user/.gitconfig").write_text("[user]\nname = A\nemail = a@example.invalid\n")
    for command in ("init -q -b main", "add .", "commit -qm first"):
        git(shop, *command.split())
    before = git_state(shop)
    first = await did(shop, free, "task-a", "sed -i s/10/20/ a.conf; git commit -qam one")
    await did(shop, free, "task-b", edit("b.conf"))
    await did(shop, free, "task-c", "git switch -qc work; sed -i s/20/30/ a.conf; git commit -qam two")
    after = git_state(shop)
    (shop.ws / ".git/index.lock").touch()
    blocked = (await free.rewind("t", to=first)).rewind
    assert blocked.conflicts and not blocked.hidden and shop.confs() == [NEW, NEW, OLD]
    (shop.ws / ".git/index.lock").unlink()
    expected = (await free.rewind("t", to=first, dry_run=True)).rewind
    assert git_state(shop) == after and not expected.conflicts
    done = (await free.rewind("t", to=first)).rewind
    assert git_state(shop) == before and done.git == expected.git and any("work" in title for title in done.git)
    await free.redo("t")
    assert git_state(shop) == after and tasks(await next_prompt(shop, free)) == "abc"
