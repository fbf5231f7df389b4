"""LangGraph's PostgreSQL saver, on the ledger's own connection.

However many runs a process drives, its checkpoints need no further connection, and they fail as the ledger does.
"""

from collections.abc import Callable, Iterator
from typing import Any, cast

from langgraph.checkpoint.postgres import PostgresSaver

from ..ledger.database import Database
from ..ledger.postgres import Postgres
from .checkpoints import AsyncSaver


def _on_connection(method: Callable[..., Any]) -> Any:
    """Each write is an upsert or a delete, so one that a lost connection leaves in doubt may be sent again."""

    def run(saver: "SharedSaver", *args: Any, **kwargs: Any) -> Any:
        def work(connection: Any) -> Any:
            saver.conn = connection
            return method(saver, *args, **kwargs)

        return saver.db.with_connection(work)

    return run


class SharedSaver(AsyncSaver, PostgresSaver):  # pyright: ignore[reportIncompatibleMethodOverride]
    # CREATE INDEX CONCURRENTLY cannot run in a transaction, and deadlocks with whoever waits for the schema's lock.
    # Without it, the set-up is one transaction: a worker that dies in it leaves nothing half made.
    MIGRATIONS = [step.replace(" CONCURRENTLY", "") for step in PostgresSaver.MIGRATIONS]  # noqa: RUF012

    def __init__(self, db: Database) -> None:
        PostgresSaver.__init__(self, cast("Any", None))
        self.db = cast("Postgres", db)
        if not self.db.has_checkpoint_tables:
            with db.transaction(write=True):
                db.lock_schema()
                self.setup()
            self.db.has_checkpoint_tables = True

    setup = _on_connection(PostgresSaver.setup)
    get_tuple = _on_connection(PostgresSaver.get_tuple)
    put = _on_connection(PostgresSaver.put)
    put_writes = _on_connection(PostgresSaver.put_writes)
    delete_thread = _on_connection(PostgresSaver.delete_thread)

    @_on_connection
    def list(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return iter([*super().list(*args, **kwargs)])
