"""Reads and corrects what LangGraph has stored of an unfinished step, in the checkpoint that a client sees."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from ..nodes.pregel import CHECKPOINTER, resumes_so_far


def _outermost(configurable: Mapping[str, Any]) -> RunnableConfig:
    checkpoint = configurable["checkpoint_map"].get("")
    return {"configurable": {"thread_id": configurable["thread_id"], "checkpoint_ns": "", "checkpoint_id": checkpoint}}


def interrupted_checkpoint(configurable: Mapping[str, Any]) -> str | None:
    """The outermost checkpoint's id, if it has shown an interrupt."""
    if CHECKPOINTER in configurable:
        with suppress(NotImplementedError):
            saved = configurable[CHECKPOINTER].get_tuple(_outermost(configurable))
            if saved and any(channel == INTERRUPT for _, channel, _ in saved.pending_writes):
                return saved.checkpoint["id"]
    return None


def forget_resume(configurable: Mapping[str, Any]) -> None:
    """LangGraph keeps a resume value until its step ends, and `invoke(None)` would give it to the next interrupt."""
    if "" in configurable.get("checkpoint_map", {}):
        with suppress(NotImplementedError):
            configurable[CHECKPOINTER].put_writes(_outermost(configurable), [(RESUME, None)], str(UUID(int=0)))


def store_interrupt(configurable: Mapping[str, Any], interrupts: object) -> None:
    """Stores what LangGraph would have, had this task of an outermost graph raised them. Blocks."""
    writes = [(INTERRUPT, interrupts), (RESUME, resumes_so_far(configurable))]
    task = configurable["checkpoint_ns"].rpartition(":")[2]
    configurable[CHECKPOINTER].put_writes(_outermost(configurable), writes, task)
