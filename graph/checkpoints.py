"""LangGraph's checkpointer, opened beside the ledger."""

import sqlite3
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..domain.settings import Settings
from ..ledger.checkpoints import checkpoint_file
from ..ledger.sqlite import BUSY_S, connect, store_error


@asynccontextmanager
async def open_checkpointer(settings: Settings) -> AsyncGenerator[BaseCheckpointSaver[Any]]:
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    path = checkpoint_file(settings.home)
    try:
        connect(path).close()  # the saver's own switch to WAL mode fails at once on a busy file
    except (sqlite3.Error, OSError) as error:
        raise store_error(path, error) from error
    async with aiosqlite.connect(path, timeout=BUSY_S) as connection:  # left open, it would hang the exit
        # A checkpoint survives a crash of the process. One that a power cut takes is found again in the ledger.
        await connection.execute("PRAGMA synchronous=NORMAL")
        yield AsyncSqliteSaver(connection)
