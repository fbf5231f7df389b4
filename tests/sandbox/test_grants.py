"""A confined command gets what a person has granted, and nothing else."""

import os
import socket

import pytest
from draft_kit import MODES, SECRET, drafted, heard, in_each_mode, output, results
from git_rig import sh
from kit import OLD, edit, shell, states

from interlock import Allow, UsageError
from interlock.domain import needs
from interlock.domain.settings import load_settings
from interlock.ui.terminal.approval import Approval
from interlock.ui.terminal.views import request_lines

LENGTH = shell("echo ${#SHOP_TOKEN}", needs=["env:SHOP_TOKEN"])


@pytest.fixture(autouse=True)
def token(shop):
    shop.env["SHOP_TOKEN"] = SECRET


async def outputs(harness, status):
    return [output(result) for result in await results(harness, status)]


def test_a_need_has_one_spelling():
    written = [" NET: Shop.Invalid. ", "net:[0::1]:080", "net:bücher.invalid:8443"]
    assert [str(needs.parse(one)) for one in written] == [
        "net:shop.invalid",
        "net:[::1]:80",
        "net:xn--bcher-kva.invalid:8443",
    ]


def test_what_is_malformed_or_never_opened_is_refused(shop):
    settings = load_settings(shop.env)
    (shop.ws / "state").symlink_to(settings.home)
    os.mkfifo(shop.ws / "pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(shop.ws / "socket"))
    hosts = ["", "*", "*.invalid", "https://a.invalid", "a.invalid/b", "a.invalid:0", "a.invalid:70000", "a b"]
    hosts += ["localhost", "127.0.0.1", "0.0.0.0:80", "169.254.1.1", "[fe80::1]:80", "2130706433", "127.1"]
    others = ["", "a.invalid", "env:A=1", "env:OPENAI_API_KEY", "file:a\nb", "file:absent", "file:/dev/null"]
    for text in [*(f"net:{host}" for host in hosts), *others, "file:state", "file:pipe", "file:socket"]:
        with pytest.raises(UsageError, match="cannot be granted"):
            needs.grantable(text, shop.ws, settings)


@in_each_mode
async def test_only_a_person_grants_and_the_grant_lasts(shop, mode):
    async with shop.harness(**MODES[mode], policy=lambda proposed: Allow()) as harness:
        asked = await drafted(shop, harness, LENGTH, "echo ${#SHOP_TOKEN}", LENGTH)
        assert asked.pending.needs == ("env:SHOP_TOKEN",)
        assert "env:SHOP_TOKEN" in asked.pending.calls[0].note
        done = await harness.approve(asked.pending.id)
        assert await outputs(harness, done) == [str(len(SECRET))] * 3
        assert done.to_json()["grants"] == {"thread": ["env:SHOP_TOKEN"], "repository": [], "network": False}
        assert (await drafted(shop, harness, LENGTH, thread="other")).pending


async def test_a_bad_or_rejected_need_grants_nothing(shop):
    async with shop.harness(approve="draft") as harness:
        bad = shell("true", needs=["env:SHOP_TOKEN", "net:*"])
        asked = await drafted(shop, harness, bad, LENGTH, "echo ${#SHOP_TOKEN}")
        done = await harness.reject(asked.pending.id)
        assert states(done.calls) == ["failed", "rejected", "done"]
        assert (await outputs(harness, done))[2] == "0"
        with pytest.raises(UsageError):
            await harness.approve(asked.pending.id, always=True)
        assert await harness.grant() == []


async def test_the_needs_of_an_unconfined_command_are_ignored(shop):
    async with shop.harness(approve="all") as harness:
        done = await drafted(shop, harness, shell("true", needs=["nonsense", "env:SHOP_TOKEN"]))
    assert states(done.calls) == ["done"]
    assert done.grants.thread == ()


async def test_always_holds_in_a_subfolder_until_it_is_removed(shop):
    sh(shop.ws, "git init -q; mkdir cart")
    async with shop.harness(approve="draft") as harness:
        asked = await drafted(shop, harness, LENGTH)
        await harness.approve(asked.pending.id, always=True)
    async with shop.harness(approve="draft", workspace=shop.ws / "cart") as harness:
        assert await outputs(harness, await drafted(shop, harness, LENGTH, thread="cart")) == [str(len(SECRET))]
        assert "Granted already: env:SHOP_TOKEN" in heard(shop)
        assert await harness.grant("env:SHOP_TOKEN", remove=True) == []
        assert (await harness.status("t")).grants.thread == ()


def test_the_command_line_adds_all_or_none(shop):
    shop.cli("grant", "net:a.invalid", "net:*", code=2)
    assert shop.cli("grant", "net:B.invalid", "env:A") == ["net:b.invalid", "env:A"]
    shop.cli("grant", "env:A", "env:B", "--remove", code=2)
    assert shop.cli("grant", "net:b.invalid", "--remove") == ["env:A"]


async def test_a_granted_file_is_read_and_never_replaced(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    shop.write("cfg/.env.local", f"TOKEN={SECRET}\n")
    async with shop.harness(approve="draft") as harness:
        asked = await drafted(shop, harness, "cat .env", shell("wc -l < .env", needs=["file:.env"]), "rm .env; touch b")
        assert "file:.env" in await harness.result(asked.calls[0].id)
        assert asked.pending.needs == (f"file:{shop.ws}/.env",)
        offered = await harness.approve(asked.pending.id)
        assert output(await harness.result(offered.calls[1].id)) == "1"
        assert offered.pending.hidden == ("cfg/.env.local",)
        await harness.approve(offered.pending.id)
    assert SECRET in (shop.ws / ".env").read_text()


async def test_what_is_granted_is_masked_for_the_model(shop):
    shop.write("../user/.config/tracker/login.yml", f"token: {SECRET[::-1]}\n")
    async with shop.harness(approve="draft") as harness:
        await harness.grant("file:~/.config/tracker", "env:SHOP_TOKEN")
        done = await drafted(shop, harness, "cat ~/.config/tracker/*; echo $SHOP_TOKEN")
        assert await outputs(harness, done) == ["token: [secret]\n[secret]"]


@pytest.mark.parametrize(("swapped", "seen"), [(None, "shown"), ("link", ""), ("shown", "")])
async def test_a_symlink_gives_only_the_file_that_was_shown(shop, swapped, seen):
    for name in ("shown", "other"):
        shop.write(f"../user/{name}", f"{name}\n")
    (shop.user / "link").symlink_to("shown")
    async with shop.harness(approve="draft") as harness:
        asked = await drafted(shop, harness, shell("cat ~/link ~/other 2>/dev/null", needs=["file:~/link"]))
        assert asked.pending.needs == (f"file:{shop.user}/shown",)
        if swapped:
            (shop.user / swapped).unlink()
            (shop.user / swapped).symlink_to("other")
        assert await outputs(harness, await harness.approve(asked.pending.id)) == [seen]


async def test_the_prompt_offers_always_for_needs_and_never_for_escalate(shop):
    async with shop.harness(approve="draft") as harness:
        asked = await drafted(shop, harness, edit("a.conf"), LENGTH, shell("git status", escalate="to commit"))
        assert (shop.ws / "a.conf").read_text() == OLD
        assert "[a]lways" in Approval(harness, asked.pending, asked, later=None).dialog.hints
        draft = (await harness.approve(asked.pending.id)).pending
        assert "The draft comes first" in str([*request_lines(draft)][-1])
        command = (await harness.approve(draft.id)).pending
        assert "[a]lways" not in Approval(harness, command, asked, later=None).dialog.hints
        with pytest.raises(UsageError, match="asks each time"):
            await harness.approve(command.id, always=True)


@pytest.mark.parametrize(("edited", "asks_again"), [(["env:SHOP_TOKEN"], False), (["env:OTHER"], True)])
async def test_an_edited_command_grants_only_what_was_shown(shop, edited, asks_again):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from interlock import calls, create_graph, say

    shop.model.will(calls(LENGTH), say("Done."))
    graph = create_graph(shop.ws, checkpointer=InMemorySaver(), approve="draft", settings=load_settings(shop.env))
    config = {"configurable": {"thread_id": "t"}}
    asked = await graph.ainvoke({"messages": [("user", "go")]}, config)
    assert "env:SHOP_TOKEN" in asked["__interrupt__"][0].value["action_requests"][0]["description"]
    action = {"name": "shell", "args": {"command": "true", "needs": edited}}
    after = await graph.ainvoke(Command(resume={"decisions": [{"type": "edit", "edited_action": action}]}), config)
    assert ("__interrupt__" in after) is asks_again
    async with shop.harness() as harness:
        assert (await harness.status("t")).grants.thread == (() if asks_again else ("env:SHOP_TOKEN",))
