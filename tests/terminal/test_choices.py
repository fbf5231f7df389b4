"""How a line is read at a request, in the chat and at a command's prompt alike."""

import pytest

from interlock.domain.errors import UsageError
from interlock.domain.records import ProposedHunk
from interlock.ui.terminal.dialog import choice_in
from interlock.ui.terminal.picker import Pick, Walk, reason_in


@pytest.mark.parametrize(
    ("text", "choice"),
    [(" Y ", "yes"), ("keep", "keep all"), ("keep all", "keep all"), ("yes but", None), ("e", None), ("", None)],
)
def test_only_a_whole_choice_that_is_on_offer_counts(text, choice):
    assert choice_in(text, ["yes", "keep all"]) == choice


@pytest.mark.parametrize(
    ("text", "reason"),
    [("n", ""), ("No.", ""), ("n too low", "too low"), ("no, later", "later"), ("no need", "no need"), ("note", None)],
)
def test_a_refusal_keeps_the_meaning_of_its_reason(text, reason):
    assert reason_in(text) == reason


def test_numbers_pick_from_a_list_and_anything_else_picks_nothing():
    several, one = Pick("Which?", "abc"), Pick("Which?", "abc", several=False)
    assert several.indexes_in("3, 1 3") == [2, 0] and one.indexes_in("2") == [1] and one.indexes_in("B") == []
    for pick, text in [(several, "1 4"), (several, "0"), (several, "²"), (one, "1 2")]:
        with pytest.raises(UsageError, match="Nothing was decided"):
            pick.indexes_in(text)


def test_a_range_picks_its_numbers_and_a_reason_follows_a_colon():
    pick = Pick("Which?", "abcde", takes_reason=True)
    assert pick.read("1 3-5: not 2: too soon") == ([0, 2, 3, 4], "not 2: too soon")
    for text in ("1 and 3", "4-2", "1-6", "1-", "1-99999999999"):
        with pytest.raises(UsageError, match="Nothing was decided"):
            pick.read(text)


def test_a_walk_takes_the_keys_of_git_add():
    diff = "--- a/{0}\n+++ b/{0}\n@@ -7 +7 @@\n-x\n+y\n"

    def after(*keys):
        walk = Walk([ProposedHunk(str(n), path, diff.format(path)) for n, path in enumerate("aaabb")])
        *before, last = [walk.read(key) for key in keys]
        assert before == [None] * len(before)
        return last

    assert after("y", "n too soon", "y", "d") == ([0, 2], "too soon (a:7)")
    assert after("n", "a", "y", "q") == ([1, 2, 3], "")
    assert after("n why", "k", "y", "5", "y", "q") == ([0, 4], "")
    assert after("y", "b").indexes is None
    with pytest.raises(UsageError, match="Nothing was decided"):
        after("")
