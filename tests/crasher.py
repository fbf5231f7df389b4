"""A program that does a job on thread t, and kills itself at a chosen commit: `crasher.py undo 3 before`."""

import asyncio
import os
import signal
import sys

from interlock import Harness, load_settings
from interlock.ledger.database import Database


def die_at(commit, before):
    """Just before a commit, the act that it records has happened. Just after, the act that it announces has not."""
    transaction, seen = Database.transaction, [0]

    class Dying:
        def __init__(self, db, write):
            self.inner, self.counts = transaction(db, write=write), write

        def __enter__(self):
            self.inner.__enter__()

        def __exit__(self, *error):
            seen[0] += self.counts
            if self.counts and seen[0] == commit and before:
                os.kill(os.getpid(), signal.SIGKILL)
            self.inner.__exit__(*error)
            if self.counts and seen[0] == commit:
                os.kill(os.getpid(), signal.SIGKILL)

    Database.transaction = lambda db, *, write: Dying(db, write)


async def drive(job):
    async with Harness(".", settings=load_settings(os.environ)) as harness:
        if job in ("undo", "redo"):
            await getattr(harness, job)("t")
            return
        if job == "rewind":
            await harness.rewind("t", to=(await harness.runs("t"))[1].run.id)
            return
        status = await harness.run("go", thread="t")
        while status.pending:
            status = await harness.approve(status.pending.id)


if __name__ == "__main__":
    job, commit, when = sys.argv[1:]
    signal.alarm(60)
    die_at(int(commit), when == "before")
    asyncio.run(drive(job))
