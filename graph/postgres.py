"""LangGraph's PostgreSQL saver, on the ledger's own connection.

However many runs a process drives, its checkpoints need no further connection, and they fail as the ledger does.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver

from ..ledger.postgres import Postgres
from ..ledger.postgres_link import Connection

T = TypeVar("T")


class SharedSaver(PostgresSaver):
    # CREATE INDEX CONCURRENTLY cannot run in a transaction, and deadlocks with whoever waits for the schema's lock.
    # Without it, the set-up is one transaction: a worker that dies in it leaves nothing half made.
    MIGRATIONS = [step.replace(" CONCURRENTLY", "") for step in PostgresSaver.MIGRATIONS]  # noqa: RUF012

    def __init__(self, db: Postgres) -> None:
        super().__init__(cast("Any", None))
        self._db = db
        if not self._is_set_up():
            with db.transaction(write=True):
                db.lock_schema()
                self._lent(self.setup)

    def _is_set_up(self) -> bool:
        db, last = self._db, len(self.MIGRATIONS) - 1
        return db.has_table("checkpoint_migrations") and bool(
            db.one("SELECT 1 FROM checkpoint_migrations WHERE v = ?", last)
        )

    def _lent(self, work: Callable[[], T]) -> T:
        def on(connection: Connection) -> T:
            self.conn = cast("Any", connection)
            return work()

        return self._db.lend(on)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._lent(lambda: self.get_tuple(config))

    async def alist(self, config: RunnableConfig | None, **criteria: Any) -> AsyncIterator[CheckpointTuple]:
        for found in self._lent(lambda: list(self.list(config, **criteria))):
            yield found

    # Both writes are upserts, so one that a lost connection leaves in doubt may be sent again.

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._lent(lambda: self.put(config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._lent(lambda: self.put_writes(config, writes, task_id, task_path))
