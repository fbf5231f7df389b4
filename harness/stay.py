"""How long an owner keeps its thread."""

from enum import Enum, auto


class Stay(Enum):
    WINDING_UP = auto()
    """Only stops and reverts. It never asks the model, so it needs no model settings."""
    WORKING = auto()
    """Until the run ends, or waits for a person."""
    WAITING = auto()
    """Until the run ends."""
    RESIDENT = auto()
    """Until it is closed."""
