"""What an owner is handed to drive the graph with. LangGraph is imported only when one of these is called."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

from ..ledger.store import Ledger

if TYPE_CHECKING:
    from ..owner.slow_imports import Advance
    from .build import Graph


@cache
def load() -> "Graph":
    """The compiled graph, with no checkpointer. Blocks."""
    from . import build, owner_invocation  # noqa: F401  # pyright: ignore[reportUnusedImport]

    return build.builder().compile(name="interlock")  # pyright: ignore[reportUnknownMemberType]


@contextmanager
def on_store(ledger: Ledger) -> "Generator[Graph]":
    from .checkpoints import open_checkpointer

    with open_checkpointer(ledger) as saver:
        yield load().copy({"checkpointer": saver})


@contextmanager
def opened(ledger: Ledger) -> "Generator[Advance]":
    from .owner_invocation import advance

    with on_store(ledger) as graph:
        yield partial(advance, graph)


def delete_checkpoints(ledger: Ledger, threads: Iterable[str]) -> None:
    from . import checkpoints

    checkpoints.delete_checkpoints(ledger, threads)
