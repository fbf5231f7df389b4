from types import SimpleNamespace

import pytest

from interlock.ui.present.diffs import judged
from interlock.workspace.diff import between


def shown(old, new):
    return judged(SimpleNamespace(diff=between(old, new, "f"), hunks=())).files[0].hunks[0].lines


def test_changes_in_a_long_line_are_shown_with_their_surroundings_alone():
    line = "var a=1;" * 5000
    context, old, new = shown(f"{line}\n{line}ONE;{line}TWO;{line}\n", f"{line}\n{line}1st;{line}2nd;{line}\n")
    assert max(map(len, (context, old, new))) < 400
    assert "a=1;ONE;var" in old and "a=1;TWO;var" in old
    assert "a=1;1st;var" in new and "a=1;2nd;var" in new
    assert new.startswith("+⟨39,940 unchanged characters⟩")


def test_a_line_added_above_a_long_one_does_not_make_it_show_whole():
    line = "var a=1;" * 5000
    assert max(map(len, shown(f"{line}END\n", f"// new\n{line}FIN\n"))) < 200


def test_nothing_that_is_added_is_cut():
    assert shown("a\n", "a\n" + "b;" * 9000 + "\n")[1] == "+" + "b;" * 9000
    assert "b;" * 9000 in shown("a;" * 900 + "\n", "a;" * 900 + "b;" * 9000 + "\n")[1]


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("\ta b", "    a b", ["-→a b", "+····a b"]),
        ("a b", "a b  ", ["-a·b", "+a·b··"]),
        ("\ta", "  b", ["-→a", "+··b"]),
        ("a b", "a\xa0b", ["-a·b", "+a\\xa0b"]),
        ("  a b", "    a c", ["-  a b", "+    a c"]),
    ],
)
def test_a_change_in_white_space_can_be_seen(old, new, lines):
    assert shown(old + "\n", new + "\n") == lines
