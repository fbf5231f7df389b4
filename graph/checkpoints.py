"""LangGraph's checkpointer, opened beside the ledger."""

import sqlite3
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..ledger.checkpoints import checkpoint_file
from ..ledger.sqlite import BUSY_S, connect, store_error
from ..ledger.store import Ledger


@asynccontextmanager
async def open_checkpointer(ledger: Ledger) -> AsyncGenerator[BaseCheckpointSaver[Any]]:
    if ledger.db.shared:
        from ..ledger.postgres import Postgres
        from .postgres import SharedSaver

        assert isinstance(ledger.db, Postgres)
        yield SharedSaver(ledger.db)
        return

    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    path = checkpoint_file(ledger.home)
    try:
        connect(path).close()  # the saver's own switch to WAL mode fails at once on a busy file
    except (sqlite3.Error, OSError) as error:
        raise store_error(path, error) from error
    async with aiosqlite.connect(path, timeout=BUSY_S) as connection:  # left open, it would hang the exit
        # A checkpoint survives a crash of the process. One that a power cut takes is found again in the ledger.
        await connection.execute("PRAGMA synchronous=NORMAL")
        saver = AsyncSqliteSaver(connection)
        try:
            yield saver
        finally:
            # A cancelled graph can leave a write going. Closed under it, SQLite would keep the file locked
            # for every process, for as long as that write's cursor exists.
            async with saver.lock:
                await connection.close()
