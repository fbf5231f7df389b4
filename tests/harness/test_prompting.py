"""What the model is told about the workspace, and when."""

import subprocess
from datetime import datetime

import pytest
from kit import OLD, edit

from interlock import call, calls, say

READ = calls(call("read_file", path="billing/x.conf"))


@pytest.fixture(autouse=True)
def billing(shop):
    shop.write("billing/AGENTS.md", "Rule QUINCE.\n")
    shop.write("billing/x.conf", OLD)


def system(shop, index=-1):
    return shop.model.requests[index]["messages"][0]["content"]


def quinces(shop):
    return [shop.model.heard(index).count("QUINCE") for index in range(len(shop.model.requests))]


async def answer(shop, *steps):
    """One run, as if in a process of its own."""
    shop.model.will(*steps, say("Done."))
    async with shop.harness(approve="all") as harness:
        assert (await harness.run("go", thread="t")).run.state == "completed"


async def test_the_first_look_stays_and_a_new_branch_is_told_once(shop):
    subprocess.run(["git", "init", "-qb", "first", shop.ws], check=True)
    await answer(shop)
    assert 'The git branch is "first".' in system(shop)
    assert system(shop).endswith('Top level: "billing/", "a.conf", "b.conf", "c.conf"')
    shop.write("new", "")
    await answer(shop)
    assert "[Interlock]" not in shop.model.heard()
    subprocess.run(["git", "-C", shop.ws, "checkout", "-qb", "second"], check=True)
    await answer(shop)
    await answer(shop)
    assert shop.model.heard().count('The git branch is "second".') == 1
    assert system(shop) == system(shop, 0)


def test_a_run_on_a_later_date_is_told_the_date(shop):
    for zone in ("WEST+12", "EAST-14"):  # 26 hours apart
        shop.model.will(say("Done."))
        shop.cli("run", "go", "--thread", "t", env=shop.env | {"TZ": zone})
    first, later = (text.partition("The date is ")[2][:10] for text in (system(shop), shop.model.heard()))
    assert datetime.fromisoformat(first) < datetime.fromisoformat(later)
    assert system(shop) == system(shop, 0)


async def test_changed_instructions_and_skills_are_told_once_and_so_is_their_removal(shop):
    (shop.root / "user/config.toml").touch()
    shop.env["INTERLOCK_CONFIG"] = str(shop.root / "user/config.toml")
    await answer(shop)
    (shop.root / "user/AGENTS.md").write_text("Call me Sam.")
    shop.write("AGENTS.md", "Use tabs.")
    shop.write(".claude/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ships MEDLAR.\n---\nGo.\n")
    await answer(shop)
    await answer(shop)
    assert shop.model.heard().index("Call me Sam.") < shop.model.heard().index("Use tabs.")
    assert [shop.model.heard().count(word) for word in ("Use tabs.", "MEDLAR")] == [1, 1]
    (shop.root / "user/AGENTS.md").unlink()
    (shop.ws / "AGENTS.md").unlink()
    await answer(shop)
    assert shop.model.heard().endswith("standing instructions, in place of what you were told before:\nNone.")
    assert system(shop) == system(shop, 0)


@pytest.mark.parametrize("touch", [READ, calls(edit("billing/x.conf"))], ids=["read", "edit"])
async def test_a_subfolders_instructions_come_once_after_work_below_it(shop, touch):
    await answer(shop, calls(call("read_file", path="a.conf")), touch, READ)
    await answer(shop, READ)
    assert quinces(shop) == [0, 0, 1, 1, 1, 1]
    shop.write("billing/AGENTS.md", "Rule MEDLAR.\n")
    await answer(shop, READ)
    assert shop.model.heard().count("MEDLAR") == 1


async def test_they_come_again_after_a_compaction(shop, free):
    shop.write("long", "some words in a row\n" * 1500)
    await answer(shop, READ, calls(call("read_file", path="long")))
    await answer(shop)
    shop.model.will(say("A summary of the work so far."))
    await free.compact("t")
    await answer(shop)
    heard = shop.model.heard()
    assert heard.count("QUINCE") == 1
    assert heard.index("QUINCE") > heard.rindex("go\n")


async def test_a_sub_agent_gets_them_for_itself(shop):
    await answer(shop, READ, calls(call("sub_agent", task="look")), READ, say("Seen."))
    assert quinces(shop) == [0, 1, 0, 1, 1]
