"""Any choice of hunks changes those lines alone. The expected bytes are put together without a diff."""

import os
import random

import pytest

from interlock.domain.errors import CallError
from interlock.domain.files import Change
from interlock.domain.records import Call, Request
from interlock.effects import edits
from interlock.effects.hunks import Choice
from interlock.ledger.changes import Proposal
from interlock.ledger.requests import with_hunks
from interlock.workspace.blobs import Blobs
from interlock.workspace.disk import observe

SECRET = "sk-never-real-0123456789"
ENCODINGS = [
    ("utf-8", b"", "é ✓"),
    ("utf-8", b"\xef\xbb\xbf", "é"),
    ("utf-16-le", b"\xff\xfe", "\u0a0a\u0d0d"),
    ("utf-32-be", b"\0\0\xfe\xff", "é"),
    ("cp1252", b"", "café déjà vu"),
    ("cp932", b"", "日本語の表示です"),
]
TRIALS = int(os.environ.get("INTERLOCK_TEST_CHOICES", "120"))


def masked(text):
    return text.replace(SECRET, "[hidden]")


@pytest.fixture
def blobs(tmp_path):
    blobs = Blobs(tmp_path / "blobs")
    yield blobs
    blobs.close()


def shown(proposals, blobs):
    """The calls of a request for these proposals, as the ledger would give them."""
    blank = dict.fromkeys(Call.__dataclass_fields__) | {"hunks": ()}
    diffs = {name: masked(edits.diff_of(one, blobs)) for name, one in proposals.items()}
    made = tuple(Call(**blank | {"id": name, "diff": diff}) for name, diff in diffs.items())
    return with_hunks(Request("q", "approval", made, "pending", "t", "r", None, (), None)).calls


def saved(root, blobs, data):
    (root / "file").write_bytes(data)
    return observe(root, "file", blobs)


class Trial:
    """A file of slots, far enough apart to be a hunk each. Each version changes some slots."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.codec, self.bom, self.word = chance.choice(ENCODINGS)
        self.ends, self.count = chance.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]]), 0
        self.gaps = [self.lines(8) for _ in range(chance.randint(1, 5))]
        self.first = [self.slot(index) for index in range(len(self.gaps) + 1)]

    def lines(self, many):
        made = []
        for _ in range(many):
            self.count += 1
            text = self.chance.choice(["", SECRET, "-- a", "++ b", "@@ -1 +1 @@", "\f", "\\ No", " \t"])
            made.append(f"{text} {self.word} {self.count}{self.chance.choice(self.ends)}")
        return "".join(made)

    def slot(self, index, other_than=None):
        while True:
            text = self.lines(self.chance.randrange(4))
            text = text.rstrip("\r\n") if index == len(self.gaps) and self.chance.random() < 0.5 else text
            if text != other_than:
                return text

    def data(self, slots):
        return self.bom + "".join(slot + gap for slot, gap in zip(slots, [*self.gaps, ""], strict=True)).encode(
            self.codec
        )


@pytest.mark.parametrize("edits_in_stage", [1, 3])
def test_any_choice_of_hunks_changes_those_lines_and_copies_every_other_byte(tmp_path, blobs, edits_in_stage):
    applied = refused = 0
    for seed in range(TRIALS):
        trial = Trial(seed)
        chance, slots, proposals, steps = trial.chance, list(trial.first), {}, []
        entry = saved(tmp_path, blobs, trial.data(slots))
        for number in range(edits_in_stage):
            for index in sorted(chance.sample(range(len(slots)), chance.randint(1, min(3, len(slots))))):
                slots[index] = trial.slot(index, other_than=slots[index])
                steps.append((index, slots[index]))
            before, entry = entry, saved(tmp_path, blobs, trial.data(slots))
            proposals[f"c{number}"] = Proposal((Change("file", before, entry),), "")
        calls = shown(proposals, blobs)
        hunks = [hunk.id for call in calls for hunk in call.hunks]
        assert len(hunks) == len(steps), seed
        left_out = set(chance.sample(hunks, chance.randrange(len(hunks))))
        expected, proposed, dependent = list(trial.first), list(trial.first), False
        for hunk, (index, text) in zip(hunks, steps, strict=True):
            if hunk not in left_out:
                expected[index], dependent = text, dependent or expected[index] != proposed[index]
            proposed[index] = text
        if dependent:
            with pytest.raises(CallError, match="builds on"):
                Choice(calls, proposals, left_out, masked)
            refused += 1
            continue
        chain = [
            change for its in Choice(calls, proposals, left_out, masked).narrowed(blobs).values() for change in its
        ]
        assert blobs.get(chain[-1].after.digest) == trial.data(expected), seed
        assert [change.before for change in chain] == [
            proposals["c0"].changes[0].before,
            *(c.after for c in chain[:-1]),
        ]
        applied += bool(left_out)
    assert applied > TRIALS / 5
    assert (refused > 0) == (edits_in_stage > 1)
