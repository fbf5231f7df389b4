"""All that Interlock reads from LangGraph's private keys. `tests/graph/test_graph.py` has a test of each."""

from collections.abc import Collection, Generator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

CHECKPOINTER = "__pregel_checkpointer"
"""The saver that a parent graph or a server gives to an invocation."""


def resumed_ids(configurable: Mapping[str, Any]) -> Collection[str]:
    """The interrupts that this invocation's resume names. Empty for a resume without ids."""
    return configurable.get("__pregel_resume_map") or ()


def has_resume(configurable: Mapping[str, Any]) -> bool:
    """Whether the invocation has brought a resume that the running task may get."""
    return bool(resumed_ids(configurable)) or configurable["__pregel_scratchpad"].get_null_resume(False) is not None


def resumes_so_far(configurable: Mapping[str, Any]) -> list[Any]:
    """The resume values that the running task has been given."""
    return configurable["__pregel_scratchpad"].resume


@contextmanager
def resumed_with(answers: list[Any]) -> Generator[None]:
    """In a task that starts inside this block, `interrupt()` returns these in turn, and no resume of the graph's."""
    from langchain_core.runnables.config import ensure_config, var_child_runnable_config

    def take(consume: bool = False) -> Any:
        return (answers.pop(0) if consume else answers[0]) if answers else None

    config = ensure_config()
    configurable = config.get("configurable", {})
    own = replace(
        configurable["__pregel_scratchpad"], resume=[], interrupt_counter=count().__next__, get_null_resume=take
    )
    token = var_child_runnable_config.set({**config, "configurable": {**configurable, "__pregel_scratchpad": own}})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def loop_of(configurable: Mapping[str, Any]) -> Any:
    """LangGraph's object for the invocation. Its `stack` is unwound when the invocation ends."""
    return configurable["__pregel_call"].keywords["schedule_task"].__self__


def messages_in_state(configurable: Mapping[str, Any]) -> object:
    """The `messages` in the state of the graph whose node is running. None if it has none."""
    channel = loop_of(configurable).channels.get("messages") if "__pregel_call" in configurable else None
    return channel.get() if channel and channel.is_available() else None
