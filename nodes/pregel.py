"""All that Interlock reads from LangGraph's private keys. `tests/graph/test_graph.py` has a test of each."""

from collections.abc import Collection, Mapping
from typing import Any

CHECKPOINTER = "__pregel_checkpointer"
"""The saver that a parent graph or a server gives to an invocation."""


def resumed_ids(configurable: Mapping[str, Any]) -> Collection[str]:
    """The interrupts that this invocation's resume names. Empty for a resume without ids."""
    return configurable.get("__pregel_resume_map") or ()


def resumes_so_far(configurable: Mapping[str, Any]) -> int:
    """How many resume values the running task has been given."""
    return len(configurable["__pregel_scratchpad"].resume)


def loop_of(configurable: Mapping[str, Any]) -> Any:
    """LangGraph's object for the invocation. Its `stack` is unwound when the invocation ends."""
    return configurable["__pregel_call"].keywords["schedule_task"].__self__
