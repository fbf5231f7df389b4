"""What every front end says about a status."""

from dataclasses import replace

import pytest
from kit import edit

from interlock import Effect, Receipt, RunState, calls
from interlock.domain.plain import seconds_of
from interlock.domain.states import EffectChange, EffectState
from interlock.ui.present.actions import answer_in, next_actions, open_actions
from interlock.ui.present.diffs import parse_diff
from interlock.ui.present.effects import can_revert, remark
from interlock.ui.present.receipt import layers

BEGAN, ENDED = "2026-01-05T10:00:00.120Z", "2026-01-05T10:00:00.131Z"
ASKED = Receipt(BEGAN, None, None, survivors=(), late_results=0, not_covered=(), notes=(), abandoned=False)
EFFECT = Effect("e1", "a.conf", EffectChange.MODIFIED, EffectState.UNDECIDED, True, (), False, None)


@pytest.fixture
async def status_in(shop, harness):
    shop.model.will(calls(edit("a.conf")))
    real = await harness.run("go", thread="t")

    def make(state, **fields):
        return replace(real, run=replace(real.run, state=RunState(state)), **{"pending": None, "owned": True} | fields)

    return make


async def test_a_layer_is_confirmed_only_by_a_fact_in_the_receipt(status_in):
    def states(state, **facts):
        return " ".join(layer.state for layer in layers(status_in(state, receipt=replace(ASKED, **facts))))

    assert states("stopping") == "confirmed pending pending pending"
    assert states("stopping", survivors=("sleep",)) == "confirmed unconfirmed pending pending"
    assert states("stopping", stop_confirmed_at=ENDED) == "confirmed confirmed pending pending"
    assert states("cancelled", abandoned=True) == "confirmed unconfirmed pending pending"
    assert states("cancelled", stop_confirmed_at=ENDED) == "confirmed confirmed confirmed confirmed"


async def test_an_abandoned_stop_does_not_claim_that_nothing_changed(status_in):
    assert layers(status_in("cancelled", receipt=replace(ASKED, abandoned=True)))[3].text == "may be incomplete"


async def test_the_open_actions_follow_the_state(status_in):
    now = seconds_of(BEGAN)
    assert open_actions(status_in("running"), now) == ["pause", "cancel"]
    assert open_actions(status_in("running", owned=False), now) == ["resume", "pause", "cancel"]
    assert open_actions(status_in("paused"), now) == ["resume", "cancel"]
    assert open_actions(status_in("failed"), now) == ["resume", "undo", "redo", "rewind"]
    assert open_actions(status_in("stopping", receipt=ASKED), now) == ["cancel"]
    assert open_actions(status_in("stopping", receipt=ASKED), now + 11) == ["cancel", "retry_stop", "abandon"]
    assert next_actions(status_in("completed")) == []
    assert next_actions(status_in("completed", effects=(replace(EFFECT, state=EffectState.KEPT),))) == ["undo"]


@pytest.mark.parametrize(
    ("fields", "words", "revertible"),
    [
        ({}, "", True),
        ({"only_when_named": True}, "may be your own work, or an only copy, so reverted only when named", True),
        ({"only_when_named": True, "state": EffectState.REVERTED}, "", False),
        ({"revertible": False}, "not saved, so it cannot be reverted", False),
        ({"note": "changed since"}, "changed since", True),
        ({"path": None, "change": EffectChange.REMOTE}, "cannot be taken back", False),
        ({"path": None, "change": EffectChange.REMOTE, "actions": ("compensate",)}, "its tool can: compensate", True),
    ],
)
def test_a_remark_says_what_limits_a_revert(fields, words, revertible):
    assert remark(replace(EFFECT, **fields)) == words
    assert can_revert(replace(EFFECT, **fields)) is revertible


def test_content_that_looks_like_a_header_stays_in_its_hunk_and_no_line_is_lost():
    lines = ["old mode 644", "--- a/x", "+++ b/x", "@@ -3,2 +3,2 @@", " same", "--- a/y", "+++ b/y", "\\ No newline"]
    lines += ["--- /dev/null", "+++ b/z", "@@ -0,0 +1 @@", "+new", "Binary file p differs"]
    diff = parse_diff("\n".join(lines) + "\n")
    assert [file.title for file in diff.files] == ["x", "z (new)", ""]
    assert (diff.added, diff.removed) == (2, 1)
    parts = [part for file in diff.files for part in (file.header, *([h.header, *h.lines] for h in file.hunks))]
    assert [line for part in parts for line in part] == lines


def test_a_number_picks_its_option_unless_it_is_an_option_itself():
    assert [answer_in(text, ["2", "b", "c"]) for text in ("2", " 3 ", "4")] == ["2", "c", "4"]
