"""What a terminal adds to working in a draft."""

from draft_kit import DRAFT, needs_overlays, write
from kit import OLD, edit

from interlock import calls, say

pytestmark = needs_overlays


def test_a_command_and_the_editor_work_on_the_open_draft(shop, terminal):
    shop.model.will(calls(edit("a.conf"), write("new", "made in the draft\n")), say("Done."))
    chat = terminal(*DRAFT, "set the timeout", EDITOR="sed -i s/30/45/")
    chat.sees("[?] more")
    chat.enter("!tr a-z A-Z < new; echo mine > notes", "+mine")
    chat.sees("MADE IN THE DRAFT")
    chat.until(lambda: "[?] more" in chat.text.rpartition("+mine")[2])
    assert not shop.exists("notes")
    chat.enter("e", "Run completed")
    assert [shop.read("a.conf"), shop.read("notes")] == ["timeout=45\n", "mine\n"]
    assert shop.model.count == 2


def test_try_opens_a_shell_with_job_control(shop, terminal):
    shop.model.will(calls(edit("a.conf")), say("Done."))
    shop.cli("run", "go", *DRAFT, code=3)
    shell = terminal(command=("try",), SHELL="bash")
    shell.sees("`exit` leaves")
    shell.enter("sh -c 'echo $((6 * 7))nd; exec sleep 60'", "42nd")
    shell.press("\x1a")
    shell.sees("Stopped")
    shell.enter("kill -9 %1; wait; sed -i s/30/45/ a.conf; exit 4", "+timeout=45")
    shell.ends(4)
    assert shop.read("a.conf") == OLD
