"""Taking back a run, or part of one, while more is going on."""

import re
from dataclasses import replace

from kit import edit, effects, gate, shell, states

from interlock import call, calls, say
from interlock.domain.states import Aftermath, SendMode
from interlock.domain.steps import Step
from interlock.ledger import inbox, lifecycle
from interlock.nodes.plan.node import plan
from interlock.nodes.table import NODES


async def test_a_file_that_still_holds_a_jobs_change_is_not_called_reverted_and_can_still_be_named(shop, free):
    shop.write("a.conf", "timeout=10\n\nend\n")

    def let_it_write(body):
        shop.open_gate()
        return calls(call("wait", id=re.search(r"job (\w+)", body["messages"][-1]["content"])[1]))

    job = shell(f"{gate()}; echo job >> a.conf", background=True)
    shop.model.will(calls(edit("a.conf"), job), let_it_write, say("Done."))
    await free.run("go", thread="t")

    (effect,) = (await free.undo("t")).effects
    assert shop.read("a.conf") == "timeout=10\n\nend\njob\n"
    assert effect.state == "kept" and "in part" in effect.note
    assert effects(await free.review("t", revert=["a.conf"])) == {"a.conf": "reverted"}
    assert shop.read("a.conf") == "timeout=10\n\nend\n"


async def test_a_rollbacks_message_is_not_delivered_into_the_run_that_it_hides(shop, harness, monkeypatch):
    async def roll_back_just_before(ctx, facts):
        monkeypatch.setitem(NODES, Step.PLAN, plan)
        with harness._controls.ledger.write("t") as tx:
            inbox.accept(tx, "second task", SendMode.ROLLBACK)
            lifecycle.supersede(tx, tx.run, Aftermath.ROLL_BACK)
        await plan(ctx, replace(facts, has_inbox=True))

    monkeypatch.setitem(NODES, Step.PLAN, roll_back_just_before)
    shop.model.will(say("Done."))
    assert states((await harness.run("first task", thread="t")).inbox) == ["accepted"]
    await harness.resume("t")
    assert shop.model.heard() == "second task"
