"""Interlock: an agent harness for people who let a model change their files.

The public names are imported when first used, so that quick commands do not pay for LangGraph.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .domain.causes import Cause, CauseCode
    from .domain.comments import Comment
    from .domain.errors import (
        BusyError,
        InterlockError,
        RunFailedError,
        SpentError,
        StoreError,
        UnknownIdError,
        UsageError,
    )
    from .domain.events import Event
    from .domain.records import Call, Effect, Receipt, Request, Rewind, Run, RunSummary, Status
    from .domain.settings import Settings, load_settings
    from .domain.states import CallState, EffectState, Outcome, RunState
    from .graph.create_graph import create_graph
    from .harness.api import Harness
    from .model.loopback import Failure, Held, Raw, ScriptedEndpoint
    from .model.scripted import ScriptedModel, call, calls, say
    from .tools.external import NotAppliedError, Operation
    from .tools.functions import tool
    from .tools.gate import Allow, Ask, Deny, Proposed
    from .tools.rules import Rule

__version__ = "0.1.0"

__all__ = [
    "Allow", "Ask", "BusyError", "Call", "CallState", "Cause", "CauseCode", "Comment", "Deny", "Effect", "EffectState",
    "Event", "Failure", "Harness", "Held", "InterlockError", "NotAppliedError", "Operation", "Outcome", "Proposed",
    "Raw", "Receipt", "Request", "Rewind", "Rule", "Run", "RunFailedError", "RunState", "RunSummary",
    "ScriptedEndpoint", "ScriptedModel", "Settings", "SpentError", "Status", "StoreError", "UnknownIdError",
    "UsageError", "call", "calls", "create_graph", "load_settings", "say", "tool",
]  # fmt: skip

_HOMES = {
    "domain.causes": ("Cause", "CauseCode"),
    "domain.comments": ("Comment",),
    "domain.errors": (
        "BusyError",
        "InterlockError",
        "RunFailedError",
        "SpentError",
        "StoreError",
        "UnknownIdError",
        "UsageError",
    ),
    "domain.events": ("Event",),
    "domain.records": ("Call", "Effect", "Receipt", "Request", "Rewind", "Run", "RunSummary", "Status"),
    "domain.settings": ("Settings", "load_settings"),
    "domain.states": ("CallState", "EffectState", "Outcome", "RunState"),
    "harness.api": ("Harness",),
    "graph.create_graph": ("create_graph",),
    "tools.gate": ("Allow", "Ask", "Deny", "Proposed"),
    "model.loopback": ("Failure", "Held", "Raw", "ScriptedEndpoint"),
    "model.scripted": ("ScriptedModel", "call", "calls", "say"),
    "tools.external": ("NotAppliedError", "Operation"),
    "tools.functions": ("tool",),
    "tools.rules": ("Rule",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
