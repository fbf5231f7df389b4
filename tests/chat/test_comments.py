from draft_kit import DRAFT, heard, needs_overlays
from kit import LINES, NEW, OLD, edit, shell, with_changed

from interlock import calls, say


@needs_overlays
def test_a_round_of_comments_and_a_revision(shop, terminal):
    shop.write("list", LINES)
    shop.model.will(calls(shell("sed -i 's/^line 5$/new 5/; s/^line 25$/wrong/' list")), say("First try."))
    shop.model.will(calls(edit("list", "wrong", "new 25")), say("Revised."))
    chat = terminal("go", *DRAFT, size=(30, 60))
    chat.asks("Approve?")
    chat.enter("h", "6 +new 5")
    chat.enter("y", "26 +wrong")
    chat.enter("c call it new", "1. list:26: call it new")
    chat.enter("c 99: and keep this", "Where does it belong?")
    chat.enter("2", "2. list:2: and keep this")
    chat.enter("n", "The other hunks?")
    chat.enter("r", "Since your last review: 1 file, +1 -1.")
    chat.asks("Approve?")
    assert shop.read("list") == with_changed(5)
    assert r"26 | wrong\nComment: call it new" in heard(shop)

    chat.enter("w", "26 +new 25 └ list:26 (changed since): call it new")
    chat.sees("2 | line 1 └ list:2 (unchanged): and keep this")
    assert "+new 25" in shop.text("diff", "--since-last")
    chat.enter("y", "Run completed")
    assert shop.read("list") == with_changed(5, 25)


def test_a_comment_outlasts_the_terminal_and_a_stale_request(shop, terminal):
    shop.model.will(calls(edit("a.conf")), say("I see."))
    first = terminal("go", command=("run",))
    first.sees("Approve?")
    first.enter("c", "Comment?")
    first.enter("1: too high", "1 comment will go")
    first.child.terminate()
    first.child.wait(60)

    shop.write("a.conf", "mine\n" + OLD)
    second = terminal(command=("resume",))
    second.sees("1. a.conf:2: too high")
    second.sees("Approve?")
    second.enter("n", "I see.")
    assert NEW.strip() + r"\nComment: too high" in heard(shop)


@needs_overlays
def test_a_drafts_prompt_has_the_verdict_and_one_row_of_choices(shop, terminal):
    shop.model.will(calls(edit("a.conf"), edit("b.conf")), say("Set."))
    chat = terminal("go", *DRAFT, "--check", "true", size=(30, 60))
    chat.asks("Check passed. Approve?")
    chat.sees("[y]es [n]o + why [h]unk by hunk [c]omment [?] more")
    chat.enter("?", "[s]ome pick hunks from a list")
    chat.enter("c a.conf:9: too high", "Where does it belong?")
    chat.enter("1", "1. a.conf:1: too high")
    shop.write("c.conf", "mine\n")
    chat.sees("[r]un the check again")
    chat.asks("Check not run. Approve?")
    chat.enter("r", "Required check passed")
    chat.asks("Check passed. Approve?")
