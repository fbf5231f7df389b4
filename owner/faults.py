"""What an owner does when the database goes away, or when the graph raises."""

import time
from collections.abc import Callable

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.errors import InterlockError, StoreUnavailableError
from ..domain.events import Notice
from ..domain.tasks import first_of
from ..ledger import lifecycle, stops
from ..ledger.owned import OwnedThread
from ..ledger.store import Tx


async def wait_for_database(thread: OwnedThread, reconnect: Callable[[], None], gives_up: Callable[[], object]) -> None:
    """Nothing new can start without the database. Commands go on for a stated time, and then are stopped.

    No task is cancelled here. One that needs the ledger fails by itself, and its node is entered again later.
    """
    limit_s, told = thread.settings.database_grace_s, False
    deadline = time.monotonic() + limit_s
    while True:
        await first_of(thread.wakeup.listen(), timeout=0.2)
        try:
            reconnect()
            break
        except StoreUnavailableError as error:
            if gives_up() or time.monotonic() >= deadline:
                raise StoreUnavailableError(
                    f"{error} Any command of thread {thread.id} was told to stop. Wait for the database.",
                    advice=[Advice(Do.RESUME, thread.id)],
                ) from error
        if not told:
            thread.show(Notice(text=f"The database is out of reach, so nothing new starts. Trying for {limit_s:g} s."))
            told = True
    if told:
        thread.show(Notice(text="The database is back."))


def end_run(tx: Tx, thread: OwnedThread, error: Exception) -> bool:
    """Fails the run, or cancels it if it has work in flight. False if the error is no run's."""
    reason = str(error) if isinstance(error, InterlockError) else f"{type(error).__name__}: {error}"
    cause, facts = Cause.of(CauseCode.HARNESS_ERROR, thread.settings.masked(reason)), thread.facts()
    if tx.run is None or facts.reverting:
        return False
    if any(call.run == tx.run for call in facts.in_flight):
        return stops.accept_cancel(tx, tx.run, cause)
    return lifecycle.fail(tx, tx.run, cause)
