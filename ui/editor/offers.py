"""Choices that Interlock itself puts to the person. The protocol's only dialog is the permission request."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...domain.records import RunSummary
from ...domain.states import ApproveMode
from ..present.modes import MEANINGS, plan_modes
from . import reports


@dataclass(frozen=True)
class Offer:
    title: str
    kind: str
    text: str
    accept: Mapping[str, str]
    """The label of each way to accept, by its id."""
    decline: str


def undo(earlier: RunSummary) -> Offer:
    return Offer("Undo an earlier run?", "other", reports.earlier_run(earlier), {"undo": "Undo that run"}, "Leave it")


def carry_out(default: ApproveMode) -> Offer:
    modes = plan_modes(default)
    text = "\n".join(f"- **{mode}**: {MEANINGS[mode]}" for mode in modes)
    accept = {mode.value: f"Yes, in {mode} mode" for mode in modes}
    return Offer("Carry out the plan?", "switch_mode", text, accept, "Keep planning")
