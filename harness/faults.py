"""What an owner does when the database goes away, or when the graph raises."""

import time
from collections.abc import Callable

from ..domain.causes import Cause, CauseCode
from ..domain.errors import InterlockError, StoreUnavailableError
from ..domain.settings import Settings
from ..ledger import calls, lifecycle, reverts, stops
from ..ledger.store import Tx
from ..work.bell import Bell, first_of


async def sit_out_outage(
    thread: str,
    patience_s: float,
    bell: Bell,
    *,
    reconnect: Callable[[], None],
    gives_up: Callable[[], object],
    tell: Callable[[str], None],
) -> None:
    """Nothing new can start without the database. Commands go on for a stated time, and then are stopped.

    No task is cancelled here. One that needs the ledger fails by itself, and its node is entered again later.
    """
    deadline, told = time.monotonic() + patience_s, False
    while True:
        await first_of(bell.listen(), timeout=0.2)
        try:
            reconnect()
            break
        except StoreUnavailableError as error:
            if gives_up() or time.monotonic() >= deadline:
                raise StoreUnavailableError(
                    f"{error} Any command of thread {thread} was told to stop. "
                    f"Once the database is back: interlock resume {thread}"
                ) from error
        if not told:
            tell(f"The database is out of reach, so nothing new starts. Trying for {patience_s:g} s.")
            told = True
    if told:
        tell("The database is back.")


def end_run(tx: Tx, settings: Settings, error: Exception) -> bool:
    """Fails the run, or cancels it if it has work in flight. False if there is no run that could take the blame."""
    reason = str(error) if isinstance(error, InterlockError) else f"{type(error).__name__}: {error}"
    cause = Cause.of(CauseCode.HARNESS_ERROR, settings.masked(reason))
    if tx.run is None or reverts.open_run(tx.db, tx.thread):
        return False
    if any(call.run == tx.run for call in calls.in_flight(tx.db, tx.thread)):
        return stops.accept_cancel(tx, tx.run, cause)
    return lifecycle.fail(tx, tx.run, cause)
