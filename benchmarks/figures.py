"""A figure is always a ratio to a baseline that was measured in the same run."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    baseline: float
    unit: str
    target: float | None
    """The most that `ours / baseline` may be. None for a figure that is only reported."""

    @property
    def met(self) -> bool:
        return self.target is None or self.ours <= self.target * self.baseline


def p95(samples: Sequence[float]) -> float:
    ordered = sorted(samples)
    return ordered[max(-(-len(ordered) * 95 // 100) - 1, 0)]
