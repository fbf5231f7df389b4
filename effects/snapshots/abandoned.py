"""Finds what the calls of an abandoned run changed, once its workspace's host owns the thread again."""

import asyncio

from ...domain.states import Action, EffectState, RequestKind
from ...domain.text import some_of
from ...ledger import calls, changes, effects, inbox, requests, reverts, runs
from ...ledger.changes import FileStep
from ...ledger.owned import OwnedThread
from ...ledger.store import Tx
from ...shell.commands import Shell
from .recorder import Recorder, last_write, named_files

_LOOKED = "The workspace was checked later, on its host, and what had changed by then is listed."


async def scan_abandoned_runs(thread: OwnedThread, recorder: Recorder, shell: Shell) -> None:
    watched = changes.abandoned_watches(thread.db, thread.id)
    known = {watch.run: len(changes.of_run(thread.db, watch.run)) for watch in watched}
    commands = [watch.call for watch in watched if calls.get(thread.db, watch.call).action is Action.SHELL]
    ended = await asyncio.gather(*(shell.recover(call, hurry=False) for call in commands))
    gone_at = max((last_write(one) for one in ended if one.confirmed_at), default=0)
    async with recorder.scanning:
        looked = await recorder.record_locked(watched, gone_at)
    with thread.write() as tx:
        changes.stop_watching(tx, watched)
        for run, count in known.items():
            runs.add_notes(tx, run, [_LOOKED] if looked else [])
            _offer_for_review(tx, run, changes.of_run(tx.db, run)[count:])


def _offer_for_review(tx: Tx, run: str, found: list[FileStep]) -> None:
    """Opens a review of the changes. If a later run has begun they are kept instead, and `undo` reverts them."""
    if not (named := named_files(found)):
        return
    inbox.notify(tx, f"These files changed after the abandoned run's last result: {some_of(named)}.", run=run)
    if run == tx.run and not reverts.run_being_reverted(tx.db, tx.thread):
        effects.set_states(tx, run, EffectState.UNDECIDED, dict.fromkeys(step.change.path for step in found))
        if requests.pending(tx.db, tx.thread) is None:
            requests.add(tx, run, RequestKind.REVIEW)
