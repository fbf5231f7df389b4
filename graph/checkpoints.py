"""LangGraph's checkpointers, opened beside the ledger."""

import sqlite3
from collections.abc import AsyncIterator, Generator, Iterable, Sequence
from contextlib import closing, contextmanager
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from ..domain.records import MAIN
from ..ledger import calls
from ..ledger.sqlite import CHECKPOINTS, connect, store_error
from ..ledger.store import Ledger


class AsyncSaver(BaseCheckpointSaver[str]):
    """Gives a synchronous saver its async methods. A write takes less time than handing it to a thread would."""

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> CheckpointTuple | None:
        return self.get_tuple(*args, **kwargs)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        for found in list(self.list(*args, **kwargs)):
            yield found

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        return self.put(*args, **kwargs)

    async def aput_writes(self, config: Any, writes: Sequence[tuple[str, Any]], *args: Any, **kwargs: Any) -> None:
        """Stores interrupts and errors. Any other write only names the next node, as the checkpoint after it does."""
        if any(channel in WRITES_IDX_MAP for channel, _ in writes):
            self.put_writes(config, writes, *args, **kwargs)


class FileSaver(AsyncSaver, SqliteSaver):  # pyright: ignore[reportIncompatibleMethodOverride]
    pass


@contextmanager
def open_checkpointer(ledger: Ledger) -> Generator[BaseCheckpointSaver[Any]]:
    if ledger.db.shared:
        from .postgres import SharedSaver

        yield SharedSaver(ledger.db)
        return
    path = ledger.home / CHECKPOINTS
    try:
        connection = connect(path)  # the saver's own switch to WAL mode fails at once on a busy file
    except (sqlite3.Error, OSError) as error:
        raise store_error(path, error) from error
    with closing(connection):
        connection.isolation_level = "IMMEDIATE"
        # A checkpoint survives a crash of the process. One that a power cut loses is found again in the ledger.
        connection.execute("PRAGMA synchronous=NORMAL")
        yield FileSaver(connection)


def checkpoint_thread(thread: str, agent: str) -> str:
    return thread if agent == MAIN else f"{thread}/{agent}"


def delete_checkpoints(ledger: Ledger, threads: Iterable[str]) -> None:
    """Those of their sub-agents too."""
    try:
        with open_checkpointer(ledger) as saver:
            for thread in threads:
                for agent in (MAIN, *calls.sub_agents(ledger.db, thread)):
                    saver.delete_thread(checkpoint_thread(thread, agent))
    except sqlite3.Error as error:
        raise store_error(ledger.home / CHECKPOINTS, error) from error
