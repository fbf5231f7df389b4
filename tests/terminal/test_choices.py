"""How a line is read at a request, in the chat and at a command's prompt alike."""

import pytest

from interlock.domain.errors import UsageError
from interlock.terminal.choices import Choice, Pick, choice_in, reason_in


@pytest.mark.parametrize(
    ("text", "choice"),
    [(" Y ", Choice.YES), ("keep", Choice.KEEP), ("keep all", Choice.KEEP), ("yes but", None), ("e", None), ("", None)],
)
def test_only_a_whole_choice_that_is_on_offer_counts(text, choice):
    assert choice_in(text, [Choice.YES, Choice.KEEP]) is choice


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
