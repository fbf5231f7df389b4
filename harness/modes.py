"""Switches a thread's mode."""

from dataclasses import replace
from pathlib import Path

from ..domain.clock import stamp
from ..domain.errors import UsageError
from ..domain.options import Program
from ..domain.records import Thread
from ..domain.states import SWITCHABLE_MODES, ApproveMode
from ..domain.tasks import start_thread
from ..ledger import inbox, runs, threads
from ..ledger.store import Tx
from . import drafts
from .controls import Controls

_TOLD = {
    ApproveMode.ASK: "Your edits and commands are shown to them for approval, and then change their files.",
    ApproveMode.DRAFT: "Your edits now go to a private draft. They approve its whole diff once, when you answer.",
    ApproveMode.EDITS: "Your edits change their files unasked. Commands are shown to them for approval.",
    ApproveMode.PLAN: "Change nothing more. Look at what you need, then answer with a plan for the rest.",
}


def checked(mode: str) -> ApproveMode:
    if mode == ApproveMode.ALL:
        raise UsageError("A thread cannot be switched to all. Start the run or the chat with --approve all.")
    if mode not in SWITCHABLE_MODES:
        raise UsageError(f"There is no mode {mode[:40]!r}. The modes are: {', '.join(SWITCHABLE_MODES)}.")
    return ApproveMode(mode)


async def switch(controls: Controls, found: Thread, mode: ApproveMode) -> str | None:
    """Applies from the next stage on; a pending request stays. Returns what this machine cannot give of the mode."""
    if found.options.needs is Program.MIDDLEWARE:
        raise UsageError(f"Thread {found.id} belongs to a program with a middleware. Choose its mode there.")

    def record(tx: Tx) -> None:
        thread, active = threads.get(tx.db, tx.thread), runs.is_active(tx.db, tx.run)
        if mode is not ApproveMode.DRAFT:
            drafts.close_or_refuse(controls, tx, thread, f"it cannot change to {mode} mode")
        threads.configure(tx, replace(thread.options, approve=mode, switched_at=stamp()), thread.workspace)
        runs.set_approve_all(tx, False)
        if active and mode is not thread.options.approve:  # a run keeps the system prompt that it began with
            inbox.drop_notices(tx, about="mode")
            inbox.notify(tx, f"The user switched to {mode} mode. {_TOLD[mode]}", run=tx.run, about="mode")

    await controls.submit(found.id, record)
    return await start_thread(lambda: _shortfall(controls, found, mode))


def _shortfall(controls: Controls, thread: Thread, mode: ApproveMode) -> str | None:
    if thread.options.read_only:
        return "The thread is read-only, so nothing can change in any mode. To end that, start with --no-read-only."
    if thread.host != controls.ledger.host or mode not in (ApproveMode.DRAFT, ApproveMode.PLAN):
        return None
    from ..shell.support import probe

    support = probe(controls.settings.home, Path(thread.workspace), controls.settings.command_environment)
    if mode is ApproveMode.PLAN:
        return support.sandbox and f"The model can read files, but run no command. {support.sandbox}"
    return support.draft and f"Edits are drafted, but every command asks, and runs for real. {support.draft}"
