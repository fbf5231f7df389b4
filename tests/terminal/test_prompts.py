"""The command line as a person sees it, on a real pseudo-terminal."""

import os
import pty
import select
import time

import pytest
from draft_kit import needs_overlays
from git_rig import FIRST, sh
from kit import (
    NEW,
    OLD,
    PATIENCE_S,
    edit,
    gate,
    job_that_writes,
    shell,
    three_hunks,
    wait_until,
    with_changed,
)

from interlock import call, calls, say
from interlock.model.loopback import Held


class Terminal:
    def __init__(self, shop, *args):
        self.fd, tty = pty.openpty()
        self.child = shop.spawn(*args, stdin=tty, stdout=tty, stderr=tty, controlling_tty=True)
        os.close(tty)
        self.unread = b""

    def sees(self, text):
        deadline = time.monotonic() + PATIENCE_S
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], max(deadline - time.monotonic(), 0))[0], self.unread
            self.unread += os.read(self.fd, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def answers(self, prompt, keys):
        self.sees(prompt)
        self.press(keys)

    def press(self, keys):
        os.write(self.fd, keys.encode())

    def close(self):
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None


@pytest.fixture
def terminal(shop):
    opened = []
    yield lambda *args: opened.append(Terminal(shop, *args)) or opened[-1]
    for one in opened:
        one.close()


def test_no_with_a_reason_then_later_then_some_then_a_question(shop, terminal):
    first = Held(calls(edit("a.conf")))
    question = call("ask_user", question="Which?", options=["red", "blue"])
    shop.model.will(first, calls(edit("b.conf"), edit("c.conf")), calls(question), say("Done."))
    screen = terminal("run", "go", "--thread", "my thread")
    wait_until(lambda: shop.model.requests)
    screen.press("y\n")  # before there is anything to approve
    screen.sees("y\r\n")
    first.release.set()
    assert "\x1b[32m+timeout=30" in screen.sees("Approve?")
    screen.press("y\nand the rest of a paste\n")
    screen.sees("none of the choices")
    screen.answers("Approve?", "n\n")
    screen.answers("Why?", "not a\n")
    screen.answers("Approve?", "l\n")
    screen.sees("interlock resume 'my thread'")
    assert screen.child.wait(60) == 3 and "not a" in shop.model.results()[0]

    screen = terminal("approve")
    screen.answers("Approve?", "s\n")
    screen.answers("[b]ack:", "3\n")
    screen.answers("[b]ack:", "2\n")
    screen.answers("answer (empty for later)", "2\n")
    assert screen.child.wait(60) == 0 and shop.confs() == [OLD, OLD, NEW] and "blue" in shop.model.results()[-1]


def test_closing_the_terminal_leaves_the_request_pending(shop, terminal):
    shop.model.will(calls(edit("a.conf")))
    screen = terminal("run", "go")
    screen.sees("Approve?")
    screen.close()
    assert screen.child.wait(60) == 3 and shop.cli("status")["run"]["state"] == "waiting"


def test_a_decision_from_elsewhere_ends_the_prompt_and_always_ends_the_asking(shop, terminal):
    shop.model.will(calls(edit("a.conf")), calls(shell("echo one")), calls(shell("echo one")), say("Done."))
    screen = terminal("run", "go")
    screen.sees("Approve?")
    shop.cli("approve", shop.cli("status")["pending"]["id"])
    screen.answers("[a]lways", "a\n")
    screen.answers("[b]ack:", "1\n")
    screen.sees("Done.")
    assert screen.child.wait(60) == 0 and shop.read("a.conf") == NEW


def test_a_second_ctrl_c_skips_the_grace_and_the_review_is_asked_in_place(shop, terminal):
    shop.env["INTERLOCK_GRACE_S"] = "3600"
    shop.model.will(calls(shell(f"sed -i s/10/30/ a.conf b.conf; trap 'echo no' TERM; echo ready; {gate()}")))
    screen = terminal("run", "go", "--approve", "all")
    wait_until((shop.root / "at-gate").exists)
    screen.press("\x03")
    screen.answers("Stopping", "\x03")
    assert "confirmed gone" in screen.sees("[c]hoose")
    screen.press("c\n")
    screen.answers("[b]ack:", "2\n")
    screen.sees("interlock redo")
    assert screen.child.wait(60) == 4 and shop.confs() == [NEW, OLD, OLD]


def test_undo_shows_an_earlier_run_and_asks_and_then_offers_what_it_left(shop, terminal):
    shop.model.will(*job_that_writes(shop, "touch x y", edit("a.conf")), say("Only talk."))
    earlier = shop.cli("run", "change things", "--thread", "t", "--approve", "all")["run"]["id"]
    shop.cli("run", "talk", "--thread", "t")
    screen = terminal("undo")
    assert earlier in screen.sees("Undo that run?")
    screen.press("\n")
    assert screen.child.wait(60) == 0 and shop.read("a.conf") == NEW

    screen = terminal("undo")
    screen.answers("Undo that run?", "y\n")
    screen.sees("Revert these 2 too?")
    assert shop.read("a.conf") == OLD and shop.exists("x")
    screen.press("y\n")
    assert screen.child.wait(60) == 0 and not shop.exists("x")


def test_rewind_without_a_run_lets_a_terminal_pick_one_and_refuses_a_script(shop, terminal):
    for name in "ab":
        shop.model.will(calls(edit(f"{name}.conf")), say("Done."))
        shop.cli("run", f"set {name}", "--thread", "t", "--approve", "edits")
    assert "--to RUN" in shop.text("rewind", code=2)
    screen = terminal("rewind")
    screen.answers("which run?", "3\n")
    screen.sees("from 1 to 2")
    screen.answers("which run?", "2\n")
    assert "b.conf" in screen.sees("Rewind?")
    screen.press("f\n")
    assert screen.child.wait(60) == 0 and shop.confs() == [NEW, OLD, OLD]
    assert not any(run["rewound"] for run in shop.cli("runs"))


def test_hunks_are_walked_through_and_a_refused_choice_keeps_the_other_answers(shop, terminal):
    three_hunks(shop)
    changes = [edit("list", "line 5\n", "new 5\n"), edit("list", "line 25", "new 25"), edit("list", "new 25", "newer")]
    shop.model.will(calls(*changes), say("Done."))
    screen = terminal("run", "go")
    assert "1 file, +3 -3: list" in screen.sees("Approve?")
    screen.press("h\n")
    screen.answers("Hunk 1 of 3?", "y\n")
    screen.answers("Hunk 2 of 3?", "n not yet\n")
    screen.answers("Hunk 3 of 3?", "y\n")
    screen.sees("builds on hunk")
    screen.answers("Hunk 3 of 3?", "n\n")
    assert screen.child.wait(60) == 0
    assert shop.read("list") == with_changed(5)
    assert "not yet (list:26)" in shop.model.results()[1]


def test_an_open_prompt_says_that_its_request_went_stale(shop, terminal):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    screen = terminal("run", "go")
    screen.sees("Approve?")
    shop.write("a.conf", "mine\n" + OLD)
    screen.sees("Stale: a.conf changed")
    screen.answers("[p]review again", "p\n")
    screen.sees("Previewed again")
    screen.answers("Approve?", "y\n")
    assert screen.child.wait(60) == 0
    assert shop.read("a.conf") == "mine\n" + NEW


@needs_overlays
def test_a_threads_long_draft_is_listed_paged_and_put_on_a_branch(shop, terminal):
    sh(shop.ws, f"{FIRST}; git config user.name t; git config user.email t")
    shop.env["PAGER"] = "cat > ../paged; echo closed"
    shop.model.will(calls(shell("seq 150 > long; rm a")), say("Done."))
    request = shop.cli("run", "go", "--thread", "mine", "--approve", "draft", code=3)["pending"]["id"]
    assert request in shop.cli("approve", "mine", code=2)["error"]
    terminal("reject", "mine", "--cancel").sees("Name the request")
    screen = terminal("approve", "mine")
    assert "  long (new)" in screen.sees("2 files, +150 -1")
    screen.answers("[v]iew", "v\n")
    screen.sees("closed")
    screen.answers("[b]ranch", "b\n")
    assert "+150" in shop.read("../paged")
    screen.answers("[b]ack:", "main\n")
    screen.sees("taken")
    screen.answers("[b]ack:", "fix\n")
    screen.sees("on the new branch fix")
    assert screen.child.wait(60) == 0 and shop.exists("a")


@needs_overlays
def test_a_failing_check_leads_the_approval_and_its_output_can_be_opened(shop, terminal):
    shop.model.will(calls(shell("ls"), shell("touch new")), *[say("I cannot mend it.")] * 4)
    screen = terminal("run", "go", "--approve", "draft", "--check", "sh -c 'echo short-$((6*7)); exit 2' | tail")
    marks = [line for line in screen.sees("Approval needed").splitlines() if "status 2" in line]
    assert len(marks) == 4 and all("✗" in line for line in marks)
    for text in ("Required check failed", "exit status 2 inside a pipe", "1 command only looked", "I cannot mend it."):
        screen.sees(text)
    screen.answers("[o]utput", "o\n")
    screen.answers("Whose output?", "1\n")
    screen.sees("short-42")
    screen.answers("[l]ater", "y\n")
    assert screen.child.wait(60) == 0 and shop.exists("new")
