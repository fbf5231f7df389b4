"""A stop's receipt: one line for each of its four layers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...domain.plain import seconds_of
from ...domain.records import Effect, Receipt, Status
from .words import counted


@dataclass(frozen=True)
class Layer:
    name: str
    state: Literal["confirmed", "pending", "unconfirmed"]
    text: str


def layers(status: Status) -> tuple[Layer, ...]:
    """Empty unless the run was stopped. The last two layers are final only once the stop is confirmed."""
    if status.run is None or (receipt := status.receipt) is None:
        return ()
    over = status.run.state.over
    late = f"{receipt.late_results} refused, and kept as evidence" if receipt.late_results else "none"
    if over and receipt.stop_confirmed_at:
        state, effects = "confirmed", _effect_totals(status.effects)
    else:
        state, late = "pending", f"{late} so far"
        effects = "may be incomplete" if over else "not final until the stop is confirmed"
    return (
        Layer("New work", "confirmed", "closed; nothing more can start"),
        _in_flight(receipt, over=over),
        Layer("Late results", state, late),
        Layer("Effects", state, effects),
    )


def _in_flight(receipt: Receipt, *, over: bool) -> Layer:
    if receipt.stop_confirmed_at:
        seconds = max(seconds_of(receipt.stop_confirmed_at) - seconds_of(receipt.dispatch_closed_at), 0)
        took = f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
        return Layer("In flight", "confirmed", f"confirmed gone after {took}")
    if over or receipt.survivors:
        return Layer("In flight", "unconfirmed", "NOT confirmed stopped")
    progress = "told to stop, not yet seen gone" if receipt.stop_requested_at else "no owner has acted yet"
    return Layer("In flight", "pending", f"NOT confirmed stopped; {progress}")


def _effect_totals(effects: Sequence[Effect]) -> str:
    kinds = Counter(
        "git change" if one.title else "remote operation" if one.path is None else "folder" if one.folder else "file"
        for one in effects
    )
    parts = [counted(number, kind) + " changed" * (kind in ("file", "folder")) for kind, number in kinds.items()]
    states = dict.fromkeys(effect.state.value for effect in effects)
    parts[:-1] = [", ".join(parts[:-1])] if parts[1:] else []
    return f"{' and '.join(parts)}: {', '.join(states)}" if effects else "none seen"
